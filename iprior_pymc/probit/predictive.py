"""Class probabilities at any rows, averaged over a posterior, in bounded memory."""

import numpy as np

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
    """Give the mean probabilities or, with `prob`, all `STATISTICS`: (rows, statistics, classes)."""
    design, classes = belief.space.design, belief.link.classes
    statistics = 1 if prob is None else len(STATISTICS)
    if not len(offset):
        return np.empty((0, statistics, classes))
    columns = (column for each in (offset, *inputs) for column in each.reshape(len(each), -1).T)
    examples, copies = distinct(columns)
    inputs, offset = take(inputs, examples), offset[examples, None]
    summary = np.empty((len(examples), statistics, classes))

    drawn = prob is not None or not isinstance(belief, Normal)
    functions = belief.functions(draws) if drawn else None
    # With an estimated shape each chunk rebuilds the kernel for every draw, so chunks are large.
    width = classes * max(draws * drawn, 4 * classes) // (4 if design.shaped else 1)
    width = max(width, belief.space.size * len(design.blocks))
    unseen = new_groups.unseen(design, inputs)
    stand_ins = new_groups.StandIns(design) if unseen.any() else None
    batches = [(rows, None) for rows in _split(np.flatnonzero(~unseen), width)]
    if stand_ins:
        wide = width * len(stand_ins.seen)
        batches += [(rows, stand_ins) for rows in _split(np.flatnonzero(unseen), wide)]  # type: ignore[misc]

    with progress("Predicting", len(examples)) as advance:
        for rows, mixer in batches:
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
            if prob is not None:
                if mixer:
                    probabilities = _one_stand_in_each(probabilities, weights)
                ends = np.quantile(probabilities, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
                summary[rows, 1:] = np.stack([probabilities.std(axis=1), *ends], axis=1)
            advance(len(rows))
    return summary[copies]


def _split(rows: np.ndarray, width: int) -> list[np.ndarray]:
    return [rows[part] for part in chunks(len(rows), width)]


def _one_stand_in_each(probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give each draw of an unseen group one seen group, chosen evenly by the groups' weights."""
    draws, edges = np.arange(probabilities.shape[1]), np.cumsum(weights)
    marks = np.arange(round(edges[-1]))[:, None] + (0.5 + 1e-6 + draws * _GOLDEN) % 1
    return probabilities[np.searchsorted(edges, marks), draws]
