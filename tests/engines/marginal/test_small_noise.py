"""The default prior leaves a very small sigma alone, and still keeps the posterior proper."""

import everyday
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import iprior_pymc as ip
from iprior_pymc.common import revisions
from iprior_pymc.engines.marginal.posterior import positive_search
from iprior_pymc.parameters.priors import NOISE_FLOOR

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.random(150), "e": rng.normal(size=150)})


@pytest.mark.parametrize("sigma", [1e-3, 1e-5, 1e-7])
def test_sigmas_posterior_is_that_of_least_squares(sigma):
    data = DATA.assign(y=1 + 2 * DATA["x"] + sigma * DATA["e"])
    fit = ip.Regression("y ~ x", data).fit(seed=1)
    squares, probs = np.polyfit(data["x"], data["y"], 1, full=True)[1], np.array([0.05, 0.5, 0.95])
    classical = np.sqrt(squares / stats.chi2.isf(probs, len(data) - 2))
    assert fit.converged
    assert np.quantile(fit.idata["posterior"]["sigma"], probs) == pytest.approx(classical, rel=0.02)


@pytest.mark.parametrize(("terms", "sigma"), [("fbm(x)", 1e-5), ("se(x)", 1e-6)])
def test_a_smooth_curve_keeps_its_small_noise(terms, sigma):
    model = ip.Regression(f"y ~ {terms}", DATA.assign(y=np.sin(3 * DATA["x"]) + sigma * DATA["e"]))
    assert model.fit("advi", seed=1).estimates["sigma"] == pytest.approx(sigma, rel=0.3)


def test_an_interaction_keeps_its_small_noise():
    data = DATA.assign(g=np.resize(list("pqr"), 150)).eval("y = x * (1 + (g == 'p')) + 1e-6 * e")
    fit = ip.Regression("y ~ x * g", data).fit("advi", seed=1)
    assert fit.estimates["sigma"] == pytest.approx(1e-6 * data["e"].std(), rel=0.05)


def test_a_response_with_no_noise_has_a_proper_posterior():
    fit = ip.Regression("y ~ x", DATA.assign(y=1 + 2 * DATA["x"])).fit(seed=1)
    assert fit.converged and 0 < fit.estimates["sigma"] < 1e-9


@pytest.mark.parametrize(
    ("terms", "f"), [("se(x)", "sin(6 * x)"), ("fbm(r) + e", "r + e"), ("x + (1 | r)", "x + r**2")]
)
def test_an_exact_function_is_sampled_clear_of_rounding_error(terms, f):
    data = DATA.assign(r=np.arange(150) % 30).eval(f"y = {f}")
    fit = ip.Regression(f"y ~ {terms}", data).fit(seed=1)
    assert fit.converged and fit.estimates["sigma"] < 1e-5 * data["y"].std()
    assert fit.predict()["mean"].to_numpy() == pytest.approx(data["y"], abs=1e-5 * data["y"].std())


@pytest.mark.filterwarnings("ignore:.* did not converge")
@pytest.mark.parametrize("method", ["ml", "fast"])
def test_a_response_computed_from_its_predictors_can_be_reported(method):
    data = DATA.assign(r=np.arange(150) % 31, h=np.arange(150) % 7).eval("y = r + h**2")
    fit = ip.Regression("y ~ fbm(r) + r + e + (1 | h)", data).fit(method)
    assert "sigma" in repr(fit)
    assert fit.predict()["mean"].to_numpy() == pytest.approx(data["y"], abs=1e-3 * data["y"].std())


def test_groups_keep_a_small_noise():
    data = DATA.assign(g=np.arange(150) % 30).eval("y = x + sin(g) + 1e-7 * e")
    fit = ip.Regression("y ~ flat(x) + (1 | g)", data).fit(seed=1)
    squares = np.linalg.lstsq(np.c_[data["x"], pd.get_dummies(data["g"])], data["y"])[1].item()
    assert fit.converged
    assert fit.estimates["sigma"] == pytest.approx(np.sqrt(squares / (150 - 31)), rel=0.02)


def test_ordinary_noise_repeated_rows_and_saved_fits_keep_the_usual_floor():
    noisy = DATA.assign(y=np.sin(3 * DATA["x"]) + 0.1 * DATA["e"])
    for data in (noisy, pd.concat([noisy, noisy[:20]]), pd.concat([noisy, noisy])):
        assert ip.Regression("y ~ fbm(x)", data).noise_floor == NOISE_FLOOR
    with revisions.only(()):
        saved = ip.Regression("y ~ x", DATA.assign(y=DATA["x"] + 1e-6 * DATA["e"]))
    assert saved.noise_floor == NOISE_FLOOR


def test_the_pymc_model_has_the_same_floor():
    model = ip.Regression("y ~ x", DATA.assign(y=DATA["x"] + 1e-6 * DATA["e"]))
    logp = model.to_pymc().compile_logp(vars=None, sum=False, mode="FAST_COMPILE")
    point = {"lambda_standard__": [0.0], "intercept_standard__": 0.0}
    s = model.noise_floor * np.array([0.5, 3.0])
    found = [
        logp(point | {"sigma_log__": np.log(each * model.observations.scale.sd)})[0] for each in s
    ]
    wanted = np.log(s) - (s**2 + (model.noise_floor / s) ** 2) / 2
    assert np.diff(found) == pytest.approx(np.diff(wanted))
    assert np.isfinite(model.sample_prior_predictive(seed=1)["prior"]["sigma"]).all()


def test_curves_that_could_interpolate_start_the_sampler_at_the_interior_mode():
    data = everyday.load("oxboys").sample(frac=0.8, random_state=1)
    model = ip.Regression("height ~ subject * fbm(age)", data)
    search = positive_search(model.problem)
    assert search.best.bounded
    assert search.start_at(search.best)[-1] == pytest.approx(
        model.fit("ml").estimates["sigma"], 0.05
    )
