"""The distribution of one row's response, given its latent values or their normal posterior.

`counts` has shape (rows, classes). Only a row of two classes can hold more than one trial.
"""

import numpy as np
from scipy import special, stats

from iprior_pymc.common.rows import chunks
from iprior_pymc.engines.latent.sites import averaged_probabilities
from iprior_pymc.families.probit import Link, log_phi

_NODES, _WEIGHTS = special.roots_sh_legendre(24)
_DROP = 20.0  # an integrand this far below its peak, in log units, is negligible
_TINY = np.finfo(float).tiny


def log_orders(counts: np.ndarray) -> np.ndarray:
    """Give the log of the binomial coefficient of counts of two classes."""
    return -np.log(counts.sum(axis=-1) + 1) - special.betaln(*(counts.T + 1))


def _binomial(counts: np.ndarray, f: np.ndarray) -> np.ndarray:
    """Give the log-probability of each row's counts, with rows along the last axis of f."""
    others, events = counts.T
    if (others + events == 1).all():
        return special.log_ndtr((events - others) * f)
    return log_orders(counts) + events * special.log_ndtr(f) + others * special.log_ndtr(-f)


def log_likelihood(link: Link, counts: np.ndarray, latent: np.ndarray) -> np.ndarray:
    """Give each row's log-likelihood at latent values of shape (..., rows, functions)."""
    if link.binary:
        return _binomial(counts, latent[..., 0])
    from iprior_pymc.families.quadrature import log_probability

    means = latent.reshape(-1, link.functions) @ link.contrasts.T
    labels = np.resize(counts.argmax(axis=1), len(means))
    return log_probability(means, labels, np.arange(len(means)))[0].reshape(latent.shape[:-1])


def averaged_log_likelihood(
    link: Link, counts: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Give the log of each row's likelihood, averaged over normal latent values."""
    scores = np.empty(len(counts))
    for rows in chunks(len(counts), 20 * link.classes**2):
        own, moments = counts[rows], (mean[rows], covariance[rows])
        if not link.binary:
            scores[rows] = np.log(np.vecdot(own, averaged_probabilities(link, *moments)) + _TINY)
        elif own.sum() == len(own):
            scores[rows] = _binomial(own, moments[0][:, 0] / np.sqrt(1 + moments[1][:, 0, 0]))
        else:
            scores[rows] = _averaged_binomial(own, moments[0][:, 0], moments[1][:, 0, 0])
    return scores


def _averaged_binomial(counts: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Integrate over ``f = mean + sd * z``, on each side of the peak of the concave log integrand.

    Many trials make the peak narrow, and a count of none or all makes it lopsided.
    """
    (others, events), sd = counts.T, np.sqrt(np.maximum(variance, 0))

    def height(z: np.ndarray) -> np.ndarray:
        return _binomial(counts, mean + sd * z) - z**2 / 2

    def derivatives(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        f = mean + sd * z
        up, down = log_phi(f)[1], log_phi(-f)[1]
        bend = events * (up * (up + f)).clip(0, 1) + others * (down * (down - f)).clip(0, 1)
        return sd * (events * up - others * down) - z, 1 + sd**2 * bend

    peak = np.zeros(len(mean))
    for _ in range(100):
        slope, curvature = derivatives(peak)
        peak += slope / curvature
        if (slope**2 < 1e-6 * curvature).all():
            break
    floor, total = height(peak) - _DROP, np.full(len(mean), -np.inf)
    for side in (-1, 1):
        end = peak + side * np.sqrt(2 * _DROP / curvature)
        for _ in range(5):  # Newton's method, which stays outside the range that it seeks
            end -= (height(end) - floor) / derivatives(end)[0]
        logs = height(peak + _NODES[:, None] * (end - peak)) + np.log(_WEIGHTS)[:, None]
        total = np.logaddexp(total, special.logsumexp(logs, axis=0) + np.log(side * (end - peak)))
    return total - 0.5 * np.log(2 * np.pi)


def replicates(
    link: Link, counts: np.ndarray, latent: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each row's class, or count of events, at latent values (..., rows, functions)."""
    if counts.sum() > len(counts):
        return rng.binomial(counts.sum(axis=1).astype(int), special.ndtr(latent[..., 0]))
    scores = latent if link.binary else latent @ link.contrasts.T
    scores = scores + rng.standard_normal(scores.shape)
    return (scores[..., 0] > 0).astype(int) if link.binary else scores.argmax(axis=-1)


def quantile_residuals(
    counts: np.ndarray, probabilities: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Place each response in its predicted distribution, as a standard normal quantile.

    `uniforms` spread it over its own step of the distribution function. More than two classes
    have no order, so each row takes them from the most probable to the least.
    """
    if counts.shape[1] == 2:
        # Counting the rarer outcome keeps a probability near 1 from rounding.
        flipped = probabilities[:, 1] > 0.5
        seen = np.where(flipped, *counts.T)
        law = stats.binom(counts.sum(axis=1), probabilities.min(axis=1))
        fewer, own, more = law.cdf(seen - 1), law.pmf(seen), law.sf(seen)
        below, above = np.where(flipped, [more, fewer], [fewer, more])
    else:
        order = np.argsort(-probabilities, axis=1, kind="stable")
        ranked, seen = (np.take_along_axis(each, order, 1) for each in (probabilities, counts))
        passed = seen.cumsum(axis=1)
        below, own, above = (np.vecdot(ranked, each) for each in (1 - passed, seen, passed - seen))
    below, above = below + uniforms * own + _TINY, above + (1 - uniforms) * own + _TINY
    return np.sign(above - below) * special.ndtri(np.minimum(below, above))
