"""A fit's posterior of the coefficients, in the form that predictions need."""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import xarray as xr
from scipy.special import ndtri

from iprior_pymc.common.rows import chunks
from iprior_pymc.design.predictors import Predictors
from iprior_pymc.engines.linear import scores
from iprior_pymc.inference import loo

SCORED_DRAWS = 1000


class CoefficientPosterior(ABC):
    """A posterior of the coefficients and of the level, which is the mean of y at centred rows.

    Methods take centred rows `X`, and `between`, the further variance of each that an unseen
    level of a factor brings.

    Attributes
    ----------
    level : float
    means : ndarray of shape (p,)
        The posterior means.
    """

    def __init__(self, predictors: Predictors, level: float, means: np.ndarray) -> None:
        self.predictors, self.level, self.means = predictors, level, means

    @property
    @abstractmethod
    def sds(self) -> np.ndarray:
        """The posterior sd of each coefficient."""

    @abstractmethod
    def spread(
        self, X: np.ndarray, columns: slice, kind: str, between: np.ndarray, prob: float
    ) -> np.ndarray:
        """Give the sd, and the interval less the mean, as (3, rows), from just these `columns`.

        The `kind` is "effect", "mean" (with the level) or "response" (with the error too).
        """

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw levels, and coefficients as (draws, p)."""

    @abstractmethod
    def log_predictive(self, X: np.ndarray, y: np.ndarray, between: np.ndarray) -> np.ndarray:
        """Give the log-density of new responses."""

    @abstractmethod
    def loo(self) -> Any:
        """Leave out each training row in turn."""


class Sampled(CoefficientPosterior):
    """A posterior that is known by its draws.

    Without draws of the `levels`, it uses their exact law given sigma.
    """

    _QUANTILES: ClassVar[str] = "hazen"

    def __init__(
        self,
        predictors: Predictors,
        means: np.ndarray,
        coefficients: np.ndarray,
        sigma: np.ndarray,
        levels: np.ndarray | None = None,
    ) -> None:
        super().__init__(predictors, (predictors.y if levels is None else levels).mean(), means)
        self.coefficients = coefficients
        self.sigma = np.broadcast_to(sigma, len(coefficients))
        self._offsets = np.zeros(len(coefficients)) if levels is None else levels - self.level
        self._level_variances = (levels is None) * self.sigma**2 / len(predictors.y)

    @cached_property
    def sds(self) -> np.ndarray:
        """The posterior sd of each coefficient."""
        parts = chunks(len(self.means), len(self.sigma))
        return np.concatenate([self.coefficients[:, part].std(0) for part in parts])

    def spread(
        self, X: np.ndarray, columns: slice, kind: str, between: np.ndarray, prob: float
    ) -> np.ndarray:
        """Summarise the draws."""
        coefficients, count = self.coefficients[:, columns], len(self.sigma)
        used = np.flatnonzero(coefficients.any(0))
        slopes = coefficients[:, used] - self.means[columns][used]
        # Given sigma, the level and the error are normal and independent of the coefficients.
        # One fixed set of normal scores serves every row, so a row's result is its own.
        normals = normal_scores(count)
        noise = (kind != "effect") * self._level_variances + (kind == "response") * self.sigma**2
        out = np.empty((3, len(X)))
        for rows in chunks(len(X), 2 * max(count, len(used))):
            departures, extra = X[rows, used] @ slopes.T, between[rows]
            if kind != "effect" and self._offsets.any():
                departures += self._offsets
            squares = np.einsum("ij,ij->i", departures, departures) / count
            out[0, rows] = np.sqrt(squares + noise.mean() + extra)
            departures += np.sqrt(noise + extra[:, None] if extra.any() else noise) * normals
            out[1:, rows] = interval(departures, prob, self._QUANTILES)
        return out

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Choose among the draws."""
        chosen = rng.choice(len(self.sigma), count, replace=count > len(self.sigma))
        offsets = rng.normal(self._offsets[chosen], np.sqrt(self._level_variances[chosen]))
        return self.level + offsets, self.coefficients[chosen]


class Conjugate(Sampled):
    """Draws of the prior's parameters, given which the coefficients are normal."""

    @abstractmethod
    def given(self, X: np.ndarray, y: np.ndarray, step: int, training: bool) -> scores.Given:
        """Integrate the coefficients out, at every `step`-th draw of the prior's parameters."""

    @property
    def least_step(self) -> int:
        """The step between draws that keeps `given` cheap however few the rows are."""
        return 1

    def log_predictive(self, X: np.ndarray, y: np.ndarray, between: np.ndarray) -> np.ndarray:
        """Average exact densities over the draws."""
        step, out = max(len(self.sigma) // SCORED_DRAWS, 1), np.empty(len(X))
        for rows in scores.runs(X, SCORED_DRAWS):
            given = self.given(X[rows], y[rows], step, training=False)
            out[rows] = scores.log_mean(given.predictive(between[rows]))
        return out

    def loo(self) -> Any:
        """Reweight exact densities over the draws."""
        step = max(loo.stride(len(self.sigma), len(self.predictors.y)), self.least_step)
        given = partial(self.given, step=step, training=True)
        return scores.leave_one_out(self.predictors, given, len(self.sigma[::step]))


def normal_scores(count: int) -> np.ndarray:
    """Give evenly spaced quantiles of the standard normal, in one fixed random order."""
    return np.random.default_rng(0).permutation(ndtri((np.arange(count) + 0.5) / count))


def flat(draws: xr.Dataset, name: str) -> np.ndarray:
    """Give a variable with its chains end to end."""
    values = draws.variables[name].values
    return values.reshape(-1, *values.shape[2:])


def interval(draws: np.ndarray, prob: float, method: str = "hazen") -> np.ndarray:
    """Give each row's central interval as np.quantile would, but far faster, sorting in place."""
    draws.sort(axis=1)
    last, ends = draws.shape[1] - 1, np.array([1 - prob, 1 + prob]) / 2
    at = np.clip(ends * (last + 1) - 0.5 if method == "hazen" else ends * last, 0, last)
    below, above = draws[:, np.floor(at).astype(int)], draws[:, np.ceil(at).astype(int)]
    return (below + at % 1 * (above - below)).T
