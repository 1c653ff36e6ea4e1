"""Turning chains on a guide into chains on the posterior."""

import numpy as np
import xarray as xr
from scipy import special


def efficiency(logs: np.ndarray) -> float:
    """Give the effective share of draws with these log weights, in the chain where it is least.

    A chain that is stuck on a guide's false peak has even weights. So it is also no more than a
    chain's mean weight over that of them all.
    """
    if np.isnan(logs).any() or not np.isfinite(logs.max(axis=1)).all():
        return 0.0
    within = 1 / (special.softmax(logs, axis=1) ** 2).sum(axis=1).max() / logs.shape[1]
    return float(min(within, len(logs) * special.softmax(logs).sum(axis=1).min()))


def resampled(
    positions: np.ndarray, statistics: xr.Dataset, logs: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, xr.Dataset]:
    """Resample each chain systematically and in order, with its sampler's statistics.

    Equal weights change nothing. Unequal ones repeat some draws and drop others, which R-hat and
    the effective sample size then see. Every divergence stays, even if its draw is dropped.
    ``lp`` and ``energy`` become those of the posterior, with the momenta that the sampler drew.
    """
    chains, draws = positions.shape[:2]
    ends = draws * np.cumsum(special.softmax(logs, axis=1), axis=1)[:, :-1]
    kept = np.array([np.searchsorted(each, np.arange(draws) + rng.random()) for each in ends])
    at = np.arange(chains)[:, None], kept

    moved = {name: each.to_numpy()[at] for name, each in statistics.data_vars.items()}
    moved["lp"], moved["energy"] = moved["lp"] + logs[at], moved["energy"] - logs[at]
    moved["diverging"] = np.zeros((chains, draws), dtype=bool)
    for chain, draw in np.argwhere(statistics["diverging"].to_numpy()):
        unmarked = np.flatnonzero(~moved["diverging"][chain])
        moved["diverging"][chain, unmarked[np.abs(kept[chain, unmarked] - draw).argmin()]] = True
    return positions[at], statistics.copy(data=moved)
