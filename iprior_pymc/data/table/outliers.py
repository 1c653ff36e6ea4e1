"""Far values, such as a code of 9999 or a row of totals, and summaries that resist them.

A value is far when a wide gap parts it from the rest of its column. The gap is judged against the
column's own tail, so a skewed column has none, and neither its unit nor its origin matters.
"""

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import advise
from iprior_pymc.data.table.frames import listing

# A far value is over this many times as far from the median as any ordinary one. A nearer one
# hardly doubles the sd of a few hundred rows, and a tenfold series of doses reaches 11.
LEAST_RATIO = 12.0
# Under a power-law tail the log of that ratio is exponential, with the tail's index as its mean.
# This many means are passed by chance in about 1% of such columns of 30 rows, and fewer of more.
TAIL_MEANS = 8.0
SURE_RATIO = 1000.0  # far under any tail that real measurements have
TAIL_VALUES = 20  # the most values from which the tail's index is estimated
MOST_SHARE = 0.1  # any more rows are a group of their own
LEAST_ROWS = 8  # away from the median; any fewer show too little of what is ordinary
# Beside its commonest value, a column needs this many ordinary rows for each far one. Otherwise
# it is mostly zeros, and the few amounts are all that it measures.
LEAST_VARIED = 3
_GLANCED_ROWS = 5000  # enough to place a quantile within a percent of the rows


def far_values(values: np.ndarray) -> np.ndarray:
    """Mark the far values of a vector, or of each column of a matrix.

    Parameters
    ----------
    values : ndarray of shape (rows,) or (rows, columns)
        Finite numbers.

    Returns
    -------
    ndarray of bool
        With the shape of `values`.
    """
    rows = len(values)
    if rows < LEAST_ROWS:
        return np.zeros(values.shape, dtype=bool)
    columns = np.ascontiguousarray(values.reshape(rows, -1).T, dtype=float)
    if len(columns) == 1 and rows > 2 * _GLANCED_ROWS and _is_spread_out(columns[0]):
        return np.zeros(values.shape, dtype=bool)
    distances = np.abs(columns - np.median(columns, axis=1, keepdims=True))
    most = max(1, int(MOST_SHARE * rows))
    inner = np.partition(distances, -most - 1, axis=1)[:, -most - 1]
    far = np.zeros(columns.shape, dtype=bool)
    for at in np.flatnonzero(distances.max(axis=1) / LEAST_RATIO > inner):
        far[at] = distances[at] > _reach(distances[at], most)
    return far.T.reshape(values.shape)


def _is_spread_out(values: np.ndarray) -> bool:
    """Prove, with no sorting, that too many rows lie too far apart for any value to be far."""
    glance = values[:: len(values) // _GLANCED_ROWS]
    low, high = np.quantile(glance, [1.25 * MOST_SHARE, 1 - 1.25 * MOST_SHARE])
    fewer = min(np.count_nonzero(values <= low), np.count_nonzero(values >= high))
    return bool(fewer > MOST_SHARE * len(values) and high - low > 2 * np.ptp(values) / LEAST_RATIO)


def _reach(distances: np.ndarray, most: int) -> float:
    """Give the largest ordinary distance from the median, with at `most` so many beyond it."""
    ordered = np.sort(distances[distances > 0])[::-1]
    if len(ordered) < LEAST_ROWS:
        return np.inf
    most = min(most, len(ordered) // (LEAST_VARIED + 1))
    logs = np.log(ordered)
    gaps = logs[:most] - logs[1 : most + 1]
    for last in np.flatnonzero(gaps > np.log(LEAST_RATIO))[::-1]:
        rest = logs[last + 1 :]
        count = int(np.clip(len(rest) // 4, 1, TAIL_VALUES))
        index = np.mean(rest[:count] - rest[count])  # Hill's estimator
        if gaps[last] > min(TAIL_MEANS * index, np.log(SURE_RATIO)):
            return float(ordered[last + 1])
    return np.inf


def resistant_moments(
    values: np.ndarray, weights: np.ndarray | None = None, ddof: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean and sd of a vector, or of each column, without its `far_values`.

    Where nothing is far, these are the ordinary mean and sd.

    Parameters
    ----------
    values : ndarray of shape (rows,) or (rows, columns)
    weights : ndarray of shape (rows,), optional
    ddof : int
        What to take from the total weight in the variance's divisor.

    Returns
    -------
    centre, spread : ndarray of shape () or (columns,)
    """
    far = far_values(values)
    if weights is None and not far.any():
        return values.mean(axis=0), values.std(axis=0, ddof=ddof)
    kept = ~far * 1.0 if weights is None else (~far.T * weights).T
    total = kept.sum(axis=0)
    centre = (kept * values).sum(axis=0) / total
    squares = kept * np.where(far, 0.0, values - centre) ** 2
    return centre, np.sqrt(squares.sum(axis=0) / (total - ddof))


def warn_of_far_values(column: pd.Series, far: np.ndarray) -> None:
    """Name the column, rows and values that `far_values` marked, if it marked any.

    Parameters
    ----------
    column : pandas.Series
        As the user gave it, with its name and index.
    far : ndarray of bool
    """
    if not far.any():
        return
    rest = column[~far]
    low, high = (f"{v:.6g}" if isinstance(v, float) else str(v) for v in (rest.min(), rest.max()))
    advise(
        f"Column {column.name!r} holds {listing(column[far].tolist())} in row(s) "
        f"{listing(column.index[far])}, far from its other values, which run from {low} to "
        f"{high}. If that is a slip, a code for a missing value or a total, correct it or drop "
        "the row."
    )
