"""A fitted ridge model."""

from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from iprior_pymc.common.display import Tables, interval_name
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_probability
from iprior_pymc.design import effects
from iprior_pymc.engines.linear.posterior import CoefficientPosterior
from iprior_pymc.engines.ridge import layout
from iprior_pymc.engines.ridge.posterior import EVERYTHING, NOTHING, Mixed, Normal
from iprior_pymc.inference import groups
from iprior_pymc.results.base import DEFAULT_PROB, summarise_draws
from iprior_pymc.results.linear import LinearFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Past this many rows and columns, showing a fit does not wait for its sds, or for its R-hats.
_QUICK_SDS = 2000
_QUICK_DIAGNOSTICS = 100
_REPORTED = ["intercept", "coef", "sigma_b", "sigma"]
# This attribute says which intervals allow for the estimated scales. A saved fit without it
# predicts at its own scales, and from its own draws if any.
WIDENED = "widened"


class RidgeFit(LinearFit):
    """The result of `Ridge.fit`.

    After ``cavi``, standard deviations carry the linear-response correction. Tilting the
    log-density by ``t'b`` moves the fixed point's means by ``sigma^2 inv(A) t``, and that
    derivative is the corrected covariance: in this model, the exact one, which is then
    widened for any estimated scale. It needs a factorisation, which waits until an sd is asked
    for. `estimates` never needs it.
    """

    _COEFFICIENTS, _HAS_SHIFTS = "coef", True
    _POINT_METHODS: ClassVar = {
        "cavi": "CAVI's means and the linear-response covariance, widened for any estimated scale",
        "exact": "The exact posterior at the estimated scales, widened for their error",
    }

    @property
    def estimates(self) -> pd.Series:
        """Posterior means of ``intercept`` and each ``coef[name]``, then the two scales."""
        names = [f"coef[{name}]" for name in self.model.predictors.columns]
        intercept, *scales = (
            self._draws(name).mean() for name in ("intercept", "sigma_b", "sigma")
        )
        values = np.append(self._identified_means(intercept), scales)
        return pd.Series(values, ["intercept", *names, "sigma_b", "sigma"])

    @property
    def coef(self) -> pd.DataFrame:
        """The ``mean`` and ``sd`` of each coefficient; after ``cavi``, also ``sd_mean_field``."""
        coef = self._own_coef()
        identified = self._identified
        if len(moved := identified.nested if self.method == "advi" else identified.columns):
            coef.iloc[moved, :2] = np.transpose([identified.means, identified.sds])[moved]
        return coef

    def _own_coef(self) -> pd.DataFrame:
        """Tabulate the method's own coefficients, as the prior splits any that overlap."""
        draws = self._draws("coef")
        columns = {
            "mean": draws.mean(0),
            "sd": draws.std(0) if self._sampled else self._posterior.sds,
        }
        if self.method == "cavi":
            columns["sd_mean_field"] = self._mean_field_sds
        return pd.DataFrame(columns, index=self.model.predictors.columns)

    @property
    def elbo(self) -> np.ndarray:
        """The ELBO after each step of ``cavi`` or ``advi``."""
        if "trace" not in self._results.children:
            raise AttributeError(f"Only cavi and advi have an ELBO; this fit is by {self.method}.")
        return self._results["trace"]["elbo"].to_numpy().copy()

    @property
    def log_evidence(self) -> float:
        """The exact log p(y) at the scales in `estimates`, which the ELBO bounds from below."""
        sigma_b, sigma = self._draws("sigma_b").mean(), self._draws("sigma").mean()
        if self.method == "nuts":
            return self.model.problem.spectrum.log_evidence(sigma_b, sigma)
        system, posterior = self.model.problem.system, self.model.problem.posterior
        misfit = system.misfit(posterior.mean, sigma_b)
        return system.log_evidence(misfit, posterior.log_det, sigma)

    def summary(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Tabulate the estimates with their uncertainty.

        Parameters
        ----------
        prob : float
            The probability of the central interval.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, and diagnostics after ``nuts``. A
            scale that is held at one value has only its ``mean``.
        """
        require_probability("prob", prob)
        return self._summary(prob, diagnose=self.method == "nuts")

    def _summary(self, prob: float, diagnose: bool = False) -> pd.DataFrame:
        estimates = self.estimates
        if isinstance(posterior := self._posterior, Normal):
            rows = [self._identified.intercept(prob)[:, None], posterior.coefficients(prob)]
            values = np.hstack([*rows, np.full((4, 2), np.nan)])
            summary = effects.tabulate(values, estimates.index)
        else:
            moving = [name for name in _REPORTED if np.ptp(self._draws(name), axis=0).any()]
            summary = summarise_draws(self._fitted[moving], prob, diagnose).reindex(estimates.index)
        return self._identify(summary, prob, first=1).assign(mean=estimates)

    def plot(
        self, kind: str = "coef", ax: "Axes | None" = None, prob: float = DEFAULT_PROB
    ) -> "Axes":
        """Draw the fit.

        Parameters
        ----------
        kind : {"coef", "elbo", "fitted", "residuals"}
            The coefficients (the 30 largest, if there are more) as the effect of one sd of their
            column; the ELBO by step; y against its fitted values; or the residuals against them.
        ax : matplotlib.axes.Axes, optional
        prob : float
            The probability of the coefficients' intervals.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from iprior_pymc.plots import ridge

        require_choice("kind", kind, ("coef", "elbo", "fitted", "residuals"))
        require_probability("prob", prob)
        if kind == "residuals":
            return self.plot_residuals(ax=ax)
        if kind == "fitted":
            return ridge.draw_fitted(self._fitted_values(), self.model.y, self._effect_scale, ax)
        if kind == "elbo":
            if self.method not in ("cavi", "advi"):
                raise InputError(
                    f"plot('elbo') is for cavi and advi; this fit is by {self.method}."
                )
            return ridge.draw_elbo(self.elbo, self.method, ax)
        columns = self.model.predictors
        shown = self._summary(prob).iloc[1:-2][["mean", "lower", "upper"]].set_axis(columns.columns)
        if self.method == "cavi":
            shown["mean_field"] = ndtri((1 + prob) / 2) * self._mean_field_sds
        interval = interval_name(prob) + " from ADVI, uncorrected" * (self.method == "advi")
        return ridge.draw_coefficients(
            shown.mul(columns.sds, axis=0), columns.response, interval, ax
        )

    @property
    def _sampled(self) -> bool:
        return self.method in ("advi", "nuts")

    @override
    def _make_posterior(self) -> CoefficientPosterior:
        widened = int(self._results.attrs.get(WIDENED, NOTHING))
        if self.method == "nuts" or (self.method == "advi" and not widened):
            return Mixed(self.model.problem, self._draws)
        return Normal(self.model.problem, self._draws, widened)

    @override
    def _approximate_posterior(self, rng: np.random.Generator) -> xr.Dataset:
        (chains, draws), system = groups.APPROXIMATE_SHAPE, self.model.problem.system
        shape = chains, int(np.clip(layout.MAX_DRAWN // (4 * chains * system.p), 4, draws))
        assert isinstance(self._posterior, Normal)
        levels, coef, *scales = self._posterior.draw_with_scales(shape[0] * shape[1], rng)
        coef *= system.scales
        others = (each.reshape(shape) for each in (levels, *scales))
        drawn = layout.report(self.model.problem, coef.reshape(*shape, -1), *others)
        held = layout.SCALES if self._results.attrs.get(WIDENED) != EVERYTHING else []
        return drawn.drop_vars(held or layout.given(self.model.problem))

    @override
    def _leading_terms(self) -> list[str]:
        from iprior_pymc.plots.effect_plots import MAX_PANELS

        read = self.model.predictors
        sizes = np.bincount(read.term_of, (self._identified.means * read.spreads) ** 2)
        return [read.terms[at] for at in np.sort(np.argsort(-sizes, kind="stable")[:MAX_PANELS])]

    @cached_property
    def _mean_field_sds(self) -> np.ndarray:
        system = self.model.problem.system
        diagonal = system.squares + self._draws("sigma_b") ** -2
        return self._draws("sigma") / np.sqrt(diagonal) / system.scales

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if self.method == "exact":
            facts["log evidence"] = f"{self.log_evidence:.2f}"
        elif self.method != "nuts":
            facts["ELBO"] = f"{self.elbo[-1]:.2f} after {len(self.elbo):,} step(s)"
        return facts

    def _display(self) -> tuple[str, dict[str, str], Tables]:
        if self.method == "cavi" and min(self.model.problem.system.X.shape) > _QUICK_SDS:
            facts = self._facts() | {"sds": "see summary() or coef, which compute them"}
            return "Ridge fit", facts, self.estimates.to_frame("mean")
        if self.model.problem.system.p > _QUICK_DIAGNOSTICS:
            return "Ridge fit", self._facts(), self._summary(DEFAULT_PROB)
        return super()._display()
