"""The latent functions in the smallest basis: ``f = vectors @ A @ w``, with ``w ~ N(0, I)``.

A is H in that basis, a small symmetric matrix, and is kept as a vector when it is diagonal. The
vectors are orthonormal under the units' counts.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.neighbours import Neighbours
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import Inputs
from iprior_pymc.engines.latent.blocked import Matrix
from iprior_pymc.kernels import Array, namespace
from iprior_pymc.parameters.definitions import Parameters
from iprior_pymc.solvers.basis import smallest_basis


def times(operator: Array, values: Array) -> Array:
    """Multiply columns by a matrix, or by a diagonal one given as a vector."""
    if operator.ndim == 1:
        return operator[:, None] * values
    return namespace(operator, values).dot(operator, values)


class Space:
    """A design's blocks in coordinates, and the way back to its training units.

    Parameters
    ----------
    features : FeatureSet
    parameters : Parameters
    cell_of_unit : ndarray
        Each unit's cell. A cell is several units if its rows have different offsets.
    unit : float
        The size of a large effect on f, in which `norms` are measured.

    Attributes
    ----------
    vectors : ndarray of shape (units, size)
    diagonal : bool
    width : int
        The numbers that a row of the design holds.
    own_size : int
        How many of the first weights belong to single groups.
    norms : ndarray
        The size of each block, as `Parameters.coordinates` takes it.
    """

    own_size = 0

    def __init__(
        self,
        features: FeatureSet,
        parameters: Parameters,
        cell_of_unit: np.ndarray,
        unit: float = 1.0,
    ) -> None:
        self.features, self.design, self.parameters = features, features.design, parameters
        counts = np.bincount(self.design.cell_of_row, self.design.counts)
        basis = smallest_basis(features, Pooled.counted(counts))
        shape = self.design.reference_shape
        self.basis = basis if self.design.shaped else basis.diagonalised(shape) or basis
        self.diagonal = self.basis.eigenvalues is not None
        self._kept: Any = slice(None)
        if self.basis.eigenvalues is not None:
            self._kept = np.flatnonzero(self.basis.eigenvalues.any(axis=0))
            self._blocks = self.basis.eigenvalues[:, self._kept]
        else:
            self._blocks = np.array(self.basis.matrices(shape))
        self.vectors = self.basis.vectors(counts, self._kept)
        if len(cell_of_unit) > len(counts):
            self.vectors = self.vectors[cell_of_unit]
        self.size = self.width = self.vectors.shape[1]
        self.norms = np.array([np.linalg.norm(block) for block in self._blocks])
        self.norms /= np.sqrt(counts.sum()) * unit

    @property
    def name(self) -> str:
        """The kind of basis."""
        return "spectral" if self.diagonal else self.basis.name

    def blocks(self, logs: Array) -> Array:
        """Stack the blocks at these parameters, which may be a tensor."""
        if not self.design.shaped:
            return self._blocks
        return namespace(logs).stack(self.basis.matrices(self.parameters.shape(logs)))

    def loadings(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        """Give each block's kernel between any inputs and the basis: (blocks, rows, size)."""
        return self.basis.kept_loadings(inputs, shape)[:, :, self._kept]

    def rows(
        self, inputs: Inputs, coefficients: np.ndarray, shape: np.ndarray, intercept: float
    ) -> Matrix:
        """Give the rows that carry the weights to f. A last weight has the sd `intercept`."""
        loadings = np.tensordot(coefficients, self.loadings(inputs, shape), 1)
        return np.column_stack([loadings, np.full(len(loadings), intercept)])

    def images(self, logs: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """Multiply columns by each block."""
        return [times(block, weights) for block in self.blocks(logs)]

    def arrays(self, logs: np.ndarray) -> dict[str, np.ndarray]:
        """Give the blocks and the vectors, as the fields of a `compiled.Map`."""
        blocks = self.blocks(logs)
        none = np.zeros((len(blocks), 0, 0, 0))
        return {
            "locals": blocks[..., None, None] if self.diagonal else none,
            "directions": np.zeros((0, 0)),
            "cores": none.reshape(len(blocks), 0, 0) if self.diagonal else blocks,
            "own": np.zeros((len(self.vectors), 0)),
            "groups": np.zeros(0, dtype=int),
            "shared": self.vectors,
        }

    def axes(self, operator: "Operator", most: int) -> "Axes":
        """Give axes along which the blocks are nearly diagonal, but for at `most` so many."""
        return Axes(operator, most)

    @cached_property
    def neighbours(self) -> list[Neighbours]:
        """The training inputs of each smooth term."""
        return Neighbours.of(self.design)

    def values(
        self, inputs: Inputs, coefficients: np.ndarray, shapes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Evaluate draws of the weights, each with its own parameters: (rows, draws, functions)."""
        if self.design.shaped:
            draws = zip(coefficients, shapes, weights, strict=True)
            each = [np.tensordot(c, self.loadings(inputs, shape) @ w, 1) for c, shape, w in draws]
            return np.stack(each, axis=1)
        loadings = self.loadings(inputs, shapes[0])
        values = np.zeros((len(inputs[0]), *weights.shape[::2]))
        for b in np.flatnonzero(coefficients.any(axis=0)):
            values += np.tensordot(loadings[b], weights, (1, 1)) * coefficients[:, b, None]
        return values

    def at(self, logs: np.ndarray, signs: np.ndarray) -> "Operator":
        """Set the parameters."""
        return Operator(self, logs, signs)


class Operator:
    """A at given parameters. Each pullback turns a gradient into one in the parameters' logs."""

    def __init__(self, space: Space, logs: np.ndarray, signs: np.ndarray) -> None:
        self.space, self.logs, self.signs = space, logs, signs
        self.shape = space.parameters.shape(logs)
        self.coefficients = space.parameters.coefficients(logs, signs)

    @cached_property
    def blocks(self) -> np.ndarray:
        """The blocks, each as one row."""
        return self.space.blocks(self.logs).reshape(len(self.coefficients), -1)

    @cached_property
    def matrix(self) -> np.ndarray:
        """A, with shape (size, size), or (size,) if it is diagonal."""
        flat = self.coefficients @ self.blocks
        return flat if self.space.diagonal else flat.reshape(self.space.size, -1)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Multiply columns by A."""
        return times(self.matrix, weights)

    def design(self, intercept: float) -> Matrix:
        """Give X, which is `Space.rows` at the units."""
        vectors = self.space.vectors
        design = np.full((len(vectors), self.space.size + 1), intercept)
        (np.multiply if self.space.diagonal else np.matmul)(vectors, self.matrix, design[:, :-1])
        return design

    def outer(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Give as much of ``left @ right.T`` as `matrix` has."""
        return np.vecdot(left, right) if self.space.diagonal else left @ right.T

    def pullback_coefficients(self, gradient: np.ndarray) -> np.ndarray:
        """Pull back a gradient in the blocks' coefficients."""
        return (self.coefficients * gradient) @ self.space.parameters.exponents

    def pullback(self, slope: np.ndarray) -> np.ndarray:
        """Pull back a gradient in `matrix`."""
        space, gradient = self.space, self.pullback_coefficients(self.blocks @ slope.ravel())
        for at, k in enumerate(space.design.shaped, space.parameters.monomials):
            pairs = zip(self.coefficients, space.basis.matrices(self.shape, k), strict=True)
            gradient[at] = sum(c * np.vdot(each, slope) for c, each in pairs if each is not None)
        return gradient

    def pullback_product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Pull back the gradient ``left @ right.T``."""
        return self.pullback(self.outer(left, right))

    def pullback_mass(self, gaussian: Any) -> np.ndarray:
        """Pull back the gradient of the log mass of a `Gaussian` on `design`."""
        if not self.space.diagonal:
            return self.pullback(gaussian.slope_along(self.space.vectors)[:, :-1])
        if (self.coefficients > 0).all():
            # Scaling a column of X is scaling a prior sd, which needs no pass over the rows.
            excess = gaussian.variances() + (gaussian.mean**2 - 1).sum(axis=1)
            return self.pullback(excess[:-1] / self.matrix)
        return self.pullback_product(self.space.vectors.T, gaussian.slope().T[:-1])

    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the eigenvalues and eigenvectors, the latter as a vector of ones if diagonal."""
        if self.space.diagonal:
            return self.matrix, np.ones(len(self.matrix))
        return linalg.eigh(self.matrix, driver="evd", check_finite=False)


class Axes:
    """Orthonormal axes for the weights: `count` leading ones, and a *tail* of the others."""

    def __init__(self, operator: Operator, most: int, all_lead: bool = False) -> None:
        self.space = space = operator.space
        self.count = 0
        self._matrix: np.ndarray = np.ones(space.size)
        self.leading = np.zeros((space.size, 0))
        if all_lead:
            self.count, self._matrix, self.leading = space.size, *[np.eye(space.size)] * 2
        elif not space.diagonal:
            self.count = min(space.size, most)
            self._matrix = self.ordering(space.blocks(operator.logs), operator.coefficients, most)
            self.leading = np.ascontiguousarray(self._matrix[:, : self.count])

    @staticmethod
    def ordering(blocks: np.ndarray, coefficients: np.ndarray, most: int) -> np.ndarray:
        """Lead with the directions that the blocks share most, and diagonalise A in the rest."""
        shared = sum(block / (np.linalg.norm(block) or 1.0) for block in blocks)
        axes = np.ascontiguousarray(linalg.eigh(shared, driver="evd")[1][:, ::-1])
        rest = axes[:, most:]
        rest[:] = rest @ np.linalg.eigh(rest.T @ np.tensordot(coefficients, blocks, 1) @ rest)[1]
        return axes

    def along(self, weights: np.ndarray) -> np.ndarray:
        """Give the coordinates of columns of weights."""
        return self._matrix.T @ weights if self.count else weights

    def arrays(self) -> dict[str, np.ndarray]:
        """Give the axes as the fields of a `compiled.Map`."""
        none = np.zeros((0, 0))
        matrix, order = self._matrix if self.count else none, np.zeros(0, dtype=int)
        return {"axes": matrix, "order": order, "reflectors": none, "scaled": none}

    def block_diagonals(self, logs: np.ndarray, slope_of: int | None = None) -> np.ndarray:
        """Give the tail's diagonal of each block, or of its slope in one variable's shape."""
        space, rest = self.space, self._matrix[..., self.count :]
        if space.diagonal:
            return space.blocks(logs)[:, self.count :]
        shape = space.parameters.shape(logs)
        blocks = space.blocks(logs) if slope_of is None else space.basis.matrices(shape, slope_of)
        images = (0 * rest if block is None else block @ rest for block in blocks)
        return np.array([np.einsum("ij,ij->j", rest, image) for image in images])

    def information(self, precisions: np.ndarray) -> np.ndarray:
        """Give the information about f along each axis of the tail, from the units' precisions."""
        return self.along(self.space.vectors.T)[self.count :] ** 2 @ precisions
