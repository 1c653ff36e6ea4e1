"""The dense and low-rank solver: one complex factorisation, in whichever basis is smaller."""

from copy import copy
from functools import cached_property
from typing import override

import numpy as np

from iprior_pymc.common.factorisations import low_rank_root
from iprior_pymc.common.symmetric import Symmetric
from iprior_pymc.design.variables import Smooth
from iprior_pymc.solvers.base import KERNEL_OPERATIONS, Point, Terms
from iprior_pymc.solvers.basis import Basis
from iprior_pymc.solvers.in_basis import BasisResolvent, BasisSolver
from iprior_pymc.solvers.shifted import Shifted
from iprior_pymc.solvers.spectral import Spectral

_MAX_PRODUCT_VALUES = 1e8


def dense_operations(size: int, blocks: int, shapes: int) -> float:
    """Count `Solver.operations`: an inverse, and passes over each block and each shape's kernel."""
    return size**2 * (size + 8.0 * blocks + KERNEL_OPERATIONS * shapes)


class Dense(BasisSolver):
    """Each likelihood costs O(size ** 3)."""

    def __init__(self, basis: Basis) -> None:
        design = basis.design
        super().__init__(basis)
        self._moving = design.shaped
        self.name = "dense" if basis.name == "dense" else f"low rank ({self.size:,})"
        analytic = [v.kernel.is_analytic for v in design.variables if isinstance(v, Smooth)]
        self.decays = basis.name == "dense" and self.size > 100 and set(analytic) == {True}
        self.operations = dense_operations(self.size, len(design.blocks), len(design.shaped))

    @cached_property
    def _fixed_blocks(self) -> np.ndarray:
        return np.array(self.basis.matrices(self.design.reference_shape))

    def blocks(self, shape: np.ndarray) -> np.ndarray:
        """Stack the blocks' matrices."""
        return np.array(self.basis.matrices(shape)) if self._moving else self._fixed_blocks

    @cached_property
    def products(self) -> np.ndarray | None:
        """Every product of two blocks, front-loaded for EM if they are fixed and fit in memory."""
        if self.design.shaped or (len(self.design.blocks) * self.size) ** 2 > _MAX_PRODUCT_VALUES:
            return None
        return self._fixed_blocks[:, None] @ self._fixed_blocks

    @cached_property
    def norms(self) -> np.ndarray:
        """Each block's Frobenius norm, at the design's reference shape."""
        return np.linalg.norm(self.blocks(self.design.reference_shape), axis=(1, 2))

    @override
    def factorise(self, point: Point) -> "_Factorised":
        return _Factorised(self, point)

    @override
    def evaluate(self, point: Point) -> Terms:
        resolvent = self.factorise(point)
        point, solved = self.solved(point, resolvent.solve)
        derivatives = list(resolvent.blocks)
        for k in self._moving:
            pairs = zip(point.coefficients, self.basis.matrices(point.shape, k), strict=True)
            derivatives.append(sum(c * slope for c, slope in pairs if slope is not None))
        x, y = solved.real.copy(), solved.imag.copy()
        traces = resolvent.real_traces(derivatives)
        forms = np.array([2j * (x @ each @ y) for each in derivatives])
        held = np.zeros(len(point.shape) - len(self._moving))
        return self._terms(
            point, solved, resolvent.log_det, np.r_[traces, held], np.r_[forms, held]
        )

    @override
    def frozen(self, shape: np.ndarray) -> Shifted:
        basis = self.basis
        if self.decays and (axes := numerical_range(self.blocks(shape))) is not None:
            basis = basis.rotated(axes)
        diagonal = basis.diagonalised(shape) if self.design.shaped else None
        if diagonal is not None:
            return Spectral(diagonal, shape)
        other = copy(self)
        other._moving, other._fixed_blocks = [], self.blocks(shape)
        return other


class _Factorised(BasisResolvent):
    """R by a factorisation, along `axes` that span A if those are few; elsewhere R is -i."""

    def __init__(self, solver: Dense, point: Point) -> None:
        super().__init__(solver.basis, point)
        self.solver, self.blocks = solver, solver.blocks(point.shape)
        a = np.tensordot(point.coefficients, self.blocks, 1)
        self.axes = numerical_range(self.blocks) if solver.decays else None
        shifted = (a if self.axes is None else self.axes.T @ a @ self.axes).astype(complex)
        shifted.flat[:: len(shifted) + 1] += 1j
        self.factor = Symmetric(shifted)
        self.log_det = 2 * self.factor.log_modulus

    def real_traces(self, matrices: list[np.ndarray]) -> np.ndarray:
        """Give ``trace(Re(R) D)`` for each symmetric D."""
        if self.axes is not None:
            matrices = [self.axes.T @ each @ self.axes for each in matrices]
        return self.factor.real_traces(matrices)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        if self.axes is None:
            return self.factor.solve(vectors)
        inside = self.axes.T @ vectors
        return self.axes @ (self.factor.solve(inside) + 1j * inside) - 1j * vectors

    def traces(self) -> np.ndarray:
        damping = -self._inverse.imag
        if self.solver.products is not None:
            return np.tensordot(self.solver.products, damping, 2)
        return np.tensordot(self.blocks, self.blocks @ damping, ([1, 2], [1, 2]))

    def images(self, vector: np.ndarray) -> np.ndarray:
        return self.blocks @ vector


def numerical_range(blocks: np.ndarray) -> np.ndarray | None:
    """Give orthonormal axes for all but the rounding error in the blocks, if they are few."""
    traces = np.trace(blocks, axis1=1, axis2=2)
    root = low_rank_root(np.tensordot(1 / np.where(traces > 0, traces, 1), blocks, 1))
    return np.linalg.qr(root)[0] if 0 < root.shape[1] < len(root) / 2 else None
