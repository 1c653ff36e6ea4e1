"""Intervals where groups enter at different ages, and where the noise is unequal."""

import numpy as np
import pandas as pd
import pytest
from validation.calibration import Coverage, report

import iprior_pymc as ip

pytestmark = pytest.mark.validation


def inside(table, truth):
    return (table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy())


def staggered(rng):
    """Each subject's own slope, when each is seen for a few years from an age of its own."""
    who = np.repeat(np.arange(60), 5)
    age, slopes = rng.uniform(20, 70, 60)[who] + np.tile(np.arange(5), 60), rng.normal(1, 0.5, 60)
    y = rng.normal(rng.normal(0, 2, 60)[who] + slopes[who] * (age - 45))
    fit = ip.Regression("y ~ age + (age | id)", pd.DataFrame({"id": who, "age": age, "y": y})).fit(
        "ml"
    )
    return inside(fit.group_effects().loc["age"], slopes)


def noisy_half(rng, **options):
    """A curve, where the noise is eight times that elsewhere."""
    x = rng.uniform(size=200)
    f, sd = np.sin(4 * np.pi * x), np.where(x > 0.5, 0.8, 0.1)
    data = pd.DataFrame({"x": x, "noisy": x > 0.5, "w": sd**-2, "y": rng.normal(f, sd)})
    return inside(ip.Regression("y ~ fbm(x)", data, **options).fit("ml").predict(), f)[x > 0.5]


def noisy_groups(rng):
    """The levels of the groups whose noise is high."""
    g, levels = np.repeat(np.arange(30), 8), rng.normal(size=30)
    data = pd.DataFrame(
        {"g": g, "noisy": g % 2 > 0, "y": rng.normal(levels[g], 0.2 + 1.8 * (g % 2))}
    )
    fit = ip.Regression("y ~ (1 | g)", data, log_sigma="noisy").fit("ml")
    return inside(fit.predict(data[::8]), levels)[1::2]


def unequal_arms(rng):
    """Welch's problem."""
    arm = np.repeat([0, 1], 30)
    data = pd.DataFrame({"g": np.array([*"AB"])[arm], "y": rng.normal(2 * arm, 0.3 + 2.5 * arm)})
    return inside(ip.Regression("y ~ g", data, log_sigma="g").fit("ml").contrast("g", "B", "A"), 2)


def intercept(rng):
    """The population's mean, from ten groups."""
    g = np.repeat(np.arange(10), 20)
    data = pd.DataFrame({"g": g, "y": rng.normal(rng.normal(size=10)[g])})
    return inside(ip.Regression("y ~ (1 | g)", data).fit("ml").summary().loc[["intercept"]], 0)


CASES = {
    "staggered entry": (staggered, {}, 20),
    "weights": (noisy_half, {"weights": "w"}, 30),
    "log_sigma, a curve": (noisy_half, {"log_sigma": "noisy"}, 30),
    "log_sigma, groups": (noisy_groups, {}, 40),
    "log_sigma, two arms": (unequal_arms, {}, 200),
    "the intercept": (intercept, {}, 300),
}


@pytest.mark.parametrize("name", CASES)
def test_intervals_cover(name):
    (simulate, options, replicates), rng = CASES[name], np.random.default_rng(0)
    found = Coverage.of([simulate(rng, **options) for _ in range(replicates)])
    report(name, found)
    assert found.share >= 0.85
