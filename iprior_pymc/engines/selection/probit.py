"""The collapsed sampler for a probit: ``y = 1`` where ``z = level + X beta + e`` is positive.

Given z, this is the linear model with an error sd of 1. Write ``z = u / sigma``, for u with a
centred sum of squares of n. Integrating sigma out as well leaves the linear model's marginal
likelihood of u, but on n degrees of freedom, so its tableau and moves serve as they are. This is
parameter expansion, which also lets z change its scale at every sweep.

A sweep moves z; then the indicators; and then draws sigma, the coefficients and the level. Where
the fit is good, z and the coefficients hold each other back, and draws of each in turn are a slow
random walk. So the sweep ends by reflecting each in its mean given the other. That keeps the
posterior too, needs no random numbers, and carries on in one direction.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy.special import ndtri

from iprior_pymc.engines.selection import tableau
from iprior_pymc.engines.selection.conditionals import draw_coefficients, draw_kappa, factorise
from iprior_pymc.engines.selection.moves import Chain, Trace, flip_terms, start_at, swap_terms
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.tableau import Tableau, kernel

# The share of sweeps that draw all of z, move kappa and try swaps, which costs several plain ones.
_THOROUGH = 0.125
# Other sweeps reflect z where its mean is this far on the right side, so that it seldom cannot be.
_FAR = 1.0
_REFLECTIONS = 2  # to a sweep; more gave fewer effective draws a second
_OPERATIONS_A_ROW = 15  # to move its z
_CERTAIN = 8.5  # from here, Phi is 1 to rounding
_UNDERFLOW = -37.0  # of Phi


class Latent(NamedTuple):
    """The rows, and one chain's values on the latent scale."""

    columns: np.ndarray  # the working columns, one to a row
    signs: np.ndarray  # 1 for an event, and -1 otherwise
    means: np.ndarray  # of z
    z: np.ndarray
    beta: np.ndarray


def new_latent(problem: Problem) -> Latent:
    """Allocate them, at the intercept alone."""
    y = problem.y
    means = np.full(len(y), ndtri(y.mean()))
    return Latent(problem.values, 2.0 * y - 1, means, np.empty(len(y)), np.zeros(problem.width))


@kernel
def _normal_above(least: float, rng: Generator) -> float:
    """Draw a truncated standard normal, by rejection from a normal or an exponential."""
    if least < 0:
        while True:
            value = rng.standard_normal()
            if value > least:
                return value
    rate = (least + np.sqrt(least * least + 4)) / 2
    while True:
        value = least + rng.standard_exponential() / rate
        if not (value - rate) ** 2 > 2 * rng.standard_exponential():
            return value


@kernel
def _log_phi(x: float) -> float:
    if x < _UNDERFLOW:
        return -x * x / 2 - np.log(-x * np.sqrt(2 * np.pi)) - 1 / (x * x)
    return np.log(math.erfc(-x / np.sqrt(2)) / 2)


@kernel
def _rescale(t: Tableau, v: Latent, log_kappa: float, rng: Generator) -> float:
    """Propose one multiple of the level, the coefficients and sqrt(kappa), with z integrated out.

    Given z, the scale moves by only ``1 / sqrt(n)``, which is far too little if the classes are
    nearly separated. The steps here run from that size up to 1.
    """
    step = rng.standard_normal() * t.slab.n ** (-rng.random() / 2)
    proposed, factor = log_kappa + 2 * step, np.exp(step)
    if not t.slab.lowest < proposed < t.slab.highest:
        return log_kappa
    # The level's Jacobian is left; that of the coefficients cancels against their prior.
    odds = step + tableau.log_density(t.slab, proposed) - tableau.log_density(t.slab, log_kappa)
    ratio = 1.0  # a running product spares most of the logarithms
    for i in range(len(v.z)):
        old = v.signs[i] * v.means[i]
        new = factor * old
        if min(old, new) > _CERTAIN:
            continue
        if min(old, new) < -_CERTAIN:
            odds += _log_phi(new) - _log_phi(old)
            continue
        ratio *= math.erfc(-new / np.sqrt(2)) / math.erfc(-old / np.sqrt(2))
        if not 1e-200 < ratio < 1e200:
            odds, ratio = odds + np.log(ratio), 1.0
    odds += np.log(ratio)
    if not odds > -rng.standard_exponential():
        return log_kappa
    for i in range(len(v.z)):
        v.means[i] *= factor
    return proposed


@kernel
def _reflected(v: Latent, i: int) -> float:
    """Give a row's z reflected in its mean, or as it is if that would change its sign."""
    image = 2 * v.means[i] - v.z[i]
    return image if v.signs[i] * image > 0 else v.z[i]


@kernel
def _move_z(v: Latent, far: float, rng: Generator) -> None:
    """Draw z, but reflect it where its mean is over `far` on the right side of 0."""
    for i in range(len(v.z)):
        margin = v.signs[i] * v.means[i]
        if margin > far:
            v.z[i] = _reflected(v, i)
        else:
            v.z[i] = v.means[i] + v.signs[i] * _normal_above(-margin, rng)


@kernel
def _respond(t: Tableau, v: Latent, whole: bool) -> tuple[float, float]:
    """Make u the response of the `whole` tableau, or its model. Give z's mean and sd."""
    z, n, mean, squares = v.z, len(v.z), 0.0, 0.0
    for i in range(n):
        mean += z[i]
    mean /= n
    for i in range(n):
        squares += (z[i] - mean) ** 2
    sd, count = np.sqrt(squares / n), len(v.columns) if whole else t.now[0].size
    for at in range(count):
        j = at if whole else t.active[at]
        column, total = v.columns[j], 0.0
        for i in range(n):
            total += column[i] * z[i]
        t.initial[1, j] = total / sd
    t.now[0].work += n * (count / 2 + _OPERATIONS_A_ROW)
    tableau.respond(t, whole)
    return mean, sd


@kernel
def _set_means(t: Tableau, v: Latent, level: float) -> None:
    means = v.means
    for i in range(len(means)):
        means[i] = level
    for r in range(t.now[0].size):
        column, slope = v.columns[t.active[r]], v.beta[t.active[r]]
        for i in range(len(means)):
            means[i] += slope * column[i]


@kernel
def _draw_parameters(
    t: Tableau, c: Chain, v: Latent, mean: float, sd: float, rng: Generator, sums: np.ndarray
) -> float:
    """Draw sigma, which rescales z, then the coefficients, and the level, which is returned."""
    slab = t.slab
    sigma = np.sqrt(tableau.residual(slab, t.border[-1]) / (2 * rng.standard_gamma(slab.n / 2)))
    stretch = 1 / (sd * sigma)
    for i in range(len(v.z)):
        v.z[i] *= stretch
    factorise(t, c.scratch)
    draw_coefficients(t, c.scratch, sigma, rng, v.beta)
    for r in range(t.now[0].size):
        j = t.active[r]
        v.beta[j] /= sigma
        sums[j] += slab.shrink * t.border[j].real / sigma
    level = stretch * mean + rng.standard_normal() / np.sqrt(slab.n)
    _set_means(t, v, level)
    return level


@kernel
def _reflect(t: Tableau, v: Latent, level: float) -> float:
    """Reflect z, and then the coefficients and the level, which is returned."""
    for i in range(len(v.z)):
        v.z[i] = _reflected(v, i)
    mean, sd = _respond(t, v, False)
    for r in range(t.now[0].size):
        j = t.active[r]
        v.beta[j] = 2 * sd * t.slab.shrink * t.border[j].real - v.beta[j]
    _set_means(t, v, 2 * mean - level)
    return 2 * mean - level


@njit(cache=True, nogil=True, error_model="numpy")
def advance(
    v: Latent,
    t: Tableau,
    c: Chain,
    rng: Generator,
    trace: Trace,
    thin: int,
    terms: np.ndarray,
    start: float,
) -> None:
    """Do as `moves.advance` does. The scalars are the level, log(kappa) and the means' sd."""
    slab, now, level, first = t.slab, c.now[0], 0.0, True
    if not np.isnan(start):
        start_at(t, c, terms, start)
    for draw in range(len(trace.scalars)):
        for _ in range(thin):
            thorough, first = first or rng.random() < _THOROUGH, False
            if thorough:
                now.log_kappa = _rescale(t, v, now.log_kappa, rng)
            _move_z(v, np.inf if thorough else _FAR, rng)
            mean, sd = _respond(t, v, True)
            if thorough:
                if slab.lowest < slab.highest:
                    now.log_kappa = draw_kappa(t, c.scratch, now.log_kappa, rng)
                tableau.rebuild(t, now.log_kappa)
                swap_terms(t, c, rng)
            flip_terms(t, c, rng, trace)
            if now.stopped:
                return
            level = _draw_parameters(t, c, v, mean, sd, rng, trace.beta_sum)
            for _ in range(_REFLECTIONS):
                level = _reflect(t, v, level)

        squares = 0.0
        for i in range(len(v.means)):
            squares += (v.means[i] - level) ** 2
        trace.scalars[draw, 0], trace.scalars[draw, 1] = level, now.log_kappa
        trace.scalars[draw, 2] = np.sqrt(squares / slab.n)
        for r in range(t.now[0].size):
            trace.beta[draw, t.active[r]] = v.beta[t.active[r]]
        for term in range(len(c.gamma)):
            trace.gamma[draw, term] = c.gamma[term]
