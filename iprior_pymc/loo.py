"""Leave-one-out scores in ArviZ's form, from densities that are never all held at once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from iprior_pymc.progress import progress
from iprior_pymc.rows import CHUNK_VALUES, chunks

MAX_VALUES = 20_000_000
_ENOUGH_VALUES = 2_000_000
_USUAL_SECONDS = 2.0
_FEWEST_DRAWS = 200
_ALWAYS_SMOOTHED = 500
_EVEN_RATIO = 3.0
_TIES = 5
_SHORTEST_TAIL = 25  # draws; with fewer, ArviZ fits no tail


def stride(draws: int, rows: int, seconds: float = 0.0) -> int:
    """Give the step between the draws to use, which take these `seconds` each.

    Many rows each weigh little, and need few draws.
    """
    wanted = min(_ENOUGH_VALUES // rows, int(_USUAL_SECONDS / max(seconds, 1e-9)))
    return max(draws // max(wanted, _FEWEST_DRAWS), 1)


def row_chunks(rows: int, draws: int) -> Iterator[slice]:
    """Split rows into large chunks, since each chunk may repeat every draw's factorisation."""
    return chunks(rows, CHUNK_VALUES, least=MAX_VALUES // draws)


def by_importance(pointwise: Callable[[slice], np.ndarray], draws: int, rows: np.ndarray) -> Any:
    """Reweight posterior draws by PSIS. `pointwise` gives log-densities as (draws, some rows)."""
    scores, pareto_k = np.zeros((2, len(rows)))
    within = 0.0
    with progress("Leave-one-out", len(rows)) as advance:
        for part in row_chunks(len(rows), draws):
            densities = pointwise(part).T
            scores[part], pareto_k[part] = _reweighted(densities)
            within += (logsumexp(densities, axis=1) - np.log(draws)).sum()
            advance(len(densities))
    return result(scores, within, rows, pareto_k, draws)


def _reweighted(densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's score and Pareto k from its log-densities, as (rows, draws).

    ArviZ smooths row by row, which is slow. So beyond the most uneven rows, those whose weights
    are nearly even keep them, with a k of 0.
    """
    draws, lowest = densities.shape[1], densities.min(axis=1, keepdims=True)
    weights = np.exp(lowest - densities)  # the largest in each row is 1
    average = weights.mean(axis=1)
    scores, pareto_k = lowest[:, 0] - np.log(average), np.zeros(len(weights))
    if draws < _SHORTEST_TAIL:  # one draw needs no weights, and a few cannot be trusted
        return scores, pareto_k + (draws > 1)
    uneven = average < 1 / _EVEN_RATIO
    uneven[np.argsort(average)[:_ALWAYS_SMOOTHED]] = True
    # A largest weight that many draws share is the end of a bounded tail, with nothing to fit.
    uneven &= np.count_nonzero(weights > 1 - 1e-9, axis=1) < _TIES
    if uneven.any():
        from arviz_stats.base import array_stats

        with np.errstate(all="ignore"):
            log_weights, found = array_stats.psislw(densities[uneven])
        fitted = np.isfinite(found) & np.isfinite(log_weights).all(axis=1)
        smoothed = logsumexp(densities[uneven] + log_weights, axis=1)
        scores[uneven] = np.where(fitted, smoothed, scores[uneven])
        effective = weights[uneven].sum(axis=1) ** 2 / (weights[uneven] ** 2).sum(axis=1)
        pareto_k[uneven] = np.where(fitted, found, effective < 100)
    return scores, pareto_k


def result(
    scores: np.ndarray,
    within: float,
    rows: np.ndarray,
    pareto_k: np.ndarray | None = None,
    draws: int = 1,
) -> Any:
    """Present the scores of these labelled `rows`; `within` is their in-sample total."""
    from arviz_stats.utils import ELPDDataLOO

    pareto_k = np.zeros(len(scores)) if pareto_k is None else pareto_k
    good_k = min(1 - 1 / np.log10(draws), 0.7) if draws > 1 else 0.7
    return ELPDDataLOO(
        elpd=float(scores.sum()),
        se=float(np.sqrt(len(scores) * scores.var())),
        p=float(within - scores.sum()),
        n_samples=draws,
        n_data_points=len(scores),
        scale="log",
        warning=bool((pareto_k > good_k).any()),
        good_k=good_k,
        elpd_i=xr.DataArray(scores, {"row": rows}),
        pareto_k=xr.DataArray(pareto_k, {"row": rows}),
    )
