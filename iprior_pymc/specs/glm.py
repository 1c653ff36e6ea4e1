"""A generalised linear model before it is fitted."""

from collections.abc import Mapping
from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice
from iprior_pymc.data import table
from iprior_pymc.engines.latent.training import distinct_rows
from iprior_pymc.families.base import read_trials
from iprior_pymc.families.binomial import Binomial
from iprior_pymc.families.choice import FAMILIES
from iprior_pymc.families.classes import Classes
from iprior_pymc.families.ordinal import Ordinal
from iprior_pymc.families.pooled import FamilyLikelihood
from iprior_pymc.specs.base import State
from iprior_pymc.specs.latent import LatentModel

_WIDEST_LOG_OFFSET = 30.0  # exposures further apart than exp(30) were not logged


class GLMSpec(LatentModel):
    """The rows, family, design and basis of a `GLM`, which documents the options."""

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        family: str,
        *,
        link: str | None = None,
        trials: Any = None,
        offset: Any = None,
        interactions: str = "scaled",
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        if family in ("gaussian", "normal"):
            raise InputError("For a normal response, use Regression.")
        require_choice("family", family, FAMILIES)
        kind = FAMILIES[family]
        link = kind.links[0] if link is None else link
        require_choice(f"For family={family!r}, link", link, kind.links)
        if trials is not None and not kind.has_trials:
            raise InputError(f'trials needs family="binomial", and not {family!r}.')

        self._read(formula, data, trials=trials, offset=offset)
        column = self.formula.response(self.data)
        self.family_name, self.family = family, kind(column, link)
        given = self._row_series.get("trials")
        self.trials = np.ones(len(column)) if given is None else read_trials(given)
        y, shift = self.family.read(column, self.trials), self._training_values("offset", 0.0)
        self.y = y.astype(int) if self.family.is_discrete else y
        if link == "log" and np.ptp(shift) > _WIDEST_LOG_OFFSET:
            raise InputError(
                f"The offset runs from {shift.min():g} to {shift.max():g}, but it is added to the "
                "log of the mean. Give the log of each row's exposure."
            )
        self._describe_classes(column)

        weights = self.family.prior_weights(self.trials, shift)
        groups, keys = self.family.groups, self.family.keys
        self._specify_latent(interactions, nystrom, priors, fixed, weights, groups, keys)
        units, responses, copies = distinct_rows(self.unit_of_row, self._responses)
        self._likelihood = FamilyLikelihood(
            self.family,
            units,
            y=responses[:, 0].copy(),
            trials=responses[:, 1].copy(),
            counts=np.bincount(copies).astype(float),
            totals=np.bincount(self.unit_of_row, weights),
            extra=np.zeros(0),
        )
        self._read_intercept([], self.family.centre(y, self.trials, shift))

    def _describe_classes(self, column: pd.Series) -> None:
        """Count the classes as `Probit` does, so that the two can be compared."""
        if isinstance(self.family, Ordinal):
            self.response = self.family.classes
            self.classes, self.counts = self.response.labels, self.response.count(column)
        elif isinstance(self.family, Binomial):
            self.response = self.family.classes or Classes([0, 1])
            self.counts = np.column_stack([self.trials - self.y, self.y])
            self.response.require_two(column, self.counts.sum(axis=0))
        elif np.ptp(self.y) == 0:
            raise InputError(
                f"Column {column.name!r} is {self.y[0]:g} in every row: there is nothing to fit."
            )

    @property
    @override
    def _responses(self) -> np.ndarray:
        return np.column_stack([self.y, self.trials])

    @override
    def _facts(self) -> dict[str, str]:
        facts = {"family": f"{self.family_name}, with the {self.family.link} link"}
        if isinstance(self.family, Ordinal):
            facts["classes"] = " < ".join(self.response.keys)
        elif isinstance(self.family, Binomial) and self.family.classes:
            facts["classes"] = f"the event is {table.label_key(self.response.labels[1])}"
        return super()._facts() | facts

    @override
    def _recipe(self) -> State:
        state = super()._recipe()
        state.options.update(family=self.family_name, link=self.family.link)
        return state
