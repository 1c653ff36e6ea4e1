"""Coverage of Ridge's and Selection's 90% intervals for slopes, means and group-level effects."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from validation.calibration import Coverage, report

import iprior_pymc as ip

pytestmark = [
    pytest.mark.validation,
    pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning"),
]
SETS, LEAST = 200, 0.85
QUIET = {"progressbar": False}


def covers(bands, truth):
    return ((bands["lower"] <= truth) & (truth <= bands["upper"])).to_numpy()


@pytest.mark.parametrize("slope", [0, 0.1, 0.2, 1])
def test_ridges_slope_and_mean_band(slope):
    """The standard error of the slope is 0.1. ADVI and the closed form share these intervals."""
    rng, slopes, means, widths = np.random.default_rng(1), [], [], []
    for _ in range(SETS):
        x = rng.normal(size=100)
        y = rng.normal(1 + slope * x)
        fit = ip.Ridge.from_arrays(x, y).fit(**QUIET)
        row = fit.summary().iloc[[1]]
        slopes.append(covers(row, slope))
        means.append(covers(fit.predict(), 1 + slope * x))
        classical = 2 * stats.t.ppf(0.95, 98) * stats.linregress(x, y).stderr
        widths.append((row["upper"] - row["lower"]).item() / classical)
    found = Coverage.of(slopes), Coverage.of(means)
    report(
        f"Ridge, slope {slope}", f"slope {found[0]}, mean {found[1]}, {np.mean(widths):.2f} wide"
    )
    assert min(each.share for each in found) >= LEAST and np.mean(widths) < 1.1


@pytest.mark.parametrize("slope", [0, 0.4, 3])
@pytest.mark.parametrize("kind", [ip.Ridge, ip.Selection])
def test_a_covariate_that_is_constant_within_groups(kind, slope):
    rng, hits, widths, codes = np.random.default_rng(1), [], [], np.arange(30).repeat(8)
    options = {"draws": 250, "seed": 1} if kind is ip.Selection else {}
    for _ in range(SETS):
        z, effects = rng.normal(size=(2, 30))
        y = rng.normal(slope * z[codes] + effects[codes], 0.5)
        frame = pd.DataFrame({"y": y, "z": z[codes], "id": codes})
        row = kind("y ~ z + C(id)", frame).fit("exact", **options, **QUIET).summary().iloc[[1]]
        hits.append(covers(row, slope))
        error = stats.linregress(z, y.reshape(30, 8).mean(1)).stderr
        widths.append((row["upper"] - row["lower"]).item() / (2 * stats.t.ppf(0.95, 28) * error))
    found = Coverage.of(hits)
    report(f"{kind.__name__}, group-level slope {slope}", f"{found}, {np.mean(widths):.2f} wide")
    assert found.share >= LEAST and np.mean(widths) < 1.1
