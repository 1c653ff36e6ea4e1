"""The density of one response, averaged over a normal distribution of its latent values."""

from typing import Any

import numpy as np
from scipy import special

from iprior_pymc.common.rows import chunks
from iprior_pymc.engines.latent.sites import averaged_probabilities
from iprior_pymc.families.base import Response
from iprior_pymc.families.probit import Link

_STEPS = 40
_MOST_REFINEMENT = 16  # a count of none or all has an edge, which is sharp beside a wide normal
_REACH = 7.0  # the nodes pass the peak and the mean by so many of the latent value's sds
_NEWTON_STEPS = 60
_FAR = 50.0  # the search starts within this, since a link overflows far beyond it


def log_average(
    family: Response,
    responses: np.ndarray,
    extra: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> np.ndarray:
    """Give the log of each row's averaged density, for a `mean` of shape (rows, functions)."""
    logs, (y, known) = np.empty(len(mean)), family.columns(responses)
    for rows in chunks(len(mean), 20 * max(_STEPS, family.functions**2)):
        if isinstance(family, Link) and (known[0, rows] == 1).all():
            chances = averaged_probabilities(family, mean[rows], covariance[rows])
            logs[rows] = np.log(np.vecdot(responses[rows], chances) + np.finfo(float).tiny)
        else:
            sd = np.sqrt(covariance[rows, 0, 0].clip(0)) + 1e-150
            logs[rows] = _integrate(family, y[rows], known[:, rows], extra, mean[rows, 0], sd)
    return logs


@np.errstate(over="ignore", invalid="ignore")
def _integrate(
    family: Any,
    y: np.ndarray,
    known: np.ndarray,
    extra: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
) -> np.ndarray:
    """Use the trapezoid rule, on nodes that crowd about the peak, which may be sharp."""
    peak = (mean.clip(-_FAR, _FAR) - mean) / sd * (family.link != "identity")
    for _ in range(_NEWTON_STEPS):
        f = mean + sd * peak
        curvature = 1 + sd**2 * family.information(y, known, f, extra)
        step = (sd * family.score(y, known, f, extra) - peak) / curvature
        peak += np.clip(step, -2 * family.unit / sd, 2 * family.unit / sd)
        if (step**2 * curvature < 1e-2).all():
            break
    width = 2 / np.sqrt(curvature)
    ends = np.arcsinh((_REACH + np.abs(peak) * (not family.is_discrete)) / width)
    refinement = int(np.clip(np.ceil(sd.max() / family.unit / 2), 1, _MOST_REFINEMENT))
    nodes = np.linspace(-1, 1, _STEPS * refinement + 1)[:, None]
    z = peak + width * np.sinh(ends * nodes)
    steps = width * ends * np.cosh(ends * nodes) * (nodes[1] - nodes[0])
    logs = family.log_density(y, known, mean + sd * z, extra) - z**2 / 2
    logs[np.isnan(logs)] = -np.inf
    return special.logsumexp(logs + np.log(steps), axis=0) - np.log(2 * np.pi) / 2
