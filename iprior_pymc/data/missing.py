"""Incomplete rows: dropped from a fit by one positional mask, and NaN in place at prediction."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from inspect import signature
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.data import table

type Gaps = dict[str, np.ndarray]  # for each column that lacks any value, the rows that lack one


def gaps_in(frame: pd.DataFrame, names: Collection[str] | None = None) -> Gaps:
    """Find the missing values and blank labels of a tidy frame, or of those `names` that it has."""
    if names is not None:
        wanted = set(names)
        frame = frame.iloc[:, [name in wanted for name in frame.columns.tolist()]]
    absent = frame.isna().to_numpy(dtype=bool, copy=True)
    for at, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            absent[:, at] |= table.blanks(frame.iloc[:, at])
        elif dtype.kind == "f" and not isinstance(dtype, np.dtype):  # it tells NaN from missing
            absent[:, at] |= np.isnan(frame.iloc[:, at].to_numpy(dtype=float))
    return {frame.columns[at]: absent[:, at] for at in np.flatnonzero(absent.any(axis=0))}


def gaps_of(columns: Iterable[pd.Series]) -> Gaps:
    """Find the gaps of separate, named columns."""
    suspects = (c for c in columns if c.dtype != np.float64 or np.isnan(c.to_numpy()).any())
    return {name: rows for each in suspects for name, rows in gaps_in(each.to_frame()).items()}


@dataclass(frozen=True)
class Kept:
    """Which rows of a user's table are complete.

    Attributes
    ----------
    mask : ndarray of bool
        By position, so that a repeated index does no harm.
    counts : dict of str to int
        How many values each incomplete column lacks.
    weightless : int
        How many other rows were left out because their weight is 0.
    """

    mask: np.ndarray
    counts: dict[str, int] = field(default_factory=dict)
    weightless: int = 0

    @classmethod
    def of(cls, rows: int, gaps: Gaps) -> Self:
        """Keep the rows that have no gap."""
        mask = np.ones(rows, dtype=bool)
        for absent in gaps.values():
            mask &= ~absent
        return cls(mask, {name: int(absent.sum()) for name, absent in gaps.items()})

    @classmethod
    def announced(cls, rows: int, gaps: Gaps, least: int = 2, job: str = "a model") -> Self:
        """Keep the rows that have no gap, with a warning, or an error if too few are left."""
        kept = cls.of(rows, gaps)
        if empty := [name for name, count in kept.counts.items() if count == rows]:
            raise InputError(f"Column(s) {table.listing(empty)}: every value is missing.")
        if (left := kept.mask.sum()) < least:
            cause = f", after dropping {kept}" if gaps else ""
            raise InputError(f"The data have {left} row(s){cause}; {job} needs at least {least}.")
        if gaps:
            advise(f"Dropped {kept}.")
        return kept

    def weighted(self, weights: pd.Series) -> Self:
        """Also leave out the rows of weight 0, which count for nothing."""
        mask = self.mask.copy()
        mask[self.mask] = table.numbers(weights.iloc[self.rows]) != 0
        if mask.sum() < 2:
            raise InputError(f"Column {weights.name!r} gives fewer than 2 rows a weight above 0.")
        return replace(self, mask=mask, weightless=int(self.mask.sum() - mask.sum()))

    @property
    def rows(self) -> slice | np.ndarray:
        """What selects the rows, without a copy if they are all."""
        return self.mask if self.counts or self.weightless else slice(None)

    def __str__(self) -> str:
        worst = sorted(self.counts, key=lambda name: -self.counts[name])
        named = ", ".join(f"{name!r} ({self.counts[name]:,})" for name in worst[:5])
        more = f" and {len(worst) - 5:,} more columns" if len(worst) > 5 else ""
        dropped, rows = np.count_nonzero(~self.mask) - self.weightless, len(self.mask)
        return f"{dropped:,} of {rows:,} rows with missing values in {named}{more}"

    def facts(self) -> dict[str, str]:
        """Give a line for a model's display, if any row was dropped."""
        causes = [str(self)] if self.counts else []
        causes += [f"{self.weightless:,} row(s) of weight 0"] if self.weightless else []
        return {"dropped": "; ".join(causes)} if causes else {}

    def options(self) -> dict[str, Any]:
        """Give the entry of a saved model's options that `restored` reads."""
        positions = np.flatnonzero(~self.mask).tolist()
        saved = {"positions": positions, "counts": self.counts, "weightless": self.weightless}
        return {"dropped": saved} if positions else {}

    @classmethod
    def restored(cls, options: Mapping[str, Any], rows: int) -> Self:
        """Rebuild from a saved model's options and its number of complete rows."""
        saved = options.get("dropped", {"positions": [], "counts": {}})
        mask = np.ones(rows + len(saved["positions"]), dtype=bool)
        mask[saved["positions"]] = False
        return cls(mask, saved["counts"], saved.get("weightless", 0))

    def put_back(self, result: Any, index: pd.Index) -> Any:
        """Spread a result for the complete rows over all of `index`, with NaN for the others."""
        if not self.counts:
            return result
        everywhere = np.arange(len(index))
        if isinstance(result, xr.DataArray):
            spread = result.drop_vars("row").assign_coords(row=everywhere[self.mask])
            labels = index.to_flat_index().rename("row")
            return spread.reindex(row=everywhere).assign_coords(row=labels)
        return result.set_axis(everywhere[self.mask]).reindex(everywhere).set_axis(index)


def in_place[F: Callable[..., Any]](method: F) -> F:
    """Make a fit's method of `new` rows give NaN where a row lacks a predictor or an offset.

    The method sees only complete rows. It gives a DataFrame or Series with their index, or a
    DataArray with the dimension ``row``.
    """
    return _on_complete_rows(method, response=False, restore=True)


def in_place_with_response[F: Callable[..., Any]](method: F) -> F:
    """Do as `in_place` does, for a method that also reads the response, weights and trials."""
    return _on_complete_rows(method, response=True, restore=True)


def dropped[F: Callable[..., Any]](method: F) -> F:
    """Make a score of `new` rows and their response leave out incomplete ones, with a warning."""
    return _on_complete_rows(method, response=True, restore=False)


def _on_complete_rows[F: Callable[..., Any]](method: F, response: bool, restore: bool) -> F:
    parameters = list(signature(method).parameters)[1:]

    @wraps(method)
    def wrapper(fit: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(parameters, args, strict=False)) | kwargs
        if given.get("new") is None:
            return method(fit, *args, **kwargs)
        # Selection and Ridge leave the reading of rows to their predictors.
        reader = getattr(fit.model, "predictors", fit.model)
        observed = response or given.get("kind") in ("response", "sigma")
        options = ["offset", *["weights"] * observed, *["trials", "y"] * response]
        new, gaps = reader._gaps(
            given["new"], response, [o for o in options if given.get(o) is None]
        )
        frame = new if isinstance(new, pd.DataFrame) else pd.DataFrame(index=range(len(new)))
        columns = {
            option: table.row_values(option, value if frame is new else np.asarray(value), frame)
            for option in ("offset", "weights", "trials", "y")
            if isinstance(value := given.get(option, 0), str) or np.ndim(value) == 1
        }
        gaps |= gaps_of(columns[option] for option in options if option in columns)
        kept = Kept.of(len(new), gaps) if restore else Kept.announced(len(new), gaps, 1, "a score")
        changed = {"new": new[kept.rows]}
        if gaps:
            changed |= {option: column[kept.mask] for option, column in columns.items()}
        named = zip(parameters, args, strict=False)
        args = (*(changed.pop(name, each) for name, each in named), *args[len(parameters) :])
        result = method(fit, *args, **(kwargs | changed))
        return kept.put_back(result, frame.index) if restore else result

    return cast(F, wrapper)
