"""Draws for ArviZ's ``prior`` and ``posterior`` groups, which hundreds of weights would swamp."""

from math import prod

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, logit

from iprior_pymc.groups import APPROXIMATE_SHAPE
from iprior_pymc.parameters import group_of
from iprior_pymc.prior_draws import draw_given, draw_parameters
from iprior_pymc.probit import vem
from iprior_pymc.probit.beliefs import Normal, Variational
from iprior_pymc.probit.problem import Problem

MAX_SCALARS = 40  # the most panels that ArviZ draws
SHOWN_WEIGHTS = 6
_UNKNOWN_SD = 1.0  # for a parameter at an edge, which has no standard error
_WIDEST_LOGIT = 3.0


def with_weights(draws: xr.Dataset, weights: xr.DataArray) -> xr.Dataset:
    """Replace the draws' weights."""
    return draws.drop_dims("basis").assign(w=weights)


def few_weights(problem: Problem, draws: xr.Dataset) -> xr.Dataset:
    """Keep only a few weights, if a posterior with all would be too many scalars to plot."""
    space, link, parameters = problem.space, problem.link, problem.parameters
    working = len(parameters.keys) - len(parameters.fixed) + link.functions
    natural = len(parameters.keys) + len(link.contrasts)
    if working + natural + space.size * link.functions <= MAX_SCALARS:
        return draws
    # Those of the largest eigenvalues say most, where the basis has any.
    blocks = space.blocks(None) if space.diagonal else np.ones((1, space.size))
    sizes = (blocks / np.maximum(blocks.max(axis=1, keepdims=True), 1e-300)).sum(axis=0)
    count = max(SHOWN_WEIGHTS // link.functions, 1)
    return draws.isel(basis=np.sort(np.argsort(-sizes, kind="stable")[:count]))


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
    values = draw_parameters(problem.parameters, space.norms, problem.priors, draws, rng)
    if intercept.other:
        intercepts = draw_given(intercept.other, draws, rng)[:, None]
    else:
        intercepts = rng.normal(intercept.mean, intercept.sd, (draws, functions))
    weights = rng.standard_normal((draws, space.size, functions))
    return problem.to_dataset(values[None], intercepts[None], weights[None])


def around_estimate(belief: Normal, errors: pd.Series, rng: np.random.Generator) -> xr.Dataset:
    """Draw the parameters after ``ep`` or ``vem``, without the weights.

    Those that the method estimates follow their standard `errors`, independently of f, which keeps
    its Gaussian posterior at the estimates. EP's intercepts are part of that Gaussian.
    """
    problem, parameters, count = belief.problem, belief.problem.parameters, prod(APPROXIMATE_SHAPE)
    free = [key not in parameters.fixed for key in parameters.keys]
    sds = errors[parameters.keys].fillna(_UNKNOWN_SD).to_numpy() * free
    normals = rng.standard_normal((count, len(sds)))
    values = parameters.values(belief.logs + sds * normals, belief.signs)
    for at, key in enumerate(parameters.keys):
        if group_of(key) == "hurst":
            hurst = belief.values[0, at]
            sd = min(sds[at] / (hurst * (1 - hurst) + 1e-300), _WIDEST_LOGIT)
            values[:, at] = expit(logit(hurst) + sd * normals[:, at])

    if isinstance(belief, Variational):
        state = vem.State(belief.operator, belief.intercepts[0], belief.weights[0])
        covariance = vem.intercept_covariance(problem, state)
        intercepts = rng.multivariate_normal(
            state.intercept, covariance, count, check_valid="ignore"
        )
    else:
        intercepts = belief.intercepts + problem.intercept.sd * belief.drawn[:, -1]
    parts = values, intercepts, np.broadcast_to(belief.weights, (count, *belief.weights.shape[1:]))
    laid_out = (each.reshape(*APPROXIMATE_SHAPE, *each.shape[1:]) for each in parts)
    return problem.to_dataset(*laid_out).drop_dims(["basis", "contrast"], errors="ignore")
