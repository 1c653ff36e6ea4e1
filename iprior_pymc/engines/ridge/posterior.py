"""The ridge posterior as predictions need it: about a point estimate, or mixed over draws."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from iprior_pymc.common.rows import chunks
from iprior_pymc.engines.linear import scores
from iprior_pymc.engines.linear.posterior import CoefficientPosterior, Sampled
from iprior_pymc.engines.ridge.exact import OverScales, Posterior

if TYPE_CHECKING:
    from iprior_pymc.models.ridge import Ridge
    from iprior_pymc.results.ridge import RidgeFit

# A row with less than this of its indicator outside the columns' span lies within it.
_SPANNED = 1e-7
# What a fit's intervals allow for the estimated scales in: a saved fit may say an earlier one.
NOTHING, RESPONSES, EVERYTHING = range(3)


class Normal(CoefficientPosterior):
    """A method's own means, with their mean square error under the posterior of the scales.

    If both scales were given, that is the exact covariance. Integrating sigma out gives Student's
    t. The scale of a new response is its geometric mean over the posterior of sigma_b.
    """

    model: "Ridge"

    def __init__(self, fit: "RidgeFit", widened: int) -> None:
        model = fit.model
        super().__init__(model, fit._draws("centred_intercept").mean(), fit._draws("coef").mean(0))
        self.sigma_b, self.sigma = fit._draws("sigma_b")[0], fit._draws("sigma")[0]
        self._widened = widened

    def _is_widened(self, kind: str) -> bool:
        return self._widened >= (RESPONSES if kind == "response" else EVERYTHING)

    def _degrees(self, kind: str) -> float:
        uncertain = self._is_widened(kind) and self.model.sigma is None
        return len(self.model.y) - 1 if uncertain else np.inf

    @cached_property
    def _nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Equally probable values of sigma_b, and the best sigma at each."""
        sigma_b = self.model._scale_posterior.quantiles()
        return sigma_b, self.model._scale_posterior.best_sigma(sigma_b)

    @cached_property
    def _errors(self) -> tuple[Posterior, float]:
        """The covariance of the means' errors, and the mean of sigma^2, over its estimate."""
        if self.model.sigma_b is not None or not self._is_widened("mean"):
            return self.model._posterior, 1.0
        model = self.model
        errors = OverScales(model._spectrum, self.sigma_b, self.sigma, model._scale_posterior)
        return errors, errors.noise

    @cached_property
    def sds(self) -> np.ndarray:
        """The root mean square error of each coefficient."""
        return _sd_of_t(self._degrees("effect")) * self._coefficient_scales

    @cached_property
    def _coefficient_scales(self) -> np.ndarray:
        return self.sigma * np.sqrt(self._errors[0].variances()) / self.model._system.scales

    def coefficients(self, prob: float) -> np.ndarray:
        """Give each coefficient's mean, sd and interval, as (4, p)."""
        reach = stdtrit(self._degrees("effect"), (1 + prob) / 2) * self._coefficient_scales
        return np.array([self.means, self.sds, self.means - reach, self.means + reach])

    def spread(
        self, X: np.ndarray, columns: slice, kind: str, between: np.ndarray, prob: float
    ) -> np.ndarray:
        """Use the closed form."""
        degrees = self._degrees(kind)
        scale = np.sqrt(self._squared_scales(X, columns, kind) + between)
        reach = stdtrit(degrees, (1 + prob) / 2) * scale
        sds = np.multiply(_sd_of_t(degrees), scale, out=np.zeros(len(X)), where=scale > 0)
        return np.array([sds, -reach, reach])

    def _squared_scales(self, X: np.ndarray, columns: slice, kind: str) -> np.ndarray:
        system, out = self.model._system, np.empty(len(X))
        floor = (kind != "effect") / system.n + (kind == "response")
        for rows in chunks(len(X), system.p, least=200):
            Z = np.zeros((len(X[rows]), system.p))
            np.divide(X[rows], system.scales[columns], out=Z[:, columns])
            if kind == "response" and self._is_widened(kind) and self.model.sigma_b is None:
                sigma_b, sigma = self._nodes
                variances = self.model._spectrum.at_rows(Z, sigma_b)[1]
                out[rows] = np.exp(np.log(sigma[:, None] ** 2 * (floor + variances)).mean(0))
            else:
                errors, noise = self._errors
                out[rows] = self.sigma**2 * (floor * noise + errors.row_variances(Z))
        return out

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw about the means."""
        return self.draw_with_scales(count, rng)[:2]

    def draw_with_scales(
        self, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Draw levels and coefficients, and the sigma_b and sigma behind each."""
        model, system, widened = self.model, self.model._system, self._is_widened("mean")
        if widened and model.sigma_b is None:
            sigma_b, sigma = model._scale_posterior.draw(count, rng)
            spectrum = model._spectrum
            b = sigma[:, None] * spectrum.departures(sigma_b[:, None], rng)
            shifts = spectrum.means_on_axes(sigma_b[:, None]) - spectrum.means_on_axes(self.sigma_b)
            # A random sign keeps the mean at the estimate, with the same mean square error.
            b += rng.choice([-1, 1], (count, 1)) * shifts @ spectrum.axes.T
        else:
            sigma_b, sigma = np.full(count, self.sigma_b), np.full(count, self.sigma)
            if (degrees := self._degrees("mean")) < np.inf:
                sigma *= np.sqrt(degrees / rng.chisquare(degrees, count))
            b = model._posterior.departures(count, rng)
            b *= sigma[:, None]
        b /= system.scales
        b += self.means
        return rng.normal(self.level, sigma / np.sqrt(system.n)), b, sigma_b, sigma

    def log_predictive(self, X: np.ndarray, y: np.ndarray, between: np.ndarray) -> np.ndarray:
        """Give the density whose interval `spread` gives."""
        squared_scales = self._squared_scales(X, slice(None), "response") + between
        residuals = y - self.level - X @ self.means
        return scores.log_density(residuals, squared_scales, self._degrees("response"))

    def loo(self) -> Any:
        """Integrate the estimated scales out, so that no row helps to choose its own."""
        model, scales = self.model, self.model._scale_posterior
        degrees = len(model.y) - 1 if model.sigma is None else np.inf
        nodes = scales.nodes, scales.best_sigma(scales.nodes)

        def given(X: np.ndarray, y: np.ndarray) -> scores.Given:
            return _at_training_rows(model, X, y, *nodes)._replace(degrees=degrees)

        return scores.by_quadrature(model, given, scales.log_masses)


def _sd_of_t(degrees: float) -> float:
    return (1 - 2 / degrees) ** -0.5 if degrees > 2 else np.inf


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
