"""Refusing flat terms that have no finite estimate."""

import numpy as np
from scipy import optimize

from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.engines.latent.laplace import Expansion
from iprior_pymc.engines.latent.problem import Problem, State
from iprior_pymc.engines.latent.space import FLAT_SD, Operator
from iprior_pymc.families.ordinal import Ordinal

_UNBOUNDED = 0.02  # a flat weight's posterior sd, as a share of its prior's
_ROWS, _SLACK = 200, 1e-6  # added to a linear programme at a time, and its rounding error


def refuse_separation(problem: Problem, operator: Operator, state: State, gaps: int) -> None:
    """Refuse flat terms that only a prior bounds: their own, or that of the estimated `gaps`."""
    space, family = problem.space, problem.link
    if space.flat.stop == space.flat.start:
        return
    drawn = state.gaussian.deviations(np.random.default_rng(0), 20)[:, space.flat]
    unbounded = drawn.std(axis=(0, 2)) > _UNBOUNDED
    if not unbounded.any() and isinstance(family, Ordinal) and 0 < gaps == len(family.keys):
        assert isinstance(state, Expansion)
        unbounded |= _ordering_weights(problem, operator, state)
    if unbounded.any():
        design, at = space.design, 1 + space.flat_columns[unbounded]
        owners = dict.fromkeys(np.abs(space.owners[1][at]).argmax(axis=1))
        names = [design.label(design.terms[design.term_of_block[b]]) for b in owners]
        raise InputError(
            f"The flat term {table.listing(names)} has no finite estimate: it separates the "
            "classes, or has a level whose responses are all at a limit, such as counts of 0. "
            "Write it outside flat(), so that its prior bounds it."
        )


def _ordering_weights(problem: Problem, operator: Operator, state: Expansion) -> np.ndarray | bool:
    """Mark flat weights that can put every row between its class's cutpoints, if those differ.

    The gaps would then grow with the weights for ever, though at any one gap the weights are sure.
    """
    y = np.unique(problem.responses[:, 0], return_inverse=True)[1]
    f, cuts = state.mode[problem.unit_of_row, 0], y.max()
    if not any(f[y < k].max() < f[y > k].min() for k in range(1, cuts)):  # as is usual
        return False
    size, flat = problem.space.size, problem.space.flat
    columns = operator.design(0.0) @ np.eye(size + 1, flat.stop - flat.start, -flat.start) / FLAT_SD
    # Each row lies above the cutpoint below its class, and below the one above.
    rows = np.r_[np.flatnonzero(y > 0), np.flatnonzero(y < cuts)]
    signs = np.repeat([1, -1], [(y > 0).sum(), (y < cuts).sum()])
    sides = np.hstack([columns[problem.unit_of_row[rows]], -np.eye(cuts)[y[rows] - (signs > 0)]])
    sides *= signs[:, None]
    width = np.r_[np.zeros(columns.shape[1]), -1, np.zeros(cuts - 2), 1]
    used = np.zeros(len(sides), dtype=bool)
    while True:  # only the rows that the last solution got most wrong are added
        limits = np.vstack([-sides[used], width]), np.r_[np.zeros(used.sum()), 1]
        found = optimize.linprog(-width, *limits, bounds=(None, None))
        if not found.success or found.fun > -0.5:
            return False
        margins = np.where(used, 0, sides @ found.x)
        if margins.min() > -_SLACK:
            sizes = np.abs(found.x[:-cuts])
            return sizes > 0.1 * sizes.max()
        used[np.argsort(margins)[:_ROWS]] = True
