"""Fits on trial features, and what they look like at a fixed sample of cells."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.growth import Trial, misses_detail, rank_of_detail
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import take
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.engines.marginal.likelihood import SIGMA
from iprior_pymc.engines.marginal.ml import Estimate, maximise
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.solvers.base import Solver
from iprior_pymc.solvers.cross_products import Known
from iprior_pymc.solvers.varying import Varying

_CELLS = 2000  # at which fits are compared
_RESIDUAL_CELLS = 50_000  # which show a pattern that holds a thousandth of the variance
_EXPLORED_OPERATIONS = 430**3  # Nystrom rounds on a smaller matrix search every mode


class TrialFit(NamedTuple):
    """The maximum likelihood fit on one set of trial features."""

    problem: Problem
    estimate: Estimate
    summary: Trial
    known: Known

    @classmethod
    def after(
        cls,
        last: "TrialFit | None",
        features: FeatureSet,
        pooled: Pooled,
        problem_on: Callable[[FeatureSet, Known], Problem],
    ) -> "TrialFit":
        """Fit. A later round follows the `last` one's mode, unless that may have missed one."""
        known = last.known if last else {}
        problem, is_truncated = problem_on(features, known), isinstance(features, Truncated)
        solver = problem.solver
        # New landmarks change the likelihood's shape; more eigenvectors only refine it.
        explore = not is_truncated and solver.operations < _EXPLORED_OPERATIONS
        explore = explore or not last or last.summary.unresolved or bool(last.estimate.failure)
        with solver.threads():
            estimate = maximise(problem, last.estimate.values if last else None, explore)
            summary = _checked(_summarise(problem, estimate), problem, features, pooled, estimate)
        return cls(problem, estimate, summary, known)

    def on(self, solver: Solver) -> Trial:
        """Give the means of the same estimate by a solver on other features."""
        point = self.problem.point(self.estimate.values)
        inputs = take(solver.design.inputs, _sample(solver.design.cells, _CELLS))
        return self.summary._replace(means=solver.means([point], inputs)[0])


def _sample(cells: int, most: int) -> np.ndarray:
    return (
        np.random.default_rng(0).choice(cells, most, replace=False)
        if cells > most
        else np.arange(cells)
    )


def _summarise(problem: Problem, estimate: Estimate) -> Trial:
    """Give the posterior of f at the sample."""
    design, point = problem.design, problem.point(estimate.values)
    inputs = take(design.inputs, _sample(design.cells, _CELLS))
    (means,), (variances,) = problem.solver.predict([point], inputs)
    sds = estimate.values[SIGMA] * np.sqrt(variances + 1 / problem.observations.weights.sum())
    return Trial(estimate.log_likelihood, point.shape[: len(design.shaped)], means, sds)


def _checked(
    trial: Trial, problem: Problem, features: FeatureSet, pooled: Pooled, estimate: Estimate
) -> Trial:
    """Add what the scales and the residuals say of the ranks that are needed."""
    design, solver, point = problem.design, problem.solver, problem.point(estimate.values)
    ranks = {}
    if isinstance(features, Truncated):
        ranks = features.ranks_for(point.coefficients * problem.observations.weights.sum())
    if problem.observations.correlation is not None or isinstance(solver, Varying):
        return trial._replace(ranks=ranks)

    def residuals(at: np.ndarray) -> np.ndarray:
        responses = pooled.targets[at, 0] / pooled.root[at] - point.intercept
        return responses[:, None] - solver.means([point], take(design.inputs, at)).T

    sample = _sample(design.cells, _CELLS)
    if not isinstance(features, Truncated):
        every = np.arange(design.cells)
        return trial._replace(unresolved=misses_detail(design, every, sample, residuals))
    if design.cells > _CELLS:
        sample = _sample(design.cells, _RESIDUAL_CELLS)
        left = residuals(sample)[:, 0] * pooled.root[sample]
    else:
        assert trial.means is not None
        left = pooled.targets[sample, 0] - pooled.root[sample] * (point.intercept + trial.means)
    finer = {
        k: rank_of_detail(np.argsort(design.cell_codes[k][sample], kind="stable"), left, rank)
        for k, rank in features.ranks.items()
    }
    ranks = {k: max(ranks[k], finer[k]) for k in ranks}
    return trial._replace(ranks=ranks, unresolved=any(finer.values()))
