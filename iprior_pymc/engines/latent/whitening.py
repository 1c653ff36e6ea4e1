"""Coordinates in which the weights are nearly standard normal, whatever the scales.

If the likelihood of ``g = A w`` were ``exp(pull' g - g' K g / 2)``, the weights would be::

    w = inv(Q) A pull + inv(L)' z,        Q = I + A K A = L L',        z ~ N(0, I)

Sampling z removes the funnel between scales and weights, whether the data are weak or strong. EP
supplies K and the pull, which affect only the efficiency. The *head* applies the formula to the
intercept and the directions that the blocks share most; the *tail* takes the rest one by one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from iprior_pymc.engines.latent.gaussian import Gaussian
from iprior_pymc.engines.latent.space import Operator, times

HEAD = 64

type Step = tuple[np.ndarray, float, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]]
"""Weights, the log Jacobian, and the pullback from a gradient in them to those in z and A."""

type Pullback = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, float]]
"""From gradients in the weights and A to those in z, the parameters' logs and log sharpness."""


def head(matrix: np.ndarray, curvature: np.ndarray, pull: np.ndarray, z: np.ndarray) -> Step:
    """Apply the formula with full matrices. The pullback includes the log Jacobian's gradient."""
    weighted, identity = matrix @ curvature, np.eye(len(z))
    root, failed = lapack.dpotrf(identity + weighted @ matrix, lower=True)
    inverse = identity if failed else lapack.dtrtri(root, lower=True)[0]
    centre = inverse @ (matrix @ pull)

    def pullback(gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        in_z = inverse @ gradient
        inner = z @ in_z.T
        inner = np.tril(inner) + 0.5 * (z.shape[1] - inner) * identity + in_z @ centre.T
        return in_z, inverse.T @ (in_z @ pull.T - (inner + inner.T) @ (inverse @ weighted))

    jacobian = -np.inf if failed else z.shape[1] * np.log(inverse.diagonal()).sum()
    return inverse.T @ (centre + z), jacobian, pullback


def tail(a: np.ndarray, curvature: np.ndarray, pull: np.ndarray, z: np.ndarray) -> Step:
    """Apply the formula with diagonal matrices."""
    variance = 1 / (1 + curvature * a * a)
    sd = np.sqrt(variance)

    def pullback(gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        in_z, shrinking = times(sd, gradient), curvature * a * variance
        in_a = np.vecdot(gradient, pull) * variance * (1 - 2 * a * shrinking)
        return in_z, in_a - shrinking * (z.shape[1] + np.vecdot(in_z, z))

    return times(a * variance, pull) + times(sd, z), z.shape[1] * np.log(sd).sum(), pullback


class Chart:
    """The map from z to the weights; in both, the first row is the standardised intercept.

    Parameters
    ----------
    operator : Operator
        A at EP's estimate.
    gaussian : Gaussian
        EP's posterior there.
    intercept_sd : float

    Attributes
    ----------
    strongest : ndarray
        The rows of z, those that the data inform most first.
    """

    def __init__(self, operator: Operator, gaussian: Gaussian, intercept_sd: float) -> None:
        self.space = space = operator.space
        self._intercept_sd, self._shape = intercept_sd, space.parameters.shape(operator.logs)
        blocks = space.blocks(operator.logs)
        self._count, self.axes = 0, np.ones(space.size)
        if not space.diagonal:
            self._count = min(space.size, HEAD)
            shared = sum(block / (np.linalg.norm(block) or 1.0) for block in blocks)
            self.axes = np.ascontiguousarray(linalg.eigh(shared, driver="evd")[1][:, ::-1])
            rest = self.axes[:, self._count :]
            rest[:] = rest @ np.linalg.eigh(rest.T @ operator.matrix @ rest)[1]
            self._leading = np.ascontiguousarray(self.axes[:, : self._count])

        split = self._count + 1
        vectors = np.vstack([np.ones(len(space.vectors)), times(self.axes.T, space.vectors.T)])
        precisions = np.einsum("iaa->i", gaussian.precisions) / gaussian.link.functions
        full, diagonal = (vectors[:split] * precisions) @ vectors[:split].T, vectors**2 @ precisions
        fitted = times(self.axes.T, times(operator.matrix, gaussian.mean[:-1]))
        fitted = np.vstack([intercept_sd * gaussian.mean[-1], fitted])
        pull = vectors @ gaussian.residuals()
        self._head = full, pull[:split] + full @ fitted[:split]
        self._tail = diagonal[split:], (pull + times(diagonal, fitted))[split:]

        self._diagonals = self._along_tail(blocks)
        strengths = self._tail[0] * (operator.coefficients @ self._diagonals) ** 2
        self.strongest = np.append(np.arange(split), split + np.argsort(-strengths, kind="stable"))

        # In the tail, each block's diagonal is taken as exponential in the shape.
        self._trends = np.zeros((*self._diagonals.shape, len(self._shape)))
        for at, k in enumerate(space.design.shaped):
            matters = self._diagonals > 1e-6 * np.linalg.norm(blocks, axis=(1, 2))[:, None]
            slopes = self._along_tail(space.basis.matrices(self._shape, k))
            self._trends[matters, at] = slopes[matters] / self._diagonals[matters]

    def _along_tail(self, blocks: Any) -> np.ndarray:
        if self.space.diagonal:
            return blocks
        rest = self.axes[:, self._count :]
        images = (0 * rest if block is None else block @ rest for block in blocks)
        return np.array([np.einsum("ij,ij->j", rest, image) for image in images])

    def __call__(
        self, operator: Operator, z: np.ndarray, sharpness: float
    ) -> tuple[np.ndarray, float, Pullback]:
        """Give the weights, the log Jacobian and a pullback.

        `sharpness` multiplies the pull, and its square multiplies K.
        """
        parameters, split = self.space.parameters, self._count + 1
        matrix = np.zeros((split, split))
        matrix[0, 0] = self._intercept_sd
        if self._count:
            matrix[1:, 1:] = self._leading.T @ operator.matrix @ self._leading
        weights = np.empty_like(z)
        weights[:split], jacobian, through_head = head(sharpness * matrix, *self._head, z[:split])
        if has_tail := split < len(z):
            parts = sharpness * operator.coefficients[:, None] * self._diagonals
            if len(self._shape):
                parts *= np.exp(self._trends @ (parameters.shape(operator.logs) - self._shape))
            weights[split:], more, through_tail = tail(parts.sum(axis=0), *self._tail, z[split:])
            jacobian += more
        if self._count:
            weights[1:] = self.axes @ weights[1:]

        def pullback(
            gradient: np.ndarray, slope: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, float]:
            if self._count:
                gradient[1:] = self.axes.T @ gradient[1:]
            gradient[:split], in_head = through_head(gradient[:split])
            in_head *= sharpness
            if self._count:
                slope += self._leading @ in_head[1:, 1:] @ self._leading.T
            in_logs, in_sharpness = operator.pullback(slope), np.vdot(in_head, matrix)
            if has_tail:
                gradient[split:], in_a = through_tail(gradient[split:])
                in_parts = parts @ in_a
                in_logs += in_parts @ parameters.exponents
                in_sharpness += in_parts.sum()
                if len(self._shape):
                    in_logs[parameters.monomials :] += np.tensordot(parts * in_a, self._trends)
            return gradient, in_logs, float(in_sharpness)

        return weights, jacobian, pullback
