"""A latent design as a sum of fixed matrices, each times a term that depends on the parameters."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from iprior_pymc.design.terms import Design
from iprior_pymc.engines.latent.space import Space
from iprior_pymc.solvers.loadings import Loadings
from iprior_pymc.solvers.rows import flat

_ROUGHER, _ROUGHER_WEIGHT = 2.0, 0.01  # a fall in log lengthscale that a posterior may reach


def shapes_of_blocks(design: Design) -> list[tuple[int, ...]]:
    """Give the positions of the shapes in each of the I-prior's blocks."""
    blocks = (design.blocks[b] for b in np.flatnonzero(design.is_iprior))
    return [tuple(at for at, k in enumerate(design.shaped) if k in b.members) for b in blocks]


class LinearForm:
    """The terms of a `space`: the I-prior's coefficients, the triangles' entries, and 1.

    Attributes
    ----------
    factors, powers : ndarray
        As in `compiled.Map`.
    axes : ndarray
        Orthonormal axes for the I-prior's shared weights, along which the loadings are given. The
        directions that the blocks share most come first.
    """

    def __init__(
        self, space: Space, signs: np.ndarray, intercept: float, shape: np.ndarray
    ) -> None:
        self.space, self._intercept, parameters = space, intercept, space.parameters
        self._own, self._entries = np.flatnonzero(space.design.is_iprior), []
        powers = [np.pad(parameters.exponents[b][None], ((0, 2), (0, 0))) for b in self._own]
        for at, (bar, keys) in enumerate(zip(space.design.bars, parameters.bars, strict=True)):
            size = len(bar.names)
            for i, j in zip(
                *(np.tril_indices(size) if bar.pairs else np.diag_indices(size)), strict=True
            ):
                own, first = (
                    np.zeros((3, len(parameters.keys))),
                    keys.start + size + i * (i - 1) // 2,
                )
                own[0, keys.start + i] = 1
                own[1, first : first + j * bool(bar.pairs)] = own[
                    2, first + j : first + j + (j < i)
                ] = 1
                powers.append(own)
                self._entries.append((at, i, j))
        powers.append(np.zeros((3, len(parameters.keys))))
        self.powers = np.stack(powers, axis=1, dtype=float)
        # A kernel's unit moves to its term, so that what is left changes slowly with the shape.
        self._units = np.zeros((len(self._own), len(shape)))
        for t, shapes in enumerate(shapes_of_blocks(space.design)):
            for at in shapes:
                variable = space.design.smooth(space.design.shaped[at])
                self._units[t, at] = variable.kernel.shape.power * np.log(variable.radius)
        parameters.shape(self.powers[0, : len(self._own)])[:] += self._units
        self.factors = np.r_[
            parameters.block_factors(signs)[self._own], np.ones(len(self._entries) + 1)
        ]
        self.axes = np.eye(space.root.rank)
        if self.axes.size:
            shared, design = np.zeros_like(self.axes), space.design
            is_length = np.zeros(len(shape), bool)
            is_length[: len(design.shaped)] = [
                design.smooth(k).option != "hurst" for k in design.shaped
            ]
            # Directions that vanish at this shape are put in the order that a rougher one needs.
            for weight, shift in [(1, 0), (_ROUGHER_WEIGHT, _ROUGHER)][: 1 + is_length.any()]:
                for each in self._unturned(shape - shift * is_length):
                    block = space.root.matrix.T @ each.dense[space.columns.iprior, : len(self.axes)]
                    shared += weight * block @ block.T / (np.vdot(block, block) or 1.0)
            self.axes = np.ascontiguousarray(linalg.eigh(shared, driver="evd")[1][:, ::-1])
        ties = space.ties
        self.ties = ties and ties._replace(
            shares=ties.shares @ self.axes, damping=self.axes.T @ ties.damping @ self.axes
        )

    def _unturned(self, shape: np.ndarray, terms: Any = slice(None)) -> list[Loadings]:
        units = np.exp(self._units[terms] @ shape)
        sizes = np.eye(len(self.space.design.blocks))[self._own[terms]] / units[:, None]
        cores = self.space.cored(shape)
        return [self.space.loadings(each, self._no_bars(), 0.0, cores) for each in sizes]

    def _no_bars(self) -> list[np.ndarray]:
        return [np.zeros(2 * [len(bar.names)]) for bar in self.space.design.bars]

    def _turned(self, loadings: Loadings) -> Loadings:
        loadings.dense[:, : len(self.axes)] = loadings.dense[:, : len(self.axes)] @ self.axes
        return replace(loadings.with_dense(loadings.dense), ties=self.ties)

    def of_iprior(self, shape: np.ndarray, terms: Any = slice(None)) -> list[Loadings]:
        """Give the loadings of some of the I-prior's terms."""
        return [*map(self._turned, self._unturned(shape, terms))]

    def loadings(self, shape: np.ndarray) -> list[Loadings]:
        """Give each term's loadings."""
        design, found = self.space.design, self.of_iprior(shape)
        kinds, cores = np.array([block.kind for block in design.blocks]), self.space.cored(shape)
        for at, i, j in self._entries:
            triangles = self._no_bars()
            triangles[at][i, j] = 1
            found.append(self.space.loadings(1.0 * (kinds == "bar"), triangles, 0.0, cores))
        found.append(
            self.space.loadings(1.0 * (kinds == "flat"), self._no_bars(), self._intercept, cores)
        )
        return [replace(each.with_dense(each.dense), ties=self.ties) for each in found]

    def restored(self, weights: np.ndarray) -> np.ndarray:
        """Turn (..., weights, functions) from the `axes` to the space's own."""
        weights, at = weights.copy(), self.space.iprior
        weights[..., at, :] = np.moveaxis(
            np.tensordot(self.axes, weights[..., at, :], (1, -2)), 0, -2
        )
        return weights

    def turned(self, weights: np.ndarray) -> np.ndarray:
        """Invert `restored`, for one set of weights."""
        weights, at = weights.copy(), self.space.iprior
        weights[at] = self.axes.T @ weights[at]
        return weights

    def design(self, terms: Iterable[Loadings]) -> dict[str, np.ndarray]:
        """Give the fields of a `compiled.Map` that take the weights to the units."""
        units, ties = self.space.units, self.ties
        split = units.dense.shape[1] + units.slots.width
        dense, dense_columns, entries, spans = [], [], [], [(0, 0)]
        for own in terms:
            rows = own.dense
            if units.mix is not None:
                rows = units.mix @ np.pad(rows, ((0, units.mix.shape[1] - len(rows)), (0, 0)))
            dense_columns.append(np.flatnonzero(rows.any(axis=1)))
            dense.append(rows[dense_columns[-1]])
            levels, size, width = own.local.shape
            g, i, j = np.nonzero(own.local)
            found = [(split + g * size + i, g * width + j, own.local[g, i, j])]
            if own.bars:
                bars = sparse.block_diag(
                    [sparse.kron(sparse.eye_array(e.levels), e.matrix) for e in own.bars],
                    format="coo",
                )
                bars.eliminate_zeros()
                found.append(
                    (split - bars.shape[0] + bars.row, levels * width + bars.col, bars.data)
                )
            entries += found
            spans.append((len(dense[-1]), sum(len(each[0]) for each in found)))
        *places, values = map(np.concatenate, zip(*entries, strict=True))
        columns = [units.slots.columns + units.dense.shape[1], units.local.columns + split]
        return {
            "ties": flat(ties.shares) if ties else np.zeros((0, 0)),
            "damping": ties.damping if ties else np.zeros((0, 0)),
            "dense": np.vstack(dense),
            "dense_columns": np.concatenate(dense_columns, dtype=np.int32),
            "spans": np.cumsum(spans, axis=0),
            "entries": values,
            "entry_places": np.column_stack(places).astype(np.int32),
            "rows": units.dense,
            "slots": np.hstack([units.slots.values, units.local.values]),
            "slot_columns": np.hstack(columns, dtype=np.int32),
        }


class Batch(NamedTuple):
    """Groups of weights that are whitened alike, each with a matrix N and a pull p.

    Attributes
    ----------
    members : ndarray of shape (groups, size)
    sources : ndarray
        The positions of the loadings that N depends on.
    matrices : ndarray of shape (sources, groups, size, depth)
        Those whose sum is N'.
    pulls : ndarray of shape (groups, functions, depth)
    """

    members: np.ndarray
    sources: np.ndarray
    matrices: np.ndarray
    pulls: np.ndarray


def total(terms: Sequence[Loadings], values: np.ndarray | list[float]) -> Loadings:
    """Add up some terms' loadings, each times a value."""

    def combined(arrays: list[np.ndarray]) -> np.ndarray:
        return np.tensordot(values, arrays, 1)

    bars = [
        bar._replace(matrix=combined([e.bars[at].matrix for e in terms]))
        for at, bar in enumerate(terms[0].bars)
    ]
    whole = replace(terms[0], local=combined([e.local for e in terms]), bars=bars)
    return whole.with_dense(combined([e.dense for e in terms]))
