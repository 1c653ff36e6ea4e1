"""Predicting a costly, smooth function of the draws from its values at some of them."""

import numpy as np

_RIDGES = np.geomspace(1e-7, 1e3, 11)


def emulate(positions: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    """Fill in the `values` that are NaN, by a cubic ridge regression on the `positions`.

    The second result is the root mean square error. For that each known value is left out in turn,
    and stands for the positions that are about as far from the centre.
    """
    is_known = ~np.isnan(values)
    if not np.isfinite(values[is_known]).all():
        return values, np.inf
    scores = (positions - positions.mean(axis=0)) / (positions.std(axis=0) + 1e-300)
    # A repeated draw would predict itself.
    known, first = np.unique(scores[is_known], axis=0, return_index=True)
    level, y = values[is_known].mean(), values[is_known][first]
    kernel = (1 + scores @ known.T / (2 * scores.shape[1])) ** 3
    sizes, axes = np.linalg.eigh(kernel[is_known][first])
    inverses = 1 / (sizes.clip(0)[:, None] + _RIDGES)
    weights = axes @ (inverses * ((y - level) @ axes)[:, None])
    order = np.argsort(radii := np.vecdot(known, known))
    like = order[np.searchsorted(radii[order][:-1], np.vecdot(scores, scores))]
    errors = np.sqrt(np.mean((weights / (axes**2 @ inverses))[like] ** 2, axis=0))
    return np.where(is_known, values, level + kernel @ weights[:, errors.argmin()]), errors.min()
