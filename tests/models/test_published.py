"""The maxima of Jamil (2018) and of R's iprior 0.7.4, under the thesis's product model."""

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import cdist

import iprior_pymc as ip

CURVE = 'curve("absorbance_*")'
TECATOR = ip.datasets.load("tecator")
TRAIN, TEST = TECATOR[:172], TECATOR[172:]
SLOPES = np.diff(TRAIN.filter(like="absorbance").to_numpy(), axis=1)
CENTRING = np.eye(172) - 1 / 172


def fit(formula, data, method="ml", fixed=None):
    data = ip.datasets.load(data) if isinstance(data, str) else data
    fixed = {"intercept": data[formula.split()[0]].mean(), **(fixed or {})}  # as the thesis does
    return ip.Regression(formula, data, interactions="product", fixed=fixed).fit(method)


def rmse(fitted):
    return np.sqrt(np.mean((fitted.predict(TEST, augment=False)["mean"] - TEST["fat"]) ** 2))


def tecator_log_likelihood(h, psi):
    values, vectors = np.linalg.eigh(h)
    variances = psi * values**2 + 1 / psi
    rotated = vectors.T @ (TRAIN["fat"] - TRAIN["fat"].mean())
    return -0.5 * np.sum(np.log(2 * np.pi * variances) + rotated**2 / variances)


def tecator_fixed(**values):
    return {
        key if key == "psi" else f"{key.rstrip('_')}[absorbance_*]": v for key, v in values.items()
    }


@pytest.mark.parametrize("method", ["ml", "em"])
def test_igf(method):
    fitted = fit("conc ~ age * lot", "igf", method)
    assert fitted.converged
    assert fitted.log_likelihood == approx(-291.9033, abs=1e-4)
    assert fitted.estimates["psi"] == approx(1.4576, abs=1e-4)
    assert abs(fitted.estimates["lambda[lot]"]) == approx(0.00072, abs=1e-5)
    assert abs(fitted.estimates["lambda[age]"]) < 1e-5


@pytest.mark.parametrize(
    ("terms", "log_likelihood", "sigma", "scales"),
    [
        ("fbm(time)", -2789.23, 16.33, {"time": 0.836}),
        ("group * fbm(time)", -2789.20, 16.32, {}),
        ("id * fbm(time)", -2295.16, 3.68, {"id": 0.2032, "time": 0.0885}),
        ("id * fbm(time) + group * fbm(time)", -2270.85, 3.39, {}),
        ("id * group * fbm(time)", -2248.72, 3.91, {}),  # R stops at a lower mode, -2249.26
    ],
)
def test_cattle(terms, log_likelihood, sigma, scales):
    fitted = fit(f"weight ~ {terms}", "cattle")
    assert fitted.converged
    assert fitted.log_likelihood == approx(log_likelihood, abs=0.006)
    assert fitted.estimates["sigma"] == approx(sigma, abs=0.006)
    for name, size in scales.items():
        assert abs(fitted.estimates[f"lambda[{name}]"]) == approx(size, rel=1e-3)


@pytest.mark.parametrize("method", ["ml", "em"])
def test_hsb(method):
    fitted = fit("mathach ~ ses * school", "hsb", method)
    assert fitted.log_likelihood == approx(-23317.74, abs=0.006)
    estimates = fitted.estimates[["lambda[ses]", "lambda[school]", "psi"]]
    assert estimates.tolist() == approx([-0.0622, -0.01232, 0.02703], rel=2e-3)


@pytest.mark.parametrize(
    ("kernel", "published", "log_likelihood", "error"),
    [
        ("linear({})", {"lambda_": 4576.9, "psi": 0.11576}, -445.284, 2.890),
        ("poly({})", {"lambda_": 596.9, "offset": 1.324, "psi": 1.668}, -269.865, 0.974),
        ("poly({}, degree=3)", {"lambda_": 279.8, "offset": 2.184, "psi": 5.637}, -241.321, 0.584),
        ("fbm({})", {"lambda_": 3.24112, "psi": 1869.33}, -204.459, 0.676),
        ("fbm({})", {"lambda_": 204.97, "hurst": 0.7038, "psi": 9.965}, -231.292, 0.629),
        ("se({})", {"lambda_": 96.117, "lengthscale": 0.09269, "psi": 6.154}, -231.544, 0.572),
    ],
)
def test_tecator_at_the_published_estimates(kernel, published, log_likelihood, error):
    fitted = fit(f"fat ~ {kernel.format(CURVE)}", TRAIN, fixed=tecator_fixed(**published))
    assert fitted.log_likelihood == approx(log_likelihood, abs=2e-3)
    assert rmse(fitted) == approx(error, abs=2e-3)


def test_tecator_squared_exponential():
    fitted = fit(f"fat ~ se({CURVE})", TRAIN)
    assert fitted.log_likelihood == approx(-231.544, abs=1e-3)
    assert fitted.estimates.iloc[1:4].tolist() == approx([96.117, 0.09269, 6.154], rel=1e-3)
    assert rmse(fitted) == approx(0.572, abs=1e-3)


@pytest.mark.parametrize(("degree", "published"), [(1, -445.284), (2, -269.865), (3, -241.321)])
def test_tecator_polynomials_have_higher_maxima_than_published(degree, published):
    kernel = f"linear({CURVE})" if degree == 1 else f"poly({CURVE}, degree={degree})"
    fitted = fit(f"fat ~ {kernel}", TRAIN)
    found = fitted.estimates
    linear = found["lambda[absorbance_*]"] * CENTRING @ SLOPES @ SLOPES.T @ CENTRING
    h = (linear + found.get("offset[absorbance_*]", 0)) ** degree
    assert fitted.converged
    assert fitted.log_likelihood == approx(tecator_log_likelihood(h, found["psi"]), abs=1e-5)
    assert fitted.log_likelihood > published + 0.05


@pytest.mark.parametrize("hurst", ["0.5", "'estimate'"])
def test_tecator_fbm_is_unbounded_and_says_so(hurst):
    with pytest.warns(ip.ConvergenceWarning, match="interpolates"):
        fitted = fit(f"fat ~ fbm({CURVE}, hurst={hurst})", TRAIN)
    assert fitted.interpolates
    assert not fitted.converged
    assert "interpolates" in repr(fitted)
    assert np.abs(fitted.predict()["mean"] - TRAIN["fat"]).max() < 1e-2
    assert rmse(fitted) == approx(0.676, abs=1e-3 if hurst == "0.5" else 0.03)


def test_the_published_hurst_index_is_not_a_maximum():
    """At each Hurst index down to 0.62 there is an interior peak, each higher than the last."""
    heights = []
    for hurst in (0.72, 0.7038, 0.69, 0.66, 0.62):
        fitted = fit(f"fat ~ fbm({CURVE}, hurst={hurst})", TRAIN)
        gram = -0.5 * CENTRING @ cdist(SLOPES, SLOPES) ** (2 * hurst) @ CENTRING
        scale, psi = fitted.estimates[["lambda[absorbance_*]", "psi"]]
        heights.append(tecator_log_likelihood(scale * gram, psi))
        assert fitted.converged
        assert fitted.log_likelihood == approx(heights[-1], abs=1e-6)
    assert (np.diff(heights) > 0.05).all()
    assert heights[1] > -231.292
