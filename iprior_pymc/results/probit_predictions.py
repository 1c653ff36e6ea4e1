"""What a fitted probit model says about any rows: probabilities, classes, scores and draws."""

from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_probability
from iprior_pymc.data import missing, table
from iprior_pymc.design.effects import STATISTICS
from iprior_pymc.design.terms import Inputs
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent import predictive
from iprior_pymc.engines.latent.function import (
    DRAWS,
)
from iprior_pymc.results import scores
from iprior_pymc.results.latent import LatentFit
from iprior_pymc.specs.probit import ProbitSpec


class Classifier(LatentFit[ProbitSpec]):
    """The predictions of a `ProbitFit`."""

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
        return scores.most_probable(predicted, self.model.formula.response.name)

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
