"""Where one term's span holds another's, as a rat's holds its diet's, or a smooth curve a line.

All terms share one set of weights, so the pieces of f that such terms give are split by the ratio
of their scales, and not by the data. Effects therefore project the larger piece on the smaller.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from iprior_pymc.common.errors import InputError
from iprior_pymc.design.averaging import evenly
from iprior_pymc.design.features import row_products
from iprior_pymc.design.nesting import at_values, determined_by
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.design.variables import Labels, Numbers
from iprior_pymc.kernels import squared_distances

type Members = tuple[int, ...]

_POINTS = 1000  # of a smooth variable, on which it is projected
_KNOTS = 10  # of the linear spline that stands for a smaller smooth term
_POINTS_PER_KNOT = 4
_COLLINEAR = 1e-9


def held_by(design: Design, k: int) -> list[int]:
    """List the variables whose functions are all functions that variable k's kernel can fit."""
    if type(design.variables[k]) is Numbers:
        return []
    return sorted(outside_bars(design).intersection(determined_by(design, k)))


def outside_bars(design: Design) -> set[int]:
    """Give the variables of the terms that are no bar's. A bar's effects overlap nothing."""
    return {k for block in design.blocks if block.kind != "bar" for k in block.members}


def bar_blocks(design: Design, factor: int) -> np.ndarray:
    """Mark the blocks of the bars whose groups are the levels of this variable."""
    return np.array([each.kind == "bar" and factor in each.members for each in design.blocks])


def indistinguishable(design: Design, first: int, second: int) -> InputError:
    """Give the error for two variables whose effects the data cannot separate."""
    names = (design.variables[k].factor.label for k in (first, second))
    return InputError(
        "The data cannot tell the effect of {!r} from that of {!r}. Predictions are not affected. "
        "For effects, remove one of the two.".format(*names)
    )


class Overlap:
    """The projection of one `term`, along its variable `holder`, on the smaller terms in it.

    With no term, it is that of any function of the holder alone.

    Attributes
    ----------
    rest : tuple of int
        The term's other variables. The projection is made at each of their values.
    smaller : dict of int to tuple of int
        For each smaller term, the variables that stand in the holder's place.
    is_sample : bool
        Whether the holder is a factor, whose groups are then a sample.
    codes : ndarray
        The holder's values that are projected. Each counts once, as in a mixed model.
    """

    def __init__(
        self, design: Design, term: int | None, holder: int, held: dict[int, list[int]]
    ) -> None:
        self.design, self.term, self.holder = design, term, holder
        self.rest = tuple(k for k in (() if term is None else design.terms[term]) if k != holder)
        variable, inside = design.variables[holder], {*held[holder], *self.rest}
        found = {
            at: tuple(k for k in each if k not in self.rest)
            for at, each in enumerate(design.terms)
            if set(self.rest) < set(each) <= inside and design.kinds[at] != "bar"
        }
        # What lies within one of those terms reaches it through that term's own projection.
        deeper = {j for members in found.values() if len(members) == 1 for j in held[members[0]]}
        self._aliased = [j for j in held[holder] if holder in held[j]]
        self.smaller = {at: each for at, each in found.items() if deeper.isdisjoint(each)}
        self.is_sample, self.codes = isinstance(variable, Labels), np.arange(len(variable.values))
        if not self.is_sample:
            self.codes = evenly(variable.shares, _POINTS)

    @cached_property
    def _points(self) -> Inputs:
        anywhere = tuple(each.values[0 * self.codes] for each in self.design.variables)
        return at_values(self.design, self.holder, self.codes, anywhere)

    def features(self, inputs: Inputs) -> Iterator[np.ndarray]:
        """Yield the constant, then the centred columns that span each of `smaller`."""
        for members in [(), *self.smaller.values()]:
            yield self.columns(members, inputs)

    def columns(self, members: Members, inputs: Inputs) -> np.ndarray:
        """Give one of the `features`."""
        return row_products([self._columns(k, inputs[k]) for k in members], len(inputs[0]))

    def _columns(self, k: int, inputs: np.ndarray) -> np.ndarray:
        variable = self.design.variables[k]
        if isinstance(variable, Labels):
            return (inputs[:, None] == variable.values) - variable.shares
        if type(variable) is Numbers:
            return inputs
        count = np.clip(len(self.codes) // _POINTS_PER_KNOT, 2, _KNOTS)
        knots = variable.values[np.unique(evenly(variable.shares, count))]
        splines = [np.sqrt(squared_distances(each, knots)) for each in (inputs, self._points[k])]
        return splines[0] - splines[1].mean(axis=0)

    @property
    def dof(self) -> int:
        """The degrees of freedom of what the projection leaves."""
        return len(self.codes) - self.least_squares[0].shape[1]

    @cached_property
    def least_squares(self) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal columns Q over `codes`, and the map from ``Q' f`` to `features`' weights."""
        if self._aliased:
            raise indistinguishable(self.design, self._aliased[0], self.holder)
        q, to_weights = np.zeros((len(self.codes), 0)), np.zeros((0, 0))
        first, owners = [self.holder, *(each[0] for each in self.smaller.values())], list[int]()
        for at, members in enumerate([(), *self.smaller.values()]):
            own = _to_orthonormal(columns := self.columns(members, self._points))
            shared = q.T @ columns @ own
            new, values, axes = np.linalg.svd(columns @ own - q @ shared, full_matrices=False)
            kept = values > _COLLINEAR
            # An empty cell only leaves an interaction fewer columns of its own.
            if len(members) == 1 and kept.sum() < own.shape[1]:
                other = owners[np.abs(shared @ axes[-1]).argmax()]
                raise indistinguishable(self.design, first[other], first[at])
            back = axes[kept].T / values[kept]
            below = np.zeros((len(own), q.shape[1]))
            to_weights = np.block([[to_weights, -to_weights @ shared @ back], [below, own @ back]])
            q, owners = np.hstack([q, new[:, kept]]), owners + [at] * int(kept.sum())
        if len(owners) + self.is_sample > len(self.codes):
            raise indistinguishable(self.design, first[-1], self.holder)
        return q, to_weights


def _to_orthonormal(columns: np.ndarray) -> np.ndarray:
    """Give the map from some columns to an orthonormal basis of their span."""
    lengths = np.linalg.norm(columns, axis=0)
    lengths[lengths == 0] = 1
    _, values, axes = np.linalg.svd(columns / lengths, full_matrices=False)
    kept = values > _COLLINEAR
    return axes[kept].T / values[kept] / lengths[:, None]
