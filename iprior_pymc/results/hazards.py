"""What a fitted survival model shares with its Poisson model, and its checks by subject."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp, xlogy

from iprior_pymc.common.display import Tables
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_count
from iprior_pymc.common.rows import chunks
from iprior_pymc.data import missing, table
from iprior_pymc.data.state import State
from iprior_pymc.engines.latent.function import DRAWS
from iprior_pymc.inference import groups, loo
from iprior_pymc.results import simulation
from iprior_pymc.results.averages import Rows
from iprior_pymc.results.base import DEFAULT_PROB, Fit
from iprior_pymc.results.glm import GLMFit
from iprior_pymc.specs.base import Model
from iprior_pymc.specs.cohort import EVENTS, LOG_EXPOSURE, Cohort


class PoissonFit(GLMFit):
    """The fit of the events in each interval, whose function is the log hazard."""

    _effect_scale, _ratio_name = "log hazard", "hazard ratio"

    @override
    def _checked(self) -> Self:
        return self  # a count is at most 1, since time at risk ends there

    @override
    def _residual_variance(self) -> float:
        return np.pi**2 / 6  # that of the log of an exponential time

    @override
    def _averaged_rows(self, offset: float | None) -> Rows:
        return super()._averaged_rows(offset or 0.0)

    @override
    def _on_response_scale(self, rows: Rows) -> Any:
        raise InputError('For chances of survival use survival(), and for hazards scale="ratio".')

    @property
    @override
    def r_squared(self) -> float:
        return np.nan  # the baseline would count as explained


def _shared(name: str) -> Any:
    return property(lambda fit: getattr(fit._poisson, name), doc=getattr(GLMFit, name).__doc__)


class HazardFit(Fit[Model]):
    """The reports of a `SurvivalFit` on the log hazard."""

    _POINT_METHODS = GLMFit._POINT_METHODS

    def __init__(self, model: Model, cohort: Cohort, poisson: PoissonFit) -> None:
        super().__init__(model, poisson._results)
        self._cohort, self._poisson = cohort, poisson

    estimates, summary, coef = _shared("estimates"), _shared("summary"), _shared("coef")
    coefficients, plot_coef = _shared("coefficients"), _shared("plot_coef")
    means, plot_means, slopes = _shared("means"), _shared("plot_means"), _shared("slopes")
    contrast, plot_contrast = _shared("contrast"), _shared("plot_contrast")
    group_effects, plot_group_effects = _shared("group_effects"), _shared("plot_group_effects")
    components, idata_with_weights = _shared("components"), _shared("idata_with_weights")
    anova = _shared("anova")
    _effect, _term_slopes = _shared("_effect"), _shared("_term_slopes")
    _coef_draws, _effect_scale = _shared("_coef_draws"), _shared("_effect_scale")
    _approximate_posterior = _shared("_approximate_posterior")

    @property
    def log_evidence(self) -> float:
        """The log-density of the times and events at the estimated scales, by ``laplace``."""
        long = self._poisson.model.data
        return self._poisson.log_evidence - float(long[EVENTS] @ long[LOG_EXPOSURE])

    def _at_times(self, new: pd.DataFrame | None) -> pd.DataFrame:
        return table.tidy(self._cohort.data if new is None else new).assign(**{LOG_EXPOSURE: 0.0})

    def predict(
        self,
        new: pd.DataFrame | None = None,
        kind: str = "mean",
        prob: float = DEFAULT_PROB,
        **options: Any,
    ) -> pd.DataFrame:
        """Predict each row's hazard at its own time. For survival curves, see `survival`.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            By default the training rows.
        kind : {"mean", "link"}
            The hazard, or its log.
        prob : float
        **options
            ``new_groups``, ``draws`` and ``augment``, as for a `GLM`.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, with the index of `new`.
        """
        require_choice("kind", kind, ("mean", "link"))
        return self._poisson.predict(self._at_times(new), kind, prob, **options)

    def sample_f(
        self,
        new: pd.DataFrame | None = None,
        draws: int = 100,
        seed: int | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Draw whole log hazard functions at rows and their own times, as for a `GLM`."""
        return self._poisson.sample_f(self._at_times(new), draws, seed, **options)

    def _draw(self, long: pd.DataFrame, draws: int, new_groups: str) -> np.ndarray:
        """Draw logs of the hazard times the exposure. Every call takes the same functions."""
        return self._poisson.sample_f(
            long, draws, 0, new_groups=new_groups, augment=False
        ).to_numpy()

    def log_predictive(
        self, new: pd.DataFrame, *, new_groups: str = "error", draws: int = DRAWS
    ) -> pd.Series:
        """Give the log-density of each new subject's follow-up, averaged over the posterior.

        Parameters
        ----------
        new : pandas.DataFrame
            Rows that include the times and events. A subject with a missing value gives NaN.
        new_groups, draws
            As in `survival`.

        Returns
        -------
        pandas.Series
        """
        cohort, frame = self._cohort, table.tidy(new)
        subject = cohort.columns["subject"]
        table.require_columns([subject] if subject else [], frame.columns)
        owners, labels = (
            pd.factorize(frame[subject]) if subject else (np.arange(len(frame)), frame.index)
        )
        complete = missing.Kept.of(len(frame), missing.gaps_in(frame, cohort.data.columns)).mask
        scores = np.full(len(labels), np.nan)
        for some in chunks(len(labels), draws * len(cohort.cuts.centres) // 4):
            rows = np.flatnonzero(
                (owners >= some.start) & (owners < some.stop) & ~np.isin(owners, owners[~complete])
            )
            if len(rows := rows[np.argsort(owners[rows], kind="stable")]):
                own = cohort.read_follow_up(frame.iloc[rows])
                pieces = cohort.cuts.split(own.starts, own.stops)
                long = cohort.long(frame.iloc[rows], pieces, own.events)
                logs = _by_subject(
                    long, self._draw(long, draws, new_groups).T, own.subjects[pieces.rows]
                )
                scores[np.unique(owners[rows])] = logsumexp(logs, axis=0) - np.log(draws)
        return pd.Series(scores, labels.rename(subject or labels.name), name="log_predictive")

    def loo(self) -> Any:
        """Estimate out-of-sample accuracy, leaving out each subject by importance sampling.

        Returns
        -------
        arviz_stats.utils.ELPDData
            As from ``arviz.loo``, and ready for ``arviz.compare``.
        """
        model, posterior = self.model, self._poisson._all_draws
        logs = self._log_likelihood(
            groups.thinned(posterior, None, len(model.y), model._draw_operations)
        )
        return loo.by_importance(lambda rows: logs[:, rows], len(logs), model._row_labels)

    def check(
        self,
        report: Callable[[Any], pd.DataFrame],
        replicates: int = 200,
        *,
        null: float = 0.0,
        seed: int | None = 0,
        n_jobs: int | None = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Find by simulation how far a report can be trusted on these subjects, as for a `GLM`.

        Each subject must have one row. Its censoring is that of `sample_posterior_predictive`.
        """
        require_count("replicates", replicates, least=2)
        cohort, rng = self._cohort, np.random.default_rng(seed)
        if len(cohort.data) > len(cohort.y):
            raise InputError(
                "check needs one row for each subject, since it cannot simulate covariates."
            )
        event, poisson = cohort.columns["event"] or "is an event", self._poisson.model
        options = {
            "survival": cohort.options | {"event": event},
            "poisson": poisson._recipe().options,
        }

        def simulate(truth: HazardFit) -> State:
            times, events = cohort.replicates(poisson, truth._poisson._fitted, rng)[:, 0]
            return State(
                options,
                cohort.subjects.reset_index(drop=True).assign(
                    **{cohort.time: times, event: events}
                ),
            )

        running = {"total": replicates, "n_jobs": n_jobs, "progressbar": progressbar}
        return simulation.check(self, report, simulate, null, rng, {"method": "fast"}, **running)

    def _one_draw(self, rng: np.random.Generator) -> Self:
        return type(self)(self.model, self._cohort, self._poisson._one_draw(rng))

    @override
    def _log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        cohort, sampled, places = (
            self._cohort,
            self._poisson._sampled,
            self._poisson._positions(draws),
        )
        poisson, owners = self._poisson.model, cohort.follow_up.subjects[cohort.episodes.rows]
        parts = chunks(len(places), len(owners), least=16)
        logs = (sampled.at_units(places[part])[:, poisson.unit_of_row, 0] for part in parts)
        return np.vstack([_by_subject(poisson.data, each, owners) for each in logs])

    @override
    def _replicates(self, draws: xr.Dataset, rng: np.random.Generator) -> np.ndarray:
        kept = {dim: draws[dim].to_numpy() for dim in ("chain", "draw")}
        return self._cohort.replicates(
            self._poisson.model, self._poisson._all_draws.sel(kept), rng
        )[0]

    @cached_property
    @override
    def _training_means(self) -> pd.Series:
        cohort, expected = self._cohort, self._poisson.predict(augment=False)["mean"]
        return pd.Series(
            np.bincount(cohort.follow_up.subjects[cohort.episodes.rows], expected), cohort.index
        )

    @override
    def _fitted_values(self) -> pd.Series:
        return self._training_means.rename("expected events")

    def residuals(self) -> pd.Series:
        """Give martingale residuals: each subject's events, less the number expected."""
        return (self._cohort.events - self._training_means).rename("residual")

    @override
    def _even_residuals(self) -> pd.Series:
        events, residuals = self._cohort.events, self.residuals()
        deviances = 2 * (xlogy(events, events / self._training_means) - residuals)
        return (np.sign(residuals) * np.sqrt(deviances.clip(0))).rename("deviance residual")

    @override
    def _display(self) -> tuple[str, dict[str, str], Tables]:
        _, others, tables = self._poisson._display()
        assert isinstance(tables, dict)
        tables = {key: each.drop("residual", errors="ignore") for key, each in tables.items()}
        own = self._facts() | {"solver": others["solver"], "effects": "are on the log hazard"}
        return (
            "Survival fit",
            own | {k: others[k] for k in ("effects", "coefficients") if k in others},
            tables,
        )


def _by_subject(long: pd.DataFrame, logs: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Turn (draws, episodes) logs of expected events into each subject's log-likelihood."""
    with np.errstate(over="ignore"):
        each = long[EVENTS].to_numpy() * (logs - long[LOG_EXPOSURE].to_numpy()) - np.exp(logs)
    return np.array([np.bincount(owners, draw) for draw in each])
