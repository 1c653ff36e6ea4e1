"""The posterior on a spectral solver, compiled once by Numba and cached for every later model.

One evaluation takes microseconds, so Python's overhead would otherwise be most of a NUTS run. The
mathematics is that of the plain functions; this file only carries their arrays across to C.
"""

from typing import Any

import numpy as np
from numba import carray, cfunc
from numba.extending import register_jitable

from iprior_pymc.engines.marginal.likelihood import (
    INTERCEPT,
    SIGMA,
    Likelihood,
    Transform,
    gaussian,
    log_density,
    place,
    pull_back,
)
from iprior_pymc.inference.native import LOGP_SIGNATURE
from iprior_pymc.parameters.definitions import bounded
from iprior_pymc.parameters.priors import default_logp
from iprior_pymc.solvers.shifted import Shifted
from iprior_pymc.solvers.spectral import diagonal_terms

for function in (bounded, default_logp, diagonal_terms, gaussian, log_density, place, pull_back):
    register_jitable(error_model="numpy")(function)


def pack(
    likelihood: Likelihood,
    transform: Transform,
    means: np.ndarray,
    precisions: np.ndarray,
    floor: float,
    mode: np.ndarray,
    root: np.ndarray,
) -> np.ndarray:
    """Lay out the data of `spectral_logp`: where each array starts and ends, then the arrays."""
    solver = likelihood.solver
    assert isinstance(solver, Shifted)
    parts: list[Any] = [
        *transform,
        solver.spectrum,
        solver.targets.T,
        solver.outside.T,
        means,
        precisions,
    ]
    parts += [mode, root, [floor, likelihood.rows, likelihood.unit_shift]]
    edges = np.cumsum([len(parts) + 1, *map(np.size, parts)])
    return np.concatenate([edges, *map(np.ravel, parts)], dtype=float)


@register_jitable
def _vector(data: Any, part: int) -> np.ndarray:
    return carray(data, int(data[part + 1]))[int(data[part]) :]


@register_jitable
def _matrix(data: Any, part: int, rows: int) -> np.ndarray:
    values = _vector(data, part)
    return values.reshape((rows, len(values) // rows))


@cfunc(LOGP_SIGNATURE, cache=True, error_model="numpy")
def spectral_logp(size: int, position: Any, gradient_out: Any, value_out: Any, data: Any) -> int:
    """Write the log posterior at a whitened position, and its gradient."""
    at = np.arange(12)  # indices that are not literals, so that each helper compiles once
    shift, factors, mode = _vector(data, at[1]), _vector(data, at[3]), _vector(data, at[9])
    transform = Transform(_matrix(data, at[0], len(shift)), shift, _vector(data, at[2]), factors)
    blocks, root, flags = len(factors), _matrix(data, at[10], len(mode)), _vector(data, at[11])
    spectrum = _matrix(data, at[4], blocks)
    targets, outside = _matrix(data, at[5], at[2]), _matrix(data, at[6], at[2])

    free = mode + root @ carray(position, len(mode))
    packed, slopes = place(free, transform)
    terms = diagonal_terms(
        packed[:blocks], packed[INTERCEPT], spectrum, targets, outside, blocks + 1
    )
    value, gradient = gaussian(*terms, packed[SIGMA], int(flags[1]))
    prior, slope = default_logp(free, _vector(data, at[7]), _vector(data, at[8]), flags[0])
    gradient = (pull_back(gradient, packed, slopes, transform) + slope) @ root

    value_out[0] = total = value + prior + flags[2]
    for k in range(len(mode)):
        gradient_out[k] = gradient[k]
        total += gradient[k]
    return 0 if np.isfinite(total) else 4
