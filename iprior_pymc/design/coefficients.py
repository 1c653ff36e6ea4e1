"""R's coefficients of any function: slopes, and levels against the first, with numbers at 0.

Each is a finite difference of the function, over the corners of a box with one side for each
variable of its term. So they do not depend on how the function's own columns are coded.
"""

from collections.abc import Sequence
from itertools import combinations, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.rows import distinct
from iprior_pymc.design import grids
from iprior_pymc.design.overlap import held_by
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.design.variables import Labels, Numbers, Variable

MAX_COEFFICIENTS = 5000


class _Step(NamedTuple):
    """A move of one variable to this `value`, which is so many of the data's `units` away."""

    name: str
    value: Any
    units: float


def _steps(variable: Variable, data: pd.DataFrame) -> tuple[Any, list[_Step]]:
    """Give a variable's base value, and the moves from it."""
    if isinstance(variable, Labels):
        places, names = grids.ordered_labels(variable.factor.inputs[0](data))
        first, *others = variable.codes[distinct([places])[0]]
        pairs = zip(names[1:], others, strict=True)
        return first, [_Step(f"{variable.factor.name}[{name}]", code, 1.0) for name, code in pairs]
    assert isinstance(variable, Numbers)
    base = -variable._mean / variable._scale * (not variable.factor.curve)
    moved = base + (size := variable.radius or 1.0) * np.eye(len(base))
    inputs = variable.factor.inputs[int(variable.factor.curve) :]
    return base, [*map(_Step, (each.name for each in inputs), moved, size * variable._scale)]


def plain_terms(design: Design) -> list[int]:
    """List the terms that have coefficients: those of linear numbers and fixed factors alone."""
    plain = {
        k
        for k, v in enumerate(design.variables)
        if type(v) is Numbers or (isinstance(v, Labels) and not (v.is_random or held_by(design, k)))
    }
    return [at for at, term in enumerate(design.terms) if plain.issuperset(term)]


def count(design: Design, terms: Sequence[int]) -> int:
    """Count the coefficients of some terms, and the intercept."""
    sizes = [
        len(v.values) - 1 if isinstance(v, Labels) else v.values.shape[-1] for v in design.variables
    ]
    return 1 + sum(prod(sizes[k] for k in design.terms[at]) for at in terms)


class Corners:
    """The coefficients of some `terms` of labels and linear numbers are ``matrix @ f(inputs)``.

    Attributes
    ----------
    names : list of str
        The intercept's is first.
    inputs : Inputs
    matrix : scipy.sparse.csr_array
    """

    def __init__(self, design: Design, terms: Sequence[int], data: pd.DataFrame) -> None:
        if (total := count(design, terms)) > MAX_COEFFICIENTS:
            raise InputError(
                f"There are {total:,} coefficients, past the limit of {MAX_COEFFICIENTS:,}. Use "
                "slopes(), contrast() or effect()."
            )
        used = {k: _steps(design.variables[k], data) for at in terms for k in design.terms[at]}
        corners: dict[frozenset[tuple[int, int]], int] = {}
        self.names, entries = list[str](), []
        for term in [(), *(design.terms[at] for at in terms)]:
            for moves in product(*([(k, j) for j in range(len(used[k][1]))] for k in term)):
                steps = [used[k][1][j] for k, j in moves]
                for size in range(len(moves) + 1):
                    weight = (-1) ** (len(moves) - size) / prod(step.units for step in steps)
                    for some in combinations(moves, size):
                        corner = corners.setdefault(frozenset(some), len(corners))
                        entries.append((weight, len(self.names), corner))
                name = ":".join(step.name for step in steps)
                self.names.append(f"`{name}`" if name == "intercept" else name or "intercept")
        weights, *places = zip(*entries, strict=True)
        self.matrix = sparse.csr_array((weights, places))
        self.inputs: Inputs = tuple(v.values[np.zeros(len(corners), int)] for v in design.variables)
        for k, (base, _) in used.items():
            self.inputs[k][:] = base
        for moved, row in corners.items():
            for k, j in moved:
                self.inputs[k][row] = used[k][1][j].value
