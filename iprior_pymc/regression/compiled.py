"""The posterior on a spectral solver, compiled once by Numba and cached for every later model.

One evaluation takes microseconds, so NumPy's overhead would otherwise be most of a NUTS run.
"""

import numpy as np
from numba import njit
from numba.extending import register_jitable

from iprior_pymc.parameters import bounded
from iprior_pymc.priors import default_logp
from iprior_pymc.regression.likelihood import FAR, Chart, gaussian, place, pull_back
from iprior_pymc.solvers.spectral import diagonal_terms

for function in (bounded, default_logp, diagonal_terms, gaussian, place, pull_back):
    register_jitable(function)


@njit(cache=True, error_model="numpy")
def spectral_logp(
    matrix: np.ndarray,
    shift: np.ndarray,
    is_hurst: np.ndarray,
    factors: np.ndarray,
    spectrum: np.ndarray,
    targets: np.ndarray,
    outside: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    has_sigma: bool,
    rows: int,
    free: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Give the log posterior, up to a constant, and its gradient."""
    if free @ free > FAR**2:
        return -np.inf, free
    chart = Chart(matrix, shift, is_hurst, factors)
    packed, slopes = place(free, chart)
    blocks = len(factors)
    terms = diagonal_terms(packed[:blocks], packed[-2], spectrum, targets, outside, blocks + 1)
    value, gradient = gaussian(*terms, packed[-1], rows)
    prior_value, prior_gradient = default_logp(free, means, precisions, has_sigma)
    return value + prior_value, pull_back(gradient, packed, slopes, chart) + prior_gradient
