"""Reading a user's table: each column becomes clean numbers or labels, or a clear error."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from iprior_pymc.errors import InputError

_CURRENCY = "[$€£¥]?"
_NUMBER = re.compile(
    rf"\(?[-+\u2212<>]?\s*{_CURRENCY}\s*-?[.,]?\d[\d.,'_\s]*(e[-+]?\d+)?\s*%?{_CURRENCY}\)?", re.I
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}[-/]\d\d|"
    rf"(\d{{1,2}}[-/.\s]+)?{_MONTH}[-/\s]+(\d{{1,2}},?[-/\s]+)?\d{{2,4}})([T\s]+\d.*)?"
    r"|\d{1,2}:\d\d(:\d\d)?",
    re.I,
)
_NUMBER_WITH_UNIT = re.compile(r"[-+]?\d+[.,]\d+\s*[^\W\d]{1,4}|[-+]?\d+\s+[^\W\d]{1,2}")
_MISSING_MARKS = {"na", "n/a", "#n/a", "nan", "null", "?", ".", "-", "--"}
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal"}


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
    try:
        found = column.unique()
    except (TypeError, NotImplementedError):
        raise InputError(f"Column {column.name!r} holds lists or the like, not values.") from None
    blank = [value for value in found.tolist() if isinstance(value, str) and not value.strip()]
    return column.isin(blank).to_numpy() if blank else np.zeros(len(column), dtype=bool)


def require_columns(names: Iterable[str], available: Sequence[str] | pd.Index) -> None:
    """Refuse a name that is not among the columns exactly once."""
    counts = pd.Series(available, dtype=object).value_counts().to_dict()
    for name in names:
        if counts.get(name, 0) > 1:
            raise InputError(f"Column {name!r} appears {counts[name]} times in the data.")
        if name not in counts:
            lower = {column.lower(): column for column in counts}
            close = difflib.get_close_matches(name.lower(), lower, n=1)
            hint = f"Did you mean {lower[close[0]]!r}?" if close else ""
            hint = hint or f"The columns are {listing(list(counts))}."
            if len(counts) == 1 and re.search(r"[;\t|,]", next(iter(counts))):
                hint = f"Its only column is {listing(list(counts))}: check the file's separator."
            raise InputError(f"Column {name!r} is not in the data. {hint}")


def listing(values: Sequence[Any], most: int = 5) -> str:
    """Quote the first few values for an error message."""
    shown = ", ".join(repr(v.item() if isinstance(v, np.generic) else v) for v in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def refuse_rows(column: pd.Series, bad: np.ndarray, cause: str, advice: str = "") -> None:
    """Raise an error that names the column, the cause and the rows, if any row is `bad`."""
    if bad.any():
        rows = listing(column.index[bad])
        raise InputError(f"Column {column.name!r} has {cause} in row(s) {rows}. {advice}".strip())


def _refuse_missing(column: pd.Series, missing: np.ndarray) -> None:
    refuse_rows(column, missing, "missing values", "Fill them in, or drop those rows (dropna).")


def is_labels(column: pd.Series) -> bool:
    """Tell labels (text, boolean, categorical) from numbers, and refuse text that could be either.

    A categorical column is taken at its word, and so is never refused.
    """
    if isinstance(column.dtype, pd.CategoricalDtype) or types.is_bool_dtype(column):
        return True
    if types.is_numeric_dtype(column) or column.dtype.kind in "mM":
        return False
    kind = types.infer_dtype(column)
    if kind in _NUMBER_KINDS or kind in ("date", "datetime"):
        return False
    _refuse_ambiguous_text(column)
    return True


def _refuse_ambiguous_text(column: pd.Series) -> None:
    counts = column.value_counts()
    texts = [label_key(value) for value in counts.index]
    keep = f"or write C({column.name}) to use the values as labels."
    for pattern, what, fix in (
        (_DATE, "dates", "pd.to_datetime"),
        (_NUMBER, "numbers", "pd.to_numeric"),
        (_NUMBER_WITH_UNIT, "numbers with a unit", "pd.to_numeric, without the unit"),
    ):
        match = np.array([bool(pattern.fullmatch(text)) for text in texts], dtype=bool)
        if match.any() and max(match.mean(), counts[match].sum() / counts.sum()) >= 0.5:
            others = counts.index[~match]
            raise InputError(
                f"Column {column.name!r} is text that reads as {what}, such as "
                f"{listing(counts.index[match][:2])}"
                + (f", apart from {listing(others)}" if len(others) else "")
                + f". Convert it ({fix}), {keep}"
            )
    spellings: dict[str, str] = {}
    for text in texts:
        if text.lower() in _MISSING_MARKS and not (text == "-" and "+" in texts):
            raise InputError(
                f"Column {column.name!r} holds {text!r}, which may mark a missing value. "
                f"Drop or fill those rows, {keep}"
            )
        if spellings.setdefault(text.casefold(), text) != text:
            raise InputError(
                f"Column {column.name!r} holds {spellings[text.casefold()]!r} and {text!r}, which "
                f"differ only in case. Spell them alike, {keep}"
            )


def holds_dates(column: pd.Series) -> bool:
    """Say whether a column holds dates."""
    return column.dtype.kind == "M" or types.infer_dtype(column) in ("date", "datetime")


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


def numbers(column: pd.Series) -> np.ndarray:
    """Read a column as finite floats. Dates and durations count in days."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    _refuse_missing(column, column.isna().to_numpy())
    kind = types.infer_dtype(column)
    if holds_dates(column):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    elif len(column) and kind not in _NUMBER_KINDS and kind != "boolean":
        unread = column[pd.to_numeric(column, errors="coerce").isna().to_numpy()]
        example = unread if len(unread) else column
        raise InputError(
            f"Column {column.name!r} must hold real numbers, but holds text or other values, such "
            f"as {listing(example.array[:1])} in row {listing(example.index[:1])}. "
            "Convert it (pd.to_numeric)."
        )
    values = column.to_numpy(dtype=float)
    refuse_rows(column, ~np.isfinite(values), "infinite values")
    return values


def label_key(value: Any) -> str:
    """Give the text by which a label is matched, so that 7, 7.0 and " 7" are one level."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return " ".join(str(value).split())


def labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Read a column as labels.

    Returns
    -------
    codes : ndarray
        Each row's position in `levels`.
    levels : list of str
        The `label_key` of each level that occurs, sorted, whatever a categorical's own order.
    """
    codes, found = pd.factorize(column)
    keys = np.array([*map(label_key, found.tolist()), ""])
    _refuse_missing(column, (keys == "")[codes])
    levels, position = np.unique(keys[:-1], return_inverse=True)
    if np.strings.isdecimal(levels).all():  # 2 comes before 10
        order = np.argsort(np.strings.str_len(levels), kind="stable")
        levels, position = levels[order], np.argsort(order)[position]
    return position[codes], levels.tolist()


def known_labels(column: pd.Series, levels: Sequence[str], advice: str | None = "") -> np.ndarray:
    """Code a new column by the training `levels`.

    An unseen level is an error that ends with `advice`; with ``advice=None`` it gets code -1.
    """
    codes, found = labels(column)
    position = pd.Index(levels).get_indexer(pd.Index(found))
    if advice is not None and (position < 0).any():
        unseen = listing([level for level, at in zip(found, position, strict=True) if at < 0])
        raise InputError(
            f"Column {column.name!r} has level(s) {unseen}, which the training data do not. "
            f"{advice}".strip()
        )
    return position[codes]


def row_values(option: str, given: Any, frame: pd.DataFrame) -> pd.Series:
    """Read an option that has a value for each row: a column's name, a number or an array."""
    if isinstance(given, str):
        require_columns([given], frame.columns)
        return frame[given]
    if isinstance(given, pd.Series) and not given.index.equals(frame.index):
        if not (given.index.is_unique and frame.index.isin(given.index).all()):
            raise InputError(f"{option} is a Series whose index does not match the data's.")
        given = given.loc[frame.index]
    if np.shape(given) not in ((), (len(frame),)):
        raise InputError(f"{option} has shape {np.shape(given)}; the data have {len(frame)} rows.")
    values = given if np.ma.is_masked(given) else np.broadcast_to(given, len(frame))
    return pd.Series(values, index=frame.index, name=option)
