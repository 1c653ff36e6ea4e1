"""Draws of a design's parameters from their priors, with PyMC loaded only for users' own."""

from collections.abc import Mapping

import numpy as np

from iprior_pymc.parameters.definitions import Parameters, group_of
from iprior_pymc.parameters.priors import NOISE_FLOOR, Prior


def draw_given(prior: Prior, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from one of the user's priors."""
    import pymc as pm

    with pm.Model():
        variable = prior.register("value")
    return np.atleast_1d(pm.draw(variable, draws, random_seed=rng, mode="FAST_COMPILE"))


def draw_parameters(
    parameters: Parameters,
    norms: np.ndarray,
    priors: Mapping[str, Prior],
    draws: int,
    rng: np.random.Generator,
    floor: float = NOISE_FLOOR,
) -> np.ndarray:
    """Draw natural values, as (draws, keys), from the priors that a model's graph states."""
    given = {key: draw_given(prior, draws, rng) for key, prior in priors.items()}
    if "psi" in given:
        given["sigma"] = given.pop("psi") ** -0.5
    coordinates = parameters.coordinates(norms, natural=list(given))
    means, precisions = parameters.normal_priors(coordinates.keys)
    free = rng.normal(means, np.where(precisions > 0, precisions, 1) ** -0.5, (draws, len(means)))
    signs = np.tile(parameters.signs, (draws, 1))
    for at, key in enumerate(coordinates.keys):
        if key in given:
            values, position = given[key], parameters.keys.index(key)
            if parameters.logged[position]:
                signs[:, position], values = np.sign(values), np.log(np.abs(values) + 1e-100)
            free[:, at] = np.log(values / (1 - values)) if coordinates.is_bounded[at] else values
        elif not parameters.groups[group_of(key)].is_normal:
            free[:, at] = -0.5 * np.log(rng.wald(1 / floor, 1.0, draws))
    return parameters.values(coordinates.logs(free), signs)
