"""The augmented predictive: a new input brings a weight of its own to each smooth term.

An I-prior's function is a sum of kernels centred on the training rows, so it is sure of itself
between and beyond them. Let a new row add a weight with m times the usual prior variance. With the
`OwnWeight` quantities, that weight's posterior variance is ``v = 1 / (1 / m + information)``, and

    the mean gains   gain * v * score,        the variance gains   gain ** 2 * v.

Here m counts the rows that are missing on the way to the nearest training input. A large m would
follow the last slope too far, so the mean takes m as no more than for a typical new row, and the
variance is the mean square error of that mean under the full m.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from iprior_pymc.design.neighbours import Neighbours, Position
from iprior_pymc.solvers.base import OwnWeight

# Brownian motion's I-prior is flat at the ends of the data, so there m is at least this many times
# the rows that the fit averages over. That fades as exp(-rate * rows from the end * leverage).
_END_ROWS, _END_RATE = 2.0, 6.0
_STRETCHES, _STRIDE = 16_381, 10_124  # a prime, and its golden section


class Augmentation(NamedTuple):
    """What one term's new weights add to f, as arrays of (points, rows)."""

    mean: np.ndarray
    gap_variance: np.ndarray
    end_variance: np.ndarray
    position: Position
    term: int

    @classmethod
    def of(
        cls,
        neighbours: Neighbours,
        position: Position,
        own: OwnWeight,
        sigmas: np.ndarray,
        row_weight: float,
        rows: float,
    ) -> "Augmentation":
        """Weigh the new weights, for training `rows` of mean precision weight `row_weight`."""
        gain, score = own.gain, own.score * row_weight
        leverage = np.maximum(own.information * row_weight, 1e-300)

        def posterior_variance(m: np.ndarray) -> np.ndarray:
            return m / (1 + m * leverage)

        def square_error(v: np.ndarray) -> np.ndarray:
            return gain**2 * (sigmas**2 * row_weight * v + ((v - capped) * score) ** 2)

        missing = np.minimum(position.missing_rows, rows)
        capped = posterior_variance(np.minimum(missing, neighbours.rows_each))
        near_end = np.exp(-_END_RATE * position.rows_beyond * leverage)
        averaged = np.clip(_END_ROWS * (1 / leverage - 1), 1e-9, rows)
        with_end = np.maximum(missing, near_end / (leverage * (1 - near_end) + 1 / averaged))
        in_gap = square_error(posterior_variance(missing))
        at_end = np.maximum(square_error(posterior_variance(with_end)) - in_gap, 0)
        return cls(gain * capped * score, in_gap, at_end, position, neighbours.term)

    def at(self, points: int | np.ndarray) -> "Augmentation":
        """Keep some points alone."""
        mean, in_gap, at_end = (each[np.atleast_1d(points)] for each in self[:3])
        return Augmentation(mean, in_gap, at_end, self.position, self.term)

    @property
    def variance(self) -> np.ndarray:
        """All that is added to the variance."""
        return self.gap_variance + self.end_variance

    def deviations(self, draws: int, seed: int = 0) -> np.ndarray:
        """Draw functions with mean 0 and this `variance`, as (draws, rows).

        There is one point, or one for each draw. Nearby rows share their random numbers. Each
        term has its own, so that terms may be drawn in separate calls and then added.
        """
        neighbours, shares, ends = self.position[2:]
        blended = np.einsum("rk,rkd->dr", shares, _normals(neighbours, draws, seed, self.term, 0))
        at_end = _normals(ends, draws, seed, self.term, 1).T
        return np.sqrt(self.gap_variance) * blended + np.sqrt(self.end_variance) * at_end


def _normals(keys: np.ndarray, draws: int, *seed: int) -> np.ndarray:
    """Draw standard normals along a new last axis, which depend on no key but their own.

    Each key reads its own stretch of one sequence, so separate calls agree on the rows they share.
    """
    sequence = np.random.default_rng(seed).standard_normal(_STRETCHES + draws)
    return sliding_window_view(sequence, draws)[keys % _STRETCHES * _STRIDE % _STRETCHES]
