"""Counts whose variance is their mean, ``exp(f)``."""

from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special, stats

from iprior_pymc.common.errors import InputError
from iprior_pymc.families.base import Family, amplitude_priors, read_counts
from iprior_pymc.kernels import Array

_LARGEST_LOG = 40.0  # NumPy cannot draw a count whose mean is past exp(43)
_OVERDISPERSED = 1.25  # a smaller excess of variance leaves the intervals within 12% of their width
_SIGNIFICANT = 3.0  # standard errors


class Poisson(Family):
    """The Poisson family. An offset is the log of each row's exposure."""

    links = ("log",)
    is_checked = True
    groups = amplitude_priors(0.5)

    @override
    def read(self, column: pd.Series, trials: np.ndarray) -> np.ndarray:
        advice = "For a rate, give the count as the response and the log exposure as offset=."
        return read_counts(column, np.inf, advice)

    @override
    def centre(self, y: np.ndarray, trials: np.ndarray, offset: np.ndarray) -> float:
        if not y.any():
            raise InputError("Every count is 0, so there is nothing to fit.")
        return float(np.log(y.sum()) - special.logsumexp(offset))

    @override
    def prior_weights(self, trials: np.ndarray, offset: np.ndarray) -> np.ndarray:
        exposures = np.exp(np.maximum(offset - offset.max(), -_LARGEST_LOG))
        return exposures / exposures.mean()

    @override
    def log_density(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        return y * f - np.exp(f) - special.gammaln(y + 1)

    @override
    def score(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        return y - np.exp(f)

    @override
    def information(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        return np.exp(f)

    @override
    def inverse_link(self, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(f, _LARGEST_LOG))

    @override
    def law(self, trials: Array, f: Array, extra: np.ndarray) -> Any:
        return stats.poisson(self.inverse_link(f, extra))

    @override
    def latent_variance(self, y: np.ndarray, extra: np.ndarray) -> float:
        return float(np.log1p(1 / y.mean()))

    @override
    def declare(self, pm: Any, name: str, trials: Array, f: Array, extra: Array, **kw: Any) -> Any:
        return pm.Poisson(name, mu=pm.math.exp(f), **kw)

    @override
    def doubts(self, y: np.ndarray, means: np.ndarray, leverage: np.ndarray) -> list[str]:
        """Apply the score test against the negative binomial, which holds for small means too."""
        excess = ((y - means) ** 2 - y + leverage * means).sum() / np.sqrt(2 * means @ means)
        ratio = ((y - means) ** 2 / means).sum() / max((1 - leverage).sum(), 1)
        if excess < _SIGNIFICANT or ratio < _OVERDISPERSED:
            return []
        return [
            f"The counts are overdispersed: they vary {ratio:.2g} times as much as Poisson counts "
            'would, so the intervals are too narrow. Use family="negative_binomial".'
        ]
