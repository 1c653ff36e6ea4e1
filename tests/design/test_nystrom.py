import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from textbook import table

import iprior_pymc as ip
from iprior_pymc.design.nystrom import NystromSet
from iprior_pymc.engines.marginal.likelihood import Likelihood


def surface(rows, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(0, 6, (rows, 2)), columns=["u", "v"])
    data["f"] = np.sin(data["u"]) * np.cos(data["v"])
    return data.assign(y=data["f"] + 0.5 * rng.normal(size=rows))


def test_likelihood_is_that_of_the_nystrom_kernel_on_all_rows():
    data = surface(150)
    fixed = {"lambda[u, v]": 0.2, "sigma": 0.6, "intercept": 0.0}
    model = ip.Regression("y ~ fbm(u, v)", data, nystrom=20, fixed=fixed)
    points, landmarks = model.design.inputs[0], model.features[(0,)].spectrum.landmarks
    cross = ip.kernels.FBM().cross(points, landmarks)
    cross -= cross.mean(axis=0)
    h = 0.2 * cross @ np.linalg.pinv(ip.kernels.FBM().gram(landmarks), rtol=1e-10) @ cross.T
    h = h[np.ix_(*2 * [model.design.cell_of_row])]
    v = h @ h / 0.36 + 0.36 * np.eye(150)
    expected = -0.5 * (
        np.linalg.slogdet(2 * np.pi * v)[1] + data["y"] @ np.linalg.solve(v, data["y"])
    )
    assert len(landmarks) == 20
    assert model.fit("ml").log_likelihood == approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    "terms", ["fbm(u, v)", "se(u, v)", "fbm(u, v, hurst='estimate')", "fbm(u) * fbm(v)"]
)
def test_automatic_rank_matches_the_exact_fit(terms):
    data, new = surface(900 if terms == "fbm(u, v)" else 450), surface(200, seed=1)
    exact, grown = (ip.Regression(f"y ~ {terms}", data, nystrom=n).fit("ml") for n in (False, True))
    expected, found = exact.predict(new), grown.predict(new)
    assert grown.converged
    assert grown.log_likelihood == approx(exact.log_likelihood, abs=1)
    assert np.sqrt(np.mean(((found["mean"] - expected["mean"]) / expected["sd"]) ** 2)) < 0.15


@pytest.mark.parametrize(
    "terms", ["se(x) * fbm(a, hurst='estimate')", "g * se(x)", "poly(x, a, b)"]
)
def test_gradient_on_nystrom_features(terms):
    model = ip.Regression(f"y ~ {terms}", table(0, 200))
    features = NystromSet(model.design, 8)
    solver = model._solver_on(features)
    coordinates = model.parameters.coordinates(solver.norms / np.sqrt(200))
    likelihood = Likelihood(solver, model.observations, model.parameters, coordinates)
    transform, free = (
        likelihood.transform(model.parameters.signs),
        np.full(len(coordinates.keys), -0.2),
    )
    steps = 1e-5 * np.eye(len(free))
    rises = [
        likelihood(free + step, transform)[0] - likelihood(free - step, transform)[0]
        for step in steps
    ]
    assert features.approximate
    assert_allclose(likelihood(free, transform)[1], np.array(rises) / 2e-5, rtol=1e-5, atol=1e-5)


def test_default_on_a_large_problem_says_what_it_did_and_ignores_order_and_units(tmp_path):
    data = surface(5000)
    other = data.assign(u=data["u"] * 100 + 5).sample(frac=1, random_state=0)
    fit, second = (ip.Regression("y ~ se(u, v)", each).fit("ml") for each in (data, other))
    assert "grown until the fit stopped changing" in repr(fit)
    assert_allclose(second.predict().sort_index(), fit.predict(), atol=1e-4)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(ip.load(tmp_path / "fit.nc").predict(), fit.predict(), atol=1e-9)


def test_a_fast_oscillation_is_not_mistaken_for_noise():
    data = surface(3000)
    data["y"] += np.sin(40 * data["u"]) - data["f"]
    assert ip.Regression("y ~ se(u)", data).fit("ml").estimates["sigma"] == approx(0.5, abs=0.02)


def test_a_rank_that_does_not_settle_is_not_converged(monkeypatch):
    monkeypatch.setattr(ip.Regression, "_can_afford", lambda _, each: each.width((0,)) <= 100)
    with pytest.warns(ip.ConvergenceWarning, match="still changing at"):
        assert not ip.Regression("y ~ fbm(u, v)", surface(6000)).fit("ml").converged


def test_a_linear_kernel_too_wide_to_be_exact_has_landmarks():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 3)) @ rng.normal(size=(3, 300))).add_prefix("x")
    data["y"] = data["x0"] + rng.normal(size=500)
    exact, grown = (
        ip.Regression("y ~ linear(cols('x*'))", data, nystrom=each).fit("ml")
        for each in (False, True)
    )
    assert "Nystrom with 100 landmarks, grown" in repr(grown)
    assert grown.log_likelihood == approx(exact.log_likelihood, abs=1e-6)


def test_an_exact_fit_past_the_limit_is_refused_before_memory_is_taken():
    data = surface(50_000)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"50,000 x 50,000.*120 GB"):
        ip.Regression("y ~ fbm(u, v)", data, nystrom=False)
    assert tracemalloc.get_traced_memory()[1] < 5e7
    tracemalloc.stop()


@pytest.mark.parametrize("terms", ["fbm(u)", "u * g", "g * fbm(day) + arm"])
def test_large_exact_fits_take_memory_in_proportion_to_the_rows(terms):
    data = surface(60_000).assign(day=lambda d: d["v"] // 2, arm=lambda d: d["v"] % 1 < 0.5)
    data["g"] = pd.Categorical(np.random.default_rng(0).integers(600, size=len(data)))
    for rows in (data[:6000], data):  # first a few, since imports are not the subject
        tracemalloc.start()
        fit = ip.Regression(f"y ~ {terms}", rows, nystrom=False).fit("ml")
        fit.predict(), fit.loo_predictions(), fit.sample_f(draws=2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1000 * len(data)
    assert fit.converged


def test_a_given_rank_converges_even_if_it_is_too_low():
    fit = ip.Regression("y ~ se(x, a)", table(0), nystrom=20).fit("ml")
    assert fit.converged
    assert "Nystrom with 20 landmarks" in repr(fit)
