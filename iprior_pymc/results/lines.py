"""Intercepts and slopes of a kernel model, each as some terms' effects at special inputs.

A linear kernel is linear in its centred input. So the terms that hold it give its slope where
that input is one unit, and since every effect is centred, leaving a term out averages over it.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_probability
from iprior_pymc.common.rows import distinct
from iprior_pymc.data import table
from iprior_pymc.design import effects as tables
from iprior_pymc.design.nesting import at_values, completed, determined_by
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.design.variables import Labels, Numbers, Smooth
from iprior_pymc.results.term_effects import INTERCEPT, TermEffects


class Coefficient(NamedTuple):
    """One number for each row of `inputs`: the sum of the effects of the `terms` there."""

    terms: list[int]
    inputs: Inputs


def linear_variables(design: Design) -> list[int]:
    """List the variables that have the linear kernel."""
    return [k for k, variable in enumerate(design.variables) if type(variable) is Numbers]


def _anywhere(design: Design, rows: int) -> Inputs:
    return tuple(variable.values[np.zeros(rows, dtype=int)] for variable in design.variables)


def unit_steps(design: Design, k: int) -> tuple[list[str], np.ndarray]:
    """Name variable k's inputs, with a unit step in each. A curve's step is named by its end."""
    variable = design.variables[k]
    assert isinstance(variable, Numbers)
    names = [each.name for each in variable.factor.inputs][int(variable.factor.curve) :]
    return names, np.diag(1 / variable._scale)


def _with(inputs: Inputs, k: int, values: np.ndarray) -> Inputs:
    return (*inputs[:k], values, *inputs[k + 1 :])


def average_slopes(design: Design, k: int) -> Coefficient:
    """Give the slope in each input of variable k, averaged over whatever it interacts with."""
    steps = unit_steps(design, k)[1]
    return Coefficient([design.terms.index((k,))], _with(_anywhere(design, len(steps)), k, steps))


def group_lines(design: Design, factor: int, centred: bool) -> dict[str | None, Coefficient]:
    """Give each level's intercept, under None, and its slope in each input crossed with it.

    Whatever is constant within a level keeps that level's own value.
    """
    levels, own = design.variables[factor].values, {factor, *determined_by(design, factor)}
    inputs, known = at_values(design, factor, levels, _anywhere(design, len(levels))), set(own)
    for k, variable in enumerate(design.variables):
        if isinstance(variable, Numbers) and not isinstance(variable, Smooth) and k not in own:
            at_mean = centred or variable.factor.curve
            inputs[k][:] = 0 if at_mean else -variable._mean / variable._scale
            known.add(k)
    terms = [at for at, term in enumerate(design.terms) if known.issuperset(term)]
    lines: dict[str | None, Coefficient] = {None: Coefficient([INTERCEPT, *terms], inputs)}
    for k in (k for k in linear_variables(design) if k not in own):
        holding = [at for at in terms if k in design.terms[at]]
        if any(factor in design.terms[at] for at in holding):
            for name, step in zip(*unit_steps(design, k), strict=True):
                moved = _with(inputs, k, np.tile(step, (len(levels), 1)))
                lines[name] = Coefficient(holding, moved)
    return lines


def level_index(design: Design, factor: int, data: pd.DataFrame) -> pd.Index:
    """Give a factor's levels as the table holds them, in the order of its codes."""
    variable = design.variables[factor]
    examples = distinct([variable.codes])[0]
    return pd.Index(variable.factor.inputs[0](data).iloc[examples], name=variable.factor.name)


def tabulate(
    effects: TermEffects, part: Coefficient, index: pd.Index, prob: float, classes: list[Any] | None
) -> pd.DataFrame:
    """Summarise a coefficient in a table."""
    return tables.tabulate(effects.summary(*part, prob), index, classes)


def effect_at(effects: TermEffects, at: int, data: pd.DataFrame, rows: pd.DataFrame) -> Coefficient:
    """Give one term's effect at rows of its own columns, beside the training rows `data`."""
    design = effects.design
    table.require_like(rows, data, list(rows.columns))
    others = data.drop(columns=rows.columns).iloc[np.zeros(len(rows), dtype=int)]
    whole = pd.concat([each.reset_index(drop=True) for each in (rows, others)], axis=1)
    effects.warn_of_empty_cells(at)
    return Coefficient([at], completed(design, design.terms[at], term_inputs(design, at, whole)))


def term_inputs(design: Design, at: int, frame: pd.DataFrame, advice: str | None = "") -> Inputs:
    """Read rows as `Design.read` does, but for other terms' labels, which need not fit them."""
    inputs = list(_anywhere(design, len(frame)))
    for k, variable in enumerate(design.variables):
        if not isinstance(variable, Labels):
            inputs[k] = variable.read(frame)
        elif k in design.terms[at]:
            inputs[k] = variable.read(frame, advice)
    return tuple(inputs)


def term_slopes(
    effects: TermEffects, at: int, prob: float, classes: list[Any] | None
) -> pd.DataFrame | None:
    """Tabulate a term's slopes, if it is a linear main effect."""
    design = effects.design
    k, *others = design.terms[at]
    if others or k not in linear_variables(design):
        return None
    effects.require_identified([at], by_column=True)
    index = pd.Index(unit_steps(design, k)[0], name="input")
    part = average_slopes(design, k)
    found = effects.values(*part).summary(effects.function, prob)
    if effects.function.dof:  # a large root is random, but it does give the degrees of freedom
        mean, sd = effects.summary(*part, prob)[:2]
        reach = sd * (found[3] - found[0]) / np.where(found[1] > 0, found[1], 1)
        found = np.array([mean, sd, mean - reach, mean + reach])
    return tables.tabulate(found, index, classes)


def slopes(effects: TermEffects, prob: float, classes: list[Any] | None) -> pd.DataFrame:
    """Tabulate the slopes of every linear main effect."""
    require_probability("prob", prob)
    found = [term_slopes(effects, at, prob, classes) for at in range(len(effects.design.terms))]
    if all(each is None for each in found):
        raise InputError("No term is linear in a number, so there are no slopes: use effect().")
    return pd.concat(found)
