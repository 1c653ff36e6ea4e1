"""The sparse solver: crossed and nested factors, and sums of smooth terms, from cross-products.

With the rows reduced as in `cross_products`, ``A = blockdiag(lower C lower') + U C U'``, where U is
`top` over `rest` and C is diagonal. The largest factor is eliminated level by level, and the Schur
complement of all the other columns is dense:

    E = inv(blockdiag + iI),    N = inv(inv(C) + U'E U),    R = E - (E U) N (E U)'.

A point's row of A is ``Z C z`` for its own few columns z, so ``h' R h = z' (C - N) z``, where N now
covers the local columns too.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from iprior_pymc.common.factorisations import SymmetricFactors, quadratic_forms
from iprior_pymc.common.rows import chunks
from iprior_pymc.design.features import FeatureSet, Slots
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import Inputs
from iprior_pymc.solvers import stacks
from iprior_pymc.solvers.base import Moments, OwnWeight, Point, Resolvent, Solver, Terms
from iprior_pymc.solvers.columns import strips
from iprior_pymc.solvers.cross_products import (
    Known,
    Matrix,
    dense,
    level_pairs,
    reduce_rows,
    within_levels,
)
from iprior_pymc.solvers.elimination import Elimination

_LEAST_COEFFICIENT = 1e-100  # stands for a scale that is fixed at 0, so that C has an inverse


def _times(real: Matrix, vectors: np.ndarray) -> np.ndarray:
    """Multiply by a real matrix, without making a complex copy of it."""
    if vectors.dtype != complex:
        return real @ vectors
    return np.ascontiguousarray(real @ np.ascontiguousarray(vectors).view(float)).view(complex)


class Sparse(Solver):
    """Each likelihood costs O(levels + width ** 3), after one pass over the rows.

    Attributes
    ----------
    owners, signs : ndarray
        The block and the sign of each column: the local ones level by level, then the shared.
    """

    def __init__(
        self,
        features: FeatureSet,
        plan: Elimination,
        pooled: Pooled,
        known: Known | None = None,
        padded: bool = False,
    ) -> None:
        design, self.features, self.factor = features.design, features, plan.factor
        every = sorted(strips(features), key=lambda strip: not strip.by_level)
        self.local = [s for s in every if s.by_level and s.factor == plan.factor]
        self.shared = [s for s in every if not (s.by_level and s.factor == plan.factor)]
        reduced = reduce_rows(self.local, self.shared, pooled, {} if known is None else known)
        reduced = reduced.padded() if padded else reduced
        self.lower, self.top, self.rest, self.rest_products = reduced[:4]
        slots = sum(strip.each for strip in every if strip.by_level)
        super().__init__(design, *reduced[4:], 4 * (1 + slots) * (plan.dense + slots))
        self.operations, self.split = plan.operations, self.top.shape[0]
        self.name = f"low rank ({self.rest.shape[1]:,})"
        if plan.factor is not None:
            self.name = f"sparse, eliminating {design.variables[plan.factor].name}"

        own = [strip.block for strip in self.local for _ in range(strip.each)]
        widths = [strip.width for strip in self.shared]
        self.local_owners = np.array(own or [0])
        self.owners = np.concatenate(
            [
                np.tile(self.local_owners, len(self.lower)),
                np.repeat([s.block for s in self.shared], widths),
            ]
        )
        self.signs = np.r_[np.ones(self.split), np.repeat([s.sign for s in self.shared], widths)]
        self.starts = self.split + np.cumsum([0, *widths[:-1]])
        self.top_t = self.top.T if isinstance(self.top, np.ndarray) else self.top.T.tocsr()
        self.pairs = None if isinstance(self.top, np.ndarray) else level_pairs(self.top, len(own))
        self._last: _Schur | None = None
        self._kept: tuple[Inputs | None, dict[bytes, _Rows]] = None, {}

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply by Z'."""
        upper, shared = vectors[: self.split], _times(self.rest.T, vectors[self.split :])
        if not self.split:
            return shared
        return np.vstack([within_levels(self.lower.mT, upper), shared + _times(self.top_t, upper)])

    def combine(self, weights: np.ndarray) -> np.ndarray:
        """Multiply by Z."""
        own, shared = weights[: self.split], weights[self.split :]
        upper = within_levels(self.lower, own) + _times(self.top, shared)
        return np.vstack([upper, _times(self.rest, shared)])

    def across(self, stack: np.ndarray) -> np.ndarray:
        """Give ``top' blockdiag(stack) top``."""
        if self.pairs is None:
            return _times(self.top_t, within_levels(stack, self.top))
        return _times(self.pairs.T, stack.reshape(-1, 1)).reshape(self.top.shape[1], -1)

    def by_block(self, values: np.ndarray) -> np.ndarray:
        """Sum a real value of each column over each block, with the columns' signs."""
        return np.bincount(self.owners, self.signs * values, len(self.design.blocks))

    def rows(self, inputs: Inputs, blocks: np.ndarray | bool) -> "_Rows":
        """Give z from the marked `blocks`, keeping those of the last inputs for other points."""
        shown = np.ones(len(self.design.blocks), dtype=bool) & blocks
        kept = self._kept if self._kept[0] is inputs else (inputs, {})
        if shown.tobytes() not in kept[1]:
            kept[1][shown.tobytes()] = self._rows(inputs, shown)
        self._kept = kept
        return kept[1][shown.tobytes()]

    def _rows(self, inputs: Inputs, shown: np.ndarray) -> "_Rows":
        empty = np.empty((len(inputs[0]), 0))
        slots, values, columns = [Slots(empty.astype(int), empty, 0)], [empty], [np.arange(0)]
        if shown[self.local_owners].any() and self.local:
            own = np.hstack([strip.at(inputs) for strip in self.local])
            slots.append(self.local[0].placed(own * shown[self.local_owners], inputs))
        for strip, start in zip(self.shared, self.starts, strict=True):
            if shown[strip.block] and strip.by_level:
                placed = strip.placed(strip.at(inputs), inputs)
                slots.append(placed._replace(columns=start + placed.columns))
            elif shown[strip.block]:
                values.append(strip.at(inputs))
                columns.append(start + np.arange(strip.width))
        joined = Slots(
            np.hstack([s.columns for s in slots]),
            np.hstack([s.values for s in slots]),
            len(self.owners),
        )
        local = len(self.local_owners) * bool(self.local and shown[self.local_owners].any())
        return _Rows(joined, local, np.hstack(values), np.concatenate(columns), [])

    @cached_property
    def norms(self) -> np.ndarray:
        """Each block's Frobenius norm."""
        owners, signs, top = self.owners[self.split :], self.signs[self.split :], self.top
        squares = np.zeros(len(self.design.blocks))
        for b in range(len(squares)):
            own, lower = np.flatnonzero(owners == b), self.lower * (self.local_owners == b)
            products = self.rest_products[np.ix_(own, own)] + dense(self.top_t[own] @ top[:, own])
            mixed = within_levels(lower.mT, top[:, own])
            squares[b] = signs[own] @ products**2 @ signs[own] + ((lower.mT @ lower) ** 2).sum()
            squares[b] += 2 * (mixed * mixed).sum(axis=0) @ signs[own]
        return np.sqrt(np.abs(squares))

    @override
    def _chunks(self, inputs: Inputs, points: int = 1) -> list[slice]:
        # Only the last chunk's columns are kept, so many points share a large one.
        return list(chunks(len(inputs[0]), self._width // (20 if points > 2 else 1), least=1000))

    @override
    def moments_and_means(
        self,
        points: Sequence[Point],
        others: Sequence[Point],
        inputs: Inputs,
        blocks: np.ndarray | bool,
        terms: Sequence[np.ndarray],
    ) -> tuple[Moments, list[OwnWeight], np.ndarray]:
        effects = np.empty((len(self.owners), len(others)))
        with self.threads():
            for at, point in enumerate(others):
                weights = self._conditioned(point)[1][:, :1]
                effects[:, at] = self.resolvent(point).c * self.project(weights)[:, 0]
        parts = chunks(len(inputs[0]), self._width // 4, least=1000)
        return self._by_chunk(
            points,
            inputs,
            blocks,
            terms,
            parts,
            lambda chunk: self.rows(chunk, blocks).times(effects).T,
        )

    @override
    def resolvent(self, point: Point) -> "_Schur":
        # A search ends where it last evaluated, and asks there again for the intercept and for f.
        last = self._last
        if last is None or not np.array_equal(last.point.coefficients, point.coefficients):
            self._last = last = _Schur(self, point._replace(coefficients=point.coefficients.copy()))
        return last

    @override
    def evaluate(self, point: Point) -> Terms:
        r = self.resolvent(point)
        point, solved = self.solved(point, r.solve)
        forms = self.by_block((self.project(solved[:, None])[:, 0] ** 2).imag)
        return self._terms(point, solved, r.log_det, r.real_traces(), 1j * forms)


class _Rows(NamedTuple):
    """z for some points: `slots` of indicators, so many `local` ones first, and dense `values`."""

    slots: Slots
    local: int
    values: np.ndarray
    columns: np.ndarray
    diagonals: list[np.ndarray]  # `FeatureSet.diagonals`, once a gain has needed them

    def times(self, effects: np.ndarray) -> np.ndarray:
        """Multiply a matrix that has a row for every column of Z."""
        values = _times(self.values, effects[self.columns])
        return values + self.slots.times(effects) if self.slots.values.size else values


class _Schur(Resolvent[_Rows]):
    def __init__(self, solver: Sparse, point: Point) -> None:
        self.solver, self.point, split = solver, point, solver.split
        coefficients = np.where(point.coefficients == 0, _LEAST_COEFFICIENT, point.coefficients)
        self.c, self.local = (
            coefficients[solver.owners] * solver.signs,
            coefficients[solver.local_owners],
        )
        # Scaling by the coefficients' roots keeps the matrix symmetric and well balanced.
        self.roots, schur, self.log_det = (
            np.sqrt(np.abs(self.c[split:])),
            -1j * solver.rest_products,
            0.0,
        )
        if split:
            blocks = stacks.arrange((solver.lower * self.local) @ solver.lower.mT)
            self.e, self.log_det = stacks.invert_shifted(blocks)
            schur += solver.across(self.e)
        schur *= self.roots
        schur *= self.roots[:, None]
        schur.flat[:: len(schur) + 1] += np.sign(self.c[split:])
        self.factors = SymmetricFactors(schur)
        self.log_det += 2 * self.factors.log_size

    @cached_property
    def n(self) -> np.ndarray:
        inverse = self.factors.inverse()
        inverse *= self.roots
        inverse *= self.roots[:, None]
        return inverse

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        solver, split, roots = self.solver, self.solver.split, self.roots[:, None]
        reach = -1j * _times(solver.rest.T, vectors[split:])
        if split:
            reach += _times(solver.top_t, within_levels(self.e, vectors[:split]))
        shared = roots * self.factors.solve(roots * reach)
        below = -1j * (vectors[split:] - _times(solver.rest, shared))
        if not split:
            return below
        return np.vstack(
            [within_levels(self.e, vectors[:split] - _times(solver.top, shared)), below]
        )

    def _at_levels(self) -> np.ndarray:
        """Give the diagonal blocks of ``top N top'``."""
        solver, (levels, size, _) = self.solver, self.solver.lower.shape
        if solver.pairs is not None:
            return _times(solver.pairs, self.n.reshape(-1, 1)).reshape(levels, size, size)
        shape = levels, size, -1
        return _times(solver.top, self.n).reshape(shape) @ solver.top.reshape(shape).mT

    def real_traces(self) -> np.ndarray:
        """Give ``trace(Re(R) M_b)`` for each block."""
        solver, split = self.solver, self.solver.split
        shared = self.c[split:]
        traces = solver.by_block(
            np.r_[np.zeros(split), (1 - self.n.diagonal().real / shared) / shared]
        )
        if split:
            damped = self.e @ solver.lower
            own = (solver.lower * damped - damped * (self._at_levels() @ damped)).real.sum(
                axis=(0, 1)
            )
            traces += np.bincount(solver.local_owners, own, len(traces))
        return traces

    def rows(self, inputs: Inputs, blocks: np.ndarray | bool = True) -> _Rows:
        return self.solver.rows(inputs, blocks)

    def function(self, weights: np.ndarray, rows: _Rows) -> np.ndarray:
        return rows.times(self.c[:, None] * self.solver.project(weights))

    @cached_property
    def _local_n(self) -> tuple[np.ndarray, np.ndarray]:
        """N within each level's local columns, and from every column to the shared ones."""
        solver = self.solver
        scaled = solver.lower * self.local
        damped = scaled.mT @ self.e
        reach = within_levels(damped, solver.top)
        towards, shape = -(reach @ self.n), (*damped.shape[:2], -1)
        own = np.diag(self.local) - damped @ scaled
        own -= towards.reshape(shape) @ dense(reach).reshape(shape).mT
        return own, np.vstack([towards, self.n])

    def _form(self, rows: _Rows, part: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Give the real or imaginary `part` of ``z' N z``."""
        split, (at, slots, _), values = self.solver.split, rows.slots, rows.values
        columns = rows.columns - split
        form = quadratic_forms(values, part(self.n)[np.ix_(columns, columns)])
        if not slots.shape[1]:
            return form
        (own, shared), size = map(part, self._local_n), rows.local
        form += 2 * np.vecdot(values, rows.slots.times(shared[:, columns]))
        if size:
            form += np.einsum(
                "ri,rij,rj->r", slots[:, :size], own[at[:, 0] // size], slots[:, :size]
            )
        for j in range(
            size, slots.shape[1]
        ):  # each pair of slots once, and so twice off the diagonal
            between = shared[at[:, : j + 1], at[:, j, None] - split] * slots[:, : j + 1]
            form += slots[:, j] * (2 * between.sum(axis=1) - between[:, j])
        return form

    def variance(self, rows: _Rows) -> np.ndarray:
        return self._form(rows, np.imag)

    def gain(self, inputs: Inputs, blocks: np.ndarray, rows: _Rows) -> np.ndarray:
        if not rows.diagonals:
            rows.diagonals.append(self.solver.features.diagonals(inputs, self.point.shape, blocks))
        spanned = np.einsum("rj,rj,j->r", rows.values, rows.values, self.c[rows.columns])
        spanned += np.vecdot(rows.slots.values**2, self.c[rows.slots.columns])
        return (
            self.point.coefficients[blocks] @ rows.diagonals[0]
            - spanned
            + self._form(rows, np.real)
        )

    @cached_property
    def _membership(self) -> np.ndarray:
        solver = self.solver
        return np.eye(len(solver.design.blocks))[solver.owners] * solver.signs[:, None]

    def images(self, vector: np.ndarray) -> np.ndarray:
        return self.solver.combine(self._membership * self.solver.project(vector[:, None])).T

    def traces(self) -> np.ndarray:
        solver, members = self.solver, self._membership
        total = np.zeros((members.shape[1],) * 2)
        for some in chunks(len(members), 4 * len(members)):
            columns = solver.combine(np.eye(len(members), some.stop - some.start, -some.start))
            damped = solver.project(-self.solve(columns).imag)
            total += members.T @ (solver.project(columns) * damped) @ members[some]
        return total
