"""Linear functionals of the coefficients, with each factor's share of an outer term handed to it.

See `predictors.nesting`. The groups are a sample, so the regression on an outer term also has a
sampling variance: that of least squares on the groups' own coefficients, with Student's t.

A shift of all of a factor's coefficients is not identified either. Where the prior has one, it
is taken out, so that they sum to 0 when weighted by the levels' shares.
"""

from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from iprior_pymc.common.rows import chunks
from iprior_pymc.design.predictors.nesting import Redundancy
from iprior_pymc.engines.linear.posterior import CoefficientPosterior, Sampled

_ROUNDING = 1e-9
_ANY_PROB = 0.5  # for a call that needs only the sds


class Identified:
    """Summaries of ``X coefficients``, for the coefficients as they are reported.

    Attributes
    ----------
    nested : ndarray
        The positions of the coefficients that a factor and an outer term share.
    """

    def __init__(self, posterior: CoefficientPosterior, has_shifts: bool) -> None:
        self.posterior, self._read, self._has_shifts = posterior, posterior.predictors, has_shifts
        self._nestings = self._read.nestings
        shared = [at for each in self._nestings for at in (*each.outer, *each.inner)]
        self.nested = np.unique(np.array(shared, int))

    @property
    def _redundancies(self) -> list[Redundancy]:
        return self._read.redundancies if self._has_shifts else []

    @cached_property
    def columns(self) -> np.ndarray:
        """The positions of all the coefficients whose report differs from the posterior's own."""
        return np.unique(np.concatenate([self.nested, *(r.columns for r in self._redundancies)]))

    @cached_property
    def means(self) -> np.ndarray:
        """The posterior mean of each coefficient."""
        means = self.posterior.means.copy()
        for each in self._nestings:
            slopes = each.regression @ means[each.inner]
            means[each.outer] += slopes
            means[each.inner] -= each.combination @ slopes
        # Shifts have a posterior mean of 0, which only an average of draws misses.
        for columns, shifts in self._redundancies if isinstance(self.posterior, Sampled) else []:
            scales = self._read.scales[columns]
            means[columns] -= shifts @ (means[columns] * scales @ shifts) / scales
        return means

    @cached_property
    def sds(self) -> np.ndarray:
        """The sd of each."""
        sds = self.posterior.sds.copy()
        sds[self.columns] = self.coefficients(_ANY_PROB)[1]
        return sds

    def coefficients(self, prob: float) -> np.ndarray:
        """Summarise the coefficients in `columns`."""
        out, width = np.empty((4, len(self.columns))), len(self.posterior.means)
        for part in chunks(len(self.columns), width, least=100):
            units = 1.0 * (self.columns[part, None] == np.arange(width))
            out[:, part] = self._summarise_unshifted(units, "effect", prob)
        return out

    def intercept(self, prob: float) -> np.ndarray:
        """Summarise the mean of y where every column is 0."""
        return self._summarise_unshifted(-self._read.means[None], "mean", prob)[:, 0]

    def _summarise_unshifted(self, X: np.ndarray, kind: str, prob: float) -> np.ndarray:
        for columns, shifts in self._redundancies:
            scales = self._read.scales[columns]
            X[:, columns] -= X[:, columns] / scales @ shifts @ shifts.T * scales
        return self.summarise(X, slice(None), kind, np.zeros(len(X)), prob)

    def summarise(
        self,
        X: np.ndarray,
        columns: slice,
        kind: str,
        between: np.ndarray,
        prob: float,
    ) -> np.ndarray:
        """Give the mean, sd and interval, as (4, rows). The arguments are those of `spread`."""
        posterior = self.posterior
        if not len(X):
            return np.empty((4, 0))
        X, columns, errors = self.restate(X, columns)
        means = X @ posterior.means[columns] + (kind != "effect") * posterior.level
        variances = [np.einsum("ij,ij->i", each, each) for each in errors]
        level, pairs = (1 + prob) / 2, zip(self._nestings, variances, strict=False)
        widened = sum((stdtrit(len(n.contrasts), level) / ndtri(level)) ** 2 * v for n, v in pairs)
        sds, below, above = posterior.spread(X, columns, kind, between + widened, prob)
        if np.any(widened):  # Student's t widens only the interval; the sd is a standard error
            sds = posterior.spread(X, columns, kind, between + sum(variances), prob)[0]
        return np.array([means, sds, means + below, means + above])

    def restate(
        self, X: np.ndarray, columns: slice = slice(None)
    ) -> tuple[np.ndarray, slice, list[np.ndarray]]:
        """Give the rows that multiply the posterior's own coefficients, and their columns.

        The last result holds, for each nesting, the rows' loadings on standard normal errors.
        """
        every = np.arange(len(self.posterior.means))
        if not np.isin(every[columns], self.nested).any():
            return X, columns, []
        rows, errors = np.zeros((len(X), len(every))), []
        rows[:, columns] = X
        for each, sd in zip(self._nestings[::-1], self._group_sds[::-1], strict=True):
            unexplained = rows[:, each.outer] - rows[:, each.inner] @ each.combination
            # Where a row's outer values are its group's own, only rounding error is left.
            unexplained[np.abs(unexplained) < _ROUNDING * self._read.sds[each.outer]] = 0
            rows[:, each.inner] += unexplained @ each.regression
            errors.append(sd * unexplained @ np.linalg.qr(each.regression.T, "r").T)
        return rows, slice(None), errors[::-1]

    @cached_property
    def _group_sds(self) -> list[float]:
        """The root of the posterior mean of each factor's residual variance."""
        posterior, sds = self.posterior, []
        for each in self._nestings:
            own, none = slice(each.inner[0], each.inner[-1] + 1), np.zeros(len(each.contrasts))
            spreads = posterior.spread(each.contrasts, own, "effect", none, _ANY_PROB)[0]
            sds.append(np.sqrt(np.mean((each.contrasts @ posterior.means[own]) ** 2 + spreads**2)))
        return sds
