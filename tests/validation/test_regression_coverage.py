"""The coverage of 90% intervals for new responses, after every regression method."""

import everyday
import numpy as np
import pytest
from validation.calibration import Coverage, report
from validation.truths import TRUTHS, covered

import iprior_pymc as ip

pytestmark = [pytest.mark.validation, pytest.mark.filterwarnings("ignore:.* did not converge")]

METHODS = {
    "nuts": {"chains": 1, "tune": 100, "draws": 200},
    "advi": {"draws": 200},
    "ml": {},
    "em": {},
}


@pytest.mark.parametrize("name", TRUTHS)
def test_coverage_is_within_three_points(name):
    truth, shares = TRUTHS[name], {method: [] for method in METHODS}
    for seed in range(1000, 1000 + truth.replicates):
        model, new, sigma = truth.simulate(seed)
        for method, options in METHODS.items():
            fit = model.fit(method, seed=seed, progressbar=False, **options)
            shares[method].append(covered(fit.predict(new, kind="response"), new, sigma))
    found = {method: Coverage.of(each) for method, each in shares.items()}
    figures = "; ".join(f"{method} {each}" for method, each in found.items())
    report(f"Coverage, {truth.terms}, {truth.rows} rows {truth.options or ''}", figures)
    assert all(each.is_near() for each in found.values())


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("bodyweight", "weight ~ rat * fbm(time)"),
        ("oxboys", "height ~ subject * fbm(age)"),
        ("sitka", "size ~ tree * fbm(time)"),
        ("cattle", "weight ~ id * fbm(time)"),
        ("airquality", "ozone ~ fbm(solar_r) + fbm(wind) + fbm(temp)"),
        ("gagurine", "log(gag) ~ fbm(age)"),
    ],
)
def test_held_out_real_responses(name, formula):
    """Within three points of 90%, give or take the binomial error of so few rows."""
    data = ip.datasets.load(name) if name == "cattle" else everyday.load(name)
    model = ip.Regression(formula, data)
    found = {
        method: ip.cross_validate(model, method=method, progressbar=False, **METHODS[method]).scores
        for method in ("nuts", "ml")
    }
    figures = (f"{m} {each['coverage']:.1%}, RMSE {each['rmse']:.3g}" for m, each in found.items())
    report(f"Held out, {name}", "; ".join(figures))
    error = np.sqrt(0.09 / len(data))
    assert all(abs(each["coverage"] - 0.9) < 0.03 + error for each in found.values())
