"""The weights that new rows bring to a latent function's smooth terms.

The formulas and solvers are regression's, with the likelihood's mean curvature for the errors'
precision, and its gradient for ``inv(V) r``. They are taken at one typical value of the scales.
"""

import numpy as np

from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import Inputs
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent.gaussian import Gaussian
from iprior_pymc.engines.latent.space import Operator
from iprior_pymc.solvers.augmentation import Augmentation
from iprior_pymc.solvers.base import OwnWeight, Point
from iprior_pymc.solvers.choice import choose


class NewWeights:
    """The augmentation at the scales of `operator`, where the weights' posterior is `gaussian`."""

    def __init__(self, operator: Operator, gaussian: Gaussian) -> None:
        self.operator, space = operator, operator.space
        counts = np.bincount(space.design.cell_of_row, space.design.counts)
        self._rows, functions = counts.sum(), gaussian.link.functions
        self._root = np.sqrt(np.einsum("iaa->", gaussian.precisions) / (self._rows * functions))
        pooled = Pooled(np.sqrt(counts), np.zeros((len(counts), 2)), np.zeros((1, 2)))
        self._solver = choose(space.features, pooled).frozen(operator.shape)
        self._point = Point(self._root * operator.coefficients, operator.shape, 0.0)
        self._scores = np.vstack([space.vectors.T @ gaussian.residuals(), np.zeros(functions)])

    def __call__(self, inputs: Inputs, part: Part) -> list[Augmentation]:
        """Give each term's, as (functions, rows)."""
        operator, space, found = self.operator, self.operator.space, []
        terms = [each for each in space.neighbours if (each.blocks & part.blocks).any()]
        masks = [each.shared_blocks for each in terms]
        solved = self._solver.moments([self._point], inputs, masks[0], masks)[1]
        for term, mask, (gain, information, _) in zip(terms, masks, solved, strict=True):
            rows = space.rows(inputs, operator.coefficients * mask, operator.shape, 0.0)
            own = OwnWeight(gain[0] / self._root, information[0], (rows @ self._scores).T)
            found.append(Augmentation.of(term, term.locate(inputs), own, np.ones(1), 1, self._rows))
        return found
