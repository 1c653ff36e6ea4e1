"""Positive measurements of mean ``mu = exp(f)`` and variance ``mu ** 2 / alpha``."""

from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special, stats

from iprior_pymc.data import table
from iprior_pymc.families.base import Family, Terms, amplitude_priors
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import Group

_LARGEST_LOG = 300.0  # the square of a larger mean overflows


class Gamma(Family):
    """The gamma family. Its shape ``alpha`` is the inverse of R's dispersion."""

    links = ("log",)
    keys = ("alpha",)
    # From an sd of four times the mean to one of a twelfth of it.
    groups = {**amplitude_priors(0.5), "alpha": Group(None, 1.0, 2.0)}  # noqa: RUF012
    is_discrete, support = False, (0.0, np.inf)

    @override
    def read(self, column: pd.Series, trials: np.ndarray) -> np.ndarray:
        y = table.numbers(column)
        table.refuse_rows(column, y < 0, "a negative value", "A gamma response is positive.")
        table.refuse_rows(column, y == 0, "a zero", 'To model the zeros too, give zeros="1".')
        return y

    @override
    def centre(self, y: Array, trials: Array, offset: Array, counts: np.ndarray) -> float:
        return float(special.logsumexp(np.log(y) - offset, b=counts / counts.sum()))

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        alpha, logs = extra[0], np.log(y) - f
        return alpha * (np.log(alpha) + logs - np.exp(logs)) - np.log(y) - special.gammaln(alpha)

    @staticmethod
    @override
    def terms(y: Array, known: Array, f: Array, extra: np.ndarray) -> Terms:
        alpha, ratios = extra[0], y * np.exp(-f)
        logs = alpha * (np.log(alpha) + np.log(ratios) - ratios)
        in_alpha = logs + alpha * (1 - special.psi(alpha))
        return logs - special.gammaln(alpha), alpha * (ratios - 1), in_alpha[None]

    @override
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        return extra[0] * np.exp(np.log(y) - f)

    @override
    def mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(f, -_LARGEST_LOG, _LARGEST_LOG))

    @override
    def law(self, known: Array, f: Array, extra: np.ndarray) -> Any:
        return stats.gamma(extra[0], scale=self.mean(known, f, extra) / extra[0])

    @override
    def latent_variance(self, mean: float, extra: np.ndarray) -> float:
        return float(special.polygamma(1, extra[0]))

    @override
    def in_pymc(self, pm: Any, known: Array, f: Array, extra: Array) -> tuple[Any, dict[str, Any]]:
        return pm.Gamma, {"alpha": extra[0], "beta": extra[0] * pm.math.exp(-f)}
