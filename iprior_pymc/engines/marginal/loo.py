"""Leave-one-out without refitting.

With ``g = inv(V) r`` and ``d = diag(inv(V))``, row i given the others is
``N(y_i - g_i / d_i, 1 / d_i)``. Both follow from the posterior of f at the training rows: for
errors of precision P, ``g = P (r - E[f])`` and ``inv(V) = P - P Cov[f] P``.
"""

from functools import partial
from typing import Any

import numpy as np

from iprior_pymc.design.terms import take
from iprior_pymc.engines.marginal.likelihood import SIGMA
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.uncertainty import Uncertainty
from iprior_pymc.engines.mixtures import log_density, summarise
from iprior_pymc.inference import laplace, loo
from iprior_pymc.solvers.varying import Varying

_ROOT_COLUMNS = 1000


def _random_root(size: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1.0, 1.0], (size, _ROOT_COLUMNS)) / _ROOT_COLUMNS**0.5


def conditionals(
    problem: Problem, draws: np.ndarray, rows: slice = slice(None), free_intercept: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's leave-one-out residual and variance at each draw, as (draws, rows).

    With `free_intercept`, each draw's intercept is its best one, and is integrated out too.
    """
    observations, design, solver = problem.observations, problem.design, problem.solver
    if isinstance(solver, Varying):
        extra = problem.parameters.extra
        held = ((problem.held(each[extra]), np.delete(each, extra)[None]) for each in draws)
        residuals, variances = np.hstack([conditionals(*e, rows, free_intercept) for e in held])
        return residuals, variances
    points = [problem.point(values) for values in draws]
    intercepts = np.array([[point.intercept] for point in points])
    spreads = np.array([[1 / solver.intercept(p)[1] if free_intercept else 0.0] for p in points])
    if observations.correlation is None:
        cells, weights = design.cell_of_row[rows], observations.weights[rows]
        if design.cells <= len(cells):
            found = solver.moments(points, design.inputs)[0]
            means, variances, of_ones = (each[:, cells] for each in found)
        else:
            means, variances, of_ones = solver.moments(points, take(design.inputs, cells))[0]
        g = weights * (observations.centred[rows] - intercepts - means)
        variances += spreads * (1 - of_ones) ** 2
        d = weights * np.maximum(1 - weights * variances, 1e-15)
    else:
        whitener = observations.correlation.whitener * np.sqrt(observations.weights)
        whitener = whitener if isinstance(whitener, np.ndarray) else whitener.tocsc()
        precision = whitener.T[rows] @ whitener
        g, d = np.empty((2, len(points), precision.shape[0]))
        # Random columns give what f explains, which is the smaller part of d, to within 5%.
        columns = np.eye(solver.size) if solver.size <= _ROOT_COLUMNS else _random_root(solver.size)
        for at, point in enumerate(points):
            resolvent = solver.resolvent(point)
            solved = resolvent.solve(
                np.hstack([solver.residual(point), solver.targets[:, 1:], columns])
            )
            values = resolvent.function(solved, resolvent.rows(design.inputs))[design.cell_of_row]
            g[at] = precision @ (observations.centred - point.intercept - values[:, 0].real)
            explained = (np.abs(precision @ values[:, 2:]) ** 2).sum(axis=1)
            explained += spreads[at] * (precision @ (1 - values[:, 1].real)) ** 2
            d[at] = (whitener[:, rows] ** 2).sum(axis=0) - explained
    return g / d, draws[:, SIGMA, None] ** 2 / d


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
    draws = draws[:: loo.stride(len(draws), len(labels), problem.solver.draw_operations)]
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
