"""The interface of a solver.

With whitened rows and ``A = psi * H``, the covariance of y is ``sigma**2 * V``, where
``V = A A + I = (A + iI)(A - iI)``. So everything follows from the resolvent ``R = inv(A + iI)``,
and A is never squared:

    log det V = 2 log |det(A + iI)|        inv(V) = -Im R = R^H R        A inv(V) = Re R

A solver works in coordinates of its own, `size` of them, that span the range of A.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from iprior_pymc.common.rows import chunks
from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.design.terms import Design, Inputs, take

_THREADED_OPERATIONS = 4e8  # smaller factorisations run faster on one BLAS thread
KERNEL_OPERATIONS = 150  # to evaluate and centre one entry of a kernel, and its slope

PROFILED = np.nan


class Point(NamedTuple):
    """The coefficients of A's blocks, the shape, and the intercept less the response's centre.

    An intercept of `PROFILED` stands for its generalised least squares estimate.
    """

    coefficients: np.ndarray
    shape: np.ndarray
    intercept: float


class Terms(NamedTuple):
    """``log det V`` and ``r' inv(V) r``, with gradients in the fields of a `Point`, end to end."""

    log_det: float
    quadratic: float
    log_det_gradient: np.ndarray
    quadratic_gradient: np.ndarray


class Moments(NamedTuple):
    """The posterior of some blocks of f given the parameters, as arrays of (points, rows).

    Attributes
    ----------
    mean : ndarray
    variance : ndarray
        Over sigma squared.
    of_ones : ndarray
        The mean if every response were 1, by which the intercept moves it.
    """

    mean: np.ndarray
    variance: np.ndarray
    of_ones: np.ndarray


class OwnWeight(NamedTuple):
    """What the data say of a weight that a new row brings to a term, as arrays of (points, rows).

    With h the term's kernel between that row and the training rows, and k with itself:

    Attributes
    ----------
    gain : ndarray
        ``k - h' Re(R) h``, the change in f there for a unit of the weight.
    information : ndarray
        ``h' inv(V) h``.
    score : ndarray
        ``h' inv(V) r``.
    """

    gain: np.ndarray
    information: np.ndarray
    score: np.ndarray


class Resolvent[Rows](ABC):
    """R at one point. Below, h(x) is the row that a point x would add to A.

    Attributes
    ----------
    log_det : float
        That of V, for solvers that do not override `Solver.value`.
    """

    point: Point
    log_det: float

    @abstractmethod
    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply the columns of a matrix by R."""

    @abstractmethod
    def rows(self, inputs: Inputs, blocks: np.ndarray | bool = True) -> Rows:
        """Give h(x) for each of `inputs`, from the marked `blocks`, in the solver's own form."""

    @abstractmethod
    def function(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        """Give ``h(x) @ weights`` for each of `rows` and each column of real `weights`."""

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


type Weights = Callable[[int, Callable[[], Resolvent]], np.ndarray]
"""From a point's position, and a way to factorise there if need be, to columns of weights."""


class Solver(ABC):
    """The Gaussian linear algebra of one design.

    Attributes
    ----------
    name : str
    size : int
    operations : float
        About how many complex multiplications `evaluate` takes: n ** 3 to invert a matrix of order
        n. Searches plan by it, and so give the same answer on every machine.
    targets : ndarray of shape (size, 2)
        The centred response and the constant, in the solver's coordinates.
    outside : ndarray of shape (any, 2)
        A root of the cross-products of their remaining parts.
    spectrum : ndarray or None
        The blocks' diagonals, if the blocks are diagonal, for code that compiles the likelihood.
    """

    name: str
    operations: float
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

    def intercept(self, point: Point) -> tuple[float, float]:
        """Give ``1' inv(V) y / 1' inv(V) 1``, and that denominator."""
        return self._least_squares(self.resolvent(point).solve(self.targets))

    def threads(self) -> AbstractContextManager[Any]:
        """Give BLAS the threads that suit a run of factorisations, within a ``with`` block."""
        return one_blas_thread(self.operations < _THREADED_OPERATIONS)

    @property
    def draw_operations(self) -> float:
        """Count those of `predict` at the training cells. A new shape rebuilds their kernel."""
        rebuilt = self.design.cells * self._width * bool(self.design.shaped)
        return self.operations + KERNEL_OPERATIONS * rebuilt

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

    def moments(
        self,
        points: Sequence[Point],
        inputs: Inputs,
        blocks: np.ndarray | bool = True,
        terms: Sequence[np.ndarray] = (),
    ) -> tuple[Moments, list[OwnWeight]]:
        """Give the posterior of the marked `blocks` of f, and of a new weight for each mask."""
        found = np.empty((1 + len(terms), 3, len(points), len(inputs[0])))
        parts = [(rows, take(inputs, rows)) for rows in self._chunks(inputs, len(points))]
        with self.threads():
            for at, point in enumerate(points):
                resolvent, weights = self._conditioned(point)
                for rows, chunk in parts:
                    found[:, :, at, rows] = _moments(resolvent, weights, chunk, blocks, terms)
        return Moments(*found[0]), [OwnWeight(*each) for each in found[1:]]

    def moments_and_means(
        self,
        points: Sequence[Point],
        others: Sequence[Point],
        inputs: Inputs,
        blocks: np.ndarray | bool,
        terms: Sequence[np.ndarray],
    ) -> tuple[Moments, list[OwnWeight], np.ndarray]:
        """Give `moments` at a few points and `means` at some `others`, sharing what they can."""
        means = self.means(others, inputs, blocks) if others else np.empty((0, len(inputs[0])))
        return *self.moments(points, inputs, blocks, terms), means

    def _by_chunk(
        self,
        points: Sequence[Point],
        inputs: Inputs,
        blocks: np.ndarray | bool,
        terms: Sequence[np.ndarray],
        parts: Iterable[slice],
        means_at: Callable[[Inputs], np.ndarray],
    ) -> tuple[Moments, list[OwnWeight], np.ndarray]:
        """Give `moments_and_means`, serving every point from one chunk before the next is built."""
        found, means = np.empty((1 + len(terms), 3, len(points), len(inputs[0]))), []
        with self.threads():
            known = [*map(self._conditioned, points)]
            for rows in [*parts] or [slice(0, 0)]:
                chunk = take(inputs, rows)
                for at, (resolvent, weights) in enumerate(known):
                    found[:, :, at, rows] = _moments(resolvent, weights, chunk, blocks, terms)
                means.append(means_at(chunk))
        return Moments(*found[0]), [OwnWeight(*each) for each in found[1:]], np.hstack(means)

    def _conditioned(self, point: Point) -> tuple[Resolvent, np.ndarray]:
        """Give R, and the columns ``Re(R) r``, ``Re(R) 1`` and ``inv(V) r``."""
        resolvent = self.resolvent(point)
        solved, ones = resolvent.solve(np.hstack([self.residual(point), self.targets[:, 1:]])).T
        return resolvent, np.array([solved.real, ones.real, -solved.imag]).T

    def predict(
        self, points: Sequence[Point], inputs: Inputs, blocks: np.ndarray | bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and variance of `moments` alone."""
        return self.moments(points, inputs, blocks)[0][:2]

    def means(
        self, points: Sequence[Point], inputs: Inputs, blocks: np.ndarray | bool = True
    ) -> np.ndarray:
        """Give the mean of `moments` alone."""

        def weights(at: int, factorise: Callable[[], Resolvent]) -> np.ndarray:
            return factorise().solve(self.residual(points[at])).real

        return self.functions(points, weights, inputs, blocks).T

    def functions(
        self,
        points: Sequence[Point],
        weights: Weights,
        inputs: Inputs,
        blocks: np.ndarray | bool = True,
    ) -> np.ndarray:
        """Give ``h(x) @ weights`` for each point, side by side: (rows, columns)."""
        columns, parts = [], [take(inputs, rows) for rows in self._chunks(inputs)]
        with self.threads():
            for at, point in enumerate(points):
                resolvent = self.resolvent(point)
                own = weights(at, lambda known=resolvent: known)  # type: ignore[misc]
                values = [resolvent.function(own, resolvent.rows(each, blocks)) for each in parts]
                columns.append(np.vstack([*values, own[:0]]))
        return np.hstack(columns)

    def draw(
        self,
        points: Sequence[Point],
        sigmas: np.ndarray,
        inputs: Inputs,
        rng: np.random.Generator,
        prior: bool = False,
        blocks: np.ndarray | bool = True,
    ) -> np.ndarray:
        """Draw f jointly at `inputs`, once for each point, from its posterior or its prior."""

        def weights(at: int, factorise: Callable[[], Resolvent]) -> np.ndarray:
            real, imaginary = sigmas[at] * rng.standard_normal((2, self.size, 1))
            if prior:
                return real
            # With standard normal real and imaginary parts of z, Re(R z) has covariance inv(V).
            return factorise().solve(self.residual(points[at]) + real + 1j * imaginary).real

        return self.functions(points, weights, inputs, blocks).T

    def _chunks(self, inputs: Inputs, points: int = 1) -> list[slice]:
        """Split rows, for work at so many points."""
        return list(chunks(len(inputs[0]), self._width, least=1000))


def joined_moments(
    parts: Iterable[tuple[Moments, list[OwnWeight]]], axis: int
) -> tuple[Moments, list[OwnWeight]]:
    """Join results of `Solver.moments` along the points (axis -2) or the rows (axis -1)."""
    found = np.concatenate([[whole, *own] for whole, own in parts], axis=axis)
    return Moments(*found[0]), [OwnWeight(*own) for own in found[1:]]


def _moments(
    resolvent: Resolvent,
    weights: np.ndarray,
    inputs: Inputs,
    blocks: np.ndarray | bool,
    terms: Sequence[np.ndarray],
) -> list[tuple[np.ndarray, ...]]:
    """Give the fields of `Moments`, then those of each term's `OwnWeight`, at one point."""
    rows = resolvent.rows(inputs, blocks)
    mean, of_ones, score = resolvent.function(weights, rows).T
    variance = np.maximum(resolvent.variance(rows), 0)
    found: list[tuple[np.ndarray, ...]] = [(mean, variance, of_ones)]
    for own in terms:
        if (own == blocks).all():
            own_rows, known = rows, (variance, score)
        else:
            own_rows = resolvent.rows(inputs, own)
            known = resolvent.variance(own_rows), resolvent.function(weights, own_rows)[:, 2]
        found.append((resolvent.gain(inputs, own, own_rows), *known))
    return found
