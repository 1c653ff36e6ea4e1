"""Rows whose errors are, or might be, far smaller than all the others'."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import iprior_pymc as ip
from iprior_pymc.common import revisions
from iprior_pymc.engines.marginal import loo


def pinned(weight):
    rng = np.random.default_rng(0)
    x, g, w = rng.uniform(size=80), rng.integers(8, size=80), np.r_[weight, np.ones(79)]
    f = 2 * x + rng.normal(size=8)[g]
    y = f + 0.5 * rng.normal(size=80) / np.sqrt(w)
    return pd.DataFrame({"y": y, "x": x, "g": g.astype(str), "w": w, "f": f})


def model(weight, terms="x + (1 | g)"):
    return ip.Regression(f"y ~ {terms}", pinned(weight), weights="w")


def test_one_huge_weight_shrinks_no_effect_away():
    fit, moderate = (model(weight).fit(seed=0) for weight in (1e9, 1e4))
    assert fit.converged
    assert (fit.predict()["mean"] - pinned(1)["f"]).std() < 0.2
    assert_allclose(fit.predict()["mean"], moderate.predict()["mean"], atol=0.03)
    assert fit.loo().elpd == pytest.approx(moderate.loo().elpd, abs=0.5)


@pytest.mark.parametrize("terms", ["x + (1 | g)", "fbm(x)"])
@pytest.mark.parametrize("free_intercept", [False, True])
def test_a_rows_own_weight_changes_only_its_own_noise_when_it_is_left_out(terms, free_intercept):
    data, found = pinned(1.0), []
    for weight in (1e9, 1.0):
        problem = ip.Regression(
            f"y ~ {terms}", data.assign(w=pinned(weight)["w"]), weights="w"
        ).problem
        values = np.full(len(problem.parameters.keys), 0.5)
        if free_intercept:
            best = problem.solver.intercept(problem.point(values))[0]
            values[-2] = problem.observations.scale.centre + best
        residuals, variances = loo.conditionals(problem, values[None], slice(0, 5), free_intercept)
        found.append([residuals[0, 0], variances[0, 0] - 0.25 / weight])
    assert_allclose(*found, 1e-4)


def test_a_weight_that_rounding_cannot_bear_is_refused():
    with pytest.raises(ip.InputError, match=r"'w'.*dwarf"):
        model(1e13)
    assert len(model(1.0).fit("ml").predict(pinned(1e13), kind="response")) == 80


def test_a_rare_levels_sd_stays_within_reason():
    data = pinned(1.0).assign(kind=["rare"] * 2 + ["usual"] * 78)
    fit = ip.Regression("y ~ flat(x * kind) + (1 | g)", data, log_sigma="kind").fit(seed=0)
    sds = fit.predict(kind="sigma", prob=0.9)
    assert sds["upper"][0] / sds["lower"][0] < np.exp(2 * 1.65 * 2.3)
    assert fit.loo().elpd > -150


def test_files_from_before_keep_their_priors():
    data = pinned(1e6).assign(kind=["rare"] * 2 + ["usual"] * 78)
    with revisions.only(revisions.LATEST - {"dominant_weights", "rare_sds"}):
        old = ip.Regression("y ~ x", data, weights="w", log_sigma="kind")
    assert old.observations.scale.sd < 0.02
    assert np.abs(old.noise.spread.columns).max() > 8


def test_a_row_that_log_sigma_makes_nearly_exact_is_left_out_as_the_dense_formula_says():
    data = pinned(1.0).assign(z=np.r_[3.0, np.linspace(-1, 1, 79)])
    problem = ip.Regression("y ~ fbm(x) + (1 | g)", data, log_sigma="z").problem
    values = np.where(np.array(problem.parameters.keys) == "log_sigma[1]", -1.6, 0.5)
    noise = 0.25 / problem.errors(values).weights
    assert noise[0] < 1e-9
    groups, h = data["g"].to_numpy(), -abs(data["x"].to_numpy() - data[["x"]].to_numpy()) / 4
    h = h - h.mean(axis=0) - h.mean(axis=1, keepdims=True) + h.mean()
    inverse = np.linalg.inv(4 * h @ h + 0.25 * (groups[:, None] == groups) + np.diag(noise))
    residuals, variances = loo.conditionals(problem, values[None])
    assert_allclose(variances[0], 1 / inverse.diagonal(), 1e-4)
    assert_allclose(residuals[0], inverse @ (data["y"] - 0.5) / inverse.diagonal(), 1e-4, 1e-5)


def test_a_row_with_a_flat_coefficient_to_itself_is_bounded_by_the_intercepts_prior():
    data = pinned(1.0).assign(kind=["alone"] + ["usual"] * 79)
    scores = ip.Regression("y ~ flat(x + kind)", data).fit("ml").loo().elpd_i
    # The intercept is the mean of f, so that row's effect has 80 times its prior sd.
    expected = stats.norm.logpdf(0, scale=80 * 2.5 * data["y"].std(ddof=0))
    assert scores[0].item() == pytest.approx(expected, abs=0.05)
