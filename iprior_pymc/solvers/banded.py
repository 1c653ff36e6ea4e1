"""The banded solver: Brownian motion (fBm with Hurst 0.5) in one dimension, in O(n).

Sort the cells, and let ``gaps`` be the distances between neighbours. Then ``M = F diag(gaps) F'``,
where column k of F is the whitened, centred indicator of the cells beyond gap k. Let B unwhiten and
take differences, so that ``B F = I``, and let e be the whitened constant, so that ``B e = 0``.
Away from e,

    R = B' inv(T) B,    with T = c diag(gaps) + i B B' tridiagonal.

The kernel is centred by counts and not by weights, so with weights ``tilt = F' e`` is not zero.
Eliminating e then adds one term, ``v v' / schur``.

T is the impedance matrix of a ladder, with ``c * gaps`` in series and ``i / weight`` across each
rung. Its pivots from the two ends give the impedances to each side of a cell, and so the variances.
"""

from functools import cached_property
from typing import NamedTuple, override

import numpy as np
from scipy.linalg import lapack

from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.solvers.base import Point, Terms
from iprior_pymc.solvers.shifted import Resolvent, Shifted

SWEEP_FROM = 30_000  # below this, loading Numba takes longer than a search by LAPACK's passes
# Scaling the two off-diagonals oppositely leaves the pivots alone and stops LAPACK swapping rows.
_SKEW = 2.0**30
_ROW_OPERATIONS = 60.0  # for each cell: elimination, with its derivative and a logarithm


class _Places(NamedTuple):
    """Inputs, by their gap and way across it: f is linear in a gap, and flat outside."""

    gap: np.ndarray
    way: np.ndarray
    is_shown: bool


def _beyond(values: np.ndarray) -> np.ndarray:
    """Sum the cells beyond each gap."""
    return np.cumsum(values[::-1], axis=0)[-2::-1]


class Banded(Shifted):
    """Each likelihood costs O(cells)."""

    name = "banded"

    def __init__(self, design: Design, pooled: Pooled) -> None:
        super().__init__(design, pooled.targets, pooled.outside, width=2)
        self.swept = self.size >= SWEEP_FROM
        self.operations = _ROW_OPERATIONS * self.size
        self.knots, shares = design.variables[0].values[:, 0], design.variables[0].shares
        self.gaps, self.root = np.diff(self.knots), pooled.root
        self.rungs = 1 / self.root**2
        total = self.root @ self.root
        self.constant = self.root / np.sqrt(total)
        self.shares_beyond = _beyond(shares)
        excess = self.constant**2 - shares
        self.is_tilted = bool(np.abs(excess / shares).max() > 1e-12)
        self.tilt = np.sqrt(total) * _beyond(excess) if self.is_tilted else np.zeros(self.size - 1)
        self.log_det_bb = np.log(total) + np.log(self.rungs).sum()

    def differences(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply by B."""
        return np.diff(vectors / self.root[:, None], axis=0)

    def differences_back(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply by B'."""
        result = np.zeros((self.size, vectors.shape[1]), dtype=vectors.dtype)
        result[1:] = vectors
        result[:-1] -= vectors
        result /= self.root[:, None]
        return result

    def unit_function(self, weights: np.ndarray) -> np.ndarray:
        """Multiply by M and unwhiten."""
        weighted = self.root[:, None] * weights
        slopes = _beyond(weighted) - self.shares_beyond[:, None] * weighted.sum(axis=0)
        steps = self.gaps[:, None] * slopes
        return np.cumulative_sum(steps, axis=0, include_initial=True) - self.shares_beyond @ steps

    @cached_property
    def norms(self) -> np.ndarray:
        """The block's Frobenius norm."""
        # Entry (k, l) of F'F, for k <= l, is before[k] * after[l] + tilt[k] * tilt[l].
        after = _beyond(self.root**2)
        before = np.cumsum(self.constant[:-1] ** 2)
        left, right = self.gaps * before**2, self.gaps * after**2
        square = 2 * np.cumsum(left) @ right - left @ right
        if self.is_tilted:
            leaning = self.gaps * self.tilt
            square += 2 * (2 * np.cumsum(leaning * before) - leaning * before) @ (leaning * after)
            square += (leaning @ self.tilt) ** 2
        return np.sqrt([square])

    @override
    def factorise(self, point: Point) -> "_Ladder":
        return _Ladder(self, point)

    @cached_property
    def _sweep_inputs(self) -> tuple[np.ndarray, np.ndarray, float, float]:
        """``B y``, ``B B' tilt``, and the parts of ``v' y`` and `schur` that T does not touch."""
        response, bent, corner = self.differences(self.targets[:, :1])[:, 0], np.empty(0), 1.0
        if self.is_tilted:
            bent = self.differences(self.differences_back(self.tilt[:, None]))[:, 0]
            corner += float(self.tilt @ bent)
        along = self.constant @ self.targets[:, 0] - self.tilt @ response
        return response, bent, float(along), corner

    def _evaluate_by_sweep(self, point: Point) -> Terms:
        from iprior_pymc.solvers.sweep import sweep

        response, bent, along, corner = self._sweep_inputs
        log_det, trace, forms, slopes = sweep(
            point.coefficients[0], self.gaps, self.rungs, response, bent
        )
        ones = self.root[0] / self.constant[0]
        schur = 1j * corner + forms[2]
        reach, intercept = along + 1j * forms[1], point.intercept
        if np.isnan(intercept):  # the constant has no part outside the cells
            intercept = (reach / schur).imag / (ones / schur).imag
        weight = (reach - intercept * ones) / schur
        rest = self.outside[:, 0]
        slope = slopes[0] + 2j * weight * slopes[1] - weight**2 * slopes[2]
        return Terms(
            log_det + 2 * (np.log(abs(schur)) - self.log_det_bb),
            rest @ rest - (forms[0] + weight**2 * schur).imag,
            np.array([2 * (trace + slopes[2] / schur).real, 0.0]),
            np.array([-slope.imag, 2 * ones * weight.imag]),
        )

    @override
    def intercept(self, point: Point) -> tuple[float, float]:
        if not self.swept:
            return super().intercept(point)
        # The quadratic form is a parabola in the intercept, and two sweeps cost less than a solve.
        step = float(np.abs(self.targets[:, 0]).max() / self.root.max()) or 1.0
        at_zero, beyond = (
            self.evaluate(point._replace(intercept=b)).quadratic_gradient[-1] for b in (0.0, step)
        )
        return step * at_zero / (at_zero - beyond), (beyond - at_zero) / (2 * step)

    @override
    def value(self, point: Point) -> tuple[float, float]:
        return self.evaluate(point)[:2]

    @override
    def evaluate(self, point: Point) -> Terms:
        if self.swept:
            return self._evaluate_by_sweep(point)
        ladder = self.factorise(point)
        if np.isnan(point.intercept):
            point = point._replace(intercept=ladder.intercept())
        solved, slopes = ladder.solve_with_slopes(self.residual(point))
        form = (self.gaps * slopes[:, 0]) @ slopes
        log_det = np.log(np.abs(ladder.forward)).sum() + np.log(abs(ladder.schur)) - self.log_det_bb
        return self._terms(point, solved[:, 0], 2 * log_det, np.array([ladder.trace]), form)


class _Ladder(Resolvent[_Places]):
    def __init__(self, solver: Banded, point: Point) -> None:
        self.solver, self.point = solver, point
        self._last = np.empty(0), np.empty(0)
        self.coefficient = coefficient = float(point.coefficients[0])
        self.diagonal = np.empty(len(solver.gaps), dtype=complex)
        self.diagonal.real = coefficient * solver.gaps
        self.diagonal.imag = solver.rungs[:-1] + solver.rungs[1:]
        self.off_diagonal = off = -1j * solver.rungs[1:-1]
        lower, self.forward, _, second, order, _ = lapack.zgttrf(
            off / _SKEW, self.diagonal, off * _SKEW
        )
        self._factors = lower * _SKEW, self.forward, off, second, order

        self.v, self.v_slopes, self.schur = solver.constant[:, None], solver.tilt[:, None], 1j
        if solver.is_tilted:
            pulled = self._solve_t(coefficient * solver.gaps[:, None] * self.v_slopes)
            back = solver.differences_back(pulled)
            self.schur += 1j * np.sum(back * solver.differences_back(self.v_slopes))
            self.v, self.v_slopes = self.v - back, self.v_slopes - pulled

    def _solve_t(self, vectors: np.ndarray) -> np.ndarray:
        return lapack.zgttrs(*self._factors, vectors)[0]

    @cached_property
    def backward(self) -> np.ndarray:
        off = self.off_diagonal[::-1]
        return lapack.zgttrf(off / _SKEW, self.diagonal[::-1], off * _SKEW)[1][::-1]

    @cached_property
    def trace(self) -> complex:
        """``trace(R M)``."""
        gaps, slopes = self.solver.gaps, self.v_slopes[:, 0]
        inner = (gaps / (self.forward + self.backward - self.diagonal)).sum()
        return inner + (gaps * slopes) @ slopes / self.schur

    def solve_with_slopes(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give ``R @ vectors`` and ``F' R @ vectors``."""
        slopes = self._solve_t(self.solver.differences(vectors))
        along = self.v[:, 0] @ vectors / self.schur
        solved = self.solver.differences_back(slopes)
        solved += self.v * along
        if self.solver.is_tilted:
            slopes += self.v_slopes * along
        return solved, slopes

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self.solve_with_slopes(vectors)[0]

    def intercept(self) -> float:
        """Give the generalised least squares intercept. As ``B e = 0``, it needs no solve."""
        response, ones = self.v[:, 0] @ self.solver.targets
        return (response * ones / self.schur).imag / (ones * ones / self.schur).imag

    @cached_property
    def _impedances(self) -> tuple[np.ndarray, np.ndarray]:
        """``R + iI`` at each cell and across each gap, unwhitened.

        It equals ``A - A R A``, so its imaginary part is the covariance of f over sigma ** 2.
        """
        rung, series = 1j * self.solver.rungs, self.diagonal.real
        admittance = 1 / rung
        admittance[1:] += 1 / (self.forward - rung[1:])
        right = self.backward - rung[:-1]
        admittance[:-1] += 1 / right
        own = 1 / admittance
        v = self.v[:, 0] / self.solver.root
        across = own[:-1] * (1 - series / right) + v[:-1] * v[1:] / self.schur
        return own + v * v / self.schur, across

    def rows(self, inputs: Inputs, blocks: np.ndarray | bool = True) -> _Places:
        knots, gaps, x = self.solver.knots, self.solver.gaps, inputs[0][:, 0]
        gap = np.clip(np.searchsorted(knots, x) - 1, 0, len(gaps) - 1)
        return _Places(gap, np.clip((x - knots[gap]) / gaps[gap], 0, 1), bool(np.all(blocks)))

    def function(self, weights: np.ndarray, rows: _Places) -> np.ndarray:
        if weights is not self._last[0]:  # each chunk of rows asks for the same again
            self._last = weights, self.coefficient * self.solver.unit_function(weights)
        f, way = self._last[1], rows.way[:, None]
        return (f[rows.gap] * (1 - way) + f[rows.gap + 1] * way) * rows.is_shown

    def _form(self, rows: _Places, own: np.ndarray, across: np.ndarray) -> np.ndarray:
        gap, way, _ = rows
        return (1 - way) * ((1 - way) * own[gap] + 2 * way * across[gap]) + way**2 * own[gap + 1]

    def variance(self, rows: _Places) -> np.ndarray:
        return self._form(rows, *(each.imag for each in self._impedances)) * rows.is_shown

    def gain(self, inputs: Inputs, blocks: np.ndarray, rows: _Places) -> np.ndarray:
        # The knots leave a Brownian bridge between them, and a free motion beyond.
        knots, x = self.solver.knots, inputs[0][:, 0]
        bridge = self.solver.gaps[rows.gap] * rows.way * (1 - rows.way)
        bridge += np.abs(x - np.clip(x, knots[0], knots[-1]))
        return self.coefficient * bridge + self._form(rows, *(z.real for z in self._impedances))

    def traces(self) -> np.ndarray:
        if self.coefficient == 0:
            return self.solver.norms[None] ** 2
        return np.array([[self.trace.real / self.coefficient]])

    def images(self, vector: np.ndarray) -> np.ndarray:
        return self.solver.root * self.solver.unit_function(vector[:, None]).T
