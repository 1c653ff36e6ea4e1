"""An approximate posterior of the parameters around a maximum likelihood estimate.

The estimate of a scale is often 0, where the likelihood's curvature says nothing of how large the
scale may be. So the approximation is centred on a posterior mode, found from the estimate, with
the default priors on the scales and flat ones on the intercept and log sigma.
"""

from functools import cached_property, partial

import numpy as np

from iprior_pymc.engines.marginal.likelihood import SIGMA, Likelihood, noise_dof
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.inference.density import hessian, local_maximum
from iprior_pymc.inference.laplace import Normal, drawn_in
from iprior_pymc.parameters import priors
from iprior_pymc.parameters.definitions import GROUPS, group_of

_SIGMA_REACH = 1.0  # in logs; further down, the likelihood may rise without bound


class Uncertainty:
    """The posterior near the natural values `estimate`.

    Parameters
    ----------
    problem : Problem
    estimate : ndarray
    interpolates : bool
        Whether sigma was held.
    cautious : bool
        Multiply the prior by each term's amplitude. A term of one degree of freedom is then
        hardly shrunk, so that intervals cover whatever the size of its effect, as least squares
        intervals do. A term of many is hardly affected.

    Attributes
    ----------
    mode : ndarray
        The natural values at the mode.
    """

    def __init__(
        self, problem: Problem, estimate: np.ndarray, interpolates: bool, cautious: bool
    ) -> None:
        self.problem, scale = problem, problem.observations.scale
        fixed = problem.parameters.fixed | ({"sigma": estimate[SIGMA]} if interpolates else {})
        self.has_intercept = "intercept" not in fixed
        parameters = problem.parameters.with_fixed({"intercept": scale.centre} | fixed)
        coordinates = parameters.coordinates(problem.sizes)
        self._likelihood = likelihood = Likelihood(
            problem.solver, problem.observations, parameters, coordinates, False, self.has_intercept
        )
        free, self._signs = likelihood.locate(estimate)
        self._transform, groups = (
            likelihood.transform(self._signs),
            [*map(group_of, likelihood.keys)],
        )
        is_amplitude, self._is_sigma = np.isin(groups, ["lambda", "tau"]), np.isin(groups, "sigma")
        self._prior = priors.normal_priors(likelihood.keys, parameters.groups)
        # Integrating the intercept out takes one degree of freedom from sigma.
        self._tilt = 1.0 * (is_amplitude & cautious | self._is_sigma & self.has_intercept)
        noise = np.log(estimate[SIGMA] / scale.whitened_sd) - np.log(likelihood.rows) / 2
        free = np.where(is_amplitude, np.maximum(free, noise), free)
        if len(free):
            reach = np.where(self._is_sigma, _SIGMA_REACH, np.inf)
            widths = partial(likelihood.widths, transform=self._transform)
            with problem.solver.threads():
                free = local_maximum(
                    self._logp, free, 2.0, (free - reach, free + reach), widths, gtol=3e-3
                ).x
        self._free, self.mode = free, self._values(free)

    def _logp(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._likelihood(free, self._transform)
        means, precisions = self._prior
        pull = precisions * (means - free)
        return value + (self._tilt + pull / 2) @ (free - means), gradient + self._tilt + pull

    def _values(self, free: np.ndarray) -> np.ndarray:
        return self._likelihood.values(free, self._signs, 0.0)

    @cached_property
    def _normal(self) -> Normal:
        with self.problem.solver.threads():
            precision = -hessian(self._logp, self._free)
        return Normal.at(self._free, precision, GROUPS["lambda"].prior_sd)

    def sides(self, only_uncertain_scales: bool = False) -> np.ndarray:
        """Give the natural values at `Normal.sides`, each with its best intercept."""
        points = self._normal.sides(~self._is_sigma if only_uncertain_scales else None)
        with self.problem.solver.threads():
            heights = np.array([self._logp(each)[0] for each in (self._free, *points)])
        points = drawn_in(points, self._free, heights[0] - heights[1:])
        return np.reshape([*map(self._values, points)], (len(points), len(self.mode)))

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw natural values, each with the intercept of the mode."""
        free = self._free + rng.standard_normal((count, len(self._free))) @ self._normal.root
        return np.array([*map(self._values, free)])

    @cached_property
    def dof(self) -> float:
        """The degrees of freedom with which sigma is estimated."""
        if not self._is_sigma.any():
            return np.inf
        point, rows = self.problem.point(self.mode), self._likelihood.rows
        gradient = self.problem.solver.evaluate(point).log_det_gradient
        return max(float(noise_dof(rows, point.coefficients, gradient)) - self.has_intercept, 1.0)
