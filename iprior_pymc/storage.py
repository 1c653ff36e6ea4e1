"""Saving and loading fits, as NetCDF files that hold arrays and JSON and never code."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import iprior_pymc
from iprior_pymc.errors import InputError
from iprior_pymc.fit import Fit
from iprior_pymc.model import State

FORMAT_VERSION = 1
_MODELS = ("Regression", "Probit", "Selection", "Ridge")
_GROUP = "iprior_model"


def save(fit: Fit[Any], path: str | os.PathLike[str]) -> None:
    """Write a fit's DataTree, with one more group that rebuilds its model."""
    path = Path(path).expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {path.parent}.")
    state = fit.model._state()
    arrays = {f"array_{name}": values for name, values in state.arrays.items()}
    index = state.data.index
    header = {
        "model": next(c.__name__ for c in type(fit.model).__mro__ if c.__name__ in _MODELS),
        "options": state.options,
        "data": _encode(state.data, "data", arrays),
        "index": _encode(
            index.set_names(range(index.nlevels)).to_frame(index=False), "index", arrays
        ),
        "index_names": list(index.names),
    }
    variables = {
        name: ([f"{name}_{axis}" for axis in range(values.ndim)], values)
        for name, values in arrays.items()
    }
    attrs = {
        "format_version": FORMAT_VERSION,
        "library_version": iprior_pymc.__version__,
        "header": json.dumps(header, default=_plain),
    }
    tree = fit.idata.copy()
    tree[_GROUP] = xr.Dataset(variables, attrs=attrs)
    with TemporaryDirectory(dir=path.parent) as folder:
        tree.to_netcdf(Path(folder, "fit.nc"), engine="h5netcdf")
        Path(folder, "fit.nc").replace(path)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a fit that ``fit.save`` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Fit
        The same kind of fit as was saved, with its model and every group of its ``idata``.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
        stored = tree[_GROUP].to_dataset()
        version = int(stored.attrs["format_version"])
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is not a fit saved by iprior_pymc, or is damaged.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this iprior_pymc reads up to "
            f"{FORMAT_VERSION}. Upgrade iprior_pymc."
        )
    header = json.loads(stored.attrs["header"])
    if header["model"] not in _MODELS:
        raise InputError(f"{path} holds an unknown kind of model, {header['model']!r}.")
    arrays = {str(name): variable.to_numpy() for name, variable in stored.data_vars.items()}
    index = pd.MultiIndex.from_frame(_decode(header["index"], "index", arrays))
    index.names = header["index_names"]
    data = _decode(header["data"], "data", arrays)
    data.index = index if index.nlevels > 1 else index.get_level_values(0)
    extra = {k.removeprefix("array_"): v for k, v in arrays.items() if k.startswith("array_")}
    model = getattr(iprior_pymc, header["model"])._from_state(State(header["options"], data, extra))
    del tree[_GROUP]
    return model._make_fit(tree)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def _encode(frame: pd.DataFrame, prefix: str, arrays: dict[str, np.ndarray]) -> list[Any]:
    """Add a frame's values to `arrays`, and return its columns' descriptions.

    Float columns share one matrix, because NetCDF is slow with thousands of variables.
    """
    floats = (frame.dtypes == np.float64).to_numpy()
    arrays[f"{prefix}_floats"] = frame.loc[:, floats].to_numpy(dtype=float)
    columns: list[dict[str, Any]] = [{"name": str(name)} for name in frame.columns]
    for at in np.flatnonzero(~floats):
        column, entry = frame.iloc[:, at].infer_objects(), columns[at]
        if pd.api.types.infer_dtype(column) in ("date", "datetime"):
            column = pd.to_datetime(column)
        entry["dtype"] = str(column.dtype)
        if column.dtype.kind in "mM":
            entry["unit"] = f"{column.dtype.kind}8[{column.dt.unit}]"
            values = column.to_numpy(dtype=entry["unit"]).view(np.int64)
        elif column.dtype.kind in "biuf":
            values = column.to_numpy()
        elif pd.api.types.infer_dtype(column) == "decimal":
            entry["dtype"], values = "float64", column.to_numpy(dtype=float)
        else:
            coded = pd.Categorical(column)
            entry |= {"levels": coded.categories.tolist(), "ordered": coded.ordered}
            values = coded.codes
        arrays[f"{prefix}_{at}"] = values
    return columns


def _decode(columns: list[Any], prefix: str, arrays: dict[str, np.ndarray]) -> pd.DataFrame:
    floats = iter(arrays[f"{prefix}_floats"].T)
    decoded: dict[int, Any] = {}
    for at, entry in enumerate(columns):
        if "dtype" not in entry:
            decoded[at] = next(floats)
            continue
        values = arrays[f"{prefix}_{at}"]
        if "levels" in entry:
            levels = [tuple(each) if isinstance(each, list) else each for each in entry["levels"]]
            column = pd.Series(pd.Categorical.from_codes(values, levels, entry["ordered"]))
            decoded[at] = column if entry["dtype"] == "category" else pd.Series(column.to_numpy())
        elif "unit" in entry:
            column, dtype = pd.Series(values.view(entry["unit"])), entry["dtype"]
            zoned = "," in dtype
            decoded[at] = column.dt.tz_localize("UTC").astype(dtype) if zoned else column
        else:
            decoded[at] = pd.Series(values).astype(entry["dtype"])
    return pd.DataFrame(decoded).set_axis([entry["name"] for entry in columns], axis=1)
