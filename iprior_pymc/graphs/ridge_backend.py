"""NUTS and ADVI by PyMC itself, on `Ridge.to_pymc`."""

from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.engines.ridge import advi, layout, sampling
from iprior_pymc.engines.ridge.problem import Problem
from iprior_pymc.graphs import backend, ridge
from iprior_pymc.inference.output import results

# Stochastic gradients only hover near the optimum: in posterior sds, and as a ratio of sds.
MAX_MEAN_ERROR = 0.25
MAX_SD_RATIO = 1.25


def by_nuts(problem: Problem, observed: str, options: dict[str, Any]) -> xr.DataTree:
    """Sample the coefficients along with the scales that were not given."""
    idata = backend.fit(ridge.build(problem, observed), "nuts", options)
    idata["posterior"] = _report(problem, idata["posterior"].to_dataset())
    return layout.set_aside(idata, layout.given(problem))


def by_advi(problem: Problem, observed: str, options: dict[str, Any]) -> xr.DataTree:
    """Approximate the intercept and coefficients, at the scales that the other methods hold."""
    seed, (sigma_b, sigma), system = options.pop("seed"), problem.scales(), problem.system
    units = {
        "centred_intercept": np.array(sigma / np.sqrt(system.n)),
        "coef": sigma / np.sqrt(system.squares + sigma_b**-2) / system.scales,
    }
    mean_field = options.get("method", "advi") == "advi"
    # pm.fit's steps have one size for all, so they are taken in mean-field sds.
    groups = backend.approximate(ridge.build(problem.at_scales(), observed, units), seed, options)
    groups["posterior"] = _report(problem, groups["posterior"])
    idata = results(groups, "advi", True)
    problems = advi.check_means(problem, idata, MAX_MEAN_ERROR)
    sds = groups["posterior"]["coef"].std(("chain", "draw")).to_numpy()
    ratio = np.exp(np.abs(np.median(np.log(sds / units["coef"]))))
    if mean_field and ratio > MAX_SD_RATIO:
        problems.append(f"The sds are off mean field's optimum by a factor of {ratio:.2g}.")
    return sampling.finish_advi(problem, idata, problems, mean_field, seed)


def _report(problem: Problem, drawn: xr.Dataset) -> xr.Dataset:
    level = drawn["centred_intercept"].to_numpy()
    sigma_b, sigma = (
        drawn[name].to_numpy() if name in drawn else np.full(level.shape, held)
        for name, held in zip(("sigma_b", "sigma"), problem.scales(), strict=True)
    )
    b = drawn["coef"].to_numpy() * problem.system.scales
    return layout.report(problem, b, level, sigma_b, sigma)
