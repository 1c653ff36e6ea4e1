"""Draws for ArviZ's ``prior`` and ``posterior`` groups, which hundreds of weights would swamp."""

from math import prod

import numpy as np
import xarray as xr

from iprior_pymc.design import coefficients
from iprior_pymc.engines.latent.function import Mixture
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.inference.groups import APPROXIMATE_SHAPE
from iprior_pymc.parameters.hyperprior import Hyperprior
from iprior_pymc.parameters.prior_draws import draw_given, draw_parameters

MAX_SCALARS = 40  # the most panels that ArviZ draws
SHOWN_WEIGHTS = 6


def with_weights(draws: xr.Dataset, weights: xr.DataArray) -> xr.Dataset:
    """Replace the draws' weights."""
    return draws.drop_dims("basis").assign(w=weights)


def few_weights(problem: Problem, draws: xr.Dataset) -> xr.Dataset:
    """Keep only a few weights, if a posterior with all would be too many scalars to plot."""
    space, link, parameters = problem.space, problem.link, problem.parameters
    coef = coefficients.count(space.design, coefficients.plain_terms(space.design))
    natural = len(parameters.keys) + len(link.contrasts) * (1 + coef)
    if natural + space.size * link.functions <= MAX_SCALARS:
        return draws
    return draws.isel(basis=slice(-max(SHOWN_WEIGHTS // link.functions, 1), None))


def set_weights_apart(problem: Problem, results: xr.DataTree) -> xr.DataTree:
    """Give sampled weights a group of their own, and leave `few_weights` in the posterior.

    With none left, PyMC would silently draw them from their prior. With too few, it fails.
    """
    posterior = results["posterior"].to_dataset()
    if "weights" not in results.children:
        results["weights"] = posterior[["w"]]
    results["posterior"] = few_weights(
        problem, with_weights(posterior, results["weights"].dataset["w"])
    )
    return results


def from_prior(problem: Problem, draws: int, rng: np.random.Generator) -> xr.Dataset:
    """Draw one chain of all the parameters and weights from the prior."""
    space, intercept, functions = problem.space, problem.intercept, problem.link.functions
    values = draw_parameters(problem.parameters, space.sizes, problem.priors, draws, rng)
    if intercept.other:
        intercepts = draw_given(intercept.other, draws, rng)[:, None]
    else:
        intercepts = rng.normal(intercept.mean, intercept.sd, (draws, functions))
    weights = rng.standard_normal((draws, space.size, functions))
    return problem.to_dataset(values[None], intercepts[None], weights[None])


def named(
    hyperprior: Hyperprior, problem: Problem, free: np.ndarray, weights: np.ndarray
) -> xr.Dataset:
    """Name draws as `to_pymc`'s variables are named. The last weight is the standard intercept."""
    intercepts = problem.intercept.mean + problem.intercept.sd * weights[:, :, -1]
    return problem.to_dataset(hyperprior.values(free), intercepts, weights[:, :, :-1])


def from_mixture(mixture: Mixture, hyperprior: Hyperprior, rng: np.random.Generator) -> xr.Dataset:
    """Draw the parameters and the weights after ``ep`` or ``vem``."""
    chosen, weights = mixture.draw(prod(APPROXIMATE_SHAPE), rng)
    logs = mixture.problem.parameters.split(mixture.values)[0]
    free = np.array([hyperprior.coordinates.locate(each) for each in logs])[chosen]
    free, weights = (each.reshape(*APPROXIMATE_SHAPE, *each.shape[1:]) for each in (free, weights))
    return named(hyperprior, mixture.problem, free, weights)
