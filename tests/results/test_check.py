"""`check` against the known coverage and power of a t test."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from textbook import table

import iprior_pymc as ip

DATA = table(0, 80).assign(step=lambda d: d.groupby("g").cumcount(), n=5, times=2)
DATA = DATA.assign(
    k=np.digitize(DATA["y"], [2, 3, 4, 5]), high=np.where(DATA["y"] > 3.5, "up", "no")
)
DATA = DATA.assign(
    level=pd.cut(DATA["y"], 3, labels=["low", "mid", "high"]), size=np.exp(DATA["y"])
)


def contrast(fit):
    return fit.contrast("arm")


@pytest.mark.validation
def test_a_planned_study_has_the_power_of_its_t_test():
    rng, arm = np.random.default_rng(0), np.array([*"AB"])
    pilot = pd.DataFrame({"arm": arm.repeat(4000), "y": rng.normal(np.repeat([0, 0.6], 4000))})
    fit = ip.Regression("y ~ flat(arm)", pilot).fit("ml")
    found = fit.check(contrast, 150, data=pd.DataFrame({"arm": arm.repeat(15)})).iloc[0]
    shift = found["truth"] / fit.estimates["sigma"] / np.sqrt(2 / 15)
    assert found["truth"] == approx(contrast(fit)["mean"].item(), abs=0.01)
    assert found["power"] == approx(
        stats.nct.sf(stats.t.ppf(0.95, 28), 28, shift), abs=3 * found["power_se"]
    )
    assert found["coverage"] == approx(0.9, abs=0.07) and abs(found["bias"]) < 3 * found["bias_se"]


def test_new_groups_have_new_effects():
    """With arms between groups, power follows the number of groups and not of rows."""
    rng, g = np.random.default_rng(0), np.arange(1200) // 4
    y = rng.normal(0.5 * (g % 2) + rng.normal(size=300)[g], 0.1)
    data = pd.DataFrame({"g": g, "arm": np.array([*"AB"])[g % 2], "y": y})
    fit = ip.Regression("y ~ flat(arm) + (1 | g)", data).fit("ml")
    found = fit.check(contrast, 40, data=data[:80].assign(g=g[:80] + 1000)).iloc[0]
    assert found["bias_se"] * np.sqrt(40) == approx(np.sqrt(4 / 20), rel=0.3)


@pytest.mark.filterwarnings("ignore::iprior_pymc.InputWarning")
@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        (
            ip.Regression,
            "log(size) ~ arm + fbm(x)",
            {"log_sigma": "arm", "weights": DATA["w"].array},
        ),
        (ip.Regression, "I(y - b) ~ arm + (1 | g)", {"error_correlation": ip.AR1("step", by="g")}),
        (ip.Probit, "high ~ arm + (1 | g)", {"weights": "times"}),
        (ip.GLM, "level ~ arm + x", {"family": "ordinal"}),
        (ip.GLM, "cbind(k, n - k) ~ arm + offset(b)", {"family": "binomial"}),
    ],
)
def test_any_response_can_be_simulated(kind, formula, options):
    fit = kind(formula, DATA, **options).fit("fast")
    found, shown = fit.check(contrast, 6).iloc[0], contrast(fit).iloc[0]
    assert abs(found["truth"] - shown["mean"]) < 2 * shown["sd"]
    assert abs(found["bias"]) < 2 * shown["sd"] and found["coverage"] >= 0.5


def test_a_report_without_intervals_is_refused():
    with pytest.raises(ip.InputError, match="columns mean, lower and upper"):
        ip.Regression("y ~ x", DATA).fit("ml").check(lambda fit: fit.estimates)
