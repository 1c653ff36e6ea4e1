"""The posterior of the latent functions, in the form that each method leaves it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import override

import numpy as np
import xarray as xr

from iprior_pymc.design import Inputs
from iprior_pymc.probit import ep
from iprior_pymc.probit.problem import Problem
from iprior_pymc.probit.sites import Sites, averaged_probabilities
from iprior_pymc.probit.space import times
from iprior_pymc.thinning import representative

type Functions = Callable[[Inputs], np.ndarray]
"""Draws of the latent functions, intercept included: from inputs to (rows, draws, functions)."""


class Belief(ABC):
    """A posterior of the latent functions."""

    def __init__(self, problem: Problem, idata: xr.DataTree) -> None:
        self.problem, self.space, self.link = problem, problem.space, problem.link
        drawn = problem.from_dataset(idata["posterior"].to_dataset())
        self.values, self.intercepts, self.weights = drawn
        self.logs, self.signs = problem.parameters.split(self.values)

    @abstractmethod
    def functions(self, draws: int, rng: np.random.Generator | None = None) -> Functions:
        """Draw functions at random or, without `rng`, at most so many fixed, typical ones."""


class Sampled(Belief):
    """Draws from NUTS or ADVI."""

    @override
    def functions(self, draws: int, rng: np.random.Generator | None = None) -> Functions:
        if rng is not None:
            return self.chosen(rng.choice(len(self.logs), draws, replace=draws > len(self.logs)))
        # The weights along the leading directions are what predictions depend on most.
        flat = self.weights.reshape(len(self.logs), -1)
        leading = np.argsort(flat.var(axis=0), kind="stable")[:40]
        traits = np.hstack([self.logs, self.intercepts, flat[:, leading]])
        return self.chosen(representative(traits, draws))

    def chosen(self, draws: np.ndarray) -> Functions:
        """Give the functions of the draws at these positions."""
        logs, signs, weights = self.logs[draws], self.signs[draws], self.weights[draws]
        intercepts, design = self.intercepts[draws], self.space.design
        coefficients = self.problem.parameters.coefficients(logs, signs)
        shapes = self.problem.parameters.shape(logs)
        side_by_side = np.ascontiguousarray(weights.swapaxes(0, 1)).reshape(self.space.size, -1)

        def evaluate(inputs: Inputs) -> np.ndarray:
            latent = np.tile(intercepts, (len(inputs[0]), 1, 1))
            if design.shaped:
                for at, shape in enumerate(shapes):
                    loadings = np.tensordot(coefficients[at], self.space.loadings(inputs, shape), 1)
                    latent[:, at] += loadings @ weights[at]
                return latent
            for block, loadings in enumerate(self.space.loadings(inputs, shapes[0])):
                latent += (loadings @ side_by_side).reshape(latent.shape) * coefficients[
                    :, block, None
                ]
            return latent

        return evaluate


class Normal(Belief):
    """A Gaussian posterior of the weights, with the intercept last, at one value of the scales."""

    def __init__(self, problem: Problem, idata: xr.DataTree) -> None:
        super().__init__(problem, idata)
        self.operator = self.space.at(self.logs[0], self.signs[0])

    def _rows(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Give the latent means, and the rows that carry deviations of the weights to them."""
        loadings = self.operator.loadings(inputs)
        rows = np.column_stack([loadings, np.full(len(loadings), self.problem.intercept.sd)])
        return self.intercepts[0] + loadings @ self.weights[0], rows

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

    @override
    def functions(self, draws: int, rng: np.random.Generator | None = None) -> Functions:
        if rng is None:
            half = self._deviations(np.random.default_rng(0), (draws + 1) // 2)
            deviations = np.concatenate([half, -half])[:draws]
        else:
            deviations = self._deviations(rng, draws)
        side_by_side = np.ascontiguousarray(deviations.swapaxes(0, 1)).reshape(
            self.space.size + 1, -1
        )

        def evaluate(inputs: Inputs) -> np.ndarray:
            mean, rows = self._rows(inputs)
            return mean[:, None] + (rows @ side_by_side).reshape(len(rows), draws, -1)

        return evaluate


class Propagated(Normal):
    """EP's posterior, rebuilt from its sites."""

    def __init__(self, problem: Problem, idata: xr.DataTree) -> None:
        super().__init__(problem, idata)
        saved = idata["approximation"]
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

    def __init__(self, problem: Problem, idata: xr.DataTree) -> None:
        super().__init__(problem, idata)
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
    def _deviations(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        values = times(
            self._root, rng.standard_normal((self.space.size, draws * self.link.functions))
        )
        values = np.vstack([values, np.zeros(values.shape[1])])
        return values.reshape(len(values), draws, -1).swapaxes(0, 1)


BELIEFS: dict[str, type[Belief]] = {
    "nuts": Sampled,
    "advi": Sampled,
    "ep": Propagated,
    "vem": Variational,
}
