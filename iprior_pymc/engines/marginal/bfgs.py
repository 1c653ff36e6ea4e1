"""BFGS from many starts in step, so that each iteration is one call of a `StackedLikelihood`."""

from typing import NamedTuple

import numpy as np

from iprior_pymc.engines.marginal.likelihood import MIN_NOISE_DOF, SCANT_NOISE_DOF
from iprior_pymc.engines.marginal.stacked import StackedLikelihood
from iprior_pymc.inference.density import bfgs_update

MIN_LOG_NOISE = -9.0  # an ascent that takes sigma / sd(y) lower is running to interpolation
_MAX_ITERATIONS = 150
_MAX_STEP = 2.0
_GRACE = 8  # iterations before an ascent is judged against the best


class Maxima(NamedTuple):
    """The heights, free coordinates and signs at which ascents ended, one in each row."""

    value: np.ndarray
    free: np.ndarray
    signs: np.ndarray

    def take(self, rows: np.ndarray) -> "Maxima":
        """Select some."""
        return Maxima(*(each[rows] for each in self))

    def joined(self, other: "Maxima") -> "Maxima":
        """Append others."""
        return Maxima(*map(np.concatenate, zip(self, other, strict=True)))


@np.errstate(all="ignore")  # a step that overflows is not higher, and so is not taken
def maximise_together(
    likelihood: StackedLikelihood,
    free: np.ndarray,
    signs: np.ndarray,
    limits: np.ndarray,
    best: float,
) -> Maxima:
    """Give the interior maxima reached, giving up on ascents that will not come near the `best`."""
    free, count = np.clip(free, *limits), len(free)
    factors = likelihood.parameters.block_factors(signs)
    value, gradient, information, noise = likelihood(free, factors)
    inverses = np.eye(free.shape[1]) / information[:, None]
    reach, arrived = np.ones(count), np.zeros(count, dtype=bool)
    going = np.flatnonzero(np.isfinite(value))
    for iteration in range(_MAX_ITERATIONS):
        if not len(going):
            break
        step = np.matvec(inverses[going], gradient[going])
        step *= (reach[going] / np.maximum(np.abs(step).max(axis=1) / _MAX_STEP, 1))[:, None]
        trial = np.clip(free[going] + step, *limits)
        height, slope, _, new_noise = likelihood(trial, factors[going])
        slope[trial == np.where(slope < 0, *limits)] = 0
        up = height > value[going]
        reach[going] = np.where(up, 1, 0.3 * reach[going])
        moved, trial, slope = going[up], trial[up], slope[up]
        inverses[moved] = bfgs_update(inverses[moved], trial - free[moved], gradient[moved] - slope)
        free[moved], gradient[moved] = trial, slope
        value[moved], noise[moved] = height[up], new_noise[up]

        slope, (log_noise, noise_dof) = gradient[going], noise[going].T
        promise = np.vecdot(slope, np.matvec(inverses[going], slope))
        steepest, stuck = np.abs(slope).max(axis=1), reach[going] < 1e-3
        tolerance = np.where(noise_dof < SCANT_NOISE_DOF, 1e-3, 0.03)
        level = ((promise < 2e-3) & (steepest < tolerance)) | (stuck & (steepest < 10 * tolerance))
        runaway = (log_noise < MIN_LOG_NOISE) | (noise_dof < 0.3 * MIN_NOISE_DOF)
        arrived[going] = level & ~runaway & (noise_dof >= MIN_NOISE_DOF)
        best = value[arrived].max(initial=best)
        hopeless = value[going] + np.maximum(10 * promise, 3 * steepest) + 2 < best
        going = going[~(level | stuck | runaway | (hopeless & (iteration >= _GRACE)))]
    return Maxima(value, free, signs).take(arrived)
