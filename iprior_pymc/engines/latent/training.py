"""The training rows under many draws: their log-likelihood and replicates, in bounded memory."""

from collections.abc import Iterator

import numpy as np

from iprior_pymc.common.progress import progress
from iprior_pymc.common.rows import chunks, distinct
from iprior_pymc.engines.latent.function import Sampled
from iprior_pymc.engines.latent.problem import Problem


def distinct_rows(
    unit_of_row: np.ndarray, responses: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the unit and response of each distinct row, and each row's position among those."""
    examples, copies = distinct([unit_of_row, *responses.T[::-1]])
    return unit_of_row[examples], responses[examples], copies


def _latent(
    sampled: Sampled, draws: np.ndarray, units: np.ndarray, description: str
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield some of the draws, their latent values at these units, and the family's parameters."""
    with progress(description, len(draws)) as advance:
        for part in chunks(len(draws), len(units) * (sampled.link.functions + 1), least=32):
            extra = sampled.extra[:, draws[part], None]
            yield part, sampled.at_units(draws[part])[:, units], extra
            advance(part.stop - part.start)


def log_likelihood(problem: Problem, sampled: Sampled, draws: np.ndarray) -> np.ndarray:
    """Give each row's log-likelihood at the draws in these positions, as (draws, rows)."""
    units, responses, copies = distinct_rows(problem.unit_of_row, problem.responses)
    values = np.empty((len(draws), len(copies)))
    for part, latent, extra in _latent(sampled, draws, units, "Log-likelihood"):
        values[part] = problem.link.log_likelihood(responses, latent, extra)[:, copies]
    return np.multiply(values, problem.frequencies, out=values)


def replicates(
    problem: Problem, sampled: Sampled, draws: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each row's response at the draws in these positions, as (draws, rows)."""
    link, known = problem.link, problem.link.columns(problem.responses)[1]
    values = np.empty((len(draws), known.shape[1]), dtype=int if link.is_discrete else float)
    for part, latent, extra in _latent(sampled, draws, problem.unit_of_row, "Replicating"):
        values[part] = link.replicates(known, latent, extra, rng)
    return values
