"""What a trial Nystrom fit looks like at a fixed sample of units."""

import numpy as np

from iprior_pymc.common.progress import progress
from iprior_pymc.design.growth import SETTLED_SDS, Trial, misses_detail
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.engines.latent import approximation
from iprior_pymc.engines.latent.evidence import Evidence, Start
from iprior_pymc.engines.latent.hyperprior import Hyperprior
from iprior_pymc.engines.latent.problem import Problem

_UNITS = 4000
_NEGLIGIBLE = 0.025  # a change in a latent value that moves no probability by more than 0.01


def _sample(units: int) -> np.ndarray:
    return np.random.default_rng(0).choice(units, min(units, _UNITS), replace=False)


def trial_on(problem: Problem, fitted: Problem, start: Start) -> Trial:
    """Give the means in another basis, at the parameters that were found for `fitted`."""
    hyperprior = Hyperprior(fitted.space, fitted.priors)
    operator = problem.space.at(hyperprior.coordinates.logs(start.free), hyperprior.signs)
    state = approximation.approximate(problem, operator, start.sites, SETTLED_SDS)
    rows = state.gaussian.design[_sample(len(problem.offset))]
    return Trial(state.evidence, operator.shape, rows @ state.gaussian.mean)


def fit_trial(
    problem: Problem, cell_of_unit: np.ndarray, start: Start | None
) -> tuple[Trial, Start]:
    """Fit, and give the latent posterior at the sample and a start for the next fit."""
    with progress(f"Fitting in a basis of {problem.space.size}") as advance:
        evidence = Evidence(problem, start, advance)
        maximum = evidence.maximise()
    design, gaussian, count = problem.space.design, evidence.state.gaussian, len(cell_of_unit)
    units = _sample(count)
    rows = gaussian.design[units]
    sds = np.sqrt(
        np.einsum("iaa->ia", gaussian.covariances(rows))
        + (_NEGLIGIBLE * problem.link.unit / SETTLED_SDS) ** 2
    )

    unresolved = misses_detail(design, cell_of_unit, units, gaussian.residuals().__getitem__)

    operator, features, ranks = (
        evidence.hyperprior.operator(maximum.position),
        problem.space.features,
        None,
    )
    if isinstance(features, Truncated):
        information = np.einsum("iaa->", gaussian.precisions) / problem.link.functions
        ranks = features.ranks_for(
            operator.coefficients * np.sqrt(information * design.counts.sum())
        )
        ranks = {k: max(ranks[k], 2 * rank * unresolved) for k, rank in features.ranks.items()}
    trial = Trial(maximum.trace[-1], operator.shape, rows @ gaussian.mean, sds, unresolved, ranks)
    return trial, Start(maximum.position, evidence.state.sites, maximum.inverse)
