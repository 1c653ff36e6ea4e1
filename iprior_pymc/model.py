"""What every model has in common."""

import re
import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc import display, groups, revisions
from iprior_pymc.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    import pymc as pm

    from iprior_pymc.effects import TermInputs


@dataclass(frozen=True)
class State:
    """All that rebuilds a model: JSON-ready `options`, the columns it uses, and other arrays."""

    options: dict[str, Any]
    data: pd.DataFrame
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


class Model(display.Displayed):
    """A design, priors and a likelihood.

    Attributes
    ----------
    y : ndarray
        The response of each training row.
    index : pandas.Index
        The training rows.
    observed : str
        The name of the observed variable in PyMC and ArviZ.
    revisions : frozenset of str
        The changes of meaning that it was built under; fewer if an earlier release saved it.
    """

    y: np.ndarray
    index: pd.Index
    observed: str
    revisions: frozenset[str]

    def __new__(cls, *args: Any, **options: Any) -> Self:
        """Note the revisions in force, however the model is then set up."""
        model = super().__new__(cls)
        model.revisions = revisions.current()
        return model

    def sample_prior_predictive(
        self, seed: int | None = None, *, draws: int | None = None
    ) -> xr.DataTree:
        """Draw parameters and training responses from the prior, to check it before fitting.

        Parameters
        ----------
        seed : int, optional
        draws : int, optional
            By default 500, unless the rows are very many or each draw is slow; then at least 100.

        Returns
        -------
        xarray.DataTree
            With the groups ``prior``, ``prior_predictive`` and ``observed_data``.
        """
        if draws is not None:
            require_count("draws", draws)
        draws = groups.count_draws(draws, groups.PRIOR_DRAWS, len(self.y), self._draw_seconds)
        groups.require_room(draws, self._draw_size)
        prior, responses = self._draw_prior(draws, np.random.default_rng(seed))
        predictive = groups.by_draw(self.observed, responses, prior, self._row_labels)
        return xr.DataTree.from_dict(
            {"prior": prior, "prior_predictive": predictive, "observed_data": self._observed_data()}
        )

    @abstractmethod
    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        """Draw one chain of parameters, named as in a posterior, and responses as (draws, rows)."""

    @property
    def _draw_size(self) -> int:
        """About how many values make up one draw of the parameters and the function."""
        return len(self.y)

    @property
    def _draw_seconds(self) -> float:
        """A rough time to use one draw of the parameters, if that is long, from sizes alone."""
        return 0.0

    @cached_property
    def _row_labels(self) -> np.ndarray:
        return groups.row_labels(self.index)

    def _observed_data(self) -> xr.Dataset:
        return xr.Dataset({self.observed: ("row", self.y)}, {"row": self._row_labels})

    @property
    @abstractmethod
    def terms(self) -> list[str]:
        """The names of the terms."""

    @abstractmethod
    def _term_inputs(self, term: str) -> "TermInputs":
        """Give the training columns that one of `terms` reads."""

    @abstractmethod
    def _column(self, name: str) -> pd.Series:
        """Give any predictor's training column, or refuse the name."""

    @abstractmethod
    def _on_rows(self, rows: np.ndarray) -> Self:
        """Build the same model on the training rows at these positions."""

    @abstractmethod
    def _as_new(self, rows: np.ndarray) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Give the training rows at these positions as a table and options for a fit to score."""

    @abstractmethod
    def to_pymc(self) -> "pm.Model":
        """Build the model as a plain PyMC model."""

    @abstractmethod
    def _facts(self) -> dict[str, str]:
        """Describe the model for its display: formula, terms, solver and so on."""

    @abstractmethod
    def _state(self) -> State:
        """Give what `_from_state` needs."""

    @classmethod
    @abstractmethod
    def _from_state(cls, state: State) -> Self:
        """Rebuild a saved model."""

    @abstractmethod
    def _make_fit(self, idata: xr.DataTree) -> Any:
        """Wrap results, new or loaded, in this model's kind of `Fit`."""

    def _announce(self, idata: xr.DataTree) -> Any:
        """Wrap new results, with a warning if they did not converge."""
        fit = self._make_fit(idata)
        if not fit.converged:
            message = " ".join([f"{fit.method} did not converge.", *fit.notes])
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return fit

    def _display(self) -> tuple[str, dict[str, str], None]:
        return type(self).__name__, self._facts(), None


def require_choice(option: str, given: Any, choices: Collection[Any]) -> None:
    """Refuse a value of an option that is not one of its `choices`."""
    if given not in list(choices):
        raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}; got {given!r}.")


def require_probability(option: str, given: float) -> None:
    """Refuse a probability outside the open unit interval."""
    if not (isinstance(given, Real) and 0 < given < 1):
        raise InputError(f"{option} must lie between 0 and 1; got {given!r}.")


def require_count(option: str, given: Any, least: int = 1, most: float = np.inf) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < least:
        raise InputError(f"{option} must be a whole number of at least {least}; got {given!r}.")
    if given > most:
        raise InputError(f"{option} can be at most {most:,}; got {given:,}.")


def count_cores(given: Any, option: str = "cores") -> int:
    """Read a number of cores: None or -1 is all that this process may use, and -2 all but one."""
    from joblib import cpu_count

    given = -1 if given is None else given
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given == 0:
        raise InputError(f"{option} must be a number of workers, or -1 for all; got {given!r}.")
    return int(given) if given > 0 else max(cpu_count() + 1 + int(given), 1)


def require_options(method: str, function: Callable[..., Any], given: Mapping[str, Any]) -> None:
    """Refuse options that are not keyword-only parameters of a method's `function`."""
    known = [p.name for p in signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY]
    for name in given:
        if name not in known:
            raise TypeError(f"fit({method!r}) has no option {name!r}. It has: {', '.join(known)}.")


def observed_name(response: str, taken: Collection[str | None]) -> str:
    """Name the observed variable after the response, if PyMC and NetCDF can take that name."""
    usable = re.fullmatch(r"[A-Za-z]\w*", response) and response not in (*taken, "chain", "draw")
    return response if usable else "y"
