"""A basis for one latent function of many groups, in which all work is linear in their number.

A factor's kernel is ``d_g [g == g'] - e_g - e_g' + s``, with ``e = d p`` and ``s = e' p``. Let F
hold the features of everything else, and the first few of them, which the factor is crossed with,
again times e. Each group has orthonormal vectors for its rows of the crossed features, and a few
shared vectors span what is left of F. With U and ``L_g`` the coordinates of F and of those rows,

    A = blockdiag(d_g L_g local L_g') + U shared U'.

Nothing in the groups' vectors is arbitrary, so saved weights mean the same on every machine.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np
from scipy import linalg, sparse

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.design.variables import Labels
from iprior_pymc.engines.latent.blocked import BlockedRows
from iprior_pymc.engines.latent.space import Axes, Operator, Space
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import Parameters
from iprior_pymc.solvers.basis import basis_size, require_size

_SMALL_BASIS = 32  # below this, dense products cost no more than the bookkeeping of groups
_SAVING = 4  # the least ratio of a dense basis's size to the numbers that a row holds here
_SPANNED = 1e-10  # a feature with less than this share left lies in the span of those before it


@dataclass(frozen=True)
class Split:
    """How the blocks of a design split around the factor that has the most levels.

    Attributes
    ----------
    parts : list of tuple of int
        The distinct products of other variables, those that are crossed with the factor first.
    crossed : int
        How many of them are.
    width : int
        A bound on the numbers that a row holds.
    """

    factor: int
    parts: list[tuple[int, ...]]
    crossed: int
    width: int

    @classmethod
    def of(cls, features: FeatureSet) -> "Split | None":
        """Plan the split; None if a dense basis would serve as well."""
        design = features.design
        levels = {k: len(v.values) for k, v in enumerate(design.variables) if isinstance(v, Labels)}
        if not levels or design.shaped:
            return None
        factor = max(levels, key=levels.__getitem__)
        members = [block.members for block in design.blocks]
        crossed = {tuple(k for k in each if k != factor): 0 for each in members if factor in each}
        parts = list(crossed | {each: 0 for each in members if factor not in each})
        local = sum(map(features.width, crossed))
        width = local + sum(map(features.width, parts))
        dense = max(basis_size(features), min(levels[factor] * local, design.cells))
        if dense < max(_SMALL_BASIS, _SAVING * width):
            return None
        return cls(factor, parts, len(crossed), width)


def _within_groups(
    features: np.ndarray, groups: np.ndarray, sums: sparse.csr_array, local: int
) -> tuple[np.ndarray, np.ndarray]:
    """Apply Gram-Schmidt to the first `local` columns in each group, leaving the rest in place.

    `sums` adds up weighted rows by group. The results are the vectors and the coordinates.
    """
    vectors = np.zeros((len(features), local))
    coordinates = np.zeros((sums.shape[0], local, features.shape[1]))
    least = _SPANNED**2 * (sums @ features[:, :local] ** 2)
    for j in range(local):
        squares = sums @ features[:, j] ** 2
        vectors[:, j] = (
            features[:, j] / np.where(squares > least[:, j], squares, np.inf)[groups] ** 0.5
        )
        for _ in range(2):  # once leaves rounding errors that are not orthogonal
            along = sums @ (vectors[:, j, None] * features[:, j:])
            features[:, j:] -= vectors[:, j, None] * along[groups]
            coordinates[:, j, j:] += along
    return vectors, coordinates


def _shared(
    rest: np.ndarray, lengths: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the orthonormal vectors nearest to these columns, and the columns' coordinates.

    If the columns are dependent so are the vectors, and some combinations of weights are idle.
    """
    if not rest.size:
        return rest, np.zeros((0, 0))
    rest = rest / lengths
    upper = np.linalg.qr(rest * np.sqrt(counts)[:, None], mode="r")
    _, values, axes = linalg.svd(upper, full_matrices=False)
    values, axes = values[values > _SPANNED], axes[values > _SPANNED]
    return rest @ (axes.T / values @ axes), (axes.T * values @ axes) * lengths


class GroupedSpace(Space):
    """A `Space` whose weights are each group's own, in order, and then the shared ones."""

    vectors: Any
    diagonal = False

    def __init__(
        self,
        features: FeatureSet,
        split: Split,
        parameters: Parameters,
        cell_of_unit: np.ndarray,
        unit: float = 1.0,
    ) -> None:
        design = self.design = features.design
        self.features, self.parameters, self._factor = features, parameters, split.factor
        labels, self._parts = design.variables[split.factor], [features[m] for m in split.parts]
        assert isinstance(labels, Labels)
        self._variances, self._means = labels.variances, labels.variances * labels.shares
        self._overall, groups = self._means @ labels.shares, design.cell_codes[split.factor]

        ends = np.cumsum([0, *(part.width for part in self._parts)])
        self._local, self._width = local, width = int(ends[split.crossed]), int(ends[-1])
        self._crossed, self._plain = np.zeros((2, len(design.blocks), width))
        for b, block in enumerate(design.blocks):
            at = split.parts.index(tuple(k for k in block.members if k != split.factor))
            marks = self._crossed if split.factor in block.members else self._plain
            marks[b, ends[at] : ends[at + 1]] = 1

        counts = np.bincount(design.cell_of_row, design.counts)
        rest = np.hstack([part.right(slice(0, design.cells)) for part in self._parts])
        lengths = np.sqrt(counts @ rest[:, local:] ** 2)
        sums = sparse.csr_array((counts, (groups, np.arange(design.cells))))
        own, coordinates = _within_groups(rest, groups, sums, local)
        shared, outside = _shared(rest[:, local:], np.where(lengths > 0, lengths, 1), counts)
        self._lower, self.own_size = coordinates[..., :local], len(coordinates) * local
        self.size, self.width = self.own_size + len(outside), width + local
        self._directions = np.zeros((self.size + 1, width + local + 1))  # the intercept's is last
        inside = np.concatenate([coordinates, self._means[:, None, None] * self._lower], axis=2)
        self._directions[: self.own_size, :-1] = inside.reshape(self.own_size, -1)
        self._directions[self.own_size : -1, local:width], self._directions[-1, -1] = outside, 1
        self.directions = np.ascontiguousarray(self._directions[:-1, :-1])

        picks = np.eye(self.size, len(outside), -self.own_size)
        self.vectors = BlockedRows(own, groups, shared, picks, len(coordinates))[cell_of_unit]
        self._units = self._features_at(take(design.inputs, cell_of_unit))
        self.locals, self.cores = self._block_parts()
        self.norms = self._frobenius() / np.sqrt(counts.sum()) / unit

    @property
    @override
    def name(self) -> str:
        return f"grouped by {self.design.variables[self._factor].name}"

    def _block_parts(self) -> tuple[np.ndarray, np.ndarray]:
        """Stack each block's matrices of the groups, and its shared core."""
        local, width, shape = self._local, self._width, self.design.reference_shape
        core = linalg.block_diag(*(part.full_core(shape) for part in self._parts))
        crossed = (self._crossed[:, None] * core)[:, :local, :local]
        cores = np.zeros((len(crossed), width + local, width + local))
        cores[:, :width, :width] = self._plain[:, None] * core
        cores[:, :local, :local] += self._overall * crossed
        cores[:, :local, width:] = cores[:, width:, :local] = -crossed
        own = self._lower @ crossed[:, None] @ self._lower.mT
        return self._variances[:, None, None] * own, cores

    def times(self, locals_: np.ndarray, core: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Multiply columns by the matrix that has these parts."""
        product = self.directions @ (core @ (self.directions.T @ weights))
        own = weights[: self.own_size].reshape(len(locals_), self._local, -1)
        product[: self.own_size] += np.einsum("gij,gjc->gic", locals_, own).reshape(
            self.own_size, -1
        )
        return product

    def _frobenius(self) -> np.ndarray:
        gram, squares = self.directions.T @ self.directions, []
        for own, core in zip(self.locals, self.cores, strict=True):
            mixed = self.directions.T @ self.times(own, 0 * core, self.directions)
            squares.append(np.vdot(own, own) + np.vdot(core, 2 * mixed + gram @ core @ gram))
        return np.sqrt(np.maximum(squares, 0))

    def _features_at(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        shape = self.design.reference_shape
        return np.hstack([part.left(inputs, shape) for part in self._parts]), inputs[self._factor]

    def _assemble(
        self, features: np.ndarray, groups: np.ndarray, coefficients: np.ndarray, intercept: float
    ) -> BlockedRows:
        local, width = self._local, self._width
        crossed = features[:, :local] * (coefficients @ self._crossed)[:local]
        shared = np.empty((len(features), width + local + 1), order="F")
        shared[:, :width] = features * (coefficients @ self._plain)
        shared[:, :local] += (self._overall - self._means)[groups, None] * crossed
        shared[:, width:-1], shared[:, -1] = -crossed, intercept
        own = np.einsum("rij,rj->ri", self._lower[groups], crossed) * self._variances[groups, None]
        return BlockedRows(own, groups, shared, self._directions, len(self._lower))

    def design_gradient(self, slope: BlockedRows) -> np.ndarray:
        """Turn a gradient in the parts of the units' rows into one in the coefficients."""
        (features, groups), local, width = self._units, self._local, self._width
        own = slope.own * self._variances[groups, None]
        crossed = np.einsum("rij,ri->rj", self._lower[groups], own) - slope.shared[:, width:-1]
        crossed += (self._overall - self._means)[groups, None] * slope.shared[:, :local]
        in_crossed = np.einsum("rj,rj->j", features[:, :local], crossed)
        in_plain = np.einsum("rj,rj->j", features, slope.shared[:, :width])
        return self._crossed[:, :local] @ in_crossed + self._plain @ in_plain

    def design_matrix(self, coefficients: np.ndarray, intercept: float) -> BlockedRows:
        """Give `rows` at the units."""
        return self._assemble(*self._units, coefficients, intercept)

    @override
    def rows(
        self, inputs: Inputs, coefficients: np.ndarray, shape: np.ndarray, intercept: float
    ) -> BlockedRows:
        return self._assemble(*self._features_at(inputs), coefficients, intercept)

    @override
    def values(
        self, inputs: Inputs, coefficients: np.ndarray, shapes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        known, values = self._features_at(inputs), np.zeros((len(inputs[0]), len(weights)))
        columns = np.vstack([weights[..., 0].T, np.zeros(len(weights))])
        for b in np.flatnonzero(coefficients.any(axis=0)):
            alone = np.arange(coefficients.shape[1]) == b
            values += self._assemble(*known, 1.0 * alone, 0.0) @ (columns * coefficients[:, b])
        return values[..., None]

    @override
    def images(self, logs: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        return [self.times(*each, weights) for each in zip(self.locals, self.cores, strict=True)]

    @cached_property
    def _blocks(self) -> np.ndarray:  # type: ignore[override]
        require_size(self.design, self.size, "Use another method.")
        return np.array(self.images(np.zeros(0), np.eye(self.size)))

    @override
    def blocks(self, logs: Array) -> Array:
        return self._blocks

    @override
    def arrays(self, logs: np.ndarray) -> dict[str, np.ndarray]:
        blocks = {"locals": self.locals, "directions": self.directions, "cores": self.cores}
        return blocks | {name: getattr(self.vectors, name) for name in ("own", "groups", "shared")}

    @override
    def at(self, logs: np.ndarray, signs: np.ndarray) -> "GroupedOperator":
        return GroupedOperator(self, logs, signs)

    @override
    def axes(self, operator: Operator, most: int) -> Axes:
        """Lead with the shared directions, and reflect the groups' own axes out of their way."""
        units = self.directions / np.maximum(np.linalg.norm(self.directions, axis=0), 1e-300)
        span = linalg.orth(units, rcond=_SPANNED**0.5)
        blocks = [span.T @ image for image in self.images(operator.logs, span)]
        leading = span @ Axes.ordering(np.array(blocks), operator.coefficients, most)
        order = linalg.qr(leading.T, mode="r", pivoting=True)[1]
        count = leading.shape[1]
        packed, triangle, _ = linalg.lapack.dgeqrt(count, leading[order])
        reflectors = np.empty_like(leading)
        reflectors[order] = np.tril(packed, -1) + np.eye(*packed.shape)
        return _Reflected(self, order, reflectors, np.triu(triangle), min(count, most))


class _Reflected(Axes):
    """The columns `order` of ``I - reflectors @ triangle @ reflectors.T``."""

    def __init__(
        self,
        space: GroupedSpace,
        order: np.ndarray,
        reflectors: np.ndarray,
        triangle: np.ndarray,
        count: int,
    ) -> None:
        self.space, self.count, self._order = space, count, order
        self._reflectors, self._scaled = reflectors, reflectors @ triangle
        placed = np.eye(*reflectors.shape)[np.argsort(order)]
        self._shared = placed - self._scaled @ (reflectors.T @ placed)
        self.leading = self._shared[:, :count]

    @override
    def arrays(self) -> dict[str, np.ndarray]:
        parts = {
            "order": self._order.astype(int),
            "reflectors": self._reflectors,
            "scaled": self._scaled,
        }
        return {"axes": np.zeros((0, 0)), **parts}

    @override
    def along(self, weights: np.ndarray) -> np.ndarray:
        return (weights - self._reflectors @ (self._scaled.T @ weights))[self._order]

    def _tail(self, shared: np.ndarray, own: np.ndarray) -> np.ndarray:
        own = np.append(own, np.zeros(len(self._order) - len(own)))
        return np.append(shared, own[self._order[len(shared) :]])[self.count :]

    @override
    def block_diagonals(self, logs: np.ndarray, slope_of: int | None = None) -> np.ndarray:
        space = self.space
        assert isinstance(space, GroupedSpace)
        pairs = zip(space.images(logs, self._shared), space.locals, strict=True)
        return np.array(
            [
                self._tail(np.vecdot(self._shared.T, image.T), np.einsum("gii->gi", own).ravel())
                for image, own in pairs
            ]
        )

    @override
    def information(self, precisions: np.ndarray) -> np.ndarray:
        vectors: Any = self.space.vectors
        own = vectors.sparse.power(2).T @ precisions
        return self._tail(precisions @ (vectors @ self._shared) ** 2, own)


class GroupedOperator(Operator):
    """A in its two parts. Its dense `matrix` is built only if asked for."""

    space: GroupedSpace

    @cached_property
    def _parts(self) -> tuple[np.ndarray, np.ndarray]:
        return self.space.locals.T.dot(self.coefficients).T, self.space.cores.T @ self.coefficients

    @override
    def times(self, weights: np.ndarray) -> np.ndarray:
        return self.space.times(*self._parts, weights)

    @override
    def design(self, intercept: float) -> BlockedRows:
        return self.space.design_matrix(self.coefficients, intercept)

    @override
    def pullback_product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        space = self.space
        own = (each[: space.own_size].reshape(space.locals.shape[1:3]) for each in (left, right))
        shared = (space.directions.T @ left) * (right.T @ space.directions)
        pairs = np.einsum("gi,gj->gij", *own).ravel()
        gradient = space.locals.reshape(len(self.coefficients), -1) @ pairs
        gradient += space.cores.reshape(len(self.coefficients), -1) @ shared.ravel()
        return self.pullback_coefficients(gradient)

    @override
    def pullback_mass(self, gaussian: Any) -> np.ndarray:
        return self.pullback_coefficients(self.space.design_gradient(gaussian.slope()))
