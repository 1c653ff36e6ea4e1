"""The posterior of the latent functions, in the form that each method leaves it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from math import prod
from typing import Self, override

import numpy as np
import xarray as xr

from iprior_pymc.design import Inputs
from iprior_pymc.groups import APPROXIMATE_SHAPE
from iprior_pymc.probit import ep, pointwise
from iprior_pymc.probit.problem import Problem
from iprior_pymc.probit.sites import Sites, averaged_probabilities
from iprior_pymc.probit.space import times

type Functions = Callable[[Inputs], np.ndarray]
"""Draws of the latent functions, intercept included: from inputs to (rows, draws, functions)."""


def _side_by_side(weights: np.ndarray) -> np.ndarray:
    """Turn (draws, size, functions) into one matrix of `size` rows."""
    return np.ascontiguousarray(weights.swapaxes(0, 1)).reshape(weights.shape[1], -1)


class Belief(ABC):
    """A posterior of the latent functions, from what a method `found`."""

    def __init__(self, problem: Problem, found: xr.Dataset) -> None:
        self.problem, self.space, self.link = problem, problem.space, problem.link
        self.values, self.intercepts, self.weights = problem.from_dataset(found)
        self.logs, self.signs = problem.parameters.split(self.values)
        self._blocks, self._with_intercept = np.ones(len(self.space.norms), dtype=bool), True

    def part(self, blocks: np.ndarray, intercept: bool) -> Self:
        """Restrict the functions at new inputs to a mask of `blocks`, and perhaps the intercept."""
        other = copy(self)
        other._blocks, other._with_intercept = blocks, intercept
        return other

    @abstractmethod
    def functions(self, draws: int, rng: np.random.Generator | None = None) -> Functions:
        """Draw functions at random or, without `rng`, at most so many fixed ones."""

    @abstractmethod
    def coordinates(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the intercepts and ``A w`` of the posterior draws at these positions."""

    def at_units(self, draws: np.ndarray) -> np.ndarray:
        """Give those draws' latent values, offset included, as (draws, units, functions)."""
        intercepts, coordinates = self.coordinates(draws)
        latent = (self.space.vectors @ _side_by_side(coordinates)).reshape(-1, *intercepts.shape)
        return (latent + intercepts + self.problem.offset[:, None]).swapaxes(0, 1)


class Sampled(Belief):
    """Draws from NUTS, ADVI or the prior."""

    @override
    def functions(self, draws: int, rng: np.random.Generator | None = None) -> Functions:
        if rng is not None:
            return self._chosen(rng.choice(len(self.logs), draws, replace=draws > len(self.logs)))
        count = min(draws, len(self.logs))
        return self._chosen(np.arange(count) * len(self.logs) // count)

    def _chosen(self, draws: np.ndarray) -> Functions:
        logs, signs, weights = self.logs[draws], self.signs[draws], self.weights[draws]
        intercepts, space = self.intercepts[draws] * self._with_intercept, self.space
        coefficients = self.problem.parameters.coefficients(logs, signs) * self._blocks
        shapes, side_by_side = self.problem.parameters.shape(logs), _side_by_side(weights)

        def evaluate(inputs: Inputs) -> np.ndarray:
            latent = np.tile(intercepts, (len(inputs[0]), 1, 1))
            if space.design.shaped:
                for at, shape in enumerate(shapes):
                    loadings = np.tensordot(coefficients[at], space.loadings(inputs, shape), 1)
                    latent[:, at] += loadings @ weights[at]
                return latent
            loadings = space.loadings(inputs, shapes[0])
            for block in np.flatnonzero(self._blocks):
                values = (loadings[block] @ side_by_side).reshape(latent.shape)
                latent += values * coefficients[:, block, None]
            return latent

        return evaluate

    @override
    def coordinates(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        space, logs, signs = self.space, self.logs[draws], self.signs[draws]
        weights = self.weights[draws]
        if space.design.shaped:
            matrices = (space.at(*each).matrix for each in zip(logs, signs, strict=True))
            return self.intercepts[draws], np.array(list(map(times, matrices, weights)))
        total, stacked = (
            np.zeros((space.size, len(draws), weights.shape[2])),
            _side_by_side(weights),
        )
        coefficients = space.parameters.coefficients(logs, signs)
        for block, each in zip(space.blocks(None), coefficients.T, strict=True):
            total += times(block, stacked).reshape(total.shape) * each[:, None]
        return self.intercepts[draws], total.swapaxes(0, 1)


class Normal(Belief):
    """A Gaussian posterior of the weights, with the intercept last, at one value of the scales."""

    def __init__(self, problem: Problem, found: xr.Dataset) -> None:
        super().__init__(problem, found)
        self.operator = self.space.at(self.logs[0], self.signs[0])

    def _rows(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Give the latent means, and the rows that carry deviations of the weights to them."""
        blocks = self.space.loadings(inputs, self.problem.parameters.shape(self.logs[0]))
        loadings = np.tensordot(self.operator.coefficients * self._blocks, blocks, 1)
        last = np.full(len(loadings), self.problem.intercept.sd * self._with_intercept)
        mean = self.intercepts[0] * self._with_intercept + loadings @ self.weights[0]
        return mean, np.column_stack([loadings, last])

    @abstractmethod
    def covariances(self, rows: np.ndarray) -> np.ndarray:
        """Give the covariance of each row of ``rows @ W``."""

    @abstractmethod
    def _deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """Draw ``W - mean``."""

    def moments(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Give each row's latent mean and covariance."""
        mean, rows = self._rows(inputs)
        return mean, self.covariances(rows)

    def average(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Average the class probabilities over latent values with these moments."""
        return averaged_probabilities(self.link, mean, covariance)

    def log_average(self, counts: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Give the log of the likelihood of each row's `counts`, averaged likewise."""
        return pointwise.averaged_log_likelihood(self.link, counts, mean, spread)

    @override
    def functions(self, draws: int, rng: np.random.Generator | None = None) -> Functions:
        if rng is None:
            half = self._deviations(np.random.default_rng(0), (draws + 1) // 2)
            side_by_side = _side_by_side(np.concatenate([half, -half])[:draws])
        else:
            side_by_side = _side_by_side(self._deviations(rng, draws))

        def evaluate(inputs: Inputs) -> np.ndarray:
            mean, rows = self._rows(inputs)
            return mean[:, None] + (rows @ side_by_side).reshape(len(rows), draws, -1)

        return evaluate

    @cached_property
    def drawn(self) -> np.ndarray:
        """The deviations behind the draws in ``idata``, which a seed stands for in a saved fit."""
        return self._deviations(np.random.default_rng(0), prod(APPROXIMATE_SHAPE))

    @override
    def coordinates(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = self.weights + self.drawn[draws, :-1]
        product = times(self.operator.matrix, _side_by_side(weights))
        intercepts = self.intercepts + self.problem.intercept.sd * self.drawn[draws, -1]
        return intercepts, product.reshape(len(product), len(draws), -1).swapaxes(0, 1)


class Propagated(Normal):
    """EP's posterior, rebuilt from its `saved` sites."""

    def __init__(self, problem: Problem, found: xr.Dataset, saved: xr.Dataset) -> None:
        super().__init__(problem, found)
        self.sites = Sites(saved["precisions"].to_numpy(), saved["shifts"].to_numpy())
        self.gaussian = ep.condition(problem, ep.design_matrix(problem, self.operator), self.sites)

    @override
    def covariances(self, rows: np.ndarray) -> np.ndarray:
        return self.gaussian.covariances(rows)

    @override
    def _deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        return self.gaussian.deviations(rng, draws)


class Variational(Normal):
    """Variational EM's posterior: covariance ``inv(I + A A)`` in each function, none between."""

    def __init__(self, problem: Problem, found: xr.Dataset) -> None:
        super().__init__(problem, found)
        values, axes = self.operator.spectrum()
        self._root = axes / np.sqrt(1 + values**2)

    @override
    def covariances(self, rows: np.ndarray) -> np.ndarray:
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

    @override
    def _deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        values = times(
            self._root, rng.standard_normal((self.space.size, draws * self.link.functions))
        )
        values = np.vstack([values, np.zeros(values.shape[1])])
        return values.reshape(len(values), draws, -1).swapaxes(0, 1)
