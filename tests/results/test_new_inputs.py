"""The augmented predictive, against the dense model that has one more weight."""

import everyday
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from textbook import Textbook, table

import iprior_pymc as ip

KNOWN = {"lambda[x]": 0.5, "sigma": 0.3, "intercept": 0.0}
GRID = pd.DataFrame({"x": np.arange(30.0)}).assign(y=lambda frame: np.sin(frame["x"] / 3))


def test_a_new_input_is_predicted_as_by_a_model_with_its_weight():
    """Half way between two inputs, half a row is missing."""
    fit = ip.Regression("y ~ fbm(x)", GRID, fixed=KNOWN).fit("ml")
    x = np.append(GRID["x"], 14.5)
    raw = -0.5 * np.abs(np.subtract.outer(x, x))
    means = raw[:, :30].mean(axis=1)
    h = 0.5 * (raw - means - means[:, None] + means[:30].mean())
    prior = h * np.append(np.ones(30), 0.5) / 0.3**2 @ h
    gain = np.linalg.solve(prior[:30, :30] + 0.3**2 * np.eye(30), prior[30, :30])
    found = fit.predict(pd.DataFrame({"x": [14.5]})).iloc[0]
    assert found["mean"] == approx(gain @ GRID["y"])
    assert found["sd"] ** 2 == approx(prior[30, 30] - gain @ prior[30, :30])


def test_the_thesis_s_formula_stays_available():
    fit, new = ip.Regression("y ~ fbm(x)", GRID, fixed=KNOWN).fit("ml"), GRID + 0.3
    mean, covariance = Textbook("fbm x", GRID, KNOWN).posterior(new)
    found = fit.predict(new, augment=False)
    assert_allclose(found[["mean", "sd"]].T, [mean, np.sqrt(covariance.diagonal())], atol=1e-9)
    assert_allclose(fit.predict()["mean"], fit.predict(augment=False)["mean"])


@pytest.mark.parametrize("method", ["ml", "nuts"])
def test_the_band_widens_in_a_gap_and_past_the_end_and_draws_agree(method):
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 0.35, 50), rng.uniform(0.65, 1, 50))
    data = pd.DataFrame({"x": x, "y": np.sin(7 * x) + rng.normal(0, 0.3, 100)})
    fit = ip.Regression("y ~ fbm(x)", data).fit(method, seed=0)
    new = pd.DataFrame({"x": [0.2, 0.5, 0.5001, x.max(), 1.2, 100]})
    found, drawn = fit.predict(new), fit.sample_f(new, 3000, seed=0)
    assert (found["sd"][1:] > found["sd"][0] * np.array([3, 3, 1.5, 5, 500])).all()
    assert_allclose(drawn.std(axis=1), found["sd"], rtol=0.08)
    assert_allclose((drawn.mean(axis=1) - found["mean"]) / found["sd"], 0, atol=0.07)
    assert drawn.loc[1].corr(drawn.loc[2]) > 0.999
    assert_allclose(fit.effect("fbm(x)", new)["sd"][4:], found["sd"][4:], rtol=0.02)


def test_lines_stay_straight_and_effects_add_up_at_new_inputs():
    fit, new = ip.Regression("y ~ g * fbm(x) + fbm(b) + a", table(0)).fit("ml"), table(1, 20)
    total = sum(fit.effect(term, new)["mean"] for term in fit.model.terms)
    assert_allclose(total + fit.estimates["intercept"], fit.predict(new)["mean"])
    step = fit.predict(new.assign(a=new["a"] + 50))["mean"] - fit.predict(new)["mean"]
    assert_allclose(step, 50 * fit.slopes().loc["a", "mean"])


def test_growth_curves_are_predicted_better_and_covered():
    model = ip.Regression("height ~ subject * fbm(age)", everyday.load("oxboys"))
    scores = ip.cross_validate(model).scores
    assert scores["rmse"] < 0.62  # the thesis's formula gives about 0.65
    assert 0.87 < scores["coverage"] < 0.95


def test_a_fit_that_interpolates_has_usable_intervals():
    tecator = ip.datasets.load("tecator")
    with pytest.warns(ip.ConvergenceWarning, match="interpolates"):
        fit = ip.Regression("fat ~ fbm(curve('absorbance_*'))", tecator[:172]).fit("ml")
    found = fit.predict(tecator[172:], "response")
    assert tecator["fat"][172:].between(found["lower"], found["upper"]).mean() > 0.85
    assert (found["upper"] - found["lower"]).median() < 4


@pytest.mark.parametrize("terms", ["fbm(u, v)", "se(u, v)"])
def test_nystrom_has_the_exact_fit_s_band(terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(size=(500, 2)), columns=["u", "v"])
    data["y"] = np.sin(4 * data["u"]) * data["v"] + rng.normal(0, 0.3, 500)
    new = pd.DataFrame({"u": [0.3, 0.71, 1.3], "v": [0.52, 0.2, 1.2]})
    models = (ip.Regression(f"y ~ {terms}", data, nystrom=each) for each in (False, 150))
    exact, approximate = (model.fit("ml").predict(new) for model in models)
    assert_allclose(approximate["sd"], exact["sd"], rtol=0.15)


@pytest.mark.parametrize("method", ["ep", "vem", "advi"])
def test_a_probit_band_widens_past_the_end(method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=200)})
    data["y"] = np.sin(7 * data["x"]) + rng.normal(size=200) > 0
    fit, new = ip.Probit("y ~ fbm(x)", data).fit(method, seed=0), pd.DataFrame({"x": [0.5, 2.0]})
    effect = fit.effect("fbm(x)", new)
    assert effect["sd"][1] > 5 * effect["sd"][0]
    assert fit.sample_f(new, 2000, seed=0).std(axis=1)[1] == approx(effect["sd"][1], rel=0.1)


@pytest.mark.parametrize(
    ("model", "method"), [(ip.Regression, "ml"), (ip.Regression, "nuts"), (ip.GLM, "laplace")]
)
def test_a_contrast_counts_the_new_weights_of_an_interaction(model, method):
    """The other factor's kernel is centred, but these weights are not. A rough curve shows it."""
    data = table(3, 60)
    data["y"] = np.round(3 * (data["y"] - data["y"].min()))
    options = {"family": "poisson"} if model is ip.GLM else {}
    fit = model("y ~ arm * fbm(x, hurst=0.1)", data, **options).fit(method, seed=0)
    both = pd.concat([data.assign(x=1.0), data.assign(x=0.0)], ignore_index=True)
    predicted = fit.predict(both, kind="link" if options else "mean")["mean"]
    predicted = predicted.to_numpy().reshape(2, -1).mean(axis=1)
    drawn = fit.sample_f(both, 2000, 0).to_numpy().reshape(2, len(data), -1).mean(axis=1)
    found = fit.contrast("x", 1, 0).iloc[0]
    assert found["mean"] == approx(predicted[0] - predicted[1], abs=0.005 * found["sd"])
    assert found["sd"] == approx(np.std(drawn[0] - drawn[1]), rel=0.1)


@pytest.mark.parametrize("terms", ["fbm(x)", "g * fbm(x)", "fbm(x) * fbm(b)"])
@pytest.mark.parametrize(
    "rounded", [lambda x: np.nextafter(x, 9), np.float32, lambda x: x.round(6)]
)
def test_repeats_that_differ_by_rounding_are_repeats(terms, rounded):
    rng, x = np.random.default_rng(0), np.tile(np.arange(1, 13) / 9, 10)
    data = pd.DataFrame({"x": x, "b": np.arange(120) // 24, "g": np.repeat([*"pq"], 60)})
    data["y"] = np.sin(6 * x) + 0.1 * rng.normal(size=120)
    saved = data.assign(x=np.where(rng.random(120) < 0.5, rounded(x), x))
    new = pd.DataFrame({"x": [0.4, 0.75, 1.4, 1.7], "b": 2, "g": "p"})
    found, right = (ip.Regression(f"y ~ {terms}", e).fit("ml").predict(new) for e in (saved, data))
    assert_allclose(found, right, atol=0.005)


def test_inputs_that_centring_makes_equal_are_repeats():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.r_[10.0 ** -rng.uniform(30, 60, 70), rng.normal(size=30)]})
    data["y"] = np.sin(2 * data["x"]) + 0.1 * rng.normal(size=100)
    found, right = (
        ip.Regression("y ~ fbm(x)", each).fit("ml").predict(GRID / 10)
        for each in (data, data.round({"x": 20}))
    )
    assert_allclose(found, right, atol=1e-3)
