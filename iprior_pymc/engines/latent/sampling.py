"""NUTS and ADVI for a latent model: which density they get, and with what settings."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import count
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.engines.latent.collapsed import Collapsed
from iprior_pymc.engines.latent.evidence import Evidence, Start, at_mode
from iprior_pymc.engines.latent.gaussian import Joint
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.shapes import can_interpolate
from iprior_pymc.inference import advi, nuts
from iprior_pymc.inference.guide import MAX_SIZE
from iprior_pymc.inference.weighing import NoGuideError
from iprior_pymc.parameters.definitions import group_of

_MAX_CHECKED_WEIGHTS = 100
_USUAL = nuts.Run(tune=300, target_accept=0.85)  # the whitening leaves little to adapt
_SEPARABLE = nuts.Run(tune=300, target_accept=0.99)  # each row's likelihood is then nearly a step
_COSTLY, _ROW = 50_000, 100  # products in a gradient, and what a row's likelihood is worth
_LONG_PASS, _PASSES = 200_000, 100  # such products, and the passes that a draw's steps are worth
_MOST_TRIES = 100  # of the weights for each draw; more would cost as much as the steps they spare
_CHEAP_TRIES, _TRY_COLUMNS = 8, 5  # what easy steps cost: so many tries, or one for so many columns
_FEW_ROWS, _MANY_DOF = 300, 100
_MOST_ERROR = 0.05  # in the log-likelihood, which would misweigh a draw by 5%
_PATIENCE = 2  # runs on the weights that may fail, before the parameters are sampled alone


class _SlowChainsError(Exception):
    """Chains on the weights are given up."""


def checked_variables(problem: Problem) -> list[str]:
    """Name the variables whose chains must mix.

    The scales mix slowest, so thousands of weights need not be checked one by one.
    """
    parameters = problem.parameters
    few = problem.space.size * problem.link.functions <= _MAX_CHECKED_WEIGHTS
    free = [group_of(key) for key in parameters.keys if key not in parameters.fixed]
    return list(dict.fromkeys(["intercept", *free, *["w"] * (few or not free)]))


def needs_graph(problem: Problem) -> bool:
    """Say whether the user's priors are such that only the compiled PyMC model covers them."""
    return bool(problem.intercept.other) or not problem.hyperprior().is_whole


def sample(
    problem: Problem, start: Start | None, method: str, options: dict[str, Any]
) -> xr.DataTree:
    """Run ``nuts`` or ``advi``.

    NUTS moves on the parameters alone where that is quicker, or where chains on the weights fail.
    """
    evidence, centre = at_mode(problem, start)
    collapsed, failures = cache(partial(_collapsed, evidence, centre, options)), count(1)

    def give_up() -> None:
        if next(failures) == _PATIENCE and collapsed():
            raise _SlowChainsError

    def jointly(on_failure: Callable[[], None]) -> xr.DataTree:
        run = partial(_jointly, evidence, centre, method, options, on_failure)
        found, error = run(can_interpolate(problem.space))
        return found if error < _MOST_ERROR else run(False)[0]

    most = _tries_that_repay(evidence) if method == "nuts" else 0
    if not (most and (found := collapsed()) and found.tries < most):
        with suppress(_SlowChainsError):
            return jointly(give_up)
    if found := collapsed():
        with suppress(NoGuideError):
            first = nuts.Run(nuts.FEWER_DRAWS)
            return nuts.sample(found.density(), checked_variables(problem), first=first, **options)
    return jointly(lambda: None)


def _collapsed(evidence: Evidence, centre: np.ndarray, options: dict[str, Any]) -> Collapsed | None:
    """Give the density of the parameters alone, if the weights' posterior allows it."""
    problem, size = evidence.problem, len(evidence.hyperprior.start)
    if not (0 < size <= MAX_SIZE and isinstance(evidence.state.gaussian, Joint)):
        return None
    collapsed = Collapsed(evidence, centre, np.random.default_rng(options.get("seed")).spawn(1)[0])
    # A shape makes every step dear, while tries on a few rows stay cheap.
    is_cheap = problem.space.design.shaped and len(problem.likelihood.units) <= _FEW_ROWS
    is_near = collapsed.tries <= _MOST_TRIES * (3 if is_cheap else 1)
    return collapsed if is_near and not collapsed.has_long_tail else None


def _row_work(problem: Problem) -> int:
    """Count a gradient's products. Rows that share their inputs may still differ in response."""
    terms = len(problem.likelihood.units) * problem.link.functions
    return problem.base.size * problem.space.width + terms * _ROW


def _tries_that_repay(evidence: Evidence) -> float:
    """Weigh a factorisation and some tries for each draw against a pass for each of its steps."""
    problem, gaussian = evidence.problem, evidence.state.gaussian
    if problem.space.design.shaped:
        return np.inf
    # Past its head, the whitening of well determined weights is poor, and a draw takes many steps.
    dof = np.vdot(gaussian.precisions, gaussian.covariances(gaussian.design))
    if dof - problem.space.own_size > _MANY_DOF:
        return np.inf
    is_long = _row_work(problem) > max(_LONG_PASS, problem.joint_operations / _PASSES)
    return is_long * max(_CHEAP_TRIES, problem.space.width / _TRY_COLUMNS)


def _jointly(
    evidence: Evidence,
    centre: np.ndarray,
    method: str,
    options: dict[str, Any],
    on_failure: Callable[[], None],
    is_interpolated: bool,
) -> tuple[xr.DataTree, float]:
    """Sample the weights with the parameters, and give the error of any interpolation too."""
    from iprior_pymc.engines.latent.density import Posterior  # it loads Numba

    problem, posterior = evidence.problem, Posterior(evidence, centre, is_interpolated)
    if method == "advi":
        return advi.approximate(posterior.density(), **options), posterior.error
    first = _SEPARABLE if posterior.growth.any() else _USUAL
    if problem.space.design.shaped or _row_work(problem) > _COSTLY:
        first = first._replace(draws=nuts.FEWER_DRAWS, tune=200)
    checked = checked_variables(problem)
    found = nuts.sample(posterior.density(), checked, first=first, on_failure=on_failure, **options)
    return found, posterior.error
