"""The rows at which one term's effect is tabulated."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from iprior_pymc.common.rows import distinct
from iprior_pymc.data import missing, table
from iprior_pymc.design import grids
from iprior_pymc.design.terms import Design
from iprior_pymc.design.variables import Periodic

STATISTICS = ["mean", "sd", "lower", "upper"]
_GRID_ROWS = 4000


class TermInputs(NamedTuple):
    """The training columns that a term reads, and the names of those that are labels.

    `periods` holds those of the columns in which the term repeats itself.
    """

    data: pd.DataFrame
    labels: list[str]
    periods: Mapping[str, float] = {}

    @classmethod
    def of(cls, design: Design, at: int, data: pd.DataFrame) -> "TermInputs":
        """Take one term's columns from the training rows."""
        columns = grids.Columns.of(design, design.terms[at])
        variables = [design.variables[k] for k in design.terms[at]]
        uses = [name for v in variables for each in v.factor.inputs for name in each.columns]
        cycles = {v.factor.name: v.period for v in variables if isinstance(v, Periodic)}
        periods = {name: period for name, period in cycles.items() if uses.count(name) == 1}
        return cls(data[[*columns.labels, *columns.numeric]], columns.labels, periods)

    @property
    def numeric(self) -> list[str]:
        """The names of the other columns."""
        return [name for name in self.data.columns if name not in self.labels]

    def with_flags(self) -> "TermInputs":
        """Count a number of two values as labels, since nothing lies between them."""
        flags = [name for name in self.numeric if self.data[name].nunique() == 2]
        return self._replace(labels=[*self.labels, *flags]) if self.has_grid else self

    @property
    def has_grid(self) -> bool:
        """Whether there are few enough numbers to cross."""
        return len(self.numeric) <= 2

    def apply(
        self, effect: Callable[[pd.DataFrame], pd.DataFrame], new: pd.DataFrame | None
    ) -> pd.DataFrame:
        """Tabulate an `effect` at `new` rows, NaN where incomplete, or else on a default grid."""
        if new is None:
            return effect(self.grid() if self.has_grid else self.data)
        new = table.tidy(new)
        table.require_columns(self.data.columns, new.columns)
        rows = new[self.data.columns]
        kept = missing.Kept.of(len(rows), missing.gaps_in(rows))
        return kept.put_back(effect(rows[kept.rows]), rows.index)

    def grid(self, most_groups: int | None = None, size: int = _GRID_ROWS) -> pd.DataFrame:
        """Cross the labels that occur together, or the commonest, with even steps of the numbers.

        The rows are indexed by their own values, labels first.
        """
        rows = pd.DataFrame(index=[0])
        if self.labels:
            examples, codes = distinct(grids.ordered_labels(self.data[n])[0] for n in self.labels)
            commonest = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:most_groups])
            rows = self.data[self.labels].iloc[examples[commonest]]
        points = (size / len(rows)) ** (1 / max(len(self.numeric), 1))
        for name in self.numeric:
            count = int(np.clip(points, 10, grids.POINTS))
            steps = grids.span(self.data[name], count, self.periods.get(name, np.inf))
            rows = rows.merge(steps.to_frame(name), how="cross")
        return rows.set_index(list(rows.columns), drop=False)


def tabulate(
    summary: np.ndarray, index: pd.Index, classes: list[object] | None = None
) -> pd.DataFrame:
    """Lay out `STATISTICS` of shape (4, rows), or (4, rows, classes) with an index level more.

    A fifth is the probability of the mean's sign.
    """
    if summary.ndim == 3 and summary.shape[2] > 1:
        rows = index.repeat(summary.shape[2])
        levels = [*map(rows.get_level_values, range(rows.nlevels)), (classes or []) * len(index)]
        index = pd.MultiIndex.from_arrays(levels, names=[*index.names, "class"])
    return pd.DataFrame(
        summary.reshape(len(summary), -1).T,
        index,
        [*STATISTICS, "p_sign"][: len(summary)],
        copy=False,
    )
