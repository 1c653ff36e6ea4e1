"""The trials and frequencies of a probit model's or a GLM's rows, and its responses in new rows."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.families.base import Response, read_counts, read_trials
from iprior_pymc.specs.latent import LatentModel


class ResponseModel(LatentModel):
    """A latent model whose rows may have trials, and may each stand for several.

    Attributes
    ----------
    trials, frequencies : ndarray
    """

    family: Response

    def _read_rows(
        self, formula: str, data: pd.DataFrame, also: Sequence[str] = (), **row_options: Any
    ) -> None:
        """Do as `_read` does, and leave out the rows that have no trials."""
        self._read(formula, data, also, **row_options)
        if self.formula.trials:
            if "trials" in self._row_options:
                raise InputError("cbind() gives the trials, so leave out trials=.")
            self._row_series["trials"] = self.formula.trials(self.data)
        ones = pd.Series(np.ones(len(self.data)))
        trials = self._row_series.get("trials", ones)
        if not (used := read_trials(trials) > 0).all():
            if not table.is_labels(empty := self.formula.response(self.data)[~used]):
                read_counts(empty, 0, "")
            if used.sum() < 2:
                raise InputError(f"Column {trials.name!r} gives fewer than 2 rows any trials.")
            kept, mask = self._kept, self._kept.mask.copy()
            mask[kept.mask] = used
            self._kept = replace(kept, mask=mask, weightless=kept.weightless + int((~used).sum()))
            self._row_series = {key: each[used] for key, each in self._row_series.items()}
            self.data, self.index = self.data[used], self.index[used]
        self.trials = self._training_values("trials", 1.0)
        advice = "Here weights are frequencies: how many times each row occurs."
        self.frequencies = read_counts(self._row_series.get("weights", ones[used]), np.inf, advice)

    @property
    def _has_trials(self) -> bool:
        return "trials" in self._row_series

    @property
    def _known_columns(self) -> list[str]:
        """The columns that `_known` reads, besides any trials."""
        return []

    def _known(self, frame: pd.DataFrame, trials: np.ndarray) -> np.ndarray:
        """Give the family's known columns at some rows, along the first axis."""
        return trials[None]

    def _new_trials(self, frame: pd.DataFrame, given: Any) -> np.ndarray:
        """Give the trials of new rows: those `given`, or else as they were given for training."""
        if given is not None and (not self.family.has_trials or self.family.functions > 1):
            raise InputError("trials needs two classes, or a binomial family.")
        if given is None and self.formula.trials:
            advice = "Or give the number of trials, with trials=."
            table.require_columns(self.formula.trials.columns, frame.columns, advice)
            return read_trials(self.formula.trials(frame))
        if given is None and np.ndim(given := self._row_options.get("trials", 1)):
            raise InputError("The model's trials were an array: pass trials= for new rows.")
        return read_trials(table.row_values("trials", given, frame))

    @override
    def _as_new(self, rows: np.ndarray) -> tuple[pd.DataFrame, dict[str, Any]]:
        frame, options = super()._as_new(rows)
        return frame, {key: each for key, each in options.items() if key != "weights"}

    @abstractmethod
    def _new_responses(self, frame: pd.DataFrame, trials: Any) -> np.ndarray:
        """Read the responses of new rows, in the form of `_responses`."""
