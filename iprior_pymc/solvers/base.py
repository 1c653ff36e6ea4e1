"""The interface of a regression's solver.

The covariance of the whitened response is ``sigma**2 * V``. A solver gives ``log det V`` and
``r' inv(V) r`` with their gradients, and the posterior of f, at any `Point`. The `general` one
serves every model, and the `shifted` ones are faster for some plain I-priors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from iprior_pymc.common.rows import chunks
from iprior_pymc.common.threads import threads_for
from iprior_pymc.design.terms import Design, Inputs, take

_COSTLY_OPERATIONS = 150**3
KERNEL_OPERATIONS = 150  # to evaluate and centre one entry of a kernel, and its slope

PROFILED = np.nan


class Point(NamedTuple):
    """The coefficients of the blocks of ``psi * H``, the shape, and the intercept less y's centre.

    The shape holds the kernels' shapes, then the bars' parameters, and then the errors'.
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


class Conditioned[Rows](ABC):
    """The posterior at one `point`, of weights from which h(x) gives f at any x."""

    point: Point

    @abstractmethod
    def rows(self, inputs: Inputs, blocks: np.ndarray | bool = True) -> Rows:
        """Give h(x) for each of `inputs`, from the marked `blocks`, in the solver's own form."""

    @abstractmethod
    def function(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        """Give ``h(x) @ weights`` for each of `rows` and each column of `weights`."""

    @abstractmethod
    def deviations(self, normals: np.ndarray) -> np.ndarray:
        """Turn columns of `Solver.normals` into the weights less their mean, over sigma."""

    @abstractmethod
    def moments(
        self,
        weights: np.ndarray,
        inputs: Inputs,
        blocks: np.ndarray | bool,
        terms: Sequence[np.ndarray],
    ) -> list[tuple[np.ndarray, ...]]:
        """Give the fields of `Moments`, then each term's `OwnWeight`, from `Solver.conditioned`."""


class Expectations(NamedTuple):
    """What EM needs of the posterior, with f_b for block b at a coefficient of 1.

    Attributes
    ----------
    linear, quadratic : ndarray
        The expectations of ``r' f_b`` and of ``f_a' f_b``, between whitened vectors.
    misfit : callable
        From the blocks' coefficients, the expected sum of the squared errors.
    squares : float
        The expectation of ``w'w``.
    """

    linear: np.ndarray
    quadratic: np.ndarray
    misfit: Callable[[np.ndarray], float]
    squares: float


type Weights = Callable[[int, Callable[[], Conditioned]], np.ndarray]
"""From a point's position, and a way to factorise there if need be, to columns of weights."""


class Solver(ABC):
    """The Gaussian linear algebra of one design.

    Attributes
    ----------
    name : str
    size : int
        A bound on the degrees of freedom of f.
    normals : int
        How many standard normals make a draw of f.
    operations : float
        About how many complex multiplications `evaluate` takes: n ** 3 to invert a matrix of order
        n. It sets how many draws and threads are used, the same on every machine.
    flat : int
        The number of flat columns. Each is integrated out, at the cost of one row.
    is_restricted : bool
        Whether a `PROFILED` intercept is integrated out too, which makes the likelihood REML's.
    spectrum : ndarray or None
        The blocks' diagonals, if the blocks are diagonal, for code that compiles the likelihood.
    """

    name: str
    normals: int
    operations: float
    flat, is_restricted = 0, False
    spectrum: np.ndarray | None = None
    _keeps_chunk = False  # whether what is built for a chunk of rows serves every point

    def __init__(self, design: Design, size: int, width: int) -> None:
        self.design, self.size = design, size
        self._width = width  # the numbers held for each row while predicting

    @abstractmethod
    def evaluate(self, point: Point) -> Terms:
        """Compute the terms of the log-likelihood, and their gradients."""

    @abstractmethod
    def value(self, point: Point) -> tuple[float, float]:
        """Compute the terms without their gradients."""

    @abstractmethod
    def intercept(self, point: Point) -> tuple[float, float]:
        """Give ``1' inv(V) y / 1' inv(V) 1``, and that denominator."""

    @abstractmethod
    def factorise(self, point: Point) -> Conditioned:
        """Give the posterior at one point."""

    @abstractmethod
    def conditioned(self, point: Point) -> tuple[Conditioned, np.ndarray]:
        """Give it with columns of weights: first their mean, and then that if every y were 1."""

    @abstractmethod
    def expectations(self, point: Point, psi: float, rows: int) -> Expectations:
        """Take the E-step."""

    @cached_property
    @abstractmethod
    def norms(self) -> np.ndarray:
        """Each whitened block's Frobenius norm, at the design's reference shape."""

    @property
    def least_residual(self) -> float:
        """A lower bound on the length of the whitened residuals."""
        return 0.0

    def left_out(self, point: Point, rows: slice, spread: float) -> tuple[np.ndarray, np.ndarray]:
        """Give ``inv(V) r`` and the diagonal of ``inv(V)``, with an intercept of variance `spread`.

        Independent errors of known weights need only `moments`.
        """
        raise NotImplementedError

    def prior_weight(self, weights: np.ndarray) -> float:
        """Give a typical row's weight in the I-prior, from the errors' precision `weights`."""
        return float(weights.mean())

    def rows_left(self, rows: int, is_profiled: bool) -> int:
        """Count the rows that the likelihood has, once coefficients are integrated out."""
        return rows - self.flat - (self.is_restricted and is_profiled)

    def threads(self) -> AbstractContextManager[Any]:
        """Give BLAS the threads that suit a run of factorisations, within a ``with`` block."""
        return threads_for(self.operations)

    @property
    def is_costly(self) -> bool:
        """Whether each point takes so long that samplers and reports should visit fewer."""
        return self.operations > _COSTLY_OPERATIONS

    @property
    def draw_operations(self) -> float:
        """Count those of `predict` at the training cells. A new shape rebuilds their kernel."""
        rebuilt = self.design.cells * self._width * bool(self.design.shaped)
        return self.operations + KERNEL_OPERATIONS * rebuilt

    def frozen(self, shape: np.ndarray) -> "Solver":
        """Give a solver that is right only at this shape, and faster if it can be."""
        return self

    def holding_errors(self) -> "Solver":
        """Give a solver whose gradients leave out the errors' parameters, which cost the most."""
        return self

    def moments(
        self,
        points: Sequence[Point],
        inputs: Inputs,
        blocks: np.ndarray | bool = True,
        terms: Sequence[np.ndarray] = (),
    ) -> tuple[Moments, list[OwnWeight]]:
        """Give the posterior of the marked `blocks` of f, and of a new weight for each mask."""
        slices = self._chunks(inputs, len(points))
        if self._keeps_chunk and len(points) > 1 and len(slices) > 1:
            each = (self._moments(points, take(inputs, rows), blocks, terms) for rows in slices)
            return joined_moments(each, axis=-1)
        return self._moments(points, inputs, blocks, terms)

    def _moments(
        self,
        points: Sequence[Point],
        inputs: Inputs,
        blocks: np.ndarray | bool,
        terms: Sequence[np.ndarray],
    ) -> tuple[Moments, list[OwnWeight]]:
        """Give `moments`, with one factorisation for each point."""
        found = np.empty((1 + len(terms), 3, len(points), len(inputs[0])))
        parts = [(rows, take(inputs, rows)) for rows in self._chunks(inputs, len(points))]
        with self.threads():
            for at, point in enumerate(points):
                given, weights = self.conditioned(point)
                for rows, chunk in parts:
                    found[:, :, at, rows] = given.moments(weights, chunk, blocks, terms)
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
            known = [*map(self.conditioned, points)]
            for rows in [*parts] or [slice(0, 0)]:
                chunk = take(inputs, rows)
                for at, (given, weights) in enumerate(known):
                    found[:, :, at, rows] = given.moments(weights, chunk, blocks, terms)
                means.append(means_at(chunk))
        return Moments(*found[0]), [OwnWeight(*each) for each in found[1:]], np.hstack(means)

    def predict(
        self, points: Sequence[Point], inputs: Inputs, blocks: np.ndarray | bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and variance of `moments` alone."""
        return self.moments(points, inputs, blocks)[0][:2]

    def means(
        self, points: Sequence[Point], inputs: Inputs, blocks: np.ndarray | bool = True
    ) -> np.ndarray:
        """Give the mean of `moments` alone."""

        def weights(at: int, _: object) -> np.ndarray:
            return self.conditioned(points[at])[1][:, :1]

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
                given = self.factorise(point)
                own = weights(at, lambda known=given: known)  # type: ignore[misc]
                values = [given.function(own, given.rows(each, blocks)) for each in parts]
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

        def weights(at: int, _: object) -> np.ndarray:
            normals = sigmas[at] * rng.standard_normal((self.normals, 1))
            if prior:
                return self._prior_weights(points[at], normals)
            given, found = self.conditioned(points[at])
            return found[:, :1] + given.deviations(normals)

        return self.functions(points, weights, inputs, blocks).T

    def _prior_weights(self, point: Point, normals: np.ndarray) -> np.ndarray:
        return normals[: self.size]

    def _chunks(self, inputs: Inputs, points: int = 1) -> list[slice]:
        """Split rows, for work at so many points."""
        return list(chunks(len(inputs[0]), self._width, least=1000))


def joined_moments(
    parts: Iterable[tuple[Moments, list[OwnWeight]]], axis: int
) -> tuple[Moments, list[OwnWeight]]:
    """Join results of `Solver.moments` along the points (axis -2) or the rows (axis -1)."""
    found = np.concatenate([[whole, *own] for whole, own in parts], axis=axis)
    return Moments(*found[0]), [OwnWeight(*own) for own in found[1:]]
