"""A normal approximation to the posterior of a few parameters, and averages under it."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

# The three-point Gauss-Hermite rule: the mode, and so many sds to each side with this weight.
REACH, SIDE_WEIGHT = np.sqrt(3), 1 / 6
_FALL = REACH**2 / 2
# A log scale whose sd is below this adds under a few percent to any variance of f.
_KNOWN_SD = 0.15


class Normal(NamedTuple):
    """A mode, and the symmetric root of the covariance there."""

    mode: np.ndarray
    root: np.ndarray

    @classmethod
    def at(cls, mode: np.ndarray, precision: np.ndarray, widest: float) -> "Normal":
        """Invert a precision matrix, giving no direction an sd beyond `widest`."""
        curvatures, axes = np.linalg.eigh(precision)
        return cls(mode, axes / np.sqrt(np.maximum(curvatures, widest**-2)) @ axes.T)

    def sides(self, uncertain_among: np.ndarray | None = None) -> np.ndarray:
        """Give the rule's points in pairs, as rows: for every axis, or for the uncertain marked."""
        steps = self.root
        if uncertain_among is not None:
            steps = steps[uncertain_among & (np.linalg.norm(steps, axis=1) > _KNOWN_SD)]
        pairs = np.stack([steps, -steps], axis=1)
        return self.mode + REACH * pairs.reshape(2 * len(steps), len(self.mode))


def split_normal_sides(sides: np.ndarray, mode: np.ndarray, falls: np.ndarray) -> np.ndarray:
    """Shorten each side at which the log density `falls` further than the normal's does.

    The posterior of a clear effect's log scale is flat above its mode and steep below, so the
    normal's lower side would be a scale that the data rule out. This is a split normal's point.
    """
    shares = np.sqrt(_FALL / np.maximum(falls, _FALL))
    return mode + shares[:, None] * (sides - mode)


def left_out(at_mode: np.ndarray, at_sides: np.ndarray) -> np.ndarray:
    """Integrate the parameters out of each row's log-density given the other rows.

    That density is the posterior's harmonic mean, taken here along one axis at a time. `at_sides`
    has a row for each of `Normal.sides`.
    """
    pairs = at_mode - at_sides.reshape(len(at_sides) // 2, 2, len(at_mode))
    sides = logsumexp(pairs, axis=1) + np.log(SIDE_WEIGHT)
    return at_mode - np.logaddexp(np.log1p(-2 * SIDE_WEIGHT), sides).sum(axis=0)
