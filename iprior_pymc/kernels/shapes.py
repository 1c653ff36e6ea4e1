"""The kinds of parameter by which a radial kernel's shape can be estimated.

Solvers see such a parameter as a *shape*: the Hurst index itself, or the log of the lengthscale.
Its *position* is free of bounds and of the inputs' unit, given the log of their radius.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, override

import numpy as np
from scipy.special import expit, logit

from iprior_pymc.kernels.base import Array, namespace


class Shape(ABC):
    """One kind of parameter.

    Attributes
    ----------
    option, title : str
        Its name in formulas and keys, and in displays.
    default : float or None
        Its value in a formula that gives none. None means that it is estimated.
    power : float
        The kernel is in the inputs' unit to this power, times the shape.
    spacing : float
        A step in position over which a likelihood is close to a polynomial.
    """

    option: ClassVar[str]
    title: ClassVar[str]
    default: ClassVar[float | None]
    power: ClassVar[float]
    spacing: ClassVar[float]

    @abstractmethod
    def of(self, value: float) -> float:
        """Give the shape for a value of the parameter."""

    @abstractmethod
    def value(self, shape: Array) -> Array:
        """Invert `of`, for a number or a tensor."""

    @abstractmethod
    def at(self, position: Array, log_radius: float) -> Array:
        """Give the shape at a position."""

    @abstractmethod
    def position(self, shape: float, log_radius: float) -> tuple[float, float]:
        """Invert `at`, and give the derivative of that."""


class Hurst(Shape):
    """The index of a self-similar kernel, between 0 and 1."""

    option, title, default, power, spacing = "hurst", "Hurst", 0.5, 2.0, 0.4

    @override
    def of(self, value: float) -> float:
        return value

    @override
    def value(self, shape: Array) -> Array:
        return shape

    @override
    def at(self, position: Array, log_radius: float) -> Array:
        return expit(position)

    @override
    def position(self, shape: float, log_radius: float) -> tuple[float, float]:
        return logit(shape), 1 / (shape * (1 - shape))


class Lengthscale(Shape):
    """The distance by which a stationary kernel divides its inputs."""

    option, title, default, power, spacing = "lengthscale", "lengthscale", None, 0.0, 0.2

    @override
    def of(self, value: float) -> float:
        return np.log(value)

    @override
    def value(self, shape: Array) -> Array:
        return namespace(shape).exp(shape)

    @override
    def at(self, position: Array, log_radius: float) -> Array:
        return log_radius + position

    @override
    def position(self, shape: float, log_radius: float) -> tuple[float, float]:
        return shape - log_radius, 1.0
