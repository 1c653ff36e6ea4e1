"""The collapsed sampler as a PyMC step method."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.util import get_random_generator
from scipy.special import logit

from iprior_pymc.common.errors import InputError
from iprior_pymc.engines.selection import moves, probit
from iprior_pymc.engines.selection.latent import Completion
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.slab import FLAT

PROBIT_SWEEPS = 10  # to a step: together they cost about as much as PyMC's handling of a draw

type Point = dict[str, np.ndarray]


class CollapsedGibbs(BlockedStep):
    """Update every variable of `Selection.to_pymc`. Get one from `Selection.step_method`.

    A step moves the indicators and kappa with all else integrated out, and then draws the rest
    from its exact conditional, so it leaves the whole joint posterior invariant.
    """

    name = "collapsed_gibbs"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"log_bayes_factor": (float, [])}
    _state_class = StepMethodState

    def __init__(self, *, problem: Problem, model: pm.Model | None = None) -> None:
        model = pm.modelcontext(model)
        self.problem, self.vars, self.rng = problem, model.value_vars, get_random_generator()
        own = {"switch", "pi", "kappa", "slab", "level", "log_sigma"}
        self.names = {rv.name: model.rvs_to_values[rv].name for rv in model.free_RVs}
        terms = list(model.coords.get("term", ()))
        if not own.issuperset(self.names) or terms != problem.predictors.terms:
            raise InputError("The step method needs the model that to_pymc() gave, unchanged.")
        # The model keeps its own units if pm.observe gives it another response.
        y = np.asarray(model.rvs_to_values[model.observed_RVs[0]].eval(), float)
        if y.shape != problem.predictors.y.shape or not 0 < y.std() < np.inf:
            raise InputError("The step method needs a response that varies, with one for each row.")
        self.observed, self.completion = problem.with_response(y), Completion(problem)
        self.tableau, self.chain = moves.new_chain(self.observed)

    def step(self, point: Point) -> tuple[Point, list[Any]]:
        """Make one sweep from `point`, which is all the state there is."""
        problem, rng, trace = self.problem, self.rng, moves.new_trace(self.problem, 1)
        moves.advance(self.tableau, self.chain, rng, trace, 1, *self._start(point))
        unit = self.observed.y_sd / problem.y_sd
        sigma, log_kappa, log_bayes_factor = trace.scalars[0] * [unit, 1, 1]
        values = self._completed(trace.gamma, unit * trace.beta, sigma, log_kappa)
        centre = (self.observed.y_mean - problem.y_mean) / problem.y_sd
        values["level"] = rng.normal(centre, sigma / np.sqrt(problem.slab.n))
        return self._named(values), [{"log_bayes_factor": log_bayes_factor}]

    def _start(self, point: Point) -> tuple[np.ndarray, float]:
        """Give the terms that are switched on, and log(kappa)."""
        slab = self.problem.slab
        log_kappa = np.clip(point.get("kappa_log__", slab.lowest), slab.lowest, slab.highest)
        return np.flatnonzero(point.get("switch", [])), float(log_kappa)

    def _completed(
        self, gamma: np.ndarray, beta: np.ndarray, sigma: float, log_kappa: float
    ) -> dict[str, Any]:
        """Give every free variable but the level, from a trace's one draw."""
        scale = np.array([sigma * np.exp(max(log_kappa, FLAT) / 2)])
        drawn = self.completion.draw(gamma, beta, scale, self.rng)
        return {
            "switch": drawn["switch"][0],
            "pi": logit(drawn["pi"][0]),
            "kappa": log_kappa,
            "slab": drawn["slab"][0],
            "log_sigma": np.log(sigma),
        }

    def _named(self, values: dict[str, Any]) -> Point:
        return {value: np.asarray(values[name]) for name, value in self.names.items()}


class ProbitGibbs(CollapsedGibbs):
    """The same for a probit, whose step first draws a latent response from the coefficients."""

    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"signal_sd": (float, [])}

    def step(self, point: Point) -> tuple[Point, list[Any]]:
        """Make several sweeps from `point`, since each moves less far than a linear model's."""
        problem, latent = self.problem, probit.new_latent(self.observed)
        switch = np.asarray(point.get("switch", []), bool)
        beta = self.completion.coefficients(switch & problem.space.eligible(switch), point["slab"])
        latent.means[:] = point["level"] + beta @ latent.columns
        trace, start = moves.new_trace(problem, 1), self._start(point)
        probit.advance(latent, self.tableau, self.chain, self.rng, trace, PROBIT_SWEEPS, *start)
        level, log_kappa, signal_sd = trace.scalars[0]
        values = self._completed(trace.gamma, trace.beta, 1.0, log_kappa) | {"level": level}
        return self._named(values), [{"signal_sd": signal_sd}]


def step_for(problem: Problem, model: pm.Model | None) -> CollapsedGibbs:
    """Give the step method for this problem's `to_pymc` model."""
    return (ProbitGibbs if problem.slab.binary else CollapsedGibbs)(problem=problem, model=model)
