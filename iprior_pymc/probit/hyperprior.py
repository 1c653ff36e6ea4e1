"""The free scales and kernel parameters as one unconstrained vector, with its log prior."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import interpolate, special

from iprior_pymc.parameters import bounded, group_of
from iprior_pymc.priors import Prior, default_logp, normal_priors
from iprior_pymc.probit.space import Operator, Space


class Hyperprior:
    """Working coordinates, or for parameters that have `priors`, their own logs (or logits).

    Attributes
    ----------
    start : ndarray
        The centre of the prior.
    signs : ndarray
        The parameters' signs, which no position changes.
    """

    def __init__(self, space: Space, priors: Mapping[str, Prior] | None = None) -> None:
        self.space, self.signs = space, space.parameters.signs.copy()
        self.coordinates = space.parameters.coordinates(space.norms, natural=list(priors or {}))
        self._means, self._precisions = normal_priors(self.coordinates.keys)
        self.start, self._own = self._means.copy(), {}
        for key, prior in (priors or {}).items():
            at = self.coordinates.keys.index(key)
            self._own[at], self.start[at], sign = _tabulate(prior, group_of(key) == "hurst")
            self._precisions[at], self.signs[space.parameters.keys.index(key)] = 0.0, sign

    def operator(self, free: np.ndarray) -> Operator:
        """Give A at a position."""
        return self.space.at(self.coordinates.logs(free), self.signs)

    def values(self, free: np.ndarray) -> np.ndarray:
        """Map positions, along the last axis, to natural parameters."""
        return self.space.parameters.values(self.coordinates.logs(free), self.signs)

    def pullback(self, free: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Turn a gradient in the parameters' logs into one in the position."""
        is_hurst, gradient = self.coordinates.is_hurst, gradient @ self.coordinates.matrix
        if is_hurst.any():
            hurst = bounded(free, is_hurst)[is_hurst]
            gradient[is_hurst] *= hurst * (1 - hurst)
        return gradient

    def logp(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the log prior, up to a constant, and its gradient."""
        value, gradient = default_logp(free, self._means, self._precisions, has_sigma=False)
        for at, own in self._own.items():
            part, gradient[at] = own(free[at])
            value += part
        return value, gradient


def _tabulate(
    prior: Prior, is_hurst: bool
) -> tuple[Callable[[float], tuple[float, float]], float, float]:
    """Turn a prior into a spline in the log (or logit), so that nothing has to be compiled.

    Returns the log density with its derivative, the median, and the sign of most of the mass.
    """
    import pymc as pm

    with pm.Model(model=None):
        variable = prior.register("parameter")

    def log_density(grid: np.ndarray, sign: float) -> np.ndarray:
        values = special.expit(grid) if is_hurst else np.exp(grid)
        with np.errstate(all="ignore"):
            logp = pm.logp(variable, sign * values).eval(mode="FAST_COMPILE")
            return np.nan_to_num(logp + np.log(values * (1 - values * is_hurst)), nan=-np.inf)

    wide = np.linspace(-70, 70, 140_001)
    above, below = log_density(wide, 1.0), log_density(wide, -1.0)
    sign = 1.0 if special.logsumexp(above) > special.logsumexp(below) - 0.1 else -1.0
    mass = np.cumsum(special.softmax(above if sign > 0 else below))
    low, median, high = wide[np.searchsorted(mass, [0.1, 0.5, 0.9])] + [-1e-3, 0, 1e-3]
    grid = median + min(high - low, 3.0) * np.linspace(-10, 10, 8001)
    logp = log_density(grid, sign)
    inside = logp > np.nanmax(logp) - 1e6
    spline = interpolate.PchipInterpolator(grid[inside], logp[inside])
    stiffness = (100 / (high - low)) ** 2

    def density(at: float) -> tuple[float, float]:
        edge = np.clip(at, spline.x[0], spline.x[-1])  # past the support, a steep wall
        slope, past = spline(edge, 1), at - edge
        return spline(edge) + past * (slope - stiffness * past / 2), slope - stiffness * past

    return density, median, sign
