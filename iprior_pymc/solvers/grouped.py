"""The grouped solver: one factor crossed with low-rank terms, in time linear in the groups.

The Pearson kernel is ``[g == g'] / p_g - 1``. So with U the features of all the low-rank parts, and
``L_g`` group g's rows of the crossed ones over ``sqrt(p_g)``,

    A = blockdiag(L_g local L_g') + U shared U'

for two small cores, and Woodbury's identity gives

    R = E - (E U) N (E U)',    E = inv(blockdiag + iI),    N = inv(I + shared U'E U) shared.

The exchangeable kernel is ``d_g [g == g'] - v_g - v_g' + m``, with ``v = d p`` and ``m = p'v``. So
U then also holds the crossed features times v.
"""

from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import Inputs
from iprior_pymc.design.variables import Labels
from iprior_pymc.solvers import stacks
from iprior_pymc.solvers.base import Point, Resolvent, Solver, Terms
from iprior_pymc.solvers.grouping import Grouping, reduce_groups


class Grouped(Solver):
    """Each likelihood costs O(groups), after one pass over the rows."""

    def __init__(self, features: FeatureSet, grouping: Grouping, pooled: Pooled) -> None:
        design, self.features = features.design, features
        stack, outside = reduce_groups(features, grouping, pooled)
        self.factor, self.depth = grouping.factor, stack.shape[1]
        targets, stack = stack[..., -2:].reshape(-1, 2), stack[..., :-2]
        super().__init__(design, targets, outside, 8 * self.depth * stack.shape[2])
        self.name = f"grouped by {design.variables[self.factor].name}"
        self.operations = grouping.operations

        self.parts = [features[members] for members in grouping.parts]
        ends = np.cumsum([0, *(part.width for part in self.parts)])
        self.spans = [slice(*ends[at : at + 2]) for at in range(len(self.parts))]
        self.local = int(ends[grouping.crossed])
        members = [block.members for block in design.blocks]
        self.is_crossed = np.array([self.factor in each for each in members])
        rests = (tuple(k for k in each if k != self.factor) for each in members)
        self.part_of = [grouping.parts.index(rest) for rest in rests]

        variable = design.variables[self.factor]
        assert isinstance(variable, Labels)
        self.boost = np.pad(np.sqrt(variable.variances), (0, len(stack) - grouping.groups))
        # Features of unit length keep Woodbury's small system well scaled, whatever the units.
        self.lengths = np.linalg.norm(stack, axis=(0, 1))
        self.lengths[self.lengths == 0] = 1
        u = stack / self.lengths
        self.is_random, self.overall = variable.is_random, -1.0
        if self.is_random:
            means = variable.variances * variable.shares
            self.overall = variable.shares @ means
            self.row_means = np.pad(means, (0, len(stack) - grouping.groups))
            u = np.dstack([u, u[..., : self.local] * self.row_means[:, None, None]])
        self.u = stacks.arrange(u)
        self.lower = stacks.arrange(self.u[..., : self.local] * self.boost[:, None, None])
        self.lower_t = stacks.arrange(self.lower.mT)

    def cores(
        self, shape: np.ndarray, slope_of: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Stack each block's local and shared core, or their slopes in one variable's shape."""
        shared = np.zeros((len(self.part_of), len(self.lengths), len(self.lengths)))
        for core, at, block in zip(shared, self.part_of, self.design.blocks, strict=True):
            if slope_of in (None, *block.members):
                core[self.spans[at], self.spans[at]] = self.parts[at].full_core(shape, slope_of)
        shared *= np.outer(self.lengths, self.lengths)
        crossed = self.is_crossed[:, None, None]
        local = crossed * shared[:, : self.local, : self.local]
        shared = np.where(crossed, self.overall * shared, shared)
        if self.is_random:
            shared = np.pad(shared, ((0, 0), (0, self.local), (0, self.local)))
            shared[:, : self.local, -self.local :] = shared[:, -self.local :, : self.local] = -local
        return local, shared

    @cached_property
    def fixed_cores(self) -> tuple[np.ndarray, np.ndarray]:
        """`cores` for a design with no shape to estimate."""
        return self.cores(self.design.reference_shape)

    def block_diagonal(self, core: np.ndarray) -> np.ndarray:
        """Stack ``L_g core L_g'``."""
        return stacks.product(stacks.times(self.lower, core), self.lower_t)

    def stacked(self, vectors: np.ndarray) -> np.ndarray:
        """Split the rows of a matrix by group."""
        return stacks.arrange(vectors.reshape(len(self.u), self.depth, -1))

    @override
    def resolvent(self, point: Point) -> "_Woodbury":
        return _Woodbury(self, point)

    @override
    def evaluate(self, point: Point) -> Terms:
        r = self.resolvent(point)
        point, flat = self.solved(point, r.solve)
        solved = self.stacked(flat)

        # For each core, the matrices whose inner products with it are trace(R D) and x' D x.
        z = stacks.product(self.lower_t, solved)[..., 0]
        within = r.e - stacks.product(stacks.times(r.eu, r.n), r.eu.mT)
        local_trace = stacks.inner(self.lower, stacks.product(within.real, self.lower))
        projected = stacks.inner(self.u, solved)
        local = np.array([local_trace, z.T @ z]).reshape(2, -1)
        shared = np.array([r.k @ r.damping, projected * projected.T]).reshape(2, -1)

        def contract(cores: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            blocks = len(cores[0])
            return local @ cores[0].reshape(blocks, -1).T + shared @ cores[1].reshape(blocks, -1).T

        slopes = [
            contract(self.cores(point.shape, k)) @ point.coefficients for k in self.design.shaped
        ]
        traces, forms = np.column_stack([contract(r.cores), *slopes])
        return self._terms(point, flat, r.log_det, traces, forms)


class _Rows(NamedTuple):
    """h(x) as ``U @ shared``, plus `own` in the rows of x's group."""

    shared: np.ndarray
    own: np.ndarray
    groups: np.ndarray


class _Woodbury(Resolvent[_Rows]):
    def __init__(self, solver: Grouped, point: Point) -> None:
        self.solver, self.point = solver, point
        self._last: tuple[_Rows | None, np.ndarray] = None, np.empty(0)
        self.cores = solver.cores(point.shape) if solver.design.shaped else solver.fixed_cores
        local, shared = (cores.T @ point.coefficients for cores in self.cores)
        self.e, self.log_det = stacks.invert_shifted(solver.block_diagonal(local))
        self.eu = stacks.product(self.e, solver.u)
        self.k = stacks.inner(solver.u, self.eu)
        capacitance = np.eye(len(shared)) + shared @ self.k
        self.damping = np.linalg.inv(capacitance)
        self.n = self.damping @ shared
        self.log_det += 2 * np.linalg.slogdet(capacitance)[1]

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        stacked = self.solver.stacked(vectors)
        correction = stacks.times(self.eu, self.n @ stacks.inner(self.eu, stacked))
        return (stacks.product(self.e, stacked) - correction).reshape(vectors.shape)

    def rows(self, inputs: Inputs, blocks: np.ndarray | bool = True) -> _Rows:
        solver, groups = self.solver, inputs[self.solver.factor]
        lefts = np.hstack([part.left(inputs, self.point.shape) for part in solver.parts])
        crossed, plain = np.zeros((2, len(solver.lengths)))
        for c, at, is_crossed in zip(
            self.point.coefficients * blocks, solver.part_of, solver.is_crossed, strict=True
        ):
            (crossed if is_crossed else plain)[solver.spans[at]] += c
        lefts *= solver.lengths
        local = (lefts * crossed)[:, : solver.local]
        own = np.einsum("rij,rj->ri", solver.lower[groups], local * solver.boost[groups, None])
        shared = lefts * (plain + solver.overall * crossed)
        if solver.is_random:
            shared[:, : solver.local] -= solver.row_means[groups, None] * local
            shared = np.hstack([shared, -local])
        return _Rows(shared, own, groups)

    def function(self, weights: np.ndarray, rows: _Rows) -> np.ndarray:
        stacked = self.solver.stacked(weights)
        values = rows.shared @ stacks.inner(self.solver.u, stacked)
        for j in range(self.solver.depth):
            values += rows.own[:, j, None] * stacked[:, j][rows.groups]
        return values

    def _form(self, rows: _Rows) -> np.ndarray:
        """Give ``h'E h - (U'E h)' N (U'E h)``, regrouped so that no large terms cancel."""
        if rows is not self._last[0]:  # the variance and the gain are its two parts
            shared, own, groups = rows
            reach = np.einsum("ri,rij->rj", own, self.eu[groups])
            form = np.einsum("ri,rij,rj->r", own, self.e[groups], own)
            form += np.einsum("rj,rj->r", shared @ self.damping.T, shared @ self.k + 2 * reach)
            self._last = rows, form - np.einsum("rj,rj->r", reach @ self.n, reach)
        return self._last[1]

    def variance(self, rows: _Rows) -> np.ndarray:
        return -self._form(rows).imag

    def gain(self, inputs: Inputs, blocks: np.ndarray, rows: _Rows) -> np.ndarray:
        diagonals = self.solver.features.diagonals(inputs, self.point.shape, blocks)
        return self.point.coefficients[blocks] @ diagonals - self._form(rows).real

    @cached_property
    def _diagonals(self) -> list[np.ndarray]:
        return [self.solver.block_diagonal(core) for core in self.cores[0]]

    def _images(self, vectors: np.ndarray) -> list[np.ndarray]:
        u = self.solver.u
        projected = stacks.inner(u, vectors)
        return [
            stacks.product(diagonal, vectors) + stacks.times(u, core @ projected)
            for diagonal, core in zip(self._diagonals, self.cores[1], strict=True)
        ]

    def images(self, vector: np.ndarray) -> np.ndarray:
        return np.array([each.ravel() for each in self._images(self.solver.stacked(vector))])

    def traces(self) -> np.ndarray:
        u, shared, images = self.solver.u, self.cores[1], self._images(self.eu)

        def pairs(left: object, right: object) -> np.ndarray:
            rows = [np.reshape(each, (len(shared), -1)) for each in (left, right)]  # type: ignore[call-overload]
            return rows[0] @ rows[1].T

        damped = [stacks.product(diagonal, self.e) for diagonal in self._diagonals]
        mixed = [stacks.inner(self.eu, stacks.product(each, u)) for each in self._diagonals]
        total = pairs(self._diagonals, damped) + pairs(mixed, shared)
        total += pairs(shared, [stacks.inner(u, image) for image in images])
        total -= pairs([stacks.times(image, self.n) for image in images], images)
        return -(total + total.T).imag / 2
