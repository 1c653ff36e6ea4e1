"""The posterior density for NUTS and ADVI: `to_pymc`'s model, in whitened coordinates."""

import numpy as np
import xarray as xr

from iprior_pymc.common.progress import progress
from iprior_pymc.engines.latent import compiled
from iprior_pymc.engines.latent.compiled import Map, Work
from iprior_pymc.engines.latent.draws import named
from iprior_pymc.engines.latent.evidence import Evidence, Start
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.space import Operator
from iprior_pymc.engines.latent.tempering import Tempering
from iprior_pymc.engines.latent.whitening import Whitening
from iprior_pymc.families.probit import Likelihood
from iprior_pymc.inference.density import Density

_THREADED_VALUES = 100_000  # with so many in the design, a gradient is mostly outside Python


class Posterior:
    """The log-density of a position: the free parameters, about the evidence's mode, and then z.

    A fixed intercept keeps its place in z, as a standard normal that nothing depends on.
    """

    def __init__(self, problem: Problem, start: Start | None) -> None:
        with progress("Finding a start") as advance:
            evidence = Evidence(problem, start, advance)
            self.centre = evidence.maximise(max_iter=20).position
        self.problem, self.hyperprior, self.sites = (
            problem,
            evidence.hyperprior,
            evidence.state.sites,
        )
        self.operator, self._whitening = evidence.operator, Whitening(evidence, self.centre)
        self.map, self._form = self._whitening.map, self._whitening.form
        self.units, self.growth = self.map.free[1], self.map.free[5]
        self.size = len(self.centre) + evidence.state.gaussian.mean.size
        values = len(problem.offset) * problem.space.width * problem.link.functions
        self.threads = values > _THREADED_VALUES

    def _free(self, position: np.ndarray) -> np.ndarray:
        return self.centre + self.units * position[: len(self.centre)]

    def _forward(self, position: np.ndarray) -> tuple[float, Work, Map, Operator | None]:
        m, operator, work = self.map, None, Work.of(self.map)
        is_near = np.abs(self._free(position) - self.centre).max(initial=0) < compiled.FAR
        if self.problem.space.design.shaped and is_near:
            # The design is then the operator's own, and only the whitening is compiled.
            operator = self.operator(self._free(position))
            m = m._replace(shares=self._whitening.shares(operator.shape)[0])
            value = compiled.forward(m, position, work)
            weights = self._form.restored(work.columns[2])
            work.latent[:] = m.base + operator.design(self.problem.intercept.sd) @ weights
            return value, work, m, operator
        return compiled.forward(m, position, work), work, m, operator

    def place(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the working coordinates, and the weights above the standardised intercepts."""
        return self._free(position), self._form.restored(self._forward(position)[1].columns[2])

    def latent(self, position: np.ndarray) -> np.ndarray:
        """Give the latent values of the units."""
        return self._forward(position)[1].latent

    def logp(
        self, position: np.ndarray, tempering: Tempering | None = None
    ) -> tuple[float, np.ndarray]:
        """Give the log-density, up to a constant, and its gradient."""
        value, work, m, operator = self._forward(position)
        gradient, in_logs = np.zeros(self.size), np.zeros(len(m.to_logs))
        if not value > -np.inf:
            return -np.inf, gradient

        likelihood, count, in_free = self.problem.likelihood, len(self.centre), None
        if tempering:
            more, scores, in_free = tempering(work.latent, self.units * position[:count])
        elif isinstance(likelihood, Likelihood):
            more, scores = likelihood.compiled(work.latent)
        else:
            extra = self.problem.parameters.extra
            more, scores, in_logs[extra] = likelihood.terms(work.latent, work.parameters[extra])
        if operator:
            design = operator.design(self.problem.intercept.sd)
            in_logs += operator.in_logs(design.slope(scores, self._form.restored(work.columns[2])))
            gradient[count:] = self._form.turned(design.project(scores)).ravel()
        compiled.backward(m, position, work, scores, in_logs, gradient)
        if in_free is not None:
            gradient[:count] += self.units * in_free
        if operator:
            in_shape, slopes = np.zeros(len(in_logs)), self._whitening.shares(operator.shape)[1]
            self.problem.parameters.shape(in_shape)[: slopes.shape[1]] = work.in_shares @ slopes
            gradient[:count] += self.units * self.hyperprior.pullback(
                self._free(position), in_shape
            )
        if self.problem.priors:
            prior, in_free = self.hyperprior.given_logp(self._free(position))
            value, gradient[:count] = value + prior, gradient[:count] + self.units * in_free
        return value + more, gradient

    def expand(self, positions: np.ndarray) -> xr.Dataset:
        """Name draws of shape (chain, draw, size) as `to_pymc`'s variables are named."""
        problem, draws = self.problem, positions.shape[:2]
        free = np.empty((*draws, len(self.centre)))
        weights = np.empty((*draws, problem.space.size + 1, problem.link.functions))
        for at in np.ndindex(draws):
            free[at], weights[at] = self.place(np.ascontiguousarray(positions[at]))
        return named(self.hyperprior, problem, free, weights)

    def density(self) -> Density:
        """Wrap for the samplers."""
        return Density(self.logp, np.zeros(self.size), self.expand, 1.5, self.threads)
