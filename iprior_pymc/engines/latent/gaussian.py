"""The Gaussian posterior of the weights, given the sites of expectation propagation.

The latent values of the units are ``base + X @ W``, where W has one column of standard normal
weights for each latent function. Each site adds a precision among its unit's functions.
"""

from abc import ABC, abstractmethod
from functools import reduce
from itertools import combinations_with_replacement
from operator import iadd
from typing import override

import numpy as np
from scipy.linalg import blas, lapack

from iprior_pymc.common.rows import chunks
from iprior_pymc.engines.latent.sites import Sites
from iprior_pymc.families.probit import Likelihood


class Gaussian(ABC):
    """The posterior of W.

    Attributes
    ----------
    mean : ndarray of shape (size, functions)
    log_mass : float
        The log of the sites' integral against the prior.
    """

    def __init__(
        self, design: np.ndarray, base: np.ndarray, likelihood: Likelihood, sites: Sites
    ) -> None:
        self.design, self.likelihood, self.link = design, likelihood, likelihood.link
        precisions, shifts = sites.in_latent(self.link.leads[likelihood.labels])
        self.precisions = likelihood.by_unit(likelihood.counts[:, None, None] * precisions)
        shifts = likelihood.by_unit(likelihood.counts[:, None] * shifts[:, :, 0])
        self._pull = shifts - self._weigh(base)
        log_determinant = self._factorise(sites)
        projected = design.T @ self._pull
        self.mean = self._solve(projected)
        quadratic = np.vdot(base, shifts + self._pull) + np.vdot(projected, self.mean)
        constant = likelihood.counts @ sites.log_constants()
        self.log_mass = float(constant + 0.5 * (quadratic - log_determinant))

    def _weigh(self, latent: np.ndarray) -> np.ndarray:
        return np.einsum("iab,ib->ia", self.precisions, latent)

    @abstractmethod
    def _factorise(self, sites: Sites) -> float:
        """Factorise the posterior precision, and give its log-determinant."""

    @abstractmethod
    def _solve(self, values: np.ndarray) -> np.ndarray:
        """Multiply an array shaped like W by the posterior covariance."""

    @abstractmethod
    def covariances(self, rows: np.ndarray) -> np.ndarray:
        """Give the covariance of each row of ``rows @ W``: (rows, functions, functions)."""

    @abstractmethod
    def deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """Draw ``W - mean``, with shape (draws, size, functions)."""

    @abstractmethod
    def _curvature_term(self) -> np.ndarray:
        """Give the covariance of the precision-weighted latent values with W, summed over them."""

    def forget_rows(self) -> None:
        """Free the training rows, which `covariances` and `deviations` do not need."""
        self.design = self.design[:0].copy()

    def variances(self) -> np.ndarray:
        """Give the variances in each row of W, summed."""
        return np.einsum("iaa->i", self.covariances(np.eye(len(self.mean))))

    def residuals(self) -> np.ndarray:
        """Give the gradient of the log sites in the units' latent values, at their mean."""
        return self._pull - self._weigh(self.design @ self.mean)

    def slope(self) -> np.ndarray:
        """Differentiate `log_mass` in X."""
        slope, residuals = self._curvature_term(), self.residuals()
        for rows in chunks(*slope.shape):
            slope[rows] = residuals[rows] @ self.mean.T - slope[rows]
        return slope


def _gram(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give ``X' diag(weights) X``, in half the time if no weight is negative."""
    positive = weights.min() >= 0

    def part(rows: slice) -> np.ndarray:
        scaled = design[rows] * (np.sqrt(weights[rows]) if positive else weights[rows])[:, None]
        return scaled.T @ (scaled if positive else design[rows])

    return reduce(iadd, map(part, chunks(len(design), 4 * design.shape[1], 1024)))


def _inverse_root(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Give the inverse of the lower Cholesky factor, in place, and the log-determinant."""
    root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The scales are so large that rounding hides the prior.")
    log_determinant = 2 * np.log(np.diag(root)).sum()
    return lapack.dtrtri(root, lower=True, overwrite_c=True)[0], log_determinant


def _lower_times(lower: np.ndarray, values: np.ndarray) -> np.ndarray:
    return blas.dtrmm(1.0, lower, values, lower=True)


class Joint(Gaussian):
    """One factorisation for all the functions, which suits two classes or a small basis."""

    @override
    def _factorise(self, sites: Sites) -> float:
        functions, size = self.link.functions, self.design.shape[1]
        precision = np.zeros((functions, size, functions, size))
        for a, b in combinations_with_replacement(range(functions), 2):
            precision[a, :, b] = _gram(self.design, self.precisions[:, a, b])  # one triangle serves
        square = precision.reshape(functions * size, -1)
        square[np.diag_indices_from(square)] += 1
        self._root, log_determinant = _inverse_root(square)
        return log_determinant

    @override
    def variances(self) -> np.ndarray:
        return np.vecdot(self._root.T, self._root.T).reshape(self.link.functions, -1).sum(axis=0)

    def _covariance(self) -> np.ndarray:
        return (self._root.T @ self._root).reshape(2 * (self.link.functions, self.design.shape[1]))

    @override
    def _solve(self, values: np.ndarray) -> np.ndarray:
        return (self._root.T @ (self._root @ values.T.ravel())).reshape(values.T.shape).T

    @override
    def covariances(self, rows: np.ndarray) -> np.ndarray:
        functions = self.link.functions
        result = np.empty((len(rows), functions, functions))
        covariance = None if self.link.binary else self._covariance()
        for chunk in chunks(len(rows), 4 * rows.shape[1], 1024):
            part = rows[chunk]
            if covariance is None:
                whitened = _lower_times(self._root, part.T)
                result[chunk, 0, 0] = np.einsum("ji,ji->i", whitened, whitened)
                continue
            for a, b in combinations_with_replacement(range(functions), 2):
                values = np.einsum("ij,ij->i", part @ covariance[a, :, b], part)
                result[chunk, a, b] = result[chunk, b, a] = values
        return result

    @override
    def deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        values = rng.standard_normal((draws, len(self._root))) @ self._root
        return values.reshape(draws, self.link.functions, -1).mT

    @override
    def _curvature_term(self) -> np.ndarray:
        covariance, total = self._covariance(), np.zeros_like(self.design)
        for a, b in combinations_with_replacement(range(self.link.functions), 2):
            block = covariance[a, :, b] + (a != b) * covariance[b, :, a]
            for rows in chunks(len(total), 4 * len(block), 1024):
                total[rows] += self.precisions[rows, a, b, None] * (self.design[rows] @ block)
        return total


class Nested(Gaussian):
    """One factorisation for each class and one more, so the cost is linear in their number.

    Let u be each site's winning score, ``z + mu_j``. A site is then a sum of terms
    ``pi_k (u - mu_k) ** 2``, with ``pi_j = 1``, so given u the classes' weights are independent,
    with precisions ``B_k = I + X' diag(pi_k) X``. The precision of u is the Schur complement
    ``diag(sum_k pi_k) - sum_k C_k' C_k``, where ``C_k = chol(B_k)^-1 X' diag(pi_k)``.
    """

    @override
    def _factorise(self, sites: Sites) -> float:
        likelihood = self.likelihood
        self._pi = np.ones((len(likelihood.units), self.link.classes))
        np.put_along_axis(self._pi, self.link.rivals[likelihood.labels], sites.precisions, axis=1)
        self._pi *= likelihood.counts[:, None]
        totals, rows = self._pi.sum(axis=1), self.design[likelihood.units].T
        schur, log_determinant = np.diag(totals), -np.log(totals).sum()
        self._roots, self._couplings = [], []
        for pi in self._pi.T:
            precision = _gram(self.design, likelihood.by_unit(pi))
            precision[np.diag_indices_from(precision)] += 1
            root, part = _inverse_root(precision)
            coupling = _lower_times(root, rows * pi)
            schur -= coupling.T @ coupling
            log_determinant += part
            self._roots.append(root)
            self._couplings.append(coupling)
        self._schur_root, part = _inverse_root(schur)
        return log_determinant + part

    def _given_scores(self, own: list[np.ndarray], scores: np.ndarray) -> np.ndarray:
        """Give each class's weights from its own whitened part and the whitened scores."""
        scores = self._schur_root.T @ scores
        parts = zip(self._roots, self._couplings, own, strict=True)
        weights = np.array([root.T @ (each + coupling @ scores) for root, coupling, each in parts])
        return weights.T @ self.link.contrasts

    @override
    def _solve(self, values: np.ndarray) -> np.ndarray:
        own = [r @ v for r, v in zip(self._roots, self.link.contrasts @ values.T, strict=True)]
        scores = sum(c.T @ each for c, each in zip(self._couplings, own, strict=True))
        return self._given_scores(own, self._schur_root @ scores)

    @override
    def deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        own = [rng.standard_normal((len(root), draws)) for root in self._roots]
        return self._given_scores(own, rng.standard_normal((len(self._pi), draws)))

    @override
    def covariances(self, rows: np.ndarray) -> np.ndarray:
        contrasts, sites = self.link.contrasts, len(self._pi)
        result = np.empty((len(rows), self.link.functions, self.link.functions))
        for chunk in chunks(len(rows), sites * len(contrasts), 256):
            part = rows[chunk].T
            own = np.empty((part.shape[1], len(contrasts)))
            shared = np.empty((part.shape[1], len(contrasts), sites))
            for k, (root, coupling) in enumerate(zip(self._roots, self._couplings, strict=True)):
                whitened = _lower_times(root, part)
                own[:, k] = np.einsum("ji,ji->i", whitened, whitened)
                shared[:, k] = _lower_times(self._schur_root, (whitened.T @ coupling).T).T
            shared = contrasts.T @ shared
            result[chunk] = shared @ shared.mT + (contrasts.T * own[:, None]) @ contrasts
        return result

    @override
    def _curvature_term(self) -> np.ndarray:
        total = np.zeros((len(self._pi), self.design.shape[1]))
        scores = self._schur_root.T @ self._schur_root
        rows = self.design[self.likelihood.units].T
        for pi, root, coupling in zip(self._pi.T, self._roots, self._couplings, strict=True):
            whitened, with_scores = _lower_times(root, rows).T, scores @ coupling.T
            own = whitened + whitened @ (coupling @ with_scores)
            total += (pi[:, None] * (own - with_scores)) @ root
        return self.likelihood.by_unit(total)


def cheaper(likelihood: Likelihood, size: int) -> tuple[type[Gaussian], float]:
    """Choose the form that needs fewer operations for a basis of this `size`, and count them."""
    d, units, sites = likelihood.link.functions, len(likelihood.totals), len(likelihood.units)
    joint = 2.0 * d * d * units * size**2 + (1 + (d > 1)) * (d * size) ** 3
    nested = (d + 1.0) * ((3 * units + size) * size**2 + sites**2 * (3 * size + units))
    return (Joint, joint) if d == 1 or joint < nested else (Nested, nested)
