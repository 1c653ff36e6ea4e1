"""Linear maps from a model's weights to the coefficients of its columns, and on to its rows.

The weights are each level's own, and then the shared ones: those of the other bars, the I-prior's,
the flat columns', and last the intercept's. A fixed `Root` turns the I-prior's into its columns'
sums. What the parameters then do to each term is a small or a diagonal matrix.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg

from iprior_pymc.solvers.root import NO_ROOT, Root
from iprior_pymc.solvers.rows import Coefficients, Rows, flat


class Ties(NamedTuple):
    """How the I-prior's weights of single levels, z, go with its shared ones, q.

    Both are orthonormal coordinates of the same standard normal vector, so that
    ``q = shares' z + root @ e`` for further standard normals e. The model's weights are q and what
    is left of z, which is a rotation of z and e.

    Attributes
    ----------
    shares : ndarray of shape (levels, size, shared)
    root, damping : ndarray
        The symmetric root of ``I - shares' shares``, and ``inv(I + root)``.
    at : slice
        Where q lies among the shared weights.
    """

    shares: np.ndarray
    root: np.ndarray
    damping: np.ndarray
    at: slice

    @classmethod
    def of(cls, shares: np.ndarray, at: slice) -> "Ties":
        """Complete the rotation."""
        squares, axes = np.linalg.eigh(flat(shares).T @ flat(shares))
        roots = np.sqrt(np.where(squares < 1 - 1e-13, 1 - squares, 0))
        return cls(shares, axes * roots @ axes.T, axes / (1 + roots) @ axes.T, at)

    def project(self, local: np.ndarray) -> np.ndarray:
        """Multiply by ``shares'``."""
        return flat(self.shares).T @ flat(local)

    def spread(self, shared: np.ndarray) -> np.ndarray:
        """Multiply by `shares`."""
        return (flat(self.shares) @ shared).reshape(*self.shares.shape[:2], shared.shape[1])


def by_level(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply each level's rows of some vectors by one small matrix."""
    return flat(matrix @ vectors.reshape(-1, matrix.shape[1], vectors.shape[1]))


class Part(NamedTuple):
    """A `matrix` from some `sums` to some `columns`, level by level. A vector is a diagonal."""

    matrix: np.ndarray
    columns: slice
    sums: slice

    @property
    def levels(self) -> int:
        """How many times the matrix is repeated."""
        return (self.columns.stop - self.columns.start) // len(self.matrix)

    def slope(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Differentiate ``trace(left' part right)``."""
        left, right = left[self.columns], right[self.sums]
        if self.matrix.ndim == 1:
            return np.einsum("ij,ij->i", left, right)
        if (levels := self.levels) == 1:
            return left @ right.T
        left, right = (each.reshape(levels, -1, each.shape[1]) for each in (left, right))
        return (left @ right.mT).sum(axis=0)


def _multiply(matrix: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    if matrix.ndim == 1:
        np.multiply(matrix[:, None], vectors, out)
    elif matrix.size == 1:
        np.multiply(matrix, vectors, out)
    elif matrix.shape[1] == len(vectors):
        np.matmul(matrix, vectors, out=out)
    else:
        out[:] = by_level(matrix, vectors)


class Slope(NamedTuple):
    """A gradient in the matrices of some `Loadings`."""

    local: np.ndarray
    parts: list[np.ndarray]
    bars: list[np.ndarray]

    def less(self, other: "Slope") -> "Slope":
        """Subtract another."""
        parts, bars = ([*map(np.subtract, *pair)] for pair in zip(self[1:], other[1:], strict=True))
        return Slope(self.local - other.local, parts, bars)

    def along(self, loadings: "Loadings") -> float:
        """Give the slope in the log of a factor that multiplies all the loadings."""
        own = loadings.local, *(each.matrix for each in loadings.parts + loadings.bars)
        return sum(map(np.vdot, (self.local, *self.parts, *self.bars), own))


@dataclass(frozen=True)
class Loadings:
    """The coefficients that each weight gives.

    Attributes
    ----------
    local : ndarray of shape (levels, columns, weights)
    parts : list of Part
        Those of the constant and the flat columns, and then of the I-prior's. A later one takes the
        place of zeros in an earlier one.
    bars : list of Part
        One for each other factor with bars.
    ties : Ties or None
    root : Root
    functions : int
        So many in a row of the shared weights, sums and columns are treated alike.
    """

    local: np.ndarray
    parts: list[Part]
    bars: list[Part]
    ties: Ties | None
    root: Root = NO_ROOT
    functions: int = 1

    @cached_property
    def first(self) -> int:
        """Where the I-prior's start among one function's shared weights, and among its sums."""
        return self.bars[-1].sums.stop if self.bars else 0

    @property
    def sums(self) -> int:
        """The number of the shared sums, and of the working coordinates."""
        return self.parts[0].sums.stop * self.functions

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of local and of shared weights."""
        spare = (len(self.root.matrix) - self.root.rank) * self.functions
        return len(self.local) * self.local.shape[2], self.sums - spare

    @cached_property
    def _width(self) -> int:
        return (self.bars[-1] if self.bars else self.parts[:2][-1]).columns.stop

    @cached_property
    def dense(self) -> np.ndarray:
        """The matrix from the last shared weights to the first shared columns, all but the bars."""
        if len(self.parts) == 1:
            return self.parts[0].matrix
        unshrunk, first = self.parts[0], self.first
        sums = linalg.block_diag(self.root.matrix, np.eye(unshrunk.matrix.shape[1]))
        found = np.empty((self.parts[1].columns.stop, sums.shape[1]))
        for matrix, columns, own in self.parts:
            _multiply(matrix, sums[own.start - first : own.stop - first], found[columns])
        return found

    def with_dense(self, dense: np.ndarray) -> "Loadings":
        """Put one matrix in the place of `dense`."""
        part = Part(dense, slice(0, len(dense)), slice(self.first, self.first + dense.shape[1]))
        return Loadings(self.local, [part], self.bars, self.ties)

    def _wide(self, vectors: np.ndarray) -> np.ndarray:
        if (count := self.functions) == 1:
            return vectors
        return vectors.reshape(len(vectors) // count, vectors.shape[1] * count)

    def _tall(self, vectors: np.ndarray) -> np.ndarray:
        if (count := self.functions) == 1:
            return vectors
        return vectors.reshape(len(vectors) * count, vectors.shape[1] // count)

    def _rooted(self, matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Multiply the I-prior's rows by a matrix."""
        if not len(self.root.matrix):
            return vectors
        wide, first, last = self._wide(vectors), self.first, self.first + matrix.shape[1]
        return self._tall(np.concatenate([wide[:first], matrix @ wide[first:last], wide[last:]]))

    def _scaled(self, sums: np.ndarray) -> np.ndarray:
        wide = self._wide(sums)
        found = np.empty_like(wide, shape=(self._width, wide.shape[1]))
        for matrix, columns, own in self.parts + self.bars:
            _multiply(matrix, wide[own], found[columns])
        return self._tall(found)

    def _unscaled(self, values: np.ndarray) -> np.ndarray:
        """Apply the transpose of `_scaled`, with the functions side by side."""
        wide = self._wide(values)
        found = np.empty_like(wide, shape=(self.parts[0].sums.stop, wide.shape[1]))
        for matrix, columns, own in self.parts + self.bars:
            _multiply(matrix.T, wide[columns], found[own])
        return found

    def weights_of(self, working: np.ndarray) -> np.ndarray:
        """Map working coordinates to shared weights."""
        return self._rooted(self.root.weights, working)

    def sums_of(self, working: np.ndarray) -> np.ndarray:
        """Map working coordinates to sums."""
        if not len(self.root.dependent):
            return working
        found = self._wide(working.copy("K"))
        own = found[self.first :][: len(self.root.matrix)]
        own[self.root.dependent] = self.root.mixes @ own
        return self._tall(found)

    def shared_times(self, working: np.ndarray) -> np.ndarray:
        """Map working coordinates to shared coefficients."""
        return self._scaled(self.sums_of(working))

    def shared_project(self, values: np.ndarray) -> np.ndarray:
        """Apply the transpose of that."""
        found, at = self._unscaled(values), self.root.dependent
        if len(at):
            own = found[self.first :][: len(self.root.matrix)]
            dependent, own[at] = own[at], 0
            own += np.matmul(self.root.mixes.T, dependent, out=np.empty_like(own))
        return self._tall(found)

    def untied(self, weights: np.ndarray) -> Coefficients:
        """Turn weights into z for the local ones, and the shared ones' sums."""
        levels, _, size = self.local.shape
        z, shared = weights[: levels * size], weights[levels * size :]
        z = z.reshape(levels, size, weights.shape[1])
        if ties := self.ties:
            z = z + ties.spread(shared[ties.at] - ties.damping @ ties.project(z))
        return Coefficients(z, self._rooted(self.root.matrix, shared))

    def pulls_of(self, weights: np.ndarray) -> tuple[np.ndarray, Any, Any]:
        """Turn a pull on the weights into those on z, on any e, and on the working coordinates."""
        z, e = self.untied(weights).local, None
        local, shared = np.split(weights.copy(), [self.sizes[0]])
        if ties := self.ties:
            e = ties.root @ shared[ties.at] - ties.project(local.reshape(z.shape))
            shared[ties.at] = 0
        return z, e, self._rooted(self.root.weights.T, shared)

    def times(self, weights: np.ndarray) -> Coefficients:
        """Map weights, as (size, vectors), to coefficients."""
        z, sums = self.untied(weights)
        return Coefficients(self.local @ z, self._scaled(sums))

    def project(self, values: Coefficients) -> np.ndarray:
        """Apply the transpose of that."""
        own = self.local.mT @ values.local
        shared = self._rooted(self.root.matrix.T, self._tall(self._unscaled(values.shared)))
        if ties := self.ties:
            shared[ties.at] += (along := ties.project(own))
            own -= ties.spread(ties.damping @ along)
        return np.concatenate([flat(own), shared])

    def slope(self, left: Coefficients, right: Coefficients) -> Slope:
        """Differentiate ``trace(left' loadings right)``, where `right` is `untied`."""
        pair = self._wide(left.shared), self._wide(right.shared)
        parts, bars = ([each.slope(*pair) for each in own] for own in (self.parts, self.bars))
        return Slope(left.local @ right.local.mT, parts, bars)


@dataclass(frozen=True)
class Matrix:
    """Some rows of the matrix that carries the weights to f, which is never formed."""

    rows: Rows
    loadings: Loadings

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and weights."""
        return len(self.rows), sum(self.loadings.sizes)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return replace(self, rows=self.rows[rows])

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        return self.rows.times(self.loadings.times(weights))

    def slope(self, values: np.ndarray, weights: np.ndarray) -> Slope:
        """Differentiate ``trace(values' matrix weights)`` in the loadings."""
        return self.loadings.slope(self.rows.project(values), self.loadings.untied(weights))

    def project(self, values: np.ndarray) -> np.ndarray:
        """Multiply by the transpose."""
        return self.loadings.project(self.rows.project(values))

    @cached_property
    def array(self) -> np.ndarray:
        """Every entry."""
        loadings = self.loadings
        if loadings.local.size or loadings.bars:
            return self @ np.eye(self.shape[1])
        return self.rows.times(Coefficients(np.empty((0, 0, self.shape[1])), loadings.dense))
