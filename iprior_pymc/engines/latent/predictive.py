"""A probit model's probabilities and densities, and latent values, at any rows."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.special import logsumexp, ndtr, owens_t

from iprior_pymc.common.rows import distinct
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.engines import mixtures
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent import pointwise
from iprior_pymc.engines.latent.function import LatentFunction, Mixture, Normal, about, spread_of

_GOLDEN = (5**0.5 - 1) / 2


def _distinct(inputs: Inputs, *others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply `rows.distinct` to inputs and other values of the same rows, which may be none."""
    if not len(inputs[0]):
        return np.zeros(0, dtype=int), np.zeros(0, dtype=int)
    return distinct(
        column for each in (*others, *inputs) for column in each.reshape(len(each), -1).T
    )


def predict(
    posterior: LatentFunction,
    inputs: Inputs,
    part: Part,
    offset: np.ndarray,
    draws: int,
    prob: float | None,
) -> np.ndarray:
    """Give mean probabilities and, with `prob`, sds and intervals: (rows, statistics, classes)."""
    examples, copies = _distinct(inputs, offset)
    inputs, offset = take(inputs, examples), offset[examples, None]
    if not isinstance(posterior, Normal):
        return _over_spread(posterior, inputs, part, offset, draws, prob)[copies]
    means = np.empty((len(examples), posterior.link.classes))
    for batch in posterior.batches(inputs, 0):
        mean, covariance = posterior.moments(batch.inputs, part)
        each = posterior.average(mean + offset[batch.sources], covariance)
        means[batch.rows] = np.add.reduceat(batch.weights[:, None] * each, batch.starts)
    if prob is None:
        return means[copies, None]
    summary = _over_spread(posterior.spread, inputs, part, offset, draws, prob)
    return about(means, summary.swapaxes(0, 1)).swapaxes(0, 1)[copies]


def _over_spread(
    posterior: LatentFunction,
    inputs: Inputs,
    part: Part,
    offset: np.ndarray,
    draws: int,
    prob: float | None,
) -> np.ndarray:
    """Summarise the probabilities under draws, or in closed form under normals for two classes."""
    link = posterior.link
    summary = np.empty((len(offset), 1 if prob is None else 4, link.classes))
    functions = cache(partial(posterior.functions, draws, part, None))
    for batch in posterior.batches(inputs, draws):
        rows, shift = batch.rows, offset[batch.sources]
        if not link.binary or batch.is_unseen:
            probabilities = link.probabilities(functions()(batch.inputs) + shift[:, None])
            means = batch.weights[:, None] * probabilities.mean(axis=1)
            summary[rows, 0] = np.add.reduceat(means, batch.starts)
            if prob is not None:
                if batch.is_unseen:
                    probabilities = one_seen_group_each(probabilities, batch.weights)
                summary[rows, 1:] = np.stack(spread_of(probabilities, prob), axis=1)
        elif isinstance(posterior, Mixture) and prob is not None:
            means, variances = posterior.moments(batch.inputs, part)
            summary[rows] = _binary_mixture(means + shift, variances, posterior.shares, prob)
        else:
            summary[rows] = _binary_summary(functions()(batch.inputs)[..., 0] + shift, prob)
    return summary


def log_density(
    posterior: LatentFunction,
    inputs: Inputs,
    part: Part,
    offset: np.ndarray,
    counts: np.ndarray,
    draws: int,
) -> np.ndarray:
    """Give the log-probability of each row's `counts`, averaged over the posterior."""
    examples, copies = _distinct(inputs, offset, counts)
    inputs, offset, counts = take(inputs, examples), offset[examples, None], counts[examples]
    functions = None if isinstance(posterior, Normal) else posterior.functions(draws, part, None)
    scores = np.empty(len(examples))
    for batch in posterior.batches(inputs, draws if functions else 0):
        shift, own = offset[batch.sources], counts[batch.sources]
        if isinstance(posterior, Normal):
            mean, covariance = posterior.moments(batch.inputs, part)
            logs = posterior.log_average(own, mean + shift, covariance)
        elif functions:
            latent = functions(batch.inputs).swapaxes(0, 1) + shift
            logs = logsumexp(pointwise.log_likelihood(posterior.link, own, latent), axis=0)
            logs -= np.log(len(latent))
        scores[batch.rows] = np.logaddexp.reduceat(logs + np.log(batch.weights), batch.starts)
    return scores[copies]


def draw(
    posterior: LatentFunction,
    inputs: Inputs,
    part: Part,
    offset: np.ndarray,
    draws: int,
    rng: np.random.Generator,
    transform: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Draw whole functions, and `transform` their latent values: (rows, draws, values)."""
    functions = posterior.functions(draws, part, rng)
    width = transform(np.zeros((1, posterior.link.functions))).shape[1]
    values = np.empty((len(offset), draws, width))
    for batch in posterior.batches(inputs, draws):
        values[batch.rows] = transform(functions(batch.inputs) + offset[batch.rows, None, None])
    return values


def _binary_summary(latent: np.ndarray, prob: float | None) -> np.ndarray:
    """Summarise (rows, draws) for the rarer class, whose precision matters, and mirror that."""
    signs = np.where(latent.mean(axis=1) > 0, -1.0, 1.0)[:, None]
    chances = ndtr(signs * latent)[..., None]
    rare = np.stack([chances.mean(axis=1), *(spread_of(chances, prob) if prob else [])], axis=1)
    common = 1 - rare
    if prob:
        common[:, 1:] = np.stack([rare[:, 1], common[:, 3], common[:, 2]], axis=1)
    return np.where(signs[..., None] == [-1, 1], rare, common)


def _binary_mixture(
    means: np.ndarray, variances: np.ndarray, shares: np.ndarray, prob: float
) -> np.ndarray:
    """Summarise both classes' probabilities, for a latent column that mixes normals."""
    scaled = means / np.sqrt(1 + variances)
    chances = ndtr(scaled * [-1, 1])
    mean = np.tensordot(shares, chances, 1)
    within = chances.prod(axis=2, keepdims=True) - 2 * owens_t(scaled, (1 + 2 * variances) ** -0.5)
    sd = np.sqrt(np.tensordot(shares, np.maximum(within, 0) + (chances - mean) ** 2, 1))
    lower, upper = mixtures.summarise(means[..., 0], variances[..., 0], prob, shares=shares)[2:]
    ends = ndtr(np.array([[-upper, lower], [-lower, upper]]).mT)
    return np.stack([mean, sd, *ends], axis=1)


def one_seen_group_each(probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give each draw of an unseen group one seen group, chosen evenly by the groups' weights."""
    draws, edges = np.arange(probabilities.shape[1]), np.cumsum(weights)
    marks = np.arange(round(edges[-1]))[:, None] + (0.5 + 1e-6 + draws * _GOLDEN) % 1
    return probabilities[np.searchsorted(edges, marks), draws]
