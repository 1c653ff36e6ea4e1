"""Rows whose level of a factor was never seen, as mixtures of the levels that were."""

import numpy as np

from iprior_pymc.design import Design, Inputs, take
from iprior_pymc.rows import distinct
from iprior_pymc.variables import Labels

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
