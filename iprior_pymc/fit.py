"""What every fit has in common: a model, and its results as an ArviZ DataTree."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc import display, groups, missing, table
from iprior_pymc.errors import InputError
from iprior_pymc.model import Model, require_choice, require_count, require_probability

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_PROB = 0.9


def results(
    datasets: Mapping[str, xr.Dataset],
    method: str,
    converged: bool,
    notes: Sequence[str] = (),
    **attrs: float | str,
) -> xr.DataTree:
    """Gather a method's output as the DataTree that a `Fit` holds.

    Parameters
    ----------
    datasets : mapping of str to xarray.Dataset
        ArviZ groups. A point estimate is a ``posterior`` of one chain and one draw.
    method : str
    converged : bool
    notes : sequence of str
        Sentences for the display, such as why the method did not converge.
    **attrs
        Further numbers or text to keep.

    Returns
    -------
    xarray.DataTree
    """
    tree = xr.DataTree.from_dict(dict(datasets))
    tree.attrs = {"method": method, "converged": int(converged), "notes": "\n".join(notes), **attrs}
    return tree


def scalars(draws: xr.Dataset) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each scalar of a posterior, keyed as in ``estimates``, with its (chain, draw) array."""
    for name, variable in draws.data_vars.items():
        values = variable.transpose("chain", "draw", ...).to_numpy()
        labels = [variable[dim].to_numpy() for dim in variable.dims if dim not in ("chain", "draw")]
        for at in np.ndindex(values.shape[2:]):
            inside = ", ".join(str(each[i]) for each, i in zip(labels, at, strict=True))
            yield f"{name}[{inside}]" if at else str(name), values[:, :, *at]


def summarise_draws(draws: xr.Dataset, prob: float, diagnose: bool) -> pd.DataFrame:
    """Tabulate the mean, sd and central interval of each scalar, and MCMC diagnostics if asked."""
    keys, arrays = zip(*scalars(draws), strict=True)
    values = np.array(arrays, dtype=float)
    lower, upper = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=(1, 2))
    columns = {
        "mean": values.mean((1, 2)),
        "sd": values.std((1, 2)),
        "lower": lower,
        "upper": upper,
    }
    if diagnose:
        from iprior_pymc.inference.diagnostics import chain_statistics

        columns |= chain_statistics(values)
    return pd.DataFrame(columns, index=list(keys))


class Fit[M: Model](ABC):
    """A fitted model.

    Attributes
    ----------
    model
        The model that was fitted.
    """

    # The methods that give one value of the parameters, and what their draws in `idata` are.
    _POINT_METHODS: ClassVar[Mapping[str, str]] = {}

    def __init__(self, model: M, results: xr.DataTree) -> None:
        self.model, self._results = model, results

    @cached_property
    def idata(self) -> xr.DataTree:
        """Every result, in ArviZ's layout.

        After a method that does not sample the exact posterior, ``posterior`` holds draws from
        its approximation, and that group's attribute ``approximation`` says which.
        """
        tree = self._results
        if self._is_point and "point_estimate" not in tree.children:
            draws = self._approximate_posterior(np.random.default_rng(0))
            tree["point_estimate"] = self._fitted
            tree["posterior"] = draws.assign_attrs(approximation=self._POINT_METHODS[self.method])
        elif self.method == "advi":
            tree["posterior"].attrs["approximation"] = "ADVI's normal approximation"
        tree["observed_data"] = self.model._observed_data()
        return tree

    @property
    def _is_point(self) -> bool:
        return self.method in self._POINT_METHODS

    @property
    def _fitted(self) -> xr.Dataset:
        """What the method found: its draws, or its point estimate as one draw."""
        tree = self._results
        return tree["point_estimate" if "point_estimate" in tree.children else "posterior"].dataset

    @property
    def method(self) -> str:
        """The name of the inference method."""
        return str(self._results.attrs["method"])

    @property
    def converged(self) -> bool:
        """Whether the method passed its own convergence checks. If not, `notes` say why."""
        return bool(self._results.attrs["converged"])

    @property
    def notes(self) -> list[str]:
        """What a reader of this fit should know."""
        return str(self._results.attrs["notes"]).splitlines()

    @property
    @abstractmethod
    def estimates(self) -> pd.Series:
        """Point estimates or posterior means, by name."""

    @abstractmethod
    def summary(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Tabulate the estimates with their uncertainty."""

    @abstractmethod
    def predict(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Predict at new rows."""

    @abstractmethod
    def plot(self, *args: Any, **kwargs: Any) -> Any:
        """Draw the fit."""

    def effect(
        self, term: str, new: pd.DataFrame | None = None, prob: float = DEFAULT_PROB
    ) -> pd.DataFrame:
        """Give one term's part of the function. The terms and the intercept add up to it.

        Parameters
        ----------
        term : str
            One of ``model.terms``.
        new : pandas.DataFrame, optional
            Rows with the term's columns. By default a grid over them or, for a term of more than
            two numbers, the training rows.
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, indexed by the grid's values or as
            `new` is. With more than two classes the index has a last level, ``class``.
        """
        require_probability("prob", prob)
        term = self._find_term(term)
        inputs = self.model._term_inputs(term)
        if new is None:
            return self._effect(term, inputs.grid() if inputs.has_grid else inputs.data, prob)
        new = table.tidy(new)
        table.require_columns(inputs.data.columns, new.columns)
        rows = new[inputs.data.columns]
        kept = missing.Kept.of(len(rows), missing.gaps_in(rows))
        return kept.put_back(self._effect(term, rows[kept.rows], prob), rows.index)

    def plot_effects(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        prob: float = DEFAULT_PROB,
        ax: Any = None,
    ) -> Any:
        """Draw each term's `effect` with its band, in a panel of its own.

        Parameters
        ----------
        terms : str or sequence of str, optional
            Up to 12; by default the first 12 of the model's, or of those that selection favours.
        prob : float
        ax : matplotlib.axes.Axes or a sequence of them, optional
            One for each term.

        Returns
        -------
        matplotlib.axes.Axes, or a Figure if there are several panels
        """
        from iprior_pymc import effect_plots, term_plots

        require_probability("prob", prob)
        if terms is None:
            terms = self._leading_terms()[: effect_plots.MAX_PANELS]
        names = [self._find_term(each) for each in ([terms] if isinstance(terms, str) else terms)]
        return term_plots.plot_effects(self, names, prob, ax)

    def _find_term(self, given: str) -> str:
        """Match a term, whatever its spacing, quotes, or the order of an interaction's parts."""
        terms = self.model.terms
        if given in terms:
            return given

        def key(term: str) -> list[str]:
            return sorted(re.sub(r"[\s`'\"]", "", str(term)).split(":"))

        found = [term for term in terms if key(term) == key(given)]
        if len(found) != 1:
            raise InputError(
                f"There is no term {given!r}. The model has {table.listing(terms, 20)}."
            )
        return found[0]

    def _leading_terms(self) -> list[str]:
        """List the terms, those most worth plotting first."""
        return self.model.terms

    @property
    def _effect_scale(self) -> str:
        """What the effects add up to, for a plot's axis."""
        return self.model.observed

    def _effect(self, term: str, rows: pd.DataFrame, prob: float) -> pd.DataFrame:
        """Give `effect` at tidy rows of just the term's columns, with their index."""
        raise NotImplementedError

    def _term_slopes(self, term: str, prob: float) -> pd.DataFrame | None:
        """Tabulate a term's slope in each column, if it is linear in many columns."""
        return None

    def residuals(self) -> pd.Series:
        """Give each training response less its fitted mean."""
        return (self.model.y - self._fitted_values()).rename("residual")

    def plot_residuals(
        self, x: str | None = None, *, kind: str = "scatter", ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the residuals, to show what the model has missed.

        Parameters
        ----------
        x : str, optional
            The predictor along the axis; by default the fitted values.
        kind : {"scatter", "qq"}
            Against `x`, with their local means; or sorted, against normal quantiles.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        from iprior_pymc.residual_plots import plot

        require_choice("kind", kind, ("scatter", "qq"))
        against = self._fitted_values() if x is None else self.model._column(x)
        return plot(self._even_residuals(), against, kind, ax)

    def _fitted_values(self) -> pd.Series:
        """Give the training rows' fitted means, named for a plot's axis."""
        return self._training_means.rename(f"fitted {self._effect_scale}")

    @cached_property
    def _training_means(self) -> pd.Series:
        return self.predict()["mean"]

    def _even_residuals(self) -> pd.Series:
        """Give residuals that the model expects to have one variance, named for a plot's axis."""
        return self.residuals()

    def sample_prior_predictive(
        self, seed: int | None = None, *, draws: int | None = None
    ) -> xr.DataTree:
        """Add the model's `sample_prior_predictive` to `idata`, and return `idata`."""
        drawn = self.model.sample_prior_predictive(seed, draws=draws)
        for group in ("prior", "prior_predictive"):
            self.idata[group] = drawn[group].to_dataset()
        return self.idata

    def sample_posterior_predictive(
        self, seed: int | None = None, *, draws: int | None = None
    ) -> xr.DataTree:
        """Add replicates of the training responses to `idata`, for ArviZ's predictive checks.

        Parameters
        ----------
        seed : int, optional
        draws : int, optional
            The most posterior draws to use, as in `add_log_likelihood`.

        Returns
        -------
        xarray.DataTree
            `idata`, with the group ``posterior_predictive``.
        """
        rng = np.random.default_rng(seed)
        return self._add("posterior_predictive", lambda each: self._replicates(each, rng), draws)

    def add_log_likelihood(self, *, draws: int | None = None) -> xr.DataTree:
        """Add each row's log-likelihood at each draw to `idata`, for ArviZ's LOO functions.

        Parameters
        ----------
        draws : int, optional
            The most posterior draws to use. By default all, unless the rows are very many or each
            draw is slow to use; then no fewer than 100.

        Returns
        -------
        xarray.DataTree
            `idata`, with the group ``log_likelihood``.
        """
        return self._add("log_likelihood", self._log_likelihood, draws)

    def _add(
        self, group: str, compute: Callable[[xr.Dataset], np.ndarray], draws: int | None
    ) -> xr.DataTree:
        if draws is not None:
            require_count("draws", draws)
        model = self.model
        kept = groups.thinned(
            self.idata["posterior"].to_dataset(), draws, len(model.y), model._draw_seconds
        )
        self.idata[group] = groups.by_draw(model.observed, compute(kept), kept, model._row_labels)
        return self.idata

    def _approximate_posterior(self, rng: np.random.Generator) -> xr.Dataset:
        """Draw around a point estimate, with `groups.APPROXIMATE_SHAPE` chains and draws."""
        raise NotImplementedError

    def _replicates(self, draws: xr.Dataset, rng: np.random.Generator) -> np.ndarray:
        """Draw the training responses once for each of these draws, as (draws, rows)."""
        raise NotImplementedError

    def _log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        """Give each training row's log-likelihood at each of these draws, as (draws, rows)."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one NetCDF file, for `iprior_pymc.load`.

        Parameters
        ----------
        path : str or path-like
            A file there is replaced only once the new one is complete. The file holds the
            training columns that the model uses.
        """
        from iprior_pymc.storage import save

        save(self, path)

    def _facts(self) -> dict[str, str]:
        status = "converged" if self.converged else "NOT converged"
        facts = self.model._facts() | {"method": f"{self.method}, {status}"}
        return facts | ({"notes": " ".join(self.notes)} if self.notes else {})

    def _display(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        return f"{type(self.model).__name__} fit", self._facts(), self.summary()

    def __repr__(self) -> str:
        return display.as_text(*self._display())

    def _repr_html_(self) -> str:
        return display.as_html(*self._display())
