"""The closed-form posterior: b ~ N(inv(A) Z'y, sigma^2 inv(A)), with A = Z'Z + I / sigma_b^2.

Variances here are for sigma = 1.
"""

from functools import cached_property
from typing import override

import numpy as np
from scipy.linalg import blas, cho_solve, lapack

from iprior_pymc.engines.ridge.scales import ScalePosterior
from iprior_pymc.engines.ridge.spectrum import MAX_CONDITION, Spectrum
from iprior_pymc.engines.ridge.system import System


class FromSpectrum:
    """The posterior for any shape and conditioning of Z."""

    def __init__(self, spectrum: Spectrum, sigma_b: float) -> None:
        self._spectrum, self._sigma_b = spectrum, sigma_b
        self._axes, self._prior = spectrum.axes, sigma_b**2
        self._along = 1 / (spectrum.values + sigma_b**-2)
        # Off the axes, the posterior is the prior.
        self._spans_all = len(self._along) == len(self._axes)
        self.mean = self._axes @ spectrum.means_on_axes(sigma_b)
        self.log_det = spectrum.log_det(sigma_b)

    def variances(self) -> np.ndarray:
        """Give the diagonal of inv(A)."""
        weights = self._axes**2
        variances = weights @ self._along
        if not self._spans_all:
            # 1 - sum(weights) is mere rounding for a column that lies within the axes' span.
            outside = 1 - weights.sum(1)
            close = np.flatnonzero(outside < 1e-6)
            if self._prior > MAX_CONDITION * variances.min() and len(close):
                units = np.zeros((len(close), len(variances)))
                units[np.arange(len(close)), close] = 1
                outside[close] = self._spectrum.outside(units, self._axes[close])
            variances += self._prior * np.maximum(outside, 0)
        return variances

    def row_variances(self, rows: np.ndarray) -> np.ndarray:
        """Give ``z' inv(A) z`` for each row z."""
        along = rows @ self._axes
        return along**2 @ self._along + self._prior * self._spectrum.outside(rows, along)

    def departures(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from N(0, inv(A))."""
        return self._spectrum.departures(np.full((count, 1), self._sigma_b), rng)


class OverScales(FromSpectrum):
    """Mean square errors of the posterior mean at one sigma_b, when the scales are uncertain.

    Parameters
    ----------
    spectrum : Spectrum
    sigma_b, sigma : float
        The estimates. Variances are in units of this ``sigma^2``.
    scales : ScalePosterior
    """

    def __init__(
        self, spectrum: Spectrum, sigma_b: float, sigma: float, scales: ScalePosterior
    ) -> None:
        super().__init__(spectrum, sigma_b)
        nodes, masses = scales.nodes[:, None], np.exp(scales.log_masses)
        weights = masses * (scales.best_sigma(scales.nodes) / sigma) ** 2
        self.noise = float(weights.sum())  # the mean of sigma^2, in those units
        self._along = weights @ (1 / (spectrum.values + nodes**-2))
        self._prior = float(weights @ scales.nodes**2)
        shifts = (spectrum.means_on_axes(nodes) - spectrum.means_on_axes(sigma_b)) / sigma
        shifts /= scales.sd_of_t  # these variances are squared scales, which that will inflate
        self._shifts = self._axes @ np.linalg.qr(np.sqrt(masses)[:, None] * shifts, "r").T

    @override
    def variances(self) -> np.ndarray:
        return super().variances() + np.sum(self._shifts**2, axis=1)

    @override
    def row_variances(self, rows: np.ndarray) -> np.ndarray:
        return super().row_variances(rows) + np.sum((rows @ self._shifts) ** 2, axis=1)


class FromCholesky:
    """The posterior from ``A = D L L' D`` with D diagonal: ten times cheaper than the spectrum.

    Raises
    ------
    numpy.linalg.LinAlgError
        If A is too ill-conditioned for the result to be trusted.
    """

    def __init__(self, system: System, sigma_b: float) -> None:
        self._norms = np.sqrt(system.squares + sigma_b**-2)
        matrix = system.gram.T / self._norms
        matrix /= self._norms[:, None]
        np.fill_diagonal(matrix, 1)
        size = lapack.dlange("1", matrix)
        self._lower, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
        if failed or lapack.dpocon(self._lower, size, uplo="L")[0] < 1 / MAX_CONDITION:
            raise np.linalg.LinAlgError("A is ill-conditioned.")
        solved = cho_solve((self._lower, True), system.moments / self._norms, check_finite=False)
        self.mean = solved / self._norms
        self.log_det = 2 * float(np.log(sigma_b * self._norms * self._lower.diagonal()).sum())

    @cached_property
    def _inverse(self) -> np.ndarray:
        return lapack.dtrtri(self._lower, lower=True)[0]

    def variances(self) -> np.ndarray:
        """Give the diagonal of inv(A)."""
        return np.einsum("ij,ij->j", self._inverse, self._inverse) / self._norms**2

    def row_variances(self, rows: np.ndarray) -> np.ndarray:
        """Give ``z' inv(A) z`` for each row z."""
        whitened = blas.dtrmm(1, self._inverse, (rows / self._norms).T, lower=True)
        return np.einsum("ij,ij->j", whitened, whitened)

    def departures(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from N(0, inv(A))."""
        return rng.standard_normal((count, len(self._norms))) @ self._inverse / self._norms


type Posterior = FromSpectrum | FromCholesky
