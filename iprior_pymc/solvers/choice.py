"""Choosing a regression's solver: the general one, unless an acceleration is quicker.

Each is exact for the same features, so the choice changes no answer.
"""

from typing import NamedTuple

import numpy as np

from iprior_pymc.common.threads import THREADED_OPERATIONS, one_blas_thread, threads_for
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.spectra.knots import is_brownian
from iprior_pymc.noise.correlation import Given
from iprior_pymc.noise.estimated import Noise
from iprior_pymc.noise.observations import Observations
from iprior_pymc.solvers.banded import Banded
from iprior_pymc.solvers.base import Solver
from iprior_pymc.solvers.basis import basis_size, smallest_basis
from iprior_pymc.solvers.columns import Columns, Plan
from iprior_pymc.solvers.dense import Dense, dense_operations
from iprior_pymc.solvers.general import General
from iprior_pymc.solvers.rows import SMALL_VALUES
from iprior_pymc.solvers.spectral import Spectral
from iprior_pymc.solvers.updated import Updated

# Limits on the order of a matrix to diagonalise once: to be as quick as any approximation, as
# any other solver, and to be the default.
SMALL_EIGH, QUICK_EIGH, PRACTICAL_EIGH = 250, 800, 4000
PRACTICAL_OPERATIONS = 4e9  # for one likelihood: the inverse of a matrix of order 1,600
_SMALL_INVERSE = 128  # a matrix of this order is inverted whole as quickly as in parts
_HELD_VALUES = 2e7  # of dense rows, which the general solver keeps and a basis does not
_LONG_PASS = 2e8  # operations, from which cross-products replace the more precise QR of the rows


class Choice(NamedTuple):
    """What the sizes of a design say of its solver, before any work is done.

    Attributes
    ----------
    size : int
        The order of the largest matrix to factorise.
    practical : bool
        Whether it is small enough to be the default.
    quick : bool
        Whether it is so small that no approximation would be faster.
    plan : Plan or None
        That of the general solver, if it is to be used.
    """

    size: int
    practical: bool = True
    quick: bool = False
    plan: Plan | None = None
    banded: bool = False

    @property
    def is_small(self) -> bool:
        """Whether its matrices are too small for BLAS to gain from threads."""
        return self.plan.operations < THREADED_OPERATIONS if self.plan else self.size <= QUICK_EIGH

    @classmethod
    def of(
        cls, features: FeatureSet, observations: Observations, noise: Noise, weighted_prior: bool
    ) -> "Choice":
        """Weigh the solvers that apply."""
        design = features.design
        plan = Plan.of(features, _eliminable(features, observations, noise))
        whole = Plan.of(features, ())
        if whole.width <= _SMALL_INVERSE and whole.width * design.cells <= SMALL_VALUES:
            plan = whole
        practical = plan.operations < PRACTICAL_OPERATIONS / (8 if noise.keys else 1)
        practical |= plan.is_of_levels
        general = cls(plan.width, practical, plan.operations < _SMALL_INVERSE**3, plan)
        is_alike = weighted_prior or (observations.weights == 1).all()
        if observations.correlation or noise.keys or not (is_alike and design.is_iprior.all()):
            return general
        size, alone = basis_size(features), len(design.variables) == 1
        if alone and is_brownian(design.variables[0]) and size == design.cells > QUICK_EIGH:
            return cls(1, quick=True, banded=True)
        operations = dense_operations(size, len(design.blocks), len(design.shaped))
        is_grouped = plan.factor is not None and size > _SMALL_INVERSE
        if is_grouped and plan.operations < operations and not _may_commute(features, plan):
            return general
        if not design.shaped and len(design.blocks) == 1:
            return cls(size, size <= PRACTICAL_EIGH, size <= QUICK_EIGH)
        if not design.shaped and _large_block(features) is not None:
            return cls(size, size <= PRACTICAL_EIGH, size <= SMALL_EIGH)
        if size < design.cells and design.cells * size**2 > _LONG_PASS:
            return general
        return cls(size, operations < PRACTICAL_OPERATIONS, size <= _SMALL_INVERSE)


def _eliminable(features: FeatureSet, observations: Observations, noise: Noise) -> list[int] | None:
    """List the factors whose levels have independent errors; None for all."""
    if isinstance(observations.correlation, Given):
        return []
    if not noise.series:
        return None
    each = enumerate(variable.codes for variable in features.design.variables)
    return [k for k, codes in each if (codes == codes[noise.series.previous]).all()]


def choose(
    features: FeatureSet, observations: Observations, noise: Noise, weighted_prior: bool
) -> Solver:
    """Build the cheapest solver."""
    design, choice = features.design, Choice.of(features, observations, noise, weighted_prior)
    plan = choice.plan
    with one_blas_thread(choice.is_small):
        if choice.banded:
            return Banded(design, observations.pooled(design))
        if plan is None:
            basis = smallest_basis(features, observations.pooled(design))
            if not design.shaped and (diagonal := basis.diagonalised(design.reference_shape)):
                return Spectral(diagonal, design.reference_shape)
            plan = Plan.of(features)
            if (
                plan.factor is None
                or not _may_commute(features, plan)
                or basis.size <= _SMALL_INVERSE
            ):
                large = None if design.shaped else _large_block(features)
                return Dense(basis) if large is None else Updated(basis, large)
        plan.require_room(observations.rows if observations.correlation else design.cells)
        return General(Columns(features, plan), observations, noise, weighted_prior)


def suits_cross_products(size: int, cells: int, rows: int) -> bool:
    """Say whether a pass over so many `rows` is quicker by the general solver than in a basis."""
    is_long = rows * size**2 > _LONG_PASS / 10
    return is_long and size < min(cells, _HELD_VALUES / cells)


def general_solver(
    features: FeatureSet, observations: Observations, noise: Noise, weighted_prior: bool
) -> Solver:
    """Build the general solver, for a model that an acceleration serves too."""
    plan = Plan.of(features)
    with threads_for(plan.operations):
        return General(Columns(features, plan), observations, noise, weighted_prior)


def _large_block(features: FeatureSet) -> int | None:
    """Find the block, if there is one, beside which all the others are of low rank."""
    design, size = features.design, basis_size(features)
    used = features if size < design.cells else FeatureSet(design)  # a basis of cells is exact
    widths = [used.width(block.members) for block in design.blocks]
    rest = sum(widths) - max(widths)
    return widths.index(max(widths)) if size > 40 and 0 < rest <= min(size / 4, 400) else None


def _may_commute(features: FeatureSet, plan: Plan) -> bool:
    """Say whether a design with a factor is small and balanced enough to diagonalise."""
    design = features.design
    if design.shaped or type(features) is not FeatureSet or plan.factor is None:
        return False
    balanced = np.ptp(design.variables[plan.factor].shares) == 0 or len(design.blocks) == 1
    return balanced and basis_size(features) <= QUICK_EIGH and design.cells <= 5 * QUICK_EIGH
