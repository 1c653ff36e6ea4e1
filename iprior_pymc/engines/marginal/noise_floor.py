"""Where the default prior on sigma falls away to nothing.

The posterior is proper for any floor above zero. But the floor's square adds to the residual sum
of squares, so it must lie well under any sigma that the data support, however small that is.
"""

import numpy as np

from iprior_pymc.design.auto import Auto
from iprior_pymc.engines.marginal.likelihood import SCANT_NOISE_DOF
from iprior_pymc.engines.marginal.modes import NO_NOISE, Mode
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.search import Search
from iprior_pymc.parameters.priors import NOISE_FLOOR

_SHARE = 0.1  # of sigma: it then inflates the variance by 1% over the degrees of freedom
_STEP = 0.5  # in log amplitude, which places the floor closely enough


def learned_floor(problem: Problem) -> float:
    """Give the noise that ``auto()`` found with its metric; 0 without one, or if sigma is given.

    With all its columns that term can pass for the noise, and would draw sigma to 0.
    """
    learned = [each.metric.noise for each in problem.design.variables if isinstance(each, Auto)]
    is_given = {*problem.parameters.fixed, *problem.priors} & {"sigma", "psi"}
    return max(NOISE_FLOOR, min(learned)) if learned and not is_given else 0.0


def known_floor(problem: Problem) -> float | None:
    """Give the floor over the spread of y, unless that takes a search."""
    given = {*problem.parameters.fixed, *problem.priors}
    if learned := learned_floor(problem):
        return learned
    if not problem.lowers_floor or given & {"sigma", "psi"}:
        return NOISE_FLOOR
    # What no function of the terms can fit is a lower bound on the residuals.
    least = problem.solver.least_residual / problem.observations.scale.whitened_sd
    return NOISE_FLOOR if _SHARE * least > NOISE_FLOOR else None


def searched_floor(search: Search) -> float:
    """Give the floor that suits a finished search."""
    return min(NOISE_FLOOR, _SHARE * float(np.exp(_log_noise(search, search.best))))


def _log_noise(search: Search, mode: Mode) -> float:
    """Give the log of the least relative sigma that the data can tell from a larger one."""
    likelihood, free = search.likelihood, mode.free
    transform = likelihood.transform(mode.signs)
    if mode.bounded:
        return max(mode.log_noise, NO_NOISE)
    if not likelihood.leaves_under(SCANT_NOISE_DOF, free, transform):
        # Either y has no noise at all, or a few repeated rows draw sigma to 0, and must not.
        repeats = likelihood.leaves_under(likelihood.rows / 2 + 1, free, transform)
        return 0.0 if repeats else max(mode.log_noise, NO_NOISE)
    # The fit interpolates. The data speak of sigma only until the noise has few degrees of freedom.
    while likelihood.leaves_under(SCANT_NOISE_DOF, free, transform):
        if free[search.is_size].max(initial=search.least_amplitude) <= search.least_amplitude:
            return 0.0
        free = free - _STEP * search.is_size
    return max(likelihood.value(free, transform)[1], NO_NOISE)
