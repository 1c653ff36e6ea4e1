"""A user's table as a pandas frame, its columns by name, and errors that point into it."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError


def is_table(data: Any) -> bool:
    """Say whether `tidy` can read something: a pandas, polars or Arrow table, or a mapping."""
    foreign = hasattr(data, "to_pandas") and hasattr(data, "columns")
    return foreign or isinstance(data, pd.DataFrame | Mapping)


def tidy(data: Any) -> pd.DataFrame:
    """Give a table as pandas, without space around its names, leaving the user's as it is."""
    if not is_table(data):
        raise TypeError(
            f"The data must be a pandas or polars DataFrame, not {type(data).__name__}."
        )
    if isinstance(data, Mapping):
        try:
            data = pd.DataFrame(data)
        except ValueError as error:
            raise InputError(f"The data's columns do not make a table: {error}") from None
    elif not isinstance(data, pd.DataFrame):
        data = data.to_pandas()
    return data.set_axis([str(name).strip("\ufeff").strip() for name in data.columns], axis=1)


def blanks(column: pd.Series) -> np.ndarray:
    """Mark the text that is empty, or only space."""
    if isinstance(column.dtype, pd.StringDtype) and column.dtype.storage == "pyarrow":
        return (column.str.isspace() | (column == "")).to_numpy(dtype=bool, na_value=False)
    try:
        found = column.unique()
    except (TypeError, NotImplementedError):
        raise InputError(f"Column {column.name!r} holds lists or the like, not values.") from None
    blank = [value for value in found.tolist() if isinstance(value, str) and not value.strip()]
    return column.isin(blank).to_numpy() if blank else np.zeros(len(column), dtype=bool)


def require_columns(
    names: Iterable[str], available: Sequence[str] | pd.Index, advice: str = ""
) -> None:
    """Refuse a name that is not among the columns exactly once."""
    counts = Counter(np.asarray(available, dtype=object))
    for name in names:
        if counts[name] > 1:
            raise InputError(f"Column {name!r} appears {counts[name]} times in the data.")
        if name not in counts:
            lower = {column.lower(): column for column in counts}
            close = difflib.get_close_matches(name.lower(), lower, n=1)
            hint = f"Did you mean {lower[close[0]]!r}?" if close else ""
            hint = hint or f"The columns are {listing(list(counts)) or 'none'}."
            if len(counts) == 1 and re.search(r"[;\t|,]", next(iter(counts))):
                hint = f"Its only column is {listing(list(counts))}: check the file's separator."
            raise InputError(f"Column {name!r} is not in the data. {hint} {advice}".strip())


def listing(values: Sequence[Any], most: int = 5) -> str:
    """Quote the first few values for an error message."""
    shown = ", ".join(repr(v.item() if isinstance(v, np.generic) else v) for v in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def refuse_rows(column: pd.Series, bad: np.ndarray, cause: str, advice: str = "") -> None:
    """Raise an error that names the column, the cause and the rows, if any row is `bad`."""
    if bad.any():
        rows = listing(column.index[bad])
        raise InputError(f"Column {column.name!r} has {cause} in row(s) {rows}. {advice}".strip())


def refuse_missing(column: pd.Series, missing: np.ndarray) -> None:
    """Refuse gaps, where their rows cannot be dropped."""
    refuse_rows(column, missing, "missing values", "Fill them in, or drop those rows (dropna).")


def quoted(name: object) -> str:
    """Write a column's name as a formula needs it."""
    return str(name) if str(name).isidentifier() else f"`{name}`"


def row_values(option: str, given: Any, frame: pd.DataFrame) -> pd.Series:
    """Read an option that has a value for each row: a column's name, a number or an array."""
    if isinstance(given, str):
        require_columns([given], frame.columns)
        return frame[given]
    if isinstance(given, pd.Series) and not given.index.equals(frame.index):
        if not (given.index.is_unique and frame.index.isin(given.index).all()):
            raise InputError(f"{option} is a Series whose index does not match the data's.")
        given = given.loc[frame.index]
    if isinstance(given, Mapping | Set | Iterator) or callable(given):
        raise TypeError(
            f"{option} must be a column's name, a number or an array, not {type(given).__name__}."
        )
    if np.shape(given) not in ((), (len(frame),)):
        raise InputError(f"{option} has shape {np.shape(given)}; the data have {len(frame)} rows.")
    values = given if np.ma.is_masked(given) else np.broadcast_to(given, len(frame))
    return pd.Series(values, index=frame.index, name=option)
