"""Coverage with few rows in a group, few groups, few events and weak effects.

With 400 data sets the standard error is at most 1.5 points, which tells 80% from 85%.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from validation.calibration import Coverage, report

import iprior_pymc as ip

pytestmark = [
    pytest.mark.validation,
    pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::iprior_pymc.InputWarning"),
]
REPLICATES = 400
SHORT = {"nuts": {"chains": 1, "tune": 150, "draws": 300}}


def inside(row, truth):
    return row["lower"] < truth < row["upper"]


def group_sd(rng):
    """The sd of 60 groups of three binary rows."""
    g, x = np.repeat(np.arange(60), 3), rng.normal(size=180)
    y = rng.binomial(1, special.expit(x + rng.normal(0, 2, 60)[g]))
    model = ip.GLM("y ~ x + (1 | g)", pd.DataFrame({"g": g, "x": x, "y": y}), "binomial")
    return model, lambda fit: inside(fit.summary().filter(like="sd[", axis=0).iloc[0], 2)


def new_group(rng):
    """The chance that a response in a fifth group falls in its interval."""
    g, x = np.repeat(np.arange(4), 15), rng.normal(size=60)
    data = pd.DataFrame({"g": g, "x": x, "y": rng.normal(x + rng.normal(0, 2, 4)[g], 0.5)})

    def score(fit):
        row = fit.predict(pd.DataFrame({"x": [0.0]}), "response", new_groups="average").iloc[0]
        return np.ptp(stats.norm.cdf(row[["lower", "upper"]], 0, np.hypot(2, 0.5)))

    return ip.Regression("y ~ x + (1 | g)", data), score


def weak_slope(rng):
    """A probit slope of one to two standard errors."""
    x, slope = rng.normal(size=100), rng.uniform(0.1, 0.25)
    model = ip.Probit("y ~ x", pd.DataFrame({"x": x, "y": rng.normal(slope * x) > 0}))
    return model, lambda fit: inside(fit.slopes().loc["x"], slope)


def rare_flag(rng):
    """A flag on two rows of 1,000, which has no effect."""
    data = pd.DataFrame({"flag": 1 * (np.arange(1000) < 2), "y": rng.integers(2, size=1000)})
    return ip.GLM("y ~ flag", data, "binomial"), lambda fit: inside(fit.slopes().loc["flag"], 0)


def rare_events(rng):
    """The risk in an arm of 20, which often has no events, beside one of 400."""
    risk, n = rng.uniform(0.01, 0.15), [400, 20]
    data = pd.DataFrame({"arm": ["a", "b"], "n": n, "y": rng.binomial(n, [0.3, risk])})
    model = ip.GLM("y ~ arm", data, "binomial", trials="n")
    return model, lambda fit: inside(fit.means("arm", scale="response").loc["b"], risk)


def overdispersed(rng):
    """A null slope, in the family that the note on overdispersion names."""
    data = pd.DataFrame({"x": rng.uniform(1, 5, 24), "n": rng.integers(10, 70, 24)})
    data["y"] = rng.binomial(data["n"], special.expit(rng.normal(size=24)))
    model = ip.GLM("y ~ x", data, "beta_binomial", trials="n")
    return model, lambda fit: inside(fit.slopes().loc["x"], 0)


def skewed_component(rng):
    """The sd of a skewed column's term, on 5,000 rows."""
    x = rng.lognormal(0, 1.5, 5000)
    model = ip.Regression("y ~ x", pd.DataFrame({"x": x, "y": rng.normal(x / x.std())}))
    return model, lambda fit: inside(fit.components().iloc[0], 1)


def empty_cell(rng):
    """A contrast between subjects, beside a cell with none."""
    cell = np.arange(150) // 30
    data = pd.DataFrame({"a": np.array([*"ppqqr"])[cell], "b": np.array([*"uvuvu"])[cell]})
    data["id"] = np.arange(150) // 2
    data["y"] = rng.normal(1.5 * (cell == 3) + rng.normal(size=75)[data["id"]])
    model = ip.Regression("y ~ a * b + (1 | id)", data)
    return model, lambda fit: inside(fit.contrast("b", "v", "u", by={"a": ["q"]}).iloc[0], 1.5)


@pytest.mark.parametrize(
    ("simulate", "method"),
    [
        *((each, "nuts") for each in (group_sd, new_group, weak_slope, rare_events)),
        *((each, "fast") for each in (group_sd, new_group, weak_slope, rare_events, rare_flag)),
        *((each, "fast") for each in (overdispersed, skewed_component, empty_cell)),
        (new_group, "ml"),
    ],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_intervals_cover(simulate, method):
    hits, flagged, options = [], 0, {"progressbar": False, **SHORT.get(method, {})}
    for seed in range(REPLICATES):
        model, score = simulate(np.random.default_rng(seed))
        hits.append(score(fit := model.fit(method, seed=seed, **options)))
        flagged += not fit.converged
    found = Coverage.of(hits)
    report(
        f"{simulate.__name__}, {method}",
        f"{found}" + f"; {flagged} fits unconverged" * (method not in SHORT),
    )
    assert found.share >= 0.85
