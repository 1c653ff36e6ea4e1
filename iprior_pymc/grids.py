"""The rows at which a fitted curve is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from iprior_pymc import table
from iprior_pymc.design import Design
from iprior_pymc.variables import Labels

POINTS = 200
MAX_GROUPS = 60
UNSEEN = "\ue000"  # a label that no table holds, to ask for the average group


@dataclass(frozen=True)
class Columns:
    """A design's predictors, as those that a plot can run along and those that group rows."""

    numeric: list[str]
    labels: list[str]

    @classmethod
    def of(cls, design: Design) -> "Columns":
        """Sort the columns, those of smooth kernels and those with few levels first."""
        factors = [v for v in design.variables if isinstance(v, Labels)]
        factors.sort(key=lambda variable: len(variable.levels))
        labels = [name for v in factors for name in v.factor.inputs[0].columns]
        others = [v for v in design.variables if not isinstance(v, Labels)]
        others.sort(key=lambda variable: variable.factor.kernel == "linear")
        names = (name for v in others for each in v.factor.inputs for name in each.columns)
        return cls([name for name in dict.fromkeys(names) if name not in labels], labels)


def axis_values(column: pd.Series) -> np.ndarray:
    """Read a numeric predictor for a plot's axis, on which dates stay dates."""
    if pd.api.types.infer_dtype(column) in ("date", "datetime", "datetime64"):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("M8[us]")
    return table.numbers(column)


def span(column: pd.Series, points: int = POINTS) -> pd.Series:
    """Spread values evenly over the range of a column of numbers or dates."""
    values = axis_values(column)
    return pd.Series(values.min() + np.ptp(values) * np.linspace(0, 1, points))


def typical(
    data: pd.DataFrame, columns: Columns, rows: int, skip: Sequence[str] = ()
) -> pd.DataFrame:
    """Repeat a row of median numbers and commonest labels, for the columns not in `skip`."""
    values = {
        name: np.median(table.numbers(data[name])) for name in columns.numeric if name not in skip
    }
    for name in columns.labels:
        if name not in skip:
            codes, _ = table.labels(data[name])
            values[name] = data[name].iloc[np.argmax(codes == np.bincount(codes).argmax())]
    return pd.DataFrame(values, index=range(rows))


def groups(data: pd.DataFrame, by: str | None) -> list[tuple[str | None, np.ndarray]]:
    """List each level of `by` with the positions of its rows, keeping the largest `MAX_GROUPS`."""
    if by is None:
        return [(None, np.arange(len(data)))]
    codes, levels = table.labels(data[by])
    largest = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:MAX_GROUPS])
    return [(levels[code], np.flatnonzero(codes == code)) for code in largest]
