"""Columns as numbers: floats, with dates and durations counted in days."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.data.table.frames import listing, refuse_missing, refuse_rows, require_columns

NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal"}
_EXACT_INTEGERS = 2**53
_SECOND, _NANOSECOND = np.timedelta64(1, "s"), np.timedelta64(1, "ns")
_EPOCH = np.datetime64(0, "s")


def holds_dates(column: pd.Series) -> bool:
    """Say whether a column holds dates."""
    return column.dtype.kind == "M" or types.infer_dtype(column) in ("date", "datetime")


def _instants(column: pd.Series) -> np.ndarray:
    """Read dates in UTC, which those without a time zone are taken to be in."""
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind != "M":
        column = pd.to_datetime(column, utc=True, cache=False).dt.tz_localize(None)
    return column.to_numpy(f"M8[{column.dt.unit}]")


def _days(end: Any, start: Any) -> np.ndarray:
    if end.dtype == start.dtype and min(end.min(), start.min()) >= _EPOCH:
        return (end - start) / np.timedelta64(1, "D")
    # Whole seconds are kept apart, since a count of nanoseconds overflows in 292 years.
    ends, starts = end.astype("M8[s]"), start.astype("M8[s]")
    seconds = (ends - starts) / _SECOND
    return (seconds * 1e9 + ((end - ends) - (start - starts)) / _NANOSECOND) / 86_400e9


def days_between(end: pd.Series, start: pd.Series) -> np.ndarray:
    """Subtract two columns of dates."""
    return _days(_instants(end), _instants(start))


def _has_zone(column: pd.Series) -> bool:
    return getattr(column.iloc[0], "tzinfo", None) is not None


def require_like(new: pd.DataFrame, training: pd.DataFrame, names: Sequence[str]) -> None:
    """Refuse new rows that lack a column, or that swap dates for numbers or the reverse."""
    require_columns(names, new.columns)
    kinds = zip(training.dtypes[names], new.dtypes[names], strict=True)
    for name, pair in zip(names, kinds, strict=True):
        if len(new) and any(each.kind in "MO" for each in pair) and "category" not in pair:
            dated = holds_dates(training[name])
            if holds_dates(new[name]) != dated and new[name].notna().any():
                fix = "dates: convert it (pd.to_datetime)" if dated else "no dates"
                raise InputError(
                    f"Column {name!r} is unlike the training data's, which held {fix}."
                )
            if dated and _has_zone(new[name]) != _has_zone(training[name]):
                advise(
                    f"Column {name!r} has a time zone in only one of the new rows and the training "
                    "data. Times without one were read as UTC; set it with .dt.tz_localize."
                )


def numbers(column: pd.Series) -> np.ndarray:
    """Read a column as finite floats. Durations count in days, and dates in days since 1970."""
    return Origin().measure(column)


@dataclass(frozen=True)
class Origin:
    """A point from which a column is measured before it is rounded to floats.

    A float holds today's date to a third of a microsecond, and whole numbers only up to 2 ** 53.
    """

    date: np.datetime64 = _EPOCH
    whole: int = 0

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        """Choose the origin for a complete training column."""
        if column.dtype.kind in "iu" and abs(least := int(column.min())) > _EXACT_INTEGERS:
            return cls(whole=least)
        if column.dtype.kind != "f" and holds_dates(column):
            return cls(date=_instants(column).min())
        return cls()

    @property
    def value(self) -> float:
        """What to add to a `measure` to get `numbers`."""
        if self.date is _EPOCH:
            return float(self.whole)
        return float(_days(self.date, _EPOCH))

    def measure(self, column: pd.Series) -> np.ndarray:
        """Read a column as finite floats, less the origin."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object)
        refuse_missing(column, column.isna().to_numpy())
        if not len(column):
            return np.empty(0)
        kind = types.infer_dtype(column)
        if holds_dates(column):
            return _days(_instants(column), self.date)
        if column.dtype.kind == "m" or kind == "timedelta":
            return (pd.to_timedelta(column) / pd.Timedelta(days=1)).to_numpy(dtype=float)
        if kind not in NUMBER_KINDS and kind != "boolean":
            _refuse_text(column)
        if self.whole and kind == "integer":
            return (column.to_numpy(dtype=object) - self.whole).astype(float)
        values = column.to_numpy(dtype=float)
        refuse_rows(column, ~np.isfinite(values), "infinite values")
        return values - self.whole if self.whole else values


def _refuse_text(column: pd.Series) -> None:
    unread = column[pd.to_numeric(column.astype(str), errors="coerce").isna().to_numpy()]
    example = unread if len(unread) else column
    raise InputError(
        f"Column {column.name!r} must hold real numbers, but holds text or other values, such "
        f"as {listing(example.array[:1])} in row {listing(example.index[:1])}. "
        "Convert it (pd.to_numeric, or pd.to_datetime for dates)."
    )
