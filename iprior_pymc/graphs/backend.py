"""Fitting a model with PyMC's own `pm.sample` and `pm.fit`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count
from iprior_pymc.inference.diagnostics import mixing_problems
from iprior_pymc.inference.groups import APPROXIMATE_SHAPE
from iprior_pymc.inference.output import results

CHAINS = 4  # as in the package's own samplers; PyMC's default follows the cores
ADVI_DRAWS = 2000
# Adam then travels up to 100 units, and hovers within about a hundredth of one.
STEPS, LEARNING_RATE = 20_000, 0.005
_NEGLIGIBLE_GAIN = 0.1  # nats


def fit(
    model: pm.Model, method: str, options: dict[str, Any], checked: Sequence[str] | None = None
) -> xr.DataTree:
    """Run ``nuts`` or ``advi``, and check the result; R-hat and ESS only of those `checked`."""
    options = dict(options)
    seed = options.pop("seed", None)
    if method == "advi":
        groups = approximate(model, seed, options)
        problems = _still_rising(groups["trace"]["elbo"].to_numpy())
    else:
        groups = sample(model, seed, options)
        posterior = groups["posterior"]
        problems = mixing_problems(posterior if checked is None else posterior[list(checked)])
        if divergences := int(np.sum(groups["sample_stats"].get("diverging", 0))):
            problems.append(f"{divergences} transition(s) diverged.")
    return results(groups, method, not problems, problems)


def _still_rising(elbo: np.ndarray) -> list[str]:
    """Compare the last two fifths of the noisy ELBO."""
    before, last = np.array_split(elbo, 5)[-2:]
    noise = np.sqrt((before.var() + last.var()) / max(len(last), 1))
    if len(last) > 1 and last.mean() - before.mean() < max(3 * noise, _NEGLIGIBLE_GAIN):
        return []
    return [f"The ELBO was still rising after {len(elbo)} steps."]


def sample(model: pm.Model, seed: int | None, options: dict[str, Any]) -> dict[str, xr.Dataset]:
    """Run ``pm.sample``, and give the groups that it drew.

    A ``log_likelihood`` that was asked for is left empty, for the fit to fill: PyMC's would have
    one number for all the rows of a regression.
    """
    for option, usual in (("var_names", None), ("return_inferencedata", True)):
        if options.get(option, usual) is not usual:
            raise InputError(
                f"A fit needs every variable's draws in ArviZ's layout, so it takes no {option}=. "
                f"Call pm.sample(model=model.to_pymc(), {option}=...) yourself."
            )
    kept = dict(options.get("idata_kwargs") or {})
    asked = {"log_likelihood": xr.Dataset()} if kept.pop("log_likelihood", False) else {}
    # The fit makes its own checks, and warns of them once.
    defaults = {"chains": CHAINS, "random_seed": seed, "compute_convergence_checks": False}
    drawn = pm.sample(model=model, **defaults | options | {"idata_kwargs": kept})
    names = (name for name in drawn.children if name not in ("observed_data", "constant_data"))
    return {name: _plain(drawn[name]) for name in names} | asked


def approximate(
    model: pm.Model, seed: int | None, options: dict[str, Any]
) -> dict[str, xr.Dataset]:
    """Run ``pm.fit``, and give ``draws`` draws as ``posterior`` and the noisy ELBO as ``trace``."""
    optimiser = pm.adam(learning_rate=LEARNING_RATE)
    options = {"random_seed": seed, "n": STEPS, "obj_optimizer": optimiser} | options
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
