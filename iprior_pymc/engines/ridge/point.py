"""The two methods that give the posterior means alone: CAVI and the closed form."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from iprior_pymc.common.options import require_options
from iprior_pymc.engines.ridge import cavi, layout
from iprior_pymc.inference.output import results

if TYPE_CHECKING:
    from iprior_pymc.models.ridge import Ridge


def by_cavi(model: "Ridge", options: dict[str, Any]) -> xr.DataTree:
    """Climb the ELBO."""
    require_options("cavi", cavi.ascend, options)
    sigma_b, notes = model._chosen_sigma_b
    ascent = cavi.ascend(
        model._system,
        sigma_b,
        model.sigma,
        solution=lambda: model._posterior.mean,
        has_gram=model.sigma_b is None,
        **options,
    )
    if not ascent.converged:
        shortfall = (
            f"After {len(ascent.elbo):,} steps the means are {100 * ascent.distance:.2g}% from "
            "the solution. Raise max_iter or tol, leave accelerate on, or use fit('exact')."
        )
        notes = [shortfall, *notes]
    groups = {
        "posterior": _one_draw(model, ascent.mean, ascent.sigma),
        "trace": xr.Dataset({"elbo": ("step", ascent.elbo)}),
    }
    return results(groups, "cavi", ascent.converged, notes, distance=ascent.distance)


def by_exact(model: "Ridge", options: dict[str, Any]) -> xr.DataTree:
    """Solve for the means."""
    require_options("exact", _solve, options)
    return _solve(model, **options)


def _solve(model: "Ridge", *, seed: int | None = None, progressbar: bool = True) -> xr.DataTree:
    groups = {"posterior": _one_draw(model, model._posterior.mean, model._scales()[1])}
    return results(groups, "exact", True, model._chosen_sigma_b[1])


def _one_draw(model: "Ridge", b: np.ndarray, sigma: float) -> xr.Dataset:
    one = partial(np.full, (1, 1))
    centre, sigma_b = model._system.y_mean, model._chosen_sigma_b[0]
    return layout.report(model, b[None, None], one(centre), one(sigma_b), one(sigma))
