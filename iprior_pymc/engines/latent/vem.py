"""The thesis's variational EM, in which q factorises between the latent scores and the weights.

With both factors at their best for the means W, the bound has the closed form::

    ELBO = log p(y | alpha + V A W) - |W| ** 2 / 2 - m * log det(I + A A) / 2

for m classes (m = 1 for two). A cycle of EM raises it, but ever more slowly: thousands of cycles
can leave it far from its maximum. So after a few cycles the same bound is climbed directly, by
quasi-Newton steps in the parameters with the E-step run to its end for each.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import xarray as xr
from scipy import optimize

from iprior_pymc.common.options import require_count
from iprior_pymc.common.progress import progress
from iprior_pymc.engines.latent import search
from iprior_pymc.engines.latent.hyperprior import Hyperprior
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.space import Operator, times
from iprior_pymc.inference.conditional import maximise_monomials
from iprior_pymc.inference.output import results
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.parameters.signs import sign_patterns

TOLERANCE = 1e-3  # on the gradient of the ELBO in unit-free coordinates
CYCLES = 5
_ALL_SIGNS = 3
_REVIVED = -3.0
_WORTH_CLIMBING = 5.0


@dataclass(frozen=True)
class State:
    """The parameters, and the mean of q(W); its covariance is ``inv(I + A A)``."""

    operator: Operator
    intercept: np.ndarray
    weights: np.ndarray


def _copies(problem: Problem) -> int:
    """Count the functions, with the classes' average, which the likelihood ignores."""
    return len(problem.link.contrasts)


def _latent(problem: Problem, state: State) -> np.ndarray:
    function = problem.space.vectors @ times(state.operator.matrix, state.weights)
    return problem.offset + state.intercept + function


def elbo(problem: Problem, state: State) -> tuple[float, np.ndarray]:
    """Give the bound, and its gradient in the parameters' logs."""
    operator, (values, axes) = state.operator, state.operator.spectrum()
    value, scores = problem.likelihood(_latent(problem, state))
    value -= 0.5 * (np.sum(state.weights**2) + _copies(problem) * np.log1p(values**2).sum())
    slope = operator.outer(problem.space.vectors.T @ scores, state.weights)
    slope -= _copies(problem) * _function_of(axes, values / (1 + values**2))
    return value, operator.pullback(slope)


def _function_of(axes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values if axes.ndim == 1 else (axes * values) @ axes.T


def cycle(problem: Problem, state: State) -> State:
    """Update q(y*), then q(W), then the scales and the intercept, each in closed form."""
    space, totals, operator = problem.space, problem.likelihood.totals, state.operator
    latent = _latent(problem, state)
    # A truncated normal's mean is the latent mean plus the gradient of the log-probability.
    sums = totals[:, None] * (latent - problem.offset) + problem.likelihood(latent)[1]
    targets = space.vectors.T @ (sums - totals[:, None] * state.intercept)

    values, axes = operator.spectrum()
    weights = times(_function_of(axes, values / (1 + values**2)), targets)
    second = _copies(problem) * _function_of(axes, 1 / (1 + values**2))
    second += operator.outer(weights, weights)

    blocks = operator.blocks.reshape(-1, *second.shape)
    weighted = (blocks * second if space.diagonal else blocks @ second).reshape(len(blocks), -1)
    linear = operator.blocks @ operator.outer(targets, weights).ravel()
    natural = problem.parameters.values(operator.logs, operator.signs)
    natural = maximise_monomials(problem.parameters, natural, linear, weighted @ operator.blocks.T)
    operator = space.at(*problem.parameters.split(natural))

    intercept = state.intercept
    if problem.intercept.sd:
        function = (space.vectors.T @ totals) @ times(operator.matrix, weights)
        intercept = (sums.sum(axis=0) - function) / totals.sum()
    return State(operator, intercept, weights)


def expect(problem: Problem, state: State) -> tuple[State, bool]:
    """Maximise over the means and the intercept, in which the bound is concave.

    The coordinates are those in which a plain E-step is a unit step up the gradient.
    """
    vectors, (values, axes) = problem.space.vectors, state.operator.spectrum()
    spread = 1 / np.sqrt(1 + 0.3 * values**2)
    unit = bool(problem.intercept.sd) / np.sqrt(0.3 * problem.likelihood.totals.sum())
    latent, origin = _latent(problem, state), times(axes.T, state.weights)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        step = flat.reshape(-1, problem.link.functions)
        change = times(spread, step[:-1])
        weights, moved = origin + change, vectors @ times(axes, times(values, change))
        value, scores = problem.likelihood(latent + moved + unit * step[-1])
        gradient = times(spread, times(values, times(axes.T, vectors.T @ scores)) - weights)
        return 0.5 * np.sum(weights**2) - value, -np.append(gradient, unit * scores.sum(axis=0))

    start = np.zeros(origin.size + problem.link.functions)
    options = {"ftol": 0, "gtol": 1e-6, "maxiter": 2000}
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    step = best.x.reshape(-1, problem.link.functions)
    weights = state.weights + times(axes, times(spread, step[:-1]))
    settled = np.abs(best.jac).max() < 10 * TOLERANCE
    return State(state.operator, state.intercept + unit * step[-1], weights), bool(settled)


class Profile:
    """The bound at the end of the E-step, as a function of a `Hyperprior`'s position."""

    def __init__(self, problem: Problem, state: State, advance: Callable[[], object]) -> None:
        self.problem, self.state, self.advance = problem, state, advance
        self.hyperprior = Hyperprior(problem.space)
        self.hyperprior.signs, self.settled = state.operator.signs, False

    def __call__(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the value and its gradient."""
        operator = self.hyperprior.operator(free)
        # The weights move so as to keep the function's values, as far as the new prior allows.
        values, axes = operator.spectrum()
        old = self.state.operator.matrix
        pull = times(operator.matrix, times(old, self.state.weights)) + self.state.weights
        weights = times(_function_of(axes, 1 / (1 + values**2)), pull)
        start = State(operator, self.state.intercept, weights)
        self.state, self.settled = expect(self.problem, start)
        value, gradient = elbo(self.problem, self.state)
        self.advance()
        return value, self.hyperprior.pullback(free, gradient)

    def maximise(self, max_iter: int) -> search.Maximum:
        """Climb from the present state."""
        start = self.hyperprior.coordinates.locate(self.state.operator.logs)
        return search.ascend(self, start, TOLERANCE, max_iter)


def _best_signs(
    profile: Profile, maximum: search.Maximum, max_iter: int
) -> tuple[Profile, search.Maximum]:
    """Climb from other signs of the scales, each pattern being a mode of its own.

    All patterns are tried for a few scales, and for more, one flip at a time.
    """
    problem, parameters = profile.problem, profile.problem.parameters
    keys = [key for key in profile.hyperprior.coordinates.keys if group_of(key) == "lambda"]
    scales, first = [parameters.keys.index(key) for key in keys], profile.state.operator.signs
    every = len(scales) <= _ALL_SIGNS
    patterns = sign_patterns(parameters, first, scales)
    for pattern in islice(patterns, 1, None if every else len(scales) + 1):
        signs = pattern if every else pattern * first * profile.state.operator.signs
        other = Profile(problem, profile.state, profile.advance)
        other.hyperprior.signs = signs
        # A scale that has shrunk to nothing under one sign may be useful under the other.
        start = np.maximum(maximum.position, _REVIVED)
        if other(start)[0] > maximum.trace[-1] - _WORTH_CLIMBING or every:
            top = search.ascend(other, start, TOLERANCE, max_iter)
            if top.trace[-1] > maximum.trace[-1] + 10 * TOLERANCE:
                profile, maximum = other, replace(top, trace=[*maximum.trace, top.trace[-1]])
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
    hyperprior = Hyperprior(problem.space)
    weights = np.zeros((problem.space.size, problem.link.functions))
    state = State(hyperprior.operator(hyperprior.start), problem.intercept.mean, weights)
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
        errors = search.standard_errors(profile, maximum, profile.hyperprior)

    values = problem.parameters.values(state.operator.logs, state.operator.signs)
    point = (each[None, None] for each in (values, state.intercept, state.weights))
    groups = {
        "posterior": problem.to_dataset(*point),
        "approximation": problem.errors(intercept_covariance(problem, state), errors),
        "trace": xr.Dataset({"elbo": ("step", trace)}),
    }
    notes = [] if converged else [f"The ELBO was still rising after {len(trace)} steps."]
    notes += ["vem ignores priors."] if problem.priors or problem.intercept.other else []
    return results(groups, "vem", converged, notes)
