"""Regressions with a known function and normal errors. No truth is drawn from an I-prior."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.stats import norm

import iprior_pymc as ip

NEW_ROWS = 200


def plane(frame, rng):
    return frame[["a", "b", "c"]].to_numpy() @ rng.normal(0, 1, 3)


def wave(frame, rng):
    return np.sin(rng.uniform(4, 12) * frame["u"] + rng.uniform(0, 6)) + frame["u"]


def surface(frame, rng):
    return np.sin(rng.uniform(2, 5) * frame["u"]) * np.cos(rng.uniform(2, 5) * frame["v"]) * 2


def lines(frame, rng):
    intercepts, slopes = rng.normal(0, [[1.0], [0.4]], (2, 10))[:, frame["g"].cat.codes]
    return intercepts + (1 + slopes) * frame["a"]


def curves(frame, rng):
    shifts, heights = rng.normal(0, 0.6, (2, 3))[:, frame["arm"].cat.codes]
    return shifts + (1 + heights) * np.sin(5 * frame["u"])


@dataclass(frozen=True)
class Truth:
    terms: str
    rows: int
    function: Callable
    replicates: int
    options: dict = field(default_factory=dict)

    def simulate(self, seed):
        """Give a model of fresh rows, new rows with their function `f`, and the true sigma."""
        rng, rows = np.random.default_rng(seed), self.rows + NEW_ROWS
        frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
        frame[["u", "v"]] = rng.uniform(size=(rows, 2))
        for name, levels in (("g", 10), ("arm", 3)):
            codes = rng.choice(levels, rows, p=rng.dirichlet(np.full(levels, 8)))
            frame[name] = pd.Categorical(np.r_[:levels, codes[levels:]])
        frame["f"], sigma = self.function(frame, rng), rng.uniform(0.2, 1)
        frame["y"] = frame["f"] + rng.normal(0, sigma, rows)
        model = ip.Regression(f"y ~ {self.terms}", frame[: self.rows], **self.options)
        return model, frame[self.rows :], sigma


def covered(predicted, new, sigma):
    """Give the chance that each new response falls in its interval."""
    below_upper, below_lower = (norm.cdf(predicted[e], new["f"], sigma) for e in ("upper", "lower"))
    return below_upper - below_lower


TRUTHS = {
    "plane": Truth("a + b + c", 50, plane, 40),
    "wave": Truth("fbm(u)", 50, wave, 60),
    "wave, se": Truth("se(u)", 100, wave, 25),
    "surface": Truth("fbm(u, v)", 100, surface, 60),
    "surface, Nystrom": Truth("fbm(u, v)", 200, surface, 30, {"nystrom": 40}),
    "lines": Truth("a * g", 50, lines, 40),
    "curves": Truth("arm * fbm(u)", 75, curves, 25),
    "surface, few rows": Truth("fbm(u, v)", 50, surface, 60),
    "many columns": Truth("fbm(u, v, a, b, c)", 100, surface, 60),
}
