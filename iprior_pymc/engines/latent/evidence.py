"""The methods ``ep`` and ``laplace``: the scales and other parameters that maximise the evidence.

The intercept is one more weight, and is integrated out.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count
from iprior_pymc.common.progress import progress
from iprior_pymc.design.terms import take
from iprior_pymc.engines.latent import approximation, laplace
from iprior_pymc.engines.latent.problem import Problem, State
from iprior_pymc.engines.latent.separation import refuse_separation
from iprior_pymc.engines.latent.sites import AnySites, Curvature, Sites
from iprior_pymc.engines.latent.space import Operator
from iprior_pymc.families.base import Family
from iprior_pymc.inference.ascent import Maximum, ValueAndGradient, ascend, curvature
from iprior_pymc.inference.output import results
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.parameters.hyperprior import Hyperprior

TOLERANCE = 3e-3  # of the sites, in posterior sds
GRADIENT_TOLERANCE = 0.02
_LIMITS = -30.0, 30.0
_OTHER_LENGTHS = (-1.5, 0.0), (1.0, 2.0)  # moves in the log lengthscale and the log amplitudes
_VARIANCE, _ROW_VARIANCE = 0.3, 5.0  # usual for a log scale, and for what one row says of one


@dataclass(frozen=True)
class Start:
    """Where a search begins: a position of the `Hyperprior`, sites, and an inverse curvature."""

    free: np.ndarray
    sites: AnySites
    inverse: np.ndarray | None = None


@contextmanager
def bounded() -> Iterator[None]:
    """Explain an ascent that went on until rounding hid the prior."""
    try:
        yield
    except np.linalg.LinAlgError:
        raise InputError(
            "The evidence has no maximum: the function can pass through every response, as when "
            "rows are exact repeats, or one value of a predictor is very far from the rest. "
            "Correct any such value, use a smoother kernel, or fix the noise with fixed=."
        ) from None


class Evidence:
    """The log evidence plus the log prior, as a function of a `Hyperprior`'s position.

    Each evaluation starts from the sites of the last, which is kept as `state`. Where the slope is
    steep it need not be known well, so the sweeps stop early there.
    """

    state: State

    def __init__(
        self, problem: Problem, start: Start | None, advance: Callable[[], object]
    ) -> None:
        self.problem, self.advance = problem, advance
        self.hyperprior = problem.hyperprior()
        self.path = [start or Start(self.hyperprior.start, approximation.first_sites(problem))]
        self.groups = np.array([group_of(key) for key in self.hyperprior.coordinates.keys], str)
        self._of_kernels = np.isin(self.groups, ["lambda", "tau", "lengthscale"])
        self._best = -np.inf, self.path[0]
        self.steepness, self._calls = np.inf if start is None or start.inverse is None else 0.0, 0

    def _guess(self, free: np.ndarray) -> AnySites:
        """Extrapolate the sites' logs along the last step."""
        last = self.path[-1]
        if np.array_equal(free, self._best[1].free):  # after steps that failed, and spoilt the last
            last = self._best[1]
        if isinstance(last.sites, Curvature):  # a Newton step needs no help, but the mode
            return last.sites.untilted
        if self._calls < 2 or not (step := last.free - self.path[0].free).any():
            return last.sites
        now, before = (
            np.array([each.sites.precisions, each.sites.shifts]) for each in self.path[::-1]
        )
        ratios = np.clip(np.abs(now) / (np.abs(before) + 1e-300), 0.1, 3)
        precisions, shifts = now * ratios ** np.clip(
            (free - last.free) @ step / (step @ step), -1, 1.5
        )
        return Sites(np.minimum(precisions, 1), shifts)

    def operator(self, free: np.ndarray) -> Operator:
        """Give the function at a position."""
        return self.problem.space.at(self.hyperprior.coordinates.logs(free), self.hyperprior.signs)

    def __call__(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the value and its gradient."""
        problem, operator = self.problem, self.operator(free)
        sites = self._guess(free)
        while True:
            tolerance = np.clip(0.01 * self.steepness, TOLERANCE, 1.0)
            self.state = approximation.approximate(
                problem, operator, sites, tolerance, self.advance
            )
            if problem.is_classical and not self.state.error < tolerance:  # each try is then long
                self._refuse_separation(free)
            value, gradient = self.hyperprior.logp(free)
            slope = approximation.gradient(problem, operator, self.state)
            gradient += self.hyperprior.pullback(free, slope)
            self.steepness, sites = float(np.linalg.norm(gradient)), self.state.sites
            if not max(0.04 * self.steepness, TOLERANCE) < self.state.error < tolerance:
                break
        self.path, self._calls = [self.path[-1], Start(free, sites)], self._calls + 1
        if (value := value + self.state.evidence) > self._best[0]:
            self._best = value, self.path[-1]
        return value, gradient

    @bounded()
    def maximise(self, max_iter: int = 100) -> Maximum:
        """Climb to the highest mode, and stay there."""
        first, tolerance = self.path[-1], GRADIENT_TOLERANCE / (1 + 4 * self.problem.is_classical)

        def climb(start: np.ndarray, inverse: np.ndarray, rival: float = -np.inf) -> Maximum:
            try:
                return ascend(
                    self,
                    start,
                    tolerance,
                    limits=_LIMITS,
                    inverse=inverse,
                    rival=rival,
                    max_iter=max_iter,
                )
            finally:
                self.path, self._calls, self.steepness = self.path[-1:], 0, np.inf

        best = found = climb(
            first.free, self._first_inverse() if first.inverse is None else first.inverse
        )
        for start in self._other_starts(first):
            # The other parameters hardly differ between modes.
            start = np.where(self._of_kernels, start, best.position)
            # Approximate features can fail at a lengthscale far shorter than their anchor.
            for each in (start, (start + best.position) / 2):
                with suppress(np.linalg.LinAlgError):
                    found = climb(each, best.inverse, best.value)
                    break
            else:
                found = climb(best.position, best.inverse)
            if found.value > best.value + GRADIENT_TOLERANCE:
                best = found
        if found is not best or self.state.error > TOLERANCE:
            self.steepness = 0.0
            self(best.position)
        self._refuse_separation(best.position)
        if isinstance(family := self.problem.link, Family):
            logs = self.hyperprior.coordinates.logs(best.position)
            family.require_sound(np.exp(logs[self.problem.parameters.extra]))
        return best

    def _first_inverse(self) -> np.ndarray:
        """Guess the variances. Every row informs a family's own parameters.

        An ascent that took its first scale from those would hardly move the others, and so
        believe them settled.
        """
        parameters, rows = self.problem.parameters, self.problem.frequencies.sum()
        is_own = np.isin(self.hyperprior.coordinates.keys, parameters.keys[parameters.extra])
        return np.diag(np.where(is_own, min(_ROW_VARIANCE / rows, _VARIANCE), _VARIANCE))

    def _other_starts(self, first: Start) -> Iterator[np.ndarray]:
        """Yield a start at a shorter and at a longer value of each lengthscale.

        A rough function of small amplitude and a smooth one of large amplitude are separate modes.
        """
        groups = self.groups
        for at in np.flatnonzero(groups == "lengthscale") if first.inverse is None else ():
            # The last mode may be far from the prior's centre, and another lie just beyond that.
            ends = sorted([first.free[at], self.hyperprior.start[at]])
            for end, (length, amplitude) in zip(ends, _OTHER_LENGTHS, strict=True):
                start = first.free + amplitude * (groups == "lambda")
                start[at] = end + length
                yield start

    def _refuse_separation(self, free: np.ndarray) -> None:
        gaps = int((self.groups == "gap").sum())
        refuse_separation(self.problem, self.operator(free), self.state, gaps)


def at_mode(problem: Problem, start: Start | None = None) -> tuple[Evidence, np.ndarray]:
    """Give an evidence and the position of its last call, near enough to the mode for a sampler."""
    with progress("Finding a start") as advance:
        evidence = Evidence(problem, start, advance)
        return evidence, evidence.maximise(max_iter=20).position


def standard_errors(
    function: ValueAndGradient, maximum: Maximum, hyperprior: Hyperprior
) -> np.ndarray:
    """Give the sd of each parameter's log (or Hurst index), from the curvature at the maximum."""
    steps = np.clip(0.2 * np.sqrt(np.diag(maximum.inverse)), 0.01, 0.1)
    precision = curvature(function, maximum.position, steps, maximum.gradient)
    curvatures, axes = np.linalg.eigh(precision)
    logs = np.eye(len(hyperprior.signs))
    slopes = (
        np.reshape(
            [hyperprior.pullback(maximum.position, each) for each in logs], (len(logs), len(axes))
        )
        @ axes
    )
    errors = np.sqrt(slopes**2 @ (1 / np.maximum(curvatures, 1e-4)))
    return np.where(errors < 5, errors, np.nan)  # wider, and the parameter is at an edge


def estimate(
    problem: Problem,
    start: Start | None = None,
    *,
    max_iter: int = 100,
    seed: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Fit a probit model by expectation propagation, or a GLM by Laplace's method.

    Parameters
    ----------
    problem : Problem
    start : Start, optional
    max_iter : int
        The most steps in the scales and kernel parameters.
    seed : int, optional
        Unused, since the method is deterministic.
    progressbar : bool

    Returns
    -------
    xarray.DataTree
        ``posterior`` holds the point estimate, ``approximation`` the sites and standard errors,
        and ``trace`` the log evidence plus log prior after each step.
    """
    require_count("max_iter", max_iter)
    method = "laplace" if isinstance(approximation.first_sites(problem), Curvature) else "ep"
    if problem.intercept.other:
        raise InputError(
            f"{method} needs a normal prior on the intercept. Use one, or fit by nuts."
        )
    with progress("Maximising the evidence", enabled=progressbar) as advance, bounded():
        evidence = Evidence(problem := problem.for_estimate, start, advance)
        maximum = evidence.maximise(max_iter)
        state, hyperprior = evidence.state, evidence.hyperprior
        errors = standard_errors(evidence, maximum, hyperprior)

    notes = [] if state.error < TOLERANCE else ["The sites were still moving."]
    notes += [] if maximum.reached else ["The evidence was still rising."]
    space, operator = problem.space, evidence.operator(maximum.position)
    if isinstance(state, laplace.Expansion):
        notes += laplace.doubts(problem.at(operator), state)
    weights = approximation.reported(problem, operator, state).mean
    values = hyperprior.values(maximum.position)
    intercept = problem.intercept.mean + problem.intercept.sd * weights[-1]
    point = (each[None, None] for each in (values, intercept, weights[:-1]))
    inputs = take(space.design.inputs, slice(0, 1))
    level = space.rows(inputs, 0 * operator.coefficients, operator.shape, problem.intercept.sd)
    found = problem.errors(state.gaussian.covariances(level)[0], errors).assign(
        precisions=(("site", "rival"), state.sites.precisions),
        shifts=(("site", "rival"), state.sites.shifts),
    )
    groups = {
        "posterior": problem.to_dataset(*point),
        "approximation": found,
        "trace": xr.Dataset({"evidence": ("step", maximum.trace)}),
    }
    return results(groups, method, not notes, notes, log_evidence=state.evidence)
