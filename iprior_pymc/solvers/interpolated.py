"""The likelihood of one estimated shape, interpolated between shapes at which it is spectral.

Each node of a grid in the shape is diagonalised once, when first needed. After that a likelihood
costs O(size): its terms at the eight nearest nodes, and the polynomial through them. Eigenvalues
themselves are never interpolated, since they cross. Every evaluation checks its own error, and
moves to a finer grid, or at last to the exact solver, if that is too large.
"""

from functools import cache
from typing import override

import numpy as np

from iprior_pymc.common.factorisations import triangle
from iprior_pymc.common.lagrange import stencil
from iprior_pymc.solvers.base import Point, Terms
from iprior_pymc.solvers.dense import Dense
from iprior_pymc.solvers.shifted import Resolvent, Shifted

_REACH = 7.0  # from the reference shape; the default priors have next to no mass beyond it
TOLERANCE = 4e-3  # for the estimated error of the log-likelihood; the true one can reach 0.01
_NODES = 8
# Sixth differences bound what the outer two nodes add, which stands for the error.
_OUTER_TERMS = np.diff(np.eye(_NODES), 6, axis=0) * 5 / 2048
_HALVINGS = 3


class Interpolated(Shifted):
    """A quicker `evaluate` for an `exact` solver with one shape, whose blocks always commute."""

    def __init__(self, exact: Dense) -> None:
        super().__init__(exact.design, exact.targets, exact.outside, exact._width)
        self.exact, self.name, self.operations = exact, exact.name, exact.operations
        self.norms = exact.norms
        variable = self.design.smooth(self.design.shaped[0])
        self.kind, self.log_radius = variable.kernel.shape, np.log(variable.radius)
        self.rows = self.design.counts.sum()
        self._node, self._table = cache(self._diagonalise), cache(self._gather)

    @staticmethod
    def suits(solver: Dense) -> bool:
        """Say whether a solver has one shape, and is spectral at an arbitrary value of it."""
        shape = solver.design.reference_shape - 0.1
        return len(shape) == 1 and solver.frozen(shape).spectrum is not None

    @override
    def value(self, point: Point) -> tuple[float, float]:
        return (self._on_grid(point) or self.exact.value(point))[:2]

    @override
    def factorise(self, point: Point) -> Resolvent:
        return self.exact.factorise(point)

    def _diagonalise(self, position: float) -> np.ndarray | None:
        """Stack the blocks' eigenvalues on the two targets, with the part outside as null axes."""
        shape = self.kind.at(position, self.log_radius)
        solver = self.exact.frozen(np.array([shape]))
        if solver.spectrum is None:
            return None
        targets = np.vstack([solver.targets, triangle(solver.outside)]).T
        padding = targets.shape[1] - solver.size
        return np.vstack([np.pad(solver.spectrum, ((0, 0), (0, padding))), targets])

    def _gather(self, spacing: float, places: range) -> np.ndarray | None:
        nodes = [each for k in places if (each := self._node(spacing * k)) is not None]
        if len(nodes) < _NODES:
            return None
        size = max(each.shape[1] for each in nodes)
        return np.stack([np.pad(each, ((0, 0), (0, size - each.shape[1]))) for each in nodes], 1)

    @override
    def evaluate(self, point: Point) -> Terms:
        return self._on_grid(point) or self.exact.evaluate(point)

    def _on_grid(self, point: Point) -> Terms | None:
        position, slope = self.kind.position(point.shape[0], self.log_radius)
        for halvings in range(_HALVINGS + 1 if abs(position) < _REACH else 0):
            spacing = self.kind.spacing / 2**halvings
            places, weights, slopes = stencil(position, spacing, _NODES)
            if (table := self._table(spacing, places)) is None:
                break
            if terms := self._interpolate(point, table, weights, slope * slopes):
                return terms
        return None

    def _interpolate(
        self, point: Point, table: np.ndarray, weights: np.ndarray, slopes: np.ndarray
    ) -> Terms | None:
        """Combine the terms at a `table`'s nodes, unless the error is too large."""
        spectrum, ones = table[:-2].reshape(len(table) - 2, -1), table[-1]
        a = point.coefficients.dot(spectrum).reshape(ones.shape)
        v, r = 1 + a * a, table[-2] - point.intercept * ones
        g = r / v
        log_dets, quadratics = np.log(v).sum(axis=1), np.vecdot(r, g)
        quadratic = float(weights.dot(quadratics))
        # Wherever the posterior has mass, psi is near rows / quadratic.
        error = abs(_OUTER_TERMS.dot(log_dets + self.rows / abs(quadratic) * quadratics)).sum() / 2
        if not error < TOLERANCE:
            return None
        a *= 2 * weights[:, None]
        gradients = np.zeros((2, len(spectrum) + 2))
        gradients[0, :-2] = spectrum.dot((a / v).ravel())
        gradients[1, :-2] = -spectrum.dot((a * g * g).ravel())
        gradients[:, -2] = slopes.dot(log_dets), slopes.dot(quadratics)
        gradients[1, -1] = -2 * weights.dot(np.vecdot(g, ones))
        return Terms(weights.dot(log_dets), quadratic, *gradients)
