"""Every report against brute-force averages of the fit's own draws, on awkward tables."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats
from textbook import Textbook

import iprior_pymc as ip
from iprior_pymc.inference import groups
from iprior_pymc.results import averages

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.normal(3, 1, 400),
        "arm": pd.Categorical(
            RNG.choice(["placebo", "low", "high"], 400), ["placebo", "low", "high"]
        ),
        "sex": RNG.choice(["f", "m"], 400),
        "t": RNG.lognormal(0, 1, 400),
    }
)
F = 0.8 * (DATA.x - 3) + DATA.arm.cat.codes * (1 + (DATA.sex == "m")) - 2 * (DATA.sex == "m")
DATA = DATA.assign(
    y=F + 0.1 * RNG.normal(size=400),
    w=np.exp(F + 0.5 * RNG.normal(size=400)),
    count=RNG.poisson(DATA.t * np.exp(F)),
    events=RNG.binomial(40, special.expit(F)),
)


def assert_summarises(found, drawn, tolerance=0.15):
    """Hold a table to (rows, draws), within a share of their sd."""
    expected = [drawn.mean(axis=1), drawn.std(axis=1), *np.quantile(drawn, [0.05, 0.95], axis=1)]
    assert (np.abs(found.to_numpy().T[:4] - expected) / expected[1]).max() < tolerance


def test_an_arm_with_no_events_keeps_its_skew():
    data = pd.DataFrame({"arm": ["ctl", "trt"], "k": [120, 0], "n": [400, 20]})
    fit = ip.GLM("k ~ arm", data, "binomial", trials="n").fit("advi", seed=1, draws=1000)
    drawn = fit.sample_f(data, 1000, seed=0).to_numpy()
    assert_summarises(fit.means("arm", scale="response"), special.expit(drawn), 1e-6)
    assert_summarises(fit.predict(), special.expit(drawn), 0.01)
    for found in (fit.contrast("arm"), fit.coef[1:]):
        assert_summarises(found, np.diff(drawn, axis=0), 1e-6)
    assert fit.coef["p_sign"].iloc[1] == approx((drawn[1] < drawn[0]).mean())


@pytest.mark.usefixtures("wide_priors")
def test_a_level_of_zeros_is_not_overdispersion_and_laplace_doubts_it():
    data = DATA[:106].assign(flag=np.arange(106) < 6)
    data["count"] = RNG.poisson(5 * ~data.flag)
    model = ip.GLM("count ~ x + flag", data, "poisson")
    with pytest.warns(ip.ConvergenceWarning, match="too skewed"):
        fit = model.fit("laplace")
    assert len(fit.notes) == 1
    assert fit.means("flag", scale="response")["upper"].iloc[1] < 0.5


@pytest.mark.parametrize("family", ["binomial", None])
def test_a_fast_fit_predicts_the_mean_of_its_draws(family):
    data = DATA[:40].assign(event=DATA.events > 20, flag=1.0 * (DATA.index[:40] < 3))
    model = (
        ip.GLM("event ~ flag + t", data, family) if family else ip.Probit("event ~ flag + t", data)
    )
    fit = model.fit("laplace" if family else "ep")
    assert_summarises(fit.predict(kind="link"), fit.sample_f(draws=40_000, seed=0).to_numpy())
    slope, contrast = fit.slopes().loc["flag"], fit.contrast("flag", 1, 0).iloc[0]
    assert_allclose(slope, contrast)


def test_a_sampled_regression_keeps_the_shape_of_a_weak_effect():
    data = DATA[:30].assign(y=np.random.default_rng(3).normal(size=30))
    fit = ip.Regression("y ~ x", data).fit("advi", seed=0)
    drawn = fit.sample_f(pd.DataFrame({"x": [0, 1]}), 4000, seed=0).to_numpy()
    assert_summarises(fit.contrast("x", 1, 0, prob=0.9), np.diff(drawn, axis=0), 0.2)


@pytest.mark.parametrize("values", [averages._VALUES, 1e5])
@pytest.mark.parametrize("zeros", [None, "arm"])
def test_a_mean_response_is_the_average_prediction(zeros, values, monkeypatch):
    monkeypatch.setattr(averages, "_VALUES", values)  # the smaller takes a sample of the rows
    data = DATA.assign(count=DATA["count"] * (DATA.index % 4 > 0)) if zeros else DATA
    fit = ip.GLM("count ~ x + arm * sex + offset(log(t))", data, "poisson", zeros=zeros).fit(
        "laplace"
    )
    for by in ({"arm": ["low", "high"]}, {"t": [1, 10]}):
        found, ((name, levels),) = fit.means(by=by, scale="response"), by.items()
        tables = [data.assign(**{name: level}) for level in levels]
        expected = [fit.predict(each)["mean"].mean() for each in tables]
        assert (abs(found["mean"] - expected) < 0.05 * found["sd"]).all()
        if not zeros:
            drawn = [np.exp(fit.sample_f(each, 2000, seed=0)).mean() for each in tables]
            assert_summarises(found, np.array(drawn), 0.35)
    assert np.diff(fit.means(by={"t": [1, np.e]})["mean"]) == approx(1)


def test_a_sample_of_rows_keeps_the_few_that_an_interaction_makes_large():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=3000), "z": rng.lognormal(0, 1, 3000)})
    data["y"] = rng.poisson(np.exp(0.3 * data.x + 0.05 * data.x * data.z))
    fit = ip.GLM("y ~ x * z", data, "poisson").fit("laplace")
    found = fit.means(by={"x": np.linspace(-3, 3, 30)}, scale="response").iloc[[0, 15, -1]]
    drawn = [np.exp(fit.sample_f(data.assign(x=x), 2000, seed=0)).mean() for x in found.index]
    assert_summarises(found, np.array(drawn), 0.3)


def test_a_skewed_column_keeps_its_variance_past_the_rows_that_are_used():
    x = np.random.default_rng(0).lognormal(0, 1.5, 20_000)
    data = pd.DataFrame({"x": x, "z": RNG.normal(size=len(x))})
    data["y"] = x / x.std() + data.z + RNG.normal(size=len(x))
    fit, peer = ip.Regression("y ~ x + z", data).fit("ml"), smf.ols("y ~ x + z", data).fit()
    assert fit.r_squared == approx(peer.rsquared, abs=0.003)
    assert fit.components().loc["x", "sd"] == approx(peer.params["x"] * x.std(), rel=0.003)
    assert_allclose(fit.components()["edf"][:2], 1, rtol=0.05)


def test_an_empty_cell_costs_only_the_reports_that_need_it():
    data = DATA.query("arm != 'high' or sex != 'm'").sort_values(["arm", "sex"])
    data["id"] = (
        (data.groupby(["arm", "sex"]).cumcount() // 4).astype(str) + data.sex + data.arm.astype(str)
    )
    fit = ip.Regression("y ~ arm * sex + x + id", data).fit("ml")
    with pytest.warns(ip.InputWarning, match="no rows"):
        assert_allclose(fit.contrast("sex", by="arm")["mean"], [-2, -1, np.nan], atol=0.05)
    with pytest.warns(ip.InputWarning, match="no rows"):
        assert fit.coef.index[fit.coef["sd"].isna()].tolist() == ["arm[high]:sex[m]"]


def test_a_log_response_is_transformed_back():
    fit = ip.Regression("log(w) ~ arm * sex + x", DATA).fit("ml")
    link, found = fit.means("arm"), fit.means("arm", scale="response")
    assert found.columns.name == "geometric mean"
    assert_allclose(found.drop(columns="sd"), np.exp(link.drop(columns="sd")), rtol=0.01)
    assert fit.contrast("arm", "low", "placebo", scale="ratio")["mean"].item() == approx(
        np.exp(np.diff(link["mean"])[0])
    )
    logs, new = (fit.predict(kind="response", scale=scale) for scale in ("link", "response"))
    assert_allclose(new["mean"], np.exp(logs["mean"] + logs["sd"] ** 2 / 2))
    assert_allclose(new["upper"], np.exp(logs["upper"]))
    with pytest.raises(ip.InputError, match="cannot be transformed back"):
        ip.Regression("sin(w) ~ x", DATA).fit("ml").means(scale="response")


def test_a_scale_at_zero_has_an_interval_and_no_negative_degrees_of_freedom():
    data = DATA.assign(y=np.random.default_rng(1).normal(size=400))
    fit = ip.Regression("y ~ x + t + arm + sex", data).fit("ml")
    assert fit.standard_errors.isna().any()
    assert np.isfinite(fit.summary()).all(axis=None)
    assert (fit.components()["edf"] >= 0).all()


@pytest.mark.parametrize("response", ["y", "cbind(events, 40 - events)"])
def test_clear_coefficients_are_those_of_least_squares_and_glm(response):
    if response == "y":
        fit, peer = (
            ip.Regression("y ~ x + arm * sex", DATA).fit("ml"),
            smf.ols("y ~ x + arm * sex", DATA).fit(),
        )
    else:
        fit = ip.GLM(f"{response} ~ x + arm * sex", DATA, "binomial").fit("laplace")
        peer = smf.glm(
            "events + I(40 - events) ~ x + arm * sex", DATA, family=sm.families.Binomial()
        ).fit()
        assert_allclose(fit.coefficients(scale="ratio")["upper"], np.exp(fit.coef["upper"]))
    names = peer.params.index.str.replace("T.", "").str.replace("Intercept", "intercept")
    assert sorted(fit.coef.index) == sorted(names)
    assert (
        abs(fit.coef["mean"][names] - peer.params.to_numpy()) < 0.25 * peer.bse.to_numpy()
    ).all()
    assert_allclose(fit.coef["sd"][names], peer.bse, rtol=0.07)
    ax = fit.plot_coef()
    assert [label.get_text() for label in ax.get_yticklabels()] == fit.coef.index[1:].tolist()
    assert_allclose(ax.lines[0].get_xdata(), fit.coef["mean"][1:])


def test_contrasts_of_every_kind_are_combinations_of_the_means():
    fit = ip.Regression("y ~ x + arm * sex", DATA).fit("ml")
    means, pairs = fit.means("arm")["mean"].to_numpy(), fit.contrast("arm")
    assert pairs.index.tolist() == ["low - placebo", "high - placebo", "high - low"]
    assert_allclose(pairs["mean"], means[[1, 2, 2]] - means[[0, 0, 1]])
    assert_allclose(fit.contrast("arm", reference="placebo"), pairs[:2])
    weighted = fit.contrast("arm", {"low": 0.5, "high": 0.5, "placebo": -1})
    assert weighted["mean"].item() == approx(pairs["mean"][:2].mean())
    twice = fit.contrast(["arm", "sex"], ["high", "m"], ["placebo", "f"])
    assert_allclose(twice.iloc[0], fit.coef.loc["arm[high]:sex[m]"][:4])
    assert_allclose(fit.contrast(["arm", "sex"]).loc[twice.index], twice)
    assert fit.contrast("arm", by="sex").index.names == ["contrast", "sex"]
    for arguments, message in [
        (("x",), "many values"),
        (("arm", {"low": np.nan}), "finite numbers"),
        (("arm", None, "none"), "'none'"),
        ((["arm", "sex"], "low", "high"), "list of levels"),
    ]:
        with pytest.raises(ip.InputError, match=message):
            fit.contrast(*arguments)
    with pytest.raises(ip.InputError, match="ratio needs a log"):
        fit.contrast("arm", scale="ratio")


def test_a_flag_is_drawn_as_two_points_and_a_surface_shows_the_data():
    fit = ip.Regression("y ~ flag + fbm(x, t)", DATA[:80].assign(flag=1 * (DATA.sex == "m"))).fit(
        "ml"
    )
    for ax in (fit.plot_effects("flag"), fit.plot("flag")):
        assert len(ax.lines[0].get_xdata()) == 2
        assert ax.lines[0].get_linestyle() == "None"
    assert_allclose(
        fit.plot_effects("fbm(x, t)").collections[-1].get_offsets(), DATA[["x", "t"]][:80]
    )


@pytest.mark.parametrize(
    ("kind", "method", "operations"),
    [
        ("Regression", "ml", 1e10),
        ("Regression", "advi", 1e10),
        ("Regression", "advi", 1),
        ("Probit", "ep", 1e10),
        ("Probit", "advi", 1e10),
    ],
)
def test_the_posterior_holds_coef_draw_for_draw(kind, method, operations, monkeypatch):
    monkeypatch.setattr(groups, "_USUAL_OPERATIONS", operations)
    data = DATA[:60].assign(noise=np.resize(list("abcdefghijkl"), 60))
    data["y"] = data.x + np.random.default_rng(4).normal(size=60)
    data["y"] = data.y > 3 if kind == "Probit" else data.y
    fit = getattr(ip, kind)("y ~ x + noise + sex", data).fit(method, seed=0)
    posterior = fit.idata["posterior"].to_dataset().stack(sample=["chain", "draw"])
    assert posterior["coefficient"].to_numpy().tolist() == fit.coef.index.tolist()
    assert_summarises(fit.coef, posterior["coef"].to_numpy(), 0.35)
    assert az.summary(fit.idata).index[1] == "coef[x]"
    if method != "ml":  # a weak factor's effects are small where its scale is
        spread = (
            posterior["coef"]
            .sel(coefficient=fit.coef.filter(like="noise", axis=0).index)
            .std("coefficient")
        )
        assert stats.spearmanr(spread, posterior["lambda"].sel(scale="noise")).statistic > 0.3


def test_power_scaling_gets_the_joint_likelihood_or_fails():
    data = DATA[:40]
    fit = ip.Regression("y ~ x", data).fit("advi", seed=0, draws=100)
    idata = fit.add_log_likelihood(joint=True)
    first = idata["posterior"].isel(chain=0, draw=0)
    values = {
        "lambda[x]": first["lambda"].item(),
        **{k: first[k].item() for k in ("sigma", "intercept")},
    }
    book = Textbook("linear x", data, values)
    expected = stats.multivariate_normal(cov=book.v).logpdf(book.r)
    assert idata["log_likelihood"]["y"][0, 0].item() == approx(expected)
    assert np.isfinite(az.psense_summary(idata)[["prior", "likelihood"]]).all(axis=None)
    counts = ip.GLM("count ~ x", data, "negative_binomial").fit("laplace")
    rows = counts.add_log_likelihood()["log_likelihood"]["count"].sum("row")
    assert_allclose(counts.add_log_likelihood(joint=True)["log_likelihood"]["count"], rows)
    for idata in (fit.add_log_likelihood(), counts.add_log_likelihood(draws=100)):
        with pytest.raises(TypeError, match="log prior not found"):
            az.psense_summary(idata)


def test_the_link_of_several_classes_is_that_of_its_draws():
    fit, new = (
        ip.Probit("sex ~ x", DATA.assign(sex=DATA.arm.astype(str))).fit("ep"),
        pd.DataFrame({"x": [0, np.nan]}),
    )
    found = fit.predict(new, "link").xs("low", axis=1, level=1)
    assert_summarises(found[:1], fit.sample_f(new[:1], 20_000, seed=0)["low"].to_numpy())
    assert found[1:].isna().all(axis=None)
