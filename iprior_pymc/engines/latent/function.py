"""The posterior of the latent functions, as draws or as a mixture of Gaussians."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property
from itertools import product
from typing import Any, override

import numpy as np
import xarray as xr

from iprior_pymc.common.progress import progress
from iprior_pymc.design import new_groups
from iprior_pymc.design.terms import Inputs
from iprior_pymc.design.unshrunk import coded_width
from iprior_pymc.engines import mixtures
from iprior_pymc.engines.function import FunctionPosterior, Part, as_joint
from iprior_pymc.engines.latent import quadrature
from iprior_pymc.engines.latent.augmented import NewWeights
from iprior_pymc.engines.latent.gaussian import Gaussian
from iprior_pymc.engines.latent.marginals import MANY_POINTS, Marginals
from iprior_pymc.engines.latent.problem import Intercept, Problem
from iprior_pymc.engines.latent.vem import Design
from iprior_pymc.inference.groups import require_room
from iprior_pymc.inference.thinning import PREDICTION_DRAWS
from iprior_pymc.solvers.augmentation import Augmentation
from iprior_pymc.solvers.loadings import Matrix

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

    joint_draws = 2 * DRAWS

    def __init__(self, problem: Problem, new_weights: Callable[[], NewWeights] | None) -> None:
        self.problem, self.space, self.link = problem, problem.space, problem.link
        self.design, self.new_weights = problem.space.design, new_weights

    @abstractmethod
    def functions(self, draws: int, part: Part, rng: np.random.Generator | None) -> Functions:
        """Draw functions at random or, without `rng`, at most so many fixed ones."""

    @abstractmethod
    def extra_draws(self, draws: int) -> np.ndarray:
        """Give the family's parameters that go with the fixed `functions`, as (keys, draws)."""

    def with_draws(self, draws: int) -> "LatentFunction":
        """Give the same posterior, with so many draws behind `joint`."""
        other = copy(self)
        other.joint_draws = draws
        return other

    @override
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        return as_joint(
            self.functions(self.joint_draws, part, None)(inputs) @ self.link.contrasts.T
        )

    @override
    def sample(
        self, inputs: Inputs, part: Part, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        require_room(draws, self.space.size * self.link.functions)
        functions, contrasts = self.functions(draws, part, rng), self.link.contrasts
        drawn = np.empty((len(inputs[0]), draws, len(contrasts)))
        for batch in self.batches(inputs, draws):
            drawn[batch.rows] = functions(batch.inputs) @ contrasts.T
        return drawn

    @override
    def typical(self, inputs: Inputs, part: Part) -> np.ndarray:
        return self.with_draws(2).joint(inputs, part)[:, :1]

    @override
    def summary(self, inputs: Inputs, part: Part, prob: float) -> np.ndarray:
        summary = np.empty((4, len(inputs[0]), len(self.link.contrasts)))
        for at in self.marginals(inputs, part, np.zeros(len(inputs[0])), self.joint_draws):
            summary[:, at.batch.rows] = at.summary(self.link.contrasts, prob)
        return summary

    def marginals(
        self, inputs: Inputs, part: Part, offset: np.ndarray, draws: int
    ) -> Iterator[Marginals]:
        """Walk through the rows' own posteriors, using at most so many of a sampler's `draws`."""
        functions, extra = self.functions(draws, part, None), self.extra_draws(draws)
        shares = np.full(extra.shape[1], 1 / extra.shape[1])
        for batch in self.batches(inputs, len(shares)):
            latent = functions(batch.inputs) + offset[batch.sources, None, None]
            yield Marginals(batch, latent, None, shares, extra)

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
        """Add the new rows' own weights. Fixed draws come in opposite pairs, to keep the mean."""
        seed = int(rng.integers(2**63)) if rng else 0

        def evaluate(inputs: Inputs) -> np.ndarray:
            latent = functions(inputs)
            draws = latent.shape[1]
            for each, j in product(self._augmentation(inputs, part), range(latent.shape[2])):
                own = each.at(j)
                drawn = own.deviations(draws if rng else (draws + 1) // 2, seed + j)
                drawn = drawn if rng else np.concatenate([drawn, -drawn])[:draws]
                latent[..., j] += (own.mean + drawn).T
            return latent

        return evaluate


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
        # With an estimated shape each draw needs a kernel matrix of its own.
        self.joint_draws = PREDICTION_DRAWS if self.design.shaped else DRAWS

    def evenly(self, draws: int) -> np.ndarray:
        """Give the positions of at most so many evenly spaced draws."""
        total, count = len(self.logs), min(draws, len(self.logs))
        return np.arange(count) * total // count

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
    def extra_draws(self, draws: int) -> np.ndarray:
        return self.extra[:, self.evenly(draws)]

    def at_units(self, draws: np.ndarray) -> np.ndarray:
        """Give the latent values of these draws, offset included, as (draws, units, functions)."""
        space, logs, signs = self.space, self.logs[draws], self.signs[draws]
        coefficients, shapes = (
            space.parameters.coefficients(logs, signs),
            space.parameters.shape(logs),
        )
        latent = space.values(space.design.inputs, coefficients, shapes, self.weights[draws])
        latent = latent[space.cell_of_unit] + self.intercepts[draws]
        return (latent + self.problem.offset[:, None]).swapaxes(0, 1)


class Mixture(LatentFunction):
    """Gaussian posteriors at several natural `values`, mixed with these `shares`."""

    def __init__(
        self,
        problem: Problem,
        values: np.ndarray,
        gaussians: list[Any],
        shares: np.ndarray,
        new_weights: Callable[[], NewWeights] | None,
    ) -> None:
        super().__init__(problem, new_weights)
        self.values, self.gaussians, self.shares = values, gaussians, shares
        self.intercept, self._fixed = problem.intercept, dict[int, Any]()
        self._logs, signs = problem.parameters.split(values)
        self._coefficients = problem.parameters.coefficients(self._logs, signs)

    def _rows(self, inputs: Inputs, part: Part) -> Iterator[Matrix]:
        """Yield, for each component, the rows that carry its weights to the latent values."""
        level, shapes = self.intercept.sd * part.intercept, self.problem.parameters.shape
        for logs, coefficients in zip(self._logs, self._coefficients, strict=True):
            yield self.space.rows(inputs, coefficients * part.blocks, shapes(logs), level)

    def moments(self, inputs: Inputs, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """Give the latent means and covariances, each starting with the axes (rows, components)."""
        pairs = zip(self.gaussians, self._rows(inputs, part), strict=True)
        each = [(rows @ gaussian.mean, gaussian.covariances(rows)) for gaussian, rows in pairs]
        means, covariances = (np.stack(arrays, axis=1) for arrays in zip(*each, strict=True))
        means += self.intercept.mean * part.intercept
        for term in self._augmentation(inputs, part):
            means += term.mean.T[:, None]
            covariances += term.variance.T[:, None, :, None] * np.eye(self.link.functions)
        return means, covariances

    @override
    def marginals(
        self, inputs: Inputs, part: Part, offset: np.ndarray, draws: int
    ) -> Iterator[Marginals]:
        extra = self.values[:, self.problem.parameters.extra].T
        width = MANY_POINTS // 4 if self.link.is_monotone else MANY_POINTS
        for batch in self.batches(inputs, width):
            means, covariances = self.moments(batch.inputs, part)
            yield Marginals(
                batch, means + offset[batch.sources, None, None], covariances, self.shares, extra
            )

    def _components(self, draws: int, rng: np.random.Generator | None) -> np.ndarray:
        # Fixed draws go to a component two at a time, so that each has its opposite.
        steps = rng.random(draws) if rng else (np.arange(draws) | 1) / (draws + draws % 2)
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
        if rng is None and draws not in self._fixed:
            self._fixed[draws] = self.draw(draws, None)
        chosen, weights = self.draw(draws, rng) if rng else self._fixed[draws]
        base = self.intercept.mean * part.intercept

        def evaluate(inputs: Inputs) -> np.ndarray:
            latent = np.empty((len(inputs[0]), draws, self.link.functions))
            for at, rows in enumerate(self._rows(inputs, part)):
                if len(own := np.flatnonzero(chosen == at)):  # fixed draws lie side by side
                    place = own if rng else slice(own[0], own[-1] + 1)
                    latent[:, place] = _apply(rows, weights[own])
            latent += base
            return latent

        return self._augmented(evaluate, part, rng)

    @override
    def extra_draws(self, draws: int) -> np.ndarray:
        return self.values[self._components(draws, None)][:, self.problem.parameters.extra].T


class Widened:
    """A `gaussian` of one function's weights, plus some `moves` times standard normals."""

    def __init__(self, gaussian: Gaussian, moves: np.ndarray) -> None:
        self.gaussian, self.moves, self.mean = gaussian, moves, gaussian.mean

    def covariances(self, rows: Matrix) -> np.ndarray:
        """Give the variance of each row of ``rows @ weights``."""
        return self.gaussian.covariances(rows) + ((rows @ self.moves) ** 2).sum(1)[:, None, None]

    def deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """Draw the weights less their mean."""
        drawn = self.gaussian.deviations(rng, draws)
        return drawn + (rng.standard_normal((draws, self.moves.shape[1])) @ self.moves.T)[..., None]


class Normal(Mixture):
    """One `Widened` Gaussian, whose linear reports need no draws."""

    dof = np.inf

    @cached_property
    def _root(self) -> np.ndarray:
        (own,), design = self.gaussians, self.design
        factor = own.gaussian.joint.factor
        flat = sum(
            coded_width(design.variables, b.members) for b in design.blocks if b.kind == "flat"
        )
        normals = mixtures.root_normals(factor.normals, flat, DRAWS, np.random.default_rng(0))
        return np.hstack([own.mean, factor.deviations(normals), own.moves])

    @override
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        joint = (next(self._rows(inputs, part)) @ self._root)[..., None]
        joint[:, 0] += self.intercept.mean * part.intercept
        return joint

    @override
    def draws(self, joint: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(0)
        return joint[:, :1] + mixtures.deviations(joint[:, 1:], None, self.joint_draws, rng)

    @override
    def with_draws(self, draws: int) -> LatentFunction:
        return Mixture(self.problem, self.values, self.gaussians, self.shares, None).with_draws(
            draws
        )


class Variational(Mixture):
    """Variational EM's own posterior, whose mean and variance give the thesis's probabilities.

    The weights of each function have covariance ``inv(I + X'N X)``, and there is none between them.
    """

    def __init__(
        self, problem: Problem, found: xr.Dataset, new_weights: Callable[[], NewWeights]
    ) -> None:
        values, intercepts, weights = problem.from_dataset(found)
        super().__init__(problem, values, [self], np.ones(1), new_weights)
        self.intercept, self.mean = (
            Intercept(intercepts[0], 0.0),
            np.pad(weights[0], ((0, 1), (0, 0))),
        )
        self.operator = self.space.at(*problem.parameters.split(values[0]))
        self._precision = Design(problem, self.operator).precision

    def covariances(self, rows: Matrix) -> np.ndarray:
        """Give the covariance of each row of ``rows @ W``."""
        variances = (self._precision.whiten(rows.array[:, :-1].T) ** 2).sum(axis=0)
        return variances[:, None, None] * np.eye(self.link.functions)

    @override
    def marginals(
        self, inputs: Inputs, part: Part, offset: np.ndarray, draws: int
    ) -> Iterator[Marginals]:
        for at in super().marginals(inputs, part, offset, draws):
            if not self.link.binary and at.covariances is not None:
                # Equal, independent variances only add to that of the errors.
                sds = np.sqrt(1 + np.einsum("rkaa->rk", at.covariances) / self.link.functions)
                at = at._replace(means=at.means / sds[..., None], covariances=None)
            yield at

    def log_average(self, counts: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Give the log of the likelihood of each row's `counts`, averaged likewise."""
        if self.link.binary:
            return quadrature.log_average(self.link, counts, np.zeros(0), mean, spread)
        return self.link.log_likelihood(counts, mean / np.sqrt(1 + spread[:, :1, 0]), np.zeros(0))
