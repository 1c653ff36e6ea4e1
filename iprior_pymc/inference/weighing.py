"""Weighing the draws that NUTS took on a guide, and replacing a guide that fails."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.common.progress import Forecast, progress
from iprior_pymc.inference.chains import Advance
from iprior_pymc.inference.density import Density
from iprior_pymc.inference.diagnostics import MIN_ESS, chain_statistics
from iprior_pymc.inference.emulation import EMULATED_WITHIN, emulate, sample_of
from iprior_pymc.inference.guide import guides
from iprior_pymc.inference.resampling import efficiency, resampled

# The least effective share in a sample of a guide's draws, and then in each whole chain. Less hints
# at a region that it missed. A later guide has been shown the regions that the first misjudged.
_LEAST_OF_FIRST, _LEAST_OF_LATER = (0.8, 0.6), (0.25, 0.2)
_NOISY = 0.9  # the share that the noise of estimates leaves, however good the guide
_MISJUDGED = 40  # draws, that a failed guide's successor learns from
_AT_ONCE = 25  # draws that are weighed together
# Chains with fewer effective draws, and a lower share of them, would fail the checks once weighed.
_ENOUGH, _SLOW = 800, 0.45
_COSTLY_THIN = 4  # which leaves most draws independent, so that fewer need be weighed
MOST_STEPS = 500_000  # in a thinned chain, which nutpie holds whole
_JUDGED = range(100, 5000)  # draws in a chain; fewer say too little, and more would fill the memory


class NoGuideError(Exception):
    """A density that has only `estimates` found no guide, and so cannot be sampled."""


class Weighing:
    """A density's current guide, and the log weights of the draws taken on it so far.

    If a density `is_costly`, a sample of the weights gives the rest, if it predicts itself closely.

    Attributes
    ----------
    guide : Guide or None
        None once the density itself must be sampled.
    thin : int
        The steps to take on the guide for each draw. They cost far less than weighing one.
    efficiency : float
        The effective share of the draws that were last corrected.
    """

    def __init__(
        self,
        density: Density,
        rng: np.random.Generator,
        is_costly: bool,
        progressbar: bool,
        forecast: Forecast,
    ) -> None:
        self._density, self._rng = density, rng
        self._is_costly = is_costly and not density.estimates
        self._bar, self._offers = progressbar, guides(density, rng)
        self._first_thin = _COSTLY_THIN if is_costly else 1
        self.guide, self.efficiency = next(self._offers, None), 0.0
        self.thin = self._first_thin if self.guide else 1
        self._least, self._forecast = _LEAST_OF_FIRST, forecast
        self.restart()

    def restart(self) -> None:
        """Forget the weights, for new chains."""
        if self.guide is None and self._density.estimates:
            raise NoGuideError
        self._logs = np.empty((0, 0))  # NaN for a draw that has not been weighed
        self._may_spare = self._is_costly

    def corrected(
        self, positions: np.ndarray, statistics: xr.Dataset
    ) -> tuple[np.ndarray, xr.Dataset] | None:
        """Thin and resample some chains. None asks for new ones, with another `guide` or `thin`."""
        if self.guide is None:
            return positions, statistics
        diverged = statistics["diverging"].coarsen(draw=self.thin).reduce(np.any).to_numpy()
        positions = positions[:, :: self.thin]
        statistics = statistics.thin(draw=self.thin).assign_coords(draw=range(positions.shape[1]))
        statistics["diverging"] = statistics["diverging"].copy(data=diverged)
        has_room = 8 * self.thin * max(positions.shape[1], _ENOUGH) < MOST_STEPS
        is_slow = has_room and self._is_slow(positions)
        # Chains that stay slow may be on a peak that is the guide's own, which a sample shows.
        if is_slow and (self.thin == self._first_thin or self._passes_sample(positions)):
            self.thin *= 4
            return None
        if not is_slow and (logs := self._weigh_all(positions)) is not None:
            return resampled(positions, statistics, logs, self._rng)
        known = ~np.isnan(self._logs)
        order = np.argsort(self._logs[known])
        worst = np.unique(np.r_[order[: _MISJUDGED // 2], order[-_MISJUDGED:]])
        try:
            self.guide = self._offers.send(positions[known][worst])
        except StopIteration:
            self.guide = None
        self.thin, self._least = self._first_thin if self.guide else 1, _LEAST_OF_LATER
        return None

    def _is_slow(self, positions: np.ndarray) -> bool:
        """Say whether chains mix slowly, as they do between two modes of a lengthscale."""
        (chains, draws, size), axes = positions.shape, self._density.axes
        if draws not in _JUDGED or axes is None:
            return False
        found = chain_statistics(np.moveaxis(positions @ axes[:size].T, 2, 0))
        # Draws that have been weighed are given up only if going on is sure to fail.
        enough = MIN_ESS if self._logs.size else _ENOUGH
        least = np.fmin(found["ess_bulk"], found["ess_tail"])
        return bool((least < min(enough, _SLOW * chains * draws)).any())

    def _passes_sample(self, positions: np.ndarray) -> bool:
        """Weigh a sample of new chains' draws, and say whether their weights are even enough."""
        if self._logs.size:
            return True
        self._logs = np.full(positions.shape[:2], np.nan)
        inner, outer = sample_of(positions.reshape(self._logs.size, -1))
        with progress("Weighing a sample", len(inner) + len(outer), self._bar) as advance:
            weigh = partial(self._weigh, positions, self._forecast.stage(advance, self._logs.size))
            sample = np.r_[np.resize(weigh(inner), self._logs.size - len(outer)), weigh(outer)]
        self.efficiency = efficiency(sample[None])
        return self.efficiency >= self._least[0] * (_NOISY if self._density.estimates else 1)

    def _weigh_all(self, positions: np.ndarray) -> np.ndarray | None:
        """Extend the log weights to all draws, or stop as soon as they fail the guide."""
        if not self._passes_sample(positions):
            return None
        known, self._logs = self._logs, np.full(positions.shape[:2], np.nan)
        self._logs[: len(known), : known.shape[1]] = known
        logs, draws = self._logs, positions.reshape(self._logs.size, -1)
        with progress("Weighing draws", count := np.isnan(logs).sum(), self._bar) as advance:
            weigh = partial(self._weigh, positions, self._forecast.stage(advance, count))
            if (guessed := self._emulated(draws, weigh)) is not None:
                logs = guessed.reshape(logs.shape)
            else:
                for chain in np.arange(logs.size).reshape(logs.shape):
                    if efficiency(weigh(chain)[None]) < self._least[1]:
                        return None
        self.efficiency = efficiency(logs)
        return logs if self.efficiency >= self._least[1] else None

    def _emulated(self, draws: np.ndarray, weigh: Callable[[np.ndarray], Any]) -> np.ndarray | None:
        """Guess the missing log weights, doubling the known ones while that promises to do."""
        logs = self._logs.reshape(-1, 1)
        while self._may_spare:
            guessed, error = emulate(draws, logs)
            if error.item() < EMULATED_WITHIN:
                return guessed
            left = np.flatnonzero(np.isnan(logs))
            stride = len(left) // (len(logs) - len(left))
            self._may_spare = stride > 1 and error.item() < EMULATED_WITHIN * stride
            if self._may_spare:
                weigh(left[::stride])
        return None

    def _weigh(self, positions: np.ndarray, advance: Advance, chosen: np.ndarray) -> np.ndarray:
        """Give the log weights of some draws, which are numbered through the chains."""
        assert self.guide is not None
        logs = self._logs.reshape(-1)
        new = chosen[np.isnan(logs[chosen])]
        for at in range(0, len(new), _AT_ONCE):
            some = positions[np.unravel_index(own := new[at : at + _AT_ONCE], self._logs.shape)]
            logs[own] = self._density.values_at(some) - self.guide.values(some)
            advance(len(some))
        return logs[chosen]
