"""How much a fitted function depends on each column of its ``auto()`` terms."""

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError
from iprior_pymc.design.auto import Auto
from iprior_pymc.design.averaging import evenly
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.engines.function import FunctionPosterior, Part

_ROWS = 400


def relevance(function: FunctionPosterior, is_point: bool) -> pd.DataFrame:
    """Give each column's total effect, by drawing its value afresh from another row."""
    design, rng = function.design, np.random.default_rng(0)
    found: dict[str, tuple[float, float]] = {}
    cells = evenly(np.bincount(design.cell_of_row, design.counts) / design.counts.sum(), _ROWS)
    inputs, others = take(design.inputs, cells), rng.permutation(_ROWS)

    def means(inputs: Inputs, part: Part) -> np.ndarray:
        return (
            function.typical(inputs, part)[:, 0]
            if is_point
            else function.summary(inputs, part, 0.5)[0]
        )

    for k, variable in enumerate(design.variables):
        if not isinstance(variable, Auto):
            continue
        part = Part(np.array([k in each.members for each in design.blocks]), False, False)
        usual = means(inputs, part)
        found |= {
            each.name: (0.0, 0.0) for each in variable.factor.inputs if each.name not in found
        }
        for j, name in enumerate(variable.used):
            moved = inputs[k].copy()
            moved[:, j] = moved[others, j]
            change = means((*inputs[:k], moved, *inputs[k + 1 :]), part) - usual
            variance = np.mean(change**2) / 2
            found[name] = np.sqrt(variance), variance / (usual.var(axis=0).mean() or 1.0)
    if not found:
        raise InputError("relevance() needs an auto() term. For other terms, see components().")
    table = pd.DataFrame.from_dict(found, orient="index", columns=["sd", "share"])
    return table.rename_axis("column").sort_values("sd", ascending=False, kind="stable")
