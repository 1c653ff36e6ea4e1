"""Maximum marginal likelihood, which is REML for a model with flat terms or bars."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from iprior_pymc.common.progress import progress
from iprior_pymc.engines.marginal.likelihood import Likelihood
from iprior_pymc.engines.marginal.modes import FINE, NO_NOISE, Mode
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.search import Search
from iprior_pymc.inference.ascent import curvature
from iprior_pymc.inference.output import results

INTERPOLATING_NOISE = 1e-4
INTERPOLATES = (
    "The likelihood has no maximum: it keeps rising as sigma falls, so the fit interpolates "
    f"the data. sigma is held at {INTERPOLATING_NOISE:g} of the response's sd."
)
_DOING = "Maximising the likelihood"
_UNSETTLED = "The gradient did not vanish."
_NO_ERRORS = "The function leaves the errors nothing from which to learn their structure."
# A rough function can pass for correlated errors, so a search starts from both explanations.
_FIRST_RHOS = (0.05, 0.7)
_GAIN_TOLERANCE = 1e-3
_LEVEL = 6e-3  # a slope, per guessed standard error, that needs no Hessian to count as none


class Estimate(NamedTuple):
    """Natural values, their log-likelihood, and what is wrong with them, if anything.

    It may hold the `inverse` curvature that its ascent learned, and be only rough.
    """

    values: np.ndarray
    log_likelihood: float
    failure: str = ""
    inverse: np.ndarray | None = None
    is_rough: bool = False


def objective(problem: Problem, held: Mapping[str, float] | None = None) -> Likelihood:
    """Give the likelihood that point estimates maximise: a free intercept is profiled out."""
    centre = {"intercept": problem.observations.scale.centre}
    parameters = problem.parameters.with_fixed({**centre, **(held or {})})
    coordinates = parameters.coordinates(problem.sizes, per_sigma=True)
    is_free = "intercept" not in problem.parameters.fixed
    return Likelihood(problem.solver, problem.observations, parameters, coordinates, True, is_free)


def origins(problem: Problem, likelihood: Likelihood) -> list[np.ndarray]:
    """Give the free coordinates from which to search: 0, but for each start of an AR(1)'s rho."""
    zero = np.zeros(len(likelihood.keys))
    if "rho" not in likelihood.keys:
        return [zero]
    low = (problem.parameters.groups["rho"].bounds or (0, 1))[0]
    logits = (np.log((rho - low) / (1 - rho)) for rho in _FIRST_RHOS)
    return [np.where(np.array(likelihood.keys) == "rho", each, zero) for each in logits]


def is_stationary(
    likelihood: Likelihood, free: np.ndarray, signs: np.ndarray, limits: np.ndarray
) -> bool:
    """Say whether a Newton step from here would gain next to nothing."""
    transform = likelihood.transform(signs)
    function = partial(likelihood, transform=transform)
    gradient = function(free)[1] - likelihood.penalties * free
    gradient[np.abs(free - np.where(gradient < 0, *limits)) < 1e-9] = 0
    if np.abs(gradient * likelihood.widths(free, transform)).max(initial=0) < _LEVEL:
        return True
    curvatures, axes = np.linalg.eigh(curvature(function, free) + np.diag(likelihood.penalties))
    return bool(((gradient @ axes) ** 2 / np.maximum(curvatures, 1e-2)).sum() < 2 * _GAIN_TOLERANCE)


def maximise(problem: Problem, start: np.ndarray | None = None, scatter: bool = True) -> Estimate:
    """Find the best interior maximum, or else interpolate.

    It also ascends from any natural values `start`. To `scatter` starts takes most of the time.
    """
    with progress(_DOING) as advance:
        search = Search(objective(problem), advance)
        # Exploring first keeps the search's path the same with a start as without.
        mode = search.run(origins(problem, search.likelihood), scatter)
        if start is not None and search.follow(*search.likelihood.locate(start)).beats(mode):
            mode = search.polished()
        return _concluded(problem, search, mode)


def follow(problem: Problem, last: Estimate) -> Estimate:
    """Move an estimate on other features to about the nearest maximum, if there is one."""
    with progress(_DOING) as advance:
        search = Search(objective(problem), advance)
        mode = search.follow(*search.likelihood.locate(last.values), last.inverse)
    if not mode.bounded:
        return maximise(problem, last.values)
    return _estimate(search.likelihood, mode, "")._replace(is_rough=True)


def finished(problem: Problem, rough: Estimate) -> Estimate:
    """Vary and polish a followed estimate: its rivals were ranked on coarser features."""
    if not rough.is_rough:
        return rough
    with progress(_DOING) as advance:
        search = Search(objective(problem), advance)
        search.ascend(*search.likelihood.locate(rough.values), inverse=rough.inverse)
        found = _concluded(problem, search, search.run([], scatter=False))
    return maximise(problem, found.values) if found.failure else found


def _concluded(problem: Problem, search: Search, mode: Mode) -> Estimate:
    """Weigh a search's best mode against interpolation, and check that it is a maximum."""
    runaway = [each for each in search.modes if not each.bounded]
    # All scales at 0 is the edge, not an interior maximum, so it must earn its place.
    empty = (mode.free[search.is_size] < search.least_amplitude).all()
    if runaway and problem.noise.keys and not mode.bounded:
        return _estimate(search.likelihood, mode, _NO_ERRORS)
    if runaway and not problem.noise.keys and (empty or not mode.bounded):
        sigma = INTERPOLATING_NOISE * problem.observations.scale.whitened_sd
        held = Search(objective(problem, {"sigma": sigma}), search.advance)
        top = max(runaway, key=lambda each: each.value)
        excess = max(top.log_noise, NO_NOISE - 10) - np.log(INTERPOLATING_NOISE)
        free = (top.free + excess * search.is_size)[: len(held.groups)]
        exact = held.ascend(free, top.signs, FINE)
        if not mode.bounded or exact.value > mode.value - np.log(INTERPOLATING_NOISE):
            return _estimate(held.likelihood, exact, INTERPOLATES)
    stationary = is_stationary(search.likelihood, mode.free, mode.signs, search.limits)
    return _estimate(search.likelihood, mode, "" if stationary else _UNSETTLED)


def _estimate(likelihood: Likelihood, mode: Mode, failure: str) -> Estimate:
    values = likelihood.values(mode.free, mode.signs, mode.log_noise)
    penalty = likelihood.penalties @ mode.free**2 / 2
    return Estimate(values, mode.value + penalty + likelihood.offset, failure, mode.inverse)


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
    return report(problem, finished(problem, found or maximise(problem)), "ml")
