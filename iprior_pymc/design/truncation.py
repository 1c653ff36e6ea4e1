"""The leading eigenvectors of Brownian kernels: fBm of one column, with Hurst 0.5.

The kernel's eigenvalues fall as ``1 / j ** 2`` and the I-prior's variances as ``1 / j ** 4``, so a
few eigenvectors of each term serve. Through some knots, the kernel is ``F F'``, where column k of F
is a centred ramp across gap k, of height ``sqrt(gap)``. With the rows' mass gathered at the knots,
``inv(F'F)`` is tridiagonal. Its first eigenvectors V give the features ``F V``, which are linear
between knots.
"""

from collections.abc import Hashable, Mapping
from functools import cached_property
from math import prod
from typing import override

import numpy as np
from scipy import linalg

from iprior_pymc.design.features import Cells, Features, FeatureSet, Slots, exact_width
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.design.variables import Labels, Numbers, Smooth, Variable

FEW_VALUES = 32  # a kernel of no more distinct inputs is kept whole
_KNOTS_EACH, _LEAST_KNOTS_EACH = 4, 3  # for each eigenvector, to draw the last one's half waves
_MANY_CELLS, _ROOM = 100_000, 2  # new knots then cost a long pass, so they leave room to grow
_CLOSEST = 1e-6  # of the usual gap; nearer knots would swamp the eigenproblem
# Keeping 2.5 eigenvectors for each that the data resolve leaves f within about 0.02 posterior sd. A
# few more allow for the uncertainty of a small scale.
_RANK_EACH, _SPARE_RANK = 2.5, 4


def is_brownian(variable: Variable) -> bool:
    """Say whether a variable's kernel is fBm of one column, with Hurst 0.5."""
    if not isinstance(variable, Smooth) or variable.shape_key:
        return False
    return variable.kernel.is_brownian and variable.values.shape[1] == 1


class Knots:
    """About `count` of a Brownian variable's inputs, and the kernel's eigenvectors through them.

    Attributes
    ----------
    table : ndarray of shape (knots, knots - 1)
        Each feature at each knot, the leading one first.
    eigenvalues : ndarray
        Those of the kernel, for a total weight of 1.
    """

    def __init__(self, design: Design, k: int, count: int) -> None:
        self.count, self._design, self._k = count, design, k
        self._x, self._shares = design.variables[k].values[:, 0], design.variables[k].shares
        self.places = places = self._choose()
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
        self.table = np.cumulative_sum(steps, axis=0, include_initial=True)
        self.table -= mass @ self.table
        self.eigenvalues = mass @ self.table**2

    def _choose(self) -> np.ndarray:
        """Space the knots evenly in the eigenvectors' phase, with one at each end of a wide gap."""
        x, shares = self._x, self._shares
        if len(x) > self.count:
            turns = np.sqrt(np.diff(x) * (shares[:-1] + shares[1:]))
            # A gap can use two knots at most, so a wide one must not be given more.
            while turns.max() > 1.5 * (most := 2 * turns.sum() / self.count):
                turns = np.minimum(turns, most)
            phase = np.cumsum(turns)
            # Falling just short stops rounding from choosing among evenly spaced inputs.
            step = phase[-1] / self.count * (1 - 1e-7)
            gaps = np.searchsorted(phase, step * np.arange(1, self.count + 1))
            x = x[np.unique(np.r_[0, gaps + 1, gaps[turns[gaps] > 0.999 * step], len(x) - 1])]
        apart = np.diff(x)
        return x[np.r_[True, apart > _CLOSEST * np.median(apart)]]

    def slots(self, x: np.ndarray) -> Slots:
        """Give the weights of the knots to each side. Features are flat beyond the ends."""
        gaps = np.searchsorted(self.places[1:-1], x).astype(np.int32)
        return self._within(x, gaps)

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
        """`slots` of the design's cells, whose ranks spare a search."""
        design, lengths = self._design, np.diff(self._starts, append=len(self._x))
        gaps = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        return self._within(design.inputs[self._k][:, 0], gaps.take(design.cell_codes[self._k]))

    @cached_property
    def _mean_distances(self) -> np.ndarray:
        below = np.cumsum(self._shares)[:-1]
        steps = (2 * below - 1) * np.diff(self._x)
        return self._shares @ (self._x - self._x[0]) + np.cumulative_sum(
            steps, include_initial=True
        )

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """Give the whole kernel between each input and itself."""
        beyond = np.abs(x - np.clip(x, self._x[0], self._x[-1]))
        means = self._mean_distances
        return np.interp(x, self._x, means) + beyond - self._shares @ means / 2


class Eigenvectors(Features):
    """The first `rank` features of some `knots`."""

    approximate = True

    def __init__(self, design: Design, k: int, knots: Knots, rank: int) -> None:
        super().__init__(design)
        self.k, self.knots = k, knots
        self._table = np.ascontiguousarray(knots.table[:, :rank])
        self.width = self._table.shape[1]

    @override
    def left(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        return self.knots.slots(inputs[self.k][:, 0]).times(self._table)

    @override
    def right(self, cells: Cells) -> np.ndarray:
        return self.knots.at_cells.take(cells).times(self._table)

    @override
    def sparse(self) -> tuple[Slots, np.ndarray]:
        return self.knots.at_cells, self._table


class Truncated(FeatureSet):
    """Exact features, except that the variables in `ranks` keep so many eigenvectors.

    Attributes
    ----------
    knots : dict of int to Knots
    """

    def __init__(
        self, design: Design, ranks: Mapping[int, int], knots: Mapping[int, Knots] | None = None
    ) -> None:
        super().__init__(design)
        self.ranks = {k: min(rank, exact_width(design, [k]) - 1) for k, rank in ranks.items()}
        self._known = dict(knots or {})

    @classmethod
    def first(cls, design: Design) -> "Truncated | None":
        """Give the smallest set to try; None if no kernel can be truncated."""
        smooth = {k for k, variable in enumerate(design.variables) if isinstance(variable, Smooth)}
        # A product of two smooth kernels has no few leading products of eigenvectors.
        paired = {k for term in design.terms if len(smooth & set(term)) > 1 for k in term}
        wide = [k for k in sorted(smooth - paired) if exact_width(design, [k]) > FEW_VALUES]
        # A smooth function's best degrees of freedom grow about as the fifth root of the rows.
        rank = round(4 * len(design.counts) ** 0.2)
        # A far value takes nearly all of its kernel's size, and with it the meaning of the scale.
        ranks = {k: rank for k in wide if is_brownian(v := design.variables[k]) and not v.far.any()}
        return cls(design, ranks) if ranks else None

    def _knots(self, k: int) -> Knots:
        if k not in self._known:
            room = _ROOM if self.design.cells > _MANY_CELLS else 1
            self._known[k] = Knots(self.design, k, room * _KNOTS_EACH * self.ranks[k])
        return self._known[k]

    def with_ranks(
        self, ranks: Mapping[int, int], knots_each: float = _LEAST_KNOTS_EACH
    ) -> "Truncated":
        """Give a set of higher `ranks`, which keeps the knots that are still enough."""
        enough = {k: own for k, own in self._known.items() if own.count >= knots_each * ranks[k]}
        return Truncated(self.design, ranks, enough)

    def doubled(self) -> "Truncated":
        """Give twice the ranks, on the same knots where those can draw them at all."""
        return self.with_ranks(
            {k: 2 * rank for k, rank in self.ranks.items()}, _LEAST_KNOTS_EACH / 2
        )

    def ranks_for(self, coefficients: np.ndarray) -> dict[int, int]:
        """Give the ranks that suit the blocks' coefficients, times the rows' total weight."""
        ranks = {}
        for k in self.ranks:
            pairs = zip(np.abs(coefficients), self.design.blocks, strict=True)
            size = sum(
                c * prod(_leading(self.design.variables[j]) for j in block.members if j != k)
                for c, block in pairs
                if k in block.members
            )
            # The data resolve the eigenvectors whose eigenvalues in A, falling as j ** -2, pass 1.
            eigenvalues = self._knots(k).eigenvalues
            at = len(eigenvalues) // _KNOTS_EACH
            resolved = (at + 1) * np.sqrt(size * eigenvalues[at])
            ranks[k] = int(
                min(_RANK_EACH * resolved + _SPARE_RANK, exact_width(self.design, [k]) - 1)
            )
        return ranks

    def describe(self) -> str:
        """Name the approximation."""
        names = (f"{rank:,} of {self.design.variables[k].name}" for k, rank in self.ranks.items())
        return f"leading eigenvectors ({', '.join(names)})"

    def limit(self) -> str:
        """Name its size."""
        return f"{max(self.ranks.values()):,} eigenvectors of one term"

    def state(self) -> list[list[int]]:
        """Give each truncated variable, its rank and its count of knots, for `restored`."""
        return [[k, rank, self._knots(k).count] for k, rank in self.ranks.items()]

    @classmethod
    def restored(cls, design: Design, state: list[list[int]]) -> "Truncated":
        """Invert `state`."""
        knots = {k: Knots(design, k, count) for k, _, count in state}
        return cls(design, {k: rank for k, rank, _ in state}, knots)

    @override
    def width(self, members: tuple[int, ...]) -> int:
        return prod(self.ranks.get(k) or exact_width(self.design, [k]) for k in members)

    @override
    def sparse_key(self, members: tuple[int, ...]) -> Hashable:
        return members, *(self._knots(k).count for k in members if k in self.ranks)

    @override
    def _diagonal(self, k: int, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        if k in self.ranks:
            return self._knots(k).diagonal(inputs[k][:, 0])
        return super()._diagonal(k, inputs, shape)

    @override
    def _build(self, members: tuple[int, ...]) -> Features:
        if len(members) == 1 and (k := members[0]) in self.ranks:
            return Eigenvectors(self.design, k, self._knots(k), self.ranks[k])
        return super()._build(members)


def _leading(variable: Variable) -> float:
    """Bound a linear or factor kernel's largest eigenvalue, for a total weight of 1."""
    if isinstance(variable, Labels):
        return float((variable.variances * variable.shares).max())
    assert isinstance(variable, Numbers)
    return variable.radius**2
