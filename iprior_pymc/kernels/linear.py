"""The linear kernel and its powers."""

from dataclasses import dataclass
from typing import override

from iprior_pymc.kernels.base import Array, Kernel, as_matrix, namespace


@dataclass(frozen=True)
class Linear(Kernel):
    """The canonical kernel ``<x, x'>``."""

    @override
    def cross(self, new: Array, train: Array) -> Array:
        new, train = as_matrix(new), as_matrix(train)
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
