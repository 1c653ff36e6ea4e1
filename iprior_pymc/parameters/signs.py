"""The patterns of signs of the scales, each of which is a region with modes of its own."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from iprior_pymc.parameters.definitions import Parameters


def sign_patterns(
    parameters: Parameters, signs: np.ndarray, signed: Sequence[int]
) -> Iterator[np.ndarray]:
    """Flip some `signed` entries of `signs`, fewest first, but never to give H or -H again."""
    seen = set()
    for count in range(len(signed) + 1):
        for flipped in combinations(signed, count):
            pattern = signs.copy()
            pattern[list(flipped)] *= -1
            blocks = np.sign(parameters.block_factors(pattern))
            if tuple(blocks) not in seen:
                seen |= {tuple(blocks), tuple(-blocks)}
                yield pattern
