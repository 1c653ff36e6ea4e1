"""Parts of a set of predictors: some rows, one term, the response, or levels it never saw."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc import table
from iprior_pymc.errors import InputError, rebuilding
from iprior_pymc.formula import parse
from iprior_pymc.model import State
from iprior_pymc.predictors import from_state
from iprior_pymc.predictors.arrays import FromArrays, has_names
from iprior_pymc.predictors.base import Predictors
from iprior_pymc.predictors.formulas import FromFormula, _Variable


def on_rows(read: Predictors, rows: np.ndarray) -> Predictors:
    """Read some of the training rows afresh."""
    if isinstance(read, FromFormula):
        return from_state(State({"predictors": read._saved}, read._frame.iloc[rows]))
    return FromArrays(read.centred[rows] + read.means, read.y[rows], read.index[rows])


def as_table(read: Predictors, rows: np.ndarray) -> pd.DataFrame:
    """Give some training rows as a user would, with their response."""
    if isinstance(read, FromFormula):
        return read._frame.iloc[rows]
    values = np.column_stack([read.centred[rows] + read.means, read.y[rows]])
    return pd.DataFrame(values, read.index[rows], [*read.columns, read.response], copy=False)


def responses(read: Predictors, new: Any) -> np.ndarray:
    """Read the response of new rows."""
    if not has_names(new):
        raise InputError("A matrix of new rows holds no response. Give that as y=.")
    frame = table.tidy(new)
    if not isinstance(read, FromFormula):
        return table.numbers(table.row_values("y", read.response, frame))
    with rebuilding():
        response = parse(read.description, pd.DataFrame(columns=read._saved["header"])).response
    table.require_columns(response.columns, frame.columns)
    return table.numbers(response(frame))


def column(read: Predictors, name: str) -> pd.Series:
    """Give a predictor's training values."""
    names = read._needed if isinstance(read, FromFormula) else read.columns
    if name not in names:
        raise InputError(f"There is no predictor {name!r}. The model has {table.listing(names)}.")
    if isinstance(read, FromFormula):
        return read._frame[name]
    at = read.columns.index(name)
    return pd.Series(read.centred[:, at] + read.means[at], read.index, name=name)


def span(read: Predictors, term: int) -> slice:
    """Give the positions of a term's columns."""
    return slice(*np.searchsorted(read.term_of, [term, term + 1]).tolist())


def inputs(read: Predictors, term: int) -> tuple[list[str], list[str]]:
    """Name the predictors that a term reads, and those of them that are labels."""
    if not isinstance(read, FromFormula):
        return [read.columns[term]], []
    variables = [read._variables[factor] for factor in read._products[term]]
    factors = [each for each in variables if each.levels is not None]
    return _columns([*factors, *variables]), _columns(factors)


def _columns(variables: list[_Variable]) -> list[str]:
    return list(
        dict.fromkeys(name for v in variables for each in v.inputs for name in each.columns)
    )


def encode_term(read: Predictors, term: int, frame: pd.DataFrame) -> np.ndarray:
    """Give a term's centred columns, from a table of just its `inputs`."""
    part, own = copy(read), span(read, term)
    part.columns, part.means, part.sds = read.columns[own], read.means[own], read.sds[own]
    if isinstance(part, FromFormula):
        part._products, part._widths = [part._products[term]], [len(part.columns)]
        part._needed = inputs(read, term)[0]
    return part.encode(frame)[0]


class _Open(_Variable):
    """A factor that reads an unseen level as its average level, moved by `sds` of each column."""

    def __init__(self, variable: _Variable, training: pd.DataFrame, sds: int) -> None:
        vars(self).update(vars(variable))
        shares = np.bincount(self._codes(training))[self.first :] / len(training)
        self.stand_in = shares + sds * np.sqrt(shares * (1 - self.first * shares))
        self.met_unseen = False

    def _codes(self, frame: pd.DataFrame) -> np.ndarray:
        return table.known_labels(self.inputs[0](frame), self.levels or [], advice=None)

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        codes = self._codes(frame)
        self.met_unseen = bool((codes < 0).any())
        indicators = self.first + np.arange(len(self.stand_in))[:, None] == codes
        return np.where(codes < 0, self.stand_in[:, None], indicators)


def encode_unseen(read: Predictors, new: Any) -> tuple[np.ndarray, pd.Index, np.ndarray | None]:
    """Do as `Predictors.encode` does, but with an unseen level at its factor's average.

    If there is one, the last result holds weights: times the squared coefficients, they give each
    row's variance between the levels that it might have had.
    """
    if new is None or not isinstance(read, FromFormula):
        return *read.encode(new), None

    def encode(sds: int) -> tuple[np.ndarray, pd.Index, bool]:
        factors = {f: v for f, v in read._variables.items() if v.levels is not None}
        opened = {factor: _Open(each, read._frame, sds) for factor, each in factors.items()}
        reader = copy(read)
        reader._variables = {**read._variables, **opened}
        return *reader.encode(new), any(each.met_unseen for each in opened.values())

    matrix, index, unseen = encode(0)
    return matrix, index, (encode(1)[0] - matrix) ** 2 if unseen else None
