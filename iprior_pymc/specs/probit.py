"""A probit model before it is fitted."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.rows import distinct
from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.growth import Trial
from iprior_pymc.design.nystrom import NystromSet
from iprior_pymc.engines.latent import ep, training
from iprior_pymc.engines.latent.draws import few_weights, from_prior
from iprior_pymc.engines.latent.function import Sampled
from iprior_pymc.engines.latent.gaussian import cheaper
from iprior_pymc.engines.latent.problem import Intercept, Problem, split_intercepts
from iprior_pymc.engines.latent.space import Space
from iprior_pymc.engines.latent.trial import probe
from iprior_pymc.families.classes import Classes
from iprior_pymc.families.probit import Likelihood
from iprior_pymc.parameters.priors import Prior
from iprior_pymc.solvers.basis import basis_size
from iprior_pymc.specs.base import State
from iprior_pymc.specs.kernel import KernelModel, by_parameter

_EXACT_OPERATIONS = 1.5e10  # in one sweep of EP, beyond which the default is Nystrom


class ProbitSpec(KernelModel):
    """The rows, classes, design and basis of a `Probit`, which documents the options."""

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        interactions: str = "scaled",
        trials: Any = None,
        offset: Any = None,
        event: Any = None,
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        self._read(formula, data, trials=trials, offset=offset)
        column = self.formula.response(self.data)
        if trials is not None and event is not None:
            raise InputError("With trials=, the response counts the events: leave out event=.")
        self.response = Classes.of(column, event) if trials is None else Classes([0, 1])
        self.classes = self.response.labels
        self.counts = self.response.count(column, self._row_series.get("trials"))
        self.response.require_two(column, self.counts.sum(axis=0))
        if "offset" in self._row_series and len(self.classes) > 2:
            raise InputError(
                f"offset needs two classes, and column {column.name!r} has {len(self.classes)}: "
                "one number added to every class's score changes nothing."
            )

        priors = by_parameter("priors", priors)
        own_fixed, fixed = split_intercepts(by_parameter("fixed", fixed))
        own_prior = priors.pop("intercept", None)
        self._specify(interactions, nystrom, priors, fixed, counts=self.counts.sum(axis=1))
        self.fixed |= own_fixed
        # A unit is the rows of one cell that have one offset.
        self.offset = self._training_values("offset", 0.0)
        self._examples, self.unit_of_row = distinct([self.design.cell_of_row, self.offset])
        pooled = [np.bincount(self.unit_of_row, each) for each in self.counts.T]
        self._likelihood = Likelihood(np.transpose(pooled))
        self._intercept_prior = None if own_prior is None else Prior.read("intercept", own_prior)
        self._intercept = Intercept.read(
            self._likelihood.link, self.response.keys, own_fixed, self._intercept_prior
        )
        self.y = (self.counts @ np.arange(len(self.classes))).astype(int)
        self._name_observed("w", "basis", "class", "contrast")
        self._start: ep.Start | None = None
        self._trial: tuple[FeatureSet, Problem] | None = None

    def _problem_on(self, features: FeatureSet) -> Problem:
        space = Space(features, self.parameters, self.design.cell_of_row[self._examples])
        offset, keys = self.offset[self._examples, None], self.response.keys
        return Problem(space, self._likelihood, offset, self._intercept, self.priors, keys)

    @cached_property
    def problem(self) -> Problem:
        """The model on its pooled rows, in its basis."""
        features, trial = self.features, self._trial
        return trial[1] if trial and trial[0] is features else self._problem_on(features)

    @override
    def _exact_size(self) -> int:
        return basis_size(FeatureSet(self.design))

    @override
    def _exact_is_practical(self) -> bool:
        return cheaper(self._likelihood, self._exact_size())[1] <= _EXACT_OPERATIONS

    @override
    def _try_features(self, features: NystromSet) -> Trial:
        self._trial = None  # frees the last basis before the next is built
        self._trial = features, self._problem_on(features)
        trial, self._start = probe(
            self._trial[1], self.design.cell_of_row[self._examples], self._start
        )
        return trial

    def _threads(self) -> AbstractContextManager[Any]:
        """Keep BLAS to one thread for a small model, within a ``with`` block."""
        return one_blas_thread(self._exact_is_practical())

    @override
    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        prior = from_prior(self.problem, draws, rng)
        responses = training.replicates(self, Sampled(self.problem, prior), np.arange(draws), rng)
        return few_weights(self.problem, prior), responses

    @property
    @override
    def _draw_size(self) -> int:
        return (self.problem.space.size + 1) * len(self.classes)

    @property
    @override
    def _draw_operations(self) -> float:
        space, classes = self.problem.space, len(self.classes)
        kernels = 80 * space.size**2 * len(self.design.blocks) * bool(self.design.shaped)
        return kernels + 1200 * len(space.vectors) * classes * (classes > 2)

    def _probability_name(self, label: int) -> str:
        """Name the probability of the class at this position."""
        name = self.formula.response.name
        if "trials" in self._row_options:
            return f"P({name})" if label else f"1 - P({name})"
        return f"P({name} = {self.response.keys[label]})"

    @override
    def _facts(self) -> dict[str, str]:
        name, totals = self.formula.response.name, self.counts.sum(axis=0).astype(int)
        if "trials" in self._row_options:
            classes = f"the event is 1: {name} counts {totals[1]:,} in {totals.sum():,} trials"
        else:
            counted = zip(self.response.keys, totals, strict=True)
            classes = ", ".join(f"{key} ({total:,})" for key, total in counted)
            classes += f"; the event is {self.response.keys[1]}" if len(totals) == 2 else ""
        facts = super()._facts() | {"classes": classes}
        if prior := self._intercept_prior:
            facts["priors"] = f"intercept: {prior.family}, {facts.get('priors', '')}".rstrip(", ")
        return facts

    @override
    def _recipe(self) -> State:
        state = super()._recipe()
        if self._intercept_prior:
            state.options["priors"]["intercept"] = asdict(self._intercept_prior)
        if len(self.classes) == 2 and "trials" not in self._row_options:
            state.options["event"] = self.response.keys[1]
        return state
