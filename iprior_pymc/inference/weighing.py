"""Weighing the draws that NUTS took on a guide, and replacing a guide that fails."""

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from iprior_pymc.common.progress import Forecast, progress
from iprior_pymc.inference.density import Density
from iprior_pymc.inference.guide import guides
from iprior_pymc.inference.resampling import efficiency, resampled

# Of the weights of a guide's draws; less hints at a region that it missed. A later guide has been
# shown the regions that the first misjudged.
_LEAST_EFFICIENCY, _LEAST_OF_LATER = 0.8, 0.4
# Weights this even move a mean by under 0.05 sd, as truncating a kernel does.
_EXACT_EFFICIENCY, _OUTERMOST, _SAMPLED = 0.9975, 40, 150
_MISJUDGED = 40  # draws, that a failed guide's successor learns from
_AT_ONCE = 25  # draws that are weighed together
_SLOW, _MOST_THINNED = 0.15, 16  # the effective share of draws below which they are thinned
_JUDGED = range(100, 5000)  # draws in a chain; fewer say too little, and more would fill the memory


class NoGuideError(Exception):
    """A density that has only `estimates` found no guide, and so cannot be sampled."""


class Weighing:
    """A density's current guide, and the log weights of the draws taken on it so far.

    If a density `is_costly`, a sample of the draws may stand for the rest.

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
        self._density, self._rng, self._is_costly = density, rng, is_costly
        self._progressbar, self._offers = progressbar, guides(density, rng)
        self.guide, self.thin, self.efficiency = next(self._offers, None), 1, 0.0
        self._least, self._forecast = _LEAST_EFFICIENCY, forecast
        self.restart()

    def restart(self) -> None:
        """Forget the weights, for new chains."""
        if self.guide is None and self._density.estimates:
            raise NoGuideError
        self._logs: np.ndarray | None = None
        self._screened: np.ndarray | None = None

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
        if self._logs is None and self.thin < _MOST_THINNED and _is_slow(positions):
            self.thin *= 4
            return None
        values = self.guide.values(positions)
        if self._is_costly and self._logs is None and not self._density.estimates:
            self._screened = self._screen(positions, values)
        if self._screened is None:
            self._logs = self._weigh(positions, values)
        else:
            self._logs = np.full(values.shape, self._screened.mean())
        self.efficiency = efficiency(self._logs if self._screened is None else self._screened)
        if self.efficiency >= self._least:
            return resampled(positions, statistics, self._logs, self._rng)
        order = np.argsort(self._logs, axis=None)
        worst = np.r_[order[: _MISJUDGED // 2], order[-_MISJUDGED:]]
        try:
            self.guide = self._offers.send(positions.reshape(-1, positions.shape[2])[worst])
        except StopIteration:
            self.guide = None
        self.thin, self._least = self.thin if self.guide else 1, _LEAST_OF_LATER
        return None

    def _screen(self, positions: np.ndarray, values: np.ndarray) -> np.ndarray | None:
        """Give log weights that stand for those of all the draws, if they are all but equal.

        The outermost draws, where a guide errs most, have their own. A sample stands for the rest.
        """
        every = positions.reshape(values.size, -1)
        distances = (((every - every.mean(axis=0)) / (every.std(axis=0) + 1e-300)) ** 2).sum(axis=1)
        farthest = np.argsort(-distances)[:_OUTERMOST]
        outer = np.unique(np.r_[every.argmin(axis=0), every.argmax(axis=0), farthest])
        inner = np.delete(np.arange(len(every)), outer)
        chosen = np.r_[inner[:: -(-len(inner) // _SAMPLED) or 1], outer]
        logs = self._density.values_at(every[chosen]) - values.ravel()[chosen]
        logs = np.r_[np.resize(logs[: -len(outer)], len(inner)), logs[-len(outer) :]][None]
        return logs if efficiency(logs) > _EXACT_EFFICIENCY else None

    def _weigh(self, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Extend the log weights to all draws, stopping at any chain that fails the guide."""
        logs, known = -values, values[:, :0] if self._logs is None else self._logs
        logs[:, : known.shape[1]], count = known, logs.size - known.size
        with progress("Weighing draws", count, self._progressbar) as advance:
            advance = self._forecast.stage(advance, count)
            for chain, draws in enumerate(positions):
                for at in range(known.shape[1], len(draws), _AT_ONCE):
                    logs[chain, at : at + _AT_ONCE] += self._density.values_at(
                        some := draws[at : at + _AT_ONCE]
                    )
                    advance(len(some))
                if efficiency(logs[chain, None]) < self._least:
                    return logs[: chain + 1]
        return logs


def _is_slow(positions: np.ndarray) -> bool:
    """Say whether chains mix slowly, as they do between two modes of a lengthscale."""
    chains, draws = positions.shape[:2]
    if draws not in _JUDGED:
        return False
    return bool(array_stats.ess(np.moveaxis(positions, 2, 0)).min() < _SLOW * chains * draws)
