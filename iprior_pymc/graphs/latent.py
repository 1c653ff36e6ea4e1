"""A probit model or a GLM as a PyMC model.

    scales and kernel parameters ~ their priors
    H = sum of coefficient * product of kernels
    w ~ N(0, W0),    with W0 each row's trials or exposure
    latent = offset + intercept + H w
    response ~ family(latent)

Only the part of w in the range of H matters, so the variable ``w`` holds that part's standard
normal coordinates.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.raise_op import CheckAndRaise

from iprior_pymc.common.errors import InputError
from iprior_pymc.engines.latent.blocked import BlockedRows
from iprior_pymc.engines.latent.grouped import GroupedSpace
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.space import Space, times
from iprior_pymc.families.base import Family
from iprior_pymc.graphs import priors, probit_response
from iprior_pymc.graphs.kernel import kernel_matrix
from iprior_pymc.kernels import Array

_WHOLE = CheckAndRaise(
    ValueError, "fit.idata shows only a few of the weights w. Give PyMC fit.idata_with_weights()."
)


def build(problem: Problem, observed: xr.DataArray, dense: bool) -> pm.Model:
    """Build the model of `observed`."""
    space, link, parameters = problem.space, problem.link, problem.parameters
    coords: dict[str, Any] = {"row": observed["row"].to_numpy(), "basis": np.arange(space.size)}
    if link.functions > 1:
        coords |= {"class": problem.classes, "contrast": np.arange(link.functions)}

    with pm.Model(coords=coords) as model:
        logs, signs = priors.declare(parameters, space.norms, problem.priors)
        coefficients = parameters.coefficients(logs, signs)
        w = pm.Normal("w", dims=("basis", "contrast") if link.functions > 1 else "basis")
        w = _WHOLE(w, pt.eq(w.shape[0], space.size)).reshape((space.size, link.functions))
        f = (_by_definition if dense else _in_basis)(problem, coefficients, logs, w)
        latent = problem.offset + _intercept(problem) + f

        name, options = str(observed.name), {"observed": observed.to_numpy(), "dims": "row"}
        if isinstance(link, Family):
            extra = pt.exp(logs[parameters.extra])
            for key, (dim, labels, values) in link.derived(extra).items():
                model.add_coord(dim, labels)
                pm.Deterministic(key, values, dims=dim)
            known = link.columns(problem.responses)[1]
            kind, given = link.in_pymc(pm, known, latent[problem.unit_of_row, 0], extra)
            response = kind(name, **given, **options)
        else:
            response = probit_response.declare(problem, name, latent, **options)
        if np.any(problem.frequencies > 1):
            logs = pm.logp(response, options["observed"])
            pm.Potential("repeats", ((problem.frequencies - 1) * logs).sum())
    return model


def _intercept(problem: Problem) -> Array:
    prior, link = problem.intercept, problem.link
    if prior.other:
        return prior.other.register("intercept")
    level, several = pt.as_tensor(prior.mean), link.functions > 1
    if prior.sd:
        level += prior.sd * pm.Normal("standard_intercept", dims="contrast" if several else None)
    means = pt.dot(link.contrasts, level)
    pm.Deterministic("intercept", means if several else means[0], dims="class" if several else None)
    return level


def _by_definition(problem: Problem, coefficients: Array, logs: Array, w: Array) -> Array:
    """Give ``H w`` at the units, with the weights of each distinct input's rows added up."""
    space, design = problem.space, problem.space.design
    if space.features.approximate:
        raise InputError("This model approximates H. For dense=True, build it with nystrom=False.")
    cells = np.zeros(len(problem.offset), dtype=int)
    cells[problem.unit_of_row] = design.cell_of_row
    h = kernel_matrix(design, coefficients, problem.parameters.shape(logs))[cells][:, cells]
    return pt.dot(h, problem.likelihood.totals[:, None] * _at_units(space, w))


def _in_basis(problem: Problem, coefficients: Array, logs: Array, w: Array) -> Array:
    """Give the same with H in the basis, where it is small, diagonal or block-diagonal."""
    space = problem.space
    if not isinstance(space, GroupedSpace):
        return _at_units(space, times(pt.tensordot(coefficients, space.blocks(logs), 1), w))
    own = w[: space.own_size].reshape((len(space.locals[0]), 1, -1))
    own = (pt.tensordot(coefficients, space.locals, 1) * own).sum(axis=2).reshape((-1, 1))
    shared = pt.dot(pt.tensordot(coefficients, space.cores, 1), pt.dot(space.directions.T, w))
    return _at_units(space, pt.dot(space.directions, shared)[: space.own_size].inc(own))


def _at_units(space: Space, coordinates: Array) -> Array:
    vectors = space.vectors
    if not isinstance(vectors, BlockedRows):
        return pt.dot(vectors, coordinates)
    own = coordinates[: space.own_size].reshape((vectors.count, -1))[vectors.groups]
    shared = pt.dot(vectors.shared, coordinates[space.own_size :])
    return (vectors.own * own).sum(axis=1, keepdims=True) + shared
