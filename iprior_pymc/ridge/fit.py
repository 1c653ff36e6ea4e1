"""A fitted ridge model."""

from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from iprior_pymc import effects, groups
from iprior_pymc.fit import DEFAULT_PROB, summarise_draws
from iprior_pymc.linear.beliefs import Belief
from iprior_pymc.linear.fit import LinearFit
from iprior_pymc.model import require_probability
from iprior_pymc.ridge import layout
from iprior_pymc.ridge.belief import Mixed, Normal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from iprior_pymc.ridge.model import Ridge  # noqa: F401

# Past this many rows and columns, showing a fit does not wait for its sds, or for its R-hats.
_QUICK_SDS = 2000
_QUICK_DIAGNOSTICS = 100
_REPORTED = ["intercept", "coef", "sigma_b", "sigma"]
# A saved fit without this attribute predicts at its own scales, and from its own draws if any.
WIDENED = "widened"


class RidgeFit(LinearFit["Ridge"]):
    """The result of `Ridge.fit`.

    After ``cavi``, standard deviations carry the linear-response correction. Tilting the
    log-density by ``t'b`` moves the fixed point's means by ``sigma^2 inv(A) t``, and that
    derivative is the corrected covariance: in this model, the exact one. It needs a
    factorisation, which waits until an sd is asked for. `estimates` never needs it.
    """

    _COEFFICIENTS = "coef"
    _POINT_METHODS: ClassVar = {
        "cavi": "CAVI's means and the linear-response covariance, with sigma_b and sigma held",
        "exact": "The exact posterior, with sigma_b and sigma held",
    }

    @property
    def estimates(self) -> pd.Series:
        """Posterior means of ``intercept`` and each ``coef[name]``, then the two scales."""
        names = [f"coef[{name}]" for name in self.model._predictors.columns]
        values = np.hstack([self._draws(name).mean(0) for name in _REPORTED])
        return pd.Series(values, ["intercept", *names, "sigma_b", "sigma"])

    @property
    def coef(self) -> pd.DataFrame:
        """The ``mean`` and ``sd`` of each coefficient; after ``cavi``, also ``sd_mean_field``."""
        draws = self._draws("coef")
        columns = {"mean": draws.mean(0), "sd": draws.std(0) if self._sampled else self._belief.sds}
        if self.method == "cavi":
            columns["sd_mean_field"] = self._mean_field_sds
        return pd.DataFrame(columns, index=self.model._predictors.columns)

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
            return self.model._spectrum.log_evidence(sigma_b, sigma)
        system, posterior = self.model._system, self.model._posterior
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
        if self._sampled:
            moving = [name for name in _REPORTED if np.ptp(self._draws(name), axis=0).any()]
            summary = summarise_draws(self._fitted[moving], prob, diagnose)
            return summary.reindex(estimates.index).assign(mean=estimates)
        origin = -self.model._predictors.means[None]
        at_origin = self._belief.spread(origin, slice(None), "mean", np.zeros(1), prob)[0]
        means, sds = estimates.to_numpy(), np.r_[at_origin, self._belief.sds, np.nan, np.nan]
        reach = ndtri((1 + prob) / 2) * sds
        return effects.tabulate(
            np.array([means, sds, means - reach, means + reach]), estimates.index
        )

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
        from iprior_pymc.ridge.plots import draw_fit

        return draw_fit(self, kind, ax, prob)

    @property
    def _sampled(self) -> bool:
        return self.method in ("advi", "nuts")

    @override
    def _believe(self) -> Belief:
        widened = WIDENED in self._results.attrs
        if self.method == "nuts" or (self.method == "advi" and not widened):
            return Mixed(self)
        return Normal(self, widened)

    @override
    def _approximate_posterior(self, rng: np.random.Generator) -> xr.Dataset:
        (chains, draws), system = groups.APPROXIMATE_SHAPE, self.model._system
        shape = chains, int(np.clip(layout.MAX_DRAWN // (4 * chains * system.p), 4, draws))
        levels, coef = self._belief.draw(shape[0] * shape[1], rng)
        coef *= system.scales
        held = (np.full(shape, self._draws(name)) for name in ("sigma_b", "sigma"))
        drawn = layout.report(self.model, coef.reshape(*shape, -1), levels.reshape(shape), *held)
        return drawn.drop_vars(layout.SCALES)

    @override
    def _leading_terms(self) -> list[str]:
        from iprior_pymc.plotting.effect_plots import MAX_PANELS

        read = self.model._predictors
        sizes = np.bincount(read.term_of, (self._belief.means * read.sds) ** 2)
        return [read.terms[at] for at in np.sort(np.argsort(-sizes, kind="stable")[:MAX_PANELS])]

    @cached_property
    def _mean_field_sds(self) -> np.ndarray:
        system = self.model._system
        diagonal = system.squares + self._draws("sigma_b") ** -2
        return self._draws("sigma") / np.sqrt(diagonal) / system.scales

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if self.method == "exact":
            facts["log evidence"] = f"{self.log_evidence:.2f}"
        elif self.method != "nuts":
            facts["ELBO"] = f"{self.elbo[-1]:.2f} after {len(self.elbo):,} step(s)"
        return facts

    def _display(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        if self.method == "cavi" and min(self.model._system.X.shape) > _QUICK_SDS:
            facts = self._facts() | {"sds": "see summary() or coef, which compute them"}
            return "Ridge fit", facts, self.estimates.to_frame("mean")
        if self.model._system.p > _QUICK_DIAGNOSTICS:
            return "Ridge fit", self._facts(), self._summary(DEFAULT_PROB)
        return super()._display()
