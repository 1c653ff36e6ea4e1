"""What the fits of a probit model and a GLM share: the posterior of a latent function."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.options import require_count, require_probability
from iprior_pymc.data import missing
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent import approximation, loo, predictive, training
from iprior_pymc.engines.latent.augmented import NewWeights
from iprior_pymc.engines.latent.draws import few_weights, from_mixture, with_weights
from iprior_pymc.engines.latent.function import (
    FromSites,
    LatentFunction,
    Mixture,
    Normal,
    Sampled,
    Variational,
)
from iprior_pymc.engines.latent.sites import Curvature, Sites
from iprior_pymc.engines.latent.uncertainty import TOLERANCE, Uncertainty
from iprior_pymc.inference.groups import require_room
from iprior_pymc.results.base import DEFAULT_PROB, summarise_draws
from iprior_pymc.results.kernel import KernelFit
from iprior_pymc.specs.latent import LatentModel

_DRAWS_FOR_MOMENTS = 200


class LatentFit[M: LatentModel](KernelFit[M]):
    """The fit of a `LatentModel`."""

    @cached_property
    @override
    def _function(self) -> LatentFunction:
        problem, found = self.model.problem, self._fitted
        if not self._is_point:
            return Sampled(problem, found, self._get_new_weights)
        if self.method == "vem":
            return Variational(problem, found, self._get_new_weights, self._mixture)
        function = FromSites(problem, found, self._get_new_weights, self._mixture)
        saved, kind = self._results["approximation"], Sites if self.method == "ep" else Curvature
        function.sites = kind(saved["precisions"].to_numpy(), saved["shifts"].to_numpy())
        return function

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        function = self._function
        assert isinstance(function, Normal)
        sites = function.sites if isinstance(function, FromSites) else None
        with self.model._threads():
            return Uncertainty(function.problem, function.values, sites)

    def _mixture(self) -> Mixture:
        problem, uncertainty = self.model.problem, self._uncertainty
        with self.model._threads():
            runs, shares = uncertainty.weighted(approximation.affordable_runs(problem))
        values = uncertainty.hyperprior.values(np.array([run.free for run in runs]))
        gaussians = [run.state.gaussian for run in runs]
        return Mixture(problem, values, gaussians, shares, self._get_new_weights)

    def _get_new_weights(self) -> NewWeights:
        return self._new_weights

    @cached_property
    def _new_weights(self) -> NewWeights:
        problem, function = self.model.problem, self._function
        if isinstance(function, FromSites):
            return NewWeights(function.operator, function.gaussian)
        logs, signs = problem.parameters.split(problem.parameters.from_dataset(self._natural))
        operator = problem.space.at(
            np.median(logs, axis=0), np.quantile(signs, 0.5, axis=0, method="higher")
        )
        with self.model._threads():
            sites = approximation.first_sites(problem)
            state = approximation.approximate(problem, operator, sites, TOLERANCE)
        return NewWeights(operator, state.gaussian)

    def _at_units(self) -> np.ndarray:
        """Give the mean and variance of one latent function at the training units."""
        if isinstance(self._function, FromSites):
            gaussian = self._function.gaussian
            mean = self.model.problem.base + gaussian.design @ gaussian.mean
            return np.array([mean[:, 0], gaussian.covariances(gaussian.design)[:, 0, 0]])
        drawn = self._sampled.at_units(self._sampled.evenly(_DRAWS_FOR_MOMENTS))[..., 0]
        return np.array([drawn.mean(axis=0), drawn.var(axis=0)])

    @property
    @override
    def _fitted(self) -> xr.Dataset:
        if self._is_point:
            return super()._fitted
        return with_weights(super()._fitted, self._results["weights"].dataset["w"])

    @property
    def _errors(self) -> pd.Series:
        """The standard errors of a point estimate: of its log, for a positive parameter."""
        return self._results["approximation"]["error"].to_series()

    @property
    def elbo(self) -> pd.Series:
        """The evidence lower bound after each step of ``vem`` or ``advi``."""
        if self.method not in ("vem", "advi"):
            raise AttributeError(f"elbo follows vem or advi, and this fit is by {self.method}.")
        return self._results["trace"]["elbo"].to_series()

    @property
    def log_evidence(self) -> float:
        """The log-density of the responses at the estimated scales, by ``ep`` or ``laplace``."""
        if "log_evidence" not in self._results.attrs:
            raise AttributeError(
                f"log_evidence follows ep or laplace, and this fit is by {self.method}."
            )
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
            sizes and R-hat. After a point estimate they are the estimate, its standard error and
            an interval from the curvature of the objective, on the log scale for a scale.
        """
        require_probability("prob", prob)
        if not self._is_point:
            return summarise_draws(self._natural, prob, diagnose=self.method == "nuts")
        estimates = self.estimates
        errors = self._errors.reindex(estimates.index)
        unlogged = "intercept|hurst|cutpoint"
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
            As from ``arviz.loo``, and ready for ``arviz.compare``. After a point estimate the
            scales are integrated over a normal approximation to their posterior.
        """
        posterior, labels = self._function, self.model._row_labels
        with self.model._threads():
            if isinstance(posterior, Normal):
                return loo.elpd_of_estimate(posterior, self._uncertainty, labels)
            return loo.OverScales(self._sampled).elpd(labels)

    def residuals(self, seed: int | None = 0) -> pd.Series:
        """Give randomised quantile residuals, which are standard normal if the model is right.

        Parameters
        ----------
        seed : int, optional
            For the random part, which smooths the steps between possible responses.

        Returns
        -------
        pandas.Series
            Positive for a response above its prediction; among unordered classes, for one that
            was predicted to be unlikely.
        """
        model = self.model
        uniforms = np.empty(len(model.y))
        copies = training.distinct_rows(model.unit_of_row, model.problem.responses)[2]
        order = np.argsort(copies, kind="stable")  # not the rows' own
        uniforms[order] = np.random.default_rng(seed).random(len(order))
        return pd.Series(self._quantile_residuals(uniforms), model.index, name="residual")

    @abstractmethod
    def _quantile_residuals(self, uniforms: np.ndarray) -> np.ndarray:
        """Give the residuals, spread over each response's step by `uniforms`."""

    @override
    def _even_residuals(self) -> pd.Series:
        return self.residuals().rename("randomised quantile residual")

    @missing.in_place
    def sample_f(
        self,
        new: pd.DataFrame | None = None,
        draws: int = 100,
        seed: int | None = None,
        *,
        new_groups: str = "error",
        offset: Any = None,
        augment: bool = True,
    ) -> pd.DataFrame:
        """Draw whole latent functions from the posterior, intercept and offset included.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            By default the training rows.
        draws : int
        seed : int, optional
        new_groups : {"error", "average"}
            With ``"average"``, in each draw an unseen level takes the place of a seen one.
        offset, augment
            As in `predict`.

        Returns
        -------
        pandas.DataFrame
            One column for each draw, with the index of `new`. For a probit model of more than two
            classes, ``result[label]`` is that table for one class, and those tables sum to zero.
        """
        link = self._function.link
        index, means = self._draw(
            new, draws, seed, new_groups, offset, augment, lambda f: f @ link.contrasts.T
        )
        if link.functions == 1:
            return pd.DataFrame(means[..., 0], index)
        columns = pd.MultiIndex.from_product([getattr(self.model, "classes", []), range(draws)])
        return pd.DataFrame(means.mT.reshape(len(index), len(columns)), index, columns)

    def _require_draws(self, draws: int) -> None:
        require_count("draws", draws)
        if self._is_point:  # a sampled fit uses no more draws than it has
            require_room(draws, self.model._draw_size)

    def _draw(
        self,
        new: pd.DataFrame | None,
        draws: int,
        seed: int | None,
        new_groups: str,
        offset: Any,
        augment: bool,
        transform: Any,
    ) -> tuple[pd.Index, np.ndarray]:
        index, assigned, shift, rng = self._rows_to_draw(new, new_groups, offset, draws, seed)
        require_room(draws, len(shift) * len(self._function.link.contrasts) + self.model._draw_size)
        drawn = predictive.draw(
            self._function, assigned.inputs, Part.whole(augment), shift, draws, rng, transform
        )
        return index, assigned.pick(drawn)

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
        return training.log_likelihood(self.model.problem, self._sampled, self._positions(draws))

    @override
    def _replicates(self, draws: xr.Dataset, rng: np.random.Generator) -> np.ndarray:
        return training.replicates(self.model.problem, self._sampled, self._positions(draws), rng)

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if "log_evidence" in self._results.attrs:
            facts["log evidence"] = f"{self.log_evidence:.3f}"
        return facts | ({"ELBO": f"{self.elbo.iloc[-1]:.3f}"} if self.method == "vem" else {})
