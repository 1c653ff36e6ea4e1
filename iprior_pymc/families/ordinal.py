"""Ordered classes: ``P(y <= k) = F(cutpoint_k - f)``, with F the normal or logistic distribution.

The cutpoints sum to zero, since the intercept places them. So the parameters are the gaps between
them, one for each class but the first and the last.
"""

import math
from itertools import pairwise
from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special

from iprior_pymc.families.base import Family, amplitude_priors
from iprior_pymc.families.classes import Classes
from iprior_pymc.families.probit import log_phi
from iprior_pymc.kernels import Array, namespace
from iprior_pymc.parameters.definitions import Group

_LOGISTIC_SCALE = 1.7  # the logistic distribution is nearly a normal of this sd
_SPAN, _GAP_SD = 5.0, 1.25  # the classes share about this much of the probit scale; sd in logs
_OUTERMOST = 1e3  # past this, the first and last classes' missing cutpoints have no effect


class Ordinal(Family):
    """The cumulative family. A response is its class's position in `classes`."""

    links = ("probit", "logit")
    is_monotone = False

    def __init__(self, column: pd.Series, link: str, counts: np.ndarray) -> None:
        super().__init__(column, link, counts)
        self.classes, self._is_probit = Classes.ordered(column), link == "probit"
        self.unit = 1.0 if self._is_probit else _LOGISTIC_SCALE
        self.keys = tuple(f"gap[{key}]" for key in self.classes.keys[1:-1])
        gap = np.log(self.unit * _SPAN / len(self.classes.keys))
        self.groups = amplitude_priors(0.6) | {"gap": Group("inner_class", "log_gap", gap, _GAP_SD)}
        sums = np.tri(len(self.keys) + 1, len(self.keys), -1)
        self._from_gaps = sums - sums.mean(axis=0)
        self._padded = np.pad(self._from_gaps, ((1, 1), (0, 0)))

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
        return namespace(extra).tensordot(self._from_gaps, extra, 1)

    def _bounds(self, y: Array, f: Array, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the errors between which a row falls in class y."""
        y, count = np.asarray(y).astype(int), math.prod(extra.shape[1:])
        cuts = self._padded @ extra.reshape(len(extra), count)
        which = np.arange(count).reshape(extra.shape[1:])
        low, high = cuts[y, which] - f, cuts[y + 1, which] - f
        return (
            np.where(y == 0, np.minimum(high, 0) - _OUTERMOST, low),
            np.where(y == len(cuts) - 2, np.maximum(low, 0) + _OUTERMOST, high),
        )

    def _log_cdf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give log F and its derivative."""
        return log_phi(x) if self._is_probit else (special.log_expit(x), special.expit(-x))

    def _mass(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the log-probability between bounds, and the density at each over the probability."""
        flipped = low + high > 0  # the lower tail is the accurate one
        (near, near_slope), (far, far_slope) = (
            self._log_cdf(np.where(flipped, *pair)) for pair in ((-low, high), (-high, low))
        )
        share = -np.expm1(far - near)
        at_near, at_far = near_slope / share, far_slope * (1 - share) / share
        ends = np.where(flipped, [at_near, at_far], [at_far, at_near])
        return near + np.log(share), ends[0], ends[1]

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        return self._mass(*self._bounds(y, f, extra))[0]

    @override
    def score(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        _, at_low, at_high = self._mass(*self._bounds(y, f, extra))
        return at_low - at_high

    @override
    def extra_scores(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        return self.terms(y, known, f, extra)[2]

    @override
    def terms(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> tuple[Array, ...]:
        logs, at_low, at_high = self._mass(*self._bounds(y, f, extra))
        slopes, y = (self._padded * extra).T, y.astype(int)
        return logs, at_low - at_high, slopes[:, y + 1] * at_high - slopes[:, y] * at_low

    @override
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        bounds = self._bounds(y, f, extra)
        _, at_low, at_high = self._mass(*bounds)
        low, high = (each if self._is_probit else np.tanh(each / 2) for each in bounds)
        return np.maximum((at_low - at_high) ** 2 + high * at_high - low * at_low, 0)

    @override
    def mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """Give each class's probability, along a new last axis."""
        classes = range(len(self.classes.keys))
        return np.exp(np.stack([self.log_density(y, 1, f, extra) for y in classes], axis=-1))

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
