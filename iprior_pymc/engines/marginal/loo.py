"""Leave-one-out without refitting.

With ``g = inv(V) r`` and ``d = diag(inv(V))``, row i given the others is
``N(y_i - g_i / d_i, 1 / d_i)``. Both follow from the posterior of f at the training rows: for
errors of precision P, ``g = P (r - E[f])`` and ``inv(V) = P - P Cov[f] P``.
"""

from functools import partial
from typing import Any

import numpy as np

from iprior_pymc.design.terms import take
from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.uncertainty import Uncertainty
from iprior_pymc.engines.mixtures import log_density, summarise
from iprior_pymc.inference import laplace, loo
from iprior_pymc.solvers.base import Point

_HEAVY = 1e5  # a ratio of weights, and of precisions, whose square leaves only a few digits
_ALONE = 1e-10  # one less a leverage that is 1 but for rounding


def conditionals(
    problem: Problem, draws: np.ndarray, rows: slice = slice(None), free_intercept: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's leave-one-out residual and variance at each draw, as (draws, rows).

    With `free_intercept`, each draw's intercept is its best one, and is integrated out too.
    """
    observations, points = problem.observations, [problem.point(values) for values in draws]
    precisions = np.array(
        [[problem.solver.intercept(p)[1] if free_intercept else np.inf] for p in points]
    )
    g, d = _through_inverse(problem, points, rows, 1 / precisions)
    weights = np.broadcast_to(observations.weights[rows], d.shape)
    if problem.noise.spread:
        weights = np.array([problem.errors(values).weights[rows] for values in draws])
    is_heavy = weights > _HEAVY * np.median(observations.weights)
    if free_intercept and (is_alone := (d < _ALONE * weights) & ~is_heavy).any():
        # A row that has a flat coefficient to itself is bounded only by the intercept's prior.
        scale, width = observations.scale, problem.parameters.groups["intercept"].prior_sd
        prior = (draws[:, SIGMA, None] / (width * scale.sd * scale.widening)) ** 2
        d[is_alone] = _through_inverse(problem, points, rows, 1 / (precisions + prior))[1][is_alone]
    if not (problem.weighted_prior or observations.correlation or problem.noise.series):
        for at in np.flatnonzero((is_lost := is_heavy & (_HEAVY * d < weights)).any(axis=0)):
            row, some = range(observations.rows)[rows][at], is_lost[:, at]
            found = _of_heavy_row(problem, draws[some], row, weights[some, at], free_intercept)
            g[some, at], d[some, at] = found
    return g / d, draws[:, SIGMA, None] ** 2 / d


def _through_inverse(
    problem: Problem, points: list[Point], rows: slice, spreads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give g and d, where each point's intercept has its variance in `spreads`."""
    observations, design, solver = problem.observations, problem.design, problem.solver
    if observations.correlation or problem.noise.keys:
        pairs = zip(points, spreads[:, 0], strict=True)
        g, d = np.swapaxes([solver.left_out(point, rows, spread) for point, spread in pairs], 0, 1)
        return g, d
    cells, weights = design.cell_of_row[rows], observations.weights[rows]
    if design.cells <= len(cells):
        found = solver.moments(points, design.inputs)[0]
        means, variances, of_ones = (each[:, cells] for each in found)
    else:
        means, variances, of_ones = solver.moments(points, take(design.inputs, cells))[0]
    g = weights * (observations.centred[rows] - [[p.intercept] for p in points] - means)
    variances += spreads * (1 - of_ones) ** 2
    return g, weights * np.maximum(1 - weights * variances, 1e-15)


def _of_heavy_row(
    problem: Problem, draws: np.ndarray, row: int, own: np.ndarray, free_intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Give g and d for a row whose `own` weights drown the others in rounding, by lowering them.

    What the others say of its f does not depend on them.
    """
    weights = problem.observations.weights.copy()
    share = _HEAVY**0.5 * np.median(weights) / own.max()
    weights[row] *= share
    lighter = problem.with_weights(weights)
    for values in draws if free_intercept else ():
        best = lighter.solver.intercept(lighter.point(values))[0]
        values[INTERCEPT] = problem.observations.scale.centre + best
    residuals, variances = conditionals(lighter, draws, slice(row, row + 1), free_intercept)
    d = 1 / (variances[:, 0] / draws[:, SIGMA] ** 2 - (1 / share - 1) / own)
    return d * residuals[:, 0], d


def pointwise(problem: Problem, draws: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
    """Give the log-density of each row given the others, as (draws, rows)."""
    return log_density(*conditionals(problem, draws, rows))


def over_draws(problem: Problem, draws: np.ndarray, prob: float) -> np.ndarray:
    """Give the mean, sd and interval of each leave-one-out residual, as (4, rows)."""
    parts = loo.row_chunks(problem.observations.rows, len(draws))
    return np.hstack([summarise(*conditionals(problem, draws, rows), prob) for rows in parts])


def around_estimate(estimate: np.ndarray, uncertainty: Uncertainty, prob: float) -> np.ndarray:
    """Give the same at a point estimate, with its mean square error."""
    problem, free = uncertainty.problem, uncertainty.has_intercept
    residuals = conditionals(problem, estimate[None])[0]
    moved, variances = conditionals(problem, uncertainty.mode[None], free_intercept=free)
    return summarise(residuals, variances + (moved - residuals) ** 2, prob, uncertainty.dof)


def elpd(problem: Problem, draws: np.ndarray, labels: np.ndarray) -> Any:
    """Estimate the expected log predictive density, reweighting posterior draws by PSIS."""
    operations = problem.solver.draw_operations if problem.solver.spectrum is None else 0.0
    draws = draws[:: loo.stride(len(draws), len(labels), operations)]
    return loo.by_importance(partial(pointwise, problem, draws), len(draws), labels)


def elpd_of_estimate(estimate: np.ndarray, uncertainty: Uncertainty, labels: np.ndarray) -> Any:
    """Estimate the same after a point estimate, by integrating over the parameters near it."""
    problem, free = uncertainty.problem, uncertainty.has_intercept
    values, scores = np.vstack([uncertainty.mode, uncertainty.sides()]), np.empty(len(labels))
    for rows in loo.row_chunks(len(labels), len(values)):
        densities = log_density(*conditionals(problem, values, rows, free))
        scores[rows] = laplace.left_out(densities[0], densities[1:])
    return loo.result(scores, pointwise(problem, estimate[None]).sum(), labels)


def replicates(problem: Problem, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw how far each response would lie from its own value, given the others: (draws, rows)."""
    residuals, variances = conditionals(problem, draws)
    return rng.normal(-residuals, np.sqrt(variances))


def own_rows_matter(problem: Problem, draws: np.ndarray) -> bool:
    """Say whether rows pull the fit toward themselves enough to distort a predictive check.

    With mean leverage h, ordinary replicates bend the distribution of the PIT values by about
    h / 4. That shows once it passes their own noise, which is about 1 / (2 sqrt(rows)).
    """
    weights = problem.errors(draws[0]).weights
    variances = conditionals(problem, draws)[1] * weights / draws[:, SIGMA, None] ** 2
    return bool(np.abs(np.log(variances)).mean() * np.sqrt(len(weights)) > 2)
