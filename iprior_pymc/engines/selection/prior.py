"""Draws from the prior, given the response's own mean and sd.

The flat priors say nothing of location or scale, so each simulated response is moved and stretched
to match the observed one. What is left is what the prior does say: which terms are in, and how
much of the response they explain. A probit's latent response is only moved, to match the number
of events.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import xarray as xr
from scipy import linalg, optimize
from scipy.special import expit, logit

from iprior_pymc.common.errors import InputError
from iprior_pymc.engines.selection import posterior
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.slab import LEAST_PIVOT, Slab
from iprior_pymc.engines.selection.space import Space

_BATCH = 100
_TRIES_A_DRAW = 200


def draw(problem: Problem, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
    """Draw one chain of parameters, and responses as (draws, rows)."""
    slab, X = problem.slab, problem.predictors.centred
    gamma, working = map(np.array, zip(*islice(_models(problem, draws, rng), draws), strict=True))
    if slab.power == 1:  # X'z has the covariance X'X
        working *= rng.standard_normal((draws, len(X))) @ X @ problem.basis
    log_kappa = _log_kappa(slab, draws, rng)
    beta = problem.in_data_units(working * np.exp(log_kappa / 2)[:, None])
    signal = beta @ X.T
    responses = signal + rng.normal(0, problem.y_sd, signal.shape)
    if slab.binary:
        level = -np.quantile(responses, 1 - problem.y.mean(), axis=1, method="hazen")
        responses, sigma = 1 * (responses + level[:, None] > 0), None
    else:
        stretch, shift = problem.y_sd / responses.std(1), responses.mean(1)
        responses = problem.y_mean + stretch[:, None] * (responses - shift[:, None])
        beta, sigma = stretch[:, None] * beta, stretch[None]
        level = problem.y_mean - stretch * shift
    prior = posterior.dataset(problem, gamma[None], beta[None], sigma, log_kappa[None], level[None])
    share = signal.var(1) / (signal.var(1) + problem.y_sd**2)
    return prior.assign(signal_share=(("chain", "draw"), share[None])), responses


def _models(
    problem: Problem, draws: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield indicators, and coefficients for kappa = 1 (under the I-prior, just 1 where in)."""
    space, slab = problem.space, problem.slab
    most = space.max_size if slab.power else min(space.max_size, int(slab.n) - 1)
    for gamma in _indicators(space, most, draws * _TRIES_A_DRAW // _BATCH + 20, rng):
        inside = problem.mask(gamma)
        working = inside * (1.0 if slab.power == 1 else rng.standard_normal(problem.width))
        if not slab.power and inside.any():
            root, failed = linalg.lapack.dpotrf(problem.block(np.flatnonzero(inside))[:-1, :-1])
            if failed or root.diagonal().min() ** 2 <= LEAST_PIVOT * slab.n:
                continue  # the g-prior has no collinear model
            working[inside] = linalg.solve_triangular(root, working[inside])
        yield gamma, working
    raise InputError(
        "Nearly every model that inclusion favours is past max_size, or is collinear under the "
        "g-prior, so the prior cannot be drawn from. Lower inclusion."
    )


def _indicators(
    space: Space, most: int, batches: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield models of up to `most` terms, by rejection from a prior that is shifted to suit."""
    count, chances = len(space.free), space.probability[space.free]
    children = [term for term, parents in space.needs.items() if parents]
    # Past this shared probability, the main effects alone are all but sure to be too many.
    highest = min((most + 6 * np.sqrt(most) + 10) / max(count - len(children), 1), 1)
    tilt = 0.0 if space.learned else _tilt(space, most)
    for _ in range(batches):
        if space.learned:
            proposed = rng.uniform(0, highest, (_BATCH, 1))
        else:
            proposed = expit(logit(chances) + tilt)
        gamma = rng.random((_BATCH, count)) < proposed
        eligible = space.eligible(gamma)
        gamma &= eligible
        room = most - gamma.sum(1)
        log_ratio = tilt * np.maximum(room, 0)
        if tilt:
            log_ratio += eligible[:, children] @ np.log1p(chances[children] * np.expm1(tilt))
        yield from gamma[(room >= 0) & (-rng.exponential(size=_BATCH) <= log_ratio)]


def _tilt(space: Space, most: int) -> float:
    """Give the change in log odds, at most 0, that makes `most` the expected number of terms."""

    def excess(tilt: float) -> float:
        chances = expit(logit(space.probability[space.free]) + tilt)
        lost = sum(chances[term] * (1 - chances[of].prod()) for term, of in space.needs.items())
        return chances.sum() - lost - most

    return optimize.brentq(excess, -80, 0) if excess(0) > 0 else 0.0


def _log_kappa(slab: Slab, draws: int, rng: np.random.Generator) -> np.ndarray:
    if slab.lowest == slab.highest:
        return np.full(draws, slab.lowest)
    shape = abs(slab.shape)
    # A gamma variate of tiny shape would underflow, so its logarithm is drawn in two parts.
    logs = np.log(rng.gamma(shape + 1, size=draws)) - rng.exponential(1 / shape, draws)
    logs = logs - np.log(slab.rate) if slab.rate else np.log(slab.scale) - logs
    return logs.clip(slab.lowest, slab.highest)
