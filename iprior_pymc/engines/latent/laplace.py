"""Laplace's method: the likelihood's second-order expansion at the mode of the weights.

With W the rows' information, X the design and S the weights' covariance ``inv(I + X'W X)``,

    log evidence = log p(y | f) - |w| ** 2 / 2 + log det(S) / 2.

The posterior is skewed, and its mean lies about ``S X' t`` from the mode, where t is the gradient
of the last term in f. The Gaussian is moved there, which mends most of the method's bias.

A *classical* model has only flat terms and bars. There S is that of the bars' weights alone, so
that the flat ones are maximised over, as ``glm`` and ``glmer`` do, and not integrated out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from iprior_pymc.engines.latent.gaussian import Gaussian, condition
from iprior_pymc.engines.latent.problem import Problem, State
from iprior_pymc.engines.latent.sites import Curvature
from iprior_pymc.engines.latent.space import Operator
from iprior_pymc.families.pooled import FamilyLikelihood
from iprior_pymc.solvers.loadings import Matrix

MAX_STEPS = 200
MAX_SKEWNESS = 0.45  # past this, intervals were up to a third narrower than those of NUTS
MAX_MISFIT = 0.25  # past this, the sd of some row was always off by half or more
_WORST_SHARE = 0.8  # a level with no events has a move of 0.6 sd or more
_SOLVED, _MOST_SOLVES = 1e-5, 20
_HALVINGS = 40
_MEMORY = 8  # earlier steps from which the next is extrapolated
_LEAST_SHARE = 0.01  # of a row's expected information, since a site's precision must be positive
_NUDGE = 1e-5  # for differences in a latent value or a log parameter


@dataclass(frozen=True)
class Expansion(State):
    """A `State` with the units' latent values at the mode, their variances, t and the move.

    Those are under the Gaussian of the weights that are `integrated` out, about this `base`.
    """

    mode: np.ndarray
    variances: np.ndarray
    tilt: np.ndarray
    move: np.ndarray
    integrated: Gaussian
    base: np.ndarray

    @property
    def whole_evidence(self) -> float:
        """The log evidence with a classical model's flat weights integrated out too."""
        narrowing = self.gaussian.log_determinant - self.integrated.log_determinant
        return float(self.evidence - narrowing / 2)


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
    found = _newton(likelihood, design, base, sites, tolerance, advance)
    if not problem.is_classical:
        return _expansion(likelihood, base, *found)
    # From the joint mode, the flat weights take Newton steps on the evidence itself.
    (sites, whole), loadings = found[:2], design.loadings
    nothing = [part._replace(matrix=0 * part.matrix) for part in loadings.parts]
    bars = Matrix(design.rows, replace(loadings, parts=nothing))
    for _ in range(MAX_STEPS):
        shifted = base + whole.fitted - bars @ whole.mean
        found = _newton(likelihood, bars, shifted, sites, tolerance, advance)
        state, sites = _expansion(likelihood, shifted, *found), found[0]
        whole = condition(design, base, likelihood, state.sites)
        step = base + whole.fitted - bars @ whole.mean - shifted
        gain = max(np.vdot(state.integrated.residuals(), step), 0)
        if not gain**0.5 >= tolerance:
            break
    error = max(state.error, gain**0.5)
    return replace(state, gaussian=whole, evidence=state.evidence + gain / 2, error=error)


def _newton(
    likelihood: FamilyLikelihood,
    design: Matrix,
    base: np.ndarray,
    sites: Curvature,
    tolerance: float,
    advance: Callable[[], object],
) -> tuple[Curvature, Gaussian, np.ndarray, float, float]:
    """Give the sites, Gaussian, latent values and log-density at the mode, and the step left."""

    def height(weights: np.ndarray) -> tuple[float, np.ndarray]:
        latent = base + design @ weights
        with np.errstate(over="ignore", invalid="ignore"):
            return likelihood.value(latent) - 0.5 * np.vdot(weights, weights), latent

    family = likelihood.link
    if family.information_is_estimated:  # errors then shrink by a share, and do not square
        tolerance /= 20
    gaussian = condition(design, base, likelihood, sites)
    value, latent = height(weights := gaussian.mean)
    if not value > (origin := height(0 * weights))[0]:
        weights, (value, latent) = 0 * weights, origin
    ends: list[np.ndarray] = []
    steps: list[np.ndarray] = []
    for left in reversed(range(MAX_STEPS)):
        last, sites = sites, _expanded(likelihood, latent)
        if np.array_equal(last.precisions, sites.precisions):  # as an expected information may be
            gaussian.tilt(likelihood.by_unit((sites.shifts - last.shifts)[:, 0])[:, None])
        else:
            gaussian = condition(design, base, likelihood, sites)
        step = gaussian.mean - weights
        moved = base + gaussian.fitted - latent
        in_sds = np.concatenate([step[:, 0], np.sqrt(gaussian.precisions.ravel()) * moved[:, 0]])
        ends, steps = [*ends[-_MEMORY:], gaussian.mean], [*steps[-_MEMORY:], in_sds]
        error = np.linalg.norm(in_sds)
        advance()
        if error < tolerance or not left:  # the sites must stay those of the latent values
            break
        further = []
        if (family.information_is_estimated or family.information_is_expected) and steps[1:]:
            # Anderson's extrapolation, since steps can be very short for a level at a limit.
            shares = np.linalg.lstsq(np.diff(steps, axis=0).T, in_sds)[0]
            further = [step - np.tensordot(shares, np.diff(ends, axis=0), 1)]
        for move in chain(further, (step / 2**k for k in range(_HALVINGS))):
            trial, trial_latent = height(weights + move)
            if trial >= value:
                weights, value, latent = weights + move, trial, trial_latent
                break
        else:
            break
    return sites, gaussian, latent, value, float(error)


def _expansion(
    likelihood: FamilyLikelihood,
    base: np.ndarray,
    sites: Curvature,
    gaussian: Gaussian,
    latent: np.ndarray,
    value: float,
    error: float,
) -> Expansion:
    evidence, nudge = (
        value + 0.5 * (error**2 - gaussian.log_determinant),
        _NUDGE * likelihood.link.unit,
    )
    variances = gaussian.covariances(gaussian.design)[:, 0]
    slopes = likelihood.of_rows(likelihood.link.information, latent + nudge)[:, None]
    tilts = variances[likelihood.units] * (sites.precisions - slopes) / (2 * nudge)
    if likelihood.link.information_is_estimated:
        tilts = _under_true_curvature(likelihood, gaussian, latent, sites, tilts)
        # The step that was not taken would change the determinant to first order.
        evidence += np.vdot(likelihood.by_unit(tilts[:, 0]), base + gaussian.fitted - latent)
    tilt = likelihood.by_unit(tilts[:, 0])[:, None]
    move = gaussian.tilt(tilt)
    sites = Curvature(sites.precisions, sites.shifts + tilts, tilts)
    return Expansion(
        sites, gaussian, evidence, error, latent, variances, tilt, move, gaussian, base
    )


def _under_true_curvature(
    likelihood: FamilyLikelihood,
    gaussian: Gaussian,
    latent: np.ndarray,
    sites: Curvature,
    tilts: np.ndarray,
) -> np.ndarray:
    """Give the tilts that make the move which these would under the observed information.

    The mode follows that, whatever the sites hold, and the gradient is exact only with its move.
    """
    gaps = _observed_information(likelihood, latent) - sites.precisions
    by_unit, tilt = (likelihood.by_unit(each[:, 0]) for each in (gaps, tilts))

    def moved(tilt: np.ndarray) -> np.ndarray:
        return (gaussian.design @ gaussian._regress(tilt[:, None]))[:, 0]

    system = LinearOperator((len(tilt),) * 2, lambda t: t + by_unit * moved(t), dtype=float)
    solved = gmres(system, tilt, rtol=_SOLVED, restart=_MOST_SOLVES, maxiter=1)[0]
    return tilts - gaps * moved(solved)[likelihood.units, None]


def gradient(problem: Problem, operator: Operator, state: Expansion) -> np.ndarray:
    """Differentiate the log evidence in the parameters' logs."""
    likelihood, gaussian = problem.likelihood, state.integrated
    assert isinstance(likelihood, FamilyLikelihood)
    moved, residuals = gaussian.design @ state.move, gaussian.residuals()
    scores = residuals - state.tilt + gaussian.precisions[:, 0] * moved
    pairs = np.hstack([residuals, scores]), np.hstack([gaussian.mean - state.move, state.move])
    gradient = operator.in_logs(gaussian.design.slope(*pairs).less(gaussian.determinant_slope()))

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
        maximum = state.base + gaussian.fitted - moved
        gradient[problem.parameters.extra] += likelihood.extra_gradient(maximum) + indirect
    return gradient


def skewness(state: Expansion) -> float:
    """Give the root mean square move of the units' latent values in sds, or most of the worst.

    One level without events is skewed however many other rows there are.
    """
    squares = (state.integrated.design @ state.move) ** 2 / np.maximum(state.variances, 1e-300)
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
