"""Random effects, seasons, offsets and the intercept alone."""

import arviz as az
import everyday
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from scipy.special import ndtr
from textbook import table

import iprior_pymc as ip

DATA = table(0).assign(event=lambda frame: frame["y"] > 3.5)


@pytest.mark.parametrize(
    ("written", "effects"),
    [
        ("(1 | g)", ["sd[1 | g]"]),
        ("x + (x | g)", ["sd[1 | g]", "sd[x | g]", "cor[1, x | g]"]),
        ("x + (1 + x || g)", ["sd[1 | g]", "sd[x | g]"]),
        ("(0 + x | g)", ["sd[x | g]"]),
        ("(arm | g)", ["sd[1 | g]", "sd[arm[treated] | g]", "cor[1, arm[treated] | g]"]),
        ("(1 | g/arm)", ["sd[1 | g]", "sd[1 | g:arm]"]),
        ("(1|g:arm)+(1|day)", ["sd[1 | g:arm]", "sd[1 | day]"]),
    ],
)
def test_bars_have_the_parameters_of_lme4(written, effects):
    estimates = ip.Regression(f"y ~ {written}", DATA).fit("ml").estimates
    assert [key for key in estimates.index if "|" in key] == effects


def unbalanced(seed, groups=40):
    rng = np.random.default_rng(seed)
    codes = np.repeat(range(groups), np.tile([2, 50], groups // 2))
    effects = 0.5 * rng.normal(size=groups)
    return pd.DataFrame({"g": codes, "y": effects[codes] + rng.normal(size=len(codes))}), effects


def test_random_groups_are_shrunk_as_a_mixed_model_shrinks_them():
    data, _ = unbalanced(0)
    found = ip.Regression("y ~ (1 | g)", data).fit("ml").group_effects().loc["intercept", "mean"]
    peer = smf.mixedlm("y ~ 1", data, groups="g").fit()
    assert_allclose(found, peer.fittedvalues.groupby(data["g"]).first(), atol=0.05)


def test_weights_count_towards_the_size_of_a_random_group():
    data, _ = unbalanced(1)
    pooled = data.groupby("g", as_index=False)["y"].agg(y="mean", n="size")
    fits = (
        ip.Regression("y ~ (1 | g)", rows, weights=weights, fixed={"sigma": 1}).fit("ml")
        for rows, weights in ((data, None), (pooled, "n"))
    )
    assert_allclose(*(fit.predict(pooled)["mean"] for fit in fits), atol=0.05)


def test_a_periodic_kernel_is_brownian_motion_on_a_circle():
    data = DATA.assign(u=np.cos(np.pi * DATA["x"]) / np.pi, v=np.sin(np.pi * DATA["x"]) / np.pi)
    periodic, plane = (
        ip.Regression(f"y ~ g * {term}", data).fit("ml")
        for term in ("periodic(x, period=2)", "fbm(u, v, standardize=False)")
    )
    assert periodic.log_likelihood == approx(plane.log_likelihood, abs=1e-4)
    assert_allclose(periodic.predict(data.eval("x = x + 6")), plane.predict(), atol=1e-3)


def test_dates_take_a_period_by_name():
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(range(60), "D")
    data = DATA.assign(when=when, n=range(60), y=DATA["y"] + 3 * (when.day_of_week > 4))
    dated, counted = (
        ip.Regression(f"y ~ periodic({inputs})", data).fit("ml")
        for inputs in ("when, period='week'", "n, period=7")
    )
    assert dated.model.design.cells == 7
    assert_allclose(dated.predict(), counted.predict())


def test_a_trend_and_a_season_forecast_co2_better_than_mgcv():
    """A Hurst index near 1 carries the last slope forward. At 0.5 the error is 1.08."""
    co2 = everyday.load("co2")
    fit = ip.Regression("co2 ~ fbm(year, hurst=0.9) + periodic(year, period=1)", co2[:-36]).fit(
        "ml"
    )
    forecast, truth = fit.predict(co2[-36:], "response"), co2["co2"][-36:]
    assert np.sqrt(((forecast["mean"] - truth) ** 2).mean()) < 1.02
    assert truth.between(forecast["lower"], forecast["upper"]).mean() >= 0.85


def test_pi_is_the_number_unless_it_is_a_column():
    for data, value in ((DATA, np.pi), (DATA.assign(pi=DATA["w"]), DATA["w"])):
        fit = ip.Regression("y ~ sin(2 * pi * x)", data).fit("ml")
        plain = ip.Regression("y ~ z", data.assign(z=np.sin(2 * value * data["x"]))).fit("ml")
        assert fit.model.terms == ["sin(2 * pi * x)"]
        assert fit.log_likelihood == approx(plain.log_likelihood)


@pytest.mark.parametrize(
    ("kind", "name", "method"), [("Regression", "y", "ml"), ("Probit", "event", "ep")]
)
def test_an_offset_in_the_formula_is_the_option(kind, name, method, tmp_path):
    data, build = DATA.assign(z=np.log(DATA["w"]) + DATA["b"]), getattr(ip, kind)
    build(f"{name} ~ x + offset(log(w)) + offset(b)", data).fit(method).save(tmp_path / "fit.nc")
    new = data[:5].assign(b=[np.nan, *data["b"][1:5]], z=[np.nan, *data["z"][1:5]])
    expected = build(f"{name} ~ x", data, offset="z").fit(method).predict(new)
    assert_allclose(ip.load(tmp_path / "fit.nc").predict(new.drop(columns="z")), expected)


@pytest.mark.parametrize("method", ["ml", "em", "advi"])
def test_the_intercept_alone_is_the_mean(method, tmp_path):
    ip.Regression("y ~ 1", DATA).fit(method, seed=0).save(tmp_path / "fit.nc")
    fit = ip.load(tmp_path / "fit.nc")
    assert list(fit.summary().index) == ["intercept", "psi", "sigma"]
    mean, sd = fit.predict(DATA[["x"]]).iloc[0, :2]
    assert (mean, sd) == approx((DATA["y"].mean(), DATA["y"].sem()), rel=0.05)
    larger = ip.Regression("y ~ x * g", DATA).fit(method, seed=0)
    assert ip.compare({"null": fit, "larger": larger}).index[0] == "larger"


@pytest.mark.parametrize("method", ["ep", "vem"])
def test_the_intercept_alone_gives_the_share_of_events(method):
    fit = ip.Probit("event ~ 1", DATA).fit(method)
    assert ndtr(fit.estimates["intercept"]) == approx(DATA["event"].mean(), abs=0.005)


def test_a_population_prediction_needs_no_group_column():
    fit, new = ip.Regression("y ~ x * random(g)", DATA).fit("ml"), DATA[["x"]][:3]
    each = [fit.predict(new.assign(g=level))["mean"] for level in DATA["g"].unique()]
    assert_allclose(fit.predict(new, new_groups="average")["mean"], np.mean(each, axis=0))
    with pytest.raises(ip.InputError, match=r"'g' is not in the data.*new_groups"):
        fit.predict(new)


def test_a_new_group_is_one_group_throughout_each_draw():
    fit = ip.Regression("y ~ x * g", DATA).fit("ml")
    new = pd.DataFrame({"x": [0.0, 0.0, 0.0, 1.0], "g": ["new", "new", "other", "p"]})
    drawn = fit.sample_f(new, 3000, seed=0, new_groups="average")
    expected = fit.predict(new, new_groups="average")
    assert_allclose(drawn.mean(axis=1), expected["mean"], atol=0.06)
    assert_allclose(drawn.std(axis=1), expected["sd"], rtol=0.06)
    assert_allclose(drawn.iloc[0], drawn.iloc[1])
    assert abs(np.corrcoef(drawn.iloc[0], drawn.iloc[2])[0, 1]) < 0.1

    fit = ip.Probit("event ~ x + g", DATA).fit("ep")
    drawn = fit.sample_probabilities(new, 2000, seed=0, new_groups="average").mean("draw")
    assert_allclose(drawn, fit.predict(new, new_groups="average"), atol=0.04)


def test_arviz_finds_the_log_likelihood_after_ml():
    fit = ip.Regression("y ~ x", DATA).fit("ml")
    assert "log_likelihood" not in fit.idata.attrs
    assert az.loo(fit.add_log_likelihood()).elpd == approx(fit.loo().elpd, abs=1)


def test_a_margin_that_was_removed_comes_back_with_a_warning():
    with pytest.warns(ip.InputWarning, match="removes g, but"):
        assert "g" in ip.Regression("y ~ x * g - g", DATA).terms


@pytest.mark.parametrize(
    ("kind", "terms", "message"),
    [
        ("Regression", "s(x, bs='cr')", r"Write fbm\(x\)"),
        ("Regression", "te(x, a)", r"fbm\(x\) \* fbm\(a\)"),
        ("Regression", "factor(day)", r"C\(day\)"),
        ("Regression", "(1 | )", "needs terms before its bar"),
        ("Regression", "(0 | g)", "needs terms before its bar"),
        ("Regression", "(1 | fbm(x))", "cannot be a group"),
        ("Regression", "periodic(x)", "needs period="),
        ("Regression", "periodic(x, period='year')", "needs period="),
        ("Regression", "periodic(day, period=1.5)", "same point of the cycle"),
        ("Regression", "x * offset(w)", "interaction"),
        ("Ridge", "x + (1 | g)", r"random effect.*C\(g\)"),
        ("Selection", "x + offset(w)", "no offset"),
        ("Ridge", "1", "needs terms"),
    ],
)
def test_errors_give_our_spelling(kind, terms, message):
    with pytest.raises(ip.InputError, match=message):
        getattr(ip, kind)(f"y ~ {terms}", DATA)
