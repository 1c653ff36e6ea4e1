"""NUTS and ADVI for a latent model: which density they get, and with what settings."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.engines.latent import density, separable
from iprior_pymc.engines.latent.evidence import Start
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.tempering import Tempering
from iprior_pymc.families.base import Family
from iprior_pymc.inference import advi, nuts
from iprior_pymc.parameters.definitions import group_of

_MAX_CHECKED_WEIGHTS = 100
_GLM = nuts.Run(tune=300, target_accept=0.85)  # the whitening leaves little to adapt
# With separable classes the scales mix slowly. Thousands of weights force small steps on their own.
_SEPARABLE = nuts.Run(draws=1500, tune=300, target_accept=0.95)
_LARGE_SEPARABLE = nuts.Run(draws=1400, tune=150, target_accept=0.96, is_long=True)


def tempering_of(
    posterior: density.Posterior, form: density.Posterior | separable.Collapsed
) -> Tempering:
    """Measure the likelihood's steepness in the coordinates of one form of the posterior."""
    units, keys = posterior.units, posterior.hyperprior.coordinates.keys
    return Tempering(
        posterior.problem.likelihood,
        lambda shift, z: form.latent(np.concatenate([shift / units, z])),
        np.array([group_of(key) in ("lambda", "tau") for key in keys], dtype=bool),
        len(form.density().start) - len(units),
    )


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
    """Run ``nuts`` or ``advi``."""
    posterior, checked = density.Posterior(problem, start), checked_variables(problem)
    if method == "advi":
        return advi.approximate(posterior.density(), **options)
    if isinstance(problem.link, Family):
        return nuts.sample(posterior.density(), checked, first=_GLM, **options)
    form = separable.Collapsed(posterior) if separable.suits(posterior) else posterior
    target, tempering = form.density(), tempering_of(posterior, form)
    if not tempering.is_needed:
        return nuts.sample(target, checked, **options)
    target = replace(target, envelope=partial(form.logp, tempering=tempering))
    first = _LARGE_SEPARABLE if len(target.start) > 1000 else _SEPARABLE
    if problem.link.functions > 1:  # quadrature makes each step slow
        target, first = replace(target, threads=True), first._replace(is_long=True)
    return nuts.sample(target, checked, first=first, **options)
