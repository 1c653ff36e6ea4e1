"""Rows of a model's columns, and their weighted cross-products.

The columns that each level of one factor has to itself are *local*, and the others *shared*. So the
cross-products have a small block for each level, a border, and a dense corner:

    [ blockdiag(local)   border ]
    [      border'       shared ]
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from iprior_pymc.common.factorisations import quadratic_forms, weighted_gram
from iprior_pymc.common.rows import chunks
from iprior_pymc.design.features import Slots
from iprior_pymc.solvers.tables import Tables

_SPARSE_SHARE = 0.1  # of a border's entries; with more, BLAS is quicker than skipping the zeros
_DENSE_VALUES = 20_000  # SciPy's set-up would take longer than a product with so few
SMALL_VALUES = 100_000
_DENSE = np.empty((0, 0), dtype=np.int32)


def loops() -> Any:
    """Give the compiled loops. Numba is slow to load, and a model without factors needs none."""
    return import_module("iprior_pymc.solvers.loops")


class Coefficients(NamedTuple):
    """Vectors over the columns: `local` as (levels, size, vectors), `shared` as (size, vectors)."""

    local: np.ndarray
    shared: np.ndarray

    def dot(self, other: "Coefficients") -> np.ndarray:
        """Give the inner product of each vector with each of the `other`."""
        return flat(self.local).T @ flat(other.local) + self.shared.T @ other.shared


def flat(stack: np.ndarray) -> np.ndarray:
    """Join a stack's matrices one under another."""
    return stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2])


class Products(NamedTuple):
    """A symmetric matrix over the columns, less any entries between two levels.

    The `border` has a row for each local column, and may be sparse.
    """

    local: np.ndarray
    border: Any
    shared: np.ndarray

    def by_level(self, shared: np.ndarray) -> np.ndarray:
        """Multiply the border by a matrix, and split the rows by level."""
        return (self.border @ shared).reshape(*self.local.shape[:2], shared.shape[1])

    def times(self, vectors: Coefficients) -> Coefficients:
        """Multiply some vectors."""
        return Coefficients(
            self.local @ vectors.local + self.by_level(vectors.shared),
            self.border.T @ flat(vectors.local) + self.shared @ vectors.shared,
        )

    def less_across(self, stack: np.ndarray) -> np.ndarray:
        """Give ``shared - border' blockdiag(stack) border``."""
        if not isinstance(border := self.border, np.ndarray):
            left = self.shared.copy()
            loops().subtract_across(border.indptr, border.indices, border.data, stack, left)
            return left
        if not border.size:
            return self.shared
        return self.shared - border.T @ flat(stack @ border.reshape(*stack.shape[:2], -1))

    def within(self, matrix: np.ndarray) -> np.ndarray:
        """Give the diagonal blocks of ``border matrix border'``."""
        if not isinstance(border := self.border, np.ndarray):
            blocks = np.zeros(self.local.shape)
            loops().add_within(border.indptr, border.indices, border.data, matrix, blocks)
            return blocks
        return self.by_level(matrix) @ border.reshape(*self.local.shape[:2], len(matrix)).mT

    def inner(self, other: "Products") -> float:
        """Give the trace of the product with another, whose border is dense."""
        diagonal = np.vdot(self.local, other.local) + np.vdot(self.shared, other.shared)
        return float(diagonal + 2 * (self.border * other.border).sum())


@dataclass(frozen=True)
class Rows:
    """Some rows of the columns. The shared ones are the `dense` ones and then the `slots`.

    Attributes
    ----------
    local : Slots
        Each row's own level's columns.
    mix : Tables or None
        If given, the shared columns are those stored times this matrix.
    """

    local: Slots
    dense: np.ndarray
    slots: Slots
    mix: Tables | None = None
    _last: dict[str, Any] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, dense: np.ndarray) -> Self:
        """Wrap a plain matrix."""
        none = Slots(np.empty((len(dense), 0), dtype=int), np.empty((len(dense), 0)), 0)
        return cls(none, dense, none)

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        own = self.local.take(rows), self.dense[rows], self.slots.take(rows)
        return type(self)(*own, self.mix)

    @property
    def _local_shape(self) -> tuple[int, int]:
        size = self.local.values.shape[1]
        return self.local.width // max(size, 1), size

    def remixed(self, mix: Tables) -> Self:
        """Give the same stored columns under another `mix`, sharing the last passes over them."""
        other = copy(self)
        vars(other)["mix"] = mix
        return other

    def _once(self, work: Callable[[np.ndarray], Any], given: np.ndarray) -> Any:
        """Spare a pass over the stored columns, which an approximation's growth would repeat."""
        if self.mix is None:
            return work(given)
        last = self._last.get(work.__name__)  # read once, since chains may run in threads
        if last is None or not np.array_equal(last[0], given):
            last = self._last[work.__name__] = given.copy(), work(given)
        return last[1]

    def combined(self, mixing: Slots) -> Self:
        """Give combinations of rows, each of which must keep to one level."""
        local = self.local._replace(
            columns=self.local.columns[mixing.columns[:, 0]], values=mixing.times(self.local.values)
        )
        slots = self.slots.take(mixing.columns[:, 0])
        slots = mixing.times_slots(self.slots) if slots.width else slots
        return replace(self, local=local, dense=mixing.times(self.dense), slots=slots)

    def joined(self, other: Self) -> Self:
        """Append rows. Whichever have fewer slots are padded."""
        slots, most = [], max(each.slots.values.shape[1] for each in (self, other))
        for each in (self.slots, other.slots):
            more = (0, 0), (0, most - each.values.shape[1])
            slots.append(Slots(np.pad(each.columns, more), np.pad(each.values, more), each.width))

        def both(a: Slots, b: Slots) -> Slots:
            return Slots(
                np.vstack([a.columns, b.columns]), np.vstack([a.values, b.values]), a.width
            )

        dense = np.vstack([self.dense, other.dense])
        return type(self)(both(self.local, other.local), dense, both(*slots), self.mix)

    @cached_property
    def _matrices(self) -> list[Any]:
        matrices = (each.matrix() for each in (self.local, self.slots))
        is_small = len(self) * (self.local.width + self.slots.width) < _DENSE_VALUES
        return [each.toarray() if is_small or not each.shape[1] else each for each in matrices]

    @cached_property
    def _transposes(self) -> list[Any]:
        return [each.T for each in self._matrices]

    def times(self, coefficients: Coefficients) -> np.ndarray:
        """Multiply some vectors."""
        (local, slots), split = self._matrices, self.dense.shape[1]
        shared = coefficients.shared if self.mix is None else self.mix @ coefficients.shared
        values = self.dense @ shared[:split]
        if self.local.width:
            values += local @ flat(coefficients.local)
        if self.slots.width:
            values += slots @ shared[split:]
        return values

    def project(self, values: np.ndarray) -> Coefficients:
        """Multiply some vectors over the rows by the transpose."""
        own, shared = self._once(self._project, values)
        return Coefficients(own, shared if self.mix is None else self.mix.T @ shared)

    def _project(self, values: np.ndarray) -> Coefficients:
        (local, slots), shared = self._transposes, self.dense.T @ values
        if self.slots.width:
            shared = np.concatenate([shared, slots @ values])
        return Coefficients((local @ values).reshape(*self._local_shape, values.shape[1]), shared)

    @cached_property
    def _arrays(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The local columns, their values alone, the dense ones and the slots, for `loops`."""
        local, slots = self.local, self.slots
        shifted = slots.columns + self.dense.shape[1]
        pairs = local[:2], (_DENSE, local.values), (_DENSE, self.dense), (shifted, slots.values)
        return [(np.ascontiguousarray(a, np.int32), np.ascontiguousarray(b)) for a, b in pairs]

    @cached_property
    def _pattern(self) -> Any:
        """The entries that a border can have, if they are few; otherwise None."""
        (local, slots), split = self._matrices, self.dense.shape[1]
        size = self.local.width * (split + self.slots.width)
        most = self.local.width * split + self.local.values.size * self.slots.values.shape[1]
        if self.mix is not None or size < _DENSE_VALUES or most > _SPARSE_SHARE * size:
            return None
        crossed = sparse.csr_array(abs(local).T @ abs(slots))
        return sparse.hstack([np.ones((self.local.width, split)), crossed], format="csr")

    @cached_property
    def _whole(self) -> "Rows | None":
        """The same as a plain matrix, if that is too small to be worth the `loops`."""
        is_small = 0 < len(self) * self.slots.width <= SMALL_VALUES and not self.local.width
        return Rows.of(self.toarray()) if is_small else None

    def cross_products(self, weights: np.ndarray) -> Products:
        """Give ``rows' diag(weights) rows``."""
        if self._whole:
            return self._whole.cross_products(weights)
        blocks, border, shared = self._once(self._products, weights)
        if self.mix is not None:
            border, shared = self.mix.T.around(border, shared)
        elif (pattern := self._pattern) is not None:
            entries = border[pattern.tocoo().coords]
            border = sparse.csr_array((entries, pattern.indices, pattern.indptr), border.shape)
        return Products(blocks.reshape(*self._local_shape, blocks.shape[1]), border, shared)

    def _products(self, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        split, weights = self.dense.shape[1], np.ascontiguousarray(weights)
        width = split + self.slots.width
        blocks = np.zeros((self.local.width, self._local_shape[1]))
        border: Any = np.zeros((self.local.width, width))
        shared = np.zeros((width, width))
        for table, left, right, _ in self._tables(blocks, border, shared):
            loops().add_products(weights, *left, *right, table, left is right)
        if self.slots.width:
            shared += shared.T
        for some in chunks(len(self), 4 * split, 1024):
            shared[:split, :split] += weighted_gram(self.dense[some], weights[some])
        return blocks, border, shared

    def _tables(self, blocks: np.ndarray, border: np.ndarray, shared: np.ndarray) -> list[Any]:
        """List each part of a matrix, the two kinds of column in it, and how often it stands."""
        local, own, dense, slots = self._arrays
        with_levels = [
            (blocks, local, own, 1),
            (border, local, dense, 2),
            (border, local, slots, 2),
        ]
        with_slots = [(shared, slots, dense, 2), (shared, slots, slots, 2)]
        return [each for each in with_levels + with_slots if each[1][1].size * each[2][1].size]

    def forms(self, matrix: Products) -> np.ndarray:
        """Give ``row @ matrix @ row`` for each row."""
        if self._whole:
            return self._whole.forms(matrix)
        blocks, border, shared = matrix
        if self.mix is not None:
            border, shared = self.mix.around(border, shared)
        forms = quadratic_forms(self.dense, shared[: self.dense.shape[1], : self.dense.shape[1]])
        tables = map(np.ascontiguousarray, (flat(blocks), border, shared))
        for table, left, right, copies in self._tables(*tables):
            loops().add_forms(forms, *left, *right, table, copies, left is right)
        return forms

    def toarray(self) -> np.ndarray:
        """Give every entry of the shared columns."""
        stored = np.hstack([self.dense, self.slots.matrix().toarray()])
        return stored if self.mix is None else (self.mix.T @ stored.T).T
