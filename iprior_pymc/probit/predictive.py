"""Probabilities, densities and latent values at any rows, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, owens_t

from iprior_pymc import new_groups
from iprior_pymc.design import Inputs, take
from iprior_pymc.probit import pointwise
from iprior_pymc.probit.beliefs import Belief, Normal
from iprior_pymc.progress import progress
from iprior_pymc.rows import chunks, distinct

_GOLDEN = (5**0.5 - 1) / 2


class Batch(NamedTuple):
    """Some `rows`, replaced if their groups are unseen (`mixed`) by weighted stand-ins."""

    rows: np.ndarray
    inputs: Inputs
    owners: np.ndarray
    weights: np.ndarray
    mixed: bool

    @property
    def sources(self) -> np.ndarray:
        """The row that each of `inputs` stands for."""
        return self.rows[self.owners]

    @property
    def starts(self) -> np.ndarray:
        """Where each row's stand-ins begin."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))


def _batches(belief: Belief, inputs: Inputs, draws: int) -> Iterator[Batch]:
    """Walk through rows, in batches of which so many `draws` fit in memory."""
    design, classes = belief.space.design, belief.link.classes
    # With an estimated shape each batch rebuilds the kernel for every draw, so batches are large.
    width = classes * max(draws, 4 * classes) // (4 if design.shaped else 1)
    width = max(width, belief.space.size * len(design.blocks))
    unseen = new_groups.unseen(design, inputs)
    seen, new = np.flatnonzero(~unseen), np.flatnonzero(unseen)
    with progress("Predicting", len(unseen)) as advance:
        for rows in (seen[part] for part in chunks(len(seen), width)):
            yield Batch(rows, take(inputs, rows), np.arange(len(rows)), np.ones(len(rows)), False)
            advance(len(rows))
        if len(new):
            stand_ins = new_groups.StandIns(design)
            for rows in (new[part] for part in chunks(len(new), width * len(stand_ins.seen))):
                yield Batch(rows, *stand_ins.expand(take(inputs, rows)), True)
                advance(len(rows))


def _distinct(inputs: Inputs, *others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply `rows.distinct` to inputs and other values of the same rows, which may be none."""
    if not len(inputs[0]):
        return np.zeros(0, dtype=int), np.zeros(0, dtype=int)
    return distinct(
        column for each in (*others, *inputs) for column in each.reshape(len(each), -1).T
    )


def predict(
    belief: Belief, inputs: Inputs, offset: np.ndarray, draws: int, prob: float | None
) -> np.ndarray:
    """Give mean probabilities and, with `prob`, sds and intervals: (rows, statistics, classes)."""
    examples, copies = _distinct(inputs, offset)
    inputs, offset = take(inputs, examples), offset[examples, None]
    summary = np.empty((len(examples), 1 if prob is None else 4, belief.link.classes))

    any_unseen = new_groups.unseen(belief.space.design, inputs).any()
    closed = isinstance(belief, Normal) and belief.link.binary
    drawn = not isinstance(belief, Normal) or (prob is not None and (any_unseen or not closed))
    functions = belief.functions(draws) if drawn else None
    for batch in _batches(belief, inputs, draws * bool(drawn)):
        rows, shift = batch.rows, offset[batch.sources]
        if functions and belief.link.binary and not (closed or batch.mixed):
            summary[rows] = _binary_summary(functions(batch.inputs)[..., 0] + shift, prob)
            continue
        if functions:
            probabilities = belief.link.probabilities(functions(batch.inputs) + shift[:, None])
        if isinstance(belief, Normal):
            mean, covariance = belief.moments(batch.inputs)
            means = belief.average(mean + shift, covariance)
        else:
            means = probabilities.mean(axis=1)
        summary[rows, 0] = np.add.reduceat(batch.weights[:, None] * means, batch.starts)
        if prob is not None and closed and not batch.mixed:
            summary[rows, 1:] = _binary_spread(mean + shift, covariance[:, 0], prob)
        elif prob is not None:
            if batch.mixed:
                probabilities = _one_stand_in_each(probabilities, batch.weights)
            summary[rows, 1:] = np.stack(_spread(probabilities, prob), axis=1)
    return summary[copies]


def log_density(
    belief: Belief, inputs: Inputs, offset: np.ndarray, counts: np.ndarray, draws: int
) -> np.ndarray:
    """Give the log-probability of each row's `counts`, averaged over the posterior."""
    examples, copies = _distinct(inputs, offset, counts)
    inputs, offset, counts = take(inputs, examples), offset[examples, None], counts[examples]
    functions = None if isinstance(belief, Normal) else belief.functions(draws)
    scores = np.empty(len(examples))
    for batch in _batches(belief, inputs, draws if functions else 0):
        shift, own = offset[batch.sources], counts[batch.sources]
        if isinstance(belief, Normal):
            mean, covariance = belief.moments(batch.inputs)
            logs = belief.log_average(own, mean + shift, covariance)
        elif functions:
            latent = functions(batch.inputs).swapaxes(0, 1) + shift
            logs = logsumexp(pointwise.log_likelihood(belief.link, own, latent), axis=0)
            logs -= np.log(len(latent))
        scores[batch.rows] = np.logaddexp.reduceat(logs + np.log(batch.weights), batch.starts)
    return scores[copies]


def latent_summary(belief: Belief, inputs: Inputs, draws: int, prob: float) -> np.ndarray:
    """Give the mean, sd and interval of the latent means, as (4, rows, means)."""
    (examples, copies), contrasts = _distinct(inputs), belief.link.contrasts
    functions = None if isinstance(belief, Normal) else belief.functions(draws)
    summary, reach = np.empty((4, len(examples), len(contrasts))), ndtri((1 + prob) / 2)
    for batch in _batches(belief, take(inputs, examples), draws if functions else 0):
        if isinstance(belief, Normal):
            mean, covariance = belief.moments(batch.inputs)
            mean, sd = (
                mean @ contrasts.T,
                np.vecdot(contrasts @ covariance, contrasts).clip(0) ** 0.5,
            )
            summary[:, batch.rows] = mean, sd, mean - reach * sd, mean + reach * sd
        elif functions:
            means = functions(batch.inputs) @ contrasts.T
            summary[:, batch.rows] = means.mean(axis=1), *_spread(means, prob)
    return summary[:, copies]


def draw(
    belief: Belief,
    inputs: Inputs,
    offset: np.ndarray,
    draws: int,
    rng: np.random.Generator,
    transform: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Draw whole functions, and `transform` their latent values: (rows, draws, values)."""
    functions = belief.functions(draws, rng)
    width = transform(np.zeros((1, belief.link.functions))).shape[1]
    values = np.empty((len(offset), draws, width))
    for batch in _batches(belief, inputs, draws):
        values[batch.rows] = transform(functions(batch.inputs) + offset[batch.rows, None, None])
    return values


def _spread(drawn: np.ndarray, prob: float) -> list[np.ndarray]:
    """Give the sd and interval of draws along the second axis."""
    ordered = np.sort(drawn.swapaxes(1, 2))  # NumPy sorts faster than it selects
    return [ordered.std(axis=2), *np.quantile(ordered, [(1 - prob) / 2, (1 + prob) / 2], axis=2)]


def _binary_summary(latent: np.ndarray, prob: float | None) -> np.ndarray:
    """Summarise (rows, draws) for the rarer class, whose precision matters, and mirror that."""
    signs = np.where(latent.mean(axis=1) > 0, -1.0, 1.0)[:, None]
    chances = ndtr(signs * latent)[..., None]
    rare = np.stack([chances.mean(axis=1), *(_spread(chances, prob) if prob else [])], axis=1)
    common = 1 - rare
    if prob:
        common[:, 1:] = np.stack([rare[:, 1], common[:, 3], common[:, 2]], axis=1)
    return np.where(signs[..., None] == [-1, 1], rare, common)


def _binary_spread(mean: np.ndarray, variance: np.ndarray, prob: float) -> np.ndarray:
    """Give the sd and interval of both classes' probabilities, for a normal latent column."""
    scaled, reach = mean / np.sqrt(1 + variance), ndtri((1 + prob) / 2) * np.sqrt(variance)
    spread = ndtr(scaled) * ndtr(-scaled) - 2 * owens_t(scaled, 1 / np.sqrt(1 + 2 * variance))
    sd, signed = np.sqrt(np.maximum(spread, 0)).repeat(2, axis=1), mean * [-1, 1]
    return np.stack([sd, ndtr(signed - reach), ndtr(signed + reach)], axis=1)


def _one_stand_in_each(probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give each draw of an unseen group one seen group, chosen evenly by the groups' weights."""
    draws, edges = np.arange(probabilities.shape[1]), np.cumsum(weights)
    marks = np.arange(round(edges[-1]))[:, None] + (0.5 + 1e-6 + draws * _GOLDEN) % 1
    return probabilities[np.searchsorted(edges, marks), draws]
