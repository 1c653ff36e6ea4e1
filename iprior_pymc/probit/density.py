"""The posterior density for NUTS and ADVI: `to_pymc`'s model in a `Chart`, with nothing to compile."""

import numpy as np
import xarray as xr

from iprior_pymc.inference.density import Density
from iprior_pymc.priors import working_dataset
from iprior_pymc.probit import ep
from iprior_pymc.probit.chart import Chart
from iprior_pymc.probit.problem import Problem
from iprior_pymc.probit.space import times
from iprior_pymc.progress import progress

_FAR = 20.0
_UNIT = 0.3  # a typical posterior sd of a working coordinate


class Posterior:
    """The log-density of a position: the free parameters, about EP's estimate, and then z.

    A fixed intercept keeps its place in z, as a standard normal that nothing depends on.
    """

    def __init__(self, problem: Problem, start: ep.Start | None, progressbar: bool) -> None:
        with progress("EP sweeps for a start", enabled=progressbar) as advance:
            evidence = ep.Evidence(problem, start, advance)
            self.centre = evidence.maximise(max_iter=20).position
        self.problem, self.hyperprior = problem, evidence.hyperprior
        operator = self.hyperprior.operator(self.centre)
        self.chart = Chart(operator, evidence.state.gaussian, problem.intercept.sd)
        self.size = len(self.centre) + evidence.state.gaussian.mean.size
        self._base = problem.offset + problem.intercept.mean

    def split(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the working coordinates of the free parameters, and z."""
        count = len(self.centre)
        z = position[count:].reshape(-1, self.problem.link.functions)
        return self.centre + _UNIT * position[:count], z

    def logp(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the log-density, up to a constant, and its gradient."""
        problem, (free, z) = self.problem, self.split(position)
        if not np.abs(free).max(initial=0) < _FAR:
            return -np.inf, np.zeros(self.size)
        operator, vectors = self.hyperprior.operator(free), problem.space.vectors
        weights, jacobian, pullback = self.chart(operator, z)
        latent = vectors @ times(operator.matrix, weights[1:])
        value, scores = problem.likelihood(latent + self._base + problem.intercept.sd * weights[0])
        prior, in_free = self.hyperprior.logp(free)
        value += prior + jacobian - 0.5 * np.vdot(weights, weights)

        projected, gradient = (scores.T @ vectors).T, -weights
        gradient[0] += problem.intercept.sd * scores.sum(axis=0)
        gradient[1:] += times(operator.matrix, projected)
        in_z, in_logs = pullback(gradient, operator.outer(projected, weights[1:]))
        in_free += self.hyperprior.pullback(free, in_logs)
        return float(value), np.concatenate([_UNIT * in_free, in_z.ravel()])

    def expand(self, positions: np.ndarray) -> xr.Dataset:
        """Name draws of shape (chain, draw, size) as `to_pymc`'s variables are named."""
        problem, draws = self.problem, positions.shape[:2]
        free = np.empty((*draws, len(self.centre)))
        weights = np.empty((*draws, problem.space.size + 1, problem.link.functions))
        for at in np.ndindex(draws):
            free[at], z = self.split(positions[at])
            weights[at] = self.chart(self.hyperprior.operator(free[at]), z)[0]
        intercepts = problem.intercept.mean + problem.intercept.sd * weights[:, :, 0]
        posterior = problem.to_dataset(self.hyperprior.values(free), intercepts, weights[:, :, 1:])
        if problem.intercept.sd:
            standard = xr.DataArray(weights[:, :, 0], dims=("chain", "draw", "contrast"))
            posterior["standard_intercept"] = standard[..., 0] if problem.link.binary else standard
        keys = self.hyperprior.coordinates.keys
        return posterior.merge(working_dataset(keys, free)) if keys else posterior

    def density(self) -> Density:
        """Wrap for the samplers."""
        threads = self.problem.space.vectors.size * self.problem.link.functions > 500_000
        return Density(self.logp, np.zeros(self.size), self.expand, 1.5, threads)
