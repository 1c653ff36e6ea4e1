"""Maximum marginal likelihood, with standard errors from the observed information."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from iprior_pymc.fit import results
from iprior_pymc.inference.density import hessian
from iprior_pymc.parameters import Parameters
from iprior_pymc.progress import progress
from iprior_pymc.regression.likelihood import Likelihood, noise_dof
from iprior_pymc.regression.search import Mode, Search
from iprior_pymc.solvers.base import Solver

if TYPE_CHECKING:
    from iprior_pymc.regression.model import Regression

INTERPOLATING_NOISE = 1e-4
INTERPOLATES = (
    "The likelihood has no maximum: it keeps rising as sigma falls, so the fit interpolates "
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
        # Exploring first keeps the search's path the same with a start as without.
        if explore or start is None:
            mode = search.run()
        if start is not None:
            free, signs = search.likelihood.locate(start)
            followed = search.climb(search.revived(free), signs, polish=not explore)
            if not explore:
                mode = followed if followed.bounded else search.run()
            elif followed.beats(mode):
                mode = search.polished()
        runaway = [each for each in search.modes if not each.bounded]
        # All scales at 0 is the edge, not an interior maximum, so it must earn its place.
        empty = (mode.free[search.is_amplitude] < search.faint).all()
        if runaway and (empty or not mode.bounded):
            sigma = INTERPOLATING_NOISE * model.observations.scale.whitened_sd
            held = Search(objective(model, solver, {"sigma": sigma}), advance)
            top = max(runaway, key=lambda each: each.value)
            excess = top.log_noise - np.log(INTERPOLATING_NOISE)
            free = (top.free + excess * search.is_amplitude)[: len(held.groups)]
            exact = held.climb(free, top.signs, polish=True)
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
        **_estimation_error(model, estimate.values),
    )


def _estimation_error(model: "Regression", values: np.ndarray) -> dict[str, float]:
    """Record what `response_reach` needs."""
    parameters, point, rows = model.parameters, model.point(values), model.observations.rows
    free = [key for key in parameters.keys if key not in parameters.fixed]
    left = noise_dof(rows, point.coefficients, model.solver.evaluate(point).log_det_gradient)
    intercepts = int("intercept" in free)
    tuned = len(free) - intercepts - ("sigma" in free)
    # The scale of a term with one degree of freedom only stands in for its coefficient, whose
    # error the variance of f already holds.
    count = intercepts + np.clip(rows - left - tuned, 0, tuned)
    return {
        "noise_dof": float(max(left - intercepts, 1)) if "sigma" in free else np.inf,
        "variance_inflation": float((rows + count) / max(rows - count, 1)),
    }


def response_reach(attrs: Mapping[Any, Any], prob: float) -> float:
    """Give how many sds from its mean a new response's interval reaches, after a point estimate.

    The sd takes the parameters as known. Student's t allows for the error in sigma, and Akaike's
    final prediction error, ``(n + k) / (n - k)``, for that in the k others. Results that record
    neither get the normal quantile.
    """
    quantile = stdtrit(attrs.get("noise_dof", np.inf), (1 + prob) / 2)
    return float(quantile * np.sqrt(attrs.get("variance_inflation", 1.0)))


def fit(model: "Regression", *, seed: int | None = None, progressbar: bool = True) -> xr.DataTree:
    """Fit by maximum likelihood. The search is deterministic, so `seed` has no effect."""
    solver = model.solver
    return report(model, model.trial_estimate or maximise(model, solver), "ml")
