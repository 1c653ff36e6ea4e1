"""The data as the methods see them: standardised cross-products of the terms that may enter."""

from copy import copy
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.design.predictors import Predictors
from iprior_pymc.engines.selection.slab import LEAST_PIVOT, Slab
from iprior_pymc.engines.selection.space import Space

MAX_GRAM_COLUMNS = 4000


class Problem:
    """Working columns: those of the free terms, then those of the forced terms, then ``y``.

    A term of several columns is rotated to drop its own redundancy, which leaves ``X X'`` as it is.
    A term's columns are then stretched so that its coefficients' prior sd gains its multiplier,
    and so no method needs to know of multipliers.

    Attributes
    ----------
    terms : ndarray
        The free terms, then the forced ones.
    spans : list of slice
        The working columns of each.
    basis : sparse array of shape (columns of the data, `width`)
        The working columns are ``predictors.centred @ basis``.
    starts : ndarray
        The first working column of each free term, and then that of the forced terms.
    width : int
        The number of working columns before ``y``.
    gram : ndarray
        Their cross-products, ``y`` included; empty if they are too many.
    data : ndarray
        In that case the working columns themselves, one to a row; otherwise empty.
    """

    def __init__(
        self,
        predictors: Predictors,
        cross: np.ndarray | None,
        space: Space,
        slab: Slab,
        multipliers: np.ndarray | None = None,
    ) -> None:
        """Take `cross`, from `cross_products`, so as not to read the rows again."""
        self.predictors, self.space, self.slab = predictors, space, slab
        self.y, (self.y_mean, self.y_sd) = predictors.y, _units(predictors.y, slab)
        self.terms = np.concatenate([space.free, space.forced])
        self.basis, widths = _basis(predictors, cross, self.terms.tolist())
        self.spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *widths]).tolist())]
        if multipliers is not None and slab.power:
            # The I-prior's covariance holds each column twice over, hence the square root.
            stretches = np.repeat(multipliers[self.terms] ** (0.5 / slab.power), widths)
            self.basis.data *= stretches[self.basis.indices]
        self.width = self.basis.shape[1]
        self.starts = np.cumsum([0, *widths[: len(space.free)]])
        self.gram = self.data = np.empty((0, 0))
        if cross is not None:
            both = sparse.block_diag([self.basis, np.ones((1, 1))], format="csr")
            self.gram = np.ascontiguousarray(both.T @ cross @ both)
        else:
            self.data = np.vstack([self.basis.T @ predictors.centred.T, _standard(predictors.y)])
            if self.width <= MAX_GRAM_COLUMNS:
                self.gram, self.data = self.data @ self.data.T, self.gram
        if not slab.power and self.starts[-1] < self.width:
            forced = self.block(np.arange(self.starts[-1], self.width))[:-1, :-1]
            if np.linalg.eigvalsh(forced)[0] < LEAST_PIVOT * slab.n:
                names = table.listing([predictors.terms[term] for term in space.forced])
                raise InputError(f"The g-prior cannot hold {names} together: they are collinear.")

    @cached_property
    def values(self) -> np.ndarray:
        """The working columns, one to a row."""
        if self.data.size:
            return self.data[:-1]
        return np.ascontiguousarray(self.basis.T @ self.predictors.centred.T)

    def mask(self, gamma: np.ndarray) -> np.ndarray:
        """Mark the working columns of the model with these boolean indicators of free terms."""
        return np.repeat(np.append(gamma, True), np.diff(self.starts, append=self.width))

    def columns(self, gamma: np.ndarray) -> np.ndarray:
        """List them."""
        return np.flatnonzero(self.mask(gamma))

    def block(self, columns: np.ndarray) -> np.ndarray:
        """Give the cross-products of some working columns and, last, ``y``."""
        columns = np.append(columns, self.width)
        if self.gram.size:
            return self.gram[np.ix_(columns, columns)]
        chosen = self.data[columns]
        return chosen @ chosen.T

    def products(self, columns: slice) -> np.ndarray:
        """Give the cross-products of some working columns, one to a row, with all and ``y``."""
        return self.gram[columns] if self.gram.size else self.data[columns] @ self.data.T

    def squares(self) -> np.ndarray:
        """Give the sum of squares of every working column and, last, ``y``."""
        if self.gram.size:
            return self.gram.diagonal()
        return np.einsum("ij,ij->i", self.data, self.data)

    def in_data_units(self, coefficients: np.ndarray) -> np.ndarray:
        """Turn coefficients of working columns, one set or one to a row, into the data's."""
        return (self.basis @ (self.y_sd * coefficients).T).T

    def in_working_units(self, coefficients: np.ndarray) -> np.ndarray:
        """Undo `in_data_units`. Once standardised, the columns of `basis` are orthogonal."""
        standard = sparse.diags_array(self.predictors.scales) @ self.basis
        along = (standard.T @ (coefficients * self.predictors.scales).T).T
        return along / standard.power(2).sum(0) / self.y_sd

    def with_response(self, y: np.ndarray) -> "Problem":
        """Give the same columns and priors with another response. It needs a `gram`."""
        other = copy(self)
        other.y, (other.y_mean, other.y_sd) = y, _units(y, self.slab)
        other.gram = self.gram.copy()
        with_y = self.basis.T @ (_standard(y) @ self.predictors.centred)
        other.gram[-1, :-1] = other.gram[:-1, -1] = with_y
        return other


def cross_products(predictors: Predictors) -> np.ndarray | None:
    """Reduce the rows to the cross-products of the columns and ``y``, unless that is too large."""
    X, y = predictors.centred, _standard(predictors.y)
    if X.shape[1] > MAX_GRAM_COLUMNS:
        return None
    with_y = (y @ X)[None]
    return np.block([[X.T @ X, with_y.T], [with_y, len(y)]])


def _units(y: np.ndarray, slab: Slab) -> tuple[float, float]:
    """Give the origin and unit that the methods work in. A probit's latent scale has its own."""
    return (0.0, 1.0) if slab.binary else (float(y.mean()), float(y.std()))


def _standard(y: np.ndarray) -> np.ndarray:
    return (y - y.mean()) / y.std()


def _basis(
    predictors: Predictors, cross: np.ndarray | None, terms: list[int]
) -> tuple[sparse.csr_array, list[int]]:
    edges = np.searchsorted(predictors.term_of, np.arange(len(predictors.terms) + 1)).tolist()
    rows: list[int] = []
    values: list[float] = []
    ends, widths = [0], []
    for term in terms:
        own = slice(edges[term], edges[term + 1])
        scales = predictors.scales[own]
        if len(scales) == 1:
            vectors = [1 / scales] if predictors.sds[own.start] else []
        else:
            X = predictors.centred[:, own]
            gram = (X.T @ X if cross is None else cross[own, own]) / np.outer(scales, scales)
            sizes, rotation = np.linalg.eigh(gram)
            vectors = list(rotation.T[sizes > LEAST_PIVOT * len(X)] / scales)
        widths.append(len(vectors))
        for vector in vectors:
            rows += range(own.start, own.stop)
            values += vector.tolist()
            ends.append(len(rows))
    shape = (len(predictors.columns), len(ends) - 1)
    return sparse.csc_array((values, np.array(rows, int), ends), shape=shape).tocsr(), widths
