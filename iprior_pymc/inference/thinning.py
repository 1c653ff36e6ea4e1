"""Choosing a few draws that represent a posterior better than every k-th one would."""

import numpy as np

PREDICTION_DRAWS = 200
_FEW_ROWS, _MANY_ROWS = 100, 1500


def prediction_draws(rows: int, is_costly: bool) -> int:
    """Give the draws to predict from: the larger the model, the less its parameters vary."""
    if is_costly or rows >= _MANY_ROWS:
        return PREDICTION_DRAWS // 4
    return PREDICTION_DRAWS * (5 if rows <= _FEW_ROWS else 1)


def representative(draws: np.ndarray, count: int) -> np.ndarray:
    """Pick `count` rows of (draws, parameters) whose distribution matches that of all the rows.

    One pick comes from each shell of distance from the centre: the row that best cancels the error
    so far in a set of moments (herding).
    """
    if len(draws) <= count:
        return np.arange(len(draws))
    moving = draws[:, np.ptp(draws, axis=0) > 0]
    scores = (moving - moving.mean(axis=0)) / moving.std(axis=0)
    ranks = (moving.argsort(axis=0).argsort(axis=0) + 0.5) / len(moving)
    # Cosines of the ranks pin each margin's whole shape; products of scores pin its tails and the
    # correlations.
    first, second = np.triu_indices(min(moving.shape[1], 8))
    waves = [np.cos(k * np.pi * ranks) / np.sqrt(k) for k in range(1, 7)]
    moments = np.hstack([*waves, scores / 2, scores[:, first] * scores[:, second] / 4])
    moments -= moments.mean(axis=0)
    error, chosen = np.zeros(moments.shape[1]), []
    for stratum in np.array_split(np.argsort((scores**2).sum(axis=1))[::-1], count):
        best = stratum[((moments[stratum] + error) ** 2).sum(axis=1).argmin()]
        error += moments[best]
        chosen.append(best)
    return np.sort(chosen)
