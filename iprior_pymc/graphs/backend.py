"""Fitting a linear model with PyMC's own `pm.sample` and `pm.fit`."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from iprior_pymc.common.options import require_count
from iprior_pymc.inference.groups import APPROXIMATE_SHAPE

CHAINS = 4  # as in the package's own samplers; PyMC's default follows the cores
ADVI_DRAWS = 2000


def sample(model: pm.Model, seed: int | None, options: dict[str, Any]) -> dict[str, xr.Dataset]:
    """Run ``pm.sample``, and give its groups ``posterior`` and ``sample_stats``."""
    # The fit makes its own checks, and warns of them once.
    defaults = {"chains": CHAINS, "random_seed": seed, "compute_convergence_checks": False}
    drawn = pm.sample(model=model, **defaults | options)
    return {name: _plain(drawn[name]) for name in ("posterior", "sample_stats")}


def approximate(
    model: pm.Model, seed: int | None, options: dict[str, Any]
) -> dict[str, xr.Dataset]:
    """Run ``pm.fit``, and give ``draws`` draws as ``posterior`` and the noisy ELBO as ``trace``."""
    options = {"random_seed": seed} | options
    draws = options.pop("draws", ADVI_DRAWS)
    require_count("draws", draws)
    with model:
        fitted = pm.fit(**options)
        drawn = _plain(fitted.sample(draws, random_seed=options["random_seed"])["posterior"])
    chains = 1 if draws % APPROXIMATE_SHAPE[0] else APPROXIMATE_SHAPE[0]
    parts = [drawn.isel(chain=0, draw=slice(at, None, chains), drop=True) for at in range(chains)]
    posterior = xr.concat([each.drop_vars("draw") for each in parts], "chain")
    posterior = posterior.assign_coords(chain=range(chains), draw=range(draws // chains))
    return {"posterior": posterior, "trace": xr.Dataset({"elbo": ("step", -np.array(fitted.hist))})}


def _plain(group: xr.DataTree) -> xr.Dataset:
    """Drop the attributes and objects that a saved fit could not hold."""
    dataset = group.to_dataset().drop_attrs()
    return dataset.drop_vars(
        [k for k, v in dataset.data_vars.items() if v.dtype.kind not in "biuf"]
    )
