"""The likelihood at many points at once, for searches that ascend from many starts together.

On a small model Python's overhead is most of the cost of a likelihood, and NumPy's stacked linear
algebra shares it out. It squares A and interpolates kernels in their shape, so it only proposes
maxima: the solver has the last word.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from operator import add, mul

import numpy as np

from iprior_pymc.engines.marginal.likelihood import (
    INTERCEPT,
    SIGMA,
    Likelihood,
    log_density,
    noise_dof,
)
from iprior_pymc.parameters.definitions import bounded
from iprior_pymc.solvers.base import Point, Solver
from iprior_pymc.solvers.basis import CellBasis
from iprior_pymc.solvers.dense import Dense, dense_operations

_VALUES_AT_ONCE = 40_000  # so that a stack stays in the processor's cache
_MAX_SIZE = 150
_MAX_STRUCTURED_SIZE = 70  # beyond it, a solver that uses the blocks' structure does less work
_LEAST_OPERATIONS = 1e6  # charged for a lone likelihood, so that tiny ones are not unlimited
_MAX_AMPLITUDE = 1e6  # beyond it, squaring A loses the noise in rounding error
LENGTHSCALES = (-7.0, 6.0)  # the range that is tabulated, in logs and over the inputs' radius

type Stacks = tuple[np.ndarray, np.ndarray]


class OneByOne:
    """The solver's own terms, for each point in turn."""

    def __init__(self, solver: Solver, intercept: float) -> None:
        self.solver, self.intercept = solver, intercept
        self.operations = max(solver.operations, _LEAST_OPERATIONS)

    def __call__(self, coefficients: np.ndarray, shapes: np.ndarray) -> Stacks:
        """Give the terms as (points, 2), and their gradients as (points, 2, blocks + shapes)."""
        pairs = zip(coefficients, shapes, strict=True)
        terms = [self.solver.evaluate(Point(c, shape, self.intercept)) for c, shape in pairs]
        return np.array([t[:2] for t in terms]), np.array([t[2:] for t in terms])[..., :-1]


class Together:
    """The same from stacks of dense matrices.

    Each block is a fixed matrix, times the kernels whose shape is estimated, entry by entry.
    """

    def __init__(self, solver: Solver, intercept: float) -> None:
        design, self.size = solver.design, solver.size
        self.operations = dense_operations(self.size, len(design.blocks), len(design.shaped))
        origin = Point(np.zeros(len(design.blocks)), design.reference_shape, intercept)
        self.intercept, self.targets = intercept, solver.targets
        self.outside = solver.outside.T @ solver.outside
        if design.shaped:
            assert isinstance(solver, Dense) and isinstance(solver.basis, CellBasis)
            fixed = solver.basis.without_shapes()
        else:
            fixed = np.stack([*map(solver.resolvent(origin).images, np.eye(self.size))], axis=1)
        self.fixed = fixed.reshape(len(fixed), -1)
        self.splines = [_tabulate(solver, k) for k in design.shaped]
        self.families = defaultdict(list)
        for b, block in enumerate(design.blocks):
            held = tuple(at for at, k in enumerate(design.shaped) if k in block.members)
            self.families[held].append(b)

    @staticmethod
    def suits(solver: Solver) -> bool:
        """Say whether a solver's blocks can be stacked, and are small enough to gain by it."""
        if not isinstance(solver, Dense):
            return solver.size <= _MAX_STRUCTURED_SIZE and not solver.design.shaped
        on_cells = isinstance(solver.basis, CellBasis) and solver.basis.is_diagonal
        return solver.size <= _MAX_SIZE and (on_cells or not solver.design.shaped)

    def __call__(self, coefficients: np.ndarray, shapes: np.ndarray) -> Stacks:
        """Give what `OneByOne` gives."""
        step = max(_VALUES_AT_ONCE // self.size**2, 1)
        parts = [
            self._terms(coefficients[at : at + step], shapes[at : at + step])
            for at in range(0, len(shapes), step)
        ]
        terms, gradients = map(np.concatenate, zip(*parts, strict=True))
        return terms, gradients

    def _terms(self, coefficients: np.ndarray, shapes: np.ndarray) -> Stacks:
        count, size, blocks = len(shapes), self.size, len(self.fixed)
        kernels = [spline(at) for spline, at in zip(self.splines, shapes.T, strict=True)]
        slopes = [spline(at, 1) for spline, at in zip(self.splines, shapes.T, strict=True)]
        sums = {held: coefficients[:, b] @ self.fixed[b] for held, b in self.families.items()}
        parts = (reduce(mul, (kernels[k] for k in held), each) for held, each in sums.items())
        a = reduce(add, parts)
        too_large = ~(np.abs(a).max(axis=1) < _MAX_AMPLITUDE)
        a[too_large] = 0
        a = a.reshape(count, size, size)
        v = a @ a + np.eye(size)
        inverse = np.linalg.inv(v)
        both = inverse @ self.targets
        forms, mix = self.targets.T @ both + self.outside, np.ones((count, 2))
        mix[:, 1] = -(
            forms[:, 0, 1] / forms[:, 1, 1] if np.isnan(self.intercept) else self.intercept
        )
        solved, quadratic = np.matvec(both, mix), np.vecdot(mix, np.matvec(forms, mix))
        log_det = np.where(too_large, np.inf, np.linalg.slogdet(v)[1])

        halves = np.empty((count, 2, size, size))  # of each term's gradient in A
        np.matmul(a, inverse, out=halves[:, 0])
        np.multiply(a @ solved[:, :, None], -solved[:, None], out=halves[:, 1])
        in_a = halves.reshape(count, 2, -1)
        gradients = np.zeros((count, 2, blocks + len(kernels)))
        for held, b in self.families.items():
            weighted = reduce(mul, (kernels[k][:, None] for k in held), in_a)
            gradients[:, :, b] = weighted @ self.fixed[b].T
            for k in held:
                moved = reduce(mul, ((slopes if j == k else kernels)[j] for j in held), sums[held])
                gradients[:, :, blocks + k] += np.matvec(in_a, moved)
        return np.column_stack([log_det, quadratic]), 2 * gradients


def _tabulate(solver: Solver, k: int) -> Callable[..., np.ndarray]:
    """Interpolate a variable's kernel among the cells in its shape."""
    from scipy.interpolate import make_interp_spline

    variable, codes = solver.design.smooth(k), solver.design.cell_codes[k]
    shapes = variable.kernel.shape.grid(*LENGTHSCALES, np.log(variable.radius))
    grams = [variable.gram(shape)[np.ix_(codes, codes)].ravel() for shape in shapes]
    return make_interp_spline(shapes, grams, k=5)


class StackedLikelihood:
    """A `Likelihood` with no coordinate for the intercept, at each row of free coordinates.

    Attributes
    ----------
    spent : float
        The `Solver.operations` of all its evaluations.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.parameters = likelihood, likelihood.parameters
        solver, self.spent = likelihood.solver, 0.0
        self.transform = likelihood.transform(likelihood.parameters.signs)
        kind = Together if Together.suits(solver) else OneByOne
        self.terms = kind(solver, self.transform.shift[INTERCEPT])

    def __call__(self, free: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, ...]:
        """Give values, gradients, a guess at the information, and the noise, at each point.

        The noise is a pair: the log of sigma over the spread of y, and `noise_dof`.
        """
        likelihood, (matrix, shift, is_bounded, _) = self.likelihood, self.transform
        blocks, rows = factors.shape[1], likelihood.rows
        self.spent += len(free) * self.terms.operations
        moved = bounded(free, is_bounded)
        packed = moved @ matrix.T + shift
        coefficients = factors * np.exp(packed[:, :blocks])
        terms, gradients = self.terms(coefficients, packed[:, blocks:INTERCEPT])
        left = noise_dof(rows, coefficients, gradients[:, 0])
        gradients[:, :, :blocks] *= coefficients[:, None]

        log_det, quadratic = terms.T
        log_sigma = likelihood.log_sigma(packed.T, quadratic)
        psi = np.exp(-2 * log_sigma)
        slopes = 1 + is_bounded * (moved * (1 - moved) - 1)
        in_log_det, in_quadratic = np.moveaxis(gradients @ matrix[:INTERCEPT], 1, 0) * slopes
        gradient = np.outer(psi * quadratic - rows, matrix[SIGMA])
        gradient -= 0.5 * (in_log_det + psi[:, None] * in_quadratic)
        return (
            log_density(log_det, quadratic, log_sigma, rows) + likelihood.unit_shift,
            gradient,
            1 + np.abs(in_log_det) + 2 * rows * matrix[SIGMA] ** 2,
            np.column_stack([log_sigma - np.log(likelihood.unit), left]),
        )
