"""Matrix factorisations that keep their accuracy when a kernel's scale is large."""

import numpy as np
from scipy import linalg


def triangle(matrix: np.ndarray) -> np.ndarray:
    """Give R of a QR factorisation: the same cross-products, without squaring the condition."""
    rows = min(matrix.shape)
    if rows == 0:
        return matrix[:0]
    packed = linalg.lapack.dgeqrt(min(rows, 64), matrix)[0]
    return np.triu(packed[:rows])


def absorb(upper: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Give the `triangle` of a square triangle stacked on more rows, overwriting the first."""
    return linalg.lapack.dtpqrt(0, min(len(upper), 64), upper, rows, overwrite_a=True)[0]


def low_rank_root(matrix: np.ndarray) -> np.ndarray:
    """Factor a positive semi-definite matrix by pivoted Cholesky, down to its rounding error."""
    lower, order, rank, _ = linalg.lapack.dpstrf(matrix.T, lower=True)
    return np.tril(lower[:, :rank])[np.argsort(order)]


def without_noise(eigenvalues: np.ndarray) -> np.ndarray:
    """Zero the rounding error in null directions, which a large scale would turn into signal."""
    noise = 4 * np.finfo(float).eps * eigenvalues.max(axis=-1, keepdims=True)
    return np.where(eigenvalues > noise, eigenvalues, 0.0)


def eigenvectors(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the eigenvalues and eigenvectors of a positive semi-definite matrix."""
    values, axes = linalg.eigh(matrix, driver="evd", check_finite=False)
    return without_noise(values), axes


class SymmetricFactors:
    """``L D L'`` of a complex symmetric matrix, which it overwrites, in half the work of LU.

    Attributes
    ----------
    log_size : float
        The log of the determinant's absolute value.
    """

    def __init__(self, matrix: np.ndarray) -> None:
        self._packed, self._pivots, _ = linalg.lapack.zsytrf(
            matrix.T, lower=True, lwork=64 * len(matrix), overwrite_a=True
        )
        diagonal = self._packed.diagonal().copy()
        pairs = np.flatnonzero(self._pivots < 0)[::2]  # where D has a block of order 2
        diagonal[pairs] = (
            diagonal[pairs] * diagonal[pairs + 1] - self._packed[pairs + 1, pairs] ** 2
        )
        diagonal[pairs + 1] = 1
        self.log_size = float(np.log(np.abs(diagonal)).sum())

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply the columns of a matrix by the inverse."""
        return linalg.lapack.zsytrs(self._packed, self._pivots, vectors, lower=True)[0]

    def inverse(self) -> np.ndarray:
        """Give the inverse."""
        lower = linalg.lapack.zsytri(self._packed, self._pivots, lower=True)[0]
        return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
