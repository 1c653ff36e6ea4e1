"""The Gaussian posterior of the weights, given the sites.

The latent values of the units are ``base + X @ W``, where W has one column of standard normal
weights for each latent function. Each site adds a precision among its unit's functions.
"""

from abc import ABC, abstractmethod
from functools import reduce
from operator import iadd
from typing import Any, override

import numpy as np
from scipy.linalg import blas, lapack

from iprior_pymc.common.factorisations import weighted_gram
from iprior_pymc.common.rows import chunks
from iprior_pymc.engines.latent.sites import AnySites, Sites
from iprior_pymc.solvers.columns import Plan
from iprior_pymc.solvers.joint import JointFactor, joint_products
from iprior_pymc.solvers.loadings import Matrix, Slope


class Gaussian(ABC):
    """The posterior of W.

    Attributes
    ----------
    mean : ndarray of shape (size, functions)
    fitted : ndarray of shape (units, functions)
        ``X @ mean``.
    pull : ndarray of shape (units, functions)
        The gradient of the log sites where every weight is 0.
    log_mass : float
        The log of the sites' integral against the prior.
    log_determinant : float
        That of the posterior precision.
    """

    def __init__(self, design: Matrix, base: np.ndarray, likelihood: Any, sites: Any) -> None:
        self.design, self.likelihood, self.link = design, likelihood, likelihood.link
        self.precisions, shifts, constant = sites.pooled(likelihood)
        self.pull = shifts - self._weigh(base)
        self.log_determinant = self._factorise(sites)
        self.mean = self._regress(self.pull)
        self.fitted = design @ self.mean
        quadratic = np.vdot(base, shifts + self.pull) + np.vdot(self.pull, self.fitted)
        self.log_mass = float(constant + 0.5 * (quadratic - self.log_determinant))

    def tilt(self, shifts: np.ndarray) -> np.ndarray:
        """Add to the units' shifts, and give the change in the mean. `log_mass` stays as it was."""
        move = self._regress(shifts)
        self.pull, self.mean = self.pull + shifts, self.mean + move
        self.fitted = self.design @ self.mean
        return move

    def _weigh(self, latent: np.ndarray) -> np.ndarray:
        return np.einsum("iab,ib->ia", self.precisions, latent)

    @abstractmethod
    def _factorise(self, sites: Sites) -> float:
        """Factorise the posterior precision, and give its log-determinant."""

    @abstractmethod
    def _regress(self, pull: np.ndarray) -> np.ndarray:
        """Multiply values of the units by X', and then by the posterior covariance."""

    @abstractmethod
    def covariances(self, rows: Matrix) -> np.ndarray:
        """Give the covariance of each row of ``rows @ W``: (rows, functions, functions)."""

    @abstractmethod
    def deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """Draw ``W - mean``, with shape (draws, size, functions)."""

    @abstractmethod
    def determinant_slope(self) -> Slope:
        """Differentiate half of `log_determinant` in the loadings."""

    def forget_rows(self) -> None:
        """Free the training rows, which `covariances` and `deviations` do not need."""
        self.design = self.design[np.zeros(0, dtype=int)]

    def residuals(self) -> np.ndarray:
        """Give the gradient of the log sites in the units' latent values, at their mean."""
        return self.pull - self._weigh(self.fitted)


class Joint(Gaussian):
    """One factorisation for all the functions, by the general solver."""

    @override
    def _factorise(self, sites: Sites) -> float:
        products = joint_products(self.design.rows, self.precisions)
        self.joint = JointFactor(self.design.loadings, products, self.link.functions)
        return self.joint.factor.log_det

    @override
    def _regress(self, pull: np.ndarray) -> np.ndarray:
        return self.joint.solve(self.design.rows.project(pull))

    @override
    def covariances(self, rows: Matrix) -> np.ndarray:
        return self.joint.covariances(rows)

    @override
    def deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        return self.joint.deviations(rng, draws)

    @override
    def determinant_slope(self) -> Slope:
        return self.joint.slope()


def _gram(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    parts = chunks(len(design), 4 * design.shape[1], 1024)
    return reduce(iadd, (weighted_gram(design[rows], weights[rows]) for rows in parts))


def _inverse_root(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Give the inverse of the lower Cholesky factor, in place, and the log-determinant."""
    root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The scales are so large that rounding hides the prior.")
    log_determinant = 2 * np.log(np.diag(root)).sum()
    return lapack.dtrtri(root, lower=True, overwrite_c=True)[0], log_determinant


def _lower_times(lower: np.ndarray, values: np.ndarray) -> np.ndarray:
    return blas.dtrmm(1.0, lower, values, lower=True)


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
        totals, rows = self._pi.sum(axis=1), self.design.array[likelihood.units].T
        schur, log_determinant = np.diag(totals), -np.log(totals).sum()
        self._roots, self._couplings = [], []
        for pi in self._pi.T:
            precision = _gram(self.design.array, likelihood.by_unit(pi))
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
    def _regress(self, pull: np.ndarray) -> np.ndarray:
        values = self.design.array.T @ pull
        own = [r @ v for r, v in zip(self._roots, self.link.contrasts @ values.T, strict=True)]
        scores = sum(c.T @ each for c, each in zip(self._couplings, own, strict=True))
        return self._given_scores(own, self._schur_root @ scores)

    @override
    def deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        own = [rng.standard_normal((len(root), draws)) for root in self._roots]
        return self._given_scores(own, rng.standard_normal((len(self._pi), draws)))

    @override
    def covariances(self, matrix: Matrix) -> np.ndarray:
        rows = matrix.array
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
    def determinant_slope(self) -> Slope:
        total = np.zeros((len(self._pi), self.design.shape[1]))
        scores = self._schur_root.T @ self._schur_root
        rows = self.design.array[self.likelihood.units].T
        for pi, root, coupling in zip(self._pi.T, self._roots, self._couplings, strict=True):
            whitened, with_scores = _lower_times(root, rows).T, scores @ coupling.T
            own = whitened + whitened @ (coupling @ with_scores)
            total += (pi[:, None] * (own - with_scores)) @ root
        return self.design.slope(self.likelihood.by_unit(total), np.eye(len(self.mean)))


def condition(design: Matrix, base: np.ndarray, likelihood: Any, sites: AnySites) -> Gaussian:
    """Give the posterior of the weights under these sites, in the form that costs least."""
    levels, _, local = design.loadings.local.shape
    shared = design.shape[1] - levels * local
    joint = _joint_operations(likelihood, (levels * local + 2 * shared) * shared**2, shared)
    form = Joint if joint < _nested_operations(likelihood, design.shape[1]) else Nested
    return form(design, base, likelihood, sites)


def _joint_operations(likelihood: Any, of_one: float, width: int) -> float:
    d = likelihood.link.functions
    return d**3 * of_one + 2.0 * d * d * len(likelihood.totals) * width**2


def _nested_operations(likelihood: Any, size: int) -> float:
    d, units, sites = likelihood.link.functions, len(likelihood.totals), len(likelihood.units)
    each = (3 * units + size) * size**2 + sites**2 * (3 * size + units)
    return (d + 1.0) * each if d > 1 else np.inf


def operations(likelihood: Any, plan: Plan) -> float:
    """Count those of one `condition`."""
    joint = _joint_operations(likelihood, 2 * plan.operations, plan.dense + plan.local)
    return min(joint, _nested_operations(likelihood, plan.size))
