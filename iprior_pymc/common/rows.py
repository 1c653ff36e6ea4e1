"""Finding distinct rows and sorted values, and walking through many rows in bounded memory."""

from collections.abc import Iterable, Iterator

import numpy as np

CHUNK_VALUES = 2_000_000
_FEW_SEARCHES = 2000


def distinct(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of some columns in sorted order, which row order cannot change.

    Returns
    -------
    examples : ndarray
        The position of one example of each distinct row.
    codes : ndarray
        Each row's number.
    """
    codes, count = None, 0
    for column in columns:
        ranks, levels = _rank(column)
        codes, count = (ranks, levels) if codes is None else _rank(codes * levels + ranks)
        if count == len(codes):
            break
    assert codes is not None
    examples = np.empty(count, dtype=np.intp)
    examples[codes] = np.arange(len(codes))
    return examples, codes


def _rank(column: np.ndarray) -> tuple[np.ndarray, int]:
    if column.dtype.kind == "i" and column.min() >= 0 and column.max() <= 4 * len(column):
        ranks = np.cumsum(np.bincount(column) > 0)  # small codes need no sort
        return ranks[column] - 1, int(ranks[-1])
    levels, ranks = np.unique(column, return_inverse=True)
    return ranks, len(levels)


def count_below(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Give ``np.searchsorted(values, x)``, several times sooner for many x in no order.

    The range is cut into even buckets. Only an x whose bucket holds several values is searched for.
    """
    if not 2 <= len(values) <= len(x) / 2 or len(x) < _FEW_SEARCHES:
        return np.searchsorted(values, x)
    count, low, high = min(16 * len(values), len(x)), values[0], values[-1]
    own, wanted = (
        ((each.clip(low, high) - low) * (count / (high - low))).astype(np.intp)
        for each in (values, x)
    )
    sizes = np.bincount(own, minlength=count + 1)
    found = np.where(sizes > 1, -2, (np.cumsum(sizes) - sizes).clip(max=len(values) - 1))[wanted]
    found += values.take(found) < x
    crowded = np.flatnonzero(found < 0)
    found[crowded] = np.searchsorted(values, x[crowded])
    return found


def chunks(rows: int, width: int, least: int = 1) -> Iterator[slice]:
    """Split rows so that a chunk of this `width` stays small, but has at `least` so many rows."""
    step = max(CHUNK_VALUES // max(width, 1), least)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def is_constant_within(values: np.ndarray, codes: np.ndarray) -> bool:
    """Say whether the rows that share a code share their `values`."""
    example = np.zeros(codes.max() + 1, dtype=np.intp)
    example[codes] = np.arange(len(codes))
    return bool((values == values[example[codes]]).all())
