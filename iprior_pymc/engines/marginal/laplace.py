"""The likelihood's curvature at a point estimate: standard errors, and draws around it."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.engines.marginal.likelihood import SIGMA, Likelihood
from iprior_pymc.engines.marginal.ml import penalties
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.inference.density import hessian
from iprior_pymc.inference.groups import APPROXIMATE_SHAPE
from iprior_pymc.parameters import priors
from iprior_pymc.parameters.definitions import bounded

_FLAT = 1e-3


class Laplace:
    """The observed information at natural `values`, in the working coordinates."""

    def __init__(self, problem: Problem, values: np.ndarray, interpolates: bool) -> None:
        self.problem, self.values, parameters = problem, values, problem.parameters
        if interpolates:
            held = parameters.fixed | {"sigma": values[SIGMA]}
            parameters = parameters.with_fixed(held)
        self.parameters = parameters
        self.coordinates = coordinates = parameters.coordinates(problem.sizes)
        likelihood = Likelihood(problem.solver, problem.observations, parameters, coordinates)
        self.free, self.signs = likelihood.locate(values)
        information = np.empty((0, 0))
        if coordinates.keys:
            transform = likelihood.transform(self.signs)
            with problem.solver.threads():
                information = -hessian(partial(likelihood, transform=transform), self.free)
        information += np.diag(penalties(coordinates.keys))
        self.curvatures, self.axes = np.linalg.eigh(information)

    def standard_errors(self) -> pd.Series:
        """Give those of the natural values; NaN where one is fixed or not identified."""
        parameters, coordinates, values = self.parameters, self.coordinates, self.values
        flat = self.curvatures < _FLAT
        shares = bounded(self.free, coordinates.is_bounded)
        slopes = coordinates.matrix * np.where(coordinates.is_bounded, shares * (1 - shares), 1)
        slopes = slopes @ self.axes
        errors = np.sqrt((slopes[:, ~flat] ** 2 / self.curvatures[~flat]).sum(axis=1))
        errors *= np.where(parameters.logged, np.abs(values), 1)
        held = np.array([key in parameters.fixed for key in parameters.keys])
        unidentified = (np.abs(slopes[:, flat]).max(axis=1, initial=0) > 0.05) & parameters.logged
        errors[held | unidentified] = np.nan
        psi_error = 2 * errors[SIGMA] / values[SIGMA] ** 3
        return pd.Series([*errors, psi_error], index=[*parameters.keys, "psi"])

    def draw(self, rng: np.random.Generator) -> xr.Dataset:
        """Draw from the normal at the estimate, laid out as a posterior."""
        coordinates = self.coordinates
        # A flat direction would give infinite draws, so none is wider than a unit of log scale.
        root = self.axes / np.sqrt(np.maximum(self.curvatures, 1.0))
        free = self.free + rng.standard_normal((*APPROXIMATE_SHAPE, len(root))) @ root.T
        values = self.parameters.values(coordinates.logs(free), self.signs)
        draws = self.problem.parameters.to_dataset(values)
        if (
            self.problem.priors
            or not coordinates.keys
            or (self.signs < self.parameters.signs).any()
        ):
            return draws  # the PyMC problem's free variables cannot express these
        return draws.merge(priors.working_dataset(coordinates.keys, free, self.parameters.groups))
