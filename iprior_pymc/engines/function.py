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
    dof : float
        The degrees of freedom of Student's t, for an interval made from a mean and an sd.
    """

    design: Design
    dof = np.inf

    @abstractmethod
    def summary(self, inputs: Inputs, part: Part, prob: float) -> np.ndarray:
        """Give the mean, sd and central interval at each row, as (4, rows, outputs)."""

    @abstractmethod
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        """Give the mean and a root of the covariance, as (rows, 1 + columns, outputs).

        Column 0 is the mean. The columns stand for the same random numbers in every call, so a
        linear combination of results is the result for that combination of f.
        """
