"""The training rows one by one: their log-likelihood, replicates and leave-one-out scores."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special, stats

from iprior_pymc import loo
from iprior_pymc.design import take
from iprior_pymc.probit.beliefs import Functions, Propagated
from iprior_pymc.probit.sites import Sites, averaged_probabilities
from iprior_pymc.rows import chunks

if TYPE_CHECKING:
    from iprior_pymc.probit.model import Probit


def latent(model: "Probit", functions: Functions) -> np.ndarray:
    """Evaluate draws at the training rows, offset included: (draws, rows, functions)."""
    design = model.design
    parts = chunks(design.cells, model.problem.space.size * len(design.blocks))
    cells = np.concatenate([functions(take(design.inputs, part)) for part in parts])
    return cells.swapaxes(0, 1)[:, design.cell_of_row] + model.offset[:, None]


def _binomial(counts: np.ndarray, f: np.ndarray) -> np.ndarray:
    """Give the log-probability of each row's counts, with rows along the last axis of f."""
    others, events = counts.T
    ways = -np.log(events + others + 1) - special.betaln(events + 1, others + 1)
    return ways + events * special.log_ndtr(f) + others * special.log_ndtr(-f)


def log_likelihood(model: "Probit", values: np.ndarray) -> np.ndarray:
    """Give each row's log-likelihood at `latent` values, as (draws, rows)."""
    link = model.problem.link
    if link.binary:
        return _binomial(model.counts, values[..., 0])
    from iprior_pymc.probit.quadrature import log_probability

    kinds = model.design.cell_of_row
    return np.array([log_probability(f @ link.contrasts.T, model.y, kinds)[0] for f in values])


def replicates(model: "Probit", values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each row's response at `latent` values, as (draws, rows)."""
    link = model.problem.link
    if link.binary:
        return rng.binomial(model.counts.sum(axis=1).astype(int), special.ndtr(values[..., 0]))
    return np.array([rng.normal(f @ link.contrasts.T).argmax(axis=1) for f in values])


def cavity_loo(model: "Probit", belief: Propagated) -> Any:
    """Score each row under EP's posterior with that row's sites divided out."""
    problem, link, gaussian = model.problem, model.problem.link, belief.gaussian
    units, likelihood = model.unit_of_row, problem.likelihood
    mean = (problem.offset + problem.intercept.mean + gaussian.design @ gaussian.mean)[units]
    covariance = gaussian.covariances(gaussian.design)[units]

    rows, labels = np.nonzero(model.counts)
    at = np.searchsorted(
        likelihood.units * link.classes + likelihood.labels, units[rows] * link.classes + labels
    )
    own = Sites(belief.sites.precisions[at], belief.sites.shifts[at]).in_latent(link.leads[labels])
    starts, counts = np.flatnonzero(np.diff(rows, prepend=-1)), model.counts[rows, labels]
    precision, shift = (np.add.reduceat(counts[:, None, None] * each, starts) for each in own)
    widening = np.linalg.inv(np.eye(link.functions) - covariance @ precision)
    cavity = (widening @ (mean[..., None] - covariance @ shift))[..., 0], widening @ covariance

    if model.counts.sum() == len(units):
        scores, within = (
            np.log(averaged_probabilities(link, *moments)[rows, labels])
            for moments in (cavity, (mean, covariance))
        )
    else:  # many trials make a narrow integrand, which lies where the full posterior does
        nodes, weights = special.roots_hermitenorm(40)
        sd, cavity_sd = (np.sqrt(each[:, 0, 0] + 1e-12) for each in (covariance, cavity[1]))
        f = mean[:, 0] + nodes[:, None] * sd
        logs = _binomial(model.counts, f) + np.log(weights / weights.sum())[:, None]
        ratio = stats.norm.logpdf(f, cavity[0][:, 0], cavity_sd) - stats.norm.logpdf(
            f, mean[:, 0], sd
        )
        scores, within = special.logsumexp([logs + ratio, logs], axis=1)
    return loo.result(scores, within.sum(), model._row_labels)
