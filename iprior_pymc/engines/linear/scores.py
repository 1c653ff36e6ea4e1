"""Predictive densities, with the intercept and coefficients integrated out.

Given the prior's own parameters, row i has a residual e and a leverage h. Without that row its
residual is ``e / (1 - h)``, its variance ``sigma^2 / (1 - h)``, and the penalised sum of squares
is less by ``e^2 / (1 - h)``. Only the prior's parameters are then left to importance sampling, so
high leverage does no harm.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, logsumexp, softmax

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.rows import chunks
from iprior_pymc.design.predictors import Predictors
from iprior_pymc.inference import loo
from iprior_pymc.inference.groups import row_labels

_ROUNDING = 1e-14
_EFFICIENT = 0.5


class Given(NamedTuple):
    """Some rows' posterior at each draw of the prior's parameters, as (draws, rows).

    Attributes
    ----------
    residuals : ndarray
    leverages : ndarray
        The variance of the mean of y, over ``sigma^2``.
    noise : ndarray of shape (draws, 1)
        ``sigma^2``. If that is integrated out, the penalised sum of squares over `degrees`.
    degrees : float
        Of freedom for sigma: infinite if it is given.
    rests : ndarray, optional
        ``1 - leverages``, where that difference would lose its digits.
    """

    residuals: np.ndarray
    leverages: np.ndarray
    noise: np.ndarray
    degrees: float
    rests: np.ndarray | None = None

    def predictive(self, between: np.ndarray | float = 0.0, step: int = 1) -> np.ndarray:
        """Give the log-density of new responses, which have the further variance `between`."""
        variances = self.noise[::step] * (1 + self.leverages[::step]) + between
        return log_density(self.residuals[::step], variances, self.degrees)

    def left_out(self) -> np.ndarray:
        """Give the log-density of each training response, given all the others."""
        rests = np.maximum(1 - self.leverages, _ROUNDING) if self.rests is None else self.rests
        errors, noise, degrees = self.residuals / rests, self.noise, self.degrees
        if degrees < np.inf:
            squares = np.maximum(degrees * noise - errors * self.residuals, _ROUNDING * noise)
            noise = squares / (degrees - 1)
        return log_density(errors, noise / rests, degrees - 1)


def log_density(residuals: np.ndarray, squared_scales: Any, degrees: float) -> np.ndarray:
    """Give the log-density of Student's t, which is normal for infinite `degrees`."""
    squares = residuals**2 / squared_scales
    if degrees == np.inf:
        return -(np.log(2 * np.pi * squared_scales) + squares) / 2
    tails = (degrees + 1) * np.log1p(squares / degrees)
    return -(np.log(degrees * squared_scales) + tails) / 2 - betaln(0.5, degrees / 2)


def runs(X: np.ndarray, draws: int) -> Iterator[slice]:
    """Split rows into runs that stay small, yet repay the factorisations that each repeats."""
    return chunks(len(X), max(draws, X.shape[1]), least=1000)


def _training_rows(predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
    if len(predictors.y) < 3:
        raise InputError(f"loo() needs at least 3 rows; the model has {len(predictors.y)}.")
    return predictors.centred, predictors.y


def by_quadrature(
    predictors: Predictors, given: Callable[[np.ndarray, np.ndarray], Given], log_masses: np.ndarray
) -> Any:
    """Score every training row, over nodes of the prior's parameters with these masses."""
    (X, y), log_masses = _training_rows(predictors), log_masses[:, None]
    left_out, within = np.empty(len(y)), 0.0
    for rows in runs(X, len(log_masses)):
        found = given(X[rows], y[rows])
        left_out[rows] = -logsumexp(log_masses - found.left_out(), axis=0)
        within += logsumexp(log_masses + found.predictive(), axis=0).sum()
    return loo.result(left_out, within, row_labels(predictors.index))


def leave_one_out(
    predictors: Predictors, given: Callable[[np.ndarray, np.ndarray], Given], draws: int
) -> Any:
    """Score every training row, from a function of centred rows and their responses."""
    (X, y), within = _training_rows(predictors), []
    step = min(draws * len(y) // loo.MAX_VALUES + 1, 5)  # many rows need few draws in sample

    def pointwise(rows: slice) -> np.ndarray:
        densities = np.empty((draws, len(y[rows])))
        for run in runs(X[rows], draws):
            found = given(X[rows][run], y[rows][run])
            densities[:, run] = found.left_out()
            within.append(log_mean(found.predictive(step=step)).sum())
        return densities

    scored = loo.by_importance(pointwise, draws, row_labels(predictors.index))
    # Weights come in clusters, one for each model, and the gaps pass for a heavy tail even when
    # all the weights are nearly equal. No Pareto law describes those, so they have no k.
    pareto_k = scored.pareto_k.to_numpy().copy()
    flagged = np.flatnonzero(pareto_k > scored.good_k)
    for run in chunks(len(flagged), max(draws, X.shape[1])):
        rows = flagged[run]
        weights = softmax(-given(X[rows], y[rows]).left_out(), axis=0)
        pareto_k[rows[1 / (weights**2).sum(0) > max(_EFFICIENT * draws, 50)]] = np.nan
    return replace(
        scored,
        p=float(sum(within) - scored.elpd),  # which must count the coefficients too
        pareto_k=scored.pareto_k.copy(data=pareto_k),
        warning=bool((pareto_k > scored.good_k).any()) or (scored.warning and not len(flagged)),
    )


def log_mean(densities: np.ndarray) -> np.ndarray:
    """Average log-densities over their draws."""
    return logsumexp(densities, axis=0) - np.log(len(densities))
