"""The least-squares problem behind every method: scaled columns Z and a centred response."""

from functools import cached_property

import numpy as np

from iprior_pymc.common.errors import InputError

MAX_FACTORISED = 20_000
CACHED_CELLS = 500_000
BLOCK_CELLS = 4_000_000


def blocks(rows: int, width: int, cells: int = BLOCK_CELLS) -> list[slice]:
    """Split `rows` rows of `width` values into runs of about `cells` values."""
    length = max(cells // width, 1)
    return [slice(start, start + length) for start in range(0, rows, length)]


class System:
    """Products with ``Z = X / scales``, which is not formed, so that X is held only once.

    Parameters
    ----------
    X : ndarray of shape (n, p)
        Centred columns.
    sds, spreads, scales : ndarray of shape (p,)
        The columns' standard deviations, the same without any far values, and what to divide
        them by.
    y : ndarray of shape (n,)

    Attributes
    ----------
    squares : ndarray of shape (p,)
        The diagonal of Z'Z.
    ordinary_trace : float
        Its sum, had the columns no far values.
    smallest, imbalance : float
        The diagonal's least entry that is not 0, and the ratio of the largest column's norm to
        that one's.
    wide : bool
        Whether there are more columns than rows.
    """

    def __init__(
        self, X: np.ndarray, sds: np.ndarray, spreads: np.ndarray, scales: np.ndarray, y: np.ndarray
    ) -> None:
        self.X, self.scales = X, scales
        self.n, self.p = X.shape
        self.wide = self.p > self.n
        self.y_mean = float(y.mean())
        self.y = y - self.y_mean
        self.y -= self.y.mean()  # Far from its origin, y keeps the rounding error of its mean.
        self.squares = self.n * (sds / scales) ** 2
        self.ordinary_trace = float(np.sum(self.n * (spreads / scales) ** 2))
        self.smallest = float(self.squares[sds > 0].min())
        self.imbalance = float(np.sqrt(self.squares.max()) / np.sqrt(self.smallest))

    def times(self, b: np.ndarray) -> np.ndarray:
        """Give ``Z b``, for a vector or a matrix."""
        return self.X @ (b.T / self.scales).T

    def transpose_times(self, r: np.ndarray) -> np.ndarray:
        """Give ``Z' r``, for a vector or a matrix."""
        return (r.T @ self.X / self.scales).T

    def gram_times(self, b: np.ndarray) -> np.ndarray:
        """Give ``Z'Z b`` in O(np), without Z'Z."""
        if not self.X.flags.c_contiguous:
            return self.transpose_times(self.times(b))
        # Memory is the bottleneck, so each run of rows is used twice while it is in the cache.
        b, total = b / self.scales, np.zeros(self.p)
        for rows in blocks(self.n, self.p, CACHED_CELLS):
            total += self.X[rows] @ b @ self.X[rows]
        return total / self.scales

    @cached_property
    def moments(self) -> np.ndarray:
        """Z'y."""
        return self.transpose_times(self.y)

    @cached_property
    def gram(self) -> np.ndarray:
        """Z'Z, or ZZ' if that is smaller."""
        if min(self.n, self.p) > MAX_FACTORISED:
            raise InputError(
                f"X is {self.n:,} x {self.p:,}, and this needs a factorisation, which takes at "
                f"most {MAX_FACTORISED:,} rows or columns. Only the means from fit('cavi') with "
                "sigma_b given, on well-conditioned columns, do without one."
            )
        if self.wide:
            total = np.zeros((self.n, self.n))
            for columns in blocks(self.p, self.n):
                part = self.X[:, columns] / self.scales[columns]
                total += part @ part.T
            return total
        total = self.X.T @ self.X
        total /= self.scales
        total /= self.scales[:, None]
        return total

    def misfit(self, b: np.ndarray, sigma_b: float) -> float:
        """Give the penalised sum of squares, ``|y - Z b|^2 + |b|^2 / sigma_b^2``."""
        residuals = self.y - self.times(b)
        return float(residuals @ residuals + b @ b / sigma_b**2)

    def best_sigma(self, misfit: float) -> float:
        """Give the sigma that maximises the evidence, and the ELBO too."""
        return float(np.sqrt(misfit / (self.n - 1)))

    def log_evidence(self, misfit: float, log_det: float, sigma: float) -> float:
        """Give log p(y) from the least `misfit` and ``log_det = log|I + sigma_b^2 Z'Z|``.

        The intercept has a flat prior and is integrated out, which costs one degree of freedom.
        """
        normaliser = (self.n - 1) * np.log(2 * np.pi * sigma**2) + np.log(self.n)
        return -(normaliser + log_det + misfit / sigma**2) / 2
