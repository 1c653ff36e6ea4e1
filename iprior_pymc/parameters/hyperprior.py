"""The free scales and kernel parameters as one unconstrained vector, with its log prior."""

from collections.abc import Mapping

import numpy as np
from scipy import interpolate, special

from iprior_pymc.parameters.definitions import Parameters, bounded
from iprior_pymc.parameters.priors import Prior, default_logp

FAR = 20.0  # the prior has no mass this far from the centre, and the likelihood may overflow


class Hyperprior:
    """Working coordinates, or for parameters that have `priors`, their own logs (or logits).

    Attributes
    ----------
    start : ndarray
        The centre of the prior.
    means, precisions : ndarray
        Those of the default normal priors. The precision is 0 where a prior was given.
    signs : ndarray
        The parameters' signs, which no position changes.
    widths : ndarray
        Roughly the prior's standard deviations.
    is_whole : bool
        Whether positions cover the priors, which then have neither two signs nor an edge.
    """

    def __init__(
        self, parameters: Parameters, sizes: np.ndarray, priors: Mapping[str, Prior] | None = None
    ) -> None:
        self.parameters, self.signs = parameters, parameters.signs.copy()
        named = {
            "sigma" if key == "psi" else key: (key, each) for key, each in (priors or {}).items()
        }
        self.coordinates = parameters.coordinates(sizes, natural=list(named))
        self.means, self.precisions = parameters.normal_priors(self.coordinates.keys)
        self.start, self.widths, self._own = (
            self.means.copy(),
            np.maximum(self.precisions, 0.01) ** -0.5,
            {},
        )
        for key, (name, prior) in named.items():
            at = self.coordinates.keys.index(key)
            own = self._own[at] = _Tabulated(
                prior, self.coordinates.is_bounded[at], -2 if name == "psi" else 1
            )
            self.start[at], self.widths[at], self.precisions[at] = own.median, own.width, 0.0
            self.signs[self.parameters.keys.index(key)] = own.sign
        self.is_whole = all(own.is_whole for own in self._own.values())

    def values(self, free: np.ndarray) -> np.ndarray:
        """Map positions, along the last axis, to natural parameters."""
        return self.parameters.values(self.coordinates.logs(free), self.signs)

    def pullback(self, free: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Turn a gradient in the parameters' logs into one in the position."""
        is_bounded, gradient = self.coordinates.is_bounded, gradient @ self.coordinates.matrix
        if is_bounded.any():
            hurst = bounded(free, is_bounded)[is_bounded]
            gradient[is_bounded] *= hurst * (1 - hurst)
        return gradient

    def logp(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the log prior, up to a constant, and its gradient."""
        value, gradient = default_logp(free, self.means, self.precisions, floor=0.0)
        given, in_given = self.given_logp(free)
        return value + given, gradient + in_given

    @property
    def log_constant(self) -> float:
        """What `logp` lacks, if any flat priors have a density of 1."""
        return float(np.log(self.precisions[self.precisions > 0] / (2 * np.pi)).sum() / 2)

    def given_logp(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the same for the priors that the user gave."""
        value, gradient = 0.0, np.zeros(len(free))
        for at, own in self._own.items():
            part, gradient[at] = own(free[at])
            value += part
        return value, gradient


class _Tabulated:
    """A prior as a spline in the log (or logit), so that nothing has to be compiled.

    It describes the `sign` that has most of the mass.
    """

    def __init__(self, prior: Prior, is_bounded: bool, power: int) -> None:
        def log_density(grid: np.ndarray, sign: float) -> np.ndarray:
            values = special.expit(grid) if is_bounded else np.exp(power * grid)
            with np.errstate(all="ignore"):
                logp = prior.log_density(sign * values)
                return np.nan_to_num(logp + np.log(values * (1 - values * is_bounded)), nan=-np.inf)

        wide = np.linspace(-70, 70, 140_001)
        above, below = log_density(wide, 1.0), log_density(wide, -1.0)
        odds = special.logsumexp(above) - special.logsumexp(below)
        self.sign = 1.0 if odds > -0.1 else -1.0
        mass = np.cumsum(special.softmax(above if self.sign > 0 else below))
        low, self.median, high = wide[np.searchsorted(mass, [0.1, 0.5, 0.9])] + [-1e-3, 0, 1e-3]
        self.width, step = (high - low) / 2.56, min(high - low, 3.0)
        grid = self.median + step * np.sinh(np.arcsinh(40 / step) * np.linspace(-1, 1, 8001))
        logp = log_density(grid, self.sign)
        inside = logp > logp.max() - 1e6
        self._spline = interpolate.PchipInterpolator(grid[inside], logp[inside])
        self._stiffness = (100 / (high - low)) ** 2
        self.is_whole = abs(odds) > 30 and logp[inside][[0, -1]].max() < logp.max() - 15

    def __call__(self, at: float) -> tuple[float, float]:
        """Give the log density and its derivative. Past the support it falls steeply."""
        edge = np.clip(at, self._spline.x[0], self._spline.x[-1])
        slope, past = self._spline(edge, 1), at - edge
        push = self._stiffness * past
        return self._spline(edge) + past * (slope - push / 2), slope - push
