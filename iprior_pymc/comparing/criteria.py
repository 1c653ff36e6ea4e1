"""Tables that rank models: by pointwise predictive scores, or by marginal likelihood."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.models.survival import Survival
from iprior_pymc.specs.latent import LatentModel

CRITERIA = ("loo", "bic", "aic", "likelihood")
# The methods that put a model's scales at estimates, and give the likelihood there.
LIKELIHOOD_METHODS = {
    "Regression": ("ml", "em"),
    "Probit": ("ep",),
    "GLM": ("laplace",),
    "Survival": ("laplace",),
    "Ridge": ("exact", "cavi", "advi"),
}


class Evidence(NamedTuple):
    """A log marginal likelihood, and the counts that AIC and BIC need."""

    log_likelihood: float
    parameters: int
    observations: int
    restricted: float | None = None  # the likelihood with the intercept integrated out
    treatment: Any = None  # of the flat terms and the intercept, which comparable fits share


def interpolates(fit: Any) -> bool:
    """Say whether a fit passes through its data, which leaves it with no score."""
    return getattr(fit, "interpolates", False)


def require_likelihood(kind: str, method: str, subject: str) -> None:
    """Refuse a kind of model, or a method, that gives no marginal likelihood to rank by."""
    if kind not in LIKELIHOOD_METHODS:
        raise InputError(
            f'{subject} is a {kind}, which averages over models. Use by="loo", or top_models().'
        )
    if method not in LIKELIHOOD_METHODS[kind]:
        bound = " (an ELBO is only a bound on it)" if method in ("advi", "vem") else ""
        raise InputError(
            f"{subject} is by {method}, which gives no maximised marginal likelihood{bound}. "
            f'Fit by {LIKELIHOOD_METHODS[kind][0]}, or use by="loo".'
        )


def evidence(fit: Any) -> Evidence:
    """Read a fit that `require_likelihood` accepts."""
    model = fit.model
    if isinstance(model, Survival):
        return Evidence(
            fit.log_evidence, evidence(fit._poisson).parameters, int(model.cohort.events.sum())
        )
    if not hasattr(model, "parameters"):
        return Evidence(fit.log_evidence, [model.sigma_b, model.sigma].count(None), len(model.y))
    free = len(model.parameters.keys) - len(model.parameters.fixed)
    design = model.design
    flat = sorted(
        design.label(t) for t, k in zip(design.terms, design.kinds, strict=True) if k == "flat"
    )
    if isinstance(model, LatentModel):
        space, rows = model.problem.space, round(design.counts.sum())
        if model.problem.for_estimate.is_classical:
            count = free + 1 + len(space.flat_columns)
            return Evidence(fit.log_evidence, count, rows, None, "maximised")
        return Evidence(fit.log_evidence, free, rows, None, tuple(flat))
    value = fit.log_likelihood
    restricted = value if model.solver.is_restricted else model.problem.integrated(fit._draws[0])
    return Evidence(value, free, len(model.y), restricted, tuple(flat))


def rank_by_evidence(found: Mapping[Any, Evidence], by: str) -> pd.DataFrame:
    """Rank by ``"bic"``, ``"aic"`` or ``"likelihood"``."""
    table = pd.DataFrame(list(found.values()), pd.Index(list(found), tupleize_cols=False))
    if len(kinds := table.pop("treatment").drop_duplicates()) > 1:
        raise InputError(
            f"{kinds.index[0]!r} and {kinds.index[1]!r} integrate out different flat terms, so "
            'their likelihoods are not comparable. Use by="loo", or fit.anova().'
        )
    restricted = table.pop("restricted")
    if (restricted == table["log_likelihood"]).any():  # REML's can be set only beside its like
        table["log_likelihood"] = restricted
    deviance = -2 * table["log_likelihood"]
    table["aic"] = deviance + 2 * table["parameters"]
    table["bic"] = deviance + np.log(table.pop("observations")) * table["parameters"]
    loss = deviance if by == "likelihood" else table[by]
    excess = loss - loss.min()
    if by == "likelihood":
        table["log_likelihood_diff"] = 0 - excess / 2
    else:
        table[f"{by}_diff"] = excess
    odds = np.exp(-excess / 2)
    table["weight"] = odds / odds.sum()
    table = table.iloc[np.argsort(loss.to_numpy(), kind="stable")]
    table.insert(0, "rank", range(len(table)))
    return table


def rank_by_elpd(found: Mapping[Any, Any], units: np.ndarray | None = None) -> pd.DataFrame:
    """Rank ArviZ's pointwise results, whose rows are in one order.

    The scores of rows that share one of the `units` are added, so that standard errors allow for
    their dependence.
    """
    from arviz_stats import compare

    scores = np.array([each.elpd_i.to_numpy() for each in found.values()])
    for name, each in zip(found, scores, strict=True):
        if not np.isfinite(each).all():
            raise InputError(
                f"{name!r} gives {(~np.isfinite(each)).sum():,} row(s) no finite score."
            )
    if units is not None:
        scores = np.array([np.bincount(units, each) for each in scores])
    # Only differences count here, and stacking would otherwise underflow on an outlier.
    scores -= scores.max(axis=0)
    shifted = {
        at: replace(each, elpd_i=xr.DataArray(row), n_data_points=len(row))
        for at, (each, row) in enumerate(zip(found.values(), scores, strict=True))
    }
    table = compare(shifted, method="stacking", round_to="none")
    table["weight"] = table["weight"].round(6).abs()  # the optimiser leaves dust
    return table.set_axis(pd.Index(list(found), tupleize_cols=False)[table.index])
