"""The kernels. Each formula takes NumPy arrays or PyTensor tensors, as inputs or as parameters.

Inputs are matrices with one row for each point; a vector is one column. Given any tensor, a
kernel returns a tensor that is differentiable in the kernel's parameters. Kernels add, multiply
and take scales, as in ``a * FBM().on(0) + b * Pearson().on(1)``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, override

import numpy as np

from iprior_pymc.common.errors import InputError

__all__ = [
    "FBM",
    "Exchangeable",
    "Kernel",
    "Linear",
    "Pearson",
    "Polynomial",
    "SquaredExponential",
    "curve",
]

type Array = Any  # a NumPy array or a PyTensor tensor


def namespace(*values: Any) -> Any:
    """Give ``pytensor.tensor`` if any value is a tensor, and otherwise NumPy."""
    symbolic = any(hasattr(value, "owner") and hasattr(value, "eval") for value in values)
    return import_module("pytensor.tensor") if symbolic else np


def curve(x: Array) -> Array:
    """Take the first differences by which curves on a grid, one in each row, enter a kernel."""
    x = _matrix(x)
    return x[:, 1:] - x[:, :-1]


def squared_distances(a: Array, b: Array) -> Array:
    """Compute squared distances between rows by subtraction, so that equal rows give exactly 0."""
    a, b = _matrix(a), _matrix(b)
    if namespace(a, b) is np and a.shape[1] > 1:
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


def _matrix(x: Array) -> Array:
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
            lambda new, train: self.cross(*(_matrix(x)[:, list(columns)] for x in (new, train)))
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


@dataclass(frozen=True)
class Linear(Kernel):
    """The canonical kernel ``<x, x'>``."""

    @override
    def cross(self, new: Array, train: Array) -> Array:
        new, train = _matrix(new), _matrix(train)
        mean = train.mean(axis=0)
        return namespace(new, train).dot(new - mean, (train - mean).T)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """``(scale * centred linear + offset) ** degree``, which is not centred again."""

    degree: int = 2
    offset: Array = 0.0
    scale: Array = 1.0

    @override
    def cross(self, new: Array, train: Array) -> Array:
        return (self.scale * Linear().cross(new, train) + self.offset) ** self.degree


class Categorical(Kernel):
    """A kernel of labels: ``[g == g'] * d_g``, centred, with a variance ``d_g`` for each level."""

    @staticmethod
    @abstractmethod
    def variances(shares: Array) -> Array:
        """Give each level's variance from its share of the rows."""

    @override
    def cross(self, new: Array, train: Array) -> Array:
        xp = namespace(new, train)
        if xp is np:
            new, train = np.asarray(new), np.asarray(train)
        new, train = (x[:, None] if x.ndim == 1 else x for x in (new, train))
        same, among = (xp.equal(x[:, None], train[None]).all(axis=2) for x in (new, train))
        variances, size = self.variances(among.mean(axis=0)), train.shape[0]
        return centre(same * variances, among * variances, xp.ones(size) / size)


@dataclass(frozen=True)
class Pearson(Categorical):
    """``[g == g'] / p_g - 1`` for labels, with ``p_g`` the level's share of the rows.

    Its I-prior shrinks every level's mean by the same share.
    """

    @staticmethod
    @override
    def variances(shares: Array) -> Array:
        return 1 / shares


@dataclass(frozen=True)
class Exchangeable(Categorical):
    """``[g == g'] / sqrt(p_g)``, centred: the kernel of ``random(g)``.

    Its I-prior gives every level's effect the same variance, so small groups shrink the most.
    """

    @staticmethod
    @override
    def variances(shares: Array) -> Array:
        return shares**-0.5


class Radial(Kernel):
    """A kernel that is a function of distance, with one parameter that sets its shape."""

    @abstractmethod
    def of_squared(self, squared: Array) -> Array:
        """Evaluate at squared distances, before centring."""

    @abstractmethod
    def slope(self, squared: np.ndarray) -> np.ndarray:
        """Differentiate `of_squared` in the Hurst index or the log of the lengthscale."""

    @override
    def cross(self, new: Array, train: Array) -> Array:
        size = _matrix(train).shape[0]
        return centre(
            self.of_squared(squared_distances(new, train)),
            self.of_squared(squared_distances(train, train)),
            namespace(train).ones(size) / size,
        )


@dataclass(frozen=True)
class FBM(Radial):
    """Fractional Brownian motion, ``-0.5 * norm(x - x') ** (2 * hurst)``."""

    hurst: Array = 0.5

    @override
    def of_squared(self, squared: Array) -> Array:
        # 1 ** hurst - 1 is exactly 0, and unlike 0 ** hurst it has a finite gradient.
        equal = namespace(squared).equal(squared, 0)
        return -0.5 * ((squared + equal) ** self.hurst - equal)

    @override
    def slope(self, squared: np.ndarray) -> np.ndarray:
        return self.of_squared(squared) * np.log(squared + (squared == 0))


@dataclass(frozen=True)
class SquaredExponential(Radial):
    """``exp(-norm(x - x') ** 2 / (2 * lengthscale ** 2))``."""

    lengthscale: Array = 1.0

    @override
    def of_squared(self, squared: Array) -> Array:
        return namespace(squared, self.lengthscale).exp(squared * (-0.5 / self.lengthscale**2))

    @override
    def slope(self, squared: np.ndarray) -> np.ndarray:
        return self.of_squared(squared) * squared / self.lengthscale**2
