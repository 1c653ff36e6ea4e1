"""A fitted ridge model."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from iprior_pymc.fit import DEFAULT_PROB, Fit, summarise_draws
from iprior_pymc.model import require_choice, require_probability
from iprior_pymc.ridge.system import blocks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from iprior_pymc.ridge.model import Ridge  # noqa: F401

# Past this many rows and columns, showing a fit does not wait for its sds.
_QUICK_SDS = 2000
_REPORTED = ["intercept", "coef", "sigma_b", "sigma"]


class RidgeFit(Fit["Ridge"]):
    """The result of `Ridge.fit`.

    After ``cavi``, standard deviations carry the linear-response correction. Tilting the
    log-density by ``t'b`` moves the fixed point's means by ``sigma^2 inv(A) t``, and that
    derivative is the corrected covariance: in this model, the exact one. It needs a
    factorisation, which waits until an sd is asked for. `estimates` never needs it.
    """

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
        columns = {"mean": draws.mean(0), "sd": draws.std(0) if self._sampled else self._sds}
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
        if self._sampled:
            draws = self._fitted[_REPORTED]
            summary = summarise_draws(draws, prob, diagnose=self.method == "nuts")
            held = [name for name in ("sigma_b", "sigma") if np.ptp(self._draws(name)) == 0]
            summary.loc[held, "sd":] = np.nan
            return summary
        estimates = self.estimates
        origin = np.sqrt(self._variances(-self.model._predictors.means[None]))
        sds = np.concatenate([origin, self._sds, [np.nan, np.nan]])
        return _table(_normal(estimates.to_numpy(), sds, prob), estimates.index)

    def predict(
        self, new: Any = None, kind: str = "mean", prob: float = DEFAULT_PROB
    ) -> pd.DataFrame:
        """Predict at new rows.

        Parameters
        ----------
        new : pandas.DataFrame or array-like, optional
            Rows in the form that the model was built from; by default, the training rows.
        kind : {"mean", "response"}
            Whether to describe the mean of y, or a new observation with its error.
        prob : float
            The probability of the central interval.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, with the index of `new`.
        """
        require_choice("kind", kind, ("mean", "response"))
        require_probability("prob", prob)
        rows, index = self.model._predictors.encode(new)
        coef, centre, sigma = map(self._draws, ("coef", "centred_intercept", "sigma"))
        noise = sigma if kind == "response" else 0 * sigma
        # The same errors serve each row, so that a row predicts the same alone as in a batch.
        normals = ndtri((np.arange(len(sigma)) + 0.5) / len(sigma))
        errors = noise * np.random.default_rng(0).permutation(normals)
        values = np.empty((len(rows), 4))
        for block in blocks(len(rows), max(coef.shape)):
            means = centre + rows[block] @ coef.T
            variances = means.var(1) if self._sampled else self._variances(rows[block])
            values[block] = _normal(means.mean(1), np.sqrt(variances + np.mean(noise**2)), prob)
            if self._sampled:
                ends = [(1 - prob) / 2, (1 + prob) / 2]
                values[block, 2:] = np.quantile(np.sort(means + errors), ends, axis=1).T
        return _table(values, index)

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

    def _draws(self, name: str) -> np.ndarray:
        values = self._fitted.variables[name].values
        return values.reshape(-1, *values.shape[2:])

    @cached_property
    def _mean_field_sds(self) -> np.ndarray:
        system = self.model._system
        diagonal = system.squares + self._draws("sigma_b") ** -2
        return self._draws("sigma") / np.sqrt(diagonal) / system.scales

    @cached_property
    def _sds(self) -> np.ndarray:
        scaled = self._draws("sigma") * np.sqrt(self.model._posterior.variances())
        return scaled / self.model._system.scales

    def _variances(self, rows: np.ndarray) -> np.ndarray:
        """Give the variance of the mean of y at centred rows."""
        system = self.model._system
        from_b = self.model._posterior.row_variances(rows / system.scales)
        return self._draws("sigma") ** 2 * (1 / system.n + from_b)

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
        return super()._display()


def _normal(means: np.ndarray, sds: np.ndarray, prob: float) -> np.ndarray:
    reach = ndtri((1 + prob) / 2) * sds
    return np.column_stack([means, sds, means - reach, means + reach])


def _table(values: np.ndarray, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(values, index, ["mean", "sd", "lower", "upper"])
