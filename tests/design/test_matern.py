"""A kernel that is one file: every model, method and solver must take it as it is defined."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from textbook import Textbook, table

import iprior_pymc as ip


@pytest.mark.parametrize("kind", ip.kernels.RADIAL.values())
def test_every_radial_kernel_has_the_slope_that_it_states(kind):
    squared, shape = np.array([0, 0.01, 0.7, 9.0]), kind.shape.at(0.3, 0.2)
    for nu in (0.5, 1.5, 2.5) if kind is ip.kernels.Matern else [None]:
        low, middle, high = (kind(kind.shape.value(shape + h)) for h in (-1e-6, 0, 1e-6))
        if nu:
            low, middle, high = (replace(each, nu=nu) for each in (low, middle, high))
        change = (high.of_squared(squared) - low.of_squared(squared)) / 2e-6
        assert_allclose(middle.slope(squared), change, atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "terms", "given"),
    [
        ("matern(x)", "matern1.5 x", {}),
        ("matern(x, nu=0.5, lengthscale=2) + g", "matern0.5 x + pearson g", {"lengthscale[x]": 2}),
        ("matern(x, a, nu=2.5) + linear(t)", "matern2.5 x a + linear t", {}),
        ("arm * matern(x)", "pearson arm + matern1.5 x + pearson arm * matern1.5 x", {}),
    ],
)
def test_ml_is_a_maximum_of_the_dense_formula(formula, terms, given):
    data, new = table(0), table(1, 8)
    fit = ip.Regression(f"y ~ {formula}", data).fit("ml")
    values = fit.estimates.to_dict() | given
    dense = Textbook(terms, data, values)
    assert fit.log_likelihood == approx(dense.log_likelihood(), abs=1e-6)
    assert_allclose(fit.predict(new, augment=False)["mean"], dense.posterior(new)[0], atol=1e-6)
    for key in (key for key in fit.estimates.index if key.startswith("lengthscale")):
        for factor in (0.9, 1.1):
            moved = Textbook(terms, data, values | {key: factor * values[key]})
            assert moved.log_likelihood() < fit.log_likelihood


def test_a_latent_fit_ignores_the_unit_and_is_saved(tmp_path):
    data = table(0).assign(k=lambda d: np.round(np.exp(d["y"] / 3)))
    fits = [
        ip.GLM("k ~ matern(x, nu=2.5)", data.assign(x=unit * data["x"]), "poisson").fit("laplace")
        for unit in (1, 1000)
    ]
    lengths = [fit.estimates["lengthscale[x]"] for fit in fits]
    assert lengths[1] == approx(1000 * lengths[0], rel=1e-3)
    fits[0].save(tmp_path / "fit.nc")
    loaded = ip.load(tmp_path / "fit.nc")
    assert "Matern, nu 2.5, lengthscale estimated" in repr(loaded.model)
    assert_allclose(loaded.predict(), fits[0].predict())


def test_a_latent_fit_finds_its_eigenvectors_beside_a_random_effect():
    data = table(0, 500).assign(k=lambda d: np.round(np.exp(d["y"] / 3)))
    fit = ip.GLM("k ~ matern(x) + (1 | g)", data, "poisson").fit("laplace")
    fixed = {key: fit.estimates[key] for key in ("lambda[x]", "lengthscale[x]", "sd[1 | g]")}
    exact = ip.GLM("k ~ matern(x) + (1 | g)", data, "poisson", nystrom=False, fixed=fixed)
    expected = exact.fit("laplace").predict()
    assert fit.model.features.approximate
    assert ((fit.predict()["mean"] - expected["mean"]).abs() < 0.5 * expected["sd"]).all()


def test_bad_options_are_refused_and_defaults_are_one_variable():
    with pytest.raises(ip.InputError, match=r"matern\(x, nu=2\): nu must be 0.5, 1.5 or 2.5"):
        ip.Regression("y ~ matern(x, nu=2)", table(0))
    with pytest.raises(ip.InputError, match="no option 'hurst'"):
        ip.Regression("y ~ matern(x, hurst=0.3)", table(0))
    with pytest.raises(ip.InputError, match="one coefficient for each"):
        ip.Ridge("y ~ matern(x)", table(0))
    assert len(ip.Regression("y ~ matern(x) + matern(x, nu=1.5)", table(0)).terms) == 1
