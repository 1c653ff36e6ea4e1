"""First-order autoregressive errors, at any spacing in time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.kernels import Array, namespace
from iprior_pymc.noise.correlation import Markov
from iprior_pymc.parameters.definitions import Group

_WHOLE = 1e-6  # a lag this near a whole number is one
_MOST = 1 - 1e-12  # of a correlation, so that no error is known exactly from another


@dataclass(frozen=True)
class AR1:
    """Errors whose correlation falls with time, for `Regression`'s ``error_correlation``.

    Two errors of one series have the correlation ``rho ** lag``. The lag is counted in units of the
    usual (median) gap between readings, which the fit's display states. ``rho`` is estimated. It
    can be negative only if every lag is a whole number.

    Parameters
    ----------
    time : str
        A column of numbers, dates or periods, or an ordered categorical of visits. Dates count in
        calendar months, or else in local days, if every lag is then a whole number.
    by : str, optional
        The column that tells the series apart; by default all the rows are one series.

    Examples
    --------
    >>> milk, errors = ip.datasets.load("milk"), ip.AR1("time", by="cow")
    >>> formula = "protein ~ diet + fbm(time) + (1 | cow)"
    >>> model = ip.Regression(formula, milk, error_correlation=errors)
    >>> round(float(model.fit("ml").estimates["rho"]), 1)
    0.6
    """

    time: str
    by: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.time, str) and isinstance(self.by, str | None)):
            raise TypeError("AR1 takes the names of columns, as in AR1('time', by='id').")

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        return [self.time] if self.by is None else [self.time, self.by]


class Bridge(NamedTuple):
    """New errors given the training rows before and after: ``shares @ errors[rows]``, and noise."""

    rows: np.ndarray
    shares: np.ndarray
    variance: np.ndarray


class Series:
    """The training rows' places in their series.

    Attributes
    ----------
    gap : float
        The unit of the lags.
    unit : str
        What `gap` counts, such as "month"; empty for a column of numbers.
    previous : ndarray
        Each row's predecessor; the first of a series is its own.
    group : Group
        The prior of ``rho``, which is nearly uniform over its range.
    """

    def __init__(self, given: AR1, data: pd.DataFrame) -> None:
        self.given = given
        self._levels = None if given.by is None else table.Levels(data[given.by], declared=True)
        self._codes = np.zeros(len(data), int) if self._levels is None else self._levels.codes
        self.unit, self._measure = self._choose_measure(data[given.time])
        times = self._measure(data[given.time])
        self._order = order = np.lexsort((times, self._codes))
        self.previous = np.arange(len(data))
        follows = np.diff(self._codes[order]) == 0
        self.previous[order[1:][follows]] = order[:-1][follows]
        self._follows = self.previous != np.arange(len(data))
        gaps = times - times[self.previous]
        if not self._follows.any():
            raise InputError(f"Column {given.by!r} has one row in each series, so none has a lag.")
        advice = "Name the column of the series with by=, or average the repeated readings."
        cause = "a time that is repeated within a series"
        table.refuse_rows(data[given.time], self._follows & (gaps == 0), cause, advice)

        self.gap = float(np.quantile(gaps[self._follows], 0.5, method="lower"))
        self._steps = (times - times.min()) / self.gap
        self._first, lags = times.min(), gaps / self.gap
        is_regular = np.abs(lags - np.round(lags)).max() < _WHOLE
        self._lags = np.round(lags) if is_regular else lags
        self.group = Group(None, 0.0, 1.5, (-1.0 if is_regular else 0.0, 1.0))

    def _choose_measure(self, column: pd.Series) -> tuple[str, Callable[[pd.Series], np.ndarray]]:
        """Take the coarsest unit in which each series moves by whole steps."""
        if not revisions.in_force("calendar"):
            return "", table.Origin.of(column).measure
        *coarse, finest = table.measures_of_time(column).items()
        for unit, measure in coarse:
            times = measure(column)
            order = np.lexsort((times, self._codes))
            gaps = np.diff(times[order])[np.diff(self._codes[order]) == 0]
            if (np.abs(gaps - np.maximum(np.round(gaps), 1)) < _WHOLE).all():
                return unit, measure
        return finest

    def describe_gap(self) -> str:
        """Say how far apart two errors are whose correlation is rho."""
        unit = f" {self.unit}{'s' * (f'{self.gap:g}' != '1')}" if self.unit else ""
        return f"a gap of {self.gap:g}{unit} in {self.given.time}"

    def correlation(self, rho: float) -> Markov:
        """Give the errors' correlation."""
        return Markov(self.previous, self._follows * _power(rho, self._lags), self._order)

    def matrix(self, rho: Array) -> Array:
        """Give it as a matrix, for a number or a tensor."""
        lags = np.abs(self._steps[:, None] - self._steps)
        lags = np.round(lags) if self.group.bounds == (-1, 1) else lags
        same = self._codes[:, None] == self._codes
        # A power of 0 is kept out of the graph, since its gradient is undefined at rho = 0.
        is_lagged = same & (lags > 0)
        return namespace(rho).where(is_lagged, rho ** np.where(is_lagged, lags, 1), 1.0 * same)

    def bridge(self, frame: pd.DataFrame, rho: float) -> Bridge:
        """Condition new rows' errors. One at a training row's time is another, independent one."""
        table.require_columns([self.given.time], frame.columns)
        steps = (self._measure(frame[self.given.time]) - self._first) / self.gap
        codes = np.zeros(len(frame), int)
        if self._levels is not None:
            known = self.given.by in frame.columns
            codes = self._levels.read(frame[self.given.by], None) if known else codes - 1
        places = (self._codes + 1j * self._steps)[self._order]  # complex numbers sort by both
        after = np.searchsorted(places, codes + 1j * steps)
        rows = self._order[np.clip(after[:, None] + [-1, 0], 0, len(places) - 1)]
        lags = (self._steps[rows] - steps[:, None]) * [-1, 1]
        lags = np.where(self._codes[rows] == codes[:, None], lags, -1.0)
        is_new = (np.abs(lags) > _WHOLE).all(axis=1, keepdims=True)
        links = np.where(is_new & (lags > 0), _power(rho, np.abs(lags)), 0.0)
        left = 1 - links**2
        both = 1 - links.prod(axis=1, keepdims=True) ** 2
        return Bridge(rows, links * left[:, ::-1] / both, left.prod(axis=1) / both[:, 0])


def _power(rho: float, lags: np.ndarray) -> np.ndarray:
    """Give ``rho ** lags``. A negative rho says nothing of the times between whole lags."""
    whole = np.round(lags)
    signs = np.where(np.abs(lags - whole) < _WHOLE, 1 - 2 * (whole % 2), 0) if rho < 0 else 1
    return signs * np.minimum(abs(rho) ** lags, _MOST)
