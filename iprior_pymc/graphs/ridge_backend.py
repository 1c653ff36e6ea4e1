"""NUTS and ADVI by PyMC itself, on `Ridge.to_pymc`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr

from iprior_pymc.engines.ridge import advi, layout, sampling
from iprior_pymc.graphs import backend, ridge
from iprior_pymc.inference.diagnostics import mixing_problems
from iprior_pymc.inference.output import results

if TYPE_CHECKING:
    from iprior_pymc.models.ridge import Ridge

# Stochastic gradients only hover near the optimum: in posterior sds, and as a ratio of sds.
MAX_MEAN_ERROR = 0.25
MAX_SD_RATIO = 1.25
# Adam then travels up to 100 mean-field sds, and hovers within about a tenth of one.
STEPS, LEARNING_RATE = 20_000, 0.005


def by_nuts(model: "Ridge", options: dict[str, Any]) -> xr.DataTree:
    """Sample the coefficients along with the scales that were not given."""
    groups = backend.sample(model.to_pymc(), options.pop("seed"), options)
    problems = mixing_problems(groups["posterior"])
    if divergences := int(np.sum(groups["sample_stats"].get("diverging", 0))):
        problems.append(f"{divergences} transition(s) diverged.")
    groups["posterior"] = _report(model, groups["posterior"])
    return layout.set_aside(results(groups, "nuts", not problems, problems), layout.given(model))


def by_advi(model: "Ridge", options: dict[str, Any]) -> xr.DataTree:
    """Approximate the intercept and coefficients, at the scales that the other methods hold."""
    seed, (sigma_b, sigma), system = options.pop("seed"), model._scales(), model._system
    held = model._of(model._predictors, **model._options | {"sigma_b": sigma_b, "sigma": sigma})
    units = {
        "centred_intercept": np.array(sigma / np.sqrt(system.n)),
        "coef": sigma / np.sqrt(system.squares + sigma_b**-2) / system.scales,
    }
    mean_field = options.get("method", "advi") == "advi"
    defaults = {"n": STEPS, "obj_optimizer": pm.adam(learning_rate=LEARNING_RATE)}
    # pm.fit's steps have one size for all, so they are taken in mean-field sds.
    groups = backend.approximate(ridge.build(held, units), seed, defaults | options)
    groups["posterior"] = _report(model, groups["posterior"])
    idata = results(groups, "advi", True)
    problems = advi.check_means(model, idata, MAX_MEAN_ERROR)
    sds = groups["posterior"]["coef"].std(("chain", "draw")).to_numpy()
    ratio = np.exp(np.abs(np.median(np.log(sds / units["coef"]))))
    if mean_field and ratio > MAX_SD_RATIO:
        problems.append(f"The sds are off mean field's optimum by a factor of {ratio:.2g}.")
    return sampling.finish_advi(model, idata, problems, mean_field, seed)


def _report(model: "Ridge", drawn: xr.Dataset) -> xr.Dataset:
    level = drawn["centred_intercept"].to_numpy()
    sigma_b, sigma = (
        drawn[name].to_numpy() if name in drawn else np.full(level.shape, held)
        for name, held in zip(("sigma_b", "sigma"), model._scales(), strict=True)
    )
    b = drawn["coef"].to_numpy() * model._system.scales
    return layout.report(model, b, level, sigma_b, sigma)
