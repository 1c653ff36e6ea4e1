"""Factorising a complex symmetric matrix, in half the time that LU takes."""

import numpy as np
from scipy.linalg import lapack


class Symmetric:
    """``lower @ lower.T`` is the matrix, with its rows and columns in an `order`.

    Bunch and Kaufman's pivots keep it stable, and their blocks are then folded into the triangle.
    The matrix is overwritten.
    """

    def __init__(self, matrix: np.ndarray) -> None:
        size = len(matrix)
        packed, swaps, _ = lapack.zsytrf(matrix.T, lower=True, lwork=64 * size, overwrite_a=True)
        lower, beside, _ = lapack.zsyconv(packed, swaps, lower=True, overwrite_a=True)
        pivots, pairs = lower.diagonal().copy(), (swaps < 0).nonzero()[0][::2]
        lower.flat[:: size + 1], swaps = 1, np.abs(swaps) - 1
        if len(pairs):
            ratios = beside[pairs] / pivots[pairs]
            pivots[pairs + 1] -= ratios * beside[pairs]
            swaps[pairs], lower[pairs, pairs + 1] = pairs, 0
            lower[:, pairs] += lower[:, pairs + 1] * ratios
        lower *= np.sqrt(pivots)
        self.lower, self.log_modulus = lower, np.log(np.abs(pivots)).sum()  # of the determinant
        self.order = lapack.dlaswp(np.arange(size)[:, None], swaps)[:, 0].astype(int)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply columns by the inverse."""
        half = lapack.ztrtrs(self.lower, vectors[self.order], lower=True, overwrite_b=True)[0]
        solved = np.empty_like(half)
        solved[self.order] = lapack.ztrtrs(self.lower, half, True, trans=1, overwrite_b=True)[0]
        return solved

    def real_traces(self, matrices: list[np.ndarray]) -> np.ndarray:
        """Give the trace of each symmetric matrix times the real part of the inverse."""
        root, back = lapack.ztrtri(self.lower, lower=True)[0], self.order.argsort()
        real, imaginary = (lapack.dlauum(each, lower=True)[0] for each in (root.real, root.imag))
        half = np.triu((real - imaginary).T)
        half.flat[:: len(half) + 1] /= 2
        half = half.take(back, axis=0).take(back, axis=1)
        return 2 * np.array([np.vdot(half, each) for each in matrices])
