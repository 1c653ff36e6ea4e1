"""The posterior of several functions' weights, which share one design.

Each column and each weight is repeated for the functions, one after another. So the levels of a
factor are still eliminated one at a time, as they are for a single function.
"""

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from iprior_pymc.solvers.factor import Factor
from iprior_pymc.solvers.loadings import Loadings, Matrix, Slope, Ties
from iprior_pymc.solvers.rows import Coefficients, Products, Rows


def joint_products(rows: Rows, precisions: np.ndarray) -> Products:
    """Give the repeated columns' cross-products, under a precision matrix for each row."""
    if (count := precisions.shape[1]) == 1:
        return rows.cross_products(precisions[:, 0, 0])
    found: list[np.ndarray] = []
    for a, b in combinations_with_replacement(range(count), 2):
        parts = rows.cross_products(precisions[:, a, b])
        found = found or [np.empty(_repeated_shape(each, count)) for each in parts]
        for whole, part in zip(found, parts, strict=True):
            part = part if isinstance(part, np.ndarray) else part.toarray()
            whole[..., a::count, b::count] = whole[..., b::count, a::count] = part
    return Products(*found)


def _repeated_shape(matrix: Any, count: int) -> tuple[int, ...]:
    return *matrix.shape[:-2], count * matrix.shape[-2], count * matrix.shape[-1]


def _repeated(loadings: Loadings, count: int) -> Loadings:
    def each(matrix: np.ndarray) -> np.ndarray:
        whole = np.zeros(_repeated_shape(matrix, count))
        for a in range(count):
            whole[..., a::count, a::count] = matrix
        return whole

    if count == 1:
        return loadings
    if ties := loadings.ties:
        at = slice(count * ties.at.start, count * ties.at.stop)
        ties = Ties(each(ties.shares), each(ties.root), each(ties.damping), at)
    return replace(loadings, local=each(loadings.local), ties=ties, functions=count)


class JointFactor:
    """A `Factor` for some `joint_products` of so many functions. Weights have a column for each."""

    def __init__(self, loadings: Loadings, products: Products, functions: int) -> None:
        self.factor, self._count = Factor(_repeated(loadings, functions), products), functions

    def solve(self, pull: Coefficients) -> np.ndarray:
        """Give the weights' posterior mean."""
        return self.factor.solve(self.stacked(pull)).reshape(-1, self._count)

    def times_products(self, vectors: Coefficients) -> Coefficients:
        """Multiply the functions' coefficients by the cross-products."""
        found = self.factor.products.times(self.stacked(vectors))
        return Coefficients(*(a.reshape(b.shape) for a, b in zip(found, vectors, strict=True)))

    def stacked(self, vectors: Coefficients) -> Coefficients:
        """Give the functions' coefficients as one vector over the repeated columns."""
        local, shared = vectors
        stack = local.reshape(len(local), local.shape[1] * self._count, 1)
        return Coefficients(stack, shared.reshape(-1, 1))

    def deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """Draw the weights less their mean, with shape (draws, size, functions)."""
        found = self.factor.deviations(rng.standard_normal((draws, self.factor.normals)).T)
        return found.T.reshape(draws, -1, self._count)

    def slope(self) -> Slope:
        """Differentiate half of the log-determinant in the loadings."""
        slope, count = self.factor.slope(), self._count
        local: Any = sum(slope.local[:, a::count, a::count] for a in range(count))
        return slope._replace(local=local)

    def covariances(self, matrix: Matrix) -> np.ndarray:
        """Give the covariance of each row of ``matrix @ weights``."""
        if (count := self._count) == 1:
            return self.factor.variances(matrix)[:, None, None]
        whole = self.factor.covariance(_repeated(matrix.loadings, count))
        found = np.empty((len(matrix), count, count))
        for a, b in combinations_with_replacement(range(count), 2):
            parts = (e[..., a::count, b::count] + e[..., b::count, a::count] for e in whole)
            found[:, a, b] = found[:, b, a] = matrix.rows.forms(Products(*parts)) / 2
        return found
