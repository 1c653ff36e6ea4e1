"""A cheap guide to a costly log-density of a few parameters, for NUTS to move on.

The guide is a sum of hyperbolas ``sqrt(1 + t ** 2)``, where each t is a linear function of the
position. It is fitted by least squares to the density's values and gradients, at points drawn from
a flattened copy of the last fit. NUTS then needs the density itself only once for each draw, to
weigh it, and not at every leapfrog step.
"""

from collections.abc import Generator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from iprior_pymc.common.progress import progress
from iprior_pymc.inference.density import Density

MAX_SIZE = 24  # parameters; the pairs among more would outnumber what the points can fit
_MOST_GUIDES = 5
_REACHES = (3, 4.5, 7, 10, 15)  # in sds, along each parameter from the mode
_ROUNDS, _POINTS_EACH = 24, 12  # the most rounds, and each round's points for each parameter
_TEMPERATURE = 1.6  # which spreads the points over all but a thousandth of the density's mass
# The sd of the guide's error at new points at which it is tried: in each quarter of the rounds.
_TRIED_AT = (0.15, 0.5, 0.65, 0.65, 0.65)
_KNOTS, _PAIR_KNOTS = np.linspace(0, 1, 9), np.array([0.1, 0.5, 0.9])  # as quantiles
_MOST_FURTHER, _FURTHER_WIDTH = 400, 0.7  # the latter in sds of the points
_TAIL = 2.0  # the width of the tails beyond the points, in their sds: too wide is the safer error
_RIDGE, _FURTHER_RIDGE, _PEAK = 1e-4, 1e-2, 2.0
_NOWHERE = -1e6  # below the mode, which stands for any lower log-density
_LOW, _REFITS = 1.5, 5  # the former as a multiple of the depth at which relevance is a half
_CLIMBS, _CLIMB_STEPS = 100, 30
_WALK_STEPS = 25  # for each parameter, by which random walks forget where they began


class Guide(NamedTuple):
    """``weights @ sqrt(1 + (slopes @ z - shifts) ** 2)``, less a penalty outside a box.

    The box is ``low < axes @ z < high``, and holds all the points that were fitted. The penalty is
    half the square distance from it, which gives the guide normal tails.
    """

    slopes: np.ndarray
    shifts: np.ndarray
    weights: np.ndarray
    axes: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def values(self, positions: np.ndarray) -> np.ndarray:
        """Evaluate along the last axis."""
        along = positions @ self.axes.T
        beyond = along - np.clip(along, self.low, self.high)
        bends = np.sqrt(1 + (positions @ self.slopes.T - self.shifts) ** 2)
        return bends @ self.weights - np.vecdot(beyond, beyond) / 2

    def gradients(self, positions: np.ndarray) -> np.ndarray:
        """Differentiate at each row."""
        along, inner = positions @ self.axes.T, positions @ self.slopes.T - self.shifts
        beyond = along - np.clip(along, self.low, self.high)
        return inner / np.sqrt(1 + inner**2) * self.weights @ self.slopes - beyond @ self.axes

    def native(self) -> tuple[Any, np.ndarray]:
        """Give the compiled log-density, and its data."""
        from iprior_pymc.inference.native import guide_logp, packed

        slopes = np.vstack([self.slopes, self.axes]).T
        return guide_logp, packed(slopes, self.shifts, self.weights, self.low, self.high)


def axes_with(blocks: np.ndarray) -> np.ndarray:
    """Give a `Density`'s axes, from the slopes of some blocks' log sizes.

    A likelihood is nearly a sum over the blocks, which may outnumber the scales.
    """
    return np.vstack([np.eye(blocks.shape[1]), blocks[np.abs(blocks).max(axis=1) > 1e-9]])


def guides(density: Density, rng: np.random.Generator) -> Generator[Guide, np.ndarray]:
    """Yield a guide to a `whitened` density, then better ones for positions that it misjudged.

    It stops when none comes close enough to be of use.
    """
    size, axes = len(density.start), density.axes
    if axes is None or size > MAX_SIZE:
        return
    # A model that is large enough for threads has many rows, and mostly a plain posterior.
    count = _POINTS_EACH * (size + 2) // (3 if density.threads else 1)
    new = np.sqrt(_TEMPERATURE) * rng.standard_normal((count, size))
    # The curvature at the mode says nothing of a plateau, as where a scale may vanish.
    steps = np.linalg.inv(axes[:size]).T
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    new = np.vstack([new, *(sign * reach * steps for reach in _REACHES for sign in (1, -1))])
    points, values, gradients = np.empty((0, size)), np.empty(0), np.empty((0, size))
    level = density.value_at(density.start)
    guide, error, offered, is_curved = None, np.inf, 0, False
    for rounds in range(1, _ROUNDS + 1):
        found = _evaluate(density, new, level)
        if guide:
            is_lost = found[:, 0].max() < values.max() - 2 * (size + 4)
            error = np.inf if is_lost else _error(found[:, 0], guide.values(new))
        points, values = np.vstack([points, new]), np.r_[values, found[:, 0]]
        gradients = np.vstack([gradients, found[:, 1:]])
        if 2 * (values > _NOWHERE).sum() < count:
            return
        is_curved = is_curved or (rounds > 1 and (error > _TRIED_AT[0] or offered > 0))
        further = min(len(points) * 3 // 10, _MOST_FURTHER) * is_curved
        is_offered = error < _TRIED_AT[4 * rounds // _ROUNDS]
        try:
            guide = _fitted(points, values, gradients, axes, further, is_offered, rng)
        except np.linalg.LinAlgError:  # a few points so high that they leave no spread
            return
        misjudged = points[:0]
        if is_offered:
            misjudged, offered = (yield guide), offered + 1
            if offered == _MOST_GUIDES:
                return
        count = _POINTS_EACH * (size + 2) if rounds > 2 else count
        odds = _relevance(values, size) ** 2
        starts = np.vstack([points[rng.choice(len(odds), count, p=odds / odds.sum())], misjudged])
        new = np.vstack([_walk(guide, starts, rng), misjudged])


def _evaluate(density: Density, positions: np.ndarray, level: float) -> np.ndarray:
    """Give a row for each position, with the density's value above a `level`, and its gradient."""
    found = np.empty((len(positions), 1 + positions.shape[1]))
    with progress("Fitting a guide", len(found)) as advance, np.errstate(all="ignore"):
        for row, position in zip(found, positions, strict=True):
            row[0], row[1:] = density.logp(position)
            advance()
    found[:, 0] -= level
    is_nowhere = ~np.isfinite(found).all(axis=1) | (found[:, 0] < _NOWHERE)
    found[is_nowhere] = _NOWHERE * np.eye(1, found.shape[1])
    return found


def _relevance(values: np.ndarray, size: int) -> np.ndarray:
    """Give 1 for points where the density has its mass, and less the further they lie below."""
    return 1 / (1 + ((values.max() - values) / (size + 4)) ** 4)


def _error(values: np.ndarray, guessed: np.ndarray) -> float:
    """Give the sd of the error under the density, from points drawn at the `_TEMPERATURE`."""
    heights = np.maximum(values, guessed + np.median(values - guessed)) - values.max()
    # Uncapped, a point that the guide overrates would take all the weight, and show no error.
    odds = np.exp(heights.clip(max=0) * (1 - 1 / _TEMPERATURE))
    return float(np.sqrt(np.cov(values - guessed, aweights=odds, bias=True)))


def _fitted(
    points: np.ndarray,
    values: np.ndarray,
    gradients: np.ndarray,
    axes: np.ndarray,
    further: int,
    is_offered: bool,
    rng: np.random.Generator,
) -> Guide:
    """Fit hyperbolas along the `axes` and their pairs, and then so many `further` ones too."""
    size = points.shape[1]
    relevance, heights = _relevance(values, size), values - values.max()
    typical = points[relevance >= min(0.05, np.median(relevance))]
    axes = axes / (_TAIL * (typical @ axes.T).std(axis=0)[:, None])
    pairs = [a + sign * b for a, b in combinations(axes[:size], 2) for sign in (1, -1)]
    slopes, shifts = [np.zeros((1, size))], [np.zeros(1)]  # a constant
    for directions, quantiles in ((axes, _KNOTS), (pairs, _PAIR_KNOTS)):
        if len(directions):
            knots = np.quantile(typical @ np.transpose(directions), quantiles, axis=0)
            widths = np.maximum(1.5 * np.gradient(knots, axis=0), 1e-3)
            slopes.append((np.array(directions) / widths[..., None]).reshape(-1, size))
            shifts.append((knots / widths).ravel())

    along, low = typical @ axes.T, -_LOW * (size + 4)
    box = axes, along.min(axis=0), along.max(axis=0)

    def least_squares(ridge: float, scouts: bool) -> tuple[Guide, np.ndarray]:
        """Give the guide, and the gradients' weighted residuals."""
        guide = Guide(np.vstack(slopes), np.concatenate(shifts), np.empty(0), *box)
        matrix = guide.slopes
        inner = points @ matrix.T - guide.shifts
        bends = np.sqrt(1 + inner**2)
        rates, weighted = relevance[:, None] * inner / bends, relevance[:, None] * bends
        normal = weighted.T @ weighted + (rates.T @ rates) * (matrix @ matrix.T)
        right = (relevance * heights) @ weighted + relevance @ (rates * (gradients @ matrix.T))
        normal.flat[:: len(normal) + 1] += ridge
        # Low points hardly count, but a guide that is high there would hold the chains. So those
        # that it overrates are fitted too, though only as being low. So are its own far peaks.
        is_low = heights < low
        for _ in range(_REFITS):
            guide = guide._replace(weights=linalg.cho_solve(linalg.cho_factor(normal), right))
            is_overrated = is_low & (bends @ guide.weights > low + 2)
            peaks = _far_peaks(guide, typical, low + 2, rng) if scouts else points[:0]
            rows = np.vstack([bends[is_overrated], np.hypot(1, peaks @ matrix.T - guide.shifts)])
            if not len(rows):
                break
            is_low &= ~is_overrated
            normal += rows.T @ rows / 4
            right += np.r_[heights[is_overrated].clip(low - 4), [low - 4] * len(peaks)] @ rows / 4
        return guide, relevance[:, None] * gradients - rates * guide.weights @ matrix

    guide, left = least_squares(_RIDGE, False)
    # A ridge may curve, as between a lengthscale and its term's scale. So each further hyperbola
    # bends at a point that was fitted badly, in the direction of the error in its gradient.
    odds = relevance**2 * np.linalg.norm(left, axis=1)
    if 0 < further < np.count_nonzero(odds):
        at = rng.choice(len(points), further, replace=False, p=odds / odds.sum())
        slopes.append(left[at] / (_FURTHER_WIDTH * (typical @ left[at].T).std(axis=0))[:, None])
        shifts.append(np.vecdot(slopes[-1], points[at]))
        guide = least_squares(_FURTHER_RIDGE, is_offered)[0]
    return guide


def _far_peaks(
    guide: Guide, typical: np.ndarray, least: float, rng: np.random.Generator
) -> np.ndarray:
    """Climb from afar, and give the ends over some height that lie beyond all `typical` points."""
    centre, root = typical.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(typical.T)))

    def radii(positions: np.ndarray) -> np.ndarray:
        return np.linalg.norm(np.linalg.solve(root, (positions - centre).T), axis=0)

    reach, rates = radii(typical).max(), np.ones((_CLIMBS, 1))
    points = centre + reach * rng.standard_normal((_CLIMBS, len(root))) @ root.T
    values = guide.values(points)
    for _ in range(_CLIMB_STEPS):
        trial = points + rates * guide.gradients(points) @ root @ root.T
        taken = ((higher := guide.values(trial)) > values)[:, None]
        points, values = np.where(taken, trial, points), np.fmax(higher, values)
        rates *= np.where(taken, 1.5, 0.3)
    return points[(values > least) & (radii(points) > reach)]


def _walk(guide: Guide, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move each point by random-walk Metropolis on the guide, at the `_TEMPERATURE`."""
    count, size = points.shape

    def heights(positions: np.ndarray) -> np.ndarray:
        # The density's mode is near 0, so a peak far above that is the guide's own.
        return -np.abs(guide.values(positions) - _PEAK)

    values = heights(points)
    for _ in range(_WALK_STEPS * min(size, 4)):
        # Steps between two other points have the right shape, whatever that is.
        steps = points[rng.permutation(count)] - points[rng.permutation(count)]
        trial = points + steps * (1.5 / np.sqrt(size))
        higher = heights(trial)
        taken = higher - values > -_TEMPERATURE * rng.exponential(size=count)
        points, values = np.where(taken[:, None], trial, points), np.where(taken, higher, values)
    return points
