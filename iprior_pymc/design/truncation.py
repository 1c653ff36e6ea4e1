"""Keeping only the leading eigenvectors of every smooth kernel, and of their products.

An I-prior's variances are the squares of its kernel's eigenvalues, so they fall fast: as
``1 / j ** 4`` for Brownian motion. With ``A = psi * H``, the data resolve an eigenvector whose
eigenvalue in A passes 1, and those well below that can go. A product's eigenvalues are taken to be
the products of its factors'. Factors of labels, and linear kernels, are always whole.
"""

from collections.abc import Mapping
from copy import copy
from math import prod
from typing import Any, Self, override

import numpy as np

from iprior_pymc.common.threads import threads_for
from iprior_pymc.design.approximation import FINER, Approximation, Members, Ranks
from iprior_pymc.design.eigenvectors import (
    Eigenvectors,
    LeadingProducts,
    leading_products,
    whole_count,
)
from iprior_pymc.design.features import Features, Product, exact_width
from iprior_pymc.design.spectra.base import Spectrum
from iprior_pymc.design.spectra.harmonics import Harmonics
from iprior_pymc.design.spectra.knots import Knots, is_brownian
from iprior_pymc.design.spectra.landmarks import Principal
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.design.variables import Labels, Numbers, Periodic, Smooth, Variable

FEW_VALUES = 32  # a kernel of no more distinct inputs is kept whole
# Nodes for each eigenvector, to draw the last one's half waves: when they are chosen, and the
# fewest that are kept. Several columns have more eigenvectors to a wave, and nodes that cost more.
# An analytic kernel is interpolated almost exactly.
_ON_A_LINE, _IN_SPACE, _IF_ANALYTIC = (4.0, 3.0), (3.0, 2.2), (1.6, 1.3)
_SPARE_NODES = 300  # for a rough surface, whose leading eigenvectors they blur unless they are many
_MOST_LANDMARKS = 3500  # which then take about a gigabyte to choose and decompose
_FEW_CELLS = 300
_MANY_CELLS, _ROOM = 100_000, 2  # new knots then cost a long pass, so they leave room to grow
# Keeping the eigenvalues of A down to this leaves f within about 0.02 posterior sd. A few more
# allow for the uncertainty of a small scale.
LEAST_EIGENVALUE, _SPARE_RANK = 0.16, 4


class Truncated(Approximation):
    """Exact features, except that the kernels and products in `ranks` keep so many eigenvectors.

    Each variable of such a product has a rank too, from which the product draws. So has a block
    that multiplies it by labels or lines: each group's curve needs far fewer than their mean.
    """

    def __init__(
        self,
        design: Design,
        ranks: Ranks,
        anchor: np.ndarray | None = None,
        spectra: Mapping[int, Spectrum] | None = None,
    ) -> None:
        super().__init__(design, ranks, anchor)
        self._spectra = dict(spectra or {})
        self._within: dict[Members, Truncated] = {}
        self._parts: dict[tuple[int, int], Eigenvectors] = {}
        self._whole_ranks = self.ranks
        for key in sorted(ranks, key=len):
            if (smooth := smooth_part(design, key)) != key:
                most = self.ranks[smooth]
            elif key[1:]:
                most = prod(self.ranks[(k,)] for k in key)
            else:
                most = exact_width(design, key) - 1
            self.ranks[key] = min(ranks[key], most)

    @classmethod
    def first(cls, design: Design, can_be_exact: bool = False) -> "Truncated | None":
        """Give the smallest set to try; None if no kernel can be truncated.

        A model of few inputs that `can_be_exact` gains from truncation only for some kernels.
        """
        keys = dict.fromkeys(smooth_part(design, block.members) for block in design.blocks)
        wide = [key for key in keys if exact_width(design, key) > FEW_VALUES]
        is_small = can_be_exact and design.cells <= _FEW_CELLS
        if is_small and not all(_repays(design, key) for key in wide):
            return None
        # A smooth function's best degrees of freedom grow about as the fifth root of the rows.
        rank, ranks = round(4 * len(design.counts) ** 0.2), {}
        for key in [*((k,) for k in sorted(set().union(*wide))), *wide]:
            # A search of shapes must be able to see the rough ones.
            ranks[key] = rank * min(dimensions(design, key), 3) * (1 + (key[0] in design.shaped))
            if exact_width(design, key) <= FEW_VALUES:
                ranks[key] = FEW_VALUES
        for members in (block.members for block in design.blocks):
            if (key := smooth_part(design, members)) in wide:
                labels = (v for k in members if isinstance(v := design.variables[k], Labels))
                groups = min(prod(len(each.values) for each in labels), len(design.counts))
                ranks[members] = round(ranks[key] / groups**0.2)
        return cls(design, ranks, cls(design, ranks).shortest_anchor()) if ranks else None

    def _spectrum(self, k: int) -> Spectrum:
        if k not in self._spectra:
            variable, rank = self.design.smooth(k), self._whole_ranks[(k,)]
            count = _nodes(variable, rank)[0]
            room = _ROOM if _has_knots(variable) and self.design.cells > _MANY_CELLS else 1
            self._spectra[k] = _spectrum(self.design, k, room * count, self.anchor)
        return self._spectra[k]

    @override
    def within(self, members: Members) -> "Truncated":
        key = smooth_part(self.design, members)
        if key == members or self.ranks.get(members) in (None, self.ranks.get(key)):
            return self
        if members not in self._within:
            self._within[members] = own = copy(self)  # which shares the spectra
            own.ranks, own._built, own._within = {**self.ranks, key: self.ranks[members]}, {}, {}
        return self._within[members]

    @property
    @override
    def approximate(self) -> bool:
        return super().approximate or any(each.approximate for each in self._within.values())

    @override
    def with_ranks(self, ranks: Ranks, anchor: np.ndarray, thrift: float = 1.0) -> Self:
        ranks, kept = dict(ranks), {}
        for k, own in self._spectra.items():
            if self.design.shape_of(k, anchor) != self.design.shape_of(k, self.anchor):
                continue
            if own.is_whole:
                ranks[(k,)] = min(ranks[(k,)], len(own.eigenvalues))
            if own.is_whole or own.count >= _nodes(own.variable, ranks[(k,)] / thrift)[1]:
                kept[k] = own
        return type(self)(self.design, ranks, anchor, kept)

    @override
    def finer(self) -> Self:
        # The same nodes serve a check wherever they can draw its eigenvectors at all.
        return self.with_ranks(self.finer_ranks, self.anchor, FINER)

    @override
    def ranks_for(self, sizes: np.ndarray, shape: np.ndarray) -> Ranks:
        design, ranks = self.design, dict.fromkeys(self.ranks, _SPARE_RANK)
        for members, rank in self.ranks.items():
            key = smooth_part(design, members)
            size = sum(
                own * prod(_leading(design.variables[j]) for j in block.members if j not in key)
                for own, block in zip(sizes, design.blocks, strict=True)
                if members in (block.members, smooth_part(design, block.members))
            )
            spectra = [self._spectrum(k).sizes(shape) for k in key]
            values, positions = leading_products(spectra, 4 * rank)
            count = int((size * values > LEAST_EIGENVALUE).sum())
            ranks[members] = max(ranks[members], count + _SPARE_RANK)
            for k, at in zip(key, positions[:, :count], strict=True):
                ranks[(k,)] = max(ranks[(k,)], int(at.max(initial=0)) + 1)
        return ranks

    def leading_eigenvalues(self) -> np.ndarray:
        """Give about the largest eigenvalue of each block, for a total weight of 1."""
        each = [
            self._spectrum(k).sizes(self.anchor)[0] if self.rank_of(k) else _leading(variable)
            for k, variable in enumerate(self.design.variables)
        ]
        return np.array([prod(each[k] for k in block.members) for block in self.design.blocks])

    @override
    def describe(self) -> str:
        names = []
        for members in self.ranks:
            own, key = self.within(members), smooth_part(self.design, members)
            if key in own._built and (key == members or own is not self):
                name = ":".join(self.design.variables[k].name for k in members)
                names.append(f"{own[key].width:,} of {name}")
        return f"leading eigenvectors ({', '.join(names)})"

    @override
    def limit(self) -> str:
        return f"{max(self.ranks.values()):,} eigenvectors of one term"

    @override
    def state(self) -> dict[str, Any]:
        own = [
            [k, rank, self._spectrum(k).count]
            for (k, *more), rank in self.ranks.items()
            if not more
        ]
        products = [[list(key), rank] for key, rank in self.ranks.items() if len(key) > 1]
        return {"truncated": [own, self.settled, products, self.anchor.tolist()]}

    @classmethod
    def restored(cls, design: Design, state: list[Any]) -> "Truncated":
        """Invert `state`. Format 3 had no products, and no anchor."""
        own, settled, products, anchor = state if len(state) > 2 else (*state, [], [])
        anchor = np.array(anchor) if anchor else design.reference_shape
        ranks = {(k,): rank for k, rank, _ in own} | {tuple(key): rank for key, rank in products}
        spectra = {k: _spectrum(design, k, count, anchor) for k, _, count in own}
        features = cls(design, ranks, anchor, spectra)
        features.settled = settled
        return features

    @override
    def width(self, members: Members) -> int:
        key = smooth_part(self.design, members)
        rest = exact_width(self.design, [k for k in members if k not in key])
        each = (self.rank_of(k) or exact_width(self.design, [k]) for k in key)
        return rest * (self.ranks.get(members) or self.ranks.get(key) or prod(each))

    @override
    def slots_each(self, members: Members) -> int:
        key, variables = smooth_part(self.design, members), self.design.variables
        if len(key) != 1 or key not in self.ranks or not _has_knots(variables[key[0]]):
            return self.width(members)
        numbers = [k for k in members if k not in key and not isinstance(variables[k], Labels)]
        return 2 * exact_width(self.design, numbers)

    @override
    def _diagonal(self, k: int, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        if self.rank_of(k):
            return self._spectrum(k).diagonal(inputs[k], shape)
        return super()._diagonal(k, inputs, shape)

    def _eigenvectors(self, k: int) -> Eigenvectors:
        """Give a variable's own, which its products share."""
        spectrum = self._spectrum(k)
        if (key := (k, whole_count(spectrum.eigenvalues, self.rank_of(k)))) not in self._parts:
            self._parts[key] = Eigenvectors(spectrum, key[1])
        return self._parts[key]

    @override
    def _build(self, members: Members) -> Features:
        key = smooth_part(self.design, members)
        if (own := self.within(members)) is not self:
            return own[members]
        if key not in self.ranks or len(members) > len(key) == 1:
            return super()._build(members)
        if members != key:
            return Product(self.design, [*(self[(k,)] for k in members if k not in key), self[key]])
        parts = [self._eigenvectors(k) for k in key]
        return LeadingProducts(parts, self.ranks[key]) if len(key) > 1 else parts[0]


def _spectrum(design: Design, k: int, count: int, anchor: np.ndarray) -> Spectrum:
    variable = design.variables[k]
    if is_brownian(variable):
        return Knots(design, k, count)
    if isinstance(variable, Periodic) and 2 * len(variable.values) > count:
        return Harmonics(design, k, count)
    with threads_for(count**3):
        return Principal(design, k, count, anchor)


def _repays(design: Design, key: Members) -> bool:
    """Say whether each kernel is of one column, and those of a product have lengthscales to find.

    An estimated Hurst index may fall to 0, which needs every eigenvector.
    """
    options = [design.smooth(k).shape_key and design.smooth(k).option for k in key]
    is_simple = dimensions(design, key) == len(key) and "hurst" not in options
    return is_simple and (len(key) == 1 or all(options))


def _has_knots(variable: Variable) -> bool:
    return is_brownian(variable) or isinstance(variable, Periodic)


def _nodes(variable: Smooth, rank: float) -> tuple[int, float]:
    """Give how many nodes to choose for a rank, and the fewest that serve it."""
    is_line, is_analytic = variable.dimensions == 1, variable.kernel.is_analytic
    chosen, fewest = _IF_ANALYTIC if is_analytic else _ON_A_LINE if is_line else _IN_SPACE
    # An estimated shape evaluates the kernel among the nodes at every step.
    spare = 0 if is_line or is_analytic or variable.shape_key else _SPARE_NODES
    most = np.inf if _has_knots(variable) else _MOST_LANDMARKS
    return int(min(chosen * rank + spare, most)), min(fewest * rank + spare / 2, most)


def smooth_part(design: Design, members: Members) -> Members:
    """Pick out the smooth kernels of a product."""
    return tuple(k for k in members if isinstance(design.variables[k], Smooth))


def dimensions(design: Design, key: Members) -> int:
    """Count the directions in which a product's smooth kernels can vary."""
    return sum(design.smooth(k).dimensions for k in smooth_part(design, key))


def _leading(variable: Variable) -> float:
    """Bound a kernel's largest eigenvalue, for a total weight of 1."""
    if isinstance(variable, Labels):
        return float((variable.variances * variable.shares).max())
    assert isinstance(variable, Numbers)
    return variable.spread() if isinstance(variable, Smooth) else variable.radius**2
