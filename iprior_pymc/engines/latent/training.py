"""The training rows under many draws: their log-likelihood and replicates, in bounded memory."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from iprior_pymc.common.progress import progress
from iprior_pymc.common.rows import chunks, distinct
from iprior_pymc.engines.latent import pointwise
from iprior_pymc.engines.latent.function import Sampled

if TYPE_CHECKING:
    from iprior_pymc.specs.probit import ProbitSpec


def distinct_rows(model: "ProbitSpec") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the unit and counts of each distinct row, and each row's position among those."""
    examples, copies = distinct([model.unit_of_row, model.y, model.counts.sum(axis=1)])
    return model.unit_of_row[examples], model.counts[examples], copies


def _latent(
    belief: Sampled, draws: np.ndarray, units: np.ndarray, description: str
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield some of the draws, and their latent values at these units."""
    with progress(description, len(draws)) as advance:
        for part in chunks(len(draws), len(units) * belief.link.classes, least=32):
            yield part, belief.at_units(draws[part])[:, units]
            advance(part.stop - part.start)


def log_likelihood(model: "ProbitSpec", belief: Sampled, draws: np.ndarray) -> np.ndarray:
    """Give each row's log-likelihood at the draws in these positions, as (draws, rows)."""
    units, counts, copies = distinct_rows(model)
    values = np.empty((len(draws), len(copies)))
    for part, latent in _latent(belief, draws, units, "Log-likelihood"):
        values[part] = pointwise.log_likelihood(belief.link, counts, latent)[:, copies]
    return values


def replicates(
    model: "ProbitSpec", belief: Sampled, draws: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each row's response at the draws in these positions, as (draws, rows)."""
    values = np.empty((len(draws), len(model.y)), dtype=int)
    for part, latent in _latent(belief, draws, model.unit_of_row, "Replicating"):
        values[part] = pointwise.replicates(belief.link, model.counts, latent, rng)
    return values
