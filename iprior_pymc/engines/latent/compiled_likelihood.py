"""The likelihood as a C callback, which the compiled density calls by its address.

So the density is compiled once for all families, and each family's `terms` on first use. The
callback's position holds the logs of the family's parameters, and then the units' latent values.
"""

from collections.abc import Callable
from functools import cache, partial
from inspect import isfunction
from typing import Any

import numpy as np
from numba import carray, cfunc, vectorize
from numba.extending import overload, register_jitable
from scipy import special

from iprior_pymc.families import quadrature
from iprior_pymc.families.pooled import FamilyLikelihood
from iprior_pymc.families.probit import Likelihood, log_phi
from iprior_pymc.inference.native import LOGP_SIGNATURE, matrix, packed, vector

_STIRLING = 7  # the series below are good to 1e-10 once x has been raised by this


def _gammaln(x: float) -> float:
    product = 1.0
    for _ in range(_STIRLING):
        product, x = product * x, x + 1
    v = 1 / x
    series = v * (1 / 12 - v * v * (1 / 360 - v * v * (1 / 1260 - v * v / 1680)))
    return (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2 - np.log(product) + series


def _psi(x: float) -> float:
    product, slope = 1.0, 0.0
    for _ in range(_STIRLING):
        product, slope, x = product * x, slope * x + product, x + 1
    v = 1 / x
    u = v * v
    series = v / 2 + u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u / 240)))
    return np.log(x) - slope / product - series


def _stand_in(function: Any, scalar: Callable[[float], float]) -> None:
    """Teach Numba one of SciPy's functions, for numbers and arrays."""
    elementwise = vectorize(scalar)
    overload(function)(lambda x: lambda x: elementwise(x))


_stand_in(special.gammaln, _gammaln)
_stand_in(special.psi, _psi)
_stand_in(special.expit, lambda x: 1 / (1 + np.exp(-x)))
_stand_in(special.log_expit, lambda x: min(x, 0) - np.log1p(np.exp(-abs(x))))


@overload(log_phi)
def _log_phis(x: Any) -> Any:
    def both(x: Any) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = np.empty(len(x)), np.empty(len(x))
        for at in range(len(x)):
            values[at], slopes[at] = quadrature.log_phi(x[at])
        return values, slopes

    return both


@cache
def _allow(function: Any) -> None:
    """Let Numba compile a plain function, and those that it calls."""
    if isfunction(function) and function is not log_phi:
        register_jitable(error_model="numpy")(function)
        for name in function.__code__.co_names:
            if isfunction(called := function.__globals__.get(name)):
                _allow(called)


@cache
def _of_family(terms: Any, *settings: Any) -> Any:
    for each in (terms, *settings):
        _allow(each)
    # Numba can type a function by its name, but not inside a constant tuple.
    (first, second), count = (*settings, 0, 0)[:2], len(settings)

    @cfunc(LOGP_SIGNATURE, cache=True, error_model="numpy")
    def log_likelihood(size: int, position: Any, gradient: Any, value: Any, data: Any) -> int:
        units, counts, keys = vector(data, 0, np.int64), vector(data, 1), len(vector(data, 4))
        f = np.empty(len(units))
        for row in range(len(f)):
            f[row] = position[keys + units[row]]
        rows = vector(data, 2), matrix(data, 3), f, np.exp(carray(position, keys))
        logs, scores, in_extra = terms(*((first, second)[:count] + rows))
        total = 0.0
        for row in range(len(f)):
            total += counts[row] * logs[row]
            gradient[keys + units[row]] += counts[row] * scores[row]
        for key in range(keys):
            slope = 0.0
            for row in range(len(f)):
                slope += counts[row] * in_extra[key, row]
            gradient[key] += slope
        value[0] = total
        return 0

    return log_likelihood


def _of_classes(size: int, position: Any, gradient: Any, value: Any, data: Any) -> int:
    units, labels, counts = vector(data, 0, np.int64), vector(data, 1, np.int64), vector(data, 2)
    contrasts, pairs = matrix(data, 3), matrix(data, 4)
    shape = units[-1] + 1, contrasts.shape[1]
    latent, scores = carray(position, shape), carray(gradient, shape)
    value[0] = quadrature.log_likelihood(latent, units, labels, counts, contrasts, pairs, scores)
    return 0


_compile = cache(cfunc(LOGP_SIGNATURE, cache=True, error_model="numpy"))


def callback(likelihood: Likelihood | FamilyLikelihood) -> tuple[Any, np.ndarray]:
    """Give the callback, which adds to the gradient, and its data."""
    if isinstance(likelihood, Likelihood):
        return _compile(_of_classes), packed(*likelihood.arrays)
    rows = likelihood.units.astype(np.int64), 1.0 * likelihood.counts
    terms, extra = partial(likelihood.link.terms), np.zeros(len(likelihood.link.keys))
    return _of_family(terms.func, *terms.args), packed(*rows, likelihood.y, likelihood.known, extra)
