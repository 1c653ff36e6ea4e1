"""What a probit model and a GLM share: a latent function, whose weights are not integrated out."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.progress import progress
from iprior_pymc.common.rows import distinct
from iprior_pymc.data import table
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.growth import RESIDUALS, SETTLED_SDS, Trial, sample
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.engines.latent import approximation, training
from iprior_pymc.engines.latent.draws import few_weights, from_prior
from iprior_pymc.engines.latent.evidence import Evidence, Start, bounded
from iprior_pymc.engines.latent.function import Sampled
from iprior_pymc.engines.latent.gaussian import operations
from iprior_pymc.engines.latent.problem import Intercept, Problem, split_intercepts
from iprior_pymc.engines.latent.space import Space
from iprior_pymc.families.base import read_counts, read_trials
from iprior_pymc.families.classes import Classes
from iprior_pymc.parameters.definitions import Group
from iprior_pymc.parameters.priors import Prior, log_priors
from iprior_pymc.solvers.columns import MAX_VALUES, Plan
from iprior_pymc.specs.base import State
from iprior_pymc.specs.kernel import MAX_GROWN_SIZE, KernelModel, by_parameter

_EXACT_OPERATIONS = 1.5e10  # in one factorisation, beyond which a fit is never exact by default
_QUICK_OPERATIONS = 2e7  # below which no approximation would be faster
_CHECKED_SDS = SETTLED_SDS / 4  # a check's own error must not pass for a change in the fit
_NEGLIGIBLE = 0.17  # of the link's unit: a tolerance's worth moves no probability by over 0.01


class LatentModel(KernelModel):
    """A model whose response depends on ``offset + intercept + f``.

    A subclass calls `_read_rows` and then `_specify_latent`, and sets `_likelihood`.

    Attributes
    ----------
    offset, trials, frequencies : ndarray
    response, counts, classes
        For a response of classes: their reader, each row's count of each, and their labels.
    unit_of_row : ndarray
        A unit is the rows that have one input and one offset.
    """

    _likelihood: Any
    response: Classes
    counts: np.ndarray
    classes: list[Any]
    family: Any

    def _read_rows(
        self, formula: str, data: pd.DataFrame, also: Sequence[str] = (), **row_options: Any
    ) -> None:
        """Do as `_read` does, and leave out the rows that have no trials."""
        self._read(formula, data, also, **row_options)
        if self.formula.trials:
            if "trials" in self._row_options:
                raise InputError("cbind() gives the trials, so leave out trials=.")
            self._row_series["trials"] = self.formula.trials(self.data)
        ones = pd.Series(np.ones(len(self.data)))
        trials = self._row_series.get("trials", ones)
        if not (used := read_trials(trials) > 0).all():
            if not table.is_labels(empty := self.formula.response(self.data)[~used]):
                read_counts(empty, 0, "")
            if used.sum() < 2:
                raise InputError(f"Column {trials.name!r} gives fewer than 2 rows any trials.")
            kept, mask = self._kept, self._kept.mask.copy()
            mask[kept.mask] = used
            self._kept = replace(kept, mask=mask, weightless=kept.weightless + int((~used).sum()))
            self._row_series = {key: each[used] for key, each in self._row_series.items()}
            self.data, self.index = self.data[used], self.index[used]
        self.trials = self._training_values("trials", 1.0)
        advice = "Here weights are frequencies: how many times each row occurs."
        self.frequencies = read_counts(self._row_series.get("weights", ones[used]), np.inf, advice)

    @property
    def _has_trials(self) -> bool:
        return "trials" in self._row_series

    @property
    def _known_columns(self) -> list[str]:
        """The columns that `_known` reads, besides any trials."""
        return []

    def _known(self, frame: pd.DataFrame, trials: np.ndarray) -> np.ndarray:
        """Give the family's known columns at some rows, along the first axis."""
        return trials[None]

    def _new_trials(self, frame: pd.DataFrame, given: Any) -> np.ndarray:
        """Give the trials of new rows: those `given`, or else as they were given for training."""
        if given is not None and (not self.family.has_trials or self.family.functions > 1):
            raise InputError("trials needs two classes, or a binomial family.")
        if given is None and self.formula.trials:
            advice = "Or give the number of trials, with trials=."
            table.require_columns(self.formula.trials.columns, frame.columns, advice)
            return read_trials(self.formula.trials(frame))
        if given is None and np.ndim(given := self._row_options.get("trials", 1)):
            raise InputError("The model's trials were an array: pass trials= for new rows.")
        return read_trials(table.row_values("trials", given, frame))

    @override
    def _as_new(self, rows: np.ndarray) -> tuple[pd.DataFrame, dict[str, Any]]:
        frame, options = super()._as_new(rows)
        return frame, {key: each for key, each in options.items() if key != "weights"}

    @abstractmethod
    def _new_responses(self, frame: pd.DataFrame, trials: Any) -> np.ndarray:
        """Read the responses of new rows, in the form of `_responses`."""

    def _specify_latent(
        self,
        interactions: str,
        nystrom: bool | int | None,
        priors: Mapping[str, Any] | None,
        fixed: Mapping[str, float] | None,
        weights: np.ndarray,
        groups: Mapping[str, Group] | None = None,
        extra: Sequence[str] = (),
        unit: float = 1.0,
    ) -> None:
        """Build the design, in which each row has these prior `weights`, and find the units."""
        priors = by_parameter("priors", priors)
        self._fixed_intercepts, fixed = split_intercepts(by_parameter("fixed", fixed))
        own = priors.pop("intercept", None)
        self._specify(
            interactions, nystrom, priors, fixed, groups, extra, counts=weights, unit=unit
        )
        self.fixed |= self._fixed_intercepts
        self._intercept_prior = None if own is None else Prior.read("intercept", own)
        self.offset = self._training_values("offset", 0.0)
        self._examples, self.unit_of_row = distinct([self.design.cell_of_row, self.offset])
        self._name_observed("w", "basis", "class", "contrast", "cutpoint", "boundary")
        self._start: Start | None = None
        self._trial: tuple[FeatureSet, Problem] | None = None

    def _read_intercept(self, classes: list[str], centre: float = 0.0) -> None:
        self._classes = classes
        given = self._fixed_intercepts, self._intercept_prior, centre, "flat" in self.design.kinds
        self._intercept = Intercept.read(self._likelihood.link, classes, *given)

    @property
    @abstractmethod
    def _responses(self) -> np.ndarray:
        """The training responses, as a `Problem` holds them."""

    def _probability_name(self, label: int) -> str:
        """Name the probability of the class at this position."""
        name = self.formula.response.name
        if self._has_trials:
            return f"P({name})" if label else f"1 - P({name})"
        return f"P({name} = {self.response.keys[label]})"

    def _problem_on(self, features: FeatureSet) -> Problem:
        cells, plan = self.design.cell_of_row[self._examples], Plan.of(features)
        if self._likelihood.link.functions > 1:  # the design is then held whole
            plan._replace(dense=plan.size, spared=0).require_room(len(cells))
        space = Space(features, self.parameters, cells, plan)
        return Problem(
            space,
            self._likelihood,
            self.offset[self._examples, None],
            self._intercept,
            self.priors,
            self._classes,
            self.unit_of_row,
            self._responses,
            self.frequencies,
        )

    @cached_property
    def problem(self) -> Problem:
        """The model on its pooled rows, in its basis."""
        features, trial = self.features, self._trial
        return trial[1] if trial and trial[0] is features else self._problem_on(features)

    @cached_property
    def _exact_plan(self) -> Plan:
        return Plan.of(FeatureSet(self.design))

    @override
    def _exact_size(self) -> int:
        return self._exact_plan.width

    @override
    def _exact_is_practical(self) -> bool:
        return self._exact_plan.is_of_levels or self._exact_operations <= _EXACT_OPERATIONS

    @override
    def _exact_is_quick(self) -> bool:
        # With an estimated shape, a sampler's every step blends several designs.
        return self._exact_operations * (16 if self.design.shaped else 1) <= _QUICK_OPERATIONS

    @property
    def _exact_operations(self) -> float:
        return operations(self._likelihood, self._exact_plan)

    @override
    def _can_afford(self, features: FeatureSet) -> bool:
        plan = Plan.of(features)
        return plan.mixed <= MAX_GROWN_SIZE and plan.values(len(self._examples)) <= MAX_VALUES

    @override
    def _try_features(self, features: FeatureSet, explore: bool) -> Trial:
        self._trial = None  # frees the last basis before the next is built
        problem, cells = self._problem_on(features), self.design.cell_of_row[self._examples]
        with progress(f"Fitting in a basis of {problem.space.size}") as advance, self._threads():
            start = self._start and replace(self._start, inverse=None) if explore else self._start
            evidence = Evidence(problem, start, advance)
            maximum = evidence.maximise()
        gaussian, sites, prior = evidence.state.gaussian, evidence.state.sites, evidence.hyperprior
        self._trial = features, problem
        self._start = Start(maximum.position, sites, maximum.inverse)
        units, more = sample(len(cells)), sample(len(cells), RESIDUALS)

        @bounded()
        def check(other: FeatureSet) -> np.ndarray:
            wider = self._problem_on(other)
            operator = wider.space.at(prior.coordinates.logs(maximum.position), prior.signs)
            found = approximation.approximate(
                wider, operator, sites.untilted, _CHECKED_SDS
            ).gaussian
            return found.design[units] @ found.mean

        operator, rows = evidence.operator(maximum.position), gaussian.design[units]
        information = np.einsum("iaa->", gaussian.precisions) / problem.link.functions
        least = (_NEGLIGIBLE * problem.link.unit) ** 2
        return Trial(
            np.abs(operator.coefficients) * np.sqrt(information * self.design.counts.sum()),
            operator.shape[: len(self.design.shaped)],
            rows @ gaussian.mean,
            lambda: np.sqrt(np.einsum("iaa->ia", gaussian.covariances(rows)) + least),
            check,
            cells[more],
            gaussian.residuals()[more],
        )

    @cached_property
    @override
    def _is_small(self) -> bool:
        return self._exact_is_practical() or bool(Truncated.first(self.design))

    @override
    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        self._require_proper_prior()
        problem = self.problem
        prior = from_prior(problem, draws, rng)
        responses = training.replicates(problem, Sampled(problem, prior), np.arange(draws), rng)
        return few_weights(problem, prior), responses

    @override
    def _log_priors(self, draws: xr.Dataset) -> dict[str, np.ndarray]:
        values, prior = self.parameters.from_dataset(draws), self._intercept
        logs = log_priors(self.parameters, self.problem.space.sizes, self.priors, values)
        levels = (
            draws["intercept"].to_numpy().reshape(len(values), -1) @ self.problem.link.contrasts
        )
        if prior.other:
            logs["intercept"] = prior.other.log_density(levels[:, 0])
        elif prior.sd:
            logs["intercept"] = -0.5 * (((levels - prior.mean) / prior.sd) ** 2).sum(axis=1)
        return logs

    @property
    @override
    def _draw_size(self) -> int:
        return (self.problem.space.size + 1) * (self.problem.link.functions + 1)

    @property
    @override
    def _draw_operations(self) -> float:
        space, classes = self.problem.space, self.problem.link.functions + 1
        kernels = 80 * space.width**2 * len(self.design.blocks) * bool(self.design.shaped)
        return kernels + 1200 * len(space.units) * classes * (classes > 2)

    @override
    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if prior := self._intercept_prior:
            facts["priors"] = f"intercept: {prior.family}, {facts.get('priors', '')}".rstrip(", ")
        return facts

    @override
    def _recipe(self) -> State:
        state = super()._recipe()
        if self._intercept_prior:
            state.options["priors"]["intercept"] = asdict(self._intercept_prior)
        return state
