"""Laying out draws as ArviZ groups, in the data's units and under the names of `to_pymc`."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from iprior_pymc.engines.ridge.scales import even_sigma_b

if TYPE_CHECKING:
    from iprior_pymc.models.ridge import Ridge

SCALES = ["sigma_b", "sigma", "signal_share"]
NAMES = ("intercept", "centred_intercept", "coef", "predictor", *SCALES)
MAX_DRAWN = 200_000_000


def report(
    model: "Ridge", b: np.ndarray, centre: np.ndarray, sigma_b: np.ndarray, sigma: np.ndarray
) -> xr.Dataset:
    """Take (chain, draw, ...) arrays, where `b` is the coefficients of Z."""
    coef, each = b / model._system.scales, ("chain", "draw")
    variables = {
        "intercept": (each, centre - coef @ model._predictors.means),
        "coef": ((*each, "predictor"), coef),
        **scale_variables(model, sigma_b, sigma),
        "centred_intercept": (each, centre),
    }
    # Indexing a lone chain and draw would cost a fifth of a small fit's time.
    coords = {dim: np.arange(size) for dim, size in zip(each, b.shape, strict=False)}
    coords = coords if b[..., 0].size > 1 else {}
    return xr.Dataset(variables, coords | {"predictor": model._predictors.columns})


def scale_variables(
    model: "Ridge", sigma_b: np.ndarray, sigma: np.ndarray
) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """Name (chain, draw) arrays of the scales, with the signal's share that follows from them."""
    odds = (sigma_b / even_sigma_b(model._system)) ** 2
    values = sigma_b, sigma, odds / (1 + odds)
    return {name: (("chain", "draw"), each) for name, each in zip(SCALES, values, strict=True)}


def given(model: "Ridge") -> list[str]:
    """Name the variables that the model's options fix."""
    return ["sigma"] * (model.sigma is not None) + ["sigma_b", "signal_share"] * (
        model.sigma_b is not None
    )


def set_aside(idata: xr.DataTree, held: list[str]) -> xr.DataTree:
    """Move `held` variables to ``constant_data``: ArviZ's diagnostics would divide by their sd."""
    if held:
        posterior = idata["posterior"].to_dataset()
        idata["constant_data"] = posterior[held].isel(chain=0, draw=0, drop=True)
        idata["posterior"] = posterior.drop_vars(held)
    return idata
