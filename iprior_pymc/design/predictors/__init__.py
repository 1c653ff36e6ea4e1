"""The numeric matrix of the models that have one coefficient a column: Selection and Ridge."""

from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError, rebuilding
from iprior_pymc.data import missing, table
from iprior_pymc.data.state import State
from iprior_pymc.design.formulas.parsing import parse
from iprior_pymc.design.predictors.arrays import FromArrays, float_copy, matrix_gaps
from iprior_pymc.design.predictors.base import Predictors, Reader, has_names
from iprior_pymc.design.predictors.formulas import FromFormula

__all__ = ["Predictors", "Reader", "from_arrays", "from_formula", "from_state"]


def from_formula(
    text: str, data: Any, centre_products: bool = True, reader: Reader = table.numbers
) -> Predictors:
    """Read a formula and a table.

    A factor gives one indicator for each level (one in all, if it has two levels), so no level is
    a baseline. ``linear(a, b)`` is one term of two columns. ``poly(a, b, degree=2)`` stands for
    a term for each product and power up to that degree. The inputs of products and powers are
    centred first, so that their origins do not matter, unless `centre_products` is False.
    """
    frame = table.tidy(data)
    formula = parse(text, frame)
    used = frame[list(dict.fromkeys([*formula.response.columns, *formula.predictors]))]
    kept = missing.Kept.announced(len(used), missing.gaps_in(used))
    rows, header = used.iloc[kept.rows].copy(), list(frame.columns)
    return FromFormula(formula, rows, header, centre_products, reader).keeping(kept)


def from_arrays(X: Any, y: Any, reader: Reader = table.numbers) -> Predictors:
    """Read a matrix, whose columns become x0, x1, ... A frame's own column names are kept."""
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else np.asanyarray(y)[:, 0]
    if np.ndim(y) != 1:
        raise InputError(f"y must have one value for each row, but has shape {np.shape(y)}.")
    if has_names(X):
        frame, name = table.tidy(X), "y"
        while name in frame.columns:
            name += "_"
        frame = frame.assign(**{name: table.row_values("y", y, frame)})
        return from_formula(f"{name} ~ .", frame, reader=reader)
    matrix = float_copy(X, "X")
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[0] < 2 or matrix.shape[1] < 1:
        raise InputError(f"X must be a matrix of at least 2 rows, but has shape {matrix.shape}.")
    if len(y) != len(matrix):
        raise InputError(f"X has {len(matrix):,} rows and y has {len(y):,}.")
    indexed = isinstance(X, pd.DataFrame | pd.Series)
    index = X.index if indexed else pd.RangeIndex(len(matrix))
    if isinstance(y, pd.Series) and not indexed:
        y = y.set_axis(index)
    y = table.row_values("y", y, pd.DataFrame(index=index))
    kept = missing.Kept.announced(len(y), missing.gaps_of([y]) | matrix_gaps(matrix))
    return FromArrays(matrix[kept.rows], y.iloc[kept.rows], reader).keeping(kept)


def from_state(state: State, reader: Reader = table.numbers) -> Predictors:
    """Rebuild what `Predictors.state` described."""
    saved, arrays = state.options["predictors"], state.arrays
    kept = missing.Kept.restored(saved, len(state.data))
    with rebuilding():
        if "formula" not in saved:
            y = state.data.get("y", pd.Series(arrays["y"], state.data.index))
            read = FromArrays(arrays["centred"], y, reader, arrays["means"])
            return read.keeping(kept)
        formula = parse(saved["formula"], pd.DataFrame(columns=saved["header"]))
        header, centre_products = saved["header"], saved["centre_products"]
        rebuilt = FromFormula(formula, state.data, header, centre_products, reader)
        return rebuilt.keeping(kept)
