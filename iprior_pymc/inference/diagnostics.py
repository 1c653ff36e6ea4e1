"""The checks that decide whether Markov chains have converged."""

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from iprior_pymc.inference.output import scalars

MAX_R_HAT = 1.01
MIN_ESS = 400


def chain_statistics(values: np.ndarray) -> dict[str, np.ndarray]:
    """Compute R-hat and effective sample sizes of (scalar, chain, draw); NaN for a constant."""
    moving = np.ptp(values, axis=(1, 2)) > 0
    statistics = {name: np.full(len(values), np.nan) for name in ("ess_bulk", "ess_tail", "r_hat")}
    if moving.any() and values.shape[2] >= 8:
        draws = values[moving]
        statistics["ess_bulk"][moving] = array_stats.ess(draws)
        statistics["ess_tail"][moving] = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
        if draws.shape[1] == 1:  # R-hat needs two chains, so a lone one is split
            draws = draws[..., : draws.shape[2] // 2 * 2].reshape(len(draws), 2, -1)
        statistics["r_hat"][moving] = array_stats.rhat(draws)
    return statistics


def mixing_problems(posterior: xr.Dataset) -> list[str]:
    """Say, in a sentence each, which of the checks on R-hat and ESS a posterior fails."""
    keys, arrays = zip(*scalars(posterior), strict=True)
    statistics = chain_statistics(np.array(arrays, dtype=float))
    if np.isnan(statistics["ess_bulk"]).all():
        return ["The chains are too short to judge, or did not move."]
    r_hat = np.nan_to_num(statistics["r_hat"], nan=1.0)
    ess = np.nan_to_num(np.fmin(statistics["ess_bulk"], statistics["ess_tail"]), nan=np.inf)
    problems = []
    if r_hat.max() > MAX_R_HAT:
        problems.append(f"R-hat of {keys[r_hat.argmax()]} is {r_hat.max():.3f}, over {MAX_R_HAT}.")
    if ess.min() < MIN_ESS:
        problems.append(
            f"{keys[ess.argmin()]} has {ess.min():.0f} effective draws, under {MIN_ESS}."
        )
    return problems
