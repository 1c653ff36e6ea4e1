"""Correlations of the errors, each of which can whiten them: a given matrix, and a Markov chain."""

from abc import ABC, abstractmethod
from typing import override

import numpy as np
from scipy import linalg

from iprior_pymc.common.errors import InputError
from iprior_pymc.design.features import Slots


class Correlation(ABC):
    """A correlation matrix ``L L'``.

    Attributes
    ----------
    log_det : float
        That of L.
    """

    log_det: float

    @abstractmethod
    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply columns by ``inv(L)``."""

    @abstractmethod
    def colour(self, normals: np.ndarray) -> np.ndarray:
        """Multiply a vector by L."""


class Given(Correlation):
    """Any positive definite `matrix`, with its `root` L."""

    def __init__(self, matrix: np.ndarray) -> None:
        try:
            self.matrix, self.root = matrix, linalg.cholesky(matrix, lower=True)
        except linalg.LinAlgError:
            raise InputError("error_correlation is not positive definite.") from None
        self.log_det = np.log(self.root.diagonal()).sum()

    @override
    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.root, vectors, lower=True)

    @override
    def colour(self, normals: np.ndarray) -> np.ndarray:
        return self.root @ normals


class Markov(Correlation):
    """Each error has a correlation of `links` with the `previous` one, which is 0 for the first.

    Attributes
    ----------
    slots : Slots
        The whitener, whose rows each take the row itself and the previous one.
    """

    def __init__(self, previous: np.ndarray, links: np.ndarray, order: np.ndarray) -> None:
        self._order, sds = order, np.sqrt((1 - links) * (1 + links))
        columns = np.column_stack([np.arange(len(links)), previous])
        self.slots = Slots(columns, np.column_stack([1 / sds, -links / sds]), len(links))
        self.log_det = np.log(sds).sum()

    @override
    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        (own, before), previous = self.slots.values.T[..., None], self.slots.columns[:, 1]
        return own * vectors + before * vectors.take(previous, axis=0)

    @override
    def colour(self, normals: np.ndarray) -> np.ndarray:
        own, before = self.slots.values[self._order].T
        errors = np.empty(len(normals))
        bands = np.array([own, np.roll(before, -1)])
        errors[self._order] = linalg.solve_banded((1, 0), bands, normals[self._order])
        return errors
