"""The squared exponential kernel."""

from dataclasses import dataclass
from typing import override

import numpy as np

from iprior_pymc.kernels.base import Array, namespace
from iprior_pymc.kernels.radial import Radial
from iprior_pymc.kernels.shapes import Lengthscale


@dataclass(frozen=True)
class SquaredExponential(Radial):
    """``exp(-norm(x - x') ** 2 / (2 * lengthscale ** 2))``."""

    name, title, shape, is_analytic = "se", "squared exponential", Lengthscale(), True

    lengthscale: Array = 1.0

    @override
    def of_squared(self, squared: Array) -> Array:
        return namespace(squared, self.lengthscale).exp(squared * (-0.5 / self.lengthscale**2))

    @override
    def slope(self, squared: np.ndarray) -> np.ndarray:
        return self.of_squared(squared) * squared / self.lengthscale**2
