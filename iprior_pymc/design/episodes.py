"""Cutting follow-up into intervals, within each of which a hazard is constant."""

from typing import NamedTuple

import numpy as np

FEWEST_INTERVALS, MOST_INTERVALS = 8, 20


class Episodes(NamedTuple):
    """The pieces of some rows' follow-up: each one's row, interval, beginning and length."""

    rows: np.ndarray
    intervals: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    is_last: np.ndarray


class Cuts:
    """Intervals between quantiles of the events' times, so that no unit of time matters.

    Those near the ends hold fewer events, since a hazard changes most from one to the next there.

    Attributes
    ----------
    edges : ndarray
        From the first entry to the last exit.
    centres : ndarray
        The time at which each interval's hazard is taken: the middle of its time at risk.
    """

    def __init__(
        self, starts: np.ndarray, stops: np.ndarray, events: np.ndarray, count: int | None
    ) -> None:
        times = stops[events]
        count = count or int(np.clip(1.5 * len(times) ** 0.5, FEWEST_INTERVALS, MOST_INTERVALS))
        shares = np.sin(np.pi / 2 * np.arange(1, count) / count) ** 2
        inner = np.quantile(times, shares, method="inverted_cdf")
        self.edges = np.unique([starts.min(), *inner, stops.max()])
        pieces, size = self.split(starts, stops), len(self.edges) - 1
        middles = pieces.lengths * (pieces.starts + pieces.lengths / 2)
        totals, lengths = (
            np.bincount(pieces.intervals, x, size) for x in (middles, pieces.lengths)
        )
        self.centres = totals / lengths

    def interval_of(self, times: np.ndarray) -> np.ndarray:
        """Find the interval ``(edge, next edge]`` of each time. The outermost go on for ever."""
        return np.searchsorted(self.edges[1:-1], times)

    def split(self, starts: np.ndarray, stops: np.ndarray) -> Episodes:
        """Cut each ``(start, stop]`` at the edges."""
        inner = self.edges[1:-1]
        first, last = np.searchsorted(inner, starts, side="right"), self.interval_of(stops)
        counts = last - first + 1
        rows = np.repeat(np.arange(len(stops)), counts)
        intervals = np.arange(len(rows)) - (np.cumsum(counts) - counts - first)[rows]
        begins = np.maximum(starts[rows], np.r_[-np.inf, inner][intervals])
        ends = np.minimum(stops[rows], np.r_[inner, np.inf][intervals])
        return Episodes(rows, intervals, begins, ends - begins, intervals == last[rows])


def kaplan_meier(
    starts: np.ndarray, stops: np.ndarray, events: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the times of the events, and the product-limit estimate of surviving past each."""
    times, counts = np.unique(stops[events], return_counts=True)
    at_risk = np.searchsorted(np.sort(starts), times) - np.searchsorted(np.sort(stops), times)
    return times, np.cumprod(1 - counts / at_risk)
