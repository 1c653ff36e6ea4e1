"""The general solver under a chosen plan, and the textbook that goes with a model."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from textbook import autoregressive

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.inference.output import scalars
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.solvers import columns
from iprior_pymc.solvers.general import General


def general(model, eliminates, on_cells=False):
    """The general solver, with every factor taken as one of many levels."""
    features = FeatureSet(model.design)
    with patch.object(columns, "FEW_LEVELS", 4):
        factors = [k for k, v in enumerate(model.design.variables) if v.name == "g"]
        plan = columns.Plan._for(features, factors[0] if eliminates else None, on_cells)
        built = columns.Columns(features, plan)
    return General(built, model.observations, model.noise, model.weighted_prior)


def book_at(model, values, book):
    """The textbook at a model's natural values, with its errors."""
    values = dict(scalars(model.parameters.to_dataset(values[None, None])))
    values, data = {key: each.item() for key, each in values.items()}, book.data
    sds, correlation = np.ones(len(data)), np.eye(len(data))
    if "weights" in model._row_options:
        sds = data["w"].to_numpy() ** -0.5
    if model.noise.spread:
        slopes = [each for key, each in values.items() if group_of(key) == "log_sigma"]
        sds = sds * np.exp(model.noise.spread.columns @ slopes)
    if model.noise.series:
        steps, g = data["step"].to_numpy(), data["g"].to_numpy()
        correlation = values["rho"] ** abs(steps[:, None] - steps) * (g[:, None] == g)
    elif model.observations.correlation:
        correlation = autoregressive(len(data))
    return replace(book, values=values, precision=np.linalg.inv(correlation * np.outer(sds, sds)))
