"""The exact posterior, by enumerating the models and integrating over kappa.

The models are the leaves of a tree that takes each term in turn and leaves it out or eliminates
its columns from ``A``. Blocks shrink as they multiply, so a model costs O(1) on average.
"""

from itertools import pairwise

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.progress import progress
from iprior_pymc.engines.selection import posterior
from iprior_pymc.engines.selection import slab as slabs
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.single import SingleModel
from iprior_pymc.inference.output import results

MAX_TERMS = 20
MAX_BLOCK_CELLS = 40_000_000
_NEGLIGIBLE = -25.0


class _Tree:
    """Every model at one kappa. Bit i of a model's number says whether it has the i-th term."""

    def __init__(
        self, slab: slabs.Slab, gram: np.ndarray, widths: list[int], log_kappa: float
    ) -> None:
        """Take the columns in order of `widths`, the first of which is that of the forced terms."""
        self.slab, shift = slab, slabs.shift(slab, log_kappa)
        shift = shift if shift.imag else shift.real
        blocks = (gram + shift * np.diag(np.arange(len(gram)) < len(gram) - 1))[:, :, None]
        self.penalty, self.levels = np.zeros(1), []
        for level, width in enumerate(widths):
            inside, penalty, rows = blocks, self.penalty, []
            for _ in range(width):
                penalty = penalty + slabs.penalty(slab, inside[0, 0], shift)
                rows.append(inside[0, 1:] / np.where(penalty < np.inf, inside[0, 0], np.inf))
                inside = inside[1:, 1:] - inside[1:, :1] * rows[-1]
            self.levels.append(rows)
            if level:
                inside = np.concatenate([blocks[width:, width:], inside], axis=2)
                penalty = np.concatenate([self.penalty, penalty])
            blocks, self.penalty = inside, penalty
        self.misfit = slabs.misfit(slab, blocks[0, 0])

    def mean_coefficients(self, weights: np.ndarray) -> np.ndarray:
        """Back-substitute: it is linear, so it works on weighted sums over each subtree."""
        sums = -weights[None]  # one row for each later column, and minus the weight for y
        for level, rows in reversed(list(enumerate(self.levels))):
            outside, inside = np.split(sums, 2, axis=1) if level else (0 * sums, sums)
            for row in reversed(rows):
                inside = np.vstack([-(row * inside).sum(0), inside])
            sums = inside + np.pad(outside, ((len(rows), 0), (0, 0)))
        return self.slab.shrink * sums[:-1, 0].real


def indicators(numbers: np.ndarray, terms: int) -> np.ndarray:
    """Turn models' numbers into boolean (model, term) indicators."""
    octets = numbers.astype("<u4")[:, None].view(np.uint8)
    return np.unpackbits(octets, axis=1, count=terms, bitorder="little").view(bool)


def enumerate_models(
    problem: Problem,
    *,
    draws: int | None = None,
    chains: int = 4,
    seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Compute the posterior of every model.

    Parameters
    ----------
    problem : Problem
    draws, chains, seed
        For the independent draws that give standard deviations and intervals.
    progressbar : bool

    Returns
    -------
    xarray.DataTree
    """
    terms = len(problem.space.free)
    if problem.slab.binary:
        raise InputError(
            f"The response {problem.predictors.response!r} has two values, so the model is a "
            "probit, which has no exact posterior. Use fit('gibbs'), or family='gaussian' for a "
            "linear model."
        )
    if terms > MAX_TERMS:
        raise InputError(
            f"fit('exact') takes at most {MAX_TERMS} free terms, and the model has {terms:,}. "
            "Use fit('gibbs')."
        )
    draws = posterior.count_draws(problem, draws, chains)
    every = indicators(np.arange(2**terms), terms)
    log_prior = problem.space.log_prior(every)
    log_factor, beta_mean = _integrate(problem, log_prior, progressbar)
    probability = np.exp(log_factor + log_prior - logsumexp(log_factor + log_prior))
    inclusion = np.einsum("m,mt->t", probability, every)

    rng, shape = np.random.default_rng(seed), (chains, draws)
    drawn = rng.choice(len(every), shape, p=probability / probability.sum())
    beta, sigma, log_kappa = np.zeros((*shape, problem.width)), np.empty(shape), np.empty(shape)
    grid = slabs.quadrature(problem.slab, problem.width, refine=2)
    for number in np.unique(drawn):
        single, at = SingleModel(problem, every[number]), np.nonzero(drawn == number)
        coefficients, sigma[at], log_kappa[at] = single.draw(grid, len(at[0]), rng)
        beta[at[0][:, None], at[1][:, None], single.columns] = coefficients
    beta = np.array([problem.in_data_units(each) for each in beta])
    level = posterior.draw_level(problem, sigma, rng)
    groups = {"posterior": posterior.dataset(problem, every[drawn], beta, sigma, log_kappa, level)}
    groups["averages"] = posterior.averages(problem, inclusion, 0 * inclusion, beta_mean)
    groups["models"] = xr.Dataset(
        {"probability": ("model", probability), "log_bayes_factor": ("model", log_factor)}
    )
    return results(groups, "exact", True)


def _integrate(
    problem: Problem, log_prior: np.ndarray, progressbar: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Give each model's log Bayes factor against the intercept alone, and the mean coefficients."""
    spans = [np.arange(*span) for span in pairwise([*problem.starts, problem.width])]
    order = np.argsort([-len(span) for span in spans[:-1]], kind="stable")  # wide while few
    spans = [spans[-1], *(spans[term] for term in order)]
    widths, columns = [len(span) for span in spans], np.concatenate(spans)
    left = problem.width + 1 - np.cumsum([0, *widths[:-1]])
    if (left**2 * 2.0 ** np.arange(len(left))).max() > MAX_BLOCK_CELLS:
        raise InputError(
            f"{len(order)} free terms with {problem.width:,} columns are too many for "
            "fit('exact'). Use fit('gibbs')."
        )
    numbers = np.zeros(1, int)
    for term in order:
        numbers = np.concatenate([numbers, numbers + 2**term])
    log_prior, slab, gram = log_prior[numbers], problem.slab, problem.block(columns)

    nodes, masses = slabs.quadrature(slab, problem.width)
    tails = np.logaddexp.accumulate(masses[::-1])[::-1]
    best_case = log_prior - _Tree(slab, gram, widths, nodes[-1]).misfit
    log_factor, evidence, mean = np.full(len(numbers), -np.inf), -np.inf, np.zeros(problem.width)
    with progress("Enumerating", len(nodes), progressbar) as advance:
        for node, mass, tail in zip(nodes, masses, tails, strict=True):
            tree = _Tree(slab, gram, widths, node)
            here = mass - tree.penalty - tree.misfit
            np.logaddexp(log_factor, here, out=log_factor)
            here += log_prior
            if (peak := here.max()) > evidence + _NEGLIGIBLE - len(order):
                weights = np.exp(here - peak)
                before, evidence = evidence, np.logaddexp(evidence, peak + np.log(weights.sum()))
                mean *= np.exp(before - evidence)
                mean += np.exp(peak - evidence) * tree.mean_coefficients(weights)
            # As kappa grows, penalties only rise and misfits only fall, which bounds the rest.
            elif (
                len(order) > 12 and (best_case - tree.penalty).max() + tail < evidence + _NEGLIGIBLE
            ):
                break
            advance()
    if not widths[0]:
        log_factor[0] = 0.0
    return log_factor[np.argsort(numbers)], mean[np.argsort(columns)]
