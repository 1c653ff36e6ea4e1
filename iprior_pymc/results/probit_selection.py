"""The results of variable selection for a response of two values."""

from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import log_ndtr

from iprior_pymc.common.options import require_choice, require_probability
from iprior_pymc.data import missing
from iprior_pymc.design import effects
from iprior_pymc.engines.linear.probit import ProbitDraws
from iprior_pymc.results.base import DEFAULT_PROB
from iprior_pymc.results.selection import SelectionFit


class ProbitSelectionFit(SelectionFit):
    """A `SelectionFit` with no ``sigma``. Coefficients and effects are on the probit scale."""

    _SCALES = ("kappa",)
    _posterior: ProbitDraws

    @override
    def _make_posterior(self) -> ProbitDraws:
        read, beta = self.model.predictors, self._draws("beta")
        levels = self._draws("intercept") + beta @ read.means
        return ProbitDraws(read, self._average("beta").to_numpy(), beta, levels)

    @missing.in_place
    def predict(
        self,
        new: Any = None,
        kind: str = "mean",
        prob: float = DEFAULT_PROB,
        *,
        new_groups: str = "error",
    ) -> pd.DataFrame:
        """Predict the probability of the event, averaged over models.

        Parameters
        ----------
        new, prob, new_groups
            As for a linear model.
        kind : {"mean", "response", "link"}
            The probability; a new observation, which is 1 for the event and otherwise 0; or the
            linear predictor.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, with the index of `new`.
        """
        require_choice("kind", kind, ("mean", "response", "link"))
        require_probability("prob", prob)
        X, index, between = self._rows(new, new_groups)
        if kind == "link":
            summary = self._identified.summarise(X, slice(None), "mean", between, prob)
        else:
            summary = self._posterior.probabilities(*self._restated(X, between), prob)
        if kind == "response":
            chance, tail = summary[0], (1 - prob) / 2
            summary[1:] = np.sqrt(chance * (1 - chance)), chance > 1 - tail, chance > tail
        return effects.tabulate(summary, index)

    @override
    def _read_response(self, column: pd.Series) -> np.ndarray:
        return self.model.response.count(column)[:, 1]

    @property
    @override
    def _effect_scale(self) -> str:
        return f"probit of {self._probability_name}"

    @property
    def _probability_name(self) -> str:
        return f"P({self.model.predictors.response} = {self.model.response.keys[1]})"

    @cached_property
    @override
    def _training_means(self) -> pd.Series:
        return self.predict()["mean"]

    @override
    def _fitted_values(self) -> pd.Series:
        return self._training_means.rename(f"fitted {self._probability_name}")

    @override
    def _replicates(self, draws: xr.Dataset, rng: np.random.Generator) -> np.ndarray:
        means = self._linear_predictors(draws)
        return 1 * (means > rng.standard_normal(means.shape))

    @override
    def _log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        return log_ndtr((2 * self.model.y - 1) * self._linear_predictors(draws))
