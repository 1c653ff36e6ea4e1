"""Times as people count them: by the local clock, by the calendar, or by visits."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.data.table.frames import refuse_missing
from iprior_pymc.data.table.levels import known_labels, label_key
from iprior_pymc.data.table.measures import Origin, holds_dates, numbers

type Measure = Callable[[pd.Series], np.ndarray]

_SHORTEST_MONTH = 28


def zone_of(column: pd.Series) -> str | None:
    """Name the one time zone of a column of dates, if it has one that can be found by name."""
    if column.dtype.kind not in "MO" or not len(column):
        return None
    values = column if column.dtype.kind == "O" else column.iloc[:1]
    zone, *others = {str(getattr(each, "tzinfo", None)) for each in values}
    zone = re.sub(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", r"\1", zone)  # as dateutil writes it
    return None if others or zone == "None" or "(" in zone else zone


def on_clock(column: pd.Series, zone: str | None) -> pd.Series:
    """Give dates as a clock in this zone shows them. Those without a zone are in UTC."""
    refuse_missing(column, column.isna().to_numpy())
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    return pd.to_datetime(column, utc=True, cache=False).dt.tz_convert(zone).dt.tz_localize(None)


def local_zone(column: pd.Series) -> str | None:
    """Give `zone_of` a training column, with a warning if its clock changes under no name."""
    zone = zone_of(column)
    is_zoned = zone is None and getattr(column.iloc[0], "tzinfo", None) is not None
    if is_zoned and len({each.utcoffset() for each in column}) > 1:
        advise(
            f"Column {column.name!r} has several offsets from UTC but no one named zone, so it was "
            "read in UTC. To follow a local clock, convert it, as in "
            'pd.to_datetime(column, utc=True).dt.tz_convert("Europe/Paris").'
        )
    return zone


def measures_of_time(column: pd.Series) -> dict[str, Measure]:
    """Give the ways to count a training column's times, by the name of their unit.

    The coarsest is first. The last always serves, and any other only if it counts whole steps.
    """
    if (
        isinstance(column.dtype, pd.CategoricalDtype)
        and column.cat.categories.inferred_type == "string"
    ):
        if not column.dtype.ordered:
            raise InputError(
                f"Column {column.name!r} holds labels, whose order in time is not known. Give it "
                "with pd.Categorical(..., categories=[...], ordered=True)."
            )
        visits = [label_key(each) for each in column.dtype.categories]
        advice = "Declare every time among the training column's categories."
        return {"level": lambda times: known_labels(times, visits, advice).astype(float)}
    is_period = isinstance(column.dtype, pd.PeriodDtype)
    if not (is_period or holds_dates(column)):
        return {"": Origin.of(column).measure}
    zone = None if is_period else local_zone(column)
    origin = Origin.of(on_clock(column, None))

    def dated(times: pd.Series, zone: str | None) -> pd.Series:
        if not (isinstance(times.dtype, pd.PeriodDtype) or holds_dates(times) or times.empty):
            raise InputError(f"Column {times.name!r} must hold dates, as the training data's did.")
        return on_clock(times, zone)

    return {
        "month": lambda times: _months(dated(times, zone)),
        **({"local day": lambda times: numbers(dated(times, zone))} if zone else {}),
        "day": lambda times: origin.measure(dated(times, None)),
    }


def _months(dates: pd.Series) -> np.ndarray:
    """Count months. Their last days are as one, so that month ends are whole steps apart."""
    days = dates.dt.day.clip(upper=_SHORTEST_MONTH) - 1 + numbers(dates - dates.dt.normalize())
    return (12 * (dates.dt.year - 1970) + dates.dt.month + days / _SHORTEST_MONTH).to_numpy(float)
