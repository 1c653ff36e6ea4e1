"""What a trial Nystrom fit by EP looks like at a fixed sample of units."""

import numpy as np
from scipy.spatial import KDTree

from iprior_pymc.growth import SETTLED_SDS, Trial
from iprior_pymc.probit import ep
from iprior_pymc.probit.problem import Problem
from iprior_pymc.progress import progress
from iprior_pymc.variables import Smooth

_UNITS = 4000
_MAX_DIMENSIONS = 3
_NEGLIGIBLE = 0.025  # a change in a latent value that moves no probability by more than 0.01


def probe(
    problem: Problem, cell_of_unit: np.ndarray, start: ep.Start | None
) -> tuple[Trial, ep.Start]:
    """Fit, and give the latent posterior at the sample and a start for the next fit.

    Two ranks also agree if both are too low to see a fast oscillation, but the residuals of
    neighbours are then correlated.
    """
    with progress(f"EP sweeps in a basis of {problem.space.size}") as advance:
        evidence = ep.Evidence(problem, start, advance)
        summit = evidence.maximise()
    design, gaussian, count = problem.space.design, evidence.state.gaussian, len(cell_of_unit)
    units = np.random.default_rng(0).choice(count, min(count, _UNITS), replace=False)
    rows = gaussian.design[units]
    sds = np.sqrt(
        np.einsum("iaa->ia", gaussian.covariances(rows)) + (_NEGLIGIBLE / SETTLED_SDS) ** 2
    )

    residuals, unresolved = gaussian.residuals(), False
    for variable, inputs in zip(design.variables, design.inputs, strict=True):
        if isinstance(variable, Smooth) and inputs.shape[1] <= _MAX_DIMENSIONS:
            points = inputs[cell_of_unit]
            two = KDTree(points, balanced_tree=False).query(points[units], k=2)[1]
            nearest = np.where(two[:, 0] == units, two[:, 1], two[:, 0])
            products = np.vecdot(residuals[units], residuals[nearest])
            distinct = 2 * len(variable.values) > design.cells
            unresolved |= distinct and bool(products.sum() > 5 * np.linalg.norm(products))

    shape = problem.parameters.shape(evidence.hyperprior.coordinates.logs(summit.position))
    trial = Trial(summit.trace[-1], shape, rows @ gaussian.mean, sds, unresolved)
    return trial, ep.Start(summit.position, evidence.state.sites, summit.inverse)
