"""The weights that new rows bring to a latent function's smooth terms.

The formulas are regression's, with the likelihood's mean curvature for the errors' precision, and
its gradient for ``inv(V) r``. They are taken at one typical value of the scales.
"""

import numpy as np

from iprior_pymc.design.terms import Inputs
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent.gaussian import Gaussian
from iprior_pymc.engines.latent.space import Operator
from iprior_pymc.solvers.augmentation import Augmentation
from iprior_pymc.solvers.base import OwnWeight
from iprior_pymc.solvers.factor import Factor


class NewWeights:
    """The augmentation at the scales of `operator`, where the weights' posterior is `gaussian`."""

    def __init__(self, operator: Operator, gaussian: Gaussian) -> None:
        self.operator, space = operator, operator.space
        counts = np.bincount(space.design.cell_of_row, space.design.counts)
        self._rows, functions = counts.sum(), gaussian.link.functions
        precision = np.einsum("iaa->", gaussian.precisions) / (self._rows * functions)
        self._factor = Factor(operator.loadings, space.cells.cross_products(precision * counts))
        self._scores = space.units.project(gaussian.residuals())

    def __call__(self, inputs: Inputs, part: Part) -> list[Augmentation]:
        """Give each term's, as (functions, rows)."""
        found = []
        for term in self.operator.space.neighbours:
            if (term.blocks & part.blocks).any():
                known = self._factor, self._scores, inputs, term.shared_blocks
                gain, information, scores = self.operator.own_weight(*known)
                own = OwnWeight(gain, information, scores.T)
                added = Augmentation.of(term, term.locate(inputs), own, np.ones(1), 1, self._rows)
                # One variance for all the functions, which are arbitrary contrasts of the classes.
                gap, end = (np.broadcast_to(e.mean(axis=0), e.shape) for e in added[1:3])
                found.append(added._replace(gap_variance=gap, end_variance=end))
        return found
