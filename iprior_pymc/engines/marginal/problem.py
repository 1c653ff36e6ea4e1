"""All that a method needs of a regression, in numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.neighbours import Neighbours
from iprior_pymc.design.terms import Design, take
from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA, log_density
from iprior_pymc.noise.estimated import Noise
from iprior_pymc.noise.observations import Observations
from iprior_pymc.parameters.definitions import Parameters
from iprior_pymc.parameters.priors import Prior
from iprior_pymc.solvers.base import PROFILED, Point, Solver
from iprior_pymc.solvers.choice import Choice, choose, general_solver, suits_cross_products
from iprior_pymc.solvers.dense import Dense
from iprior_pymc.solvers.updated import Updated

_RESOLVED = 1e-3  # of the response's sd: a sigma that cross-products resolve with ease


@dataclass(frozen=True)
class Problem:
    """A solver for a response, with the parameters and the user's priors on them."""

    solver: Solver
    features: FeatureSet
    observations: Observations
    noise: Noise
    parameters: Parameters
    priors: Mapping[str, Prior]
    weighted_prior: bool
    lowers_floor: bool  # whether the default prior on sigma makes room for a very small one
    peak: np.ndarray | None = None  # the natural values of greatest likelihood, if they are known

    @property
    def design(self) -> Design:
        """The design."""
        return self.solver.design

    @property
    def sizes(self) -> np.ndarray:
        """The sd of f that each block would give with a unit coefficient and sigma."""
        return self.solver.norms / np.sqrt(self.observations.rows)

    @cached_property
    def neighbours(self) -> list[Neighbours]:
        """The training inputs of each smooth term."""
        return Neighbours.of(self.design)

    def solver_for(self, rows: int, sigma: float) -> Solver:
        """Give the quicker solver for the moments at so many rows. Both give the same."""
        size, is_in_basis = self.solver.size, isinstance(self.solver, Dense | Updated)
        if is_in_basis and rows > 50 * size and self._suits_general(size, rows, sigma):
            return self._general
        return self.solver

    def solver_on(self, features: FeatureSet, sigma: float) -> Solver:
        """Build a solver on other features for one point, which repays no long preparation."""
        given = features, self.observations, self.noise, self.weighted_prior
        choice = Choice.of(*given)
        is_general = not choice.plan and self._suits_general(choice.size, self.design.cells, sigma)
        return (general_solver if is_general else choose)(*given)

    def _suits_general(self, size: int, rows: int, sigma: float) -> bool:
        is_noisy = sigma > _RESOLVED * self.observations.scale.whitened_sd
        return is_noisy and suits_cross_products(size, self.design.cells, rows)

    @cached_property
    def _general(self) -> Solver:
        return general_solver(self.features, self.observations, self.noise, self.weighted_prior)

    def point(self, values: np.ndarray) -> Point:
        """Turn natural values, in the order of ``parameters.keys``, into a solver's point."""
        logs, signs = self.parameters.split(values)
        coefficients = self.parameters.coefficients(logs, signs)
        shape = self.parameters.to_point[len(coefficients) : INTERCEPT] @ logs
        return Point(coefficients, shape, values[INTERCEPT] - self.observations.scale.centre)

    def errors(self, values: np.ndarray) -> Observations:
        """Give the observations with the errors that these natural values give them."""
        return self.noise.at(self.observations, values[self.parameters.extra])

    def fitted_at(self, values: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give f's mean and the whitened residual in each cell. Only some `cells` need be right."""
        design, errors, point = self.design, self.errors(values), self.point(values)
        f, cell = np.zeros(design.cells), design.cell_of_row
        cells = cells if errors.correlation is None else np.arange(design.cells)
        f[cells] = self.solver.means([point], take(design.inputs, cells))[0]
        left = errors.whiten((errors.centred - point.intercept - f[cell])[:, None])[:, 0]
        totals = np.bincount(cell, np.sqrt(errors.weights) * left)
        return f, totals / np.sqrt(np.bincount(cell, errors.weights))

    def log_likelihood(self, values: np.ndarray, profiled: bool = False) -> float:
        """Give the marginal log-likelihood at natural values, or at their best intercept."""
        point = self.point(values)
        terms = self.solver.value(point._replace(intercept=PROFILED) if profiled else point)
        rows = self.solver.rows_left(self.observations.rows, profiled)
        return float(log_density(*terms, np.log(values[SIGMA]), rows) + self.observations.log_det_s)

    def integrated(self, values: np.ndarray) -> float:
        """Give that likelihood with a free intercept integrated out, under a flat prior."""
        is_free = "intercept" not in self.parameters.fixed
        found = self.log_likelihood(values, is_free)
        if is_free and not self.solver.is_restricted:
            precision = self.solver.intercept(self.point(values))[1]
            found += np.log(2 * np.pi * values[SIGMA] ** 2 / precision) / 2
        return found

    def for_response(self, y: np.ndarray) -> "Problem":
        """Give the same for another response, less its offset, on the same features and priors."""
        errors = Observations("y", y, self.observations.weights, self.observations.correlation)
        return self._observing(errors)

    def with_weights(self, weights: np.ndarray) -> "Problem":
        """Give the same with other precision weights."""
        return self._observing(
            self.observations.with_errors(weights, self.observations.correlation)
        )

    def _observing(self, errors: Observations) -> "Problem":
        solver = choose(self.features, errors, self.noise, self.weighted_prior)
        return replace(self, solver=solver, observations=errors, peak=None)

    def replicates(
        self,
        draws: np.ndarray,
        rng: np.random.Generator,
        prior: bool = False,
        points: list[Point] | None = None,
    ) -> np.ndarray:
        """Draw every row's response less its offset, at each row of natural values.

        f is drawn from its posterior or its `prior`. Any `points` stand for the values' scales.
        """
        points = points or [*map(self.point, draws)]
        f = self.solver.draw(points, draws[:, SIGMA], self.design.inputs, rng, prior)
        responses = (draws[:, INTERCEPT, None] + f)[:, self.design.cell_of_row]
        for response, values in zip(responses, draws, strict=True):
            response += values[SIGMA] * self.errors(values).noise(rng)
        return responses
