"""All that a method needs of a regression, in numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from iprior_pymc.design.neighbours import Neighbours
from iprior_pymc.design.terms import Design
from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA, log_density
from iprior_pymc.noise.observations import Observations
from iprior_pymc.parameters.definitions import Parameters
from iprior_pymc.parameters.priors import Prior
from iprior_pymc.solvers.base import Point, Solver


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
        return Point(coefficients, shape, values[INTERCEPT] - self.observations.scale.centre)

    def log_likelihood(self, values: np.ndarray) -> float:
        """Give the marginal log-likelihood at natural values."""
        terms = self.solver.value(self.point(values))
        value = log_density(*terms, np.log(values[SIGMA]), self.observations.rows)
        return float(value + self.observations.log_det_s)
