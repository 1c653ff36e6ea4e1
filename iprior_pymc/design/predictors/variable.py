"""One factor of a linear model's formula, as columns of numbers or of indicators."""

import numpy as np
import pandas as pd

from iprior_pymc.design.columns import Columns
from iprior_pymc.design.formulas.parsing import Factor
from iprior_pymc.design.new_groups import ADVICE
from iprior_pymc.design.predictors.base import centre


class Coded(Columns):
    """A factor's numbers as they stand, or an indicator for each of its levels.

    Attributes
    ----------
    names : list of str
        Its columns.
    all_names : list of str
        The same, but with both levels of two.
    rests : ndarray
        One less each level's share of the rows, if there are over two levels; otherwise ones.
    """

    def __init__(self, factor: Factor, frame: pd.DataFrame) -> None:
        super().__init__(factor, frame)
        self.name = factor.label if len(factor.inputs) > 1 else factor.inputs[0].name
        self.names = self.all_names = [each.name for each in factor.inputs]
        if self.levels:
            # Of two levels, one indicator says all, and either gives the same model.
            self.first = int(len(self.levels.keys) == 2)
            self.all_names = [f"{self.name}[{level}]" for level in self.levels.keys]
            self.all_shares = np.bincount(self.levels.codes) / len(frame)
            self.names, self.shares = self.all_names[self.first :], self.all_shares[self.first :]
            self.zeros = np.zeros(len(self.names))
        several = self.levels and len(self.names) > 1
        self.rests = 1 - self.shares if several else np.ones(len(self.names))

    def set_centres(self, centred: bool, far: np.ndarray | None) -> None:
        """Choose what products measure it from: its mean without any `far` rows, or else 0."""
        values = self.read(self._training).T.astype(float)
        means, sds = centre(values if far is None else values[~far], self.names)
        self._centres = means if centred else -self.zeros
        self._constant = (sds == 0) & centred & (far is None or np.ptp(values, axis=0) == 0)

    def deviations(self, frame: pd.DataFrame, unseen: int | None) -> np.ndarray:
        """Give what `read` does, less the centres."""
        values = self.read(frame, unseen) - self._centres[:, None]
        values[self._constant] = 0
        return values

    def read(self, frame: pd.DataFrame, unseen: int | None = None) -> np.ndarray:
        """Give a row for each column, less its `zeros`.

        An unseen level is an error, or else the average level moved by `unseen` sds.
        """
        if self.levels is None:
            return self.numbers(frame)
        codes = self.codes(frame, ADVICE if unseen is None else None)
        indicators = np.arange(self.first, len(self.levels.keys))[:, None] == codes
        if unseen is None:
            return indicators
        sds = np.sqrt(self.shares * (1 - self.first * self.shares))
        return np.where(codes < 0, (self.shares + unseen * sds)[:, None], indicators)
