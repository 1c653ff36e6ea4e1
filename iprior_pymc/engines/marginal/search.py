"""A deterministic search for the highest interior mode of the likelihood.

Each pattern of signs of the scales is a region of its own, and one region can hold several modes.
Where each block has a scale of its own and the rows are not few, one ascent finds the mode, and
other signs are tried only where they change the likelihood. In any other model
the search ascends from the peaks along the ray on which all amplitudes are equal. Where likelihoods
are cheap, a `MultiStart` then looks further. Otherwise it ascends from other sign patterns, then
from peaks along each axis through the best mode, until nothing improves.
How much it tries depends on the solver's count of operations, never on the clock.
"""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from iprior_pymc.design.truncation import FEW_VALUES
from iprior_pymc.design.variables import Smooth
from iprior_pymc.engines.marginal.bfgs import MIN_LOG_NOISE
from iprior_pymc.engines.marginal.likelihood import (
    MIN_NOISE_DOF,
    SCANT_NOISE_DOF,
    Likelihood,
    Transform,
    place,
    unpack,
)
from iprior_pymc.engines.marginal.multistart import MultiStart
from iprior_pymc.engines.marginal.stacked import Together
from iprior_pymc.inference.density import local_maximum
from iprior_pymc.parameters.definitions import group_of

NO_NOISE = np.log(1e-8)  # a smaller sigma / sd(y) is rounding error
_BETTER = 2e-4
_SHOULDER = 0.01  # a polish that gains more did not start at a maximum
# Limits on the operations of one likelihood, as the order of a dense matrix with as many.
_TINY, _SMALL, _MEDIUM, _LARGE = (order**3 for order in (75, 215, 340, 740))
_RUGGED_ROWS = 2000  # more rows smooth out the modes within a pattern of signs
_FEW_SCALES = 4  # with more, many starts cannot be relied on to try each single change
_FEW_ROWS = 100  # with fewer, even separate terms overlap enough to make several modes
_FIXED_POINT_STEPS = 10  # after which an ascent that learns the curvature serves better
_ROUGHLY = 0.2  # a step so short that the amplitudes are near enough to judge the signs by
_REACH, _GAINS = 3.0, (0.5, 5.0)  # limits on such a step, and on the factor that lengthens it
_SIGN_MATTERS = 1.0  # a gain in log-likelihood that chance overlap of unrelated terms seldom gives
_OPTIMISM = 5.0  # a factor on the gain that a Newton step promises, whose curvature is a guess
_LOOSE = 5e-3  # in standard errors, how near a mode is placed where more would take long
_ROUGHER = (2.5, 5.0)  # rises in log amplitude, for 3.5 and 12 times the degrees of freedom
_SHAPE_GRIDS = {
    "hurst": (0.0, -1.5, 0.8, 1.6, 3.0),
    "lengthscale": (-0.5, -1.5, -2.5, -3.5, 0.5, 1.5, -4.5),
}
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
        return (self.bounded, self.value) > (other.bounded, other.value + _BETTER)


class Search:
    """The search on one `Likelihood`, whose amplitudes are measured against sigma.

    Attributes
    ----------
    modes : list of Mode
        The end of every ascent so far.
    """

    def __init__(self, likelihood: Likelihood, advance: Callable[[], object]) -> None:
        self.likelihood, self.advance = likelihood, advance
        self.modes: list[Mode] = []
        groups = np.array([group_of(key) for key in likelihood.keys], dtype=str)
        self.groups, self.is_shape = groups, np.isin(groups, list(_SHAPE_GRIDS))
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

    def run(self) -> Mode:
        """Search, and polish the best mode."""
        if self.is_shape.any():
            self._search_shapes()
        elif not (self._has_separate_scales and self._search_separately()):
            self._search_scales(np.zeros(len(self.groups)))
        return self.polished()

    def polished(self) -> Mode:
        """Finish the ascent to the best mode, or to the next best if it was only a shoulder."""
        path = [self.best]
        if path[0].is_polished and path[0].bounded and self._has_separate_scales:
            return self._plainest(path[0])
        while len(path) == 1 or (path[-1].bounded and path[-1].value > path[-2].value + _SHOULDER):
            path.append(self.ascend(path[-1].free, path[-1].signs, polish=True))
        if path[-1].bounded or not path[0].bounded:
            return self._plainest(path[-1])
        self.modes = [
            mode._replace(bounded=False) if any(mode is each for each in path) else mode
            for mode in self.modes
        ]
        return self.polished()

    def _plainest(self, mode: Mode) -> Mode:
        """Report negative scales only where the sign matters: in a balanced design it may not."""
        if self._has_separate_scales and self.likelihood.solver.operations > _TINY:
            return mode  # its signs were changed only for a gain
        for signs in islice(self.patterns(self.likelihood.parameters.signs), 64):
            if (signs == mode.signs).all():
                break
            if (
                self.likelihood.value(mode.free, self.likelihood.transform(signs))[0]
                > mode.value - 1e-7
            ):
                return mode._replace(signs=signs)
        return mode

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
            if self.likelihood.solver.operations > _LARGE or (
                self._has_separate_scales and not self._is_small
            ):
                tolerance = max(tolerance, _LOOSE)
            tolerance = tolerance if polish else 1e-2
            limits = self.limits[:, self.moving]
            top = local_maximum(objective, free[self.moving], 2.0, limits, widths, gtol=tolerance)
            free[self.moving], slope = top.x, -top.jac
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
    def _is_small(self) -> bool:
        """Whether the model is of so few parameters that the last small gain is worth finding."""
        solver = self.likelihood.solver
        smooth = (each for each in solver.design.variables if isinstance(each, Smooth))
        return solver.operations < _TINY and all(len(v.values) <= FEW_VALUES for v in smooth)

    @cached_property
    def _has_separate_scales(self) -> bool:
        """Whether the coordinates are one amplitude for each of several blocks."""
        likelihood = self.likelihood
        blocks = np.count_nonzero(likelihood.parameters.block_factors(likelihood.parameters.signs))
        enough = likelihood.rows >= _FEW_ROWS and blocks > 1
        return bool(enough and self.is_amplitude.all() and len(self.groups) == blocks)

    def _search_separately(self) -> bool:
        """Ascend once, then try the changes that could matter. False if that finds no mode."""
        signs = self.likelihood.parameters.signs
        free = self._fixed_point(np.zeros(len(self.groups)), signs, _ROUGHLY)
        mode = self._approach(free, self._better_signs(free, signs))
        for rounds in range(len(free)):
            if not mode.bounded or mode.log_noise < MIN_LOG_NOISE + 2:
                return False
            if not rounds:
                self._try_rougher(mode)
            if self.likelihood.solver.operations < _SMALL:
                self._try_signs(self.best)
            if not self.best.beats(mode):
                break
            mode = self.best
        return True

    def follow(self, free: np.ndarray, signs: np.ndarray, polish: bool) -> Mode:
        """Ascend from an estimate found elsewhere, giving vanished terms another chance."""
        free = self.detectable(free)
        if self._has_separate_scales:
            free = self._fixed_point(free, signs, 0.0)
        return self.ascend(free, signs, polish)

    def _better_signs(self, free: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """Change signs for as long as that alone raises the likelihood."""
        likelihood, tried = self.likelihood, {signs.tobytes()}
        best, before = likelihood.value(free, likelihood.transform(signs))[0], None
        while signs is not before:
            before = signs
            for other in islice(self.patterns(before), 1, 1 + len(free)):
                if other.tobytes() not in tried:
                    tried.add(other.tobytes())
                    value = likelihood.value(free, likelihood.transform(other))[0]
                    if value > best + _SIGN_MATTERS:
                        best, signs = value, other
        return signs

    def _approach(self, free: np.ndarray, signs: np.ndarray) -> Mode:
        return self.ascend(self._fixed_point(free, signs, 0.0), signs, polish=not self._is_small)

    def _fixed_point(self, free: np.ndarray, signs: np.ndarray, least_step: float) -> np.ndarray:
        """Take fixed-point steps while they gain, and move some detectable term by `least_step`."""
        likelihood, transform = self.likelihood, self.likelihood.transform(signs)
        (value, slopes), gains = likelihood(free, transform), np.ones(len(free))
        step = likelihood.fixed_point_step(free, transform)
        for _ in range(_FIXED_POINT_STEPS):
            self.advance()
            is_level = np.abs(slopes * likelihood.widths(free, transform)).max() < _LOOSE
            if is_level or np.abs(step[free > self.least_amplitude]).max(initial=0) < least_step:
                break
            trial = np.clip(free + np.clip(gains * step, -_REACH, _REACH), *self.limits)
            higher, slopes = likelihood(trial, transform)
            if not higher > value:
                break
            # Each step falls short by a steady factor, which the secant of the last two reveals.
            last, step = step, likelihood.fixed_point_step(trial, transform)
            with np.errstate(all="ignore"):
                gains = np.abs((trial - free) / (last - step))
            free, value, gains = trial, higher, np.clip(np.nan_to_num(gains, nan=1), *_GAINS)
        return free

    def _try_rougher(self, mode: Mode) -> None:
        """Look for a mode at which a smooth term follows a faster oscillation."""
        design, transform = self.likelihood.solver.design, self.likelihood.transform(mode.signs)
        for axis, key in enumerate(self.likelihood.keys):
            members = {k for b in design.leads[key] for k in design.blocks[b].members}
            if not any(isinstance(design.variables[k], Smooth) for k in members):
                continue
            free, last = mode.free.copy(), mode.value - 1
            for rise in _ROUGHER:
                free[axis] = max(mode.free[axis], -1) + rise
                if (value := self.likelihood.value(free, transform)[0]) > last:
                    self._approach(free, mode.signs)
                    break
                last = value

    def _try_signs(self, mode: Mode) -> None:
        """Ascend from each change of sign that promises a gain, as it can where terms overlap."""
        likelihood, free = self.likelihood, self.detectable(mode.free)
        if not self.signed:
            return
        least = _BETTER if self._is_small else _SIGN_MATTERS
        base = mode.value
        if self._is_small and (free != mode.free).any():
            base = likelihood.value(free, likelihood.transform(mode.signs))[0]
        for signs in islice(self.patterns(mode.signs), 1, 1 + len(free)):
            transform = likelihood.transform(signs)
            value, slopes = likelihood(free, transform)
            slopes *= likelihood.widths(free, transform)
            if value + _OPTIMISM * slopes @ slopes / 2 > base + least:
                self._approach(free, signs)

    def _search_shapes(self) -> None:
        """Search the scales at a grid of fixed shapes, then ascend from the best in everything."""
        solver, transform = (
            self.likelihood.solver,
            self.likelihood.transform(self.likelihood.parameters.signs),
        )
        grids = [_SHAPE_GRIDS[group] for group in self.groups[self.is_shape]]
        start = np.zeros(len(self.groups))
        found: list[Mode] = []
        start[self.is_shape] = [grid[0] for grid in grids]
        for axis, grid in zip(np.flatnonzero(self.is_shape), grids, strict=True):
            for shape in grid[bool(found) :]:
                start[axis] = shape
                inner = Search(copy(self.likelihood), self.advance)
                inner.likelihood.solver = solver.frozen(
                    unpack(place(start, transform)[0], len(transform.factors)).shape
                )
                inner.likelihood.forget()
                inner.moving = ~self.is_shape
                inner._search_scales(start, thorough=False)
                found.append(inner.best)
            found.sort(key=lambda mode: (mode.bounded, mode.value), reverse=True)
            start[self.is_shape] = found[0].free[self.is_shape]
        wanted = 2 if solver.operations < _LARGE else 1
        for mode in found:
            if wanted and (mode.bounded or not self.modes):
                wanted -= self.ascend(mode.free, mode.signs).bounded
        self._explore()

    def _search_scales(self, start: np.ndarray, thorough: bool = True) -> None:
        signs = self.likelihood.parameters.signs
        for peak in self.ray(start, signs):
            self.ascend(peak, signs)
        if thorough:
            self._explore()

    def ray(self, start: np.ndarray, signs: np.ndarray) -> list[np.ndarray]:
        """Find the peaks, highest first, along the ray on which all amplitudes are equal."""
        return self._peaks(start, signs, self.is_amplitude) if self.is_amplitude.any() else [start]

    def _peaks(self, start: np.ndarray, signs: np.ndarray, along: np.ndarray) -> list[np.ndarray]:
        """Scan the amplitudes marked by `along` together, and return up to three peaks."""
        transform, operations = self.likelihood.transform(signs), self.likelihood.solver.operations
        alone = self.is_amplitude.sum() == 1 and operations < _SMALL
        step = 2.5 if operations > _MEDIUM else 0.5 if alone else 1.5
        points, values = [], []
        for level in np.arange(self.least_amplitude, self.greatest_amplitude, step):
            self.advance()
            point = np.where(along, level, start)
            value, log_noise = self.likelihood.value(point, transform)
            if self.groups[-1] == "sigma":  # it cannot be profiled, so it follows the scan
                value, point = self._best_noise(point, transform)
            points.append(point)
            values.append(value)
            if log_noise < NO_NOISE:
                break
        padded = np.array([-np.inf, *values, -np.inf])
        tops = np.flatnonzero((padded[1:-1] >= padded[:-2]) & (padded[1:-1] > padded[2:]))
        peaks = sorted(tops, key=lambda at: (at == len(values) - 1, -values[at]))
        top = values[peaks[0]]
        return [
            points[at] for at in peaks[:3] if values[at] > top - 50 - 0.2 * abs(top - values[0])
        ]

    def _best_noise(self, point: np.ndarray, transform: Transform) -> tuple[float, np.ndarray]:
        trials = [np.append(point[:-1], level) for level in {point[-1], -0.5, -2.0, -4.0}]
        values = [self.likelihood.value(trial, transform)[0] for trial in trials]
        return max(values), trials[int(np.argmax(values))]

    def _explore(self) -> None:
        """Look beyond the best mode so far, when several parameters compete."""
        competing = (self.is_amplitude | (self.groups == "offset")).sum()
        patterns = list(islice(self.patterns(self.best.signs), 8))
        if competing < 2 and len(patterns) < 2:
            return
        origin, solver = self.best, self.likelihood.solver
        rugged = self.likelihood.rows <= _RUGGED_ROWS or (
            Together.suits(solver) and solver.operations < _TINY
        )
        precise = origin.bounded and origin.log_noise < MIN_LOG_NOISE + 2
        if rugged and not precise and solver.operations < _SMALL:
            maxima = MultiStart(self).run()
            for value, free, signs in islice(zip(*maxima, strict=True), 3):
                if not self.best.bounded or value > self.best.value - 0.1:
                    self.ascend(free, signs)
            if len(self.signed) <= _FEW_SCALES or not self.best.bounded:
                return
        else:
            for signs in patterns[1 : 8 if solver.operations < _MEDIUM else 4]:
                self.ascend(self.detectable(origin.free), signs)
        for _ in range(20):
            origin = self.best
            self._try_neighbours()
            if not (self.best.bounded and self.best.beats(origin)):
                break

    def _try_neighbours(self) -> None:
        keys = self.likelihood.parameters.keys
        for axis in np.flatnonzero(self.is_amplitude):
            best, at = self.best, keys.index(self.likelihood.keys[axis])
            options = [best.signs]
            if at in self.signed:
                options.append(np.where(np.arange(len(keys)) == at, -best.signs, best.signs))
                if len(self.signed) > 2:
                    self.ascend(self.detectable(best.free), options[1])
            if best.free[axis] > self.least_amplitude and self.likelihood.solver.operations > _TINY:
                continue
            for signs in options:
                for peak in self._peaks(best.free, signs, np.arange(len(self.groups)) == axis):
                    known = signs is best.signs and abs(peak[axis] - best.free[axis]) < 1.5
                    if not known and peak[axis] > self.least_amplitude:
                        self.ascend(peak, signs)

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
        seen = set()
        for count in range(len(self.signed) + 1):
            for flipped in combinations(self.signed, count):
                pattern = signs.copy()
                pattern[list(flipped)] *= -1
                blocks = np.sign(self.likelihood.parameters.block_factors(pattern))
                if tuple(blocks) not in seen:
                    seen |= {tuple(blocks), tuple(-blocks)}
                    yield pattern
