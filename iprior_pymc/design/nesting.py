"""Which variables of a design determine which others, as a rat determines its diet."""

import numpy as np

from iprior_pymc.common.rows import distinct, is_constant_within
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.design.variables import Labels, Periodic, Variable

_FIRST_ROWS = 2000  # most pairs of variables are told apart by these alone


def determined_by(design: Design, k: int) -> list[int]:
    """List the other variables whose value follows from variable k's."""
    outer = design.variables[k]
    return [j for j, inner in enumerate(design.variables) if j != k and _determines(outer, inner)]


def _determines(outer: Variable, inner: Variable) -> bool:
    # Irregular times never share a phase, though a phase does not say which cycle it is in.
    if len(inner.values) > len(outer.values) or isinstance(outer, Periodic):
        return False
    # A number with no ties would determine every column, though it says nothing of most.
    # Nor does a trend hold a season, or its rise within each cycle would count as seasonal.
    if not isinstance(outer, Labels) and (
        isinstance(inner, Labels | Periodic) or not _columns(inner) <= _columns(outer)
    ):
        return False
    parts = slice(_FIRST_ROWS), slice(None)
    return all(is_constant_within(inner.codes[rows], outer.codes[rows]) for rows in parts)


def _columns(variable: Variable) -> set[str]:
    return {name for each in variable.factor.inputs for name in each.columns}


def at_values(design: Design, k: int, codes: np.ndarray, inputs: Inputs) -> Inputs:
    """Put variable k at the values with these `codes`, and all that it determines with it."""
    rows, moved = distinct([design.variables[k].codes])[0][codes], list(inputs)
    for j in (k, *determined_by(design, k)):
        moved[j] = design.variables[j].values[design.variables[j].codes[rows]]
    return tuple(moved)


def completed(design: Design, term: tuple[int, ...], inputs: Inputs) -> Inputs:
    """Give each row the values that its levels of a term's factors determine."""
    given = inputs
    for k in (k for k in term if isinstance(design.variables[k], Labels)):
        inputs = at_values(design, k, given[k], inputs)
    return tuple(given[k] if k in term else each for k, each in enumerate(inputs))
