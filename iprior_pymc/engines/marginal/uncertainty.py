"""An approximate posterior of the parameters: the method ``laplace``, and the errors of ``ml``.

The estimate of a scale is often 0, where the likelihood's curvature says nothing of how large the
scale may be. So the approximation is centred on a posterior mode, found from the estimate, with
the default priors on the scales and flat ones on the intercept and log sigma.
"""

from functools import cached_property, partial

import numpy as np
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.engines.marginal import ml
from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA, Likelihood
from iprior_pymc.engines.marginal.modes import Mode
from iprior_pymc.engines.marginal.noise_floor import learned_floor
from iprior_pymc.engines.marginal.posterior import positive_search
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.search import Search
from iprior_pymc.inference.ascent import ascend, curvature
from iprior_pymc.inference.groups import APPROXIMATE_SHAPE
from iprior_pymc.inference.laplace import REACH, Normal, log_integral, split_normal_sides
from iprior_pymc.inference.output import results
from iprior_pymc.parameters.definitions import GROUPS, group_of
from iprior_pymc.parameters.hyperprior import Hyperprior

_NO_MODE = "The function leaves the errors too little for a normal approximation. Fit by nuts."
_POINTS = 128  # for the evidence, to about 0.05 in its log
_OUTWEIGHED, _MOST_RIVALS = 10.0, 3  # a log-likelihood that no prior makes up, and modes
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
        self.has_intercept = "intercept" not in problem.parameters.fixed
        held = {"intercept": scale.centre} | ({"sigma": estimate[SIGMA]} if interpolates else {})
        parameters = problem.parameters.with_fixed(held)
        self._prior = Hyperprior(parameters, problem.sizes, {} if cautious else problem.priors)
        rows = problem.solver, problem.observations, parameters, self._prior.coordinates
        self._likelihood = likelihood = Likelihood(*rows, False, self.has_intercept)
        free, self._signs = likelihood.locate(estimate)
        self._transform = likelihood.transform(self._signs)
        groups = np.array([*map(group_of, likelihood.keys)], dtype=str)
        is_amplitude, self._is_sigma = np.isin(groups, ["lambda", "tau"]), groups == "sigma"
        # Integrating the intercept out takes one degree of freedom from sigma.
        is_profiled = self.has_intercept and not problem.solver.is_restricted
        self._tilt = 1.0 * (is_amplitude & cautious | self._is_sigma & is_profiled)
        noise = np.log(estimate[SIGMA] / scale.whitened_sd) - np.log(likelihood.rows) / 2
        is_size = (is_amplitude | (groups == "sd")) & (self._prior.precisions > 0)
        free = np.where(
            is_size, np.maximum(free, noise), np.where(groups == "cor", free.clip(-3, 3), free)
        )
        self._floor = 0.0 if cautious else learned_floor(problem)
        if self._floor:
            free[self._is_sigma] = np.maximum(free[self._is_sigma], np.log(self._floor))
        free = likelihood.resolved(free, self._transform)
        reach, widths = (
            np.where(
                self._is_sigma & interpolates
                | self._is_sigma
                & likelihood.leaves_under(likelihood.rows / 2, free, self._transform),
                np.inf if self._floor else _SIGMA_REACH,
                np.inf,
            ),
            partial(likelihood.widths, transform=self._transform),
        )
        with problem.solver.threads():
            top = ascend(self._logp, free, 3e-4, widths, (free - reach, free + reach))
        self._free, self._top, self.mode = top.position, top, self._values(top.position)
        self.reached = top.reached and bool((np.abs(top.position - free) < reach).all())

    def _logp(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._likelihood(free, self._transform)
        prior, pull = self._prior.logp(free)
        if self._floor:
            below = (self._floor * np.exp(-free[self._is_sigma].sum())) ** 2
            prior, pull = prior - below / 2, pull + below * self._is_sigma
        return value + prior + self._tilt @ free, gradient + pull + self._tilt

    def _values(self, free: np.ndarray) -> np.ndarray:
        return self._likelihood.values(free, self._signs, 0.0)

    @cached_property
    def _normal(self) -> Normal:
        with self.problem.solver.threads():
            precision = curvature(self._logp, self._free, gradient=self._top.gradient)
        return Normal.at(self._free, precision, GROUPS["lambda"].prior_sd)

    @property
    def log_mass(self) -> float:
        """The log of the posterior's mass about the mode, by Laplace's formula."""
        return self._top.value + np.linalg.slogdet(self._normal.root)[1]

    def sides(self, only_uncertain_scales: bool = False) -> np.ndarray:
        """Give the natural values at `Normal.sides`, each with its best intercept."""
        points = self._sides(~self._is_sigma if only_uncertain_scales else None)
        return np.reshape([*map(self._values, points)], (len(points), len(self.mode)))

    def _sides(self, uncertain_among: np.ndarray | None = None) -> np.ndarray:
        points = self._normal.sides(uncertain_among)
        with self.problem.solver.threads():
            heights = np.array([self._logp(each)[0] for each in points])
        return split_normal_sides(points, self._free, self._top.value - heights)

    def draw(self, rng: np.random.Generator) -> xr.Dataset:
        """Draw from a split normal along each axis, laid out as a posterior."""
        problem, size = self.problem, len(self._free)
        sides = self._sides()
        steps = (sides - self._free).reshape(size, 2, size) / REACH
        normals = rng.standard_normal((*APPROXIMATE_SHAPE, size))
        free = self._free + normals.clip(0) @ steps[:, 0] - normals.clip(max=0) @ steps[:, 1]
        values = problem.parameters.values(self._prior.coordinates.logs(free), self._signs)
        if self.has_intercept:
            # Its sd follows the groups' and the errors', so it is found to each side too.
            points = np.vstack([self.mode, *map(self._values, sides)])
            logs = np.log(
                [e[SIGMA] / problem.solver.intercept(problem.point(e))[1] ** 0.5 for e in points]
            )
            moves = (logs[1:] - logs[0]).reshape(size, 2) / REACH
            sds = np.exp(
                logs[0] + normals.clip(0) @ moves[:, 0] - normals.clip(max=0) @ moves[:, 1]
            )
            values[..., INTERCEPT] = self.mode[INTERCEPT] + sds * rng.standard_normal(sds.shape)
        return problem.parameters.to_dataset(values)

    def log_evidence(self) -> float:
        """Integrate every parameter out of the likelihood."""

        def logp(free: np.ndarray) -> float:
            logs = self._prior.coordinates.logs(free)
            found = self.problem.integrated(self.problem.parameters.values(logs, self._signs))
            return found + self._prior.logp(free)[0]

        with self.problem.solver.threads(), np.errstate(all="ignore"):
            return log_integral(logp, self._normal, _POINTS) + self._prior.log_constant

    @cached_property
    def dof(self) -> float:
        """The degrees of freedom with which sigma is estimated."""
        if not self._is_sigma.any():
            return np.inf
        left = self._likelihood.noise_dof(self._free, self._transform)
        return max(
            float(left) - (self.has_intercept and not self.problem.solver.is_restricted), 1.0
        )


def _rivals(search: Search) -> list[Mode]:
    """List the best mode of the likelihood, and any at other shapes that the prior may prefer."""
    found = [best := search.best]
    if best.bounded and search.is_shape.any():
        search.follow(np.where(search.is_shape | search.is_amplitude, 0, best.free), best.signs)
        for mode in sorted(search.modes, key=lambda mode: -mode.value):
            gaps = [np.abs(mode.free - each.free)[search.is_shape].max() for each in found]
            if mode.bounded and mode.value > best.value - _OUTWEIGHED and min(gaps) > 1:
                found.append(mode)
    return found[:_MOST_RIVALS]


def fit(problem: Problem, *, seed: int | None = None, progressbar: bool = True) -> xr.DataTree:
    """Find the posterior's mode, about which `Uncertainty` approximates it. No `seed` is needed."""
    if "intercept" in problem.priors:
        raise InputError("laplace needs the default prior on the intercept. Fit by nuts.")
    if problem.design.is_classical and not problem.priors:
        return ml.report(problem, ml.maximise(problem), "laplace")
    search = positive_search(problem)
    each = [
        (Uncertainty(problem, search.start_at(mode), False, cautious=False), mode)
        for mode in _rivals(search)
    ]
    found, best = max(each, key=lambda pair: pair[0].log_mass) if each[1:] else each[0]
    notes = [] if found.reached and (best.bounded or learned_floor(problem)) else [_NO_MODE]
    posterior = problem.parameters.to_dataset(found.mode[None, None])
    return results({"posterior": posterior}, "laplace", not notes, notes)
