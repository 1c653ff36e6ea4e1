"""The methods ``ep`` and ``laplace``: the scales and other parameters that maximise the evidence.

The intercept is one more weight, and is integrated out.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count
from iprior_pymc.common.progress import progress
from iprior_pymc.design.terms import take
from iprior_pymc.engines.latent import approximation, laplace, search
from iprior_pymc.engines.latent.hyperprior import Hyperprior
from iprior_pymc.engines.latent.problem import Problem, State
from iprior_pymc.engines.latent.sites import AnySites, Curvature, Sites
from iprior_pymc.inference.output import results

TOLERANCE = 3e-3  # of the sites, in posterior sds
GRADIENT_TOLERANCE = 0.02


@dataclass(frozen=True)
class Start:
    """Where a search begins: a position of the `Hyperprior`, sites, and an inverse curvature."""

    free: np.ndarray
    sites: AnySites
    inverse: np.ndarray | None = None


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
        self.hyperprior = Hyperprior(problem.space, problem.priors)
        self.path = [start or Start(self.hyperprior.start, approximation.first_sites(problem))]
        self.steepness, self._calls = np.inf if start is None or start.inverse is None else 0.0, 0

    def _guess(self, free: np.ndarray) -> AnySites:
        """Extrapolate the sites' logs along the last step."""
        last = self.path[-1]
        if isinstance(last.sites, Curvature):  # a Newton step needs no help, but the mode
            return Curvature(last.sites.precisions, last.sites.shifts - last.sites.tilts)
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

    def __call__(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the value and its gradient."""
        problem, operator = self.problem, self.hyperprior.operator(free)
        sites = self._guess(free)
        while True:
            tolerance = np.clip(0.01 * self.steepness, TOLERANCE, 1.0)
            self.state = approximation.approximate(
                problem, operator, sites, tolerance, self.advance
            )
            value, gradient = self.hyperprior.logp(free)
            slope = approximation.gradient(problem, operator, self.state)
            gradient += self.hyperprior.pullback(free, slope)
            self.steepness, sites = float(np.linalg.norm(gradient)), self.state.sites
            if not max(0.04 * self.steepness, TOLERANCE) < self.state.error < tolerance:
                break
        self.path, self._calls = [self.path[-1], Start(free, sites)], self._calls + 1
        return value + self.state.evidence, gradient

    def maximise(self, max_iter: int = 100) -> search.Maximum:
        """Climb to the mode, and stay there."""
        start = self.path[-1]
        maximum = search.ascend(self, start.free, GRADIENT_TOLERANCE, max_iter, start.inverse)
        if self.state.error > TOLERANCE:
            self.steepness = 0.0
            self(maximum.position)
        return maximum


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
    with progress("Maximising the evidence", enabled=progressbar) as advance:
        evidence = Evidence(problem, start, advance)
        maximum = evidence.maximise(max_iter)
        state, hyperprior = evidence.state, evidence.hyperprior
        errors = search.standard_errors(evidence, maximum, hyperprior)

    notes = [] if state.error < TOLERANCE else ["The sites were still moving."]
    notes += [] if maximum.reached else ["The evidence was still rising."]
    space, operator = problem.space, hyperprior.operator(maximum.position)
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
