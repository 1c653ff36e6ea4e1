"""The model-averaged posterior, with each model's coefficients and sigma integrated out."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import xarray as xr

from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.design.predictors import Predictors
from iprior_pymc.engines.linear.posterior import SCORED_DRAWS, Conjugate, flat
from iprior_pymc.engines.linear.scores import Given
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.ranking import first_visits
from iprior_pymc.engines.selection.single import SingleModel

# A model of k columns costs about _OVERHEAD + k^2 units, and each _WORK_A_STEP thins once more.
_OVERHEAD, _WORK_A_STEP = 2000, 1e7


class Averaged(Conjugate):
    """Draws of models and of kappa."""

    def __init__(
        self,
        predictors: Predictors,
        problem: Callable[[], Problem],
        draws: xr.Dataset,
        means: np.ndarray,
    ) -> None:
        """Take a way to get the `problem`, whose cross-products only the scores need."""
        super().__init__(predictors, means, flat(draws, "beta"), flat(draws, "sigma"))
        self._problem, self._draws = problem, draws

    @cached_property
    def _gamma(self) -> np.ndarray:
        return (flat(self._draws, "gamma") > 0)[:, self._problem().space.free]

    @cached_property
    def _first(self) -> np.ndarray:
        return first_visits(self._gamma)

    @property
    def least_step(self) -> int:
        """Each distinct model needs a factorisation, so many large ones are thinned."""
        sizes = self._gamma[np.unique(self._first)].sum(1)
        work = np.sum(_OVERHEAD + sizes**2)
        return max(min(int(work / _WORK_A_STEP), len(self._first) // SCORED_DRAWS), 1)

    def spread(
        self, X: np.ndarray, columns: slice, kind: str, between: np.ndarray, prob: float
    ) -> np.ndarray:
        """Summarise the draws, whose sd means nothing where the posterior has none."""
        out = super().spread(X, columns, kind, between, prob)
        if len(self.predictors.y) <= 3:
            out[0, out[0] > 0] = np.inf
        return out

    def given(self, X: np.ndarray, y: np.ndarray, step: int, training: bool) -> Given:
        """Work in each model's eigenbasis, where every kappa costs one pass over the rows."""
        problem, first = self._problem(), self._first[::step]
        log_kappa = np.log(np.maximum(flat(self._draws, "kappa")[::step], 1e-300))
        fitted, leverages = np.empty((2, len(first), len(X)))
        squares, n = np.empty((len(first), 1)), problem.slab.n
        working = np.flatnonzero(problem.mask(self._gamma[np.unique(first)].any(0)))
        columns = np.ascontiguousarray(problem.basis[:, working].T @ X.T)
        with one_blas_thread():
            for visit in np.unique(first):
                at = np.flatnonzero(first == visit)
                single = SingleModel(problem, self._gamma[visit])
                variances, squares[at, 0] = single.given(log_kappa[at])
                along = single.vectors.T @ columns[np.searchsorted(working, single.columns)]
                fitted[at] = (problem.y_sd * variances * single.with_y) @ along
                leverages[at] = variances @ along**2 + 1 / n
        noise = problem.y_sd**2 * squares / (n - 1)
        return Given(y - problem.y_mean - fitted, leverages, noise, n - 1)
