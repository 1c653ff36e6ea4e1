"""What the solvers that work in a `Basis` share: h(x) is a sum of that basis's loadings."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import override

import numpy as np

from iprior_pymc.common.factorisations import triangle
from iprior_pymc.common.rows import chunks
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.solvers.base import (
    Moments,
    OwnWeight,
    Point,
    Weights,
)
from iprior_pymc.solvers.basis import Basis
from iprior_pymc.solvers.shifted import Resolvent, Shifted


class BasisResolvent(Resolvent[np.ndarray]):
    """A resolvent whose h(x) comes from the loadings of a `Basis`."""

    def __init__(self, basis: Basis, point: Point) -> None:
        self.basis, self.point, self._asked = basis, point, 0

    @override
    def rows(self, inputs: Inputs, blocks: np.ndarray | bool = True) -> np.ndarray:
        loadings = self.basis.kept_loadings(inputs, self.point.shape)
        return np.tensordot(self.point.coefficients * blocks, loadings, 1)

    @override
    def function(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return rows @ weights

    @cached_property
    def _inverse(self) -> np.ndarray:
        return self.solve(np.eye(self.basis.size))

    @cached_property
    def _root(self) -> np.ndarray:
        return triangle(np.vstack([self._inverse.real, self._inverse.imag]))

    def _repays(self, rows: np.ndarray, sizes: int) -> bool:
        """Say whether the rows so far, for every term, are over so many times the size."""
        self._asked += len(rows)
        return self._asked > sizes * self.basis.size

    @override
    def variance(self, rows: np.ndarray) -> np.ndarray:
        # A squared length, which rounding keeps positive.
        if self._repays(rows, 2):  # a real root of inv(V) then costs less than solving
            reduced = rows @ self._root.T
            return np.vecdot(reduced, reduced)
        solved = self.solve(rows.T)
        return (solved.real**2 + solved.imag**2).sum(axis=0)

    def _real_form(self, rows: np.ndarray) -> np.ndarray:
        """Give ``h' Re(R) h`` for each row h."""
        if self._repays(rows, 1):
            return np.vecdot(rows, rows @ np.ascontiguousarray(self._inverse.real))
        return np.vecdot(rows, self.solve(rows.T).real.T)

    @override
    def gain(self, inputs: Inputs, blocks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        diagonals = self.basis.kept_diagonals(inputs, self.point.shape, blocks)
        return self.point.coefficients[blocks] @ diagonals - self._real_form(rows)


class BasisSolver(Shifted):
    """A solver that builds the loadings of some rows once for all points of one shape."""

    _keeps_chunk = True

    def __init__(self, basis: Basis) -> None:
        width = basis.size * len(basis.design.blocks)
        super().__init__(basis.design, basis.targets, basis.outside, width)
        self.basis = basis

    @override
    def _chunks(self, inputs: Inputs, points: int = 1) -> list[slice]:
        # With many points each chunk repeats their factorisations, so chunks are larger.
        return list(chunks(len(inputs[0]), self._width // (10 if points > 1 else 1), least=1000))

    @override
    def moments_and_means(
        self,
        points: Sequence[Point],
        others: Sequence[Point],
        inputs: Inputs,
        blocks: np.ndarray | bool,
        terms: Sequence[np.ndarray],
    ) -> tuple[Moments, list[OwnWeight], np.ndarray]:
        if self.design.shaped:
            return super().moments_and_means(points, others, inputs, blocks, terms)
        effects = np.empty((len(self.design.blocks), len(others), self.size))
        with self.threads():
            for at, point in enumerate(others):
                weights = self.conditioned(point)[1][:, 0]
                effects[:, at] = np.outer(point.coefficients * blocks, weights)

        def means_at(chunk: Inputs) -> np.ndarray:
            return (effects @ self.basis.kept_loadings(chunk, points[0].shape).mT).sum(axis=0)

        # Chunks are short enough to stay in the processor's cache.
        parts = chunks(len(inputs[0]), 8 * max(self._width, 16), least=1000)
        return self._by_chunk(points, inputs, blocks, terms, parts, means_at)

    @override
    def functions(
        self,
        points: Sequence[Point],
        weights: Weights,
        inputs: Inputs,
        blocks: np.ndarray | bool = True,
    ) -> np.ndarray:
        if any((point.shape != points[0].shape).any() for point in points):
            return super().functions(points, weights, inputs, blocks)
        with self.threads():
            each = [weights(at, partial(self.factorise, point)) for at, point in enumerate(points)]
        widths, columns = [own.shape[1] for own in each], np.hstack(each)
        scales = np.repeat([point.coefficients * blocks for point in points], widths, axis=0).T
        values = np.empty((len(inputs[0]), columns.shape[1]))
        for rows in self._chunks(inputs):
            values[rows] = self.basis.values(take(inputs, rows), points[0].shape, scales, columns)
        return values
