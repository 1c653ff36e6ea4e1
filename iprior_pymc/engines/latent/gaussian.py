"""The Gaussian posterior of the weights, given the sites.

The latent values of the units are ``base + X @ W``, where W has one column of standard normal
weights for each latent function. Each site adds a precision among its unit's functions.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from operator import iadd
from typing import Any, override

import numpy as np
from scipy.linalg import blas, lapack

from iprior_pymc.common.rows import chunks
from iprior_pymc.engines.latent.blocked import BlockedRows, Matrix
from iprior_pymc.engines.latent.sites import AnySites, Sites


class Gaussian(ABC):
    """The posterior of W.

    Attributes
    ----------
    mean : ndarray of shape (size, functions)
    log_mass : float
        The log of the sites' integral against the prior.
    log_determinant : float
        That of the posterior precision.
    """

    def __init__(self, design: Any, base: np.ndarray, likelihood: Any, sites: Any) -> None:
        self.design, self.likelihood, self.link = design, likelihood, likelihood.link
        self.precisions, shifts, constant = sites.pooled(likelihood)
        self._pull = shifts - self._weigh(base)
        self.log_determinant = self._factorise(sites)
        projected = design.T @ self._pull
        self.mean = self._solve(projected)
        quadratic = np.vdot(base, shifts + self._pull) + np.vdot(projected, self.mean)
        self.log_mass = float(constant + 0.5 * (quadratic - self.log_determinant))

    def tilt(self, shifts: np.ndarray) -> np.ndarray:
        """Add to the units' shifts, and give the change in the mean. `log_mass` stays as it was."""
        move = self._solve(self.design.T @ shifts)
        self._pull, self.mean = self._pull + shifts, self.mean + move
        return move

    def _weigh(self, latent: np.ndarray) -> np.ndarray:
        return np.einsum("iab,ib->ia", self.precisions, latent)

    @abstractmethod
    def _factorise(self, sites: Sites) -> float:
        """Factorise the posterior precision, and give its log-determinant."""

    @abstractmethod
    def _solve(self, values: np.ndarray) -> np.ndarray:
        """Multiply an array shaped like W by the posterior covariance."""

    @abstractmethod
    def covariances(self, rows: Any) -> np.ndarray:
        """Give the covariance of each row of ``rows @ W``: (rows, functions, functions)."""

    @abstractmethod
    def deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """Draw ``W - mean``, with shape (draws, size, functions)."""

    def _curvature_term(self) -> np.ndarray:
        """Give the covariance of the precision-weighted latent values with W, summed over them."""
        raise NotImplementedError

    def forget_rows(self) -> None:
        """Free the training rows, which `covariances` and `deviations` do not need."""
        self.design = self.design[:0].copy()

    def variances(self) -> np.ndarray:
        """Give the variances in each row of W, summed."""
        return np.einsum("iaa->i", self.covariances(np.eye(len(self.mean))))

    def residuals(self) -> np.ndarray:
        """Give the gradient of the log sites in the units' latent values, at their mean."""
        return self._pull - self._weigh(self.design @ self.mean)

    def slope(self) -> Any:
        """Differentiate `log_mass` in X."""
        slope, residuals = self._curvature_term(), self.residuals()
        for rows in chunks(*slope.shape):
            slope[rows] = residuals[rows] @ self.mean.T - slope[rows]
        return slope

    def slope_along(self, vectors: np.ndarray) -> np.ndarray:
        """Give ``vectors.T @ slope()``."""
        return vectors.T @ self.slope()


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
        covariance = None if functions == 1 else self._covariance()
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
    def slope_along(self, vectors: np.ndarray) -> np.ndarray:
        if self.link.functions > 1:
            return super().slope_along(vectors)
        parts = chunks(len(vectors), 40 * vectors.shape[1], 1024)
        mixed = sum(vectors[r].T @ (self.precisions[r, 0] * self.design[r]) for r in parts)
        return (vectors.T @ self.residuals()) @ self.mean.T - mixed @ (self._root.T @ self._root)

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


class Blocked(Gaussian):
    """One function whose design is `BlockedRows`, ``X = S + F U'``, at a cost linear in the groups.

    The precision is ``D + Y N Y'``, for the block-diagonal ``D = I + S'W S = L L'``, the few
    columns ``Y = [S'W F, U]`` and ``N = [[0, I], [I, F'W F]]``. With ``inv(L) Y = Q R``, it differs
    from D only along Q, where it is ``I + R N R'``.
    """

    design: BlockedRows

    @override
    def _factorise(self, sites: AnySites) -> float:
        design, weights = self.design, self.precisions[:, 0]
        local, width = design.own.shape[1], design.shared.shape[1]
        own_size = design.count * local
        weighted = weights * design.shared
        own = (design.sparse.T @ (weights * design.own))[:own_size].reshape(-1, local, local)
        self._own_roots, log_determinant = _inverse_roots(own + np.eye(local))

        columns = np.hstack([design.sparse.T @ weighted, design.directions])
        self._axes, upper = np.linalg.qr(self._by_group(self._own_roots, columns))
        mixed, shared = upper[:, :width] @ upper[:, width:].T, upper[:, width:]
        inner = mixed + mixed.T + shared @ (design.shared.T @ weighted) @ shared.T
        self._root, part = _inverse_root(inner + np.eye(len(inner)))
        self._root = np.tril(self._root)
        return log_determinant + part

    @staticmethod
    def _by_group(matrices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Multiply each group's rows by its matrix, and leave the shared rows as they are."""
        groups, local = matrices.shape[:2]
        own = values[: groups * local].reshape(groups, local, -1)
        own = np.einsum("gij,gjc->gic", matrices, own).reshape(groups * local, -1)
        return np.vstack([own, values[groups * local :]])

    def _unwhiten(self, values: np.ndarray, inner: np.ndarray) -> np.ndarray:
        along = self._axes.T @ values
        return self._by_group(self._own_roots.mT, values + self._axes @ (inner @ along - along))

    @override
    def _solve(self, values: np.ndarray) -> np.ndarray:
        return self._unwhiten(self._by_group(self._own_roots, values), self._root.T @ self._root)

    @override
    def deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        normals = rng.standard_normal((draws, len(self.mean))).T
        return self._unwhiten(normals, self._root.T).T[..., None]

    @cached_property
    def _blocks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The covariance within each group, of each group's weights with U, and along U."""
        roots, directions = self._own_roots, self.design.directions
        groups, local = roots.shape[:2]
        axes = roots.mT @ self._axes[: groups * local].reshape(groups, local, -1)
        change = self._root.T @ self._root - np.eye(len(self._root))
        own = roots.mT @ roots + (axes @ change) @ axes.mT
        solved = self._solve(directions)
        return own, solved[: groups * local].reshape(groups, local, -1), directions.T @ solved

    def _with_weights(self, rows: BlockedRows) -> tuple[np.ndarray, np.ndarray]:
        """Give each row's covariance with its own group's weights, and with those along U."""
        own, mixed, shared = self._blocks
        own, mixed = own[rows.groups], mixed[rows.groups]
        return (
            np.einsum("rij,rj->ri", own, rows.own) + np.einsum("rij,rj->ri", mixed, rows.shared),
            np.einsum("rij,ri->rj", mixed, rows.own) + rows.shared @ shared,
        )

    def _parts(self, rows: BlockedRows) -> Iterator[slice]:
        return chunks(len(rows), 8 * rows.own.shape[1] * rows.shared.shape[1])

    @override
    def covariances(self, rows: BlockedRows) -> np.ndarray:
        variances = np.empty(len(rows))
        for some in self._parts(rows):
            own, shared = self._with_weights(part := rows[some])
            variances[some] = np.einsum("ri,ri->r", own, part.own)
            variances[some] += np.einsum("ri,ri->r", shared, part.shared)
        return np.maximum(variances, 0)[:, None, None]

    @override
    def slope(self) -> BlockedRows:
        design, residuals, weights = self.design, self.residuals(), self.precisions[:, 0]
        groups, local = self._own_roots.shape[:2]
        own = residuals * self.mean[: groups * local].reshape(groups, local)[design.groups]
        shared = residuals * (self.mean.T @ design.directions)
        for some in self._parts(design):
            with_own, with_shared = self._with_weights(design[some])
            own[some] -= weights[some] * with_own
            shared[some] -= weights[some] * with_shared
        return replace(design, own=own, shared=shared)


def _inverse_roots(matrices: np.ndarray) -> tuple[np.ndarray, float]:
    """Apply `_inverse_root` to a stack of small matrices."""
    if matrices.shape[1] == 1:  # LAPACK's overhead would swamp the arithmetic
        return matrices**-0.5, np.log(matrices).sum()
    roots = np.linalg.cholesky(matrices)
    return np.linalg.inv(roots), 2 * np.log(np.einsum("gii->gi", roots)).sum()


def condition(design: Matrix, base: np.ndarray, likelihood: Any, sites: AnySites) -> Gaussian:
    """Give the posterior of the weights under these sites, in the form that costs least."""
    form = Blocked if isinstance(design, BlockedRows) else cheaper(likelihood, design.shape[1])[0]
    return form(design, base, likelihood, sites)


def cheaper(likelihood: Any, size: int) -> tuple[type[Gaussian], float]:
    """Choose the form that needs fewer operations for a basis of this `size`, and count them."""
    d, units, sites = likelihood.link.functions, len(likelihood.totals), len(likelihood.units)
    joint = 2.0 * d * d * units * size**2 + (1 + (d > 1)) * (d * size) ** 3
    nested = (d + 1.0) * ((3 * units + size) * size**2 + sites**2 * (3 * size + units))
    return (Joint, joint) if d == 1 or joint < nested else (Nested, nested)
