"""Estimated shapes, as further terms of a `LinearForm` that are tabulated on a grid.

The design and the whitening are interpolated between all the nodes, to about 1e-5, or for a product
of two shapes between every third, to 1e-3. Where that is not possible, the design is computed anew
at each step, and the whitening blends a few *knots* of each shape in turn. Positive weights keep
even a small eigenvalue about right.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from iprior_pymc.design.terms import Design
from iprior_pymc.engines.latent.linear_form import LinearForm, shapes_of_blocks, total
from iprior_pymc.engines.latent.space import Space

NODES = 100
_PAIRED_NODES = 29  # along each shape of a product
_MAX_VALUES = 5e7  # in the loadings at all the nodes
_REACH = 5.0  # of the grid, to each side of a log lengthscale's estimate
_PAIRED_REACH = 3.5  # toward long ones, where the kernel has all but stopped changing
_HURST_STEP, _LENGTH_STEP = 0.1, 0.5  # between knots


class _Node(NamedTuple):
    """A value of a shape, its weight at each of the `NODES`, and whether it `is_spaced`."""

    value: float
    table: np.ndarray
    is_spaced: bool


def can_interpolate(space: Space) -> bool:
    """Say whether no block has three shapes, and the tables are small enough."""
    plan, counts = space.columns.plan, [*map(len, shapes_of_blocks(space.design))]
    each = plan.mixed**2 + plan.levels * space.columns.local_iprior**2
    nodes = NODES * counts.count(1) + _PAIRED_NODES**2 * counts.count(2)
    return max(counts, default=0) <= 2 and nodes * each <= _MAX_VALUES


def _grid(design: Design, at: int, centre: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give a shape's nodes, those for a product, and its knots."""
    if design.smooth(design.shaped[at]).option == "hurst":
        knots = np.arange(_HURST_STEP / 2, 1, _HURST_STEP)
        return np.linspace(1e-6, 1, NODES), np.linspace(1e-6, 1, _PAIRED_NODES), knots
    return (
        centre + np.linspace(-_REACH, _REACH, NODES),
        centre + np.linspace(-_REACH, _PAIRED_REACH, _PAIRED_NODES),
        centre + np.arange(1 - _REACH, _REACH, _LENGTH_STEP),
    )


def _blends(nodes: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Give each knot's quadratic B-spline at the nodes, scaled so that they sum to 1."""
    gaps = np.abs(nodes.clip(knots[0], knots[-1]) - knots[:, None]) / (knots[1] - knots[0])
    weights = (1.5 - gaps).clip(0) ** 2 - 3 * (0.5 - gaps).clip(0) ** 2
    return weights / weights.sum(axis=0)


def _cubics(nodes: np.ndarray, few: np.ndarray) -> np.ndarray:
    """Give the weight of each of a `few` even points in the cubic through the four nearest."""
    places = np.interp(nodes, few, np.arange(len(few)))
    first, weights = (
        (places.astype(int) - 1).clip(0, len(few) - 4),
        np.zeros((len(few), len(nodes))),
    )
    for j in range(4):
        factors = [(places - first - k) / (j - k) for k in range(4) if k != j]
        weights[first + j, np.arange(len(nodes))] = np.prod(factors, axis=0)
    return weights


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
        self._form, self._is_interpolated, design = form, is_interpolated, form.space.design
        self._grids = [_grid(design, at, shape[at]) for at in range(len(design.shaped))]
        self.loadings, flat = form.loadings(shape), np.ones(NODES)
        # Each term's source, its two shapes or -1, their tables, and whether it is spaced.
        rows = [(t, [-1, -1], [flat, flat], True) for t in range(len(self.loadings))]
        holding: dict[tuple[int, ...], list[int]] = {}
        for t, own in enumerate(shapes_of_blocks(design)):
            for shapes in [own] if own and is_interpolated else zip(own):
                holding.setdefault(shapes, []).append(t)
        for shapes, terms in holding.items():
            for nodes in product(*(self._nodes(at, len(shapes) > 1) for at in shapes)):
                values, tables, are_spaced = zip(*nodes, strict=True)
                (moved := shape.copy())[[*shapes]] = values
                for t, there in zip(terms, form.of_iprior(moved, terms), strict=True):
                    self.loadings.append(total([there, self.loadings[t]], [1, -1]))
                    rows.append((t, [*shapes, -1][:2], [*tables, flat][:2], all(are_spaced)))
        self.sources, self._shapes, self._tables, self.is_spaced = map(
            np.array, zip(*rows, strict=True)
        )

    def _nodes(self, at: int, is_paired: bool) -> list[_Node]:
        nodes, few, knots = self._grids[at]
        if is_paired:
            return [*map(_Node, few, _cubics(nodes, few), np.arange(len(few)) % 6 == 4)]
        if not self._is_interpolated:
            return [*map(_Node, knots, _blends(nodes, knots), [True] * len(knots))]
        nearest = np.abs(nodes - knots[:, None]).argmin(axis=1)
        return [*map(_Node, nodes, np.eye(NODES), np.isin(np.arange(NODES), nearest))]

    def fields(self) -> dict[str, np.ndarray]:
        """Give the terms and the design as fields of a `compiled.Map`."""
        form, none = self._form, total(self.loadings[:1], [0.0])
        has_design = self._is_interpolated or not self._grids
        fields = form.design(own if has_design else none for own in self.loadings)
        first, grids = form.space.parameters.monomials, np.ones((form.powers.shape[2], 2))
        for at, (nodes, *_) in enumerate(self._grids):
            grids[first + at] = nodes[0], nodes[1] - nodes[0]
        keys = np.vstack([np.where(self._shapes < 0, -1, first + self._shapes), [-1, -1]])
        return fields | {
            "factors": form.factors[self.sources],
            "powers": form.powers[:, self.sources],
            "tables": self._tables.reshape(-1, NODES),
            "grids": grids,
            "spans": np.column_stack([fields["spans"], keys]),
        }
