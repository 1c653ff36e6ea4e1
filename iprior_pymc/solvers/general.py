"""The general solver for a regression: any terms, with any weights and errors.

The rows enter only through the cross-products of their columns, under the errors' precision. An
AR(1) precision is a weighted sum of squares of the rows and of their differences from the previous
ones. So the errors' parameters change the weights of fixed rows, and nothing else.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from functools import cached_property, lru_cache, partial
from itertools import combinations
from typing import Any, NamedTuple, override

import numpy as np

from iprior_pymc.common.rows import chunks
from iprior_pymc.common.threads import threads_for
from iprior_pymc.design.features import Slots
from iprior_pymc.design.terms import Inputs
from iprior_pymc.noise.correlation import Given, Markov
from iprior_pymc.noise.estimated import Noise
from iprior_pymc.noise.observations import Observations
from iprior_pymc.solvers.base import (
    Conditioned,
    Expectations,
    Point,
    Solver,
    Terms,
    Weights,
)
from iprior_pymc.solvers.columns import Columns
from iprior_pymc.solvers.factor import Factor
from iprior_pymc.solvers.loadings import Matrix, Slope
from iprior_pymc.solvers.operator import Operator
from iprior_pymc.solvers.reweighted import EXAMPLES, Reweighted
from iprior_pymc.solvers.rows import Coefficients, Products, Rows
from iprior_pymc.solvers.space import Space

_STEP = 1e-6  # for differences in the errors' parameters
_CANCELLED = 1e-6  # of a sum of squares; with less left, a difference has few digits
_LOOSER, _MOST_LOOSENED = 1e-3, 8  # a share of the errors' precision, and how often it is taken
_ROW_OPERATIONS = 500  # what one row's weight and precision cost, besides its cross-products
_KEPT = 4  # sets of cross-products, so that reports that go back and forth rebuild none


class Reduced(NamedTuple):
    """The rows under some `errors`: cross-products of the columns, and with the response and 1."""

    errors: Observations
    space: Space
    products: Products
    pulls: Coefficients
    squares: np.ndarray

    def times(self, share: float) -> "Reduced":
        """Multiply the errors' precision."""
        errors = self.errors.with_errors(share * self.errors.weights, self.errors.correlation)
        products = Products._make(share * each for each in self.products)
        pulls = Coefficients._make(share * each for each in self.pulls)
        return Reduced(errors, self.space, products, pulls, share * self.squares)


def _targets(errors: Observations, intercept: float = 0.0) -> np.ndarray:
    """Give the two right-hand sides: the centred response less `intercept`, and ones."""
    return np.column_stack([errors.centred - intercept, np.ones(errors.rows)])


def _pulls(
    cells: Rows, cell_of_row: np.ndarray, errors: Observations, values: np.ndarray
) -> tuple[Coefficients, np.ndarray]:
    """Give the weighted products of some `values` with the columns, and with themselves."""
    weighted = errors.precision_times(values)
    sums = np.column_stack([np.bincount(cell_of_row, each) for each in weighted.T])
    return cells.project(sums), values.T @ weighted


class General(Solver):
    """Each likelihood is linear in the levels of one factor, and cubic in the other columns.

    Parameters
    ----------
    columns : Columns
    observations : Observations
        With the errors as far as they are known.
    noise : Noise
        What is estimated of them.
    weighted_prior : bool
        Whether the I-prior's weights have the errors' precision.
    """

    _keeps_chunk, _holds_errors = True, False

    def __init__(
        self, columns: Columns, observations: Observations, noise: Noise, weighted_prior: bool
    ) -> None:
        self.columns, self.observations, self.noise = columns, observations, noise
        self.design, self.cells, self._space = columns.design, columns.at_cells(), None
        self._is_weighted = weighted_prior
        self._last: tuple[bytes, _Factorised] | None = None
        if not (weighted_prior or self._is_plain):
            counts = np.bincount(self.design.cell_of_row).astype(float)
            self._space = Space(columns, self.cells, self.cells.cross_products(counts), np.inf)
        self.space = space = self.reduced(np.zeros(len(noise.keys))).space
        self._space = None if weighted_prior and noise.keys else space
        plan, self.name = columns.plan, space.name
        super().__init__(columns.design, space.size, 4 * (plan.held(self.design) + plan.local + 4))
        self._width += len(self.design.blocks) * self.design.cells * plan.on_cells
        spare = len(space.root.matrix) - space.root.rank
        self.normals = space.size + 1 + spare + plan.is_paired * columns.width
        self.operations = plan.operations
        if noise.keys:  # each point then weighs the rows anew
            self.operations += len(self.cells) * plan.dense**2
            self.operations += len(self.design.counts) * _ROW_OPERATIONS
        self.flat, self.is_restricted = (
            space.flat.stop - space.flat.start,
            not self.design.is_iprior.all(),
        )

    @property
    def _is_plain(self) -> bool:
        errors = self.observations
        return errors.correlation is None and not self.noise.keys and (errors.weights == 1).all()

    @cached_property
    def _recent(self) -> Callable[[bytes], Reduced]:
        return lru_cache(_KEPT)(lambda key: self._reduce(np.frombuffer(key)))

    def __getstate__(self) -> dict[str, object]:
        return {name: each for name, each in vars(self).items() if name != "_recent"}

    def reduced(self, extra: np.ndarray) -> Reduced:
        """Give the rows at these values of the errors' parameters."""
        return self._recent(np.asarray(extra, dtype=float).tobytes())

    def _mixed(self, mixing: Slots) -> Rows:
        return self.cells.combined(
            Slots(self.design.cell_of_row[mixing.columns], mixing.values, self.design.cells)
        )

    @cached_property
    def _rows(self) -> Reweighted:
        """The cells, and then any differences between each row and the previous one."""
        rows, plan, examples = self.cells, self.columns.plan, []
        if self.noise.series:
            previous = self.noise.series.previous
            pairs = np.column_stack([np.arange(len(previous)), previous])
            rows = rows.joined(self._mixed(Slots(pairs, np.ones(pairs.shape) * [1, -1], 0)))
        if 0 < len(self.noise.keys) < EXAMPLES < plan.dense + plan.local:
            extras = np.random.default_rng(0).uniform(0.1, 0.9, (EXAMPLES, len(self.noise.keys)))
            if spread := self.noise.spread:  # whose far values would overflow
                extras /= max(1, np.abs(spread.columns).max() / 10)
            examples = [self._weights(self.noise.at(self.observations, each)) for each in extras]
        return Reweighted(rows, np.reshape(examples, (len(examples), len(rows))).T)

    def _weights(self, errors: Observations) -> np.ndarray:
        cells = self.design.cell_of_row
        if not isinstance(errors.correlation, Markov):
            return np.bincount(cells, errors.weights)
        pairs, values, _ = errors.whitener
        own, before = values.T
        total = np.bincount(cells, own * (own + before))
        total += np.bincount(cells[pairs[:, 1]], before * (own + before), len(total))
        return np.concatenate([total, -own * before])

    def _reduce(self, extra: np.ndarray) -> Reduced:
        errors, cells = self.noise.at(self.observations, extra), self.design.cell_of_row
        if isinstance(errors.correlation, Given):
            rows = Rows.of(errors.whiten(self.cells.toarray()[cells]))
            products = rows.cross_products(np.ones(len(rows)))
        else:
            products = self._rows.cross_products(self._weights(errors))
        targets = _targets(errors)
        pulls, squares = _pulls(self.cells, cells, errors, targets)
        space = self._space or Space(self.columns, self.cells, products, np.inf)
        return Reduced(errors, space, products, pulls, squares)

    @cached_property
    @override
    def norms(self) -> np.ndarray:
        scale = self.observations.scale
        return self.space.norms * (1.0 if self._is_weighted else scale.whitened_sd / scale.sd)

    @override
    def threads(self) -> AbstractContextManager[Any]:
        # A long pass over the rows gains less from threads than the short calls after it lose.
        return threads_for(self.columns.plan.operations)

    @override
    def prior_weight(self, weights: np.ndarray) -> float:
        return super().prior_weight(weights) if self._is_weighted else 1.0

    @override
    def holding_errors(self) -> "General":
        other = copy(self)
        other._holds_errors = True
        return other

    @override
    def factorise(self, point: Point) -> "_Factorised":
        # A search ends where it last evaluated, and asks there again for the intercept and for f.
        key, last = point.coefficients.tobytes() + point.shape.tobytes(), self._last
        if last is None or last[0] != key:
            self._last = last = key, _Factorised(self, point)
        return last[1]

    @override
    def intercept(self, point: Point) -> tuple[float, float]:
        cross, precision = self.factorise(point).forms[1]
        return cross / precision, precision

    def _mixes(self, point: Point) -> np.ndarray:
        """Give the mix of the response and the constant that is r, and any for REML's term."""
        if not np.isnan(point.intercept):
            return np.array([[1.0], [-point.intercept]])
        intercept, precision = self.intercept(point)
        return np.array([[1, 0], [-intercept, precision**-0.5]])[:, : 1 + self.is_restricted]

    @override
    @np.errstate(all="ignore")
    def value(self, point: Point) -> tuple[float, float]:
        try:
            given, mixes = self.factorise(point), self._mixes(point)
        except np.linalg.LinAlgError:
            return np.inf, np.inf
        (errors, space, *_, squares), r = given.reduced, mixes[:, 0]
        log_det = given.factor.log_det + space.flat_log_det - 2 * np.log(mixes[1, 1:]).sum()
        log_det += 2 * (self.observations.log_det_s - errors.log_det_s)
        quadratic = max(r @ given.forms @ r, 1e-30 * squares[0, 0])
        is_valid = given.is_resolved and np.isfinite(log_det + quadratic)
        return (log_det, quadratic) if is_valid else (np.inf, np.inf)

    @override
    def evaluate(self, point: Point) -> Terms:
        log_det, quadratic = self.value(point)
        gradients = np.zeros((2, len(point.coefficients) + len(point.shape) + 1))
        if not np.isfinite(log_det):
            return Terms(log_det, quadratic, *gradients)
        given, mixes = self.factorise(point), self._mixes(point)
        loadings, count = given.operator.loadings, gradients.shape[1] - 1 - len(self.noise.keys)

        def slope(mix: np.ndarray) -> Slope:
            scores = Coefficients(*(each @ mix for each in given.scores))
            return loadings.slope(scores, loadings.untied(given.weights @ mix))

        half = given.slope
        if mixes.shape[1] > 1:
            half = half.less(slope(mixes[:, 1:]))
        gradients[0, :count] = 2 * given.operator.pullback(half)
        gradients[1, :count] = -2 * given.operator.pullback(slope(mixes[:, :1]))
        gradients[1, -1] = -2 * given.forms[1] @ mixes[:, 0]
        if self.noise.keys and not self._holds_errors:
            gradients[:, count:-1] = self._in_errors(point, given, mixes, (log_det, quadratic))
        return Terms(log_det, quadratic, *gradients)

    def _in_errors(
        self, point: Point, given: "_Factorised", mixes: np.ndarray, terms: tuple[float, float]
    ) -> np.ndarray:
        """Differentiate both terms in the errors' parameters."""
        errors, count, cells = given.reduced.errors, len(self.noise.keys), self.design.cell_of_row
        steps = _STEP * np.eye(len(point.shape))[-count:]
        steps = np.where(point.shape > 0, -steps, steps)  # away from the limits of a correlation
        if self.noise.series:  # near which the terms bend sharply
            steps[0] *= min(1, 1000 * (1 - abs(point.shape[-count])))
        if self._is_weighted or isinstance(errors.correlation, Given):
            moved = np.array([self.value(point._replace(shape=point.shape + e)) for e in steps])
            return (moved - terms).T / steps.sum(axis=1)
        # At the posterior of f the terms are stationary in it, so it is held while the errors move.
        loadings, targets = given.operator.loadings, _targets(errors)
        residuals = (targets - (Matrix(self.cells, loadings) @ given.weights)[cells]) @ mixes
        if given.variances is None:  # a sampler asks for the gradient at two intercepts
            covariance = given.factor.covariance(loadings)
            given.variances = self._rows.forms(covariance, self._weights(errors))
        variances, gradients = given.variances, []
        if self.noise.series:
            extra, step = point.shape[-count:], steps[0, -count:]
            near = [self.noise.at(self.observations, extra + k * step) for k in (1, 2)]
            ends = np.empty((3, 2))
            for end, other in zip(ends, [errors, *near], strict=True):
                squares = (other.whiten(residuals) ** 2).sum(axis=0)
                log_det = self._weights(other) @ variances - 2 * other.log_det_s
                end[:] = log_det + squares[1:].sum(), squares[0]
            gradients.append(([-1.5, 2, -0.5] @ ends)[:, None] / step[0])
        if self.noise.spread:
            shares = residuals * errors.precision_times(residuals)
            in_logs = [
                self._leverages(errors, variances) - 1 + shares[:, 1:].sum(axis=1),
                shares[:, 0],
            ]
            gradients.append(-2 * np.array(in_logs) @ self.noise.spread.columns)
        return np.hstack(gradients)

    def _leverages(self, errors: Observations, variances: np.ndarray) -> np.ndarray:
        """Give the diagonal of the errors' precision times the covariance of f."""
        own = variances[self.design.cell_of_row]
        if errors.correlation is None:
            return errors.weights * own
        pairs, values, _ = errors.whitener
        lagged = (own[pairs].sum(axis=1) - variances[self.design.cells :]) / 2
        shares = values**2 * own[pairs] + (values.prod(axis=1) * lagged)[:, None]
        return np.bincount(pairs.ravel(), shares.ravel())

    @override
    def conditioned(self, point: Point) -> tuple["_Factorised", np.ndarray]:
        given = self.factorise(point)
        return given.at(point.intercept), given.weights @ [[1, 0], [-point.intercept, 1]]

    @override
    def left_out(self, point: Point, rows: slice, spread: float) -> tuple[np.ndarray, np.ndarray]:
        given, weights = self.conditioned(point)
        errors, loadings, cells = (
            given.reduced.errors,
            given.operator.loadings,
            self.design.cell_of_row,
        )
        targets = _targets(errors, point.intercept)
        left = targets - (Matrix(self.cells, loadings) @ weights)[cells]
        g, of_ones = errors.precision_times(left)[rows].T
        if isinstance(errors.correlation, Given):
            own = np.sum(errors.whiten(np.eye(errors.rows)) ** 2, axis=0)[rows]
            weighted = Rows.of(errors.precision_times(self.cells.toarray()[cells])[rows])
        else:
            precision = errors.precision.take(rows)
            own, weighted = precision.values[:, 0], self._mixed(precision)
        explained = given.factor.variances(Matrix(weighted, loadings)) + spread * of_ones**2
        return g, np.maximum(own - explained, 1e-15 * own)

    @override
    def expectations(self, point: Point, psi: float, rows: int) -> Expectations:
        given, mixes = self.factorise(point._replace(intercept=0.0)), self._mixes(point)
        (_, space, products, pulls, squares), blocks = given.reduced, len(point.coefficients)
        # An intercept that is integrated out adds a vector to the posterior's root.
        mixes = mixes * [1, psi**-0.5][: mixes.shape[1]]
        weights, units = given.weights @ mixes, np.where(self.design.is_iprior, psi, 1.0)

        def part(*own: int) -> tuple[Coefficients, float]:
            shown = units * np.isin(np.arange(blocks), own)
            loadings = Operator(space, shown, given.operator.shape).loadings
            mean, spread = loadings.times(weights), given.factor.covariance(loadings)
            return mean, np.trace(mean.dot(products.times(mean))) + products.inner(spread) / psi

        means, alone = zip(*map(part, range(blocks)), strict=True)
        quadratic = np.diag(alone)
        for a, b in combinations(range(blocks), 2):
            quadratic[a, b] = quadratic[b, a] = (part(a, b)[1] - alone[a] - alone[b]) / 2
        linear = np.array([np.trace(mean.dot(pulls) @ mixes) for mean in means])
        total, own = np.trace(mixes.T @ squares @ mixes), space.is_iprior
        dof = point.coefficients @ given.operator.pullback(given.slope)[:blocks]
        return Expectations(
            linear,
            quadratic,
            lambda c: total - 2 * c @ linear + c @ quadratic @ c,
            psi * (rows - dof) + psi**2 * np.sum(weights[own] ** 2),
        )

    @override
    def _prior_weights(self, point: Point, normals: np.ndarray) -> np.ndarray:
        return normals[: self.factorise(point).reduced.space.size + 1]

    @override
    def _chunks(self, inputs: Inputs, points: int = 1) -> list[slice]:
        # Each chunk repeats the factorisations, so many points share a larger one.
        return list(chunks(len(inputs[0]), self._width // (20 if points > 2 else 1), least=1000))

    @override
    def functions(
        self,
        points: Sequence[Point],
        weights: Weights,
        inputs: Inputs,
        blocks: np.ndarray | bool = True,
    ) -> np.ndarray:
        if self._space is None:
            return super().functions(points, weights, inputs, blocks)
        with self.threads():
            each = [weights(at, partial(self.factorise, point)) for at, point in enumerate(points)]
        owners = np.repeat(np.arange(len(points)), [own.shape[1] for own in each])
        coefficients = np.array([point.coefficients * blocks for point in points])[owners]
        shapes = np.array([point.shape for point in points])[owners]
        return self.space.values(inputs, coefficients, shapes, np.hstack(each)[:-1].T[..., None])[
            ..., 0
        ]


class _Factorised(Conditioned[Matrix]):
    """The posterior at one point, whatever the intercept.

    Attributes
    ----------
    weights : ndarray of shape (size, 2)
        Their mean given the centred response, and given a response of 1.
    forms : ndarray of shape (2, 2)
        The products of those two targets through ``inv(V)``.
    variances : ndarray or None
        Those of f as `Reweighted.forms` gives them, once a gradient in the errors has needed them.
    is_resolved : bool
        False for scales so large that rounding hides the prior. There is then no likelihood, and
        the posterior is that under larger errors, which reports on a fit without noise need.
    """

    variances: np.ndarray | None = None
    is_resolved = True
    _precise: tuple[Callable[[], Any], np.ndarray] | None = None

    @np.errstate(all="ignore")
    def __init__(self, solver: General, point: Point) -> None:
        self.point, shapes = point, len(point.shape) - len(solver.noise.keys)
        self.reduced = solver.reduced(point.shape[shapes:])
        space = self.reduced.space
        self.operator = Operator(space, point.coefficients.copy(), point.shape[:shapes].copy())
        self.factor = self._factor()
        errors, _, _, pulls, squares = self.reduced
        self.weights = self.factor.solve(pulls)
        self._fitted = self.operator.loadings.times(self.weights)
        self.forms = forms = squares - pulls.dot(self._fitted)
        sizes = forms.diagonal()
        alone = np.minimum(sizes, sizes - forms[0, 1] ** 2 / sizes[::-1])
        if not (alone > _CANCELLED * squares.diagonal()).all():
            # The penalised sum of squares takes a pass over the rows, but is never too small.
            cells, penalised = solver.design.cell_of_row, self.weights.copy()
            residuals = _targets(errors) - solver.cells.times(self._fitted)[cells]
            left, penalised[space.flat] = errors.whiten(residuals), 0
            self.forms = left.T @ left + penalised.T @ penalised
            self._precise = partial(_pulls, solver.cells, cells, errors, residuals), penalised

    def _factor(self) -> Factor:
        loadings, flat = self.operator.loadings, self.reduced.space.flat
        for _ in range(_MOST_LOOSENED):
            with suppress(np.linalg.LinAlgError):
                return Factor(loadings, self.reduced.products, flat)
            self.reduced, self.is_resolved = self.reduced.times(_LOOSER), False
        return Factor(loadings, self.reduced.products, flat)

    def at(self, intercept: float) -> "_Factorised":
        """Set the intercept, which only the scores of new weights depend on."""
        self.point = self.point._replace(intercept=intercept)
        return self

    @cached_property
    def slope(self) -> Slope:
        """That of half the log-determinant. A sampler asks for it at two intercepts."""
        return self.factor.slope()

    @cached_property
    def scores(self) -> Coefficients:
        """The columns times ``inv(V)`` times each target."""
        pulls, fitted = self.reduced.pulls, self._fitted
        if self._precise:  # the weights' own rounding error would swamp those of precise data
            pulls = self._precise[0]()[0]
            fitted = self.operator.loadings.times(self.factor.solve(pulls, self._precise[1]))
        return Coefficients(*map(np.subtract, pulls, self.reduced.products.times(fitted)))

    @override
    def rows(self, inputs: Inputs, blocks: np.ndarray | bool = True) -> Matrix:
        operator = self.operator
        return operator.space.rows(inputs, operator.coefficients * blocks, operator.shape, 0.0)

    @override
    def function(self, weights: np.ndarray, rows: Matrix) -> np.ndarray:
        return rows @ weights

    @override
    def deviations(self, normals: np.ndarray) -> np.ndarray:
        return self.factor.deviations(normals[-self.factor.normals :])

    @override
    def moments(
        self,
        weights: np.ndarray,
        inputs: Inputs,
        blocks: np.ndarray | bool,
        terms: Sequence[np.ndarray],
    ) -> list[tuple[np.ndarray, ...]]:
        rows = self.rows(inputs, blocks)
        mean, of_ones = (rows @ weights).T
        found: list[tuple[np.ndarray, ...]] = [(mean, self.factor.variances(rows), of_ones)]
        for own in terms:
            scores = Coefficients(*(each @ [[1], [-self.point.intercept]] for each in self.scores))
            gain, information, score = self.operator.own_weight(self.factor, scores, inputs, own)
            found.append((gain, information, score[:, 0]))
        return found
