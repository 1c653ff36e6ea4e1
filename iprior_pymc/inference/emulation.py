"""Predicting a costly, smooth function of the draws from its values at some of them."""

import numpy as np

from iprior_pymc.common.rows import chunks

EMULATED_WITHIN = 0.3  # Monte Carlo errors, which add a twentieth to the error of a mean
_RIDGES = np.geomspace(1e-7, 1e3, 11)
_SAMPLED, _OUTERMOST, _MOST_USED = 150, 40, 800  # draws


def sample_of(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choose some draws to stand for the rest, and the outermost ones, where errors are largest."""
    scores = (positions - positions.mean(axis=0)) / (positions.std(axis=0) + 1e-300)
    farthest = np.argsort(-np.vecdot(scores, scores))[:_OUTERMOST]
    outer = np.unique(np.r_[positions.argmin(axis=0), positions.argmax(axis=0), farthest])
    inner = np.delete(np.arange(len(positions)), outer)
    return inner[:: -(-len(inner) // _SAMPLED) or 1], outer


def _kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Add a cubic's kernel to a squared exponential."""
    inner = a @ b.T
    near = np.exp(2 * inner - np.vecdot(a, a)[:, None] - np.vecdot(b, b))
    inner += 1
    return near + inner * inner * inner


def emulate(positions: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the rows of `values` that are NaN, by kernel ridge regression on the `positions`.

    The second result is what each column's errors add to its mean over the draws, as a multiple of
    the Monte Carlo error of a mean with an sd of 1. For that each known row is left out in turn,
    and stands for the draws that are about as far from the centre.
    """
    is_known = ~np.isnan(values[:, 0])
    if not (is_known.any() and np.isfinite(values[is_known]).all()):
        return values, np.full(values.shape[1], np.inf)
    units = np.sqrt(2 * positions.shape[1]) * positions.std(axis=0) + 1e-300
    scores = (positions - positions.mean(axis=0)) / units
    # A repeated draw would predict itself.
    used = np.flatnonzero(is_known)[np.unique(scores[is_known], axis=0, return_index=True)[1]]
    used = used[:: 1 + len(used) // _MOST_USED]
    known, level = scores[used], values[used].mean(axis=0)
    sizes, axes = np.linalg.eigh(_kernel(known, known))
    inverses = 1 / (sizes.clip(0)[:, None] + _RIDGES)
    weights = axes @ (inverses * ((values[used] - level).T @ axes)[..., None])
    order = np.argsort(radii := np.vecdot(known, known))
    like = order[np.searchsorted(radii[order][:-1], np.vecdot(scores, scores))]
    squares = np.bincount(like, minlength=len(used)) @ (weights / (axes**2 @ inverses)) ** 2
    best = weights[np.arange(len(level)), :, squares.argmin(axis=1)].T
    found = [_kernel(scores[some], known) @ best for some in chunks(len(scores), 20 * len(known))]
    filled = np.where(is_known[:, None], values, level + np.vstack(found))
    return filled, np.sqrt(squares.min(axis=1) / len(used))
