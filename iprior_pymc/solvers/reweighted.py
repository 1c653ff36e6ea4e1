"""Cross-products of rows whose weights change, but stay within a few dimensions.

AR(1) errors at equal steps have three such dimensions, and an sd for each level has one for each.
Cross-products are linear in the weights, so those of a basis spare every later pass over the rows.
"""

from functools import cached_property
from operator import mul

import numpy as np

from iprior_pymc.solvers.rows import Products, Rows

EXAMPLES = 12  # of weights, which must span fewer dimensions than that
_ROUNDING = 1e-10


class Reweighted:
    """Some `rows`, and `examples` of their weights as columns. Other weights take the long way."""

    def __init__(self, rows: Rows, examples: np.ndarray) -> None:
        _, sizes, mixes = np.linalg.svd(np.linalg.qr(examples, mode="r"), full_matrices=False)
        kept = sizes > _ROUNDING * sizes.max(initial=0)
        kept &= not kept.all()
        self.rows, self._basis = rows, examples @ (mixes[kept].T / sizes[kept])
        self._inverse = np.linalg.pinv(self._basis)

    @cached_property
    def _products(self) -> list[Products]:
        return [self.rows.cross_products(each) for each in self._basis.T]

    def _spans(self, weights: np.ndarray) -> bool:
        left = np.abs(weights - self._basis @ (self._inverse @ weights))
        return bool((left <= _ROUNDING * np.abs(weights)).all())

    def cross_products(self, weights: np.ndarray) -> Products:
        """Give ``rows' diag(weights) rows``."""
        if not self._spans(weights):
            return self.rows.cross_products(weights)
        shares, parts = self._inverse @ weights, zip(*self._products, strict=True)
        return Products._make(sum(map(mul, each, shares)) for each in parts)

    def forms(self, matrix: Products, weights: np.ndarray) -> np.ndarray:
        """Stand for ``row @ matrix @ row`` in sums that these `weights`, or their slopes, weigh."""
        if not self._spans(weights):
            return self.rows.forms(matrix)
        return [each.inner(matrix) for each in self._products] @ self._inverse
