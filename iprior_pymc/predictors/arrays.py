"""Predictors that are given as a matrix."""

from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc import table
from iprior_pymc.errors import InputError
from iprior_pymc.model import State
from iprior_pymc.predictors.base import Predictors, finite_sums


class FromArrays(Predictors):
    """The columns of a matrix, each a term."""

    def __init__(
        self, matrix: np.ndarray, y: np.ndarray, index: pd.Index, means: np.ndarray | None = None
    ) -> None:
        self.columns = self.terms = [f"x{j}" for j in range(matrix.shape[1])]
        self.term_of, self.parents, self.index = np.arange(matrix.shape[1]), {}, index
        self.response = "y"
        self.description = "y ~ " + " + ".join(
            self.columns if len(self.columns) < 4 else ["x0", "...", self.columns[-1]]
        )
        self._hold(matrix, y, means)

    @override
    def state(self, **options: Any) -> State:
        arrays = {"centred": self.centred, "y": self.y, "means": self.means}
        return State(options | {"predictors": {}}, pd.DataFrame(index=self.index), arrays)

    def _read(self, new: Any) -> tuple[np.ndarray, pd.Index]:
        if isinstance(new, dict) or has_names(new):
            new = table.tidy(new)
            table.require_columns(self.columns, new.columns)
            new = new[self.columns]
        matrix, width = float_copy(new, "The new rows"), len(self.columns)
        if matrix.ndim == 1:
            matrix = matrix[:, None] if width == 1 else matrix[None]
        if matrix.ndim != 2 or matrix.shape[1] != width:
            raise InputError(f"The new rows have shape {np.shape(new)}; X had {width} column(s).")
        finite_sums(matrix, self.columns)
        return matrix, new.index if isinstance(new, pd.DataFrame) else pd.RangeIndex(len(matrix))


def has_names(X: Any) -> bool:
    """Say whether X is a frame with named columns."""
    return isinstance(X, pd.DataFrame) and any(isinstance(name, str) for name in X.columns)


def float_copy(X: Any, what: str) -> np.ndarray:
    """Copy any dense matrix as floats, calling it `what` in an error."""
    if hasattr(X, "toarray"):
        raise TypeError(f"{what} must be dense, not sparse: use .toarray().")
    try:
        values = np.asarray(X)
    except ValueError:
        raise InputError(f"{what} must be a matrix, with rows of one length.") from None
    if values.dtype.kind not in "biuf":
        frame = pd.DataFrame(X).add_prefix("x")
        read = np.array([table.numbers(frame[name]) for name in frame.columns])
        return read.T.reshape(values.shape)
    copy = np.array(values, dtype=float)
    if np.ma.is_masked(X):
        copy[X.mask] = np.nan
    return copy
