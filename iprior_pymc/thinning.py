"""Choosing a few draws that represent a posterior better than every k-th one would."""

import numpy as np

PREDICTION_DRAWS = 200


def representative(draws: np.ndarray, count: int) -> np.ndarray:
    """Pick `count` rows of (draws, parameters) whose low moments match those of all the rows.

    Each pick is the one that best cancels the error so far (herding), so the error of a smooth
    average falls about as 1 / count, and not as its root.
    """
    if len(draws) <= count:
        return np.arange(len(draws))
    moving = draws[:, np.ptp(draws, axis=0) > 0]
    scores = (moving - moving.mean(axis=0)) / moving.std(axis=0)
    moments = np.hstack([scores, (scores**2 - 1) / 2])
    # Herding alone would keep to the bulk, so each pick is made within one stratum of distance.
    strata = np.array_split(np.argsort((scores**2).sum(axis=1))[::-1], count)
    error, chosen = np.zeros(moments.shape[1]), []
    for stratum in strata:
        best = stratum[((moments[stratum] + error) ** 2).sum(axis=1).argmin()]
        error += moments[best]
        chosen.append(best)
    return np.sort(chosen)
