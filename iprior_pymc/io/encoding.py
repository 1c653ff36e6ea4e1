"""A table as plain arrays and JSON, and back, with its types and its index."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from iprior_pymc.data.table import zone_of

type Arrays = dict[str, np.ndarray]


def encode(frame: pd.DataFrame, arrays: Arrays) -> dict[str, Any]:
    """Add a frame's values and index to `arrays`, and describe them."""
    index = frame.index
    levels = index.set_names(range(index.nlevels)).to_frame(index=False)
    return {
        "data": _encode_columns(frame, "data", arrays),
        "index": _encode_columns(levels, "index", arrays),
        "index_names": list(index.names),
    }


def decode(header: dict[str, Any], arrays: Arrays) -> pd.DataFrame:
    """Rebuild the frame that `encode` described."""
    levels = [each.array for _, each in _decode_columns(header["index"], "index", arrays).items()]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    frame = _decode_columns(header["data"], "data", arrays)
    frame.index = index.set_names([_hashable(name) for name in header["index_names"]])
    return frame


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _encode_columns(frame: pd.DataFrame, prefix: str, arrays: Arrays) -> list[Any]:
    # Float columns share one matrix, because NetCDF is slow with thousands of variables.
    floats = (frame.dtypes == np.float64).to_numpy()
    arrays[f"{prefix}_floats"] = frame.loc[:, floats].to_numpy(dtype=float)
    columns: list[dict[str, Any]] = [{"name": str(name)} for name in frame.columns]
    for at in np.flatnonzero(~floats):
        columns[at] |= _encode(frame.iloc[:, at], f"{prefix}_{at}", arrays)
    return columns


def _decode_columns(columns: list[Any], prefix: str, arrays: Arrays) -> pd.DataFrame:
    floats = iter(arrays[f"{prefix}_floats"].T)
    decoded = {
        at: _decode(entry, f"{prefix}_{at}", arrays) if "dtype" in entry else next(floats)
        for at, entry in enumerate(columns)
    }
    return pd.DataFrame(decoded).set_axis([entry["name"] for entry in columns], axis=1)


def _encode(column: pd.Series, key: str, arrays: Arrays) -> dict[str, Any]:
    column = column.infer_objects()
    dtype, holds = column.dtype, types.infer_dtype(column)
    entry: dict[str, Any] = {"dtype": str(dtype)}
    if isinstance(dtype, pd.PeriodDtype):
        arrays[key] = column.array.asi8
    elif isinstance(dtype, pd.IntervalDtype):
        ends = {"left": column.array.left, "right": column.array.right}
        entry["ends"] = {k: _encode(pd.Series(v), f"{key}_{k}", arrays) for k, v in ends.items()}
    elif dtype.kind in "mM" or holds in ("date", "datetime"):
        entry = _encode_times(column, key, arrays) | {"days": holds == "date"}
    elif holds == "decimal":
        entry["dtype"], arrays[key] = "float64", column.to_numpy(dtype=float)
    elif dtype.kind in "biuf" and (isinstance(dtype, np.dtype) or not column.hasnans):
        arrays[key] = column.to_numpy()
    else:
        coded = pd.Categorical(column)
        arrays[key], levels = coded.codes, coded.categories
        entry |= {"ordered": coded.ordered, "masked": dtype.kind in "biuf"}
        if levels.dtype.kind in "fmM" or levels.inferred_type in ("date", "interval", "period"):
            entry["categories"] = _encode(pd.Series(levels), f"{key}_levels", arrays)
        else:
            entry["levels"] = levels.tolist()
    return entry


def _encode_times(column: pd.Series, key: str, arrays: Arrays) -> dict[str, Any]:
    zone = zone_of(column)
    if isinstance(column.dtype, pd.ArrowDtype):
        column = column.array.__arrow_array__().to_pandas()
    if column.dtype.kind == "O":
        column = pd.to_datetime(column, utc=getattr(column.iloc[0], "tzinfo", None) is not None)
    unit = f"{column.dtype.kind}8[{column.dt.unit}]"
    arrays[key] = column.to_numpy(dtype=unit).view(np.int64)
    if getattr(column.dtype, "tz", None):
        return {"dtype": f"datetime64[{column.dt.unit}, {zone or 'UTC'}]", "unit": unit}
    return {"dtype": str(column.dtype), "unit": unit}


def _decode(entry: dict[str, Any], key: str, arrays: Arrays) -> pd.Series:
    dtype = entry["dtype"]
    if "ends" in entry:
        left, right = (_decode(end, f"{key}_{k}", arrays) for k, end in entry["ends"].items())
        closed = dtype.rpartition(" ")[2].removesuffix("]")
        return pd.Series(pd.arrays.IntervalArray.from_arrays(left, right, closed))
    values = arrays[key]
    if "ordered" in entry:
        levels = (
            _decode(entry["categories"], f"{key}_levels", arrays)
            if "categories" in entry
            else pd.Index(list(map(_hashable, entry["levels"])), tupleize_cols=False)
        )
        column = pd.Series(pd.Categorical.from_codes(values, levels, entry["ordered"]))
        if dtype == "category":
            return column
        return (
            column.astype(object).astype(dtype)
            if entry.get("masked")
            else pd.Series(column.to_numpy())
        )
    if "unit" in entry:
        column = pd.Series(values.view(entry["unit"]))
        if entry.get("days"):
            return column.dt.date
        return column.dt.tz_localize("UTC").astype(dtype) if "," in dtype else column
    if dtype.startswith("period"):
        return pd.Series(pd.arrays.PeriodArray(values, dtype=dtype))
    return pd.Series(values).astype(dtype)
