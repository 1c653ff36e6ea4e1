"""The base of the models that have one coefficient for each column."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self, override

import numpy as np
import pandas as pd

from iprior_pymc.design import predictors
from iprior_pymc.design.effects import TermInputs
from iprior_pymc.design.predictors import Predictors
from iprior_pymc.specs.base import Model, State, observed_name

BACKENDS = ("native", "pymc")


class LinearModel(Model):
    """``y = intercept + X coefficients + e``, with a flat prior on the intercept."""

    # The key of a saved model's options, and the names of its variables and dimensions.
    _KEY: ClassVar[str]
    _NAMES: ClassVar[tuple[str, ...]]
    _options: dict[str, Any]

    def _start(self, read: Predictors, **options: Any) -> Self:
        self._predictors, self.y, self.index = read, read.y, read.index
        self.observed = observed_name(read.response, (*self._NAMES, "row"))
        self._set_up(**options)
        return self

    @abstractmethod
    def _set_up(self, *args: Any, **options: Any) -> None:
        """Check the options, and keep in `_options` what would set up the same model."""

    @classmethod
    def _of(cls, read: Predictors, **options: Any) -> Self:
        return cls.__new__(cls)._start(read, **options)

    @property
    def terms(self) -> list[str]:
        """The names of the terms."""
        return list(self._predictors.terms)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {term: at for at, term in enumerate(self._predictors.terms)}

    @override
    def _term_inputs(self, term: str) -> TermInputs:
        names, labels = self._predictors.inputs(self._positions[term])
        return TermInputs(pd.concat(map(self._column, names), axis=1), labels)

    @override
    def _column(self, name: str) -> pd.Series:
        return self._predictors.column(name)

    @override
    def _on_rows(self, rows: np.ndarray) -> Self:
        return self._of(self._predictors.on_rows(rows), **self._options)

    @override
    def _as_new(self, rows: np.ndarray) -> tuple[pd.DataFrame, dict[str, Any]]:
        return self._predictors.as_table(rows), {"new_groups": "average"}

    @property
    @override
    def _draw_size(self) -> int:
        return len(self._predictors.columns)

    @property
    def _draw_operations(self) -> float:
        return len(self._predictors.columns) * (len(self.y) / 5 + 120)

    def _data_facts(self, columns: str) -> dict[str, str]:
        read = self._predictors
        sizes = f"{len(self.y):,} rows, {columns}"
        return {"formula": read.description, "data": sizes} | read.kept.facts()

    def _state(self) -> State:
        return self._predictors.state(**{self._KEY: self._options})

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls._of(predictors.from_state(state), **state.options[cls._KEY])
