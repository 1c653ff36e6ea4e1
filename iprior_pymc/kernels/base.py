"""What every kernel shares: centring, sums and products, for arrays and tensors alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, override

import numpy as np

from iprior_pymc.common.errors import InputError

type Array = Any  # a NumPy array or a PyTensor tensor


def namespace(*values: Any) -> Any:
    """Give ``pytensor.tensor`` if any value is a tensor, and otherwise NumPy."""
    symbolic = any(hasattr(value, "owner") and hasattr(value, "eval") for value in values)
    return import_module("pytensor.tensor") if symbolic else np


def curve(x: Array) -> Array:
    """Take the first differences by which curves on a grid, one in each row, enter a kernel."""
    x = as_matrix(x)
    return x[:, 1:] - x[:, :-1]


def squared_distances(a: Array, b: Array) -> Array:
    """Compute squared distances between rows by subtraction, so that equal rows give exactly 0."""
    a, b = as_matrix(a), as_matrix(b)
    if namespace(a, b) is np and a.shape[1] == 1:
        return np.square(a - b.T)
    if namespace(a, b) is np:
        from scipy.spatial.distance import cdist

        return cdist(a, b, "sqeuclidean")
    return ((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=2)


def centre(cross: Array, gram: Array, shares: Array) -> Array:
    """Centre kernel values between new and training points, given those among the training points.

    `shares` is each training point's share of the training rows.
    """
    xp = namespace(cross, gram, shares)
    cross = cross - xp.dot(gram, shares)
    return cross - xp.dot(cross, shares)[:, None]


def as_matrix(x: Array) -> Array:
    """Give inputs a row for each point."""
    x = np.asarray(x, dtype=float) if namespace(x) is np else x
    return x[:, None] if x.ndim == 1 else x


class Kernel(ABC):
    """A kernel that is centred on its training inputs."""

    __array_ufunc__ = None  # so that a NumPy scale defers to __rmul__

    @abstractmethod
    def cross(self, new: Array, train: Array) -> Array:
        """Evaluate between new and training points, centred on the training points.

        Parameters
        ----------
        new, train : array or tensor

        Returns
        -------
        array or tensor of shape (len(new), len(train))
        """

    def gram(self, train: Array) -> Array:
        """Evaluate among the training points."""
        return self.cross(train, train)

    def on(self, *columns: int) -> "Kernel":
        """Give the kernel that sees only the columns at these positions."""
        return _Derived(
            lambda new, train: self.cross(*(as_matrix(x)[:, list(columns)] for x in (new, train)))
        )

    def __add__(self, other: "Kernel") -> "Kernel":
        if not isinstance(other, Kernel):
            return NotImplemented
        return _Derived(lambda new, train: self.cross(new, train) + other.cross(new, train))

    def __mul__(self, other: "Kernel | Array") -> "Kernel":
        if isinstance(other, Kernel):
            return _Derived(lambda new, train: self.cross(new, train) * other.cross(new, train))
        if np.ndim(other):
            raise InputError("A kernel's scale must be one number.")
        return _Derived(lambda new, train: other * self.cross(new, train))

    __rmul__ = __mul__


@dataclass(frozen=True)
class _Derived(Kernel):
    formula: Callable[[Array, Array], Array]

    @override
    def cross(self, new: Array, train: Array) -> Array:
        return self.formula(new, train)
