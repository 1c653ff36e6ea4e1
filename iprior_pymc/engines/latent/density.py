"""The posterior density for NUTS and ADVI: `to_pymc`'s model whitened, with no compiling."""

import numpy as np
import xarray as xr

from iprior_pymc.common.progress import progress
from iprior_pymc.engines.latent import approximation
from iprior_pymc.engines.latent.draws import named
from iprior_pymc.engines.latent.evidence import Evidence, Start
from iprior_pymc.engines.latent.gaussian import Gaussian
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.products import combine, project
from iprior_pymc.engines.latent.space import Operator
from iprior_pymc.engines.latent.tempering import Walls
from iprior_pymc.engines.latent.whitening import Whitening
from iprior_pymc.inference.density import Density
from iprior_pymc.parameters.definitions import group_of

FAR = 20.0
_MIXED = 512
_UNIT = 0.3  # a typical posterior sd of a working coordinate


def _blunting(evidence: Evidence, centre: np.ndarray) -> np.ndarray:
    """Measure the share of the sites' variance that grows with each free parameter.

    It is near 0 for noisy classes. For separable ones, whose data fix only the function's signs, it
    is near 1 for the scale, and the whitening then comes close to the
    non-centred form.
    """
    problem, state, shares = evidence.problem, evidence.state, np.zeros(len(centre))
    covariances = state.gaussian.covariances(state.gaussian.design)
    for at, nudge in enumerate(np.eye(len(centre))):
        if group_of(evidence.hyperprior.coordinates.keys[at]) in ("lambda", "tau"):
            operator = evidence.hyperprior.operator(centre + nudge)
            nudged = approximation.approximate(problem, operator, state.sites, 0.05).gaussian
            before, after = (np.vdot(g.precisions, covariances) for g in (state.gaussian, nudged))
            shares[at] = (before / (after + 1e-300) - 1) / np.expm1(2)
    shares[shares < 0.25] = 0  # such growth soon stops
    return shares / max(1, 1.001 * shares.sum())


def whitener(weights: np.ndarray, latent: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Give a root of the covariance among directions, from their weights and latent values."""
    functions = precisions.shape[1]
    precision = np.kron(weights.T @ weights, np.eye(functions))
    for a, b in np.ndindex(functions, functions):
        precision[a::functions, b::functions] += (latent.T * precisions[:, a, b]) @ latent
    return np.linalg.inv(np.linalg.cholesky(precision)).T


class Posterior:
    """The log-density of a position: the free parameters, about the evidence's mode, and then z.

    A fixed intercept keeps its place in z, as a standard normal that nothing depends on.
    """

    def __init__(self, problem: Problem, start: Start | None) -> None:
        with progress("Finding a start") as advance:
            evidence = Evidence(problem, start, advance)
            self.centre = evidence.maximise(max_iter=20).position
            self.blunting = _blunting(evidence, self.centre)
        self.problem, self.hyperprior = problem, evidence.hyperprior
        self.units = np.minimum(_UNIT, self.hyperprior.widths)
        operator = self.hyperprior.operator(self.centre)
        self.whitening = Whitening(operator, evidence.state.gaussian, problem.intercept.sd)
        self.size = len(self.centre) + evidence.state.gaussian.mean.size
        self.sites = evidence.state.sites
        self.threads = len(problem.offset) * problem.space.width * problem.link.functions > 500_000
        self.mixed = min(_MIXED // problem.link.functions, 64)
        self._mixed = self.whitening.strongest[: self.mixed]
        self._mixing = self._whitener(operator, evidence.state.gaussian)

    def _whitener(self, operator: Operator, gaussian: Gaussian) -> np.ndarray:
        """Whiten the strongest rows of z across the classes, which the whitening treats alike."""
        z = np.zeros_like(gaussian.mean)
        origin, columns = self.whitening(operator, z, 1.0)[0], []
        for row in self._mixed:
            z[row, 0] = 1
            columns.append(np.roll((self.whitening(operator, z, 1.0)[0] - origin)[:, 0], -1))
            z[row, 0] = 0
        weights = np.transpose(columns)
        return whitener(weights, gaussian.design @ weights, gaussian.precisions)

    def _split(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the working coordinates of the free parameters, and z."""
        count = len(self.centre)
        z = position[count:].reshape(-1, self.problem.link.functions).copy()
        z[self._mixed] = (self._mixing @ z[self._mixed].ravel()).reshape(-1, z.shape[1])
        return self.centre + self.units * position[:count], z

    def _sharpness(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the whitening's sharpness, and the gradient of its log.

        The sites' variance is taken as a constant plus a part that grows with each scale squared.
        """
        parts = self.blunting * np.exp(2 * (free - self.centre))
        variance = 1 - self.blunting.sum() + parts.sum()
        return variance**-0.5, -parts / variance

    def place(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the working coordinates, and the weights below the standardised intercepts."""
        free, z = self._split(position)
        return free, self.whitening(self.hyperprior.operator(free), z, self._sharpness(free)[0])[0]

    def _latent(self, operator: Operator, weights: np.ndarray) -> np.ndarray:
        latent = combine(self.problem.space.vectors, operator.times(weights[1:]))
        return latent + (self.problem.base + self.problem.intercept.sd * weights[0])

    def latent(self, position: np.ndarray) -> np.ndarray:
        """Give the latent values of the units."""
        free, z = self._split(position)
        operator = self.hyperprior.operator(free)
        return self._latent(operator, self.whitening(operator, z, self._sharpness(free)[0])[0])

    @np.errstate(over="ignore", invalid="ignore")  # NUTS takes such a step as a divergence
    def logp(self, position: np.ndarray, walls: Walls | None = None) -> tuple[float, np.ndarray]:
        """Give the log-density, up to a constant, and its gradient."""
        problem, (free, z) = self.problem, self._split(position)
        if not np.abs(free - self.centre).max(initial=0) < FAR:
            return -np.inf, np.zeros(self.size)
        operator, vectors = self.hyperprior.operator(free), problem.space.vectors
        sharpness, sharpening = self._sharpness(free)
        weights, jacobian, pullback = self.whitening(operator, z, sharpness)
        latent, extra = self._latent(operator, weights), problem.parameters.extra
        if has_extra := extra.stop > extra.start:
            likelihood = problem.likelihood.at(np.exp(operator.logs[extra]))
            value, scores = likelihood(latent)
            in_walls = np.zeros(1)
        else:
            value, scores, in_walls = self.likelihood(latent, free, walls)
        prior, in_free = self.hyperprior.logp(free)
        value += prior + jacobian - 0.5 * np.vdot(weights, weights)

        projected, gradient = project(vectors, scores), -weights
        gradient[0] += problem.intercept.sd * scores.sum(axis=0)
        gradient[1:] += operator.times(projected)
        in_z, in_logs, in_sharpness = pullback(gradient, projected)
        if has_extra:
            in_logs[extra] += likelihood.extra_gradient(latent)
        in_free += self.hyperprior.pullback(free, in_logs)
        in_free += in_sharpness * sharpening + in_walls
        in_z[self._mixed] = (in_z[self._mixed].ravel() @ self._mixing).reshape(-1, z.shape[1])
        return float(value), np.concatenate([self.units * in_free, in_z.ravel()])

    def likelihood(
        self, latent: np.ndarray, free: np.ndarray, walls: Walls | None
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Give the log-likelihood, and its gradients in the latent values and the parameters."""
        if walls:
            return walls(latent, free - self.centre)
        value, scores = self.problem.likelihood(latent)
        return value, scores, np.zeros(1)

    def expand(self, positions: np.ndarray) -> xr.Dataset:
        """Name draws of shape (chain, draw, size) as `to_pymc`'s variables are named."""
        problem, draws = self.problem, positions.shape[:2]
        free = np.empty((*draws, len(self.centre)))
        weights = np.empty((*draws, problem.space.size + 1, problem.link.functions))
        for at in np.ndindex(draws):
            free[at], weights[at] = self.place(positions[at])
        return named(self.hyperprior, problem, free, weights)

    def density(self) -> Density:
        """Wrap for the samplers."""
        return Density(self.logp, np.zeros(self.size), self.expand, 1.5, self.threads)
