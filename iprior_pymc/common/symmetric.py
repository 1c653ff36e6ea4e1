"""Factorising a complex symmetric matrix, in half the time that LU takes."""

import numpy as np
from scipy.linalg import lapack


class Symmetric:
    """Bunch and Kaufman's ``L D L'`` of a matrix, which is overwritten.

    D has some blocks of two rows. They are eliminated only after L is inverted, since folding them
    into L would undo the pivots' stability.

    Attributes
    ----------
    log_modulus : float
        That of the determinant.
    """

    def __init__(self, matrix: np.ndarray) -> None:
        size = len(matrix)
        packed, swaps, _ = lapack.zsytrf(matrix.T, lower=True, lwork=64 * size, overwrite_a=True)
        self._lower, beside, _ = lapack.zsyconv(packed, swaps, lower=True, overwrite_a=True)
        self._pivots = self._lower.diagonal().copy()
        self._pairs = pairs = (swaps < 0).nonzero()[0][::2]
        self._lower.flat[:: size + 1], swaps = 1, np.abs(swaps) - 1
        if len(pairs):
            self._ratios = (beside[pairs] / self._pivots[pairs])[:, None]
            self._pivots[pairs + 1] -= self._ratios[:, 0] * beside[pairs]
            swaps[pairs], self._lower[pairs, pairs + 1] = pairs, 0
        self._order = lapack.dlaswp(np.arange(size)[:, None], swaps)[:, 0].astype(int)
        self.log_modulus = np.log(np.abs(self._pivots)).sum()

    def _eliminated(self, rows: np.ndarray, is_back: bool = False) -> np.ndarray:
        if len(self._pairs):
            rows[self._pairs + (not is_back)] -= self._ratios * rows[self._pairs + is_back]
        return rows

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply columns by the inverse."""
        half = lapack.ztrtrs(self._lower, vectors[self._order], True, overwrite_b=True)[0]
        half = self._eliminated(self._eliminated(half) / self._pivots[:, None], is_back=True)
        solved = np.empty_like(half)
        solved[self._order] = lapack.ztrtrs(self._lower, half, True, trans=1, overwrite_b=True)[0]
        return solved

    def real_traces(self, matrices: list[np.ndarray]) -> np.ndarray:
        """Give the trace of each symmetric matrix times the real part of the inverse."""
        root, back = self._eliminated(lapack.ztrtri(self._lower, True)[0]), self._order.argsort()
        root *= 1 / np.sqrt(self._pivots)[:, None]
        real, imaginary = (lapack.dlauum(each, lower=True)[0] for each in (root.real, root.imag))
        half = np.triu((real - imaginary).T)
        half.flat[:: len(half) + 1] /= 2
        half = half.take(back, axis=0).take(back, axis=1)
        return 2 * np.array([np.vdot(half, each) for each in matrices])
