"""Events out of trials, with log odds f."""

from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special, stats

from iprior_pymc.data import table
from iprior_pymc.families.base import Family, Terms, amplitude_priors, log_orders, read_counts
from iprior_pymc.families.classes import Classes
from iprior_pymc.kernels import Array


class Binomial(Family):
    """The binomial family. A response of two labels counts the later one as the event."""

    links = ("logit",)
    groups = amplitude_priors(1.0, can_separate=True)
    has_trials = True
    wider: str | None = 'family="beta_binomial"'

    def __init__(self, column: pd.Series, link: str, counts: np.ndarray) -> None:
        super().__init__(column, link, counts)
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
    def centre(self, y: Array, trials: Array, offset: Array, counts: np.ndarray) -> float:
        odds = (counts @ y + 0.5) / (counts @ (trials - y) + 0.5)
        return float(np.log(odds) - np.average(offset, weights=trials * counts))

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        # Written so that nothing overflows, and faster than logaddexp.
        logp = y * f - known[0] * (np.maximum(f, 0) + np.log1p(np.exp(-np.abs(f))))
        if np.max(known[0], initial=1) == 1:
            return logp
        return logp + log_orders(y, known[0] - y)

    @staticmethod
    @override
    def terms(y: Array, known: Array, f: Array, extra: np.ndarray) -> Terms:
        odds = np.exp(-np.abs(f))
        logs = y * f - known[0] * (np.maximum(f, 0) + np.log(1 + odds))
        return (
            logs,
            y - known[0] * (odds + (f > 0) * (1 - odds)) / (1 + odds),
            np.empty((0, len(f))),
        )

    @override
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        odds = np.exp(-np.abs(f))
        return known[0] * odds / (1 + odds) ** 2

    @override
    def mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return special.expit(f)

    @override
    def law(self, known: Array, f: Array, extra: np.ndarray) -> Any:
        return stats.binom(np.asarray(known[0], dtype=np.int64), special.expit(f))

    @override
    def latent_variance(self, mean: float, extra: np.ndarray) -> float:
        return np.pi**2 / 3

    @override
    def in_pymc(self, pm: Any, known: Array, f: Array, extra: Array) -> tuple[Any, dict[str, Any]]:
        return pm.Binomial, {"n": known[0].astype(int), "logit_p": f}
