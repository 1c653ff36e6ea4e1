"""A latent model's function at its units, with the parameters on their own scale."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.parameters.definitions import Parameters
from iprior_pymc.solvers import operator, space
from iprior_pymc.solvers.columns import Columns, Plan
from iprior_pymc.solvers.loadings import Matrix, Slope

FLAT_SD = 1000.0  # on the link's scale, which shrinks an effect by a millionth of its variance


class Space(space.Space):
    """The map from standard normal weights to f. A last weight is the intercept's.

    Parameters
    ----------
    features : FeatureSet
    parameters : Parameters
    cell_of_unit : ndarray
        Each unit's cell. A cell is several units if its rows have different offsets.
    plan : Plan, optional

    Attributes
    ----------
    units : Rows
    width : int
        The numbers that a row holds.
    """

    def __init__(
        self,
        features: FeatureSet,
        parameters: Parameters,
        cell_of_unit: np.ndarray,
        plan: Plan | None = None,
    ) -> None:
        design, plan = features.design, plan or Plan.of(features)
        plan.require_room(len(cell_of_unit))
        columns, counts = Columns(features, plan), np.bincount(design.cell_of_row, design.counts)
        cells = columns.at_cells()
        super().__init__(columns, cells, cells.cross_products(counts), FLAT_SD * parameters.unit)
        self.parameters, self.cell_of_unit = parameters, cell_of_unit
        self.units = cells[cell_of_unit] if len(cell_of_unit) > len(cells) else cells
        self.width = plan.dense + plan.local + plan.on_cells * design.cells

    @cached_property
    def sizes(self) -> np.ndarray:
        """The sd of f that each block gives with a unit coefficient."""
        return self.norms / np.sqrt(self.design.counts.sum())

    @cached_property
    def spreads(self) -> np.ndarray:
        """The factors that put a posterior's flat weights on the link's scale."""
        spreads = np.ones(self.size)
        spreads[self.flat] = FLAT_SD
        return spreads

    def at(self, logs: np.ndarray, signs: np.ndarray) -> "Operator":
        """Set the parameters."""
        return Operator(self, logs, signs)


class Operator(operator.Operator):
    """The function at given parameters."""

    space: Space

    def __init__(self, space: Space, logs: np.ndarray, signs: np.ndarray) -> None:
        parameters, self.logs, self.signs = space.parameters, logs, signs
        super().__init__(space, parameters.coefficients(logs, signs), parameters.shape(logs))

    def design(self, intercept: float) -> Matrix:
        """Give X, which carries the weights to the units, where the intercept has this sd."""
        first, *others = self.loadings.parts
        first = first._replace(matrix=first.matrix.copy())
        first.matrix[0, -1] = intercept
        return Matrix(self.space.units, replace(self.loadings, parts=[first, *others]))

    def in_logs(self, slope: Slope) -> np.ndarray:
        """Turn a gradient in the loadings into one in the parameters' logs."""
        parameters = self.space.parameters
        in_coefficients, in_shape = np.split(self.pullback(slope), [len(self.coefficients)])
        gradient = (self.coefficients * in_coefficients) @ parameters.exponents
        parameters.shape(gradient)[:] = in_shape
        return gradient
