"""What a set of approximate features must offer, for `growth` to find its size."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import ceil
from typing import Any, Self

import numpy as np

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.terms import Design
from iprior_pymc.design.variables import Smooth

type Members = tuple[int, ...]
type Ranks = Mapping[Members, int]

MAX_RANK, FINER = 3200, 1.5
_ROUGHEST_HURST = 0.25
_SHORTEST = 2.5  # a lengthscale in radii, times the eigenvectors across a column
_GAPS = 2.1  # the same for inputs that crowd together, in distances to the nearest node


class Approximation(FeatureSet, ABC):
    """Features that keep only so many directions of some kernels.

    Attributes
    ----------
    ranks : dict of tuple of int to int
        How many, for each product of variables that holds smooth ones.
    anchor : ndarray
        The shape at which they were found; by default the design's reference shape.
    settled : bool
        False if they grew to their limit while the fit was still changing.
    """

    settled = True

    def __init__(self, design: Design, ranks: Ranks, anchor: np.ndarray | None = None) -> None:
        super().__init__(design)
        self.ranks = dict(ranks)
        self.anchor = design.reference_shape if anchor is None else anchor

    @abstractmethod
    def with_ranks(self, ranks: Ranks, anchor: np.ndarray) -> Self:
        """Give a set of other ranks, which are lowered to the most that there can be."""

    @property
    def finer_ranks(self) -> Ranks:
        """Half as many again."""
        return {key: ceil(FINER * rank) for key, rank in self.ranks.items()}

    def finer(self) -> Self:
        """Give the set against which to check this one."""
        return self.with_ranks(self.finer_ranks, self.anchor)

    def ranks_for(self, sizes: np.ndarray, shape: np.ndarray) -> Ranks:
        """Give the ranks that suit a `Trial`'s `sizes` and `shape`."""
        return self.ranks

    def rank_of(self, k: int) -> int:
        """Give the rank of one smooth variable, or 0 if it is whole."""
        return self.ranks.get((k,), 0)

    def shortest_anchor(self) -> np.ndarray:
        """Give the shortest lengthscales that the ranks resolve, which can stand in for longer."""
        anchor = self.design.reference_shape.copy()
        for at, k in enumerate(self.design.shaped):
            variable = self.design.smooth(k)
            if variable.option == "lengthscale" and (rank := self.rank_of(k)):
                anchor[at] += min(np.log(5) - np.log(rank) / variable.values.shape[1], 0)
        return anchor

    def anchor_for(self, shape: np.ndarray) -> np.ndarray:
        """Give the anchor nearest to an estimated shape, among those that the ranks can draw.

        A term without an effect may be estimated as white noise, whose eigenvectors are arbitrary.
        """
        anchor = shape.copy()
        for at, k in enumerate(self.design.shaped):
            variable, least = self.design.smooth(k), _ROUGHEST_HURST
            if variable.option == "lengthscale":
                across = max(self.rank_of(k), 1) ** (0.5 if variable.dimensions == 2 else 1)
                usual = _usual_distance(variable, max(self.rank_of(k), 1))
                least = min(variable.shape + np.log(_SHORTEST / across), np.log(_GAPS * usual))
            anchor[at] = max(shape[at], least)
        return anchor

    @abstractmethod
    def describe(self) -> str:
        """Name the approximation."""

    @abstractmethod
    def limit(self) -> str:
        """Name its size."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Give the options by which a saved model finds the same features again."""


def _usual_distance(variable: Smooth, nodes: int) -> float:
    """Give the median distance from a distinct input to the nearest of so many others."""
    values = np.random.default_rng(0).permutation(variable.values)
    nodes = min(nodes, len(values) - 1)
    squared = variable.squared_between(values[nodes : nodes + 200], values[:nodes])
    return float(np.sqrt(np.median(squared.min(axis=1))))
