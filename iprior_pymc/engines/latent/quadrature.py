"""A family's density of one response, averaged over a normal distribution of its latent value."""

import numpy as np
from scipy import special

from iprior_pymc.common.rows import chunks
from iprior_pymc.families.base import Family

_NODES = np.linspace(-1, 1, 41)[:, None]
_REACH = 7.0  # the nodes pass the peak and the mean by so many of the latent value's sds
_NEWTON_STEPS = 30


def log_average(
    family: Family,
    responses: np.ndarray,
    extra: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
) -> np.ndarray:
    """Give the log of each row's averaged density. `responses` holds each response and trials."""
    logs, sd = np.empty(len(mean)), np.sqrt(variance) + 1e-150
    for rows in chunks(len(mean), 20 * len(_NODES)):
        y, trials = responses[rows].T
        logs[rows] = _integrate(family, y, trials, extra, mean[rows], sd[rows])
    return logs


def _integrate(
    family: Family,
    y: np.ndarray,
    trials: np.ndarray,
    extra: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
) -> np.ndarray:
    """Use the trapezoid rule, on nodes that crowd about the peak, which may be sharp."""
    peak = np.zeros(len(mean))
    for _ in range(_NEWTON_STEPS):
        f = mean + sd * peak
        curvature = 1 + sd**2 * family.information(y, trials, f, extra)
        step = (sd * family.score(y, trials, f, extra) - peak) / curvature
        peak += np.clip(step, -2 * family.unit / sd, 2 * family.unit / sd)
        if (step**2 * curvature < 1e-2).all():
            break
    width = 2 / np.sqrt(curvature)
    ends = np.arcsinh((_REACH + np.abs(peak) * (not family.is_discrete)) / width)
    z = peak + width * np.sinh(ends * _NODES)
    steps = width * ends * np.cosh(ends * _NODES) * (_NODES[1] - _NODES[0])
    with np.errstate(over="ignore"):
        logs = family.log_density(y, trials, mean + sd * z, extra) - z**2 / 2
    return special.logsumexp(logs + np.log(steps), axis=0) - np.log(2 * np.pi) / 2
