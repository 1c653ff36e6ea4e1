"""A design's parameters as variables of a PyMC model, with their priors."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import Parameters, group_of, label_of
from iprior_pymc.parameters.priors import NOISE_FLOOR, Prior


def _standard_psi(name: str, floor: float) -> Array:
    """Add the default prior on sigma, which is a Wald distribution on psi.

    ``pm.Wald`` itself would start samplers at its mean, far out in the tail.
    """
    return pm.CustomDist(
        name,
        1 / floor,
        dist=lambda mean, size: pt.random.shared_rng(seed=None).wald(mean, 1.0, size=size)[1],
        logp=lambda value, mean: pm.logp(pm.Wald.dist(mu=mean, lam=1.0), value),
        support_point=lambda variable, *_: 4 * pt.ones_like(variable),
        default_transform=pm.distributions.transforms.log,
        class_name="Wald",
    )


def _add_dim(dim: str | None, keys: list[str]) -> str | None:
    """Label a dimension by these keys. PyMC prefixes a nested model's variables, but not these."""
    if dim is None:
        return None
    model = pm.modelcontext(None)
    model.add_coord(model.name_for(dim), [label_of(key) for key in keys])
    return model.name_for(dim)


def declare(
    parameters: Parameters,
    norms: np.ndarray,
    priors: Mapping[str, Prior],
    floor: float = NOISE_FLOOR,
) -> tuple[Array, Array]:
    """Add the parameters to the current PyMC model, and return their logs and signs.

    Free variables are the working coordinates, or the natural ones that have `priors`. Every
    natural parameter is in the model under its own name.
    """
    free, signs, groups = {}, pt.as_tensor(parameters.signs), parameters.groups
    for key, prior in priors.items():
        name = key if key == group_of(key) else None
        variable = prior.register(name or f"{group_of(key)}_{parameters.keys.index(key)}")
        if key == "psi":
            key, variable = "sigma", variable**-0.5
        at = parameters.keys.index(key)
        free[key] = pt.log(pt.abs(variable) + 1e-100) if parameters.logged[at] else variable
        if group_of(key) == "lambda":
            signs = signs[at].set(pt.where(variable < 0, -1.0, 1.0))

    coordinates = parameters.coordinates(norms, natural=list(free))
    defaults = [key for key in coordinates.keys if key not in free]
    for group in dict.fromkeys(map(group_of, defaults)):
        keys = [key for key in defaults if group_of(key) == group]
        name, (means, precisions) = groups[group].working, parameters.normal_priors(keys)
        dim = _add_dim(groups[group].working_dim, keys)
        if not groups[group].is_normal:
            variable = -0.5 * pt.log(_standard_psi(name, floor))
        else:
            own = slice(None) if dim else 0
            variable = pm.Normal(name, means[own], precisions[own] ** -0.5, dims=dim)
        variable = pt.atleast_1d(pt.sigmoid(variable) if groups[group].is_bounded else variable)
        free |= {key: variable[at] for at, key in enumerate(keys)}

    logs = pt.as_tensor(coordinates.shift)
    if free:
        logs += pt.dot(coordinates.matrix, pt.stack([free[key] for key in coordinates.keys]))
    values = parameters.values(logs, signs)
    for group in dict.fromkeys(map(group_of, parameters.keys)):
        rows = [at for at, key in enumerate(parameters.keys) if group_of(key) == group]
        dim = _add_dim(groups[group].dim, [parameters.keys[at] for at in rows])
        if group not in priors:
            name = groups[group].stored or group
            pm.Deterministic(name, values[rows] if dim else values[rows[0]], dims=dim)
    for group, derived in parameters.of_bars(logs).items():
        pm.Deterministic(group, derived, dims=pm.modelcontext(None).name_for(groups[group].dim))
    if parameters.response and "psi" not in priors:
        pm.Deterministic("psi", values[-1] ** -2)
    return logs, signs
