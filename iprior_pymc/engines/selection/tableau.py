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

from iprior_pymc.engines.selection import slab as slabs
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.slab import LEAST_PIVOT, Slab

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
    initial: np.ndarray  # the diagonal and the border, with nothing swept; only this y is read
    real: np.ndarray  # the swept rows, in two parts so that loops over them vectorise
    imag: np.ndarray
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
    side = 2 * int(np.diff(problem.starts).max(initial=0)) + 1
    return Tableau(
        slab=problem.slab,
        data=data,
        gram=gram,
        slot=slot,
        owner=owner,
        initial=np.array(initial),
        real=np.empty((capacity + 1, width)),
        imag=np.empty((capacity + 1, width)),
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
def entry(t: Tableau, row: int, column: int) -> complex:
    """Read a swept row."""
    return complex(t.real[row, column], t.imag[row, column])


@kernel
def _write(t: Tableau, row: int, column: int, value: complex) -> None:
    t.real[row, column], t.imag[row, column] = value.real, value.imag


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
    degrees = t.slab.n if t.slab.binary else t.slab.n - 1
    return degrees / 2 * np.log(residual(t.slab, t.border[-1]) / residual(t.slab, corner))


@kernel
def _stage(t: Tableau, j: int) -> None:
    """Put column j's row just after the other swept rows: compute it, or move it there."""
    now, width = t.now[0], len(t.border)
    if t.row_of[j] >= 0:
        now.size -= 1
        r, last = t.row_of[j], t.active[now.size]
        for part in (t.real, t.imag):
            for b in range(width):
                part[r, b], part[now.size, b] = part[now.size, b], part[r, b]
        t.active[r], t.row_of[last], t.row_of[j] = last, r, -1
        return
    if t.slot[j] < 0:
        _fetch(t, j)
    size, products = now.size, t.gram[t.slot[j]]
    real, imag = t.real[size], t.imag[size]
    for b in range(width):
        real[b], imag[b] = products[b], 0.0
    real[-1] = t.initial[1, j]
    for r in range(size):
        weight, other_real, other_imag = products[t.active[r]], t.real[r], t.imag[r]
        for b in range(width):
            real[b] -= weight * other_real[b]
            imag[b] -= weight * other_imag[b]
    for r in range(size):
        _write(t, size, t.active[r], entry(t, r, j))


@kernel
def sweep(t: Tableau, j: int) -> None:
    """Put column j into the model, or take it out."""
    now, width, adding = t.now[0], len(t.border), t.row_of[j] < 0
    _stage(t, j)
    size, inverse, sign = now.size, reciprocal(t.diagonal[j]), 1.0 if adding else -1.0
    now.penalty += penalty(t.slab, t.diagonal[j], now.shift, adding)
    now.work += (size + 4) * width
    real, imag, with_y = t.real[size], t.imag[size], entry(t, size, width - 1)
    for r in range(size):
        factor, other_real, other_imag = entry(t, r, j) * inverse, t.real[r], t.imag[r]
        for b in range(width):
            change = factor * complex(real[b], imag[b])
            other_real[b] -= change.real
            other_imag[b] -= change.imag
        _write(t, r, j, sign * factor)
    diagonal, border = t.diagonal, t.border
    for b in range(width):
        value = complex(real[b], imag[b])
        scaled = value * inverse
        diagonal[b] -= scaled * value
        border[b] -= scaled * with_y
        real[b], imag[b] = scaled.real, scaled.imag
    diagonal[j], border[j] = -inverse, sign * with_y * inverse
    _write(t, size, j, -inverse)
    if adding:
        t.active[size], t.row_of[j], now.size = j, size, size + 1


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
def respond(t: Tableau, whole: bool) -> None:
    """Sweep the border for a new y in `initial`; unless `whole`, for just the model's columns."""
    size, border, with_y = t.now[0].size, t.border, t.initial[1]
    if whole:
        for b in range(len(border)):
            border[b] = with_y[b]
        for r in range(size):
            weight, real, imag = with_y[t.active[r]], t.real[r], t.imag[r]
            for b in range(len(border)):
                border[b] -= complex(weight * real[b], weight * imag[b])
    corner = complex(t.slab.n)
    for r in range(size):
        j = t.active[r]
        if whole:
            value = border[j] - with_y[j]
        else:
            value = 0j
            for other in range(size):
                value -= with_y[t.active[other]] * entry(t, r, t.active[other])
        border[j], corner = value, corner - with_y[j] * value
        _write(t, r, len(border) - 1, value)
    border[-1] = corner
    t.now[0].work += size * (len(border) if whole else size)


@kernel
def weigh(t: Tableau, out_start: int, out_stop: int, in_start: int, in_stop: int) -> float:
    """Give the log Bayes factor for taking one run of columns out and putting another in."""
    now, block, dropped = t.now[0], t.block, out_stop - out_start
    size = dropped + in_stop - in_start
    if not t.slab.power and now.size + size - 2 * dropped >= t.slab.n:
        return -np.inf
    for a in range(size):
        i = out_start + a if a < dropped else in_start + a - dropped
        block[a, a], block[a, size] = t.diagonal[i], t.border[i]
        for b in range(a + 1, size):
            j = out_start + b if b < dropped else in_start + b - dropped
            if a < dropped:
                block[a, b] = entry(t, t.row_of[i], j)
                continue
            block[a, b] = _product(t, i, j)
            for r in range(now.size):
                block[a, b] -= t.gram[t.slot[t.active[r]], i] * entry(t, r, j)

    block[size, size], total = t.border[-1], 0.0
    now.work += size * size * (size + now.size)
    for a in range(size):
        total -= penalty(t.slab, block[a, a], now.shift, a >= dropped)
        if total == -np.inf:
            return total
        for b in range(a + 1, size + 1):
            factor = block[a, b] * reciprocal(block[a, a])
            for c in range(b, size + 1):
                block[b, c] -= factor * block[a, c]
    return total + gain(t, block[size, size])
