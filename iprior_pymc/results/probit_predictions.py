"""What a fitted probit model says about any rows: probabilities, classes, scores and draws."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count, require_probability
from iprior_pymc.data import missing, table
from iprior_pymc.design.effects import STATISTICS
from iprior_pymc.design.terms import Inputs
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent import ep, predictive
from iprior_pymc.engines.latent.augmented import NewWeights
from iprior_pymc.engines.latent.function import (
    DRAWS,
    Belief,
    Mixture,
    Normal,
    Propagated,
    Sampled,
    Variational,
)
from iprior_pymc.engines.latent.sites import Sites
from iprior_pymc.engines.latent.uncertainty import TOLERANCE, Uncertainty
from iprior_pymc.inference.groups import require_room
from iprior_pymc.results import scores
from iprior_pymc.results.kernel import KernelFit

if TYPE_CHECKING:
    from iprior_pymc.specs.probit import ProbitSpec  # noqa: F401


class Classifier(KernelFit["ProbitSpec"]):
    """The predictions of a `ProbitFit`."""

    @cached_property
    @override
    def _function(self) -> Belief:
        problem, found = self.model.problem, self._fitted
        if not self._is_point:
            return Sampled(problem, found, self._get_new_weights)
        if self.method == "vem":
            return Variational(problem, found, self._get_new_weights, self._mixture)
        function = Propagated(problem, found, self._get_new_weights, self._mixture)
        saved = self._results["approximation"]
        function.sites = Sites(saved["precisions"].to_numpy(), saved["shifts"].to_numpy())
        return function

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        function = self._function
        assert isinstance(function, Normal)
        sites = function.sites if isinstance(function, Propagated) else None
        with self.model._threads():
            return Uncertainty(function.problem, function.values, sites)

    def _mixture(self) -> Mixture:
        problem, uncertainty = self.model.problem, self._uncertainty
        with self.model._threads():
            runs, shares = uncertainty.weighted(ep.affordable_runs(problem))
        values = uncertainty.hyperprior.values(np.array([run.free for run in runs]))
        gaussians = [run.state.gaussian for run in runs]
        return Mixture(problem, values, gaussians, shares, self._get_new_weights)

    def _get_new_weights(self) -> NewWeights:
        return self._new_weights

    @cached_property
    def _new_weights(self) -> NewWeights:
        problem, function = self.model.problem, self._function
        if isinstance(function, Propagated):
            return NewWeights(function.operator, function.gaussian)
        logs, signs = problem.parameters.split(problem.parameters.from_dataset(self._natural))
        operator = problem.space.at(
            np.median(logs, axis=0), np.quantile(signs, 0.5, axis=0, method="higher")
        )
        design, sites = ep.design_matrix(problem, operator), ep.first_sites(problem)
        with self.model._threads():
            state = ep.propagate(problem, design, sites, TOLERANCE, lambda: None)
        return NewWeights(operator, state.gaussian)

    @override
    def _rows(
        self, new: pd.DataFrame | None, new_groups: str | None, offset: Any
    ) -> tuple[pd.DataFrame, Inputs, np.ndarray]:
        frame, inputs, shift = super()._rows(new, new_groups, offset)
        if (classes := len(self.model.classes)) > 2 and shift.any():
            raise InputError(f"offset needs two classes, and there are {classes}.")
        return frame, inputs, shift

    def _counts(self, frame: pd.DataFrame, trials: Any) -> np.ndarray:
        """Count the observations in new rows, as (rows, classes)."""
        model = self.model
        table.require_columns(model.formula.response.columns, frame.columns)
        if trials is None and "trials" in model._row_options:
            trials = model._row_options["trials"]
            if np.ndim(trials):
                raise InputError("The model's trials were an array: pass trials= for new rows.")
        if trials is not None and len(model.classes) > 2:
            raise InputError(f"trials needs two classes, and there are {len(model.classes)}.")
        totals = None if trials is None else table.row_values("trials", trials, frame)
        return model.response.count(model.formula.response(frame), totals)

    @missing.in_place
    def predict(
        self,
        new: pd.DataFrame | None = None,
        *,
        prob: float | None = None,
        new_groups: str = "error",
        offset: Any = None,
        draws: int = DRAWS,
        augment: bool = True,
    ) -> pd.DataFrame:
        """Give each class's probability, averaged over the posterior.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            By default the training rows.
        prob : float, optional
            Asks for central intervals of this probability.
        new_groups : {"error", "average"}
            For a level that training did not see, ``"average"`` averages over the seen ones, and
            their spread enters the interval.
        offset : str, float or array_like, optional
            By default the model's own column, read from `new`.
        draws : int
            The most posterior draws to use. After ``ep`` or ``vem`` only intervals need any.
        augment : bool
            Whether a new input brings a weight of its own to each smooth term, as in `Regression`.

        Returns
        -------
        pandas.DataFrame
            One column for each class, named by its label, with the index of `new`. With `prob`,
            ``result["mean"]`` is that table, beside ``"sd"``, ``"lower"`` and ``"upper"``.
        """
        self._require_draws(draws)
        columns = pd.Index(self.model.classes)
        if prob is not None:
            require_probability("prob", prob)
            columns = pd.MultiIndex.from_product([STATISTICS, columns])
        frame, inputs, shift = self._rows(new, new_groups, offset)
        summary = predictive.predict(
            self._function, inputs, Part.whole(augment), shift, draws, prob
        )
        return pd.DataFrame(summary.reshape(len(frame), len(columns)), frame.index, columns)

    @missing.in_place
    def classify(self, new: pd.DataFrame | None = None, **options: Any) -> pd.Series:
        """Give each row's most probable class.

        Parameters
        ----------
        new : pandas.DataFrame, optional
        **options
            ``new_groups``, ``offset``, ``draws`` and ``augment``, as in `predict`.

        Returns
        -------
        pandas.Series
        """
        predicted = self.predict(new, prob=None, **options)
        labels = predicted.columns[predicted.to_numpy().argmax(axis=1)]
        return pd.Series(labels, predicted.index, name=self.model.formula.response.name)

    @missing.in_place_with_response
    def log_predictive(
        self,
        new: pd.DataFrame,
        *,
        new_groups: str = "error",
        offset: Any = None,
        trials: Any = None,
        draws: int = DRAWS,
        augment: bool = True,
    ) -> pd.Series:
        """Give the log-probability of each new row's class or count, averaged over the posterior.

        Parameters
        ----------
        new : pandas.DataFrame
            Rows that include the response.
        new_groups, offset, draws, augment
            As in `predict`.
        trials : str, int or array_like, optional
            By default as the model was given them.

        Returns
        -------
        pandas.Series
        """
        self._require_draws(draws)
        frame, inputs, shift = self._rows(new, new_groups, offset)
        counts = self._counts(frame, trials)
        logs = predictive.log_density(
            self._function, inputs, Part.whole(augment), shift, counts, draws
        )
        return pd.Series(logs, frame.index, name="log_predictive")

    def _against_truth(
        self, new: pd.DataFrame | None, trials: Any, options: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the predicted probabilities and the observed counts, each as (rows, classes)."""
        model = self.model
        probabilities = self.predict(new, prob=None, **options).to_numpy()
        if new is None and trials is None:
            return probabilities, model.counts
        frame = model._read_new(model.data if new is None else new, "average")[0]
        return probabilities, self._counts(frame, trials)

    @missing.dropped
    def score(
        self, new: pd.DataFrame | None = None, *, trials: Any = None, **options: Any
    ) -> pd.Series:
        """Score the predictions against the observed classes, counting each trial once.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            Rows that include the response; by default the training rows.
        trials : str, int or array_like, optional
            By default as the model was given them.
        **options
            ``new_groups``, ``offset``, ``draws`` and ``augment``, as in `predict`.

        Returns
        -------
        pandas.Series
            ``error_rate``, a fraction; ``brier``, the squared error summed over the classes, or
            that of the event alone if there are two; and ``log_loss``, in nats.
        """
        return scores.summarise(*self._against_truth(new, trials, options))

    @missing.dropped
    def confusion_matrix(
        self, new: pd.DataFrame | None = None, *, trials: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Count observed classes (rows) against predicted ones (columns); arguments as `score`."""
        return scores.confusion(*self._against_truth(new, trials, options), self.model.classes)

    @missing.in_place
    def sample_f(
        self,
        new: pd.DataFrame | None = None,
        draws: int = 100,
        seed: int | None = None,
        *,
        new_groups: str = "error",
        offset: Any = None,
        augment: bool = True,
    ) -> pd.DataFrame:
        """Draw whole latent functions from the posterior, intercept and offset included.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            By default the training rows.
        draws : int
        seed : int, optional
        new_groups : {"error", "average"}
            With ``"average"``, in each draw an unseen level takes the place of a seen one.
        offset, augment
            As in `predict`.

        Returns
        -------
        pandas.DataFrame
            One column for each draw, with the index of `new`. With more than two classes,
            ``result[label]`` is that table for one class, and the classes' tables sum to zero.
        """
        link = self._function.link
        index, means = self._draw(
            new, draws, seed, new_groups, offset, augment, lambda f: f @ link.contrasts.T
        )
        if link.binary:
            return pd.DataFrame(means[..., 0], index)
        columns = pd.MultiIndex.from_product([self.model.classes, range(draws)])
        return pd.DataFrame(means.mT.reshape(len(index), len(columns)), index, columns)

    @missing.in_place
    def sample_probabilities(
        self,
        new: pd.DataFrame | None = None,
        draws: int = DRAWS,
        seed: int | None = None,
        *,
        new_groups: str = "error",
        offset: Any = None,
        augment: bool = True,
    ) -> xr.DataArray:
        """Draw the probabilities of all rows jointly, for odds ratios and other comparisons.

        Parameters
        ----------
        new, draws, seed, new_groups, offset, augment
            As in `sample_f`.

        Returns
        -------
        xarray.DataArray
            With dimensions ``draw``, ``row`` (the index of `new`) and ``class``.
        """
        index, values = self._draw(
            new, draws, seed, new_groups, offset, augment, self._function.link.probabilities
        )
        coords = {"row": index.to_flat_index().rename("row"), "class": self.model.classes}
        dims = ("draw", "row", "class")
        return xr.DataArray(values.swapaxes(0, 1), coords, dims, name="probability")

    def _require_draws(self, draws: int) -> None:
        require_count("draws", draws)
        if self._is_point:  # a sampled fit uses no more draws than it has
            require_room(draws, self.model._draw_size)

    def _draw(
        self,
        new: pd.DataFrame | None,
        draws: int,
        seed: int | None,
        new_groups: str,
        offset: Any,
        augment: bool,
        transform: Any,
    ) -> tuple[pd.Index, np.ndarray]:
        index, assigned, shift, rng = self._rows_to_draw(new, new_groups, offset, draws, seed)
        require_room(draws, len(shift) * len(self._function.link.contrasts) + self.model._draw_size)
        drawn = predictive.draw(
            self._function, assigned.inputs, Part.whole(augment), shift, draws, rng, transform
        )
        return index, assigned.pick(drawn)
