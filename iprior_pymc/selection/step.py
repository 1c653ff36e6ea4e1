"""The collapsed sampler as a PyMC step method."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.util import get_random_generator

from iprior_pymc.errors import InputError
from iprior_pymc.selection import moves
from iprior_pymc.selection.problem import Problem
from iprior_pymc.selection.pymc_model import pseudo_prior, singular_root
from iprior_pymc.selection.slab import FLAT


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
        self.root, self.pseudo_prior = singular_root(problem), pseudo_prior(problem)
        self.tableau, self.chain = moves.new_chain(problem)

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[Any]]:
        """Make one sweep from `point`, which is all the state there is."""
        problem, rng, trace = self.problem, self.rng, moves.new_trace(self.problem, 1)
        space, slab = problem.space, problem.slab
        terms = np.flatnonzero(point.get("switch", []))
        start = np.clip(point.get("kappa_log__", slab.lowest), slab.lowest, slab.highest)
        moves.advance(self.tableau, self.chain, rng, trace, 1, terms, float(start))
        gamma, (sigma, log_kappa, log_bayes_factor) = trace.gamma[0], trace.scalars[0]

        eligible = space.eligible(gamma)
        pi = rng.beta(1 + gamma.sum(), 1 + (eligible & ~gamma).sum())
        chance = pi if space.learned else space.probability[space.free]
        values = {
            "switch": np.where(eligible, gamma, rng.random(len(gamma)) < chance).astype(int),
            "pi": np.log(pi / (1 - pi)),
            "kappa": log_kappa,
            "slab": self._slab(gamma, trace.beta[0], sigma * np.exp(max(log_kappa, FLAT) / 2)),
            "level": rng.normal(0, sigma / np.sqrt(slab.n)),
            "log_sigma": np.log(sigma),
        }
        moved = {value: np.asarray(values[name]) for name, value in self.names.items()}
        return moved, [{"log_bayes_factor": log_bayes_factor}]

    def _slab(self, gamma: np.ndarray, beta: np.ndarray, scale: float) -> np.ndarray:
        """Draw the coefficients that are out from their prior, given those that are in."""
        inside = self.problem.columns(gamma)
        if self.root is None:
            slab = self.rng.normal(*self.pseudo_prior)
            slab[inside] = beta[inside]
            return slab
        z, rows = self.rng.normal(0, scale, self.root.shape[1]), self.root[inside]
        return z + np.linalg.lstsq(rows, beta[inside] - rows @ z, rcond=1e-10)[0]
