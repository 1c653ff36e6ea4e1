"""The interface of a solver.

With whitened rows and ``A = psi * H``, the covariance of y is ``sigma**2 * V``, where
``V = A A + I = (A + iI)(A - iI)``. So everything follows from the resolvent ``R = inv(A + iI)``,
and A is never squared:

    log det V = 2 log |det(A + iI)|        inv(V) = -Im R = R^H R        A inv(V) = Re R

A solver works in coordinates of its own, `size` of them, that span the range of A.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from iprior_pymc.design import Design, Inputs, take
from iprior_pymc.rows import chunks
from iprior_pymc.threads import one_blas_thread

_THREADED_COST = 0.1  # cheaper factorisations run faster on one BLAS thread


class Point(NamedTuple):
    """The coefficients of A's blocks, the shape, and the intercept less the response's centre."""

    coefficients: np.ndarray
    shape: np.ndarray
    intercept: float


class Terms(NamedTuple):
    """``log det V`` and ``r' inv(V) r``, with gradients in the fields of a `Point`, end to end."""

    log_det: float
    quadratic: float
    log_det_gradient: np.ndarray
    quadratic_gradient: np.ndarray


class Resolvent(ABC):
    """R at one point. Below, h(x) is the row that a point x would add to A.

    Attributes
    ----------
    log_det : float
        That of V, for solvers that do not override `Solver.value`.
    """

    point: Point
    log_det: float

    def show_only(self, blocks: np.ndarray) -> None:
        """Build h(x) from the marked blocks alone. R stays as it is."""
        self.point = self.point._replace(coefficients=self.point.coefficients * blocks)

    @abstractmethod
    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply the columns of a matrix by R."""

    @abstractmethod
    def function(self, weights: np.ndarray, inputs: Inputs) -> np.ndarray:
        """Give ``h(x) @ weights`` for each row of `inputs` and each column of `weights`."""

    @abstractmethod
    def moments(self, weights: np.ndarray, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Give `function` for one column of weights, and ``h(x)' inv(V) h(x)``."""

    @abstractmethod
    def traces(self) -> np.ndarray:
        """Give ``trace(M_a M_b inv(V))`` for each pair of blocks, made symmetric."""

    @abstractmethod
    def images(self, vector: np.ndarray) -> np.ndarray:
        """Give ``M_b @ vector`` for each block."""


class Solver(ABC):
    """The Gaussian linear algebra of one design.

    Attributes
    ----------
    name : str
    size : int
    cost : float
        A rough time for `evaluate`, in seconds. It comes from the sizes alone, so that searches
        that plan by it give the same answer on every machine.
    targets : ndarray of shape (size, 2)
        The centred response and the constant, in the solver's coordinates.
    outside : ndarray of shape (any, 2)
        A root of the cross-products of their remaining parts.
    spectrum : ndarray or None
        The blocks' diagonals, if the blocks are diagonal, for code that compiles the likelihood.
    """

    name: str
    cost: float
    spectrum: np.ndarray | None = None

    def __init__(
        self, design: Design, targets: np.ndarray, outside: np.ndarray, width: int
    ) -> None:
        self.design, self.size = design, len(targets)
        self.targets, self.outside = np.asfortranarray(targets), np.asfortranarray(outside)
        self._width = width  # the numbers held for each row while predicting

    @abstractmethod
    def evaluate(self, point: Point) -> Terms:
        """Compute the terms of the log-likelihood, and their gradients."""

    @abstractmethod
    def resolvent(self, point: Point) -> Resolvent:
        """Factorise at one point."""

    def value(self, point: Point) -> tuple[float, float]:
        """Compute the terms without their gradients."""
        resolvent = self.resolvent(point)
        solved = resolvent.solve(self.residual(point))[:, 0]
        return resolvent.log_det, self._quadratic(point, solved)[0]

    def threads(self) -> AbstractContextManager[Any]:
        """Give BLAS the threads that suit a run of factorisations, within a ``with`` block."""
        return one_blas_thread(self.cost < _THREADED_COST)

    @property
    def draw_cost(self) -> float:
        """A rough time for `predict` at the training cells. A new shape rebuilds their kernel."""
        return self.cost + 5e-8 * self.design.cells * self._width * bool(self.design.shaped)

    def frozen(self, shape: np.ndarray) -> "Solver":
        """Give a solver that is right only at this shape, and faster if it can be."""
        return self

    @cached_property
    def norms(self) -> np.ndarray:
        """Each block's Frobenius norm, at the design's reference shape."""
        origin = Point(np.zeros(len(self.design.blocks)), self.design.reference_shape, 0.0)
        return np.sqrt(np.abs(np.diag(self.resolvent(origin).traces())))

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

    def predict(
        self, points: Sequence[Point], inputs: Inputs, blocks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the posterior mean of f, and its variance over sigma squared, as (points, rows).

        A mask of `blocks` asks for their part of f alone.
        """
        means, variances = np.empty((2, len(points), len(inputs[0])))
        with self.threads():
            for point, mean, variance in zip(points, means, variances, strict=True):
                resolvent = self.resolvent(point)
                weights = resolvent.solve(self.residual(point)).real
                if blocks is not None:
                    resolvent.show_only(blocks)
                for rows in self._chunks(inputs, len(points)):
                    mean[rows], variance[rows] = resolvent.moments(weights, take(inputs, rows))
        return means, np.maximum(variances, 0, out=variances)

    def draw(
        self,
        points: Sequence[Point],
        sigmas: np.ndarray,
        inputs: Inputs,
        rng: np.random.Generator,
        prior: bool = False,
    ) -> np.ndarray:
        """Draw f jointly at `inputs`, once for each point, from its posterior or its prior."""
        draws = np.empty((len(points), len(inputs[0])))
        with self.threads():
            for point, sigma, f in zip(points, sigmas, draws, strict=True):
                resolvent = self.resolvent(point)
                weights = self._draw_weights(resolvent, point, sigma, rng, prior)
                for rows in self._chunks(inputs):
                    f[rows] = resolvent.function(weights, take(inputs, rows))[:, 0]
        return draws

    def _draw_weights(
        self,
        resolvent: Resolvent,
        point: Point,
        sigma: float,
        rng: np.random.Generator,
        prior: bool = False,
    ) -> np.ndarray:
        real, imaginary = sigma * rng.standard_normal((2, self.size, 1))
        # With standard normal real and imaginary parts of z, Re(R z) has covariance inv(V).
        return real if prior else resolvent.solve(self.residual(point) + real + 1j * imaginary).real

    def _chunks(self, inputs: Inputs, points: int = 1) -> list[slice]:
        """Split rows, for work at so many points."""
        return list(chunks(len(inputs[0]), self._width, least=1000))
