"""The ridge model in PyMC."""

from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from iprior_pymc.ridge.scales import even_sigma_b

if TYPE_CHECKING:
    from iprior_pymc.ridge.model import Ridge

# In sds of y. Flat in effect, as the other methods take it, but open to prior predictive checks.
INTERCEPT_SPREAD = 100


def build(ridge: "Ridge") -> pm.Model:
    """Build the model, with a prior on each scale that was not given."""
    system, read, sigma_b, sigma = ridge._system, ridge._predictors, ridge.sigma_b, ridge.sigma
    spread = system.y.std()
    with pm.Model(coords={"predictor": read.columns, "row": ridge._row_labels}) as model:
        centre = pm.Normal(
            "centred_intercept", system.y_mean, INTERCEPT_SPREAD * max(spread, sigma or 0)
        )
        # NumPy floats, because PyTensor would store a round Python number in single precision.
        noise = pm.HalfNormal("sigma", spread) if sigma is None else np.float64(sigma)
        if sigma_b is None:
            share = pm.Uniform("signal_share", 0, 1)
            ratio = pm.Deterministic("sigma_b", even_sigma_b(system) * pt.sqrt(share / (1 - share)))
        else:
            ratio = np.float64(sigma_b)
        coef = pm.Normal("coef", 0, ratio * noise / system.scales, dims="predictor")
        pm.Deterministic("intercept", centre - pt.dot(read.means, coef))
        pm.Normal(
            ridge.observed, centre + pt.dot(system.X, coef), noise, observed=ridge.y, dims="row"
        )
    return model
