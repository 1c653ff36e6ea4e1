"""What a trial Nystrom fit looks like at a fixed sample of cells."""

from typing import TYPE_CHECKING

import numpy as np

from iprior_pymc.design import take
from iprior_pymc.growth import Trial
from iprior_pymc.regression.ml import Estimate
from iprior_pymc.solvers.base import Solver
from iprior_pymc.variables import Smooth

if TYPE_CHECKING:
    from iprior_pymc.regression.model import Regression

_CELLS = 2000
_MAX_DIMENSIONS = 3


def probe(model: "Regression", solver: Solver, estimate: Estimate) -> Trial:
    """Give the posterior of f at the sample, and check its residuals for missed detail.

    Two ranks agree if both are too low to see a fast oscillation. The residuals of neighbouring
    cells are then correlated.
    """
    design, observations = model.design, model.observations
    point, sigma = model.point(estimate.values), estimate.values[-1]
    cells = np.random.default_rng(0).choice(design.cells, min(design.cells, _CELLS), replace=False)
    (means,), (variances,) = solver.predict([point], take(design.inputs, cells))
    sds = sigma * np.sqrt(variances + 1 / observations.weights.sum())

    unresolved = False
    if observations.correlation is None:
        pooled = observations.pooled(design)
        responses = pooled.targets[:, 0] / pooled.root - point.intercept
        for variable, inputs in zip(design.variables, design.inputs, strict=True):
            if (
                isinstance(variable, Smooth)
                and inputs.shape[1] <= _MAX_DIMENSIONS
                and 2 * len(variable.values) > design.cells
            ):
                nearest = _nearest(inputs, cells)
                beside = (
                    responses[nearest] - solver.predict([point], take(design.inputs, nearest))[0][0]
                )
                products = (responses[cells] - means) * beside
                unresolved |= bool(products.sum() > 5 * np.linalg.norm(products))
    return Trial(estimate.log_likelihood, point.shape, means, sds, unresolved)


def _nearest(inputs: np.ndarray, cells: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    two = KDTree(inputs, balanced_tree=False, compact_nodes=False).query(inputs[cells], k=2)[1]
    return np.where(two[:, 0] == cells, two[:, 1], two[:, 0])
