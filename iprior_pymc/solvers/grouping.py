"""Reducing a design with one grouping factor to a few rows for each group."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from iprior_pymc.common.factorisations import triangle
from iprior_pymc.common.rows import chunks
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.variables import Labels
from iprior_pymc.solvers import stacks

MAX_VALUES = 2e7


@dataclass(frozen=True)
class Grouping:
    """How the blocks of a design split around a factor.

    Attributes
    ----------
    factor : int
        The variable with the most levels.
    parts : list of tuple of int
        The distinct products of other variables, those that are crossed with the factor first.
    crossed : int
        How many of `parts` are crossed with it.
    local, width : int
        Bounds on the number of features of the crossed parts, and of all parts.
    depth : int
        The rows that each group is reduced to: `local`, unless every group has fewer.
    """

    factor: int
    groups: int
    parts: list[tuple[int, ...]]
    crossed: int
    local: int
    width: int
    depth: int

    @classmethod
    def of(cls, features: FeatureSet) -> "Grouping | None":
        """Plan the split, without computing anything; None if it has no factor or is too large."""
        design = features.design
        levels = {k: len(v.levels) for k, v in enumerate(design.variables) if isinstance(v, Labels)}
        if not levels:
            return None
        factor = max(levels, key=levels.__getitem__)
        members = [block.members for block in design.blocks]
        crossed = {tuple(k for k in each if k != factor): 0 for each in members if factor in each}
        parts = list(crossed | {each: 0 for each in members if factor not in each})
        local, width = (sum(map(features.width, each)) for each in (crossed, parts))
        depth = min(local, int(np.bincount(design.cell_codes[factor]).max()))
        if (levels[factor] * depth + width) * width > MAX_VALUES:
            return None
        return cls(factor, levels[factor], parts, len(crossed), local, width, depth)

    @property
    def operations(self) -> float:
        """Count `Solver.operations`: products within each group, then Woodbury's small system."""
        each = self.depth * self.width * (stacks.PASSES + self.depth + self.width) / 2
        return 4.0 * (self.groups * each + self.width**3)


def reduce_groups(
    features: FeatureSet, grouping: Grouping, pooled: Pooled
) -> tuple[np.ndarray, np.ndarray]:
    """Rotate each group's rows so that its crossed features fill only the first few.

    Returns
    -------
    stack : ndarray of shape (groups and more, depth, all features and targets)
        Each group's first rows. What is left of all the groups follows, as further groups whose
        crossed features are zero.
    outside : ndarray
        A root of the parts of the targets that no feature reaches.
    """
    parts = [features[members] for members in grouping.parts]
    local = sum(part.width for part in parts[: grouping.crossed])
    width = sum(part.width for part in parts)
    columns = width + pooled.targets.shape[1]
    depth = min(grouping.depth, local)
    stack = np.zeros((grouping.groups, depth, columns))
    rest = np.zeros((columns - local, columns - local))
    codes = features.design.cell_codes[grouping.factor]
    for groups, cells, real in _batches(codes, columns):
        upper = np.zeros((len(groups), 0, columns))
        for span in chunks(cells.shape[1], len(groups) * columns, least=8 * columns):
            flat = cells[:, span].ravel()
            rows = np.hstack([part.right(flat) for part in parts]) * pooled.root[flat, None]
            rows = np.hstack([rows, pooled.targets[flat]]).reshape(len(groups), -1, columns)
            rows *= real[:, span, None]
            upper = np.linalg.qr(np.hstack([upper, rows]) if upper.size else rows, mode="r")
        stack[groups, : upper.shape[1]] = upper[:, :local]
        rest = triangle(np.vstack([rest, upper[:, local:, local:].reshape(-1, len(rest))]))
    shared = width - local
    further = np.zeros((-(-shared // depth) * depth, columns))
    further[:shared, local:] = rest[:shared]
    stack = np.concatenate([stack, further.reshape(-1, depth, columns)])
    return stack, np.vstack([rest[shared:, shared:], pooled.outside])


def _batches(
    codes: np.ndarray, columns: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield groups of similar size, a padded table of their cells, and which entries are real."""
    sizes = np.bincount(codes)
    order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    starts = np.cumsum(sizes) - sizes
    classes = np.ceil(3 * np.log2(sizes))
    for size_class in np.unique(classes):
        members = np.flatnonzero(classes == size_class)
        steps = np.arange(sizes[members].max())
        for batch in chunks(len(members), 4 * len(steps) * columns):
            groups = members[batch]
            real = steps < sizes[groups, None]
            yield groups, order[starts[groups, None] + steps * real], real
