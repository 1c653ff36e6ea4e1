"""The base of the models that have one coefficient for each column."""

from abc import abstractmethod
from typing import Any, ClassVar, Self, override

import numpy as np
import pandas as pd

from iprior_pymc.common import revisions
from iprior_pymc.data import table
from iprior_pymc.design import predictors
from iprior_pymc.design.effects import TermInputs
from iprior_pymc.design.predictors import Predictors, Reader
from iprior_pymc.families.classes import Classes
from iprior_pymc.specs.base import Model, State, observed_name


class LinearModel(Model):
    """``y = intercept + X coefficients + e``, with a flat prior on the intercept.

    Attributes
    ----------
    predictors : Predictors
        The response and columns, and all that was learned from the training rows.
    """

    # The key of a saved model's options, and the names of its variables and dimensions.
    _KEY: ClassVar[str]
    _NAMES: ClassVar[tuple[str, ...]]
    _options: dict[str, Any]
    problem: Any  # what the methods work on
    response: Classes  # of a probit only

    def _start(self, read: Predictors, **options: Any) -> None:
        self.predictors, self.y, self.index = read, read.y, read.index
        self.observed = observed_name(read.response, (*self._NAMES, "row"))
        self._set_up(**options)

    @abstractmethod
    def _set_up(self, *args: Any, **options: Any) -> None:
        """Check the options, and keep in `_options` what would set up the same model."""

    @classmethod
    def _reader(cls, options: dict[str, Any]) -> Reader:
        """Give the way to read the training response under these options."""
        return table.numbers

    @classmethod
    def _of(cls, read: Predictors, **options: Any) -> Self:
        model = cls.__new__(cls)
        cls._start(model, read, **options)
        return model

    @property
    def terms(self) -> list[str]:
        """The names of the terms."""
        return list(self.predictors.terms)

    @override
    def _term_inputs(self, term: str) -> TermInputs:
        names, labels = self.predictors.inputs(self.predictors.positions[term])
        return TermInputs(pd.concat(map(self._column, names), axis=1), labels)

    @override
    def _column(self, name: str) -> pd.Series:
        return self.predictors.column(name)

    @override
    def _on_rows(self, rows: np.ndarray) -> Self:
        with revisions.only(self.revisions):
            read = self.predictors.on_rows(rows, self._reader(self._options))
            return self._of(read, **self._options)

    @override
    def _as_new(self, rows: np.ndarray) -> tuple[pd.DataFrame, dict[str, Any]]:
        return self.predictors.as_table(rows), {"new_groups": "average"}

    @property
    @override
    def _draw_size(self) -> int:
        return len(self.predictors.columns)

    @property
    def _draw_operations(self) -> float:
        return len(self.predictors.columns) * (len(self.y) / 5 + 120)

    def _data_facts(self, columns: str) -> dict[str, str]:
        read = self.predictors
        sizes = f"{len(self.y):,} rows, {columns}"
        return {"formula": read.description, "data": sizes} | read.kept.facts()

    def _state(self) -> State:
        return self.predictors.state(**{self._KEY: self._options})

    @classmethod
    def _from_state(cls, state: State) -> Self:
        options = state.options[cls._KEY]
        return cls._of(predictors.from_state(state, cls._reader(options)), **options)
