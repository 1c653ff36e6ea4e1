"""How much of a block's size its ordinary rows have, when a variable has far values.

A default prior is set on the root mean square prior sd of f. One far row can make nearly all of
that, and would leave the other rows with a function that is flat.
"""

import numpy as np

from iprior_pymc import kernels
from iprior_pymc.design.terms import Block, Design
from iprior_pymc.design.variables import Labels, Smooth

_SAMPLED_CELLS = 1000  # of each kind: a prior as wide as a factor of 7 needs no more


def ordinary_shares(design: Design) -> np.ndarray:
    """Give each block's amplitude over the ordinary rows, as a share of that over all rows."""
    return np.array([_share(design, block) for block in design.blocks])


def _share(design: Design, block: Block) -> float:
    if not any(design.variables[k].far.any() for k in block.members):
        return 1.0
    far = np.any([design.variables[k].far[design.cell_codes[k]] for k in block.members], axis=0)
    if far.all():
        return 1.0
    kinds = np.flatnonzero(far), np.flatnonzero(~far)
    picks = [each[:: -(-len(each) // _SAMPLED_CELLS)] for each in kinds]
    cells = np.concatenate(picks)
    stands_for = np.concatenate(
        [np.full(len(pick), len(kind) / len(pick)) for pick, kind in zip(picks, kinds, strict=True)]
    )
    weights = np.bincount(design.cell_of_row, design.counts)[cells] * stands_for

    def amplitude(rows: np.ndarray) -> float:
        shares = rows / rows.sum()
        matrix = np.prod([_kernel(design, k, cells, shares) for k in block.members], axis=0)
        squares = (matrix * (rows > 0)[:, None]) ** 2
        # A sampled cell meets only itself on the diagonal, and not all that it stands for.
        np.fill_diagonal(squares, squares.diagonal() / stands_for)
        return np.sqrt(shares @ squares @ weights)

    ordinary = amplitude(weights * ~far[cells])
    return ordinary / amplitude(weights) if ordinary > 0 else 1.0


def _kernel(design: Design, k: int, cells: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Evaluate variable k's kernel among some cells; a smooth one is centred by their `shares`."""
    variable, inputs = design.variables[k], design.inputs[k][cells]
    if isinstance(variable, Labels):
        return variable.between(inputs[:, None], inputs)
    if isinstance(variable, Smooth):
        raw = variable.raw(kernels.squared_distances(inputs, inputs))
        return kernels.centre(raw, raw, shares)
    return inputs @ inputs.T
