"""The most probable models of a fit."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.engines.selection import slab as slabs
from iprior_pymc.engines.selection.exact import indicators
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.single import SingleModel

SHORTLIST = 50
_FEWEST_VISITS = 10  # for a share of the draws to be within about a third of a probability


class Ranking(NamedTuple):
    """Models, best first: indicators of the free terms, probabilities and log evidence.

    The evidence is up to a constant, and `null` is that of the intercept alone.
    """

    gamma: np.ndarray
    probability: np.ndarray
    log_evidence: np.ndarray
    null: float = 0.0


def rank(problem: Problem, idata: xr.DataTree, count: int) -> Ranking:
    """Find up to `count` of the best models."""
    if "models" in idata.children:
        probability = idata["models"]["probability"].to_numpy()
        best = np.argsort(-probability, kind="stable")[: min(count, np.count_nonzero(probability))]
        factors = idata["models"]["log_bayes_factor"].to_numpy()[best]
        return Ranking(indicators(best, len(problem.space.free)), probability[best], factors)
    if problem.slab.binary:
        return _rank_by_visits(problem, idata, count)
    with one_blas_thread():
        return _rank_draws(problem, idata, count)


def first_visits(drawn: np.ndarray) -> np.ndarray:
    """Give, for each row of boolean indicators, the first row with the same model."""
    seen: dict[bytes, int] = {}
    packed = np.packbits(drawn, axis=1)
    return np.array([seen.setdefault(row.tobytes(), at) for at, row in enumerate(packed)])


def _drawn_models(problem: Problem, idata: xr.DataTree) -> np.ndarray:
    drawn = idata["posterior"]["gamma"].to_numpy()[..., problem.space.free].astype(bool)
    return drawn.reshape(drawn.shape[0] * drawn.shape[1], -1)


def _rank_by_visits(problem: Problem, idata: xr.DataTree, count: int) -> Ranking:
    """Count the draws, since a probit's marginal likelihood has no closed form.

    Of models with equal counts, the nearest to the inclusion probabilities comes first.
    """
    space, drawn = problem.space, _drawn_models(problem, idata)
    first, visits = np.unique(first_visits(drawn), return_counts=True)
    gamma, inclusion = drawn[first], idata["averages"]["inclusion"].to_numpy()[space.free]
    best = np.lexsort([gamma @ (0.5 - inclusion), -visits])[:count]
    shares = np.where(visits >= _FEWEST_VISITS, visits / len(drawn), np.nan)
    evidence = np.log(shares) - space.log_prior(gamma)
    null = next(iter(evidence[~gamma.any(1)]), np.nan) if not len(space.forced) else np.nan
    return Ranking(gamma[best], shares[best], evidence[best], null)


def _rank_draws(problem: Problem, idata: xr.DataTree, count: int) -> Ranking:
    """Weigh a shortlist of the visited models exactly, and estimate only their common total.

    Each half of the draws makes a shortlist, and the other half counts how often it is visited.
    Counting a model in the draws that chose it would overstate its probability.
    """
    space, drawn = problem.space, _drawn_models(problem, idata)
    first = first_visits(drawn)
    recorded = idata["sample_stats"].dataset.get("log_bayes_factor", 0)  # other steps record none
    score = space.log_prior(drawn) + np.ravel(recorded)

    halves, length = np.array_split(np.arange(len(drawn)), 2), max(count, SHORTLIST)
    shortlists = []
    for half in halves:
        visits = Counter(first[half][np.argsort(-score[half])].tolist())  # best scores first
        common = [model for model, _ in visits.most_common(length)]
        shortlists.append(np.unique(np.array([*common, *list(visits)[:length]], int)))
    listed = np.union1d(*shortlists)
    gamma = drawn[listed]
    median = idata["averages"]["inclusion"].to_numpy()[space.free] >= 0.5
    if not (gamma == median).all(1).any():
        gamma = np.vstack([gamma, median])

    widest = max(len(problem.columns(each)) for each in gamma)
    grid = slabs.quadrature(problem.slab, widest)
    factors = np.array([SingleModel(problem, each).log_bayes_factor(grid) for each in gamma])
    weights = factors + space.log_prior(gamma)
    pairs = zip(shortlists, halves[::-1], strict=True)
    share = sum(np.isin(first[half], models).sum() for models, half in pairs) / (len(drawn) / 2)
    total = logsumexp(weights[np.searchsorted(listed, np.concatenate(shortlists))])
    log_evidence = max(total - np.log(share), logsumexp(weights)) if share else np.nan
    best = np.argsort(-weights, kind="stable")[: min(count, np.isfinite(weights).sum())]
    return Ranking(gamma[best], np.exp(weights[best] - log_evidence), factors[best])
