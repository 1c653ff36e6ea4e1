"""An I-prior term for people's own PyMC models."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from iprior_pymc.common import display
from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.common.options import require_choice, require_probability
from iprior_pymc.data import missing, table
from iprior_pymc.design import effects
from iprior_pymc.design import new_groups as unseen_groups
from iprior_pymc.design.approximation import Approximation
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.design.variables import require_in_range
from iprior_pymc.families.base import amplitude_priors
from iprior_pymc.graphs.function import function
from iprior_pymc.graphs.priors import declare
from iprior_pymc.graphs.term import evaluation
from iprior_pymc.graphs.term.centring import Centring
from iprior_pymc.graphs.term.information import MeasuredCentring
from iprior_pymc.graphs.term.space import (
    build_space,
    read_formula,
    refuse_incomplete,
    warn_if_coarse,
)
from iprior_pymc.inference.groups import MAX_VALUES, row_labels
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.priors import read_priors
from iprior_pymc.results import lines, term_effects
from iprior_pymc.results.averages import Rows
from iprior_pymc.results.contrasts import By, Comparisons
from iprior_pymc.results.reporting import DEFAULT_PROB, find_term
from iprior_pymc.results.term_effects import TermEffects

_TYPICAL_EFFECT = 0.5  # on a log or logit scale


class IPrior(display.Displayed):
    """A function ``f = H w``, with ``w ~ N(0, I)``, added to the PyMC model in context.

    The function has no intercept and no likelihood: add your own.

    Parameters
    ----------
    name : str
        The name of f in the model. Its parameters are ``name::lambda`` and so on.
    formula : str
        The terms, as in ``"g * fbm(x)"``. A response before ``~`` is only left out of ``.``.
    data : pandas.DataFrame
        f has one value for each row, in order, so a missing input is an error.
    scale : float, optional
        The size of a typical effect, on which wide priors then centre each term's amplitude. With
        an identity link, give the response's sd. The default suits log, logit and probit links:
        it has the priors of `GLM`, which keep f within a few units.
    interactions, nystrom, priors, fixed
        As for `Regression`, which has an intercept and sigma besides.
    dims : str, optional
        The dimension of the rows; by default ``name::row``. A new one is labelled by the index.
    information : float, optional
        Roughly the Fisher information about f in a row, such as a Poisson response's mean. It
        affects only the speed of sampling, and by default is measured from the model.

    Attributes
    ----------
    f : tensor of shape (rows,)
    terms : list of str

    Examples
    --------
    >>> import pymc as pm
    >>> trials = ip.datasets.load("smoking")
    >>> with pm.Model():
    ...     term = ip.IPrior("f", "group * study", trials)
    ...     logit = pm.Normal("intercept", 0, 2.5) + term.f
    ...     quit = pm.Binomial("quit", trials.total, logit_p=logit, observed=trials.quit)
    """

    def __init__(
        self,
        name: str,
        formula: str,
        data: pd.DataFrame,
        *,
        scale: float | None = None,
        interactions: str = "scaled",
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
        dims: str | None = None,
        information: float | None = None,
    ) -> None:
        model, frame = pm.modelcontext(None), table.tidy(data)
        if not (isinstance(name, str) and name) or model.name_for(name) in model.named_vars:
            raise InputError(f"The term needs a name that the model lacks so far; got {name!r}.")
        groups = amplitude_priors(_TYPICAL_EFFECT) if scale is None else {}
        scale = 1.0 if scale is None else scale
        require_in_range("scale", scale)
        require_in_range("information", 1 if information is None else information)
        self.name, self.formula = model.name_for(name), read_formula(formula, frame)
        self.data = frame[self.formula.predictors]
        named = [*(fixed := fixed or {}), *(priors or {})]
        space = build_space(self.formula, frame, interactions, nystrom, fixed, named, groups, scale)
        self._space, design = space, space.design
        self.terms = [design.label(term) for term in design.terms]
        own_priors = read_priors(space.parameters, priors)
        dims = _row_dimension(model, dims or f"{self.name}::row", frame.index)

        centring = (
            MeasuredCentring(space, 1 / scale)
            if information is None
            else Centring(space, information**0.5)
        )
        with pm.Model(name) as inner:
            self._logs, signs = declare(space.parameters, space.sizes, own_priors)
            inner.add_coord(basis := inner.name_for("basis"), np.arange(space.size))
            self._w = centring.declare(self._logs, basis)
        self._coefficients = space.parameters.coefficients(self._logs, signs)
        shape = space.parameters.shape(self._logs)
        values = function(space, self._coefficients, shape, self._w[:, None])[design.cell_of_row, 0]
        self.f = pm.Deterministic(name, values, dims=dims)
        if isinstance(centring, MeasuredCentring):
            centring.watched = model.root, self._w, self.f
            centring.review = partial(warn_if_coarse, space)

    def at(
        self,
        new: pd.DataFrame,
        name: str | None = None,
        *,
        dims: str | None = None,
        term: str | None = None,
        new_groups: str = "error",
    ) -> Array:
        """Give f at new rows as a tensor, for ``pm.sample_posterior_predictive``.

        Parameters
        ----------
        new : pandas.DataFrame
            Complete rows.
        name : str, optional
            Add the tensor to the model in context under this name.
        dims : str, optional
            The dimension of a named tensor; by default ``name::row``.
        term : str, optional
            One of `terms`, to give that part of f alone.
        new_groups : {"error", "average"}
            With "average", an unseen level gets the average over the seen ones.

        Returns
        -------
        tensor of shape (rows,)
        """
        frame = self._tidy(new, new_groups, term)
        refuse_incomplete(frame, self.formula)
        sizes = self._coefficients * self._blocks_of(term)
        inputs = self._inputs(frame, new_groups, term)
        values = evaluation.tensor(self._space, inputs, self._logs, sizes, self._w)
        if name is None:
            return values
        model = pm.modelcontext(None)
        dims = _row_dimension(model, dims or f"{model.name_for(name)}::row", frame.index)
        return pm.Deterministic(name, values, dims=dims)

    def predict(
        self,
        trace: xr.DataTree | xr.Dataset,
        new: pd.DataFrame | None = None,
        *,
        prob: float = DEFAULT_PROB,
        term: str | None = None,
        new_groups: str = "error",
    ) -> pd.DataFrame:
        """Summarise f at new rows from a trace, with nothing to compile.

        Parameters
        ----------
        trace : xarray.DataTree or xarray.Dataset
            What ``pm.sample`` returned, or one group of draws, such as ``trace.prior``.
        new : pandas.DataFrame, optional
            By default the training rows. An incomplete row gives NaN.
        prob : float
            The probability of the interval.
        term : str, optional
            One of `terms`, to give its `effect` alone, for which its own columns are enough.
        new_groups : {"error", "average"}
            With "average", an unseen level is a mixture of the seen ones.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, with the index of `new`.
        """
        require_probability("prob", prob)
        draws, frame = (
            evaluation.read(self._space, self.name, trace),
            self._tidy(new, new_groups, term),
        )
        summary = np.full((4, len(frame)), np.nan)
        for rows, f in self._values(draws, frame, term, new_groups):
            summary[:, rows] = evaluation.summarise(f, prob)
        return effects.tabulate(summary, frame.index)

    def sample_f(
        self,
        trace: xr.DataTree | xr.Dataset,
        new: pd.DataFrame | None = None,
        *,
        term: str | None = None,
        new_groups: str = "error",
    ) -> xr.DataArray:
        """Give f at new rows for every draw of a trace, lined up with its other variables.

        Parameters
        ----------
        trace, new, term, new_groups
            As in `predict`.

        Returns
        -------
        xarray.DataArray
            With the dimensions ``chain``, ``draw`` and ``row``.
        """
        draws, frame = (
            evaluation.read(self._space, self.name, trace),
            self._tidy(new, new_groups, term),
        )
        if len(draws.w) * len(frame) > MAX_VALUES:
            raise InputError(
                f"{len(draws.w):,} draws of {len(frame):,} rows are past the limit of "
                f"{MAX_VALUES:,} values. Thin the trace, or use predict."
            )
        values = np.full((len(draws.w), len(frame)), np.nan)
        for rows, f in self._values(draws, frame, term, new_groups):
            values[:, rows] = f
        complete, rng = np.flatnonzero(~np.isnan(values[0])), np.random.default_rng(0)
        inputs = self._inputs(known := frame.iloc[complete], new_groups, term)
        design = self._space.design
        wanted = True if term is None else np.equal(design.term_of_block, self._position(term))
        for blocks, at, groups in unseen_groups.unseen_in_bars(design, known, inputs):
            orders = np.array([rng.permutation(len(values)) for _ in range(groups.max() + 1)]).T
            for rows, f in evaluation.in_chunks(
                self._space, take(inputs, at), draws, blocks & wanted
            ):
                values[:, complete[at[rows]]] += (
                    np.take_along_axis(f, orders[:, groups[rows]], 0) - f
                )
        coords = draws.coords | {"row": row_labels(frame.index)}
        shape = [len(each) for each in coords.values()]
        return xr.DataArray(values.reshape(shape), coords, list(coords), self.name)

    def _values(
        self, draws: evaluation.Draws, frame: pd.DataFrame, term: str | None, new_groups: str
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        gaps = missing.gaps_in(frame, self.formula.predictors)
        complete = np.flatnonzero(missing.Kept.of(len(frame), gaps).mask)
        frame = frame.iloc[complete]
        inputs = self._inputs(frame, new_groups, term)
        if term is None:
            parts = evaluation.in_chunks(self._space, inputs, draws, self._blocks_of(None))
        else:
            found = TermEffects(evaluation.OverTrace(self._space, draws))
            parts = evaluation.of_term(found, self._position(term), frame, inputs, len(draws.w))
        return ((complete[rows], f) for rows, f in parts)

    def _position(self, term: str) -> int:
        return self.terms.index(find_term(self.terms, term))

    def _tidy(self, new: pd.DataFrame | None, new_groups: str, term: str | None) -> pd.DataFrame:
        """Tidy new rows. For one term, the columns that it does not read come from training."""
        require_choice("new_groups", new_groups, unseen_groups.CHOICES)
        design, frame = self._space.design, table.tidy(self.data if new is None else new)
        if term is not None:
            own = effects.TermInputs.of(design, self._position(term), self.data).data.columns
            others = self.data.drop(columns=own).iloc[np.zeros(len(frame), dtype=int)]
            frame = frame.assign(**{name: column.array for name, column in others.items()})
        frame = unseen_groups.fill_absent(design, frame, new_groups)
        table.require_like(frame, self.data, self.formula.predictors)
        return frame

    def _inputs(self, frame: pd.DataFrame, new_groups: str, term: str | None) -> Inputs:
        design, advice = self._space.design, unseen_groups.ADVICE if new_groups == "error" else None
        if term is None:
            return design.read(frame, advice)
        return lines.term_inputs(design, self._position(term), frame, advice)

    def _blocks_of(self, term: str | None) -> np.ndarray:
        design = self._space.design
        if term is None:
            return np.ones(len(design.blocks))
        if term_effects.overlaps_another(design, at := self._position(term)):
            advise(
                f"{term} overlaps another term, and the data do not say how f is split between "
                "their tensors. For its effect, use sample_f or effect."
            )
        return 1.0 * np.equal(design.term_of_block, at)

    def _effects(self, trace: xr.DataTree | xr.Dataset) -> TermEffects:
        draws = evaluation.read(self._space, self.name, trace)
        return TermEffects(evaluation.OverTrace(self._space, draws))

    def slopes(self, trace: xr.DataTree | xr.Dataset, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Give the slope in each input of a linear main effect, as a fit's ``slopes`` does.

        Parameters
        ----------
        trace, prob
            As in `predict`.

        Returns
        -------
        pandas.DataFrame
        """
        return lines.slopes(self._effects(trace), prob, None)

    def effect(
        self,
        trace: xr.DataTree | xr.Dataset,
        term: str,
        new: pd.DataFrame | None = None,
        prob: float = DEFAULT_PROB,
    ) -> pd.DataFrame:
        """Give one term's part of f, as a fit's ``effect`` does.

        Parameters
        ----------
        trace, prob
            As in `predict`.
        term : str
            One of `terms`.
        new : pandas.DataFrame, optional
            Rows with the term's columns; by default a grid over them.

        Returns
        -------
        pandas.DataFrame
        """
        require_probability("prob", prob)
        found, at = self._effects(trace), self._position(term)

        def at_rows(rows: pd.DataFrame) -> pd.DataFrame:
            part = lines.effect_at(found, at, self.data, rows)
            return lines.tabulate(found, part, rows.index, prob, None)

        return effects.TermInputs.of(found.design, at, self.data).apply(at_rows, new)

    def contrast(
        self,
        trace: xr.DataTree | xr.Dataset,
        x: str,
        level: Any,
        reference: Any,
        by: By = None,
        *,
        prob: float = DEFAULT_PROB,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Give the population's mean of f at one value of a column, less that at another.

        Parameters
        ----------
        trace, prob
            As in `predict`.
        x, level, reference, by, simultaneous
            As in a fit's ``contrast``.

        Returns
        -------
        pandas.DataFrame
        """
        rows = Rows(self.data, np.ones(len(self.data)), [], lambda at, _: np.zeros((1, len(at))))
        comparisons = Comparisons(self._effects(trace), rows, prob, simultaneous)
        return comparisons.contrast(x, level, reference, by)

    def _facts(self) -> dict[str, str]:
        space, features, kind = self._space, self._space.features, "exact"
        if isinstance(features, Approximation) and features.approximate:
            kind = features.describe()
        return {
            "rows": f"{len(self.data):,}",
            "terms": space.design.describe(),
            "basis": f"{space.name}, {space.size:,} weights, {kind}",
        }

    def _display(self) -> tuple[str, dict[str, str], None]:
        return f"IPrior {self.name}", self._facts(), None


def _row_dimension(model: pm.Model, dim: str, index: pd.Index) -> str:
    """Add a dimension for these rows, or check the length of the one that the model has."""
    if not isinstance(dim, str):
        raise InputError(f"dims must be the name of one dimension; got {dim!r}.")
    if dim not in model.dim_lengths:
        model.add_coord(dim, row_labels(index))
    elif (length := model.dim_lengths[dim].eval(mode="FAST_COMPILE")) != len(index):
        raise InputError(f"Dimension {dim!r} has length {length}; the data have {len(index)} rows.")
    return dim
