"""The likelihood's curvature at a point estimate: its standard errors."""

from functools import partial

import numpy as np
import pandas as pd

from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA, Likelihood
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.inference.ascent import curvature
from iprior_pymc.parameters.definitions import bounded

_FLAT = 1e-3


def standard_errors(problem: Problem, values: np.ndarray, interpolates: bool) -> pd.Series:
    """Give those of the natural `values`; NaN where one is fixed or not identified."""
    parameters = problem.parameters.with_fixed({"sigma": values[SIGMA]} if interpolates else {})
    coordinates, solver = parameters.coordinates(problem.sizes), problem.solver
    # REML has integrated the intercept out, so its error is that of generalised least squares.
    is_integrated = solver.is_restricted and "intercept" not in parameters.fixed
    if is_integrated:
        held = parameters.with_fixed({"intercept": problem.observations.scale.centre})
        coordinates = held.coordinates(problem.sizes)
    rows = solver, problem.observations, parameters, coordinates
    likelihood = Likelihood(*rows, False, is_integrated)
    free, signs = likelihood.locate(values)
    with solver.threads():
        information = curvature(partial(likelihood, transform=likelihood.transform(signs)), free)
    curvatures, axes = np.linalg.eigh(information + np.diag(likelihood.penalties))
    flat, shares = curvatures < _FLAT, bounded(free, coordinates.is_bounded)
    slopes = coordinates.matrix * np.where(coordinates.is_bounded, shares * (1 - shares), 1) @ axes
    errors = np.sqrt((slopes[:, ~flat] ** 2 / curvatures[~flat]).sum(axis=1))
    errors *= np.where(parameters.logged, np.abs(values), 1)
    if is_integrated:
        errors[INTERCEPT] = values[SIGMA] / np.sqrt(solver.intercept(problem.point(values))[1])
    is_fixed = np.array([key in parameters.fixed for key in parameters.keys])
    unidentified = (np.abs(slopes[:, flat]).max(axis=1, initial=0) > 0.05) & parameters.logged
    errors[is_fixed | unidentified] = np.nan
    psi_error = 2 * errors[SIGMA] / values[SIGMA] ** 3
    return pd.Series([*errors, psi_error], index=[*parameters.keys, "psi"])
