"""What a trial Nystrom fit looks like at a fixed sample of cells."""

from typing import NamedTuple

import numpy as np

from iprior_pymc.design.growth import Trial, misses_detail
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import take
from iprior_pymc.engines.marginal.likelihood import SIGMA
from iprior_pymc.engines.marginal.ml import Estimate, maximise
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.solvers.base import Solver

_CELLS = 2000
_EXPLORED_OPERATIONS = 430**3  # rounds on a smaller matrix search every mode


class TrialFit(NamedTuple):
    """The maximum likelihood fit on one set of trial features."""

    solver: Solver
    estimate: Estimate
    summary: Trial

    @classmethod
    def after(cls, last: "TrialFit | None", problem: Problem, pooled: Pooled) -> "TrialFit":
        """Fit. A large round follows the `last` one's mode, unless that missed something."""
        solver = problem.solver
        explore = not last or last.summary.unresolved or solver.operations < _EXPLORED_OPERATIONS
        with solver.threads():
            estimate = maximise(problem, last.estimate.values if last else None, explore)
        return cls(solver, estimate, assess(problem, pooled, estimate))


def assess(problem: Problem, pooled: Pooled, estimate: Estimate) -> Trial:
    """Give the posterior of f at the sample, and check its residuals for missed detail."""
    design, observations, solver = problem.design, problem.observations, problem.solver
    point, sigma = problem.point(estimate.values), estimate.values[SIGMA]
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
