"""A kernel's eigenvectors, through far fewer nodes than it has distinct inputs."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from iprior_pymc.common.lagrange import stencil
from iprior_pymc.common.rows import chunks
from iprior_pymc.design.features import Slots
from iprior_pymc.design.terms import Design
from iprior_pymc.kernels import Array

_REACH = 7.0  # from the reference shape
_CLOSEST = 1e-6  # of the usual gap; nearer nodes would swamp the eigenproblem


class Spectrum(ABC):
    """The eigenvectors of variable `k`'s kernel, through about `count` nodes.

    A *feature* is an eigenvector times the root of its eigenvalue. The features of some inputs are
    their `weights` on the nodes, times a `table`.

    Attributes
    ----------
    eigenvalues : ndarray
        For a total weight of 1, the leading one first.
    """

    eigenvalues: np.ndarray

    def __init__(self, design: Design, k: int, count: int) -> None:
        self.design, self.k, self.count, self.variable = design, k, count, design.smooth(k)
        self._at_values: list[np.ndarray] = []

    @property
    def is_whole(self) -> bool:
        """Whether more nodes would add nothing: it has every input, or rounding error ends it."""
        return self.count >= len(self.variable.values) or 2 * len(self.eigenvalues) < self.count

    @abstractmethod
    def table(self, rank: int) -> np.ndarray:
        """Give the matrix that takes weights to the first `rank` features."""

    @abstractmethod
    def weights(self, inputs: np.ndarray) -> Slots | np.ndarray:
        """Give each input's weights on the nodes."""

    def features(self, inputs: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Multiply the `weights` of some inputs by a `table`."""
        features = np.empty((len(inputs), table.shape[1]))
        for rows in chunks(len(inputs), 40 * table.shape[1], least=250):
            weights = self.weights(inputs[rows])
            features[rows] = weights.times(table) if isinstance(weights, Slots) else weights @ table
        return features

    def at_values(self, codes: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Give the `features` of some distinct training inputs. A higher rank adds to the last."""
        known, left = sum(each.shape[1] for each in self._at_values), table.shape[1]
        if known < left:
            self._at_values.append(self.features(self.variable.values, table[:, known:].copy()))
        found = []
        for each in self._at_values:
            found.append(each[codes, :left])
            left -= found[-1].shape[1]
        return np.hstack(found) if found[1:] else found[0]

    @cached_property
    def at_cells(self) -> Slots | None:
        """The `weights` of the design's cells, if they are sparse."""
        weights = self.weights(self.design.inputs[self.k])
        assert isinstance(weights, Slots)
        return weights

    @abstractmethod
    def diagonal(self, inputs: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """Give the whole kernel between each input and itself."""

    def core(self, table: np.ndarray, shape: Array, slope_of: int | None) -> Array:
        """Give the `Features.core` of a `table`'s features, for a kernel of estimated shape."""
        raise NotImplementedError

    def nodes_around(self, shape: float, count: int) -> list[tuple[float, float, float]]:
        """Give shapes on a grid, each with its weight in a value at this `shape` and in its slope.

        There are none far from the reference shape, or at it, where only norms are asked for.
        """
        kernel, log_radius = self.variable.kernel, np.log(self.variable.radius)
        spacing = kernel.shape.spacing / (4 if kernel.is_analytic else 2)  # which changes faster
        position, rate = kernel.shape.position(shape, log_radius)
        if not 0 < abs(position) < _REACH:
            return []
        places, weights, slopes = stencil(position, spacing, count)
        nodes = [kernel.shape.at(place * spacing, log_radius) for place in places]
        return [*zip(nodes, weights, rate * slopes, strict=True)]

    def sizes(self, shape: np.ndarray) -> np.ndarray:
        """Give the `eigenvalues` as they would be at a shape near the one they were found at."""
        return self.eigenvalues


def spaced(x: np.ndarray, shares: np.ndarray, count: int) -> np.ndarray:
    """Choose about `count` of some sorted numbers, evenly in the phase of their eigenvectors.

    Each end of a wide gap gets one.
    """
    if len(x) > count:
        turns = np.sqrt(np.diff(x) * (shares[:-1] + shares[1:]))
        # A gap can use two nodes at most, so a wide one must not be given more.
        while turns.max() > 1.5 * (most := 2 * turns.sum() / count):
            turns = np.minimum(turns, most)
        phase = np.cumsum(turns)
        # Falling just short stops rounding from choosing among evenly spaced inputs.
        step = phase[-1] / count * (1 - 1e-7)
        gaps = np.searchsorted(phase, step * np.arange(1, count + 1))
        x = x[np.unique(np.r_[0, gaps + 1, gaps[turns[gaps] > 0.999 * step], len(x) - 1])]
    apart = np.diff(x)
    return x[np.r_[True, apart > _CLOSEST * np.median(apart)]]
