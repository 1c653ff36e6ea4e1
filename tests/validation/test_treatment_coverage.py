"""A term of a few columns is not shrunk away: coverage and power, beside the classical fit's."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from validation.calibration import report

import iprior_pymc as ip

pytestmark = [
    pytest.mark.validation,
    pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::iprior_pymc.InputWarning"),
]
QUICK = {"nuts": {"draws": 500, "chains": 2, "tune": 150, "cores": 1}}


def factorial(rng, size, coefficient):
    """The design of warpbreaks, with an effect of `size` standard errors."""
    data = pd.DataFrame({"a": np.repeat([*"AB"], 27), "b": np.tile(np.repeat([*"LMN"], 9), 2)})
    cell = (data["a"] == "B") & ((data["b"] == "M") | (":" not in coefficient))
    truth = size * np.sqrt((4 if ":" in coefficient else 2) / 9)
    return data.assign(y=rng.normal(truth * cell - 0.8 * (data["b"] == "N"))), "a * b", "", truth


def slope(rng, size, _):
    x, z = rng.normal(size=(2, 30))
    truth = size / np.sqrt(30)
    return pd.DataFrame({"x": x, "z": z, "y": rng.normal(truth * x + z)}), "x + z", "", truth


def trial(rng, size, _):
    """A treatment by time, in 30 subjects of four visits."""
    who, time = np.divmod(np.arange(120), 4)
    truth, arm = size * np.sqrt(4 * (0.3**2 + 1 / 5) / 30), who % 2
    y = rng.normal(size=30)[who] + (0.5 + truth * arm + rng.normal(0, 0.3, 30)[who]) * time
    data = pd.DataFrame(
        {"id": who, "time": time, "arm": np.array([*"AB"])[arm], "y": rng.normal(y)}
    )
    return data, "arm * time", " + (time | id)", truth


def logistic(rng, size, _):
    arm, z = np.arange(160) % 2, rng.normal(size=160)
    truth = size * 0.35
    y = rng.random(160) < expit(truth * (arm - 0.5) + 0.5 * z)
    return pd.DataFrame({"arm": np.array([*"AB"])[arm], "z": z, "y": y}), "arm + z", "", truth


CASES = [
    (factorial, "a[B]"),
    (factorial, "a[B]:b[M]"),
    (slope, "x"),
    (trial, "arm[B]:time"),
    (logistic, "arm[B]"),
]


@pytest.mark.parametrize(("method", "replicates"), [("laplace", 120), ("nuts", 30)])
@pytest.mark.parametrize(
    ("design", "name"), CASES, ids=lambda each: getattr(each, "__name__", each)
)
def test_coverage_and_power_are_near_the_classical_ones(design, name, method, replicates):
    """The classical interval covers 90%, so its luck on the same data is taken out of ours."""
    rng, found = np.random.default_rng(0), []
    replicates *= (
        4 if design is logistic else 1
    )  # its fits are quick, and its intervals differ most

    def interval(formula, data, method):
        model = (
            ip.GLM(formula, data, "binomial")
            if design is logistic
            else ip.Regression(formula, data)
        )
        row = model.fit(method, seed=0, progressbar=False, **QUICK.get(method, {})).coef.loc[name]
        return row["lower"], row["upper"]

    for size in np.repeat(range(5), replicates):
        data, terms, bars, truth = design(rng, size, name)
        fits = (f"y ~ {terms}{bars}", data, method), (f"y ~ flat({terms}){bars}", data, "laplace")
        ends = np.array([interval(*each) for each in fits])
        found.append([size, *(ends[:, 0] < truth) & (truth < ends[:, 1]), *(ends.prod(axis=1) > 0)])
    names = ["size", "covers", "classical covers", "power", "classical power"]
    table = pd.DataFrame(found, columns=names, dtype=float).groupby("size").mean()
    coverage = 0.9 + table["covers"] - table["classical covers"]
    lost = table["classical power"] - table["power"]
    report(
        f"{design.__name__}, {name}, {method}",
        f"coverage {coverage.round(2).tolist()}, power lost {lost.round(2).tolist()}",
    )
    noise = 2 * np.sqrt(0.04 / replicates)  # of a difference in which one pair in 25 disagrees
    assert coverage.min() > 0.87 - noise and coverage.mean() > 0.87
    assert lost.max() < 0.05 + noise and lost.mean() < 0.05
