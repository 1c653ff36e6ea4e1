"""Estimated shapes, as further terms of a `LinearForm` that are tabulated on a grid.

The design and the whitening are interpolated between all the nodes, to about 1e-5. Where that is
not possible, the design is computed anew at each step, and the whitening blends a few *knots*.
Positive weights keep even a small eigenvalue about right.
"""

import numpy as np

from iprior_pymc.design.terms import Design
from iprior_pymc.engines.latent.linear_form import LinearForm, total
from iprior_pymc.engines.latent.space import Space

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
    """The terms of a `form` at a `shape`, and then the changes to each node or knot.

    Attributes
    ----------
    loadings : list of Loadings
    sources : ndarray
        The form's term that each goes with.
    is_spaced : ndarray
        Whether each is among a few whose images span nearly all of the others'.
    """

    def __init__(self, form: LinearForm, shape: np.ndarray, is_interpolated: bool) -> None:
        self._form, design = form, form.space.design
        self._has_design = is_interpolated or not design.shaped
        self._grids = [_grid(design, at, shape[at]) for at in range(len(design.shaped))]
        self.loadings = form.loadings(shape)
        # Each term's term of the form, its shape or -1, its table, and whether it is spaced.
        rows = [(t, -1, np.ones(NODES), True) for t in range(len(self.loadings))]
        for at, (nodes, knots) in enumerate(self._grids):
            places = nodes if is_interpolated else knots
            tables = np.eye(NODES) if is_interpolated else _blends(nodes, knots)
            spaced = np.abs(places - knots[:, None]).argmin(axis=1)
            for i, (place, table) in enumerate(zip(places, tables, strict=True)):
                moved = form.loadings(np.where(np.arange(len(shape)) == at, place, shape), True)
                for t in form.holding(at):
                    self.loadings.append(total([moved[t], self.loadings[t]], [1, -1]))
                    rows.append((t, at, table, i in spaced))
        self.sources, self._shapes, self._tables, self.is_spaced = map(
            np.array, zip(*rows, strict=True)
        )

    def fields(self) -> dict[str, np.ndarray]:
        """Give the terms and the design as fields of a `compiled.Map`."""
        form, none = self._form, total(self.loadings[:1], [0.0])
        fields = form.design(own if self._has_design else none for own in self.loadings)
        first, grids = form.space.parameters.monomials, np.ones((form.powers.shape[2], 2))
        for at, (nodes, _) in enumerate(self._grids):
            grids[first + at] = nodes[0], nodes[1] - nodes[0]
        keys = np.r_[np.where(self._shapes < 0, -1, first + self._shapes), -1]
        return fields | {
            "factors": form.factors[self.sources],
            "powers": form.powers[:, self.sources],
            "tables": self._tables,
            "grids": grids,
            "spans": np.column_stack([keys, fields["spans"]]),
        }
