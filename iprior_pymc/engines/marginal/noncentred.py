"""Measuring the intercept from its own conditional posterior, which is normal.

A polynomial kernel has a constant block, and a bar's groups have a mean, which compete with the
intercept. Its sd then follows their size, in a funnel that NUTS cannot enter.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import xarray as xr

from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA, Likelihood, place, unpack
from iprior_pymc.inference.density import Density
from iprior_pymc.inference.emulation import EMULATED_WITHIN, emulate, sample_of

_REMEMBERED = 2**16  # positions


def noncentred(density: Density, likelihood: Likelihood) -> Density:
    """Replace the intercept's coordinate by its score in its posterior given the others."""
    at, transform = (
        likelihood.keys.index("intercept"),
        likelihood.transform(likelihood.parameters.signs),
    )
    unit = transform.matrix[INTERCEPT, at]
    prior_mean, prior_precision = (
        each[at] for each in likelihood.parameters.normal_priors(likelihood.keys)
    )

    def with_intercept(free: np.ndarray, value: float) -> np.ndarray:
        return np.where(np.arange(free.shape[-1]) == at, value, free)

    def moments(free: np.ndarray) -> tuple[float, float]:
        packed = place(free, transform)[0]
        best, precision = likelihood.solver.intercept(unpack(packed, len(transform.factors)))
        precision *= (unit / np.exp(packed[SIGMA])) ** 2
        total = precision + prior_precision
        pulled = precision * (best - packed[INTERCEPT]) / unit + prior_precision * prior_mean
        return pulled / total, total**-0.5

    known = dict[bytes, tuple[float, float]]()  # so that reporting a draw need not factorise again

    def conditional(free: np.ndarray) -> tuple[float, float]:
        key = (free := with_intercept(free, 0.0)).tobytes()
        if (found := known.get(key)) is None:
            if len(known) > _REMEMBERED:
                known.clear()
            found = np.nan, np.nan
            # Scales so large that rounding hides the prior have no density.
            with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
                found = known[key] = moments(free)
        return found

    def of_draws(draws: np.ndarray) -> np.ndarray:
        """Give their means and sds, from those of a sample if that is as good."""
        draws = with_intercept(draws, 0.0)
        is_known = np.array([each.tobytes() in known for each in draws])
        sample = np.concatenate(sample_of(draws))
        if is_known.sum() < len(sample) / 2:
            is_known[sample] = True
        if not is_known.all():
            found = np.full((len(draws), 2), np.nan)
            found[is_known] = [(m, np.log(sd)) for m, sd in map(conditional, draws[is_known])]
            found, errors = emulate(draws, found)
            means, sds = found[:, 0], np.exp(found[:, 1])
            if np.hypot(errors[0] * np.mean(1 / sds), errors[1]) < EMULATED_WITHIN:
                return np.array([means, sds])
        return np.transpose([*map(conditional, draws)])

    def value(free: np.ndarray) -> float:
        mean, sd = conditional(free)
        if not (np.isfinite(mean) and sd > 0):
            return -np.inf
        return density.value_at(with_intercept(free, mean)) + np.log(sd) - free[at] ** 2 / 2

    def logp(free: np.ndarray) -> tuple[float, np.ndarray]:
        mean, sd = conditional(free)
        if not (np.isfinite(mean) and sd > 0):
            return -np.inf, np.zeros_like(free)
        # The density is quadratic in the intercept, so two points average its gradient exactly.
        (low, first), (high, second) = (
            density.logp(with_intercept(free, mean + side * sd)) for side in (-1, 1)
        )
        total = (low + high + 1 - free[at] ** 2) / 2 + np.log(sd)
        return total, with_intercept((first + second) / 2, -free[at])

    def expand(positions: np.ndarray) -> xr.Dataset:
        means, sds = of_draws(np.vstack([*positions])).reshape(2, *positions.shape[:2])
        centred = positions.copy()
        centred[..., at] = means + sds * positions[..., at]
        return density.expand(centred)

    return replace(
        density, logp=logp, value=value, expand=expand, start=with_intercept(density.start, 0.0)
    )
