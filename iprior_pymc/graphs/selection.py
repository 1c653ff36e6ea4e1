"""The spike-and-slab model in PyMC, with nothing integrated out.

Its free variables are in standard units: ``switch`` (a free term's own indicator, before its
parents have their say), ``slab`` (coefficients, in or out), ``level`` and ``log_sigma``.
A probit has no ``log_sigma``.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from iprior_pymc.common.errors import InputError
from iprior_pymc.engines.selection.latent import pseudo_prior, singular_root
from iprior_pymc.engines.selection.problem import MAX_GRAM_COLUMNS, Problem
from iprior_pymc.engines.selection.slab import FLAT, LEAST_PIVOT

# The flat priors end this far out, which no posterior notices and lets the prior be sampled.
LEVEL_BOUND = 1e4
LOG_SIGMA_BOUND = 20.0


def build(problem: Problem, observed: str, rows: np.ndarray) -> pm.Model:
    """Build the model, with this name for the response and these labels for its rows."""
    predictors, space = problem.predictors, problem.space
    if not 0 < problem.width <= MAX_GRAM_COLUMNS:
        raise InputError(
            f"to_pymc() takes 1 to {MAX_GRAM_COLUMNS:,} columns that may enter, and the model has "
            f"{problem.width:,}. Use fit()."
        )
    coords = {"term": predictors.terms, "column": predictors.columns}
    with pm.Model(coords=coords | {"row": rows}) as model:
        free = _indicators(problem)
        gamma = pt.as_tensor(space.widen(np.zeros(len(space.free), int)))[space.free].set(free)
        pm.Deterministic("gamma", gamma, dims="term")
        widths = np.diff([*problem.starts, problem.width])
        inside = pt.concatenate([free, [1]])[np.repeat(np.arange(len(widths)), widths)]

        level = pm.Uniform("level", -LEVEL_BOUND, LEVEL_BOUND, default_transform=None)
        bound = LOG_SIGMA_BOUND
        sigma = pt.ones(())
        if not problem.slab.binary:
            sigma = pt.exp(pm.Uniform("log_sigma", -bound, bound, default_transform=None))
        working = inside * _slab(problem, inside, sigma, _kappa(problem))

        basis = problem.y_sd * problem.basis.toarray()
        beta = pm.Deterministic("beta", basis @ working, dims="column")
        centre = problem.y_mean + problem.y_sd * level
        pm.Deterministic("intercept", centre - predictors.means @ beta)
        means = centre + (predictors.centred @ basis) @ working
        if problem.slab.binary:
            # As log odds, since Phi itself rounds to 1 from about 8.
            normal = pm.Normal.dist()
            odds = pm.logcdf(normal, means) - pm.logcdf(normal, -means)
            pm.Bernoulli(observed, logit_p=odds, observed=predictors.y.astype(int), dims="row")
        else:
            noise = pm.Deterministic("sigma", problem.y_sd * sigma)
            pm.Normal(observed, means, noise, observed=predictors.y, dims="row")
    return model


def _indicators(problem: Problem) -> TensorVariable:
    space, count = problem.space, len(problem.space.free)
    if not count:
        return pt.zeros(0, int)
    chance = pm.Beta("pi", 1, 1) if space.learned else space.probability[space.free]
    # PyMC starts with every term in, which these priors may rule out.
    limited = space.max_size < count
    start = np.zeros(count, int) if limited or not problem.slab.power else None
    free = switch = pm.Bernoulli("switch", chance, shape=count, initval=start)
    if space.needs:
        needs = np.zeros((count, count))
        for term, parents in space.needs.items():
            needs[term, parents] = 1
        free = switch * pt.eq(needs @ (1 - switch), 0)
    if limited:
        pm.Potential("size_limit", pt.switch(free.sum() <= space.max_size, 0, -np.inf))
    return free


def _kappa(problem: Problem) -> TensorVariable:
    slab = problem.slab
    if slab.lowest == slab.highest:
        return pm.Deterministic("kappa", pt.as_tensor(np.exp(slab.lowest)))
    if slab.rate:
        return pt.maximum(pm.Gamma("kappa", slab.shape, slab.rate), np.exp(FLAT))
    return pm.InverseGamma("kappa", -slab.shape, slab.scale)


def _slab(
    problem: Problem, inside: TensorVariable, sigma: TensorVariable, kappa: TensorVariable
) -> TensorVariable:
    slab, scale = problem.slab, sigma * pt.sqrt(kappa)
    if (root := singular_root(problem)) is not None:
        # The coefficients have no density, so `slab` holds their coordinates instead.
        return root @ pm.Normal("slab", 0, scale, shape=root.shape[1])
    mean, sd = pseudo_prior(problem)
    centre, spread = (1 - inside) * mean, pt.switch(inside, scale, sd)
    if slab.power == 0.5:
        return pm.Normal("slab", centre, spread)
    shape = pt.outer(inside, inside) * problem.gram[:-1, :-1] + pt.diag(1 - inside)
    if not slab.power:
        regular = pt.linalg.eigh(shape)[0][0] > min(LEAST_PIVOT * slab.n, 0.5)
        pm.Potential("full_rank", pt.switch(regular, 0, -np.inf))
        shape = pt.linalg.inv(pt.switch(regular, shape, np.eye(problem.width)))
    return pm.MvNormal("slab", centre, chol=spread[:, None] * pt.linalg.cholesky(shape))
