"""Probabilities and scores from draws of a probit's coefficients."""

from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr

from iprior_pymc.design.predictors import Predictors
from iprior_pymc.engines.linear import scores
from iprior_pymc.engines.linear.posterior import SCORED_DRAWS, Sampled, normal_scores
from iprior_pymc.inference import loo
from iprior_pymc.inference.groups import row_labels


class ProbitDraws(Sampled):
    """A posterior on the latent scale, where the error's sd is 1."""

    def __init__(
        self,
        predictors: Predictors,
        means: np.ndarray,
        coefficients: np.ndarray,
        levels: np.ndarray,
    ) -> None:
        super().__init__(predictors, means, coefficients, np.ones(1), levels)
        self._levels, self._step = levels, max(len(levels) // SCORED_DRAWS, 1)

    def _latent(self, X: np.ndarray, step: int) -> np.ndarray:
        """Give the latent means at every `step`-th draw, as (rows, draws)."""
        coefficients = self.coefficients[::step]
        used = np.flatnonzero(coefficients.any(0))
        return X[:, used] @ coefficients[:, used].T + self._levels[::step]

    def probabilities(self, X: np.ndarray, between: np.ndarray, prob: float) -> np.ndarray:
        """Give the mean, sd and interval of the event's probability, as (4, rows)."""
        out, normals = np.empty((4, len(X))), normal_scores(len(self._levels[:: self._step]))
        for rows in scores.runs(X, SCORED_DRAWS):
            latent, extra = self._latent(X[rows], self._step), between[rows, None]
            drawn = ndtr(latent / np.sqrt(1 + extra))
            out[0, rows] = drawn.mean(1)
            if extra.any():
                drawn = ndtr(latent + np.sqrt(extra) * normals)
            out[1, rows] = drawn.std(1)
        # Quantiles need every draw, but Phi of only the two ends.
        ends = self.spread(X, slice(None), "mean", between, prob)[1:]
        out[2:] = ndtr(self.level + X @ self.means + ends)
        return out

    def log_predictive(self, X: np.ndarray, y: np.ndarray, between: np.ndarray) -> np.ndarray:
        """Average over the draws that `probabilities` uses."""
        out, signs = np.empty(len(X)), (2 * y - 1) / np.sqrt(1 + between)
        for rows in scores.runs(X, SCORED_DRAWS):
            out[rows] = scores.log_mean(log_ndtr(signs[rows] * self._latent(X[rows], self._step).T))
        return out

    def loo(self) -> Any:
        """Reweight the draws."""
        X, signs = self.predictors.centred, 2 * self.predictors.y - 1
        step = loo.stride(len(self._levels), len(X))

        def pointwise(rows: slice) -> np.ndarray:
            return log_ndtr(signs[rows] * self._latent(X[rows], step).T)

        labels = row_labels(self.predictors.index)
        return loo.by_importance(pointwise, len(self._levels[::step]), labels)
