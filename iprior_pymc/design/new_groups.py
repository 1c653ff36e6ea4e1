"""Rows whose level of a factor was never seen, as mixtures of the levels that were."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from iprior_pymc.common.rows import chunks, distinct
from iprior_pymc.data import table
from iprior_pymc.design.grids import UNSEEN, Columns
from iprior_pymc.design.overlap import bar_blocks
from iprior_pymc.design.terms import Design, Inputs, take
from iprior_pymc.design.variables import Labels

CHOICES = ("error", "average")
ADVICE = 'Pass new_groups="average" to predict for a new group.'


def unseen(design: Design, inputs: Inputs) -> np.ndarray:
    """Mark the rows with any unseen level."""
    marks = [inputs[k] < 0 for k in _factors(design)]
    return np.any(marks, axis=0) if marks else np.zeros(len(inputs[0]), dtype=bool)


def unseen_in_bars(
    design: Design, frame: pd.DataFrame, inputs: Inputs
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield a factor's bars' blocks, the rows of its unseen groups, and those groups' numbers.

    Those all read as one spare level, so a joint draw must give each effects of its own.
    """
    for k in sorted({bar.factor for bar in design.bars}):
        if len(rows := np.flatnonzero(inputs[k] < 0)):
            groups = table.labels(design.variables[k].factor.inputs[0](frame.iloc[rows]))[0]
            if groups.any():
                yield bar_blocks(design, k), rows, groups


def fill_absent(design: Design, frame: pd.DataFrame, groups: str | None) -> pd.DataFrame:
    """Give each column of labels that new rows lack an unseen level, if `groups` allows any."""
    columns = Columns.of(design)
    absent = [name for name in columns.labels if name not in (*frame.columns, *columns.both)]
    if absent and groups == "error":
        advice = 'To average over its groups, pass new_groups="average".'
        table.require_columns(absent, frame.columns, advice)
    return frame.assign(**dict.fromkeys(absent, UNSEEN)) if groups == "average" else frame


def _factors(design: Design) -> list[int]:
    """List the factors, less those that only give bars their groups, which may always be new."""
    used = {k for block in design.blocks if block.kind != "bar" for k in block.members}
    used |= {k for bar in design.bars for part in bar.parts for k in part}
    return [k for k in sorted(used) if isinstance(design.variables[k], Labels)]


class Substitutes:
    """The seen groups that stand in for an unseen one, each weighted by its share of the rows.

    The Pearson kernel averages to zero under those weights, so the mixture's mean is the
    population curve. A factor nested in another, as animals are in treatments, is averaged only
    within the row's own level of the other; and a known animal keeps its own treatment. The groups
    of a random factor are exchangeable, so each has the same weight.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.factors = design, _factors(design)
        codes = [design.variables[k].codes for k in self.factors]
        examples, combination = distinct(codes)
        self.seen = np.stack([each[examples] for each in codes], axis=1)
        self.counts = np.bincount(combination, design.counts)
        self.is_random = np.array(
            [design.variables[k].factor.kernel == "random" for k in self.factors]
        )
        levels = [len(design.variables[k].values) for k in self.factors]
        self.within = np.array(
            [
                [len(distinct([inner, outer])[0]) == count for outer in self.seen.T]
                for inner, count in zip(self.seen.T, levels, strict=True)
            ]
        )

    def most(self, inputs: Inputs) -> int:
        """Bound the number of substitutes for any of these rows."""
        is_new = [(inputs[k] < 0).any() for k in self.factors]
        return len(distinct(self.seen.T[is_new])[0])

    def expand(self, inputs: Inputs) -> tuple[Inputs, np.ndarray, np.ndarray]:
        """Replace each row by its substitutes.

        Returns
        -------
        inputs : Inputs
            At most `most` rows for each given one, in the same order.
        owners : ndarray
            The given row that each stands in for.
        weights : ndarray
            These sum to 1 within an owner.
        """
        labels = np.stack([inputs[k] for k in self.factors], axis=1)
        examples, pattern = distinct(labels.T)
        options = [self.options(labels[row]) for row in examples]
        owners = np.repeat(np.arange(len(pattern)), [len(options[p][1]) for p in pattern])
        filled = np.concatenate([options[p][0] for p in pattern])
        expanded = list(take(inputs, owners))
        for k, codes in zip(self.factors, filled.T, strict=True):
            expanded[k] = codes
        return tuple(expanded), owners, np.concatenate([options[p][1] for p in pattern])

    def options(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the labels that can stand in for one row's, and their weights."""
        new = labels < 0
        enclosing = (self.within | self.within.T)[new].any(axis=0) & ~new
        fits = (self.seen[:, enclosing] == labels[enclosing]).all(axis=1)
        fits = fits if fits.any() else ~fits
        candidates = np.where(new, self.seen[fits], labels)
        examples, codes = distinct(candidates.T)
        weights = np.bincount(codes, self.counts[fits])
        if self.is_random[new].any():
            groups = distinct(candidates[examples][:, new & self.is_random].T)[1]
            weights = weights / np.bincount(groups, weights)[groups]
        return candidates[examples], weights / weights.sum()


class Assignment(NamedTuple):
    """Rows at which to draw f, so that in each draw an unseen group is one seen group throughout.

    Attributes
    ----------
    inputs : Inputs
        With no unseen level.
    owners : ndarray
        The given row that each of `inputs` stands for.
    chosen : ndarray of shape (rows, draws) or None
        The one of `inputs` that each row takes in each draw; None if all levels were seen.
    """

    inputs: Inputs
    owners: np.ndarray
    chosen: np.ndarray | None

    @classmethod
    def of(
        cls,
        design: Design,
        frame: pd.DataFrame,
        inputs: Inputs,
        draws: int,
        rng: np.random.Generator,
    ) -> "Assignment":
        """Choose the substitutes for the rows of `frame`, whose `inputs` were read."""
        if not unseen(design, inputs).any():
            return cls(inputs, np.arange(len(frame)), None)
        substitutes, factors = Substitutes(design), _factors(design)
        names = [
            np.where(
                inputs[k] < 0, table.labels(design.variables[k].factor.inputs[0](frame))[0], -1
            )
            for k in factors
        ]
        groups = distinct(names)[1]
        quantiles = rng.random((groups.max() + 1, draws))
        examples, patterns = distinct([groups, *(inputs[k] for k in factors)])
        owners, labels = [], []
        chosen, count = np.empty((len(frame), draws), dtype=np.intp), 0
        members = np.split(np.argsort(patterns, kind="stable"), np.cumsum(np.bincount(patterns)))
        for example, rows in zip(examples, members, strict=False):
            options, weights = substitutes.options(np.array([inputs[k][example] for k in factors]))
            picks = np.searchsorted(np.cumsum(weights)[:-1], quantiles[groups[example]])
            used, picks = np.unique(picks, return_inverse=True)
            chosen[rows] = count + len(used) * np.arange(len(rows))[:, None] + picks
            count += len(used) * len(rows)
            owners.append(np.repeat(rows, len(used)))
            labels.append(np.tile(options[used], (len(rows), 1)))
        filled = dict(zip(factors, np.concatenate(labels).T, strict=True))
        sources = np.concatenate(owners)
        expanded = (filled.get(k, each) for k, each in enumerate(take(inputs, sources)))
        return cls(tuple(expanded), sources, chosen)

    def pick(self, drawn: np.ndarray) -> np.ndarray:
        """Turn (inputs, draws, ...) into (rows, draws, ...)."""
        return drawn if self.chosen is None else drawn[self.chosen, np.arange(drawn.shape[1])]


class Batch(NamedTuple):
    """Some `rows` and their `inputs`, which for unseen groups are those of `Substitutes.expand`."""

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
    is_new = unseen(design, inputs)
    seen, new = np.flatnonzero(~is_new), np.flatnonzero(is_new)
    for rows in (seen[part] for part in chunks(len(seen), width)):
        yield Batch(rows, take(inputs, rows), np.arange(len(rows)), np.ones(len(rows)), False)
    if len(new):
        substitutes = Substitutes(design)
        most = substitutes.most(take(inputs, new))
        for rows in (new[part] for part in chunks(len(new), width * most)):
            yield Batch(rows, *substitutes.expand(take(inputs, rows)), True)
