"""Ascents of the likelihood to its nearest mode, and the record of them that a search keeps."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from iprior_pymc.engines.marginal.likelihood import MIN_NOISE_DOF, SCANT_NOISE_DOF, Likelihood
from iprior_pymc.inference.ascent import ascend
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.parameters.signs import sign_patterns

NO_NOISE = np.log(1e-8)  # a smaller sigma / sd(y) is rounding error
BETTER = 2e-4
ROUGH, FINE = 3e-2, 3e-4  # how near a mode is placed, in standard errors
_LIMITS = {
    "hurst": (-7.0, 7.0),
    "lengthscale": (-12.0, 6.0),
    "sigma": (-21.0, 12.0),
    **dict.fromkeys(["cor", "rho", "log_sigma"], (-20.0, 20.0)),
}
_AMPLITUDE_LIMITS = (-30.0, 32.0)
_FIXED_POINT_STEPS, _FIXED_POINT_REACH, _STEPS_AHEAD = 8, 3.0, 4


class Mode(NamedTuple):
    """The end of one ascent. If not `bounded`, it was still rising as sigma fell to 0."""

    value: float
    free: np.ndarray
    signs: np.ndarray
    log_noise: float
    bounded: bool
    inverse: np.ndarray | None

    def beats(self, other: "Mode", by: float = BETTER) -> bool:
        """Prefer an interior mode, then a clearly higher one; so ties keep the earlier signs."""
        return (self.bounded, self.value) > (other.bounded, other.value + by)


class Modes:
    """The modes found so far of one `Likelihood`, whose amplitudes are measured against sigma.

    Attributes
    ----------
    modes : list of Mode
    moving : ndarray of bool
        The coordinates that an ascent may change.
    signed : list of int
        The parameters whose signs may change.
    """

    def __init__(self, likelihood: Likelihood, advance: Callable[[], object]) -> None:
        self.likelihood, self.advance = likelihood, advance
        self.modes: list[Mode] = []
        groups = np.array([group_of(key) for key in likelihood.keys], dtype=str)
        self.groups, self.is_shape = groups, np.isin(groups, ["hurst", "lengthscale"])
        self.is_amplitude = np.isin(groups, ["lambda", "tau"])
        self.is_size = self.is_amplitude | (groups == "sd")
        self.is_error = np.isin(groups, ["rho", "log_sigma"])
        self.moving = np.ones(len(groups), dtype=bool)
        self.limits = np.reshape([_LIMITS.get(g, _AMPLITUDE_LIMITS) for g in groups], (-1, 2)).T
        keys = likelihood.parameters.keys
        self.signed = [keys.index(key) for key in likelihood.keys if group_of(key) == "lambda"]
        # Below the first no term is detectable; above the second even a rough function is resolved.
        self.least_amplitude = -0.5 * np.log(likelihood.rows) - 1
        self.greatest_amplitude = max(1.5 * np.log(likelihood.solver.size + 1), 10.0)
        # A far value makes nearly all of an amplitude, so the other rows need a much larger one.
        self.greatest_amplitude -= np.log(likelihood.parameters.ordinary_shares.min(initial=1))

    @property
    def best(self) -> Mode:
        """The best mode so far."""
        best = self.modes[0]
        for mode in self.modes[1:]:
            best = mode if mode.beats(best) else best
        return best

    def ascend(
        self,
        start: np.ndarray,
        signs: np.ndarray,
        tolerance: float = ROUGH,
        inverse: np.ndarray | None = None,
    ) -> Mode:
        """Ascend to the nearest mode, and record it. A rough one may give up far below the best."""
        likelihood, moving = self.likelihood, self.moving
        transform, penalties = likelihood.transform(signs), likelihood.penalties

        def objective(free: np.ndarray) -> tuple[float, np.ndarray]:
            self.advance()
            value, gradient = likelihood(free, transform)
            return value - penalties @ free**2 / 2, (gradient - penalties * free) * moving

        def widths(free: np.ndarray) -> np.ndarray:
            return likelihood.widths(free, transform) * moving

        has_rival = tolerance == ROUGH and self.modes and self.best.bounded
        rival = self.best.value if has_rival else -np.inf
        top = ascend(objective, start, tolerance, widths, self.limits, inverse=inverse, rival=rival)
        free, log_noise = top.position, likelihood.value(top.position, transform)[1]
        # A direction with no residual adds 1 to the slope in log amplitude, however far one goes.
        runaway = log_noise < NO_NOISE / 2 and top.gradient[self.is_size].sum() > 0.5
        # So far down, rounding may have stopped an ascent that had next to no residual left.
        runaway |= log_noise < 0.7 * NO_NOISE and likelihood.leaves_under(
            SCANT_NOISE_DOF, free, transform
        )
        # With no such direction, the likelihood levels off as sigma falls, short of a maximum.
        runaway |= log_noise < NO_NOISE or likelihood.leaves_under(MIN_NOISE_DOF, free, transform)
        is_held = "sigma" in likelihood.parameters.fixed
        is_doubtful = top.reached and tolerance == ROUGH and not (is_held or runaway)
        if is_doubtful and likelihood.leaves_under(SCANT_NOISE_DOF, free, transform):
            return self.ascend(free, signs, FINE)
        inverse = top.inverse if moving.all() else None
        self.modes.append(Mode(top.value, free, signs, log_noise, is_held or not runaway, inverse))
        return self.modes[-1]

    def approached(self, free: np.ndarray, signs: np.ndarray, rival: float = -np.inf) -> np.ndarray:
        """Take MacKay's steps in the sizes, which from afar gain more than an ascent's first.

        They end once their gains are small beside the distance to a `rival` value.
        """
        likelihood, transform = self.likelihood, self.likelihood.transform(signs)
        value = likelihood(free, transform)[0]
        for _ in range(_FIXED_POINT_STEPS if np.isfinite(value) else 0):
            self.advance()
            step = likelihood.fixed_point_step(free, transform) * (self.is_size & self.moving)
            if np.abs(step[free > self.least_amplitude]).max(initial=0) < 0.1:
                break
            trial = np.clip(free + step.clip(-_FIXED_POINT_REACH, _FIXED_POINT_REACH), *self.limits)
            trial = np.where(self.is_size, np.maximum(trial, self.least_amplitude), trial)
            if not (higher := likelihood(trial, transform)[0]) > value + ROUGH:
                break
            free, value, gain = trial, higher, higher - value
            if value + _STEPS_AHEAD * gain < rival:
                break
        return free

    def detectable(self, free: np.ndarray) -> np.ndarray:
        """Lift vanished terms, and correlations of 1, off plateaus that have no gradient."""
        floor = np.select(
            [self.is_size, self.groups == "offset"], [self.least_amplitude + 1, -2], -np.inf
        )
        return np.where(self.groups == "cor", free.clip(-3, 3), np.maximum(free, floor))

    def start_at(self, mode: Mode) -> np.ndarray:
        """Give natural values near a mode, from which to look for the posterior's."""
        log_noise = max(mode.log_noise, NO_NOISE)
        return self.likelihood.values(self.detectable(mode.free), mode.signs, log_noise)

    def patterns(self, signs: np.ndarray) -> Iterator[np.ndarray]:
        """Yield sign patterns, fewest flips first, leaving out any that give H or -H again."""
        return sign_patterns(self.likelihood.parameters, signs, self.signed)
