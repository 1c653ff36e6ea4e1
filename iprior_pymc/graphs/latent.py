"""A probit model or a GLM as a PyMC model.

    scales and kernel parameters ~ their priors
    H = sum of coefficient * product of kernels
    w ~ N(0, W0),    with W0 each row's trials or exposure
    b ~ N(0, Sigma) for each group of a bar,    beta ~ a wide normal
    latent = offset + intercept + H w + Z b + X beta
    response ~ family(latent)

Only the part of w in the range of H matters, so the variable ``w`` holds that part's standard
normal coordinates, with those of b and beta.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.raise_op import CheckAndRaise

from iprior_pymc.common.errors import InputError
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.families.base import Family
from iprior_pymc.graphs import priors, probit_response
from iprior_pymc.graphs.function import function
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
        logs, signs = priors.declare(parameters, space.sizes, problem.priors)
        coefficients = parameters.coefficients(logs, signs)
        spreads, dims = space.spreads[:, None], ("basis", "contrast")
        several = link.functions > 1
        w = pm.Normal("w", 0, spreads if several else spreads[:, 0], dims=dims[: 1 + several])
        w = _WHOLE(w, pt.eq(w.shape[0], space.size)).reshape((space.size, link.functions))
        of_f = coefficients, parameters.shape(logs), w / spreads
        f = _by_definition(problem, *of_f) if dense else function(space, *of_f)
        latent = problem.offset + _intercept(problem) + f[space.cell_of_unit]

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
    several = link.functions > 1
    if not prior.sd:
        means = pt.as_tensor(link.contrasts @ prior.mean)
        pm.Deterministic("intercept", means if several else means[0], dims=("class",) * several)
        return prior.mean
    if several:
        return pm.ZeroSumNormal("intercept", prior.sd, dims="class") @ link.contrasts
    transform = priors.Standardised(False, min(prior.sd, link.unit))
    return pm.Normal("intercept", prior.mean[0], prior.sd, default_transform=transform)


def _by_definition(problem: Problem, coefficients: Array, shape: Array, w: Array) -> Array:
    """Give f at the cells with the I-prior's part as ``H w``, each cell's weights added up."""
    space, design = problem.space, problem.space.design
    if space.features.approximate:
        raise InputError("This model approximates H. For dense=True, build it with nystrom=False.")
    h, counts = (
        kernel_matrix(design, coefficients, shape),
        np.bincount(design.cell_of_row, design.counts),
    )
    sums = pt.dot(space.coordinates(np.diag(counts)).T, w)
    return pt.dot(h, sums) + function(space, coefficients * ~design.is_iprior, shape, w)
