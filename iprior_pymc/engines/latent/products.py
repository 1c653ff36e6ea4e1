"""Products of a large matrix with a few columns, which every gradient of a multiclass model takes.

BLAS copies the large matrix into panels first, and for so few columns that doubles the cost.
"""

import numpy as np
from numba import njit

_FAST = {"contract", "reassoc"}


@njit(cache=True, nogil=True, fastmath=_FAST)
def combine_rows(vectors: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Take four rows and two columns at a time. At the edges the last one is repeated."""
    result = np.empty((len(vectors), len(columns)))
    last = len(vectors) - 1
    for a in range(0, len(vectors), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for u in range(0, len(columns), 2):
            v = min(u + 1, len(columns) - 1)
            au = bu = cu = du = av = bv = cv = dv = 0.0
            for k in range(vectors.shape[1]):
                au, av = au + vectors[a, k] * columns[u, k], av + vectors[a, k] * columns[v, k]
                bu, bv = bu + vectors[b, k] * columns[u, k], bv + vectors[b, k] * columns[v, k]
                cu, cv = cu + vectors[c, k] * columns[u, k], cv + vectors[c, k] * columns[v, k]
                du, dv = du + vectors[d, k] * columns[u, k], dv + vectors[d, k] * columns[v, k]
            result[a, u], result[b, u], result[c, u], result[d, u] = au, bu, cu, du
            result[a, v], result[b, v], result[c, v], result[d, v] = av, bv, cv, dv
    return result


@njit(cache=True, nogil=True, fastmath=_FAST)
def project_rows(vectors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Add up the rows, four at a time, and give the transposed result."""
    result = np.zeros((scores.shape[1], vectors.shape[1]))
    whole = len(vectors) - len(vectors) % 4
    for a in range(0, whole, 4):
        b, c, d = a + 1, a + 2, a + 3
        for u in range(len(result)):
            p, q, r, s = scores[a, u], scores[b, u], scores[c, u], scores[d, u]
            for k in range(vectors.shape[1]):
                pair = p * vectors[a, k] + q * vectors[b, k]
                result[u, k] += pair + r * vectors[c, k] + s * vectors[d, k]
    for a in range(whole, len(vectors)):
        for u in range(len(result)):
            for k in range(vectors.shape[1]):
                result[u, k] += scores[a, u] * vectors[a, k]
    return result
