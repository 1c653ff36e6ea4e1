"""Matrix factorisations that keep their accuracy when a kernel's scale is large."""

import numpy as np
from scipy import linalg

from iprior_pymc.common.rows import chunks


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


def inverse_root(gram: np.ndarray) -> np.ndarray:
    """Give R with ``R' gram R = I``, leaving out what is only rounding error."""
    least = 1e-13 * gram.diagonal().max()
    upper, order, rank, _ = linalg.lapack.dpstrf(gram, tol=least)
    root = np.zeros((len(gram), rank))
    root[order[:rank] - 1] = np.triu(linalg.lapack.dtrtri(upper[:rank, :rank])[0])
    return root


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
        half = np.asfortranarray(2 * matrix - np.diag(matrix.diagonal()))
        for some in chunks(len(rows), 20 * len(half), least=1024):
            product = linalg.blas.dtrmm(1.0, half, rows[some].T).T
            forms[some] = np.einsum("ij,ij->i", rows[some], product)
    return forms


def weighted_gram(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give ``rows' diag(weights) rows``, in half the time if no weight is negative."""
    if weights.min(initial=0) < 0:
        return rows.T @ (weights[:, None] * rows)
    scaled = rows * np.sqrt(weights)[:, None]
    return scaled.T @ scaled
