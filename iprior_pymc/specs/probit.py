"""A probit model before it is fitted."""

from collections.abc import Mapping
from typing import Any, override

import numpy as np
import pandas as pd
from scipy import linalg

from iprior_pymc.common.errors import InputError
from iprior_pymc.families.classes import Classes
from iprior_pymc.families.probit import Likelihood
from iprior_pymc.specs.base import State
from iprior_pymc.specs.responses import ResponseModel


class ProbitSpec(ResponseModel):
    """The rows, classes, design and basis of a `Probit`, which documents the options."""

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        interactions: str = "scaled",
        trials: Any = None,
        offset: Any = None,
        weights: Any = None,
        event: Any = None,
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        self._read_rows(formula, data, trials=trials, offset=offset, weights=weights)
        column = self.formula.response(self.data)
        if self._has_trials and event is not None:
            raise InputError("With trials=, the response counts the events: leave out event=.")
        self.response = Classes([0, 1]) if self._has_trials else Classes.of(column, event)
        self.classes = self.response.labels
        self._each = self.response.count(column, self._row_series.get("trials"))
        self.counts = self._each * self.frequencies[:, None]
        self.response.require_two(column, self.counts.sum(axis=0))
        if "offset" in self._row_series and len(self.classes) > 2:
            raise InputError(
                f"offset needs two classes, and column {column.name!r} has {len(self.classes)}: "
                "one number added to every class's score changes nothing."
            )

        self._specify_latent(interactions, nystrom, priors, fixed, self.counts.sum(axis=1))
        pooled = [np.bincount(self.unit_of_row, each) for each in self.counts.T]
        self._likelihood = Likelihood(np.transpose(pooled))
        self.family = self._likelihood.link
        self._read_intercept(self.response.keys)
        self.y = (self._each @ np.arange(len(self.classes))).astype(int)
        if len(self.classes) > 2:
            self.response.advise_on_order(column)

    @property
    @override
    def _responses(self) -> np.ndarray:
        return self._each

    @override
    def _working_responses(self) -> np.ndarray:
        shares = self._each / self._each.sum(axis=1, keepdims=True)
        return shares @ linalg.helmert(len(self.classes)).T

    @override
    def _new_responses(self, frame: pd.DataFrame, trials: Any) -> np.ndarray:
        totals = pd.Series(self._new_trials(frame, trials))
        is_counted = self._has_trials or trials is not None
        return self.response.count(self.formula.response(frame), totals if is_counted else None)

    _new_counts = _new_responses

    @override
    def _new_offset(self, frame: pd.DataFrame, given: Any = None) -> np.ndarray:
        shift = super()._new_offset(frame, given)
        if len(self.classes) > 2 and shift.any():
            raise InputError(f"offset needs two classes, and there are {len(self.classes)}.")
        return shift

    def _probability_name(self, label: int) -> str:
        """Name the probability of the class at this position."""
        name = self.formula.response.name
        if self._has_trials:
            return f"P({name})" if label else f"1 - P({name})"
        return f"P({name} = {self.response.keys[label]})"

    @override
    def _facts(self) -> dict[str, str]:
        name, totals = self.formula.response.name, self.counts.sum(axis=0).astype(int)
        if self._has_trials:
            classes = f"the event is 1: {name} counts {totals[1]:,} in {totals.sum():,} trials"
        else:
            counted = zip(self.response.keys, totals, strict=True)
            classes = ", ".join(f"{key} ({total:,})" for key, total in counted)
            classes += f"; the event is {self.response.keys[1]}" if len(totals) == 2 else ""
        return super()._facts() | {"classes": classes}

    @override
    def _recipe(self) -> State:
        state = super()._recipe()
        if len(self.classes) == 2 and not self._has_trials:
            state.options["event"] = self.response.keys[1]
        return state
