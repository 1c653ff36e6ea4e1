"""NUTS and ADVI for a latent model: which density they get, and with what settings."""

from typing import Any

import xarray as xr

from iprior_pymc.engines.latent.density import Posterior
from iprior_pymc.engines.latent.evidence import Start
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.shapes import can_interpolate
from iprior_pymc.inference import advi, nuts
from iprior_pymc.parameters.definitions import group_of

_MAX_CHECKED_WEIGHTS = 100
_USUAL = nuts.Run(tune=300, target_accept=0.85)  # the whitening leaves little to adapt
_SEPARABLE = nuts.Run(tune=300, target_accept=0.99)  # each row's likelihood is then nearly a step
_COSTLY, _ROW = 50_000, 100  # products in a gradient, and what a row's likelihood is worth
_MOST_ERROR = 0.05  # in the log-likelihood, which would misweigh a draw by 5%


def checked_variables(problem: Problem) -> list[str]:
    """Name the variables whose chains must mix.

    The scales mix slowest, so thousands of weights need not be checked one by one.
    """
    parameters = problem.parameters
    few = problem.space.size * problem.link.functions <= _MAX_CHECKED_WEIGHTS
    free = [group_of(key) for key in parameters.keys if key not in parameters.fixed]
    return list(dict.fromkeys(["intercept", *free, *["w"] * (few or not free)]))


def needs_graph(problem: Problem) -> bool:
    """Say whether the user's priors are such that only the compiled PyMC model covers them."""
    return bool(problem.intercept.other) or not problem.hyperprior().is_whole


def sample(
    problem: Problem, start: Start | None, method: str, options: dict[str, Any]
) -> xr.DataTree:
    """Run ``nuts`` or ``advi``, and again on the exact design if interpolating it was too rough."""

    def run(posterior: Posterior) -> xr.DataTree:
        if method == "advi":
            return advi.approximate(posterior.density(), **options)
        first = _SEPARABLE if posterior.growth.any() else _USUAL
        if (
            problem.space.design.shaped
            or problem.base.size * (problem.space.width + _ROW) > _COSTLY
        ):
            first = first._replace(draws=nuts.FEWER_DRAWS, tune=200)
        return nuts.sample(posterior.density(), checked_variables(problem), first=first, **options)

    found = run(posterior := Posterior(problem, start, can_interpolate(problem.space)))
    return found if posterior.error < _MOST_ERROR else run(Posterior(problem, start))
