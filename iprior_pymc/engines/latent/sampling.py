"""NUTS and ADVI for a latent model: which density they get, and with what settings."""

from contextlib import suppress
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
_FEW_ROWS = 300
_MOST_ERROR = 0.05  # in the log-likelihood, which would misweigh a draw by 5%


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

    NUTS moves on the parameters alone where that is quicker, and the weights' posterior allows it.
    """
    evidence, centre = at_mode(problem, start)
    if method == "nuts" and _collapsing_repays(evidence):
        collapsed = Collapsed(
            evidence, centre, np.random.default_rng(options.get("seed")).spawn(1)[0]
        )
        # A shape makes every step dear, while tries on a few rows stay cheap.
        is_cheap = problem.space.design.shaped and len(problem.likelihood.units) <= _FEW_ROWS
        if collapsed.tries <= _MOST_TRIES * (3 if is_cheap else 1) and not collapsed.has_long_tail:
            with suppress(NoGuideError):
                first = nuts.Run(nuts.FEWER_DRAWS)
                return nuts.sample(
                    collapsed.density(), checked_variables(problem), first=first, **options
                )
    found, error = _jointly(evidence, centre, can_interpolate(problem.space), method, options)
    return found if error < _MOST_ERROR else _jointly(evidence, centre, False, method, options)[0]


def _row_work(problem: Problem) -> int:
    """Count a gradient's products. Rows that share their inputs may still differ in response."""
    terms = len(problem.likelihood.units) * problem.link.functions
    return problem.base.size * problem.space.width + terms * _ROW


def _collapsing_repays(evidence: Evidence) -> bool:
    """Weigh one factorisation for each draw against a pass over the rows for each step."""
    problem, count = evidence.problem, len(evidence.hyperprior.start)
    if not (0 < count <= MAX_SIZE and isinstance(evidence.state.gaussian, Joint)):
        return False
    least = max(_LONG_PASS, problem.joint_operations / _PASSES)
    return bool(problem.space.design.shaped) or _row_work(problem) > least


def _jointly(
    evidence: Evidence,
    centre: np.ndarray,
    is_interpolated: bool,
    method: str,
    options: dict[str, Any],
) -> tuple[xr.DataTree, float]:
    """Sample the weights with the parameters, and give the error of any interpolation too."""
    from iprior_pymc.engines.latent.density import Posterior  # it loads Numba

    problem, posterior = evidence.problem, Posterior(evidence, centre, is_interpolated)
    if method == "advi":
        return advi.approximate(posterior.density(), **options), posterior.error
    first = _SEPARABLE if posterior.growth.any() else _USUAL
    if problem.space.design.shaped or _row_work(problem) > _COSTLY:
        first = first._replace(draws=nuts.FEWER_DRAWS, tune=200)
    found = nuts.sample(posterior.density(), checked_variables(problem), first=first, **options)
    return found, posterior.error
