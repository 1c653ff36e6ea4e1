"""A regression before it is fitted."""

from collections.abc import Mapping
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice
from iprior_pymc.data import table
from iprior_pymc.data.missing import Gaps, gaps_in
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.formulas.parsing import Formula, parse
from iprior_pymc.design.growth import RESIDUALS, Trial, sample
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import take
from iprior_pymc.engines.marginal import posterior
from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA
from iprior_pymc.engines.marginal.ml import Estimate, maximise
from iprior_pymc.engines.marginal.noise_floor import noise_floor
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.noise.ar1 import AR1, Series
from iprior_pymc.noise.correlation import Given
from iprior_pymc.noise.estimated import Noise
from iprior_pymc.noise.log_sigma import LogSigma
from iprior_pymc.noise.observations import Observations, read_correlation, read_weights
from iprior_pymc.parameters.prior_draws import draw_parameters
from iprior_pymc.parameters.priors import log_priors
from iprior_pymc.solvers.base import Point, Solver
from iprior_pymc.solvers.choice import PRACTICAL_EIGH, Choice, choose
from iprior_pymc.solvers.columns import MAX_VALUES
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
        log_sigma: str | None = None,
        weighted_prior: bool = False,
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        serial = error_correlation if isinstance(error_correlation, AR1) else None
        spread = None if log_sigma is None else _sd_formula(formula, log_sigma, data)
        also = [*(serial.columns if serial else ()), *(spread.predictors if spread else ())]
        self._read(formula, data, also, weights=weights, offset=offset)
        name = self.formula.response.name
        self.y = table.numbers(self.formula.response(self.data))
        self.offset = self._training_values("offset", 0.0)
        precision = (
            np.ones(len(self.y)) if weights is None else read_weights(self._row_series["weights"])
        )
        given = None
        if error_correlation is not None and not serial:
            given = read_correlation(error_correlation, table.tidy(data).index, self._filled)
        self.observations = Observations(name, self.y - self.offset, precision, given)
        self._log_sigma = log_sigma
        self.noise = Noise(
            Series(serial, self.data) if serial else None,
            LogSigma(spread, self.data) if spread else None,
        )
        table.warn_of_far_values(pd.Series(self.y, self.index, name=name), self.observations.far)
        scale, noise = self.observations.scale, self.noise
        require_choice("weighted_prior", weighted_prior, (True, False))
        self.weighted_prior = weighted_prior or "constant_prior" not in self.revisions
        sizes = precision if self.weighted_prior and weights is not None else None
        options = interactions, nystrom, priors, fixed, noise.groups, noise.keys
        self._specify(*options, response=scale, weights=sizes)
        self._name_observed("psi", "f")
        self._trial: tuple[Problem, Estimate] | None = None

    @cached_property
    def pooled(self) -> Pooled:
        """The whitened rows, reduced to the design's cells."""
        return self.observations.pooled(self.design)

    @cached_property
    def solver(self) -> Solver:
        """The solver, chosen from the design on first use."""
        features = self.features
        return self._trial[0].solver if self._trial else self._solver_on(features)

    def _working_responses(self) -> np.ndarray:
        return (self.y - self.offset)[:, None]

    def _solver_on(self, features: FeatureSet) -> Solver:
        return choose(features, self.observations, self.noise, self.weighted_prior)

    def for_response(self, y: np.ndarray) -> "RegressionSpec":
        """Give the same model of another response, on the same features and priors."""
        twin, errors = copy(self), self.observations
        twin.y, twin.features = y, self.features
        twin.observations = Observations(
            self.observed, y - self.offset, errors.weights, errors.correlation
        )
        twin.pooled = twin.observations.pooled(self.design)
        twin.solver = twin._solver_on(self.features)
        twin.problem = twin._problem_on(twin.solver)
        return twin

    @cached_property
    def problem(self) -> Problem:
        """The model in numbers."""
        return self._problem_on(self.solver)

    def _problem_on(self, solver: Solver) -> Problem:
        lowers_floor = "noise_floor" in self.revisions
        return Problem(
            solver, self.observations, self.noise, self.parameters, self.priors, lowers_floor
        )

    @cached_property
    def noise_floor(self) -> float:
        """Where the default prior on sigma falls away, over the spread of the response."""
        return noise_floor(self.problem, partial(posterior.positive_search, self.problem))

    def replicates(
        self,
        draws: np.ndarray,
        rng: np.random.Generator,
        prior: bool = False,
        points: list[Point] | None = None,
    ) -> np.ndarray:
        """Draw every row's response at each row of natural values, with f given the data or not.

        Any `points` stand for the scales in those values.
        """
        if prior:
            self._require_proper_prior()
        points = points or [*map(self.problem.point, draws)]
        f = self.solver.draw(points, draws[:, SIGMA], self.design.inputs, rng, prior)
        responses = (draws[:, INTERCEPT, None] + f)[:, self.design.cell_of_row]
        for response, values in zip(responses, draws, strict=True):
            response += self.offset + values[SIGMA] * self.problem.errors(values).noise(rng)
        return responses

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

    def _plan(self, features: FeatureSet) -> Choice:
        return Choice.of(features, self.observations, self.noise, self.weighted_prior)

    @cached_property
    def _exact_plan(self) -> Choice:
        return self._plan(FeatureSet(self.design))

    def _exact_size(self) -> int:
        return self._exact_plan.size

    def _exact_is_practical(self) -> bool:
        return self._exact_plan.practical

    def _exact_is_quick(self) -> bool:
        return self._exact_plan.quick

    def _can_afford(self, features: FeatureSet) -> bool:
        choice = self._plan(features)
        return choice.size <= MAX_GROWN_SIZE and not (
            choice.plan and choice.plan.values(self.design.cells) > MAX_VALUES
        )

    def _most_ranks(self) -> float:
        is_diagonalised_once = len(self.design.blocks) == 1 and not self.design.shaped
        return 0.3 * self.design.cells if is_diagonalised_once else super()._most_ranks()

    def _try_features(self, features: FeatureSet, explore: bool) -> Trial:
        if self.nystrom is None and (size := self._plan(features).size) > PRACTICAL_EIGH:
            raise InputError(
                f"The factors of {self.formula.text} leave {size:,} x {size:,} matrices, which no "
                f"approximation can shrink; the default's limit is {PRACTICAL_EIGH:,}. Use fewer "
                "levels, or pass nystrom=False to fit it however long that takes."
            )
        last, self._trial = self._trial and self._trial[1], None  # frees the last solver
        problem, inputs = self._problem_on(self._solver_on(features)), self.design.inputs
        solver, compared = problem.solver, take(inputs, sample(self.design.cells))
        with solver.threads():
            explore = explore or not last or bool(last.failure)
            estimate = maximise(problem, last.values if last else None, explore)
            if estimate.failure and not explore:  # the last mode may not be one on these features
                estimate = maximise(problem, estimate.values)
            point, total = problem.point(estimate.values), self.observations.weights.sum()
            (means,), (variances,) = solver.predict([point], compared)
        self._trial = problem, estimate
        trial = Trial(
            np.abs(point.coefficients)
            * np.sqrt(total * len(self.y) * solver.prior_weight(self.observations.weights)),
            point.shape[: len(self.design.shaped)],
            means,
            estimate.values[SIGMA] * np.sqrt(variances + 1 / total),
            lambda other: self._solver_on(other).means([point], compared)[0],
        )
        if self.observations.correlation is not None or self.noise.keys:
            return trial  # its residuals have patterns of their own
        cells, pooled = sample(self.design.cells, RESIDUALS), self.pooled
        if len(cells) > len(means):
            means = solver.means([point], take(inputs, cells))[0]
        residuals = pooled.targets[cells, 0] - pooled.root[cells] * (point.intercept + means)
        return trial._replace(cells=cells, residuals=residuals[:, None])

    def _facts(self) -> dict[str, str]:
        errors = ["correlated, as given"] * (self.observations.correlation is not None)
        if series := self.noise.series:
            within = f" within {series.given.by}" if series.given.by else ""
            errors.append(f"AR(1){within}, with rho at {series.describe_gap()}")
        if self._log_sigma is not None:
            errors.append(f"log sd follows {self._log_sigma}")
        is_alike = not errors and "weights" not in self._row_options
        errors += ["the prior is weighted by their precision"] * (
            self.weighted_prior and not is_alike
        )
        return super()._facts() | ({"errors": "; ".join(errors)} if errors else {})

    def _gaps(self, new: Any, response: bool, options: list[str]) -> tuple[pd.DataFrame, Gaps]:
        frame, gaps = super()._gaps(new, response, options)
        if "weights" in options:  # a new response is asked for, whose error needs these columns
            used = self.noise.spread.design.formula.predictors if self.noise.spread else []
            gaps |= gaps_in(
                frame, [*used, *(self.noise.series.given.columns if self.noise.series else ())]
            )
        return frame, gaps

    def _recipe(self) -> State:
        state = super()._recipe()
        if isinstance(given := self.observations.correlation, Given):
            state.arrays["error_correlation"] = given.matrix
        if self.noise.series:
            state.options["error_correlation"] = asdict(self.noise.series.given)
        if self._log_sigma is not None:
            state.options["log_sigma"] = self._log_sigma
        state.options["weighted_prior"] = self.weighted_prior
        return state

    @classmethod
    def _from_recipe(cls, recipe: State) -> Self:
        if serial := recipe.options.get("error_correlation"):
            recipe = replace(recipe, options=recipe.options | {"error_correlation": AR1(**serial)})
        return super()._from_recipe(recipe)


def _sd_formula(formula: str, terms: str, data: pd.DataFrame) -> Formula:
    """Parse `log_sigma`, which is only a right-hand side."""
    if not isinstance(terms, str) or terms.rpartition("~")[0].strip():
        raise InputError(f"log_sigma must be terms, as in 'fbm(x) + g'; got {terms!r}.")
    frame = table.tidy(data)
    response = parse(formula, frame).text.partition("~")[0]
    return parse(f"{response} ~ {terms.rpartition('~')[2]}", frame)
