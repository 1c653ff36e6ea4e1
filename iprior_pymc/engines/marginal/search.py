"""A deterministic search for the highest interior mode of the likelihood.

Each pattern of signs of the scales is a region of its own, and one region can hold several modes.
Unless `search_separately` serves, the search ascends from the peaks along the ray on which all
amplitudes are equal. Where likelihoods are cheap, a `MultiStart` then looks further. Otherwise it
ascends from other sign patterns, then from peaks along each axis through the best mode, until
nothing improves. How much it tries depends on the solver's operations, never on the clock.
"""

from copy import copy
from itertools import islice

import numpy as np

from iprior_pymc.engines.marginal.ascents import (
    LARGE,
    MEDIUM,
    NO_NOISE,
    SMALL,
    TINY,
    Ascents,
    Mode,
)
from iprior_pymc.engines.marginal.bfgs import MIN_LOG_NOISE
from iprior_pymc.engines.marginal.likelihood import (
    Transform,
    place,
    unpack,
)
from iprior_pymc.engines.marginal.multistart import MultiStart
from iprior_pymc.engines.marginal.separate import fixed_point, search_separately
from iprior_pymc.engines.marginal.stacked import Together

_SHOULDER = 0.01  # a polish that gains more did not start at a maximum


_RUGGED_ROWS = 2000  # more rows smooth out the modes within a pattern of signs
_FEW_SCALES = 4  # with more, many starts cannot be relied on to try each single change


_SHAPE_GRIDS = {
    "hurst": (0.0, -1.5, 0.8, 1.6, 3.0),
    "lengthscale": (-0.5, -1.5, -2.5, -3.5, 0.5, 1.5, -4.5),
}


class Search(Ascents):
    """The whole search on one `Likelihood`."""

    def run(self) -> Mode:
        """Search, and polish the best mode."""
        if self.is_shape.any():
            self._search_shapes()
        elif not (self.has_separate_scales and search_separately(self)):
            self._search_scales(np.zeros(len(self.groups)))
        return self.polished()

    def follow(self, free: np.ndarray, signs: np.ndarray, polish: bool) -> Mode:
        """Ascend from an estimate found elsewhere, giving vanished terms another chance."""
        free = self.detectable(free)
        if self.has_separate_scales:
            free = fixed_point(self, free, signs, 0.0)
        return self.ascend(free, signs, polish)

    def polished(self) -> Mode:
        """Finish the ascent to the best mode, or to the next best if it was only a shoulder."""
        path = [self.best]
        if path[0].is_polished and path[0].bounded and self.has_separate_scales:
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
        if self.has_separate_scales and self.likelihood.solver.operations > TINY:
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
        wanted = 2 if solver.operations < LARGE else 1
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
        alone = self.is_amplitude.sum() == 1 and operations < SMALL
        step = 2.5 if operations > MEDIUM else 0.5 if alone else 1.5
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
            Together.suits(solver) and solver.operations < TINY
        )
        precise = origin.bounded and origin.log_noise < MIN_LOG_NOISE + 2
        if rugged and not precise and solver.operations < SMALL:
            maxima = MultiStart(self).run()
            for value, free, signs in islice(zip(*maxima, strict=True), 3):
                if not self.best.bounded or value > self.best.value - 0.1:
                    self.ascend(free, signs)
            if len(self.signed) <= _FEW_SCALES or not self.best.bounded:
                return
        else:
            for signs in patterns[1 : 8 if solver.operations < MEDIUM else 4]:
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
            if best.free[axis] > self.least_amplitude and self.likelihood.solver.operations > TINY:
                continue
            for signs in options:
                for peak in self._peaks(best.free, signs, np.arange(len(self.groups)) == axis):
                    known = signs is best.signs and abs(peak[axis] - best.free[axis]) < 1.5
                    if not known and peak[axis] > self.least_amplitude:
                        self.ascend(peak, signs)
