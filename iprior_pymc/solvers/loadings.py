"""Linear maps from a model's weights to the coefficients of its columns, and on to its rows.

The weights are each level's own, and then the shared ones: those of the other bars, the I-prior's,
the flat columns', and last the intercept's.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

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


def _by_parts(matrices: list[np.ndarray], places: list[Any], vectors: np.ndarray) -> np.ndarray:
    """Apply each matrix by level, to and from its `places`, but for the last, which is whole."""
    if len(matrices) == 1:
        return matrices[0] @ vectors
    found = np.empty_like(vectors, shape=(max(to.stop for to, _ in places), vectors.shape[1]))
    for matrix, (to, source) in zip(matrices[:-1], places, strict=False):
        if matrix.size == 1:
            np.multiply(matrix, vectors[source], out=found[to])
        else:
            found[to] = by_level(matrix, vectors[source])
    found[places[-1][0]] = matrices[-1] @ vectors[places[-1][1]]
    return found


class Slope(NamedTuple):
    """A gradient in the fields of some `Loadings`."""

    local: np.ndarray
    dense: np.ndarray
    bars: list[np.ndarray]

    def less(self, other: "Slope") -> "Slope":
        """Subtract another."""
        bars = [*map(np.subtract, self.bars, other.bars)]
        return Slope(self.local - other.local, self.dense - other.dense, bars)

    def along(self, loadings: "Loadings") -> float:
        """Give the slope in the log of a factor that multiplies all the loadings."""
        parts = loadings.local, loadings.dense, *(matrix for matrix, _ in loadings.bars)
        return sum(map(np.vdot, (self.local, self.dense, *self.bars), parts))


@dataclass(frozen=True)
class Loadings:
    """The coefficients that each weight gives.

    Attributes
    ----------
    local : ndarray of shape (levels, columns, weights)
    dense : ndarray
        From the last of the shared weights to the first of the shared columns.
    bars : list of (ndarray, int)
        For each other factor with bars, one level's matrix and the number of levels.
    ties : Ties or None
    """

    local: np.ndarray
    dense: np.ndarray
    bars: list[tuple[np.ndarray, int]]
    ties: Ties | None

    @cached_property
    def _places(self) -> list[tuple[slice, slice]]:
        """Each of the `bars`' columns and weights, and then those of the `dense` part."""
        places, column, weight = [], len(self.dense), 0
        for matrix, levels in self.bars:
            ends = column + levels * matrix.shape[0], weight + levels * matrix.shape[1]
            places.append((slice(column, ends[0]), slice(weight, ends[1])))
            column, weight = ends
        return [*places, (slice(0, len(self.dense)), slice(weight, weight + self.dense.shape[1]))]

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of local and of shared weights."""
        return len(self.local) * self.local.shape[2], self._places[-1][1].stop

    def shared_times(self, weights: np.ndarray) -> np.ndarray:
        """Map shared weights to shared coefficients."""
        matrices = [*(matrix for matrix, _ in self.bars), self.dense]
        return _by_parts(matrices, self._places, weights)

    def shared_project(self, values: np.ndarray) -> np.ndarray:
        """Apply the transpose of that."""
        matrices = [*(matrix.T for matrix, _ in self.bars), self.dense.T]
        return _by_parts(matrices, [each[::-1] for each in self._places], values)

    def untied(self, weights: np.ndarray) -> Coefficients:
        """Split weights, with z for the local ones."""
        split, (levels, _, size) = self.sizes[0], self.local.shape
        z, shared = weights[:split].reshape(levels, size, weights.shape[1]), weights[split:]
        if ties := self.ties:
            z = z + ties.spread(shared[ties.at] - ties.damping @ ties.project(z))
        return Coefficients(z, shared)

    def times(self, weights: np.ndarray) -> Coefficients:
        """Map weights, as (size, vectors), to coefficients."""
        z, shared = self.untied(weights)
        return Coefficients(self.local @ z, self.shared_times(shared))

    def project(self, values: Coefficients) -> np.ndarray:
        """Apply the transpose of that."""
        own, shared = self.local.mT @ values.local, self.shared_project(values.shared)
        if ties := self.ties:
            shared[ties.at] += (along := ties.project(own))
            own -= ties.spread(ties.damping @ along)
        return np.concatenate([flat(own), shared])

    def slope(self, left: Coefficients, right: Coefficients) -> Slope:
        """Differentiate ``trace(left' loadings right)``, where `right` is `untied`."""
        *places, (first, last) = self._places
        bars = [
            np.einsum(
                "gic,gjc->ij",
                left.shared[columns].reshape(levels, len(matrix), -1),
                right.shared[weights].reshape(levels, matrix.shape[1], -1),
            )
            for (matrix, levels), (columns, weights) in zip(self.bars, places, strict=True)
        ]
        return Slope(left.local @ right.local.mT, left.shared[first] @ right.shared[last].T, bars)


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
