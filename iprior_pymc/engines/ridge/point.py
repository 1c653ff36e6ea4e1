"""The two methods that give the posterior means alone: CAVI and the closed form."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.common.options import require_options
from iprior_pymc.engines.ridge import cavi, layout
from iprior_pymc.engines.ridge.problem import Problem
from iprior_pymc.inference.output import results


def by_cavi(problem: Problem, options: dict[str, Any]) -> xr.DataTree:
    """Climb the ELBO."""
    require_options("cavi", cavi.ascend, options)
    sigma_b, notes = problem.chosen_sigma_b
    ascent = cavi.ascend(
        problem.system,
        sigma_b,
        problem.sigma,
        solution=lambda: problem.posterior.mean,
        has_gram=problem.sigma_b is None,
        **options,
    )
    if not ascent.converged:
        shortfall = (
            f"After {len(ascent.elbo):,} steps the means are {100 * ascent.distance:.2g}% from "
            "the solution. Raise max_iter or tol, leave accelerate on, or use fit('exact')."
        )
        notes = [shortfall, *notes]
    groups = {
        "posterior": _one_draw(problem, ascent.mean, ascent.sigma),
        "trace": xr.Dataset({"elbo": ("step", ascent.elbo)}),
    }
    return results(groups, "cavi", ascent.converged, notes, distance=ascent.distance)


def by_exact(problem: Problem, options: dict[str, Any]) -> xr.DataTree:
    """Solve for the means."""
    require_options("exact", _solve, options)
    return _solve(problem, **options)


def _solve(problem: Problem, *, seed: int | None = None, progressbar: bool = True) -> xr.DataTree:
    groups = {"posterior": _one_draw(problem, problem.posterior.mean, problem.scales()[1])}
    return results(groups, "exact", True, problem.chosen_sigma_b[1])


def _one_draw(problem: Problem, b: np.ndarray, sigma: float) -> xr.Dataset:
    one = partial(np.full, (1, 1))
    centre, sigma_b = problem.system.y_mean, problem.chosen_sigma_b[0]
    return layout.report(problem, b[None, None], one(centre), one(sigma_b), one(sigma))
