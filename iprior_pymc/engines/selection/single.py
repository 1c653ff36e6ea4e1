"""One model on its own, in the eigenbasis of its cross-products, where ``A`` is diagonal."""

import numpy as np
from scipy.special import logsumexp

from iprior_pymc.engines.selection import slab as slabs
from iprior_pymc.engines.selection.problem import Problem

type Grid = tuple[np.ndarray, np.ndarray]  # nodes in log(kappa), and their log prior masses


class SingleModel:
    """The posterior given the indicators of the free terms, in standard units."""

    def __init__(self, problem: Problem, gamma: np.ndarray) -> None:
        self.slab, self.columns = problem.slab, problem.columns(gamma)
        block = problem.block(self.columns)
        sizes, self.vectors = np.linalg.eigh(block[:-1, :-1])
        self.sizes, self.with_y = sizes.clip(0), block[-1, :-1] @ self.vectors

    def _log_joint(self, grid: Grid) -> np.ndarray:
        nodes, masses = grid
        shifts = slabs.shift(self.slab, nodes)[:, None]
        log_joint = masses - slabs.penalty(self.slab, self.sizes + shifts, shifts).sum(1)
        if np.isfinite(log_joint[0]):
            log_joint -= slabs.misfit(self.slab, self._solve(nodes)[1])
        return log_joint

    def log_bayes_factor(self, grid: Grid) -> float:
        """Give the log marginal likelihood, less that of the intercept alone."""
        return float(logsumexp(self._log_joint(grid)))

    def _solve(self, log_kappa: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the diagonal of ``Re inv(A)``, and the corner, at each kappa."""
        inverse = (1 / (self.sizes + slabs.shift(self.slab, log_kappa)[:, None])).real
        return inverse, self.slab.n - inverse @ self.with_y**2

    def given(self, log_kappa: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the rotated coefficients' variances over ``sigma^2``, and ``S``, at each kappa."""
        inverse, corner = self._solve(log_kappa)
        return self.slab.shrink * inverse, slabs.residual(self.slab, corner)

    def draw(self, grid: Grid, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Draw the coefficients of `columns`, sigma and ``log(kappa)``."""
        slab, nodes, log_joint = self.slab, grid[0], self._log_joint(grid)
        cumulative = np.exp(log_joint - log_joint.max()).cumsum()
        at = cumulative.searchsorted(rng.random(count) * cumulative[-1])
        log_kappa = nodes[at]
        if len(nodes) > 1:
            log_kappa += (nodes[1] - nodes[0]) * rng.uniform(-0.5, 0.5, count)
        if slab.rate:  # the first node stands for the whole of the vague prior's tail
            log_kappa -= (at == 0) * rng.exponential(1 / slab.shape, count)
        variance, squares = self.given(log_kappa)
        sigma = np.sqrt(squares / rng.chisquare(slab.n - 1, count))
        rotated = rng.normal(variance * self.with_y, sigma[:, None] * np.sqrt(variance))
        return rotated @ self.vectors.T, sigma, log_kappa
