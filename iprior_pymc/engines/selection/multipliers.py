"""Each term's multiple of the slab's scale, for effects of very different sizes.

Under one scale, a huge effect raises kappa, and with it the price of every other column. So the
terms that clearly have an effect are sorted by size, and cut into tiers wherever the data favour
two scales over one. Within a tier, coefficients over sigma are taken as ``N(0, s^2)`` with
``s^2 ~ InverseGamma(1/2, 1/2)``, which is what the default prior on kappa says of each.

The multipliers are estimated once, and then are constants of the model for every method.
"""

import numpy as np
from scipy.special import gammaln

from iprior_pymc.engines.selection.forward import LeastSquares
from iprior_pymc.engines.selection.problem import Problem

# The prior log odds against a cut, so that data of one scale seldom get two.
LOG_ODDS_AGAINST = np.log(3)
# A term that can replace a large one at a smaller loss of log-likelihood may be the true one.
REPLACEMENT_LOSS = 10.0
# Cross-products resolve no larger ratio of an effect to sigma.
LARGEST = 1e6


def estimate(problem: Problem) -> np.ndarray:
    """Give a multiplier of at least 1 for every term, from a problem that has none."""
    multipliers = np.ones(len(problem.predictors.terms))
    if len(problem.spans) < 2:
        return multipliers
    fit = LeastSquares(problem)
    clear = fit.search()
    tiers = _tiers(np.argsort(clear.squares / clear.ranks), clear.ranks, clear.squares)
    if len(tiers) < 2:
        return multipliers
    sizes = np.sqrt([(1 + clear.squares[t].sum()) / (1 + clear.ranks[t].sum()) for t in tiers])
    ratios = np.clip(sizes / sizes.min(), 1, LARGEST)
    # Any other term is expected to explain as much in all as a term of the lowest tier. A wide
    # factor's small coefficients would otherwise let single columns of noise in cheaply.
    widths = np.array([max(own.stop - own.start, 1) for own in problem.spans])
    found = np.sqrt(np.median(clear.ranks[tiers[0]]) / widths).clip(1, ratios.max())
    for tier, ratio in zip(tiers[1:], ratios[1:], strict=True):
        for term in clear.terms[tier]:
            rivals = _replacements(fit, term)
            found[rivals] = np.maximum(found[rivals], ratio)
    for tier, ratio in zip(tiers, ratios, strict=True):
        found[clear.terms[tier]] = ratio
    multipliers[problem.terms] = found
    return multipliers


def _log_evidence(ranks: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Give the log-density of a tier's coefficients, without a constant for each of them."""
    return gammaln((ranks + 1) / 2) - gammaln(0.5) - (ranks + 1) / 2 * np.log1p(squares)


def _tiers(order: np.ndarray, ranks: np.ndarray, squares: np.ndarray) -> list[np.ndarray]:
    """Cut terms, listed by rising size, where that is most probable, and then cut the parts."""
    count = len(order)
    if count < 2:
        return [order]
    lower = ranks[order].cumsum(), squares[order].cumsum()
    upper = ranks[order][::-1].cumsum()[::-1], squares[order][::-1].cumsum()[::-1]
    below, above, cuts = _log_evidence(*lower), _log_evidence(*upper), np.arange(1, count)
    # Sorting chose the best of all the ways to put that many terms below the cut.
    ways = gammaln(count + 1) - gammaln(cuts + 1) - gammaln(count - cuts + 1) - np.log(2)
    log_odds = below[:-1] + above[1:] - below[-1] - ways - LOG_ODDS_AGAINST
    if log_odds.max() <= 0:
        return [order]
    parts = np.split(order, [cuts[log_odds.argmax()]])
    return [tier for part in parts for tier in _tiers(part, ranks, squares)]


def _replacements(fit: LeastSquares, term: int) -> np.ndarray:
    """Mark the terms that fit about as well in a term's place, as its duplicate would."""
    factor, n = fit.without(term), fit.problem.slab.n
    residuals = n - factor[:, -1] @ factor[:, -1] - fit.gains(factor)[0]
    return n / 2 * np.log(np.maximum(residuals / fit.residual, 1)) < REPLACEMENT_LOSS
