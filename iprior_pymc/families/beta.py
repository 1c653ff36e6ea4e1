"""Shares between 0 and 1, of mean ``mu = expit(f)`` and variance ``mu (1 - mu) / (1 + phi)``."""

from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special, stats

from iprior_pymc.data import table
from iprior_pymc.families.base import Family, Terms, amplitude_priors
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import Group

PHI = Group(None, 2.5, 2.0)  # from shares heaped at the ends to an sd of 0.02
_LARGEST_LOGIT = 100.0
_SOFTNESS = 0.2  # the width of the turn away from 0, as a share of a usual row's information


def shapes(f: Array, phi: Array) -> tuple[np.ndarray, np.ndarray]:
    """Give the two shapes of a beta distribution whose mean has the logit f."""
    odds = np.exp(np.minimum(np.maximum(f, -_LARGEST_LOGIT), _LARGEST_LOGIT))
    return phi * odds / (1 + odds), phi / (1 + odds)


def trigamma(x: Array) -> np.ndarray:
    """Give the slope of the digamma function, to 1e-11. SciPy's takes 25 times as long."""
    r = 1 / (x + 5)
    s = r * r
    series = r + s * (1 / 2 + r * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s / 14)))))
    return sum((1 / np.square(x + k) for k in range(5)), series)


def observed_information(a: Array, b: Array, bends: Array, score: Array) -> np.ndarray:
    """Give minus the slope of a `score`, from the `bends` in the shapes, kept smoothly above 0.

    The second term has mean 0, but without it groups' effects would bias the coefficients.
    """
    first = (a * b / (a + b)) ** 2 * bends
    whole = first + (a - b) / (a + b) * score
    return (whole + np.hypot(whole, _SOFTNESS * first)) / (1 + np.hypot(1, _SOFTNESS))


class Beta(Family):
    """The beta family, with the precision ``phi`` of R's betareg and glmmTMB."""

    links = ("logit",)
    is_orthogonal = False
    keys = ("phi",)
    groups = {**amplitude_priors(0.6), "phi": PHI}  # noqa: RUF012
    information_is_estimated = True
    is_discrete, support = False, (0.0, 1.0)

    @override
    def read(self, column: pd.Series, trials: np.ndarray) -> np.ndarray:
        y = table.numbers(column)
        for cause, bad, advice in (
            ("a value outside 0 to 1", (y < 0) | (y > 1), "Divide a percentage by 100."),
            ("a zero", y == 0, 'To model the zeros too, give zeros="1".'),
            ("a share of 1", y == 1, 'Model 1 less the share with zeros="1", or give the counts.'),
        ):
            table.refuse_rows(column, bad, cause, advice)
        return y

    @override
    def centre(self, y: Array, trials: Array, offset: Array, counts: np.ndarray) -> float:
        return float(special.logit(counts @ y / counts.sum()) - counts @ offset / counts.sum())

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        a, b = shapes(f, extra[0])
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)

    @staticmethod
    @override
    def terms(y: Array, known: Array, f: Array, extra: np.ndarray) -> Terms:
        phi, up, down = extra[0], np.log(y), np.log1p(-y)
        a, b = shapes(f, phi)
        logs = a * up + b * down + special.gammaln(phi) - special.gammaln(a) - special.gammaln(b)
        in_a, in_b = up - special.psi(a), down - special.psi(b)
        return (
            logs,
            a * b / phi * (in_a - in_b),
            (a * in_a + b * in_b + phi * special.psi(phi))[None],
        )

    @override
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        a, b = shapes(f, extra[0])
        return observed_information(a, b, trigamma(a) + trigamma(b), self.score(y, known, f, extra))

    @override
    def mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return special.expit(f)

    @override
    def law(self, known: Array, f: Array, extra: np.ndarray) -> Any:
        return stats.beta(*shapes(f, extra[0]))

    @override
    def latent_variance(self, mean: float, extra: np.ndarray) -> float:
        return float(trigamma(extra[0] * np.array([mean, 1 - mean])).sum())

    @override
    def in_pymc(self, pm: Any, known: Array, f: Array, extra: Array) -> tuple[Any, dict[str, Any]]:
        a, b = (extra[0] * pm.math.sigmoid(sign * f) for sign in (1, -1))
        return pm.Beta, {"alpha": a, "beta": b}
