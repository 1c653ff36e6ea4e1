"""The default priors on amplitudes, where a term calls for other than the usual one.

An amplitude is the root mean square prior sd that a term gives f.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from iprior_pymc import kernels
from iprior_pymc.design.terms import Block, Design
from iprior_pymc.design.unshrunk import coded, coded_width
from iprior_pymc.design.variables import Labels, Smooth, Variable

_SAMPLED_CELLS = 1000  # of each kind: a prior as wide as a factor of 7 needs no more
FEW_COLUMNS = 8
_EACH_COLUMN, _FEW_SD, _WIDE_SD = 1.25, 0.5, 2.0  # a median amplitude, and sds of its log
_RAREST = 1.1  # how much larger an effect may be where a column's values are rare


def scale_priors(
    design: Design,
    usual: Mapping[str, tuple[float, float]],
    wide_sds: Mapping[str, float],
    has_link: bool,
    is_wide: bool,
) -> dict[str, tuple[float, float]]:
    """Give the mean and sd of each scale's log amplitude, given the `usual`, wide ones.

    A few columns say little about their own scale, so a wide prior on it would act as a spike at 0
    and shrink their effects away. A long lengthscale needs a large amplitude, and denying it that
    adds a false, rough mode, so each estimated one has an entry in `wide_sds`.
    """
    if is_wide:
        wide = [key for key in design.blocks_of_scale if wide_sds and key != "tau"]
        return {key: (usual[key][0], _WIDE_SD) for key in wide}
    found, few = {}, {}
    for key, own in design.blocks_of_scale.items():
        blocks = [design.blocks[b] for b in own]
        variables = [design.variables[k] for block in blocks for k in block.members]
        widths = [prod(_width(design.variables[k]) for k in block.members) for block in blocks]
        if wide_sd := max(wide_sds.get(each.shape_key or "", 0) for each in variables):
            found[key] = usual[key][0], wide_sd
        elif all(each.factor.is_plain for each in variables) and max(widths) <= FEW_COLUMNS:
            few[key] = blocks, widths
    # Many such terms share the room that a few would have.
    room = min(FEW_COLUMNS / max(sum(sum(widths) for _, widths in few.values()), 1), 1)
    for key, (blocks, widths) in few.items():
        medians = _EACH_COLUMN * np.exp(usual[key][0]) * np.sqrt(room * np.array(widths))
        if has_link:
            medians = np.minimum(medians, [_most_for_rare_values(design, b) for b in blocks])
        found[key] = float(np.log(medians).mean()), _FEW_SD / np.sqrt(max(widths))
    return found


def _width(variable: Variable) -> int:
    """Count a variable's columns that are not constant."""
    values = variable.values
    return len(values) - 1 if values.ndim == 1 else int(np.ptp(values, axis=0).astype(bool).sum())


def _most_for_rare_values(design: Design, block: Block) -> float:
    """Bound a lone column's amplitude, so that a flag on a few rows cannot have a huge effect."""
    variable = design.variables[block.members[0]]
    if len(block.members) > 1 or coded_width(design.variables, block.members) > 1:
        return np.inf
    column = coded([variable], (0,), [variable.values])[~variable.far, 0]
    return float(_RAREST * np.sqrt(variable.shares[~variable.far] @ column**2 / np.mean(column**2)))


def ordinary_shares(design: Design) -> np.ndarray:
    """Give each block's amplitude over the ordinary rows, as a share of that over all rows.

    One far row can make nearly all of an amplitude, and would leave the others a flat function.
    """
    return np.array([_share(design, block) for block in design.blocks])


def _share(design: Design, block: Block) -> float:
    if block.kind != "iprior" or not any(design.variables[k].far.any() for k in block.members):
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
        raw = variable.raw(variable.squared_between(inputs, inputs))
        return kernels.centre(raw, raw, shares)
    return inputs @ inputs.T
