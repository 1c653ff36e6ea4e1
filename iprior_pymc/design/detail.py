"""Looking in a fit's residuals for patterns that are too fine for its features.

Two ranks agree if both are too low to see a fast oscillation, and only this gives it away. In the
order of a term's inputs, the residuals' cosine transform is nearly their part along each of its
eigenvectors. Its power is averaged over each octave that the fit hardly reaches.
"""

import numpy as np
from scipy import fft

from iprior_pymc.common.rows import distinct
from iprior_pymc.design.approximation import Members, Ranks
from iprior_pymc.design.features import exact_width, row_products
from iprior_pymc.design.terms import Design
from iprior_pymc.design.truncation import dimensions, smooth_part
from iprior_pymc.design.variables import Labels

_SIGNIFICANT = 5.0  # standard errors
# Times the noise's power: a larger scale costs more than weaker detail repays. A kernel of several
# columns repays weaker detail, whose power any order of its inputs spreads over more octaves.
_LEAST_POWER, _LEAST_IN_SPACE = 3.5, 1.9


def ranks_of_detail(design: Design, ranks: Ranks, cells: np.ndarray, left: np.ndarray) -> Ranks:
    """Give the ranks that would fit the strongest pattern `left` at some cells, and 0 for the rest.

    Terms of related inputs see the same pattern, so it goes to the one that sees it most sharply.
    """
    seen: list[tuple[float, int, Members]] = [(0.0, 0, ())]
    for key, rank in ranks.items():
        if (smooth := smooth_part(design, key)) and rank < exact_width(design, smooth) - 1:
            seen.append((*_pattern(design, key, rank, cells, left), key))
    _, rank, key = max(seen)
    return {each: rank * (each in (key, smooth_part(design, key))) for each in ranks}


def _pattern(
    design: Design, key: Members, rank: int, cells: np.ndarray, left: np.ndarray
) -> tuple[float, int]:
    """Give its power and its rank. Groups are taken in turn, and any lines multiply."""
    smooth = smooth_part(design, key)
    labels = [k for k in key if isinstance(design.variables[k], Labels)]
    lines = [design.inputs[k][cells] for k in key if k not in (*smooth, *labels)]
    order, groups = _neighbouring(design, smooth, cells), 1
    if labels:
        examples, codes = distinct(design.cell_codes[k][cells[order]] for k in labels)
        order, groups = order[np.argsort(codes, kind="stable")], len(examples)
    columns = row_products([left, *lines], len(cells))[order]
    powers = (fft.dct(columns, norm="ortho", axis=0) ** 2).mean(axis=1)
    low, noise = max(rank // 2, 2), powers[len(powers) // 2 :].mean()
    least = _LEAST_IN_SPACE if dimensions(design, key) > len(smooth) else _LEAST_POWER
    while 4 * (at := low * groups) <= len(powers):
        power = powers[at : 2 * at].mean() / (noise or np.inf)
        if power > max(least, 1 + _SIGNIFICANT * np.sqrt(2 / at)):
            return power, max(4 * low, 2 * rank)
        low *= 2
    return 0.0, 0


def _neighbouring(design: Design, key: Members, cells: np.ndarray) -> np.ndarray:
    """Order some cells so that neighbours in the order have nearby inputs."""
    if dimensions(design, key) == 1:
        return np.argsort(design.cell_codes[key[0]][cells], kind="stable")
    from scipy.spatial import KDTree

    points = np.hstack([design.inputs[k][cells] / design.smooth(k).radius for k in key])
    return KDTree(points, leafsize=2).indices
