"""Each row's density given the other rows, at one value of the scales.

A Gaussian posterior with the row's own sites divided out, its *cavity*, is nearly the posterior
from the others. It is not if their sites leaned on that row, as on the one row that keeps two
classes from being separable. The approximation is then made again without it.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, override

import numpy as np

from iprior_pymc.engines.latent import approximation, ep, laplace, quadrature, training
from iprior_pymc.engines.latent.function import Variational
from iprior_pymc.engines.latent.gaussian import condition
from iprior_pymc.engines.latent.problem import Problem, State
from iprior_pymc.engines.latent.sites import Sites, difference_moments
from iprior_pymc.families.base import log_orders
from iprior_pymc.families.probit import Likelihood

TOLERANCE = 0.1
_INFLUENTIAL = 0.2  # in nats that a row loses by being left out
_MOST_REFITS = 60


class Rows(ABC):
    """The distinct training rows. Each method's `problem` has its family's parameters set.

    Attributes
    ----------
    units, responses, copies : ndarray
        As from `training.distinct_rows`, with each row as often as it occurs.
    affordable : int
        How many approximations are quick at this size.
    """

    def __init__(self, problem: Problem) -> None:
        found = training.distinct_rows(problem.unit_of_row, problem.responses)
        self.units, self.responses, copies = found
        self.copies = np.repeat(copies, problem.frequencies.astype(int))
        self.affordable = approximation.affordable_runs(problem)

    @abstractmethod
    def _own_sites(self, sites: Any) -> tuple[np.ndarray, np.ndarray]:
        """Give the precision matrix and shift column that each row adds to its latent values."""

    def _log_average(self, problem: Problem, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Give the log of each row's density, averaged over normal latent values."""
        extra = problem.likelihood.extra
        return quadrature.log_average(problem.link, self.responses, extra, mean, spread)

    @abstractmethod
    def _without(self, problem: Problem, state: State, row: int) -> float | None:
        """Give a row's log-density as the ratio of the evidence with and without it, or None.

        The Gaussian without it would not do: a level that loses its only event is very skewed.
        """

    def densities(self, problem: Problem, state: State) -> tuple[np.ndarray, np.ndarray]:
        """Give each row's log-density under the whole posterior, and under its cavity."""
        gaussian = state.gaussian
        mean = problem.base + gaussian.design @ gaussian.mean
        whole = mean[self.units], gaussian.covariances(gaussian.design)[self.units]
        cavity = self._cavity(state.sites, *whole)
        return self._log_average(problem, *whole), self._log_average(problem, *cavity)

    def _cavity(
        self, sites: Any, mean: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Divide each row's own sites out of its latent moments."""
        precision, shift = self._own_sites(sites)
        left = np.eye(mean.shape[1]) - covariance @ precision
        widening = 1 / np.maximum(left, 1e-12) if mean.shape[1] == 1 else np.linalg.inv(left)
        return (widening @ (mean[..., None] - covariance @ shift))[..., 0], widening @ covariance

    def influential(self, within: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        """List the rows whose cavities most need checking, as far as that is affordable."""
        order = np.argsort(left_out - within, kind="stable")[: min(self.affordable, _MOST_REFITS)]
        return order[(within - left_out)[order] > _INFLUENTIAL]

    def refitted(
        self, problem: Problem, state: State, left_out: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Replace these `rows` of `left_out`, by approximating again without each."""
        scores = left_out.copy()
        for row in rows:
            if (score := self._without(problem, state, row)) is not None:
                scores[row] = score
        return scores


class FamilyRows(Rows):
    """The rows of a GLM, which each have one site."""

    @override
    def _own_sites(self, sites: Any) -> tuple[np.ndarray, np.ndarray]:
        return sites.precisions[..., None], sites.shifts[..., None]

    @override
    def _without(self, problem: Problem, state: Any, row: int) -> float | None:
        likelihood, design = problem.likelihood, state.gaussian.design
        counts = likelihood.counts - (np.arange(len(self.units)) == row)
        rest = replace(problem, likelihood=replace(likelihood, counts=counts))
        with np.errstate(all="ignore"):  # nothing then holds the row's own latent value in range
            refit = laplace.find_mode(rest, design, state.sites, TOLERANCE, lambda: None)
        return state.whole_evidence - refit.whole_evidence if refit.error < TOLERANCE else None


class ClassRows(Rows):
    """The rows of a probit model, and where their observations lie among the sites."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        likelihood, link = problem.likelihood, problem.link
        rows, labels = np.nonzero(self.responses)
        self._sites = np.searchsorted(
            likelihood.units * link.classes + likelihood.labels,
            self.units[rows] * link.classes + labels,
        )
        self._differences, self._repeats = (
            link.differences[labels],
            self.responses[rows, labels, None, None],
        )
        self._starts = np.flatnonzero(np.diff(rows, prepend=-1))

    def under_vem(self, posterior: Variational) -> tuple[np.ndarray, np.ndarray]:
        """Give the same for ``vem``.

        Its mean is the mode, which one Newton step moves. Its own covariance is too narrow for that
        step, so the sites here are the likelihood's curvature at the mode.
        """
        problem, likelihood = posterior.problem, posterior.problem.likelihood
        design = posterior.operator.design(problem.intercept.sd)
        mean = problem.offset + posterior.intercept.mean + design @ posterior.mean
        shape = (len(likelihood.units), posterior.link.functions)
        certain = np.zeros((*shape, shape[1]))
        differences = difference_moments(
            posterior.link, likelihood.labels, mean[likelihood.units], certain
        )
        sites = Sites(*np.zeros((2, *shape)))
        for _ in range(1 if posterior.link.binary else 5):
            sites = sites.matched(*sites.margins(*differences))
        curved = condition(design, problem.base, likelihood, sites).covariances(design)[self.units]
        mean, own = mean[self.units], posterior.covariances(design)[self.units]
        left = 1 - self.responses.sum(axis=1)[:, None, None] * own[:, :1, :1]
        return (
            posterior.log_average(self.responses, mean, own),
            posterior.log_average(self.responses, self._cavity(sites, mean, curved)[0], own / left),
        )

    @override
    def _own_sites(self, sites: Any) -> tuple[np.ndarray, np.ndarray]:
        own = Sites(sites.precisions[self._sites], sites.shifts[self._sites]).in_latent(
            self._differences
        )
        precision, shift = (np.add.reduceat(self._repeats * each, self._starts) for each in own)
        return precision, shift

    @override
    def _without(self, problem: Problem, state: State, row: int) -> float | None:
        likelihood = problem.likelihood
        counts = np.zeros((len(problem.offset), problem.link.classes))
        counts[likelihood.units, likelihood.labels] = likelihood.counts
        counts[self.units[row]] -= self.responses[row]
        units, kept = counts.any(axis=1), counts[likelihood.units, likelihood.labels] > 0
        rest = replace(problem, likelihood=Likelihood(counts[units]), offset=problem.offset[units])
        sites = Sites(state.sites.precisions[kept], state.sites.shifts[kept])
        refit = ep.propagate(rest, state.gaussian.design[units], sites, TOLERANCE, lambda: None)
        orders = log_orders(*self.responses[row]) if problem.link.binary else 0.0
        return float(state.evidence - refit.evidence + orders) if refit.error < TOLERANCE else None


def rows_of(problem: Problem) -> Rows:
    """Give the training rows of either kind of model."""
    return (ClassRows if isinstance(problem.likelihood, Likelihood) else FamilyRows)(problem)
