"""The two methods that give draws: ADVI and NUTS."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from iprior_pymc.errors import InputError
from iprior_pymc.inference import advi, nuts
from iprior_pymc.model import require_count, require_options
from iprior_pymc.ridge import densities, layout

if TYPE_CHECKING:
    from iprior_pymc.ridge.model import Ridge

MAX_ADVI_COLUMNS = 1000


def by_advi(model: "Ridge", options: dict[str, Any]) -> xr.DataTree:
    """Approximate the intercept and coefficients, by mean field unless `full_rank` is asked for."""
    require_options("advi", advi.approximate, options)
    system = model._system
    require_advi_size(system.p)
    _refuse_huge(system.p, options.get("draws"), 1)
    (sigma_b, sigma), posterior = model._scales(), model._posterior
    # ADVI steps, and judges its progress, in mean-field sds. Where these are minute beside the
    # true sds or the way to go, it would stall or stop short, so it is given the means.
    unit = 1 / np.sqrt(system.squares + sigma_b**-2)
    helped = (unit < 0.03 * np.sqrt(posterior.variances())).any()
    helped |= (np.abs(posterior.mean) > 500 * sigma * unit).any()
    density = densities.of_coefficients(
        system, sigma_b, sigma, helped * posterior.mean, partial(layout.report, model)
    )
    # With this many points, their average of a quadratic log-density is exact.
    defaults = {"full_rank": False, "points": 2 * (system.p + 1)}
    idata = advi.approximate(density, **defaults | options)
    notes = [*idata.attrs["notes"].splitlines(), *model._chosen_sigma_b[1]]
    if helped:
        notes.append("ADVI started at the exact means, which are too hard for it to reach from 0.")
    if not options.get("full_rank"):
        notes.append(
            "These sds are mean field's, which ignores correlation; predictions correct them."
        )
    idata.attrs["notes"] = "\n".join(notes)
    return layout.set_aside(idata, layout.SCALES)


def by_nuts(model: "Ridge", options: dict[str, Any]) -> xr.DataTree:
    """Sample the intercept and the scales that were not given, then draw the coefficients."""
    require_options("nuts", nuts.sample, options)
    _refuse_huge(model._system.p, options.get("draws"), options.get("chains", 4))
    free = model.sigma_b is None, model.sigma is None
    rng = np.random.default_rng(options["seed"]).spawn(1)[0]
    density = densities.of_scales(
        model._system, model._spectrum, model._scales(), free, partial(layout.report, model), rng
    )
    idata = nuts.sample(density, ["centred_intercept", "sigma_b", "sigma"], **options)
    return layout.set_aside(idata, layout.given(model))


def require_advi_size(columns: int) -> None:
    """Refuse a model on which ADVI would take hours."""
    if columns > MAX_ADVI_COLUMNS:
        raise InputError(
            f"advi takes at most {MAX_ADVI_COLUMNS:,} columns, and the model has {columns:,}. "
            "fit('cavi') finds the same approximation at any size."
        )


def _refuse_huge(columns: int, draws: int | None, chains: int) -> None:
    draws = nuts.DRAWS if draws is None else draws
    require_count("draws", draws)
    require_count("chains", chains)
    if columns * draws * chains > layout.MAX_DRAWN:
        raise InputError(
            f"{draws * chains:,} draws of {columns:,} coefficients are past the limit of "
            f"{layout.MAX_DRAWN:,} values. Ask for fewer draws, or use fit('cavi')."
        )
