"""A normal approximation to the posterior of a few parameters, and averages under it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

# The three-point Gauss-Hermite rule: the mode, and so many sds to each side with this weight.
REACH, SIDE_WEIGHT = np.sqrt(3), 1 / 6
_FALL = REACH**2 / 2
# A log scale whose sd is below this adds under a few percent to any variance of f.
_KNOWN_SD = 0.15
_TAILS = 6  # the degrees of freedom of a proposal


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


def log_integral(logp: Callable[[np.ndarray], float], normal: Normal, count: int) -> float:
    """Integrate a density by importance sampling at so many evenly spread points.

    Half come from Student's t about the mode, and half from one with the moments that those give,
    since the posterior of a log scale can have a long shelf to one side.
    """
    from scipy import stats

    if not (size := len(normal.mode)):
        return logp(normal.mode)
    cube = stats.qmc.Sobol(size + 1, seed=0).random(count // 4)
    steps = ndtri(cube[:, 1:]) / np.sqrt(stats.chi2.ppf(cube[:, :1], _TAILS) / _TAILS)
    centre, spread, proposals = normal.mode, normal.root @ normal.root, []
    points, heights = np.empty((0, size)), np.empty(0)
    for _ in range(2):
        proposals.append(stats.multivariate_t(centre, spread, _TAILS, allow_singular=True))
        more = centre + np.vstack([steps, -steps]) @ np.linalg.cholesky(spread).T
        points, heights = np.vstack([points, more]), np.r_[heights, [*map(logp, more)]]
        mixture = logsumexp(
            [each.logpdf(points) for each in proposals], axis=0, b=1 / len(proposals)
        )
        weights = softmax(logs := np.nan_to_num(heights, nan=-np.inf) - mixture)
        centre = weights @ points
        spread = 0.3 * spread + 0.7 * (points - centre).T * weights @ (points - centre)
        steps = steps[::-1] @ np.roll(np.eye(size), 1, axis=0)
    return float(logsumexp(logs, b=1 / len(logs)))
