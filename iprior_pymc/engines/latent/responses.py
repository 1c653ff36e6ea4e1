"""A GLM's predictions at any rows: means, new responses and their densities, in bounded memory."""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from iprior_pymc.common.rows import chunks
from iprior_pymc.design.terms import Inputs
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent import quadrature
from iprior_pymc.engines.latent.function import LatentFunction, Normal, about, spread_of
from iprior_pymc.engines.latent.predictive import one_seen_group_each
from iprior_pymc.families.base import Family

# The trapezoid rule for a normal. A skewed mean such as exp(f) needs its far nodes.
_GRID = np.linspace(-6, 6, 37)
_GRID_WEIGHTS = special.softmax(-(_GRID**2) / 2)
_QUANTILE_DRAWS = 100  # evenly spread in f, they place a response's quantile to 1% of its sd


class Nodes(NamedTuple):
    """The posterior of f at some rows, as values with weights.

    Attributes
    ----------
    rows : ndarray
    latent : ndarray of shape (rows, nodes)
    weights : ndarray of shape (nodes,)
    extra : ndarray
        The family's parameters, which broadcast against `latent` after their first axis.
    moments : tuple of ndarray, or None
        The mean and variance of f, if it is normal. If not, the nodes are draws.
    """

    rows: np.ndarray
    latent: np.ndarray
    weights: np.ndarray
    extra: np.ndarray
    moments: tuple[np.ndarray, np.ndarray] | None

    def ends(self, prob: float) -> np.ndarray:
        """Give the central interval of f, as (rows, 2)."""
        tails = np.array([1 - prob, 1 + prob]) / 2
        if self.moments is None:
            return np.quantile(np.sort(self.latent), tails, axis=1).T
        return self.moments[0][:, None] + np.outer(np.sqrt(self.moments[1]), special.ndtri(tails))

    @property
    def typical_extra(self) -> np.ndarray:
        """The median of each of the family's parameters."""
        return np.array([np.median(each) for each in self.extra])

    def thinned(self) -> "Nodes":
        """Keep a few draws that are evenly spread in each row's f."""
        if self.moments is not None or (count := len(self.weights)) <= _QUANTILE_DRAWS:
            return self
        ranks = (2 * np.arange(_QUANTILE_DRAWS) + 1) * count // (2 * _QUANTILE_DRAWS)
        kept = np.argsort(self.latent)[:, ranks]
        return self._replace(
            latent=np.take_along_axis(self.latent, kept, axis=1),
            weights=np.full(_QUANTILE_DRAWS, 1 / _QUANTILE_DRAWS),
            extra=self.extra[:, 0][:, kept],
        )


def nodes(
    function: LatentFunction, inputs: Inputs, part: Part, offset: np.ndarray, draws: int
) -> Iterator[Nodes]:
    """Walk through the rows. An unseen group is a mixture of the seen ones."""
    if isinstance(function, Normal):
        for batch in function.batches(inputs, 4 * len(_GRID)):
            mean, variance = batch.mixed(*function.mean_and_error(batch.inputs, part))
            mean = mean + offset[batch.rows]
            latent = mean[:, None] + np.outer(np.sqrt(variance), _GRID)
            extra = function.extra[:, None, None]
            yield Nodes(batch.rows, latent, _GRID_WEIGHTS, extra, (mean, variance))
        return
    functions = cache(partial(function.functions, draws, part, None))
    extra = function.extra_draws(draws)[:, None]
    for batch in function.batches(inputs, draws):
        latent = functions()(batch.inputs)[..., 0]
        if batch.is_unseen:
            latent = one_seen_group_each(latent, batch.weights)
        weights = np.full(latent.shape[1], 1 / latent.shape[1])
        yield Nodes(batch.rows, latent + offset[batch.rows, None], weights, extra, None)


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = np.tensordot(values, weights, (1, 0))
    return mean, np.tensordot((values - mean[:, None]) ** 2, weights, (1, 0))


def of_link(at: Nodes, prob: float) -> np.ndarray:
    """Give the mean, sd and interval of f, as (4, rows)."""
    mean, variance = at.moments or _moments(at.latent, at.weights)
    return np.array([mean, np.sqrt(variance), *at.ends(prob).T])


def of_mean(family: Family, at: Nodes, prob: float) -> np.ndarray:
    """Give the same for the mean response."""
    mean, variance = _moments(family.inverse_link(at.latent, at.extra), at.weights)
    return np.array([mean, np.sqrt(variance), *family.inverse_link(at.ends(prob), at.extra).T])


def of_classes(family: Family, at: Nodes) -> np.ndarray:
    """Give the mean of each class's probability, as (rows, classes)."""
    return np.tensordot(family.inverse_link(at.latent, at.extra), at.weights, (1, 0))


def about_classes(family: Family, at: Nodes, estimate: np.ndarray, prob: float) -> np.ndarray:
    """Add an sd and an interval to that `estimate`, from joint draws of f and the cutpoints."""
    drawn = family.inverse_link(at.latent, at.extra)
    return about(estimate, np.array([drawn.mean(axis=1), *spread_of(drawn, prob)]))


def of_response(family: Family, at: Nodes, trials: np.ndarray, prob: float) -> np.ndarray:
    """Give the same for a new response. An interval of counts covers at least `prob`."""
    typical = at.typical_extra[:, None, None]
    law = family.law(trials[:, None], at.latent, typical)
    centres = at.latent if not family.is_discrete else law.mean()  # Cauchy's law has no mean
    mean, variance = _moments(centres, at.weights)
    sd = np.sqrt(variance + np.nan_to_num(law.var(), nan=np.inf, posinf=np.inf) @ at.weights)
    few, width = at.thinned(), np.sqrt(variance) + np.minimum(sd, np.abs(mean) + family.unit)
    ends = (
        _quantile(family, few, trials, p, mean, width) for p in ((1 - prob) / 2, (1 + prob) / 2)
    )
    return np.array([mean, sd, *ends])


def _quantile(
    family: Family, at: Nodes, trials: np.ndarray, p: float, centre: np.ndarray, width: np.ndarray
) -> np.ndarray:
    """Invert the distribution function, which for counts is first joined up between them."""
    extra = np.broadcast_to(at.extra, (len(at.extra), *at.latent.shape))

    def excess(z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        q, rows = (centre[rows] + width[rows] * z)[..., None], rows.astype(int)
        law = family.law(trials[rows, None], at.latent[rows], extra[:, rows])
        below = np.floor(q) if family.is_discrete else q
        reached = law.cdf(below)
        if family.is_discrete:
            reached += (q - below) * law.pmf(below + 1)
        return reached @ at.weights - p

    rows, z = np.arange(len(centre)), special.ndtri(p) * np.ones(len(centre))
    bracket = elementwise.bracket_root(excess, z - 0.5, z + 0.5, args=(rows,)).bracket
    tolerances = {"xatol": 1e-6, "fatol": 1e-3 * min(p, 1 - p)}
    found = (
        centre
        + width * elementwise.find_root(excess, bracket, args=(rows,), tolerances=tolerances).x
    )
    return np.ceil(found) + 0.0 if family.is_discrete else found


def log_density(family: Family, at: Nodes, responses: np.ndarray) -> np.ndarray:
    """Give the log-density of each row's response, averaged over the posterior."""
    if at.moments is not None:
        return quadrature.log_average(family, responses, at.typical_extra, *at.moments)
    y, trials = responses.T[..., None]
    with np.errstate(over="ignore"):
        logs = family.log_density(y, trials, at.latent, at.extra)
    return special.logsumexp(logs, axis=1, b=at.weights)


def quantile_residuals(
    family: Family, at: Nodes, responses: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Place each response in its predicted distribution, as a standard normal quantile."""
    at, (y, trials), residuals = at.thinned(), responses.T[..., None], np.empty(len(responses))
    extra = np.broadcast_to(at.extra, (len(at.extra), *at.latent.shape))
    for rows in chunks(len(y), 4 * len(at.weights)):
        law = family.law(trials[rows], at.latent[rows], extra[:, rows])
        own = law.pmf(y[rows]) @ at.weights if family.is_discrete else 0.0
        below = law.cdf(y[rows] - family.is_discrete) @ at.weights + uniforms[rows] * own
        above = law.sf(y[rows]) @ at.weights + (1 - uniforms[rows]) * own
        least = np.maximum(np.minimum(below, above), np.finfo(float).tiny)
        residuals[rows] = np.sign(above - below) * special.ndtri(least)
    return residuals
