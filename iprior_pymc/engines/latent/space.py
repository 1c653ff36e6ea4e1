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

    Attributes
    ----------
    vectors : ndarray of shape (units, size)
    diagonal : bool
    norms : ndarray
        The size of each block, as `Parameters.coordinates` takes it.
    """

    def __init__(
        self, features: FeatureSet, parameters: Parameters, cell_of_unit: np.ndarray
    ) -> None:
        self.design, self.parameters = features.design, parameters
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
        self.size = self.vectors.shape[1]
        self.norms = np.array([np.linalg.norm(block) for block in self._blocks])
        self.norms /= np.sqrt(counts.sum())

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
    """A at given parameters.

    Attributes
    ----------
    matrix : ndarray of shape (size, size), or (size,) if diagonal
    """

    def __init__(self, space: Space, logs: np.ndarray, signs: np.ndarray) -> None:
        self.space, self.logs, self.signs = space, logs, signs
        self.shape = space.parameters.shape(logs)
        self.coefficients = space.parameters.coefficients(logs, signs)
        blocks = space.blocks(logs)
        self.blocks = blocks.reshape(len(blocks), -1)
        self.matrix = (self.coefficients @ self.blocks).reshape(blocks.shape[1:])

    def outer(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Give as much of ``left @ right.T`` as `matrix` has."""
        return np.vecdot(left, right) if self.space.diagonal else left @ right.T

    def pullback(self, slope: np.ndarray) -> np.ndarray:
        """Turn a gradient in `matrix` into one in the parameters' logs."""
        space, parameters = self.space, self.space.parameters
        gradient = (self.coefficients * (self.blocks @ slope.ravel())) @ parameters.exponents
        for at, k in enumerate(space.design.shaped, parameters.monomials):
            changes = space.basis.matrices(parameters.shape(self.logs), k)
            pairs = zip(self.coefficients, changes, strict=True)
            gradient[at] = sum(c * np.vdot(each, slope) for c, each in pairs if each is not None)
        return gradient

    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the eigenvalues and eigenvectors, the latter as a vector of ones if diagonal."""
        if self.space.diagonal:
            return self.matrix, np.ones(len(self.matrix))
        return linalg.eigh(self.matrix, driver="evd", check_finite=False)
