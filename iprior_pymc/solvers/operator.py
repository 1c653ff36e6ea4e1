"""A `Space` at given parameters, and the way back from its loadings to gradients in those."""

from functools import cached_property

import numpy as np

from iprior_pymc.design.terms import Inputs
from iprior_pymc.solvers.factor import Factor
from iprior_pymc.solvers.loadings import Slope
from iprior_pymc.solvers.rows import Coefficients
from iprior_pymc.solvers.space import Cores, Space


class Operator:
    """The `loadings` of the training rows at some parameters, and gradients in those.

    Parameters
    ----------
    space : Space
    coefficients : ndarray
        The blocks'.
    shape : ndarray
        The kernels' shapes, and then the bars' log sds and partial correlations.
    intercept : float
        The sd that its weight gives the intercept.
    """

    def __init__(
        self, space: Space, coefficients: np.ndarray, shape: np.ndarray, intercept: float = 0.0
    ) -> None:
        self.space, self.coefficients, self.shape = space, coefficients, shape
        self.triangles, self._cores = space.triangles(shape), space.cored(shape)
        self.loadings = space.loadings(coefficients, self.triangles, intercept, self._cores)

    @cached_property
    def _core_slopes(self) -> list[Cores]:
        return [self.space.cored(self.shape, k) for k in self.space.design.shaped]

    def _in_coefficients(self, slope: Slope, cores: Cores) -> np.ndarray:
        space, (of_local, of_shared, _) = self.space, self.space.owners
        columns, gradient = space.columns, np.zeros(len(self.coefficients))
        if columns.plan.on_cells:
            gradient[space.own_blocks] = np.tensordot(cores.shared, slope.parts[1])
            return gradient
        if size := columns.local_iprior:
            in_sizes = np.einsum("gij,gij->i", slope.local[:, :size, :size], cores.local)
            gradient += in_sizes @ of_local
        in_sizes = np.zeros(len(of_shared))
        in_sizes[columns.iprior] = slope.parts[1] * (cores is self._cores)
        for k, own in zip(self._cores.shared, slope.parts[2:], strict=True):
            in_sizes[at := columns.shared[k].at] = 0
            in_sizes[at.start] = np.vdot(own, cores.shared[k]) if k in cores.shared else 0
        return gradient + in_sizes @ of_shared

    def in_triangles(self, slope: Slope) -> list[np.ndarray]:
        """Turn a gradient in the loadings into one in each bar's triangle."""
        space, size = self.space, self.space.columns.local_iprior
        factor, others = space.columns.plan.factor, iter(slope.bars)
        by_factor = {
            k: coding.T
            @ (slope.local[:, size:, size:].sum(axis=0) if k == factor else next(others))
            for k, coding in space.codings.items()
        }
        pairs = zip(space.design.bars, space.bar_effects, strict=True)
        return [by_factor[bar.factor][at, at] for bar, at in pairs]

    def pullback(self, slope: Slope) -> np.ndarray:
        """Turn a gradient in the loadings into one in the coefficients and then the shape."""
        space, design = self.space, self.space.design
        shapes = [self.coefficients @ self._in_coefficients(slope, e) for e in self._core_slopes]
        each = zip(
            design.bars, space.bar_shapes, self.triangles, self.in_triangles(slope), strict=True
        )
        bars = [bar.pullback(self.shape[at], triangle, own) for bar, at, triangle, own in each]
        return np.concatenate([self._in_coefficients(slope, self._cores), shapes, *bars])

    def own_weight(
        self, factor: Factor, scores: Coefficients, inputs: Inputs, blocks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the fields of an `OwnWeight` for some blocks, from the columns' `scores`."""
        space, coefficients = self.space, self.coefficients * blocks * self.space.design.is_iprior
        own, sizes = (
            space.rows(inputs, coefficients, self.shape, 0.0),
            space.kernel_sizes(coefficients),
        )
        information, fitted = map(own.rows.forms, factor.new_weight(own.loadings, sizes))
        score = own.rows.times(Coefficients(*map(np.multiply, sizes, scores)))
        return space.diagonal(inputs, coefficients, self.shape) - fitted, information, score
