"""The posterior of the function f, as every report sees it whatever the model and method."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from iprior_pymc.common.options import require_choice
from iprior_pymc.design.terms import Design, Inputs


class Part(NamedTuple):
    """Some of f: a mask of its blocks, and whether to add the intercept and to `augment`."""

    blocks: np.ndarray | bool = True
    intercept: bool = True
    augment: bool = True

    @classmethod
    def whole(cls, augment: bool) -> "Part":
        """Give all of f, checking the user's option."""
        require_choice("augment", augment, (True, False))
        return cls(augment=augment)


class FunctionPosterior(ABC):
    """f given the data. It has one *output*, or past two classes one for each class.

    Attributes
    ----------
    design : Design
    dof : float or None
        If every linear functional of f is Student's t, its degrees of freedom. Otherwise a
        functional's shape is that of its `draws`.
    """

    design: Design
    dof: float | None = None

    @abstractmethod
    def summary(self, inputs: Inputs, part: Part, prob: float) -> np.ndarray:
        """Give the mean, sd and central interval at each row, as (4, rows, outputs)."""

    @abstractmethod
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        """Give the mean and a root of the covariance, as (rows, 1 + columns, outputs).

        Column 0 is the mean. The columns stand for the same random numbers in every call, so a
        linear combination of results is the result for that combination of f.
        """

    def draws(self, joint: np.ndarray) -> np.ndarray:
        """Turn a linear combination of `joint` results into its draws, along the second axis."""
        return joint[:, :1] + np.sqrt(joint.shape[1] - 1) * joint[:, 1:]

    def strata(self, root: np.ndarray) -> list[tuple[float, np.ndarray]]:
        """Split the variances that a root gives, by the degrees of freedom of their estimates."""
        return [(self.dof or np.inf, (root**2).sum(axis=1))]

    def sample(
        self, inputs: Inputs, part: Part, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw whole functions at random, as (rows, draws, outputs)."""
        drawn = self.draws(self.joint(inputs, part))
        return drawn[:, rng.integers(drawn.shape[1], size=draws)]

    def typical(self, inputs: Inputs, part: Part) -> np.ndarray:
        """Give one plausible f, as (rows, 1, outputs), in bounded memory for any number of rows."""
        return self.summary(inputs, part, 0.5)[0, :, None]


def as_joint(drawn: np.ndarray) -> np.ndarray:
    """Turn draws along the second axis into the form of `FunctionPosterior.joint`."""
    rows, count, *outputs = drawn.shape
    joint = np.empty((rows, 1 + count, *outputs))
    joint[:, 0] = np.einsum("ij...->i...", drawn) / count
    np.subtract(drawn, joint[:, :1], out=joint[:, 1:])
    joint[:, 1:] *= count**-0.5
    return joint


def summarise(drawn: np.ndarray, prob: float) -> np.ndarray:
    """Give the mean, sd and central interval of draws along the second axis, which goes."""
    ordered = np.sort(np.moveaxis(drawn, 1, -1))  # NumPy sorts faster than it selects
    ends = np.quantile(ordered, [(1 - prob) / 2, (1 + prob) / 2], axis=-1)
    return np.array([ordered.mean(axis=-1), ordered.std(axis=-1), *ends])
