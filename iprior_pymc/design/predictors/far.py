"""Finding the far values of a large matrix without sorting its columns."""

import numpy as np

from iprior_pymc.data import table
from iprior_pymc.data.table.outliers import LEAST_RATIO

# At most a tenth of a column is far, so this much of each end of a sample is all but sure to
# hold its far values.
_TRIMMED = 0.15
_FEWEST_SAMPLED = 128
_COLUMNS_AT_ONCE = 100  # so that the sorted copy stays small
_SAMPLING_STEP = 200  # a longer column has a wider range, so needs a more precise spread


def far_rows(matrix: np.ndarray, among: np.ndarray | bool = True) -> dict[int, np.ndarray]:
    """Mark the far values of each column that has any, `among` those of a mask."""
    sample = matrix[:: min(max(len(matrix) // _FEWEST_SAMPLED, 1), _SAMPLING_STEP)]
    trimmed = int(_TRIMMED * len(sample))
    # Ordinary values lie at least half this spread from the median, and far ones much further.
    spreads = np.empty(matrix.shape[1])
    for start in range(0, len(spreads), _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        ordered = np.sort(sample[:, part], axis=0)
        spreads[part] = ordered[-1 - trimmed] - ordered[trimmed]
    suspects = np.flatnonzero(among & (np.ptp(matrix, axis=0) / (LEAST_RATIO / 2) > spreads))
    marks = ((at, table.far_values(matrix[:, at])) for at in suspects.tolist())
    return {at: far for at, far in marks if far.any()}
