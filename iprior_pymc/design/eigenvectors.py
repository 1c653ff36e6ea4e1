"""Features that are a kernel's leading eigenvectors, or the leading products of several's."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, reduce
from operator import iadd, imul, mul
from typing import Any, override

import numpy as np

from iprior_pymc.common.factorisations import absorb
from iprior_pymc.common.rows import CHUNK_VALUES, chunks
from iprior_pymc.design.features import Cells, Features, Slots
from iprior_pymc.design.spectra.base import Spectrum
from iprior_pymc.design.spectra.landmarks import Landmarks
from iprior_pymc.design.terms import Inputs, cells_of, take
from iprior_pymc.kernels import Array

_TIED = 1e-6  # eigenvalues this close are kept or dropped together, since rounding orders them
_FAR = 1.001  # a leverage, over the training rows' largest
_COSTLY_CORE = 1e7  # products
_NODES, _NODE_VALUES = 6, 20_000_000  # for an error of about 1e-5, and the most that are kept
_MAX_TABLE = 20 * CHUNK_VALUES


def whole_count(ordered: np.ndarray, rank: int) -> int:
    """Lower a `rank` until it parts no tied eigenvalues, unless all before it are tied."""
    if rank >= len(ordered):
        return len(ordered)
    return int((ordered[:rank] > (1 + _TIED) * ordered[rank]).sum()) or rank


def leading_products(spectra: Sequence[np.ndarray], most: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the `most` largest products of one eigenvalue from each, and their positions in each."""
    values, positions = np.ones(1), np.zeros((0, 1), dtype=np.intp)
    for own in spectra:
        # The product of an i-th and a j-th largest has at least i * j - 1 others before it.
        counts = np.minimum(most // np.arange(1, len(values) + 1), len(own))
        first = np.repeat(np.arange(len(values)), counts)
        second = np.arange(len(first)) - (np.cumsum(counts) - counts)[first]
        products = values[first] * own[second]
        order = np.argsort(-products, kind="stable")[:most]
        values, positions = products[order], np.vstack([positions[:, first], second])[:, order]
    return values, positions


class Anchored(Features):
    """Features that stay the same as the shape moves, since the core takes all the change.

    They interpolate by the anchor's kernel, which away from the training inputs can magnify a
    rougher one without limit. So past the training rows' largest leverage, `left` gives way to the
    kernel itself. The two agree at the anchor.
    """

    approximate = True
    is_shaped: bool
    _last: tuple[Any, ...] = (None,)
    _stored: tuple[Any, ...] = (None,)

    @abstractmethod
    def at(self, inputs: Inputs) -> np.ndarray:
        """Give `left` without the core."""

    @abstractmethod
    def directly(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        """Give `left` from the kernel between the inputs and the nodes."""

    @cached_property
    def _whitener(self) -> np.ndarray:
        """What gives features a length of 1 at the training cell of the largest leverage."""
        parts = [*chunks(self.design.cells, self.width, least=self.width)]
        upper = reduce(absorb, map(self.right, parts), np.zeros((self.width,) * 2, order="F"))
        inverse = np.linalg.pinv(upper, rtol=1e-12)
        return inverse / max(np.linalg.norm(self.right(e) @ inverse, axis=1).max() for e in parts)

    def _uncored(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Give `at`, and for a shaped kernel each new row's leverage over the largest seen."""
        if (last := self._last)[0] is not inputs:
            cells = cells_of(self.design, inputs)
            features = self.at(inputs) if cells is None else self.right(cells)
            is_new = self.is_shaped and cells is None
            whitened = features @ self._whitener if is_new else features[:, :0]
            last = inputs, features, np.vecdot(whitened, whitened)
            if self.is_shaped:  # each draw asks for the same again
                self._last = last
        return last[1:]

    def _with_core(self, inputs: Inputs, shape: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
        features, leverages = self._uncored(inputs)
        if not self.is_shaped:
            return features[rows]
        found, far = features[rows] @ self.core(shape), np.flatnonzero(leverages[rows] > _FAR)
        if len(far):
            at = np.arange(len(features))[rows][far]
            direct = self.directly(take(inputs, at), shape)
            found[far] = direct + (found[far] - direct) / leverages[at, None] ** 2
        return found

    @override
    def left(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        return self._with_core(inputs, shape, slice(None))

    @override
    def factored(self, inputs: Inputs, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if not self.is_shaped or len(inputs[0]) < self.width:
            return None
        features, leverages = self._uncored(inputs)
        if len(far := np.flatnonzero(leverages > _FAR)) > self.width:
            return None
        if self._stored[0] is not features:  # a far row gets a column to itself
            stored = np.pad(features, ((0, 0), (0, len(far))))
            stored[far] = np.eye(len(far), stored.shape[1], self.width)
            self._stored = features, stored
        return self._stored[1], np.vstack(
            [self.full_core(shape), self._with_core(inputs, shape, far)]
        )


class Eigenvectors(Anchored):
    """The first `rank` features of a `spectrum`."""

    def __init__(self, spectrum: Spectrum, rank: int) -> None:
        super().__init__(spectrum.design)
        self.spectrum, self.k, self._table = spectrum, spectrum.k, spectrum.table(rank)
        self.width, self.is_shaped = self._table.shape[1], self.k in self.design.shaped
        self._cores: dict[bool, tuple[Any, np.ndarray]] = {}
        self._nodes: dict[float, np.ndarray] = {}

    @override
    def at(self, inputs: Inputs) -> np.ndarray:
        return self.spectrum.features(inputs[self.k], self._table)

    @override
    def directly(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        if isinstance(self.spectrum, Landmarks):
            return self.spectrum.centred(inputs[self.k], shape) @ self._table
        return self.at(inputs) @ self.full_core(shape)

    @property
    def _is_kept(self) -> bool:
        return len(self.spectrum.variable.values) * self.width <= _MAX_TABLE

    @override
    def right(self, cells: Cells) -> np.ndarray:
        if slots := self.spectrum.at_cells:
            return slots.take(cells).times(self._table)
        if self._is_kept:
            return self.spectrum.at_values(self.design.cell_codes[self.k][cells], self._table)
        return self.spectrum.features(self.design.inputs[self.k][cells], self._table)

    @override
    def sparse(self, inputs: Inputs | None = None) -> tuple[Slots, np.ndarray] | None:
        if slots := self.spectrum.at_cells:
            return self.spectrum.weights(inputs[self.k]) if inputs else slots, self._table  # type: ignore[return-value]
        codes, count = self.design.cell_codes[self.k][:, None], len(self.spectrum.variable.values)
        if inputs or 4 * count > len(codes) or not self._is_kept:
            return None
        table = self.spectrum.at_values(np.arange(count), self._table)
        return Slots(codes, np.ones(codes.shape), count), table

    @override
    def core(self, shape: Array, slope_of: int | None = None) -> Array | None:
        if not self.is_shaped:
            return None
        if not isinstance(shape, np.ndarray):
            return self.spectrum.core(self._table, shape, slope_of)
        # Each block that holds the variable asks for the same, as does each other shape's slope.
        own, is_slope = self.design.shape_of(self.k, shape), slope_of == self.k
        if (last := self._cores.get(is_slope)) is None or last[0] != own:
            last = self._cores[is_slope] = own, self._core(shape, slope_of)
        return last[1]

    def _core(self, shape: np.ndarray, slope_of: int | None) -> np.ndarray:
        """Interpolate a costly one, since searches and samplers ask for many nearby shapes."""
        own, cost = self.design.shape_of(self.k, shape), self._table.size * len(self._table)
        nodes = self.spectrum.nodes_around(own, _NODES) if cost >= _COSTLY_CORE else []
        if not nodes:
            return self.spectrum.core(self._table, shape, slope_of)
        known = dict(self._nodes)  # a copy, since chains may run in threads
        for node, *_ in nodes:
            if (core := known.pop(node, None)) is None:
                core = self.spectrum.core(self._table, np.full(len(shape), node), None)
            known[node] = core  # last, so that those used longest ago are dropped
        self._nodes = dict([*known.items()][-max(_NODE_VALUES // self.width**2, 2 * _NODES) :])
        return reduce(iadd, (shares[slope_of == self.k] * known[node] for node, *shares in nodes))


class LeadingProducts(Anchored):
    """The `rank` products of the `parts`' features that have the largest eigenvalues."""

    def __init__(self, parts: Sequence[Eigenvectors], rank: int) -> None:
        super().__init__(parts[0].design)
        spectra = [part.spectrum.eigenvalues[: part.width] for part in parts]
        values, positions = leading_products(spectra, rank + 1)
        self.width, self.is_shaped = whole_count(values, rank), any(p.is_shaped for p in parts)
        self._parts, self._positions = parts, positions[:, : self.width]

    @override
    def at(self, inputs: Inputs) -> np.ndarray:
        return self._products([part.at(inputs) for part in self._parts])

    @override
    def directly(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        return self._products([part.directly(inputs, shape) for part in self._parts])

    def _products(self, factors: list[np.ndarray]) -> np.ndarray:
        # Whole rows of the transposes are gathered, some at a time so that they stay in the cache.
        found = np.empty((len(factors[0]), self.width))
        for rows in chunks(len(found), 30 * self.width, least=100):
            pairs = zip(factors, self._positions, strict=True)
            found[rows] = reduce(imul, (each[rows].T.copy()[at] for each, at in pairs)).T
        return found

    @override
    def right(self, cells: Cells) -> np.ndarray:
        return self._products([part.right(cells) for part in self._parts])

    @override
    def core(self, shape: Array, slope_of: int | None = None) -> Array | None:
        if not self.is_shaped:
            return None
        pairs = zip(self._parts, self._positions, strict=True)
        return reduce(mul, (part.full_core(shape, slope_of)[at][:, at] for part, at in pairs))
