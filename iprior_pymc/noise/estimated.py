"""Errors that have parameters of their own: a correlation in time, and an sd that varies."""

from dataclasses import dataclass

import numpy as np

from iprior_pymc.kernels import Array, namespace
from iprior_pymc.noise import log_sigma
from iprior_pymc.noise.ar1 import Series
from iprior_pymc.noise.observations import Observations
from iprior_pymc.parameters.definitions import Group


@dataclass(frozen=True)
class Noise:
    """The errors' structure. Its `extra` parameters are any rho, then the sd's coefficients."""

    series: Series | None
    spread: log_sigma.LogSigma | None

    @property
    def keys(self) -> list[str]:
        """The names of the parameters."""
        return ["rho"] * bool(self.series) + (self.spread.keys if self.spread else [])

    @property
    def groups(self) -> dict[str, Group]:
        """Their default priors."""
        return {"log_sigma": log_sigma.GROUP} | ({"rho": self.series.group} if self.series else {})

    def coefficients(self, extra: Array) -> Array:
        """Pick the sd's coefficients from the last axis."""
        return extra[..., int(bool(self.series)) :]

    def at(self, plain: Observations, extra: np.ndarray) -> Observations:
        """Give observations that have these errors, from those with independent ones."""
        if not self.keys:
            return plain
        weights, correlation = plain.weights, plain.correlation
        if self.spread:
            weights = weights * np.exp(-2 * self.spread.columns @ self.coefficients(extra))
        if self.series:
            correlation = self.series.correlation(extra[0])
        return plain.with_errors(weights, correlation)

    def covariance(self, known: np.ndarray, extra: Array) -> Array:
        """Give the errors' covariance over sigma squared from its `known` part, in tensors too."""
        xp, sds = namespace(extra), np.sqrt(known.diagonal())
        correlation = self.series.matrix(extra[0]) if self.series else known / np.outer(sds, sds)
        if self.spread:
            sds = sds * xp.exp(xp.dot(self.spread.columns, self.coefficients(extra)))
        return correlation * sds[:, None] * sds
