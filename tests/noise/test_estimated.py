"""AR(1) errors and a varying sd, against the dense formula and published figures."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from textbook import Textbook, kernel_matrix, table

import iprior_pymc as ip

ERRORS = ip.AR1("time", by="id")
VALUES = {"lambda[x]": 0.3, "lambda[id]": 0.05, "intercept": 3.0, "sigma": 0.7}
exact = partial(ip.Regression, nystrom=False)


def correlation(data, rho, gap):
    lags = np.abs(np.subtract.outer(*2 * [data["time"].to_numpy()])) / gap
    return np.equal.outer(*2 * [data["id"].to_numpy()]) * rho**lags


def series(regular=True, rho=0.6):
    data, rng = table(0, 100), np.random.default_rng(1)
    steps = rng.choice([2, 2, 2, 4], 100) if regular else rng.uniform(0.5, 3, 100)
    data["time"] = pd.Series(steps).groupby(data["id"]).cumsum()
    gap = np.quantile(steps[5:], 0.5, method="lower")
    errors = np.linalg.cholesky(correlation(data, rho, gap)) @ rng.normal(0, 0.5, 100)
    data["y"] = 3 + np.sin(2 * data["x"]) + errors
    return data.sample(frac=1, random_state=0), gap


@pytest.mark.parametrize(("regular", "rho"), [(True, 0.6), (True, -0.4), (False, 0.8)])
@pytest.mark.parametrize("terms", ["linear x + pearson id", "fbm x + pearson id"])
def test_a_known_rho_gives_the_dense_formula(regular, rho, terms):
    data, gap = series(regular)
    formula = "y ~ x + id" if "linear" in terms else "y ~ fbm(x) + id"
    model = exact(formula, data, error_correlation=ERRORS, fixed=VALUES | {"rho": rho})
    fit = model.fit("ml")
    dense = Textbook(terms, data, VALUES, np.linalg.inv(correlation(data, rho, gap)))
    mean, covariance = dense.posterior(data)
    assert fit.log_likelihood == approx(dense.log_likelihood())
    predicted = fit.predict(augment=False)[["mean", "sd"]].T
    assert_allclose(predicted, [mean, covariance.diagonal() ** 0.5], 1e-6)
    found = pm.logp(model.to_pymc(dense=True)["y"], data["y"].to_numpy()).eval(mode="FAST_COMPILE")
    assert found == approx(dense.log_likelihood())


@pytest.mark.parametrize("regular", [True, False])
def test_the_estimate_is_the_best_given_matrix(regular):
    data, gap = series(regular)
    fit = exact("y ~ fbm(x)", data, error_correlation=ERRORS).fit("ml")
    below, at, above = (
        exact("y ~ fbm(x)", data, error_correlation=correlation(data, rho, gap))
        .fit("ml")
        .log_likelihood
        for rho in fit.estimates["rho"] + np.array([-0.02, 0, 0.02])
    )
    assert fit.log_likelihood == approx(at, abs=1e-3)
    assert below < at > above


def test_time_has_no_unit_and_may_be_dates():
    data, _ = series(regular=False)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(data["time"], "D")
    rhos = [
        ip.Regression("y ~ fbm(x)", each, error_correlation=ERRORS).fit("ml").estimates["rho"]
        for each in (data, data.assign(time=1e4 * data["time"])[::-1], data.assign(time=days))
    ]
    assert np.ptp(rhos) < 1e-4


def test_a_forecast_conditions_on_the_residuals_of_its_series():
    data, gap = series()
    last = data["time"][data["id"] == "id0"].max()
    new = data[:3].assign(id="id0", time=[last + 2, last + 6, last - 1])
    model = ip.Regression("y ~ x + id", data, error_correlation=ERRORS, fixed=VALUES | {"rho": 0.7})
    found = model.fit("ml").predict(new, "response", augment=False)

    rows = pd.concat([new, data])
    errors = 0.7**2 * correlation(rows, 0.7, gap)
    h = kernel_matrix("linear x + pearson id", VALUES, rows, data)
    v = h @ h.T / 0.7**2 + errors
    gain = np.linalg.solve(v[3:, 3:], v[3:, :3]).T
    assert_allclose(found["mean"], 3 + gain @ (data["y"] - 3), rtol=1e-6)
    assert_allclose(found["sd"] ** 2, np.diag(v[:3, :3] - gain @ v[3:, :3]), rtol=0.03)


def test_milk_agrees_with_nlme():
    errors = ip.AR1("time", by="cow")
    formula, milk = "protein ~ diet + fbm(time) + (1 | cow)", ip.datasets.load("milk")
    fit = ip.Regression(formula, milk, error_correlation=errors).fit("ml")
    contrast = fit.contrast("diet", "lupins", "barley").iloc[0]
    assert fit.estimates["rho"] == approx(0.553, abs=0.015)
    assert contrast["mean"] == approx(-0.205, abs=0.051 / 2)
    assert contrast["sd"] == approx(0.051, rel=0.25)


def test_an_sd_by_a_factor_is_a_model_with_weights():
    data = table(1, 200)
    data["y"] = data["x"] + np.where(data["arm"] == "treated", 4, 1) * (data["b"] * 2)
    fit = ip.Regression("y ~ x", data, log_sigma="arm").fit("ml")
    sds = fit.predict(kind="sigma")["mean"]
    residuals = data["y"] - fit.predict()["mean"]
    assert_allclose(sds.groupby(data["arm"]).mean(), residuals.groupby(data["arm"]).std(), 0.04)
    weighted = ip.Regression("y ~ x", data, weights=sds**-2).fit("ml")
    assert fit.log_likelihood == approx(weighted.log_likelihood, abs=0.01)
    assert_allclose(fit.predict(data[["arm"]], kind="sigma")["mean"], sds)


@pytest.mark.parametrize("terms", ["x * arm + (1 | id)", "fbm(day) + g", "se(x) + g"])
def test_sds_that_differ_a_thousandfold_can_be_drawn_from(terms):
    data = table(1, 80)
    data["y"] = data["x"] + np.where(data["arm"] == "treated", 1000, 1) * data["b"]
    fit = ip.Regression(f"y ~ {terms}", data, log_sigma="arm").fit("ml")
    drawn = fit.sample_f(draws=400, seed=0)
    assert_allclose(drawn.std(axis=1), fit.predict()["sd"], rtol=0.2)
    prior = fit.model.sample_prior_predictive(seed=0, draws=30)["prior_predictive"]["y"]
    assert np.isfinite(prior).all()
    assert "log_sigma[1]" not in repr(fit)


def test_held_out_intervals_cover_at_every_age():
    data = pd.read_csv(Path(__file__).parents[1] / "tables" / "gagurine.csv")
    folds, inside = np.random.default_rng(0).permutation(len(data)) % 5, []
    for fold in range(5):
        held = data[folds == fold]
        fit = ip.Regression("gag ~ fbm(age)", data[folds != fold], log_sigma="fbm(age)").fit("ml")
        found = fit.predict(held, "response")
        inside.append(held["gag"].between(found["lower"], found["upper"]))
    assert pd.concat(inside).groupby(pd.qcut(data["age"], 3)).mean().between(0.85, 0.95).all()


@pytest.mark.parametrize(
    "method", ["ml", "nuts", pytest.param("advi", marks=pytest.mark.validation)]
)
def test_both_together_go_through_the_workflow(method, tmp_path):
    data, _ = series()
    model = ip.Regression("y ~ x", data, error_correlation=ERRORS, log_sigma="arm")
    options = {"draws": 250, "chains": 2} if method == "nuts" else {}
    fit = model.fit(method, seed=0, **options)
    assert fit.estimates["rho"] == approx(model.fit("ml").estimates["rho"], abs=0.05)
    fit.save(tmp_path / "fit.nc")
    new = data[:4].assign(time=100.0)
    loaded = ip.load(tmp_path / "fit.nc")
    assert_allclose(loaded.predict(new, "response"), fit.predict(new, "response"))
    assert np.isfinite(fit.log_predictive(new)).all()


def test_cross_validation_keeps_the_errors():
    data, _ = series(rho=0.9)
    scores = [
        ip.cross_validate(ip.Regression("y ~ fbm(x)", data, **options), 4, method="ml").scores
        for options in ({}, {"error_correlation": ERRORS})
    ]
    assert scores[1]["rmse"] < 0.75 * scores[0]["rmse"]
    assert scores[1]["elpd"] > scores[0]["elpd"] + 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error_correlation": ip.AR1("time")}, "'time'.*repeated"),
        ({"error_correlation": ip.AR1("week", by="id")}, "week"),
        ({"error_correlation": ip.AR1("g", by="id")}, "'g'"),
        ({"error_correlation": ip.AR1("time", by="x")}, "'x'"),
        ({"log_sigma": "y ~ x"}, "log_sigma must be terms"),
        ({"log_sigma": "se(x)"}, "log_sigma can hold"),
        ({"log_sigma": "C(x)"}, "the limit is 40|'x'"),
    ],
)
def test_bad_errors_are_refused(options, message):
    with pytest.raises(ip.InputError, match=message):
        ip.Regression("y ~ x", series()[0], **options)
