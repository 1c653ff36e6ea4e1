"""A Gaussian approximation to the posterior of the weights, at given scales.

Expectation propagation makes it for a probit model, and Laplace's method for any other family.
Both replace each observation's likelihood by a Gaussian *site*.
"""

from collections.abc import Callable

import numpy as np

from iprior_pymc.engines.latent import ep, laplace
from iprior_pymc.engines.latent.gaussian import Gaussian, condition, operations
from iprior_pymc.engines.latent.problem import Problem, State
from iprior_pymc.engines.latent.sites import AnySites, Curvature, Sites
from iprior_pymc.engines.latent.space import Operator
from iprior_pymc.families.pooled import FamilyLikelihood
from iprior_pymc.families.probit import Likelihood

_OPERATIONS = 1e10  # for all of a report's approximations, counting one sweep of each
_MATCHING = 5e3  # operations that updating a site is worth


def first_sites(problem: Problem) -> AnySites:
    """Give sites to start from."""
    if isinstance(problem.likelihood, Likelihood):
        return Sites(*np.full((2, len(problem.likelihood.units), problem.link.functions), 0.5))
    return Curvature(*np.zeros((2, len(problem.likelihood.units), 1)))


def approximate(
    problem: Problem,
    operator: Operator,
    sites: AnySites,
    tolerance: float,
    advance: Callable[[], object] = lambda: None,
) -> State:
    """Update `sites` until no posterior mean could move by `tolerance` of its sd."""
    design = operator.design(problem.intercept.sd)
    if isinstance(sites, Sites):
        return ep.propagate(problem, design, sites, tolerance, advance)
    return laplace.find_mode(problem.at(operator), design, sites, tolerance, advance)


def rebuild(problem: Problem, operator: Operator, sites: AnySites) -> Gaussian:
    """Give the posterior of the weights under sites that were found before."""
    return condition(operator.design(problem.intercept.sd), problem.base, problem.likelihood, sites)


def reported(problem: Problem, operator: Operator, state: State) -> Gaussian:
    """Give the posterior of the weights under the rows' observed information."""
    if isinstance(state, laplace.Expansion) and problem.link.information_is_expected:
        likelihood = problem.at(operator).likelihood
        assert isinstance(likelihood, FamilyLikelihood)
        return rebuild(problem, operator, laplace.observed_sites(likelihood, state))
    return state.gaussian


def gradient(problem: Problem, operator: Operator, state: State) -> np.ndarray:
    """Differentiate the log evidence in the parameters' logs."""
    if isinstance(state, laplace.Expansion):
        return laplace.gradient(problem.at(operator), operator, state)
    gaussian = state.gaussian
    slope = gaussian.design.slope(gaussian.residuals(), gaussian.mean)
    return operator.in_logs(slope.less(gaussian.determinant_slope()))


def affordable_runs(problem: Problem) -> int:
    """Count the approximations that fit in the budget of operations for one report."""
    likelihood = problem.likelihood
    matching = _MATCHING * len(likelihood.units) * problem.link.functions**2
    return int(_OPERATIONS / (operations(likelihood, problem.space.columns.plan) + matching))
