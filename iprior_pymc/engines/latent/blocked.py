"""Matrices whose rows each touch one group's few columns, and a few directions that all share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class BlockedRows:
    """``S + shared @ directions.T``, where row i of S is `own[i]` in its group's columns.

    The columns of the `count` groups come first, in order.
    """

    own: np.ndarray
    groups: np.ndarray
    shared: np.ndarray
    directions: np.ndarray
    count: int

    def __len__(self) -> int:
        return len(self.own)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self.own), len(self.directions)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return replace(self, own=self.own[rows], groups=self.groups[rows], shared=self.shared[rows])

    def copy(self) -> Self:
        """Copy the rows."""
        return self[np.arange(len(self))]

    @cached_property
    def sparse(self) -> sparse.csr_array:
        """S."""
        rows, local = self.own.shape
        columns = (self.groups[:, None] * local + np.arange(local)).ravel()
        starts = np.arange(0, rows * local + 1, local)
        return sparse.csr_array((self.own.ravel(), columns, starts), shape=self.shape)

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        return self.sparse @ weights + self.shared @ (self.directions.T @ weights)

    @cached_property
    def T(self) -> "_Transposed":
        """The transpose, which multiplies columns."""
        return _Transposed(self.sparse.T, self.shared, self.directions)

    def toarray(self) -> np.ndarray:
        """Give every entry."""
        return self.sparse.toarray() + self.shared @ self.directions.T


@dataclass(frozen=True)
class _Transposed:
    sparse: sparse.csc_array
    shared: np.ndarray
    directions: np.ndarray

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        return self.sparse @ values + self.directions @ (self.shared.T @ values)


type Matrix = np.ndarray | BlockedRows
