"""Finding the rank of approximate features: raise it until the fit stops changing."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.nystrom import MAX_RANK, NystromSet
from iprior_pymc.design.terms import Design
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.design.variables import Labels, Smooth

FIRST_RANK = 100
SETTLED_SCORE = 1.0
SETTLED_SDS = 0.15
_TRUNCATION_SDS = 0.08  # the most that doubling the ranks may move f at any row
_SLACK = 1.2  # a rank that is short of the wanted one by less than this factor is left to the check
_SIGNIFICANT = 5.0  # standard errors
_WINDOW_EXCESS = 2.5  # a fit pays for finer detail only if that multiplies the windows' variance so
_MAX_ROUNDS = 10
_MAX_ANCHORS = 3
_MAX_NEIGHBOUR_DIMENSIONS = 3


class Trial(NamedTuple):
    """A fit on trial features.

    Attributes
    ----------
    score : float
        Its log evidence.
    shape : ndarray
    means, sds : ndarray, optional
        The posterior of f at some fixed rows. If given, change is judged by these.
    unresolved : bool
        Whether the residuals still hold structure that more landmarks could fit.
    ranks : mapping of int to int, optional
        The ranks that the fit calls for, if the features were `Truncated`.
    """

    score: float
    shape: np.ndarray
    means: np.ndarray | None = None
    sds: np.ndarray | None = None
    unresolved: bool = False
    ranks: Mapping[int, int] | None = None

    def matches(self, other: "Trial") -> bool:
        """Say whether the fit has stopped changing."""
        if self.means is None or other.means is None:
            return abs(self.score - other.score) < SETTLED_SCORE
        return bool(np.mean(((self.means - other.means) / self.sds) ** 2) < SETTLED_SDS**2)

    def is_within(self, other: "Trial") -> bool:
        """Say whether another's means are close at every row."""
        assert self.means is not None and other.means is not None
        return bool(np.abs((self.means - other.means) / self.sds).max() < _TRUNCATION_SDS)


def grow(
    design: Design,
    rank: int | None,
    fit: Callable[[NystromSet], Trial | tuple[float, np.ndarray]],
    can_afford: Callable[[NystromSet], bool],
) -> NystromSet:
    """Double the rank and move the anchor to the estimated shape, until the fit stops changing.

    Parameters
    ----------
    design : Design
    rank : int or None
        A rank to keep to, so that only the anchor moves.
    fit : callable
        Fits the model on a set of features. Its last call is on the set that is returned.
    can_afford : callable
        Says whether a set is small enough to try.
    """
    if rank and not design.shaped:
        return NystromSet(design, rank)
    first = rank or _first_rank(design, can_afford)
    features = NystromSet(design, first, _first_anchor(design, first))
    trial = Trial(*fit(features))
    for _ in range(_MAX_ANCHORS if rank else _MAX_ROUNDS):
        larger = NystromSet(design, rank or 2 * features.rank, trial.shape)
        if not features.approximate or not (
            rank or (larger.rank <= MAX_RANK and can_afford(larger))
        ):
            break
        anchor = _first_anchor(design, larger.rank)
        if trial.unresolved and not rank:
            larger.anchor = np.where(
                [design.smooth(k).option == "hurst" for k in design.shaped], trial.shape, anchor
            )
        anchored = np.array_equal(larger.anchor, trial.shape)
        features, previous, trial = larger, trial, Trial(*fit(larger))
        if anchored and trial.matches(previous) and (rank or not trial.unresolved):
            return features
    # A rank that the user chose may be too low to settle, as each anchor has its own landmarks.
    features.settled = bool(rank) or not features.approximate
    return features


def grow_truncated(
    features: Truncated,
    fit: Callable[[FeatureSet], Trial | tuple[float, np.ndarray]],
    can_afford: Callable[[FeatureSet], bool],
    check: Callable[[FeatureSet], Trial] | None = None,
) -> Truncated:
    """Raise each rank to what the fit calls for, until doubling them all changes nothing.

    The arguments are those of `grow`. With a way to `check` the last fit's parameters on other
    features, the doubled ranks need no fit of their own, and the smaller set is kept.
    """
    trial = Trial(*fit(features))
    for _ in range(_MAX_ROUNDS):
        if not features.approximate:
            return features
        ranks, wanted = features.ranks, trial.ranks or features.ranks
        # A fit on too few features misjudges its scales, so no rank leaps.
        raised = {k: int(np.clip(wanted[k], rank, 4 * rank)) for k, rank in ranks.items()}
        is_short = any(raised[k] > _SLACK * ranks[k] for k in ranks)
        larger = features.with_ranks(raised) if is_short else features.doubled()
        if not can_afford(larger):
            break
        if check and not is_short and trial.is_within(check(larger)):
            return features
        if check and not is_short:  # the ranks were near what the scales ask, so half as many again
            larger = features.with_ranks({k: 3 * rank // 2 for k, rank in ranks.items()})
        features, previous = features.with_ranks(larger.ranks), trial
        trial = Trial(*fit(features))
        if not (check or is_short or trial.unresolved) and trial.matches(previous):
            return features
    features.settled = not features.approximate
    return features


def rank_of_detail(order: np.ndarray, residuals: np.ndarray, rank: int) -> int:
    """Give the rank that would fit any pattern in the residuals that is too fine for this `rank`.

    Taken in the `order` of an input, they are summed in windows of each length in turn.
    """
    residuals = residuals[order]
    windows = max(rank // 2, 2)
    while (length := len(residuals) // windows) > _WINDOW_EXCESS:
        rows = residuals[: windows * length].reshape(windows, length)
        squares = np.vecdot(rows, rows)
        excess = (rows.sum(axis=1) ** 2 - squares).sum()
        error = np.sqrt(2 * squares @ squares)
        if excess > max(_SIGNIFICANT * error, (_WINDOW_EXCESS - 1) * squares.sum()):
            return max(2 * windows, 2 * rank)
        windows *= 2
    return 0


def misses_detail(
    design: Design,
    cells: np.ndarray,
    sample: np.ndarray,
    residuals: Callable[[np.ndarray], np.ndarray],
) -> bool:
    """Say whether the residuals of neighbouring points are correlated.

    Two ranks agree if both are too low to see a fast oscillation, and only this gives it away.

    Parameters
    ----------
    design : Design
    cells : ndarray
        The cell of each point.
    sample : ndarray
        The points to check.
    residuals : callable
        From points to their residuals, one row each.
    """
    from scipy.spatial import KDTree

    for variable, inputs in zip(design.variables, design.inputs, strict=True):
        continuous = isinstance(variable, Smooth) and 2 * len(variable.values) > design.cells
        if continuous and inputs.shape[1] <= _MAX_NEIGHBOUR_DIMENSIONS:
            points = inputs[cells]
            two = KDTree(points, balanced_tree=False).query(points[sample], k=2)[1]
            nearest = np.where(two[:, 0] == sample, two[:, 1], two[:, 0])
            products = np.vecdot(residuals(sample), residuals(nearest))
            if products.sum() > _SIGNIFICANT * np.linalg.norm(products):
                return True
    return False


def _first_rank(design: Design, can_afford: Callable[[NystromSet], bool]) -> int:
    """Start lower where each group has its own copy of the landmarks, and leave room to double."""
    crossed = (design.variables[k] for term in design.terms if len(term) > 1 for k in term)
    rank = FIRST_RANK // 5 if any(isinstance(each, Labels) for each in crossed) else FIRST_RANK
    return next(
        (r for r in (rank, rank // 2, rank // 4) if can_afford(NystromSet(design, 2 * r))), rank
    )


def _first_anchor(design: Design, rank: int) -> np.ndarray:
    """Take the shortest lengthscale that the rank resolves: it can stand in for longer ones."""
    anchor = design.reference_shape.copy()
    for at, variable in enumerate(map(design.smooth, design.shaped)):
        if variable.option == "lengthscale":
            anchor[at] += min(np.log(5) - np.log(rank) / variable.values.shape[1], 0)
    return anchor
