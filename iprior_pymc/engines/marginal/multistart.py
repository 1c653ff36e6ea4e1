"""Rounds of many ascents at once, from scattered starts and from variations on the best maxima.

Kernels of opposite sign partly cancel, so a small data set with several terms can have dozens of
modes, and the best may be reached from under one random start in a hundred. It is seldom far from
another good mode, which is what the variations exploit. The generator has a fixed seed.
"""

import numpy as np

from iprior_pymc.engines.marginal.ascents import Ascents
from iprior_pymc.engines.marginal.bfgs import Maxima, maximise_together
from iprior_pymc.engines.marginal.stacked import LENGTHSCALES, StackedLikelihood
from iprior_pymc.parameters.definitions import bounded

_MAX_STARTS = 48
_MAX_ROUNDS = 12
_MAX_OPERATIONS = 8e9  # no round starts after so many: 8,000 likelihoods on 100 rows
_SCATTERED_SHARE = 0.4
_RANGES = {"hurst": (-2.5, 3.0), "lengthscale": (-3.3, 1.3), "sigma": (-2.5, 0.0)}
_SAME = 0.02  # maxima this close in height count as one


class MultiStart:
    """A wider search for a likelihood's modes, which starts from those already found."""

    def __init__(self, search: Ascents) -> None:
        self.search, likelihood = search, search.likelihood
        self.stacked, self.rng = StackedLikelihood(likelihood), np.random.default_rng(0)
        self.is_scale = ~np.isin(search.groups, list(_RANGES))
        self.limits = search.limits.copy()
        self.limits[:, search.groups == "lengthscale"] = np.array(LENGTHSCALES)[:, None]

        matrix, shift, _, factors = self.stacked.transform
        sizes = np.abs(factors) * likelihood.solver.norms / np.sqrt(likelihood.rows)
        live = np.flatnonzero(sizes)
        self._size_map = matrix[live], shift[live] + np.log(sizes[live])
        known = Maxima(*map(np.array, zip(*(mode[:3] for mode in search.modes), strict=True)))
        self.found = known.take(np.array([mode.bounded for mode in search.modes]))

    def run(self) -> Maxima:
        """Give the distinct interior maxima near the best, highest first.

        The more of those there are, the more rounds must pass without a gain.
        """
        count, quiet = min(_MAX_STARTS, 8 * len(self.is_scale)), 0
        for _ in range(_MAX_ROUNDS):
            best = self.found.value.max(initial=-np.inf)
            varied = int(count * (1 - _SCATTERED_SHARE)) if len(self.found.value) else 0
            starts = [self._scattered(count - varied)] + ([self._varied(varied)] if varied else [])
            free, signs = map(np.concatenate, zip(*starts, strict=True))
            maxima = maximise_together(self.stacked, free, signs, self.limits, best)
            self.search.advance()
            self.found = self.found.joined(maxima)
            quiet = 0 if maxima.value.max(initial=-np.inf) > best + _SAME else quiet + 1
            if (
                quiet >= max(len(self._distinct(3).value) // 2, 1)
                or self.stacked.spent > _MAX_OPERATIONS
            ):
                break
        return self._distinct(3)

    def _distinct(self, within: float) -> Maxima:
        ranked = self.found.take(np.argsort(-self.found.value))
        near = ranked.value > ranked.value.max(initial=-np.inf) - within
        return ranked.take(near & (np.diff(ranked.value, prepend=np.inf) < -_SAME))

    def _scattered(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        rng, search = self.rng, self.search
        free = np.zeros((count, len(self.is_scale)))
        for group, (low, high) in _RANGES.items():
            free[:, search.groups == group] = rng.uniform(
                low, high, (count, np.sum(search.groups == group))
            )
        signs = np.tile(search.likelihood.parameters.signs, (count, 1))
        signs[:, search.signed] = rng.choice([-1, 1], (count, len(search.signed)))
        wanted = rng.normal(rng.normal(0.5, 1.5, (count, 1)), 2, (count, len(self._size_map[1])))
        return self._sized(free, np.minimum(wanted, 7)), signs

    def _varied(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Flip some signs of good maxima, redraw some shapes, and shake the blocks' sizes."""
        rng, search, maxima = self.rng, self.search, self._distinct(np.inf)
        odds = np.exp((maxima.value - maxima.value[0]) / 2) / (1 + np.arange(len(maxima.value)))
        parents = maxima.take(rng.choice(len(odds), count, p=odds / odds.sum()))
        other, other_signs = self._scattered(count)
        mixed = rng.uniform(size=other_signs.shape) < 2 / max(len(search.signed), 4)
        redrawn = rng.uniform(size=other.shape) < 0.3
        shapes = np.where(redrawn, other, np.clip(parents.free, -4, 3))
        wanted = np.maximum(self._log_sizes(parents.free), search.least_amplitude + 1)
        wanted += rng.exponential(1, (count, 1)) * rng.normal(0.3, 1, wanted.shape)
        free = self._sized(np.where(search.is_shape, shapes, parents.free), wanted)
        return free, np.where(mixed, other_signs, parents.signs)

    def _log_sizes(self, free: np.ndarray) -> np.ndarray:
        """Give each block's log amplitude over sigma, at the reference shape."""
        matrix, shift = self._size_map
        free = bounded(np.where(self.search.is_shape, 0.0, free), self.stacked.transform.is_bounded)
        return free @ matrix.T + shift

    def _sized(self, free: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Set the scales so that the blocks have about the `wanted` log sizes.

        Blocks outnumber scales, so random weights choose which get their way, and a block that
        comes out far too large is then given more weight.
        """
        matrix = self._size_map[0][:, self.is_scale]
        weights = np.exp(self.rng.normal(0, 3, wanted.shape))
        for _ in range(3):
            root = np.sqrt(weights)
            gaps = root * (wanted - self._log_sizes(free))
            free[:, self.is_scale] += np.matvec(np.linalg.pinv(root[:, :, None] * matrix), gaps)
            excessive = self._log_sizes(free) > wanted.max(axis=1, keepdims=True) + 1
            weights = np.where(excessive, 30 * weights.max(axis=1, keepdims=True), weights)
        return free
