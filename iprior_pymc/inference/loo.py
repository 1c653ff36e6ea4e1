"""Leave-one-out scores in ArviZ's form, from densities that are never all held at once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import log_softmax, logsumexp

from iprior_pymc.common.progress import progress
from iprior_pymc.common.rows import CHUNK_VALUES, chunks

MAX_VALUES = 20_000_000
_ENOUGH_VALUES = 800_000
_ENOUGH_OPERATIONS = 2.5e9  # as many as 200 draws take with 230 rows
_FEWEST_DRAWS = 200
_ALWAYS_SMOOTHED, _MANY_DRAWS = 500, 1000
_EVEN_RATIO = 3.0
_TIES = 5
_ENOUGH_EFFECTIVE = 100  # draws, for a score whose Monte Carlo error is about 0.1
_SHORTEST_TAIL = 25  # draws; with fewer, ArviZ fits no tail


def stride(draws: int, rows: int, operations: float = 0.0) -> int:
    """Give the step between the draws to use, which are scored together or singly.

    Singly, each takes so many `operations`. Many rows each weigh little, and need few draws.
    """
    wanted = _ENOUGH_VALUES // rows
    if operations:  # however few, beside the cost of a call
        wanted = min(wanted, int(_ENOUGH_OPERATIONS / operations), _MANY_DRAWS)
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
            scores[part], pareto_k[part] = reweighted(densities)
            within += (logsumexp(densities, axis=1) - np.log(draws)).sum()
            advance(len(densities))
    return result(scores, within, rows, pareto_k, draws)


def reweighted(
    densities: np.ndarray, log_weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's score and Pareto k, by importance sampling.

    ArviZ smooths row by row, which is slow. So beyond the most uneven rows, those whose weights
    are nearly even keep them. With few draws they all do: a tail fitted to a handful of nearly
    equal weights has a shape that is noise, and would raise false alarms.

    Parameters
    ----------
    densities : ndarray of shape (rows, draws)
        Each row's log-density given the other rows, at each draw.
    log_weights : ndarray of shape (draws,), optional
        What weights the draws to the posterior, up to a constant, if they are not from it.

    Returns
    -------
    scores, pareto_k : ndarray of shape (rows,)
        Pareto k is NaN where no tail was fitted.
    """
    draws = densities.shape[1]
    prior = log_softmax(np.zeros(draws) if log_weights is None else log_weights)
    log_ratios = prior - densities
    highest = log_ratios.max(axis=1)
    weights = np.exp(log_ratios - highest[:, None])  # the largest in each row is 1
    average = weights.mean(axis=1)
    scores, pareto_k = -highest - np.log(draws * average), np.full(len(weights), np.nan)
    if draws < _SHORTEST_TAIL:
        return scores, pareto_k
    uneven = average < 1 / _EVEN_RATIO
    uneven[np.argsort(average)[: _ALWAYS_SMOOTHED * (draws >= _MANY_DRAWS)]] = True
    # A largest weight that many draws share is the end of a bounded tail, with nothing to fit.
    uneven &= np.count_nonzero(weights > 1 - 1e-9, axis=1) < _TIES
    if uneven.any():
        from arviz_stats.base import array_stats

        with np.errstate(all="ignore"):
            smoothed, found = array_stats.psislw(-log_ratios[uneven])
        fitted = np.isfinite(found) & np.isfinite(smoothed).all(axis=1)
        rescored = logsumexp(densities[uneven] + smoothed, axis=1)
        scores[uneven] = np.where(fitted, rescored, scores[uneven])
        # ArviZ's k is infinite where its fit fails. That is an alarm only if few draws count.
        effective = weights[uneven].sum(axis=1) ** 2 / (weights[uneven] ** 2).sum(axis=1)
        unfitted = np.where(effective < min(_ENOUGH_EFFECTIVE, draws / 2), np.inf, np.nan)
        pareto_k[uneven] = np.where(fitted, found, unfitted)
    return scores, pareto_k


def result(
    scores: np.ndarray,
    within: float,
    rows: np.ndarray,
    pareto_k: np.ndarray | None = None,
    draws: int = 1,
) -> Any:
    """Present the scores of these labelled `rows`; `within` is their in-sample total.

    Without importance sampling there is no `pareto_k`, and it is reported as NaN.
    """
    from iprior_pymc.inference.elpd import LeaveOneOut

    pareto_k = np.full(len(scores), np.nan) if pareto_k is None else pareto_k
    good_k = min(1 - 1 / np.log10(draws), 0.7) if draws > 1 else 0.7
    return LeaveOneOut(
        elpd=float(scores.sum()),
        se=float(np.sqrt(len(scores) * scores.var())),
        p=float(within - scores.sum()),
        n_samples=draws,
        n_data_points=len(scores),
        scale="log",
        warning=bool((pareto_k > good_k).any()) or 1 < draws < _SHORTEST_TAIL,
        good_k=good_k,
        elpd_i=xr.DataArray(scores, {"row": rows}),
        pareto_k=xr.DataArray(pareto_k, {"row": rows}),
    )
