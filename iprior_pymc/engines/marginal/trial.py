"""A regression's fit on trial features."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.growth import RESIDUALS, Trial, sample
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import take
from iprior_pymc.engines.marginal.likelihood import SIGMA
from iprior_pymc.engines.marginal.ml import Estimate, maximise
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.solvers.base import Solver


class TrialFit(NamedTuple):
    """The maximum likelihood fit on one set of trial features."""

    problem: Problem
    estimate: Estimate

    @classmethod
    def after(cls, last: "TrialFit | None", problem: Problem, explore: bool) -> "TrialFit":
        """Fit, following the `last` one's mode unless that failed or it is to `explore`."""
        explore = explore or not last or bool(last.estimate.failure)
        with problem.solver.threads():
            estimate = maximise(problem, last.estimate.values if last else None, explore)
        return cls(problem, estimate)

    def summary(self, pooled: Pooled | None, solver_on: Callable[[FeatureSet], Solver]) -> Trial:
        """Describe the fit, with its residuals if it has independent rows that are `pooled`."""
        problem, values = self.problem, self.estimate.values
        design, solver, point = problem.design, problem.solver, problem.point(values)
        inputs, total = (
            take(design.inputs, sample(design.cells)),
            problem.observations.weights.sum(),
        )
        with solver.threads():
            (means,), (variances,) = solver.predict([point], inputs)
        trial = Trial(
            np.abs(point.coefficients) * total,
            point.shape[: len(design.shaped)],
            means,
            values[SIGMA] * np.sqrt(variances + 1 / total),
            lambda features: solver_on(features).means([point], inputs)[0],
        )
        if pooled is None:
            return trial
        cells = sample(design.cells, RESIDUALS)
        if len(cells) > len(means):
            means = solver.means([point], take(design.inputs, cells))[0]
        residuals = pooled.targets[cells, 0] - pooled.root[cells] * (point.intercept + means)
        return trial._replace(cells=cells, residuals=residuals[:, None])
