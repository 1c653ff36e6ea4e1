"""Products and inverses of many small matrices at once.

LAPACK's overhead for each matrix swamps the arithmetic on tiny ones. Those are kept in Fortran
order, with the stack's axis fastest, and worked on a whole entry at a time.
"""

import numpy as np

_TINY = 4
PASSES = 50  # operations that each entry of a stack costs, in passes that BLAS cannot fuse


def arrange(stack: np.ndarray) -> np.ndarray:
    """Lay a stack out in memory as `product` and `invert` want it."""
    return np.asarray(stack, order="F" if stack.shape[1] <= _TINY else "C")


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Multiply the matrices of two stacks."""
    if a.shape[2] > _TINY:
        return a @ b
    result = a[:, :, :1] * b[:, :1]
    for j in range(1, a.shape[2]):
        result += a[:, :, j, None] * b[:, j, None]
    return result


def times(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Multiply each matrix of a stack by one matrix, keeping the layout."""
    order = "F" if stack.flags.f_contiguous else "C"
    flat = stack.reshape(-1, stack.shape[2], order=order)  # type: ignore[call-overload]
    flat = (matrix.T @ flat.T).T if order == "F" else flat @ matrix
    return flat.reshape(*stack.shape[:2], -1, order=order)


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Sum ``a' b`` over two stacks."""
    order = "F" if b.flags.f_contiguous else "C"
    flat_a, flat_b = (each.reshape(-1, each.shape[2], order=order) for each in (a, b))  # type: ignore[call-overload]
    return flat_a.T @ flat_b


def invert_shifted(stack: np.ndarray) -> tuple[np.ndarray, float]:
    """Give each ``inv(D + iI)`` for symmetric D, and the sum of ``log det(D D + I)``."""
    size = stack.shape[1]
    work = stack.astype(complex)
    work.imag = np.eye(size)
    if size > _TINY:
        return np.linalg.inv(work), 2 * np.linalg.slogdet(work)[1].sum()
    # Gauss-Jordan elimination needs no pivoting: each pivot's imaginary part is at least 1.
    log_det = 0.0
    for j in range(size):
        pivot = work[:, j, j]
        square = pivot.real**2 + pivot.imag**2
        log_det += np.log(square).sum()
        reciprocal = pivot.conj() * (1 / square)
        column = work[:, :, j].copy(order="F")
        column[:, j] = 0
        work[:, :, j] = 0
        work[:, j, j] = 1
        work[:, j] *= reciprocal[:, None]
        work -= column[:, :, None] * work[:, j, None]
    return work, log_det
