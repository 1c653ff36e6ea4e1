"""ADVI for the intercept and coefficients, from a start at 0 and the density's gradients alone.

The log-density is quadratic, so the ELBO's gradient in the means is the density's own gradient
there, whatever the sds. The means therefore ascend first, at one evaluation a step, with the long
memory that correlated columns need. The full ELBO, at ``2 (p + 1)`` evaluations a step, follows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize

from iprior_pymc.common.options import require_count
from iprior_pymc.engines.ridge import densities, layout
from iprior_pymc.engines.ridge.problem import Problem
from iprior_pymc.inference import advi
from iprior_pymc.inference.density import Density

MAX_STEPS = 2000
MEMORY = 100  # of L-BFGS, whose cost for a step grows with the square of this
# In mean-field sds. Spectra's posterior sds are up to 10,000 times those, and magnify it as much.
GRADIENT_TOLERANCE = 1e-7
# In posterior sds. ADVI's own check is on the gradient, which is tiny all along a valley.
MAX_MEAN_ERROR = 0.1
_LEAST_RISE = 1e-6  # a rise of r closes a gap of sqrt(2 r) posterior sds
_ROUNDING = 1e-12


def approximate(problem: Problem, options: dict[str, Any]) -> xr.DataTree:
    """Maximise the ELBO, with the options of `inference.advi.approximate`."""
    system, (sigma_b, sigma) = problem.system, problem.scales()
    max_iter = options.get("max_iter", MAX_STEPS)
    require_count("max_iter", max_iter)
    about = partial(
        densities.of_coefficients, system, sigma_b, sigma, report=partial(layout.report, problem)
    )
    units = sigma / np.sqrt(system.squares + sigma_b**-2)
    means, rises = _ascend_means(about, units, max_iter // 2)
    # With this many points, their average of a quadratic log-density is exact.
    defaults = {"full_rank": False, "points": 2 * (system.p + 1)}
    idata = advi.approximate(
        about(means), **defaults | options | {"max_iter": max_iter - len(rises)}
    )
    elbo = idata["trace"]["elbo"].to_numpy()
    earlier = elbo[0] - (rises.sum() - rises.cumsum())  # at the sds of the first full step
    idata["trace"] = xr.Dataset({"elbo": ("step", np.append(earlier, elbo))})
    return idata


def _ascend_means(
    about: Callable[[np.ndarray], Density], units: np.ndarray, max_iter: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the means, and each step's rise in the ELBO.

    L-BFGS stops when rises are lost in rounding, so it starts again with the density measured
    from where it has got to.
    """
    means, rises = np.zeros(len(units)), np.zeros(0)
    while len(rises) < max_iter:
        move, more = _run_lbfgs(about(means), max_iter - len(rises))
        means, rises = means + units * move[1:], np.append(rises, more)
        lost = np.abs(units * move[1:]).max() < _ROUNDING * np.abs(means).max()
        if lost or more.sum() < _LEAST_RISE:
            break
    return means, rises


def _run_lbfgs(density: Density, max_iter: int) -> tuple[np.ndarray, np.ndarray]:
    first_slope, heights = density.logp(density.start)[1], [0.0]
    # L-BFGS tries a first step of length 1, and the way to go can be any number of sds.
    reach = max(float(np.linalg.norm(first_slope)), 1.0)

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        slope = density.logp(reach * step)[1]
        return -step @ (first_slope + slope) / (2 * reach), -slope / reach  # exact for a quadratic

    def record(intermediate_result: optimize.OptimizeResult) -> None:
        heights.append(-intermediate_result.fun * reach**2)

    gtol = max(GRADIENT_TOLERANCE / reach, _ROUNDING)
    options = {"maxiter": max_iter, "maxcor": MEMORY, "gtol": gtol, "ftol": 0}
    best = optimize.minimize(
        loss, density.start, jac=True, method="L-BFGS-B", callback=record, options=options
    )
    return reach * best.x, np.diff(heights)


def check_means(problem: Problem, idata: xr.DataTree, most: float = MAX_MEAN_ERROR) -> list[str]:
    """Say so if the means are over `most` posterior sds from the exact ones, which only judge."""
    exact, sigma = problem.posterior, problem.scales()[1]
    draws = idata["posterior"]["coef"].to_numpy() * problem.system.scales
    noise = 4 * draws.std((0, 1)) / np.sqrt(draws[..., 0].size)  # of an average of draws
    sds = sigma * np.sqrt(exact.variances())
    errors = np.abs(draws.mean((0, 1)) - exact.mean) / sds
    rounding = _ROUNDING * np.abs(exact.mean).max()  # all that is left of sds with no noise
    if (errors <= most + (noise + rounding) / sds).all():
        return []
    return [f"A mean is {errors.max():.2g} posterior sds from the exact one. Run for longer."]
