"""A variable selection before it is fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError, rebuilding
from iprior_pymc.common.options import require_choice
from iprior_pymc.data import table
from iprior_pymc.design import predictors as readers
from iprior_pymc.engines.linear.posterior import flat
from iprior_pymc.engines.selection import posterior
from iprior_pymc.engines.selection import prior as priors
from iprior_pymc.engines.selection import slab as slabs
from iprior_pymc.engines.selection.multipliers import estimate as estimate_multipliers
from iprior_pymc.engines.selection.problem import Problem, cross_products
from iprior_pymc.engines.selection.space import read_space
from iprior_pymc.families.classes import Classes
from iprior_pymc.specs.base import State
from iprior_pymc.specs.linear import LinearModel

FAMILIES = (None, "gaussian", "probit")


class SelectionSpec(LinearModel):
    """The columns and priors of a `Selection`, which documents the options.

    Attributes
    ----------
    family : {"gaussian", "probit"}
    response : Classes
        Of a probit only: the two values, of which the second is the event.
    counts : ndarray of shape (rows, 2)
        Of a probit only: which of them each row has.
    """

    _KEY, _NAMES = "selection", posterior.NAMES

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        family: str | None = None,
        prior: str = "iprior",
        inclusion: float | Sequence[float] | Mapping[str, float] | None = None,
        always: str | Sequence[str] | None = None,
        hierarchy: bool = False,
        kappa: float | tuple[float, float] | str | None = None,
        multipliers: bool | None = None,
        max_size: int | None = None,
        centre_products: bool = True,
    ) -> None:
        require_choice("centre_products", centre_products, (True, False))
        options = {"inclusion": inclusion, "always": always, "kappa": kappa, "max_size": max_size}
        options["family"] = family
        read = readers.from_formula(formula, data, centre_products, self._reader(options))
        self._start(read, prior=prior, hierarchy=hierarchy, multipliers=multipliers, **options)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        *,
        family: str | None = None,
        prior: str = "iprior",
        inclusion: float | Sequence[float] | Mapping[str, float] | None = None,
        always: str | Sequence[str] | None = None,
        kappa: float | tuple[float, float] | str | None = None,
        multipliers: bool | None = None,
        max_size: int | None = None,
    ) -> Self:
        """Build the model from a matrix, whose columns are named ``x0``, ``x1`` and so on.

        Parameters
        ----------
        X : array-like of shape (n, p)
            A DataFrame keeps its own column names.
        y : array-like of shape (n,)
        family, prior, inclusion, always, kappa, multipliers, max_size
            As for `Selection`.

        Returns
        -------
        Selection
        """
        options = {"inclusion": inclusion, "always": always, "kappa": kappa, "max_size": max_size}
        options["family"] = family
        read = readers.from_arrays(X, y, cls._reader(options))
        return cls._of(read, prior=prior, hierarchy=False, multipliers=multipliers, **options)

    @classmethod
    @override
    def _reader(cls, options: dict[str, Any]) -> readers.Reader:
        require_choice("family", family := options.get("family", "gaussian"), FAMILIES)
        return partial(_read_response, family=family)

    def _set_up(
        self,
        prior: str,
        inclusion: Any,
        always: Any,
        hierarchy: bool,
        kappa: Any,
        max_size: int | None,
        multipliers: bool | None = False,  # these two as in a saved model that does not say
        family: str | None = "gaussian",
    ) -> None:
        require_choice("prior", prior, slabs.PRIORS)
        require_choice("hierarchy", hierarchy, (True, False))
        require_choice("multipliers", multipliers, (None, True, False))
        if multipliers and prior == "g":
            raise InputError("The g-prior has no multipliers: it ignores the columns' scales.")
        predictors = self.predictors
        binary = _is_binary(predictors.observed, family)
        self.family = "probit" if binary else "gaussian"
        if binary:
            if multipliers:
                raise InputError("multipliers needs family='gaussian', and this is a probit.")
            with rebuilding():  # any advice was given when the response was read
                self.response = _classes(predictors.observed)
            self.y, self.counts = self.y.astype(int), np.column_stack([1 - self.y, self.y])
        if multipliers is None:
            multipliers = kappa is None and prior != "g" and not binary
        self._slab = slabs.read_slab(prior, kappa, len(self.y), len(predictors.columns), binary)
        self._space = space = read_space(predictors, inclusion, always, hierarchy, max_size, binary)
        self._options = {
            "family": self.family,
            "prior": prior,
            "inclusion": None if inclusion is None else space.probability.tolist(),
            "always": [predictors.terms[term] for term in space.forced],
            "hierarchy": hierarchy,
            "kappa": np.asarray(kappa).tolist(),
            "max_size": max_size,
            "multipliers": bool(multipliers),
        }

    @property
    def multipliers(self) -> pd.Series:
        """Each term's multiple of the slab's sd: all 1, unless effects differ greatly in size."""
        return pd.Series(self._multipliers, self.terms, name="multiplier", copy=True)

    @cached_property
    def _multipliers(self) -> np.ndarray:
        if not self._options["multipliers"]:
            return np.ones(len(self.terms))
        return estimate_multipliers(Problem(self.predictors, self._cross, self._space, self._slab))

    @override
    def _state(self) -> State:
        state = super()._state()
        return replace(state, arrays=state.arrays | {"multipliers": self._multipliers})

    @classmethod
    @override
    def _from_state(cls, state: State) -> Self:
        model = super()._from_state(state)
        model._multipliers = state.arrays.get("multipliers", np.ones(len(model.terms)))
        return model

    @cached_property
    def _cross(self) -> np.ndarray | None:
        return cross_products(self.predictors)

    def problem(self, first_stage: np.ndarray | None = None) -> Problem:
        """Give what the methods work on; after these inclusion probabilities, a second stage's."""
        space = self._space if first_stage is None else self._space.second_stage(first_stage)
        return Problem(self.predictors, self._cross, space, self._slab, self._multipliers)

    @override
    def _log_priors(self, draws: xr.Dataset) -> dict[str, np.ndarray]:
        """Give the priors of kappa and of the model, with a learned inclusion integrated out."""
        space, logs = self._space, {}
        if len(space.free):
            logs["gamma"] = space.log_prior(flat(draws, "gamma")[:, space.free] > 0)
        if self._slab.lowest < self._slab.highest:
            logs["kappa"] = slabs.log_prior(self._slab, flat(draws, "kappa"))
        return logs

    @override
    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        return priors.draw(self.problem(), draws, rng)

    def _facts(self) -> dict[str, str]:
        predictors, space = self.predictors, self._space
        chances = np.unique(space.probability[space.free])
        inclusion = f"{chances[0]:.3g}" if len(chances) == 1 else "given for each term"
        inclusion = "learned, under Beta(1, 1)" if space.learned else inclusion
        if space.max_size < len(space.free):
            inclusion += f"; at most {space.max_size:,} terms"
        if space.parents:
            inclusion += "; a product needs its lower-order terms"
        facts = self._data_facts(f"{len(predictors.terms):,} linear terms") | {
            "prior": f"{slabs.PRIORS[str(self._options['prior'])]}, {slabs.describe(self._slab)}",
            "inclusion": inclusion,
        }
        if self.family == "probit":
            event, events = self.response.keys[1], self.y.sum()
            facts["family"] = f"probit; the event is {event} ({events:,} rows)"
        if self._multipliers.max() > 1:
            largest = self.multipliers.nlargest(5).loc[lambda each: each > 1]
            more = ", ..." * int((self._multipliers > 1).sum() > len(largest))
            facts["multipliers"] = ", ".join(f"{k} {v:.3g}" for k, v in largest.items()) + more
        forced = [predictors.terms[term] for term in space.forced]
        return facts | ({"always": table.listing(forced, 10)} if forced else {})


def _is_binary(column: pd.Series, family: str | None) -> bool:
    """Say whether the model is a probit. Any two rows have two values, so they say nothing."""
    if family is not None:
        return family == "probit"
    if len(column) <= 2 or column.dtype.kind in "mM":
        return False
    if column.dtype.kind in "biuf":
        return column.nunique() == 2
    return column.map(table.label_key).nunique() == 2


def _classes(column: pd.Series) -> Classes:
    # Two numbers are labels here even if they are not whole, which `Classes` takes as a mistake.
    is_fractional = column.dtype.kind == "f" and (table.numbers(column) % 1).any()
    if (count := column.nunique()) > 2 and column.dtype.kind in "iuf":
        raise InputError(f"A probit needs two values, and {column.name!r} has {count:,}.")
    classes = Classes.of(column.astype("category") if is_fractional else column)
    classes.require_only_two(column, "A probit needs two.")
    return classes


def _read_response(column: pd.Series, family: str | None) -> np.ndarray:
    if _is_binary(column, family):
        return _classes(column).count(column)[:, 1]
    return table.numbers(column)
