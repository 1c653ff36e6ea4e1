"""Checking a fitted family against replicates of its own training rows."""

import numpy as np

from iprior_pymc.design.averaging import at_rows
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent.function import LatentFunction
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.training import distinct_rows

_DRAWS, _MOST_ROWS = 100, 2000
_OVERDISPERSED = 1.25  # a smaller excess of variance leaves the intervals within 12% of their width
_EXTRA_ZEROS = 1.1
_STEADYING = 0.5  # added to a count's variance, so that one rare event cannot decide the check


def applies(problem: Problem) -> bool:
    """Say whether the response is a count. Any other family fits its own spread, or has none."""
    family = problem.link
    return family.is_discrete and family.response_is_count(family.columns(problem.responses)[1])


def doubts(function: LatentFunction) -> list[str]:
    """Say whether counts vary more, or are 0 more often, than in every one of their replicates."""
    problem, family, rng = function.problem, function.link, np.random.default_rng(0)
    (y, known), frequencies = family.columns(problem.responses), problem.frequencies
    order = np.argsort(distinct_rows(problem.unit_of_row, problem.responses)[2], kind="stable")
    count = int(min(total := frequencies.sum(), _MOST_ROWS))
    steps = (np.arange(count) + rng.random(count)) * total / count
    rows = order[np.searchsorted(np.cumsum(frequencies[order]), steps)]

    draw = function.functions(_DRAWS, Part(augment=False), None)
    f = (
        draw(at_rows(function.design, rows))[..., 0].T
        + problem.offset[problem.unit_of_row[rows], 0]
    )
    given = known[:, rows], f, function.extra_draws(_DRAWS)[..., None]
    law, mean = family.law(*given), family.response_mean(*given)
    both = np.array(np.broadcast_arrays(y[rows], law.rvs(size=f.shape, random_state=rng)))

    def excess(statistics: np.ndarray) -> float:
        seen, replicated = statistics.sum(axis=2)
        return (
            float(np.median(seen / np.maximum(replicated, 1))) if (seen > replicated).all() else 1.0
        )

    spread, zeros = excess((both - mean) ** 2 / (law.var() + _STEADYING)), excess(both == 0)
    notes = []
    if family.wider and spread > _OVERDISPERSED:
        notes.append(
            f"The counts are overdispersed: they vary {spread:.2g} times as much as the model's "
            f"replicates, so the intervals are too narrow. Use {family.wider}."
        )
    if zeros > _EXTRA_ZEROS:
        notes.append(
            f"There are too many zeros: {zeros:.2g} times as many as in the model's replicates. "
            f'{"If that remains, give" if notes else "Give"} a GLM zeros="1", or a formula.'
        )
    return notes
