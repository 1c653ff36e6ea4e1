"""Laplace's method: the likelihood's second-order expansion at the mode of the weights.

With W the rows' information, X the design and S the weights' covariance ``inv(I + X'W X)``,

    log evidence = log p(y | f) - |w| ** 2 / 2 + log det(S) / 2.

The posterior is skewed, and its mean lies about ``S X' t`` from the mode, where t is the gradient
of the last term in f. The Gaussian is moved there, which mends most of the method's bias.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from iprior_pymc.engines.latent.blocked import Matrix
from iprior_pymc.engines.latent.gaussian import condition
from iprior_pymc.engines.latent.problem import Problem, State
from iprior_pymc.engines.latent.sites import Curvature
from iprior_pymc.engines.latent.space import Operator
from iprior_pymc.families.pooled import FamilyLikelihood

MAX_STEPS = 200
MAX_SKEWNESS = 0.45  # past this, intervals were up to a third narrower than those of NUTS
MAX_MISFIT = 0.25  # past this, the sd of some row was always off by half or more
_WORST_SHARE = 0.6
_HALVINGS = 40
_LEAST_SHARE = 0.01  # of a row's expected information, since a site's precision must be positive
_NUDGE = 1e-5  # for differences in a latent value or a log parameter


@dataclass(frozen=True)
class Expansion(State):
    """A `State` with the units' latent values at the mode, their variances, t and the move."""

    mode: np.ndarray
    variances: np.ndarray
    tilt: np.ndarray
    move: np.ndarray


def _expanded(likelihood: FamilyLikelihood, latent: np.ndarray) -> Curvature:
    family = likelihood.link
    information = likelihood.of_rows(family.information, latent)[:, None]
    scores = likelihood.of_rows(family.score, latent)[:, None]
    return Curvature(information, scores + information * latent[likelihood.units])


def find_mode(
    problem: Problem,
    design: Matrix,
    sites: Curvature,
    tolerance: float,
    advance: Callable[[], object],
) -> Expansion:
    """Take Newton steps from the mean under `sites`, until one is under `tolerance` sds."""
    likelihood, base = problem.likelihood, problem.base
    assert isinstance(likelihood, FamilyLikelihood)

    def height(weights: np.ndarray) -> tuple[float, np.ndarray]:
        latent = base + design @ weights
        with np.errstate(over="ignore", invalid="ignore"):
            return likelihood.value(latent) - 0.5 * np.vdot(weights, weights), latent

    weights = condition(design, base, likelihood, sites).mean
    value, latent = height(weights)
    if not value > (origin := height(0 * weights))[0]:
        weights, (value, latent) = 0 * weights, origin
    for _ in range(MAX_STEPS):
        sites = _expanded(likelihood, latent)
        gaussian = condition(design, base, likelihood, sites)
        step = gaussian.mean - weights
        moved = design @ step
        error = np.sqrt(np.vdot(step, step) + gaussian.precisions.ravel() @ moved.ravel() ** 2)
        advance()
        if error < tolerance:
            break
        for _ in range(_HALVINGS):
            trial, trial_latent = height(weights + step)
            if trial >= value:
                weights, value, latent = weights + step, trial, trial_latent
                break
            step /= 2
        else:
            break

    evidence = value + 0.5 * (error**2 - gaussian.log_determinant)
    variances, nudge = gaussian.covariances(design)[:, 0], _NUDGE * likelihood.link.unit
    slopes = likelihood.of_rows(likelihood.link.information, latent + nudge)[:, None]
    tilts = variances[likelihood.units] * (sites.precisions - slopes) / (2 * nudge)
    tilt = likelihood.by_unit(tilts[:, 0])[:, None]
    move = gaussian.tilt(tilt)
    sites = Curvature(sites.precisions, sites.shifts + tilts, tilts)
    return Expansion(sites, gaussian, evidence, float(error), latent, variances, tilt, move)


def further_gradient(problem: Problem, operator: Operator, state: Expansion) -> np.ndarray:
    """Give what the gradient of the log evidence has beyond that of the moved Gaussian's mass."""
    likelihood, gaussian = problem.likelihood, state.gaussian
    assert isinstance(likelihood, FamilyLikelihood)
    moved = gaussian.design @ state.move
    left = state.tilt - gaussian.precisions[:, 0] * moved
    gradient = -operator.pullback_product(operator.space.vectors.T @ left, state.move[:-1])

    def determinant_and_move(extra: np.ndarray) -> float:
        other, units = likelihood.at(extra), likelihood.units
        scores = other.of_rows(other.link.score, state.mode)
        information = other.of_rows(other.link.information, state.mode)
        return other.counts @ (
            moved[units, 0] * scores - state.variances[units, 0] * information / 2
        )

    if count := len(likelihood.extra):
        nudged = [
            determinant_and_move(likelihood.extra * e) for e in np.exp(_NUDGE * np.eye(count))
        ]
        indirect = (np.array(nudged) - determinant_and_move(likelihood.extra)) / _NUDGE
        # The last Newton step, which was not taken, matters to first order here.
        maximum = problem.base + gaussian.design @ gaussian.mean - moved
        gradient[problem.parameters.extra] += likelihood.extra_gradient(maximum) + indirect
    return gradient


def skewness(state: Expansion) -> float:
    """Give the root mean square move of the units' latent values in sds, or most of the worst.

    One level without events is skewed however many other rows there are.
    """
    moved = state.gaussian.design @ state.move
    squares = moved**2 / np.maximum(state.variances, 1e-300)
    return float(np.sqrt(max(squares.mean(), _WORST_SHARE**2 * squares.max())))


def _observed_information(likelihood: FamilyLikelihood, latent: np.ndarray) -> np.ndarray:
    score, nudge = likelihood.link.score, _NUDGE * likelihood.link.unit
    down, up = (likelihood.of_rows(score, latent + sign * nudge) for sign in (-1, 1))
    return (down - up)[:, None] / (2 * nudge)


def observed_sites(likelihood: FamilyLikelihood, state: Expansion) -> Curvature:
    """Give sites in which an outlier adds next to no precision, but pulls the mean its way."""
    used, units, step = state.sites, likelihood.units, np.sqrt(state.variances)
    below, at, above = (
        _observed_information(likelihood, state.mode + sign * step) for sign in (-1, 0, 1)
    )
    precisions = np.maximum(at, _LEAST_SHARE * used.precisions)
    tilts = step[units] * (below - above) / 4
    shifts = used.shifts + (precisions - used.precisions) * state.mode[units]
    return Curvature(precisions, shifts + tilts, tilts)


def misfit(likelihood: FamilyLikelihood, state: Expansion) -> float:
    """Give the root mean square share of a unit's precision that is expected but not observed."""
    gaps = _observed_information(likelihood, state.mode) - state.sites.precisions
    return float(np.sqrt(np.mean((state.variances[:, 0] * likelihood.by_unit(gaps[:, 0])) ** 2)))


def doubts(problem: Problem, state: Expansion) -> list[str]:
    """Say why the approximation should not be trusted, if it should not."""
    if (found := skewness(state)) >= MAX_SKEWNESS:
        return [
            f"The posterior is too skewed for Laplace's method to be trusted: some rows' means "
            f"are {found:.2g} sd or more from their modes. Fit by nuts."
        ]
    assert isinstance(problem.likelihood, FamilyLikelihood)
    if problem.link.information_is_expected and misfit(problem.likelihood, state) >= MAX_MISFIT:
        return ["The tails are too heavy, for so few rows, for Laplace's method. Fit by nuts."]
    return []
