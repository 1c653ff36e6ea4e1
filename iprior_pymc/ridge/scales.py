"""The scales: their priors, and estimating sigma_b from the exact evidence.

The ELBO would not do: its gap below the evidence widens with sigma_b, so on correlated columns
its maximum lies at a sigma_b that is far too small.
"""

import numpy as np
from scipy import optimize

from iprior_pymc.ridge.spectrum import Spectrum
from iprior_pymc.ridge.system import System

# A drop of 1/2 in a log-likelihood marks one standard error.
_DISTINCT = 0.5
_QUANTILES = 32


def even_sigma_b(system: System) -> float:
    """Give the sigma_b at which the prior expects as much signal as noise."""
    return float(np.sqrt((system.n - 1) / system.squares.sum()))


def log_prior(log_ratio: float) -> tuple[float, float]:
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


def quantiles_of_sigma_b(system: System, spectrum: Spectrum, sigma: float | None) -> np.ndarray:
    """Give evenly spaced quantiles of the posterior, under a flat prior on any free log sigma."""
    even, grid = even_sigma_b(system), _grid(system)
    for _ in range(2):  # the second pass zooms in on the mass
        heights = np.array([spectrum.log_evidence(even * np.exp(at), sigma) for at in grid])
        heights += [log_prior(at)[0] for at in grid]
        held, step = grid[heights > heights.max() - 12], grid[1] - grid[0]
        edges, grid = grid + step / 2, np.linspace(held[0] - step, held[-1] + step, 100)
    masses = np.exp(heights - heights.max()).cumsum()
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return even * np.exp(np.interp(levels * masses[-1], masses, edges))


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
