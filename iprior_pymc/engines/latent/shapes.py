"""Estimated shapes, as further terms of a `LinearForm` that are tabulated on a grid.

The whitening need only be rough, so it follows a parabola through three shapes, along a coordinate
that levels off beyond them. The design is interpolated between all the nodes, to about 1e-5.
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
_HURST_STEP, _LENGTH_STEP = 0.12, 0.4  # between the shapes of a parabola


def can_interpolate(space: Space) -> bool:
    """Say whether no block has two shapes, and the tables are small enough."""
    design, plan = space.design, space.columns.plan
    counts = [len({*block.members} & {*design.shaped}) for block in design.blocks]
    each = plan.mixed**2 + plan.levels * space.columns.local_iprior**2
    return max(counts) <= 1 and NODES * sum(counts) * each <= _MAX_VALUES


def _grid(design: Design, at: int, centre: float) -> tuple[np.ndarray, float]:
    """Give a shape's nodes, and its parabola's step."""
    if design.smooth(design.shaped[at]).option == "hurst":
        return np.linspace(1e-6, 1, NODES), min(_HURST_STEP, centre / 2, (1 - centre) / 2)
    return centre + np.linspace(-_REACH, _REACH, NODES), _LENGTH_STEP


class Terms:
    """The terms of a `form` at a `shape`, then the parabolas' and last the nodes'."""

    def __init__(self, form: LinearForm, shape: np.ndarray) -> None:
        self._form, self._shape, design = form, shape, form.space.design
        self._grids = [_grid(design, at, shape[at]) for at in range(len(design.shaped))]
        self._loadings = form.loadings(shape)
        # Each term's term of the form, its shape or -1, and its table.
        self._rows = [(t, -1, np.ones(NODES)) for t in range(len(self._loadings))]
        for at, (nodes, step) in enumerate(self._grids):
            up, down = (self._moved(at, shape[at] + sign * step) for sign in (1, -1))
            along = 1.5 * np.tanh((nodes - shape[at]) / (1.5 * step))
            for t in form.holding(at):
                three = up[t], self._loadings[t], down[t]
                self._loadings += [total(three, [0.5, 0, -0.5]), total(three, [0.5, -1, 0.5])]
                self._rows += [(t, at, along), (t, at, along**2)]

    def _moved(self, at: int, value: float) -> list[Loadings]:
        shape = np.where(np.arange(len(self._shape)) == at, value, self._shape)
        return self._form.loadings(shape, only_iprior=True)

    def parabolas(self) -> tuple[list[Loadings], list[int]]:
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
