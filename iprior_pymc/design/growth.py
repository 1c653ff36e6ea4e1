"""Finding the ranks of approximate features: raise them until the fit stops changing.

Each round fits the model, and raises each rank to what the fitted scales and the residuals call
for. Once they call for no more, the check is that half as many again would hardly move the fit.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iprior_pymc.common.progress import warn_if_slow
from iprior_pymc.design.approximation import Approximation, Ranks
from iprior_pymc.design.detail import ranks_of_detail
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.truncation import dimensions

# The most that the finer ranks may move f, in posterior sds, for each dimension of the widest
# term. Past a few, eigenvalues fall too slowly for any practical rank to do better.
SETTLED_SDS, _MOST_DIMENSIONS = 0.07, 6
_SHARE = 0.99  # of the rows; a lone one in a corner of a product can need nearly every eigenvector
_SLACK = 1.2  # a rank that is short of the wanted one by less than this factor is left to the check
_MAX_ROUNDS = 24
_MAX_ANCHORS = 3
_QUICKER = "nystrom=500 gives a coarser fit sooner."
_COMPARED = 2000  # points at which fits are compared
RESIDUALS = 50_000  # which show a pattern that holds a thousandth of the variance


class Trial(NamedTuple):
    """A fit on trial features.

    Attributes
    ----------
    sizes : ndarray
        Each block's coefficient in ``A = psi * H``, for a total weight of 1, without its sign.
    shape : ndarray
    means : ndarray
        Those of f at a `sample` of points.
    sds : callable
        Gives its sds there, which only a check needs.
    check : callable
        Gives `means` on other features, at the same parameters.
    cells, residuals : ndarray
        The cells of some points, and their residuals with a column for each function.
    higher : callable
        Gives the fit at any higher mode that these features show, which only the last is asked.
    """

    sizes: np.ndarray
    shape: np.ndarray
    means: np.ndarray
    sds: Callable[[], np.ndarray]
    check: Callable[[FeatureSet], np.ndarray]
    cells: np.ndarray
    residuals: np.ndarray
    higher: Callable[[], "Trial | None"] = lambda: None


type Fit = Callable[[FeatureSet, bool], Trial]  # whether to search afresh, or follow the last mode


def sample(points: int, most: int = _COMPARED) -> np.ndarray:
    """Choose the same `most` of some points for every trial."""
    if points <= most:
        return np.arange(points)
    return np.random.default_rng(0).choice(points, most, replace=False)


def anchor_at_estimate(features: Approximation, fit: Fit) -> Approximation:
    """Keep the ranks, and move the anchor to the estimated shape."""
    if not features.design.shaped:
        return features
    features = features.with_ranks(features.ranks, features.shortest_anchor())
    trial = fit(features, True)
    for _ in range(_MAX_ANCHORS):
        if (moved := _toward(features, trial.shape)) is features or not features.approximate:
            break
        features, trial = moved, fit(moved, True)
    return features


def grow(
    features: Approximation,
    fit: Fit,
    can_afford: Callable[[FeatureSet], bool],
    most: float = np.inf,
) -> FeatureSet:
    """Raise the ranks, and move the anchor to the estimated shape, until the fit stops changing.

    Parameters
    ----------
    features : Approximation
        The first to try.
    fit : callable
        Fits the model on a set of features. Its last call is on the set that is returned.
    can_afford : callable
        Says whether a set is small enough to try.
    most : float
        The total of the ranks past which exact features are returned instead.
    """
    design, anchors, tried = features.design, 0, features.ranks
    widest = max(dimensions(design, key) for key in features.ranks) or _MOST_DIMENSIONS
    tolerance = SETTLED_SDS * min(widest, _MOST_DIMENSIONS)
    trial, before, seconds, has_warned = fit(features, True), None, 0.0, False
    unprobed: tuple[Ranks, np.ndarray] | None = None  # from before any rise for detail

    def is_close(means: np.ndarray | None, sds: float = tolerance) -> bool:
        if means is None:
            return False
        return bool(np.quantile(np.abs((trial.means - means) / trial.sds()), _SHARE) < sds)

    for rounds in range(_MAX_ROUNDS):
        if not features.approximate:
            return features
        ranks, moved, is_first = features.ranks, _toward(features, trial.shape), not anchors
        # A long lengthscale lowers the ranks, but what it passed over need not be offered again.
        tried = {key: max(rank, tried.get(key, 0)) for key, rank in ranks.items()}
        detail: Ranks = dict.fromkeys(tried, 0)
        if rounds or moved is features:  # precise data show the anchor's own error
            detail = ranks_of_detail(design, tried, trial.cells, trial.residuals)
        is_last = not (any(detail.values()) or can_afford(features.finer()))
        if is_last and is_close(before):  # the scales may ask for more than would change the fit
            return features
        if any(detail.values()) or anchors == _MAX_ANCHORS:
            moved = features
        if moved is not features:  # a move that the ranks cut short does not count
            anchors += is_first or np.array_equal(moved.anchor, trial.shape)
        floors: Ranks = ranks
        if any(detail.values()):
            unprobed = unprobed or (ranks, trial.means)
        elif unprobed:  # the ranks fall again if the fit had no use for the detail
            floors, unprobed = unprobed[0] if is_close(unprobed[1], 1.0) else ranks, None
        larger = _resized(moved, trial, detail, floors, ranks)
        is_blind = any(detail[key] and larger.ranks[key] > rank for key, rank in ranks.items())
        if not _differs(larger, features):
            finer = features.finer()
            if finer.ranks == ranks or is_close(
                trial.check(finer) if can_afford(finer) else before
            ):
                if (higher := trial.higher()) is None:
                    return features
                trial, before = higher, None
                continue
            larger = features.with_ranks(features.finer_ranks, features.anchor)
        if _is_wider(larger, features) and not any(detail.values()):  # which needs new nodes anyway
            larger = _toward(larger, trial.shape)
        if sum(larger.ranks.values()) > most:
            fit(exact := FeatureSet(design), is_blind)
            return exact
        while not can_afford(larger) and _is_wider(larger, features):
            halfway = {key: (rank + larger.ranks[key]) // 2 for key, rank in ranks.items()}
            larger = features.with_ranks(halfway, larger.anchor)
        if not can_afford(larger) or (larger.ranks == ranks and not _differs(larger, features)):
            break
        before = trial.means if _is_wider(larger, features) else None
        # A fit's cost grows about as the square of its size.
        growth = sum(larger.ranks.values()) / sum(ranks.values())
        has_warned = has_warned or warn_if_slow(seconds * growth**2, "Growing the fit", _QUICKER)
        start = time.monotonic()
        # The first anchor is short, and so draws sparse rows too poorly to show every mode.
        is_anchored_anew = is_first and moved is not features
        features, trial = larger, fit(larger, is_blind or is_anchored_anew)
        seconds = time.monotonic() - start
    features.settled = is_close(before)
    return features


def _resized(
    features: Approximation, trial: Trial, detail: Ranks, floors: Ranks, last: Ranks
) -> Approximation:
    """Give the set that a trial's scales and any `detail` call for, after the `last` ranks."""
    anchor, wanted = features.anchor, features.ranks_for(trial.sizes, trial.shape)
    # A fit on too few features misjudges its scales, so no rank leaps.
    ranks = {k: min(max(wanted[k], detail[k], floors[k]), 4 * rank) for k, rank in last.items()}
    if any(detail.values()):  # the estimate of a lengthscale has not seen that detail
        shortest = features.with_ranks(ranks, trial.shape).shortest_anchor()
        anchor = np.where(shortest < features.design.reference_shape, shortest, anchor)
    return features.with_ranks(ranks, anchor)


def _toward(features: Approximation, shape: np.ndarray) -> Approximation:
    """Move the anchor toward a shape, if it can go far enough for the features to change."""
    anchor = features.anchor_for(shape)
    for k, old, new in zip(features.design.shaped, features.anchor, anchor, strict=True):
        kind = features.design.smooth(k).kernel.shape
        change = kind.position(new, 0)[0] - kind.position(old, 0)[0]
        if features.rank_of(k) and abs(change) > kind.spacing:
            return features.with_ranks(features.ranks, anchor)
    return features


def _is_wider(larger: Approximation, features: Approximation) -> bool:
    return any(larger.ranks[key] > _SLACK * rank for key, rank in features.ranks.items())


def _differs(larger: Approximation, features: Approximation) -> bool:
    is_resized = _is_wider(larger, features) or _is_wider(features, larger)
    return is_resized or not np.array_equal(larger.anchor, features.anchor)
