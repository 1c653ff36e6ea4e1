"""The eigenvectors of Brownian kernels: fBm of one column, with Hurst 0.5.

Through some knots, the kernel is ``F F'``, where column k of F is a centred ramp across gap k, of
height ``sqrt(gap)``. With the rows' mass gathered at the knots, ``inv(F'F)`` is tridiagonal. Its
first eigenvectors V give the features ``F V``, which are linear between knots.
"""

from functools import cached_property
from typing import override

import numpy as np
from scipy import linalg

from iprior_pymc.common.rows import count_below
from iprior_pymc.design.features import Slots
from iprior_pymc.design.spectra.base import Spectrum, spaced
from iprior_pymc.design.terms import Design
from iprior_pymc.design.variables import Smooth, Variable


def is_brownian(variable: Variable) -> bool:
    """Say whether a variable's kernel is fBm of one column, with Hurst 0.5."""
    if not isinstance(variable, Smooth) or variable.shape_key:
        return False
    return variable.kernel.is_brownian and variable.values.shape[1] == 1


class Knots(Spectrum):
    """A Brownian kernel through some of its inputs. Features are flat beyond the ends."""

    def __init__(self, design: Design, k: int, count: int) -> None:
        super().__init__(design, k, count)
        self._x, self._shares = self.variable.values[:, 0], self.variable.shares
        self.places = places = spaced(self._x, self._shares, count)
        self._starts = starts = np.searchsorted(self._x, places[:-1])
        within = np.add.reduceat(self._shares, starts)
        lengths = np.diff(starts, append=len(self._x))
        ahead = np.add.reduceat(self._shares * (self._x - np.repeat(places[:-1], lengths)), starts)
        ahead = np.minimum(ahead / np.diff(places), within)
        mass = np.r_[within - ahead, 0] + np.r_[0, ahead]
        roots = np.sqrt(np.diff(self.places))
        diagonal = (1 / mass[:-1] + 1 / mass[1:]) / roots**2
        vectors = linalg.eigh_tridiagonal(diagonal, -1 / (mass[1:-1] * roots[:-1] * roots[1:]))[1]
        steps = roots[:, None] * vectors * np.where(vectors[0] < 0, -1, 1)
        self._table = np.cumulative_sum(steps, axis=0, include_initial=True)
        self._table -= mass @ self._table
        self.eigenvalues = mass @ self._table**2

    @override
    def table(self, rank: int) -> np.ndarray:
        return np.ascontiguousarray(self._table[:, :rank])

    @override
    def weights(self, inputs: np.ndarray) -> Slots:
        x = inputs[:, 0]
        return self._within(x, count_below(self.places[1:-1], x).astype(np.int32))

    def _within(self, x: np.ndarray, gaps: np.ndarray) -> Slots:
        columns, values = np.empty((len(x), 2), dtype=np.int32), np.empty((len(x), 2))
        columns[:, 0], columns[:, 1] = gaps, gaps + 1
        way = x - self.places.take(gaps)
        way /= np.diff(self.places).take(gaps)
        values[:, 1] = way.clip(0, 1, out=way)
        np.subtract(1, way, out=values[:, 0])
        return Slots(columns, values, len(self.places))

    @cached_property
    def at_cells(self) -> Slots:
        """The `weights` of the design's cells, whose ranks spare a search."""
        design, lengths = self.design, np.diff(self._starts, append=len(self._x))
        gaps = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        return self._within(design.inputs[self.k][:, 0], gaps.take(design.cell_codes[self.k]))

    @cached_property
    def _diagonals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The start of each gap between inputs or beyond them, and `diagonal` and its slope there.

        That is the mean distance to the training rows, less half of its own mean.
        """
        slopes = 2 * np.cumulative_sum(self._shares, include_initial=True) - 1
        means = np.cumulative_sum(slopes[1:-1] * np.diff(self._x), include_initial=True)
        means += self._shares @ (self._x - self._x[0])
        means -= self._shares @ means / 2
        return np.r_[self._x[0], self._x], np.r_[means[0], means], slopes

    @override
    def diagonal(self, inputs: np.ndarray, shape: np.ndarray) -> np.ndarray:
        gaps = count_below(self._x, x := inputs[:, 0])
        starts, values, slopes = (each.take(gaps) for each in self._diagonals)
        return values + slopes * (x - starts)
