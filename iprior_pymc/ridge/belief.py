"""The ridge posterior as predictions need it: normal at held scales, or mixed over their draws."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from iprior_pymc.linear import scores
from iprior_pymc.linear.beliefs import Belief, Sampled
from iprior_pymc.ridge import scales
from iprior_pymc.rows import chunks

if TYPE_CHECKING:
    from iprior_pymc.ridge.fit import RidgeFit
    from iprior_pymc.ridge.model import Ridge

# A row with less than this of its indicator outside the columns' span lies within it.
_SPANNED = 1e-7


class Normal(Belief):
    """The exact covariance at held scales, about a method's own means.

    A new response also allows for any scale that was estimated. Its scale is the geometric mean
    over the posterior of sigma_b, and integrating sigma out makes it Student's t.
    """

    model: "Ridge"

    def __init__(self, fit: "RidgeFit", widened: bool) -> None:
        model = fit.model
        super().__init__(model, fit._draws("centred_intercept").mean(), fit._draws("coef").mean(0))
        self.sigma_b, self.sigma = fit._draws("sigma_b")[0], fit._draws("sigma")[0]
        self.degrees = len(model.y) - 1 if widened and model.sigma is None else np.inf
        self._averaged = widened and model.sigma_b is None

    @cached_property
    def sds(self) -> np.ndarray:
        """The posterior sd of each coefficient."""
        return self.sigma * np.sqrt(self.model._posterior.variances()) / self.model._system.scales

    def spread(
        self, X: np.ndarray, columns: slice, kind: str, between: np.ndarray, prob: float
    ) -> np.ndarray:
        """Use the closed form."""
        degrees = self.degrees if kind == "response" else np.inf
        scale = np.sqrt(self._squared_scales(X, columns, kind) + between)
        reach = stdtrit(degrees, (1 + prob) / 2) * scale
        inflation = (1 - 2 / degrees) ** -0.5 if degrees > 2 else np.inf
        return np.array([inflation * scale, -reach, reach])

    def _squared_scales(self, X: np.ndarray, columns: slice, kind: str) -> np.ndarray:
        system, out = self.model._system, np.empty(len(X))
        floor = (kind != "effect") / system.n + (kind == "response")
        for rows in chunks(len(X), system.p, least=200):
            Z = np.zeros((len(X[rows]), system.p))
            np.divide(X[rows], system.scales[columns], out=Z[:, columns])
            if kind == "response" and self._averaged:
                sigma_b, noise = self._nodes
                variances = self.model._spectrum.at_rows(Z, sigma_b)[1]
                out[rows] = np.exp(np.log(noise * (floor + variances)).mean(0))
            else:
                out[rows] = self.sigma**2 * (floor + self.model._posterior.row_variances(Z))
        return out

    @cached_property
    def _nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Equally probable values of sigma_b, and the square of the best sigma at each."""
        model = self.model
        sigma_b = scales.quantiles_of_sigma_b(model._system, model._spectrum, model.sigma)
        best = [model._system.best_sigma(model._spectrum.misfit(each)) for each in sigma_b]
        return sigma_b, np.square(model.sigma or np.array(best)[:, None])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw at the held scales."""
        system = self.model._system
        coefficients = self.model._posterior.departures(count, rng)
        coefficients *= self.sigma / system.scales
        coefficients += self.means
        return rng.normal(self.level, self.sigma / np.sqrt(system.n), count), coefficients

    def log_predictive(self, X: np.ndarray, y: np.ndarray, between: np.ndarray) -> np.ndarray:
        """Give the density whose interval `spread` gives."""
        squared_scales = self._squared_scales(X, slice(None), "response") + between
        return scores.log_density(y - self.level - X @ self.means, squared_scales, self.degrees)

    def loo(self) -> Any:
        """Use the closed form, at the held sigma_b."""
        model = self.model
        degrees = len(model.y) - 1 if model.sigma is None else np.inf
        sigma = model.sigma or model._system.best_sigma(model._spectrum.misfit(self.sigma_b))
        held = np.array([self.sigma_b]), np.array([sigma])
        return scores.leave_one_out(
            model, lambda X, y: _at_training_rows(model, X, y, *held)._replace(degrees=degrees), 1
        )


class Mixed(Sampled):
    """Draws of the scales, at each of which the coefficients are normal."""

    model: "Ridge"
    _QUANTILES = "linear"  # as in the fit's summary

    def __init__(self, fit: "RidgeFit") -> None:
        coef, sigma, levels = map(fit._draws, ("coef", "sigma", "centred_intercept"))
        super().__init__(fit.model, coef.mean(0), coef, sigma, levels)
        self.sigma_b = np.broadcast_to(fit._draws("sigma_b"), len(coef))

    def given(self, X: np.ndarray, y: np.ndarray, step: int, training: bool) -> scores.Given:
        """Work on the spectrum's axes, where every sigma_b costs one pass over the rows."""
        system, sigma_b, sigma = self.model._system, self.sigma_b[::step], self.sigma[::step]
        if training:
            return _at_training_rows(self.model, X, y, sigma_b, sigma)
        means, variances = self.model._spectrum.at_rows(X / system.scales, sigma_b)
        residuals = y - system.y_mean - means
        return scores.Given(residuals, variances + 1 / system.n, sigma[:, None] ** 2, np.inf)


def _at_training_rows(
    model: "Ridge", X: np.ndarray, y: np.ndarray, sigma_b: np.ndarray, sigma: np.ndarray
) -> scores.Given:
    """Add what the prior holds back to the least-squares fit, so that nothing cancels."""
    system, spectrum = model._system, model._spectrum
    real = spectrum.real
    values, along_y = spectrum.values[real], spectrum.scores[real]
    left = (X @ (spectrum.axes / system.scales[:, None]))[:, real] / np.sqrt(values)
    outside = 1 - 1 / system.n - np.einsum("ij,ij->i", left, left)
    free = outside > _SPANNED
    held_back = 1 / (1 + sigma_b[:, None] ** 2 * values)
    residuals = free * (y - system.y_mean - left @ along_y) + (held_back * along_y) @ left.T
    rests = free * outside + held_back @ left.T**2
    return scores.Given(residuals, 1 - rests, sigma[:, None] ** 2, np.inf, rests)
