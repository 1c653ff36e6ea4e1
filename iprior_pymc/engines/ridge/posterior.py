"""The ridge posterior as predictions need it: about a point estimate, or mixed over draws."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from iprior_pymc.common.rows import chunks
from iprior_pymc.engines.linear import scores
from iprior_pymc.engines.linear.posterior import CoefficientPosterior, Conjugate
from iprior_pymc.engines.ridge.exact import OverScales, Posterior
from iprior_pymc.engines.ridge.problem import Problem

# A row with less than this of its indicator outside the columns' span lies within it.
_SPANNED = 1e-7
# What a fit's intervals allow for the estimated scales in: a saved fit may say an earlier one.
NOTHING, RESPONSES, EVERYTHING = range(3)

type Draws = Callable[[str], np.ndarray]  # a variable's draws, or its one value, by name


class Normal(CoefficientPosterior):
    """A method's own means, with their mean square error under the posterior of the scales.

    If both scales were given, that is the exact covariance. Integrating sigma out gives Student's
    t. The scale of a new response is its geometric mean over the posterior of sigma_b.
    """

    def __init__(self, problem: Problem, draws: Draws, widened: int) -> None:
        level, means = draws("centred_intercept").mean(), draws("coef").mean(0)
        super().__init__(problem.predictors, level, means)
        self.problem, self.sigma_b, self.sigma = problem, draws("sigma_b")[0], draws("sigma")[0]
        self._widened = widened

    def _is_widened(self, kind: str) -> bool:
        return self._widened >= (RESPONSES if kind == "response" else EVERYTHING)

    def _degrees(self, kind: str) -> float:
        uncertain = self._is_widened(kind) and self.problem.sigma is None
        return len(self.problem.predictors.y) - 1 if uncertain else np.inf

    @cached_property
    def _nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Equally probable values of sigma_b, and the best sigma at each."""
        sigma_b = self.problem.scale_posterior.quantiles()
        return sigma_b, self.problem.scale_posterior.best_sigma(sigma_b)

    @cached_property
    def _errors(self) -> tuple[Posterior, float]:
        """The covariance of the means' errors, and the mean of sigma^2, over its estimate."""
        if self.problem.sigma_b is not None or not self._is_widened("mean"):
            return self.problem.posterior, 1.0
        problem = self.problem
        errors = OverScales(problem.spectrum, self.sigma_b, self.sigma, problem.scale_posterior)
        return errors, errors.noise

    @cached_property
    def sds(self) -> np.ndarray:
        """The root mean square error of each coefficient."""
        return _sd_of_t(self._degrees("effect")) * self._coefficient_scales

    @cached_property
    def _coefficient_scales(self) -> np.ndarray:
        return self.sigma * np.sqrt(self._errors[0].variances()) / self.problem.system.scales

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
        system, out = self.problem.system, np.empty(len(X))
        floor = (kind != "effect") / system.n + (kind == "response")
        for rows in chunks(len(X), system.p, least=200):
            Z = np.zeros((len(X[rows]), system.p))
            np.divide(X[rows], system.scales[columns], out=Z[:, columns])
            if kind == "response" and self._is_widened(kind) and self.problem.sigma_b is None:
                sigma_b, sigma = self._nodes
                variances = self.problem.spectrum.at_rows(Z, sigma_b)[1]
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
        problem, system, widened = self.problem, self.problem.system, self._is_widened("mean")
        if widened and problem.sigma_b is None:
            sigma_b, sigma = problem.scale_posterior.draw(count, rng)
            spectrum = problem.spectrum
            b = sigma[:, None] * spectrum.departures(sigma_b[:, None], rng)
            shifts = spectrum.means_on_axes(sigma_b[:, None]) - spectrum.means_on_axes(self.sigma_b)
            # A random sign keeps the mean at the estimate, with the same mean square error.
            b += rng.choice([-1, 1], (count, 1)) * shifts @ spectrum.axes.T
        else:
            sigma_b, sigma = np.full(count, self.sigma_b), np.full(count, self.sigma)
            if (degrees := self._degrees("mean")) < np.inf:
                sigma *= np.sqrt(degrees / rng.chisquare(degrees, count))
            b = problem.posterior.departures(count, rng)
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
        problem, scales = self.problem, self.problem.scale_posterior
        degrees = len(problem.predictors.y) - 1 if problem.sigma is None else np.inf
        nodes = scales.nodes, scales.best_sigma(scales.nodes)

        def given(X: np.ndarray, y: np.ndarray) -> scores.Given:
            return _at_training_rows(problem, X, y, *nodes)._replace(degrees=degrees)

        return scores.by_quadrature(self.predictors, given, scales.log_masses)


def _sd_of_t(degrees: float) -> float:
    return (1 - 2 / degrees) ** -0.5 if degrees > 2 else np.inf


class Mixed(Conjugate):
    """Draws of the scales, at each of which the coefficients are normal."""

    _QUANTILES = "linear"  # as in the fit's summary

    def __init__(self, problem: Problem, draws: Draws) -> None:
        coef, sigma, levels = map(draws, ("coef", "sigma", "centred_intercept"))
        super().__init__(problem.predictors, coef.mean(0), coef, sigma, levels)
        self.problem, self.sigma_b = problem, np.broadcast_to(draws("sigma_b"), len(coef))

    def given(self, X: np.ndarray, y: np.ndarray, step: int, training: bool) -> scores.Given:
        """Work on the spectrum's axes, where every sigma_b costs one pass over the rows."""
        system, sigma_b, sigma = self.problem.system, self.sigma_b[::step], self.sigma[::step]
        if training:
            return _at_training_rows(self.problem, X, y, sigma_b, sigma)
        means, variances = self.problem.spectrum.at_rows(X / system.scales, sigma_b)
        residuals = y - system.y_mean - means
        return scores.Given(residuals, variances + 1 / system.n, sigma[:, None] ** 2, np.inf)


def _at_training_rows(
    problem: Problem, X: np.ndarray, y: np.ndarray, sigma_b: np.ndarray, sigma: np.ndarray
) -> scores.Given:
    """Add what the prior holds back to the least-squares fit, so that nothing cancels."""
    system, spectrum = problem.system, problem.spectrum
    real = spectrum.real
    values, along_y = spectrum.values[real], spectrum.scores[real]
    left = (X @ (spectrum.axes / system.scales[:, None]))[:, real] / np.sqrt(values)
    outside = 1 - 1 / system.n - np.einsum("ij,ij->i", left, left)
    free = outside > _SPANNED
    held_back = 1 / (1 + sigma_b[:, None] ** 2 * values)
    residuals = free * (y - system.y_mean - left @ along_y) + (held_back * along_y) @ left.T
    rests = free * outside + held_back @ left.T**2
    return scores.Given(residuals, 1 - rests, sigma[:, None] ** 2, np.inf, rests)
