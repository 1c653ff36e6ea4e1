"""The posterior density for NUTS and ADVI: `to_pymc`'s model, in whitened coordinates."""

from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.engines.latent import compiled
from iprior_pymc.engines.latent.compiled_likelihood import callback
from iprior_pymc.engines.latent.draws import named
from iprior_pymc.engines.latent.evidence import Evidence
from iprior_pymc.engines.latent.whitening import Whitening
from iprior_pymc.inference.density import Density
from iprior_pymc.inference.native import packed

_THREADED_VALUES = 100_000  # with so many in the design, a gradient is mostly outside Python
_CHECKED_DRAWS = 10


class Posterior:
    """The log-density of a position: the free parameters, about the evidence's mode, and then z.

    A fixed intercept keeps its place in z, as a standard normal that nothing depends on.

    Attributes
    ----------
    error : float
        If the design `is_interpolated` in its shapes, the most that this changed the
        log-likelihood, at some of the draws that were last named.
    """

    def __init__(
        self, evidence: Evidence, centre: np.ndarray, is_interpolated: bool = False
    ) -> None:
        self.problem = problem = evidence.problem
        self.centre, self.hyperprior, self.operator = centre, evidence.hyperprior, evidence.operator
        whitening = Whitening(evidence, self.centre, is_interpolated)
        self.map, self._form, self.error = whitening.map, whitening.form, 0.0
        self.units, self.growth = self.map.free[1], self.map.free[5]
        self.size = len(self.centre) + evidence.state.gaussian.mean.size
        self._has_design = is_interpolated or not problem.space.design.shaped

    def _free(self, position: np.ndarray) -> np.ndarray:
        return self.centre + self.units * position[..., : len(self.centre)]

    def logp(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the log-density, up to a constant, and its gradient."""
        problem, m, free, count = self.problem, self.map, self._free(position), len(self.centre)
        value = compiled.forward(m, position, work := compiled.room(m), True)
        gradient, in_logs = np.zeros(self.size), np.zeros(len(m.to_logs))
        if not value > -np.inf:
            return -np.inf, gradient
        if not self._has_design:
            operator, weights = self.operator(free), self._form.restored(work.columns[2])
            design = operator.design(problem.intercept.sd)
            work.latent[:] = m.base + design @ weights
        extra = problem.parameters.extra
        more, scores, in_logs[extra] = problem.likelihood.terms(work.latent, work.parameters[extra])
        if not self._has_design:
            in_logs += operator.in_logs(design.slope(scores, weights))
            gradient[count:] = self._form.turned(design.project(scores)).ravel()
        compiled.backward(m, position, work, scores, in_logs, gradient)
        prior, in_free = self.hyperprior.given_logp(free)
        gradient[:count] += self.units * in_free
        return value + more + prior, gradient

    def place(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the working coordinates, and the weights above the standardised intercepts."""
        m, work = self.map, compiled.room(self.map)
        weights = np.empty((*positions.shape[:-1], *work.columns.shape[1:]))
        for at in np.ndindex(positions.shape[:-1]):
            compiled.forward(m, np.ascontiguousarray(positions[at]), work, False)
            weights[at] = work.columns[2]
        return self._free(positions), self._form.restored(weights)

    def _error(self, position: np.ndarray) -> float:
        problem, (free, weights), work = self.problem, self.place(position), compiled.room(self.map)
        compiled.forward(self.map, position.copy(), work, True)
        exact = problem.base + self.operator(free).design(problem.intercept.sd) @ weights
        logs = work.parameters[problem.parameters.extra]
        found, right = (problem.likelihood.terms(each, logs)[0] for each in (work.latent, exact))
        return abs(found - right)

    def expand(self, positions: np.ndarray) -> xr.Dataset:
        """Name draws of shape (chain, draw, size) as `to_pymc`'s variables are named."""
        if self._has_design and self.problem.space.design.shaped:
            every = positions.reshape(-1, self.size)
            self.error = max(map(self._error, every[:: -(-len(every) // _CHECKED_DRAWS)]))
        return named(self.hyperprior, self.problem, *self.place(positions))

    def _native(self) -> tuple[Any, np.ndarray]:
        function, data = callback(self.problem.likelihood)
        places = np.array([function.address, self.problem.parameters.extra.start], dtype=np.int64)
        return compiled.logp, packed(*self.map, places, data)

    def density(self) -> Density:
        """Wrap for the samplers."""
        problem = self.problem
        threads = problem.base.size * problem.space.width > _THREADED_VALUES
        native = self._native if self._has_design and not problem.priors else None
        return Density(self.logp, np.zeros(self.size), self.expand, 1.5, threads, native)
