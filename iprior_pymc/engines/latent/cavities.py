"""Each row's density given the other rows, at one value of the scales.

A Gaussian posterior with the row's own sites divided out, its *cavity*, is nearly the posterior
from the others. It is not if their sites leaned on that row, as on the one row that keeps two
classes from being separable. EP is then run again without it.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from iprior_pymc.engines.latent import ep, pointwise, training
from iprior_pymc.engines.latent.function import Variational
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.sites import Sites, lead_moments
from iprior_pymc.families.probit import Likelihood

if TYPE_CHECKING:
    from iprior_pymc.specs.probit import ProbitSpec

TOLERANCE = 0.1
_INFLUENTIAL = 0.2  # in nats that a row loses by being left out
_MOST_REFITS = 60


class Rows:
    """The distinct training rows, and where their observations lie among the sites.

    Attributes
    ----------
    units, counts, copies : ndarray
        As from `training.distinct_rows`.
    affordable : int
        How many runs of EP are quick at this size.
    """

    def __init__(self, model: "ProbitSpec") -> None:
        self.units, self.counts, self.copies = training.distinct_rows(model)
        likelihood, link = model.problem.likelihood, model.problem.link
        rows, labels = np.nonzero(self.counts)
        self._sites = np.searchsorted(
            likelihood.units * link.classes + likelihood.labels,
            self.units[rows] * link.classes + labels,
        )
        self._leads, self._repeats = link.leads[labels], self.counts[rows, labels, None, None]
        self._starts = np.flatnonzero(np.diff(rows, prepend=-1))
        self.affordable = ep.affordable_runs(model.problem)

    def under_ep(self, problem: Problem, state: ep.State) -> tuple[np.ndarray, np.ndarray]:
        """Give each row's log-density under the whole posterior, and under its cavity."""
        gaussian, link = state.gaussian, problem.link
        mean = problem.offset + problem.intercept.mean + gaussian.design @ gaussian.mean
        whole = mean[self.units], gaussian.covariances(gaussian.design)[self.units]
        cavity = self._cavity(state.sites, *whole)
        return (
            pointwise.averaged_log_likelihood(link, self.counts, *whole),
            pointwise.averaged_log_likelihood(link, self.counts, *cavity),
        )

    def under_vem(self, belief: Variational) -> tuple[np.ndarray, np.ndarray]:
        """Give the same for ``vem``.

        Its mean is the mode, which one Newton step moves. Its own covariance is too narrow for that
        step, so the sites here are the likelihood's curvature at the mode.
        """
        problem, likelihood = belief.problem, belief.problem.likelihood
        design = ep.design_matrix(problem, belief.operator)
        mean = problem.offset + belief.intercept + design[:, :-1] @ belief.weights
        shape = (len(likelihood.units), belief.link.functions)
        certain = np.zeros((*shape, shape[1]))
        leads = lead_moments(belief.link, likelihood.labels, mean[likelihood.units], certain)
        sites = Sites(*np.zeros((2, *shape)))
        for _ in range(1 if belief.link.binary else 5):
            sites = sites.matched(*sites.margins(*leads))
        curved = ep.condition(problem, design, sites).covariances(design)[self.units]
        mean, own = mean[self.units], belief.covariances(design)[self.units]
        left = 1 - self.counts.sum(axis=1)[:, None, None] * own[:, :1, :1]
        return (
            belief.log_average(self.counts, mean, own),
            belief.log_average(self.counts, self._cavity(sites, mean, curved)[0], own / left),
        )

    def _cavity(
        self, sites: Sites, mean: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Divide each row's own sites out of its latent moments."""
        own = Sites(sites.precisions[self._sites], sites.shifts[self._sites]).in_latent(self._leads)
        precision, shift = (np.add.reduceat(self._repeats * each, self._starts) for each in own)
        widening = np.linalg.inv(np.eye(mean.shape[1]) - covariance @ precision)
        return (widening @ (mean[..., None] - covariance @ shift))[..., 0], widening @ covariance

    def influential(self, within: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        """List the rows whose cavities most need checking, as far as that is affordable."""
        order = np.argsort(left_out - within, kind="stable")[: min(self.affordable, _MOST_REFITS)]
        return order[(within - left_out)[order] > _INFLUENTIAL]

    def refitted(
        self, problem: Problem, state: ep.State, left_out: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Replace these `rows` of `left_out` by the ratio of the evidence with and without each."""
        likelihood, scores = problem.likelihood, left_out.copy()
        for row in rows:
            counts = np.zeros((len(problem.offset), problem.link.classes))
            counts[likelihood.units, likelihood.labels] = likelihood.counts
            counts[self.units[row]] -= self.counts[row]
            units, kept = counts.any(axis=1), counts[likelihood.units, likelihood.labels] > 0
            rest = replace(
                problem, likelihood=Likelihood(counts[units]), offset=problem.offset[units]
            )
            sites = Sites(state.sites.precisions[kept], state.sites.shifts[kept])
            refit = ep.propagate(rest, state.gaussian.design[units], sites, TOLERANCE, lambda: None)
            if refit.error < TOLERANCE:
                orders = pointwise.log_orders(self.counts[row]) if problem.link.binary else 0.0
                scores[row] = state.evidence - refit.evidence + orders
        return scores
