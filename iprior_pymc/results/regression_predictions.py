"""What a fitted regression says about any rows: predictions, densities and draws."""

from dataclasses import replace
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc.common.options import require_choice, require_count, require_probability
from iprior_pymc.data import missing, table
from iprior_pymc.design import effects
from iprior_pymc.design.terms import Inputs
from iprior_pymc.engines import mixtures
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.marginal import forecasts
from iprior_pymc.engines.marginal.function import AroundEstimate, OverDraws, RegressionFunction
from iprior_pymc.engines.marginal.likelihood import SIGMA
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.uncertainty import Uncertainty
from iprior_pymc.inference.groups import require_room
from iprior_pymc.inference.thinning import prediction_draws, representative
from iprior_pymc.noise.observations import Observations, read_weights
from iprior_pymc.results.base import DEFAULT_PROB
from iprior_pymc.results.kernel import KernelFit
from iprior_pymc.results.transforms import transform_of
from iprior_pymc.specs.kernel import KernelModel


class Predictor(KernelFit[KernelModel]):
    """The part of `RegressionFit` that predicts."""

    @property
    def _problem(self) -> Problem:
        return self.model.problem

    @cached_property
    def _draws(self) -> np.ndarray:
        return self.model.parameters.from_dataset(self._fitted)

    def _representative(self, count: int | None = None) -> np.ndarray:
        count = count or prediction_draws(len(self.model.y), self._problem.solver.is_costly)
        logs, signs = self.model.parameters.split(self._draws)
        return self._draws[representative(np.hstack([logs, signs]), count)]

    @property
    def interpolates(self) -> bool:
        """Whether the likelihood had no maximum, so that the fit passes through the data."""
        return bool(self._results.attrs.get("interpolates", False))

    @cached_property
    def _posterior_mode(self) -> Uncertainty:
        problem = self._problem
        if self.method != "laplace":
            problem = replace(problem, parameters=problem.parameters.wide())
        return Uncertainty(problem, self._draws[0], self.interpolates, cautious=False)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        if self.method == "laplace":
            return self._posterior_mode
        return Uncertainty(self._problem, self._draws[0], self.interpolates, cautious=True)

    @cached_property
    @override
    def _function(self) -> RegressionFunction:
        if self._is_point:
            return AroundEstimate(self._draws[0], self._uncertainty)
        return OverDraws(self._problem, self._draws, self._representative())

    @property
    @override
    def _smoother(self) -> RegressionFunction:
        if not self._is_point:
            return self._function
        problem, estimate = self._uncertainty.problem, self._draws[0]
        known = replace(problem, parameters=problem.parameters.holding(estimate))
        return AroundEstimate(estimate, Uncertainty(known, estimate, self.interpolates, False))

    def _function_of(self, draws: int | None) -> RegressionFunction:
        if draws is not None:
            require_count("draws", draws)
        if draws is None or self._is_point:
            return self._function
        return OverDraws(self._problem, self._draws, self._representative(draws))

    @missing.in_place
    def predict(
        self,
        new: pd.DataFrame | None = None,
        kind: str = "mean",
        prob: float = DEFAULT_PROB,
        *,
        new_groups: str = "error",
        offset: Any = None,
        weights: Any = None,
        draws: int | None = None,
        augment: bool = True,
        scale: str = "link",
    ) -> pd.DataFrame:
        """Predict the regression function, or a new observation.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            By default the training rows. A row with a missing value gives NaN.
        kind : {"mean", "response", "sigma"}
            ``"response"`` adds the error of a new observation. Under `AR1`, one that continues a
            training series leans on the residuals before and after it. ``"sigma"`` gives the
            error's sd, and needs only the columns of ``log_sigma``.
        prob : float
            The probability of the intervals.
        new_groups : {"error", "average"}
            For a level that training did not see, ``"average"`` gives the population curve, with
            the spread between groups in its interval. The groups' column may then be left out.
        offset, weights : str, float or array_like, optional
            By default the model's own columns, read from `new`. Without a column of weights, a
            new observation has the mean training weight.
        draws : int, optional
            How many posterior draws to average over, after ``nuts`` or ``advi``. By default 200
            that represent them all: 1,000 for a model of up to 100 rows, and 50 for one with
            1,500 rows or about 150 coefficients.
        augment : bool
            Whether a new input brings a weight of its own to each smooth term, so that the band
            widens in gaps and at the ends of the data. False gives the formula of Jamil (2018).
        scale : {"link", "response"}
            ``"response"`` undoes a transform such as ``log(y)``. The mean of the function is then
            a geometric mean, and that of a new observation an arithmetic one.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, with the index of `new`.
        """
        require_choice("kind", kind, ("mean", "response", "sigma"))
        require_choice("scale", scale, ("link", "response")[: 1 if kind == "sigma" else 2])
        require_probability("prob", prob)
        if kind == "sigma":
            frame = self.model.data if new is None else table.tidy(new)
            if spread := self._problem.noise.spread:
                table.require_like(frame, self.model.data, spread.design.formula.predictors)
            return effects.tabulate(self._error_sds(frame, new is None, weights, prob), frame.index)
        frame, inputs, shift = self._rows(new, new_groups, offset)
        function, part, noise = self._function_of(draws), Part.whole(augment), np.zeros(len(frame))
        if kind == "response":
            noise = self._noise(frame, new is None, weights, function.extra)
        summary = function.summary(inputs, part, prob, noise)[..., 0]
        if kind == "response" and self._problem.noise.series:
            rows, mean, variance = self._forecasts(function, frame, inputs, part, noise)
            summary[:, rows] = mixtures.summarise(mean[None], variance[None], prob, function.dof)
        summary[[0, 2, 3]] += shift
        if scale == "response" and (transform := transform_of(self.model.formula.response)):
            name = transform.name if kind == "mean" else None
            return effects.tabulate(transform.summary(summary), frame.index).rename_axis(
                columns=name
            )
        return effects.tabulate(summary, frame.index)

    @missing.in_place_with_response
    def log_predictive(
        self,
        new: pd.DataFrame,
        *,
        new_groups: str = "error",
        offset: Any = None,
        weights: Any = None,
        draws: int | None = None,
        augment: bool = True,
    ) -> pd.Series:
        """Give the log-density of each new row's response, averaged over the posterior.

        Parameters
        ----------
        new : pandas.DataFrame
            Rows that include the response.
        new_groups, offset, weights, draws, augment
            As in `predict`.

        Returns
        -------
        pandas.Series
        """
        frame, inputs, shift = self._rows(new, new_groups, offset)
        response = self.model.formula.response
        table.require_columns(response.columns, frame.columns)
        y, function = table.numbers(response(frame)) - shift, self._function_of(draws)
        noise, part = self._noise(frame, False, weights, function.extra), Part.whole(augment)
        scores = function.log_density(inputs, part, noise, y)
        if self._problem.noise.series:
            rows, mean, variance = self._forecasts(function, frame, inputs, part, noise)
            scores[rows] = mixtures.log_density(y[rows] - mean, variance, function.dof)
        return pd.Series(scores, frame.index, name="log_predictive")

    def _noise(
        self, frame: pd.DataFrame, training: bool, weights: Any, extra: np.ndarray
    ) -> np.ndarray:
        """Give each row's error variance over sigma squared; if that varies, at each of `extra`."""
        known = self._problem.observations.weights
        if weights is None:
            column = self.model._row_options.get("weights")
            named = isinstance(column, str) and column in frame.columns
            weights = known if training else column if named else known.mean()
        variances, noise = (
            1 / read_weights(table.row_values("weights", weights, frame)),
            self._problem.noise,
        )
        if noise.spread:
            require_room(len(extra), len(frame))
            return variances * np.exp(2 * noise.coefficients(extra) @ noise.spread.at(frame).T)
        return variances

    @cached_property
    def _errors(self) -> Observations:
        """The training rows, with the errors' structure at its estimate or posterior median."""
        return self._problem.errors(np.median(self._draws, axis=0))

    def _error_sds(
        self, frame: pd.DataFrame, training: bool, weights: Any, prob: float
    ) -> np.ndarray:
        """Summarise each row's error sd: at the parameters' estimates, and over their draws."""
        parameters = self.model.parameters
        drawn = parameters.from_dataset(self.idata["posterior"].to_dataset())[
            :: 1 + len(frame) // 10_000
        ]
        draws = np.vstack([self._draws.mean(axis=0), drawn])
        noise = self._noise(frame, training, weights, draws[:, parameters.extra])
        logs = np.log(draws[:, SIGMA, None] ** 2 * noise) / 2
        sds = np.exp(logs[0]), np.exp(logs[1:]).std(axis=0)
        return np.vstack(
            [*sds, np.exp(np.quantile(logs[1:], [(1 - prob) / 2, (1 + prob) / 2], axis=0))]
        )

    def _forecasts(
        self,
        function: RegressionFunction,
        frame: pd.DataFrame,
        inputs: Inputs,
        part: Part,
        noise: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self._problem.noise.series
        bridge = self._problem.noise.series.bridge(frame, float(np.median(function.extra[:, 0])))
        variances = np.atleast_2d(noise).mean(axis=0)
        return forecasts.moments(function, inputs, part, self._errors, bridge, variances)
