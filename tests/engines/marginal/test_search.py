import numpy as np
import pandas as pd
import pytest
from textbook import Textbook, table
from validation.random_designs import formula, random_design, textbook_terms

import iprior_pymc as ip
from iprior_pymc.engines.marginal import ml
from iprior_pymc.engines.marginal.search import Search

LONG = pytest.mark.validation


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


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(s, marks=LONG) for s in range(4, 60))])
def test_correlated_predictors_reach_the_best_of_many_random_starts(seed):
    rng = np.random.default_rng(seed)
    x = 0.95 * rng.normal(size=(100, 1)) + 0.31 * rng.normal(size=(100, 4))
    data = pd.DataFrame(x, columns=[*"abcd"]).assign(y=rng.normal(x @ rng.normal(0, 0.7, 4)))
    model = ip.Regression("y ~ a + b + c + d", data)
    found, other = model.fit("ml"), Search(ml.objective(model.problem), lambda: None)
    for _ in range(100):
        signs = np.r_[rng.choice([-1.0, 1.0], 4), 1, 1]
        other.ascend(rng.normal(-0.5, 1.5, 4), signs, 1e-3)
    assert found.log_likelihood > other.best.value + other.likelihood.offset - 0.01


def test_signs_that_beat_the_polished_mode_are_ascended_from():
    terms, data = random_design(76)
    model = ip.Regression(formula(terms), data, fixed={"intercept": data["y"].mean()})
    fit = model.fit("ml")
    assert fit.converged
    book = Textbook(textbook_terms(terms), data, fit.estimates.to_dict())
    assert fit.log_likelihood == pytest.approx(book.log_likelihood(), abs=1e-4)
