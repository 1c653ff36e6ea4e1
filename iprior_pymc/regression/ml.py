"""Maximum marginal likelihood, with standard errors from the observed information."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from iprior_pymc.fit import results
from iprior_pymc.inference.density import hessian
from iprior_pymc.parameters import Parameters
from iprior_pymc.progress import progress
from iprior_pymc.regression.likelihood import Likelihood
from iprior_pymc.regression.search import Mode, Search
from iprior_pymc.solvers.base import Solver

if TYPE_CHECKING:
    from iprior_pymc.regression.model import Regression

INTERPOLATING_NOISE = 1e-4
INTERPOLATES = (
    "The likelihood has no maximum: it grows without bound as sigma falls, so the fit interpolates "
    f"the data. sigma is held at {INTERPOLATING_NOISE:g} of the response's sd."
)
_GAIN_TOLERANCE = 1e-3


class Estimate(NamedTuple):
    """Natural values, their log-likelihood, and what is wrong with them, if anything."""

    values: np.ndarray
    log_likelihood: float
    problem: str = ""


def objective(
    model: "Regression", solver: Solver, held: Mapping[str, float] | None = None
) -> Likelihood:
    """Give the likelihood that point estimates maximise: its intercept is the weighted mean."""
    scale = model.observations.scale
    fixed = {"intercept": scale.centre, **model.parameters.fixed, **(held or {})}
    parameters = Parameters(model.design, fixed, scale)
    coordinates = parameters.coordinates(model.sizes(solver), per_sigma=True)
    return Likelihood(solver, model.observations, parameters, coordinates, profile=True)


def is_stationary(
    likelihood: Likelihood, free: np.ndarray, signs: np.ndarray, limits: np.ndarray
) -> bool:
    """Say whether a Newton step from here would gain next to nothing."""
    chart = likelihood.chart(signs)
    function = partial(likelihood, chart=chart)
    gradient = function(free)[1]
    blocked = ((free <= limits[0] + 1e-9) & (gradient < 0)) | (
        (free >= limits[1] - 1e-9) & (gradient > 0)
    )
    gradient[blocked] = 0
    if np.abs(gradient * likelihood.widths(free, chart)).max(initial=0) < 2e-3:
        return True
    curvatures, axes = np.linalg.eigh(-hessian(function, free))
    return bool(((gradient @ axes) ** 2 / np.maximum(curvatures, 1e-2)).sum() < 2 * _GAIN_TOLERANCE)


def maximise(
    model: "Regression", solver: Solver, start: np.ndarray | None = None, explore: bool = True
) -> Estimate:
    """Find the best interior maximum, or else interpolate.

    It also climbs from any natural values `start`, and only from there unless it is to `explore`.
    """
    with progress("Maximising the likelihood") as advance:
        search = Search(objective(model, solver), advance)
        if start is not None:
            free, signs = search.likelihood.locate(start)
            mode = search.climb(search.revived(free), signs, polish=not explore)
        if explore or start is None or not mode.bounded:
            mode = search.run()
        runaway = [each for each in search.modes if not each.bounded]
        # All scales at 0 is the edge, not an interior maximum, so it must earn its place.
        empty = (mode.free[search.is_amplitude] < search.faint).all()
        if runaway and (empty or not mode.bounded):
            sigma = INTERPOLATING_NOISE * model.observations.scale.whitened_sd
            held = Search(objective(model, solver, {"sigma": sigma}), advance)
            top = max(runaway, key=lambda each: each.value)
            excess = top.log_noise - np.log(INTERPOLATING_NOISE)
            free = (top.free + excess * search.is_amplitude)[: len(held.groups)]
            held.climb(free, top.signs)
            exact = held.run()
            if not mode.bounded or exact.value > mode.value - np.log(INTERPOLATING_NOISE):
                return _estimate(held.likelihood, exact, INTERPOLATES)
    stationary = is_stationary(search.likelihood, mode.free, mode.signs, search.limits)
    return _estimate(search.likelihood, mode, "" if stationary else "The gradient did not vanish.")


def _estimate(likelihood: Likelihood, mode: Mode, problem: str) -> Estimate:
    values = likelihood.values(mode.free, mode.signs, mode.log_noise)
    return Estimate(values, mode.value + likelihood.offset, problem)


def report(
    model: "Regression", estimate: Estimate, method: str, **groups: xr.Dataset
) -> xr.DataTree:
    """Lay a point estimate out as results."""
    return results(
        {"posterior": model.parameters.to_dataset(estimate.values[None, None]), **groups},
        method,
        not estimate.problem,
        [estimate.problem] if estimate.problem else [],
        log_likelihood=estimate.log_likelihood,
        interpolates=int("interpolates" in estimate.problem),
    )


def fit(model: "Regression", *, seed: int | None = None, progressbar: bool = True) -> xr.DataTree:
    """Fit by maximum likelihood. The search is deterministic, so `seed` has no effect."""
    solver = model.solver
    return report(model, model.trial_estimate or maximise(model, solver), "ml")
