"""What a trial Nystrom fit looks like at a fixed sample of cells."""

import numpy as np

from iprior_pymc.design.growth import Trial, misses_detail
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import take
from iprior_pymc.engines.marginal.ml import Estimate
from iprior_pymc.engines.marginal.problem import Problem

_CELLS = 2000


def probe(problem: Problem, pooled: Pooled, estimate: Estimate) -> Trial:
    """Give the posterior of f at the sample, and check its residuals for missed detail."""
    design, observations, solver = problem.design, problem.observations, problem.solver
    point, sigma = problem.point(estimate.values), estimate.values[-1]
    cells = np.random.default_rng(0).choice(design.cells, min(design.cells, _CELLS), replace=False)
    (means,), (variances,) = solver.predict([point], take(design.inputs, cells))
    sds = sigma * np.sqrt(variances + 1 / observations.weights.sum())

    unresolved = False
    if observations.correlation is None:
        responses = pooled.targets[:, 0] / pooled.root - point.intercept

        def residuals(at: np.ndarray) -> np.ndarray:
            return (responses[at] - solver.predict([point], take(design.inputs, at))[0]).T

        unresolved = misses_detail(design, np.arange(design.cells), cells, residuals)
    return Trial(estimate.log_likelihood, point.shape, means, sds, unresolved)
