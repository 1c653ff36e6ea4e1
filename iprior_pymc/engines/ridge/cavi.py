"""Coordinate ascent variational inference for q(b) = prod N(mean_k, s_k^2).

With ``A = Z'Z + I / sigma_b^2``, the best variances are ``s_k^2 = sigma^2 / A_kk`` whatever the
means. The ELBO is then a constant less ``misfit(mean) / (2 sigma^2)``, where the misfit is the
penalised sum of squares, and coordinate k is best moved by ``gradient_k / A_kk``, where
``gradient = Z'y - A mean``.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dnrm2 as norm

from iprior_pymc.common.options import require_choice, require_count, require_probability
from iprior_pymc.common.progress import progress
from iprior_pymc.engines.ridge.system import System

# Up to this many columns, forming Z'Z costs less than the passes over X that it saves.
_FEW_COLUMNS = 1000
_REMEMBERED_VALUES = 10_000_000  # twice over, which is 160 MB
_FIRST_MEMORY = 32  # directions; well-conditioned columns need no more


class Step(NamedTuple):
    """The means after a step, the gradient there, and how far the step lowered the misfit."""

    mean: np.ndarray
    gradient: np.ndarray
    fall: float


class Ascent(NamedTuple):
    """The outcome of `ascend`. Its `distance` from the solution is relative, and an upper bound."""

    mean: np.ndarray
    sigma: float
    elbo: np.ndarray
    distance: float
    converged: bool


class Precision:
    """The matrix A, applied in O(p^2) with `use_gram` and otherwise in O(np)."""

    def __init__(self, system: System, sigma_b: float, use_gram: bool) -> None:
        self.system, self.use_gram, self.penalty = system, use_gram, sigma_b**-2
        self.diagonal = system.squares + self.penalty

    def __matmul__(self, b: np.ndarray) -> np.ndarray:
        product = self.system.gram.dot(b) if self.use_gram else self.system.gram_times(b)
        return product + self.penalty * b

    def gradient(self, mean: np.ndarray) -> np.ndarray:
        """Give ``Z'y - A mean``."""
        return self.system.moments - self @ mean

    def gradient_from_rows(self, mean: np.ndarray) -> np.ndarray:
        """Give the same from the residuals, which keep the digits that forming Z'Z loses."""
        system = self.system
        return system.transpose_times(system.y - system.times(mean)) - self.penalty * mean


def plain_steps(A: Precision) -> Iterator[Step]:
    """Update one coordinate at a time; a step is a sweep over them all."""
    from iprior_pymc.engines.ridge.sweeps import sweep_columns, sweep_gram

    system = A.system
    mean, residuals = np.zeros(system.p), system.y.copy()
    while True:
        if A.use_gram:
            fall = sweep_gram(system.gram, system.moments, A.diagonal, mean)
        else:
            fall = sweep_columns(system.X, system.scales, residuals, A.diagonal, mean)
        yield Step(mean, A.gradient(mean), fall)


def accelerated_steps(A: Precision) -> Iterator[Step]:
    """Take all the coordinates' updates at once, made conjugate to the earlier steps.

    In exact arithmetic, conjugacy to the last step gives it to them all. Rounding spoils that on
    ill-conditioned columns such as spectra, so each step is made conjugate to every one that is
    remembered. When no new direction is left, the memory is cleared and the gradient renewed.
    """
    system = A.system
    most = max(min(system.p, _REMEMBERED_VALUES // system.p), 2)
    step, count = Step(np.zeros(system.p), system.moments, 0.0), 0
    # The remembered directions d, scaled so that d'A d is 1, and each A d.
    memory = np.empty((2, min(most, _FIRST_MEMORY), system.p))
    while True:
        direction = step.gradient / A.diagonal
        before = direction.dot(step.gradient)
        directions, images = memory[:, :count]
        direction -= images.dot(direction).dot(directions)
        image = A @ direction
        slope, curvature = direction.dot(step.gradient), direction.dot(image)
        if count and not (curvature > 0 and abs(slope - before) < before / 2):
            step, count = Step(step.mean, A.gradient_from_rows(step.mean), 0.0), 0
            continue
        # The highest ELBO along the direction, which is therefore never lower.
        length = slope / curvature if curvature > 0 else 0.0
        step = Step(step.mean + length * direction, step.gradient - length * image, length * slope)
        yield step
        if count == most:
            memory[:, 0], count = memory[:, count - 1], 1  # ordinary conjugate gradients go on
        elif count == memory.shape[1]:
            memory = np.concatenate([memory, memory[:, : most - count]], axis=1)
        if curvature > 0:
            memory[:, count] = direction, image
            memory[:, count] /= np.sqrt(curvature)
            count += 1


def ascend(
    system: System,
    sigma_b: float,
    sigma: float | None,
    solution: Callable[[], np.ndarray],
    has_gram: bool,
    *,
    accelerate: bool = True,
    max_iter: int = 10_000,
    tol: float = 1e-8,
    seed: int | None = None,
    progressbar: bool = True,
) -> Ascent:
    """Climb the ELBO until the means are within `tol` of its maximum.

    Parameters
    ----------
    system : System
    sigma_b : float
    sigma : float or None
        None to estimate it.
    solution : callable
        Gives the maximum by a factorisation. It is called only if the bound on the distance falls
        slowly, and then only to measure that distance.
    has_gram : bool
        Whether ``system.gram`` is already paid for.
    accelerate, max_iter, tol, seed, progressbar
        As in `Ridge.fit`. Nothing here is random.

    Returns
    -------
    Ascent
    """
    require_choice("accelerate", accelerate, (True, False))
    require_count("max_iter", max_iter)
    require_probability("tol", tol)
    use_gram = not system.wide and (has_gram or not accelerate or system.p <= _FEW_COLUMNS)
    A = Precision(system, sigma_b, use_gram)
    # The number of steps that are worth taking to avoid a factorisation.
    budget = 200 if use_gram else max(100, min(system.n, system.p) // 40)
    weights = np.sqrt(A.diagonal / A.diagonal.max())

    def relative(error: float, mean: np.ndarray) -> float:
        return error / max(norm(weights * mean), 1e-300)

    def bound(mean: np.ndarray, gradient: np.ndarray) -> float:
        """Bound the error, inv(A) gradient: no eigenvalue of A is below the penalty."""
        return relative(norm(gradient) / A.penalty, mean)

    falls: list[float] = []
    slow, first = False, 0.0
    steps = accelerated_steps(A) if accelerate else plain_steps(A)
    with progress("CAVI", enabled=progressbar) as advance:
        for count, step in zip(range(1, max_iter + 1), steps, strict=False):
            falls.append(step.fall)
            mean = step.mean
            advance()
            if not slow:
                distance = bound(mean, step.gradient)
                first = first or distance
                if distance <= tol:  # A gradient that is updated drifts, so confirm it afresh.
                    distance = bound(mean, A.gradient(mean))
                    slow = distance > tol
                else:
                    on_schedule = first * (tol / first) ** (count / budget - 0.2)
                    slow = distance > on_schedule and count > 0.2 * budget
            if slow or (count == max_iter and distance > tol):
                error = solution() - mean
                distance = relative(norm(weights * error), solution())
            if distance <= tol:
                break

    misfit = system.misfit(mean, sigma_b)
    sigma = sigma or system.best_sigma(misfit)
    # The ELBO is the evidence's formula with the diagonal of A in place of A.
    last = system.log_evidence(misfit, np.log1p(sigma_b**2 * system.squares).sum(), sigma)
    to_come = np.append(np.cumsum(falls[:0:-1])[::-1], 0.0)
    return Ascent(mean, sigma, last - to_come / (2 * sigma**2), distance, distance <= tol)
