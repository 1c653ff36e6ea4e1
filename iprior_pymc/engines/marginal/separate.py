"""The search where each block has a scale of its own, as in most additive and multilevel models.

Unless the rows are few, one ascent then finds the mode. Relative signs matter only where terms
overlap, so another pattern is followed only if the likelihood there promises a gain.
"""

from itertools import islice

import numpy as np

from iprior_pymc.design.variables import Smooth
from iprior_pymc.engines.marginal.ascents import (
    BETTER,
    LOOSE,
    SMALL,
    Ascents,
    Mode,
)
from iprior_pymc.engines.marginal.bfgs import MIN_LOG_NOISE

_FIXED_POINT_STEPS = 10  # after which an ascent that learns the curvature serves better
_ROUGHLY = 0.2  # a step so short that the amplitudes are near enough to judge the signs by
_REACH, _GAINS = 3.0, (0.5, 5.0)  # limits on such a step, and on the factor that lengthens it
_SIGN_MATTERS = 1.0  # a gain in log-likelihood that chance overlap of unrelated terms seldom gives
_OPTIMISM = 5.0  # a factor on the gain that a Newton step promises, whose curvature is a guess
_ROUGHER = (2.5, 5.0)  # rises in log amplitude, for 3.5 and 12 times the degrees of freedom


def search_separately(search: Ascents) -> bool:
    """Ascend once, then try the changes that could matter. False if that finds no mode."""
    signs = search.likelihood.parameters.signs
    free = fixed_point(search, np.zeros(len(search.groups)), signs, _ROUGHLY)
    mode = _approach(search, free, _better_signs(search, free, signs))
    for rounds in range(len(free)):
        if not mode.bounded or mode.log_noise < MIN_LOG_NOISE + 2:
            return False
        if not rounds:
            _try_rougher(search, mode)
        if search.likelihood.solver.operations < SMALL:
            _try_signs(search, search.best)
        if not search.best.beats(mode):
            break
        mode = search.best
    return True


def _better_signs(search: Ascents, free: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Change signs for as long as that alone raises the likelihood."""
    likelihood, tried = search.likelihood, {signs.tobytes()}
    best, before = likelihood.value(free, likelihood.transform(signs))[0], None
    while signs is not before:
        before = signs
        for other in islice(search.patterns(before), 1, 1 + len(free)):
            if other.tobytes() not in tried:
                tried.add(other.tobytes())
                value = likelihood.value(free, likelihood.transform(other))[0]
                if value > best + _SIGN_MATTERS:
                    best, signs = value, other
    return signs


def _approach(search: Ascents, free: np.ndarray, signs: np.ndarray) -> Mode:
    return search.ascend(fixed_point(search, free, signs, 0.0), signs, polish=not search.is_small)


def fixed_point(
    search: Ascents, free: np.ndarray, signs: np.ndarray, least_step: float
) -> np.ndarray:
    """Take fixed-point steps while they gain, and move some detectable term by `least_step`."""
    likelihood, transform = search.likelihood, search.likelihood.transform(signs)
    (value, slopes), gains = likelihood(free, transform), np.ones(len(free))
    step = likelihood.fixed_point_step(free, transform)
    for _ in range(_FIXED_POINT_STEPS):
        search.advance()
        is_level = np.abs(slopes * likelihood.widths(free, transform)).max() < LOOSE
        if is_level or np.abs(step[free > search.least_amplitude]).max(initial=0) < least_step:
            break
        trial = np.clip(free + np.clip(gains * step, -_REACH, _REACH), *search.limits)
        higher, slopes = likelihood(trial, transform)
        if not higher > value:
            break
        # Each step falls short by a steady factor, which the secant of the last two reveals.
        last, step = step, likelihood.fixed_point_step(trial, transform)
        with np.errstate(all="ignore"):
            gains = np.abs((trial - free) / (last - step))
        free, value, gains = trial, higher, np.clip(np.nan_to_num(gains, nan=1), *_GAINS)
    return free


def _try_rougher(search: Ascents, mode: Mode) -> None:
    """Look for a mode at which a smooth term follows a faster oscillation."""
    design, transform = search.likelihood.solver.design, search.likelihood.transform(mode.signs)
    for axis, key in enumerate(search.likelihood.keys):
        members = {k for b in design.leads[key] for k in design.blocks[b].members}
        if not any(isinstance(design.variables[k], Smooth) for k in members):
            continue
        free, last = mode.free.copy(), mode.value - 1
        for rise in _ROUGHER:
            free[axis] = max(mode.free[axis], -1) + rise
            if (value := search.likelihood.value(free, transform)[0]) > last:
                _approach(search, free, mode.signs)
                break
            last = value


def _try_signs(search: Ascents, mode: Mode) -> None:
    """Ascend from each change of sign that promises a gain, as it can where terms overlap."""
    likelihood, free = search.likelihood, search.detectable(mode.free)
    if not search.signed:
        return
    least = BETTER if search.is_small else _SIGN_MATTERS
    base = mode.value
    if search.is_small and (free != mode.free).any():
        base = likelihood.value(free, likelihood.transform(mode.signs))[0]
    for signs in islice(search.patterns(mode.signs), 1, 1 + len(free)):
        transform = likelihood.transform(signs)
        value, slopes = likelihood(free, transform)
        slopes *= likelihood.widths(free, transform)
        if value + _OPTIMISM * slopes @ slopes / 2 > base + least:
            _approach(search, free, signs)
