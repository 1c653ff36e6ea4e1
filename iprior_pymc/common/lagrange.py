"""The polynomial through the nearest nodes of an even grid."""

from functools import cache
from math import floor

import numpy as np


@cache
def _basis(count: int) -> np.ndarray:
    return np.linalg.inv(np.vander(np.arange(count) - (count - 1) / 2, increasing=True))


def stencil(position: float, spacing: float, count: int) -> tuple[range, np.ndarray, np.ndarray]:
    """Give an even `count` of nodes, in spacings, and their weights in the value and the slope."""
    cell, exponents = floor(position / spacing), np.arange(count)
    powers, basis = (position / spacing - cell - 0.5) ** exponents, _basis(count)
    slopes = (exponents[1:] * powers[:-1]).dot(basis[1:]) / spacing
    return range(cell + 1 - count // 2, cell + 1 + count // 2), powers.dot(basis), slopes
