"""The collapsed sampler's moves, on the indicators and kappa alone.

The coefficients, the intercept, sigma and a learned inclusion probability are integrated out, so
each move weighs prior times marginal likelihood. The first three are drawn exactly afterwards.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy.special import gammaln

from iprior_pymc.engines.selection import tableau
from iprior_pymc.engines.selection.conditionals import draw_coefficients, draw_kappa, factorise
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.tableau import Tableau, entry, kernel, reciprocal, squared

_SCALARS = np.dtype([("size", "i8"), ("eligible", "i8"), ("log_kappa", "f8"), ("stopped", "i8")])


class Chain(NamedTuple):
    """One chain's indicators for the free terms, and what their prior needs."""

    starts: np.ndarray
    max_size: int
    log_factorial: np.ndarray  # all 0 unless the inclusion probability is learned
    log_in: np.ndarray  # these two all 0 if it is
    log_out: np.ndarray
    first_child: np.ndarray
    children: np.ndarray
    gamma: np.ndarray
    missing: np.ndarray  # how many of each term's parents are out
    members: np.ndarray  # scratch
    scratch: np.ndarray
    now: np.ndarray  # one record of _SCALARS


class Trace(NamedTuple):
    """Room for some draws, and sums of conditional means over every sweep on the way."""

    gamma: np.ndarray
    beta: np.ndarray
    scalars: np.ndarray  # sigma, log(kappa) and the log marginal likelihood; but see `probit`
    inclusion_sum: np.ndarray
    beta_sum: np.ndarray


def new_trace(problem: Problem, draws: int) -> Trace:
    """Allocate a trace."""
    free, width = len(problem.space.free), problem.width
    beta, scalars = np.zeros((draws, width)), np.zeros((draws, 3))
    return Trace(np.zeros((draws, free), bool), beta, scalars, np.zeros(free), np.zeros(width))


def new_chain(problem: Problem) -> tuple[Tableau, Chain]:
    """Allocate a chain at the empty model, for `advance` to start."""
    space, free = problem.space, len(problem.space.free)
    widest = np.sort(np.diff(problem.starts))[::-1][: space.max_size]
    capacity = int(problem.width - problem.starts[-1] + widest.sum())
    links = np.array(sorted((p, t) for t, of in space.needs.items() for p in of), int).reshape(
        -1, 2
    )
    missing = np.bincount(links[:, 1], minlength=free)
    chance = space.probability[space.free]
    return tableau.new_tableau(problem, capacity), Chain(
        starts=problem.starts,
        max_size=space.max_size,
        log_factorial=gammaln(np.arange(1, free + 3)) * space.learned,
        log_in=np.nan_to_num(np.log(chance)),
        log_out=np.nan_to_num(np.log1p(-chance)),
        first_child=np.searchsorted(links[:, 0], np.arange(free + 1)),
        children=links[:, 1].copy(),
        gamma=np.zeros(free, bool),
        missing=missing,
        members=np.zeros(free, int),
        scratch=np.empty((capacity + 2, capacity + 1)),
        now=np.array([(0, (missing == 0).sum(), 0, 0)], _SCALARS),
    )


@kernel
def _prior_change(c: Chain, term: int) -> float:
    """Give the log prior odds of flipping a term; under Beta(1, 1), k of e have k!(e-k)!/(e+1)!."""
    adding, size, eligible = not c.gamma[term], c.now[0].size, c.now[0].eligible
    if adding and (c.missing[term] > 0 or size == c.max_size):
        return -np.inf
    odds, opened = c.log_in[term] - c.log_out[term], 0
    for at in range(c.first_child[term], c.first_child[term + 1]):
        child = c.children[at]
        if c.gamma[child]:
            return -np.inf
        if c.missing[child] == adding:
            odds, opened = odds + c.log_out[child], opened + 1
    sign, f = 1 if adding else -1, c.log_factorial
    k, e = size + sign, eligible + sign * opened
    before = f[size] + f[eligible - size] - f[eligible + 1]
    return sign * odds + f[k] + f[e - k] - f[e + 1] - before


@kernel
def _toggle(c: Chain, term: int) -> None:
    sign = -1 if c.gamma[term] else 1
    c.gamma[term] = sign > 0
    c.now[0].size += sign
    for at in range(c.first_child[term], c.first_child[term + 1]):
        child = c.children[at]
        c.now[0].eligible += sign * (c.missing[child] == (sign > 0))
        c.missing[child] -= sign


@kernel
def _flip(t: Tableau, c: Chain, term: int) -> None:
    _toggle(c, term)
    for j in range(c.starts[term], c.starts[term + 1]):
        tableau.sweep(t, j)


@kernel
def _flip_probability(t: Tableau, c: Chain, term: int) -> float:
    """Give the conditional probability of a term's other state."""
    odds, adding = _prior_change(c, term), not c.gamma[term]
    j, stop = c.starts[term], c.starts[term + 1]
    if odds == -np.inf:
        return 0.0
    if stop == j + 1 and t.slab.power:
        odds += tableau.gain(
            t, t.border[-1] - t.border[j] * t.border[j] * reciprocal(t.diagonal[j])
        )
        odds -= tableau.penalty(t.slab, t.diagonal[j], t.now[0].shift, adding)
    else:
        middle = j if adding else stop
        odds += tableau.weigh(t, j, middle, middle, stop)
    return 1 / (1 + np.exp(-odds))


@kernel
def _swap(t: Tableau, c: Chain, old: int, new: int, uniform: float) -> int:
    """Choose between a term that is in and one that is out, and return the one chosen."""
    odds = _prior_change(c, old)
    if odds > -np.inf:
        _toggle(c, old)
        odds += _prior_change(c, new)
        _toggle(c, old)
    if odds > -np.inf:
        odds += tableau.weigh(t, c.starts[old], c.starts[old + 1], c.starts[new], c.starts[new + 1])
    if not uniform * (1 + np.exp(-odds)) < 1:
        return old
    _flip(t, c, old)
    _flip(t, c, new)
    return new


@kernel
def swap_terms(t: Tableau, c: Chain, rng: Generator) -> None:
    """Offer the places of a few members, chosen at random, to the terms that could stand in.

    Step ``s`` pairs the holder ``i`` with ``(s - i) mod p``, which is its own reverse. A pair is
    tried if its partial correlation given the other members, also the same from both sides, passes
    a random threshold. The first step is always tried, which serves terms of several columns.
    """
    terms, size = len(c.gamma), 0
    for term in range(terms):
        if c.gamma[term]:
            c.members[size], size = term, size + 1
    for turn in range(min(size, 8 + size // 4)):
        at = turn + int(rng.random() * (size - turn))
        holder, c.members[at] = c.members[at], c.members[turn]
        first, least = int(rng.random() * terms), 0.1 + 0.9 * rng.random() ** 2
        for step in range(first, first + terms):
            other = step - holder
            other += terms if other < 0 else (-terms if other >= terms else 0)
            if c.gamma[other]:
                continue
            if step > first:
                i, j = c.starts[holder], c.starts[other]
                link = entry(t, t.row_of[i], j)
                link *= link
                if squared(link) <= least**2 * squared(link - t.diagonal[i] * t.diagonal[j]):
                    continue
            holder = _swap(t, c, holder, other, rng.random())
        t.now[0].work += 4 * terms


@kernel
def start_at(t: Tableau, c: Chain, terms: np.ndarray, log_kappa: float) -> None:
    """Go to the model of as many of `terms`, in turn, as the prior allows."""
    for term in range(len(c.gamma)):
        if c.gamma[term]:
            _toggle(c, term)
    c.now[0].log_kappa, t.now[0].size = log_kappa, 0
    tableau.rebuild(t, log_kappa)
    for j in range(c.starts[-1], len(t.border) - 1):
        tableau.sweep(t, j)
    for term in terms:
        j, stop = c.starts[term], c.starts[term + 1]
        if _prior_change(c, term) > -np.inf and tableau.weigh(t, j, j, j, stop) > -np.inf:
            _flip(t, c, term)


@kernel
def flip_terms(t: Tableau, c: Chain, rng: Generator, trace: Trace) -> None:
    """Offer each term a flip, adding its chance of being in to the trace."""
    for term in range(len(c.gamma)):
        if c.now[0].stopped:
            return
        chance = _flip_probability(t, c, term)
        trace.inclusion_sum[term] += 1 - chance if c.gamma[term] else chance
        if rng.random() < chance:
            _flip(t, c, term)
    t.now[0].work += 50 * len(c.gamma) + 1000


@njit(cache=True, nogil=True, error_model="numpy")
def advance(
    t: Tableau, c: Chain, rng: Generator, trace: Trace, thin: int, terms: np.ndarray, start: float
) -> None:
    """Fill a trace, with `thin` sweeps to a draw.

    Unless `start` is NaN, the chain first goes to that ``log(kappa)`` and the model of `terms`.
    Another thread may set ``stopped``, to abandon the work.
    """
    slab, now = t.slab, c.now[0]
    if not np.isnan(start):
        start_at(t, c, terms, start)
    for draw in range(len(trace.scalars)):
        for _ in range(thin):
            flip_terms(t, c, rng, trace)
            if now.stopped:
                return
            swap_terms(t, c, rng)
            # A new kappa costs a rebuild, so large models take one less often. That is valid
            # because the move leaves the model, and so its own chance, as it is.
            if rng.random() * t.now[0].size < 24:
                if slab.lowest < slab.highest:
                    now.log_kappa = draw_kappa(t, c.scratch, now.log_kappa, rng)
                tableau.rebuild(t, now.log_kappa)
            for r in range(t.now[0].size):
                trace.beta_sum[t.active[r]] += slab.shrink * t.border[t.active[r]].real

        squares = tableau.residual(slab, t.border[-1])
        sigma = np.sqrt(squares / (2 * rng.standard_gamma((slab.n - 1) / 2)))
        factorise(t, c.scratch)
        draw_coefficients(t, c.scratch, sigma, rng, trace.beta[draw])
        trace.scalars[draw, 0], trace.scalars[draw, 1] = sigma, now.log_kappa
        trace.scalars[draw, 2] = -t.now[0].penalty - (slab.n - 1) / 2 * np.log(squares / slab.n)
        for term in range(len(c.gamma)):
            trace.gamma[draw, term] = c.gamma[term]
