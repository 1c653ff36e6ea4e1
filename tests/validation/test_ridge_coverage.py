"""Coverage of ridge's 90% predictive intervals, with both scales estimated."""

import numpy as np
import pytest
from validation.calibration import Coverage, report

import iprior_pymc as ip

pytestmark = [
    pytest.mark.validation,
    pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning"),
]
NEW_ROWS = 300
# Rows, columns, their correlation, the signal's share of the variance, and data sets.
DESIGNS = {
    "independent": (300, 200, 0.0, 0.98, 20),
    "correlated": (300, 200, 0.99, 0.98, 20),
    "wide": (40, 120, 0.5, 0.8, 70),
    "nearly saturated": (30, 25, 0.0, 0.9, 120),
    "few rows": (12, 5, 0.0, 0.7, 200),
}
SHORT_CHAINS = {"draws": 200, "tune": 150, "chains": 2, "cores": 1}


@pytest.mark.parametrize("method", ["cavi", "exact", "advi", "nuts"])
@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_cover(design, method):
    n, p, correlation, share, sets = DESIGNS[design]
    rng, hits, options = np.random.default_rng(1), [], SHORT_CHAINS if method == "nuts" else {}
    for seed in range(sets):
        X = np.sqrt(1 - correlation) * rng.standard_normal((n + NEW_ROWS, p))
        X += np.sqrt(correlation) * rng.standard_normal((n + NEW_ROWS, 1))
        y = rng.normal(1 + X @ rng.normal(0, np.sqrt(share / (1 - share) / p), p))
        fit = ip.Ridge.from_arrays(X[:n], y[:n]).fit(
            method, seed=seed, progressbar=False, **options
        )
        bands = fit.predict(X[n:], "response")
        hits.append((bands["lower"] < y[n:]) & (y[n:] < bands["upper"]))
    coverage = Coverage.of(hits)
    report(f"Ridge {method}, {design}", coverage)
    assert coverage.is_near()
