"""The rows at which a fitted curve is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common.display import plain
from iprior_pymc.common.rows import distinct
from iprior_pymc.data import table
from iprior_pymc.design.terms import Design
from iprior_pymc.design.variables import Labels

POINTS = 200
MAX_GROUPS = 60
UNSEEN = "\ue000"  # a label that no table holds, to ask for the average group


@dataclass(frozen=True)
class Columns:
    """A design's predictors, as those that a plot can run along and those that group rows.

    A column in `both` is among the labels, but is also read as a number.
    """

    numeric: list[str]
    labels: list[str]
    both: list[str]

    @classmethod
    def of(cls, design: Design, term: Sequence[int] | None = None) -> "Columns":
        """Sort the columns, or a term's: those of smooth kernels and with few levels first."""
        variables = design.variables if term is None else [design.variables[k] for k in term]
        factors = [v for v in variables if isinstance(v, Labels)]
        factors.sort(key=lambda variable: len(variable.levels))
        labels = list(dict.fromkeys(name for v in factors for name in v.factor.inputs[0].columns))
        others = [v for v in variables if not isinstance(v, Labels)]
        others.sort(key=lambda variable: variable.factor.kernel == "linear")
        names = [name for v in others for each in v.factor.inputs for name in each.columns]
        computed = (
            name for v in factors for each in v.factor.inputs if each.tree for name in each.columns
        )
        both = [name for name in [*names, *computed] if name in labels]
        return cls([name for name in dict.fromkeys(names) if name not in labels], labels, both)


def axis_values(column: pd.Series) -> np.ndarray:
    """Read a numeric predictor for a plot's axis, on which dates stay dates, in UTC."""
    if table.holds_dates(column):
        dates = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        return dates.to_numpy("M8[ns]" if dates.dt.unit == "ns" else "M8[us]")
    return table.numbers(column)


def like(column: pd.Series, values: Any) -> pd.Series:
    """Turn places on an axis back into the values of a column of dates in a zone, or durations."""
    values = pd.Series(values)
    if column.dtype.kind == "m":
        unit = "ns" if column.dt.unit == "ns" else "us"
        return pd.to_timedelta(
            (values * (pd.Timedelta(days=1) / pd.Timedelta(1, unit))).round(), unit
        )
    zone = getattr(column.iloc[0], "tzinfo", None)
    return values if zone is None else values.dt.tz_localize("UTC").dt.tz_convert(zone)


def span(column: pd.Series, points: int = POINTS) -> pd.Series:
    """Spread values evenly over the range of a column of numbers or dates."""
    values = axis_values(column)
    return like(column, values.min() + np.ptp(values) * np.linspace(0, 1, points))


def complete(data: pd.DataFrame, columns: Columns, given: pd.DataFrame) -> pd.DataFrame:
    """Add the predictors that `given` lacks: numbers at their medians, and labels as new groups."""
    rest: dict[str, Any] = {}
    for name in (name for name in [*columns.numeric, *columns.labels] if name not in given):
        if name in columns.numeric:
            rest[name] = like(data[name], [pd.Series(axis_values(data[name])).median()])[0]
        elif name in columns.both:  # a number cannot be unseen, so it takes its commonest value
            rest[name] = data[name].mode().iloc[0]
        else:
            rest[name] = UNSEEN
    return pd.concat([given, pd.DataFrame(rest, given.index)], axis=1)


def ordered_labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Read labels as `table.labels` does, but in a categorical's own order."""
    codes, levels = table.labels(column)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return codes, levels
    order = np.argsort(column.cat.codes.to_numpy()[distinct([codes])[0]])
    return np.argsort(order)[codes], [levels[at] for at in order]


def groups(data: pd.DataFrame, by: str | None) -> list[tuple[str | None, np.ndarray]]:
    """List each level of `by` with the positions of its rows, keeping the largest `MAX_GROUPS`."""
    if by is None:
        return [(None, np.arange(len(data)))]
    codes, levels = ordered_labels(data[by])
    largest = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:MAX_GROUPS])
    return [(levels[code], np.flatnonzero(codes == code)) for code in largest]


class Curves:
    """The rows that trace one curve along `x` for each group of `by`.

    Attributes
    ----------
    groups : list
        As from `groups`.
    positions : ndarray
        Where each training row lies along the axis.
    levels : list of str
        The ticks of an axis of labels; empty for an axis of numbers.
    spans : list of ndarray
        Where each group's curve is evaluated.
    rows : pandas.DataFrame
        The predictors at those places, one group after another.
    """

    def __init__(self, data: pd.DataFrame, columns: Columns, x: str, by: str | None) -> None:
        self.groups = groups(data, by)
        if x in columns.labels:
            self.positions, self.levels = ordered_labels(data[x])
            self.spans = [np.unique(self.positions[rows]) for _, rows in self.groups]
            examples = distinct([self.positions])[0][np.concatenate(self.spans)]
            given = {x: data[x].array[examples]}
        else:
            self.positions, self.levels = axis_values(data[x]), []
            points = max(POINTS // len(self.groups), 40)
            self.spans = [_dense_span(self.positions[rows], points) for _, rows in self.groups]
            given = {x: like(data[x], np.concatenate(self.spans)).array}
        if by:
            firsts = [rows[0] for _, rows in self.groups]
            given[by] = data[by].array[np.repeat(firsts, list(map(len, self.spans)))]
        self.rows = complete(data, columns, pd.DataFrame(given))

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Split values at `rows` by group."""
        return np.split(values, np.cumsum(list(map(len, self.spans)))[:-1])

    def dodge(self, group: int) -> float:
        """Give the shift that sets a group apart from the others on an axis of labels."""
        return 0.5 * ((group + 0.5) / len(self.groups) - 0.5)

    def label_axis(self, ax: Any) -> None:
        """Name up to 40 of the levels along an axis of labels."""
        if self.levels:
            ticks = range(0, len(self.levels), -(-len(self.levels) // 40))
            ax.set_xticks(
                ticks, [plain(self.levels[at]) for at in ticks], rotation=90 * (len(ticks) > 8)
            )


def _dense_span(values: np.ndarray, points: int) -> np.ndarray:
    """Join even steps to quantiles, so that a skewed predictor is traced where its data are."""
    quantiles = np.sort(values)[np.linspace(0, len(values) - 1, points).astype(int)]
    return np.union1d(
        span(pd.Series(values), points).to_numpy().clip(values.min(), values.max()), quantiles
    )
