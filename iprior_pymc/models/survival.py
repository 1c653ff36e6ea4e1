"""Censored times, with an I-prior on the log of the baseline hazard."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import rebuilding
from iprior_pymc.data import missing
from iprior_pymc.design.effects import TermInputs
from iprior_pymc.engines.latent.draws import few_weights, from_prior
from iprior_pymc.models.glm import GLM
from iprior_pymc.parameters.priors import Prior
from iprior_pymc.results.hazards import PoissonFit
from iprior_pymc.results.survival import SurvivalFit
from iprior_pymc.specs.base import Model, State, observed_name
from iprior_pymc.specs.cohort import EVENTS, INTERVAL, Cohort

if TYPE_CHECKING:
    import pymc as pm


class _Poisson(GLM):
    """The model of the events in each subject's intervals."""

    @override
    def _read_rows(
        self, formula: str, data: pd.DataFrame, also: Sequence[str] = (), **row_options: Any
    ) -> None:
        super()._read_rows(formula, data, [*also, INTERVAL], **row_options)

    @override
    def _prior_weights(self, offset: np.ndarray) -> np.ndarray:
        # By exposure alone, the baseline could not bend in the short intervals of a high hazard.
        intervals, shares = self.data[INTERVAL].to_numpy(), np.exp(offset - offset.max())
        shares /= np.bincount(intervals, shares)[intervals]
        return shares / shares.mean()

    @override
    def _wrap(self, idata: xr.DataTree) -> PoissonFit:
        return PoissonFit(self, idata)


class Survival(Model):
    """Times to an event, some of them censored.

    The log hazard is ``intercept + fbm(log(time))`` plus the formula's terms, so hazards are
    proportional unless a term holds the time, as ``arm * fbm(time)`` does. An fbm() of the time in
    the formula takes the baseline's place. A bar is a frailty.

    Parameters
    ----------
    formula : str
        The column of times, then ``~``, then terms as for `Regression`.
    data : pandas.DataFrame
    event : str, optional
        The column that is 1 or True for an event and 0 or False for censoring, or else 2 and 1.
        By default no time is censored.
    start : str, optional
        The column of times after which each row was at risk, for late entry or for covariates
        that change.
    subject : str, optional
        The column that joins the rows of one subject, for checks and averages. By default each
        row is a subject.
    intervals : int, optional
        How many steps the hazard has, between quantiles of the events' times. By default 8 to 20.
    interactions, nystrom, priors, fixed
        As for `GLM`.

    Attributes
    ----------
    cohort : Cohort
        The subjects, and the intervals of their follow-up.
    poisson : GLM
        The model of the events in those intervals, whose function is the log hazard.

    Examples
    --------
    >>> melanoma = ip.datasets.load("melanoma")
    >>> fit = ip.Survival("days ~ ulcer + log(thickness)", melanoma, event="died").fit("laplace")
    >>> round(fit.contrast("ulcer", scale="ratio")["mean"].item())
    3
    """

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        event: str | None = None,
        start: str | None = None,
        subject: str | None = None,
        intervals: int | None = None,
        interactions: str = "scaled",
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        self.cohort = cohort = Cohort(formula, data, event, start, subject, intervals)
        self.y, self.index, self.data = cohort.y, cohort.index, cohort.data
        self.poisson = _Poisson(
            f"`{EVENTS}` ~ {cohort.terms}",
            cohort.long(cohort.data, cohort.episodes, cohort.follow_up.events),
            "poisson",
            interactions=interactions,
            nystrom=nystrom,
            priors=priors,
            fixed=fixed,
        )
        self.observed = observed_name(cohort.time, ["intercept", "row"])

    @override
    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        prior = from_prior(self.poisson.problem, draws, rng)
        return few_weights(self.poisson.problem, prior), self.cohort.replicates(
            self.poisson, prior, rng
        )[0]

    @override
    def _free_copies(self, draws: xr.Dataset) -> dict[str, xr.DataArray]:
        return self.poisson._free_copies(draws)

    @override
    def _log_priors(self, draws: xr.Dataset) -> dict[str, np.ndarray]:
        return self.poisson._log_priors(draws)

    @property
    @override
    def _draw_operations(self) -> float:
        return self.poisson._draw_operations + 1000.0 * len(self.cohort.episodes.rows)

    @property
    @override
    def terms(self) -> list[str]:
        return self.poisson.terms

    @override
    def _term_inputs(self, term: str) -> TermInputs:
        return self.poisson._term_inputs(term)

    @override
    def _column(self, name: str) -> pd.Series:
        self.poisson._column(name)
        return self.cohort.subjects[name]

    @property
    def _filled(self) -> np.ndarray:
        """Which rows of the user's table are subjects."""
        return (
            np.ones(len(self.y), dtype=bool)
            if self.cohort.columns["subject"]
            else self.cohort.kept.mask
        )

    @override
    def _on_rows(self, rows: np.ndarray) -> Self:
        with revisions.only(self.revisions):
            return self._from_recipe(
                State(
                    {"survival": self.cohort.options, "poisson": self.poisson._recipe().options},
                    self.cohort.rows_of(rows),
                )
            )

    @override
    def _as_new(self, rows: np.ndarray) -> tuple[pd.DataFrame, dict[str, Any]]:
        return self.cohort.subjects.iloc[rows], {"new_groups": "average"}

    @override
    def _facts(self) -> dict[str, str]:
        others = self.poisson._facts()
        shared = {key: others[key] for key in ("terms", "fixed", "priors") if key in others}
        return self.cohort.facts() | shared

    @classmethod
    def _from_recipe(cls, recipe: State) -> Self:
        inner = recipe.options["poisson"]
        shared = {key: inner[key] for key in ("interactions", "nystrom", "fixed")}
        priors = {k: Prior(p["family"], tuple(p["parameters"])) for k, p in inner["priors"].items()}
        with rebuilding():
            return cls(data=recipe.data, **recipe.options["survival"], **shared, priors=priors)

    @override
    def _state(self) -> State:
        options = {"survival": self.cohort.options, "poisson": self.poisson._state().options}
        return State(options | self.cohort.kept.options(), self.data)

    @classmethod
    @override
    def _from_state(cls, state: State) -> Self:
        model = cls._from_recipe(state)
        model.cohort.kept = missing.Kept.restored(state.options, len(model.data))
        model.poisson = _Poisson._from_state(State(state.options["poisson"], model.poisson.data))
        return model

    def fit(
        self,
        method: str = "nuts",
        *,
        seed: int | None = None,
        backend: str = "native",
        **options: Any,
    ) -> SurvivalFit:
        """Fit the model.

        Parameters
        ----------
        method : {"nuts", "advi", "laplace", "fast"}
        seed, backend, **options
            As for `GLM`.

        Returns
        -------
        SurvivalFit
        """
        return self._announce(self.poisson._run(method, backend, options | {"seed": seed}))

    @override
    def to_pymc(self, *, dense: bool = False) -> "pm.Model":
        """Build the model as a plain PyMC model of the events in each subject's intervals.

        Parameters
        ----------
        dense : bool
            As for `GLM`.

        Returns
        -------
        pymc.Model
        """
        return self.poisson.to_pymc(dense=dense)

    @override
    def _make_fit(self, idata: xr.DataTree) -> SurvivalFit:
        return SurvivalFit(self, self.cohort, self.poisson._make_fit(idata))
