"""Undoing the transform of a response, such as ``log(y)``."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from iprior_pymc.common.errors import InputError
from iprior_pymc.design.formulas.expressions import Expression, called

_NODES, _WEIGHTS = special.roots_hermitenorm(31)


class Transform(NamedTuple):
    """An `inverse` transform, the `name` of the mean that it gives, and the log of any base."""

    inverse: Callable[[np.ndarray], np.ndarray]
    name: str
    log_base: float | None = None

    @np.errstate(over="ignore", invalid="ignore")
    def summary(self, summary: np.ndarray) -> np.ndarray:
        """Carry over a (4, rows) summary of something nearly normal on the transformed scale."""
        values = self.inverse(summary[0] + _NODES[:, None] * summary[1])
        mean = np.average(values, axis=0, weights=_WEIGHTS)
        sd = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=_WEIGHTS))
        return np.array([mean, sd, *self.inverse(summary[2:])])


_TRANSFORMS = {
    "log": Transform(np.exp, "geometric mean", 1.0),
    "log2": Transform(np.exp2, "geometric mean", np.log(2)),
    "log10": Transform(special.exp10, "geometric mean", np.log(10)),
    "log1p": Transform(np.expm1, "back-transformed mean"),
    "sqrt": Transform(lambda root: np.square(np.maximum(root, 0)), "back-transformed mean"),
}


def transform_of(response: Expression) -> Transform | None:
    """Give the transform that a response is written with. Plain arithmetic is none."""
    name = response.tree and called(response.tree)
    if name and name != "I" and name not in _TRANSFORMS:
        raise InputError(
            f"{response.name} cannot be transformed back. The transforms that can are "
            f"{', '.join(_TRANSFORMS)}."
        )
    return _TRANSFORMS.get(name or "")


@np.errstate(over="ignore", invalid="ignore")
def as_ratio(summary: np.ndarray, log_base: float) -> np.ndarray:
    """Exponentiate a summary of logs, with the sd of the delta method."""
    mean, _, *ends = np.exp(log_base * summary)
    return np.array([mean, mean * log_base * summary[1], *ends])
