"""Tables from a row's few stored values, such as its weights on two knots, to its columns."""

from typing import NamedTuple

import numpy as np


class Tables(NamedTuple):
    """A matrix from columns to stored values, which is zero but for some `blocks`.

    Attributes
    ----------
    blocks : list of (slice, slice, ndarray or None)
        Each one's rows, columns and entries, with None for the identity.
    shape : pair of int
    """

    blocks: list[tuple[slice, slice, np.ndarray | None]]
    shape: tuple[int, int]

    @classmethod
    def of(cls, tables: list[np.ndarray | int], order: list[int]) -> "Tables":
        """Lay tables, or identities of some size, side by side, and in `order` down the rows."""
        sizes = np.array([np.shape(each) or (each, each) for each in tables])
        rows = dict(zip(order, np.cumsum(sizes[order, 0]), strict=True))
        columns = np.cumsum(sizes[:, 1])
        blocks = [
            (
                slice(rows[at] - sizes[at, 0], rows[at]),
                slice(columns[at] - sizes[at, 1], columns[at]),
                each if isinstance(each, np.ndarray) else None,
            )
            for at, each in enumerate(tables)
            if sizes[at].all()
        ]
        return cls(blocks, tuple(sizes.sum(axis=0)))

    @property
    def T(self) -> "Tables":
        """The transpose."""
        blocks = [(to, of, None if each is None else each.T) for of, to, each in self.blocks]
        return Tables(blocks, (self.shape[1], self.shape[0]))

    def __matmul__(self, vectors: np.ndarray) -> np.ndarray:
        found = np.zeros((self.shape[0], vectors.shape[1]))
        for rows, columns, each in self.blocks:
            if each is None:
                found[rows] = vectors[columns]
            else:
                np.matmul(each, vectors[columns], out=found[rows])
        return found

    def around(self, border: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give ``border @ self.T`` and, for a symmetric matrix, ``self @ shared @ self.T``."""
        return (self @ border.T).T, self @ (self @ shared).T
