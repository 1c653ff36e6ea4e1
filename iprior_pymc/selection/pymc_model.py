"""The spike-and-slab model in PyMC, with nothing integrated out.

Its free variables are in standard units: ``switch`` (a free term's own indicator, before its
parents have their say), ``slab`` (coefficients, in or out), ``level`` and ``log_sigma``.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from iprior_pymc.selection.posterior import response_name
from iprior_pymc.selection.problem import MAX_GRAM_COLUMNS, Problem
from iprior_pymc.selection.slab import FLAT, LEAST_PIVOT

# The flat priors end this far out, which no posterior notices and lets the prior be sampled.
LEVEL_BOUND = 1e4
LOG_SIGMA_BOUND = 20.0


def build(problem: Problem) -> pm.Model:
    """Build the model."""
    predictors, space = problem.predictors, problem.space
    if not 0 < problem.width <= MAX_GRAM_COLUMNS:
        raise ValueError(
            f"to_pymc() takes 1 to {MAX_GRAM_COLUMNS:,} columns that may enter, and the model has "
            f"{problem.width:,}. Use fit()."
        )
    coords = {"term": predictors.terms, "column": predictors.columns}
    with pm.Model(coords=coords | {"row": np.arange(len(predictors.y))}) as model:
        free = _indicators(problem)
        gamma = pt.as_tensor(space.widen(np.zeros(len(space.free), int)))[space.free].set(free)
        pm.Deterministic("gamma", gamma, dims="term")
        widths = np.diff([*problem.starts, problem.width])
        inside = pt.concatenate([free, [1]])[np.repeat(np.arange(len(widths)), widths)]

        level = pm.Uniform("level", -LEVEL_BOUND, LEVEL_BOUND, default_transform=None)
        bound = LOG_SIGMA_BOUND
        sigma = pt.exp(pm.Uniform("log_sigma", -bound, bound, default_transform=None))
        working = inside * _slab(problem, inside, sigma, _kappa(problem))

        basis = problem.y_sd * problem.basis.toarray()
        beta = pm.Deterministic("beta", basis @ working, dims="column")
        centre = problem.y_mean + problem.y_sd * level
        pm.Deterministic("intercept", centre - predictors.means @ beta)
        pm.Normal(
            response_name(problem),
            centre + (predictors.centred @ basis) @ working,
            pm.Deterministic("sigma", problem.y_sd * sigma),
            observed=predictors.y,
            dims="row",
        )
    return model


def slab_root(problem: Problem) -> tuple[np.ndarray, bool]:
    """Give R with ``R R' = X'X``, or the identity for other priors, and whether R is singular."""
    if problem.slab.power < 1:
        return np.eye(problem.width), False
    gram = problem.gram[:-1, :-1]
    sizes, vectors = np.linalg.eigh(gram)
    kept = sizes > LEAST_PIVOT * problem.slab.n
    if kept.all():
        return np.linalg.cholesky(gram), False
    return vectors[:, kept] * np.sqrt(sizes[kept]), True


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
    slab, scale, zero = problem.slab, sigma * pt.sqrt(kappa), np.zeros(problem.width)
    if not slab.power:
        # A coefficient that is out needs some prior; it has that of a model of its own.
        gram = pt.outer(inside, inside) * problem.gram[:-1, :-1] + pt.diag(slab.n * (1 - inside))
        independent = pt.linalg.eigh(gram)[0][0] > LEAST_PIVOT * slab.n
        pm.Potential("full_rank", pt.switch(independent, 0, -np.inf))
        return pm.MvNormal("slab", zero, tau=gram / scale**2)
    if slab.power < 1:
        return pm.Normal("slab", zero, scale)
    root, singular = slab_root(problem)
    if singular:  # the coefficients have no density, so `slab` holds their coordinates instead
        return root @ pm.Normal("slab", 0, scale, shape=root.shape[1])
    return pm.MvNormal("slab", zero, chol=scale * root)
