"""Estimated shapes, as further terms of a `LinearForm` that are tabulated on a grid.

The design is interpolated between all the nodes, to about 1e-5. The whitening need only be rough,
so it blends a few *knots*. Positive weights keep even a small eigenvalue about right.
"""

from collections.abc import Iterator

import numpy as np

from iprior_pymc.design.terms import Design
from iprior_pymc.engines.latent.linear_form import LinearForm, total
from iprior_pymc.engines.latent.space import Space
from iprior_pymc.solvers.loadings import Loadings

NODES = 100
_MAX_VALUES = 3e7  # in the loadings at all the nodes
_REACH = 5.0  # of the grid, to each side of a log lengthscale's estimate
_HURST_STEP, _LENGTH_STEP = 0.1, 0.5  # between knots


def can_interpolate(space: Space) -> bool:
    """Say whether no block has two shapes, and the tables are small enough."""
    design, plan = space.design, space.columns.plan
    counts = [len({*block.members} & {*design.shaped}) for block in design.blocks]
    each = plan.mixed**2 + plan.levels * space.columns.local_iprior**2
    return max(counts) <= 1 and NODES * sum(counts) * each <= _MAX_VALUES


def _grid(design: Design, at: int, centre: float) -> tuple[np.ndarray, np.ndarray]:
    """Give a shape's nodes and its knots."""
    if design.smooth(design.shaped[at]).option == "hurst":
        return np.linspace(1e-6, 1, NODES), np.arange(_HURST_STEP / 2, 1, _HURST_STEP)
    knots = np.arange(1 - _REACH, _REACH, _LENGTH_STEP)
    return centre + np.linspace(-_REACH, _REACH, NODES), centre + knots


def _blends(nodes: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Give each knot's quadratic B-spline at the nodes, scaled so that they sum to 1."""
    gaps = np.abs(nodes.clip(knots[0], knots[-1]) - knots[:, None]) / (knots[1] - knots[0])
    weights = (1.5 - gaps).clip(0) ** 2 - 3 * (0.5 - gaps).clip(0) ** 2
    return weights / weights.sum(axis=0)


class Terms:
    """The terms of a `form` at a `shape`, then the changes to each knot, and last the nodes'."""

    def __init__(self, form: LinearForm, shape: np.ndarray) -> None:
        self._form, self._shape, design = form, shape, form.space.design
        self._grids = [_grid(design, at, shape[at]) for at in range(len(design.shaped))]
        self._loadings = form.loadings(shape)
        # Each term's term of the form, its shape or -1, and its table.
        self._rows = [(t, -1, np.ones(NODES)) for t in range(len(self._loadings))]
        for at, (nodes, knots) in enumerate(self._grids):
            for knot, table in zip(knots, _blends(nodes, knots), strict=True):
                moved = self._moved(at, knot)
                for t in form.holding(at):
                    self._loadings.append(total([moved[t], self._loadings[t]], [1, -1]))
                    self._rows.append((t, at, table))

    def _moved(self, at: int, value: float) -> list[Loadings]:
        shape = np.where(np.arange(len(self._shape)) == at, value, self._shape)
        return self._form.loadings(shape, only_iprior=True)

    def rough(self) -> tuple[list[Loadings], list[int]]:
        """Give the loadings of all but the nodes, and the form's term that each goes with."""
        return self._loadings, [row[0] for row in self._rows]

    def fields(self, is_interpolated: bool) -> dict[str, np.ndarray]:
        """Give the terms and the design as fields of a `compiled.Map`."""
        form, rows, count = self._form, [*self._rows], len(self._form.factors)
        shaped = {t for at in range(len(self._grids)) for t in form.holding(at)}

        def loadings() -> Iterator[Loadings]:
            none = total(self._loadings[:1], [0.0])
            for t, own in enumerate(self._loadings):
                is_used = t < count and t not in shaped and (is_interpolated or not shaped)
                yield own if is_used else none
            for at, (nodes, _) in enumerate(self._grids if is_interpolated else ()):
                for node, table in zip(nodes, np.eye(NODES), strict=True):
                    moved = self._moved(at, node)
                    rows.extend((t, at, table) for t in form.holding(at))
                    yield from (moved[t] for t in form.holding(at))

        fields, first = form.design(loadings()), form.space.parameters.monomials
        terms, shapes, tables = map(np.array, zip(*rows, strict=True))
        grids = np.ones((form.powers.shape[2], 2))
        for at, (nodes, _) in enumerate(self._grids):
            grids[first + at] = nodes[0], nodes[1] - nodes[0]
        keys = np.r_[np.where(shapes < 0, -1, first + shapes), -1]
        return fields | {
            "factors": form.factors[terms],
            "powers": form.powers[:, terms],
            "tables": tables,
            "grids": grids,
            "spans": np.column_stack([keys, fields["spans"]]),
        }
