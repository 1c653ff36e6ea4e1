"""The spectral solver: one block, or blocks that commute, make V diagonal after one ``eigh``."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import override

import numpy as np

from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.solvers.base import Moments, OwnWeight, Point, Terms
from iprior_pymc.solvers.basis import Basis
from iprior_pymc.solvers.in_basis import BasisResolvent, BasisSolver
from iprior_pymc.solvers.shifted import Resolvent


def diagonal_terms(
    coefficients: np.ndarray,
    intercept: float,
    spectrum: np.ndarray,
    targets: np.ndarray,
    outside: np.ndarray,
    length: int,
) -> tuple[float, float, np.ndarray, np.ndarray]:
    """Compute the fields of `Terms`, with gradients of this `length`. Numba can compile it."""
    a = coefficients @ spectrum
    v = 1 + a * a
    ones, rest_of_ones = targets[1], outside[1]
    r, rest = targets[0] - intercept * ones, outside[0] - intercept * rest_of_ones
    g = r / v
    in_intercept = np.zeros(length - len(spectrum))
    log_det_gradient = np.concatenate((spectrum @ (2 * a / v), in_intercept))
    in_intercept[-1] = -2 * (g @ ones + rest @ rest_of_ones)
    quadratic_gradient = np.concatenate((spectrum @ (-2 * a * g * g), in_intercept))
    return np.log(v).sum(), r @ g + rest @ rest, log_det_gradient, quadratic_gradient


class Spectral(BasisSolver):
    """Each likelihood costs O(size), in a basis that is diagonal at `shape`."""

    spectrum: np.ndarray

    def __init__(self, basis: Basis, shape: np.ndarray) -> None:
        assert basis.eigenvalues is not None
        super().__init__(basis)
        self.shape = shape
        self.spectrum = np.ascontiguousarray(basis.eigenvalues)
        self.name = "spectral" if basis.name == "dense" else f"spectral, low rank ({self.size:,})"
        self.operations = 20.0 * self._width

    @override
    def evaluate(self, point: Point) -> Terms:
        length = len(self.spectrum) + len(self.shape) + 1
        arrays = self.spectrum, self.targets.T, self.outside.T
        if np.isnan(point.intercept):
            damped = self.targets[:, 1] / (1 + (point.coefficients @ self.spectrum) ** 2)
            cross, precision = damped @ self.targets + self.outside[:, 1] @ self.outside
            point = point._replace(intercept=cross / precision)
        return Terms(*diagonal_terms(point.coefficients, point.intercept, *arrays, length))

    @override
    def value(self, point: Point) -> tuple[float, float]:
        return self.evaluate(point)[:2]

    @override
    def factorise(self, point: Point) -> Resolvent:
        return _Diagonal(self, point)

    @override
    def moments(
        self,
        points: Sequence[Point],
        inputs: Inputs,
        blocks: np.ndarray | bool = True,
        terms: Sequence[np.ndarray] = (),
    ) -> tuple[Moments, list[OwnWeight]]:
        if len(points) <= len(self.spectrum):
            return super().moments(points, inputs, blocks, terms)
        # The loadings are the same at every point, so matrix products serve all points at once.
        scales = np.array([point.coefficients for point in points]).T[:, :, None]
        a = scales[:, :, 0].T @ self.spectrum
        damping = 1 / (1 + a * a)
        real, damped = a * damping, damping * np.hstack([*map(self.residual, points)]).T
        shown = np.ones(len(scales), dtype=bool) & blocks

        def linear(mask: np.ndarray, weights: np.ndarray) -> np.ndarray | int:
            return sum((scales[b] * weights) @ loadings[b].T for b in np.flatnonzero(mask))

        def form(mask: np.ndarray, weights: np.ndarray) -> np.ndarray | int:
            return sum(
                ((1 + (b != c)) * scales[b] * scales[c] * weights) @ (loadings[b] * loadings[c]).T
                for b, c in combinations_with_replacement(np.flatnonzero(mask), 2)
            )

        found = np.zeros((1 + len(terms), 3, len(points), len(inputs[0])))
        for rows in self._chunks(inputs):
            chunk = take(inputs, rows)
            loadings, (whole, *others) = self.basis.loadings(chunk, self.shape), found[..., rows]
            whole[0], whole[2] = linear(shown, a * damped), linear(shown, real * self.targets[:, 1])
            whole[1] = np.maximum(form(shown, damping), 0)
            for each, own in zip(others, terms, strict=True):
                diagonal = scales[own, :, 0].T @ self.basis.kept_diagonals(chunk, self.shape, own)
                each[0] = diagonal - form(own, real)
                each[1] = whole[1] if (own == shown).all() else form(own, damping)
                each[2] = linear(own, damped)
        return Moments(*found[0]), [OwnWeight(*own) for own in found[1:]]


class _Diagonal(BasisResolvent):
    def __init__(self, solver: Spectral, point: Point) -> None:
        super().__init__(solver.basis, point._replace(shape=solver.shape))
        self.spectrum = solver.spectrum
        self.diagonal = 1 / (point.coefficients @ self.spectrum + 1j)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self.diagonal[:, None] * vectors

    def variance(self, rows: np.ndarray) -> np.ndarray:
        return (rows * rows) @ -self.diagonal.imag

    def _real_form(self, rows: np.ndarray) -> np.ndarray:
        return (rows * rows) @ self.diagonal.real

    def traces(self) -> np.ndarray:
        return (self.spectrum * -self.diagonal.imag) @ self.spectrum.T

    def images(self, vector: np.ndarray) -> np.ndarray:
        return self.spectrum * vector
