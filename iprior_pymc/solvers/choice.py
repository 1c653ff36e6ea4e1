"""Choosing a solver from the structure of a design."""

from dataclasses import dataclass

import numpy as np

from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.spectra.knots import is_brownian
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.solvers.banded import Banded
from iprior_pymc.solvers.base import Solver
from iprior_pymc.solvers.basis import basis_size, smallest_basis
from iprior_pymc.solvers.cross_products import Known
from iprior_pymc.solvers.dense import Dense, dense_operations
from iprior_pymc.solvers.elimination import Elimination
from iprior_pymc.solvers.grouped import Grouped
from iprior_pymc.solvers.grouping import Grouping
from iprior_pymc.solvers.sparse import Sparse
from iprior_pymc.solvers.spectral import Spectral
from iprior_pymc.solvers.updated import Updated

# Limits on the order of a matrix to diagonalise once: to be as quick as any approximation, as
# any other solver, and to be the default.
SMALL_EIGH, QUICK_EIGH, PRACTICAL_EIGH = 250, 800, 4000
PRACTICAL_OPERATIONS = 4e9  # for one likelihood: the inverse of a matrix of order 1,600
PRACTICAL_LEVELS = 3400  # of factors beside the eliminated one, which no approximation can shrink
_SMALL_INVERSE = 128  # a matrix of this order is inverted whole as quickly as in parts
_USUAL_EVALUATIONS = 30  # of the likelihood in one search, to weigh against a pass over the rows
_LONG_PASS = 2e8  # operations, from which cross-products replace the more precise QR of the rows


@dataclass(frozen=True)
class Plan:
    """What the sizes of a design say of its solver, before any work is done.

    Attributes
    ----------
    size : int
        The order of the largest matrix to factorise.
    practical : bool
        Whether it is small enough to be the default.
    quick : bool
        Whether it is so small that no approximation would be faster.
    split : Grouping, Elimination or None
        How the design splits around its largest factor, if the solver is to use that.
    """

    size: int
    practical: bool = True
    quick: bool = False
    split: Grouping | Elimination | None = None
    banded: bool = False

    @classmethod
    def of(cls, features: FeatureSet, correlated: bool) -> "Plan":
        """Plan for errors that are independent, or `correlated`."""
        design, size = features.design, basis_size(features)
        alone = len(design.variables) == 1 and is_brownian(design.variables[0])
        if alone and size == design.cells > QUICK_EIGH and not correlated:
            return cls(1, quick=True, banded=True)
        operations = dense_operations(size, len(design.blocks), len(design.shaped))
        split = None if correlated else _split(features, size, operations)
        if split:
            practical = split.operations < PRACTICAL_OPERATIONS
            if isinstance(split, Elimination) and 10 * split.dense < split.width:
                practical = split.width <= PRACTICAL_LEVELS
            return cls(split.width, practical, split.operations < _SMALL_INVERSE**3, split)
        if not design.shaped and len(design.blocks) == 1:
            return cls(size, size <= PRACTICAL_EIGH, size <= QUICK_EIGH)
        if not design.shaped and _large_block(features) is not None:
            return cls(size, size <= PRACTICAL_EIGH, size <= SMALL_EIGH)
        return cls(size, operations < PRACTICAL_OPERATIONS, size <= _SMALL_INVERSE)


def _split(features: FeatureSet, size: int, operations: float) -> Grouping | Elimination | None:
    """Choose a solver that spares the `operations` of one basis of this `size`, if any does."""
    cells, grouping = features.design.cells, Grouping.of(features)
    is_large = size > _SMALL_INVERSE
    if grouping and _truncates_groups(features, grouping):
        return grouping
    if grouping and is_large and grouping.operations < operations:
        size, operations = grouping.width, grouping.operations
    else:
        grouping = None
    elimination = Elimination.of(features)
    if elimination is None or elimination.dense >= cells:
        return grouping
    one_pass = cells * size**2 * (size < cells)
    is_crossed = elimination.width > elimination.dense and is_large
    is_long = one_pass > _LONG_PASS and type(features) is FeatureSet
    # Without a factor to eliminate, one block or one large one is best diagonalised once.
    is_long &= grouping is not None or (
        len(features.design.blocks) > 1 and _large_block(features) is None
    )
    worth_trying = (
        is_crossed
        or is_long
        or (isinstance(features, Truncated) and len(features.design.blocks) > 1)
    )
    saves = elimination.operations < operations + one_pass / _USUAL_EVALUATIONS
    return elimination if worth_trying and saves else grouping


def _truncates_groups(features: FeatureSet, grouping: Grouping) -> bool:
    """Say whether a basis would share landmarks among groups that can each have them all."""
    whole = sum(
        features.width(tuple(sorted((grouping.factor, *part))))
        for part in grouping.parts[: grouping.crossed]
    )
    return whole < grouping.groups * grouping.local and basis_size(features) < features.design.cells


def choose(features: FeatureSet, pooled: Pooled, known: Known | None = None) -> Solver:
    """Build the cheapest solver that is exact for these features.

    Calls with the same rows may share a dict of `known` cross-products.
    """
    plan = Plan.of(features, correlated=pooled.root.ndim == 2)
    with one_blas_thread(plan.size <= QUICK_EIGH):
        return _build(features, pooled, plan, known)


def _build(features: FeatureSet, pooled: Pooled, plan: Plan, known: Known | None) -> Solver:
    design = features.design
    if plan.banded:
        return Banded(design, pooled)
    if plan.split is None or _may_commute(features):
        basis = smallest_basis(features, pooled)
        if not design.shaped and (diagonal := basis.diagonalised(design.reference_shape)):
            return Spectral(diagonal, design.reference_shape)
    if isinstance(plan.split, Grouping):
        return Grouped(features, plan.split, pooled)
    if isinstance(plan.split, Elimination):
        return Sparse(features, plan.split, pooled, known)
    large = None if design.shaped else _large_block(features)
    return Dense(basis) if large is None else Updated(basis, large)


def _large_block(features: FeatureSet) -> int | None:
    """Find the block, if there is one, beside which all the others are of low rank."""
    widths = [features.width(block.members) for block in features.design.blocks]
    size, rest = basis_size(features), sum(widths) - max(widths)
    return widths.index(max(widths)) if size > 40 and 0 < rest <= min(size / 4, 400) else None


def _may_commute(features: FeatureSet) -> bool:
    """Say whether a design with factors is small and balanced enough to try the spectral solver."""
    design, grouping = features.design, Grouping.of(features)
    if design.shaped or type(features) is not FeatureSet or grouping is None:
        return False
    balanced = np.ptp(design.variables[grouping.factor].shares) == 0 or len(design.blocks) == 1
    return balanced and basis_size(features) <= QUICK_EIGH and design.cells <= 5 * QUICK_EIGH
