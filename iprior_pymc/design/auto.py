"""The variable of ``auto()``: columns of any kind, in a metric learned from the response."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import override

import numpy as np
import pandas as pd

from iprior_pymc import kernels
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.rows import distinct
from iprior_pymc.design.columns import Columns
from iprior_pymc.design.formulas.parsing import Factor
from iprior_pymc.design.relevance import Metric, learn_metric
from iprior_pymc.design.variables import Labels, Nothing, Smooth, Variable

MAX_COLUMNS = 300  # learning holds every pair of 600 rows for each, which is then 0.4 GB
_MOST_BESIDE = 5  # columns of another variable, for learning to allow for it
_LONE_ROWS = 0.9  # labels with more levels than this share of the rows are ids


class _Column:
    """One input: codes of labels, or numbers of unit variance whose far tails are drawn in."""

    def __init__(self, factor: Factor, frame: pd.DataFrame) -> None:
        self.input, self._reader = factor.inputs[0], Columns(factor, frame)
        self.is_label, self._middle, self._reach, self._sd = (
            bool(self._reader.levels),
            0.0,
            1.0,
            1.0,
        )
        if levels := self._reader.levels:
            self.is_used = 1 < len(levels.keys) <= max(_LONE_ROWS * len(frame), 2)
            return
        x = self._reader.numbers(frame)[0]
        self.is_used = bool(np.ptp(x) > 4 * np.finfo(float).eps * np.abs(x).max())
        if self.is_used:
            low, self._middle, high = np.quantile(x, [0.05, 0.5, 0.95])
            self._reach = high - low or np.ptp(x)
            self._sd = self.read(frame).std()

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """Read any rows. An unseen level is -1, and so differs from all that were seen."""
        if self.is_label:
            return self._reader.codes(frame)
        return np.arcsinh((self._reader.numbers(frame)[0] - self._middle) / self._reach) / self._sd


class Auto(Smooth):
    """Columns whose kernel is ``-D / 2``, for the squared distance D of a `Metric`.

    That is fBm with a Hurst index of 1 in that distance, so all that serves a radial kernel serves.

    Attributes
    ----------
    used : list of str
        The inputs that are columns of `values`: all but constants and ids.
    labels : list of str
        The table's columns that it reads as labels.
    teacher : callable or None
        Gives the responses and the other variables, when the `metric` is first needed.
    """

    teacher: Callable[[], tuple[np.ndarray, list[Variable]]] | None = None

    def __init__(self, factor: Factor, name: str, frame: pd.DataFrame, counts: np.ndarray) -> None:
        if (count := len(factor.inputs)) > MAX_COLUMNS:
            raise InputError(
                f"{factor.label} has {count:,} columns, and can learn the relevance of at most "
                f"{MAX_COLUMNS}. Choose among them with Selection, or give them one kernel, as in "
                "fbm(cols('x*'))."
            )
        declared = dict(factor.options).get("labels", ())
        own = (
            Factor((each,), "pearson", label="C") if each.name in declared else Factor.plain(each)
            for each in factor.inputs
        )
        every = [_Column(each, frame) for each in own]
        self.labels = [name for each in every if each.is_label for name in each.input.columns]
        self._used = [each for each in every if each.is_used]
        if not self._used:
            raise InputError(
                f"Every column of {factor.label} is constant, or has a label for each row, so it "
                "explains nothing."
            )
        self.used = [each.input.name for each in self._used]
        self._is_label = np.array([each.is_label for each in self._used])
        rows = self.read(frame)
        examples, codes = distinct(rows.T)
        Variable.__init__(self, factor, name, codes, counts)
        self.values, self.radius = rows[examples], 1.0

    @override
    def read_settings(self, fixed: Mapping[str, float]) -> None:
        self.kernel, self.option, self.given, self.shape = kernels.FBM(1.0), "hurst", 1.0, 1.0
        if f"hurst[{self.name}]" in fixed:
            raise InputError(f"{self.factor.label} has no Hurst index to fix.")

    @property
    @override
    def dimensions(self) -> int:
        return len(self._used)

    @override
    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return np.column_stack([each.read(frame) for each in self._used]).astype(float)

    @cached_property
    def metric(self) -> Metric:
        """The constants of the distance, which is about 2 between two rows."""
        assert self.teacher is not None
        (y, others), self.teacher = self.teacher(), None
        columns, is_label = [self.values[self.codes]], list(self._is_label)
        for other in others:
            own = other.values[other.codes].reshape(len(y), -1)
            if isinstance(other, Labels):
                columns, is_label = [*columns, own], [*is_label, True]
            elif own.shape[1] <= _MOST_BESIDE and not isinstance(other, Auto | Nothing):
                own = own[:, own.std(axis=0) > 0]
                columns, is_label = (
                    [*columns, own / own.std(axis=0)],
                    is_label + [False] * len(own.T),
                )
        curves, lines, squares, joint, noise = learn_metric(
            np.hstack(columns), np.array(is_label), len(self._used), y
        )
        size = curves.sum() / 2 + lines.sum() + joint / 2
        return Metric(curves / size, lines / size, squares, joint / size, noise)

    @override
    def squared_between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.metric.between(a, b, self._is_label)

    @override
    def describe(self) -> str:
        unused = len(self.factor.inputs) - len(self._used)
        tail = f", and {unused:,} left out as constants or ids" * bool(unused)
        return f"{len(self._used):,} column(s) with their relevance learned{tail}"
