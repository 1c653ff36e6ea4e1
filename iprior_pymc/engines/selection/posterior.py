"""Laying out either method's output as ArviZ groups, in the data's units."""

import numpy as np
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count
from iprior_pymc.data import table
from iprior_pymc.design.predictors import Predictors
from iprior_pymc.engines.linear.posterior import flat
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.slab import Slab
from iprior_pymc.engines.selection.space import Space
from iprior_pymc.inference.groups import require_room

DRAWS = 1000
MAX_DRAWN_CELLS = 400_000_000
# The names of variables and dimensions, here and in the PyMC model.
NAMES = (
    *("gamma", "beta", "intercept", "sigma", "kappa", "signal_share", "term", "column"),
    *("switch", "pi", "slab", "level", "log_sigma", "size_limit", "full_rank"),
    *("free_term", "coordinate"),
)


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
    require_room(int(chains) * max(draws, DRAWS // 4), 1, "draws= or chains=")
    return draws


def dataset(
    problem: Problem,
    gamma: np.ndarray,
    beta: np.ndarray,
    sigma: np.ndarray | None,
    log_kappa: np.ndarray,
    level: np.ndarray,
) -> xr.Dataset:
    """Name (chain, draw, ...) arrays, of which `sigma` alone is still in sds of y.

    A probit has no `sigma`.
    """
    sample = ("chain", "draw")
    return xr.Dataset(
        {
            # Floats, because ArviZ's rank plot fails on an integer that never changes.
            "gamma": ((*sample, "term"), problem.space.widen(gamma).astype(np.float32)),
            "beta": ((*sample, "column"), beta),
            "intercept": (sample, level - beta @ problem.predictors.means),
            **({} if sigma is None else {"sigma": (sample, problem.y_sd * sigma)}),
            "kappa": (sample, np.exp(log_kappa)),
        },
        {"chain": range(len(level)), "draw": range(level.shape[1]), **_labels(problem)},
    )


def draw_level(problem: Problem, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the mean of y at the columns' means, given sigma in sds of y."""
    return rng.normal(problem.y_mean, problem.y_sd * sigma / np.sqrt(problem.slab.n))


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


def cautions(predictors: Predictors, space: Space, slab: Slab, idata: xr.DataTree) -> list[str]:
    """Say what a reader of these results should know."""
    draws, notes = idata["posterior"], []
    constant = np.flatnonzero(np.bincount(predictors.term_of, predictors.sds) == 0)
    if len(constant):
        names = table.listing([predictors.terms[term] for term in constant])
        notes.append(f"Constant, and so without effect: {names}.")
    sizes = draws["gamma"].to_numpy().sum(-1) - len(space.forced)
    if space.max_size < len(space.free) and (share := (sizes == space.max_size).mean()) > 0.05:
        notes.append(f"{share:.0%} of draws are at the limit max_size={space.max_size}.")
    if slab.binary:
        return notes + _on_separation(predictors, flat(draws.to_dataset(), "beta"))
    if np.median(draws["sigma"]) < 1e-5 * predictors.y.std():
        notes.append(
            "The response is fitted exactly, so sigma reflects only rounding, and any effect under "
            "a millionth of the response's sd is lost."
        )
    # The g-prior counts this much of the signal as noise.
    if 2 * (1 - slab.shrink) * predictors.y.var() > np.median(draws["sigma"]) ** 2:
        notes.append(
            "The signal is so strong that the g-prior's shrinkage makes up over half of sigma^2, "
            "which can hide smaller effects. The default prior has no such limit."
        )
    return notes


def _on_separation(predictors: Predictors, beta: np.ndarray) -> list[str]:
    """Look at some 20 draws: the mean of many weak models can separate where none of them does."""
    scores, events = predictors.centred @ beta[:: len(beta) // 20 + 1].T, predictors.y > 0
    if np.mean(scores[events].min(0) > scores[~events].max(0)) < 0.5:
        return []
    return ["The fit separates the classes, so only the prior limits the coefficients' size."]


def _labels(problem: Problem) -> dict[str, list[str]]:
    return {"term": problem.predictors.terms, "column": problem.predictors.columns}
