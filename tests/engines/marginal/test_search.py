import numpy as np
import pytest
from iprior_pymc.engines.marginal.stacked import OneByOne, StackedLikelihood, Together
from numpy.testing import assert_allclose
from pytest import approx
from textbook import Textbook, table
from validation.random_designs import formula, random_design, textbook_terms

import iprior_pymc as ip
from iprior_pymc.engines.marginal import ascents, ml


@pytest.mark.parametrize(
    ("terms", "options", "kind"),
    [
        ("x * g", {"interactions": "product"}, Together),
        ("poly(x) * arm + fbm(a)", {"fixed": {"sigma": 0.5, "intercept": 1}}, Together),
        ("se(x) * fbm(a, hurst='estimate') + g", {"weights": "w"}, Together),
        ("se(t) + arm", {}, OneByOne),
    ],
)
def test_the_stacked_likelihood_is_the_plain_one(terms, options, kind):
    model = ip.Regression(f"y ~ {terms}", table(0, 30), **options)
    plain = ml.objective(model.problem)
    stacked, rng = StackedLikelihood(plain), np.random.default_rng(0)
    free, signs = rng.normal(0, 0.7, (3, len(plain.keys))), np.tile(model.parameters.signs, (3, 1))
    signs[1, 0] = -1
    values, gradients, _, _ = stacked(free, model.parameters.block_factors(signs))
    assert isinstance(stacked.terms, kind)
    for at in range(3):
        value, gradient = plain(free[at], plain.transform(signs[at]))
        assert values[at] == approx(value, abs=1e-3)
        assert_allclose(gradients[at], gradient, atol=1e-2)


@pytest.mark.parametrize("method", ["ml", "em"])
@pytest.mark.parametrize(
    ("seed", "interactions", "witness"),
    [
        (27, "product", [-0.003561, 120.7, 6.9736e-05, -3.1838e-06, 0.025579, 0.075705, 0.014159]),
        (37, "scaled", [0.164, -2.4989, 0.95637, 0.0087708, 0.36723, 0.88882, 0.22103]),
    ],
)
def test_a_mode_that_one_random_start_in_a_hundred_finds(seed, interactions, witness, method):
    terms, data = random_design(seed)
    model = ip.Regression(formula(terms), data, interactions=interactions)
    book = Textbook(
        textbook_terms(terms), data, dict(zip(model.parameters.keys, witness, strict=True))
    )
    assert model.fit(method).log_likelihood > book.log_likelihood() - 1e-3


def test_a_likelihood_that_levels_off_as_sigma_falls_has_no_maximum_there():
    """With an interaction of full rank the likelihood is bounded, and highest at sigma = 0."""
    data = table(1, 20).assign(y=lambda frame: frame["x"] * frame["a"])
    alone = {"lambda[x]": 0, "lambda[a, b]": 0}
    with pytest.warns(ip.ConvergenceWarning, match="interpolates"):
        assert ip.Regression("y ~ fbm(x):fbm(a, b)", data, fixed=alone).fit("ml").interpolates


def test_a_shoulder_on_the_way_to_interpolation_gives_way_to_a_true_maximum():
    terms, data = random_design(1076)
    assert ip.Regression(formula(terms), data).fit("ml").converged


@pytest.mark.parametrize("terms", ["x + a + g", "x * g", "t + fbm(t) + a", "(1 | g/arm) + x"])
def test_separate_scales_reach_the_mode_of_the_full_search(terms, monkeypatch):
    data = table(2, 150).assign(a=lambda frame: frame["a"] + 3 * frame["x"])
    quick = ip.Regression(f"y ~ {terms}", data).fit("ml")
    monkeypatch.setattr(ascents, "_FEW_ROWS", np.inf)
    full = ip.Regression(f"y ~ {terms}", data).fit("ml")
    assert quick.log_likelihood == approx(full.log_likelihood, abs=1e-3)
