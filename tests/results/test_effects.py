"""Effects, group lines, residuals and scores of a regression, against the dense formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from textbook import Textbook, autoregressive, table

import iprior_pymc as ip

LINES = "linear x + pearson g + linear x * pearson g"
DATA = table(3, 90).assign(x=lambda frame: 2 * frame["x"] + 5)


def known(model, **options):
    """Fit with every parameter held at its estimate, as the dense formula takes them."""
    fixed = model.fit("ml").estimates.drop("psi").to_dict()
    return ip.Regression(model.formula.text, DATA, fixed=fixed, **options).fit("ml")


@pytest.fixture(scope="module")
def fit():
    return known(ip.Regression("y ~ x * g", DATA))


@pytest.fixture(scope="module")
def book(fit):
    return Textbook(LINES, DATA, fit.estimates.to_dict())


@pytest.mark.parametrize("centred", [False, True])
def test_group_lines_are_contrasts_of_the_function(fit, book, centred):
    lines, origin = fit.group_effects(centred=centred), DATA["x"].mean() * centred
    for level in "pqrstu":
        mean, covariance = book.posterior(pd.DataFrame({"x": [origin, origin + 1], "g": level}))
        for name, contrast in (("intercept", np.array([1, 0])), ("x", np.array([-1, 1]))):
            expected = [contrast @ mean, np.sqrt(contrast @ covariance @ contrast)]
            assert_allclose(lines.loc[(name, level), ["mean", "sd"]], expected, rtol=1e-6)


def test_the_slope_is_the_groups_average(fit):
    own = fit.group_effects().loc["x", "mean"]
    average = own @ DATA["g"].value_counts(normalize=True)[own.index]
    assert fit.slopes().loc["x", "mean"] == pytest.approx(average)


def test_slopes_are_in_the_datas_units():
    fit = ip.Regression("y ~ linear(a, b) + fbm(x)", DATA).fit("ml")
    for name in "ab":
        step = fit.predict(DATA.assign(**{name: DATA[name] + 1}))["mean"] - fit.predict()["mean"]
        assert_allclose(step, fit.slopes().loc[name, "mean"])


def test_a_nested_group_keeps_its_own_treatment():
    cattle = ip.datasets.load("cattle")
    fit = ip.Regression("weight ~ id + group + fbm(time)", cattle).fit("ml")
    average = fit.predict()["mean"].groupby(cattle["id"]).mean()
    assert_allclose(fit.group_effects("id").loc["intercept", "mean"][average.index], average)


def test_a_term_needs_only_its_own_columns(fit):
    new = pd.DataFrame({"x": [4.0, 6.0]}, index=["low", "high"])
    effect = fit.effect("x", new)
    assert effect.index.equals(new.index)
    assert_allclose(effect["mean"], (new["x"] - DATA["x"].mean()) * fit.slopes()["mean"].item())
    assert fit.effect("g : x").index.names == ["g", "x"]
    with pytest.raises(ip.InputError, match=r"no term 'z'.*'x:g'"):
        fit.effect("z")
    with pytest.raises(ip.InputError, match="'g' is not in the data"):
        fit.effect("x:g", new)


def test_log_predictive_is_the_dense_normal(fit, book):
    new = table(4, 20)
    mean, covariance = book.posterior(new)
    sd = np.sqrt(covariance.diagonal() + book.values["sigma"] ** 2)
    assert_allclose(fit.log_predictive(new), stats.norm.logpdf(new["y"], mean, sd))


@pytest.mark.parametrize("errors", ["plain", "weighted", "correlated"])
def test_loo_is_brute_force_with_the_prior_fixed(errors):
    options, precision = {}, None
    if errors == "weighted":
        options, precision = {"weights": "w"}, np.diag(DATA["w"])
    if errors == "correlated":
        options = {"error_correlation": autoregressive(len(DATA))}
        precision = np.linalg.inv(options["error_correlation"])
    fit = known(ip.Regression("y ~ x * g", DATA, **options), **options)
    book = Textbook(LINES, DATA, fit.estimates.to_dict(), precision)
    means, variances = np.transpose([book.left_out(row) for row in range(len(DATA))])
    assert_allclose(fit.loo().elpd_i, stats.norm.logpdf(DATA["y"], means, np.sqrt(variances)))


def test_loo_after_nuts_is_the_ratio_of_evidences():
    """p(y_i | the rest), with the scale and sigma integrated out on a grid."""
    data, grid = table(5, 30), np.linspace(-7, 7, 71)
    fit = ip.Regression("y ~ fbm(x)", data, fixed={"intercept": 3.0}).fit(seed=1)
    h = Textbook("fbm x", data, {"lambda[x]": 1, "sigma": 1, "intercept": 3}).h
    values, axes = np.linalg.eigh(h @ h)
    spread, r = data["y"].std(ddof=0), data["y"].to_numpy() - 3
    log_amplitude, log_sigma = (each.ravel() for each in np.meshgrid(grid, grid / 5 - 0.5))
    prior = -(log_amplitude**2) / 8 + log_sigma - np.exp(2 * log_sigma) / 2
    signal = np.outer(np.exp(2 * log_amplitude), values / values.mean())
    v = spread**2 * (signal + np.exp(2 * log_sigma)[:, None])
    weights = np.exp(prior - 0.5 * (np.log(v) + (r @ axes) ** 2 / v).sum(axis=1))
    g, d = (r @ axes / v) @ axes.T, (1 / v) @ (axes**2).T
    expected = -np.log(weights @ (1 / stats.norm.pdf(g / d, 0, d**-0.5)) / weights.sum())
    assert_allclose(fit.loo().elpd_i, expected, atol=0.04)


def test_an_interpolating_fit_refuses_loo():
    with pytest.warns(ip.ConvergenceWarning):
        fit = ip.Regression("y ~ fbm(x)", DATA.assign(y=np.sin(DATA["x"]))).fit("ml")
    with pytest.raises(ip.InputError, match="interpolates"):
        fit.loo()


def test_draws_of_a_point_estimate_have_its_standard_errors():
    fit = ip.Regression("y ~ fbm(x)", table(1, 400)).fit("ml")
    before, draws = fit.estimates, fit.idata["posterior"]
    for name in ("intercept", "sigma"):
        error = fit.standard_errors[name]
        assert float(draws[name].mean()) == pytest.approx(before[name], abs=0.15 * error)
        assert float(draws[name].std()) == pytest.approx(error, rel=0.1)
    assert fit.estimates.equals(before)


def test_prior_draws_follow_the_stated_priors():
    model = ip.Regression("y ~ fbm(x)", DATA, fixed={"intercept": 1.0})
    drawn = model.sample_prior_predictive(seed=1, draws=2000)
    scale, sigma = (drawn["prior"][name].to_numpy().ravel() for name in ("lambda", "sigma"))
    h = Textbook("fbm x", DATA, {"lambda[x]": 1, "sigma": 1, "intercept": 1}).h
    spread, amplitude = DATA["y"].std(ddof=0), scale / sigma * np.sqrt((h**2).sum() / len(h))
    assert stats.kstest(np.log(amplitude / spread), stats.norm(0, 2).cdf).pvalue > 0.001
    assert stats.kstest(sigma / spread, stats.halfnorm.cdf).pvalue > 0.001
    first = drawn["prior_predictive"]["y"].to_numpy()[0, :, 0] - 1
    sd = np.sqrt((scale / sigma) ** 2 * (h[0] @ h[0]) + sigma**2)
    assert stats.kstest(first / sd, stats.norm.cdf).pvalue > 0.001


def test_prior_draws_follow_the_users_priors():
    import pymc as pm

    priors = {
        "lambda[x]": pm.Normal.dist(0, 2),
        "psi": pm.Gamma.dist(3, 1),
        "hurst[x]": pm.Beta.dist(2, 5),
    }
    model = ip.Regression("y ~ fbm(x, hurst='estimate')", table(0, 15), priors=priors)
    drawn = model.sample_prior_predictive(seed=1)["prior"]
    laws = {"lambda": stats.norm(0, 2), "psi": stats.gamma(3), "hurst": stats.beta(2, 5)}
    for name, law in laws.items():
        assert stats.kstest(drawn[name].to_numpy().ravel(), law.cdf).pvalue > 0.001


def test_residuals_are_plotted_on_an_even_scale():
    fit = ip.Regression("y ~ x * g", DATA, weights="w").fit("ml")
    assert_allclose(fit.residuals(), DATA["y"] - fit.predict()["mean"])
    ax = fit.plot_residuals("x")
    points = np.column_stack([DATA["x"], fit.residuals() * np.sqrt(DATA["w"])])
    assert_allclose(ax.collections[0].get_offsets(), points)
    assert ax.get_ylabel() == "weighted residual"


@pytest.mark.parametrize(
    "terms",
    ["fbm(a, b)", "g * fbm(a, b)", "fbm(a, b, x)", "linear(a, b, x)", "fbm(when) * arm", "g * arm"],
)
def test_every_kind_of_term_has_a_plot(terms):
    data = DATA.assign(when=pd.Timestamp("2024-01-01") + pd.to_timedelta(DATA["t"], "D"))
    fit = ip.Regression(f"y ~ {terms}", data).fit("ml")
    figure = fit.plot_effects().figure
    figure.canvas.draw()
    panels = [ax for ax in figure.axes if ax.get_title()]
    assert [ax.get_title() for ax in panels] == fit.model.terms
    assert all(ax.has_data() and ax.get_xlabel() and ax.get_ylabel() for ax in panels)


@pytest.mark.parametrize(
    "times",
    [
        pd.Timestamp("2024-03-30", tz="Europe/Paris") + pd.to_timedelta(DATA["t"], "D"),
        pd.Timestamp("2024-03-30").as_unit("ns") + pd.to_timedelta(DATA["t"] * 1000, "ns"),
        pd.to_timedelta(DATA["t"], "h"),
    ],
)
@pytest.mark.filterwarnings("error::iprior_pymc.InputWarning")
def test_grids_keep_the_type_of_times(times):
    fit = ip.Regression("y ~ fbm(when) + a", DATA.assign(when=times)).fit("ml")
    effect = fit.effect("fbm(when)")
    assert effect.index.is_unique
    assert effect.index[[0, -1]].tolist() == [times.min(), times.max()]
    for ax in (
        fit.plot(),
        fit.plot("a"),
        fit.plot_effects("fbm(when)"),
        fit.plot_residuals("when"),
    ):
        assert ax.has_data()


def test_incomplete_rows_give_nan_in_place(fit):
    new = DATA[:4].assign(x=[4.0, np.nan, 5.0, 6.0], y=[1.0, 1.0, np.nan, 1.0]).set_axis([7] * 4)
    assert fit.effect("x", new)["mean"].isna().tolist() == [False, True, False, False]
    assert fit.effect("g", new)["mean"].notna().all()
    assert fit.sample_f(new)[0].isna().tolist() == [False, True, False, False]
    assert fit.log_predictive(new).isna().tolist() == [False, True, True, False]


def test_loo_pit_is_right_for_a_flexible_fit():
    """Each calf's curve follows its own weights, so ordinary replicates give ArviZ a wrong PIT."""
    import arviz as az

    cattle = ip.datasets.load("cattle")
    fit = ip.Regression("weight ~ id * fbm(time)", cattle).fit("ml")
    book = Textbook(
        "pearson id + fbm time + pearson id * fbm time",
        cattle,
        fit.estimates.to_dict(),
        None,
        "weight",
    )
    precision = np.linalg.inv(book.v)
    exact = stats.norm.cdf(precision @ book.r / np.sqrt(precision.diagonal()))
    fit.add_log_likelihood()
    for left_out, right in ((None, True), (False, False)):
        idata = fit.sample_posterior_predictive(seed=1, left_out=left_out)
        assert (abs(az.loo_pit(idata)["weight"] - exact).mean() < 0.02) == right
        assert idata["posterior_predictive"].attrs["left_out"] == right
    means = idata["posterior_predictive"]["weight"].mean(["chain", "draw"])
    assert_allclose(means, fit.predict()["mean"], atol=0.8)
