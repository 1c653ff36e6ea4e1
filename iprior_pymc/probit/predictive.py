"""Class probabilities at any rows, averaged over a posterior, in bounded memory."""

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

from iprior_pymc import new_groups
from iprior_pymc.design import Inputs, take
from iprior_pymc.probit.beliefs import Belief, Normal
from iprior_pymc.progress import progress
from iprior_pymc.rows import chunks, distinct

STATISTICS = ("mean", "sd", "lower", "upper")
_GOLDEN = (5**0.5 - 1) / 2


def predict(
    belief: Belief, inputs: Inputs, offset: np.ndarray, draws: int, prob: float | None
) -> np.ndarray:
    """Give mean probabilities or, with `prob`, all `STATISTICS`: (rows, statistics, classes)."""
    design, classes = belief.space.design, belief.link.classes
    statistics = 1 if prob is None else len(STATISTICS)
    if not len(offset):
        return np.empty((0, statistics, classes))
    columns = (column for each in (offset, *inputs) for column in each.reshape(len(each), -1).T)
    examples, copies = distinct(columns)
    inputs, offset = take(inputs, examples), offset[examples, None]
    summary = np.empty((len(examples), statistics, classes))

    unseen = new_groups.unseen(design, inputs)
    closed = isinstance(belief, Normal) and belief.link.binary
    drawn = not isinstance(belief, Normal) or (prob is not None and (unseen.any() or not closed))
    functions = belief.functions(draws) if drawn else None
    # With an estimated shape each chunk rebuilds the kernel for every draw, so chunks are large.
    width = classes * max(draws if drawn else 0, 4 * classes) // (4 if design.shaped else 1)
    width = max(width, belief.space.size * len(design.blocks))
    stand_ins = new_groups.StandIns(design) if unseen.any() else None
    batches = _split(np.flatnonzero(~unseen), width)
    batches += _split(np.flatnonzero(unseen), width * len(stand_ins.seen)) if stand_ins else []

    with progress("Predicting", len(examples)) as advance:
        for rows in batches:
            mixer = stand_ins if unseen[rows[0]] else None
            part, owners, weights = take(inputs, rows), np.arange(len(rows)), np.ones(len(rows))
            if mixer:
                part, owners, weights = mixer.expand(part)
            shift, starts = offset[rows][owners], np.flatnonzero(np.diff(owners, prepend=-1))
            if functions:
                probabilities = belief.link.probabilities(functions(part) + shift[:, None])
            if isinstance(belief, Normal):
                mean, covariance = belief.moments(part)
                means = belief.average(mean + shift, covariance)
            else:
                means = probabilities.mean(axis=1)
            summary[rows, 0] = np.add.reduceat(weights[:, None] * means, starts)
            if prob is not None and closed and not mixer:
                summary[rows, 1:] = _binary_spread(mean + shift, covariance[:, 0], prob)
            elif prob is not None:
                if mixer:
                    probabilities = _one_stand_in_each(probabilities, weights)
                ends = np.quantile(probabilities, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
                summary[rows, 1:] = np.stack([probabilities.std(axis=1), *ends], axis=1)
            advance(len(rows))
    return summary[copies]


def _binary_spread(mean: np.ndarray, variance: np.ndarray, prob: float) -> np.ndarray:
    """Give the sd and interval of both classes' probabilities, for a normal latent column."""
    scaled, reach = mean / np.sqrt(1 + variance), ndtri((1 + prob) / 2) * np.sqrt(variance)
    spread = ndtr(scaled) * ndtr(-scaled) - 2 * owens_t(scaled, 1 / np.sqrt(1 + 2 * variance))
    sd, signed = np.sqrt(np.maximum(spread, 0)).repeat(2, axis=1), mean * [-1, 1]
    return np.stack([sd, ndtr(signed - reach), ndtr(signed + reach)], axis=1)


def _split(rows: np.ndarray, width: int) -> list[np.ndarray]:
    return [rows[part] for part in chunks(len(rows), width)]


def _one_stand_in_each(probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give each draw of an unseen group one seen group, chosen evenly by the groups' weights."""
    draws, edges = np.arange(probabilities.shape[1]), np.cumsum(weights)
    marks = np.arange(round(edges[-1]))[:, None] + (0.5 + 1e-6 + draws * _GOLDEN) % 1
    return probabilities[np.searchsorted(edges, marks), draws]
