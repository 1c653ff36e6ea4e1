"""Which factor the sparse solver eliminates, and how large that leaves the rest."""

from dataclasses import dataclass

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.solvers import stacks
from iprior_pymc.solvers.columns import large_factors

_MAX_VALUES = 1e8  # between the local and the shared columns, which predictions hold as dense


@dataclass(frozen=True)
class Elimination:
    """The sizes of the sparse solver for a design.

    Attributes
    ----------
    factor : int or None
        The variable to eliminate, which has so many `levels`, each with `local` columns.
    width, dense : int
        The number of shared columns, and of those that are not indicators.
    """

    factor: int | None
    levels: int
    local: int
    width: int
    dense: int

    @classmethod
    def of(cls, features: FeatureSet) -> "Elimination | None":
        """Plan, without computing anything; None if the solver does not apply."""
        design, large = features.design, large_factors(features.design)
        if design.shaped or any(len(large.keys() & set(b.members)) > 1 for b in design.blocks):
            return None
        each, plain = dict.fromkeys(large, 0), 0
        for block in design.blocks:
            width = features.width(tuple(k for k in block.members if k not in large))
            crossed = large.keys() & set(block.members)
            plain += width * (1 + len(crossed))
            for k in crossed:
                each[k] += width
        factor = max(large, key=lambda k: large[k] * each[k], default=None)
        others = sum(large[k] * each[k] for k in large if k != factor)
        levels, local = (0, 0) if factor is None else (large[factor], each[factor])
        if levels * local * (plain + others) > _MAX_VALUES:
            return None
        return cls(factor, levels, local, plain + others, plain)

    @property
    def operations(self) -> float:
        """Count `Solver.operations`: products within each level, then a symmetric inverse."""
        each = self.local * (self.local + self.dense) * (stacks.PASSES + self.local + self.dense)
        return 2.0 * self.levels * each + self.width**3
