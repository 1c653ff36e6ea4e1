"""Reducing the rows to a root of the cross-products of sparse and dense columns.

The columns that each level of the largest factor has to itself are *local*, and the others
*shared*. The root is block triangular: a few rows for each level, then a root of what the local
columns leave of the shared ones.

    Z  ->  [ blockdiag(lower)   top  ]
           [        0           rest ]
"""

from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from iprior_pymc.common.factorisations import low_rank_root
from iprior_pymc.common.rows import CHUNK_VALUES, chunks
from iprior_pymc.design.features import Slots
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import take
from iprior_pymc.solvers.columns import Strip

type Matrix = Any  # an ndarray, or a sparse array of SciPy's
type Known = dict[tuple[Hashable, Hashable], Matrix]

_RESOLVED = 1e-13  # of a column's square length; cross-products hold nothing finer
_DENSE_GAIN = 40  # how many more products BLAS does than a sparse loop, in the same time
_CACHED_WIDTH = 100  # for chunks of rows so short that their temporaries stay in the cache
_TABLE_EACH = 4  # entries of a dense table for each row, up to which counting into it is quicker
_MAX_PAIRS = 5e7


class Reduced(NamedTuple):
    """The root above, ``rest' rest``, and the targets as a `Solver` holds them."""

    lower: np.ndarray
    top: Matrix
    rest: np.ndarray
    rest_products: np.ndarray
    targets: np.ndarray
    outside: np.ndarray

    def padded(self) -> "Reduced":
        """Add rows of zeros, so that the size does not follow the rank, which weights can alter."""
        more = (0, self.rest.shape[1] - len(self.rest)), (0, 0)
        return self._replace(rest=np.pad(self.rest, more), targets=np.pad(self.targets, more))


class _Piece(NamedTuple):
    """Unwhitened columns at the cells, which are `raw` times any `mix`."""

    raw: Slots | np.ndarray
    mix: np.ndarray | None = None
    key: Hashable = None  # names `raw`, if other ranks will mix the same matrix


def dense(matrix: Matrix) -> np.ndarray:
    """Give any matrix as an ndarray."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def within_levels(stack: np.ndarray, matrix: Matrix) -> Matrix:
    """Multiply by the block diagonal matrix that has a `stack` of blocks."""
    levels, size = stack.shape[:2]
    if sparse.issparse(matrix):
        at = np.arange(levels + 1)
        return sparse.bsr_array((stack, at[:-1], at)).tocsr() @ matrix
    blocks = matrix.reshape(levels, size, matrix.shape[1])
    return (stack * blocks if size == 1 else stack @ blocks).reshape(matrix.shape)


def level_pairs(top: Any, size: int) -> Any:
    """Tabulate the products of a sparse `top`'s entries within each level of `size` rows.

    Row (level, a, b) holds ``top[level, a, i] * top[level, b, j]`` in column (i, j). So it takes a
    matrix N to the diagonal blocks of ``top N top'``, and its transpose takes blocks the other way.
    """
    first = np.repeat(np.arange(top.shape[0]), size)
    second = first // size * size + np.tile(np.arange(size), top.shape[0])
    left, right = top[first], top[second]
    counts = np.diff(left.indptr)
    # Each entry of the left row brings a scaled and shifted copy of the right row.
    copies = right[np.repeat(np.arange(len(first)), counts)]
    lengths = np.diff(copies.indptr)
    values = copies.data * np.repeat(left.data, lengths)
    columns = copies.indices + np.repeat(left.indices * top.shape[1], lengths)
    shape = len(first), top.shape[1] ** 2
    return sparse.csr_array((values, columns, copies.indptr[left.indptr]), shape=shape)


def reduce_rows(
    local: Sequence[Strip], shared: Sequence[Strip], pooled: Pooled, known: Known
) -> Reduced:
    """Reduce the rows. `known` holds tables that an earlier call with these rows has made."""
    weights = pooled.root**2
    pieces = _pieces(shared, pooled.targets / pooled.root[:, None], pooled.mixing)
    grid: list[list[Any]] = [[None] * len(pieces) for _ in pieces]
    for i, j in zip(*np.triu_indices(len(pieces)), strict=True):
        grid[i][j] = dense(_products(pieces[i], pieces[j], weights, known))
        grid[j][i] = grid[i][j].T
    products = np.block(grid)
    lengths, width = np.sqrt(products.diagonal()), len(products) - pooled.targets.shape[1]
    lengths[lengths == 0] = 1

    lower, top = np.empty((0, 1, 1)), np.empty((0, len(products)))
    if local:
        lower, top = _eliminate(local, pieces, weights, pooled.mixing)
        products -= dense(top.T @ top)
    scaled = products / np.outer(lengths, lengths)
    upper, order, rank, _ = linalg.lapack.dpstrf(scaled[:width, :width], tol=_RESOLVED)
    upper, order = np.triu(upper[:rank]), order - 1
    reached = linalg.solve_triangular(upper[:, :rank], scaled[order[:rank], width:], trans="T")
    unreached = low_rank_root(scaled[width:, width:] - reached.T @ reached).T
    return Reduced(
        lower,
        top[:, :width],
        upper[:, np.argsort(order)] * lengths[:width],
        products[:width, :width],
        np.vstack([dense(top[:, width:]), reached * lengths[width:]]),
        np.vstack([unreached * lengths[width:], pooled.outside]),
    )


def _pieces(strips: Sequence[Strip], targets: np.ndarray, mixing: Slots | None) -> list[_Piece]:
    """Give the columns of the strips and then the targets, with dense neighbours joined."""
    pieces = []
    for strip in strips:
        if strip.by_level:
            pieces.append(_Piece(strip.placed(strip.at_cells(), strip.part.design.inputs)))
        elif 4 * len(targets) * strip.width > CHUNK_VALUES and (found := strip.sparse()):
            pieces.append(_Piece(*found, strip.key))
        else:
            pieces.append(_Piece(strip.at_cells()))
    if mixing:
        pieces = [
            _Piece(mixing.times_slots(raw) if isinstance(raw, Slots) else mixing.times(raw), mix)
            for raw, mix, _ in pieces
        ]
    joined: list[_Piece] = []
    for is_sparse, run in groupby([*pieces, _Piece(targets)], lambda p: isinstance(p.raw, Slots)):
        own = list(run)
        joined += own if is_sparse else [_Piece(np.hstack([np.asarray(each.raw) for each in own]))]
    return joined


def _products(a: _Piece, b: _Piece, weights: np.ndarray, known: Known) -> Matrix:
    """Give ``a' diag(weights) b``."""
    if isinstance(a.raw, Slots) and isinstance(b.raw, Slots):
        key = a.key, b.key
        table = known[key] if key in known else _table(a.raw, b.raw, weights)
        if None not in key:
            known[key] = table
    elif isinstance(a.raw, Slots):
        table = a.raw.matrix(weights).T @ b.raw
    elif isinstance(b.raw, Slots):
        table = (b.raw.matrix(weights).T @ a.raw).T
    else:
        parts = chunks(len(weights), b.raw.shape[1])
        table = sum(a.raw[rows].T @ (weights[rows, None] * b.raw[rows]) for rows in parts)
    table = table if b.mix is None else table @ b.mix
    return table if a.mix is None else (table.T @ a.mix).T


def _table(a: Slots, b: Slots, weights: np.ndarray) -> Matrix:
    """Multiply two sparse matrices, by counting into a dense table if that is the smaller work."""
    size = a.width * b.width
    if size > _TABLE_EACH * len(weights):
        return a.matrix(weights).T.tocsr() @ b.matrix()
    table = np.zeros(size)
    for rows in chunks(len(weights), _CACHED_WIDTH):
        left, right = a.take(rows), b.take(rows)
        for columns, values in zip(left.columns.T, left.values.T, strict=True):
            first, weighted = columns * np.intp(b.width), values * weights[rows]
            for second, others in zip(right.columns.T, right.values.T, strict=True):
                np.add.at(table, first + second, weighted * others)
    return table.reshape(a.width, b.width)


def _eliminate(
    local: Sequence[Strip], pieces: Sequence[_Piece], weights: np.ndarray, mixing: Slots | None
) -> tuple[np.ndarray, Matrix]:
    """Give `lower`, and `top` with the targets as its last columns."""
    values = np.hstack([strip.at_cells() for strip in local])
    inputs = local[0].part.design.inputs
    if mixing:  # it mixes rows only within a level
        values, inputs = mixing.times(values), take(inputs, mixing.columns[:, 0])
    own, size = _Piece(local[0].placed(values, inputs)), values.shape[1]
    blocks = _products(own, _Piece(values), weights, {}).reshape(-1, size, size)
    lengths = np.sqrt(np.einsum("gii->gi", blocks))
    lengths[lengths == 0] = 1
    squares, axes = np.linalg.eigh(blocks / lengths[:, :, None] / lengths[:, None])
    roots = np.sqrt(np.where(squares > _RESOLVED, squares, 0.0))[:, :, None]
    inverses = np.divide(axes.mT, roots, out=np.zeros(axes.shape), where=roots > 0)

    parts = [_products(own, piece, weights, {}) for piece in pieces]
    filled = (
        np.sum([(each != 0).sum(axis=1) for each in parts], axis=0).reshape(-1, size).max(axis=1)
    )
    pairs, width = size**2 * (filled**2.0).sum(), sum(each.shape[1] for each in parts)
    if _DENSE_GAIN * pairs < len(filled) * size * width**2 and pairs < _MAX_PAIRS:
        across = sparse.hstack([*map(sparse.csr_array, parts)], format="csr")
    else:
        across = np.hstack([*map(dense, parts)])
    return roots * axes.mT * lengths[:, None], within_levels(inverses / lengths[:, None], across)
