"""Laying out either method's output as ArviZ groups, in the data's units."""

import numpy as np
import xarray as xr

from iprior_pymc.errors import InputError
from iprior_pymc.model import observed_name, require_count
from iprior_pymc.selection.problem import Problem

DRAWS = 1000
MAX_DRAWN_CELLS = 400_000_000
VARIABLES = ("gamma", "beta", "intercept", "sigma", "kappa")


def count_draws(problem: Problem, draws: int | None, chains: int) -> int:
    """Check the number of draws in a chain, which by default falls for very many columns."""
    require_count("chains", chains)
    cells = chains * len(problem.predictors.columns)
    draws = int(np.clip(60_000_000 // cells, DRAWS // 4, DRAWS)) if draws is None else draws
    require_count("draws", draws)
    if draws * cells > MAX_DRAWN_CELLS:
        raise InputError(
            f"{chains} chains of {draws:,} draws would hold {draws * cells:,} coefficients, past "
            f"the limit of {MAX_DRAWN_CELLS:,}. Ask for fewer draws."
        )
    return draws


def draw_groups(
    problem: Problem,
    gamma: np.ndarray,
    beta: np.ndarray,
    sigma: np.ndarray,
    log_kappa: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, xr.Dataset]:
    """Add the intercept to (chain, draw, ...) arrays, where only `beta` has the data's units."""
    predictors, sample = problem.predictors, ("chain", "draw")
    sigma = problem.y_sd * sigma
    level = rng.normal(problem.y_mean, sigma / np.sqrt(problem.slab.n))
    posterior = xr.Dataset(
        {
            "gamma": ((*sample, "term"), problem.space.widen(gamma.view(np.int8))),
            "beta": ((*sample, "column"), beta),
            "intercept": (sample, level - beta @ predictors.means),
            "sigma": (sample, sigma),
            "kappa": (sample, np.exp(log_kappa)),
        },
        {"chain": range(len(sigma)), "draw": range(sigma.shape[1]), **_labels(problem)},
    )
    observed = xr.Dataset({response_name(problem): ("row", predictors.y)})
    return {"posterior": posterior, "observed_data": observed}


def averages(
    problem: Problem, inclusion: np.ndarray, error: np.ndarray, beta: np.ndarray
) -> xr.Dataset:
    """Hold posterior means that are better than the draws': exact, or Rao-Blackwellised."""
    space = problem.space
    return xr.Dataset(
        {
            "inclusion": ("term", space.widen(inclusion.clip(0, 1))),
            "mcse": ("term", space.widen(error) * (space.probability != 1)),
            "beta": ("column", problem.in_data_units(beta)),
        },
        _labels(problem),
    )


def response_name(problem: Problem) -> str:
    """Name the observed variable, clear of every other name in the PyMC model."""
    latent = ("switch", "pi", "slab", "level", "log_sigma", "size_limit", "full_rank")
    return observed_name(
        problem.predictors.response, (*VARIABLES, *latent, "term", "column", "row")
    )


def _labels(problem: Problem) -> dict[str, list[str]]:
    return {"term": problem.predictors.terms, "column": problem.predictors.columns}
