"""A design's parameters as variables of a PyMC model, with their priors."""

from collections.abc import Mapping
from itertools import compress
from typing import override

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import Parameters, group_of, label_of
from iprior_pymc.parameters.priors import NOISE_FLOOR, Prior

_TINY = 1e-300


class Standardised(Transform):
    """Samplers move in a normal or log-normal variable's distance from its centre, in a `unit`.

    So they start well, and see no correlation that comes only from the units of the data.
    """

    name, ndim_supp = "standard", 0

    def __init__(self, is_log: bool, unit: float = 1.0) -> None:
        self.is_log, self.unit = is_log, unit

    @override
    def forward(self, value: Array, *inputs: Array) -> Array:
        return ((pt.log(value) if self.is_log else value) - inputs[-2]) / self.unit

    @override
    def backward(self, value: Array, *inputs: Array) -> Array:
        moved = inputs[-2] + self.unit * value
        return pt.exp(moved) if self.is_log else moved

    @override
    def log_jac_det(self, value: Array, *inputs: Array) -> Array:
        return np.log(self.unit) + float(self.is_log) * (inputs[-2] + self.unit * value)


def _sigma(name: str, spread: float, floor: float) -> Array:
    """Add the default prior on sigma, under which ``(spread / sigma) ** 2`` is Wald's."""

    def logp(value: Array, mean: Array) -> Array:
        psi = (spread / value) ** 2
        return pm.logp(pm.Wald.dist(mu=mean, lam=1.0), psi) + pt.log(2 * psi / value)

    return pm.CustomDist(
        name,
        1 / floor,
        dist=lambda mean, size: (
            spread * pt.random.shared_rng(seed=None).wald(mean, 1.0, size=size)[1] ** -0.5
        ),
        logp=logp,
        support_point=lambda variable, *_: spread / 2 * pt.ones_like(variable),
        default_transform=pm.distributions.transforms.log,
        class_name="Noise",
    )


def _between(name: str, low: float, high: float, mean: Array, sd: Array, dim: str | None) -> Array:
    """Add a variable whose position between two bounds has a normal logit."""
    return pm.CustomDist(
        name,
        mean,
        sd,
        dist=lambda mean, sd, size: (
            low + (high - low) * pt.sigmoid(pm.Normal.dist(mean, sd, size=size))
        ),
        default_transform=pm.distributions.transforms.Interval(low, high),
        class_name="LogitNormal",
        dims=dim,
    )


def _add_dim(dim: str | None, keys: np.ndarray) -> str | None:
    """Label a dimension by these keys. PyMC prefixes a nested model's variables, but not these."""
    if dim is None:
        return None
    model = pm.modelcontext(None)
    model.add_coord(model.name_for(dim), [label_of(key) for key in keys])
    return model.name_for(dim)


def _free_variables(
    parameters: Parameters,
    norms: np.ndarray,
    priors: Mapping[str, Prior],
    floor: float,
    dims: Mapping[str, str | None],
) -> Array:
    """Add the free variables, and give every parameter's natural value.

    The default priors are normal in the working coordinates, so most natural logs are jointly
    normal given the rest. Each of those gets its conditional on the variables before it.
    """
    keys, given = parameters.keys, {"sigma" if key == "psi" else key: key for key in priors}
    coordinates = parameters.coordinates(norms, natural=list(given))
    means, precisions = parameters.normal_priors(coordinates.keys)
    is_normal = (precisions > 0) & ~coordinates.is_bounded & ~np.isin(coordinates.keys, [*given])
    normal = [keys.index(key) for key in compress(coordinates.keys, is_normal)]
    loadings = coordinates.matrix[normal][:, is_normal] / np.sqrt(precisions[is_normal])
    root = np.linalg.cholesky(loadings @ loadings.T)
    centres = pt.as_tensor(coordinates.shift + coordinates.matrix @ (means * is_normal))
    values = pt.as_tensor(parameters.values(coordinates.shift, parameters.signs))

    def turn(variable: tuple[str, list[str]]) -> tuple[bool, bool]:
        return keys.index(variable[1][0]) in normal, variable[1][0] not in given

    for name, own in sorted(parameters.free_variables(given).items(), key=turn):
        key, group = own[0], parameters.groups[group_of(own[0])]
        dim = dims[group_of(key)] if name in (group.stored, group_of(key)) else None
        at, free = (
            np.array([*map(each.index, own)] if dim else each.index(key))
            for each in (keys, coordinates.keys)
        )
        is_log = parameters.logged[keys.index(key)]
        moves = coordinates.matrix[normal][:, free] / coordinates.matrix[at, free]
        if key in given:
            variable = priors[given[key]].register("psi" if given[key] == "psi" else name)
            variable = variable**-0.5 if given[key] == "psi" else variable
        elif group.is_bounded and group.bounds:
            variable = _between(name, *group.bounds, means[free], precisions[free] ** -0.5, dim)
        elif not group.is_normal:
            variable = _sigma(name, float(np.exp(coordinates.shift[at])), floor)
        else:
            rows = np.searchsorted(normal, at)
            sds, moves = root[rows, rows], root[:, rows] / root[rows, rows]
            kind, unit = (pm.LogNormal, 1) if is_log else (pm.Normal, sds.mean() / group.prior_sd)
            transform = Standardised(is_log, unit)
            variable = kind(name, centres[at], sds, dims=dim, default_transform=transform)
        change = (pt.log(pt.abs(variable) + _TINY) if is_log else variable) - centres[at]
        values, centres = values[at].set(variable), centres[normal].inc(pt.dot(moves, change))
    return values


def declare(
    parameters: Parameters,
    norms: np.ndarray,
    priors: Mapping[str, Prior],
    floor: float = NOISE_FLOOR,
) -> tuple[Array, Array]:
    """Add the parameters to the current PyMC model, and return their logs and signs.

    The free variables are the natural parameters, so that any fit's posterior serves as a trace.
    """
    keys, groups, model = np.array(parameters.keys), parameters.groups, pm.modelcontext(None)
    owners = np.array([*map(group_of, keys)])
    dims = {
        name: _add_dim(groups[name].dim, keys[owners == name])
        for name in dict.fromkeys(owners.tolist())
    }
    values = _free_variables(parameters, norms, priors, floor, dims)
    sizes = pt.abs(values) + _TINY + (parameters.signs == 0)  # as in `Parameters.split`
    logs = pt.where(parameters.logged, pt.log(sizes), values)
    signs = pt.where(parameters.logged & (values < 0), -1.0, np.abs(parameters.signs))
    for name, dim in dims.items():
        stored, own = groups[name].stored or name, values[np.flatnonzero(owners == name)]
        if model.name_for(stored) not in model.named_vars:
            pm.Deterministic(stored, own if dim else own[0], dims=dim)
    for name, derived in parameters.of_bars(logs).items():
        pm.Deterministic(name, derived, dims=dims[name])
    if parameters.response and "psi" not in priors:
        pm.Deterministic("psi", values[-1] ** -2)
    return logs, signs
