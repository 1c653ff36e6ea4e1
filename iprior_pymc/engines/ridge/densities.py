"""The model of `Ridge.to_pymc`, as log-densities for ADVI and NUTS that need no compiling."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from iprior_pymc.engines.ridge.cavi import Precision
from iprior_pymc.engines.ridge.scales import even_sigma_b, log_prior
from iprior_pymc.engines.ridge.spectrum import Spectrum
from iprior_pymc.engines.ridge.system import System
from iprior_pymc.inference.density import Density

# From draws of b, the centred intercept, sigma_b and sigma to a posterior.
type Report = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], xr.Dataset]


def of_coefficients(
    system: System, sigma_b: float, sigma: float, start: np.ndarray, report: Report
) -> Density:
    """Give the joint density of y, the centred intercept and b, at fixed scales.

    Positions are only moved to `start` and rescaled, so their mean-field family is CAVI's.
    """
    n, p = system.n, system.p
    A = Precision(system, sigma_b, use_gram=not system.wide)
    units = sigma / np.sqrt(np.append(n, A.diagonal))
    constant = np.log(units).sum() - system.misfit(start, sigma_b) / (2 * sigma**2)
    constant -= (n + p) / 2 * np.log(2 * np.pi * sigma**2) + p * np.log(sigma_b)
    b_units, first_slope = units[1:] / sigma, A.gradient(start) / sigma

    def logp(position: np.ndarray) -> tuple[float, np.ndarray]:
        move = b_units * position[1:]
        gradient, slope = -position, first_slope - A @ move
        gradient[1:] = b_units * slope
        return constant + (move.dot(first_slope + slope) - position[0] ** 2) / 2, gradient

    def expand(positions: np.ndarray) -> xr.Dataset:
        values = np.append(system.y_mean, start) + positions * units
        ones = np.ones(positions.shape[:2])
        return report(values[..., 1:], values[..., 0], sigma_b * ones, sigma * ones)

    return Density(logp, np.zeros(p + 1), expand)


def of_scales(
    system: System,
    spectrum: Spectrum,
    start: tuple[float, float],
    free: tuple[bool, bool],
    report: Report,
    rng: np.random.Generator,
) -> Density:
    """Give the density of the centred intercept and the `free` ones of sigma_b and sigma.

    The coefficients are integrated out, and drawn exactly afterwards, so neither correlated
    columns nor the funnel of a small sigma_b can slow the sampler.
    """
    even, spread = even_sigma_b(system), system.y.std()
    moving = np.flatnonzero(free)
    origin, first_misfit = spectrum.log_evidence(*start), spectrum.misfit(start[0])

    def scales(position: np.ndarray) -> tuple[float, float]:
        """Measure sigma from its best value given sigma_b, which straightens their ridge."""
        logs = np.zeros(2)
        logs[moving] = position[1:].clip(-100, 100)
        sigma_b, sigma = np.exp(logs) * np.array(start)
        if all(free):
            sigma *= np.sqrt(spectrum.misfit(sigma_b) / first_misfit)
        return sigma_b, sigma

    def logp(position: np.ndarray) -> tuple[float, np.ndarray]:
        sigma_b, sigma = scales(position)
        of_sigma_b, slope = log_prior(np.log(sigma_b / even))
        half_normal = np.log(sigma / spread) - (sigma / spread) ** 2 / 2
        value = spectrum.log_evidence(sigma_b, sigma) - origin - position[0] ** 2 / 2
        value += free[0] * of_sigma_b + free[1] * half_normal
        slopes = spectrum.slopes(sigma_b, sigma) + np.array([slope, 1 - (sigma / spread) ** 2])
        if all(free):
            slopes[0] += slopes[1] * spectrum.misfit_slope(sigma_b) / (2 * spectrum.misfit(sigma_b))
        return value, np.append(-position[0], slopes[moving])

    def expand(positions: np.ndarray) -> xr.Dataset:
        sigma_b, sigma = np.moveaxis(np.apply_along_axis(scales, -1, positions), -1, 0)
        b = spectrum.draw(sigma_b.ravel(), sigma.ravel(), rng).reshape(*sigma.shape, -1)
        centre = system.y_mean + positions[..., 0] * sigma / np.sqrt(system.n)
        return report(b, centre, sigma_b, sigma)

    return Density(logp, np.zeros(1 + len(moving)), expand).whitened()
