"""Writing and reading fits, as NetCDF files that hold arrays and JSON and never code."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import iprior_pymc
from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError, rebuilding
from iprior_pymc.data.state import State
from iprior_pymc.io import checksum, encoding

FORMAT_VERSION = 4
_FIRST_WITH_CHECKSUM = 3
_GROUP = "iprior_model"
# Up to format 3, Ridge and Selection kept these revisions among their options.
_FLAGS = {
    "margins": "column_margins",
    "resistant": "column_far_values",
    "nesting": "column_nesting",
}
_DAY = pd.Timedelta(days=1)
# What HDF5, JSON and the models raise on a file that is not as it was written.
_DAMAGE = (OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError)


class Saved(NamedTuple):
    """What a file holds: the results, and the name, state and revisions of their model."""

    results: xr.DataTree
    kind: str
    state: State
    revisions: frozenset[str]
    version: int = FORMAT_VERSION


def write(saved: Saved, path: str | os.PathLike[str]) -> None:
    """Write the results, with one more group that describes their model."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {path.parent}.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Give a file's name.")
    tree = saved.results.copy()
    tree[_GROUP] = _describe(saved)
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


def _describe(saved: Saved) -> xr.Dataset:
    state = saved.state
    arrays = {f"array_{name}": values for name, values in state.arrays.items()}
    header = {
        "model": saved.kind,
        "options": state.options,
        "revisions": sorted(saved.revisions),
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


def read[T](path: str | os.PathLike[str], rebuild: Callable[[Saved], T]) -> T:
    """Check a file and `rebuild` what it holds, taking any failure of that as damage."""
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
            return rebuild(_decode(tree, stored, version))
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged: its fit cannot be rebuilt ({error!r}).") from error


def _decode(tree: xr.DataTree, stored: xr.Dataset, version: int) -> Saved:
    header = json.loads(stored.attrs["header"])
    if later := set(header.get("revisions", ())) - revisions.LATEST:
        raise InputError(f"Upgrade iprior_pymc, which does not know {sorted(later)}.")
    arrays = {str(name): variable.to_numpy() for name, variable in stored.data_vars.items()}
    data = encoding.decode(header, arrays)
    if version == 1:
        data = _with_dates_as_fitted(data)
    extra = {k.removeprefix("array_"): v for k, v in arrays.items() if k.startswith("array_")}
    state = State(header["options"], data, extra)
    flags = state.options.get("predictors", {})
    flagged = (revision for flag, revision in _FLAGS.items() if flags.get(flag))
    in_force = frozenset([*header.get("revisions", ()), *flagged])
    return Saved(tree, header["model"], state, in_force, version)


def _with_dates_as_fitted(data: pd.DataFrame) -> pd.DataFrame:
    """Version 1 rounded dates to floats. Where that merged times, its results are for those."""
    for name in data.columns[[dtype.kind == "M" for dtype in data.dtypes]]:
        days = (pd.to_datetime(data[name], utc=True) - pd.Timestamp(0, tz="UTC")) / _DAY
        if days.nunique() < data[name].nunique():
            nanoseconds = ((days - days.iloc[0]) * 86_400e9).round().to_numpy()
            data[name] = data[name].iloc[0] + pd.to_timedelta(nanoseconds, "ns")
    return data
