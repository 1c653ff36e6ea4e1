"""Scattered starts, for a likelihood with many modes.

Kernels of opposite sign partly cancel, so a small data set with several terms can have dozens of
modes, and the best may be reached from under one random start in a hundred. It is seldom far from
another good mode, so most starts are variations on those. The generator has a fixed seed.
"""

import numpy as np

from iprior_pymc.engines.marginal.modes import Mode, Modes
from iprior_pymc.parameters.definitions import bounded

_ANYWHERE = 0.4  # the share of starts that owe nothing to a known mode
_RANGES = {"hurst": (-2.5, 3.0), "lengthscale": (-3.3, 1.3), "sigma": (-2.5, 0.0)}


class Scattering:
    """A source of starts for a `search`."""

    def __init__(self, search: Modes) -> None:
        self.search, self.rng, likelihood = search, np.random.default_rng(0), search.likelihood
        self.is_scale = search.is_amplitude | (search.groups == "offset")
        matrix, shift, self._is_bounded, factors = likelihood.transform(likelihood.parameters.signs)
        sizes = np.abs(factors) * likelihood.solver.norms / np.sqrt(likelihood.rows)
        live = np.flatnonzero(sizes * likelihood.solver.design.is_iprior)
        self._matrix, self._shift = matrix[live], shift[live] + np.log(sizes[live])

    def draw(self, modes: list[Mode]) -> tuple[np.ndarray, np.ndarray]:
        """Give free coordinates and signs: anywhere, or else near one of some good `modes`."""
        rng, search = self.rng, self.search
        free, signs = search.detectable(search.best.free), search.best.signs.copy()
        for group, (low, high) in _RANGES.items():
            free[search.groups == group] = rng.uniform(low, high, np.sum(search.groups == group))
        signs[search.signed] = rng.choice([-1, 1], len(search.signed))
        if not modes or rng.uniform() < _ANYWHERE:
            wanted = rng.normal(rng.normal(0.5, 1.5), 2, len(self._shift))
            return self._sized(free, np.minimum(wanted, 7)), signs
        # Flip some of its signs, redraw some shapes, and shake the blocks' sizes.
        odds = np.exp([(mode.value - modes[0].value) / 2 for mode in modes]) / np.arange(
            1, len(modes) + 1
        )
        mode = modes[rng.choice(len(modes), p=odds / odds.sum())]
        is_mixed = rng.uniform(size=len(signs)) < 2 / max(len(search.signed), 4)
        shapes = np.where(rng.uniform(size=len(free)) < 0.3, free, np.clip(mode.free, -4, 3))
        wanted = np.maximum(self._log_sizes(mode.free), search.least_amplitude + 1)
        wanted += rng.exponential() * rng.normal(0.3, 1, len(wanted))
        free = self._sized(np.where(search.is_shape, shapes, mode.free), wanted)
        return free, np.where(is_mixed, signs, mode.signs)

    def _log_sizes(self, free: np.ndarray) -> np.ndarray:
        """Give each block's log amplitude over sigma, at the reference shape."""
        free = bounded(np.where(self.search.is_shape, 0.0, free), self._is_bounded)
        return self._matrix @ free + self._shift

    def _sized(self, free: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Set the scales so that the blocks have about the `wanted` log sizes.

        Blocks outnumber scales, so random weights choose which get their way, and a block that
        comes out far too large is then given more weight.
        """
        matrix, roots = self._matrix[:, self.is_scale], np.exp(self.rng.normal(0, 1.5, len(wanted)))
        for _ in range(3):
            gaps = roots * (wanted - self._log_sizes(free))
            free[self.is_scale] += np.linalg.lstsq(roots[:, None] * matrix, gaps)[0]
            roots = np.where(self._log_sizes(free) > wanted.max() + 1, 5 * roots.max(), roots)
        return free
