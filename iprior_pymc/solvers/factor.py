"""The posterior of the weights, given weighted cross-products A of the columns.

With J the loadings, the weights' precision is ``I + J'A J``. Each level's own weights z are
eliminated in turn, with ``P = I + J'A J`` within the level. That leaves a dense precision Q for the
shared weights. If the I-prior's shared weights q are tied to z by shares T, eliminating z turns
their prior into a further observation ``K x = t``, of covariance

    N = I - T'T + T' inv(P) T,        and        log det = log det P + log det N + log det Q.

Q is in the working coordinates x of a `Root`. Every matrix that is factorised is positive definite.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from iprior_pymc.solvers.loadings import Loadings, Matrix, Slope
from iprior_pymc.solvers.rows import Coefficients, Products, flat, loops

_LEAST_PIVOT = 1e-12  # of its diagonal entry; a smaller one has too few digits for a determinant


class Cholesky:
    """The factor ``L L'`` of a positive definite matrix, which it overwrites."""

    def __init__(self, matrix: np.ndarray) -> None:
        least = np.sqrt(_LEAST_PIVOT * np.abs(matrix.diagonal()))
        self.lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        failed = failed or (self.lower.diagonal() < least).any()
        self.log_det = np.nan if failed else 2 * np.log(self.lower.diagonal()).sum()
        if not np.isfinite(self.log_det):
            raise np.linalg.LinAlgError("The scales are so large that rounding hides the prior.")

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply by the inverse."""
        return lapack.dpotrs(self.lower, vectors, lower=True)[0]

    def whiten(self, vectors: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Multiply by ``inv(L)``, or by its transpose."""
        return lapack.dtrtrs(self.lower, vectors, lower=True, trans=int(transposed))[0]

    @cached_property
    def inverse(self) -> np.ndarray:
        """The inverse."""
        lower = lapack.dpotri(self.lower, lower=True)[0]
        inverse = lower.T + lower
        inverse.flat[:: len(inverse) + 1] /= 2
        return inverse


def _add_to_each(whole: np.ndarray, matrix: np.ndarray, functions: int) -> None:
    for a in range(functions):
        whole[a::functions, a::functions] += matrix


class Factor:
    """The posterior for some `loadings` and `products`. The prior of any `free` weights is flat.

    Attributes
    ----------
    log_det : float
        That of the posterior precision, over the prior's.
    """

    def __init__(self, loadings: Loadings, products: Products, free: slice = slice(0, 0)) -> None:
        self.loadings, self.products, j = loadings, products, loadings.local
        self._weighted = products.local @ j
        self._roots = np.empty((len(j), j.shape[2], j.shape[2]))
        self.log_det = loops().invert_roots(j.mT @ self._weighted, self._roots) if j.size else 0.0
        self._inverses = self._roots.mT @ self._roots
        self._gains = j @ self._inverses
        self._left = products.less_across(self._gains @ j.mT)
        self._reach = loadings.shared_project(self._left.T).T  # symmetric, so this is in C order
        precision = loadings.shared_project(self._reach)
        root, count = loadings.root, loadings.functions
        at = slice(count * loadings.first, count * (loadings.first + len(root.matrix)))
        priors, size = np.ones(len(precision)), sum(loadings.sizes)
        priors[at] = np.repeat(root.idle, count)
        priors[free.start - size : free.stop - size] = 0
        if ties := loadings.ties:  # which give the I-prior's precision
            self._tied = self._inverses @ ties.shares
            self._crossed = products.border.T @ flat(j @ self._tied)
            self._n = Cholesky(ties.root @ ties.root + ties.project(self._tied))
            k = loadings.shared_project(self._crossed).T
            _add_to_each(k[:, at], root.weights, count)
            self._k = self._n.solve(k)
            precision += k.T @ self._k
            self.log_det += self._n.log_det
        else:
            _add_to_each(precision[at, at], root.precision, count)
        precision.flat[:: len(precision) + 1] += priors
        self._q = Cholesky(precision)
        self.log_det += self._q.log_det - count * root.log_det
        if not np.isfinite(self.log_det):
            raise np.linalg.LinAlgError("The scales are so large that rounding hides the prior.")

    def solve(self, pull: Coefficients, start: np.ndarray | None = None) -> np.ndarray:
        """Give the weights' posterior mean, from the columns' weighted sums of some responses.

        From those of the residuals at some weights, give the step to that mean. The `start` is
        then those weights, with zeros for any free ones.
        """
        loadings, own, e, right = self.loadings, self._gains.mT @ pull.local, None, 0.0
        if start is not None:
            z, e, right = loadings.pulls_of(-start)
            own += self._inverses @ z
        left = pull.shared - self.products.border.T @ flat(loadings.local @ own)
        right += loadings.shared_project(left)
        if ties := loadings.ties:
            right += self._k.T @ (ties.project(own) + (0 if e is None else ties.root @ e))
        return self._completed(own, self._q.solve(right), e)

    def _completed(self, z: np.ndarray, x: np.ndarray, e: np.ndarray | None = None) -> np.ndarray:
        """Condition each level's weights z, and what ties them, on the shared ones x."""
        loadings = self.loadings
        moved = z - self._gains.mT @ self.products.by_level(loadings.shared_times(x))
        if ties := loadings.ties:
            e = np.zeros((len(ties.root), x.shape[1])) if e is None else e
            misfit = self._k @ x - self._n.solve(ties.project(z) + ties.root @ e)
            moved += (flat(self._tied) @ misfit).reshape(z.shape)
            moved -= ties.spread(ties.damping @ ties.project(moved) + e + ties.root @ misfit)
        return np.concatenate([flat(moved), loadings.weights_of(x)])

    @property
    def normals(self) -> int:
        """How many standard normals make one draw."""
        return (
            self.loadings.sizes[0]
            + self.loadings.sums
            + (len(self._k) if self.loadings.ties else 0)
        )

    def deviations(self, normals: np.ndarray) -> np.ndarray:
        """Turn columns of standard normals into draws of the weights less their mean.

        The last weights depend on the last normals alone.
        """
        local, shared = self.loadings.sizes[0], self.loadings.sums
        z = self._roots.mT @ normals[:local].reshape(*self._roots.shape[:2], normals.shape[1])
        x = self._q.whiten(normals[-shared:], transposed=True)
        return self._completed(z, x, normals[local : local + self.normals - local - shared])

    def _within(self) -> np.ndarray:
        """Give each level's block of the covariance of the border times the shared coefficients."""
        loadings, products, inverse = self.loadings, self.products, self._q.inverse
        if isinstance(products.border, np.ndarray) and len(products.border) < len(inverse):
            border = loadings.shared_project(products.border.T).T
            return products._replace(border=border).within(inverse)
        return products.within(loadings.shared_times(loadings.shared_times(inverse).T))

    @cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance of each level's z, and its border times the coefficients' with z."""
        loadings, products, gains = self.loadings, self.products, self._gains
        if not gains.size:
            return self._inverses, gains
        bordered = -self._within() @ gains
        covariance = self._inverses - gains.mT @ bordered
        if loadings.ties:
            spread = self._q.solve(self._k.T)
            mixed = products.by_level(loadings.shared_times(spread)) @ self._tied.mT
            bordered += mixed
            mixed = gains.mT @ mixed
            tied = flat(self._tied) @ (self._k @ spread - self._n.inverse)
            covariance += tied.reshape(self._tied.shape) @ self._tied.mT - mixed - mixed.mT
        return covariance, bordered

    def slope(self) -> Slope:
        """Differentiate half of `log_det` in the loadings."""
        reach = self._reach + self._crossed @ self._k if self.loadings.ties else self._reach
        covariance, bordered = self._levels
        right = Coefficients(covariance, self.loadings.sums_of(self._q.inverse))
        slope = self.loadings.slope(Coefficients(self._weighted, reach), right)
        return slope._replace(local=slope.local + bordered)

    def covariance(self, other: Loadings) -> Products:
        """Give that of the coefficients that some `other` loadings make of the weights."""
        local = other.local @ self._levels[0] @ other.local.mT
        spread = other.shared_times(self._q.inverse).T
        moves = -self._gains.mT @ self.products.by_level(self.loadings.shared_times(spread))
        if self.loadings.ties:
            moves += (flat(self._tied) @ (self._k @ spread)).reshape(moves.shape)
        return Products(local, flat(other.local @ moves), other.shared_times(spread))

    def variances(self, matrix: Matrix) -> np.ndarray:
        """Give the variance of each row of ``matrix @ weights``."""
        return np.maximum(matrix.rows.forms(self.covariance(matrix.loadings)), 0)

    def new_weight(self, own: Loadings, sizes: Coefficients) -> tuple[Products, Products]:
        """Give two quadratic forms in a row's columns, about a weight that it adds to the I-prior.

        That weight adds `sizes` times the row's columns to the coefficients, and `own` gives the
        row's own value. One form is the information about the weight. The other is the fit at that
        row, if the responses were what a unit of the weight adds to them.
        """
        loadings, products, gains = self.loadings, self.products, self._gains
        size, ties = sizes.local.mT, loadings.ties
        everything = np.eye(len(products.shared))
        border = products.by_level(everything) if size.any() else None
        # For each kind of column: the levels' weights that it gives, and what it leaves of itself.
        moved, direct = gains.mT @ products.local * size, self._inverses @ own.local.mT
        kept = np.eye(size.shape[2]) * size - loadings.local @ moved

        def whitened(z: np.ndarray, left: np.ndarray, y: np.ndarray, t: Any) -> Coefficients:
            """Give each column's pull on the shared weights, and then on their ties."""
            local = np.zeros((0, y.shape[1]))
            if border is not None:
                local = loadings.shared_project(flat(left.mT @ border).T).T
            y = np.vstack([local, y]).T
            if ties:
                t = np.vstack([flat(z.mT @ ties.shares)[: len(local)], t]).T
                y = np.vstack([self._q.whiten(y + self._k.T @ t), self._n.whiten(t)])
            else:
                y = self._q.whiten(y)
            levels = np.zeros((*z.shape[::2], len(y))) if border is None else y.T[: len(local)]
            return Coefficients(levels.reshape(*z.shape[::2], len(y)), y.T[len(local) :])

        crossed = self._crossed * sizes.shared if ties else np.empty((len(everything), 0))
        weight = whitened(moved, kept, self._reach * sizes.shared, crossed)
        row = whitened(
            direct, -loadings.local @ direct, own.shared_project(everything).T, 0 * crossed
        )
        signs = np.where(np.arange(row.shared.shape[1]) < len(self._q.lower), 1.0, -1.0)

        def form(a: Coefficients, sign: float, local: Any, across: Any, shared: Any) -> Products:
            a = Coefficients(a.local * (sign * signs), a.shared * (sign * signs))
            local, shared = local + a.local @ weight.local.mT, shared + a.shared @ weight.shared.T
            if border is None:
                return Products(0 * local, np.zeros(products.border.shape), (shared + shared.T) / 2)
            mixed = flat(a.local) @ weight.shared.T + flat(weight.local) @ a.shared.T
            mixed += flat(across @ border) * sizes.shared.T
            return Products(local, mixed / 2, (shared + shared.T) / 2)

        left = sizes.shared * self._left * sizes.shared.T
        return (
            form(weight, -1.0, size.mT * (products.local @ kept), 2 * kept.mT, left),
            form(row, 1.0, own.local @ moved, own.local @ gains.mT, 0.0),
        )
