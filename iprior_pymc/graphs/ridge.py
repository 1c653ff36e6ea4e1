"""The ridge model in PyMC."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from iprior_pymc.engines.ridge.problem import Problem
from iprior_pymc.engines.ridge.scales import even_sigma_b
from iprior_pymc.inference.groups import row_labels

# In sds of y. Flat in effect, as the other methods take it, but open to prior predictive checks.
INTERCEPT_SPREAD = 100


class InUnits(Transform):
    """A change of origin and unit, for the values that an optimiser moves."""

    name = "in_units"

    def __init__(self, origin: float, unit: np.ndarray) -> None:
        self.origin, self.unit = np.float64(origin), unit

    def forward(self, value: Any, *inputs: Any) -> Any:
        """Go from the variable's own units."""
        return (value - self.origin) / self.unit

    def backward(self, value: Any, *inputs: Any) -> Any:
        """Go back to them."""
        return self.origin + self.unit * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """Give the log Jacobian of `backward`."""
        return pt.zeros_like(value) + np.log(self.unit)


def build(
    problem: Problem, observed: str, units: Mapping[str, np.ndarray] | None = None
) -> pm.Model:
    """Build the model, with a prior on each scale that was not given.

    With `units` for ``centred_intercept`` and ``coef``, PyMC's optimisers step in those.
    """
    system, read, sigma_b, sigma = (
        problem.system,
        problem.predictors,
        problem.sigma_b,
        problem.sigma,
    )
    spread, origins = system.y.std(), {"centred_intercept": system.y_mean, "coef": 0.0}
    transforms = {name: InUnits(origins[name], unit) for name, unit in (units or {}).items()}
    with pm.Model(coords={"predictor": read.columns, "row": row_labels(read.index)}) as model:
        centre = pm.Normal(
            "centred_intercept",
            system.y_mean,
            INTERCEPT_SPREAD * max(spread, sigma or 0),
            default_transform=transforms.get("centred_intercept"),
        )
        # NumPy floats, because PyTensor would store a round Python number in single precision.
        noise = pm.HalfNormal("sigma", spread) if sigma is None else np.float64(sigma)
        if sigma_b is None:
            share = pm.Uniform("signal_share", 0, 1)
            ratio = pm.Deterministic("sigma_b", even_sigma_b(system) * pt.sqrt(share / (1 - share)))
        else:
            ratio = np.float64(sigma_b)
        coef = pm.Normal(
            "coef",
            0,
            ratio * noise / system.scales,
            dims="predictor",
            default_transform=transforms.get("coef"),
        )
        pm.Deterministic("intercept", centre - pt.dot(read.means, coef))
        pm.Normal(observed, centre + pt.dot(system.X, coef), noise, observed=read.y, dims="row")
    return model
