"""One factor of a linear model's formula, as columns of numbers or of indicators."""

import numpy as np
import pandas as pd

from iprior_pymc.data import table
from iprior_pymc.design import new_groups
from iprior_pymc.design.formulas.parsing import Factor
from iprior_pymc.design.predictors.base import centre
from iprior_pymc.design.variables import kernel_of


class Variable:
    """A factor of a formula, and what its training rows say: its levels, or its origins.

    Attributes
    ----------
    names : list of str
        Its columns.
    all_names : list of str
        The same, but with both levels of two.
    zeros : ndarray
        The value from which each is measured.
    rests : ndarray
        One less each level's share of the rows, if there are over two levels; otherwise ones.
    """

    def __init__(self, factor: Factor, frame: pd.DataFrame) -> None:
        self.inputs, self._training = factor.inputs, frame
        self.levels: table.Levels | None = None
        self.name = factor.label if len(factor.inputs) > 1 else factor.inputs[0].name
        self.names = self.all_names = [each.name for each in factor.inputs]
        column, declared = factor.inputs[0](frame), factor.kernel == "pearson"
        if kernel_of(factor, frame) == "pearson":
            self.levels = table.Levels(column, declared)
            # Of two levels, one indicator says all, and either gives the same model.
            self.first = int(len(self.levels.keys) == 2)
            self.all_names = [f"{self.name}[{level}]" for level in self.levels.keys]
            self.all_shares = np.bincount(self.levels.codes) / len(frame)
            self.names, self.shares = self.all_names[self.first :], self.all_shares[self.first :]
            self.zeros = np.zeros(len(self.names))
        else:
            self._origins = [
                table.Origin.of(c) for c in (column, *(e(frame) for e in self.inputs[1:]))
            ]
            self.zeros = np.array([origin.value for origin in self._origins])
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

    def codes(self, frame: pd.DataFrame, unseen: int | None) -> np.ndarray:
        """Give each row's level. An unseen one is -1, or an error if `unseen` is None."""
        assert self.levels is not None
        if frame is self._training:
            return self.levels.codes
        advice = new_groups.ADVICE if unseen is None else None
        return self.levels.read(self.inputs[0](frame), advice)

    def is_constant_within(self, groups: "Variable") -> bool:
        """Say whether the training rows of each of another variable's levels share one value."""
        codes = groups.codes(self._training, None)
        values = self.read(self._training) if self.levels is None else self.levels.codes[None]
        example = np.zeros(len(groups.all_names), int)
        example[codes] = np.arange(len(codes))
        return bool((values == values[:, example[codes]]).all())

    def read(self, frame: pd.DataFrame, unseen: int | None = None) -> np.ndarray:
        """Give a row for each column, less its `zeros`.

        An unseen level is an error, or else the average level moved by `unseen` sds.
        """
        if self.levels is None:
            pairs = zip(self._origins, self.inputs, strict=True)
            return np.array([origin.measure(each(frame)) for origin, each in pairs])
        codes = self.codes(frame, unseen)
        indicators = np.arange(self.first, len(self.levels.keys))[:, None] == codes
        if unseen is None:
            return indicators
        sds = np.sqrt(self.shares * (1 - self.first * self.shares))
        return np.where(codes < 0, (self.shares + unseen * sds)[:, None], indicators)
