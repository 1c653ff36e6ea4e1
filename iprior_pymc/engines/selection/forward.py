"""Forward selection by least squares: a quick list of the terms that clearly have an effect."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg
from scipy.special import fdtrc

from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.slab import LEAST_PIVOT, LEAST_RESIDUAL

# The chance that any term of pure noise is listed, by Bonferroni's bound.
LEVEL = 0.05
# The largest effects come first, so a longer list would only add more of the smallest size.
MOST_TERMS = 100


@dataclass(frozen=True)
class ClearEffects:
    """The terms that pass an F test beside each other, as positions in the problem's `spans`.

    Attributes
    ----------
    terms, ranks : ndarray
        Each term, and the number of its independent columns.
    squares : ndarray
        The sum of its squared standardised coefficients, over ``sigma^2``.
    """

    terms: np.ndarray
    ranks: np.ndarray
    squares: np.ndarray


class LeastSquares:
    """A least-squares fit that grows by one term at a time, from cross-products alone.

    Attributes
    ----------
    factor : ndarray of shape (rank, working columns + 1)
        The products of an orthonormal basis of the fitted terms with every column, and with y.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.spans = problem, problem.spans
        self.factor = np.empty((0, problem.width + 1))
        self.terms: list[int] = []
        self.directions: list[np.ndarray] = []  # each term's new ones, in its own columns
        self._with_y = problem.products(slice(problem.width, None))[0]
        self._squares = problem.squares()
        self._blocks = {
            term: problem.block(np.arange(own.start, own.stop))[:-1, :-1]
            for term, own in enumerate(self.spans)
            if own.stop > own.start + 1
        }
        self._single = np.flatnonzero([own.stop == own.start + 1 for own in self.spans])
        self._columns = np.array([self.spans[term].start for term in self._single], int)

    @property
    def residual(self) -> float:
        """The residual sum of squares."""
        n = self.problem.slab.n
        return max(n - self.factor[:, -1] @ self.factor[:, -1], LEAST_RESIDUAL * n)

    @property
    def degrees(self) -> float:
        """The residual degrees of freedom."""
        return self.problem.slab.n - 1 - len(self.factor)

    def _new_directions(self, term: int, factor: np.ndarray) -> np.ndarray:
        """Combine a term's columns so that what `factor` leaves of them is orthonormal."""
        own = self.spans[term]
        block = self._blocks.get(term, self._squares[None, own])
        sizes, vectors = np.linalg.eigh(block - factor[:, own].T @ factor[:, own])
        kept = sizes > LEAST_PIVOT * self.problem.slab.n
        return vectors[:, kept] / np.sqrt(sizes[kept])

    def gains(self, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the sum of squares and the rank that each term would add to a `factor`."""
        with_y = self._with_y - factor[:, -1] @ factor
        gains, ranks = np.zeros((2, len(self.spans)))
        pivots = (self._squares - np.einsum("ij,ij->j", factor, factor))[self._columns]
        new = pivots > LEAST_PIVOT * self.problem.slab.n
        gains[self._single[new]] = with_y[self._columns[new]] ** 2 / pivots[new]
        ranks[self._single[new]] = 1
        for term in self._blocks:
            along = with_y[self.spans[term]] @ self._new_directions(term, factor)
            gains[term], ranks[term] = along @ along, len(along)
        return gains, ranks

    def add(self, term: int) -> None:
        """Fit one more term."""
        own, directions = self.spans[term], self._new_directions(term, self.factor)
        rows = directions.T @ (self.problem.products(own) - self.factor[:, own].T @ self.factor)
        self.factor = np.vstack([self.factor, rows])
        self.terms.append(term)
        self.directions.append(directions)

    def _images(self, terms: list[int]) -> np.ndarray:
        """Give fitted terms' directions in the orthonormal basis."""
        pairs = zip(self.terms, self.directions, strict=True)
        images = [self.factor[:, self.spans[t]] @ each for t, each in pairs if t in terms]
        return np.hstack([self.factor[:, :0], *images])

    def without(self, term: int) -> np.ndarray:
        """Give the `factor` of the other fitted terms."""
        others = self._images([each for each in self.terms if each != term])
        return np.linalg.qr(others)[0].T @ self.factor

    def _is_clear(self, ratios: np.ndarray, ranks: np.ndarray, degrees: Any) -> np.ndarray:
        """Apply the F test to terms that explain these `ratios` of the residual sum of squares."""
        return fdtrc(ranks, degrees, ratios * degrees / ranks) < LEVEL / len(self.spans)

    def search(self) -> ClearEffects:
        """Add the clear term that explains the most for each of its columns, until none is left."""
        floor = LEAST_RESIDUAL * self.problem.slab.n
        while len(self.terms) < MOST_TERMS and self.residual > floor:
            gains, ranks = self.gains(self.factor)
            open_ = np.flatnonzero((ranks > 0) & (ranks < self.degrees))
            gains, ranks = gains[open_], ranks[open_]
            ratios = gains / np.maximum(self.residual - gains, floor)
            clear = self._is_clear(ratios, ranks, self.degrees - ranks)
            if not clear.any():
                break
            self.add(int(open_[np.argmax(clear * gains / ranks)]))
        return self._effects()

    def _effects(self) -> ClearEffects:
        """Size the fitted terms, less any that only stood in for those that came after it."""
        ranks = np.array([each.shape[1] for each in self.directions], int)
        inverse = linalg.inv(self._images(self.terms))
        gains, squares = np.zeros((2, len(ranks)))
        for at, end in enumerate(ranks.cumsum()):
            rows = inverse[end - ranks[at] : end]
            estimate = rows @ self.factor[:, -1]
            gains[at] = estimate @ np.linalg.solve(rows @ rows.T, estimate)
            squares[at] = np.sum((self.directions[at] @ estimate) ** 2)
        variance = self.residual / self.degrees
        kept = self._is_clear(gains / self.residual, ranks, self.degrees)
        return ClearEffects(np.array(self.terms, int)[kept], ranks[kept], squares[kept] / variance)
