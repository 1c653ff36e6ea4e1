"""Coordinates in which the weights are nearly standard normal, whatever the scales.

If the likelihood of ``g = A w`` were ``exp(pull' g - g' K g / 2)``, the weights would be::

    w = inv(Q) A pull + inv(L)' z,        Q = I + A K A = L L',        z ~ N(0, I)

Sampling z removes the funnel between scales and weights, whether the data are weak or strong. The
Gaussian approximation supplies K and the pull, which affect only the efficiency. The *head* applies
the formula to the intercept and the directions that the blocks share most; the *tail* takes the
rest one by one.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from iprior_pymc.engines.latent.gaussian import Gaussian
from iprior_pymc.engines.latent.space import Operator, times

HEAD = 64

type Step = tuple[np.ndarray, float, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]]
"""Weights, the log Jacobian, and the pullback from a gradient in them to those in z and A."""

type Pullback = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, float]]
"""From gradients in the weights and in ``A w`` to those in z, the logs and the log sharpness."""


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


class Whitening:
    """The map from z to the weights; in both, the first row is the standardised intercept.

    Parameters
    ----------
    operator : Operator
        A at the mode of the evidence.
    gaussian : Gaussian
        The approximate posterior there.
    intercept_sd : float

    Attributes
    ----------
    strongest : ndarray
        The rows of z, those that the data inform most first.
    """

    def __init__(self, operator: Operator, gaussian: Gaussian, intercept_sd: float) -> None:
        self.space = space = operator.space
        self._intercept_sd, self._shape = intercept_sd, operator.shape
        self.axes = axes = space.axes(operator, HEAD)
        self._heads = self._head_blocks(operator.logs)

        split = axes.count + 1
        precisions = np.einsum("iaa->i", gaussian.precisions) / gaussian.link.functions
        vectors = np.column_stack([np.ones(len(precisions)), space.vectors @ axes.leading])
        full, diagonal = (vectors.T * precisions) @ vectors, axes.information(precisions)
        fitted = axes.along(operator.times(gaussian.mean[:-1]))
        fitted = np.vstack([intercept_sd * gaussian.mean[-1], fitted])
        residuals = gaussian.residuals()
        pull = np.vstack([residuals.sum(axis=0), axes.along(space.vectors.T @ residuals)])
        self._head = full, pull[:split] + full @ fitted[:split]
        self._tail = diagonal, pull[split:] + times(diagonal, fitted[split:])

        self._diagonals = axes.block_diagonals(operator.logs)
        strengths = diagonal * (operator.coefficients @ self._diagonals) ** 2
        self.strongest = np.append(np.arange(split), split + np.argsort(-strengths, kind="stable"))

        # In the tail, each block's diagonal is taken as exponential in the shape.
        self._trends = np.zeros((*self._diagonals.shape, len(self._shape)))
        for at, k in enumerate(space.design.shaped):
            sizes = np.linalg.norm(operator.blocks, axis=1, keepdims=True)
            matters, slopes = self._diagonals > 1e-6 * sizes, axes.block_diagonals(operator.logs, k)
            self._trends[matters, at] = slopes[matters] / self._diagonals[matters]

    def _head_blocks(self, logs: np.ndarray) -> np.ndarray:
        """Give each block among the leading axes, as one row."""
        leading = self.axes.leading
        return np.array([(leading.T @ each).ravel() for each in self.space.images(logs, leading)])

    def __call__(
        self, operator: Operator, z: np.ndarray, sharpness: float
    ) -> tuple[np.ndarray, float, Pullback]:
        """Give the weights, the log Jacobian and a pullback.

        `sharpness` multiplies the pull, and its square multiplies K.
        """
        parameters, axes, is_shaped = self.space.parameters, self.axes, len(self._shape) > 0
        split, leading = axes.count + 1, axes.leading
        matrix = np.zeros((split, split))
        matrix[0, 0] = self._intercept_sd
        if is_shaped:
            matrix[1:, 1:] = leading.T @ operator.matrix @ leading
        else:
            matrix[1:, 1:] = (operator.coefficients @ self._heads).reshape(2 * (axes.count,))
        weights = np.empty_like(z)
        weights[:split], jacobian, through_head = head(sharpness * matrix, *self._head, z[:split])
        if has_tail := split < len(z):
            parts = sharpness * operator.coefficients[:, None] * self._diagonals
            if is_shaped:
                parts *= np.exp(self._trends @ (operator.shape - self._shape))
            weights[split:], more, through_tail = tail(parts.sum(axis=0), *self._tail, z[split:])
            jacobian += more
        weights[1:] = axes.to_weights(weights[1:])

        def pullback(
            gradient: np.ndarray, left: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, float]:
            gradient[1:] = axes.along(gradient[1:])
            gradient[:split], in_head = through_head(gradient[:split])
            in_head *= sharpness
            if is_shaped:
                slope = operator.outer(left, weights[1:]) + leading @ in_head[1:, 1:] @ leading.T
                in_logs = operator.pullback(slope)
            else:
                in_logs = operator.pullback_product(left, weights[1:])
                in_logs += operator.pullback_coefficients(self._heads @ in_head[1:, 1:].ravel())
            in_sharpness = np.vdot(in_head, matrix)
            if has_tail:
                gradient[split:], in_a = through_tail(gradient[split:])
                in_parts = parts @ in_a
                in_logs += in_parts @ parameters.exponents
                in_sharpness += in_parts.sum()
                if is_shaped:
                    parameters.shape(in_logs)[:] += np.tensordot(parts * in_a, self._trends)
            return gradient, in_logs, float(in_sharpness)

        return weights, jacobian, pullback
