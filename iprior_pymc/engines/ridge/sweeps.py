"""One plain sweep of coordinate ascent, in its two forms.

Each sets ``mean[k] = z_k'(y - Z_{-k} mean_{-k}) / A_kk`` for each k in turn, in place, and
returns the fall in the penalised sum of squares.
"""

import numpy as np
from numba import njit


@njit(cache=True, fastmath={"reassoc", "contract"})
def sweep_gram(
    gram: np.ndarray, moments: np.ndarray, diagonal: np.ndarray, mean: np.ndarray
) -> float:
    """Sweep in O(p^2), from Z'Z and Z'y."""
    fall = 0.0
    for k in range(len(mean)):
        old, mean[k] = mean[k], 0.0
        explained = 0.0
        for j in range(len(mean)):
            explained += gram[k, j] * mean[j]
        mean[k] = (moments[k] - explained) / diagonal[k]
        fall += diagonal[k] * (mean[k] - old) ** 2
    return fall


@njit(cache=True, fastmath={"reassoc", "contract"})
def sweep_columns(
    X: np.ndarray, scales: np.ndarray, residuals: np.ndarray, diagonal: np.ndarray, mean: np.ndarray
) -> float:
    """Sweep in O(np), from the columns and ``residuals = y - Z mean``, which it keeps current."""
    fall = 0.0
    for k in range(len(mean)):
        old, moment = mean[k], 0.0
        for i in range(len(X)):
            residuals[i] += X[i, k] * (old / scales[k])
            moment += X[i, k] * residuals[i]
        mean[k] = moment / scales[k] / diagonal[k]
        for i in range(len(X)):
            residuals[i] -= X[i, k] * (mean[k] / scales[k])
        fall += diagonal[k] * (mean[k] - old) ** 2
    return fall
