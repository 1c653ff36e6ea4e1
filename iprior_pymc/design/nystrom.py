"""Nystrom features, for kernels whose exact features would be too many.

With landmarks L, ``K ~ K[:, L] inv(K[L, L]) K[L, :]``. An estimated Hurst index or lengthscale
keeps the interpolation weights of an *anchor* shape and moves only the kernel among the landmarks,
so the rows are visited once; at the anchor that is the Nystrom formula itself.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from operator import mul
from typing import override

import numpy as np
from scipy import linalg

from iprior_pymc.common.rows import chunks
from iprior_pymc.design.features import Cells, Exact, Features, FeatureSet, Product, exact_width
from iprior_pymc.design.terms import Design, Inputs, take
from iprior_pymc.design.variables import Labels, Smooth
from iprior_pymc.kernels import Array, namespace, squared_distances

MAX_RANK = 3200
_SPENT = 1e-11


def pivots(
    kernel_rows: Callable[[np.ndarray], np.ndarray],
    diagonal: np.ndarray,
    weights: np.ndarray,
    rank: int,
) -> np.ndarray:
    """Choose landmarks by randomly pivoted Cholesky, stopping early if nothing is left to explain.

    Each pivot is drawn in proportion to the variance still unexplained, which, unlike taking the
    largest, does not spend the landmarks on outliers. The seed is fixed and the candidates come
    sorted, so the choice depends on the data alone.
    """
    rng = np.random.default_rng(0)
    factor = np.empty((min(rank, len(diagonal)), len(diagonal)))
    residual, spent = diagonal.copy(), _SPENT * diagonal.max()
    chosen: list[int] = []
    while (done := len(chosen)) < len(factor):
        residual[residual < spent] = 0
        cumulative = np.cumsum(residual * weights)
        if cumulative[-1] == 0:
            break
        # Later pivots barely affect each other, so they are drawn in batches for BLAS's sake.
        uniforms = rng.random(min(1 + done // 16, len(factor) - done))
        batch = np.unique(np.searchsorted(cumulative, uniforms * cumulative[-1], side="right"))
        rows = kernel_rows(batch) - factor[:done, batch].T @ factor[:done]
        lower, order, count, _ = linalg.lapack.dpstrf(rows[:, batch], tol=spent / 2, lower=True)
        kept = order[:count] - 1
        rows = linalg.solve_triangular(lower[:count, :count], rows[kept], lower=True)
        factor[done : done + count] = rows
        residual -= (rows**2).sum(axis=0)
        residual[batch] = 0
        chosen += sorted(batch[kept])
    return np.array(chosen, dtype=np.intp)


def _pool(size: int, rank: int) -> np.ndarray:
    """Pick the candidates for landmarks at random: a stride could fall in step with a grid."""
    return np.sort(np.random.default_rng(0).choice(size, min(size, 2000 + 2 * rank), replace=False))


def _inverse_root(gram: np.ndarray) -> np.ndarray:
    values, vectors = linalg.eigh(gram, driver="evd")
    keep = values > _SPENT * values[-1] / 100
    return vectors[:, keep] / np.sqrt(values[keep])


class _Interpolated(Features):
    """Features that are kernel values at landmarks, times an inverse root of their Gram matrix."""

    approximate = True
    root: np.ndarray

    def __init__(self, design: Design, members: Sequence[int], anchor: np.ndarray) -> None:
        super().__init__(design)
        self.anchor, self.shaped = anchor, any(k in design.shaped for k in members)

    def _at_landmarks(self, inputs: Inputs) -> np.ndarray:
        raise NotImplementedError

    def _among_landmarks(self, shape: Array, slope_of: int | None) -> Array:
        raise NotImplementedError

    def right(self, cells: Cells) -> np.ndarray:
        return self.mix(self.unmixed(cells))

    def unmixed(self, cells: Cells) -> np.ndarray:
        return self._at_landmarks(take(self.design.inputs, cells))

    def mix(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.root

    def left(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        features = self._at_landmarks(inputs) @ self.root
        return features @ self.core(shape) if self.shaped else features

    def core(self, shape: Array, slope_of: int | None = None) -> Array | None:
        if not self.shaped:
            return None
        gram = self._among_landmarks(shape, slope_of)
        dot = namespace(gram).dot
        return dot(self.root.T, dot(gram, self.root))


class SmoothLandmarks(_Interpolated):
    """One fBm or squared exponential kernel through `rank` of its distinct inputs."""

    def __init__(self, design: Design, k: int, rank: int, anchor: np.ndarray) -> None:
        super().__init__(design, [k], anchor)
        self.k, self.variable = k, design.smooth(k)
        pool = _pool(len(self.variable.values), rank)
        points, shares = self.variable.values[pool], self.variable.shares[pool]

        # Pinning the function at the most central point makes fBm positive semi-definite.
        origin = int(np.argmin((points**2).sum(axis=1) * (1 + 1e-9 * np.arange(len(points)))))
        pinned = self._raw(points, points[[origin]])[:, 0]

        def kernel_rows(batch: np.ndarray) -> np.ndarray:
            return self._raw(points[batch], points) - pinned - pinned[batch, None] + pinned[origin]

        chosen = pivots(kernel_rows, 2 * (pinned[origin] - pinned), shares, rank - 1)
        self.landmarks = points[[origin, *chosen]]
        self._squared = squared_distances(self.landmarks, self.landmarks)

        # Only contrasts among landmarks count, since centring removes the constant.
        contrasts = linalg.helmert(len(self.landmarks)).T
        gram = contrasts.T @ self._among_landmarks(anchor, None) @ contrasts
        self.root = contrasts @ _inverse_root(gram)
        self.width = self.root.shape[1]
        values, shares = self.variable.values, self.variable.shares
        self._mean = sum(
            shares[rows] @ self._raw(values[rows], self.landmarks)
            for rows in chunks(len(values), 8 * len(self.landmarks))
        )

    def _raw(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.variable.raw(squared_distances(a, b), self.design.shape_of(self.k, self.anchor))

    def _at_landmarks(self, inputs: Inputs) -> np.ndarray:
        return self._raw(inputs[self.k], self.landmarks) - self._mean

    def diagonal(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        """Give the kernel between each input and itself, with what the landmarks leave out."""
        own = self.design.shape_of(self.k, shape)
        squared = squared_distances(inputs[self.k], self.landmarks)
        anchored = self.variable.raw(squared, self.design.shape_of(self.k, self.anchor))
        features = (anchored - self._mean) @ self.root
        kept = np.vecdot(features, features @ self.core(shape) if self.shaped else features)
        # The variance of f(x) less its interpolant, which `weights` makes of the landmarks.
        first = self._raw(self.landmarks[:1], self.landmarks)
        weights = (anchored - first) @ self.root @ self.root.T
        weights[:, 0] += 1
        towards = self.variable.raw(squared, own) if self.shaped else anchored
        excess = weights @ self._among_landmarks(shape, None) - 2 * towards
        return kept + (self.variable.raw(np.zeros(1), own) + np.vecdot(weights, excess)).clip(0)

    def _among_landmarks(self, shape: Array, slope_of: int | None) -> Array:
        return self.variable.raw(
            self._squared, self.design.shape_of(self.k, shape), slope_of == self.k
        )


class ProductLandmarks(_Interpolated):
    """A product of kernels through `rank` of the cells."""

    def __init__(
        self,
        design: Design,
        members: Sequence[int],
        parts: Sequence[Features],
        rank: int,
        anchor: np.ndarray,
    ) -> None:
        super().__init__(design, members, anchor)
        self.parts = parts
        pool = _pool(design.cells, rank)
        lefts = [part.left(take(design.inputs, pool), anchor) for part in parts]
        pairs = list(zip(lefts, (part.right(pool) for part in parts), strict=True))
        chosen = pivots(
            lambda batch: reduce(mul, (left[batch] @ right.T for left, right in pairs)),
            reduce(mul, ((left * right).sum(axis=1) for left, right in pairs)),
            np.ones(len(pool)),
            rank,
        )
        self._rights = [right[chosen] for _, right in pairs]
        self.root = _inverse_root(self._among_landmarks(anchor, None))
        self.width = self.root.shape[1]

    def _at_landmarks(self, inputs: Inputs) -> np.ndarray:
        pairs = zip(self.parts, self._rights, strict=True)
        return reduce(mul, (part.left(inputs, self.anchor) @ right.T for part, right in pairs))

    def _among_landmarks(self, shape: Array, slope_of: int | None) -> Array:
        grams = []
        for part, right in zip(self.parts, self._rights, strict=True):
            core = part.core(shape, slope_of)
            dot = namespace(core).dot
            grams.append(dot(right if core is None else dot(right, core), right.T))
        return reduce(mul, grams)


class NystromSet(FeatureSet):
    """Features with at most `rank` landmarks for each smooth kernel and each large product.

    Parameters
    ----------
    design : Design
    rank : int
    anchor : ndarray, optional
        The shape at which landmarks are chosen; by default the design's reference shape.
    """

    def __init__(self, design: Design, rank: int, anchor: np.ndarray | None = None) -> None:
        super().__init__(design)
        self.rank = rank
        self.anchor = design.reference_shape if anchor is None else anchor

    def describe(self) -> str:
        """Name the approximation."""
        return f"Nystrom with {self.rank:,} landmarks"

    def limit(self) -> str:
        """Name its size."""
        return f"{self.rank:,} Nystrom landmarks"

    @override
    def width(self, members: tuple[int, ...]) -> int:
        if len(members) == 1 and isinstance(
            self.design.variables[members[0]], Labels
        ):  # each level counts
            return exact_width(self.design, members)
        return min(exact_width(self.design, members), self.rank)

    @override
    def _diagonal(self, k: int, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        own = self[(k,)] if isinstance(self.design.variables[k], Smooth) else None
        if isinstance(own, SmoothLandmarks):
            return own.diagonal(inputs, shape)
        return super()._diagonal(k, inputs, shape)

    def _build(self, members: tuple[int, ...]) -> Features:
        if self.width(members) == exact_width(self.design, members):
            return super()._build(members)
        is_smooth = {k: isinstance(self.design.variables[k], Smooth) for k in members}
        if len(members) == 1 and is_smooth[members[0]]:
            return SmoothLandmarks(self.design, members[0], self.rank, self.anchor)
        parts = [self[(k,)] if is_smooth[k] else Exact(self.design, k) for k in members]
        if prod(part.width for part in parts) <= self.rank:
            return Product(self.design, parts)
        return ProductLandmarks(self.design, members, parts, self.rank, self.anchor)
