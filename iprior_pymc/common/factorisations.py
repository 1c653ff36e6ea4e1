"""Matrix factorisations that keep their accuracy when a kernel's scale is large."""

import numpy as np
from scipy import linalg

_BLOCK = 128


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


def quadratic_forms(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Give ``row @ matrix @ row`` for each row, from one triangle of a symmetric matrix."""
    forms = np.zeros(len(rows))
    if matrix.size:
        half, step = np.asfortranarray(2 * matrix - np.diag(matrix.diagonal())), 8 * _BLOCK
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            forms[start : start + step] = np.vecdot(some, linalg.blas.dtrmm(1.0, half, some.T).T)
    return forms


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
        size = len(self._packed)
        if size <= _BLOCK:
            lower = linalg.lapack.zsytri(self._packed, self._pivots, lower=True)[0]
            return np.where(np.tri(size, dtype=bool), lower, lower.T)
        # LAPACK's routine works a column at a time. Matrix products take under half as long.
        unit, below, _ = linalg.lapack.zsyconv(self._packed, self._pivots, lower=True)
        diagonal, first = unit.diagonal().copy(), np.flatnonzero(self._pivots < 0)[::2]
        left = np.triu(
            linalg.lapack.ztrtri(unit, lower=True, unitdiag=True, overwrite_c=True)[0].T, 1
        )
        left.flat[:: size + 1] = 1
        a, b, c = diagonal[first], below[first], diagonal[first + 1]
        diagonal[first] = diagonal[first + 1] = 1
        right = left * (1 / diagonal)
        right[:, first] = (c * left[:, first] - b * left[:, first + 1]) / (a * c - b * b)
        right[:, first + 1] = (a * left[:, first + 1] - b * left[:, first]) / (a * c - b * b)
        inverse = np.empty((size, size), dtype=complex)
        for start in range(0, size, _BLOCK):
            rows = slice(start, start + _BLOCK)
            inverse[rows, : rows.stop] = left[rows, start:] @ right[: rows.stop, start:].T
            inverse[:start, rows] = inverse[rows, :start].T
        swapped = np.abs(self._pivots) - 1
        swapped[first] = first
        for at in np.flatnonzero(swapped != np.arange(size))[::-1]:
            pair = np.array([at, swapped[at]])
            inverse[pair] = inverse[pair[::-1]]
            inverse[:, pair] = inverse[:, pair[::-1]]
        return inverse
