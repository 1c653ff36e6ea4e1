"""The posterior of a regression function: a normal at each value of the parameters."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple, override

import numpy as np
from scipy import linalg
from scipy.special import logsumexp

from iprior_pymc.common.progress import progress
from iprior_pymc.common.rows import chunks, distinct
from iprior_pymc.design import new_groups
from iprior_pymc.design.neighbours import Neighbours
from iprior_pymc.design.overlap import bar_blocks
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.design.unshrunk import coded
from iprior_pymc.engines import mixtures
from iprior_pymc.engines.function import FunctionPosterior, Part, as_joint
from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.uncertainty import Uncertainty
from iprior_pymc.inference.laplace import SIDE_WEIGHT
from iprior_pymc.inference.thinning import representative
from iprior_pymc.solvers.augmentation import Augmentation
from iprior_pymc.solvers.base import Conditioned, Moments, OwnWeight, Solver

_ROOT_COLUMNS = 1000  # with more, a random root stands in for the exact one, to 2% in an sd
_LARGE_SIZE = 5000  # a solver from this size takes a quarter of those columns, for 4% in an sd
_AUGMENTED_COLUMNS = 200
_AUGMENTED_POINTS, _AUGMENTED_SIZE = 25, 100
_DRAWS = 2000
_FEW_GROUPS = 200  # with more, Student's t is normal
_NEGLIGIBLE = 1e-4  # a bar's sd, over the largest
# With so many rows that the mode is this near the estimate, one stands for both, to 1% in an sd.
_CLOSE_SCALES, _CLOSE_SIGMAS = 0.05, 1e-5
_REPEATS_SEEN = 2000  # rows, among which repeats show whether sorting them all would pay


class Conditional:
    """f given each row of some natural `values`."""

    def __init__(self, problem: Problem, values: np.ndarray) -> None:
        self.problem, self.solver = problem, problem.solver
        self.points = [problem.point(each) for each in values]
        self.extra = values[:, problem.parameters.extra]
        self.intercepts, self.sigmas = values[:, INTERCEPT, None], values[:, SIGMA, None]

    def is_augmented(self, part: Part) -> bool:
        """Say whether this part has a smooth term to augment."""
        return bool(self._augmented(part))

    def moments(self, inputs: Inputs, part: Part) -> tuple[Moments, list[Augmentation]]:
        """Give the thesis's moments, with the intercept and sigma applied, and what to add."""
        terms = self._augmented(part)
        masks = [each.shared_blocks for each in terms]
        found, own = self._solver(inputs).moments(self.points, inputs, part.blocks, masks)
        return self._finished(found, zip(terms, own, strict=True), inputs, part)

    def moments_and_means(
        self, others: "Conditional", inputs: Inputs, part: Part
    ) -> tuple[Moments, list[Augmentation], np.ndarray]:
        """Give `moments`, and the thesis's mean alone at some `others`."""
        terms = self._augmented(part)
        masks = [each.shared_blocks for each in terms]
        found, own, means = self._solver(inputs).moments_and_means(
            self.points, others.points, inputs, part.blocks, masks
        )
        means += others.intercepts * part.intercept
        return *self._finished(found, zip(terms, own, strict=True), inputs, part), means

    def _solver(self, inputs: Inputs) -> Solver:
        return self.problem.solver_for(len(inputs[0]), self.sigmas.min(initial=np.inf))

    def _augmented(self, part: Part) -> list[Neighbours]:
        terms = self.problem.neighbours if part.augment else []
        return [each for each in terms if (each.blocks & part.blocks).any()]

    def _finished(
        self,
        found: Moments,
        own: Iterable[tuple[Neighbours, OwnWeight]],
        inputs: Inputs,
        part: Part,
    ) -> tuple[Moments, list[Augmentation]]:
        observations = self.problem.observations
        found.mean[:] += self.intercepts * part.intercept
        found.variance[:] *= self.sigmas**2
        sizes = self.sigmas, self.solver.prior_weight(observations.weights), observations.rows
        return found, [Augmentation.of(t, t.locate(inputs), each, *sizes) for t, each in own]

    def deviations(
        self, inputs: Inputs, blocks: np.ndarray | bool, normals: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """Turn each point's `normals` into draws of f less its mean."""

        def weights(at: int, factorise: Callable[[], Conditioned]) -> np.ndarray:
            return self.sigmas[at] * factorise().deviations(normals())

        return self.solver.functions(self.points, weights, inputs, blocks).T

    @cached_property
    def _weights(self) -> list[np.ndarray]:
        """Each point's mean of the weights, then its columns of a root that pools the points."""
        solver, rng, count = self.solver, np.random.default_rng(0), len(self.points)
        columns = -(-_ROOT_COLUMNS // (1 if solver.size < _LARGE_SIZE else 4) // count)
        weights = []
        with solver.threads():
            for point, sigma in zip(self.points, self.sigmas, strict=True):
                if count == 1:
                    normals = mixtures.root_normals(solver.normals, solver.flat, columns, rng)
                else:
                    normals = self.normals(columns, rng) / np.sqrt(columns * count)
                given, mean = solver.conditioned(point)
                weights.append(np.hstack([mean[:, :1], sigma * given.deviations(normals)]))
        return weights

    def means_and_root(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """Give each point's mean, and a root of f's covariance averaged over the points."""
        found = self.solver.functions(
            self.points, lambda at, _: self._weights[at], inputs, part.blocks
        )
        found = found.T.reshape(len(self.points), self._weights[0].shape[1], len(found))
        return found[:, 0] + self.intercepts * part.intercept, np.concatenate(found[:, 1:])

    def normals(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draw those of `deviations`."""
        return rng.standard_normal((self.solver.normals, draws))


class Normals(NamedTuple):
    """The components of a mixture at some `rows`, as (components, rows)."""

    rows: np.ndarray
    means: np.ndarray
    variances: np.ndarray


class RegressionFunction(FunctionPosterior):
    """A mixture of normals for the intercept plus f, with `sigmas` the errors' sd in each.

    `extra` holds the errors' own parameters in each.
    """

    sigmas: np.ndarray
    extra: np.ndarray
    _centre: Conditional

    @override
    def typical(self, inputs: Inputs, part: Part) -> np.ndarray:
        return self._centre.moments(inputs, part._replace(augment=False))[0].mean.T[..., None]

    @abstractmethod
    def _components(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """Give the components' means and variances at rows whose levels were all seen."""

    def _dofs(self, inputs: Inputs, variances: np.ndarray) -> np.ndarray | float | None:
        """Give the degrees of freedom of these variances at single rows."""
        return self.dof

    def _once_for_each(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, ...]:
        """Give `_components`, working only on the distinct rows if the first rows repeat often."""
        columns = [column for each in inputs for column in each.reshape(len(each), -1).T]
        rows = len(inputs[0])
        if (
            rows < _REPEATS_SEEN
            or 2 * len(distinct(c[:_REPEATS_SEEN] for c in columns)[0]) > _REPEATS_SEEN
        ):
            return self._components(inputs, part)
        examples, codes = distinct(columns)
        return tuple(each[:, codes] for each in self._components(take(inputs, examples), part))

    def _mixtures(self, inputs: Inputs, part: Part, noise: np.ndarray) -> Iterator[Normals]:
        """Walk through rows whose errors have variance `noise`, in all or each, times sigma**2."""
        # A batch repeats each factorisation, which if costly matters more than staying in cache.
        least = 2 if self._centre.solver.is_costly else 40
        width = max(len(self.sigmas) * (1 + len(self.design.terms)) // 8, least)
        with progress("Predicting", noise.shape[-1]) as advance:
            for batch in new_groups.batches(self.design, inputs, width):
                means, variances = batch.mixed(*self._once_for_each(batch.inputs, part))
                variances += self.sigmas**2 * noise[..., batch.rows]
                for some in chunks(len(batch.rows), 40 * len(means)):
                    yield Normals(batch.rows[some], means[:, some], variances[:, some])
                    advance(some.stop - some.start)

    @override
    def summary(
        self, inputs: Inputs, part: Part, prob: float, noise: np.ndarray | None = None
    ) -> np.ndarray:
        noise = np.zeros(len(inputs[0])) if noise is None else noise
        summary = np.empty((4, noise.shape[-1]))
        for rows, means, variances in self._mixtures(inputs, part, noise):
            dof = self._dofs(take(inputs, rows), variances[0])
            summary[:, rows] = mixtures.summarise(means, variances, prob, dof)
        return summary[..., None]

    def log_density(
        self, inputs: Inputs, part: Part, noise: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        """Give each row's log-density at `y`."""
        scores = np.empty(len(y))
        for rows, means, variances in self._mixtures(inputs, part, noise):
            densities = mixtures.log_density(y[rows] - means, variances, self.dof)
            scores[rows] = logsumexp(densities, axis=0)
        return scores - np.log(len(self.sigmas))


class OverDraws(RegressionFunction):
    """The mixture over `typical` draws of the parameters, from among all the `draws`."""

    def __init__(self, problem: Problem, draws: np.ndarray, typical: np.ndarray) -> None:
        self.problem, self.design, self._draws = problem, problem.design, draws
        self._given = Conditional(problem, typical)
        self._centre = Conditional(problem, typical[[len(typical) // 2]])
        self.sigmas, self.extra = self._given.sigmas, self._given.extra
        self._typical = typical

    @cached_property
    def _for_augmentation(self) -> Conditional:
        # In a large model the new weights are most of a report's cost, and little of its variance.
        if self.problem.solver.size <= _AUGMENTED_SIZE:
            return self._given
        chosen = representative(self._typical, _AUGMENTED_POINTS)
        return Conditional(self.problem, self._typical[chosen])

    @override
    def _components(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, np.ndarray]:
        found, added = self._given.moments(inputs, part)
        means = found.mean + sum(each.mean for each in added)
        return means, found.variance + sum(each.variance for each in added)

    @override
    def sample(
        self, inputs: Inputs, part: Part, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        chosen = rng.choice(self._draws, draws, replace=draws > len(self._draws))
        given = Conditional(self.problem, chosen)
        found, added = given.moments(inputs, part)
        drawn = found.mean + given.deviations(inputs, part.blocks, lambda: given.normals(1, rng))
        drawn += sum(e.mean + e.deviations(draws, int(rng.integers(2**63))) for e in added)
        return drawn.T[..., None]

    @override
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        given, count = self._given, len(self.sigmas)
        means, within = given.means_and_root(inputs, part)
        few = self._for_augmentation.moments(inputs, part)[1] if given.is_augmented(part) else []
        added = [term.at(np.arange(count) % len(term.mean)) for term in few]
        means += sum(term.mean for term in added)
        extra = sum((term.deviations(count) for term in added), np.zeros_like(means))
        mean = means.mean(axis=0)
        roots = [(means - mean) / count**0.5, within, extra / count**0.5]
        return np.vstack([mean, *roots]).T[..., None]

    @override
    def draws(self, joint: np.ndarray) -> np.ndarray:
        count = len(self.sigmas)
        mean, between, within, extra = np.split(joint, [1, 1 + count, -count], axis=1)
        each = within.shape[1] // count
        centres = mean + count**0.5 * between.repeat(each, axis=1)
        deviations = count**0.5 * (each**0.5 * within + extra.repeat(each, axis=1))
        return np.hstack([centres + deviations, centres - deviations])

    def positions(self, points: np.ndarray) -> np.ndarray:
        """Give one of `draws` at each of these typical `points`, taking a point's own in turn."""
        count, order = len(self.sigmas), np.argsort(points, kind="stable")
        each = self._given._weights[0].shape[1] - 1
        turns = np.empty_like(points)
        turns[order] = np.arange(len(points)) - np.searchsorted(points[order], points[order])
        return points * each + turns % each + turns // each % 2 * count * each


class AroundEstimate(RegressionFunction):
    """The mean at a point `estimate`, with its mean square error under the `uncertainty`."""

    def __init__(self, estimate: np.ndarray, uncertainty: Uncertainty) -> None:
        problem = uncertainty.problem
        self.design, self.dof = problem.design, uncertainty.dof
        mode, sides = estimate, np.empty((0, len(estimate)))
        if self.design.is_iprior.any():  # otherwise the errors are the classical ones
            mode, sides = uncertainty.mode, uncertainty.sides(only_uncertain_scales=True)
        is_close = np.isclose(mode, estimate, _CLOSE_SCALES, 0)
        is_close[SIGMA] = np.isclose(mode[SIGMA], estimate[SIGMA], _CLOSE_SIGMAS, 0)
        is_close[INTERCEPT] = True
        centres = np.array([estimate] if is_close.all() else [mode, estimate])
        self._mode, self._sides = Conditional(problem, centres[:1]), Conditional(problem, sides)
        self._mode_and_estimate = Conditional(problem, centres)
        self._sides_and_estimate = Conditional(problem, np.vstack([sides, estimate]))
        self.extra, self._centre = self._mode.extra, self._mode
        self.sigmas, self._has_intercept = self._mode.sigmas, uncertainty.has_intercept

    @cached_property
    def _intercept_sd(self) -> float:
        if not self._has_intercept:
            return 0.0
        return self.sigmas.item() / np.sqrt(self._mode.solver.intercept(self._mode.points[0])[1])

    def _errors(
        self, inputs: Inputs, part: Part
    ) -> tuple[np.ndarray, np.ndarray, Moments, list[Augmentation]]:
        """Give the mean, a root of the error that the parameters add, and what the mode gives."""
        if self._mode.is_augmented(part):  # the estimate's mean then needs its other moments too
            both, added, moved = self._mode_and_estimate.moments_and_means(
                self._sides, inputs, part
            )
            mean = both.mean[-1:] + sum(each.mean[-1:] for each in added)
            found, added = Moments(*(each[:1] for each in both)), [each.at(0) for each in added]
        else:
            found, added, means = self._mode.moments_and_means(
                self._sides_and_estimate, inputs, part
            )
            moved, mean = means[:-1], means[-1:]
        errors = np.empty((2 + len(moved), len(inputs[0])))
        errors[0] = found.mean + sum(each.mean for each in added) - mean
        errors[1] = self._intercept_sd * (part.intercept - found.of_ones)
        errors[2:] = np.sqrt(SIDE_WEIGHT) * (moved - found.mean)
        return mean, errors, found, added

    @override
    def _components(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, np.ndarray]:
        mean, errors, found, added = self._errors(inputs, part)
        variance = found.variance + np.einsum("ij,ij->j", errors, errors)
        return mean, variance + sum(each.variance for each in added)

    @override
    def sample(
        self, inputs: Inputs, part: Part, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        (mean, errors, _, added), mode = self._errors(inputs, part), self._mode
        scales = mixtures.t_scales(self.dof, draws, rng)[:, None]
        drawn = rng.standard_normal((draws, len(errors))) @ errors
        for some in chunks(draws, mode.solver.size // 4):
            normals = partial(mode.normals, some.stop - some.start, rng)
            drawn[some] += mode.deviations(inputs, part.blocks, normals)
        drawn += sum(each.deviations(draws, int(rng.integers(2**63))) for each in added)
        return (mean + scales * drawn).T[..., None]

    @override
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        (mean, errors, _, added), mode = self._errors(inputs, part), self._mode
        within = mode.means_and_root(inputs, part)[1]
        extra = np.zeros((_AUGMENTED_COLUMNS * bool(mode.problem.neighbours), len(inputs[0])))
        for each in added:
            extra += each.deviations(len(extra)) / np.sqrt(len(extra))
        return np.vstack([mean, errors, within, extra]).T[..., None]

    @override
    def draws(self, joint: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(0)
        return joint[:, :1] + mixtures.deviations(joint[:, 1:], self.dof, _DRAWS, rng)

    @cached_property
    def _bars(self) -> dict[int, tuple[float, np.ndarray]]:
        """For each factor of few groups, its variance's degrees of freedom and a root of C.

        C is the posterior covariance of its standardised effects. The information about the log of
        their variance is half the squared norm of ``I - C``, shared among a group's effects.
        """
        design, found = self.design, {}
        for k in {bar.factor for bar in design.bars}:
            if (groups := len(design.variables[k].values)) > _FEW_GROUPS:
                continue
            # Rows at which the effects' columns are independent tell a group's effects apart.
            parts = {part for bar in design.bars if bar.factor == k for part in bar.parts}
            columns = np.hstack(
                [coded(design.variables, part, design.inputs) for part in sorted(parts)]
            )
            rows = linalg.qr(columns.T, mode="r", pivoting=True)[1][: columns.shape[1]]
            inputs = list(take(design.inputs, np.tile(rows, groups + 1)))
            inputs[k] = np.arange(-1, groups).repeat(len(rows))  # a new group has the prior
            part = Part(bar_blocks(design, k), False, False)
            roots = self.joint(tuple(inputs), part)[:, 1:, 0].reshape(groups + 1, len(rows), -1)
            axes, sds, _ = np.linalg.svd(roots[0], full_matrices=False)
            if (kept := sds > _NEGLIGIBLE * max(sds[0], self.sigmas.item())).any():
                root = ((axes[:, kept] / sds[kept]).T @ roots[1:]).reshape(-1, roots.shape[2])
                found[k] = ((np.eye(len(root)) - root @ root.T) ** 2).sum() / kept.sum(), root
        return found

    def _split(self, total: np.ndarray, parts: list[np.ndarray]) -> list[tuple[float, np.ndarray]]:
        strata = [(dof, each) for (dof, _), each in zip(self._bars.values(), parts, strict=True)]
        return [*strata, (self.dof or np.inf, total - sum(parts))]

    @override
    def strata(self, root: np.ndarray) -> list[tuple[float, np.ndarray]]:
        # The slope of a variance in the log of a bar's is its squared covariance with the effects.
        parts = [((own @ root) ** 2).sum(axis=1) for _, own in self._bars.values()]
        return self._split((root**2).sum(axis=1), parts)

    @override
    def _dofs(self, inputs: Inputs, variances: np.ndarray) -> np.ndarray | float | None:
        if not any((inputs[bar.factor] < 0).any() for bar in self.design.bars):
            return self.dof
        parts = [np.zeros(len(variances)) for _ in self._bars]
        for k, own in zip(self._bars, parts, strict=True):
            if (new := inputs[k] < 0).any():
                seen = (
                    each.clip(0) if j != k and each.ndim == 1 else each
                    for j, each in enumerate(take(inputs, new))
                )
                own[new] = self._components(
                    tuple(seen), Part(bar_blocks(self.design, k), False, False)
                )[1][0]
            own *= 1 + 1 / len(
                self.design.variables[k].values
            )  # with the error of the groups' mean
        return mixtures.satterthwaite(self._split(variances, parts))


class OneDraw(RegressionFunction):
    """One function, drawn from the posterior at some natural `values`, with new effects in bars."""

    def __init__(self, problem: Problem, values: np.ndarray, rng: np.random.Generator) -> None:
        self.design, self._centre = problem.design, Conditional(problem, values[None])
        self.sigmas, self.extra = self._centre.sigmas, self._centre.extra
        given, weights = problem.solver.conditioned(self._centre.points[0])
        self._weights = weights[:, :1] + self.sigmas * given.deviations(
            self._centre.normals(1, rng)
        )
        if self.design.bars:
            problem.solver.space.redraw_bars(self._weights, self.sigmas.item(), rng)  # type: ignore[attr-defined]

    @override
    def typical(self, inputs: Inputs, part: Part) -> np.ndarray:
        given = self._centre
        f = given.solver.functions(given.points, lambda *_: self._weights, inputs, part.blocks)
        return (f + given.intercepts * part.intercept)[..., None]

    @override
    def _components(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, np.ndarray]:
        means = self.typical(inputs, part)[..., 0].T
        return means, np.full(means.shape, (1e-9 * self.sigmas.item()) ** 2)

    @override
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        return as_joint(self.typical(inputs, part).repeat(2, axis=1))
