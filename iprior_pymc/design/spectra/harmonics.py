"""The sines and cosines of a periodic kernel.

Among knots that are evenly spaced round the circle, the kernel is a circulant matrix. So its
eigenvectors are the harmonics at every shape, and its eigenvalues are a Fourier transform of one
row. Features are linear between knots, and centred on the training rows.
"""

from typing import override

import numpy as np

from iprior_pymc.design.features import Slots
from iprior_pymc.design.spectra.base import Spectrum
from iprior_pymc.design.terms import Design
from iprior_pymc.kernels import Array, namespace


class Harmonics(Spectrum):
    """A periodic kernel through `count` knots, as a cosine and a sine for each frequency."""

    def __init__(self, design: Design, k: int, count: int) -> None:
        super().__init__(design, k, count)
        self._angles = 2 * np.pi * np.arange(count) / count
        self._squared = (2 * self.variable.radius * np.sin(self._angles / 2)) ** 2
        columns, values, _ = self.weights(self.variable.values)
        masses = values * self.variable.shares[:, None]
        self._masses = np.bincount(columns.ravel(), masses.ravel(), count)
        self.eigenvalues = self.sizes(design.reference_shape)

    @property
    @override
    def is_whole(self) -> bool:
        return False

    def _row(self, shape: Array, slope_of: int | None = None) -> Array:
        own = self.design.shape_of(self.k, shape)
        return self.variable.raw(self._squared, own, slope_of == self.k)

    def _turns(self, rank: int) -> np.ndarray:
        """Give each feature's angle at each knot, in steps from one knot to the next."""
        return np.outer(np.arange(self.count), np.arange(rank) // 2 + 1) % self.count

    @override
    def sizes(self, shape: np.ndarray) -> np.ndarray:
        spectrum = np.fft.rfft(self._row(shape)).real[1 : (self.count + 1) // 2]
        return np.repeat(np.maximum(spectrum, 1e-14 * spectrum[0]), 2) / self.count

    @override
    def table(self, rank: int) -> np.ndarray:
        waves = np.array([np.cos(self._angles), np.sin(self._angles)])
        table = waves[np.arange(rank) % 2, self._turns(rank)] * np.sqrt(2 * self.eigenvalues[:rank])
        return table - self._masses @ table

    @override
    def weights(self, inputs: np.ndarray) -> Slots:
        place = np.arctan2(inputs[:, 1], inputs[:, 0]) * (self.count / (2 * np.pi))
        before = np.floor(place)
        columns = (before.astype(np.int32)[:, None] + np.arange(2, dtype=np.int32)) % self.count
        return Slots(columns, np.column_stack([1 + before - place, place - before]), self.count)

    @override
    def core(self, table: np.ndarray, shape: Array, slope_of: int | None) -> Array:
        rank, row = table.shape[1], self._row(shape, slope_of)
        transform = np.cos(self._angles)[self._turns(rank)] / (self.count * self.eigenvalues[:rank])
        return np.eye(rank) * namespace(row).dot(row, transform)

    @override
    def diagonal(self, inputs: np.ndarray, shape: np.ndarray) -> np.ndarray:
        row = self._row(shape)
        means = np.fft.irfft(np.fft.rfft(row) * np.fft.rfft(self._masses), self.count)
        return row[0] - 2 * self.weights(inputs).times(means[:, None])[:, 0] + self._masses @ means
