"""The training rows, reduced to one for each distinct input."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Pooled:
    """Whitened rows, reduced to one for each cell.

    Attributes
    ----------
    root : ndarray
        The square root of each cell's total weight.
    targets : ndarray of shape (cells, t)
        Vectors to carry into the basis, such as the response. There may be none.
    outside : ndarray of shape (any, t)
        A root of the cross-products of the targets' parts that no function of the cells reaches.
    """

    root: np.ndarray
    targets: np.ndarray
    outside: np.ndarray

    @classmethod
    def counted(cls, counts: np.ndarray) -> "Pooled":
        """Pool cells that hold `counts` unweighted rows, with no targets."""
        return cls(np.sqrt(counts), np.empty((len(counts), 0)), np.empty((0, 0)))
