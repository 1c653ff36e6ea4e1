"""Events out of trials, whose probability varies from row to row about ``expit(f)``."""

from typing import Any, override

import numpy as np
from scipy import special, stats

from iprior_pymc.common.errors import InputError
from iprior_pymc.families.base import Terms, log_orders
from iprior_pymc.families.beta import PHI, observed_information, shapes, trigamma
from iprior_pymc.families.binomial import Binomial
from iprior_pymc.kernels import Array


class _Law(type(stats.betabinom)):  # type: ignore[misc]
    """SciPy's, whose own distribution function makes one Python call for each element."""

    def _cdf(self, y: np.ndarray, n: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        logs, total = special.betaln(a, b + n) - special.betaln(a, b), np.zeros(np.shape(y))
        for k in range(int(np.max(y)) + 1):
            total += np.exp(logs)
            left = np.maximum(n - k, 1)
            logs = np.where(
                k < y, logs + np.log((a + k) / (k + 1) * left / (b + (left - 1))), -np.inf
            )
        return total


_LAW = _Law(name="beta_binomial")


class BetaBinomial(Binomial):
    """The beta-binomial family. Two trials of one row have the correlation ``1 / (1 + phi)``."""

    is_orthogonal = False
    keys = ("phi",)
    groups = {**Binomial.groups, "phi": PHI}  # noqa: RUF012
    information_is_estimated, wider = True, None

    @override
    def centre(self, y: Array, trials: Array, offset: Array, counts: np.ndarray) -> float:
        if trials.max() == 1:
            raise InputError('With one trial in each row, use family="binomial", or give trials=.')
        return super().centre(y, trials, offset, counts)

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        (a, b), others = shapes(f, extra[0]), known[0] - y
        constant = log_orders(y, others) - _log_rise(extra[0], known[0])
        return _log_rise(a, y) + _log_rise(b, others) + constant

    @staticmethod
    @override
    def terms(y: Array, known: Array, f: Array, extra: np.ndarray) -> Terms:
        phi = extra[0]
        a, b = shapes(f, phi)
        up, in_a = _rise(a, y)
        down, in_b = _rise(b, known[0] - y)
        both, in_phi = _rise(phi, known[0])
        return (
            up + down - both,
            a * b / phi * (in_a - in_b),
            (a * in_a + b * in_b - phi * in_phi)[None],
        )

    @override
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        a, b = shapes(f, extra[0])
        bends = (trigamma(s) - trigamma(s + k) for s, k in ((a, y), (b, known[0] - y)))
        return observed_information(a, b, sum(bends), self.score(y, known, f, extra))

    @override
    def law(self, known: Array, f: Array, extra: np.ndarray) -> Any:
        return _LAW(np.asarray(known[0], dtype=np.int64), *shapes(f, extra[0]))

    @override
    def in_pymc(self, pm: Any, known: Array, f: Array, extra: Array) -> tuple[Any, dict[str, Any]]:
        a, b = (extra[0] * pm.math.sigmoid(sign * f) for sign in (1, -1))
        return pm.BetaBinomial, {"n": known[0].astype(int), "alpha": a, "beta": b}


def _log_rise(shape: Array, count: Array) -> np.ndarray:
    """Give the log of the rising factorial."""
    return special.gammaln(shape + count) - special.gammaln(shape)


def _rise(shape: Array, count: Array) -> tuple[np.ndarray, np.ndarray]:
    """Give the same, and its slope in the `shape`."""
    return _log_rise(shape, count), special.psi(shape + count) - special.psi(shape)
