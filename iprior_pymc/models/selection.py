"""The public class for variable selection."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError, rebuilding
from iprior_pymc.common.options import require_choice, require_options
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
from iprior_pymc.models.backends import own_name, uses_pymc
from iprior_pymc.results.probit_selection import ProbitSelectionFit
from iprior_pymc.results.selection import SelectionFit
from iprior_pymc.specs.base import State
from iprior_pymc.specs.linear import LinearModel

if TYPE_CHECKING:
    import pymc as pm

    from iprior_pymc.graphs.selection_step import CollapsedGibbs


FAMILIES = (None, "gaussian", "probit")


class Selection(LinearModel):
    """Linear or probit regression in which each term is in or out.

    ``y = intercept + X (gamma * beta) + e``, with ``X`` standardised, a flat prior on the intercept
    and on ``log(sigma)``, and an indicator ``gamma`` for each term. A response of two values
    is the sign of such a ``y`` with ``sigma = 1``, and the one that sorts last is the event.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ ."``. A factor is one term. ``poly(a, b, degree=2)`` stands for ``a``, ``b``,
        their squares and their product, and ``linear(a, b)`` ties columns into one term.
    data : pandas.DataFrame
    family : {"gaussian", "probit"}, optional
        By default a probit if the response has just two values: numbers, booleans or text.
    prior : {"iprior", "g", "independent"}
        The covariance of the coefficients that are in: ``kappa * sigma**2`` times ``X'X``, its
        inverse, or the identity.
    inclusion : float, sequence or mapping, optional
        The prior probability that a term is in: one for all, or one for each. By default it is
        learned, under Beta(1, 1).
    always : str or sequence of str, optional
        Terms that are in every model.
    hierarchy : bool
        Whether a product or power needs the lower-order terms that it contains.
    kappa : float, (float, float) or "vague", optional
        A fixed value, the shape and scale of an inverse gamma prior, or Gamma(0.001, 0.001). By
        default ``(1/2, 1/(2n))`` for the I-prior, ``n`` for the g-prior, and ``(1/2, 1/2)`` for
        independent normals. The priors of Jamil (2018) are ``inclusion=0.5, kappa="vague"``.
        A probit's defaults are ``(5/2, 5/(4n))``, ``n`` and ``(5/2, 5/4)``.
    multipliers : bool, optional
        Whether terms whose effects are far larger than the others' get an estimated multiple of
        the slab's scale, so that they do not push the others out. By default they do, unless
        `kappa` is given. The g-prior has none, nor has a probit.
    max_size : int, optional
        The most terms in a model, besides `always`. It matters only with far more terms than rows,
        where some large model fits any noise: with a learned `inclusion`, the default is the last
        size before there are ``exp(n)`` models of one size. For a probit it is also at most half
        the rows of the rarer class, or 5.
    centre_products : bool
        Whether the inputs of products and powers are centred, so that origins do not matter.

    Attributes
    ----------
    family : {"gaussian", "probit"}
    response : Classes
        Of a probit only: the two values, of which the second is the event.
    counts : ndarray of shape (rows, 2)
        Of a probit only: which of them each row has.

    Examples
    --------
    >>> fit = ip.Selection("oxygen ~ .", ip.datasets.load("aerobic")).fit(seed=1)
    >>> fit.inclusion.idxmax()
    'run_time'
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

    def fit(
        self,
        method: str = "gibbs",
        *,
        seed: int | None = None,
        two_stage: bool = False,
        backend: str = "native",
        **options: Any,
    ) -> SelectionFit:
        """Compute the posterior.

        Parameters
        ----------
        method : {"gibbs", "exact", "fast"}
            The collapsed Gibbs sampler, or enumeration of up to 20 free terms of a linear model.
        seed : int, optional
        two_stage : bool
            Whether to keep the terms with an inclusion probability of at least 0.5, and fit them
            again with ``inclusion=0.5``. The results are then conditional on the first stage.
        backend : {"native", "pymc"}
            With "pymc", ``pm.sample`` runs `step_method` on `to_pymc`, and the options are its own.
        **options
            ``draws``, ``chains`` and ``progressbar``; for "gibbs" also ``tune``, ``cores`` and
            ``thin``, the sweeps to each draw, which by default grows until the checks pass.

        Returns
        -------
        SelectionFit
        """
        method = own_name(self, method, backend, options)
        require_choice("method", method, ("gibbs", "exact"))
        require_choice("two_stage", two_stage, (True, False))
        run = self._method(method, backend, options)
        rng = np.random.default_rng(seed)
        idata = run(self.problem(), seed=rng, **options)
        notes = [
            *idata.attrs["notes"].splitlines(),
            *posterior.cautions(self.predictors, self._space, self._slab, idata),
        ]
        if two_stage:
            first, converged = idata["averages"].to_dataset(), idata.attrs["converged"]
            del idata
            idata = run(self.problem(first["inclusion"].to_numpy()), seed=rng, **options)
            idata["first_stage"] = first
            idata.attrs["converged"] &= converged
            notes = [f"First stage: {note}" for note in notes] + idata.attrs["notes"].splitlines()
            notes.append("Probabilities and intervals are conditional on the first stage.")
        idata.attrs["notes"] = "\n".join(notes)
        return self._announce(idata)

    def _method(
        self, method: str, backend: str, options: dict[str, Any]
    ) -> Callable[..., xr.DataTree]:
        """Give the function from a problem to results, having checked its `options`."""
        if uses_pymc(backend, method, ("gibbs",)):
            from iprior_pymc.graphs.selection_backend import sample

            return partial(sample, observed=self.observed, rows=self._row_labels)
        run: Callable[..., xr.DataTree]
        if method == "gibbs":
            from iprior_pymc.engines.selection.gibbs import sample as run
        else:
            from iprior_pymc.engines.selection.exact import enumerate_models as run
        require_options(method, run, options)
        return run

    def to_pymc(self) -> "pm.Model":
        """Build the spike-and-slab model, with nothing integrated out.

        Returns
        -------
        pymc.Model
            Its ``gamma``, ``beta``, ``intercept``, ``sigma`` and ``kappa`` are those of a fit.
            A probit has no ``sigma``.
        """
        from iprior_pymc.graphs.selection import build

        return build(self.problem(), self.observed, self._row_labels)

    def step_method(self, model: "pm.Model | None" = None) -> "CollapsedGibbs":
        """Give the collapsed sampler as a PyMC step method, for ``pm.sample(step=...)``.

        Parameters
        ----------
        model : pymc.Model, optional
            What `to_pymc` returned, unchanged; by default the model of the ``with`` block.

        Returns
        -------
        CollapsedGibbs
        """
        from iprior_pymc.graphs.selection_step import step_for

        return step_for(self.problem(), model)

    def _make_fit(self, idata: xr.DataTree) -> SelectionFit:
        return (ProbitSelectionFit if self.family == "probit" else SelectionFit)(self, idata)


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
