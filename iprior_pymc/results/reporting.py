"""The part of every fit that reports on its terms and residuals, as numbers and as plots."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from iprior_pymc.common.display import interval_name
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_probability
from iprior_pymc.data import table
from iprior_pymc.specs.base import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_PROB = 0.9


def find_term(terms: Sequence[str], given: str) -> str:
    """Match a term, whatever its spacing, quotes, or the order of an interaction's parts."""
    if given in terms:
        return given

    def key(term: str) -> list[str]:
        return sorted(re.sub(r"[\s`'\"]", "", str(term)).split(":"))

    found = [term for term in terms if key(term) == key(given)]
    if len(found) != 1:
        known = table.listing(terms, 20) or "none"
        raise InputError(f"There is no term {given!r}. The model has {known}.")
    return found[0]


class Reporting(ABC):
    """Effects and residuals, for any fit that can predict."""

    model: Model

    @abstractmethod
    def predict(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Predict at new rows."""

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
        term = find_term(self.model.terms, term)
        return self.model._term_inputs(term).apply(partial(self._effect, term, prob=prob), new)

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
        from iprior_pymc.plots import effect_plots, term_plots

        require_probability("prob", prob)
        if terms is None:
            terms = self._leading_terms()[: effect_plots.MAX_PANELS]
        names = [
            find_term(self.model.terms, each)
            for each in ([terms] if isinstance(terms, str) else terms)
        ]
        drawn = {
            name: term_plots.Term(
                self.model._term_inputs(name),
                partial(self._effect, name, prob=prob),
                partial(self._term_slopes, name, prob),
            )
            for name in names
        }
        return term_plots.plot_effects(drawn, self._effect_scale, interval_name(prob), ax)

    def _leading_terms(self) -> list[str]:
        """List the terms, those most worth plotting first."""
        return self.model.terms

    @property
    def _effect_scale(self) -> str:
        """What the effects add up to, for a plot's axis."""
        return self.model.observed

    @abstractmethod
    def _effect(self, term: str, rows: pd.DataFrame, prob: float) -> pd.DataFrame:
        """Give `effect` at tidy rows of just the term's columns, with their index."""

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
        from iprior_pymc.plots.residual_plots import plot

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
