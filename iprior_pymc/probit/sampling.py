"""NUTS and ADVI for a probit model: which density they get, and with what settings."""

from typing import TYPE_CHECKING, Any

import xarray as xr

from iprior_pymc.inference import advi, nuts
from iprior_pymc.inference.density import Density
from iprior_pymc.parameters import group_of
from iprior_pymc.probit import density, softened

if TYPE_CHECKING:
    from iprior_pymc.probit.model import Probit

_MAX_CHECKED_WEIGHTS = 100


def sample(model: "Probit", method: str, options: dict[str, Any]) -> xr.DataTree:
    """Run ``nuts`` or ``advi``."""
    problem, walled = model.problem, False
    if model.priors or problem.intercept.other:
        target = model.to_pymc() if method == "nuts" else Density.from_pymc(model.to_pymc())
    else:
        posterior = density.Posterior(problem, model._start)
        walled, soft = posterior.is_walled, method == "nuts" and softened.suits(posterior)
        target = (softened.Softened(posterior) if soft else posterior).density()
    if method == "advi":
        return advi.approximate(target, **options)

    # The scales mix slowest, so thousands of weights need not be checked one by one.
    few = problem.space.size * problem.link.functions <= _MAX_CHECKED_WEIGHTS
    free = [group_of(key) for key in model.parameters.keys if key not in model.parameters.fixed]
    checked = list(dict.fromkeys(["intercept", *free, *["w"] * (few or not free)]))
    if walled:  # walls need small steps, and a second run would take many minutes
        options = {"draws": 1200, "tune": 200, "target_accept": 0.96} | options
    idata = nuts.sample(target, checked, **options)
    if walled and not idata.attrs["converged"]:
        idata.attrs["notes"] += "\nThe classes are separable, which suits fit('ep') better."
    return idata
