"""What a smooth kernel must say of itself. Nothing outside its own file tests its name."""

from abc import abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, override

import numpy as np

from iprior_pymc.kernels.base import Array, Kernel, as_matrix, centre, namespace, squared_distances
from iprior_pymc.kernels.shapes import Shape


@dataclass(frozen=True)
class Radial(Kernel):
    """A kernel that is a function of distance, with one parameter that can be estimated.

    A subclass is a dataclass whose fields are its options in a formula, that parameter first. The
    three flags allow short cuts, and none is taken for a kernel that does not set its flag.

    Attributes
    ----------
    name, title : str
        The kernel's name in formulas, and in displays.
    shape : Shape
        The kind of that parameter.
    is_analytic : bool
        Whether its eigenvalues fall so fast that all but a few are below rounding error.
    has_flat_ends : bool
        Whether its I-prior has no slope at the ends of one column, so that bands must widen there.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    shape: ClassVar[Shape]
    is_analytic: ClassVar[bool] = False
    has_flat_ends: ClassVar[bool] = False

    @property
    def is_brownian(self) -> bool:
        """Whether it is ``-0.5 * norm(x - x')``, whose inverse in one column is tridiagonal."""
        return False

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Give each option's value in a formula that leaves it out. None means estimated."""
        return {f.name: f.default for f in fields(cls)} | {cls.shape.option: cls.shape.default}

    @abstractmethod
    def of_squared(self, squared: Array) -> Array:
        """Evaluate at squared distances, before centring."""

    @abstractmethod
    def slope(self, squared: np.ndarray) -> np.ndarray:
        """Differentiate `of_squared` in the Hurst index or the log of the lengthscale."""

    @override
    def cross(self, new: Array, train: Array) -> Array:
        size = as_matrix(train).shape[0]
        return centre(
            self.of_squared(squared_distances(new, train)),
            self.of_squared(squared_distances(train, train)),
            namespace(train).ones(size) / size,
        )
