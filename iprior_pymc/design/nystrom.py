"""The features of ``nystrom=``: a given number of landmarks for each kernel and each product."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from operator import mul
from typing import Any, Self, override

import numpy as np

from iprior_pymc.common.factorisations import inverse_root
from iprior_pymc.design.approximation import Approximation, Ranks
from iprior_pymc.design.eigenvectors import Anchored, Eigenvectors
from iprior_pymc.design.features import Cells, Exact, Features, FeatureSet, Product, exact_width
from iprior_pymc.design.spectra.landmarks import Landmarks, pivots, pool
from iprior_pymc.design.terms import Design, Inputs, take
from iprior_pymc.design.variables import Labels, Smooth
from iprior_pymc.kernels import Array, namespace

_FIRST_RANKS = (100, 50, 20, 10, 5)


class ProductLandmarks(Anchored):
    """A product of kernels through `rank` of the cells."""

    def __init__(
        self,
        design: Design,
        members: Sequence[int],
        parts: Sequence[Features],
        rank: int,
        anchor: np.ndarray,
    ) -> None:
        super().__init__(design)
        self.parts, self.anchor = parts, anchor
        self.is_shaped, cells = any(k in design.shaped for k in members), pool(design.cells, rank)
        lefts = [part.left(take(design.inputs, cells), anchor) for part in parts]
        pairs = list(zip(lefts, (part.right(cells) for part in parts), strict=True))
        chosen = pivots(
            lambda batch: reduce(mul, (left[batch] @ right.T for left, right in pairs)),
            reduce(mul, ((left * right).sum(axis=1) for left, right in pairs)),
            np.ones(len(cells)),
            rank,
        )
        self._rights = [right[chosen] for _, right in pairs]
        self.root = inverse_root(self._among_landmarks(anchor, None))
        self.width = self.root.shape[1]

    @override
    def at(self, inputs: Inputs) -> np.ndarray:
        return self.directly(inputs, self.anchor)

    @override
    def directly(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        pairs = zip(self.parts, self._rights, strict=True)
        return reduce(mul, (p.left(inputs, shape) @ right.T for p, right in pairs)) @ self.root

    @override
    def right(self, cells: Cells) -> np.ndarray:
        return self.at(take(self.design.inputs, cells))

    @override
    def core(self, shape: Array, slope_of: int | None = None) -> Array | None:
        if not self.is_shaped:
            return None
        gram = self._among_landmarks(shape, slope_of)
        dot = namespace(gram).dot
        return dot(self.root.T, dot(gram, self.root))

    def _among_landmarks(self, shape: Array, slope_of: int | None) -> Array:
        grams = []
        for part, right in zip(self.parts, self._rights, strict=True):
            core = part.core(shape, slope_of)
            dot = namespace(core).dot
            grams.append(dot(right if core is None else dot(right, core), right.T))
        return reduce(mul, grams)


class NystromSet(Approximation):
    """Features with at most `rank` landmarks for each smooth kernel and each large product."""

    def __init__(self, design: Design, rank: int, anchor: np.ndarray | None = None) -> None:
        smooth = tuple(k for k, each in enumerate(design.variables) if isinstance(each, Smooth))
        super().__init__(design, {smooth: rank}, anchor)
        self.rank = rank

    @classmethod
    def first(cls, design: Design, can_afford: Callable[[FeatureSet], bool]) -> Self:
        """Give the smallest set to try, with room to double."""
        rank = next((r for r in _FIRST_RANKS if can_afford(cls(design, 2 * r))), _FIRST_RANKS[-1])
        return cls(design, rank, cls(design, rank).shortest_anchor())

    @classmethod
    def restored(cls, design: Design, state: list[Any]) -> Self:
        """Invert `state`."""
        features = cls(design, state[0], np.array(state[1]))
        features.settled = state[2]
        return features

    @override
    def with_ranks(self, ranks: Ranks, anchor: np.ndarray) -> Self:
        return type(self)(self.design, max(ranks.values()), anchor)

    @override
    def rank_of(self, k: int) -> int:
        return self.rank

    @override
    def describe(self) -> str:
        return f"Nystrom with {self.rank:,} landmarks"

    @override
    def limit(self) -> str:
        return f"{self.rank:,} Nystrom landmarks"

    @override
    def state(self) -> dict[str, Any]:
        return {"features": [self.rank, self.anchor.tolist(), self.settled]}

    @override
    def width(self, members: tuple[int, ...]) -> int:
        if len(members) == 1 and isinstance(
            self.design.variables[members[0]], Labels
        ):  # each level counts
            return exact_width(self.design, members)
        return min(exact_width(self.design, members), self.rank)

    @override
    def _diagonal(self, k: int, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        own = self[(k,)] if isinstance(self.design.variables[k], Smooth) else None
        if isinstance(own, Eigenvectors):
            return own.spectrum.diagonal(inputs[k], shape)
        return super()._diagonal(k, inputs, shape)

    def _build(self, members: tuple[int, ...]) -> Features:
        if self.width(members) == exact_width(self.design, members):
            return super()._build(members)
        is_smooth = {k: isinstance(self.design.variables[k], Smooth) for k in members}
        if len(members) == 1 and is_smooth[members[0]]:
            return Eigenvectors(
                Landmarks(self.design, members[0], self.rank, self.anchor), self.rank
            )
        parts = [self[(k,)] if is_smooth[k] else Exact(self.design, k) for k in members]
        if prod(part.width for part in parts) <= self.rank:
            return Product(self.design, parts)
        return ProductLandmarks(self.design, members, parts, self.rank, self.anchor)
