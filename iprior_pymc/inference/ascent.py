"""The one ascent to a local maximum, and the curvature there.

SciPy's line searches need values that are exact to rounding, and take steps of any length. Here a
value may have the error of an inner iteration, and a long step may overflow.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

type ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]

_REACH = 2.0  # of one step in any coordinate, which is a log or a logit
_SHORTENINGS = 10
_GRACE = 4  # steps before an ascent is judged against a rival


class Maximum(NamedTuple):
    """The end of an ascent, with its guess at the inverse curvature and each step's value."""

    position: np.ndarray
    gradient: np.ndarray
    inverse: np.ndarray
    trace: list[float]
    reached: bool

    @property
    def value(self) -> float:
        """The function's last value."""
        return self.trace[-1]


def ascend(
    function: ValueAndGradient,
    start: np.ndarray,
    tolerance: float,
    widths: Callable[[np.ndarray], np.ndarray] | None = None,
    limits: Any = (-np.inf, np.inf),
    *,
    inverse: np.ndarray | None = None,
    rival: float = -np.inf,
    max_iter: int = 500,
) -> Maximum:
    """Climb by BFGS with short steps, never downhill. The last call is at the maximum.

    Parameters
    ----------
    function : callable
    start : ndarray
    tolerance : float
        On the gradient, in standard errors.
    widths : callable, optional
        Guesses those standard errors, at the position of the last call. Without it they are taken
        from the curvature that the ascent learns.
    limits : pair of array_like
    inverse : ndarray, optional
        The inverse curvature of an earlier maximum.
    rival : float
        The ascent gives up once it is clear that it will not come near this value.
    max_iter : int
    """
    position = np.clip(start, *limits)
    (value, gradient), is_guessed = function(position), inverse is None and widths is None
    trace, is_fresh = [value], True

    def guess() -> np.ndarray:
        return np.diag(widths(position) ** 2) if widths else np.eye(len(position))

    inverse = guess() if inverse is None else inverse
    while True:
        is_free = position != np.where(gradient < 0, *limits)
        slope = gradient * is_free
        step = (inverse @ slope) * is_free
        promise, steepest = abs(slope @ step), np.abs(slope).max(initial=0)
        if widths:
            reached = np.abs(slope * widths(position)).max(initial=0) < tolerance
        else:
            reached = steepest < tolerance or (steepest < 50 * tolerance and promise < tolerance**2)
        is_hopeless = (
            len(trace) > _GRACE and value + 10 * promise + 2 + min(3 * steepest, 10) < rival
        )
        if reached or is_hopeless or len(trace) > max_iter or not np.isfinite(value + steepest):
            return Maximum(position, gradient, inverse, trace, bool(reached and np.isfinite(value)))
        step *= min(1.0, _REACH / np.abs(step).max())
        for _ in range(_SHORTENINGS):
            trial, height = np.clip(position + step, *limits), -np.inf
            with suppress(np.linalg.LinAlgError):  # scales so large that rounding hides the prior
                height, there = function(trial)
            if height > value:
                break
            rise = abs(slope @ step)
            step *= (
                max(0.1, 0.5 * rise / (rise + (value - height) + 1e-300))
                if np.isfinite(height)
                else 0.1
            )
        else:  # what is left to gain may be less than the error of the values
            lucky, (value, gradient) = value, function(position)
            if value < lucky - tolerance**2:  # that error had made the last value too high
                trace.append(value)
                continue
            if is_fresh or promise < tolerance**2:
                return Maximum(position, gradient, inverse, trace, bool(promise < 1e-2))
            inverse, is_fresh = guess(), True
            continue
        step, change = trial - position, (gradient - there) * is_free
        if is_guessed and len(trace) == 1 and step @ change > 0:
            inverse = inverse * (step @ change) / (change @ change)
        inverse, is_fresh = _updated(inverse, step, change), False
        position, value, gradient = trial, height, there
        trace.append(value)


def _updated(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Apply BFGS's update, or stretch along a step that found no curvature."""
    if not (bend := step @ change) > 1e-14 * (step @ step):
        return inverse + 2 * np.outer(step, step) / (step @ np.linalg.lstsq(inverse, step)[0])
    keep = np.eye(len(step)) - np.outer(step, change) / bend
    return keep @ inverse @ keep.T + np.outer(step, step) / bend


def curvature(
    function: ValueAndGradient,
    position: np.ndarray,
    steps: np.ndarray | float = 1e-4,
    gradient: np.ndarray | None = None,
) -> np.ndarray:
    """Give minus the Hessian, by differences: central, or forward from a known `gradient`."""
    nudges = np.eye(len(position)) * steps
    rows = [
        (function(position - each)[1] - function(position + each)[1]) / 2
        if gradient is None
        else gradient - function(position + each)[1]
        for each in nudges
    ]
    precision = np.reshape(rows, nudges.shape) / nudges.diagonal()[:, None]
    return (precision + precision.T) / 2
