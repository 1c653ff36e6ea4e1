"""A design's blocks as columns, which are sparse for factors of many levels.

A factor's centred kernel is dense, but with ``v = variances * shares`` and ``m = shares @ v`` it is

    diag(variances) + (m - v)(m - v)' / m - v v' / m:

an indicator for each level, and two dense columns of opposite sign. Where the I-prior's features
would outnumber the distinct inputs, its blocks instead share an indicator for each of those.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.rows import chunks
from iprior_pymc.design.features import Features, FeatureSet, Slots
from iprior_pymc.design.terms import Design, Inputs, cells_of, take
from iprior_pymc.design.unshrunk import Members, coded, coded_width
from iprior_pymc.design.variables import Labels
from iprior_pymc.solvers.rows import Rows
from iprior_pymc.solvers.tables import Tables

FEW_LEVELS = 16  # an I-prior's factor of no more has dense columns, like any other variable
MAX_VALUES = 300_000_000  # in the rows or in the border; a fit holds a few such matrices
PRACTICAL_LEVELS = 3400  # of factors beside the eliminated one
_LOOKED_UP = 400_000  # values in a strip, from which tables of its knots are quicker
_HELD = MAX_VALUES / 10  # and from which they are used whatever their size
_TABULATED = WeakKeyDictionary[Design, Any]()  # each design's last rows, if they had tables


class Plan(NamedTuple):
    """The sizes of a design's columns, found before any is built.

    Attributes
    ----------
    factor : int or None
        The variable to eliminate, which has so many `levels`, each with `local` columns.
    on_cells : bool
        Whether the I-prior's columns are indicators of the distinct inputs.
    width, dense, mixed : int
        The number of shared columns, of those that are not indicators, and of the I-prior's.
    is_paired : bool
        Whether the I-prior has local columns, which its shared ones are then tied to.
    has_cores : bool
        Whether the parameters act on the I-prior's columns through full matrices.
    spared : int
        The values of a row that tables of knots spare, where rows are very many.
    """

    factor: int | None
    on_cells: bool
    levels: int
    local: int
    width: int
    dense: int
    mixed: int
    is_paired: bool
    has_cores: bool
    spared: int = 0

    @property
    def size(self) -> int:
        """The number of all the columns."""
        return self.levels * self.local + self.width

    def held(self, design: Design) -> int:
        """Count the dense values of a new row. A kernel of estimated shape has no tables."""
        return self.dense - self.spared * (not design.shaped)

    @property
    def is_of_levels(self) -> bool:
        """Whether the shared columns are mostly levels, which no approximation can shrink."""
        return 10 * self.dense < self.width <= PRACTICAL_LEVELS and not self.on_cells

    @property
    def operations(self) -> float:
        """Count the multiplications of one factorisation, as `Solver.operations` does."""
        return self._operations(0.7 if self.is_paired else 0.5 * self.has_cores)

    def _operations(self, mixing: float) -> float:
        reach = self.local + (self.width if self.is_paired else self.dense)
        levels = self.levels * self.local * reach * (reach + 50)
        shared = self.width**3 / 2 + mixing * self.mixed**2 * self.width
        return levels + shared * (1 + self.is_paired) + 1e5

    @classmethod
    def of(cls, features: FeatureSet, allowed: Collection[int] | None = None) -> "Plan":
        """Give the cheapest plan that eliminates one of the `allowed` factors, or none."""
        design = features.design
        factors = {
            k for b in design.blocks if b.kind == "iprior" for k in _large(design, b.members)
        }
        factors |= {bar.factor for bar in design.bars}
        factors &= factors if allowed is None else set(allowed)
        candidates = [None, *sorted(factors)]
        forms = {False, bool(design.is_iprior.any())}
        plans = (cls._for(features, k, cells) for cells in forms for k in candidates)
        # Dense columns cost a pass over the rows too. Saved weights are laid out by the plan, so a
        # change in this order needs a new file format.
        return min(
            plans, key=lambda p: p._operations(1) + design.cells * (p.dense + p.local) ** 2 / 20
        )

    @classmethod
    def _for(cls, features: FeatureSet, factor: int | None, on_cells: bool) -> "Plan":
        design, dense, spared, each = features.design, 1, 0, {factor: 0}
        for block in design.blocks:
            if block.kind == "flat":
                dense += coded_width(design.variables, block.members)
            elif block.kind == "iprior" and not on_cells:
                k, rest = _split(design, block.members, factor)
                own = features.within(block.members)
                width = own.width(rest)
                spared += (width - own.slots_each(rest)) * (k is None)
                dense += width * (1 if k is None else 1 + design.variables[k].is_random)
                each[k] = each.get(k, 0) + width * (k is not None)
        is_paired = each[factor] > 0

        def levels(k: int | None) -> int:
            return 0 if k is None else len(design.variables[k].values) + 1

        def shared() -> int:
            others = sum(levels(k) * each[k] for k in each if k != factor)
            return dense + others + on_cells * design.cells

        mixed = shared()
        for bar in design.bars:
            each[bar.factor] = each.get(bar.factor, 0) + bar.width
        return cls(
            factor,
            on_cells,
            levels(factor),
            each[factor],
            shared(),
            dense,
            mixed,
            is_paired,
            on_cells or bool(design.shaped),
            spared,
        )

    def values(self, rows: int) -> int:
        """Count the numbers in the largest matrix that a fit of so many `rows` holds."""
        most = max(
            rows * (self.dense - self.spared + self.local), self.levels * self.local * self.width
        )
        return max(most, 3 * self.width**2)

    def require_room(self, rows: int) -> None:
        """Refuse columns that would not fit in memory."""
        if self.values(rows) > MAX_VALUES:
            raise InputError(
                f"This model has {self.size:,} columns for {rows:,} "
                f"rows, which is past the limit of {MAX_VALUES:,} values. Use fewer levels, "
                "terms or landmarks (nystrom=)."
            )


def _large(design: Design, members: Members) -> list[int]:
    variables = ((k, design.variables[k]) for k in members)
    return [k for k, v in variables if isinstance(v, Labels) and len(v.values) > FEW_LEVELS]


def _split(design: Design, members: Members, factor: int | None) -> tuple[Any, Members]:
    """Pick the factor, if any, whose levels a block's columns go by, and give its other members."""
    large = _large(design, members)
    k = max(large, key=lambda k: (k == factor, len(design.variables[k].values)), default=None)
    return k, tuple(j for j in members if j != k)


@dataclass(frozen=True)
class Strip:
    """Some columns of one `block`: the features of a `part`, or else coded columns.

    Attributes
    ----------
    factor : int or None
        A factor, whose levels each multiply the columns by one of the `scales`.
    levels : int
        If not 0, each of so many levels has a copy of the columns that is zero in other rows. The
        last stands for every group that training did not see.
    at : slice
        Where the columns lie, among the local or the shared ones.
    """

    design: Design
    block: int
    members: Members
    part: Features | None = None
    factor: Any = None
    scales: np.ndarray | None = None
    levels: int = 0
    sign: float = 1.0
    at: slice = slice(0)

    @cached_property
    def each(self) -> int:
        """How many of the columns can be nonzero in one row."""
        return self.part.width if self.part else coded_width(self.design.variables, self.members)

    def values(self, inputs: Inputs, shape: np.ndarray | None) -> np.ndarray:
        """Give those of any rows at a `shape`, or else those of some cells before any core."""
        if self.part is None:
            return coded(self.design.variables, self.members, inputs)
        cells: Any = cells_of(self.design, inputs)
        values = self.part.right(cells) if shape is None else self.part.left(inputs, shape)
        return values if self.scales is None else values * self.scales[inputs[self.factor], None]


class Columns:
    """The columns of a design under a `plan`.

    The shared ones are the constant, the flat ones, the I-prior's, and those of the other bars.

    Attributes
    ----------
    local, shared : list of Strip
    flat, iprior : slice
        Where those kinds lie among the shared columns.
    local_iprior : int
        How many of a level's columns, which come first, are the I-prior's.
    by_factor : dict of int to (slice, list of Strip)
        Where the bars of each factor lie, level by level, and a level's strips.
    """

    def __init__(self, features: FeatureSet, plan: Plan) -> None:
        self.features, self.plan, design = features, plan, features.design
        self.design = design
        own = [] if plan.on_cells else [*self._iprior_strips()]
        is_local = [bool(strip.levels) and strip.factor == plan.factor for strip in own]
        self.local = _placed([s for s, local in zip(own, is_local, strict=True) if local], 0, True)
        self.local_iprior = sum(strip.each for strip in self.local)
        own = [strip for strip, local in zip(own, is_local, strict=True) if not local]
        self._tables = {id(s.part): found for s in own if (found := self._table_of(s))}
        own.sort(key=lambda strip: (bool(strip.levels), self._is_tabulated(strip)))
        blocks = enumerate(design.blocks)
        flat = _placed([Strip(design, b, e.members) for b, e in blocks if e.kind == "flat"], 1)
        self.flat = slice(1, flat[-1].at.stop if flat else 1)
        own = _placed(own, self.flat.stop)
        self.width = own[-1].at.stop if own else self.flat.stop + plan.on_cells * design.cells
        self.shared, self.iprior = flat + own, slice(self.flat.stop, self.width)
        self.by_factor: dict[int, tuple[slice, list[Strip]]] = {}
        for k in dict.fromkeys(bar.factor for bar in design.bars):
            strips = _placed([*self._bar_strips(k)], 0, True)
            size = strips[-1].at.stop
            if k == plan.factor:
                self.by_factor[k] = slice(self.local_iprior, self.local_iprior + size), strips
            else:
                self.by_factor[k] = slice(self.width, self.width + size * strips[0].levels), strips
                self.width = self.by_factor[k][0].stop

    def _iprior_strips(self) -> Iterator[Strip]:
        design = self.design
        for b in np.flatnonzero(design.is_iprior).tolist():
            k, rest = _split(design, members := design.blocks[b].members, self.plan.factor)
            plain = Strip(design, b, rest, self.features.within(members)[rest], k)
            if k is None:
                yield plain
                continue
            variable = design.variables[k]
            assert isinstance(variable, Labels)
            levels, means = len(variable.values) + 1, variable.variances * variable.shares
            overall = variable.shares @ means
            yield replace(plain, scales=np.sqrt(variable.variances), levels=levels)
            yield replace(plain, scales=means / np.sqrt(overall), sign=-1.0)
            if variable.is_random:  # under Pearson's kernel every mean is 1
                yield replace(plain, scales=(overall - means) / np.sqrt(overall))

    def _bar_strips(self, k: int) -> Iterator[Strip]:
        design, levels = self.design, len(self.design.variables[k].values) + 1
        for b, block in enumerate(design.blocks):
            if block.kind == "bar" and k in block.members:
                rest = tuple(j for j in block.members if j != k)
                yield Strip(design, b, rest, factor=k, levels=levels)

    def _table_of(
        self, strip: Strip, inputs: Inputs | None = None
    ) -> tuple[Slots, np.ndarray] | None:
        """Give a strip as a few slots times a table, if that makes a long pass much shorter."""
        values = len((inputs or self.design.inputs)[0]) * strip.each
        if strip.factor is not None or values < _LOOKED_UP or (inputs and self.design.shaped):
            return None
        found = strip.part.sparse(inputs) if strip.part else None
        if not found or 4 * found[0].values.shape[1] > strip.each:
            return None
        # The slots' cross-products are held whole, so only what the plan has spared may cost more.
        is_spared = self.features.slots_each(strip.members) < strip.each
        return found if found[0].width ** 2 <= values or (is_spared and values > _HELD) else None

    def _is_tabulated(self, strip: Strip) -> bool:
        return strip.factor is None and id(strip.part) in self._tables

    def at_cells(self) -> Rows:
        """Give the rows of the cells, before any core."""
        design, cells = self.design, np.arange(self.design.cells)[:, None]
        indicators = [Slots(cells, np.ones(cells.shape), len(cells))] * self.plan.on_cells
        return self._rows(design.inputs, None, True, indicators)

    def at(self, inputs: Inputs, shape: np.ndarray, shown: np.ndarray, cross: Any = None) -> Rows:
        """Give any rows of the blocks `shown`. On cells, the I-prior's are its kernel `cross`."""
        return self._rows(inputs, shape, shown, [cross] * self.plan.on_cells)

    def _rows(self, inputs: Inputs, shape: Any, shown: Any, on_cells: list[Any]) -> Rows:
        count, shown = len(inputs[0]), np.broadcast_to(shown, len(self.design.blocks))

        def values(strips: list[Strip]) -> np.ndarray:
            own = [
                s.values(inputs, shape) if shown[s.block] else np.zeros((count, s.each))
                for s in strips
            ]
            return np.hstack(own, dtype=float) if own[1:] else np.asarray(own[0], dtype=float)

        def by_level(strips: list[Strip]) -> Slots:
            own, levels = values(strips), strips[0].levels
            first = own.shape[1] * (inputs[strips[0].factor][:, None] % levels)
            return Slots(first + np.arange(own.shape[1]), own, levels * own.shape[1])

        def piece(strip: Strip) -> tuple[Any, np.ndarray | None]:
            """Give what is stored of a strip, and any table from that to its columns."""
            if not shown[strip.block]:
                return np.empty((count, 0)), np.empty((0, strip.at.stop - strip.at.start))
            if shape is None and self._is_tabulated(strip):
                return self._tables[id(strip.part)]
            if shape is None and not strip.levels:
                return strip, None
            found: Any = None
            if shape is not None and strip.part and strip.factor is None:
                found = self._table_of(strip, inputs) or strip.part.factored(inputs, shape)
            return found or (by_level([strip]) if strip.levels else values([strip]), None)

        bars = {k: strips for k, (_, strips) in self.by_factor.items()}
        local = self.local + bars.pop(self.plan.factor, [])  # type: ignore[arg-type]
        rest = ((each, None) for each in (*on_cells, *map(by_level, bars.values())))
        pieces, tables = zip(
            (np.ones((count, 1)), None), *map(piece, self.shared), *rest, strict=True
        )
        own = by_level(local) if local else _joined([], count)
        slots, mix = [each for each in pieces if isinstance(each, Slots)], None
        dense = _side_by_side([each for each in pieces if not isinstance(each, Slots)], inputs)
        if any(each is not None for each in tables):
            blocks = [_width(p) if t is None else t for p, t in zip(pieces, tables, strict=True)]
            order = np.argsort([isinstance(each, Slots) for each in pieces], kind="stable")
            mix = Tables.of(blocks, order.tolist())
        arrays = [dense, *(each for p in (own, *slots) for each in p)]
        last, rows = _TABULATED.get(self.design, ([], None))
        is_kept = mix is not None and shape is None
        if is_kept and len(last) == len(arrays) and all(map(np.array_equal, last, arrays)):
            return rows.remixed(mix)
        rows = Rows(own, dense, _joined(slots, count), mix)
        if is_kept:
            _TABULATED[self.design] = arrays, rows
        return rows


def _placed(strips: list[Strip], start: int, within_level: bool = False) -> list[Strip]:
    """Lay strips side by side."""
    placed = []
    for strip in strips:
        width = strip.each * (1 if within_level else strip.levels or 1)
        placed.append(replace(strip, at=slice(start, start + width)))
        start += width
    return placed


def _width(piece: Strip | Slots | np.ndarray) -> int:
    if isinstance(piece, Strip):
        return piece.each
    return piece.width if isinstance(piece, Slots) else piece.shape[1]


def _side_by_side(pieces: list[Strip | np.ndarray], inputs: Inputs) -> np.ndarray:
    """Join dense columns. Strips are built for some cells at a time, to spare a second copy."""
    dense = np.empty((len(inputs[0]), sum(map(_width, pieces))))
    for rows in chunks(len(dense), 10 * dense.shape[1], 1000):
        some = take(inputs, rows)
        parts = [p.values(some, None) if isinstance(p, Strip) else p[rows] for p in pieces]
        np.concatenate(parts, axis=1, out=dense[rows])
    return dense


def _joined(pieces: list[Slots], rows: int) -> Slots:
    starts = np.cumsum([0, *(each.width for each in pieces)])
    columns = np.hstack([np.empty((rows, 0), int), *(e.columns for e in pieces)], dtype=np.int32)
    columns += np.repeat(starts[:-1], [each.columns.shape[1] for each in pieces]).astype(np.int32)
    values = np.hstack([np.empty((rows, 0)), *(each.values for each in pieces)])
    return Slots(columns, values, int(starts[-1]))
