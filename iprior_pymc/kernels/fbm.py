"""The kernel of fractional Brownian motion."""

from dataclasses import dataclass
from typing import override

import numpy as np

from iprior_pymc.kernels.base import Array, namespace
from iprior_pymc.kernels.radial import Radial
from iprior_pymc.kernels.shapes import Hurst


@dataclass(frozen=True)
class FBM(Radial):
    """Fractional Brownian motion, ``-0.5 * norm(x - x') ** (2 * hurst)``."""

    name, title, shape, has_flat_ends = "fbm", "fBm", Hurst(), True

    hurst: Array = 0.5

    @property
    @override
    def is_brownian(self) -> bool:
        return self.hurst == 0.5

    @override
    def of_squared(self, squared: Array) -> Array:
        if namespace(squared, self.hurst) is np:
            return -0.5 * squared**self.hurst if self.hurst > 0 else -0.5 * (squared > 0)
        # 1 ** hurst - 1 is exactly 0, and unlike 0 ** hurst it has a finite gradient.
        equal = namespace(squared).equal(squared, 0)
        return -0.5 * ((squared + equal) ** self.hurst - equal)

    @override
    def slope(self, squared: np.ndarray) -> np.ndarray:
        return self.of_squared(squared) * np.log(squared + (squared == 0))
