"""A response and centred columns, held as one copy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError
from iprior_pymc.data import missing, table
from iprior_pymc.data.state import State
from iprior_pymc.design.predictors.nesting import Nesting, Redundancy
from iprior_pymc.design.variables import EXTREME_DIGITS, too_extreme

_ROUNDING = 8 * np.finfo(float).eps
_EXTREME = 10.0**EXTREME_DIGITS

type Reader = Callable[[pd.Series], np.ndarray]  # from a response's column to numbers


class Predictors(ABC):
    """A response and centred columns, grouped into terms.

    Build one with `from_formula`, `from_arrays` or `from_state`.

    Attributes
    ----------
    centred : ndarray of shape (n, p)
        The columns less their means, in the data's units. It is the only copy, read-only, and
        contiguous in C or Fortran order. A constant column is exactly 0.
    y : ndarray of shape (n,)
        The response, as its `Reader` gives it.
    observed : pandas.Series
        The response as given.
    means, sds : ndarray of shape (p,)
        The divisor of `sds` is n.
    spreads : ndarray of shape (p,)
        The sds without any far values.
    scales : ndarray of shape (p,)
        ``centred / scales`` is the standardised matrix. A scale is the column's spread, but 1 for
        a constant, and for a factor such that its columns give the Pearson kernel.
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
    observed: pd.Series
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
        return self._centre(matrix), index

    def encode_unseen(self, new: Any) -> tuple[np.ndarray, pd.Index, np.ndarray | None]:
        """Do as `encode` does, but with an unseen level at its factor's average.

        If there is one, the last result holds weights: times the squared coefficients, they give
        each row's variance between the levels that it might have had.
        """
        return *self.encode(new), None

    @abstractmethod
    def encode_term(self, term: int, frame: pd.DataFrame) -> np.ndarray:
        """Give a term's centred columns, from a table of just its `inputs`."""

    def _centre(self, matrix: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        matrix -= self._read_means[columns]
        matrix[:, self.sds[columns] == 0] = 0
        return matrix

    def responses(self, new: Any) -> pd.Series:
        """Find the response of new rows."""
        if not has_names(new):
            raise InputError("A matrix of new rows holds no response. Give that as y=.")
        return self._response_in(table.tidy(new))

    @abstractmethod
    def _response_in(self, frame: pd.DataFrame) -> pd.Series:
        """Find the response in a tidy frame."""

    @cached_property
    def nestings(self) -> list[Nesting]:
        """The factors that span other terms, the finest first."""
        return []

    @cached_property
    def redundancies(self) -> list[Redundancy]:
        """The terms of factors that have more columns than dimensions."""
        return []

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each term's position, by name."""
        return {term: at for at, term in enumerate(self.terms)}

    def span(self, term: int) -> slice:
        """Give the positions of a term's columns."""
        return slice(*np.searchsorted(self.term_of, [term, term + 1]).tolist())

    @abstractmethod
    def inputs(self, term: int) -> tuple[list[str], list[str]]:
        """Name the predictors that a term reads, and those of them that are labels."""

    @abstractmethod
    def column(self, name: str) -> pd.Series:
        """Give a predictor's training values."""

    @abstractmethod
    def as_table(self, rows: np.ndarray) -> pd.DataFrame:
        """Give some training rows as a user would, with their response."""

    @abstractmethod
    def on_rows(self, rows: np.ndarray, reader: Reader = table.numbers) -> "Predictors":
        """Read some of the training rows afresh."""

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
        self._read_means = means  # unlike `means`, these stay measured from a date's origin
        self.spreads, self.scales = sds.copy(), np.where(sds > 0, sds, 1.0)
        self.kept = missing.Kept.of(len(y), {})

    def _resist(self, column: int, far: np.ndarray) -> None:
        """Take a column's spread and scale from the rows that are not `far`, if those vary."""
        ordinary = self.centred[~far, column]
        if revisions.in_force("column_far_values") and len(ordinary) and np.ptp(ordinary):
            self.spreads[column] = self.scales[column] = ordinary.std()


def has_names(X: Any) -> bool:
    """Say whether X is a table with named columns."""
    if isinstance(X, pd.DataFrame):
        return any(isinstance(name, str) for name in X.columns)
    return table.is_table(X) and not hasattr(X, "toarray")


def require_predictor(name: str, names: list[str]) -> None:
    """Refuse a name that is not among a model's predictors."""
    if name not in names:
        raise InputError(f"There is no predictor {name!r}. The model has {table.listing(names)}.")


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
            raise too_extreme(names[j], spread)
        sds[j] = np.sqrt(column @ column / len(column))
    return means, sds
