"""The Matern kernels of half-integer order."""

from dataclasses import dataclass
from typing import override

import numpy as np

from iprior_pymc.common.errors import InputError
from iprior_pymc.kernels.base import Array, namespace
from iprior_pymc.kernels.radial import Radial
from iprior_pymc.kernels.shapes import Lengthscale


@dataclass(frozen=True)
class Matern(Radial):
    """``p(r) * exp(-r)``, with ``r = sqrt(2 * nu) * norm(x - x') / lengthscale``.

    For `nu` of 0.5, 1.5 and 2.5, ``p(r)`` is ``1``, ``1 + r`` and ``1 + r + r ** 2 / 3``.
    """

    name, title, shape = "matern", "Matern", Lengthscale()

    lengthscale: Array = 1.0
    nu: float = 1.5

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise InputError(f"nu must be 0.5, 1.5 or 2.5; got {self.nu!r}.")

    def _scaled(self, squared: Array) -> Array:
        factor = (2 * self.nu) ** 0.5 / self.lengthscale
        if namespace(squared) is np:
            return np.sqrt(squared) * factor
        # The root of 1, less 1, is exactly 0, and unlike the root of 0 it has a finite gradient.
        equal = namespace(squared).equal(squared, 0)
        return ((squared + equal) ** 0.5 - equal) * factor

    @override
    def of_squared(self, squared: Array) -> Array:
        r = self._scaled(squared)
        p = 1 if self.nu == 0.5 else 1 + r if self.nu == 1.5 else 1 + r + r**2 / 3
        return p * namespace(r).exp(-r)

    @override
    def slope(self, squared: np.ndarray) -> np.ndarray:
        r = self._scaled(squared)
        less_derivative = 1 if self.nu == 0.5 else r if self.nu == 1.5 else r * (1 + r) / 3
        return r * less_derivative * np.exp(-r)
