"""The collapsed sampler as a PyMC step method."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.util import get_random_generator
from scipy.special import logit

from iprior_pymc.common.errors import InputError
from iprior_pymc.engines.selection import moves
from iprior_pymc.engines.selection.latent import Completion
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.slab import FLAT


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

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[Any]]:
        """Make one sweep from `point`, which is all the state there is."""
        problem, rng, trace = self.problem, self.rng, moves.new_trace(self.problem, 1)
        slab, unit = problem.slab, self.observed.y_sd / problem.y_sd
        terms = np.flatnonzero(point.get("switch", []))
        start = np.clip(point.get("kappa_log__", slab.lowest), slab.lowest, slab.highest)
        moves.advance(self.tableau, self.chain, rng, trace, 1, terms, float(start))
        sigma, log_kappa, log_bayes_factor = trace.scalars[0] * [unit, 1, 1]

        scale = np.array([sigma * np.exp(max(log_kappa, FLAT) / 2)])
        drawn = self.completion.draw(trace.gamma, unit * trace.beta, scale, rng)
        centre = (self.observed.y_mean - problem.y_mean) / problem.y_sd
        values = {
            "switch": drawn["switch"][0],
            "pi": logit(drawn["pi"][0]),
            "kappa": log_kappa,
            "slab": drawn["slab"][0],
            "level": rng.normal(centre, sigma / np.sqrt(slab.n)),
            "log_sigma": np.log(sigma),
        }
        moved = {value: np.asarray(values[name]) for name, value in self.names.items()}
        return moved, [{"log_bayes_factor": log_bayes_factor}]
