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
# One of so many runs of rows may hold a pattern. Outliers look alike, so only low ranks are raised.
_RUNS, _FIRST_RANKS = 25, 40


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
    """Give its power and its rank. Each group is transformed alone, and any lines multiply."""
    smooth, spectra = smooth_part(design, key), []
    labels = [k for k in key if isinstance(design.variables[k], Labels)]
    lines = [design.inputs[k][cells] for k in key if k not in (*smooth, *labels)]
    order = _neighbouring(design, smooth, cells)
    groups = distinct([0 * order, *(design.cell_codes[k][cells[order]] for k in labels)])[1]
    columns = row_products([left, *lines], len(cells))[order[np.argsort(groups, kind="stable")]]
    sizes = np.bincount(groups)
    for size in np.unique(sizes):
        alike = columns[np.repeat(sizes == size, sizes)].reshape(-1, size, columns.shape[1])
        spectra.append((fft.dct(alike, norm="ortho", axis=1) ** 2).mean(axis=2).T)
    noise = np.concatenate([each[len(each) // 2 :] for each in spectra], axis=None).mean()
    least = _LEAST_IN_SPACE if dimensions(design, key) > len(smooth) else _LEAST_POWER
    low = max(rank // 2, 2)
    while octaves := [each[low : 2 * low] for each in spectra if 4 * low <= len(each)]:
        powers = np.concatenate(octaves, axis=None) / (noise or np.inf)
        if powers.mean() > max(least, 1 + _SIGNIFICANT * np.sqrt(2 / len(powers))):
            return powers.mean(), max(4 * low, 2 * rank)
        low *= 2
    # A pattern among a few neighbouring rows is as white as noise, but holds most of the squares.
    sums, run = (
        np.cumulative_sum(np.vecdot(columns, columns), include_initial=True),
        len(cells) // _RUNS + 1,
    )
    is_local = len(key) == 1 and 2 * (sums[run:] - sums[:-run]).max() > sums[-1]
    return (1.0, 4 * rank) if is_local and rank < _FIRST_RANKS else (0.0, 0)


def _neighbouring(design: Design, key: Members, cells: np.ndarray) -> np.ndarray:
    """Order some cells so that neighbours in the order have nearby inputs."""
    if dimensions(design, key) == 1:
        return np.argsort(design.cell_codes[key[0]][cells], kind="stable")
    from scipy.spatial import KDTree

    points = np.hstack([design.inputs[k][cells] / design.smooth(k).radius for k in key])
    return KDTree(points, leafsize=2).indices
