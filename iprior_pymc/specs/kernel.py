"""What regression and probit models share: a table, a design, and options on its parameters."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError, rebuilding
from iprior_pymc.common.options import require_choice, require_count
from iprior_pymc.data import missing, table
from iprior_pymc.design import new_groups
from iprior_pymc.design.approximation import MAX_RANK, Approximation
from iprior_pymc.design.auto import Auto
from iprior_pymc.design.effects import TermInputs
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.formulas.parsing import parse
from iprior_pymc.design.growth import Trial, anchor_at_estimate, grow
from iprior_pymc.design.nystrom import NystromSet
from iprior_pymc.design.relevance import Metric
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.design.variables import Smooth, Variable
from iprior_pymc.parameters.definitions import Group, Parameters, ResponseScale, group_of, label_of
from iprior_pymc.parameters.priors import Prior, read_priors
from iprior_pymc.solvers.basis import require_size
from iprior_pymc.specs.base import Model, State, observed_name

MAX_GROWN_SIZE = MAX_RANK + 200  # the largest rank, with room for low-rank terms beside it
_SWAMPING = 1e5  # a far ratio; exact cross-products square it, and fail from about 1e7


def by_parameter(option: str, given: Any) -> dict[str, Any]:
    """Copy an option that maps parameters' names to values, such as a fit's ``estimates``."""
    if not isinstance(given, Mapping | pd.Series | None):
        raise TypeError(
            f"{option} must be a dict by parameter, as in {{'intercept': ...}}, "
            f"not {type(given).__name__}."
        )
    return {} if given is None else dict(given)


class KernelModel(Model):
    """A model whose function has an I-prior.

    A subclass calls `_read` and then `_specify`, and its constructor takes the options by the
    names used here.

    Attributes
    ----------
    formula : Formula
    data : pandas.DataFrame
        The columns that the model uses, without incomplete rows.
    design : Design
    parameters : Parameters
    offset : ndarray
    problem
        The model in numbers, as its engine takes it.
    """

    offset: np.ndarray
    problem: Any

    def _read(
        self, formula: str, data: pd.DataFrame, also: Sequence[str] = (), **row_options: Any
    ) -> None:
        """Parse the formula, and read options that hold a column's name, a number or an array.

        The columns in `also` are kept too.
        """
        frame = table.tidy(data)
        self._row_options = {k: given for k, given in row_options.items() if given is not None}
        named = [given for given in self._row_options.values() if isinstance(given, str)]
        self.formula = parse(formula, frame, named, has_trials="trials" in row_options)
        series = {k: table.row_values(k, given, frame) for k, given in self._row_options.items()}
        used = [*self.formula.response.columns, *self.formula.predictors, *named]
        if self.formula.offsets and "offset" in self._row_options:
            raise InputError("The formula has an offset, so leave out offset=, or add it there.")
        table.require_columns(also, frame.columns)
        used += [*self.formula.offset_columns, *also]
        gaps = missing.gaps_in(frame, used) | missing.gaps_of(series.values())
        self._kept = missing.Kept.announced(len(frame), gaps)
        if "weights" in series:
            self._kept = self._kept.weighted(series["weights"])
        self._row_series = {k: each.iloc[self._kept.rows].copy() for k, each in series.items()}
        self.data = frame.iloc[self._kept.rows, frame.columns.isin(used)]  # copied on write
        self.index = self.data.index
        if self.formula.offsets:
            self._row_series["offset"] = self.formula.offset(self.data)

    @property
    def _filled(self) -> np.ndarray:
        """Which rows of the user's table are in `data`."""
        return self._kept.mask

    def _gaps(
        self, new: Any, response: bool, options: list[str]
    ) -> tuple[pd.DataFrame, missing.Gaps]:
        """Tidy new rows, and find what they lack, also in the model's columns for `options`."""
        frame = table.tidy(new)
        named = [given for k in options if isinstance(given := self._row_options.get(k), str)]
        used = [*self.formula.response.columns * response, *self.formula.predictors, *named]
        used += self.formula.offset_columns * ("offset" in options)
        gaps, weights = missing.gaps_in(frame, used), self._row_options.get("weights")
        if isinstance(weights, str) and weights in named and weights in frame.columns:
            # A response of weight 0 has no distribution, as if its weight were missing.
            gaps |= missing.gaps_of([frame[weights].mask(frame[weights] == 0)])
        return frame, gaps

    def _specify(
        self,
        interactions: str,
        nystrom: bool | int | None,
        priors: Mapping[str, Any] | None,
        fixed: Mapping[str, float] | None,
        groups: Mapping[str, Group] | None,
        extra: Sequence[str],
        *,
        response: ResponseScale | None = None,
        counts: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        unit: float = 1.0,
    ) -> None:
        """Build the design and its parameters, which document the further arguments."""
        if not isinstance(nystrom, bool | None):
            require_count("nystrom", nystrom, least=2)
            if nystrom > MAX_RANK:
                raise InputError(f"nystrom can be at most {MAX_RANK:,}; got {nystrom:,}.")
        self.nystrom, self.fixed = nystrom, by_parameter("fixed", fixed)
        named = [*self.fixed, *(priors := by_parameter("priors", priors))]
        self.design = Design(
            self.formula, self.data, interactions, self.fixed, counts, weights, named
        )
        for variable in self._autos:
            variable.teacher = self._teach
        self.parameters = Parameters(self.design, self.fixed, response, groups, extra, unit)
        self.priors = read_priors(self.parameters, priors)
        if nystrom is False:
            require_size(self.design, self._exact_size(), "Leave nystrom at its default.")

    @property
    def _autos(self) -> list[Auto]:
        return [each for each in self.design.variables if isinstance(each, Auto)]

    @abstractmethod
    def _working_responses(self) -> np.ndarray:
        """Give the responses on about the scale of f, with a column for each function."""

    def _teach(self) -> tuple[np.ndarray, list[Variable]]:
        return self._working_responses(), self.design.variables

    def _require_proper_prior(self) -> None:
        if "flat" in self.design.kinds:
            raise InputError("A flat term has no prior to draw from. Write it outside flat().")

    @override
    def _free_copies(self, draws: xr.Dataset) -> dict[str, xr.DataArray]:
        found = {}
        for name, (key, *_) in self.parameters.free_variables(self.priors).items():
            group = self.parameters.groups[group_of(key)]
            if name != (whole := group.stored or group_of(key)):
                found[name] = draws[whole].sel({group.dim: label_of(key)}, drop=True)
        return found

    def _name_observed(self, *own: str) -> None:
        """Name the observed variable, avoiding the parameters' names and the model's `own`."""
        groups = self.parameters.groups
        names = (name for group in groups.values() for name in (group.dim, group.stored))
        self.observed = observed_name(self.formula.response.name, [*groups, *names, "row", *own])

    @property
    @override
    def terms(self) -> list[str]:
        return [self.design.label(term) for term in self.design.terms]

    @override
    def _term_inputs(self, term: str) -> TermInputs:
        return TermInputs.of(self.design, self.terms.index(term), self.data)

    @override
    def _column(self, name: str) -> pd.Series:
        require_choice("x", name, self.formula.predictors)
        return self.data[name]

    @abstractmethod
    def _exact_size(self) -> int:
        """Give the order of the largest matrix that an exact fit factorises."""

    @abstractmethod
    def _exact_is_practical(self) -> bool:
        """Say whether the default may be an exact fit, if no approximation would save work."""

    @abstractmethod
    def _try_features(self, features: FeatureSet, explore: bool) -> Trial:
        """Fit on trial features, for `growth.grow`."""

    @abstractmethod
    def _can_afford(self, features: FeatureSet) -> bool:
        """Say whether an automatic rank may grow this far."""

    @abstractmethod
    def _exact_is_quick(self) -> bool:
        """Say whether an exact fit is the default even where kernels could be truncated."""

    def _most_ranks(self) -> float:
        """Give the total of the ranks past which an exact fit would be no slower."""
        return 0.8 * self.design.cells

    @cached_property
    def features(self) -> FeatureSet:
        """Exact or approximate features. Their ranks are found by fitting, on first use."""
        design, fit, exact = self.design, self._try_features, FeatureSet(self.design)
        # Eigenvectors give a far value a column of its own, where exact features would all hold it.
        ratios = [each.far_ratio for each in design.variables if isinstance(each, Smooth)]
        is_swamped = max(ratios, default=0) > _SWAMPING and Truncated.first(design)
        may_be_exact = self.nystrom is None and not is_swamped
        if self.nystrom is False or (may_be_exact and self._exact_is_quick()):
            return exact
        if not isinstance(self.nystrom, bool | None):
            return anchor_at_estimate(NystromSet(design, int(self.nystrom)), fit)
        can_be_exact = may_be_exact and self._exact_is_practical()
        first: Approximation | None = Truncated.first(design, can_be_exact)
        if can_be_exact and not (first and self._can_afford(first.finer())):
            return exact
        if not (first and self._can_afford(first)):
            first = NystromSet.first(design, self._can_afford)  # as for a very wide linear kernel
        return grow(first, fit, self._can_afford, self._most_ranks() if can_be_exact else np.inf)

    def _describe_features(self) -> str:
        """Describe the approximation, if one is in use."""
        features = self.features
        if not (isinstance(features, Approximation) and features.approximate):
            return ""
        is_grown = isinstance(self.nystrom, bool | None) and features.settled
        return features.describe() + ", grown until the fit stopped changing" * is_grown

    def _completed(self, idata: Any, solver: str, approximation: str = "") -> Any:
        """Add the solver and any `approximation` of its own, and fail unsettled features."""
        parts = [part for part in (self._describe_features(), approximation) if part]
        idata.attrs["solver"] = ", ".join([solver, *(parts or ["exact"])])
        features = self.features
        if isinstance(features, Approximation) and not features.settled:
            note = f"The fit was still changing at {features.limit()}."
            idata.attrs |= {"converged": 0, "notes": f"{idata.attrs['notes']}\n{note}".strip()}
        return idata

    def _read_new(
        self, new: pd.DataFrame, groups: str | None = None
    ) -> tuple[pd.DataFrame, Inputs]:
        """Tidy new rows and read their inputs; `groups` is any ``new_groups`` option."""
        if groups is not None:
            require_choice("new_groups", groups, new_groups.CHOICES)
        frame = new_groups.fill_absent(self.design, table.tidy(new), groups)
        table.require_like(frame, self.data, self.formula.predictors)
        return frame, self.design.read(frame, {None: "", "error": new_groups.ADVICE}.get(groups))

    def _training_values(self, option: str, default: float) -> np.ndarray:
        """Give a row option's numbers for the training rows."""
        if option not in self._row_series:
            return np.full(len(self.data), default)
        return table.numbers(self._row_series[option])

    def _new_offset(self, frame: pd.DataFrame, given: Any = None) -> np.ndarray:
        """Give the offset of new rows: the one `given`, or else as it was given for training."""
        if given is None and self.formula.offsets:
            table.require_like(frame, self.data, self.formula.offset_columns)
            return self.formula.offset(frame).to_numpy()
        if given is None:
            given = self._row_options.get("offset", 0.0)
            if np.ndim(given):
                raise InputError(
                    "The model's offset was an array, so new rows need one too: pass offset=."
                )
        return table.numbers(table.row_values("offset", given, frame))

    def _facts(self) -> dict[str, str]:
        rows, cells = len(self.data), self.design.cells
        facts = {
            "formula": self.formula.text,
            "rows": f"{rows:,}" + (f", with {cells:,} distinct inputs" if cells < rows else ""),
            **self._kept.facts(),
            "terms": self.design.describe(),
        }
        for option, given in self._row_options.items():
            facts[option] = "given for each row" if np.ndim(given) else str(given)
        if self.fixed:
            facts["fixed"] = ", ".join(f"{key} = {value:g}" for key, value in self.fixed.items())
        if self.priors:
            facts["priors"] = ", ".join(f"{key}: {p.family}" for key, p in self.priors.items())
        return facts

    def _recipe(self) -> State:
        """Give the constructor's arguments."""
        arrays = [option for option, given in self._row_options.items() if np.ndim(given)]
        options = {
            "formula": self.formula.text,
            "interactions": self.design.interactions,
            "nystrom": self.nystrom,
            "fixed": self.fixed,
            "priors": {key: asdict(prior) for key, prior in self.priors.items()},
            **{key: given for key, given in self._row_options.items() if key not in arrays},
        }
        return State(options, self.data, {key: self._training_values(key, 0.0) for key in arrays})

    @classmethod
    def _from_recipe(cls, recipe: State) -> Self:
        learned = "features", "truncated", "metrics", "dropped"
        options = {k: v for k, v in recipe.options.items() if k not in learned}
        options["priors"] = {
            key: Prior(prior["family"], tuple(prior["parameters"]))
            for key, prior in options["priors"].items()
        }
        with rebuilding():
            return cls(data=recipe.data, **options, **recipe.arrays)  # type: ignore[call-arg]

    @override
    def _on_rows(self, rows: np.ndarray) -> Self:
        recipe = self._recipe()
        arrays = {key: each[np.ix_(*[rows] * each.ndim)] for key, each in recipe.arrays.items()}
        with revisions.only(self.revisions):
            return self._from_recipe(State(recipe.options, self.data.iloc[rows], arrays))

    @override
    def _as_new(self, rows: np.ndarray) -> tuple[pd.DataFrame, dict[str, Any]]:
        options = {key: self._training_values(key, 0.0)[rows] for key in self._row_options}
        return self.data.iloc[rows], options | {"new_groups": "average"}

    def _state(self) -> State:
        state = self._recipe()
        state.options.update(self._kept.options())
        if self._autos:
            state.options["metrics"] = [list(each.metric) for each in self._autos]
        if isinstance(self.features, Approximation):
            state.options.update(self.features.state())
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model, found = cls._from_recipe(state), state.options.get("features")
        model._kept = missing.Kept.restored(state.options, len(model.data))
        for variable, saved in zip(model._autos, state.options.get("metrics", ()), strict=True):
            variable.metric = Metric._make([*map(np.array, saved[:3]), *saved[3:]])
            variable.teacher = None
        model.features = FeatureSet(model.design)
        if found:
            model.features = NystromSet.restored(model.design, found)
        if found := state.options.get("truncated"):
            model.features = Truncated.restored(model.design, found)
        return model
