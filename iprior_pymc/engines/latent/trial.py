"""A latent model's fit on trial features."""

from collections.abc import Callable

import numpy as np

from iprior_pymc.common.progress import progress
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.growth import RESIDUALS, SETTLED_SDS, Trial, sample
from iprior_pymc.engines.latent import approximation
from iprior_pymc.engines.latent.evidence import Evidence, Start
from iprior_pymc.engines.latent.problem import Problem

_NEGLIGIBLE = 0.17  # of the link's unit: a tolerance's worth moves no probability by over 0.01


def fit_trial(
    problem: Problem,
    cell_of_unit: np.ndarray,
    start: Start | None,
    problem_on: Callable[[FeatureSet], Problem],
) -> tuple[Trial, Start]:
    """Fit, and give a start for the next fit too."""
    with progress(f"Fitting in a basis of {problem.space.size}") as advance:
        evidence = Evidence(problem, start, advance)
        maximum = evidence.maximise()
    hyperprior, gaussian, sites = evidence.hyperprior, evidence.state.gaussian, evidence.state.sites
    units, more = sample(len(cell_of_unit)), sample(len(cell_of_unit), RESIDUALS)
    logs, signs = hyperprior.coordinates.logs(maximum.position), hyperprior.signs

    def check(features: FeatureSet) -> np.ndarray:
        other = problem_on(features)
        state = approximation.approximate(other, other.space.at(logs, signs), sites, SETTLED_SDS)
        return state.gaussian.design[units] @ state.gaussian.mean

    operator, rows = evidence.operator(maximum.position), gaussian.design[units]
    information = np.einsum("iaa->", gaussian.precisions) / problem.link.functions
    variances = np.einsum("iaa->ia", gaussian.covariances(rows))
    trial = Trial(
        np.abs(operator.coefficients) * np.sqrt(information * problem.space.design.counts.sum()),
        operator.shape,
        rows @ gaussian.mean,
        np.sqrt(variances + (_NEGLIGIBLE * problem.link.unit) ** 2),
        check,
        cell_of_unit[more],
        gaussian.residuals()[more],
    )
    return trial, Start(maximum.position, sites, maximum.inverse)
