"""One factor of a linear model's formula, as columns of numbers or of indicators."""

import numpy as np
import pandas as pd

from iprior_pymc import new_groups, table
from iprior_pymc.formulas.parsing import Factor


class Variable:
    """A factor of a formula, and what its training rows say: its levels, or its origins.

    Attributes
    ----------
    names : list of str
        Its columns.
    zeros : ndarray
        The value from which each is measured.
    rests : ndarray
        One less each level's share of the rows, if there are over two levels; otherwise ones.
    """

    def __init__(self, factor: Factor, frame: pd.DataFrame) -> None:
        self.inputs, self._training = factor.inputs, frame
        self.levels: table.Levels | None = None
        self.name = factor.label if len(factor.inputs) > 1 else factor.inputs[0].name
        self.names = [each.name for each in factor.inputs]
        column, declared = factor.inputs[0](frame), factor.kernel == "pearson"
        if declared or (factor.kernel is None and table.is_labels(column)):
            self.levels = table.Levels(column, declared)
            # Of two levels, one indicator says all, and either gives the same model.
            self.first = int(len(self.levels.keys) == 2)
            self.names = [f"{self.name}[{level}]" for level in self.levels.keys[self.first :]]
            self.shares = np.bincount(self.levels.codes)[self.first :] / len(frame)
            self.zeros = np.zeros(len(self.names))
        else:
            self._origins = [
                table.Origin.of(c) for c in (column, *(e(frame) for e in self.inputs[1:]))
            ]
            self.zeros = np.array([origin.value for origin in self._origins])
        several = self.levels and len(self.names) > 1
        self.rests = 1 - self.shares if several else np.ones(len(self.names))

    def read(self, frame: pd.DataFrame, unseen: int | None = None) -> np.ndarray:
        """Give a row for each column, less its `zeros`.

        An unseen level is an error, or else the average level moved by `unseen` sds.
        """
        if self.levels is None:
            pairs = zip(self._origins, self.inputs, strict=True)
            return np.array([origin.measure(each(frame)) for origin, each in pairs])
        codes = self.levels.codes
        if frame is not self._training:
            advice = new_groups.ADVICE if unseen is None else None
            codes = self.levels.read(self.inputs[0](frame), advice)
        indicators = np.arange(self.first, len(self.levels.keys))[:, None] == codes
        if unseen is None:
            return indicators
        sds = np.sqrt(self.shares * (1 - self.first * self.shares))
        return np.where(codes < 0, (self.shares + unseen * sds)[:, None], indicators)
