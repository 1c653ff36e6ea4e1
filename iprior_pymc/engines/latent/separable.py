"""The posterior of separable classes under one kernel of full rank, partly collapsed for NUTS.

Separable classes make each row's likelihood a step, which steepens without limit as the scale c
grows, so that no step size suits every scale. But a prior of full rank holds some independent
noise: the covariance ``c^2 K + sd^2 1 1'`` of the latent values exceeds a diagonal ``t D``, with t
close to ``c^2``. Integrating that noise out divides each latent value by ``sqrt(1 + t D_i)``,
which keeps the steepness bounded. The noise is drawn again afterwards, exactly.

In units of ``sqrt(D)``, let n span the null space of K, and write the vector of ones as
``u n + r``. With ``S = (sd u)^2``, ``t = c^2 S / (c^2 + S)`` and ``v = S - t``, what remains is::

    b b' + U diag(c^2 M - t) U',    b = n sqrt(v) + r S / (u sqrt(v)),    U M U' = K - r r' / u^2
"""

import numpy as np
import xarray as xr
from scipy import linalg

from iprior_pymc.engines.latent import ep
from iprior_pymc.engines.latent.compiled import FAR
from iprior_pymc.engines.latent.density import Posterior
from iprior_pymc.engines.latent.draws import named
from iprior_pymc.engines.latent.products import combine, project
from iprior_pymc.engines.latent.sites import Sites
from iprior_pymc.engines.latent.space import Space
from iprior_pymc.engines.latent.tempering import Tempering
from iprior_pymc.inference.density import Density
from iprior_pymc.solvers.loadings import Matrix

_MAX_TRIES = 1 << 20
_MIXED = 512  # the most weights that are whitened together


def _spectrum(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """Give the kernel's eigenvalues and vectors among the rows, but for the constant's."""
    values, vectors = linalg.eigh(space.design.gram(space.design.reference_shape)[0], driver="evd")
    return values[1:], vectors[:, 1:]


def times(diagonal: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Multiply columns by a diagonal matrix."""
    return diagonal[:, None] * values


def suits(posterior: Posterior) -> bool:
    """Say whether the classes are separable, and each row has a latent value of its own."""
    problem, space = posterior.problem, posterior.problem.space
    design, is_alone = space.design, len(space.norms) == len(posterior.centre) == 1
    if not (
        is_alone and space.columns.plan.on_cells and not design.shaped and posterior.growth[0] > 0.5
    ):
        return False
    values = _spectrum(space)[0]
    return bool(
        space.size == problem.likelihood.totals.sum()
        and values.min() > 1e-5 * values.max()
        and problem.intercept.sd
        and posterior.hyperprior.signs.min() > 0
        and not (problem.offset + problem.intercept.mean).any()
    )


class Collapsed:
    """The log-density of the scale and of the remainder's standard normal weights, b's first."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.problem = posterior, posterior.problem
        self.hyperprior, space = posterior.hyperprior, posterior.problem.space
        self._values, self._vectors = _spectrum(space)

        # D is each row's variance given the others, shrunk until K can spare it.
        root = 1 / np.linalg.norm(self._vectors / self._values, axis=1)
        self._null = root / np.linalg.norm(root)
        rest = 1 / root - self._null * (self._null @ (1 / root))
        self._tilt = rest / (self._null @ (1 / root))  # r / u
        spared = np.column_stack([np.eye(len(root)) - np.outer(self._null, self._null), self._tilt])
        root /= 1.01 * np.linalg.norm(((self._vectors / self._values).T * root) @ spared, 2)
        self._noise, self._most = (
            root**2,
            (self.problem.intercept.sd * self._null @ (1 / root)) ** 2,
        )
        factor = self._vectors * self._values / root[:, None]
        spectrum, axes = linalg.eigh(factor @ factor.T - np.outer(self._tilt, self._tilt))
        self._spectrum, self._axes = spectrum[:0:-1], np.ascontiguousarray(axes[:, :0:-1])

        # The likelihood now hardly depends on the scale, so one whitening serves every scale.
        _, _, first, amplitudes, gains = self._parts(posterior.centre)
        design = times(gains, np.column_stack([first, self._axes * amplitudes]))
        sites = posterior.sites
        assert isinstance(sites, Sites)
        gaussian = ep.propagate(self.problem, Matrix.of(design), sites, 0.3, lambda: None).gaussian
        self._mean, self._mixed = (
            gaussian.mean,
            min(_MIXED // self.problem.link.functions, _MIXED // 8, len(design)),
        )
        self.size = 1 + self._mean.size
        self._sds = 1 / np.sqrt(1 + (design**2).T @ np.einsum("iaa->ia", gaussian.precisions))
        self._sds[: self._mixed] = 1
        leading = design[:, : self._mixed]
        curvature = np.einsum(
            "ui,uab,uj->iajb", leading, gaussian.precisions, leading, optimize=True
        )
        precision = curvature.reshape(2 * (self._mixed * self.problem.link.functions,))
        self._mixing = np.linalg.inv(np.linalg.cholesky(precision + np.eye(len(precision)))).T

    def _parts(self, free: np.ndarray) -> tuple[float, float, np.ndarray, np.ndarray, np.ndarray]:
        """Give c squared, t, b, the amplitudes along U, and the gains that shrink the rows."""
        square = (
            float(
                self.problem.parameters.coefficients(
                    self.hyperprior.coordinates.logs(free), self.hyperprior.signs
                )[0]
            )
            ** 2
        )
        t = square * self._most / (square + self._most)
        sd = self._most / np.sqrt(square + self._most)  # the root of v
        first = self._null * sd + self._tilt * (self._most / sd)
        gains = np.sqrt(self._noise / (1 + t * self._noise))
        return square, t, first, np.sqrt(square * self._spectrum - t), gains

    def _split(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = position[1:].reshape(self._mean.shape) * self._sds
        z[: self._mixed] = (self._mixing @ z[: self._mixed].ravel()).reshape(self._mixed, -1)
        return self.posterior.centre + self.posterior.units * position[:1], self._mean + z

    def _latent(self, weights: np.ndarray, *parts: np.ndarray) -> np.ndarray:
        first, amplitudes, gains = parts
        along = combine(self._axes, times(amplitudes, weights[1:]))
        return times(gains, np.outer(first, weights[0]) + along)

    def latent(self, position: np.ndarray) -> np.ndarray:
        """Give the shrunken latent values of the rows."""
        free, weights = self._split(position)
        return self._latent(weights, *self._parts(free)[2:])

    def logp(
        self, position: np.ndarray, tempering: Tempering | None = None
    ) -> tuple[float, np.ndarray]:
        """Give the log-density, up to a constant, and its gradient."""
        free, weights = self._split(position)
        if not abs(free[0] - self.posterior.centre[0]) < FAR:
            return -np.inf, np.zeros_like(position)
        square, t, first, amplitudes, gains = self._parts(free)
        latent = self._latent(weights, first, amplitudes, gains)
        if tempering:
            value, scores, in_tempering = tempering(latent, free - self.posterior.centre)
        else:
            (value, scores), in_tempering = self.problem.likelihood.compiled(latent), np.zeros(1)
        prior, in_free = self.hyperprior.logp(free)
        pulls = times(gains, scores)
        projected, gradient = project(self._axes, pulls), -weights
        gradient[0] += first @ pulls
        gradient[1:] += times(amplitudes, projected)

        # Derivatives in log c: half that of t is t v / S.
        half, sd = t * self._most / (square + self._most), self._most / np.sqrt(square + self._most)
        in_log = np.vecdot(projected, weights[1:]) @ ((square * self._spectrum - half) / amplitudes)
        in_log += (first - 2 * sd * self._null) @ (pulls @ weights[0]) * half / sd**2
        in_log -= half * gains**2 @ np.vecdot(scores, latent)
        in_free += self.hyperprior.pullback(free, in_log * self.problem.parameters.exponents[0])
        in_free += in_tempering
        mixed = gradient[: self._mixed]
        mixed[:] = (mixed.ravel() @ self._mixing).reshape(mixed.shape)
        value += prior - 0.5 * np.vdot(weights, weights)
        gradient *= self._sds
        return float(value), np.concatenate([self.posterior.units * in_free, gradient.ravel()])

    def _errors(self, latent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the standard normal errors with which each row's own class wins, by rejection."""
        differences = self.problem.link.differences[self.problem.likelihood.labels]
        errors, waiting, tries = np.empty_like(latent), np.arange(len(latent)), 1
        while len(waiting):
            drawn = rng.standard_normal((len(waiting), tries, latent.shape[1]))
            wins = ((latent[waiting, None] + drawn) @ differences[waiting].mT > 0).all(axis=2)
            errors[waiting] = drawn[np.arange(len(waiting)), wins.argmax(axis=1)]
            waiting = waiting[~wins.any(axis=1)]
            tries = min(4 * tries, _MAX_TRIES // (len(waiting) + 1))
        return errors

    def expand(self, positions: np.ndarray) -> xr.Dataset:
        """Draw the noise, and recover the model's own intercepts and weights."""
        rng = np.random.default_rng(positions[0, 0, :4].copy().view(np.uint64))
        draws, vectors = positions.shape[:2], self._vectors
        free, weights = (
            np.empty((*draws, 1)),
            np.empty((*draws, len(vectors) + 1, self._mean.shape[1])),
        )
        for at in np.ndindex(draws):
            free[at], remainder = self._split(positions[at])
            square, t, *parts = self._parts(free[at])
            latent, total = self._latent(remainder, *parts), 1 + t * self._noise
            values = times(np.sqrt(total), latent + times(1 - 1 / total, self._errors(latent, rng)))
            values += times(np.sqrt(1 - 1 / total), rng.standard_normal(latent.shape))
            weights[at][-1] = values.mean(axis=0) / self.problem.intercept.sd
            idle = rng.standard_normal(latent.shape[1]) / np.sqrt(
                len(vectors)
            )  # the kernel is centred
            weights[at][:-1] = (
                vectors @ times(square**-0.5 / self._values, vectors.T @ values) + idle
            )
        return named(self.hyperprior, self.problem, free, weights)

    def density(self) -> Density:
        """Wrap for the sampler."""
        return Density(
            self.logp, np.zeros(1 + self._mean.size), self.expand, 1.5, self.posterior.threads
        )
