"""The general solver under a chosen plan."""

from unittest.mock import patch

from iprior_pymc.design.features import FeatureSet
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
