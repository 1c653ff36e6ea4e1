"""Maximum marginal likelihood, with standard errors from the observed information."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from iprior_pymc.common.progress import progress
from iprior_pymc.engines.marginal.ascents import Mode
from iprior_pymc.engines.marginal.likelihood import MIN_NOISE_DOF, Likelihood
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.search import Search
from iprior_pymc.inference.density import hessian, local_maximum
from iprior_pymc.inference.output import results
from iprior_pymc.parameters.definitions import group_of

INTERPOLATING_NOISE = 1e-4
INTERPOLATES = (
    "The likelihood has no maximum: it keeps rising as sigma falls, so the fit interpolates "
    f"the data. sigma is held at {INTERPOLATING_NOISE:g} of the response's sd."
)
_UNSETTLED = "The gradient did not vanish."
_NOISE_LIMIT = 20.0  # of any working coordinate, while the errors' parameters move too
_GAIN_TOLERANCE = 1e-3
_LEVEL = 6e-3  # a slope, per guessed standard error, that needs no Hessian to count as none


class Estimate(NamedTuple):
    """Natural values, their log-likelihood, and what is wrong with them, if anything."""

    values: np.ndarray
    log_likelihood: float
    failure: str = ""


def objective(problem: Problem, held: Mapping[str, float] | None = None) -> Likelihood:
    """Give the likelihood that point estimates maximise: a free intercept is profiled out."""
    scale = problem.observations.scale
    fixed = {"intercept": scale.centre, **problem.parameters.fixed, **(held or {})}
    parameters = problem.parameters.with_fixed(fixed)
    coordinates = parameters.coordinates(problem.sizes, per_sigma=True)
    is_free = "intercept" not in problem.parameters.fixed
    return Likelihood(problem.solver, problem.observations, parameters, coordinates, True, is_free)


def is_stationary(
    likelihood: Likelihood, free: np.ndarray, signs: np.ndarray, limits: np.ndarray
) -> bool:
    """Say whether a Newton step from here would gain next to nothing."""
    transform = likelihood.transform(signs)
    function = partial(likelihood, transform=transform)
    gradient = function(free)[1]
    blocked = ((free <= limits[0] + 1e-9) & (gradient < 0)) | (
        (free >= limits[1] - 1e-9) & (gradient > 0)
    )
    gradient[blocked] = 0
    if np.abs(gradient * likelihood.widths(free, transform)).max(initial=0) < _LEVEL:
        return True
    curvatures, axes = np.linalg.eigh(-hessian(function, free))
    return bool(((gradient @ axes) ** 2 / np.maximum(curvatures, 1e-2)).sum() < 2 * _GAIN_TOLERANCE)


def maximise(problem: Problem, start: np.ndarray | None = None, explore: bool = True) -> Estimate:
    """Find the best interior maximum, or else interpolate.

    It also ascends from any natural values `start`, and only from there unless it is to `explore`.
    """
    if problem.parameters.keys[problem.parameters.extra]:
        return _maximise_with_noise(problem, start, explore)
    with progress("Maximising the likelihood") as advance:
        search = Search(objective(problem), advance)
        # Exploring first keeps the search's path the same with a start as without.
        if explore or start is None:
            mode = search.run()
        if start is not None:
            free, signs = search.likelihood.locate(start)
            followed = search.follow(free, signs, polish=not explore)
            if not explore:
                mode = followed if followed.bounded else search.run()
            elif followed.beats(mode):
                mode = search.polished()
        runaway = [each for each in search.modes if not each.bounded]
        # All scales at 0 is the edge, not an interior maximum, so it must earn its place.
        empty = (mode.free[search.is_amplitude] < search.least_amplitude).all()
        if runaway and (empty or not mode.bounded):
            sigma = INTERPOLATING_NOISE * problem.observations.scale.whitened_sd
            held = Search(objective(problem, {"sigma": sigma}), advance)
            top = max(runaway, key=lambda each: each.value)
            excess = top.log_noise - np.log(INTERPOLATING_NOISE)
            free = (top.free + excess * search.is_amplitude)[: len(held.groups)]
            exact = held.ascend(free, top.signs, polish=True)
            if not mode.bounded or exact.value > mode.value - np.log(INTERPOLATING_NOISE):
                return _estimate(held.likelihood, exact, INTERPOLATES)
    stationary = is_stationary(search.likelihood, mode.free, mode.signs, search.limits)
    return _estimate(search.likelihood, mode, "" if stationary else _UNSETTLED)


def penalties(keys: list[str]) -> np.ndarray:
    """Give the precisions of the priors that smooth a varying sd, in a point estimate too."""
    return 1.0 * np.array([group_of(key) == "log_sigma" for key in keys])


def _maximise_with_noise(problem: Problem, start: np.ndarray | None, explore: bool) -> Estimate:
    """Search with the errors' parameters held, ascend in everything, and search again there."""
    likelihood, extra = objective(problem), problem.parameters.extra
    precisions = penalties(likelihood.keys)
    noise_keys = np.isin(likelihood.keys, problem.parameters.keys[extra])

    def searched(held: np.ndarray) -> np.ndarray:
        return np.insert(maximise(problem.held(held)).values, extra.start, held)

    def ascend(values: np.ndarray) -> tuple[float, Estimate]:
        free, signs = likelihood.locate(values)
        transform = likelihood.transform(signs)

        def function(free: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = likelihood(free, transform)
            return value - precisions @ free**2 / 2, gradient - precisions * free

        def widths(free: np.ndarray) -> np.ndarray:
            own = np.where(precisions > 0, likelihood.rows**-0.4, likelihood.rows**-0.5)
            return np.where(noise_keys, own, likelihood.widths(free, transform))

        limits = np.minimum(free, -_NOISE_LIMIT), np.maximum(free, _NOISE_LIMIT)
        top = local_maximum(function, free, 2.0, limits, widths, gtol=_LEVEL / 6)
        value, log_noise = likelihood.value(top.x, transform)
        failure = "" if np.abs(top.jac * widths(top.x)).max() < 5 * _LEVEL else _UNSETTLED
        if likelihood.leaves_under(MIN_NOISE_DOF, top.x, transform):
            failure = "The function leaves the errors nothing from which to learn their structure."
        found = likelihood.values(top.x, signs, log_noise)
        return -top.fun, Estimate(found, value + likelihood.offset, failure)

    if not likelihood.keys:
        values = searched(problem.noise_starts()[0])
        return Estimate(values, problem.log_likelihood(values))
    starts = [searched(each) for each in problem.noise_starts() if explore or start is None]
    tops = [*map(ascend, starts if start is None else [start, *starts])]
    best = max(tops, key=lambda top: (not top[1].failure, top[0]))
    again = ascend(searched(best[1].values[extra]))
    return max(best, again, key=lambda top: (not top[1].failure, top[0]))[1]


def _estimate(likelihood: Likelihood, mode: Mode, failure: str) -> Estimate:
    values = likelihood.values(mode.free, mode.signs, mode.log_noise)
    return Estimate(values, mode.value + likelihood.offset, failure)


def report(problem: Problem, estimate: Estimate, method: str, **groups: xr.Dataset) -> xr.DataTree:
    """Lay a point estimate out as results."""
    return results(
        {"posterior": problem.parameters.to_dataset(estimate.values[None, None]), **groups},
        method,
        not estimate.failure,
        [estimate.failure] if estimate.failure else [],
        log_likelihood=estimate.log_likelihood,
        interpolates=int("interpolates" in estimate.failure),
    )


def fit(
    problem: Problem,
    found: Estimate | None = None,
    *,
    seed: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Fit by maximum likelihood, unless already `found`. The search needs no `seed`."""
    return report(problem, found or maximise(problem), "ml")
