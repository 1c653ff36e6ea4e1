"""The root of the Gram matrix G of the I-prior's shared columns F.

The weights w are standard normal, and the *sums* ``u = R w`` that go with the columns have the
covariance ``G = R R'``. R is dense, so a posterior is factorised in *working coordinates* that need
no product with it: the sums themselves, whose prior precision is ``inv(G)``. A column that the
others nearly determine would spoil that inverse, so it keeps its standard normal weight instead.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

RESOLVED = 1e-13  # of a column's square length; cross-products hold nothing finer
_DISTINCT = 0.02  # of a column's length; the inverse then loses about four digits at most


class Root:
    """A triangular root of a `gram` matrix, by pivoted Cholesky.

    Attributes
    ----------
    matrix, inverse : ndarray of shape (columns, rank)
        R, and what makes the columns orthonormal.
    dependent : ndarray
        The columns whose working coordinates are not their sums. One that the others determine
        exactly has a coordinate without any effect.
    log_det : float
        That of the prior precision of the working coordinates.
    """

    def __init__(self, gram: np.ndarray) -> None:
        lengths = np.sqrt(gram.diagonal())
        if np.count_nonzero(gram) == np.count_nonzero(lengths) == len(gram):
            self.matrix, self.inverse = np.diag(lengths), np.diag(1 / lengths)
            order, pivots = np.arange(len(gram)), np.ones(len(gram))
        else:
            lengths = np.where(lengths > 0, lengths, 1.0)
            scaled = gram / np.outer(lengths, lengths)
            lower, order, rank, _ = lapack.dpstrf(scaled, tol=RESOLVED, lower=True)
            order, lower, pivots = order - 1, np.tril(lower[:, :rank]), lower.diagonal()[:rank]
            self.matrix, self.inverse = np.zeros((2, len(gram), rank))
            self.matrix[order] = lengths[order, None] * lower
            if rank:
                inverse = lapack.dtrtri(lower[:rank].T)[0]
                self.inverse[order[:rank]] = inverse / lengths[order[:rank], None]
        self.rank, distinct = len(pivots), int((pivots > _DISTINCT).sum())
        self.dependent, self._idle = order[distinct:], order[self.rank :]
        self.log_det = -2 * np.log((pivots * lengths[order[: self.rank]])[:distinct]).sum()

    @cached_property
    def weights(self) -> np.ndarray:
        """The matrix from the working coordinates to the weights."""
        if not (kept := len(self.dependent) - len(self._idle)):
            return self.inverse.T
        found = self.inverse.T.copy()
        found[-kept:] = 0
        found[np.arange(-kept, 0), self.dependent[:kept]] = 1
        return found

    @cached_property
    def mixes(self) -> np.ndarray:
        """The matrix from the working coordinates to the `dependent` columns' sums."""
        return self.matrix[self.dependent] @ self.weights

    @cached_property
    def idle(self) -> np.ndarray:
        """Which working coordinates have no effect."""
        return np.isin(np.arange(len(self.matrix)), self._idle)

    @cached_property
    def precision(self) -> np.ndarray:
        """The prior precision that the weights give the working coordinates."""
        return self.weights.T @ self.weights

    def turn(self, axes: np.ndarray) -> None:
        """Take the weights along new orthonormal axes."""
        self.weights = axes.T @ self.weights
        self.matrix, self.inverse = self.matrix @ axes, self.inverse @ axes


NO_ROOT = Root(np.empty((0, 0)))
