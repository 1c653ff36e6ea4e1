"""The singular values of Z, which give the posterior at any sigma_b in O(min(n, p))."""

from functools import cached_property

import numpy as np
from scipy import linalg

from iprior_pymc.engines.ridge.system import System

# Forming Z'Z squares the condition number; past this it has lost half its digits.
MAX_CONDITION = 1e8
_NULL = 1e-20


class Spectrum:
    """The decomposition ``Z = U diag(sqrt(values)) V'``.

    Attributes
    ----------
    values : ndarray
        Eigenvalues of Z'Z. Those that are 0 may be left out.
    scores : ndarray
        U'y.
    leftover : float
        The sum of squares of y outside the span of U.
    """

    def __init__(self, system: System) -> None:
        self._system = system
        values, vectors = linalg.eigh(system.gram, driver="evd", check_finite=False)
        lost = int(np.searchsorted(values, values[-1] / MAX_CONDITION))
        image = system.transpose_times if system.wide else system.times
        # Factors and repeated columns give exact zeros. Other tiny values need the slower SVD.
        if lost and np.linalg.norm(image(vectors[:, :lost])) ** 2 > _NULL * system.smallest:
            left, singular, self.axes = _svd(system)
            self.values, self.scores = singular**2, system.y @ left
            fitted = left @ self.scores
        elif system.wide:
            self.values, self._left = values[lost:], vectors[:, lost:]
            self.scores = system.y @ self._left
            fitted = self._left @ self.scores
        else:
            self.values, self.axes = values[lost:], vectors[:, lost:]
            self.scores = system.moments @ self.axes / np.sqrt(self.values)
            fitted = system.times(self.axes @ (self.scores / np.sqrt(self.values)))
        rounding = np.finfo(float).eps ** 2 * (system.y @ system.y)
        self.leftover = float(np.sum((system.y - fitted) ** 2) + rounding)

    @cached_property
    def axes(self) -> np.ndarray:
        """V, of shape (p, len(values))."""
        return self._system.transpose_times(self._left / np.sqrt(self.values))

    @property
    def real(self) -> np.ndarray:
        """Which of the `values` are more than rounding error."""
        return self.values > _NULL * self._system.smallest

    def misfit(self, sigma_b: float) -> float:
        """Give the least penalised sum of squares."""
        return self.leftover + float(self.scores**2 @ (1 / (1 + sigma_b**2 * self.values)))

    def misfit_slope(self, sigma_b: float) -> float:
        """Differentiate `misfit` in log sigma_b."""
        signal = sigma_b**2 * self.values
        return -2 * float(signal / (1 + signal) @ (self.scores**2 / (1 + signal)))

    def log_det(self, sigma_b: float) -> float:
        """Give ``log|I + sigma_b^2 Z'Z|``."""
        return float(np.log1p(sigma_b**2 * self.values).sum())

    def log_evidence(self, sigma_b: float, sigma: float | None) -> float:
        """Give log p(y), at the best `sigma` if that is None."""
        misfit = self.misfit(sigma_b)
        sigma = sigma or self._system.best_sigma(misfit)
        return self._system.log_evidence(misfit, self.log_det(sigma_b), sigma)

    def slopes(self, sigma_b: float, sigma: float | None) -> np.ndarray:
        """Differentiate `log_evidence` in log sigma_b and log sigma."""
        misfit = self.misfit(sigma_b)
        sigma = sigma or self._system.best_sigma(misfit)
        signal = sigma_b**2 * self.values
        by_sigma_b = -self.misfit_slope(sigma_b) / (2 * sigma**2) - (signal / (1 + signal)).sum()
        return np.array([by_sigma_b, misfit / sigma**2 - (self._system.n - 1)])

    def means_on_axes(self, sigma_b: float | np.ndarray) -> np.ndarray:
        """Give V' E[b]; a column of values of `sigma_b` gives a row for each."""
        return np.sqrt(self.values) * self.scores / (self.values + sigma_b**-2.0)

    def outside(self, rows: np.ndarray, along: np.ndarray) -> np.ndarray:
        """Give the squared length of rows off the axes, where the posterior is the prior."""
        if len(self.values) == self._system.p:
            return np.zeros(len(rows))
        return np.sum((rows - along @ self.axes.T) ** 2, axis=1)

    def at_rows(self, rows: np.ndarray, sigma_b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give ``z' E[b]`` and ``z' inv(A) z``, for each sigma_b and each row z."""
        along, sigma_b = rows @ self.axes, sigma_b[:, None]
        variances = 1 / (self.values + sigma_b**-2) @ along.T**2
        variances += sigma_b**2 * self.outside(rows, along)
        return self.means_on_axes(sigma_b) @ along.T, variances

    def departures(self, sigma_b: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw from N(0, inv(A)), once for each of a column of values of `sigma_b`."""
        normals = rng.standard_normal((len(sigma_b), self._system.p))
        along = normals @ self.axes
        draws = along / np.sqrt(self.values + sigma_b**-2) @ self.axes.T
        if len(self.values) < self._system.p:  # Off the axes, the posterior is the prior.
            draws += sigma_b * (normals - along @ self.axes.T)
        return draws

    def draw(self, sigma_b: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw b from its exact posterior, once for each pair of scales."""
        means = self.means_on_axes(sigma_b[:, None]) @ self.axes.T
        return means + sigma[:, None] * self.departures(sigma_b[:, None], rng)


def _svd(system: System) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give U, the singular values and V."""
    Z = system.X / system.scales
    if system.imbalance < 1e6:
        left, singular, right = linalg.svd(Z, full_matrices=False, check_finite=False)
        return left, singular, right.T
    # Only Jacobi's method keeps a small column's digits beside a huge one.
    singular, long, short, work, *_ = linalg.lapack.dgejsv(Z.T if system.wide else Z, joba=2)
    singular *= work[0] / work[1]
    return (short, singular, long) if system.wide else (long, singular, short)
