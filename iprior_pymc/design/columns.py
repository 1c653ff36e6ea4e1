"""The one reader of a formula's factors, for kernels and for plain coefficients alike."""

import numpy as np
import pandas as pd

from iprior_pymc.data import table
from iprior_pymc.design.formulas.parsing import Factor


def kernel_of(factor: Factor, frame: pd.DataFrame) -> str:
    """Name a factor's kernel: the one asked for, or else the one for its column's type."""
    if factor.kernel is not None:
        return factor.kernel
    expression = factor.inputs[0]
    return "pearson" if expression.tree is None and table.is_labels(expression(frame)) else "linear"


class Columns:
    """A factor's columns: labels, or numbers that are measured from the training rows' origins.

    Attributes
    ----------
    levels : Levels or None
    zeros : ndarray
        The value from which each column of numbers is measured.
    """

    def __init__(self, factor: Factor, frame: pd.DataFrame) -> None:
        self.inputs, self._training = factor.inputs, frame
        self.levels: table.Levels | None = None
        self._origins: list[table.Origin] = []
        columns, kernel = [each(frame) for each in self.inputs], kernel_of(factor, frame)
        if kernel in ("pearson", "random"):
            parts = [part.inputs[0](frame) for part in factor.parts]
            for each in (parts or columns) * (kernel == "random"):
                table.require_groups(each)
            for each in parts:
                table.Levels(each)  # joining would hide its spellings
            self.levels = table.Levels(columns[0], declared=factor.label != factor.name)
        else:  # a curve's columns are subtracted from each other, so they share the origin 0
            self._origins = [
                table.Origin() if factor.curve else table.Origin.of(c) for c in columns
            ]
        self.zeros = np.array([origin.value for origin in self._origins])

    def codes(self, frame: pd.DataFrame, advice: str | None = None) -> np.ndarray:
        """Give each row's level. An unseen one is an error ending in `advice`, or else -1."""
        assert self.levels is not None
        if frame is self._training:
            return self.levels.codes
        return self.levels.read(self.inputs[0](frame), advice)

    def numbers(self, frame: pd.DataFrame) -> np.ndarray:
        """Give a row for each column, less its `zeros`."""
        pairs = zip(self._origins, self.inputs, strict=True)
        return np.array([origin.measure(each(frame)) for origin, each in pairs])
