"""The scales: their priors, and estimating sigma_b from the exact evidence.

The ELBO would not do: its gap below the evidence widens with sigma_b, so on correlated columns
its maximum lies at a sigma_b that is far too small.
"""

from typing import Any

import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from iprior_pymc.engines.ridge.spectrum import Spectrum
from iprior_pymc.engines.ridge.system import System

# A drop of 1/2 in a log-likelihood marks one standard error.
_DISTINCT = 0.5
_QUANTILES = 32
_NODES = 100
_NEGLIGIBLE = 12.0  # a fall in the log posterior density, five sds of a normal one


def even_sigma_b(system: System) -> float:
    """Give the sigma_b at which the prior expects as much signal as noise."""
    return float(np.sqrt((system.n - 1) / system.ordinary_trace))


def log_prior(log_ratio: Any) -> tuple[Any, Any]:
    """Give the prior log-density of ``log(sigma_b / even_sigma_b)``, and its slope.

    It makes the signal's share of the prior variance of y uniform between 0 and 1.
    """
    return np.log(2) - 2 * np.logaddexp(log_ratio, -log_ratio), -2 * np.tanh(log_ratio)


def draw_prior(
    system: System,
    sigma_b: float | None,
    sigma: float | None,
    shape: tuple[int, ...],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw sigma_b and sigma, or repeat one that is given."""
    ratios = even_sigma_b(system) * np.exp(rng.logistic(size=shape) / 2)
    noises = np.abs(rng.normal(0, system.y.std(), shape))
    return np.full(shape, sigma_b or ratios), np.full(shape, sigma or noises)


def _grid(system: System) -> np.ndarray:
    """Give values of log(sigma_b / even_sigma_b), from no signal to no noise beyond rounding."""
    return np.arange(-12, 28.1 + np.log(system.imbalance), 0.25)


class ScalePosterior:
    """The posterior of the scales that were not given, with a flat prior on log sigma.

    Attributes
    ----------
    nodes, log_masses : ndarray
        Values of sigma_b, evenly spaced in its logarithm, and the log probability of each.
    """

    def __init__(
        self, system: System, spectrum: Spectrum, sigma_b: float | None, sigma: float | None
    ) -> None:
        self._system, self._spectrum, self._sigma = system, spectrum, sigma
        if sigma_b is not None:
            self.nodes, self.log_masses = np.array([sigma_b]), np.zeros(1)
            return
        even, grid = even_sigma_b(system), _grid(system)
        for _ in range(2):  # the second pass zooms in on the mass
            heights = np.array([spectrum.log_evidence(even * np.exp(at), sigma) for at in grid])
            heights += [log_prior(at)[0] for at in grid]
            self.nodes, self.log_masses = even * np.exp(grid), log_softmax(heights)
            held, step = grid[heights > heights.max() - _NEGLIGIBLE], grid[1] - grid[0]
            grid = np.linspace(held[0] - step, held[-1] + step, _NODES)

    @property
    def sd_of_t(self) -> float:
        """The factor by which integrating sigma out raises an sd, where that is finite."""
        degrees = self._system.n - 1
        return 1.0 if self._sigma or degrees <= 2 else float(np.sqrt(degrees / (degrees - 2)))

    def quantiles(self, levels: np.ndarray | None = None) -> np.ndarray:
        """Give quantiles of sigma_b; by default evenly spaced ones, which are equally probable."""
        levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES if levels is None else levels
        if len(self.nodes) == 1:
            return np.full(levels.shape, self.nodes[0])
        logs = np.log(self.nodes)
        edges = logs + (logs[1] - logs[0]) / 2
        return np.exp(np.interp(levels, np.exp(self.log_masses).cumsum(), edges))

    def best_sigma(self, sigma_b: np.ndarray) -> np.ndarray:
        """Give sigma as given, or else its best value at each `sigma_b`."""
        misfits = map(self._spectrum.misfit, sigma_b)
        return np.array([self._sigma or self._system.best_sigma(each) for each in misfits])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw sigma_b and sigma."""
        sigma_b, degrees = self.quantiles(rng.random(count)), self._system.n - 1
        ratios = 1 if self._sigma else np.sqrt(degrees / rng.chisquare(degrees, count))
        return sigma_b, self.best_sigma(sigma_b) * ratios


def estimate_sigma_b(
    system: System, spectrum: Spectrum, sigma: float | None
) -> tuple[float, list[str]]:
    """Maximise the evidence, with `sigma` at its best unless given.

    The maximum can lie at no signal, where every coefficient is 0 with no doubt, or at no noise.
    Where it cannot be told from either, the posterior mode of log sigma_b is taken instead.

    Returns
    -------
    sigma_b : float
    notes : list of str
    """
    even, grid = even_sigma_b(system), _grid(system)
    heights = np.array([spectrum.log_evidence(even * np.exp(at), sigma) for at in grid])
    weak = bool(heights.max() - max(heights[0], heights[-1]) < _DISTINCT)
    notes = []
    if weak:
        absent = "signal" if heights[0] >= heights[-1] else "noise"
        notes = [
            f"The data do not rule out that there is no {absent}, so sigma_b is its posterior "
            "mode, not the maximum of the evidence."
        ]
        heights += [log_prior(at)[0] for at in grid]

    def slope(at: float) -> float:
        return spectrum.slopes(even * np.exp(at), sigma)[0] + weak * log_prior(at)[1]

    # The root of the slope is found to full precision, which the top of a flat peak is not.
    best = int(heights.argmax())
    below, above = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    peaked = slope(below) > 0 > slope(above)
    return even * float(
        np.exp(optimize.brentq(slope, below, above) if peaked else grid[best])
    ), notes
