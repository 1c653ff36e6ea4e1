"""Choosing a solver from the structure of a design."""

from dataclasses import dataclass

import numpy as np

from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.solvers.banded import Banded, is_brownian
from iprior_pymc.solvers.base import Solver
from iprior_pymc.solvers.basis import basis_size, smallest_basis
from iprior_pymc.solvers.dense import Dense, dense_operations
from iprior_pymc.solvers.grouped import Grouped
from iprior_pymc.solvers.grouping import Grouping
from iprior_pymc.solvers.spectral import Spectral
from iprior_pymc.solvers.updated import Updated

QUICK_EIGH = 800
PRACTICAL_EIGH = 4000
PRACTICAL_OPERATIONS = 4e9  # for one likelihood: the inverse of a matrix of order 1,600
_LEAST_GROUPED = 100  # a smaller matrix is inverted whole in fewer steps than groups take


@dataclass(frozen=True)
class Plan:
    """What the sizes of a design say of its solver, before any work is done.

    Attributes
    ----------
    size : int
        The order of the largest matrix to factorise.
    practical : bool
        Whether it is small enough to be the default.
    """

    banded: bool
    grouping: Grouping | None
    size: int
    practical: bool

    @classmethod
    def of(cls, features: FeatureSet, correlated: bool) -> "Plan":
        """Plan for errors that are independent, or `correlated`."""
        design, size = features.design, basis_size(features)
        if is_brownian(design) and size == design.cells > QUICK_EIGH and not correlated:
            return cls(True, None, 1, True)
        operations = dense_operations(size, len(design.blocks), len(design.shaped))
        one_eigh = not design.shaped and (
            len(design.blocks) == 1 or _large_block(features) is not None
        )
        grouping = None if correlated else Grouping.of(features)
        if grouping and (
            (size > _LEAST_GROUPED and grouping.operations < operations)
            or _truncates_groups(features, grouping)
        ):
            return cls(False, grouping, grouping.width, grouping.operations < PRACTICAL_OPERATIONS)
        return cls(
            False,
            None,
            size,
            size <= PRACTICAL_EIGH if one_eigh else operations < PRACTICAL_OPERATIONS,
        )


def _truncates_groups(features: FeatureSet, grouping: Grouping) -> bool:
    """Say whether a basis would share landmarks among groups that can each have them all."""
    whole = sum(
        features.width(tuple(sorted((grouping.factor, *part))))
        for part in grouping.parts[: grouping.crossed]
    )
    return whole < grouping.groups * grouping.local and basis_size(features) < features.design.cells


def choose(features: FeatureSet, pooled: Pooled) -> Solver:
    """Build the cheapest solver that is exact for these features."""
    plan = Plan.of(features, correlated=pooled.root.ndim == 2)
    with one_blas_thread(plan.size <= QUICK_EIGH):
        return _build(features, pooled, plan)


def _build(features: FeatureSet, pooled: Pooled, plan: Plan) -> Solver:
    design = features.design
    if plan.banded:
        return Banded(design, pooled)
    if plan.grouping and not _may_commute(features, plan.grouping):
        return Grouped(features, plan.grouping, pooled)
    basis = smallest_basis(features, pooled)
    if not design.shaped and (diagonal := basis.diagonalised(design.reference_shape)):
        return Spectral(diagonal, design.reference_shape)
    if plan.grouping:
        return Grouped(features, plan.grouping, pooled)
    large = None if design.shaped else _large_block(features)
    return Dense(basis) if large is None else Updated(basis, large)


def _large_block(features: FeatureSet) -> int | None:
    """Find the block, if there is one, beside which all the others are of low rank."""
    widths = [features.width(block.members) for block in features.design.blocks]
    size, rest = basis_size(features), sum(widths) - max(widths)
    return widths.index(max(widths)) if size > 40 and 0 < rest <= min(size / 4, 400) else None


def _may_commute(features: FeatureSet, grouping: Grouping) -> bool:
    """Say whether a grouped design is small and balanced enough to try the spectral solver."""
    design = features.design
    balanced = np.ptp(design.variables[grouping.factor].shares) == 0 or len(design.blocks) == 1
    small = basis_size(features) <= QUICK_EIGH and design.cells <= 5 * QUICK_EIGH
    return balanced and small and not design.shaped and not _truncates_groups(features, grouping)
