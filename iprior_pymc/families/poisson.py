"""Counts whose variance is their mean, ``exp(f)``."""

from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special, stats

from iprior_pymc.families.base import Family, Terms, amplitude_priors, read_counts
from iprior_pymc.kernels import Array

_LARGEST_LOG = 40.0  # NumPy cannot draw a count whose mean is past exp(43)


class Poisson(Family):
    """The Poisson family. An offset is the log of each row's exposure."""

    links = ("log",)
    wider: str | None = 'family="negative_binomial"'
    groups = amplitude_priors(0.5)

    @override
    def read(self, column: pd.Series, trials: np.ndarray) -> np.ndarray:
        advice = "For a rate, give the count as the response and the log exposure as offset=."
        return read_counts(column, np.inf, advice)

    @override
    def centre(self, y: Array, trials: Array, offset: Array, counts: np.ndarray) -> float:
        return float(np.log(counts @ y) - special.logsumexp(offset, b=counts))

    @override
    def prior_weights(self, trials: Array, offset: Array, counts: np.ndarray) -> np.ndarray:
        exposures = np.exp(np.maximum(offset - offset.max(), -_LARGEST_LOG))
        return counts * exposures / np.average(exposures, weights=counts)

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        return y * f - np.exp(f) - special.gammaln(y + 1)

    @staticmethod
    @override
    def terms(y: Array, known: Array, f: Array, extra: np.ndarray) -> Terms:
        mean = np.exp(f)
        return y * f - mean, y - mean, np.empty((0, len(f)))

    @override
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        return np.exp(f)

    @override
    def mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(f, _LARGEST_LOG))

    @override
    def law(self, known: Array, f: Array, extra: np.ndarray) -> Any:
        return stats.poisson(self.mean(known, f, extra))

    @override
    def latent_variance(self, mean: float, extra: np.ndarray) -> float:
        return float(np.log1p(1 / mean))

    @override
    def in_pymc(self, pm: Any, known: Array, f: Array, extra: Array) -> tuple[Any, dict[str, Any]]:
        return pm.Poisson, {"mu": pm.math.exp(f)}
