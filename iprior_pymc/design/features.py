"""Blocks of H in factored form, ``M = F core F'``, which low-rank solvers use in place of M."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple, override

import numpy as np
from scipy.sparse import csr_array

from iprior_pymc.design.terms import Design, Inputs, take
from iprior_pymc.design.variables import Labels, Smooth
from iprior_pymc.kernels import Array, namespace

_GATHERED = 30_000  # with fewer products, SciPy's set-up would take longer than they do

type Cells = slice | np.ndarray


class Slots(NamedTuple):
    """A sparse matrix of this `width`, with the same number of entries in each row."""

    columns: np.ndarray
    values: np.ndarray
    width: int

    def take(self, rows: Cells) -> "Slots":
        """Select rows."""
        return Slots(self.columns[rows], self.values[rows], self.width)

    def matrix(self, weights: np.ndarray | None = None) -> csr_array:
        """Give it in SciPy's form, with each row times any weight."""
        rows, each = self.columns.shape
        values = self.values if weights is None else self.values * weights[:, None]
        parts = (
            values.ravel(),
            self.columns.ravel(),
            np.arange(rows + 1, dtype=self.columns.dtype) * each,
        )
        return csr_array(parts, shape=(rows, self.width))

    def times_slots(self, other: "Slots") -> "Slots":
        """Multiply another such matrix. A row may then hold a column more than once."""
        values = (self.values[..., None] * other.values[self.columns]).reshape(len(self.values), -1)
        return Slots(other.columns[self.columns].reshape(values.shape), values, other.width)

    def row_products(self, other: "Slots") -> "Slots":
        """Multiply every column by every column of another such matrix."""
        rows = len(self.values)
        columns = other.width * self.columns[:, :, None] + other.columns[:, None]
        values = row_products([self.values, other.values], rows)
        return Slots(columns.reshape(rows, -1), values, self.width * other.width)

    def times(self, matrix: np.ndarray) -> np.ndarray:
        """Multiply a dense matrix."""
        if self.columns.size * matrix.shape[1] < _GATHERED:
            return np.einsum("rs,rsc->rc", self.values, matrix[self.columns])
        return self.matrix() @ matrix


class Features(ABC):
    """A factorisation of one kernel.

    Between cells i and j the kernel is ``right(i) @ core(shape) @ right(j)``, and between any
    point x and cell j it is ``left(x, shape) @ right(j)``. Only `core` and `left` depend on the
    shape, so the pass over the rows is made once however the shape moves.
    """

    width: int
    approximate = False

    def __init__(self, design: Design) -> None:
        self.design = design

    @abstractmethod
    def left(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        """Give the features of any points, with the core applied."""

    def right(self, cells: Cells) -> np.ndarray:
        """Give the features of training cells."""
        return self.left(take(self.design.inputs, cells), self.design.reference_shape)

    def sparse(self, inputs: Inputs | None = None) -> tuple[Slots, np.ndarray] | None:
        """Give `right` of every cell as a sparse matrix times a small one, if it has that form.

        Of any `inputs` give `left` instead, for a design without estimated shapes.
        """
        return None

    def factored(self, inputs: Inputs, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Give `left` as a matrix that no shape changes times a small one, if that saves work."""
        return None

    def core(self, shape: Array, slope_of: int | None = None) -> Array | None:
        """Give the core, or None for the identity.

        With `slope_of`, that variable's own core is replaced by its derivative in its shape.
        """
        return None

    def full_core(self, shape: Array, slope_of: int | None = None) -> Array:
        """Give `core` as a matrix, even if it is the identity."""
        core = self.core(shape, slope_of)
        return np.eye(self.width) if core is None else core


class Exact(Features):
    """The exact features of one variable.

    Columns are their own features. Otherwise there is one centred indicator for each distinct
    input, and a smooth kernel's values are the core.
    """

    def __init__(self, design: Design, k: int) -> None:
        super().__init__(design)
        self.k, self.variable = k, design.variables[k]
        self.width = exact_width(design, [k])

    def _indicators(self, codes: np.ndarray) -> np.ndarray:
        return (codes[:, None] == np.arange(self.width)) - self.variable.shares

    @override
    def left(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        if isinstance(self.variable, Smooth):
            return self.variable.cross(inputs[self.k], self.design.shape_of(self.k, shape))
        if isinstance(self.variable, Labels):
            return self._indicators(inputs[self.k]) * np.sqrt(self.variable.variances)
        return inputs[self.k]

    @override
    def right(self, cells: Cells) -> np.ndarray:
        if isinstance(self.variable, Smooth):
            return self._indicators(self.design.cell_codes[self.k][cells])
        return super().right(cells)

    @override
    def sparse(self, inputs: Inputs | None = None) -> tuple[Slots, np.ndarray] | None:
        if not isinstance(self.variable, Labels if inputs else Smooth | Labels):
            return None
        codes = (inputs or self.design.cell_codes)[self.k][:, None] % (self.width + 1)
        table = self._indicators(np.arange(self.width + 1))  # the last is for an unseen level
        if isinstance(self.variable, Labels):
            table *= np.sqrt(self.variable.variances)
        return Slots(codes, np.ones(codes.shape), len(table)), table

    @override
    def core(self, shape: Array, slope_of: int | None = None) -> Array | None:
        if isinstance(self.variable, Smooth):
            return self.variable.gram(self.design.shape_of(self.k, shape), slope_of == self.k)
        return None


class Product(Features):
    """The features of an elementwise product of kernels: every product of their features."""

    def __init__(self, design: Design, parts: Sequence[Features]) -> None:
        super().__init__(design)
        self.parts = parts
        self.width = int(np.prod([part.width for part in parts]))

    @override
    def left(self, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        return row_products([part.left(inputs, shape) for part in self.parts], len(inputs[0]))

    @override
    def right(self, cells: Cells) -> np.ndarray:
        rows = len(self.design.cell_of_row[: self.design.cells][cells])
        return row_products([part.right(cells) for part in self.parts], rows)

    @override
    def sparse(self, inputs: Inputs | None = None) -> tuple[Slots, np.ndarray] | None:
        found = [part.sparse(inputs) for part in self.parts]
        if not any(found):
            return None
        rows, shape = len((inputs or self.design.inputs)[0]), self.design.reference_shape
        slots, mix = Slots(np.zeros((rows, 1), dtype=int), np.ones((rows, 1)), 1), np.eye(1)
        for part, own in zip(self.parts, found, strict=True):
            every = np.broadcast_to(np.arange(part.width), (rows, part.width))
            more, table = own or (
                Slots(
                    every,
                    part.left(inputs, shape) if inputs else part.right(slice(None)),
                    part.width,
                ),
                np.eye(part.width),
            )
            slots, mix = slots.row_products(more), np.kron(mix, table)
        return slots, mix

    @override
    def core(self, shape: Array, slope_of: int | None = None) -> Array | None:
        cores = [part.core(shape, slope_of) for part in self.parts]
        if all(core is None for core in cores):
            return None
        xp = namespace(*cores)
        pairs = zip(self.parts, cores, strict=True)
        full = (np.eye(part.width) if core is None else core for part, core in pairs)
        return reduce(np.kron if xp is np else xp.linalg.kron, full)


class FeatureSet:
    """The features of each product of variables that a design needs, built once."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self._built: dict[tuple[int, ...], Features] = {}

    def __getitem__(self, members: tuple[int, ...]) -> Features:
        if members not in self._built:
            self._built[members] = self._build(members)
        return self._built[members]

    @property
    def approximate(self) -> bool:
        """Whether any of the features built so far are approximate."""
        return any(each.approximate for each in self._built.values())

    def within(self, members: tuple[int, ...]) -> "FeatureSet":
        """Give the set from which one block takes the features of some of its `members`."""
        return self

    def width(self, members: tuple[int, ...]) -> int:
        """Bound the number of features of a product, without building them."""
        return exact_width(self.design, members)

    def slots_each(self, members: tuple[int, ...]) -> int:
        """Bound the numbers in a row of a product's features, in their `sparse` form if any."""
        return self.width(members)

    def diagonals(self, inputs: Inputs, shape: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Give each marked block's kernel between each of `inputs` and itself."""
        marked = [self.design.blocks[b].members for b in np.flatnonzero(blocks)]
        own = {k: self._diagonal(k, inputs, shape) for k in set().union(*marked)}
        ones = np.ones(len(inputs[0]))
        return np.array([reduce(mul, (own[k] for k in members), ones) for members in marked])

    def _diagonal(self, k: int, inputs: Inputs, shape: np.ndarray) -> np.ndarray:
        return self.design.variables[k].diagonal(inputs[k], self.design.shape_of(k, shape))

    def _build(self, members: tuple[int, ...]) -> Features:
        if len(members) == 1:
            return Exact(self.design, members[0])
        return Product(self.design, [self[(k,)] for k in members])


def exact_width(design: Design, members: Sequence[int]) -> int:
    """Count the exact features of a product of variables."""
    width = 1
    for variable in (design.variables[k] for k in members):
        width *= variable.values.shape[0 if isinstance(variable, Labels | Smooth) else 1]
    return width


def row_products(factors: list[np.ndarray], rows: int) -> np.ndarray:
    """Multiply every column of each factor by every column of the others."""
    if not factors:
        return np.ones((rows, 1))
    return reduce(
        lambda a, b: (a[:, :, None] * b[:, None, :]).reshape((rows, a.shape[1] * b.shape[1])),
        factors,
    )
