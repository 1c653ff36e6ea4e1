"""Finding columns whose effects the data cannot separate, such as age, period and cohort."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from iprior_pymc.common.factorisations import triangle
from iprior_pymc.design.overlap import outside_bars
from iprior_pymc.design.terms import Design
from iprior_pymc.design.variables import Labels

_SAMPLED = 20_000  # cells; columns that are independent on these are independent on all
_MOST_LEVELS = 200  # of a factor that is checked beside the largest one
_DEPENDENT, _INVOLVED = 1e-9, 1e-6


class Collinear(NamedTuple):
    """The `variables` and the `names` of columns that are linearly dependent."""

    variables: set[int]
    names: list[str]


def find(design: Design, held: dict[int, list[int]]) -> list[Collinear]:
    """List the dependencies among the main effects, but for those that `held` accounts for."""
    variables = design.variables if design.terms else []
    used = sorted(outside_bars(design)) if variables else []
    factors = [k for k in used if isinstance(variables[k], Labels)]
    in_groups = {j for k in factors for j in held[k]}
    largest = max(factors, key=lambda k: len(variables[k].values), default=None)
    checked: list[tuple[int, int]] = []
    for k, variable in ((k, variables[k]) for k in used):
        if k in factors:
            fits = k != largest and k not in in_groups and len(variable.values) <= _MOST_LEVELS
            checked += [(k, level) for level in range(1, len(variable.values))] * fits
        elif k not in in_groups and _is_checked(design, k):
            inside = {each for j in held[k] for each in variables[j].factor.inputs}
            inputs = variable.factor.inputs[int(variable.factor.curve) :]
            varies = np.ptp(variable.values, axis=0) > 0
            checked += [
                (k, at) for at in np.flatnonzero(varies).tolist() if inputs[at] not in inside
            ]
    if not checked:
        return []
    sample = np.random.default_rng(0).choice(design.cells, min(design.cells, _SAMPLED), False)
    nulls = _null_space(design, checked, largest, sample)
    if len(nulls) and design.cells > _SAMPLED:
        nulls = _null_space(design, checked, largest, np.arange(design.cells))
    found = []
    for null in nulls:
        involved = [checked[at] for at in np.argsort(-np.abs(null)) if abs(null[at]) > _INVOLVED]
        if len(involved) == 1 and largest is not None:  # it is constant within that factor
            involved.append((largest, 0))
        names = list(dict.fromkeys(_name(design, *each) for each in involved))
        found.append(Collinear({k for k, _ in involved}, names))
    return found


def _is_checked(design: Design, k: int) -> bool:
    """Leave out smooth kernels of a cycle or of many columns, which have no slopes to separate."""
    variable = design.variables[k]
    kernel = variable.factor.kernel
    return kernel == "linear" or (
        kernel not in ("periodic", "auto") and variable.values.shape[1] <= 3
    )


def _name(design: Design, k: int, column: int) -> str:
    factor = design.variables[k].factor
    if isinstance(design.variables[k], Labels):
        return factor.name
    return factor.inputs[column + factor.curve].name


def _null_space(
    design: Design, checked: list[tuple[int, int]], absorbed: int | None, cells: np.ndarray
) -> np.ndarray:
    """Give rows that span the dependencies, once the factor `absorbed` has its group means out."""
    inputs = design.inputs
    columns = [
        inputs[k][cells] == at if inputs[k].ndim == 1 else inputs[k][cells, at] for k, at in checked
    ]
    frame = pd.DataFrame(np.array(columns, dtype=float).T)
    lengths = np.linalg.norm(frame, axis=0)
    groups = 0 * cells if absorbed is None else inputs[absorbed][cells]
    within = (frame - frame.groupby(groups).transform("mean")).to_numpy() / (
        lengths + (lengths == 0)
    )
    _, values, axes = np.linalg.svd(triangle(within))
    return axes[np.count_nonzero(values > _DEPENDENT) :]
