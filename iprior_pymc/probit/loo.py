"""Leave-one-out without refitting.

Reweighting draws of f fails for a row that has many trials or a part of f to itself. So f is
integrated out: at given scales, a Gaussian posterior with the row's own sites divided out (its
*cavity*) is the posterior from the other rows. Only draws of the scales are ever reweighted.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp

from iprior_pymc import loo
from iprior_pymc.probit import ep, pointwise, training
from iprior_pymc.probit.beliefs import Belief, Propagated, Variational
from iprior_pymc.probit.gaussian import Gaussian, cheaper
from iprior_pymc.probit.problem import Intercept, Problem
from iprior_pymc.probit.sites import Sites, lead_moments
from iprior_pymc.progress import progress
from iprior_pymc.thinning import representative

if TYPE_CHECKING:
    from iprior_pymc.probit.model import Probit

FEWEST_DRAWS, MOST_DRAWS = 32, 400
_OPERATIONS = 2e10  # in one sweep of EP at each draw, between those bounds
_TOLERANCE = 0.1
_EVEN = 3.0  # importance weights within this multiple of their mean have no tail to smooth

type Moments = tuple[np.ndarray, np.ndarray]


class Rows:
    """The distinct training rows, and where their observations lie among the sites."""

    def __init__(self, model: "Probit") -> None:
        self.units, self.counts, self.copies = training.distinct_rows(model)
        likelihood, link = model.problem.likelihood, model.problem.link
        rows, labels = np.nonzero(self.counts)
        self._sites = np.searchsorted(
            likelihood.units * link.classes + likelihood.labels,
            self.units[rows] * link.classes + labels,
        )
        self._leads, self._repeats = link.leads[labels], self.counts[rows, labels, None, None]
        self._starts = np.flatnonzero(np.diff(rows, prepend=-1))

    def posterior(self, problem: Problem, gaussian: Gaussian) -> Moments:
        """Give each row's latent mean and covariance."""
        mean = problem.offset + problem.intercept.mean + gaussian.design @ gaussian.mean
        return mean[self.units], gaussian.covariances(gaussian.design)[self.units]

    def cavity(self, sites: Sites, mean: np.ndarray, covariance: np.ndarray) -> Moments:
        """Divide each row's own sites out of those moments."""
        own = Sites(sites.precisions[self._sites], sites.shifts[self._sites]).in_latent(self._leads)
        precision, shift = (np.add.reduceat(self._repeats * each, self._starts) for each in own)
        widening = np.linalg.inv(np.eye(mean.shape[1]) - covariance @ precision)
        return (widening @ (mean[..., None] - covariance @ shift))[..., 0], widening @ covariance


def elpd(model: "Probit", belief: Belief) -> Any:
    """Estimate the expected log predictive density of each row, given the others."""
    rows = Rows(model)
    if isinstance(belief, Propagated):
        posterior = rows.posterior(model.problem, belief.gaussian)
        cavity = rows.cavity(belief.sites, *posterior)
    elif isinstance(belief, Variational):
        posterior, cavity = _variational(rows, belief)
    else:
        return _over_scales(model, rows, belief)
    scores, within = (belief.log_average(rows.counts, *each) for each in (cavity, posterior))
    return loo.result(scores[rows.copies], within[rows.copies].sum(), model._row_labels)


def _variational(rows: Rows, belief: Variational) -> tuple[Moments, Moments]:
    """Give each row's moments under ``vem``, and those that it would give without that row.

    Its mean is the mode, which one Newton step moves. Its own covariance is too narrow for that
    step, so the sites here are the likelihood's curvature at the mode.
    """
    problem, likelihood = belief.problem, belief.problem.likelihood
    design = ep.design_matrix(problem, belief.operator)
    mean = problem.offset + belief.intercepts + design[:, :-1] @ belief.weights[0]
    shape = (len(likelihood.units), belief.link.functions)
    certain = np.zeros((*shape, shape[1]))
    leads = lead_moments(belief.link, likelihood.labels, mean[likelihood.units], certain)
    sites = Sites(*np.zeros((2, *shape)))
    for _ in range(1 if belief.link.binary else 5):
        sites = sites.matched(*sites.margins(*leads))
    curved = ep.condition(problem, design, sites).covariances(design)[rows.units]
    mean, own = mean[rows.units], belief.covariances(design)[rows.units]
    left = 1 - rows.counts.sum(axis=1)[:, None, None] * own[:, :1, :1]
    return (mean, own), (rows.cavity(sites, mean, curved)[0], own / left)


def _typical_draws(belief: Belief) -> np.ndarray:
    """Choose as many draws as their cost allows, in an order that keeps each near the last."""
    problem, likelihood = belief.problem, belief.problem.likelihood
    cost = cheaper(likelihood, problem.space.size)[1]
    cost += 5e3 * len(likelihood.units) * belief.link.functions**2
    traits = np.hstack([belief.logs, belief.signs])
    if problem.intercept.other:
        traits = np.hstack([traits, belief.intercepts])
    if not np.ptp(traits, axis=0).any():
        return np.zeros(1, dtype=int)
    draws = representative(traits, int(np.clip(_OPERATIONS / cost, FEWEST_DRAWS, MOST_DRAWS)))
    coefficients = problem.parameters.coefficients(belief.logs[draws], belief.signs[draws])
    return draws[np.argsort(np.abs(coefficients) @ problem.space.norms, kind="stable")]


def _over_scales(model: "Probit", rows: Rows, belief: Belief) -> Any:
    """Run EP at draws of the scales, and reweight its cavities' densities."""
    problem, draws, settled = model.problem, _typical_draws(belief), True
    sites = Sites(*np.full((2, len(problem.likelihood.units), belief.link.functions), 0.5))
    densities, within = np.empty((2, len(rows.units), len(draws)))
    with progress("Leave-one-out", len(draws)) as advance:
        for at, draw in enumerate(draws):
            if model.problem.intercept.other:  # EP cannot integrate it, so it joins the scales
                problem = replace(problem, intercept=Intercept(belief.intercepts[draw], 0.0))
            operator = problem.space.at(belief.logs[draw], belief.signs[draw])
            design = ep.design_matrix(problem, operator)
            state = ep.propagate(problem, design, sites, _TOLERANCE, lambda: None)
            sites, settled = state.sites, settled and state.error < _TOLERANCE
            posterior = rows.posterior(problem, state.gaussian)
            densities[:, at], within[:, at] = (
                pointwise.averaged_log_likelihood(belief.link, rows.counts, *each)
                for each in (rows.cavity(sites, *posterior), posterior)
            )
            advance()
    scores, pareto_k = _reweighted(densities)
    total = (logsumexp(within, axis=1) - np.log(len(draws)))[rows.copies].sum()
    result = loo.result(
        scores[rows.copies], total, model._row_labels, pareto_k[rows.copies], len(draws)
    )
    result.warning |= not settled
    return result


def _reweighted(densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average each row's densities under the posterior without it, and give its Pareto k."""
    from arviz_stats.base import array_stats

    draws, pareto_k = densities.shape[1], np.zeros(len(densities))
    log_weights = -densities - logsumexp(-densities, axis=1, keepdims=True)
    uneven = log_weights.max(axis=1) > np.log(_EVEN / draws)
    if uneven.any() and draws >= FEWEST_DRAWS:
        log_weights[uneven], pareto_k[uneven] = array_stats.psislw(densities[uneven])
    return logsumexp(densities + log_weights, axis=1), pareto_k
