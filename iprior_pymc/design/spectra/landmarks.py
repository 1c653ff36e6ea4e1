"""The eigenvectors of any smooth kernel, by Nystrom's formula.

With landmarks L, ``K ~ K[:, L] inv(K[L, L]) K[L, :]``. An estimated Hurst index or lengthscale
keeps the interpolation weights of an *anchor* shape and moves only the kernel among the landmarks,
so the rows are visited once; at the anchor that is the Nystrom formula itself.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import override

import numpy as np
from scipy import linalg

from iprior_pymc.common.factorisations import inverse_root, weighted_gram
from iprior_pymc.common.rows import chunks
from iprior_pymc.design.spectra.base import Spectrum, spaced
from iprior_pymc.design.terms import Design
from iprior_pymc.kernels import Array, namespace

_SPENT = 1e-11
_COSTLY_MEAN, _MEAN_NODES = 40_000, 10  # kernel values, and nodes for an error of about 1e-8
_ROUGH_SHARE = 1e-7  # well above rounding error, yet too little to bend the function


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


def pool(size: int, rank: int) -> np.ndarray:
    """Pick the candidates for landmarks at random: a stride could fall in step with a grid."""
    return np.sort(np.random.default_rng(0).choice(size, min(size, 2000 + 2 * rank), replace=False))


class Landmarks(Spectrum):
    """A kernel through `count` of its distinct inputs, as Nystrom's formula has it.

    Its features are in no order, so all of them are to be used.

    Attributes
    ----------
    landmarks : ndarray
    root : ndarray
        What takes the centred kernel at the landmarks to every feature.
    """

    def __init__(self, design: Design, k: int, count: int, anchor: np.ndarray) -> None:
        super().__init__(design, k, count)
        self._anchor = design.shape_of(k, anchor)
        self.landmarks, self._means = self._choose(), dict[float, np.ndarray]()
        self._squared = self.variable.squared_between(self.landmarks, self.landmarks)
        # Only contrasts among landmarks count, since centring removes the constant.
        gram = self._anchored(self._squared)
        gram -= gram.mean(axis=0)
        self.root = inverse_root(gram - gram.mean(axis=1, keepdims=True))
        self.root -= self.root.mean(axis=0)
        values, shares = self.variable.values, self.variable.shares
        self._mean = sum(
            shares[rows] @ self._between(values[rows], self.landmarks)
            for rows in chunks(len(values), 40 * len(self.landmarks))
        )

    def _choose(self) -> np.ndarray:
        chosen = pool(len(self.variable.values), self.count)
        points, shares = self.variable.values[chosen], self.variable.shares[chosen]
        # Pinning the function at the most central point makes fBm positive semi-definite.
        origin = int(np.argmin((points**2).sum(axis=1) * (1 + 1e-9 * np.arange(len(points)))))
        pinned = self._between(points, points[[origin]])[:, 0]

        def kernel_rows(batch: np.ndarray) -> np.ndarray:
            rows = self._between(points[batch], points)
            return rows - pinned - pinned[batch, None] + pinned[origin]

        others = pivots(kernel_rows, 2 * (pinned[origin] - pinned), shares, self.count - 1)
        return points[[origin, *others]]

    def _anchored(self, squared: np.ndarray) -> np.ndarray:
        """Evaluate the kernel that interpolates between the landmarks."""
        return self.variable.raw(squared, self._anchor)

    def _between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._anchored(self.variable.squared_between(a, b))

    @override
    def table(self, rank: int) -> np.ndarray:
        return self.root

    @override
    def weights(self, inputs: np.ndarray) -> np.ndarray:
        weights = self._between(inputs, self.landmarks)
        return np.subtract(weights, self._mean, out=weights)

    @cached_property
    def at_cells(self) -> None:
        """None, since every landmark has a weight."""

    @override
    def core(self, table: np.ndarray, shape: Array, slope_of: int | None) -> Array:
        own = self.design.shape_of(self.k, shape)
        gram = self.variable.raw(self._squared, own, slope_of == self.k)
        dot = namespace(gram).dot
        return dot(table.T, dot(gram, table))

    @cached_property
    def _shares(self) -> np.ndarray:
        """The weights of the landmarks whose sum interpolates the mean over the training rows."""
        shares = (self._mean - self._anchored(self._squared[0])) @ self.root @ self.root.T
        shares[0] += 1
        return shares

    def _kernels(self, inputs: np.ndarray, shape: np.ndarray) -> tuple[Array, ...]:
        """Give the kernel from inputs to the landmarks, its mean over the rows, and its peak."""
        own, squared = self.design.shape_of(self.k, shape), self.variable.squared_between
        raw = partial(self.variable.raw, shape=own)
        mean = self._mean if own is None else self._mean_at(own)
        return raw(squared(inputs, self.landmarks)), mean, raw(np.zeros(1))

    def _mean_at(self, shape: float) -> np.ndarray:
        """Interpolate among many landmarks, since every draw has a shape of its own."""
        nodes = self.nodes_around(shape, _MEAN_NODES) if self._squared.size > _COSTLY_MEAN else []
        if not nodes:
            return self._shares @ self.variable.raw(self._squared, shape)
        for node in {node for node, *_ in nodes} - self._means.keys():
            self._means[node] = self._shares @ self.variable.raw(self._squared, node)
        return np.sum([weight * self._means[node] for node, weight, _ in nodes], axis=0)

    def centred(self, inputs: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """Give `weights` for the kernel of any shape."""
        towards, mean, _ = self._kernels(inputs, shape)
        return towards - mean

    @override
    def diagonal(self, inputs: np.ndarray, shape: np.ndarray) -> np.ndarray:
        towards, mean, peak = self._kernels(inputs, shape)
        return peak + (mean - 2 * towards) @ self._shares


class Principal(Landmarks):
    """The same, turned to the features' principal axes over the rows.

    For an estimated shape, the anchor's kernel has a little of a rougher one added. So the axes
    also serve the shapes that a search or a sampler may go on to.
    """

    def __init__(self, design: Design, k: int, count: int, anchor: np.ndarray) -> None:
        variable, own = design.smooth(k), design.shape_of(k, anchor)
        self._rough: tuple[float, float] | None = None
        if own is not None:
            kind, log_radius = variable.kernel.shape, np.log(variable.radius)
            rough = kind.at(min(kind.position(own, log_radius)[0], 0) - 1, log_radius)
            self._rough = _ROUGH_SHARE * variable.spread(own) / variable.spread(rough), rough
        super().__init__(design, k, count, anchor)
        chosen = pool(len(variable.values), count)
        shares = variable.shares[chosen] / variable.shares[chosen].sum()
        gram = np.zeros((self.root.shape[1],) * 2, order="F")
        for rows in chunks(len(chosen), count, least=1000):
            features = self.weights(variable.values[chosen[rows]]) @ self.root
            gram += weighted_gram(features, shares[rows]).T
        values, axes = linalg.eigh(gram, driver="evd", overwrite_a=True)
        self.eigenvalues, self._axes = values[::-1].clip(0), axes[:, ::-1]

    @override
    def _choose(self) -> np.ndarray:
        values = self.variable.values
        if len(values) <= self.count:
            return values
        if values.shape[1] == 1:
            return spaced(values[:, 0], self.variable.shares, self.count)[:, None]
        return super()._choose()

    @override
    def _anchored(self, squared: np.ndarray) -> np.ndarray:
        values = super()._anchored(squared)
        if self._rough:
            values += self._rough[0] * self.variable.raw(squared, self._rough[1])
        return values

    @override
    def table(self, rank: int) -> np.ndarray:
        return self.root @ np.ascontiguousarray(self._axes[:, :rank])

    @override
    def sizes(self, shape: np.ndarray) -> np.ndarray:
        spread, own = self.variable.spread, self.design.shape_of(self.k, shape)
        return self.eigenvalues * (spread(own) / spread(self._anchor))
