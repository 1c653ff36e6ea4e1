"""The results of variable selection."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.options import require_choice, require_count, require_probability
from iprior_pymc.common.rows import chunks
from iprior_pymc.data import table
from iprior_pymc.engines.linear.posterior import CoefficientPosterior, interval
from iprior_pymc.engines.selection import latent, ranking
from iprior_pymc.engines.selection.averaging import Averaged
from iprior_pymc.engines.selection.problem import MAX_GRAM_COLUMNS, Problem
from iprior_pymc.results.base import DEFAULT_PROB, summarise_draws
from iprior_pymc.results.linear import LinearFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SelectionFit(LinearFit):
    """A posterior over models and their coefficients.

    Attributes
    ----------
    idata : xarray.DataTree
        ``posterior`` holds draws of ``gamma``, ``beta`` (0 where a term is out), ``intercept``,
        ``sigma`` and ``kappa``. ``averages`` holds the exact or Rao-Blackwellised means.
        ``posterior`` also has the free variables of ``to_pymc()``, so that PyMC can use it.
    """

    _COEFFICIENTS, _HAS_SHIFTS = "beta", False
    _SCALES: ClassVar[tuple[str, ...]] = ("sigma", "kappa")

    @cached_property
    @override
    def idata(self) -> xr.DataTree:
        """Every result, in ArviZ's layout."""
        tree, model = super().idata, self.model
        if "slab" not in tree["posterior"] and len(model.predictors.columns) <= MAX_GRAM_COLUMNS:
            problem, draws = model.problem(), tree["posterior"].to_dataset()
            if problem.width and problem.gram.size:
                free = latent.free_variables(problem, draws, np.random.default_rng(0))
                tree["posterior"] = draws.assign(free)
        return tree

    def _average(self, name: str, group: str = "averages") -> pd.Series:
        return self._results[group][name].to_series().copy()

    @property
    def inclusion(self) -> pd.Series:
        """The posterior probability that each term is in."""
        return self._average("inclusion")

    @property
    def inclusion_mcse(self) -> pd.Series:
        """The Monte Carlo standard error of each inclusion probability; 0 after "exact"."""
        return self._average("mcse")

    @property
    def first_stage_inclusion(self) -> pd.Series:
        """The inclusion probabilities before any second stage."""
        two_stage = "first_stage" in self._results.children
        return self._average("inclusion", "first_stage" if two_stage else "averages")

    @property
    def median_model(self) -> list[str]:
        """The terms with an inclusion probability of at least 0.5."""
        inclusion = self.inclusion
        return inclusion.index[inclusion >= 0.5].tolist()

    @property
    def best_model(self) -> list[str]:
        """The terms of the most probable model."""
        return list(self.top_models(1)["terms"].iloc[0])

    @cached_property
    def _problem(self) -> Problem:
        two_stage = "first_stage" in self._results.children
        return self.model.problem(self.first_stage_inclusion.to_numpy() if two_stage else None)

    @cached_property
    def _ranking(self) -> ranking.Ranking:
        return ranking.rank(self._problem, self._results, ranking.SHORTLIST)

    def top_models(self, n: int = 5) -> pd.DataFrame:
        """Tabulate the most probable models.

        Parameters
        ----------
        n : int
            How many, at most.

        Returns
        -------
        pandas.DataFrame
            By rank from 1: ``terms``, ``size``, ``probability``, ``bayes_factor`` against the
            first model, and ``log_bayes_factor_null`` against the intercept alone. The Bayes
            factors are exact after either method. After "gibbs", the probabilities are NaN if the
            posterior is so diffuse that the chains never met on a leading model. A probit's
            figures all come from counting draws, and are NaN for a model with fewer than 10.
        """
        require_count("n", n)
        ranked = self._ranking
        if n > ranking.SHORTLIST:
            ranked = ranking.rank(self._problem, self._results, n)
        gamma, factors = self._problem.space.widen(ranked.gamma[:n]), ranked.log_evidence[:n]
        names = np.array(self.model.terms, dtype=object)
        columns = {
            "terms": [names[row].tolist() for row in gamma],
            "size": gamma.sum(1),
            "probability": ranked.probability[:n],
            "bayes_factor": np.exp(factors - factors[0]),
            "log_bayes_factor_null": factors - ranked.null,
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(1, len(gamma) + 1, name="rank"))

    @override
    def _make_posterior(self) -> CoefficientPosterior:
        means = self._average("beta").to_numpy()
        return Averaged(
            self.model.predictors, partial(getattr, self, "_problem"), self._fitted, means
        )

    @override
    def _leading_terms(self) -> list[str]:
        ranked = self.inclusion.sort_values(ascending=False, kind="stable")
        return ranked.index[: max(len(self.median_model), 3)].tolist()

    def _coefficients(self, prob: float) -> pd.DataFrame:
        beta, mean = self._draws("beta"), self._average("beta")
        bounds = np.zeros((2, len(mean)))
        for part in chunks(len(mean), len(beta)):
            block = beta[:, part]
            # The interval of a column that is nearly always out is the spike itself.
            moving = np.flatnonzero(((block != 0).sum(0) + 1) / len(beta) >= (1 - prob) / 2)
            bounds[:, part.start + moving] = interval(block.T[moving], prob)
        terms = self.model.predictors.term_of
        columns = {"mean": mean, "sd": self._posterior.sds, "lower": bounds[0], "upper": bounds[1]}
        return pd.DataFrame(columns).assign(
            inclusion=self.inclusion.to_numpy()[terms], mcse=self.inclusion_mcse.to_numpy()[terms]
        )

    @property
    def coef(self) -> pd.DataFrame:
        """Model-averaged coefficients in the data's units, with central 90% intervals."""
        return self._identify(self._coefficients(DEFAULT_PROB), DEFAULT_PROB).drop(columns="mcse")

    @property
    def estimates(self) -> pd.Series:
        """Posterior means of ``intercept``, each ``beta[column]``, ``sigma`` and ``kappa``."""
        beta, predictors = self._average("beta"), self.model.predictors
        intercept = self._posterior.level - predictors.means @ beta.to_numpy()
        scales = {name: self._draws(name).mean() for name in self._SCALES}
        names = ["intercept", *(f"beta[{name}]" for name in beta.index), *scales]
        means = self._identified_means(intercept)
        return pd.Series(np.append(means, list(scales.values())), names)

    def summary(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Tabulate the estimates, averaged over models.

        Parameters
        ----------
        prob : float
            The probability of the central intervals.

        Returns
        -------
        pandas.DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper``, with the keys of `estimates`. A coefficient
            also has its term's ``inclusion`` probability and that figure's ``mcse``.
        """
        require_probability("prob", prob)
        others = self._fitted[["intercept", *self._SCALES]]
        rows, estimates = summarise_draws(others, prob, diagnose=False), self.estimates
        rows = pd.concat([rows[:1], self._coefficients(prob), rows[1:]])
        return self._identify(rows.set_axis(estimates.index), prob, first=1).assign(mean=estimates)

    def plot(self, kind: str = "inclusion", ax: "Axes | None" = None, n: int = 25) -> "Axes":
        """Draw the fit.

        Parameters
        ----------
        kind : {"inclusion", "models", "coef"}
            Inclusion probabilities; the leading models and their terms; or each coefficient's
            posterior, with its spike at zero.
        ax : matplotlib.axes.Axes, optional
        n : int
            The most terms to show, the most probable first.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from iprior_pymc.plots import selection

        require_choice("kind", kind, ("inclusion", "models", "coef"))
        require_count("n", n)
        inclusion, predictors = self.inclusion, self.model.predictors
        if kind == "inclusion":
            return selection.plot_inclusion(inclusion, self.inclusion_mcse, ax, n)
        if kind == "models":
            return selection.plot_models(inclusion, self.top_models(selection.SHOWN_MODELS), ax, n)
        shares = inclusion.to_numpy()[predictors.term_of]
        columns = pd.DataFrame({"inclusion": shares, "sd": predictors.sds}, predictors.columns)
        return selection.plot_coef(columns, self._draws("beta"), self._effect_scale, ax, n)

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        solver = "enumeration" if self.method == "exact" else "collapsed sweeps"
        median = table.listing(self.median_model, 12) or "the intercept alone"
        return facts | {"solver": solver, "median model": median}

    def _display(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        title, facts, rows = super()._display()
        assert isinstance(rows, pd.DataFrame)
        if len(rows) > 40:
            keep = rows["inclusion"].fillna(2).rank(method="first", ascending=False) <= 33
            rows, facts = rows[keep], facts | {"shown": "the 30 most probable columns"}
        return title, facts, rows
