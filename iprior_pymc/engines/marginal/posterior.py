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
from iprior_pymc.engines.marginal.noise_floor import noise_floor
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

    coordinates = parameters.coordinates(problem.sizes)
    likelihood = Likelihood(solver, problem.observations, parameters, coordinates)
    transform = likelihood.transform(parameters.signs)
    search = positive_search(problem)
    floor = noise_floor(problem, lambda: search)
    prior = (
        *parameters.normal_priors(coordinates.keys),
        floor * ("sigma" in coordinates.keys),
    )
    # The intercept is known in proportion to sigma, so a lower floor calls for finer steps in it.
    widths = np.where(
        np.array(coordinates.keys) == "intercept", min(floor / priors.NOISE_FLOOR, 1), 1.0
    )

    def logp(free: np.ndarray) -> tuple[float, np.ndarray]:
        if free @ free > FAR**2:
            return -np.inf, np.zeros_like(free)
        value, gradient = likelihood(free, transform)
        prior_value, prior_gradient = priors.default_logp(free, *prior)
        return value + prior_value, gradient + prior_gradient

    def value(free: np.ndarray) -> float:
        if free @ free > FAR**2:
            return -np.inf
        return likelihood.value(free, transform)[0] + priors.default_logp(free, *prior)[0]

    def expand(free: np.ndarray) -> xr.Dataset:
        values = parameters.values(coordinates.logs(free), parameters.signs)
        return parameters.to_dataset(values)

    def steps(free: np.ndarray) -> np.ndarray:
        return widths * likelihood.widths(free, transform)

    tops = (ascend(logp, each, 1e-2, steps) for each in _starts(search, likelihood, floor))
    start = max(tops, key=lambda top: top.value).position

    def native(mode: np.ndarray, root: np.ndarray) -> tuple[Any, np.ndarray]:
        from iprior_pymc.engines.marginal import compiled

        return compiled.spectral_logp, compiled.pack(likelihood, transform, *prior, mode, root)

    if solver.spectrum is not None:
        return Density(logp, start, expand, native=native).whitened(widths)
    axes = axes_with(transform.matrix[: len(transform.factors)])
    found = Density(logp, start, expand, threads=threads, axes=axes, value=value)
    has_constant = any(not each.members or each.kind == "bar" for each in problem.design.blocks)
    if "intercept" in likelihood.keys and has_constant:
        return noncentred(found, likelihood).whitened()
    return found.whitened(widths)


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
