"""Rows whose level of a factor was never seen, as mixtures of the levels that were."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from iprior_pymc.common.rows import chunks, distinct
from iprior_pymc.design.terms import Design, Inputs, take
from iprior_pymc.design.variables import Labels, Smooth

CHOICES = ("error", "average")
ADVICE = 'Pass new_groups="average" to predict for a new group.'


def unseen(design: Design, inputs: Inputs) -> np.ndarray:
    """Mark the rows with any unseen level."""
    marks = [inputs[k] < 0 for k in _factors(design)]
    return np.any(marks, axis=0) if marks else np.zeros(len(inputs[0]), dtype=bool)


def _factors(design: Design) -> list[int]:
    return [k for k, variable in enumerate(design.variables) if isinstance(variable, Labels)]


class StandIns:
    """The seen groups that stand in for an unseen one, each weighted by its share of the rows.

    The Pearson kernel averages to zero under those weights, so the mixture's mean is the
    population curve. A factor nested in another, as animals are in treatments, is averaged only
    within the row's own level of the other; and a known animal keeps its own treatment.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.factors = design, _factors(design)
        codes = [design.variables[k].codes for k in self.factors]
        examples, combination = distinct(codes)
        self.seen = np.stack([each[examples] for each in codes], axis=1)
        self.counts = np.bincount(combination, design.counts)
        levels = [len(design.variables[k].values) for k in self.factors]
        self.within = np.array(
            [
                [len(distinct([inner, outer])[0]) == count for outer in self.seen.T]
                for inner, count in zip(self.seen.T, levels, strict=True)
            ]
        )

    def expand(self, inputs: Inputs) -> tuple[Inputs, np.ndarray, np.ndarray]:
        """Replace each row by its stand-ins.

        Returns
        -------
        inputs : Inputs
            At most ``len(self.seen)`` rows for each given one, in the same order.
        owners : ndarray
            The given row that each stands in for.
        weights : ndarray
            These sum to 1 within an owner.
        """
        labels = np.stack([inputs[k] for k in self.factors], axis=1)
        examples, pattern = distinct(labels.T)
        options = [self._options(labels[row]) for row in examples]
        owners = np.repeat(np.arange(len(pattern)), [len(options[p][1]) for p in pattern])
        filled = np.concatenate([options[p][0] for p in pattern])
        expanded = list(take(inputs, owners))
        for k, codes in zip(self.factors, filled.T, strict=True):
            expanded[k] = codes
        return tuple(expanded), owners, np.concatenate([options[p][1] for p in pattern])

    def _options(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        new = labels < 0
        enclosing = (self.within | self.within.T)[new].any(axis=0) & ~new
        fits = (self.seen[:, enclosing] == labels[enclosing]).all(axis=1)
        fits = fits if fits.any() else ~fits
        candidates = np.where(new, self.seen[fits], labels)
        examples, codes = distinct(candidates.T)
        weights = np.bincount(codes, self.counts[fits])
        return candidates[examples], weights / weights.sum()


class Batch(NamedTuple):
    """Some `rows` and their `inputs`, which for unseen groups are those of `StandIns.expand`."""

    rows: np.ndarray
    inputs: Inputs
    owners: np.ndarray
    weights: np.ndarray
    is_unseen: bool

    @property
    def sources(self) -> np.ndarray:
        """The row that each of `inputs` stands for."""
        return self.rows[self.owners]

    @property
    def starts(self) -> np.ndarray:
        """Where each row's seen groups begin."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def mixed(self, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn moments at `inputs`, along the last axis, into those at `rows`."""
        if not self.is_unseen:
            return means, variances
        mean = np.add.reduceat(self.weights * means, self.starts, axis=-1)
        spread = variances + (means - mean[..., self.owners]) ** 2
        return mean, np.add.reduceat(self.weights * spread, self.starts, axis=-1)


def batches(design: Design, inputs: Inputs, width: int) -> Iterator[Batch]:
    """Walk through rows, in batches that fit in memory at `width` numbers for each of `inputs`."""
    # Looking rows up among the training inputs is several times faster in sorted order.
    smooth = [k for k, variable in enumerate(design.variables) if isinstance(variable, Smooth)]
    order = np.argsort(inputs[smooth[0]][:, 0]) if smooth else np.arange(len(inputs[0]))
    is_new = unseen(design, inputs)[order]
    seen, new = order[~is_new], order[is_new]
    for rows in (seen[part] for part in chunks(len(seen), width)):
        yield Batch(rows, take(inputs, rows), np.arange(len(rows)), np.ones(len(rows)), False)
    if len(new):
        stand_ins = StandIns(design)
        for rows in (new[part] for part in chunks(len(new), width * len(stand_ins.seen))):
            yield Batch(rows, *stand_ins.expand(take(inputs, rows)), True)
