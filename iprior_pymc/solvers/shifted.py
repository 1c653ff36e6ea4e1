"""What the accelerations for a plain I-prior share.

With whitened rows and ``A = psi * H``, ``V = A A + I = (A + iI)(A - iI)``. So everything follows
from the resolvent ``R = inv(A + iI)``, and A is never squared:

    log det V = 2 log |det(A + iI)|        inv(V) = -Im R = R^H R        A inv(V) = Re R

Each solver works in coordinates of its own, `size` of them, that span the range of A.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import override

import numpy as np

from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.solvers.base import Conditioned, Expectations, Point, Solver, Terms


class Resolvent[Rows](Conditioned[Rows]):
    """R at one point. Here h(x) is the row that a point x would add to A.

    Attributes
    ----------
    log_det : float
        That of V, for solvers that do not override `Solver.value`.
    """

    log_det: float

    @abstractmethod
    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply the columns of a matrix by R."""

    @abstractmethod
    def variance(self, rows: Rows) -> np.ndarray:
        """Give ``h(x)' inv(V) h(x)``."""

    @abstractmethod
    def gain(self, inputs: Inputs, blocks: np.ndarray, rows: Rows) -> np.ndarray:
        """Give ``k(x, x) - h(x)' Re(R) h(x)``, where k and the `rows` are of these `blocks`."""

    @abstractmethod
    def traces(self) -> np.ndarray:
        """Give ``trace(M_a M_b inv(V))`` for each pair of blocks, made symmetric."""

    @abstractmethod
    def images(self, vector: np.ndarray) -> np.ndarray:
        """Give ``M_b @ vector`` for each block."""

    @override
    def deviations(self, normals: np.ndarray) -> np.ndarray:
        # With standard normal real and imaginary parts of z, Re(R z) has covariance inv(V).
        real, imaginary = np.split(normals, 2)
        return self.solve(real + 1j * imaginary).real

    @override
    def moments(
        self,
        weights: np.ndarray,
        inputs: Inputs,
        blocks: np.ndarray | bool,
        terms: Sequence[np.ndarray],
    ) -> list[tuple[np.ndarray, ...]]:
        rows = self.rows(inputs, blocks)
        mean, of_ones, score = self.function(weights, rows).T
        variance = np.maximum(self.variance(rows), 0)
        found: list[tuple[np.ndarray, ...]] = [(mean, variance, of_ones)]
        for own in terms:
            if (own == blocks).all():
                own_rows, known = rows, (variance, score)
            else:
                own_rows = self.rows(inputs, own)
                known = self.variance(own_rows), self.function(weights, own_rows)[:, 2]
            found.append((self.gain(inputs, own, own_rows), *known))
        return found


class Shifted(Solver):
    """A solver that works through R.

    Attributes
    ----------
    targets : ndarray of shape (size, 2)
        The centred response and the constant, in the solver's coordinates.
    outside : ndarray of shape (any, 2)
        A root of the cross-products of their remaining parts.
    """

    def __init__(
        self, design: Design, targets: np.ndarray, outside: np.ndarray, width: int
    ) -> None:
        super().__init__(design, len(targets), width)
        self.targets, self.outside = np.asfortranarray(targets), np.asfortranarray(outside)
        self.normals = 2 * self.size

    @abstractmethod
    @override
    def factorise(self, point: Point) -> Resolvent: ...

    @override
    def value(self, point: Point) -> tuple[float, float]:
        resolvent = self.factorise(point)
        point, solved = self.solved(point, resolvent.solve)
        return resolvent.log_det, self._quadratic(point, solved)[0]

    def solved(
        self, point: Point, solve: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[Point, np.ndarray]:
        """Give the point with any `PROFILED` intercept filled in, and ``R r`` by `solve`."""
        if not np.isnan(point.intercept):
            return point, solve(self.residual(point))[:, 0]
        both = solve(self.targets)
        intercept = self._least_squares(both)[0]
        return point._replace(intercept=intercept), both[:, 0] - intercept * both[:, 1]

    def _least_squares(self, both: np.ndarray) -> tuple[float, float]:
        cross, precision = (both[:, 1].conj() @ both).real + self.outside[:, 1] @ self.outside
        return cross / precision, precision

    @override
    def intercept(self, point: Point) -> tuple[float, float]:
        return self._least_squares(self.factorise(point).solve(self.targets))

    @cached_property
    @override
    def norms(self) -> np.ndarray:
        origin = Point(np.zeros(len(self.design.blocks)), self.design.reference_shape, 0.0)
        return np.sqrt(np.abs(np.diag(self.factorise(origin).traces())))

    @property
    @override
    def least_residual(self) -> float:
        y, ones = self.outside.T
        return float(np.linalg.norm(y - ones * (ones @ y) / max(ones @ ones, np.finfo(float).tiny)))

    def residual(self, point: Point) -> np.ndarray:
        """Give r, the response less the intercept, as a column."""
        return self.targets[:, :1] - point.intercept * self.targets[:, 1:]

    def _quadratic(self, point: Point, solved: np.ndarray) -> tuple[float, float]:
        """Give ``r' inv(V) r`` and its slope in the intercept, from the vector ``R r``."""
        rest = self.outside[:, 0] - point.intercept * self.outside[:, 1]
        slope = 2 * (np.einsum("i,i", self.targets[:, 1], solved.imag) - rest @ self.outside[:, 1])
        return np.vdot(solved, solved).real + rest @ rest, slope

    def _terms(
        self,
        point: Point,
        solved: np.ndarray,
        log_det: float,
        traces: np.ndarray,
        forms: np.ndarray,
    ) -> Terms:
        """Assemble `Terms` from ``trace(R D)`` and ``(R r)' D (R r)`` for derivatives D of A."""
        quadratic, slope = self._quadratic(point, solved)
        gradients = np.zeros((2, len(traces) + 1))
        gradients[0, :-1], gradients[1, :-1], gradients[1, -1] = 2 * traces.real, forms.imag, slope
        return Terms(log_det, quadratic, *gradients)

    @override
    def conditioned(self, point: Point) -> tuple[Resolvent, np.ndarray]:
        resolvent = self.factorise(point)
        solved, ones = resolvent.solve(np.hstack([self.residual(point), self.targets[:, 1:]])).T
        return resolvent, np.array([solved.real, ones.real, -solved.imag]).T

    @override
    def expectations(self, point: Point, psi: float, rows: int) -> Expectations:
        resolvent, residual = self.factorise(point), self.residual(point)[:, 0]
        w = psi * resolvent.solve(residual[:, None])[:, 0].real
        images, traces = resolvent.images(w), resolvent.traces()
        rest = self.outside @ [1, -point.intercept]
        return Expectations(
            images @ residual,
            psi * traces + images @ images.T,
            lambda c: np.sum((residual - c @ images) ** 2) + rest @ rest + psi * c @ traces @ c,
            psi * (rows - point.coefficients @ traces @ point.coefficients) + w @ w,
        )
