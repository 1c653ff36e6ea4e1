"""All that a method needs of a regression, in numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from iprior_pymc.design.neighbours import Neighbours
from iprior_pymc.design.terms import Design
from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA, log_density
from iprior_pymc.noise.observations import Observations
from iprior_pymc.parameters.definitions import Parameters
from iprior_pymc.parameters.priors import Prior
from iprior_pymc.solvers.base import Point, Solver
from iprior_pymc.solvers.varying import Varying


@dataclass(frozen=True)
class Problem:
    """A solver for a response, with the parameters and the user's priors on them."""

    solver: Solver
    observations: Observations
    parameters: Parameters
    priors: Mapping[str, Prior]
    lowers_floor: bool = True  # whether the default prior on sigma makes room for a very small one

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

    def point(self, values: np.ndarray) -> Point:
        """Turn natural values, in the order of ``parameters.keys``, into a solver's point."""
        logs, signs = self.parameters.split(values)
        coefficients, shape = self.parameters.coefficients(logs, signs), self.parameters.shape(logs)
        shape = np.append(shape, values[self.parameters.extra])
        return Point(coefficients, shape, values[INTERCEPT] - self.observations.scale.centre)

    def errors(self, values: np.ndarray) -> Observations:
        """Give the observations with the errors that these natural values give them."""
        if not isinstance(self.solver, Varying):
            return self.observations
        return self.solver.noise.at(self.observations, values[self.parameters.extra])

    def held(self, extra: np.ndarray) -> "Problem":
        """Give the problem without the errors' own parameters, which are held at `extra`."""
        if not isinstance(self.solver, Varying):
            return self
        (observations, solver), every = self.solver.at(extra), self.parameters
        fixed = {
            key: each for key, each in every.fixed.items() if key not in self.solver.noise.keys
        }
        parameters = Parameters(self.design, fixed, every.response)
        return replace(self, solver=solver, observations=observations, parameters=parameters)

    def noise_starts(self) -> list[np.ndarray]:
        """Give values of the errors' own parameters from which to search."""
        starts = self.solver.noise.starts() if isinstance(self.solver, Varying) else [np.zeros(0)]
        keys, fixed = self.parameters.keys[self.parameters.extra], self.parameters.fixed
        distinct = {tuple(map(fixed.get, keys, each)): None for each in starts}
        return [np.array(each, dtype=float) for each in distinct]

    def log_likelihood(self, values: np.ndarray) -> float:
        """Give the marginal log-likelihood at natural values."""
        terms = self.solver.value(self.point(values))
        value = log_density(*terms, np.log(values[SIGMA]), self.observations.rows)
        return float(value + self.observations.log_det_s)
