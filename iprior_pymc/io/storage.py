"""Saving and loading fits, as NetCDF files that hold arrays and JSON and never code."""

import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import iprior_pymc
from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError, rebuilding
from iprior_pymc.io import checksum, encoding
from iprior_pymc.results.base import Fit
from iprior_pymc.specs.base import Model, State

FORMAT_VERSION = 3
_FIRST_WITH_CHECKSUM = 3
_MODELS = ("Regression", "Probit", "GLM", "Selection", "Ridge")
_GROUP = "iprior_model"
_DAY = pd.Timedelta(days=1)
# What HDF5, JSON and the models raise on a file that is not as it was written.
_DAMAGE = (OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError)


def save(fit: Fit[Any], path: str | os.PathLike[str]) -> None:
    """Write a fit's DataTree, with one more group that rebuilds its model."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {path.parent}.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Give a file's name.")
    # Draws around a point estimate can be costly, and a loaded fit makes the same ones if asked.
    undrawn = fit._is_point and "idata" not in vars(fit)
    tree = (fit._results if undrawn else fit.idata).copy()
    tree[_GROUP] = _describe(fit.model)
    content = tree.to_netcdf(engine="h5netcdf")  # in memory, since HDF5 crashes on a full disk
    with TemporaryDirectory(dir=path.parent) as folder:
        written = Path(folder, "fit.nc")
        with written.open("wb") as file:
            file.write(content)
            file.write(checksum.trailer(content))
            file.flush()
            os.fsync(file)
        if path.exists():
            shutil.copymode(path, written)
        written.replace(path)


def _describe(model: Model) -> xr.Dataset:
    state = model._state()
    arrays = {f"array_{name}": values for name, values in state.arrays.items()}
    header = {
        "model": next(c.__name__ for c in type(model).__mro__ if c.__name__ in _MODELS),
        "options": state.options,
        "revisions": sorted(model.revisions),
        **encoding.encode(state.data, arrays),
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
    return xr.Dataset(variables, attrs=attrs)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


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
    content = path.read_bytes()
    is_checked, is_whole = checksum.is_present(content), checksum.matches(content)
    del content
    changed = InputError(f"{path} is damaged, or was edited: it does not match its checksum.")
    if is_checked and not is_whole:
        raise changed
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
        stored = tree[_GROUP].to_dataset()
        version = int(stored.attrs["format_version"])
    except PermissionError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is not a fit saved by iprior_pymc, or is damaged.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this iprior_pymc reads up to "
            f"{FORMAT_VERSION}. Upgrade iprior_pymc."
        )
    if version >= _FIRST_WITH_CHECKSUM and not is_checked:
        raise changed
    del tree[_GROUP]
    try:
        with rebuilding():
            return _rebuild(tree, stored, version)
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged: its fit cannot be rebuilt ({error!r}).") from error


def _rebuild(tree: xr.DataTree, stored: xr.Dataset, version: int) -> Fit[Any]:
    header = json.loads(stored.attrs["header"])
    if header["model"] not in _MODELS:
        raise InputError(f"There is no kind of model {header['model']!r}.")
    if later := set(header.get("revisions", ())) - revisions.LATEST:
        raise InputError(f"Upgrade iprior_pymc, which does not know {sorted(later)}.")
    arrays = {str(name): variable.to_numpy() for name, variable in stored.data_vars.items()}
    data = encoding.decode(header, arrays)
    if version == 1:
        data = _with_dates_as_fitted(data)
    extra = {k.removeprefix("array_"): v for k, v in arrays.items() if k.startswith("array_")}
    with revisions.only(header.get("revisions", ())):
        kind = getattr(iprior_pymc, header["model"])
        model = kind._from_state(State(header["options"], data, extra))
    if version == 1:
        _label_rows(tree, model)
    fit = model._make_fit(tree)
    _ = fit.converged, fit.notes, fit._fitted  # a file without these fails now, and not in use
    return fit


def _with_dates_as_fitted(data: pd.DataFrame) -> pd.DataFrame:
    """Version 1 rounded dates to floats. Where that merged times, its results are for those."""
    for name in data.columns[[dtype.kind == "M" for dtype in data.dtypes]]:
        days = (pd.to_datetime(data[name], utc=True) - pd.Timestamp(0, tz="UTC")) / _DAY
        if days.nunique() < data[name].nunique():
            nanoseconds = ((days - days.iloc[0]) * 86_400e9).round().to_numpy()
            data[name] = data[name].iloc[0] + pd.to_timedelta(nanoseconds, "ns")
    return data


def _label_rows(tree: xr.DataTree, model: Model) -> None:
    """Version 1 left the dimension ``row`` without the table's labels."""
    for name, group in list(tree.children.items()):
        if group.sizes.get("row") == len(model.y):
            tree[name] = group.to_dataset().assign_coords(row=model._row_labels)
