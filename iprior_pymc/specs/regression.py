"""A regression before it is fitted."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.growth import Trial
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.engines.marginal import posterior
from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA
from iprior_pymc.engines.marginal.noise_floor import noise_floor
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.trial import TrialFit
from iprior_pymc.noise.observations import Observations, read_correlation, read_weights
from iprior_pymc.parameters.prior_draws import draw_parameters
from iprior_pymc.parameters.priors import log_priors
from iprior_pymc.solvers.base import Solver
from iprior_pymc.solvers.choice import PRACTICAL_EIGH, Plan, choose
from iprior_pymc.specs.base import State
from iprior_pymc.specs.kernel import MAX_GROWN_SIZE, KernelModel


class RegressionSpec(KernelModel):
    """The rows, design, errors and solver of a `Regression`, which documents the options."""

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        interactions: str = "scaled",
        weights: Any = None,
        offset: Any = None,
        error_correlation: Any = None,
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        self._read(formula, data, weights=weights, offset=offset)
        name = self.formula.response.name
        self.y = table.numbers(self.formula.response(self.data))
        self.offset = self._training_values("offset", 0.0)
        precision = (
            np.ones(len(self.y)) if weights is None else read_weights(self._row_series["weights"])
        )
        if error_correlation is not None:
            error_correlation = read_correlation(
                error_correlation, table.tidy(data).index, self._filled
            )
        self.observations = Observations(name, self.y - self.offset, precision, error_correlation)
        table.warn_of_far_values(pd.Series(self.y, self.index, name=name), self.observations.far)
        self._specify(interactions, nystrom, priors, fixed, self.observations.scale)
        self._name_observed("psi", "f")
        self._trial: TrialFit | None = None

    @cached_property
    def pooled(self) -> Pooled:
        """The whitened rows, reduced to the design's cells."""
        return self.observations.pooled(self.design)

    @cached_property
    def solver(self) -> Solver:
        """The solver, chosen from the design on first use."""
        features = self.features
        if self._trial is None:
            return choose(features, self.pooled)
        self._trial.known.clear()  # the ranks have stopped growing
        return self._trial.problem.solver

    @cached_property
    def problem(self) -> Problem:
        """The model in numbers."""
        return self._problem_on(self.solver)

    def _problem_on(self, solver: Solver) -> Problem:
        lowers_floor = "noise_floor" in self.revisions
        return Problem(solver, self.observations, self.parameters, self.priors, lowers_floor)

    @cached_property
    def noise_floor(self) -> float:
        """Where the default prior on sigma falls away, over the spread of the response."""
        return noise_floor(self.problem, partial(posterior.positive_search, self.problem))

    def responses(self, f: np.ndarray, sigmas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Turn draws of the intercept plus f, at the cells, into responses of every row."""
        responses = f[:, self.design.cell_of_row]
        for response, sigma in zip(responses, sigmas, strict=True):
            response += self.offset + sigma * self.observations.noise(rng)
        return responses

    def replicates(
        self, draws: np.ndarray, rng: np.random.Generator, prior: bool = False
    ) -> np.ndarray:
        """Draw every row's response at each row of natural values, with f given the data or not."""
        points = [*map(self.problem.point, draws)]
        f = self.solver.draw(points, draws[:, SIGMA], self.design.inputs, rng, prior)
        return self.responses(draws[:, INTERCEPT, None] + f, draws[:, SIGMA], rng)

    @property
    def _draw_operations(self) -> float:
        return self.solver.draw_operations

    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        values = draw_parameters(
            self.parameters, self.problem.sizes, self.priors, draws, rng, self.noise_floor
        )
        return self.parameters.to_dataset(values[None]), self.replicates(values, rng, prior=True)

    def _log_priors(self, draws: xr.Dataset) -> dict[str, np.ndarray]:
        values, sizes = self.parameters.from_dataset(draws), self.problem.sizes
        return log_priors(self.parameters, sizes, self.priors, values, self.noise_floor)

    def _plan(self, features: FeatureSet) -> Plan:
        return Plan.of(features, self.observations.correlation is not None)

    @cached_property
    def _exact_plan(self) -> Plan:
        return self._plan(FeatureSet(self.design))

    def _exact_size(self) -> int:
        return self._exact_plan.size

    def _exact_is_practical(self) -> bool:
        return self._exact_plan.practical

    def _exact_is_quick(self) -> bool:
        return self._exact_plan.quick

    def _can_truncate(self, features: Truncated) -> bool:
        plan = self._plan(features)
        return plan.practical and (plan.size < self.design.cells or plan.split is not None)

    def _can_afford(self, features: FeatureSet) -> bool:
        plan = self._plan(features)
        return plan.size <= MAX_GROWN_SIZE and (
            plan.split is not None or super()._can_afford(features)
        )

    def _try_features(self, features: FeatureSet) -> Trial:
        if self.nystrom is None and (size := self._plan(features).size) > PRACTICAL_EIGH:
            raise InputError(
                f"The factors of {self.formula.text} leave {size:,} x {size:,} matrices, which no "
                f"approximation can shrink; the default's limit is {PRACTICAL_EIGH:,}. Use fewer "
                "levels, or pass nystrom=False to fit it however long that takes."
            )
        self._trial = TrialFit.after(self._trial, features, self.pooled, self._problem_on)
        return self._trial.summary

    def _check_features(self) -> Callable[[FeatureSet], Trial]:
        def check(features: FeatureSet) -> Trial:
            assert self._trial is not None
            return self._trial.on(features, self.pooled)

        return check

    def _facts(self) -> dict[str, str]:
        correlated = self.observations.correlation is not None
        return super()._facts() | ({"errors": "correlated, as given"} if correlated else {})

    def _recipe(self) -> State:
        state = super()._recipe()
        if self.observations.correlation is not None:
            state.arrays["error_correlation"] = self.observations.correlation
        return state
