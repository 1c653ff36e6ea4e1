"""A probit model before it is fitted."""

from collections.abc import Mapping
from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError
from iprior_pymc.families.classes import Classes
from iprior_pymc.families.probit import Likelihood
from iprior_pymc.specs.base import State
from iprior_pymc.specs.latent import LatentModel


class ProbitSpec(LatentModel):
    """The rows, classes, design and basis of a `Probit`, which documents the options."""

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        interactions: str = "scaled",
        trials: Any = None,
        offset: Any = None,
        event: Any = None,
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        self._read(formula, data, trials=trials, offset=offset)
        column = self.formula.response(self.data)
        if trials is not None and event is not None:
            raise InputError("With trials=, the response counts the events: leave out event=.")
        self.response = Classes.of(column, event) if trials is None else Classes([0, 1])
        self.classes = self.response.labels
        self.counts = self.response.count(column, self._row_series.get("trials"))
        self.response.require_two(column, self.counts.sum(axis=0))
        if "offset" in self._row_series and len(self.classes) > 2:
            raise InputError(
                f"offset needs two classes, and column {column.name!r} has {len(self.classes)}: "
                "one number added to every class's score changes nothing."
            )

        self._specify_latent(interactions, nystrom, priors, fixed, self.counts.sum(axis=1))
        pooled = [np.bincount(self.unit_of_row, each) for each in self.counts.T]
        self._likelihood = Likelihood(np.transpose(pooled))
        self._read_intercept(self.response.keys)
        self.y = (self.counts @ np.arange(len(self.classes))).astype(int)
        if len(self.classes) > 2:
            self.response.advise_on_order(column)

    @property
    @override
    def _responses(self) -> np.ndarray:
        return self.counts

    def _probability_name(self, label: int) -> str:
        """Name the probability of the class at this position."""
        name = self.formula.response.name
        if "trials" in self._row_options:
            return f"P({name})" if label else f"1 - P({name})"
        return f"P({name} = {self.response.keys[label]})"

    @override
    def _facts(self) -> dict[str, str]:
        name, totals = self.formula.response.name, self.counts.sum(axis=0).astype(int)
        if "trials" in self._row_options:
            classes = f"the event is 1: {name} counts {totals[1]:,} in {totals.sum():,} trials"
        else:
            counted = zip(self.response.keys, totals, strict=True)
            classes = ", ".join(f"{key} ({total:,})" for key, total in counted)
            classes += f"; the event is {self.response.keys[1]}" if len(totals) == 2 else ""
        return super()._facts() | {"classes": classes}

    @override
    def _recipe(self) -> State:
        state = super()._recipe()
        if len(self.classes) == 2 and "trials" not in self._row_options:
            state.options["event"] = self.response.keys[1]
        return state
