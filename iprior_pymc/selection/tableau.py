"""The sweep operator on ``A = G + shift * I``, bordered by ``y``, for one model at a time.

Sweeping column ``j`` in or out, with pivot ``h = T[j, j]``, subtracts ``T[a, j] T[j, b] / h``
from every other entry and multiplies the model's determinant by ``h`` in size. The swept block
is then ``-inv(A)``, its border ``inv(A) b``, and the corner ``y'y - b' inv(A) b``.

Only the swept rows, the diagonal and the border are kept. So weighing a flip costs O(1), and
making one costs O(k p) for k columns in the model.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from iprior_pymc.selection import slab as slabs
from iprior_pymc.selection.problem import Problem
from iprior_pymc.selection.slab import LEAST_PIVOT, Slab

CACHED_CELLS = 12_000_000
# These functions allocate nothing. Without Numba's runtime they also skip counting references to
# every array at every call, which would cost more than the arithmetic.
kernel = njit(
    _nrt=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    error_model="numpy",
    fastmath={"contract", "reassoc", "arcp", "nsz"},
)
shift, residual, log_density = map(kernel, (slabs.shift, slabs.residual, slabs.log_density))
_SCALARS = np.dtype(
    [("size", "i8"), ("hand", "i8"), ("work", "f8"), ("penalty", "f8"), ("shift", "c16")]
)


class Tableau(NamedTuple):
    """One chain's swept matrix."""

    slab: Slab
    data: np.ndarray  # the working columns, if their cross-products are made on demand
    gram: np.ndarray  # rows of cross-products
    slot: np.ndarray  # each column's row in `gram`, or -1
    owner: np.ndarray  # the reverse
    initial: np.ndarray  # the diagonal and the border, with nothing swept
    rows: np.ndarray  # the swept rows
    active: np.ndarray  # the column of each
    row_of: np.ndarray  # the reverse, or -1
    diagonal: np.ndarray
    border: np.ndarray
    block: np.ndarray  # scratch
    now: np.ndarray  # one record of _SCALARS


def new_tableau(problem: Problem, capacity: int) -> Tableau:
    """Allocate a tableau for models of up to `capacity` columns."""
    width, data, gram = problem.width + 1, problem.data, problem.gram
    if gram.size:
        slot, owner, initial = np.arange(width), np.arange(width), [gram.diagonal(), gram[-1]]
    else:
        gram = np.empty((max(capacity + 1, CACHED_CELLS // width), width))
        slot, owner = np.full(width, -1), np.full(len(gram), -1)
        initial = [np.einsum("ij,ij->i", data, data), data @ data[-1]]
    side = capacity + int(np.diff(problem.starts).max(initial=0)) + 1
    return Tableau(
        slab=problem.slab,
        data=data,
        gram=gram,
        slot=slot,
        owner=owner,
        initial=np.array(initial),
        rows=np.empty((capacity + 1, width), complex),
        active=np.zeros(capacity + 1, int),
        row_of=np.full(width, -1),
        diagonal=np.empty(width, complex),
        border=np.empty(width, complex),
        block=np.empty((side, side), complex),
        now=np.zeros(1, _SCALARS),
    )


@kernel
def squared(z: complex) -> float:
    """Give the squared modulus."""
    return z.real * z.real + z.imag * z.imag


@kernel
def reciprocal(z: complex) -> complex:
    """Give ``1 / z``, without the checks of complex division."""
    return z.conjugate() * (1 / squared(z))


@kernel
def _product(t: Tableau, a: int, b: int) -> float:
    if t.slot[a] >= 0:
        return t.gram[t.slot[a], b]
    total = 0.0
    for i in range(t.data.shape[1]):
        total += t.data[a, i] * t.data[b, i]
    return total


@kernel
def _fetch(t: Tableau, j: int) -> None:
    """Make column j's cross-products, in place of the oldest that the model does not use."""
    now = t.now[0]
    while t.owner[now.hand] >= 0 and t.row_of[t.owner[now.hand]] >= 0:
        now.hand = (now.hand + 1) % len(t.owner)
    for b in range(len(t.slot)):
        t.gram[now.hand, b] = _product(t, j, b)
    if t.owner[now.hand] >= 0:
        t.slot[t.owner[now.hand]] = -1
    t.owner[now.hand], t.slot[j] = j, now.hand
    now.hand = (now.hand + 1) % len(t.owner)
    now.work += t.data.size / 2


@kernel
def penalty(slab: Slab, pivot: complex, shifted: complex, adding: bool) -> float:
    """Give what a sweep in or out takes off the log marginal likelihood, through its pivot."""
    if slab.power:
        size = squared(shifted)
        return slab.power / 2 * np.log(squared(pivot) * (1 / size if adding else size))
    if adding and pivot.real <= LEAST_PIVOT * slab.n:
        return np.inf
    return np.log1p(np.exp(slab.lowest)) * (0.5 if adding else -0.5)


@kernel
def gain(t: Tableau, corner: complex) -> float:
    """Give what a new corner adds to the log marginal likelihood."""
    return (t.slab.n - 1) / 2 * np.log(residual(t.slab, t.border[-1]) / residual(t.slab, corner))


@kernel
def sweep(t: Tableau, j: int) -> None:
    """Put column j into the model, or take it out."""
    now, width, adding = t.now[0], len(t.border), t.row_of[j] < 0
    if adding:
        if t.slot[j] < 0:
            _fetch(t, j)
        row, products = t.rows[now.size], t.gram[t.slot[j]]
        for b in range(width):
            row[b] = products[b]
        for r in range(now.size):
            weight, other = products[t.active[r]], t.rows[r]
            for b in range(width):
                row[b] -= complex(weight * other[b].real, weight * other[b].imag)
        for r in range(now.size):
            row[t.active[r]] = t.rows[r, j]
    else:
        now.size -= 1
        r, last, row = t.row_of[j], t.active[now.size], t.rows[now.size]
        for b in range(width):
            t.rows[r, b], row[b] = row[b], t.rows[r, b]
        t.active[r], t.row_of[last], t.row_of[j] = last, r, -1

    now.penalty += penalty(t.slab, t.diagonal[j], now.shift, adding)
    now.work += 2 * (now.size + 2) * width
    inverse, sign = reciprocal(t.diagonal[j]), 1.0 if adding else -1.0
    for r in range(now.size):
        other = t.rows[r]
        factor = other[j] * inverse
        for b in range(width):
            other[b] -= factor * row[b]
        other[j] = sign * factor
    with_y = row[-1]
    for b in range(width):
        scaled = row[b] * inverse
        t.diagonal[b] -= scaled * row[b]
        t.border[b] -= scaled * with_y
        row[b] = scaled
    row[j] = t.diagonal[j] = -inverse
    t.border[j] = sign * with_y * inverse
    if adding:
        t.active[now.size], t.row_of[j] = j, now.size
        now.size += 1


@kernel
def rebuild(t: Tableau, log_kappa: float) -> None:
    """Sweep the model's columns afresh, which also clears any rounding error."""
    now = t.now[0]
    size, now.size, now.penalty, now.shift = now.size, 0, 0.0, shift(t.slab, log_kappa)
    for b in range(len(t.border)):
        t.diagonal[b], t.border[b], t.row_of[b] = t.initial[0, b] + now.shift, t.initial[1, b], -1
    for r in range(size):
        sweep(t, t.active[r])


@kernel
def _eliminate(t: Tableau, size: int, dropped: int, shifted: complex) -> float:
    """Sweep `block`'s upper triangle down to its corner; give the change in log likelihood."""
    total = 0.0
    for a in range(size):
        total -= penalty(t.slab, t.block[a, a], shifted, a >= dropped)
        if total == -np.inf:
            return total
        inverse = reciprocal(t.block[a, a])
        for b in range(a + 1, size + 1):
            factor = t.block[a, b] * inverse
            source, target = t.block[a, b : size + 1], t.block[b, b : size + 1]
            for c in range(len(source)):
                target[c] -= factor * source[c]
    t.now[0].work += size**3 / 6
    return total + gain(t, t.block[size, size])


@kernel
def weigh(t: Tableau, out_start: int, out_stop: int, in_start: int, in_stop: int) -> float:
    """Give the log Bayes factor for taking one run of columns out and putting another in."""
    dropped = out_stop - out_start
    size = dropped + in_stop - in_start
    swept = t.now[0].size
    if swept + size - 2 * dropped > (np.inf if t.slab.power else t.slab.n - 1):
        return -np.inf
    for a in range(size):
        i = out_start + a if a < dropped else in_start + a - dropped
        t.block[a, a], t.block[a, size] = t.diagonal[i], t.border[i]
        for b in range(a + 1, size):
            j = out_start + b if b < dropped else in_start + b - dropped
            if a < dropped:
                t.block[a, b] = t.rows[t.row_of[i], j]
                continue
            t.block[a, b] = _product(t, i, j)
            for r in range(swept):
                t.block[a, b] -= t.gram[t.slot[t.active[r]], i] * t.rows[r, j]
    t.block[size, size] = t.border[-1]
    return _eliminate(t, size, dropped, t.now[0].shift)


@kernel
def log_likelihood_at(t: Tableau, log_kappa: float) -> float:
    """Give the model's log marginal likelihood at any kappa, up to a constant."""
    size, shifted = t.now[0].size, shift(t.slab, log_kappa)
    for a in range(size):
        products = t.gram[t.slot[t.active[a]]]
        for b in range(a, size):
            t.block[a, b] = products[t.active[b]]
        t.block[a, a] += shifted
        t.block[a, size] = products[-1]
    t.block[size, size] = t.slab.n
    return _eliminate(t, size, np.int64(0), shifted)
