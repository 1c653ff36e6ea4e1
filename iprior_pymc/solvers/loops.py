"""The general solver's loops over rows and levels, compiled by Numba.

Each fills its results in, since Ctrl-C while a compiled function returns arrays is a SystemError.
"""

import numpy as np
from numba import njit

_compile = njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")


@_compile
def add_products(
    weights: np.ndarray,
    rows: np.ndarray,
    left: np.ndarray,
    columns: np.ndarray,
    right: np.ndarray,
    table: np.ndarray,
    is_half: bool,
) -> None:
    """Add ``left' diag(weights) right`` to a table. With no `columns`, `right` is dense.

    Of a symmetric product it can add a half, which the half's transpose completes.
    """
    for i in range(len(weights)):
        for a in range(left.shape[1]):
            row, value = table[rows[i, a]], weights[i] * left[i, a]
            if len(columns):
                for b in range(a if is_half else right.shape[1]):
                    row[np.uint32(columns[i, b])] += value * right[i, b]
                if is_half:
                    row[columns[i, a]] += value * right[i, a] / 2
            else:
                for b in range(right.shape[1]):
                    row[b] += value * right[i, b]


@_compile
def add_forms(
    forms: np.ndarray,
    rows: np.ndarray,
    left: np.ndarray,
    columns: np.ndarray,
    right: np.ndarray,
    table: np.ndarray,
    factor: int,
    is_half: bool,
) -> None:
    """Add a multiple of ``left[i] @ table @ right[i]`` to each of `forms`."""
    for i in range(len(forms)):
        for a in range(left.shape[1]):
            row, total = table[rows[i, a]], 0.0
            if len(columns):
                for b in range(a if is_half else right.shape[1]):
                    total += row[np.uint32(columns[i, b])] * right[i, b]
                if is_half:
                    total += row[columns[i, a]] * right[i, a] / 2
            else:
                for b in range(right.shape[1]):
                    total += row[b] * right[i, b]
            forms[i] += factor * left[i, a] * total


@_compile
def invert_roots(stack: np.ndarray, inverses: np.ndarray) -> float:
    """Fill in each ``inv(chol(I + matrix))``, spoiling the stack, and give ``log det`` of all."""
    total = 0.0
    for g in range(len(stack)):
        matrix, inverse = stack[g], inverses[g]
        for i in range(len(matrix)):
            for j in range(i + 1):
                entry = matrix[i, j] + (i == j)
                for k in range(j):
                    entry -= matrix[i, k] * matrix[j, k]
                matrix[i, j] = np.sqrt(entry) if i == j else entry / matrix[j, j]
            total += np.log(matrix[i, i])
            for j in range(len(matrix)):
                inverse[i, j] = (i == j) / matrix[i, i]
            for k in range(i):
                share = matrix[i, k] / matrix[i, i]
                for j in range(k + 1):
                    inverse[i, j] -= share * inverse[k, j]
    return 2 * total


@_compile
def subtract_across(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, stack: np.ndarray, out: np.ndarray
) -> None:
    """Subtract ``B' blockdiag(stack) B``, for a matrix B in compressed rows."""
    levels, size = stack.shape[:2]
    for g in range(levels):
        for a in range(size):
            for e in range(starts[g * size + a], starts[g * size + a + 1]):
                row = out[columns[e]]
                for b in range(size):
                    value = stack[g, a, b] * values[e]
                    for f in range(starts[g * size + b], starts[g * size + b + 1]):
                        row[columns[f]] -= value * values[f]


@_compile
def add_within(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, matrix: np.ndarray, out: np.ndarray
) -> None:
    """Add the diagonal blocks of ``B matrix B'`` to a stack."""
    levels, size = out.shape[:2]
    for g in range(levels):
        for a in range(size):
            for e in range(starts[g * size + a], starts[g * size + a + 1]):
                row = matrix[columns[e]]
                for b in range(size):
                    total = 0.0
                    for f in range(starts[g * size + b], starts[g * size + b + 1]):
                        total += row[columns[f]] * values[f]
                    out[g, a, b] += values[e] * total
