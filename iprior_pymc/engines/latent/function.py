"""The posterior of the latent functions, in the form that each method leaves it."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import override

import numpy as np
import xarray as xr

from iprior_pymc.common.progress import progress
from iprior_pymc.design import new_groups
from iprior_pymc.design.terms import Inputs
from iprior_pymc.engines import mixtures
from iprior_pymc.engines.function import FunctionPosterior, Part
from iprior_pymc.engines.latent import approximation, pointwise
from iprior_pymc.engines.latent.augmented import NewWeights
from iprior_pymc.engines.latent.blocked import Matrix
from iprior_pymc.engines.latent.gaussian import Gaussian
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.sites import AnySites, averaged_probabilities
from iprior_pymc.engines.latent.space import times
from iprior_pymc.inference.thinning import PREDICTION_DRAWS
from iprior_pymc.solvers.augmentation import Augmentation

DRAWS = 1000

type Functions = Callable[[Inputs], np.ndarray]
"""Draws of the latent functions: from inputs to (rows, draws, functions)."""


def _side_by_side(weights: np.ndarray) -> np.ndarray:
    """Turn (draws, size, functions) into one matrix of `size` rows."""
    draws, size, functions = weights.shape
    return np.ascontiguousarray(weights.swapaxes(0, 1)).reshape(size, draws * functions)


def _apply(rows: Matrix, weights: np.ndarray) -> np.ndarray:
    """Multiply draws of shape (draws, size, functions), to give (rows, draws, functions)."""
    return (rows @ _side_by_side(weights)).reshape(len(rows), *weights.shape[::2])


class LatentFunction(FunctionPosterior):
    """A posterior of the latent functions.

    Attributes
    ----------
    new_weights : callable
        Gives the `NewWeights`, which only a model with smooth terms ever asks for.
    """

    def __init__(self, problem: Problem, new_weights: Callable[[], NewWeights] | None) -> None:
        self.problem, self.space, self.link = problem, problem.space, problem.link
        self.design, self.new_weights = problem.space.design, new_weights

    @property
    def usual_draws(self) -> int:
        """The draws for effects and plots: few, if each needs a kernel matrix of its own."""
        return DRAWS

    @property
    def spread(self) -> "LatentFunction":
        """The posterior that intervals and draws come from."""
        return self

    @abstractmethod
    def functions(self, draws: int, part: Part, rng: np.random.Generator | None) -> Functions:
        """Draw functions at random or, without `rng`, at most so many fixed ones."""

    @abstractmethod
    def extra_draws(self, draws: int) -> np.ndarray:
        """Give the family's parameters that go with the fixed `functions`, as (keys, draws)."""

    @abstractmethod
    def joint_extra(self) -> np.ndarray:
        """Give the logs of the family's parameters, in the columns of `joint`."""

    def batches(self, inputs: Inputs, draws: int) -> Iterator[new_groups.Batch]:
        """Walk through rows, in batches of which so many `draws` fit in memory."""
        design, classes = self.design, self.link.functions + 1
        # With an estimated shape each batch rebuilds the kernel for every draw, so they are large.
        width = classes * max(draws, 4 * classes) // (4 if design.shaped else 1)
        width = max(width, self.space.width * len(design.blocks))
        with progress("Predicting", len(inputs[0])) as advance:
            for batch in new_groups.batches(design, inputs, width):
                yield batch
                advance(len(batch.rows))

    def _augmentation(self, inputs: Inputs, part: Part) -> list[Augmentation]:
        is_smooth = any((each.blocks & part.blocks).any() for each in self.space.neighbours)
        if not (part.augment and is_smooth and self.new_weights):
            return []
        return self.new_weights()(inputs, part)

    def _augmented(
        self, functions: Functions, part: Part, rng: np.random.Generator | None
    ) -> Functions:
        """Add the new rows' own weights. Fixed draws give all rows the same random numbers."""

        def evaluate(inputs: Inputs) -> np.ndarray:
            latent = functions(inputs)
            for at, each in enumerate(self._augmentation(inputs, part)):
                if rng is None:
                    normals = _antithetic(
                        np.random.default_rng(at).standard_normal, *latent.shape[1:]
                    )
                    latent += each.mean.T[:, None] + np.sqrt(each.variance).T[:, None] * normals
                else:
                    for j in range(latent.shape[2]):
                        own = each._replace(
                            mean=each.mean[j],
                            gap_variance=each.gap_variance[j],
                            end_variance=each.end_variance[j],
                        )
                        latent[..., j] += (own.mean + own.deviations(latent.shape[1], rng)).T
            return latent

        return evaluate


def _mean_and_root(drawn: np.ndarray) -> np.ndarray:
    """Turn draws along the second axis into their mean and a root of their covariance."""
    mean = drawn.mean(axis=1, keepdims=True)
    return np.hstack([mean, (drawn - mean) / np.sqrt(drawn.shape[1])])


def _antithetic(draw: Callable[..., np.ndarray], count: int, width: int) -> np.ndarray:
    half = draw(((count + 1) // 2, width))
    return np.concatenate([half, -half])[:count]


class Sampled(LatentFunction):
    """Draws from NUTS, ADVI or the prior."""

    def __init__(
        self,
        problem: Problem,
        found: xr.Dataset,
        new_weights: Callable[[], NewWeights] | None = None,
    ) -> None:
        super().__init__(problem, new_weights)
        self.values, self.intercepts, self.weights = problem.from_dataset(found)
        self.logs, self.signs = problem.parameters.split(self.values)
        self.extra = self.values[:, problem.parameters.extra].T

    def evenly(self, draws: int) -> np.ndarray:
        """Give the positions of at most so many evenly spaced draws."""
        total, count = len(self.logs), min(draws, len(self.logs))
        return np.arange(count) * total // count

    @property
    @override
    def usual_draws(self) -> int:
        return PREDICTION_DRAWS if self.design.shaped else DRAWS

    @override
    def functions(self, draws: int, part: Part, rng: np.random.Generator | None) -> Functions:
        total = len(self.logs)
        chosen = rng.choice(total, draws, replace=draws > total) if rng else self.evenly(draws)
        logs, parameters = self.logs[chosen], self.problem.parameters
        coefficients = parameters.coefficients(logs, self.signs[chosen]) * part.blocks
        intercepts, weights = self.intercepts[chosen] * part.intercept, self.weights[chosen]

        def evaluate(inputs: Inputs) -> np.ndarray:
            return intercepts + self.space.values(
                inputs, coefficients, parameters.shape(logs), weights
            )

        return self._augmented(evaluate, part, rng)

    @override
    def summary(self, inputs: Inputs, part: Part, prob: float) -> np.ndarray:
        functions, contrasts = self.functions(self.usual_draws, part, None), self.link.contrasts
        summary = np.empty((4, len(inputs[0]), len(contrasts)))
        for batch in self.batches(inputs, self.usual_draws):
            means = functions(batch.inputs) @ contrasts.T
            summary[:, batch.rows] = means.mean(axis=1), *spread_of(means, prob)
        return summary

    @override
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        drawn = self.functions(self.usual_draws, part, None)(inputs) @ self.link.contrasts.T
        return _mean_and_root(drawn)

    @override
    def extra_draws(self, draws: int) -> np.ndarray:
        return self.extra[:, self.evenly(draws)]

    @override
    def joint_extra(self) -> np.ndarray:
        return _mean_and_root(np.log(self.extra_draws(self.usual_draws)))

    def at_units(self, draws: np.ndarray) -> np.ndarray:
        """Give the latent values of these draws, offset included, as (draws, units, functions)."""
        space, logs, signs = self.space, self.logs[draws], self.signs[draws]
        weights = self.weights[draws]
        if space.design.shaped:
            matrices = (space.at(*each).matrix for each in zip(logs, signs, strict=True))
            inside = np.stack([*map(times, matrices, weights)], axis=1)
        else:
            inside, stacked = np.zeros((space.size, *weights.shape[::2])), _side_by_side(weights)
            coefficients = space.parameters.coefficients(logs, signs)
            for image, each in zip(space.images(logs[0], stacked), coefficients.T, strict=True):
                inside += image.reshape(inside.shape) * each[:, None]
        latent = _apply(space.vectors, inside.swapaxes(0, 1)) + self.intercepts[draws]
        return (latent + self.problem.offset[:, None]).swapaxes(0, 1)


def spread_of(drawn: np.ndarray, prob: float) -> list[np.ndarray]:
    """Give the sd and interval of draws along the second axis."""
    ordered = np.sort(drawn.swapaxes(1, 2))  # NumPy sorts faster than it selects
    return [ordered.std(axis=2), *np.quantile(ordered, [(1 - prob) / 2, (1 + prob) / 2], axis=2)]


class Mixture(LatentFunction):
    """Gaussian posteriors at several natural `values`, mixed with these `shares`."""

    def __init__(
        self,
        problem: Problem,
        values: np.ndarray,
        gaussians: list[Gaussian],
        shares: np.ndarray,
        new_weights: Callable[[], NewWeights] | None,
    ) -> None:
        super().__init__(problem, new_weights)
        self.values, self.gaussians, self.shares = values, gaussians, shares
        self._logs, signs = problem.parameters.split(values)
        self._coefficients = problem.parameters.coefficients(self._logs, signs)

    def _rows(self, inputs: Inputs, part: Part) -> Iterator[Matrix]:
        """Yield, for each component, the rows that carry its weights to the latent values."""
        level, shapes = self.problem.intercept.sd * part.intercept, self.problem.parameters.shape
        for logs, coefficients in zip(self._logs, self._coefficients, strict=True):
            yield self.space.rows(inputs, coefficients * part.blocks, shapes(logs), level)

    def moments(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """Give the outputs' means and variances, as (components, rows, outputs)."""
        contrasts, added = self.link.contrasts, self._augmentation(inputs, part)
        pairs = zip(self.gaussians, self._rows(inputs, part), strict=True)
        each = [(rows @ gaussian.mean, gaussian.covariances(rows)) for gaussian, rows in pairs]
        means, covariances = map(np.array, zip(*each, strict=True))
        means += self.problem.intercept.mean * part.intercept + sum(term.mean.T for term in added)
        variances = np.vecdot(contrasts @ covariances, contrasts).clip(0)
        return means @ contrasts.T, variances + sum(t.variance.T @ contrasts.T**2 for t in added)

    def _components(self, draws: int, rng: np.random.Generator | None) -> np.ndarray:
        steps = (np.arange(draws) + 0.5) / draws if rng is None else rng.random(draws)
        return np.searchsorted(np.cumsum(self.shares)[:-1], steps)

    def draw(self, draws: int, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
        """Give each draw's component, and its weights with the standardised intercept last."""
        chosen = self._components(draws, rng)
        weights, source = (
            np.empty((draws, *self.gaussians[0].mean.shape)),
            rng or np.random.default_rng(0),
        )
        for at in np.unique(chosen):
            gaussian, count = self.gaussians[at], int(np.count_nonzero(chosen == at))
            drawn = gaussian.deviations(source, count if rng else (count + 1) // 2)
            weights[chosen == at] = gaussian.mean + np.concatenate([drawn, -drawn])[:count]
        return chosen, weights

    @override
    def functions(self, draws: int, part: Part, rng: np.random.Generator | None) -> Functions:
        (chosen, weights), base = (
            self.draw(draws, rng),
            self.problem.intercept.mean * part.intercept,
        )

        def evaluate(inputs: Inputs) -> np.ndarray:
            latent = np.empty((len(inputs[0]), draws, self.link.functions))
            for at, rows in enumerate(self._rows(inputs, part)):
                latent[:, chosen == at] = _apply(rows, weights[chosen == at])
            return latent + base

        return self._augmented(evaluate, part, rng)

    @override
    def summary(self, inputs: Inputs, part: Part, prob: float) -> np.ndarray:
        summary = np.empty((4, len(inputs[0]), len(self.link.contrasts)))
        for batch in self.batches(inputs, 4 * len(self.shares)):
            means, variances = (
                each.reshape(len(each), -1) for each in self.moments(batch.inputs, part)
            )
            found = mixtures.summarise(means, variances, prob, shares=self.shares)
            summary[:, batch.rows] = found.reshape(4, len(batch.rows), -1)
        return summary

    @override
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        drawn = self.functions(2 * DRAWS, part, None)(inputs) @ self.link.contrasts.T
        return _mean_and_root(drawn)

    @override
    def extra_draws(self, draws: int) -> np.ndarray:
        return self.values[self._components(draws, None)][:, self.problem.parameters.extra].T

    @override
    def joint_extra(self) -> np.ndarray:
        return _mean_and_root(np.log(self.extra_draws(2 * DRAWS)))


class Normal(LatentFunction):
    """A Gaussian posterior of the weights at a point estimate, which gives the means.

    Intervals and draws come from the `Mixture` that `spread` gives, which allows for the scales.
    """

    def __init__(
        self,
        problem: Problem,
        found: xr.Dataset,
        new_weights: Callable[[], NewWeights],
        spread: Callable[[], Mixture],
    ) -> None:
        super().__init__(problem, new_weights)
        self.values, self.intercept, self.weights = (
            each[0] for each in problem.from_dataset(found)
        )
        self.extra = self.values[problem.parameters.extra]
        self.operator, self._spread = self.space.at(*problem.parameters.split(self.values)), spread

    @cached_property
    @override
    def spread(self) -> Mixture:
        return self._spread()

    def _rows(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, Matrix, np.ndarray]:
        """Give the means, the rows that carry the weights to them, and the variances to add."""
        operator, level = self.operator, self.problem.intercept.sd * part.intercept
        rows = self.space.rows(inputs, operator.coefficients * part.blocks, operator.shape, level)
        mean = self.intercept * part.intercept + rows @ np.pad(self.weights, ((0, 1), (0, 0)))
        added = np.zeros_like(mean)
        for each in self._augmentation(inputs, part):
            mean, added = mean + each.mean.T, added + each.variance.T
        return mean, rows, added

    def mean_and_error(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """Give one function's mean at the estimate, and its mean square error."""
        mean, (means, variances) = self._rows(inputs, part)[0], self.spread.moments(inputs, part)
        return mean[:, 0], self.spread.shares @ (variances + (means - mean) ** 2)[..., 0]

    @abstractmethod
    def covariances(self, rows: Matrix) -> np.ndarray:
        """Give the covariance of each row of ``rows @ W``."""

    def moments(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """Give each row's latent mean and covariance."""
        mean, rows, added = self._rows(inputs, part)
        added = added.mean(axis=1)[:, None, None] * np.eye(self.link.functions)
        return mean, self.covariances(rows) + added

    def average(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Average the class probabilities over latent values with these moments."""
        return averaged_probabilities(self.link, mean, covariance)

    def log_average(self, counts: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Give the log of the likelihood of each row's `counts`, averaged likewise."""
        return pointwise.averaged_log_likelihood(self.link, counts, mean, spread)

    @override
    def functions(self, draws: int, part: Part, rng: np.random.Generator | None) -> Functions:
        return self.spread.functions(draws, part, rng)

    @override
    def summary(self, inputs: Inputs, part: Part, prob: float) -> np.ndarray:
        means = np.empty((len(inputs[0]), len(self.link.contrasts)))
        for batch in self.batches(inputs, 0):
            means[batch.rows] = self._rows(batch.inputs, part)[0] @ self.link.contrasts.T
        return about(means, self.spread.summary(inputs, part, prob))

    @override
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        mean = self._rows(inputs, part)[0] @ self.link.contrasts.T
        joint = self.spread.joint(inputs, part)
        joint[:, 0] -= mean
        return np.hstack([mean[:, None], joint])

    @override
    def extra_draws(self, draws: int) -> np.ndarray:
        return self.spread.extra_draws(draws)

    @override
    def joint_extra(self) -> np.ndarray:
        estimate, joint = np.log(self.extra), self.spread.joint_extra()
        joint[:, 0] -= estimate
        return np.hstack([estimate[:, None], joint])


def about(estimate: np.ndarray, summary: np.ndarray) -> np.ndarray:
    """Put an `estimate` in a summary's first row, with its mean square error for the sd."""
    mean, sd, lower, upper = summary
    ends = np.minimum(lower, estimate), np.maximum(upper, estimate)
    return np.array([estimate, np.hypot(sd, mean - estimate), *ends])


class FromSites(Normal):
    """The posterior after ``ep`` or ``laplace``, rebuilt from its `sites`."""

    sites: AnySites

    @cached_property
    def gaussian(self) -> Gaussian:
        """The posterior of the weights."""
        return approximation.rebuild(self.problem, self.operator, self.sites)

    @override
    def covariances(self, rows: Matrix) -> np.ndarray:
        return self.gaussian.covariances(rows)


class Variational(Normal):
    """Variational EM's posterior: covariance ``inv(I + A A)`` in each function, none between."""

    @cached_property
    def _root(self) -> np.ndarray:
        values, axes = self.operator.spectrum()
        return axes / np.sqrt(1 + values**2)

    @override
    def covariances(self, rows: Matrix) -> np.ndarray:
        rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
        variances = (times(self._root.T, rows[:, :-1].T) ** 2).sum(axis=0)
        return variances[:, None, None] * np.eye(self.link.functions)

    @override
    def average(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        # Equal, independent variances only add to that of the errors.
        return self.link.probabilities(mean / np.sqrt(1 + covariance[:, :1, 0]))

    @override
    def log_average(self, counts: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
        if self.link.binary:
            return super().log_average(counts, mean, spread)
        return pointwise.log_likelihood(self.link, counts, mean / np.sqrt(1 + spread[:, :1, 0]))
