"""A fitted probit model."""

from functools import cached_property
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.options import require_probability
from iprior_pymc.engines.latent import loo, pointwise, training
from iprior_pymc.engines.latent.draws import few_weights, from_mixture, with_weights
from iprior_pymc.engines.latent.function import Mixture, Sampled
from iprior_pymc.results.base import DEFAULT_PROB, summarise_draws
from iprior_pymc.results.probit_predictions import Classifier


class ProbitFit(Classifier):
    """The result of `Probit.fit`."""

    _POINT_METHODS: ClassVar = dict.fromkeys(
        ("ep", "vem"), "EP's normal approximation, at weighted values of the scales"
    )

    @property
    @override
    def _fitted(self) -> xr.Dataset:
        if self._is_point:
            return super()._fitted
        return with_weights(super()._fitted, self._results["weights"].dataset["w"])

    @property
    def _errors(self) -> pd.Series:
        """The standard errors after ``ep`` or ``vem``: of its log, for a positive parameter."""
        return self._results["approximation"]["error"].to_series()

    @property
    def elbo(self) -> pd.Series:
        """The evidence lower bound after each step of ``vem`` or ``advi``."""
        if self.method not in ("vem", "advi"):
            raise AttributeError(f"elbo follows vem or advi, and this fit is by {self.method}.")
        return self._results["trace"]["elbo"].to_series()

    @property
    def log_evidence(self) -> float:
        """EP's log probability of the observed classes, at the estimated scales."""
        if self.method != "ep":
            raise AttributeError(f"log_evidence follows ep, and this fit is by {self.method}.")
        return float(self._results.attrs["log_evidence"])

    def summary(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Tabulate the parameters.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``; after ``nuts`` also effective sample
            sizes and R-hat. After ``ep`` or ``vem`` they are the estimate, its standard error and
            an interval from the curvature of the objective, on the log scale for a scale.
        """
        require_probability("prob", prob)
        if not self._is_point:
            return summarise_draws(self._natural, prob, diagnose=self.method == "nuts")
        estimates = self.estimates
        errors = self._errors.reindex(estimates.index)
        unlogged = "intercept|hurst"
        sd = errors * estimates.abs().mask(estimates.index.str.match(unlogged), 1.0)
        return self._wald_table(sd, prob, unlogged)

    def idata_with_weights(self) -> xr.DataTree:
        """Give a copy of `idata` whose posterior holds every weight, for PyMC's own functions.

        Past the 40 scalars that ArviZ will plot, the posterior of `idata` itself shows only a few
        weights.
        """
        tree = self.idata.copy()
        tree["posterior"] = self._all_draws
        return tree

    def loo(self) -> Any:
        """Estimate out-of-sample accuracy, leaving out each row in turn, without refitting.

        The latent function is integrated out, so rows of many trials are scored as well as any.

        Returns
        -------
        arviz_stats.utils.ELPDData
            As from ``arviz.loo``, and ready for ``arviz.compare``. After ``ep`` or ``vem`` the
            scales are integrated over a normal approximation to their posterior.
        """
        with self.model._threads():
            return loo.elpd(self)

    @cached_property
    def _predicted(self) -> pd.DataFrame:
        return self.predict()

    def residuals(self, seed: int | None = 0) -> pd.Series:
        """Give randomised quantile residuals, which are standard normal if the model is right.

        Parameters
        ----------
        seed : int, optional
            For the random part, which smooths the steps between possible responses.

        Returns
        -------
        pandas.Series
            With two classes, positive for more events than predicted. With more, positive for a
            class that was predicted to be unlikely.
        """
        model = self.model
        uniforms = np.empty(len(model.y))
        order = np.argsort(training.distinct_rows(model)[2], kind="stable")  # not the rows' own
        uniforms[order] = np.random.default_rng(seed).random(len(order))
        values = pointwise.quantile_residuals(model.counts, self._predicted.to_numpy(), uniforms)
        return pd.Series(values, model.index, name="residual")

    @override
    def _even_residuals(self) -> pd.Series:
        return self.residuals().rename("randomised quantile residual")

    @override
    def _fitted_values(self) -> pd.Series:
        predicted = self._predicted
        if len(predicted.columns) == 2:
            return predicted.iloc[:, 1].rename(f"fitted {self.model._probability_name(1)}")
        return predicted.max(axis=1).rename("fitted probability of the most probable class")

    @property
    @override
    def _effect_scale(self) -> str:
        if len(self.model.classes) == 2:
            return f"probit of {self.model._probability_name(1)}"
        return "latent score"

    @override
    def _response_mean(self, latent: np.ndarray) -> np.ndarray:
        link = self._function.link
        return link.probabilities(latent @ link.contrasts)[..., int(link.binary) :]

    @override
    def _residual_variance(self) -> float:
        return 1.0

    @override
    def _weighted(self, values: np.ndarray, rows: np.ndarray, latent: np.ndarray) -> np.ndarray:
        # The information of one trial is J'J, with J the Jacobian of twice the root probabilities.
        link, step = self._function.link, 1e-4
        moved = latent[:, None] + step * np.eye(latent.shape[1])
        up, here = (np.sqrt(link.probabilities(x @ link.contrasts)) for x in (moved, latent))
        trials = self.model.counts[rows].sum(axis=1)[:, None, None]
        return values @ (2 * np.sqrt(trials) * (up - here[:, None]) / step)

    @cached_property
    def _all_draws(self) -> xr.Dataset:
        """The draws behind ``idata``, with every weight. A seed stands for them in a saved fit."""
        if not self._is_point:
            return self._fitted
        mixture, hyperprior = self._function.spread, self._uncertainty.hyperprior
        assert isinstance(mixture, Mixture)
        return from_mixture(mixture, hyperprior, np.random.default_rng(0))

    @cached_property
    def _sampled(self) -> Sampled:
        return Sampled(self.model.problem, self._all_draws)

    @override
    def _approximate_posterior(self, rng: np.random.Generator) -> xr.Dataset:
        return few_weights(self.model.problem, self._all_draws)

    def _positions(self, draws: xr.Dataset) -> np.ndarray:
        """Number some of the posterior's draws, with its chains joined."""
        length = self._all_draws.sizes["draw"]
        return np.add.outer(draws["chain"].to_numpy() * length, draws["draw"].to_numpy()).ravel()

    @override
    def _log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        return training.log_likelihood(self.model, self._sampled, self._positions(draws))

    @override
    def _replicates(self, draws: xr.Dataset, rng: np.random.Generator) -> np.ndarray:
        return training.replicates(self.model, self._sampled, self._positions(draws), rng)

    def plot(
        self,
        kind: str | None = None,
        *,
        x: str | None = None,
        y: str | None = None,
        by: str | None = None,
        classes: Any = None,
        prob: float = DEFAULT_PROB,
        ax: Any = None,
    ) -> Any:
        """Draw the fit.

        Parameters
        ----------
        kind : {"curve", "surface", "fitted", "elbo"}, optional
            Probabilities along one predictor; over two; of each training row; or the ELBO's trace.
            By default whichever of the first three suits the formula.
        x, y : str, optional
            The predictors along the axes. Other numbers are held at their medians, and other
            factors averaged over.
        by : str, optional
            The factor that gives each curve or row of panels; by default the model's, if any.
        classes : list, optional
            The classes to show; by default the event, or all if there are more than two.
        prob : float
            The probability of the curves' bands.
        ax : matplotlib.axes.Axes, optional
            For a plot of one panel.

        Returns
        -------
        matplotlib.axes.Axes, or a Figure if there are several panels
        """
        from iprior_pymc.plots.probit import plot

        return plot(self, kind, x, y, by, classes, prob, ax)

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if self.method == "ep":
            facts["log evidence"] = f"{self.log_evidence:.3f}"
        return facts | ({"ELBO": f"{self.elbo.iloc[-1]:.3f}"} if self.method == "vem" else {})
