"""What the surrogates for a dense solver during sampling share."""

from functools import cached_property
from typing import override

import numpy as np

from iprior_pymc.solvers.base import Point
from iprior_pymc.solvers.dense import Dense
from iprior_pymc.solvers.shifted import Resolvent, Shifted

REACH = 7.0  # from the reference shape; the default priors have next to no mass beyond it


class Surrogate(Shifted):
    """A quicker `evaluate` where shapes are estimated; everything else is the `exact` solver's."""

    def __init__(self, exact: Dense) -> None:
        super().__init__(exact.design, exact.targets, exact.outside, exact._width)
        self.exact, self.name, self.operations = exact, exact.name, exact.operations

    @cached_property
    def norms(self) -> np.ndarray:
        """Each block's Frobenius norm, at the design's reference shape."""
        return self.exact.norms

    @override
    def value(self, point: Point) -> tuple[float, float]:
        return self.evaluate(point)[:2]

    @override
    def factorise(self, point: Point) -> Resolvent:
        return self.exact.factorise(point)
