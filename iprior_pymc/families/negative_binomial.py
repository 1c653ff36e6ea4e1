"""Counts of mean ``mu = exp(f)`` and variance ``mu + mu ** 2 / alpha``."""

from typing import Any, override

import numpy as np
from scipy import special, stats

from iprior_pymc.families.base import Terms
from iprior_pymc.families.poisson import Poisson
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import Group

_LARGEST_SCALE = 1e15  # of mu / alpha, past which NumPy cannot draw a count


class NegativeBinomial(Poisson):
    """The negative binomial family. Its ``alpha`` is PyMC's, and the ``theta`` of R."""

    keys = ("alpha",)
    wider = None
    # From very overdispersed, at 0.1, to as good as Poisson, at 200.
    groups = {**Poisson.groups, "alpha": Group(None, 1.5, 2.0)}  # noqa: RUF012

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        alpha = extra[0]
        odds = f - np.log(alpha)
        orders = -special.betaln(alpha, y + 1) - np.log(alpha + y)
        return orders + y * odds - (alpha + y) * np.logaddexp(0, odds)

    @staticmethod
    @override
    def terms(y: Array, known: Array, f: Array, extra: np.ndarray) -> Terms:
        alpha = extra[0]
        odds = f - np.log(alpha)
        lesser = np.exp(-np.abs(odds))
        rest = np.maximum(odds, 0) + np.log1p(lesser)
        logs = special.gammaln(alpha + y) - special.gammaln(alpha) + y * odds - (alpha + y) * rest
        scores = y - (alpha + y) * (lesser + (odds > 0) * (1 - lesser)) / (1 + lesser)
        in_alpha = alpha * (special.psi(alpha + y) - special.psi(alpha) - rest) - scores
        return logs, scores, in_alpha[None]

    @override
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        odds = f - np.log(extra[0])
        return (extra[0] + y) * special.expit(odds) * special.expit(-odds)

    @override
    def law(self, known: Array, f: Array, extra: np.ndarray) -> Any:
        scale = np.minimum(self.mean(known, f, extra) / extra[0], _LARGEST_SCALE)
        return stats.nbinom(extra[0], 1 / (1 + scale))

    @override
    def latent_variance(self, mean: float, extra: np.ndarray) -> float:
        return float(np.log1p(1 / mean + 1 / extra[0]))

    @override
    def in_pymc(self, pm: Any, known: Array, f: Array, extra: Array) -> tuple[Any, dict[str, Any]]:
        return pm.NegativeBinomial, {"mu": pm.math.exp(f), "alpha": extra[0]}
