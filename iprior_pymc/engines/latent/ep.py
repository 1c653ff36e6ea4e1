"""Expectation propagation for a probit model, at given scales.

All sites are updated at once from one factorisation, and Anderson's method extrapolates those
sweeps. At a fixed point the evidence is stationary in the sites, so its gradient in the design's
parameters is that of a Gaussian model.
"""

from collections.abc import Callable

import numpy as np

from iprior_pymc.engines.latent.gaussian import condition
from iprior_pymc.engines.latent.problem import Problem, State
from iprior_pymc.engines.latent.sites import Sites, difference_moments
from iprior_pymc.solvers.loadings import Matrix

MAX_SWEEPS = 200
_MEMORY = 5  # the sweeps that Anderson's method combines


def propagate(
    problem: Problem,
    design: Matrix,
    sites: Sites,
    tolerance: float,
    advance: Callable[[], object],
) -> State:
    """Sweep until one more sweep could move no posterior mean by `tolerance` of its sd."""
    likelihood, units = problem.likelihood, problem.likelihood.units
    history: list[tuple[np.ndarray, np.ndarray]] = []
    damping, previous = 1.0, np.inf
    for sweep in range(1, MAX_SWEEPS + 1):
        gaussian = condition(design, problem.base, likelihood, sites)
        latent = problem.base + gaussian.fitted
        moments = latent[units], gaussian.covariances(design)[units]
        mean, covariance = sites.margins(
            *difference_moments(problem.link, likelihood.labels, *moments)
        )
        matched = sites.matched(mean.copy(), covariance.copy())
        advance()

        here = np.array([sites.precisions, sites.shifts])
        step = np.array([matched.precisions, matched.shifts]) - here
        sd = np.sqrt(np.abs(np.einsum("ikk->ik", covariance)))
        size = np.sqrt(likelihood.counts[:, None] / (2 * here[0] + step[0] + 1e-30))
        error = np.linalg.norm(_effect(step, mean, sd, size))
        if error < tolerance or sweep == MAX_SWEEPS:
            break
        if error > 4 * previous:
            history, damping = [], max(damping / 2, 0.1)
        # Many copies of a site far out in a tail, all moved at once, overshoot by this factor.
        leverage = (
            (likelihood.counts[:, None] - 1) * np.maximum(here[0], matched.precisions) * sd**2
        )
        step /= 1 + 0.5 * leverage * (mean * sd / (1 + sd**2)) ** 2
        history, previous = [*history[-_MEMORY:], (here, step)], error
        effects = np.array([_effect(each, mean, sd, size) for _, each in history])
        mix = np.linalg.lstsq((effects[:-1] - effects[-1]).T, -effects[-1], rcond=1e-6)[0]
        moved = [start + damping * each for start, each in history]
        mixed = moved[-1] + sum(c * (m - moved[-1]) for c, m in zip(mix, moved, strict=False))
        # A probit site's precision lies in [0, 1]; one thrown far off takes the plain step.
        valid = (mixed[0] > 0.2 * moved[-1][0]) & (mixed[0] <= 1)
        sites = Sites(*np.where(valid, mixed, moved[-1]))
    evidence = gaussian.log_mass + likelihood.counts @ sites.log_scales(mean, covariance)
    return State(sites, gaussian, float(evidence), float(error))


def _effect(step: np.ndarray, mean: np.ndarray, sd: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Scale a change of the sites, so that its length bounds the change of the posterior."""
    return (size * np.array([step[0] * sd, step[1] - step[0] * mean])).ravel()
