"""Population means, contrasts and variance components, against averages made by hand and peers."""

import everyday
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from textbook import Textbook, autoregressive, table

import iprior_pymc as ip

RATS = everyday.load("bodyweight")
DATA = table(0).assign(event=lambda frame: frame["y"] > 3.5)


@pytest.mark.parametrize(
    ("terms", "method"),
    [
        ("(diet + rat) * time", "ml"),
        ("diet * time + (time | rat)", "ml"),
        ("diet * time + (time | rat)", "nuts"),
        ("diet * rat * fbm(time)", "ml"),
        ("diet * fbm(time) + (time | rat)", "ml"),
        ("diet * time + (fbm(time) | rat)", "ml"),
    ],
)
def test_diets_differ_as_lme4_says(terms, method):
    """Its figures are those of ``weight ~ diet * time + (time | rat)``."""
    fit = ip.Regression(f"weight ~ {terms}", RATS).fit(method, seed=0)
    found = fit.contrast("diet", 2, 1, by={"time": [0, 64]})
    assert_allclose(found["mean"], [200.7, 239.4], atol=0.5 * 22.7)
    tolerance = 0.1 if method == "ml" else 0.25  # the posterior has the sd of Student's t, or more
    assert_allclose(found["sd"], [22.7, 23.3], rtol=tolerance)
    if "time" in fit.model.terms:
        assert fit.slopes().loc["time", "sd"] == approx(0.0645, rel=tolerance)


@pytest.mark.parametrize("terms", ["flat(diet + time) + (1 | rat)", "diet + time + random(rat)"])
def test_a_contrast_of_animals_is_the_t_test_of_their_means(terms):
    two = RATS[RATS["diet"] != 3]
    means = two.groupby(["diet", "rat"], observed=True)["weight"].mean()
    expected = stats.ttest_ind(means[2], means[1]).confidence_interval(0.9)
    found = ip.Regression(f"weight ~ {terms}", two).fit("ml").contrast("diet", 2, 1)
    assert_allclose(found.loc["2 - 1", ["lower", "upper"]], expected, atol=0.3)


def test_a_split_plot_compares_each_treatment_within_its_own_stratum():
    rng = np.random.default_rng(0)
    block, plot, dose = np.indices((8, 2, 3)).reshape(3, -1)
    y = 3 * rng.normal(size=8)[block] + rng.normal(size=(8, 2))[block, plot] + 2 * plot + dose
    data = pd.DataFrame({"block": block, "plot": plot, "dose": dose, "sown": plot == 1})
    data["y"] = y + 0.3 * rng.normal(size=len(y))
    fit = ip.Regression("y ~ flat(sown + dose) + (1 | block/plot)", data).fit("ml")
    means = data.groupby(["block", "plot"])["y"].mean().unstack()
    assert fit.contrast("sown", True, False)["sd"].item() == approx(
        (means[1] - means[0]).sem(), 0.03
    )
    assert fit.means()["sd"].item() == approx(means.mean(axis=1).sem(), 0.03)
    assert fit.contrast("dose", 1, 0)["sd"].item() == approx(fit.slopes().loc["dose", "sd"])


@pytest.mark.parametrize(
    "terms",
    [
        "x * arm + a * b",
        "x * a * arm",
        "linear(x, a, b)",
        "se(x, a) * arm",
        "poly(a) * x",
        "I(x * w)",
    ],
)
def test_means_are_predictions_averaged_over_the_rows(terms):
    fit = ip.Regression(f"y ~ {terms} + t + offset(w)", DATA).fit("ml")
    found = fit.means(by={"x": [-1.0, 0.5]})
    both = pd.concat([DATA.assign(x=x) for x in found.index])
    expected = fit.predict(both)["mean"].to_numpy().reshape(2, -1).mean(axis=1)
    assert_allclose(found["mean"], expected, atol=0.02 if "se(" in terms else 1e-8)
    drawn = fit.sample_f(both, 4000, seed=0).to_numpy().reshape(2, len(DATA), -1).mean(axis=1)
    assert_allclose(found["sd"], drawn.std(axis=1), rtol=0.06)
    assert fit.contrast("x", 0.5, -1)["sd"].item() == approx(np.diff(drawn, axis=0).std(), 0.06)


@pytest.mark.parametrize(
    ("response", "method"), [("event", "ep"), ("event", "advi"), ("three", "ep")]
)
def test_the_response_scale_averages_probabilities(response, method):
    data = DATA.assign(three=pd.qcut(DATA["y"], 3, labels=list("lmh")).astype(str))
    fit = ip.Probit(f"{response} ~ x * arm + g + a", data).fit(method, seed=0)
    both = pd.concat([data.assign(x=x) for x in (1, 0)])
    drawn = fit.sample_probabilities(both, 1000, seed=0).to_numpy()[..., response == "event" :]
    drawn = drawn.reshape(1000, 2, len(data), -1).mean(axis=2)
    found = fit.means(by={"x": [1, 0]}, scale="response")
    assert_allclose(found["mean"], drawn.mean(axis=0).ravel(), atol=0.025)
    found = fit.contrast("x", 1, 0, scale="response")
    assert_allclose(found["sd"], np.diff(drawn, axis=1).std(axis=0)[0], rtol=0.2)


def test_a_surface_with_many_values_is_averaged_along_the_column_not_set():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=400), "b": rng.lognormal(0, 0.5, 400)})
    data["y"] = np.sin(data["a"] * data["b"]) + data["b"] + rng.normal(0, 0.2, 400)
    fit = ip.Regression("y ~ fbm(a, b)", data).fit("ml")
    found = fit.means(by={"a": [-1, 0.5]})
    expected = [fit.predict(data.assign(a=a))["mean"].mean() for a in (-1, 0.5)]
    assert_allclose(found["mean"], expected, atol=0.1 * found["sd"].min())


def test_a_group_keeps_its_own_effect_when_its_treatment_is_changed():
    epil = everyday.load("epil")
    fit = ip.GLM("y ~ trt + (1 | subject)", epil, "negative_binomial").fit("laplace")
    link, counts = (fit.means("trt", scale=scale)["mean"] for scale in ("link", "response"))
    assert np.diff(np.log(counts)) == approx(np.diff(link), abs=0.02)
    assert counts.mean() == approx(epil["y"].mean(), rel=0.08)


def test_a_simultaneous_band_about_a_line_is_nearly_scheffes():
    fit = ip.Regression("y ~ a", table(0, 400)).fit("ml")
    found = fit.means(by={"a": np.linspace(-30, 30, 200)}, simultaneous=True)
    reach = (found["upper"] - found["mean"]) / found["sd"]
    assert_allclose(reach, np.sqrt(stats.chi2(2).ppf(0.9)), rtol=0.04)


def test_rows_that_cannot_occur_are_left_out_and_empty_cells_are_nan():
    fit = ip.Regression("weight ~ diet + rat + time", RATS).fit("ml")
    assert len(fit.means("rat", by="diet")) == 16
    with pytest.raises(ip.InputError, match="nested"):
        fit.contrast("diet", 2, 1, by="rat")
    fit = ip.Regression("y ~ arm * id", DATA.query("id != 'id0' or arm != 'control'")).fit("ml")
    with pytest.warns(ip.InputWarning, match="arm:id has cells with no rows"):
        assert fit.means("arm")["mean"].isna().tolist() == [True, False]
    with pytest.warns(ip.InputWarning, match="no rows"):
        assert fit.contrast("arm", "treated", "control", by="id")["sd"].isna().sum() == 1
    with pytest.warns(ip.InputWarning, match="effect of arm rests on the prior"):
        fit.effect("arm")


def test_dates_can_be_set():
    data = RATS.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(RATS["time"], "D"))
    dated, counted = (
        ip.Regression(f"weight ~ diet * {x} + (1 | rat)", data)
        .fit("ml")
        .contrast("diet", 2, 1, by=x)
        for x in ("day", "time")
    )
    assert_allclose(dated, counted, rtol=1e-4)
    assert dated.index[0] == pd.Timestamp("2020-01-02")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("b", 1, 0), {}, "'b' is not a predictor"),
        (("g", "p", "z"), {}, "'z'"),
        (("x", "p", 0), {}, "'x' must hold real numbers"),
        (("x", np.nan, 0), {}, "none missing"),
        (("x", [1, 2], 0), {}, "two single values"),
        (("x", 1, 0, "x"), {}, "both"),
        (("x", 1, 0, {"a": range(10_000)}), {}, "past the limit"),
        (("x", 1, 0), {"scale": "log"}, "scale"),
        (("x", 1, 0), {"offset": "w"}, "one finite number"),
        (("a", 1, 0), {}, "collinear"),
    ],
)
def test_errors_name_the_cause(arguments, options, message):
    fit = ip.Regression("y ~ x + g + a + twice", DATA.eval("twice = 2 * a")).fit("ml")
    with pytest.raises(ip.InputError, match=message):
        fit.contrast(*arguments, **options)


@pytest.mark.parametrize(
    ("name", "formula", "sds"),
    [
        ("pastes", "strength ~ (1 | batch/cask)", [1.29, 2.90, 0.823]),
        ("penicillin", "diameter ~ (1 | plate) + (1 | sample)", [0.847, 1.93, 0.550]),
    ],
)
def test_components_are_lme4s(name, formula, sds):
    found = ip.Regression(formula, everyday.load(name)).fit("ml").components()
    assert_allclose(found["sd"], sds, rtol=0.03)
    assert_allclose(found["share"], np.square(sds) / np.square(sds).sum(), atol=0.01)
    assert ((found["lower"] < sds) & (found["upper"] > sds)).all()


@pytest.mark.parametrize("correlation", [None, autoregressive(len(DATA))])
def test_degrees_of_freedom_are_the_trace_of_the_hat_matrix(correlation):
    fixed = {"lambda[x]": 0.2, "lambda[g]": 0.03, "sigma": 0.6, "intercept": 3.5}
    options = {"weights": "w", "error_correlation": correlation, "fixed": fixed}
    fit = ip.Regression("y ~ fbm(x) + g", DATA, **options).fit("ml")
    root = np.diag(np.sqrt(DATA["w"]))
    precision = root @ (root if correlation is None else np.linalg.solve(correlation, root))
    book = Textbook("fbm x + pearson g", DATA, fixed, precision)
    expected = np.trace(book.posterior(DATA)[1] @ precision) / fixed["sigma"] ** 2
    assert fit.components()["edf"].iloc[-1] == approx(len(DATA) - expected)


def test_a_large_fit_is_measured_on_some_of_its_rows():
    data = table(1, 6000)
    fit, peer = ip.Regression("y ~ x + a + g", data).fit("ml"), smf.ols("y ~ x + a + g", data).fit()
    found = fit.components()
    assert_allclose(found["edf"][:3], [1, 1, 5], rtol=0.1)
    assert found.loc["a", "sd"] == approx(peer.params["a"] * data["a"].std(), rel=0.01)
    assert fit.r_squared == approx(peer.rsquared, abs=0.01)
    event = data["x"] + 0.3 * data["a"] > np.random.default_rng(0).normal(size=len(data)) + (
        data["g"] == "p"
    )
    probit = ip.Probit("event ~ x + a + g", data.assign(event=event)[:1500]).fit("ep")
    assert_allclose(probit.components()["edf"][:3], [1, 1, 5], rtol=0.1)


def test_the_display_leads_with_what_goes_in_a_paper():
    fit = ip.Regression("weight ~ diet * time + fbm(time) + (time | rat)", RATS).fit("ml")
    for text in (repr(fit), fit._repr_html_()):
        parts = ("converged", "R\N{SUPERSCRIPT TWO}", "diet[2]:time", "Smooth terms", "sd[1 | rat]")
        assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)
    assert "collinear" in repr(ip.Regression("y ~ a + I(2 * a)", DATA).fit("ml"))
    assert "lambda" not in text
    large = repr(ip.Regression("y ~ x + a", table(0, 20_000)).fit("ml"))
    assert "see components()" in large
    assert "p_sign" in large


def test_plots_show_their_table_and_name_their_bands():
    fit = ip.Regression("weight ~ diet * time + (time | rat)", RATS).fit("ml")
    ax = fit.plot_contrast("diet", 2, 1, by="time", simultaneous=True)
    assert_allclose(ax.lines[0].get_ydata(), fit.contrast("diet", 2, 1, by="time")["mean"])
    legends = (each.get_legend() for each in (ax, fit.plot_means("diet", "time", prob=0.8)))
    assert [[text.get_text() for text in each.get_texts()] for each in legends] == [
        ["90% simultaneous interval"],
        ["1", "2", "3", "80% interval"],
    ]


def test_a_terms_degrees_of_freedom_stay_within_its_rank():
    edf = ip.Regression("y ~ t + C(t) + arm", DATA).fit("ml").components()["edf"]
    assert (edf[:3].between(-1e-6, [1, 2, 1])).all()
    assert edf.sum() == approx(len(DATA) - 1)


def test_labels_that_mean_nothing_alone_are_refused():
    fit = ip.Regression("strength ~ (1 | batch/cask)", everyday.load("pastes")).fit("ml")
    with pytest.raises(ip.InputError, match="'cask' only names groups"):
        fit.contrast("cask", "a", "b")
    assert len(fit.contrast("cask", "a", "b", by="batch")) == 10


def test_a_glm_plots_its_data_and_its_mean():
    cbpp = everyday.load("cbpp")
    fit = ip.GLM("incidence ~ period + (1 | herd)", cbpp, "binomial", trials="size").fit("laplace")
    ax = fit.plot("period", "herd")
    shown = np.concatenate([each.get_offsets()[:, 1] for each in ax.collections[::2]])
    assert_allclose(np.sort(shown), np.sort(cbpp["incidence"] / cbpp["size"]))
    fit = ip.GLM("event ~ x", DATA, "binomial").fit("laplace")
    x, y = fit.plot().lines[0].get_data()
    assert_allclose(y, fit.predict(pd.DataFrame({"x": x}))["mean"])


@pytest.mark.parametrize("effect", [0.4, 1, 5])
def test_a_clear_effect_has_the_standard_error_of_least_squares(effect):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=360), "arm": rng.choice(["A", "B"], 360)})
    columns = np.column_stack([np.ones(360), data["x"], data["arm"] == "B"])
    data["y"] = columns @ [0, effect, effect] + rng.normal(size=360)
    variance = np.linalg.lstsq(columns, data["y"])[1] / 357
    expected = np.sqrt(variance * np.linalg.inv(columns.T @ columns).diagonal())[1:]
    fit = ip.Regression("y ~ x + arm", data).fit("ml")
    found = fit.slopes().loc["x", "sd"], fit.contrast("arm", "B", "A")["sd"].item()
    assert found == pytest.approx(expected, rel=0.05)
