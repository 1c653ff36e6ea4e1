"""Laying out draws as ArviZ groups, in the data's units and under the names of `to_pymc`."""

import numpy as np
import xarray as xr

from iprior_pymc.engines.ridge.problem import Problem
from iprior_pymc.engines.ridge.scales import even_sigma_b

SCALES = ["sigma_b", "sigma", "signal_share"]
NAMES = ("intercept", "centred_intercept", "coef", "predictor", *SCALES)
MAX_DRAWN = 200_000_000


def report(
    problem: Problem, b: np.ndarray, centre: np.ndarray, sigma_b: np.ndarray, sigma: np.ndarray
) -> xr.Dataset:
    """Take (chain, draw, ...) arrays, where `b` is the coefficients of Z."""
    coef, each = b / problem.system.scales, ("chain", "draw")
    variables = {
        "intercept": (each, centre - coef @ problem.predictors.means),
        "coef": ((*each, "predictor"), coef),
        **scale_variables(problem, sigma_b, sigma),
        "centred_intercept": (each, centre),
    }
    # Indexing a lone chain and draw would cost a fifth of a small fit's time.
    coords = {dim: np.arange(size) for dim, size in zip(each, b.shape, strict=False)}
    coords = coords if b[..., 0].size > 1 else {}
    return xr.Dataset(variables, coords | {"predictor": problem.predictors.columns})


def scale_variables(
    problem: Problem, sigma_b: np.ndarray, sigma: np.ndarray
) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """Name (chain, draw) arrays of the scales, with the signal's share that follows from them."""
    odds = (sigma_b / even_sigma_b(problem.system)) ** 2
    values = sigma_b, sigma, odds / (1 + odds)
    return {name: (("chain", "draw"), each) for name, each in zip(SCALES, values, strict=True)}


def given(problem: Problem) -> list[str]:
    """Name the variables that the options fix."""
    return ["sigma"] * (problem.sigma is not None) + ["sigma_b", "signal_share"] * (
        problem.sigma_b is not None
    )


def set_aside(idata: xr.DataTree, held: list[str]) -> xr.DataTree:
    """Move `held` variables to ``constant_data``: ArviZ's diagnostics would divide by their sd."""
    if held:
        posterior = idata["posterior"].to_dataset()
        idata["constant_data"] = posterior[held].isel(chain=0, draw=0, drop=True)
        idata["posterior"] = posterior.drop_vars(held)
    return idata
