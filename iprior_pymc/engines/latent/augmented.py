"""The weights that new rows bring to a latent function's smooth terms.

The formulas are regression's, with the likelihood's mean curvature for the errors' precision, and
its gradient for ``inv(V) r``. They are taken at one typical value of the scales.
"""

import numpy as np

from iprior_pymc.design.terms import Inputs
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent.gaussian import Gaussian
from iprior_pymc.engines.latent.space import Operator, times
from iprior_pymc.solvers.augmentation import Augmentation
from iprior_pymc.solvers.base import OwnWeight


class NewWeights:
    """The augmentation at the scales of `operator`, where EP's posterior is `gaussian`."""

    def __init__(self, operator: Operator, gaussian: Gaussian) -> None:
        self.operator, self.terms = operator, operator.space.neighbours
        self._rows = gaussian.likelihood.totals.sum()
        curvature = np.einsum("iaa->", gaussian.precisions) / (self._rows * gaussian.link.functions)
        self._values, self._axes = operator.spectrum()
        self._damping = curvature / (1 + curvature * self._values**2)
        self._scores = operator.space.vectors.T @ gaussian.residuals()

    def __call__(self, inputs: Inputs, part: Part, loadings: np.ndarray) -> list[Augmentation]:
        """Give each term's, as (functions, rows), from the blocks' `loadings` at `inputs`."""
        operator, found = self.operator, []
        for term in (each for each in self.terms if (each.blocks & part.blocks).any()):
            blocks, coefficients = term.shared_blocks, operator.coefficients[term.shared_blocks]
            rows = np.tensordot(coefficients, loadings[blocks], 1).T
            squares = times(self._axes.T, rows) ** 2
            diagonal = coefficients @ operator.space.basis.kept_diagonals(
                inputs, operator.shape, blocks
            )
            gain = diagonal - (self._values * self._damping) @ squares
            own = OwnWeight(gain, self._damping @ squares, self._scores.T @ rows)
            found.append(Augmentation.of(term, term.locate(inputs), own, np.ones(1), 1, self._rows))
        return found
