"""The base of the fits that have one coefficient for each column."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.options import require_choice, require_count, require_probability
from iprior_pymc.data import missing, table
from iprior_pymc.design import effects, new_groups
from iprior_pymc.engines.linear.identified import Identified
from iprior_pymc.engines.linear.posterior import CoefficientPosterior, flat
from iprior_pymc.engines.linear.scores import log_density
from iprior_pymc.inference.groups import require_room
from iprior_pymc.results.base import DEFAULT_PROB, Fit
from iprior_pymc.specs.linear import LinearModel


class LinearFit(Fit[LinearModel]):
    """Predictions, scores and effects, from a `CoefficientPosterior`."""

    _COEFFICIENTS: ClassVar[str]  # their name in the posterior
    _HAS_SHIFTS: ClassVar[bool]  # whether the prior lets all of a factor's coefficients move as one

    @abstractmethod
    def _make_posterior(self) -> CoefficientPosterior:
        """Give the posterior that this method's results stand for."""

    @cached_property
    def _posterior(self) -> CoefficientPosterior:
        return self._make_posterior()

    @cached_property
    def _identified(self) -> Identified:
        return Identified(self._posterior, self._HAS_SHIFTS)

    def _draws(self, name: str) -> np.ndarray:
        """Give a variable's draws, or its one value if it was held."""
        if "constant_data" in self._results.children and name in self._results["constant_data"]:
            return np.atleast_1d(self._results["constant_data"][name])
        return flat(self._fitted, name)

    def _identify(self, summary: pd.DataFrame, prob: float, first: int = 0) -> pd.DataFrame:
        """Restate the coefficients that the data do not identify, which start at row `first`."""
        if len(moved := self._identified.columns):
            at = summary.columns.get_indexer(effects.STATISTICS)
            summary.iloc[first + moved, at] = self._identified.coefficients(prob).T
            if first:
                summary.iloc[0, at] = self._identified.intercept(prob)
        return summary

    def _identified_means(self, intercept: float) -> np.ndarray:
        """Give the posterior means as they are reported, after the `intercept` that suits them."""
        change = self._identified.means - self._posterior.means
        return np.append(intercept - self.model.predictors.means @ change, self._identified.means)

    @missing.in_place
    def predict(
        self,
        new: Any = None,
        kind: str = "mean",
        prob: float = DEFAULT_PROB,
        *,
        new_groups: str = "error",
    ) -> pd.DataFrame:
        """Predict the regression function, or a new observation.

        Parameters
        ----------
        new : pandas.DataFrame or array-like, optional
            Rows in the form that the model was built from; by default the training rows.
        kind : {"mean", "response"}
            ``"response"`` adds the error of a new observation.
        prob : float
            The probability of the central intervals.
        new_groups : {"error", "average"}
            For a level that training did not see, ``"average"`` gives the average level, with
            the spread between levels in its interval.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, with the index of `new`.
        """
        require_choice("kind", kind, ("mean", "response"))
        require_probability("prob", prob)
        X, index, between = self._rows(new, new_groups)
        summary = self._identified.summarise(X, slice(None), kind, between, prob)
        return effects.tabulate(summary, index)

    def _rows(self, new: Any, unseen: str) -> tuple[np.ndarray, pd.Index, np.ndarray]:
        """Give centred rows, their index, and the variance that unseen levels add to each."""
        require_choice("new_groups", unseen, new_groups.CHOICES)
        read, identified = self.model.predictors, self._identified
        X, index, weights = (
            read.encode_unseen(new) if unseen == "average" else (*read.encode(new), None)
        )
        if weights is None:
            return X, index, np.zeros(len(X))
        return X, index, weights @ (identified.means**2 + identified.sds**2)

    @missing.in_place_with_response
    def log_predictive(self, new: Any, y: Any = None, *, new_groups: str = "error") -> pd.Series:
        """Give the log-density of each new row's response, averaged over the posterior.

        Parameters
        ----------
        new : pandas.DataFrame or array-like
        y : array-like, optional
            The responses, on the model's scale; by default read from `new`.
        new_groups : {"error", "average"}
            As in `predict`.

        Returns
        -------
        pandas.Series
        """
        X, index, between = self._rows(new, new_groups)
        if y is None:
            y = self.model.predictors.responses(new)
        else:
            y = y if isinstance(new, pd.DataFrame) else np.asarray(y)
            y = table.row_values("y", y, pd.DataFrame(index=index))
        X, between = self._restated(X, between)
        logs = self._posterior.log_predictive(X, self._read_response(y), between)
        return pd.Series(logs, index, name="log_predictive")

    def _read_response(self, column: pd.Series) -> np.ndarray:
        return table.numbers(column)

    def _restated(self, X: np.ndarray, between: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows that multiply the posterior's coefficients, and their further variance."""
        X, _, errors = self._identified.restate(X)
        return X, between + sum((each**2).sum(1) for each in errors)

    def loo(self) -> Any:
        """Estimate out-of-sample accuracy, leaving out each response in turn, without refitting.

        A linear model's coefficients are integrated out exactly, so it stays reliable at high
        leverage, where ``arviz.loo`` does not.

        Returns
        -------
        arviz_stats.utils.ELPDData
            As from ``arviz.loo``, and ready for ``arviz.compare``.
        """
        return self._posterior.loo()

    @missing.in_place
    def sample_f(self, new: Any = None, draws: int = 100, seed: int | None = None) -> pd.DataFrame:
        """Draw whole regression functions from the posterior, intercept included.

        Parameters
        ----------
        new : pandas.DataFrame or array-like, optional
            By default the training rows.
        draws : int
        seed : int, optional

        Returns
        -------
        pandas.DataFrame
            One column for each draw, with the index of `new`.
        """
        require_count("draws", draws)
        X, index = self.model.predictors.encode(new)
        require_room(draws, sum(X.shape))
        X, _, errors = self._identified.restate(X)
        rng = np.random.default_rng(seed)
        levels, coefficients = self._posterior.draw(draws, rng)
        functions = levels + X @ coefficients.T
        for each in errors:
            functions += each @ rng.standard_normal((each.shape[1], draws))
        return pd.DataFrame(functions, index, copy=False)

    @override
    def _effect(self, term: str, rows: pd.DataFrame, prob: float) -> pd.DataFrame:
        X = self.model.predictors.encode_term(self.model.predictors.positions[term], rows)
        return self._term_table(term, X, rows.index, prob)

    @override
    def _term_slopes(self, term: str, prob: float) -> pd.DataFrame:
        read = self.model.predictors
        names = pd.Index(read.columns[read.span(read.positions[term])], name="column")
        return self._term_table(term, np.eye(len(names)), names, prob)

    def _term_table(self, term: str, X: np.ndarray, index: pd.Index, prob: float) -> pd.DataFrame:
        own = self.model.predictors.span(self.model.predictors.positions[term])
        summary = self._identified.summarise(X, own, "effect", np.zeros(len(X)), prob)
        return effects.tabulate(summary, index)

    @property
    def _effect_scale(self) -> str:
        return self.model.predictors.response

    @cached_property
    def _training_means(self) -> pd.Series:
        read, posterior = self.model.predictors, self._posterior
        return pd.Series(posterior.level + read.centred @ posterior.means, read.index)

    def _linear_predictors(self, draws: xr.Dataset) -> np.ndarray:
        """Give the training rows' at each draw, as (draws, rows)."""
        read, coefficients = self.model.predictors, flat(draws, self._COEFFICIENTS)
        means = coefficients @ read.centred.T
        means += (flat(draws, "intercept") + coefficients @ read.means)[:, None]
        return means

    def _means_and_sigma(self, draws: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
        sigma = flat(draws, "sigma") if "sigma" in draws else self._draws("sigma")
        return self._linear_predictors(draws), sigma[:, None]

    @override
    def _replicates(self, draws: xr.Dataset, rng: np.random.Generator) -> np.ndarray:
        means, sigma = self._means_and_sigma(draws)
        means += sigma * rng.standard_normal(means.shape)
        return means

    @override
    def _log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        means, sigma = self._means_and_sigma(draws)
        means -= self.model.y
        return log_density(means, sigma**2, np.inf)
