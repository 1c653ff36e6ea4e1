"""Events out of trials, with log odds f."""

from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special, stats

from iprior_pymc.data import table
from iprior_pymc.families.base import Family, amplitude_priors, read_counts
from iprior_pymc.families.classes import Classes
from iprior_pymc.kernels import Array


class Binomial(Family):
    """The binomial family. A response of two labels counts the later one as the event."""

    links = ("logit",)
    groups = amplitude_priors(1.0)
    has_trials = True

    def __init__(self, column: pd.Series, link: str) -> None:
        super().__init__(column, link)
        self.classes = Classes.of(column) if table.is_labels(column) else None
        if self.classes:
            self.classes.require_only_two(column, 'Use Probit, or family="ordinal".')

    @override
    def read(self, column: pd.Series, trials: np.ndarray) -> np.ndarray:
        if self.classes:
            return trials * self.classes.count(column)[:, 1]
        advice = "The response counts events, out of trials= or else out of one."
        return read_counts(column, trials, advice)

    @override
    def centre(self, y: np.ndarray, trials: np.ndarray, offset: np.ndarray) -> float:
        odds = (y.sum() + 0.5) / ((trials - y).sum() + 0.5)
        return float(np.log(odds) - np.average(offset, weights=trials))

    @override
    def log_density(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        # Written so that nothing overflows, and faster than logaddexp.
        logp = y * f - trials * (np.maximum(f, 0) + np.log1p(np.exp(-np.abs(f))))
        if np.max(trials, initial=1) == 1:
            return logp
        return logp - special.betaln(y + 1, trials - y + 1) - np.log1p(trials)

    @override
    def score(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        return y - trials * special.expit(f)

    @override
    def information(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        odds = np.exp(-np.abs(f))
        return trials * odds / (1 + odds) ** 2

    @override
    def inverse_link(self, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return special.expit(f)

    @override
    def law(self, trials: Array, f: Array, extra: np.ndarray) -> Any:
        return stats.binom(np.asarray(trials, dtype=np.int64), special.expit(f))

    @override
    def latent_variance(self, y: np.ndarray, extra: np.ndarray) -> float:
        return np.pi**2 / 3

    @override
    def declare(self, pm: Any, name: str, trials: Array, f: Array, extra: Array, **kw: Any) -> Any:
        return pm.Binomial(name, n=trials, logit_p=f, **kw)
