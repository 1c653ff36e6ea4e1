"""A fitted survival model: its survival curves, and what is read from them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from iprior_pymc.common.display import interval_name
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_count, require_probability
from iprior_pymc.common.rows import chunks, distinct
from iprior_pymc.common.threads import with_model_threads
from iprior_pymc.data import missing, table
from iprior_pymc.design import effects, grids
from iprior_pymc.design.episodes import kaplan_meier
from iprior_pymc.engines.function import summarise
from iprior_pymc.engines.latent.function import DRAWS
from iprior_pymc.inference.groups import require_room
from iprior_pymc.results.base import DEFAULT_PROB
from iprior_pymc.results.hazards import HazardFit

_MOST_CURVES = 30
_PLOTTED_TIMES, _PLOTTED_DRAWS = 60, 400


@with_model_threads
class SurvivalFit(HazardFit):
    """The result of `Survival.fit`."""

    def _curves(
        self, rows: pd.DataFrame, grid: np.ndarray, average: bool, new_groups: str, draws: int
    ) -> np.ndarray:
        """Draw the chance of surviving past each of a `grid` that holds the intervals' edges.

        The result is (rows or 1, draws, times). Each row keeps its covariates throughout.
        """
        require_count("draws", draws)
        cohort, cuts = self._cohort, self._cohort.cuts
        require_room(draws, len(grid) * (1 if average else len(rows)))
        rows = rows.loc[:, rows.columns.isin(cohort.predictors)]
        weights = np.ones(len(rows))
        if average:
            examples, codes = distinct(
                [np.zeros(len(rows), int), *(pd.factorize(rows[n])[0] for n in rows)]
            )
            rows, weights = rows.iloc[examples], np.bincount(codes) / len(codes)
        steps, places, parts = np.diff(grid, prepend=grid[0]), cuts.interval_of(grid), []
        for some in chunks(len(rows), draws * len(grid) // 4):
            count = some.stop - some.start
            pieces = cuts.split(np.full(count, cuts.edges[0]), np.full(count, cuts.edges[-1]))
            long = cohort.long(
                rows[some], pieces._replace(lengths=0 * pieces.lengths + 1), np.zeros(count, bool)
            )
            logs = self._draw(long, draws, new_groups).reshape(count, -1, draws).mT
            curves = np.exp(-np.cumsum(np.exp(logs.clip(max=300))[..., places] * steps, axis=2))
            parts.append(np.tensordot(weights[some], curves, 1)[None] if average else curves)
            parts = [np.sum(parts, axis=0)] if average else parts
        return np.concatenate(parts or [np.empty((0, draws, len(grid)))])

    def _report(
        self,
        read: Callable[[np.ndarray, np.ndarray], np.ndarray],
        times: np.ndarray,
        new: pd.DataFrame | None,
        by: str | None,
        reference: Any,
        new_groups: str,
        draws: int,
    ) -> tuple[pd.Index, np.ndarray]:
        """Label the curves that are asked for, and `read` each as (curves, draws, values)."""
        cohort, edges = self._cohort, self._cohort.cuts.edges
        grid = np.union1d(edges, times.clip(edges[0], edges[-1]))
        frame = cohort.subjects if new is None else table.tidy(new)
        if reference is not None and by is None:
            raise InputError("reference names a level of by, so give that too.")
        if by is None and new is not None:
            return frame.index, read(grid, self._curves(frame, grid, False, new_groups, draws))
        gaps = missing.gaps_in(frame, [name for name in cohort.predictors if name != by])
        frame = frame[missing.Kept.announced(len(frame), gaps, 1, "an average").mask]
        if by is None:
            return pd.Index(["mean"]), read(
                grid, self._curves(frame, grid, True, new_groups, draws)
            )
        levels = cohort.data[by].iloc[[rows[0] for _, rows in self._groups(cohort.data, by)]]
        curves = [
            self._curves(frame.assign(**{by: each}), grid, True, new_groups, draws)
            for each in levels
        ]
        found = read(grid, np.concatenate(curves))
        if reference is None:
            return pd.Index(levels), found
        keys = [*map(table.label_key, levels)]
        at = table.known_labels(pd.Series([reference], name=by), keys).item()
        names = [f"{key} - {keys[at]}" for key in np.delete(keys, at)]
        with np.errstate(invalid="ignore"):  # neither median may be reached
            return pd.Index(names, name="contrast"), np.delete(found - found[at], at, axis=0)

    def _groups(self, frame: pd.DataFrame, by: str) -> list[tuple[str | None, np.ndarray]]:
        require_choice("by", by, self._cohort.predictors)
        if (count := frame[by].nunique()) > _MOST_CURVES:
            raise InputError(
                f"Column {by!r} has {count:,} values, and by can have {_MOST_CURVES}. Give rows "
                "at the values that you want."
            )
        return grids.groups(frame, by)

    def _read_times(self, times: Any) -> np.ndarray:
        column = pd.Series(np.ravel(times), name="times")
        values, end = table.numbers(column), self._cohort.cuts.edges[-1]
        advice = f"The follow-up ends at {end:g}."
        table.refuse_rows(column, (values < 0) | (values > end), "a time outside the data", advice)
        return values

    def survival(
        self,
        new: pd.DataFrame | None = None,
        times: Any = None,
        *,
        by: str | None = None,
        reference: Any = None,
        prob: float = DEFAULT_PROB,
        new_groups: str = "error",
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """Give the chance of surviving past some times, from the earliest entry in the data.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            A curve for each of these rows, whose covariates hold throughout. By default there is
            one, averaged over the training subjects as they were at entry.
        times : float or array_like, optional
            Within the follow-up. By default the ends of the hazard's intervals.
        by : str, optional
            A predictor. Each of its values is given to all the rows, whose curves are averaged.
        reference : optional
            One of those values, whose curve is subtracted from the others.
        prob : float
            The probability of the intervals.
        new_groups : {"error", "average"}
            With ``"average"``, an unseen group has a frailty of its own.
        draws : int
            The number of posterior draws.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, for each curve and time.
        """
        require_probability("prob", prob)
        times = self._cohort.cuts.edges[1:] if times is None else self._read_times(times)

        def read(grid: np.ndarray, curves: np.ndarray) -> np.ndarray:
            return curves[..., np.searchsorted(grid, times)]

        index, drawn = self._report(read, times, new, by, reference, new_groups, draws)
        if new is None and by is None:
            return effects.tabulate(
                summarise(drawn, prob)[:, 0], pd.Index(times, name=self._cohort.time)
            )
        rows = index.repeat(len(times))
        levels = [*map(rows.get_level_values, range(rows.nlevels)), np.tile(times, len(index))]
        both = pd.MultiIndex.from_arrays(levels, names=[*index.names, self._cohort.time])
        return effects.tabulate(summarise(drawn, prob).reshape(4, -1), both)

    def restricted_mean(
        self,
        horizon: float,
        new: pd.DataFrame | None = None,
        *,
        by: str | None = None,
        reference: Any = None,
        prob: float = DEFAULT_PROB,
        new_groups: str = "error",
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """Give the mean time survived before a horizon: the area under a `survival` curve.

        Parameters
        ----------
        horizon : float
            Within the follow-up.
        new, by, reference, prob, new_groups, draws
            As in `survival`.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, for each curve.
        """
        require_probability("prob", prob)
        if len(times := self._read_times(horizon)) != 1:
            raise InputError("horizon must be one time.")

        def read(grid: np.ndarray, curves: np.ndarray) -> np.ndarray:
            falls = -np.diff(np.log(curves.clip(1e-300)))
            areas = curves[..., :-1] * special.exprel(-falls) * np.diff(grid.clip(max=times[0]))
            return min(grid[0], times[0]) + areas.sum(axis=2)

        # An average of exponential curves is not exponential, so it needs a finer grid.
        fine = np.r_[times, np.linspace(0, times[0], _PLOTTED_TIMES // 2)]
        index, drawn = self._report(read, fine, new, by, reference, new_groups, draws)
        return effects.tabulate(summarise(drawn, prob), index)

    def median(
        self,
        new: pd.DataFrame | None = None,
        *,
        by: str | None = None,
        prob: float = DEFAULT_PROB,
        new_groups: str = "error",
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """Give the time at which a `survival` curve falls to a half.

        Parameters
        ----------
        new, by, prob, new_groups, draws
            As in `survival`.

        Returns
        -------
        pandas.DataFrame
            Its posterior ``median``, ``lower`` and ``upper``, each infinite if it lies beyond
            the follow-up.
        """
        require_probability("prob", prob)

        def read(grid: np.ndarray, curves: np.ndarray) -> np.ndarray:
            hazards = -np.log(curves.clip(1e-300))
            before = ((np.log(2) - hazards[..., :-1]) / np.diff(hazards).clip(1e-300)).clip(0, 1)
            return np.where(hazards[..., -1] < np.log(2), np.inf, grid[0] + before @ np.diff(grid))

        index, drawn = self._report(read, np.zeros(0), new, by, None, new_groups, draws)
        ends = np.quantile(drawn, [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=1, method="nearest")
        return pd.DataFrame(ends.T, index, ["median", "lower", "upper"])

    def plot(self, by: str | None = None, *, prob: float = DEFAULT_PROB, ax: Any = None) -> Any:
        """Draw the fitted survival curve over the Kaplan-Meier estimate.

        Parameters
        ----------
        by : str, optional
            The predictor whose values each get a pair of curves; by default the model's first
            factor of few levels. Each fitted curve averages that group's own subjects at entry.
        prob : float
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        from iprior_pymc.plots.survival import Curve, plot

        require_probability("prob", prob)
        cohort, own, edges = self._cohort, self._cohort.follow_up, self._cohort.cuts.edges
        columns = grids.Columns.of(self._poisson.model.design)
        few = [
            n for n in columns.labels if n not in columns.random and cohort.data[n].nunique() <= 6
        ]
        by, grid = (
            by or next(iter(few), None),
            np.union1d(edges, np.linspace(edges[0], edges[-1], _PLOTTED_TIMES)),
        )
        curves = []
        for name, subjects in (
            self._groups(cohort.subjects, by) if by else grids.groups(cohort.subjects, None)
        ):
            rows = np.isin(own.subjects, subjects)
            drawn = self._curves(
                cohort.subjects.iloc[subjects], grid, True, "error", _PLOTTED_DRAWS
            )
            steps = kaplan_meier(own.starts[rows], own.stops[rows], own.events[rows])
            curves.append(Curve(name, summarise(drawn, prob)[:, 0], *steps, own.stops[rows].max()))
        return plot(grid, curves, cohort.time, by, interval_name(prob), cohort.text, ax)
