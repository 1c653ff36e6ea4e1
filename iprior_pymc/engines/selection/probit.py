"""The collapsed sampler for a probit: ``y = 1`` where ``z = level + X beta + e`` is positive.

Given z, this is the linear model with an error sd of 1. Write ``z = u / sigma``, for u with a
centred sum of squares of n. Integrating sigma out as well leaves the linear model's marginal
likelihood of u, but on n degrees of freedom, so its tableau and moves serve as they are. This is
parameter expansion, which also lets z change its scale at every sweep.

A sweep draws z; then kappa and the indicators; and then sigma, the coefficients and the level.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy.special import ndtri

from iprior_pymc.engines.selection import tableau
from iprior_pymc.engines.selection.conditionals import draw_coefficients, draw_kappa
from iprior_pymc.engines.selection.moves import Chain, Trace, move_terms, start_at
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.tableau import Tableau, kernel

# The share of sweeps that try `_rescale`, which costs about as much as the rest of one.
_RESCALED = 0.25
_OPERATIONS_A_ROW = 60  # to draw its z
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
    for i in range(len(v.z)):
        margin = v.signs[i] * v.means[i]
        odds += _log_phi(factor * margin) - _log_phi(margin)
    if not odds > -rng.standard_exponential():
        return log_kappa
    for i in range(len(v.z)):
        v.means[i] *= factor
    return proposed


@kernel
def _draw_response(t: Tableau, v: Latent, rng: Generator) -> float:
    """Draw z, make u the tableau's response, and give the mean of u."""
    z, n, mean, squares = v.z, len(v.z), 0.0, 0.0
    for i in range(n):
        z[i] = v.means[i] + v.signs[i] * _normal_above(-v.signs[i] * v.means[i], rng)
        mean += z[i] / n
    for i in range(n):
        z[i] -= mean
        squares += z[i] * z[i]
    unit = np.sqrt(n / squares)
    for j in range(len(v.columns)):
        column, total = v.columns[j], 0.0
        for i in range(n):
            total += column[i] * z[i]
        t.initial[1, j] = unit * total
    t.now[0].work += n * (len(v.columns) / 2 + _OPERATIONS_A_ROW)
    return unit * mean


@kernel
def _draw_means(t: Tableau, c: Chain, v: Latent, mean: float, rng: Generator, out: Trace) -> float:
    """Draw the coefficients and the level, which is returned, given u with this `mean`."""
    slab, means = t.slab, v.means
    sigma = np.sqrt(tableau.residual(slab, t.border[-1]) / (2 * rng.standard_gamma(slab.n / 2)))
    level = mean / sigma + rng.standard_normal() / np.sqrt(slab.n)
    draw_coefficients(t, c.scratch, sigma, rng, v.beta)
    for i in range(len(means)):
        means[i] = level
    for r in range(t.now[0].size):
        j = t.active[r]
        v.beta[j] /= sigma
        out.beta_sum[j] += slab.shrink * t.border[j].real / sigma
        column, slope = v.columns[j], v.beta[j]
        for i in range(len(means)):
            means[i] += slope * column[i]
    return level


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
    slab, now, level = t.slab, c.now[0], 0.0
    if not np.isnan(start):
        start_at(t, c, terms, start)
    for draw in range(len(trace.scalars)):
        for _ in range(thin):
            if rng.random() < _RESCALED:
                now.log_kappa = _rescale(t, v, now.log_kappa, rng)
            mean = _draw_response(t, v, rng)
            if slab.lowest < slab.highest:
                now.log_kappa = draw_kappa(t, c.scratch, now.log_kappa, rng)
            tableau.rebuild(t, now.log_kappa)
            move_terms(t, c, rng, trace)
            if now.stopped:
                return
            level = _draw_means(t, c, v, mean, rng, trace)

        squares = 0.0
        for i in range(len(v.means)):
            squares += (v.means[i] - level) ** 2
        trace.scalars[draw, 0], trace.scalars[draw, 1] = level, now.log_kappa
        trace.scalars[draw, 2] = np.sqrt(squares / slab.n)
        for r in range(t.now[0].size):
            trace.beta[draw, t.active[r]] = v.beta[t.active[r]]
        for term in range(len(c.gamma)):
            trace.gamma[draw, term] = c.gamma[term]
