"""What the solvers that work in a `Basis` share: h(x) is a sum of that basis's loadings."""

from collections.abc import Sequence
from typing import override

import numpy as np

from iprior_pymc.basis import Basis
from iprior_pymc.design import Inputs, take
from iprior_pymc.rows import chunks
from iprior_pymc.solvers.base import Point, Resolvent, Solver


class BasisResolvent(Resolvent):
    """A resolvent whose h(x) comes from the loadings of a `Basis`."""

    def __init__(self, basis: Basis, point: Point) -> None:
        self.basis, self.point = basis, point

    def _rows(self, inputs: Inputs) -> np.ndarray:
        return np.tensordot(
            self.point.coefficients, self.basis.kept_loadings(inputs, self.point.shape), 1
        )

    def _form(self, rows: np.ndarray) -> np.ndarray:
        """Give ``h' inv(V) h`` for each row h, as a squared length that rounding keeps positive."""
        if len(rows) > 2 * rows.shape[1]:  # a real root of inv(V) then costs less than solving
            inverse = self.solve(np.eye(rows.shape[1]))
            reduced = rows @ np.linalg.qr(np.vstack([inverse.real, inverse.imag]), mode="r").T
            return np.vecdot(reduced, reduced)
        solved = self.solve(rows.T)
        return (solved.real**2 + solved.imag**2).sum(axis=0)

    @override
    def function(self, weights: np.ndarray, inputs: Inputs) -> np.ndarray:
        return self._rows(inputs) @ weights

    @override
    def moments(self, weights: np.ndarray, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        rows = self._rows(inputs)
        return rows @ weights[:, 0], self._form(rows)


class BasisSolver(Solver):
    """A solver that builds the loadings of some rows once for all points of one shape."""

    def __init__(self, basis: Basis) -> None:
        width = basis.size * len(basis.design.blocks)
        super().__init__(basis.design, basis.targets, basis.outside, width)
        self.basis = basis

    @override
    def _chunks(self, inputs: Inputs, points: int = 1) -> list[slice]:
        # With many points each chunk repeats their factorisations, so chunks are larger.
        return list(chunks(len(inputs[0]), self._width // (10 if points > 1 else 1), least=1000))

    @override
    def predict(
        self, points: Sequence[Point], inputs: Inputs, blocks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(points) == 1 or len(parts := self._chunks(inputs, len(points))) < 2:
            return super().predict(points, inputs, blocks)
        each = (Solver.predict(self, points, take(inputs, rows), blocks) for rows in parts)
        means, variances = zip(*each, strict=True)
        return np.hstack(means), np.hstack(variances)

    @override
    def draw(
        self,
        points: Sequence[Point],
        sigmas: np.ndarray,
        inputs: Inputs,
        rng: np.random.Generator,
        prior: bool = False,
    ) -> np.ndarray:
        if any((point.shape != points[0].shape).any() for point in points):
            return super().draw(points, sigmas, inputs, rng, prior)
        if prior:
            weights = sigmas * rng.standard_normal((self.size, len(points)))
        else:
            with self.threads():
                pairs = zip(points, sigmas, strict=True)
                drawn = [self._draw_weights(self.resolvent(p), p, s, rng) for p, s in pairs]
            weights = np.hstack(drawn)
        scales = np.array([point.coefficients for point in points]).T
        draws = np.zeros((len(points), len(inputs[0])))
        for rows in self._chunks(inputs):
            loadings = self.basis.loadings(take(inputs, rows), points[0].shape)
            for scale, loading in zip(scales, loadings, strict=True):
                draws[:, rows] += (scale * weights).T @ loading.T
        return draws
