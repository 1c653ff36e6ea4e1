"""A response and centred columns, held as one copy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from iprior_pymc import missing, table
from iprior_pymc.errors import InputError
from iprior_pymc.model import State

_ROUNDING = 8 * np.finfo(float).eps
_EXTREME = 1e140


class Predictors(ABC):
    """A response and centred columns, grouped into terms.

    Build one with `from_formula`, `from_arrays` or `from_state`.

    Attributes
    ----------
    centred : ndarray of shape (n, p)
        The columns less their means, in the data's units. It is the only copy, read-only, and
        contiguous in C or Fortran order. A constant column is exactly 0.
    y : ndarray of shape (n,)
        The response as given.
    means, sds : ndarray of shape (p,)
        The divisor of `sds` is n.
    scales : ndarray of shape (p,)
        ``centred / scales`` is the standardised matrix. A scale is the column's sd, but 1 for a
        constant, and for a factor such that its columns give the Pearson kernel.
    columns, terms : list of str
    term_of : ndarray of shape (p,)
        Each column's position in `terms`. A term's columns are adjacent.
    parents : dict of int to list of int
        For each product or power, the lower-order terms of the model that it contains.
    response, description : str
        The response's name, and the formula or its stand-in.
    index : pandas.Index
        The training rows.
    kept : Kept
        Which rows of the user's table those are.
    """

    columns: list[str]
    terms: list[str]
    term_of: np.ndarray
    parents: dict[int, list[int]]
    response: str
    description: str
    index: pd.Index
    kept: missing.Kept

    def keeping(self, kept: missing.Kept) -> Self:
        """Record which rows of the user's table were read."""
        self.kept = kept
        return self

    @property
    def filled(self) -> np.ndarray:
        """The mask of `kept`."""
        return self.kept.mask

    @abstractmethod
    def _gaps(self, new: Any, response: bool, options: list[str]) -> tuple[Any, missing.Gaps]:
        """Give new rows as a tidy frame or a matrix, and find what they lack."""

    @abstractmethod
    def state(self, **options: Any) -> State:
        """Give what `from_state` needs, with a model's own `options` in ``State.options``."""

    @abstractmethod
    def _read(self, new: Any) -> tuple[np.ndarray, pd.Index]:
        """Give a new, uncentred matrix for new rows, and their index."""

    def encode(self, new: Any = None) -> tuple[np.ndarray, pd.Index]:
        """Give rows as `centred` gives the training rows (the default), and their index."""
        if new is None:
            return self.centred, self.index
        matrix, index = self._read(new)
        matrix -= self.means
        matrix[:, self.sds == 0] = 0
        return matrix, index

    def _hold(self, matrix: np.ndarray, y: np.ndarray, means: np.ndarray | None = None) -> None:
        """Take over `matrix`, and centre it in place unless its `means` are already off."""
        if centre(y[:, None].copy(), [self.response])[1][0] == 0:
            raise InputError(f"The response {self.response!r} is constant.")
        if means is None:
            means, sds = centre(matrix, self.columns)
        else:
            sds = _root_mean_squares(matrix)
        matrix.flags.writeable = y.flags.writeable = False
        self.centred, self.y, self.means, self.sds = matrix, y, means, sds
        self.scales = np.where(sds > 0, sds, 1.0)
        self.kept = missing.Kept.of(len(y), {})


def finite_sums(matrix: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Sum each column: one pass, which also finds any value that is missing or infinite."""
    with np.errstate(all="ignore"):
        sums = np.ones(len(matrix)) @ matrix
    for j in np.flatnonzero(~np.isfinite(sums)).tolist():
        table.numbers(pd.Series(matrix[:, j], name=names[j]))
        raise InputError(f"Column {names[j]!r} is too large to add up. Change its unit.")
    return sums


def _root_mean_squares(matrix: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(matrix))


def centre(matrix: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Centre columns in place, and give their means and sds."""
    means = finite_sums(matrix, names) / len(matrix)
    matrix -= means
    sds = _root_mean_squares(matrix)
    # Far from its origin, a column keeps the rounding error of its mean, so is centred again.
    delicate = (sds <= 1e-4 * np.abs(means)) | (sds < 1 / _EXTREME) | (sds > _EXTREME)
    for j in np.flatnonzero(delicate).tolist():
        column = matrix[:, j]
        drift, spread = column.mean(), np.ptp(column)
        means[j] += drift
        column -= drift
        if spread <= _ROUNDING * abs(means[j]):
            column[:] = 0
        elif not 1 / _EXTREME < spread < _EXTREME:
            raise InputError(
                f"Column {names[j]!r} varies by {spread:.1e}, too extreme to square. "
                "Change its unit."
            )
        sds[j] = np.sqrt(column @ column / len(column))
    return means, sds
