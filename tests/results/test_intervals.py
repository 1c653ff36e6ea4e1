"""Point estimates allow for the intercept and the scales, as least squares does."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytest import approx
from textbook import Textbook, autoregressive, table

import iprior_pymc as ip


def line(slope, rows=100, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": slope * x + rng.normal(size=rows)})


@pytest.mark.parametrize("method", ["ml", "em", "advi"])
@pytest.mark.parametrize("errors", ["weights", "correlated"])
def test_a_clear_line_is_that_of_generalised_least_squares(errors, method):
    x = np.linspace(1, 20, 40)
    correlation = autoregressive(40, 0.8 * (errors == "correlated"))
    noise = np.linalg.cholesky(correlation) @ np.random.default_rng(0).normal(size=40)
    data = pd.DataFrame({"x": x, "y": 1 + 2 * x + 0.2 * x * noise, "w": x**-2.0})
    options = {"error_correlation": correlation} if errors == "correlated" else {}
    fit = ip.Regression("y ~ x", data, weights="w", **options).fit(method, seed=0)
    peer = sm.GLS(data["y"], sm.add_constant(x), sigma=correlation * np.outer(x, x)).fit()
    slope, error = peer.params.iloc[1], peer.bse.iloc[1]
    assert fit.slopes().loc["x", "mean"] == approx(slope, abs=0.1 * error)
    assert fit.slopes().loc["x", "sd"] == approx(error, rel=0.08)
    assert_allclose(fit.predict()["sd"], peer.get_prediction().se_mean, rtol=0.08)


@pytest.mark.parametrize(
    ("terms", "rows"), [("x * g", 60), ("fbm(x)", 60), ("fbm(x)", 900), ("fbm(x) + a", 60)]
)
def test_the_intercept_is_by_generalised_least_squares(terms, rows):
    data = table(0, rows)
    fit = ip.Regression(f"y ~ {terms}", data, weights="w").fit("ml")
    written = {"x * g": "linear x + pearson g + linear x * pearson g", "fbm(x)": "fbm x"}
    book = Textbook(
        written.get(terms, "fbm x + linear a"), data, fit.estimates.to_dict(), np.diag(data["w"])
    )
    weights = np.linalg.solve(book.v, np.ones(rows))
    assert fit.estimates["intercept"] == approx(weights @ data["y"] / weights.sum(), rel=1e-5)


def test_a_row_of_weight_zero_is_dropped(tmp_path):
    data = table(0).assign(w=lambda frame: frame["w"].mask(frame.index % 9 == 0, 0))
    fit, kept = (ip.Regression("y ~ x", d, weights="w").fit("ml") for d in (data, data[data.w > 0]))
    assert_allclose(fit.estimates, kept.estimates)
    fit.save(tmp_path / "fit.nc")
    assert "7 row(s) of weight 0" in repr(ip.load(tmp_path / "fit.nc"))
    assert fit.predict(data).notna().all(axis=None)
    assert fit.predict(data, "response")["sd"].isna().equals(data["w"] == 0)


@pytest.mark.parametrize("slope", [0, 0.1, 1])
def test_intervals_are_near_those_of_least_squares_even_if_the_scale_vanishes(slope):
    data = line(slope, seed=3)
    fit = ip.Regression("y ~ x", data).fit("ml")
    peer = sm.OLS(data["y"], sm.add_constant(data["x"])).fit()
    shrinkage = peer.params["x"] - fit.slopes().loc["x", "mean"]
    assert fit.slopes().loc["x", "sd"] == approx(np.hypot(peer.bse["x"], shrinkage), rel=0.15)
    ratios = fit.predict()["sd"] / peer.get_prediction().se_mean
    assert ratios.between(0.95, 1.5).all()


def test_the_response_interval_of_a_clear_line_is_that_of_least_squares():
    data = line(100, rows=20)
    found = ip.Regression("y ~ x", data).fit("ml").predict(kind="response")
    peer = sm.OLS(data["y"], sm.add_constant(data["x"])).fit().get_prediction()
    assert_allclose(found[["lower", "upper"]], peer.conf_int(obs=True, alpha=0.1), atol=0.01)


def test_with_known_scales_only_the_intercept_adds_to_the_variance():
    data, fixed = table(0), {"lambda[x]": 0.3, "sigma": 0.7}
    fit = ip.Regression("y ~ fbm(x)", data, weights="w", fixed=fixed).fit("ml")
    book = Textbook("fbm x", data, fit.estimates.to_dict(), np.diag(data["w"]))
    prior = book.h @ book.psi @ book.h + 1e6  # a flat prior on the intercept
    covariance = prior - prior @ np.linalg.solve(book.v + 1e6, prior)
    assert_allclose(fit.predict(augment=False)["sd"] ** 2, covariance.diagonal(), rtol=1e-4)
    precision = np.linalg.inv(book.v + 1e6)
    g, d = precision @ book.r, precision.diagonal()
    assert_allclose(fit.loo().elpd_i, 0.5 * (np.log(d / (2 * np.pi)) - g**2 / d), rtol=1e-4)


@pytest.mark.usefixtures("wide_priors")
def test_loo_does_not_flatter_many_estimated_scales():
    """Ten noise columns: held at their estimates, the scales would gain several nats."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(50, 11)), columns=["y", *"abcdefghij"])
    model = ip.Regression("y ~ .", data)
    point, sampled = model.fit("ml"), model.fit("nuts", seed=1)
    held = ip.Regression("y ~ .", data, fixed=point.estimates.drop("psi").to_dict()).fit("ml")
    assert held.loo().elpd > sampled.loo().elpd + 4
    assert point.loo().elpd == approx(sampled.loo().elpd, abs=1.5)


@pytest.mark.parametrize("family", ["gamma", "poisson", "negative_binomial"])
def test_a_response_far_from_the_data_has_about_the_interval_of_its_mean(family):
    rng, far = np.random.default_rng(0), pd.DataFrame({"x": [100.0]})
    data = pd.DataFrame({"x": rng.normal(size=60), "y": 1 + rng.poisson(1, 60)})
    fit = ip.GLM("y ~ flat(x)", data, family).fit("laplace")
    link, found = (fit.predict(far, kind=kind, prob=0.9).iloc[0] for kind in ("link", "response"))
    assert link["sd"] > 6  # so the family's own spread is next to nothing in logs
    assert np.log(found["upper"]) == pytest.approx(link["upper"], abs=0.05 * link["sd"])
    lower = np.exp(link["lower"]) if family == "gamma" else 0
    assert found["lower"] == pytest.approx(lower, rel=0.5, abs=0)
