"""Expectation propagation, with the scales and kernel parameters chosen by its evidence.

All sites are updated at once from one factorisation, and Anderson's method extrapolates those
sweeps. At a fixed point the evidence is stationary in the sites, so its gradient in the design's
parameters is that of a Gaussian model. The intercept is one more weight, and is integrated out.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count
from iprior_pymc.common.progress import progress
from iprior_pymc.common.rows import chunks
from iprior_pymc.engines.latent import search
from iprior_pymc.engines.latent.gaussian import Gaussian, cheaper
from iprior_pymc.engines.latent.hyperprior import Hyperprior
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.sites import Sites, lead_moments
from iprior_pymc.engines.latent.space import Operator, times
from iprior_pymc.inference.output import results

TOLERANCE = 3e-3
GRADIENT_TOLERANCE = 0.02
MAX_SWEEPS = 200
_MEMORY = 5
_OPERATIONS = 1e10  # for all of a report's runs of EP, counting one sweep of each
_MATCHING = 5e3  # operations that matching a site's moments is worth


@dataclass(frozen=True)
class State:
    """Sites, the posterior that they give, its log evidence, and their distance from rest."""

    sites: Sites
    gaussian: Gaussian
    evidence: float
    error: float


@dataclass(frozen=True)
class Start:
    """Where a search begins: a position of the `Hyperprior`, sites, and an inverse curvature."""

    free: np.ndarray
    sites: Sites
    inverse: np.ndarray | None = None


def design_matrix(problem: Problem, operator: Operator) -> np.ndarray:
    """Give X, whose last column carries the intercept."""
    design = np.full((len(problem.offset), problem.space.size + 1), problem.intercept.sd)
    for rows in chunks(*design.shape):
        design[rows, :-1] = times(operator.matrix, problem.space.vectors[rows].T).T
    return design


def first_sites(problem: Problem) -> Sites:
    """Give sites to start from."""
    return Sites(*np.full((2, len(problem.likelihood.units), problem.link.functions), 0.5))


def affordable_runs(problem: Problem) -> int:
    """Count the runs of EP that fit in the budget of operations for one report."""
    likelihood = problem.likelihood
    matching = _MATCHING * len(likelihood.units) * problem.link.functions**2
    return int(_OPERATIONS / (cheaper(likelihood, problem.space.size)[1] + matching))


def condition(problem: Problem, design: np.ndarray, sites: Sites) -> Gaussian:
    """Give the posterior of the weights under these sites."""
    form = cheaper(problem.likelihood, design.shape[1])[0]
    return form(design, problem.offset + problem.intercept.mean, problem.likelihood, sites)


def propagate(
    problem: Problem,
    design: np.ndarray,
    sites: Sites,
    tolerance: float,
    advance: Callable[[], object],
) -> State:
    """Sweep until one more sweep could move no posterior mean by `tolerance` of its sd."""
    likelihood, units = problem.likelihood, problem.likelihood.units
    history: list[tuple[np.ndarray, np.ndarray]] = []
    damping, previous = 1.0, np.inf
    for sweep in range(1, MAX_SWEEPS + 1):
        gaussian = condition(problem, design, sites)
        latent = problem.offset + problem.intercept.mean + design @ gaussian.mean
        moments = latent[units], gaussian.covariances(design)[units]
        mean, covariance = sites.margins(*lead_moments(problem.link, likelihood.labels, *moments))
        matched = sites.matched(mean.copy(), covariance.copy())
        advance()

        here = np.array([sites.precisions, sites.shifts])
        step = np.array([matched.precisions, matched.shifts]) - here
        sd = np.sqrt(np.abs(np.einsum("ikk->ik", covariance)))
        size = np.sqrt(likelihood.counts[:, None] / (2 * here[0] + step[0] + 1e-30))
        error = np.linalg.norm(_effect(step, mean, sd, size))
        if error < tolerance or sweep == MAX_SWEEPS:
            break
        if error > 4 * previous:
            history, damping = [], max(damping / 2, 0.1)
        # Many copies of a site far out in a tail, all moved at once, overshoot by this factor.
        leverage = (
            (likelihood.counts[:, None] - 1) * np.maximum(here[0], matched.precisions) * sd**2
        )
        step /= 1 + 0.5 * leverage * (mean * sd / (1 + sd**2)) ** 2
        history, previous = [*history[-_MEMORY:], (here, step)], error
        effects = np.array([_effect(each, mean, sd, size) for _, each in history])
        mix = np.linalg.lstsq((effects[:-1] - effects[-1]).T, -effects[-1], rcond=1e-6)[0]
        moved = [start + damping * each for start, each in history]
        mixed = moved[-1] + sum(c * (m - moved[-1]) for c, m in zip(mix, moved, strict=False))
        # A probit site's precision lies in [0, 1]; one thrown far off takes the plain step.
        valid = (mixed[0] > 0.2 * moved[-1][0]) & (mixed[0] <= 1)
        sites = Sites(*np.where(valid, mixed, moved[-1]))
    evidence = gaussian.log_mass + likelihood.counts @ sites.log_scales(mean, covariance)
    return State(sites, gaussian, float(evidence), float(error))


def _effect(step: np.ndarray, mean: np.ndarray, sd: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Scale a change of the sites, so that its length bounds the change of the posterior."""
    return (size * np.array([step[0] * sd, step[1] - step[0] * mean])).ravel()


def _slope(operator: Operator, gaussian: Gaussian) -> np.ndarray:
    """Differentiate the log evidence in A."""
    if operator.space.diagonal and (operator.coefficients > 0).all():
        # Scaling a column of X is scaling a prior sd, which needs no pass over the rows.
        excess = gaussian.variances() + (gaussian.mean**2 - 1).sum(axis=1)
        return excess[:-1] / operator.matrix
    return operator.outer(operator.space.vectors.T, gaussian.slope().T[:-1])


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
        self.path = [start or Start(self.hyperprior.start, first_sites(problem))]
        self.steepness, self._calls = np.inf, 0

    def _guess(self, free: np.ndarray) -> Sites:
        """Extrapolate the sites' logs along the last step."""
        last = self.path[-1]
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
        design, sites = design_matrix(problem, operator), self._guess(free)
        while True:
            tolerance = np.clip(0.01 * self.steepness, TOLERANCE, 1.0)
            self.state = propagate(problem, design, sites, tolerance, self.advance)
            value, gradient = self.hyperprior.logp(free)
            slope = _slope(operator, self.state.gaussian)
            gradient += self.hyperprior.pullback(free, operator.pullback(slope))
            self.steepness, sites = float(np.linalg.norm(gradient)), self.state.sites
            if not max(0.04 * self.steepness, TOLERANCE) < self.state.error < tolerance:
                break
        self.path, self._calls = [self.path[-1], Start(free, sites)], self._calls + 1
        return value + self.state.evidence, gradient

    def maximise(self, max_iter: int = 100) -> search.Summit:
        """Climb to the mode, and stay there."""
        start = self.path[-1]
        summit = search.ascend(self, start.free, GRADIENT_TOLERANCE, max_iter, start.inverse)
        if self.state.error > TOLERANCE:
            self.steepness = 0.0
            self(summit.position)
        return summit


def estimate(
    problem: Problem,
    start: Start | None = None,
    *,
    max_iter: int = 100,
    seed: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Fit by expectation propagation.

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
    if problem.intercept.other:
        raise InputError("ep needs a normal prior on the intercept. Use one, or fit by nuts.")
    with progress("EP sweeps", enabled=progressbar) as advance:
        evidence = Evidence(problem, start, advance)
        summit = evidence.maximise(max_iter)
        state, hyperprior = evidence.state, evidence.hyperprior
        errors = search.standard_errors(evidence, summit, hyperprior)

    notes = (
        []
        if state.error < TOLERANCE
        else [f"The sites were still moving after {MAX_SWEEPS} sweeps."]
    )
    notes += [] if summit.reached else ["The evidence was still rising."]
    weights, values = state.gaussian.mean, hyperprior.values(summit.position)
    intercept = problem.intercept.mean + problem.intercept.sd * weights[-1]
    point = (each[None, None] for each in (values, intercept, weights[:-1]))
    last = problem.intercept.sd * np.eye(1, len(weights), len(weights) - 1)
    approximation = problem.errors(state.gaussian.covariances(last)[0], errors).assign(
        precisions=(("site", "rival"), state.sites.precisions),
        shifts=(("site", "rival"), state.sites.shifts),
    )
    groups = {
        "posterior": problem.to_dataset(*point),
        "approximation": approximation,
        "trace": xr.Dataset({"evidence": ("step", summit.trace)}),
    }
    return results(groups, "ep", not notes, notes, log_evidence=state.evidence)
