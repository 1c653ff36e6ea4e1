"""The subjects of a survival model, and their follow-up as a table of intervals."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count
from iprior_pymc.common.rows import chunks
from iprior_pymc.data import missing, table
from iprior_pymc.design.episodes import Cuts, Episodes, kaplan_meier
from iprior_pymc.design.formulas.parsing import parse
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent.function import Sampled
from iprior_pymc.specs.latent import LatentModel

EVENTS, LOG_EXPOSURE = "events in the interval", "log of the time at risk"
INTERVAL = "number of the interval"
MAX_INTERVALS = 200
_DOT = re.compile(r"(?<![\w.])\.(?![\w.])")


class FollowUp(NamedTuple):
    """Each row's ``(start, stop]``, whether it ends in an event, and its subject's number."""

    starts: np.ndarray
    stops: np.ndarray
    events: np.ndarray
    subjects: np.ndarray
    labels: pd.Index


class Cohort:
    """The complete rows of a table, under the options of a `Survival`.

    Attributes
    ----------
    data, subjects : pandas.DataFrame
        The rows, and each subject's first.
    y, events : ndarray
        Each subject's time of a first event or else of exit, and number of events.
    terms : str
        Those of the log hazard.
    cuts : Cuts
    episodes : Episodes
    """

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        event: str | None,
        start: str | None,
        subject: str | None,
        intervals: int | None,
    ) -> None:
        if intervals is not None:
            require_count("intervals", intervals, least=2)
            if intervals > MAX_INTERVALS:
                raise InputError(f"intervals can be at most {MAX_INTERVALS}; got {intervals:,}.")
        self.text, self.intervals = formula, intervals
        self.columns = {"event": event, "start": start, "subject": subject}
        self.terms = self._read(formula, table.tidy(data))
        codes = self.data[event] if event else pd.Series([1])
        self.is_one_and_two = codes.dtype.kind in "iuf" and set(codes) == {1, 2}
        own = self.follow_up = self.read_follow_up(self.data)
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

    def _read(self, formula: str, frame: pd.DataFrame) -> str:
        """Keep the complete rows, and give the terms of the log hazard."""
        left, _, terms = str(formula).partition("~")
        self.time = left.strip().strip("`")
        if self.time not in frame.columns or not terms:
            raise InputError(
                f"Cannot read the formula {formula!r}: write the column of times, then ~, then the "
                'terms. Name the others with options, as in event="status".'
            )
        if not all(isinstance(each, str | None) for each in self.columns.values()):
            raise InputError("event, start and subject must each be the name of a column.")
        own = [self.time, *filter(None, self.columns.values())]
        table.require_columns(own, frame.columns)
        parsed = parse(f"`{EVENTS}` ~ {terms}", frame.assign(**{EVENTS: 0}), own)
        if (event := self.columns["event"]) in parsed.predictors:
            raise InputError(f"Column {event!r} is both the event and a predictor.")
        used = [*parsed.predictors, *parsed.offset_columns]
        self.predictors = [name for name in dict.fromkeys(used) if name != self.time]
        self.kept = missing.Kept.announced(len(frame), missing.gaps_in(frame, [*own, *used]))
        self.data = frame.iloc[self.kept.rows, frame.columns.isin([*own, *used])]
        name = table.quoted(self.time)
        if _DOT.search(terms):
            terms += f" - `{INTERVAL}`" + f" - {name}" * (self.time not in used)
        smooth = [
            each.label
            for each in parsed.factors
            if each.kernel == "fbm" and [e.columns for e in each.inputs] == [(self.time,)]
        ]
        baseline = smooth[0] if smooth else f"fbm(log({name}))"
        return f"{baseline} + {terms} + offset(`{LOG_EXPOSURE}`)"

    def read_follow_up(self, frame: pd.DataFrame) -> FollowUp:
        """Read and check the times, events and subjects of any complete rows."""
        event, start, subject = self.columns.values()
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
            codes = frame[event].to_numpy(dtype=float) - self.is_one_and_two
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

    def long(self, frame: pd.DataFrame, pieces: Episodes, events: np.ndarray) -> pd.DataFrame:
        """Give the Poisson model's table, with a row for each of some rows' `pieces`."""
        own = {
            self.time: self.cuts.centres[pieces.intervals],
            EVENTS: 1 * (events[pieces.rows] & pieces.is_last),
            LOG_EXPOSURE: np.log(pieces.lengths),
            INTERVAL: pieces.intervals,
        }
        columns = frame.columns.isin(self.predictors)
        return frame.iloc[pieces.rows, columns].reset_index(drop=True).assign(**own)

    def replicates(
        self, poisson: LatentModel, draws: xr.Dataset, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw the subjects' `y` and whether it is an event, at draws that hold every weight.

        A subject keeps its last covariates after its exit, and its own time of censoring. If an
        event hid that, it is drawn from the later ones of the others.
        """
        own, end = self.follow_up, self.cuts.edges[-1]
        stops, exits, is_censored = (
            own.stops.copy(),
            own.stops[self._lasts],
            ~own.events[self._lasts],
        )
        stops[self._lasts], order = end, np.lexsort([own.starts, own.subjects])
        pieces = self.cuts.split(own.starts[order], stops[order])
        frame, inputs = poisson._read_new(self.long(self.data.iloc[order], pieces, own.events))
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

    def rows_of(self, subjects: np.ndarray) -> pd.DataFrame:
        """Give all the rows of the subjects at these positions, in that order."""
        places = pd.Index(subjects).get_indexer(self.follow_up.subjects)
        return self.data.iloc[np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]]

    def facts(self) -> dict[str, str]:
        """Describe the subjects, for a display."""
        rows, subjects = len(self.data), len(self.y)
        counts = f"{subjects:,}" + f" in {rows:,} rows" * (rows > subjects)
        return {
            "formula": self.text,
            "subjects": f"{counts}, with {self.events.sum():,.0f} events"
            + f", where {self.columns['event']} is 2" * self.is_one_and_two,
            **self.kept.facts(),
            "hazard": f"constant within each of {len(self.cuts.centres)} intervals",
        }

    @property
    def options(self) -> dict[str, Any]:
        """The arguments besides the table."""
        return {"formula": self.text, "intervals": self.intervals, **self.columns}
