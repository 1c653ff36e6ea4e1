"""Ascents of the likelihood to its nearest mode, and the record of them that searches share."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from iprior_pymc.design.truncation import FEW_VALUES
from iprior_pymc.design.variables import Smooth
from iprior_pymc.engines.marginal.likelihood import (
    MIN_NOISE_DOF,
    SCANT_NOISE_DOF,
    Likelihood,
)
from iprior_pymc.inference.density import local_maximum
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.parameters.signs import sign_patterns

NO_NOISE = np.log(1e-8)  # a smaller sigma / sd(y) is rounding error
BETTER = 2e-4
LOOSE = 5e-3  # in standard errors, how near a mode is placed where more would take long
# Limits on the operations of one likelihood, as the order of a dense matrix with as many.
TINY, SMALL, MEDIUM, LARGE = (order**3 for order in (75, 215, 340, 740))
_RESTARTS = 4
_FEW_ROWS = 100  # with fewer, even separate terms overlap enough to make several modes
_LIMITS = {"hurst": (-7.0, 7.0), "lengthscale": (-12.0, 6.0), "sigma": (-21.0, 12.0)}
_AMPLITUDE_LIMITS = (-30.0, 32.0)


class Mode(NamedTuple):
    """The end of one ascent. If not `bounded`, it was still rising as sigma fell to 0."""

    value: float
    free: np.ndarray
    signs: np.ndarray
    log_noise: float
    bounded: bool
    is_polished: bool

    def beats(self, other: "Mode") -> bool:
        """Prefer an interior mode, then a clearly higher one; so ties keep the earlier signs."""
        return (self.bounded, self.value) > (other.bounded, other.value + BETTER)


class Ascents:
    """Local searches on one `Likelihood`, whose amplitudes are measured against sigma.

    Attributes
    ----------
    modes : list of Mode
        The end of every ascent so far.
    """

    def __init__(self, likelihood: Likelihood, advance: Callable[[], object]) -> None:
        self.likelihood, self.advance = likelihood, advance
        self.modes: list[Mode] = []
        groups = np.array([group_of(key) for key in likelihood.keys], dtype=str)
        self.groups, self.is_shape = groups, np.isin(groups, ["hurst", "lengthscale"])
        self.is_amplitude = np.isin(groups, ["lambda", "tau"])
        self.moving = np.ones(len(groups), dtype=bool)
        self.limits = np.reshape([_LIMITS.get(g, _AMPLITUDE_LIMITS) for g in groups], (-1, 2)).T
        keys = likelihood.parameters.keys
        self.signed = [keys.index(key) for key in likelihood.keys if group_of(key) == "lambda"]
        # Below the first no term is detectable; above the second even a rough function is resolved.
        self.least_amplitude = -0.5 * np.log(likelihood.rows) - 1
        self.greatest_amplitude = max(1.5 * np.log(likelihood.solver.size), 10.0)

    @property
    def best(self) -> Mode:
        """The best mode so far."""
        best = self.modes[0]
        for mode in self.modes[1:]:
            best = mode if mode.beats(best) else best
        return best

    def ascend(self, start: np.ndarray, signs: np.ndarray, polish: bool = False) -> Mode:
        """Ascend to the nearest mode, and record it."""
        transform, free = self.likelihood.transform(signs), np.clip(start, *self.limits)
        slope = np.zeros(0)

        def objective(moved: np.ndarray) -> tuple[float, np.ndarray]:
            self.advance()
            free[self.moving] = moved
            value, gradient = self.likelihood(free, transform)
            return value, gradient[self.moving]

        def widths(moved: np.ndarray) -> np.ndarray:
            free[self.moving] = moved
            return self.likelihood.widths(free, transform)[self.moving]

        if self.moving.any():
            # Rounding in a sum over the rows limits how flat a maximum can be found.
            tolerance = 1e-6 * np.sqrt(self.likelihood.rows)
            if self.likelihood.solver.operations > LARGE or (
                self.has_separate_scales and not self.is_small
            ):
                tolerance = max(tolerance, LOOSE)
            tolerance = tolerance if polish else 1e-2
            limits = self.limits[:, self.moving]
            # Slopes are measured in the widths at the start, which a vanishing term outgrows.
            for _ in range(_RESTARTS if polish else 1):
                start = free[self.moving]
                top = local_maximum(objective, start, 2.0, limits, widths, gtol=tolerance)
                free[self.moving], slope = top.x, -top.jac
                if not top.nit or np.abs(slope * widths(top.x)).max() < LOOSE:
                    break
        value, log_noise = self.likelihood.value(free, transform)
        # A direction with no residual adds 1 to the slope in log amplitude, however far one goes.
        runaway = log_noise < NO_NOISE / 2 and slope[self.is_amplitude[self.moving]].sum() > 0.5
        # Without one, the likelihood levels off as sigma falls, at a height that is no maximum.
        leaves_under = partial(self.likelihood.leaves_under, free=free, transform=transform)
        runaway = runaway or log_noise < NO_NOISE or leaves_under(MIN_NOISE_DOF)
        held = "sigma" in self.likelihood.parameters.fixed
        if not (polish or held or runaway) and leaves_under(SCANT_NOISE_DOF):
            return self.ascend(free, signs, polish=True)
        self.modes.append(Mode(value, free, signs, log_noise, held or not runaway, polish))
        return self.modes[-1]

    @cached_property
    def is_small(self) -> bool:
        """Whether the model is of so few parameters that the last small gain is worth finding."""
        solver = self.likelihood.solver
        smooth = (each for each in solver.design.variables if isinstance(each, Smooth))
        return solver.operations < TINY and all(len(v.values) <= FEW_VALUES for v in smooth)

    @cached_property
    def has_separate_scales(self) -> bool:
        """Whether the coordinates are one amplitude for each of several blocks."""
        likelihood = self.likelihood
        blocks = np.count_nonzero(likelihood.parameters.block_factors(likelihood.parameters.signs))
        # A far value gives its term one mode for its own row, and another for all the others.
        has_far = any(each.far.any() for each in likelihood.solver.design.variables)
        enough = likelihood.rows >= _FEW_ROWS and blocks > 1 and not has_far
        return bool(enough and self.is_amplitude.all() and len(self.groups) == blocks)

    def detectable(self, free: np.ndarray) -> np.ndarray:
        """Lift vanished terms off the plateau where their gradient is zero."""
        floor = np.where(
            self.is_amplitude,
            self.least_amplitude + 1,
            np.where(self.groups == "offset", -2, -np.inf),
        )
        return np.maximum(free, floor)

    def patterns(self, signs: np.ndarray) -> Iterator[np.ndarray]:
        """Yield sign patterns, fewest flips first, leaving out any that give H or -H again."""
        return sign_patterns(self.likelihood.parameters, signs, self.signed)
