"""The thesis's variational EM, in which q factorises between the latent scores and the weights.

With both factors at their best for the means W, the bound has the closed form::

    ELBO = log p(y | alpha + X W) - |W| ** 2 / 2 - m * log det(I + X'N X) / 2

for m classes (m = 1 for two), with N the units' counts. A cycle of EM raises it, but ever more
slowly: thousands of cycles can leave it far from its maximum. So after a few cycles the same bound
is climbed directly, by quasi-Newton steps in the parameters, with the E-step run to its end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import xarray as xr
from scipy import optimize

from iprior_pymc.common.options import require_count
from iprior_pymc.common.progress import progress
from iprior_pymc.design.terms import take
from iprior_pymc.engines.latent.evidence import standard_errors
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.space import Operator
from iprior_pymc.inference.ascent import Maximum, ascend
from iprior_pymc.inference.conditional import maximise_monomials
from iprior_pymc.inference.output import results
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.parameters.hyperprior import Hyperprior
from iprior_pymc.parameters.signs import sign_patterns
from iprior_pymc.solvers.basis import require_size
from iprior_pymc.solvers.factor import Cholesky

TOLERANCE = 1e-3  # on the gradient of the ELBO in unit-free coordinates
CYCLES = 5
_CURVATURE = 0.3  # of the probit's log-likelihood, in a typical row
_ALL_SIGNS = 3
_REVIVED = -3.0
_WORTH_CLIMBING = 5.0


class Design:
    """X at some parameters, without the intercept, and the precision ``I + X'N X`` of q(W)."""

    def __init__(self, problem: Problem, operator: Operator) -> None:
        self.operator, self.matrix = operator, operator.design(0.0)
        self.x = self.matrix.array[:, :-1]
        self.weighted = problem.likelihood.totals[:, None] * self.x
        self.gram = self.x.T @ self.weighted
        self.precision = Cholesky(self.gram + np.eye(len(self.gram)))


@dataclass(frozen=True)
class State:
    """The parameters, and the mean of q(W)."""

    design: Design
    intercept: np.ndarray
    weights: np.ndarray


def _copies(problem: Problem) -> int:
    """Count the functions, with the classes' average, which the likelihood ignores."""
    return len(problem.link.contrasts)


def _latent(problem: Problem, state: State) -> np.ndarray:
    return problem.offset + state.intercept + state.design.x @ state.weights


def elbo(problem: Problem, state: State) -> tuple[float, np.ndarray]:
    """Give the bound, and its gradient in the parameters' logs."""
    design, (value, scores) = state.design, problem.likelihood(_latent(problem, state))
    value -= 0.5 * (np.sum(state.weights**2) + _copies(problem) * design.precision.log_det)
    slope = scores @ state.weights.T - _copies(problem) * design.weighted @ design.precision.inverse
    weights = np.eye(len(state.weights) + 1, len(state.weights))
    return value, design.operator.in_logs(design.matrix.slope(slope, weights))


def cycle(problem: Problem, state: State) -> State:
    """Update q(y*), then q(W), then the scales and the intercept, each in closed form."""
    space, totals, design = problem.space, problem.likelihood.totals[:, None], state.design
    operator, latent = design.operator, _latent(problem, state)
    # A truncated normal's mean is the latent mean plus the gradient of the log-probability.
    sums = totals * (latent - problem.offset) + problem.likelihood(latent)[1]
    targets = sums - totals * state.intercept
    weights = design.precision.solve(design.x.T @ targets)
    second = _copies(problem) * design.precision.inverse + weights @ weights.T
    inputs, alone = (
        take(space.design.inputs, space.cell_of_unit),
        np.eye(len(operator.coefficients)),
    )
    blocks = np.array([space.rows(inputs, c, operator.shape, 0.0).array[:, :-1] for c in alone])
    linear = np.tensordot(blocks @ weights, targets)
    quadratic = np.tensordot(totals * blocks, blocks @ second, ([1, 2], [1, 2]))
    natural = problem.parameters.values(operator.logs, operator.signs)
    natural = maximise_monomials(problem.parameters, natural, linear, quadratic)
    design, intercept = (
        Design(problem, space.at(*problem.parameters.split(natural))),
        state.intercept,
    )
    if problem.intercept.sd:
        intercept = (sums - design.weighted @ weights).sum(axis=0) / totals.sum()
    return State(design, intercept, weights)


def expect(problem: Problem, state: State) -> tuple[State, bool]:
    """Maximise over the means and the intercept, in which the bound is concave.

    The coordinates are those in which a plain E-step is about a unit step up the gradient.
    """
    design, latent = state.design, _latent(problem, state)
    spread = Cholesky(_CURVATURE * design.gram + np.eye(len(design.gram)))
    unit = bool(problem.intercept.sd) / np.sqrt(_CURVATURE * problem.likelihood.totals.sum())

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        step = flat.reshape(-1, problem.link.functions)
        change = spread.whiten(step[:-1], transposed=True)
        weights = state.weights + change
        value, scores = problem.likelihood(latent + design.x @ change + unit * step[-1])
        gradient = spread.whiten(design.x.T @ scores - weights)
        return 0.5 * np.sum(weights**2) - value, -np.append(gradient, unit * scores.sum(axis=0))

    start = np.zeros(state.weights.size + problem.link.functions)
    options = {"ftol": 0, "gtol": 1e-6, "maxiter": 2000}
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    step = best.x.reshape(-1, problem.link.functions)
    weights = state.weights + spread.whiten(step[:-1], transposed=True)
    settled = np.abs(best.jac).max() < 10 * TOLERANCE
    return State(design, state.intercept + unit * step[-1], weights), bool(settled)


class Profile:
    """The bound at the end of the E-step, as a function of a `Hyperprior`'s position."""

    def __init__(self, problem: Problem, state: State, advance: Callable[[], object]) -> None:
        self.problem, self.state, self.advance = problem, state, advance
        self.hyperprior = Hyperprior(problem.parameters, problem.space.sizes)
        self.hyperprior.signs, self.settled = state.design.operator.signs, False

    def __call__(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the value and its gradient."""
        problem, logs = self.problem, self.hyperprior.coordinates.logs(free)
        design = Design(problem, problem.space.at(logs, self.hyperprior.signs))
        # The weights move so as to keep the function's values, as far as the new prior allows.
        pull = design.weighted.T @ (self.state.design.x @ self.state.weights) + self.state.weights
        start = State(design, self.state.intercept, design.precision.solve(pull))
        self.state, self.settled = expect(self.problem, start)
        value, gradient = elbo(self.problem, self.state)
        self.advance()
        return value, self.hyperprior.pullback(free, gradient)

    def maximise(self, max_iter: int) -> Maximum:
        """Climb from the present state."""
        start = self.hyperprior.coordinates.locate(self.state.design.operator.logs)
        return ascend(self, start, TOLERANCE, max_iter=max_iter)


def _best_signs(profile: Profile, maximum: Maximum, max_iter: int) -> tuple[Profile, Maximum]:
    """Climb from other signs of the scales, each pattern being a mode of its own.

    All patterns are tried for a few scales, and for more, one flip at a time.
    """
    problem, parameters = profile.problem, profile.problem.parameters
    keys = [key for key in profile.hyperprior.coordinates.keys if group_of(key) == "lambda"]
    scales, first = (
        [parameters.keys.index(key) for key in keys],
        profile.state.design.operator.signs,
    )
    every = len(scales) <= _ALL_SIGNS
    patterns = sign_patterns(parameters, first, scales)
    for pattern in islice(patterns, 1, None if every else len(scales) + 1):
        signs = pattern if every else pattern * first * profile.state.design.operator.signs
        other = Profile(problem, profile.state, profile.advance)
        other.hyperprior.signs = signs
        # A scale that has shrunk to nothing under one sign may be useful under the other.
        start = np.maximum(maximum.position, _REVIVED)
        if other(start)[0] > maximum.trace[-1] - _WORTH_CLIMBING or every:
            top = ascend(other, start, TOLERANCE, max_iter=max_iter)
            if top.trace[-1] > maximum.trace[-1] + 10 * TOLERANCE:
                profile, maximum = other, top._replace(trace=[*maximum.trace, top.trace[-1]])
    return profile, maximum


def intercept_covariance(problem: Problem, state: State) -> np.ndarray:
    """Invert the curvature of the log-likelihood in the intercepts, with the function held."""
    latent, nudges = _latent(problem, state), 1e-4 * np.eye(problem.link.functions)
    slopes = [problem.likelihood(latent + nudge)[1].sum(axis=0) for nudge in nudges]
    curvature = (problem.likelihood(latent)[1].sum(axis=0) - np.array(slopes)) / 1e-4
    return bool(problem.intercept.sd) * np.linalg.pinv(curvature)


def estimate(
    problem: Problem,
    *,
    accelerate: bool = True,
    max_iter: int = 200,
    seed: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Fit by variational EM. Like maximum likelihood, it uses no prior on the parameters.

    Parameters
    ----------
    problem : Problem
    accelerate : bool
        If False, run only plain cycles, which hold any Hurst index or lengthscale at its start.
    max_iter : int
        The most quasi-Newton steps, or plain cycles.
    seed : int, optional
        Unused, since the method is deterministic.
    progressbar : bool

    Returns
    -------
    xarray.DataTree
        ``posterior`` holds the point estimate and ``trace`` the ELBO after each step.
    """
    require_count("max_iter", max_iter)
    hyperprior = Hyperprior(problem.parameters, problem.space.sizes)
    weights = np.zeros((problem.space.size, problem.link.functions))
    require_size(problem.space.design, problem.space.size, "Use another method.")
    operator = problem.space.at(hyperprior.coordinates.logs(hyperprior.start), hyperprior.signs)
    state = State(Design(problem, operator), problem.intercept.mean, weights)
    trace = []
    with progress("Variational EM", enabled=progressbar) as advance:
        for _ in range(CYCLES if accelerate else max_iter):
            state = cycle(problem, state)
            trace.append(elbo(problem, state)[0])
            advance()
        profile = Profile(problem, state, advance)
        if accelerate:
            profile, maximum = _best_signs(profile, profile.maximise(max_iter), max_iter)
            state, converged = profile.state, maximum.reached and profile.settled
            trace += maximum.trace
        else:
            maximum = profile.maximise(max_iter=200)
            converged = maximum.trace[-1] - trace[-1] < TOLERANCE
        errors = standard_errors(profile, maximum, profile.hyperprior)

    values = problem.parameters.values(state.design.operator.logs, state.design.operator.signs)
    point = (each[None, None] for each in (values, state.intercept, state.weights))
    groups = {
        "posterior": problem.to_dataset(*point),
        "approximation": problem.errors(intercept_covariance(problem, state), errors),
        "trace": xr.Dataset({"elbo": ("step", trace)}),
    }
    notes = [] if converged else [f"The ELBO was still rising after {len(trace)} steps."]
    notes += ["vem ignores priors."] if problem.priors or problem.intercept.other else []
    return results(groups, "vem", converged, notes)
