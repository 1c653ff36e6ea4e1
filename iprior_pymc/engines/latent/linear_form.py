"""A latent design as a sum of fixed matrices, each times a term that depends on the parameters."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from iprior_pymc.engines.latent.space import Space
from iprior_pymc.solvers.loadings import Loadings
from iprior_pymc.solvers.rows import flat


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
        self.factors = np.r_[
            parameters.block_factors(signs)[self._own], np.ones(len(self._entries) + 1)
        ]
        self.axes = np.eye(space.root.shape[1])
        if self.axes.size:
            blocks = [
                space.root.T @ e.dense[space.columns.iprior, : len(self.axes)]
                for e in self._of_iprior(shape)
            ]
            shared = sum(each @ each.T / (np.vdot(each, each) or 1.0) for each in blocks)
            self.axes = np.ascontiguousarray(linalg.eigh(shared, driver="evd")[1][:, ::-1])
        ties = space.ties
        self.ties = ties and ties._replace(
            shares=ties.shares @ self.axes, damping=self.axes.T @ ties.damping @ self.axes
        )

    def _with(
        self, coefficients: Any, triangles: Any, intercept: float, shape: np.ndarray
    ) -> Loadings:
        space = self.space
        triangles = triangles or [np.zeros(2 * [len(bar.names)]) for bar in space.design.bars]
        return space.loadings(
            1.0 * np.asarray(coefficients), triangles, intercept, space.cored(shape)
        )

    def _of_iprior(self, shape: np.ndarray) -> list[Loadings]:
        blocks = np.arange(len(self.space.design.blocks))
        return [self._with(blocks == b, None, 0.0, shape) for b in self._own]

    def _turned(self, loadings: Loadings) -> Loadings:
        loadings.dense[:, : len(self.axes)] = loadings.dense[:, : len(self.axes)] @ self.axes
        return replace(loadings, ties=self.ties)

    def loadings(self, shape: np.ndarray, only_iprior: bool = False) -> list[Loadings]:
        """Give each term's loadings."""
        design, found = self.space.design, [*map(self._turned, self._of_iprior(shape))]
        if only_iprior:
            return found
        kinds = np.array([block.kind for block in design.blocks])
        for at, i, j in self._entries:
            triangles = [np.zeros(2 * [len(bar.names)]) for bar in design.bars]
            triangles[at][i, j] = 1
            found.append(self._with(kinds == "bar", triangles, 0.0, shape))
        found.append(self._with(kinds == "flat", None, self._intercept, shape))
        return [replace(each, ties=self.ties) for each in found]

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

    def design(self, terms: list[Loadings]) -> dict[str, np.ndarray]:
        """Give the fields of a `compiled.Map` that take the weights to the units."""
        units, ties = self.space.units, self.ties
        if self.space.design.shaped:  # no fixed matrices serve, so the map leaves the design out
            terms, ties = (
                [replace(terms[0], local=0 * terms[0].local, dense=0 * terms[0].dense, bars=[])],
                None,
            )
        split = units.dense.shape[1] + units.slots.width
        dense, dense_places, entries = [], [], []
        for at, own in enumerate(terms):
            rows = own.dense if units.mix is None else units.mix[:, : len(own.dense)] @ own.dense
            used = np.flatnonzero(rows.any(axis=1))
            dense.append(rows[used])
            dense_places.append(np.column_stack([used, 0 * used + at]))
            levels, size, width = own.local.shape
            g, i, j = np.nonzero(own.local)
            entries.append((split + g * size + i, 0 * g + at, g * width + j, own.local[g, i, j]))
            if own.bars:
                bars = sparse.block_diag(
                    [sparse.kron(sparse.eye_array(n), m) for m, n in own.bars], format="coo"
                )
                bars.eliminate_zeros()
                where = (
                    split - bars.shape[0] + bars.row,
                    0 * bars.row + at,
                    levels * width + bars.col,
                )
                entries.append((*where, bars.data))
        *places, values = map(np.concatenate, zip(*entries, strict=True))
        columns = [units.slots.columns + units.dense.shape[1], units.local.columns + split]
        return {
            "ties": flat(ties.shares) if ties else np.zeros((0, 0)),
            "damping": ties.damping if ties else np.zeros((0, 0)),
            "dense": np.vstack(dense),
            "dense_places": np.vstack(dense_places, dtype=np.int32),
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
