"""Maximising a function of a few unit-free parameters, each value of which costs a whole fit.

SciPy's line searches need values that are exact to rounding and steps of any length. These
functions have the error of an inner iteration, which is cheap only after a short step.
"""

from dataclasses import dataclass

import numpy as np

from iprior_pymc.engines.latent.hyperprior import Hyperprior
from iprior_pymc.inference.density import ValueAndGradient, bfgs_update

_REACH = 1.5


@dataclass(frozen=True)
class Maximum:
    """The end of a search, with its guess at the inverse curvature and each step's value."""

    position: np.ndarray
    gradient: np.ndarray
    inverse: np.ndarray
    trace: list[float]
    reached: bool


def ascend(
    function: ValueAndGradient,
    start: np.ndarray,
    tolerance: float,
    max_iter: int,
    inverse: np.ndarray | None = None,
) -> Maximum:
    """Climb by BFGS with short steps, never downhill. The last call is at the maximum.

    The maximum is reached when the gradient is within `tolerance`, in absolute terms or in the
    standard deviations that the curvature implies. `inverse` is that of an earlier maximum.
    """
    position, (value, gradient) = start, function(start)
    trace, guessed = [value], inverse is None
    inverse = np.eye(len(start)) if inverse is None else inverse.copy()
    reached = bool(np.linalg.norm(gradient) < tolerance)
    while not reached and len(trace) <= max_iter:
        step = inverse @ gradient
        step *= min(1.0, _REACH / np.abs(step).max())
        for _ in range(8):
            try:
                trial, slope = function(position + step)
            except np.linalg.LinAlgError:  # scales so large that the prior is lost in rounding
                trial = -np.inf
            if trial >= value:
                break
            promised = gradient @ step
            step *= max(0.1, 0.5 * promised / (promised + value - trial))
        else:  # what is left to gain is less than the error of the values
            function(position)
            return Maximum(
                position, gradient, inverse, trace, bool(gradient @ inverse @ gradient < 1e-2)
            )
        change = gradient - slope
        curvature = step @ change
        if curvature > 0 and guessed and len(trace) == 1:
            inverse *= curvature / (change @ change)
        inverse = bfgs_update(inverse, step, change)
        position, value, gradient = position + step, trial, slope
        trace.append(value)
        size, in_sds = np.linalg.norm(gradient), np.sqrt(abs(gradient @ inverse @ gradient))
        reached = bool(size < tolerance or (size < 50 * tolerance and in_sds < tolerance))
    return Maximum(position, gradient, inverse, trace, reached)


def curvature(
    function: ValueAndGradient, position: np.ndarray, gradient: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Give minus the Hessian, by forward differences of the `gradient`."""
    rows = [gradient - function(position + nudge)[1] for nudge in np.diag(steps)]
    precision = np.reshape(rows, (len(steps), len(steps))) / steps[:, None]
    return (precision + precision.T) / 2


def standard_errors(
    function: ValueAndGradient, maximum: Maximum, hyperprior: Hyperprior
) -> np.ndarray:
    """Give the sd of each parameter's log (or Hurst index), from the curvature at the maximum."""
    sizes = np.clip(0.2 * np.sqrt(np.diag(maximum.inverse)), 0.01, 0.1)
    curvatures, axes = np.linalg.eigh(
        curvature(function, maximum.position, maximum.gradient, sizes)
    )
    logs = np.eye(len(hyperprior.signs))
    slopes = np.array([hyperprior.pullback(maximum.position, each) for each in logs]) @ axes
    errors = np.sqrt(slopes**2 @ (1 / np.maximum(curvatures, 1e-4)))
    return np.where(errors < 5, errors, np.nan)  # wider, and the parameter is at an edge
