"""An orthonormal basis for the range of H, in which each block is a small matrix.

If ``S`` whitens the rows, ``S H S' = U (sum_b coefficient_b * matrices_b) U'`` with ``U'U = I``.
The I-prior's weights are spherical, so only their coordinates ``w`` in the basis matter, and
``f(x) = sum_b coefficient_b * loadings_b(x) @ w``. ``U`` is formed only on request.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Self, override

import numpy as np
from scipy import linalg

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.factorisations import absorb, eigenvectors, triangle, without_noise
from iprior_pymc.common.progress import progress
from iprior_pymc.common.rows import chunks
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.kernels import Array, namespace

MAX_SIZE = 10_000
MAX_GIGABYTES = 16
_COMMUTE = 1e-10


def _apply(root: np.ndarray, matrix: Array) -> Array:
    return root[:, None] * matrix if root.ndim == 1 else namespace(matrix).dot(root, matrix)


class Basis(ABC):
    """The blocks of a design, in coordinates.

    Attributes
    ----------
    name : str
    size : int
    targets, outside : ndarray
        The coordinates of the pooled targets, and a root of what is left of them.
    eigenvalues : ndarray of shape (blocks, size), or None
        The blocks' diagonals, once `diagonalised` has found that they have nothing else.
    """

    name: str
    eigenvalues: np.ndarray | None = None

    def __init__(self, features: FeatureSet, targets: np.ndarray, outside: np.ndarray) -> None:
        self.features, self.design = features, features.design
        self.targets, self.outside = targets, outside
        self.size = len(targets)
        self._kept: tuple[Inputs, np.ndarray, dict[bytes, np.ndarray]] | None = None

    @abstractmethod
    def matrices(self, shape: Array, slope_of: int | None = None) -> list[Array]:
        """Give each block's matrix in the basis; `shape` may be a tensor.

        With `slope_of`, give derivatives in that variable's shape, None where they are zero.
        """

    @abstractmethod
    def _factored(self, inputs: Inputs, shape: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Give each block's values at `inputs`, and the map from those to the basis."""

    def loadings(self, inputs: Inputs, shape: np.ndarray) -> list[np.ndarray]:
        """Give each block's kernel between `inputs` and the training rows, in the basis."""
        return [_apply(factor, own.T).T for own, factor in self._factored(inputs, shape)]

    def values(
        self, inputs: Inputs, shape: np.ndarray, scales: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Add up the blocks' `loadings` times some `weights`, with a row of `scales` for each."""
        found = np.zeros((len(inputs[0]), weights.shape[1]))
        for (own, factor), scale in zip(self._factored(inputs, shape), scales, strict=True):
            if scale.any() and len(scale) < len(own):
                found += own @ _apply(factor.T, scale * weights)
            elif scale.any():
                found += _apply(factor, own.T).T @ weights * scale
        return found

    def kept_loadings(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        """Stack `loadings`."""
        return self._recall(inputs, shape, b"", lambda: np.array(self.loadings(inputs, shape)))

    def kept_diagonals(self, inputs: Inputs, shape: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Give each marked block's kernel between each of `inputs` and itself."""
        build = partial(self.features.diagonals, inputs, shape, blocks)
        return self._recall(inputs, shape, blocks.tobytes(), build)

    def _recall(
        self, inputs: Inputs, shape: np.ndarray, key: bytes, build: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """Keep what was built for the last inputs, since each draw asks for the same again."""
        kept = self._kept
        if kept is None or kept[0] is not inputs or not np.array_equal(kept[1], shape):
            self._kept = kept = inputs, np.array(shape), {}
        if key not in kept[2]:
            kept[2][key] = build()
        return kept[2][key]

    @abstractmethod
    def vectors(self, counts: np.ndarray, kept: slice | np.ndarray) -> np.ndarray:
        """Give the `kept` columns of U at the cells, unwhitened, if they were `Pooled.counted`."""

    @abstractmethod
    def _rotate(self, axes: np.ndarray) -> None:
        """Express the blocks along new axes."""

    def rotated(self, axes: np.ndarray) -> Self:
        """Give the basis along new orthonormal axes, which must span every block."""
        other = copy(self)
        other._kept = None
        other._rotate(axes)
        other.targets, other.size = axes.T @ self.targets, axes.shape[1]
        if other.size < self.size:
            other.outside = triangle(np.vstack([self.outside, self.targets - axes @ other.targets]))
        return other

    def diagonalised(self, shape: np.ndarray) -> Self | None:
        """Turn to axes along which every block is diagonal at `shape`; None if there are none.

        Blocks that commute share the eigenvectors of a random combination of them.
        """
        matrices = self.matrices(shape)
        if len(matrices) == 1:
            values, axes = eigenvectors(matrices[0])
            eigenvalues = values[None]
        else:
            sizes = [np.linalg.norm(matrix) or 1.0 for matrix in matrices]
            rng = np.random.default_rng(0)
            mixed: Array = sum(
                m * (rng.uniform(1, 2) / s) for m, s in zip(matrices, sizes, strict=True)
            )
            vector = rng.standard_normal(self.size) / np.sqrt(self.size)
            for matrix, size in zip(matrices, sizes, strict=True):
                commutator = matrix @ (mixed @ vector) - mixed @ (matrix @ vector)
                if np.linalg.norm(commutator) > _COMMUTE * size:
                    return None
            axes = eigenvectors(mixed)[1]
            eigenvalues = np.empty((len(matrices), self.size))
            for values, matrix, size in zip(eigenvalues, matrices, sizes, strict=True):
                image = matrix @ axes
                values[:] = np.einsum("ij,ij->j", axes, image)
                if np.linalg.norm(image - axes * values) > _COMMUTE * size:
                    return None
        other = self.rotated(axes)
        other.eigenvalues = without_noise(eigenvalues)
        return other


class CellBasis(Basis):
    """One coordinate for each cell, with blocks built from the kernels themselves."""

    name = "dense"

    def __init__(self, design: Design, pooled: Pooled) -> None:
        super().__init__(FeatureSet(design), pooled.targets, pooled.outside)
        self._root = pooled.root

    @override
    def matrices(self, shape: Array, slope_of: int | None = None) -> list[Array]:
        return [
            None if gram is None else _apply(self._root, _apply(self._root, gram).T)
            for gram in self.design.gram(shape, slope_of)
        ]

    @override
    def _factored(self, inputs: Inputs, shape: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(cross, self._root) for cross in self.design.cross(inputs, shape)]

    @override
    def vectors(self, counts: np.ndarray, kept: slice | np.ndarray) -> np.ndarray:
        if self._root.ndim == 1:
            return np.diag(1 / self._root)[:, kept]
        return np.divide(self._root[kept].T, counts[:, None], order="C")

    def _rotate(self, axes: np.ndarray) -> None:
        self._root = _apply(self._root.T, axes).T


class FeatureBasis(Basis):
    """The span of the blocks' features, found in one pass over the cells."""

    name = "low rank"

    def __init__(self, features: FeatureSet, pooled: Pooled) -> None:
        design = features.design
        self._members = list(dict.fromkeys(block.members for block in design.blocks))
        self._features = {members: features[members] for members in self._members}
        parts = list(self._features.values())
        ends = np.cumsum([part.width for part in parts])
        width = int(ends[-1])
        upper = np.zeros((width + pooled.targets.shape[1],) * 2, order="F")
        with progress("Projecting rows", design.cells) as advance:
            for cells in chunks(design.cells, width, 2000):
                rows = _apply(pooled.root[cells], np.hstack([part.right(cells) for part in parts]))
                upper = absorb(upper, np.hstack([rows, pooled.targets[cells]]))
                advance(len(rows))
        factors = np.split(upper[:width, :width], ends[:-1], axis=1)
        self._factors = dict(zip(self._members, factors, strict=True))
        super().__init__(
            features, upper[:width, width:], np.vstack([upper[width:, width:], pooled.outside])
        )
        if len(factors) > 1:
            self._drop_unspanned()

    def _drop_unspanned(self) -> None:
        """Shrink to the joint range, since the features of different blocks often overlap."""
        units = [factor / (np.linalg.norm(factor) or 1.0) for factor in self._factors.values()]
        q, r, _ = linalg.qr(np.hstack(units), pivoting=True)
        spanned = np.arange(len(q)) < (np.abs(np.diag(r)) > 1e-13 * abs(r[0, 0])).sum()
        self.outside = triangle(np.vstack([self.outside, q[:, ~spanned].T @ self.targets]))
        self.targets, self.size = q[:, spanned].T @ self.targets, int(spanned.sum())
        self._rotate(q[:, spanned])

    @override
    def matrices(self, shape: Array, slope_of: int | None = None) -> list[Array]:
        built = {}
        for members, factor in self._factors.items():
            if slope_of in (None, *members):
                core = self._features[members].core(shape, slope_of)
                dot = namespace(core).dot
                built[members] = dot(factor if core is None else dot(factor, core), factor.T)
        return [built.get(block.members) for block in self.design.blocks]

    @override
    def _factored(self, inputs: Inputs, shape: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        built = {m: (self._features[m].left(inputs, shape), f) for m, f in self._factors.items()}
        return [built[block.members] for block in self.design.blocks]

    @override
    def vectors(self, counts: np.ndarray, kept: slice | np.ndarray) -> np.ndarray:
        sizes = {members: np.linalg.norm(f) or 1.0 for members, f in self._factors.items()}
        factors = np.hstack([self._factors[members] / size for members, size in sizes.items()])
        inverse = linalg.pinv(factors, rtol=1e-13)[:, kept]
        vectors = np.empty((len(counts), inverse.shape[1]))
        for cells in chunks(len(counts), len(inverse)):
            rows = [self._features[members].right(cells) / size for members, size in sizes.items()]
            vectors[cells] = np.hstack(rows) @ inverse
        return vectors

    def _rotate(self, axes: np.ndarray) -> None:
        self._factors = {members: axes.T @ factor for members, factor in self._factors.items()}


def basis_size(features: FeatureSet) -> int:
    """Bound the size of the smaller of the two bases, without building either."""
    members = {block.members for block in features.design.blocks if block.kind == "iprior"}
    return min(sum(map(features.width, members)), features.design.cells)


def require_size(design: Design, size: int, advice: str) -> None:
    """Refuse to work with matrices of this order, before any memory is taken, if it is too much."""
    gigabytes = 8e-9 * size**2 * (2 * len(design.blocks) + 4)
    if size > MAX_SIZE or gigabytes > MAX_GIGABYTES:
        raise InputError(
            f"This fit needs {size:,} x {size:,} matrices, about {gigabytes:,.0f} GB of memory; "
            f"the limits are {MAX_SIZE:,} and {MAX_GIGABYTES} GB. {advice}"
        )


def smallest_basis(features: FeatureSet, pooled: Pooled) -> Basis:
    """Build the feature basis if it is smaller than the number of cells, else the dense one."""
    design = features.design
    require_size(design, basis_size(features), "Use fewer terms, levels or landmarks.")
    if basis_size(features) < design.cells:
        return FeatureBasis(features, pooled)
    return CellBasis(design, pooled)
