"""The rows at which a fitted curve is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common.display import plain
from iprior_pymc.common.rows import distinct
from iprior_pymc.data import table
from iprior_pymc.design.auto import Auto
from iprior_pymc.design.nesting import determined_by
from iprior_pymc.design.terms import Design
from iprior_pymc.design.variables import Labels, Periodic

POINTS = 200
MAX_GROUPS = 60
_SEASONAL_POINTS = 1500  # a curve may run through many cycles
_POINTS_ON_LINES = 60  # only a link or a band bends them
_LEAST_ON_A_CURVE, _LEAST_ON_A_LINE = 40, 10
UNSEEN = "\ue000"  # a label that no table holds, to ask for the average group


@dataclass(frozen=True)
class Columns:
    """A design's predictors, as those that a plot can run along and those that group rows.

    A column in `both` is among the labels, but is also read as a number. Those in `random`
    are labels that only random factors read.
    """

    numeric: list[str]
    labels: list[str]
    both: list[str]
    random: list[str]

    def along(self, data: pd.DataFrame, by: str | None) -> str | None:
        """Choose a plot's axis: a number, or else the fixed or random factor of most levels."""
        labels = sorted(self.labels, key=lambda n: (n not in self.random, data[n].nunique()))
        return next((name for name in [*self.numeric, *labels[::-1]] if name != by), None)

    def beside(self, x: str) -> str | None:
        """Choose what gives each curve along `x`. Random groups would hide a fixed factor."""
        hidden = self.random if x in self.labels and x not in self.random else []
        return next((name for name in self.labels if name not in (x, *hidden)), None)

    @classmethod
    def of(cls, design: Design, term: Sequence[int] | None = None) -> "Columns":
        """Sort the columns, or a term's: those of smooth kernels and with few levels first."""
        variables = design.variables if term is None else [design.variables[k] for k in term]
        factors = [v for v in variables if isinstance(v, Labels)]
        factors.sort(key=lambda variable: (variable.is_random, len(variable.levels)))
        labels = list(dict.fromkeys(name for v in factors for name in v.factor.inputs[0].columns))
        inside = [n for v in variables if isinstance(v, Auto) for n in v.labels if n not in labels]
        others = [v for v in variables if not isinstance(v, Labels)]
        others.sort(key=lambda variable: variable.factor.kernel == "linear")
        names = [name for v in others for each in v.factor.inputs for name in each.columns]
        computed = (
            name for v in factors for each in v.factor.inputs if each.tree for name in each.columns
        )
        both = [name for name in [*names, *computed] if name in labels]
        fixed = {name for v in factors if not v.is_random for name in v.factor.inputs[0].columns}
        numeric = [name for name in dict.fromkeys(names) if name not in (*labels, *inside)]
        return cls(numeric, labels + inside, both, [name for name in labels if name not in fixed])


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


def span(column: pd.Series, points: int = POINTS, period: float = np.inf) -> pd.Series:
    """Spread values evenly over the range of a column of numbers or dates, or its first period."""
    values = axis_values(column)
    share = 1.0 if np.isinf(period) else min(period / np.ptp(table.numbers(column)), 1.0)
    return like(column, values.min() + np.ptp(values) * np.linspace(0, share, points))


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


def conditions(design: Design, columns: Columns, *shown: str | None) -> str:
    """Say, in further lines for a legend, where `complete` puts the predictors not `shown`."""
    factors = [k for k, v in enumerate(design.variables) if isinstance(v, Labels)]
    given = [k for k in factors if {*design.variables[k].factor.inputs[0].columns} <= {*shown}]
    fixed = {*shown, *columns.both}
    fixed |= {design.variables[j].factor.name for k in given for j in determined_by(design, k)}
    new = [name for name in columns.labels if name not in fixed]
    lines = [f"with the spread over {', '.join(new[:3])}"] * bool(new)
    lines += ["other numbers at their medians"] * any(n not in shown for n in columns.numeric)
    return "".join(f",\n{line}" for line in lines)


def _points_along(design: Design, x: str, curves: int) -> int:
    """Say how many points trace each of so many fitted curves."""
    readers = [(v, each) for v in design.variables for each in v.factor.inputs if x in each.columns]
    if all(v.factor.kernel == "linear" and not each.tree for v, each in readers):
        return max(_POINTS_ON_LINES // curves, _LEAST_ON_A_LINE)
    total = _SEASONAL_POINTS if any(isinstance(v, Periodic) for v, _ in readers) else POINTS
    return max(total // curves, _LEAST_ON_A_CURVE)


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

    def __init__(self, design: Design, data: pd.DataFrame, x: str, by: str | None) -> None:
        self.groups, columns = groups(data, by), Columns.of(design)
        if x in columns.labels or data[x].nunique() == 2:  # nothing lies between a flag's values
            self.positions, self.levels = ordered_labels(data[x])
            self.spans = [np.unique(self.positions[rows]) for _, rows in self.groups]
            examples = distinct([self.positions])[0][np.concatenate(self.spans)]
            given = {x: data[x].array[examples]}
        else:
            self.positions, self.levels = axis_values(data[x]), []
            points = _points_along(design, x, len(self.groups))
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
