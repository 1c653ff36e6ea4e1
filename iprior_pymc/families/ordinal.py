"""Ordered classes: ``P(y <= k) = F(cutpoint_k - f)``, with F the normal or logistic distribution.

The cutpoints sum to zero, since the intercept places them. So the parameters are the gaps between
them, one for each class but the first and the last.
"""

import math
from functools import partial
from itertools import pairwise
from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special

from iprior_pymc.families.base import Family, Terms, amplitude_priors
from iprior_pymc.families.classes import Classes
from iprior_pymc.families.probit import log_phi
from iprior_pymc.kernels import Array, namespace
from iprior_pymc.parameters.definitions import Group

_LOGISTIC_SCALE = 1.7  # the logistic distribution is nearly a normal of this sd
_SPAN, _GAP_SD = 5.0, 1.25  # the classes share about this much of the probit scale; sd in logs
_OUTERMOST = 1e3  # past this, the first and last classes' missing cutpoints have no effect


def _from_gaps(count: int) -> np.ndarray:
    """Give the matrix from gaps to cutpoints, with an idle one at each end."""
    gaps = np.arange(count)
    return (np.arange(count + 3)[:, None] > gaps + 1) - (count - gaps) / (count + 1)


def _opened(low: Array, high: Array, y: Array, gaps: int) -> tuple[np.ndarray, np.ndarray]:
    """Take the bounds off the outer sides of the first and last classes."""
    return (
        np.where(y == 0, np.minimum(high, 0) - _OUTERMOST, low),
        np.where(y == gaps + 1, np.maximum(low, 0) + _OUTERMOST, high),
    )


def _log_cdf(is_probit: bool, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give log F and its derivative."""
    return log_phi(x) if is_probit else (special.log_expit(x), special.expit(-x))


def _mass(is_probit: bool, low: np.ndarray, high: np.ndarray) -> Terms:
    """Give the log of the mass between two errors, and the density at each over that mass."""
    flipped = low + high > 0  # the lower tail keeps its digits
    near, near_slope = _log_cdf(is_probit, np.minimum(-low, high))
    far, far_slope = _log_cdf(is_probit, np.minimum(-high, low))
    share = -np.expm1(far - near)
    at_near, at_far = near_slope / share, far_slope * (1 - share) / share
    return (
        near + np.log(share),
        np.where(flipped, at_near, at_far),
        np.where(flipped, at_far, at_near),
    )


def _terms(is_probit: bool, y: Array, known: Array, f: Array, extra: np.ndarray) -> Terms:
    slopes, at = _from_gaps(len(extra)) * extra, y.astype(np.int64)
    cuts = slopes.sum(axis=1)
    low, high = _opened(cuts[at] - f, cuts[at + 1] - f, at, len(extra))
    logs, at_low, at_high = _mass(is_probit, low, high)
    return logs, at_low - at_high, slopes[at + 1].T * at_high - slopes[at].T * at_low


class Ordinal(Family):
    """The cumulative family. A response is its class's position in `classes`."""

    links = ("probit", "logit")
    is_monotone = is_orthogonal = False

    def __init__(self, column: pd.Series, link: str, counts: np.ndarray) -> None:
        super().__init__(column, link, counts)
        self.classes, self._is_probit = Classes.ordered(column), link == "probit"
        self.unit = 1.0 if self._is_probit else _LOGISTIC_SCALE
        self.keys = tuple(f"gap[{key}]" for key in self.classes.keys[1:-1])
        gap = np.log(self.unit * _SPAN / len(self.classes.keys))
        self.groups = amplitude_priors(0.6, True) | {"gap": Group("inner_class", gap, _GAP_SD)}

    @override
    def read(self, column: pd.Series, trials: np.ndarray) -> np.ndarray:
        return self.classes.count(column).argmax(axis=1).astype(float)

    @override
    def centre(self, y: Array, trials: Array, offset: Array, counts: np.ndarray) -> float:
        totals = np.bincount(y.astype(int), counts, len(self.classes.keys)).clip(0.5)
        below = np.cumsum(totals)[:-1] / totals.sum()
        return float(-self.unit * special.ndtri(below).mean() - np.average(offset, weights=counts))

    @override
    def response_is_count(self, known: np.ndarray) -> bool:
        return False

    def cutpoints(self, extra: Array) -> Array:
        """Give the cutpoints along the first axis, for arrays or tensors."""
        return namespace(extra).tensordot(_from_gaps(len(self.keys))[1:-1], extra, 1)

    def _bounds(self, y: Array, f: Array, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the errors between which a row falls in class y."""
        y, count = np.asarray(y).astype(int), math.prod(extra.shape[1:])
        cuts = _from_gaps(len(extra)) @ extra.reshape(len(extra), count)
        which = np.arange(count).reshape(extra.shape[1:])
        return _opened(cuts[y, which] - f, cuts[y + 1, which] - f, y, len(extra))

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        return _mass(self._is_probit, *self._bounds(y, f, extra))[0]

    @property
    @override
    def terms(self) -> partial[Terms]:  # type: ignore[override]
        return partial(_terms, self._is_probit)

    @override
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        bounds = self._bounds(y, f, extra)
        _, at_low, at_high = _mass(self._is_probit, *bounds)
        low, high = (each if self._is_probit else np.tanh(each / 2) for each in bounds)
        return np.maximum((at_low - at_high) ** 2 + high * at_high - low * at_low, 0)

    @override
    def mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """Give each class's probability, along a new last axis."""
        errors = np.array([cut - f for cut in self.cutpoints(extra)])
        # The smaller tail keeps its digits, and the step restores the 1 that it leaves out.
        tails = (special.ndtr if self._is_probit else special.expit)(-np.abs(errors))
        below = np.diff(np.where(errors > 0, -tails, tails), axis=0, prepend=0, append=0)
        below += np.diff(errors > 0, axis=0, prepend=False, append=True)
        return np.moveaxis(below, 0, -1)

    @override
    def response_mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return self.law(known, f, extra).mean()

    @override
    def law(self, known: Array, f: Array, extra: np.ndarray) -> "_Positions":
        return _Positions(self.mean(known, f, extra))

    @override
    def latent_variance(self, mean: float, extra: np.ndarray) -> float:
        return 1.0 if self._is_probit else np.pi**2 / 3

    @override
    def in_pymc(self, pm: Any, known: Array, f: Array, extra: Array) -> tuple[Any, dict[str, Any]]:
        kind = pm.OrderedProbit if self._is_probit else pm.OrderedLogistic
        return kind, {"eta": f, "cutpoints": self.cutpoints(extra), "compute_p": False}

    @override
    def derived(self, extra: np.ndarray) -> dict[str, tuple[str, list[str], Array]]:
        keys = self.classes.keys
        labels = [f"{below}|{above}" for below, above in pairwise(keys)]
        return {"cutpoint": ("boundary", labels, self.cutpoints(extra))}


class _Positions:
    """The distribution of a position along the last axis of `probabilities`."""

    def __init__(self, probabilities: np.ndarray) -> None:
        self.probabilities, self.positions = probabilities, np.arange(probabilities.shape[-1])

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.vecdot(self.probabilities, self.positions <= y[..., None])

    def pmf(self, y: np.ndarray) -> np.ndarray:
        return np.vecdot(self.probabilities, self.positions == y[..., None])

    def sf(self, y: np.ndarray) -> np.ndarray:
        return np.vecdot(self.probabilities, self.positions > y[..., None])

    def mean(self) -> np.ndarray:
        return self.probabilities @ self.positions

    def var(self) -> np.ndarray:
        return self.probabilities @ self.positions**2 - self.mean() ** 2

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        below = self.probabilities[..., :-1].cumsum(axis=-1)
        return (random_state.random(size)[..., None] > below).sum(axis=-1)
