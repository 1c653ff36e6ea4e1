"""The columns of one product of a formula's variables."""

from collections.abc import Callable, Iterator
from functools import cache, reduce
from itertools import product
from math import prod
from typing import override

import numpy as np
import pandas as pd

from iprior_pymc.design.new_groups import ADVICE
from iprior_pymc.design.predictors.monomials import product_name
from iprior_pymc.design.predictors.variable import Coded


class Rows:
    """A table's variables, each read once.

    An unseen level is an error, or else the average level moved by `unseen` sds.
    """

    def __init__(self, frame: pd.DataFrame, unseen: int | None = None) -> None:
        self.frame, self.unseen = frame, unseen
        self.deviations: Callable[[Coded], np.ndarray] = cache(
            lambda variable: variable.deviations(frame, unseen)
        )
        self.codes: Callable[[Coded], np.ndarray] = cache(
            lambda variable: variable.codes(frame, ADVICE if unseen is None else None)
        )


class Crossed:
    """Every product of the variables' centred columns, or one variable's own columns."""

    def __init__(self, variables: list[Coded]) -> None:
        self.variables = variables
        self.width = prod(len(each.names) for each in variables)

    def names(self) -> list[str]:
        """Name the columns."""
        return [product_name(names) for names in product(*(v.names for v in self.variables))]

    def zeros(self) -> np.ndarray:
        """Give the value from which each column is measured."""
        return self.variables[0].zeros if len(self.variables) == 1 else np.zeros(self.width)

    def rests(self) -> list[float]:
        """Give what turns each column's variance into the divisor of the Pearson kernel."""
        return [prod(each) for each in product(*(v.rests for v in self.variables))]

    def fill(self, out: np.ndarray, rows: Rows) -> None:
        """Write the columns as the rows of `out`."""
        if len(self.variables) == 1:
            out[:] = self.variables[0].read(rows.frame, rows.unseen)
            return
        for at, parts in enumerate(product(*map(rows.deviations, self.variables))):
            out[at] = reduce(np.multiply, parts)


class Nested(Crossed):
    """A product within each cell, which is a combination of levels that the training rows have.

    Any other factor is centred in that cell, and has columns only for its levels there.
    """

    def __init__(self, variables: list[Coded], within: list[Coded]) -> None:
        self.variables, self._within = variables, within
        codes = np.array([each.levels.codes for each in within if each.levels])
        cell_of = np.unique(codes, axis=1, return_inverse=True)[1]
        order = np.argsort(cell_of, kind="stable")
        members = np.split(order, np.bincount(cell_of).cumsum()[:-1])
        # For each cell and variable: its columns there, and each one's share if it is centred.
        self._choices = [[self._choose(each, rows) for each in variables] for rows in members]
        self.width = sum(prod(map(len, choices)) for choices in self._choices)

    def _choose(self, variable: Coded, rows: np.ndarray) -> list[tuple[int, float]]:
        if variable.levels is None:
            return [(at, 0.0) for at in range(len(variable.names))]
        levels, counts = np.unique(variable.levels.codes[rows], return_counts=True)
        shares = counts / len(rows) * (variable not in self._within)
        return list(zip(levels.tolist(), shares.tolist(), strict=True))

    def _columns(self) -> Iterator[list[tuple[Coded, int, float]]]:
        for choices in self._choices:
            for column in product(*choices):
                yield [(v, *choice) for v, choice in zip(self.variables, column, strict=True)]

    @override
    def names(self) -> list[str]:
        return [product_name([v.all_names[at] for v, at, _ in each]) for each in self._columns()]

    @override
    def rests(self) -> list[float]:
        return [prod(1 - share or 1 for _, _, share in each) for each in self._columns()]

    @override
    def fill(self, out: np.ndarray, rows: Rows) -> None:
        out[:] = 1
        for column, parts in zip(out, self._columns(), strict=True):
            for variable, at, share in parts:
                if variable.levels is None:
                    column *= rows.deviations(variable)[at]
                    continue
                codes, usual = rows.codes(variable), share or variable.all_shares[at]
                if_unseen = usual + (rows.unseen or 0) * np.sqrt(usual)
                column *= np.where(codes < 0, if_unseen, codes == at) - share
