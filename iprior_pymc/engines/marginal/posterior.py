"""The posterior density of a regression, for NUTS and ADVI.

Under the default priors it is the solver's likelihood plus a closed-form prior, so no PyTensor
graph is compiled. Other priors go through the compiled `to_pymc` model. The tests hold the two
equal.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.engines.marginal.likelihood import Likelihood
from iprior_pymc.engines.marginal.ml import objective, origins
from iprior_pymc.engines.marginal.noise_floor import known_floor, searched_floor
from iprior_pymc.engines.marginal.noncentred import noncentred
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.search import Search
from iprior_pymc.inference.ascent import ascend
from iprior_pymc.inference.density import LARGE_OPERATIONS, Density
from iprior_pymc.inference.guide import axes_with
from iprior_pymc.inference.nuts import FEWER_DRAWS, Run
from iprior_pymc.parameters import priors
from iprior_pymc.solvers.banded import Banded
from iprior_pymc.solvers.base import Solver
from iprior_pymc.solvers.dense import Dense
from iprior_pymc.solvers.interpolated import Interpolated

_CHECKED_DRAWS = 10
_SURROGATE_ERROR = 0.05  # in the log-likelihood, which would misweigh a draw by 5%
_NO_NOISE = 5e-8  # over the spread of y, a smaller sigma is only rounding error
_NUDGES, _ROUGH = (0.0, 1e-9, -1e-9), 0.01  # the latter in a gradient, and a tenth of it in a value
FAR = 100.0  # the prior has no mass this far from its centre, and the likelihood may overflow


def density(problem: Problem, graph: Callable[[Solver], Any] | None = None) -> Density:
    """Give the posterior density, in coordinates whitened at its mode.

    A problem with priors of the user's needs a way to build its PyMC `graph` on a solver.
    """
    parameters, solver = problem.parameters, for_sampling(problem.solver)
    if len(parameters.fixed) == len(parameters.keys):
        raise InputError("Every parameter is fixed, so there is nothing to sample: use fit('ml').")
    threads = not isinstance(solver, Interpolated) and solver.operations > LARGE_OPERATIONS
    if problem.priors:
        assert graph is not None
        compiled = Density.from_pymc(graph(solver))
        return replace(compiled, threads=threads, axes=np.eye(len(compiled.start))).whitened()

    own = _Posterior(problem, solver)
    likelihood, transform = own.likelihood, own.transform

    def expand(free: np.ndarray) -> xr.Dataset:
        values = parameters.values(own.coordinates.logs(free), parameters.signs)
        return parameters.to_dataset(values)

    def native(mode: np.ndarray, root: np.ndarray) -> tuple[Any, np.ndarray]:
        from iprior_pymc.engines.marginal import compiled

        return compiled.spectral_logp, compiled.pack(likelihood, transform, *own.prior, mode, root)

    if solver.spectrum is not None:
        return Density(own.logp, own.mode, expand, native=native).whitened(own.widths)
    axes = axes_with(transform.matrix[: len(transform.factors)])
    found = Density(own.logp, own.mode, expand, threads=threads, axes=axes, value=own.value)
    has_constant = any(not each.members or each.kind == "bar" for each in problem.design.blocks)
    if "intercept" in likelihood.keys and has_constant:
        return noncentred(found, likelihood).whitened()
    return found.whitened(own.widths)


def noise_floor(problem: Problem) -> float:
    """Give where the default prior on sigma falls away, over the spread of y."""
    return known_floor(problem) or _Posterior(problem, for_sampling(problem.solver)).floor


class _Posterior:
    """The log-density under the default priors, its `mode`, and the `floor` of sigma's prior.

    A response without noise draws sigma down to where the likelihood is mostly rounding error, on
    which no sampler can move. The floor is raised until the mode is clear of that.
    """

    def __init__(self, problem: Problem, solver: Solver) -> None:
        parameters, search = problem.parameters, positive_search(problem)
        self.coordinates = parameters.coordinates(problem.sizes)
        self.likelihood, self._exact = (
            Likelihood(each, problem.observations, parameters, self.coordinates)
            for each in (solver, problem.solver)
        )
        self.transform = self.likelihood.transform(parameters.signs)
        self._normals = parameters.normal_priors(self.coordinates.keys)
        known = known_floor(problem)
        self._set_floor(known or searched_floor(search), search)
        if not known and (self.mode[-1] < np.log(_NO_NOISE) or self._is_at_limit()):
            while self.floor < priors.NOISE_FLOOR and (self._is_at_limit() or self._is_rough()):
                self._set_floor(min(10 * self.floor, priors.NOISE_FLOOR), search)

    def _set_floor(self, floor: float, search: Search) -> None:
        keys = np.array(self.coordinates.keys)
        self.floor, self.prior = floor, (*self._normals, floor * ("sigma" in keys))
        # The intercept is known in proportion to sigma, so a lower floor calls for finer steps.
        self.widths = np.where(keys == "intercept", min(floor / priors.NOISE_FLOOR, 1), 1.0)

        def steps(free: np.ndarray) -> np.ndarray:
            return self.widths * self.likelihood.widths(free, self.transform)

        starts = _starts(search, self.likelihood, floor)
        starts = [self.likelihood.resolved(each, self.transform) for each in starts]
        tops = (ascend(self.logp, each, 1e-2, steps) for each in starts)
        self.mode, *_, self._is_reached = max(tops, key=lambda top: top.value)

    def _is_at_limit(self) -> bool:
        """Say whether a somewhat smaller sigma is past what the solver can resolve."""
        lower = np.r_[self.mode[:-1], self.mode[-1] - 1]
        return self.floor < priors.NOISE_FLOOR and self.value(lower) == -np.inf

    def _is_rough(self) -> bool:
        """Say whether moves that change nothing but the rounding change the likelihood."""
        moves = np.array(self.coordinates.keys) != "intercept"
        found = [np.r_[self._exact(self.mode + each * moves, self.transform)] for each in _NUDGES]
        return not (self._is_reached and (np.ptp(found, axis=0) * np.r_[10, moves]).max() < _ROUGH)

    def logp(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        if free @ free > FAR**2:
            return -np.inf, np.zeros_like(free)
        value, gradient = self.likelihood(free, self.transform)
        prior_value, prior_gradient = priors.default_logp(free, *self.prior)
        return value + prior_value, gradient + prior_gradient

    def value(self, free: np.ndarray) -> float:
        if free @ free > FAR**2:
            return -np.inf
        value = self.likelihood.value(free, self.transform)[0]
        return value + priors.default_logp(free, *self.prior)[0]


def first_run(problem: Problem) -> Run:
    """Give NUTS's default settings, with fewer draws where each one is costly to weigh."""
    solver = for_sampling(problem.solver)
    is_costly = solver.is_costly and not isinstance(solver, Interpolated)
    return Run(draws=FEWER_DRAWS) if is_costly else Run()


def for_sampling(solver: Solver) -> Solver:
    """Give the form of a solver that is quickest over a sampler's many steps."""
    if isinstance(solver, Banded):
        solver = copy(solver)
        solver.swept = True
    if isinstance(solver, Dense) and Interpolated.suits(solver):
        return Interpolated(solver)
    return solver


def approximation(problem: Problem, results: xr.DataTree) -> str:
    """Name any surrogate that gave these results, and fail them if it strays at their draws."""
    surrogate = for_sampling(problem.solver)
    if not isinstance(surrogate, Interpolated):
        return ""
    draws = problem.parameters.from_dataset(results["posterior"].to_dataset())
    checked, used = draws[:: -(-len(draws) // _CHECKED_DRAWS)], replace(problem, solver=surrogate)
    error = max(abs(used.log_likelihood(each) - problem.log_likelihood(each)) for each in checked)
    if not error < _SURROGATE_ERROR:
        note = f"The interpolated log-likelihood is out by {error:.2g}. Fix the kernels' shapes."
        results.attrs |= {"converged": 0, "notes": f"{results.attrs['notes']}\n{note}".strip()}
    return f"likelihood interpolated in the shape (within {error:.0e} at {len(checked)} draws)"


def positive_search(problem: Problem) -> Search:
    """Search the likelihood among positive scales, to which the default priors keep."""
    search = Search(objective(problem), lambda: None)
    search.signed = []
    if problem.peak is not None and problem.solver.is_costly:
        search.follow(search.likelihood.locate(problem.peak)[0], search.likelihood.parameters.signs)
    if not (search.modes and search.best.bounded):
        search.run(origins(problem, search.likelihood))
    return search


def _starts(search: Search, likelihood: Likelihood, floor: float) -> list[np.ndarray]:
    """Give the modes that a search found, from which to look for the posterior's."""
    modes = [search.best, *(mode for mode in search.modes if not mode.bounded)][:2]
    starts = [likelihood.locate(search.start_at(mode))[0] for mode in modes]
    if "sigma" in likelihood.keys:
        for start in starts:
            start[-1] = max(start[-1], np.log(floor) - 4)
    return starts
