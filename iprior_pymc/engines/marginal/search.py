"""A deterministic search for the highest interior mode of the likelihood: a list of starts.

Each pattern of signs of the scales is a region of its own, and one region can hold several modes.
The first starts are the peaks along the ray on which all amplitudes are equal. The next differ from
the best mode in one term: its sign, or its size. Where those end in rival modes, kernels overlap
and there may be many more, so scattered starts follow. They always do for an interaction on few
rows, where kernels overlap by chance.
"""

from collections.abc import Iterator
from copy import copy
from itertools import islice

import numpy as np

from iprior_pymc.design.variables import Smooth
from iprior_pymc.engines.marginal.likelihood import Transform, place, unpack
from iprior_pymc.engines.marginal.modes import BETTER, FINE, NO_NOISE, ROUGH, Mode, Modes
from iprior_pymc.engines.marginal.scattering import Scattering
from iprior_pymc.solvers.base import Solver

_STILL_RISING = 0.01  # a polish that gains more did not start at a maximum
_MATTERS = 0.1  # a gain after which the other terms are varied again
_ROUGHER = (2.5, 3.75, 5.0, 6.25)  # in log amplitude: 3.5 to 23 times the degrees of freedom
_NEAR, _APART = 4.0, 1.0  # a rival is so little below the best, and so far off in a log amplitude
_STARTS_EACH, _MOST_RIVALS = 12, 8  # scattered starts without a gain, for each rival
_FEW_ROWS, _CHANCE_RIVALS = 80, 2
_ALL_SIGNS = 4
_NOISE_SHARE = 0.25  # of the degrees of freedom, at a start that is clear of interpolation
_SHAPE_GRIDS = {
    "hurst": (0.0, -1.5, 0.8, 1.6, 3.0),
    "lengthscale": (-0.5, -1.5, -2.5, -3.5, 0.5, 1.5, -4.5),
}


class Search(Modes):
    """The whole search on one `Likelihood`."""

    def run(self, origins: list[np.ndarray], scatter: bool = True) -> Mode:
        """Search from some `origins`, whose amplitudes are not used, and polish the best."""
        for origin in origins:
            if self.is_shape.any():
                self._from_shapes(origin)
            else:
                self._from_ray(origin)
        self._vary()
        varied = self.best
        if scatter:
            self._scatter()
        if self.best.beats(varied, _MATTERS / 5):
            self._vary()
        return self.polished()

    def follow(
        self, free: np.ndarray, signs: np.ndarray, inverse: np.ndarray | None = None
    ) -> Mode:
        """Ascend from an estimate found elsewhere, giving vanished terms another chance."""
        return self.ascend(self.approached(self.detectable(free), signs), signs, inverse=inverse)

    def polished(self) -> Mode:
        """Finish the ascent to the best mode, or to the next best if that one was no maximum."""
        path = [self.best]
        while len(path) == 1 or (path[-1].bounded and path[-1].beats(path[-2], _STILL_RISING)):
            path.append(self.ascend(path[-1].free, path[-1].signs, FINE, path[-1].inverse))
        if path[-1].bounded or not path[0].bounded:
            return self._at_boundary(self._plainest(self._past_zero(path[-1])))
        self.modes = [
            mode._replace(bounded=False) if any(mode is each for each in path) else mode
            for mode in self.modes
        ]
        return self.polished()

    def _past_zero(self, mode: Mode) -> Mode:
        """Carry on to the other sign of any scale that vanished while the likelihood still rose."""
        likelihood, faint = self.likelihood, self.least_amplitude - 2
        for axis in np.flatnonzero((self.groups == "lambda") & (mode.free < faint)):
            free, signs = mode.free.copy(), mode.signs.copy()
            free[axis], at = faint, likelihood.parameters.keys.index(likelihood.keys[axis])
            signs[at] *= -1
            if (
                at in self.signed
                and likelihood.value(free, likelihood.transform(signs))[0] > mode.value + BETTER
            ):
                other = self.ascend(free, signs, FINE)
                mode = other if other.beats(mode) else mode
        return mode

    def _at_boundary(self, mode: Mode) -> Mode:
        """Take a bar's sd to nothing, if the ascent stopped on the plateau that leads there."""
        transform = self.likelihood.transform(mode.signs)
        for at in np.flatnonzero((self.groups == "sd") & (mode.free < self.least_amplitude)):
            free = np.where(np.arange(len(mode.free)) == at, self.limits[0], mode.free)
            (before, _), (after, noise) = (
                self.likelihood.value(e, transform) for e in (mode.free, free)
            )
            if after >= before:
                mode = mode._replace(value=mode.value + after - before, free=free, log_noise=noise)
        return mode

    def _plainest(self, mode: Mode) -> Mode:
        """Report negative scales only where the sign matters: in a balanced design it may not."""
        likelihood = self.likelihood

        def value(signs: np.ndarray) -> float:
            return likelihood.value(mode.free, likelihood.transform(signs))[0]

        plain, own = likelihood.parameters.signs, value(mode.signs)
        for signs in islice(self.patterns(plain), 1 + 2 * len(self.signed)):
            if (signs == mode.signs).all() or -1e-6 < (gain := value(signs) - own) <= BETTER:
                return mode._replace(signs=signs)
            if gain > BETTER and (other := self.ascend(mode.free, signs, FINE)).beats(mode):
                return self._plainest(other)
        return mode

    def _holding(self, held: np.ndarray | bool, solver: Solver) -> "Search":
        """Give a search that moves neither these coordinates nor the errors' own."""
        inner = Search(copy(self.likelihood), self.advance)
        inner.likelihood.solver, inner.moving = solver.holding_errors(), ~(held | self.is_error)
        inner.likelihood.forget()
        return inner

    def _from_shapes(self, origin: np.ndarray) -> None:
        """Search the scales at a grid of fixed shapes, then ascend from the best in everything."""
        likelihood, start, rival = self.likelihood, origin.copy(), -np.inf
        transform = likelihood.transform(likelihood.parameters.signs)
        grids = [_SHAPE_GRIDS[group] for group in self.groups[self.is_shape]]
        start[self.is_shape] = [grid[0] for grid in grids]
        found: list[Mode] = []
        for axis, grid in zip(np.flatnonzero(self.is_shape), grids, strict=True):
            for shape in grid[bool(found) :]:
                start[axis] = shape
                point = unpack(place(start, transform)[0], len(transform.factors))
                inner = self._holding(self.is_shape, likelihood.solver.frozen(point.shape))
                inner._from_ray(start, rival)
                found.append(inner.best)
                found.sort(key=lambda mode: (mode.bounded, mode.value), reverse=True)
                if found[0].bounded:
                    start, rival = self.detectable(found[0].free), found[0].value - _NEAR
                start[self.is_shape] = found[0].free[self.is_shape]
        wanted = 2
        for mode in found:
            if wanted and (mode.bounded or not self.modes):
                wanted -= self.ascend(mode.free, mode.signs).bounded

    def _from_ray(self, origin: np.ndarray, rival: float = -np.inf) -> None:
        """Ascend from each peak, unless a few long steps leave it below a `rival` value."""
        signs = self.likelihood.parameters.signs
        for peak in self.ray(origin, signs):
            start = self.approached(peak, signs, rival)
            is_beaten = self.likelihood.value(start, self.likelihood.transform(signs))[0] < rival
            if not (mode := self.ascend(start, signs, np.inf if is_beaten else ROUGH)).bounded:
                self._from_below(mode)

    def _from_below(self, mode: Mode) -> None:
        """Back away from interpolation, where the likelihood is too level to show a higher mode."""
        likelihood, free = self.likelihood, mode.free
        transform, wanted = likelihood.transform(mode.signs), _NOISE_SHARE * likelihood.rows
        while likelihood.leaves_under(wanted, free, transform):
            if (free[self.is_size] < self.least_amplitude).all():
                return
            free = free - self.is_size
        if free is not mode.free:
            self.ascend(free, mode.signs)

    def ray(self, start: np.ndarray, signs: np.ndarray) -> list[np.ndarray]:
        """Find the peaks, highest first, along the ray on which all amplitudes are equal."""
        return self._peaks(start, signs, self.is_amplitude) if self.is_amplitude.any() else [start]

    def _peaks(self, start: np.ndarray, signs: np.ndarray, along: np.ndarray) -> list[np.ndarray]:
        """Scan the amplitudes marked by `along` together, and return up to three peaks."""
        transform, step = self.likelihood.transform(signs), 0.5 if len(start) == 1 else 1.5
        points, values = [], list[float]()
        for level in np.arange(self.least_amplitude, self.greatest_amplitude, step):
            self.advance()
            point = np.where(along, level, start)
            value, log_noise = self.likelihood.value(point, transform)
            if self.groups[-1] == "sigma":  # it cannot be profiled, so it follows the scan
                value, point = self._best_noise(point, transform)
            if np.isfinite(value) or not values:
                points.append(point)
                values.append(value)
            if log_noise < NO_NOISE:
                break
        padded = np.array([-np.inf, *values, -np.inf])
        tops = np.flatnonzero((padded[1:-1] >= padded[:-2]) & (padded[1:-1] >= padded[2:]))
        peaks = sorted(tops, key=lambda at: (at == len(values) - 1, -values[at]))
        least = values[peaks[0]] - 50 - 0.2 * abs(values[peaks[0]] - values[0])
        return [points[at] for at in peaks[:3] if not values[at] < least]

    def _best_noise(self, point: np.ndarray, transform: Transform) -> tuple[float, np.ndarray]:
        trials = [np.append(point[:-1], level) for level in {point[-1], -0.5, -2.0, -4.0}]
        values = [self.likelihood.value(trial, transform)[0] for trial in trials]
        return max(values), trials[int(np.argmax(values))]

    def _vary(self) -> None:
        """Ascend from each variation of the best mode, for as long as any gains much."""
        for _ in range(20 if len(self.groups) > 1 or len(self.signed) == 1 else 0):
            before = self.best
            for free, signs in self._variations():
                self.ascend(free, signs)
            if not (self.best.bounded and self.best.beats(before, _MATTERS)):
                break

    def _variations(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield starts, each of which changes one thing in what is by then the best mode."""
        keys, first = self.likelihood.parameters.keys, self.best.signs
        # A few scales take every pattern. More are flipped in turn, keeping each flip that gains.
        is_few = len(self.signed) <= _ALL_SIGNS
        for signs in islice(self.patterns(first), 1, None if is_few else 1 + len(self.signed)):
            yield (
                self.detectable(self.best.free),
                signs * (1 if is_few else first * self.best.signs),
            )
        best = self.best
        if (lifted := self.detectable(best.free) != best.free).any():
            yield (
                np.where(lifted & (self.groups == "cor"), 0, self.detectable(best.free)),
                best.signs,
            )
        design = self.likelihood.solver.design
        for axis in np.flatnonzero(self.is_amplitude) if len(self.groups) > 1 else ():
            best, blocks = self.best, design.blocks_of_scale.get(self.likelihood.keys[axis], [])
            variables = [design.variables[k] for b in blocks for k in design.blocks[b].members]
            # A far value gives its term one mode for its own row, and another for all the others.
            if any(each.far.any() for each in variables):
                along, at = (
                    np.arange(len(self.groups)) == axis,
                    keys.index(self.likelihood.keys[axis]),
                )
                for signs in (best.signs, np.where(np.arange(len(keys)) == at, -1, 1) * best.signs):
                    peaks = (
                        self._peaks(best.free, signs, along)
                        if at in self.signed or signs is best.signs
                        else []
                    )
                    yield from (
                        (each, signs) for each in peaks if abs(each - best.free)[axis] > 1.5
                    )
            elif any(isinstance(each, Smooth) for each in variables):
                yield from self._rougher(best, int(axis))

    def _rougher(self, mode: Mode, axis: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Look for a mode at which a smooth term follows a faster oscillation."""
        free, last = mode.free.copy(), mode.value - 1
        for rise in _ROUGHER:
            free[axis] = max(mode.free[axis], -1) + rise
            value = self.likelihood.value(free, self.likelihood.transform(mode.signs))[0]
            if value > last:
                yield free, mode.signs
                return
            last = value

    def _rivals(self) -> list[Mode]:
        """List the best mode, and then the distinct ones that are nearly as high."""
        least, found = self.best.value - _NEAR, []
        near = [mode for mode in self.modes if mode.bounded and mode.value > least]
        near.sort(key=lambda mode: -mode.value)
        sizes = np.reshape([mode.free for mode in near], (len(near), len(self.groups)))
        sizes = sizes[:, self.is_amplitude | self.is_shape].clip(min=self.least_amplitude + 2)
        is_left = np.ones(len(near), dtype=bool)
        while is_left.any():
            found.append(near[at := int(is_left.argmax())])
            is_left &= np.abs(sizes - sizes[at]).max(axis=1, initial=0) > _APART
        return found

    def _scatter(self) -> None:
        """Ascend from scattered starts, until more have gained nothing than the rivals call for."""
        if len(self.signed) < 2:
            return
        starts, idle, inner = Scattering(self), 0, self._holding(False, self.likelihood.solver)
        inner.modes = self.modes
        # Blocks that share their scales compete for them, and each may have a mode of its own.
        design = self.likelihood.solver.design
        unseen = int(design.is_iprior.sum() > self.is_amplitude.sum())
        if self.likelihood.rows <= _FEW_ROWS and any(
            len(design.blocks[b].members) > 1 for b in np.flatnonzero(design.is_iprior)
        ):
            unseen = _CHANCE_RIVALS
        while True:
            before, rivals = self.best, self._rivals()
            if idle >= _STARTS_EACH * min(len(rivals) - 1 + unseen if rivals else 1, _MOST_RIVALS):
                return
            free, signs = starts.draw(rivals)
            found = inner.ascend(np.where(self.is_error, before.free, free), signs)
            if self.is_error.any() and found.beats(before):
                self.ascend(found.free, signs)
            idle = 0 if self.best.beats(before, _MATTERS / 5) and self.best.bounded else idle + 1
