"""Draws of kappa and of the coefficients, given the model that a tableau holds."""

import numpy as np
from numpy.random import Generator

from iprior_pymc.engines.selection import tableau
from iprior_pymc.engines.selection.tableau import Tableau, kernel


@kernel
def _tridiagonalise(t: Tableau, matrix: np.ndarray) -> None:
    """Rotate the model's columns so that their cross-products, with y last, are tridiagonal.

    The prior is the same in the rotated columns, and a likelihood there costs O(k) at any kappa.
    """
    size, spare = t.now[0].size, matrix[-1]
    for a in range(size):
        products = t.gram[t.slot[t.active[a]]]
        for b in range(size):
            matrix[a, b] = products[t.active[b]]
        matrix[size, a] = t.initial[1, t.active[a]]
    for last in range(size, 1, -1):  # Householder reflections, from y's row upwards
        v, length = matrix[last], 0.0
        for a in range(last):
            length += v[a] * v[a]
        if length < 1e-100:
            continue
        kept = -np.sqrt(length) if v[last - 1] > 0 else np.sqrt(length)
        scale, overlap = 1 / (length - kept * v[last - 1]), 0.0
        v[last - 1] -= kept
        for a in range(last):
            row, total = matrix[a], 0.0
            for b in range(last):
                total += row[b] * v[b]
            spare[a] = scale * total
            overlap += spare[a] * v[a]
        for a in range(last):
            spare[a] -= scale * overlap / 2 * v[a]
        for a in range(last):
            row, left, right = matrix[a], v[a], spare[a]
            for b in range(last):
                row[b] -= left * spare[b] + right * v[b]
        v[last - 1] = kept
    t.now[0].work += size**3 / 2


@kernel
def _log_posterior(t: Tableau, tridiagonal: np.ndarray, log_kappa: float) -> float:
    shift, carried, total = tableau.shift(t.slab, log_kappa), 0j, 0.0
    for a in range(t.now[0].size):
        pivot = tridiagonal[a, a] + shift - carried
        total -= tableau.penalty(t.slab, pivot, shift, a >= 0)
        carried = tridiagonal[a + 1, a] ** 2 * tableau.reciprocal(pivot)
    return total + tableau.gain(t, t.slab.n - carried) + tableau.log_density(t.slab, log_kappa)


@kernel
def draw_kappa(t: Tableau, scratch: np.ndarray, log_kappa: float, rng: Generator) -> float:
    """Slice-sample ``v = asinh(log(kappa) / 8)``, in which even the vague prior is short."""
    _tridiagonalise(t, scratch)
    here = np.arcsinh(log_kappa / 8)
    low, high = np.arcsinh(t.slab.lowest / 8), np.arcsinh(t.slab.highest / 8)
    level = _log_posterior(t, scratch, log_kappa) + np.log(np.cosh(here) * rng.random())
    while high - low > 1e-12:
        v = low + rng.random() * (high - low)
        if _log_posterior(t, scratch, 8 * np.sinh(v)) + np.log(np.cosh(v)) > level:
            return 8 * np.sinh(v)
        low, high = (v, high) if v < here else (low, v)
    return log_kappa


@kernel
def factorise(t: Tableau, root: np.ndarray) -> None:
    """Find a Cholesky factor of ``Re inv(A)``, which collinear columns make singular."""
    for a in range(t.now[0].size):
        row = root[a]
        for b in range(a + 1):
            covariance = value = -t.slab.shrink * t.real[a, t.active[b]]
            other = root[b]
            for k in range(b):
                value -= row[k] * other[k]
            if b < a:
                row[b] = value / other[b] if other[b] else 0.0
            else:
                row[a] = np.sqrt(value) if value > 1e-10 * abs(covariance) else 0.0


@kernel
def draw_coefficients(
    t: Tableau, root: np.ndarray, sigma: float, rng: Generator, out: np.ndarray
) -> None:
    """Draw through the factor that `factorise` left in `root`."""
    noise = root[-1]
    for a in range(t.now[0].size):
        noise[a], total, row = rng.standard_normal(), 0.0, root[a]
        for b in range(a + 1):
            total += row[b] * noise[b]
        out[t.active[a]] = t.slab.shrink * t.border[t.active[a]].real + sigma * total
