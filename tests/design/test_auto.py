"""auto(): its metric against the formula and finite differences, and the term in every model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize
from scipy.stats import multivariate_normal

import iprior_pymc as ip
from iprior_pymc.design import relevance
from iprior_pymc.sklearn import IPriorClassifier, IPriorRegressor


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(count, 5)), columns=["a", "b", "n1", "n2", "n3"])
    data["skewed"], data["same"] = np.exp(2 * rng.normal(size=count)), 3.0
    data["g"], data["junk"] = rng.choice(list("pqr"), count), rng.choice(list("uvwx"), count)
    data["when"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(999, size=count), "D")
    f = 2 * np.sin(2 * data["a"]) + data["b"] * (data["g"] == "p") * 2 + 1.0 * (data["g"] == "q")
    return data.assign(y=f + 0.4 * rng.normal(size=count)), f


DATA, NEW, TRUTH = rows(150)[0], *rows(300, seed=1)


@pytest.fixture(scope="module")
def fit():
    return ip.Regression("y ~ auto(.)", DATA).fit("laplace")


def test_the_likelihood_is_that_of_the_kernel_as_defined():
    data = DATA[["a", "b", "g", "y"]][:60]
    model = ip.Regression(
        "y ~ auto(.)", data, fixed={"lambda[.]": 0.3, "sigma": 0.7, "intercept": 0}
    )
    curves, lines, squares, joint, _ = model.design.variables[0].metric
    low, middle, high = np.quantile(data[["a", "b"]], [0.05, 0.5, 0.95], axis=0)
    x = np.arcsinh((data[["a", "b"]].to_numpy() - middle) / (high - low))
    g = data["g"].to_numpy()
    d = np.dstack([np.abs(x[:, None] - x) / x.std(axis=0), g[:, None] != g])
    distances = d @ curves + d**2 @ lines + 2 * joint * (1 - np.exp(-np.sqrt(d**2 @ squares)))
    centring = np.eye(60) - 1 / 60
    h = -0.3 * centring @ distances @ centring / 2
    expected = multivariate_normal.logpdf(data["y"], cov=h @ h / 0.49 + 0.49 * np.eye(60))
    assert model.fit("ml").log_likelihood == approx(expected)


def test_the_search_has_the_right_gradient(monkeypatch):
    rng, seen = np.random.default_rng(0), []
    monkeypatch.setattr(
        optimize, "minimize", lambda loss, x, **_: seen.append(loss) or optimize.OptimizeResult(x=x)
    )
    values = np.column_stack([rng.normal(size=(45, 3)), rng.integers(3, size=45)])
    relevance.learn_metric(values, np.arange(4) == 3, 3, values[:, :2] + rng.normal(size=(45, 2)))
    loss, position = seen[0], rng.normal(0, 0.5, 16)
    rises = [loss(position + step)[0] - loss(position - step)[0] for step in 0.01 * np.eye(16)]
    assert_allclose(loss(position)[1], np.array(rises) / 0.02, atol=5e-3)


def test_it_finds_the_columns_that_matter_and_beats_equal_weights(fit):
    ranked = fit.relevance()
    assert set(ranked.index[:3]) == {"a", "b", "g"} and ranked.loc["same", "sd"] == 0
    assert ranked["share"].iloc[3:].max() < 0.03 and ranked.loc["a", "share"] == approx(
        0.55, abs=0.2
    )
    predicted = fit.predict(NEW, "response")
    equal = ip.Regression("y ~ fbm(a, b, n1, n2, n3) + g", DATA).fit("laplace").predict(NEW)
    assert np.std(predicted["mean"] - TRUTH) < 0.65 * np.std(equal["mean"] - TRUTH)
    assert NEW["y"].between(predicted["lower"], predicted["upper"]).mean() == approx(0.9, abs=0.06)
    ticks = fit.plot_relevance(3).get_yticklabels()
    assert [each.get_text() for each in ticks] == ranked.index[:3].tolist()


def test_many_columns_do_not_pass_for_all_of_the_noise():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(120, 20))).add_prefix("x")
    data["y"] = data["x0"] + rng.standard_t(3, 120)
    assert ip.Regression("y ~ auto(.)", data).fit("laplace").estimates["sigma"] > 0.5


def test_means_are_averages_of_predictions(fit):
    means = fit.means("g")["mean"]
    for level in "pqr":
        predicted = fit.predict(DATA.assign(g=level), augment=False)["mean"].mean()
        assert means[level] == approx(predicted, abs=0.03)
    assert fit.contrast("g", "q", "r")["mean"].iloc[0] == approx(1, abs=0.35)
    assert "relevance learned" in repr(fit) and fit.plot().has_data()


def test_it_ignores_order_units_and_names_and_is_saved(fit, tmp_path):
    def changed(data):
        names = data["g"].map({"p": "z", "q": "m", "r": "a"})
        return data.assign(a=1000 * data["a"] + 5, g=names, y=7 * data["y"] - 2)

    shuffled = changed(DATA).sample(frac=1, random_state=0).iloc[:, ::-1]
    other = ip.Regression("y ~ auto(.)", shuffled).fit("laplace")
    expected = fit.predict(NEW)
    assert_allclose((other.predict(changed(NEW))["mean"] + 2) / 7, expected["mean"], atol=0.01)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(ip.load(tmp_path / "fit.nc").predict(NEW), expected, atol=1e-9)


def test_an_unseen_level_lies_among_the_seen_ones_and_is_less_sure(fit):
    unseen = fit.predict(NEW.assign(g="s"))
    seen = [fit.predict(NEW.assign(g=level)) for level in "pqr"]
    assert np.corrcoef(unseen["mean"], sum(each["mean"] for each in seen))[0, 1] > 0.95
    assert unseen["sd"].mean() > max(each["sd"].mean() for each in seen)


@pytest.mark.filterwarnings("error")
def test_a_dot_leaves_out_what_the_formula_names_and_other_terms_keep_their_effects():
    data = DATA.assign(
        dose=np.arange(150) % 2, site=np.arange(150) // 15, id=list(map("i{}".format, range(150)))
    )
    data["y"] += 2 * data["dose"]
    fit = ip.Regression("y ~ flat(dose) + auto(.) + (1 | site) - n3", data).fit("laplace")
    assert set(fit.relevance().index) == {*DATA.columns, "id"} - {"y", "n3"}
    assert fit.relevance().loc["id", "sd"] == 0
    assert fit.coef.loc["dose", "mean"] == approx(2, abs=0.3)
    declared = ip.Regression("y ~ auto(a, log(skewed), C(site))", data).design.variables[0]
    assert (declared.labels, declared.used) == (["site"], ["a", "log(skewed)", "site"])


@pytest.mark.parametrize("kind", ["counts", "two", "three"])
def test_it_serves_latent_models(kind):
    data, f = rows(200)
    noisy = f + 0.5 * np.random.default_rng(0).normal(size=200)
    if kind == "counts":
        data["y"] = np.random.default_rng(0).poisson(np.exp(1 + f / 2))
        model = ip.GLM("y ~ auto(.)", data, "poisson")
    else:
        data["y"] = pd.qcut(noisy, 2 + (kind == "three"), labels=False).map("c{}".format)
        model = ip.Probit("y ~ auto(.)", data)
    assert set(model.fit("fast").relevance().index[:3]) == {"a", "b", "g"}


def test_many_rows_use_leading_eigenvectors_and_predict_as_the_exact_fit():
    data = rows(700)[0][["a", "b", "g", "n1", "y"]]
    data["y"] += np.random.default_rng(0).normal(0, 2, 700)
    grown, exact = (ip.Regression("y ~ auto(.)", data, nystrom=n).fit("ml") for n in (True, False))
    expected = exact.predict(NEW)
    assert grown.model.features.approximate
    assert np.std((grown.predict(NEW)["mean"] - expected["mean"]) / expected["sd"]) < 0.25


def test_the_estimators_take_a_table(fit):
    X = DATA.drop(columns="y")
    predicted = IPriorRegressor("auto").fit(X, DATA["y"]).predict(NEW.drop(columns="y"))
    assert_allclose(predicted, fit.predict(NEW)["mean"], atol=1e-6)
    classifier = IPriorClassifier("auto").fit(X, DATA["y"] > 0)
    assert classifier.score(NEW.drop(columns="y").assign(junk="new"), NEW["y"] > 0) > 0.8


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("g * auto(a, b)", "its own interactions"),
        ("(auto(a, b) | g)", "its own interactions"),
        ("flat(auto(a, b))", "cannot be in flat"),
        ("auto(same)", "explains nothing"),
        ("auto(a, hurst=0.3)", "no options"),
        ("auto(cols('x*'))", "at most 300"),
    ],
)
def test_what_it_cannot_do_is_refused(terms, message):
    wide = pd.DataFrame(np.ones((150, 301))).add_prefix("x")
    with pytest.raises(ip.InputError, match=message):
        ip.Regression(f"y ~ {terms}", DATA.join(wide))
