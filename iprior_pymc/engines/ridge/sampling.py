"""The two methods that give draws: ADVI and NUTS."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count, require_options
from iprior_pymc.engines.ridge import advi as ridge_advi
from iprior_pymc.engines.ridge import densities, layout
from iprior_pymc.engines.ridge.problem import Problem
from iprior_pymc.inference import advi, nuts

MAX_ADVI_COLUMNS = 1000


def by_advi(problem: Problem, options: dict[str, Any]) -> xr.DataTree:
    """Approximate the intercept and coefficients, by mean field unless `full_rank` is asked for."""
    require_options("advi", advi.approximate, options)
    system = problem.system
    require_advi_size(system.p)
    _refuse_huge(system.p, options.get("draws"), 1)
    idata = ridge_advi.approximate(problem, options)
    problems, mean_field = ridge_advi.check_means(problem, idata), not options.get("full_rank")
    return finish_advi(problem, idata, problems, mean_field, options["seed"])


def finish_advi(
    problem: Problem, idata: xr.DataTree, problems: list[str], mean_field: bool, seed: int | None
) -> xr.DataTree:
    """Add the verdict, the notes, and independent draws of the scales that were estimated."""
    notes = [*idata.attrs["notes"].splitlines(), *problems, *problem.chosen_sigma_b[1]]
    if mean_field:
        notes.append(
            "The draws, and the sds in coef, are mean field's, which ignores correlation; "
            "summary() and predictions correct them."
        )
    idata.attrs["notes"] = "\n".join(notes)
    idata.attrs["converged"] = int(idata.attrs["converged"] and not problems)
    posterior = layout.set_aside(idata, layout.SCALES)["posterior"].to_dataset()
    if problem.sigma_b is None or problem.sigma is None:
        shape = posterior["intercept"].shape
        drawn = problem.scale_posterior.draw(shape[0] * shape[1], np.random.default_rng(seed))
        scales = xr.Dataset(
            layout.scale_variables(problem, *(each.reshape(shape) for each in drawn))
        )
        idata["posterior"] = posterior.assign(scales.drop_vars(layout.given(problem)))
    return idata


def by_nuts(problem: Problem, options: dict[str, Any]) -> xr.DataTree:
    """Sample the intercept and the scales that were not given, then draw the coefficients."""
    require_options("nuts", nuts.sample, options)
    _refuse_huge(problem.system.p, options.get("draws"), options.get("chains", 4))
    free = problem.sigma_b is None, problem.sigma is None
    rng = np.random.default_rng(options["seed"]).spawn(1)[0]
    density = densities.of_scales(
        problem.system,
        problem.spectrum,
        problem.scales(),
        free,
        partial(layout.report, problem),
        rng,
    )
    idata = nuts.sample(density, ["centred_intercept", "sigma_b", "sigma"], **options)
    return layout.set_aside(idata, layout.given(problem))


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
