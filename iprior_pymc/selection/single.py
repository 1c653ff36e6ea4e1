"""One model on its own, in the eigenbasis of its cross-products, where ``A`` is diagonal."""

import numpy as np
from scipy.special import logsumexp

from iprior_pymc.selection import slab as slabs
from iprior_pymc.selection.problem import Problem


class SingleModel:
    """The posterior given the indicators of the free terms, over a grid in ``log(kappa)``."""

    def __init__(
        self, problem: Problem, gamma: np.ndarray, grid: tuple[np.ndarray, np.ndarray]
    ) -> None:
        self.slab, self.columns = problem.slab, problem.columns(gamma)
        self.nodes, masses = grid
        block = problem.block(self.columns)
        sizes, self.vectors = np.linalg.eigh(block[:-1, :-1])
        self.sizes, self.with_y = sizes.clip(0), block[-1, :-1] @ self.vectors
        shifts = slabs.shift(self.slab, self.nodes)[:, None]
        penalties = slabs.penalty(self.slab, self.sizes + shifts, shifts).sum(1)
        self.log_joint = masses - penalties
        if np.isfinite(penalties[0]):
            self.log_joint -= slabs.misfit(self.slab, self._solve(self.nodes)[1])

    @property
    def log_bayes_factor(self) -> float:
        """The log marginal likelihood, less that of the intercept alone."""
        return float(logsumexp(self.log_joint))

    def _solve(self, log_kappa: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the diagonal of ``Re inv(A)``, and the corner, at each kappa."""
        inverse = (1 / (self.sizes + slabs.shift(self.slab, log_kappa)[:, None])).real
        return inverse, self.slab.n - inverse @ self.with_y**2

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Draw the coefficients of `columns`, sigma and ``log(kappa)``, in standard units."""
        slab, nodes = self.slab, self.nodes
        cumulative = np.exp(self.log_joint - self.log_joint.max()).cumsum()
        at = cumulative.searchsorted(rng.random(count) * cumulative[-1])
        log_kappa = nodes[at]
        if len(nodes) > 1:
            log_kappa += (nodes[1] - nodes[0]) * rng.uniform(-0.5, 0.5, count)
        if slab.rate:  # the first node stands for the whole of the vague prior's tail
            log_kappa -= (at == 0) * rng.exponential(1 / slab.shape, count)
        inverse, corner = self._solve(log_kappa)
        sigma = np.sqrt(slabs.residual(slab, corner) / rng.chisquare(slab.n - 1, count))
        variance = slab.shrink * inverse
        rotated = rng.normal(variance * self.with_y, sigma[:, None] * np.sqrt(variance))
        return rotated @ self.vectors.T, sigma, log_kappa
