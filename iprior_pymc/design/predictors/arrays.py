"""Predictors that are given as a matrix."""

from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError, rebuilding
from iprior_pymc.data import missing, table
from iprior_pymc.data.state import State
from iprior_pymc.design.predictors.base import (
    Predictors,
    Reader,
    finite_sums,
    has_names,
    require_predictor,
)
from iprior_pymc.design.predictors.far import far_rows


class FromArrays(Predictors):
    """The columns of a matrix, each a term."""

    def __init__(
        self,
        matrix: np.ndarray,
        observed: pd.Series,
        reader: Reader,
        means: np.ndarray | None = None,
    ) -> None:
        self.observed = observed.rename("y").copy()
        y, index = reader(self.observed).copy(), observed.index
        self.columns = self.terms = [f"x{j}" for j in range(matrix.shape[1])]
        self.term_of, self.parents, self.index = np.arange(matrix.shape[1]), {}, index
        self.response = "y"
        self.description = "y ~ " + " + ".join(
            self.columns if len(self.columns) < 4 else ["x0", "...", self.columns[-1]]
        )
        self._hold(matrix, y, means)
        table.warn_of_far_values(pd.Series(y, index, name=self.response), table.far_values(y))
        for at, far in far_rows(self.centred).items():
            table.warn_of_far_values(self.column(self.columns[at]), far)
            self._resist(at, far)

    @override
    def state(self, **options: Any) -> State:
        arrays = {"centred": self.centred, "y": self.y, "means": self.means}
        options |= {"predictors": self.kept.options()}
        # `y` alone would lose a response's labels.
        is_plain = self.observed.dtype.kind in "iuf" and np.array_equal(self.observed, self.y)
        data = pd.DataFrame(index=self.index) if is_plain else self.observed.to_frame()
        return State(options, data, arrays)

    @override
    def _gaps(self, new: Any, response: bool, options: list[str]) -> tuple[Any, missing.Gaps]:
        if has_names(new):
            frame = table.tidy(new)
            observed = [self.response] if response and "y" in options else []
            return frame, missing.gaps_in(frame, [*self.columns, *observed])
        if isinstance(new, pd.DataFrame):
            return new, missing.gaps_in(new.add_prefix("x"))
        matrix = self._shaped(new, copy=None)
        return matrix, matrix_gaps(matrix)

    def _shaped(self, new: Any, copy: bool | None = True) -> np.ndarray:
        matrix, width = float_copy(new, "The new rows", copy), len(self.columns)
        if matrix.ndim == 1:
            matrix = matrix[:, None] if width == 1 else matrix[None]
        if matrix.ndim != 2 or matrix.shape[1] != width:
            raise InputError(f"The new rows have shape {np.shape(new)}; X had {width} column(s).")
        return matrix

    def _read(self, new: Any) -> tuple[np.ndarray, pd.Index]:
        if has_names(new):
            new = table.tidy(new)
            table.require_columns(self.columns, new.columns)
            new = new[self.columns]
        matrix = self._shaped(new)
        finite_sums(matrix, self.columns)
        return matrix, new.index if isinstance(new, pd.DataFrame) else pd.RangeIndex(len(matrix))

    @override
    def encode_term(self, term: int, frame: pd.DataFrame) -> np.ndarray:
        values = table.numbers(frame[self.columns[term]])
        return self._centre(values[:, None].copy(), self.span(term))

    @override
    def _response_in(self, frame: pd.DataFrame) -> pd.Series:
        return table.row_values("y", self.response, frame)

    @override
    def inputs(self, term: int) -> tuple[list[str], list[str]]:
        return [self.columns[term]], []

    @override
    def column(self, name: str) -> pd.Series:
        require_predictor(name, self.columns)
        at = self.columns.index(name)
        return pd.Series(self.centred[:, at] + self.means[at], self.index, name=name)

    @override
    def as_table(self, rows: np.ndarray) -> pd.DataFrame:
        values = self.centred[rows] + self.means
        frame = pd.DataFrame(values, self.index[rows], self.columns, copy=False)
        return frame.assign(y=self.observed.array[rows])

    @override
    def on_rows(self, rows: np.ndarray, reader: Reader = table.numbers) -> Predictors:
        with rebuilding():
            matrix = self.centred[rows] + self.means
            return FromArrays(matrix, self.observed.iloc[rows], reader)


def matrix_gaps(matrix: np.ndarray) -> missing.Gaps:
    """Find a float matrix's missing values, in one pass if it has none."""
    with np.errstate(all="ignore"):
        suspects = np.flatnonzero(np.isnan(np.ones(len(matrix)) @ matrix))
    return {f"x{j}": rows for j in suspects if (rows := np.isnan(matrix[:, j])).any()}


def float_copy(X: Any, what: str, copy: bool | None = True) -> np.ndarray:
    """Copy any dense matrix as floats, with NaN for what is missing; errors call it `what`."""
    if hasattr(X, "toarray"):
        raise TypeError(f"{what} must be dense, not sparse: use .toarray().")
    try:
        values = np.asarray(X)
    except ValueError:
        raise InputError(f"{what} must be a matrix, with rows of one length.") from None
    if values.dtype.kind in "biuf":
        floats = np.array(values, dtype=float, copy=copy)
        return np.where(X.mask, np.nan, floats) if np.ma.is_masked(X) else floats
    if values.ndim not in (1, 2):
        raise InputError(f"{what} must be a matrix of numbers, not {type(X).__name__}.")
    frame = pd.DataFrame(X).add_prefix("x")
    gaps, floats = missing.gaps_in(frame), np.full(frame.shape, np.nan)
    for j, (name, column) in enumerate(frame.items()):
        rows = ~gaps[name] if name in gaps else slice(None)
        floats[rows, j] = table.numbers(column.iloc[rows])
    return floats.reshape(values.shape)
