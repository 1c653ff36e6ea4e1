"""Intercepts and slopes of a kernel model, each as some of the blocks of f at special inputs.

A linear kernel is linear in its centred input. So the blocks that hold it give its slope where
that input is one unit, and since every kernel is centred, leaving a block out averages over it.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from iprior_pymc.design import Design, Inputs
from iprior_pymc.rows import distinct
from iprior_pymc.variables import Labels, Numbers, Smooth


class Coefficient(NamedTuple):
    """One number for each row of `inputs`: the sum of the marked `blocks` there."""

    inputs: Inputs
    blocks: np.ndarray


def linear_variables(design: Design) -> list[int]:
    """List the variables that have the linear kernel."""
    return [k for k, variable in enumerate(design.variables) if type(variable) is Numbers]


def _numbers(design: Design, k: int) -> Numbers:
    variable = design.variables[k]
    assert isinstance(variable, Numbers)
    return variable


def _anywhere(design: Design, rows: int) -> list[np.ndarray]:
    return [variable.values[np.zeros(rows, dtype=int)] for variable in design.variables]


def unit_steps(design: Design, k: int) -> tuple[list[str], np.ndarray]:
    """Name variable k's inputs, with a unit step in each. A curve's step is named by its end."""
    variable = _numbers(design, k)
    names = [each.name for each in variable.factor.inputs][int(variable.factor.curve) :]
    return names, np.diag(1 / variable._scale)


def average_slopes(design: Design, k: int) -> Coefficient:
    """Give the slope in each input of variable k, averaged over whatever it interacts with."""
    steps = unit_steps(design, k)[1]
    inputs = _anywhere(design, len(steps))
    inputs[k] = steps
    return Coefficient(tuple(inputs), np.array([b.members == (k,) for b in design.blocks]))


def group_lines(design: Design, factor: int, centred: bool) -> dict[str | None, Coefficient]:
    """Give each level's intercept, under None, and its slope in each input crossed with it."""
    codes = design.variables[factor].codes
    examples = distinct([codes])[0]
    inputs, known = _anywhere(design, len(examples)), set()
    for k, variable in enumerate(design.variables):
        if isinstance(variable, Labels):
            if (variable.codes[examples][codes] == variable.codes).all():  # it encloses the factor
                inputs[k] = variable.codes[examples]
                known.add(k)
        elif isinstance(variable, Numbers) and not isinstance(variable, Smooth):
            at_mean = centred or variable.factor.curve
            inputs[k][:] = 0 if at_mean else -variable._mean / variable._scale
            known.add(k)
    blocks = np.array([known.issuperset(block.members) for block in design.blocks])
    lines: dict[str | None, Coefficient] = {None: Coefficient(tuple(inputs), blocks)}
    for k in linear_variables(design):
        holds = blocks & [k in block.members for block in design.blocks]
        if any(factor in design.blocks[b].members for b in np.flatnonzero(holds)):
            for name, step in zip(*unit_steps(design, k), strict=True):
                moved = (*inputs[:k], np.tile(step, (len(examples), 1)), *inputs[k + 1 :])
                lines[name] = Coefficient(moved, holds)
    return lines


def level_index(design: Design, factor: int, data: pd.DataFrame) -> pd.Index:
    """Give a factor's levels as the table holds them, in the order of its codes."""
    variable = design.variables[factor]
    examples = distinct([variable.codes])[0]
    return pd.Index(variable.factor.inputs[0](data).iloc[examples], name=variable.factor.name)
