"""A survival model before it is fitted: a Poisson model of the events in each interval of time."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError, rebuilding
from iprior_pymc.common.options import require_count
from iprior_pymc.common.rows import chunks
from iprior_pymc.data import missing, table
from iprior_pymc.design.effects import TermInputs
from iprior_pymc.design.episodes import Cuts, Episodes, kaplan_meier
from iprior_pymc.design.formulas.parsing import parse
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent.draws import few_weights, from_prior
from iprior_pymc.engines.latent.function import Sampled
from iprior_pymc.parameters.priors import Prior
from iprior_pymc.specs.base import Model, State, observed_name
from iprior_pymc.specs.glm import GLMSpec

EVENTS, LOG_EXPOSURE = "events in the interval", "log of the time at risk"
_INTERVAL = "number of the interval"
MAX_INTERVALS = 200
_DOT = re.compile(r"(?<![\w.])\.(?![\w.])")


class FollowUp(NamedTuple):
    """Each row's ``(start, stop]``, whether it ends in an event, and its subject's number."""

    starts: np.ndarray
    stops: np.ndarray
    events: np.ndarray
    subjects: np.ndarray
    labels: pd.Index


class PoissonSpec(GLMSpec):
    """The model of the events in each subject's intervals."""

    @override
    def _read_rows(
        self, formula: str, data: pd.DataFrame, also: Sequence[str] = (), **row_options: Any
    ) -> None:
        super()._read_rows(formula, data, [*also, _INTERVAL], **row_options)

    @override
    def _prior_weights(self, offset: np.ndarray) -> np.ndarray:
        # By exposure alone, the baseline could not bend in the short intervals of a high hazard.
        intervals, shares = self.data[_INTERVAL].to_numpy(), np.exp(offset - offset.max())
        shares /= np.bincount(intervals, shares)[intervals]
        return shares / shares.mean()


class SurvivalSpec(Model):
    """The rows, intervals and Poisson model of a `Survival`, which documents the options.

    Its `y` and `index` run over the subjects: y is the time of a first event, or else of exit.

    Attributes
    ----------
    data : pandas.DataFrame
    subjects : pandas.DataFrame
        Each subject's first row.
    cuts : Cuts
    poisson : PoissonSpec
        The model of the `episodes`, whose function is the log hazard.
    """

    _POISSON: ClassVar[type[PoissonSpec]]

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
        if intervals is not None:
            require_count("intervals", intervals, least=2)
            if intervals > MAX_INTERVALS:
                raise InputError(f"intervals can be at most {MAX_INTERVALS}; got {intervals:,}.")
        self._text, self._intervals = formula, intervals
        self._columns = {"event": event, "start": start, "subject": subject}
        terms = self._read(formula, table.tidy(data))
        codes = self.data[event] if event else pd.Series([1])
        self._is_one_and_two = codes.dtype.kind in "iuf" and set(codes) == {1, 2}
        own = self.follow_up = self._follow_up(self.data)
        if not own.events.any():
            raise InputError(f"Column {event!r} has no events, so there is nothing to fit.")
        self.cuts = Cuts(own.starts, own.stops, own.events, intervals)
        if len(self.cuts.centres) < 2:
            raise InputError(f"Column {self.time!r} has all its events at its last time.")

        order = np.lexsort([own.stops, own.subjects])
        self._firsts = order[np.flatnonzero(np.diff(own.subjects[order], prepend=-1))]
        self._lasts = order[np.flatnonzero(np.diff(own.subjects[order], append=len(order)))]
        self.index, self.subjects = own.labels, self.data.iloc[self._firsts].set_axis(own.labels)
        self.y, self.events = own.stops[self._lasts], np.bincount(own.subjects, own.events)
        np.minimum.at(self.y, own.subjects[own.events], own.stops[own.events])
        self.episodes = self.cuts.split(own.starts, own.stops)
        options = {
            "interactions": interactions,
            "nystrom": nystrom,
            "priors": priors,
            "fixed": fixed,
        }
        long = self._long(self.data, self.episodes, own.events)
        self.poisson = self._POISSON(f"`{EVENTS}` ~ {terms}", long, "poisson", **options)  # type: ignore[arg-type]
        self.observed = observed_name(self.time, ["intercept", "row"])

    def _read(self, formula: str, frame: pd.DataFrame) -> str:
        """Keep the complete rows, and give the terms of the log hazard."""
        left, _, terms = str(formula).partition("~")
        self.time = left.strip().strip("`")
        if self.time not in frame.columns or not terms:
            raise InputError(
                f"Cannot read the formula {formula!r}: write the column of times, then ~, then the "
                'terms. Name the others with options, as in event="status".'
            )
        if not all(isinstance(each, str | None) for each in self._columns.values()):
            raise InputError("event, start and subject must each be the name of a column.")
        own = [self.time, *filter(None, self._columns.values())]
        table.require_columns(own, frame.columns)
        parsed = parse(f"`{EVENTS}` ~ {terms}", frame.assign(**{EVENTS: 0}), own)
        if (event := self._columns["event"]) in parsed.predictors:
            raise InputError(f"Column {event!r} is both the event and a predictor.")
        used = [*parsed.predictors, *parsed.offset_columns]
        self.predictors = [name for name in dict.fromkeys(used) if name != self.time]
        self._kept = missing.Kept.announced(len(frame), missing.gaps_in(frame, [*own, *used]))
        self.data = frame.iloc[self._kept.rows, frame.columns.isin([*own, *used])]
        name = table.quoted(self.time)
        if _DOT.search(terms):
            terms += f" - `{_INTERVAL}`" + f" - {name}" * (self.time not in used)
        smooth = [
            each.label
            for each in parsed.factors
            if each.kernel == "fbm" and [e.columns for e in each.inputs] == [(self.time,)]
        ]
        baseline = smooth[0] if smooth else f"fbm(log({name}))"
        return f"{baseline} + {terms} + offset(`{LOG_EXPOSURE}`)"

    def _follow_up(self, frame: pd.DataFrame) -> FollowUp:
        """Read and check the times, events and subjects of any complete rows."""
        event, start, subject = self._columns.values()
        table.require_columns(filter(None, [self.time, event, start, subject]), frame.columns)
        for name in filter(None, [self.time, start]):
            if table.holds_dates(frame[name]) or frame[name].dtype.kind == "m":
                raise InputError(f"Column {name!r} must hold numbers, such as days since entry.")
        column, stops = frame[self.time], table.numbers(frame[self.time])
        starts = table.numbers(frame[start]) if start else np.zeros(len(frame))
        table.refuse_rows(column, stops < 0, "a negative time")
        if start:
            table.refuse_rows(frame[start], starts < 0, "a negative time")
            table.refuse_rows(frame[start], starts >= stops, "a start that is not before its stop")
        table.refuse_rows(column, stops == 0, "a time of 0", "Give it half the shortest time.")
        events = np.ones(len(frame), dtype=bool)
        if event:
            advice = "An event is 1 or True and censoring 0 or False; or they are 2 and 1, as in R."
            if frame[event].dtype.kind not in "biuf":
                raise InputError(f"Column {event!r} holds labels. {advice}")
            codes = frame[event].to_numpy(dtype=float) - self._is_one_and_two
            table.refuse_rows(frame[event], ~np.isin(codes, [0, 1]), "another code", advice)
            events = codes == 1
        if not subject:
            return FollowUp(starts, stops, events, np.arange(len(frame)), frame.index)
        subjects, labels = pd.factorize(frame[subject])
        order, overlaps = np.lexsort([starts, subjects]), np.zeros(len(frame), dtype=bool)
        overlaps[order[1:]] = (np.diff(subjects[order]) == 0) & (
            starts[order[1:]] < stops[order[:-1]]
        )
        table.refuse_rows(frame[subject], overlaps, "a subject whose times overlap", "Give start=.")
        return FollowUp(starts, stops, events, subjects, pd.Index(labels, name=subject))

    def _long(self, frame: pd.DataFrame, pieces: Episodes, events: np.ndarray) -> pd.DataFrame:
        """Give the Poisson model's table, with a row for each of some rows' `pieces`."""
        own = {
            self.time: self.cuts.centres[pieces.intervals],
            EVENTS: 1 * (events[pieces.rows] & pieces.is_last),
            LOG_EXPOSURE: np.log(pieces.lengths),
            _INTERVAL: pieces.intervals,
        }
        columns = frame.columns.isin(self.predictors)
        return frame.iloc[pieces.rows, columns].reset_index(drop=True).assign(**own)

    def replicates(self, draws: xr.Dataset, rng: np.random.Generator) -> np.ndarray:
        """Draw the subjects' `y` and whether it is an event, at draws that hold every weight.

        A subject keeps its last covariates after its exit, and its own time of censoring. If an
        event hid that, it is drawn from the later ones of the others.
        """
        own, poisson, end = self.follow_up, self.poisson, self.cuts.edges[-1]
        stops, exits, is_censored = (
            own.stops.copy(),
            own.stops[self._lasts],
            ~own.events[self._lasts],
        )
        stops[self._lasts], order = end, np.lexsort([own.starts, own.subjects])
        pieces = self.cuts.split(own.starts[order], stops[order])
        frame, inputs = poisson._read_new(self._long(self.data.iloc[order], pieces, own.events))
        offset, subjects = poisson._new_offset(frame), own.subjects[order][pieces.rows]
        firsts = np.flatnonzero(np.diff(subjects, prepend=-1))
        times, uncensored = kaplan_meier(own.starts[self._firsts], exits, is_censored)
        so_far = np.r_[1, uncensored][np.searchsorted(times, exits)]

        chains, length = draws.sizes["chain"], draws.sizes["draw"]
        drawn = np.empty((2, chains, length, len(self.y)))
        for part in chunks(length, chains * len(frame)):
            sampled = Sampled(poisson.problem, draws.isel(draw=part))
            f = sampled.functions(len(sampled.values), Part(augment=False), None)(inputs)[..., 0].T
            with np.errstate(over="ignore"):
                waits = rng.standard_exponential(f.shape) * np.exp(-f - offset)
            ends = np.where(waits < 1, pieces.starts + np.minimum(waits, 1) * pieces.lengths, end)
            first = np.minimum.reduceat(ends, firsts, axis=1)
            later = np.r_[times, end][
                np.searchsorted(-uncensored, -so_far * rng.random(first.shape))
            ]
            found = np.minimum(first, np.where(is_censored, exits, np.maximum(later, exits)))
            is_event = (found == first) & (first < end)
            drawn[:, :, part] = np.reshape([found, is_event], (2, chains, -1, len(self.y)))
        return drawn.reshape(2, -1, len(self.y))

    @override
    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        prior = from_prior(self.poisson.problem, draws, rng)
        return few_weights(self.poisson.problem, prior), self.replicates(prior, rng)[0]

    @override
    def _log_priors(self, draws: xr.Dataset) -> dict[str, np.ndarray]:
        return self.poisson._log_priors(draws)

    @property
    @override
    def _draw_operations(self) -> float:
        return self.poisson._draw_operations + 1000.0 * len(self.episodes.rows)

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
        return self.subjects[name]

    @property
    def _filled(self) -> np.ndarray:
        """Which rows of the user's table are subjects."""
        return np.ones(len(self.y), dtype=bool) if self._columns["subject"] else self._kept.mask

    def _rows_of(self, subjects: np.ndarray) -> pd.DataFrame:
        """Give all the rows of the subjects at these positions, in that order."""
        places = pd.Index(subjects).get_indexer(self.follow_up.subjects)
        return self.data.iloc[np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]]

    @override
    def _on_rows(self, rows: np.ndarray) -> Self:
        with revisions.only(self.revisions):
            return self._from_recipe(
                State(self._options(self.poisson._recipe()), self._rows_of(rows))
            )

    @override
    def _as_new(self, rows: np.ndarray) -> tuple[pd.DataFrame, dict[str, Any]]:
        return self.subjects.iloc[rows], {"new_groups": "average"}

    @override
    def _facts(self) -> dict[str, str]:
        rows, subjects = len(self.data), len(self.y)
        counts = f"{subjects:,}" + f" in {rows:,} rows" * (rows > subjects)
        facts = {
            "formula": self._text,
            "subjects": f"{counts}, with {self.events.sum():,.0f} events"
            + f", where {self._columns['event']} is 2" * self._is_one_and_two,
            **self._kept.facts(),
            "hazard": f"constant within each of {len(self.cuts.centres)} intervals",
        }
        others = self.poisson._facts()
        return facts | {key: others[key] for key in ("terms", "fixed", "priors") if key in others}

    def _options(self, poisson: State) -> dict[str, Any]:
        own = {"formula": self._text, "intervals": self._intervals, **self._columns}
        return {"survival": own, "poisson": poisson.options}

    @classmethod
    def _from_recipe(cls, recipe: State) -> Self:
        inner = recipe.options["poisson"]
        shared = {key: inner[key] for key in ("interactions", "nystrom", "fixed")}
        priors = {k: Prior(p["family"], tuple(p["parameters"])) for k, p in inner["priors"].items()}
        with rebuilding():
            return cls(data=recipe.data, **recipe.options["survival"], **shared, priors=priors)

    @override
    def _state(self) -> State:
        return State(self._options(self.poisson._state()) | self._kept.options(), self.data)

    @classmethod
    @override
    def _from_state(cls, state: State) -> Self:
        model = cls._from_recipe(state)
        model._kept = missing.Kept.restored(state.options, len(model.data))
        model.poisson = cls._POISSON._from_state(
            State(state.options["poisson"], model.poisson.data)
        )
        return model
