"""Rows at which some columns are set, and the others are taken from the training rows."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from iprior_pymc.common.rows import distinct
from iprior_pymc.data import table
from iprior_pymc.design.grids import Columns
from iprior_pymc.design.nesting import at_values
from iprior_pymc.design.terms import Design, Inputs, take
from iprior_pymc.design.variables import Labels, Smooth

_STEPS = 150  # of the midpoint rule that averages a surface along the column which is not set


class Sample(NamedTuple):
    """Training `rows` whose `weights` sum to 1, and whether they are only `some` of the kinds."""

    rows: np.ndarray
    weights: np.ndarray
    some: bool = False

    @classmethod
    def of(cls, design: Design, columns: Iterable[np.ndarray], most: int) -> "Sample":
        """Give one row for each distinct value of some codes, or `most` spread over them."""
        examples, codes = distinct([np.zeros(len(design.counts), int), *columns])
        return cls(examples, np.bincount(codes, design.counts) / design.counts.sum()).thinned(most)

    def thinned(self, most: int, parts: Iterable[np.ndarray] = ()) -> "Sample":
        """Keep at most so many rows, at even steps of their cumulative weight.

        Given `parts` of shape (rows, ..., outputs), the steps run along the sum of their first
        outputs. Rows far out in any column are taken more often, which keeps its variance.
        """
        if len(self.rows) <= most:
            return self
        levels, squares = np.zeros((2, len(self.rows)))
        for part in parts:
            columns = part.reshape(len(part), -1)
            levels += columns[:, :: part.shape[-1]].sum(axis=1)
            own = np.square(columns - self.weights @ columns)
            squares += own @ (1 / np.maximum(self.weights @ own, 1e-300))
        order = np.argsort(levels, kind="stable")
        shares = self.weights * (1 + squares / max(self.weights @ squares, 1e-300))
        shares /= shares.sum()
        picks = np.unique(order[evenly(shares[order], most)])
        weights = self.weights[picks] / np.minimum(most * shares[picks], 1)  # its chance
        return Sample(self.rows[picks], weights / weights.sum(), True)


def evenly(shares: np.ndarray, count: int) -> np.ndarray:
    """Pick `count` positions at even steps of their cumulative share."""
    steps = (np.arange(count) + 0.5) / count
    return np.searchsorted(np.cumsum(shares), steps).clip(0, len(shares) - 1)


def _in_steps(x: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut a column into steps of equal weight. Give each row's step, and that step's middle row."""
    examples, codes = distinct([x])
    if len(examples) > _STEPS:
        shares = np.bincount(codes, counts) / counts.sum()
        # Falling just short stops rounding from choosing between two steps.
        steps = ((np.cumsum(shares) - shares / 2) * (_STEPS - 1e-7)).astype(int)
        examples, codes = examples[evenly(shares * (1 - 1e-10), _STEPS)], steps[codes]
    return codes, examples[codes]


def at_rows(design: Design, rows: np.ndarray) -> Inputs:
    """Give the inputs of some training rows."""
    return tuple(variable.values[variable.codes[rows]] for variable in design.variables)


def distinct_inputs(
    inputs: Inputs, variables: Iterable[int], *others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `rows.distinct` to the inputs of some variables, which may be none."""
    columns = (column for k in variables for column in np.atleast_2d(inputs[k].T))
    return distinct([np.zeros(len(inputs[0]), int), *others, *columns])


class Setting:
    """What the rows of a table `given` say of each variable of a design.

    Attributes
    ----------
    known : set of int
        The variables that its columns determine, as a rat's label determines its diet.
    partial : set of int
        The variables that read both its columns and others.
    inputs : Inputs
        One row for each of `given`, which means something only for the `known` variables.
    possible : ndarray of bool
        False where a row puts a group in a level that it is not in.
    """

    def __init__(
        self, design: Design, held: dict[int, list[int]], data: pd.DataFrame, given: pd.DataFrame
    ) -> None:
        self.design, self.data, self.given = design, data, given
        table.require_like(given, data, list(given.columns))
        reads = [{n for each in v.factor.inputs for n in each.columns} for v in design.variables]
        direct = {k for k, names in enumerate(reads) if names and names <= set(given.columns)}
        inputs = list(at_rows(design, np.zeros(len(given), int)))
        self.possible, self.known = np.ones(len(given), dtype=bool), set(direct)
        for k in direct:
            inputs[k] = self._read(k, given)
        for k in (k for k in direct if isinstance(design.variables[k], Labels)):
            self.possible &= inputs[k] >= 0
            inputs[k] = inputs[k].clip(0)
            implied = at_values(design, k, inputs[k], tuple(inputs))
            for j in held[k]:
                if j in self.known:
                    self.possible &= (implied[j] == inputs[j]).reshape(len(given), -1).all(axis=1)
                inputs[j] = implied[j]
            self.known.update(held[k])
        self.inputs = tuple(inputs)
        self.partial = {k for k, names in enumerate(reads) if names & set(given)} - self.known
        self._steps: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for k in (k for k in self.partial if isinstance(design.variables[k], Smooth)):
            if len(left := [*reads[k] - {*given}]) == 1 and left[0] in Columns.of(design).numeric:
                self._steps[k] = _in_steps(table.numbers(data[left[0]]), design.counts)

    def sample(self, variables: Iterable[int], most: int) -> Sample:
        """Give training rows for an average over what is not set of some variables."""
        design, steps = self.design, self._steps
        codes = (steps[k][0] if k in steps else design.variables[k].codes for k in variables)
        return Sample.of(design, codes, most)

    def _read(self, k: int, frame: pd.DataFrame) -> np.ndarray:
        """Read one variable. Labels that never occur together give -1."""
        variable = self.design.variables[k]
        if isinstance(variable, Labels):
            return variable.read(frame, None if variable.factor.parts else "")
        return variable.read(frame)

    def crossed(
        self,
        inputs: Inputs,
        sources: np.ndarray,
        kept: Collection[int],
        rows: np.ndarray,
        used: Collection[int],
    ) -> Inputs:
        """Pair each of `inputs` with each of some training `rows`, which vary fastest.

        The variables `kept` come from `inputs`. A partial one that is `used` takes its set columns
        from the rows `sources` of the given table.
        """
        first, second = np.divmod(np.arange(len(sources) * len(rows)), len(rows))
        own, other = take(inputs, first), at_rows(self.design, rows[second])
        crossed = [own[k] if k in kept else each for k, each in enumerate(other)]
        for k in self.partial.intersection(used).difference(kept):
            names = {n: 0 for each in self.design.variables[k].factor.inputs for n in each.columns}
            read = self._steps[k][1][rows] if k in self._steps else rows
            frame = self.data[list(names)].iloc[read[second]].reset_index(drop=True)
            for name in (name for name in names if name in self.given):
                frame[name] = self.given[name].array[sources[first]]
            crossed[k] = self._read(k, frame)
        return tuple(crossed)


def empty_cells(
    design: Design, factors: Collection[int], known: Collection[int], inputs: Inputs
) -> np.ndarray:
    """Mark the inputs whose `known` levels lack some level of the other `factors` in training."""
    cells = take(design.inputs, distinct_inputs(design.inputs, factors)[0])
    needed = len(distinct_inputs(cells, (k for k in factors if k not in known))[0])
    both = tuple(map(np.concatenate, zip(cells, inputs, strict=True)))
    examples, codes = distinct_inputs(both, (k for k in factors if k in known))
    seen, asked = np.split(codes, [len(cells[0])])
    return np.bincount(seen, minlength=len(examples))[asked] < needed
