"""Leave-one-out without refitting.

With ``g = inv(V) r`` and ``d = diag(inv(V))``, row i given the others is
``N(y_i - g_i / d_i, 1 / d_i)``. Both follow from the posterior of f at the training rows: for
errors of precision P, ``g = P (r - E[f])`` and ``inv(V) = P - P Cov[f] P``.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from iprior_pymc import loo
from iprior_pymc.design import take
from iprior_pymc.regression.predictive import normal_logp, summarise

if TYPE_CHECKING:
    from iprior_pymc.regression.model import Regression


def conditionals(
    model: "Regression", draws: np.ndarray, rows: slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's leave-one-out residual and variance at each draw, as (draws, rows)."""
    observations, design, solver = model.observations, model.design, model.solver
    points = [model.point(values) for values in draws]
    intercepts = np.array([[point.intercept] for point in points])
    if observations.correlation is None:
        cells, weights = design.cell_of_row[rows], observations.weights[rows]
        if design.cells <= len(cells):
            means, variances = (each[:, cells] for each in solver.predict(points, design.inputs))
        else:
            means, variances = solver.predict(points, take(design.inputs, cells))
        g = weights * (observations.centred[rows] - intercepts - means)
        d = weights * np.maximum(1 - weights * variances, 1e-15)
    else:
        whitener = observations.whiten(np.eye(observations.rows))
        precision = whitener.T[rows] @ whitener
        g, d = np.empty((2, len(points), len(precision)))
        for at, point in enumerate(points):
            resolvent = solver.resolvent(point)
            root = resolvent.function(resolvent.solve(np.eye(solver.size)), design.inputs)
            root = root[design.cell_of_row]
            fitted = root.real @ solver.residual(point)[:, 0]
            g[at] = precision @ (observations.centred - point.intercept - fitted)
            d[at] = (whitener[:, rows] ** 2).sum(axis=0) - (np.abs(precision @ root) ** 2).sum(
                axis=1
            )
    return g / d, draws[:, -1:] ** 2 / d


def pointwise(model: "Regression", draws: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
    """Give the log-density of each row given the others, as (draws, rows)."""
    return normal_logp(*conditionals(model, draws, rows))


def predictions(model: "Regression", draws: np.ndarray, prob: float) -> np.ndarray:
    """Give the mean, sd and interval of each response given the others, as (4, rows)."""
    parts = []
    for rows in loo.row_chunks(len(model.y), len(draws)):
        residuals, variances = conditionals(model, draws, rows)
        parts.append(summarise(model.y[rows] - residuals, variances, prob))
    return np.hstack(parts)


def elpd(model: "Regression", draws: np.ndarray) -> Any:
    """Estimate the expected log predictive density, reweighting any posterior draws by PSIS."""
    draws = draws[:: loo.stride(len(draws), len(model.y), model._draw_seconds)]
    return loo.by_importance(partial(pointwise, model, draws), len(draws), model._row_labels)


def replicates(model: "Regression", draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each response given the others, once for each draw, as (draws, rows)."""
    residuals, variances = conditionals(model, draws)
    return rng.normal(model.y - residuals, np.sqrt(variances))


def own_rows_matter(model: "Regression", draws: np.ndarray) -> bool:
    """Say whether rows pull the fit toward themselves enough to distort a predictive check.

    With mean leverage h, ordinary replicates bend the distribution of the PIT values by about
    h / 4. That shows once it passes their own noise, which is about 1 / (2 sqrt(rows)).
    """
    variances = conditionals(model, draws)[1] * model.observations.weights / draws[:, -1:] ** 2
    return bool(np.abs(np.log(variances)).mean() * np.sqrt(len(model.y)) > 2)
