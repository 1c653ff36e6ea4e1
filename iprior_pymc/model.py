"""What every model has in common."""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from iprior_pymc import display
from iprior_pymc.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr


@dataclass(frozen=True)
class State:
    """All that rebuilds a model: JSON-ready `options`, the columns it uses, and other arrays."""

    options: dict[str, Any]
    data: pd.DataFrame
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


class Model(ABC):
    """A design, priors and a likelihood."""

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
    def _make_fit(self, idata: "xr.DataTree") -> Any:
        """Wrap results, new or loaded, in this model's kind of `Fit`."""

    def _announce(self, idata: "xr.DataTree") -> Any:
        """Wrap new results, with a warning if they did not converge."""
        fit = self._make_fit(idata)
        if not fit.converged:
            message = " ".join([f"{fit.method} did not converge.", *fit.notes])
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return fit

    def __repr__(self) -> str:
        return display.as_text(type(self).__name__, self._facts())

    def _repr_html_(self) -> str:
        return display.as_html(type(self).__name__, self._facts())


def require_choice(option: str, given: Any, choices: Collection[Any]) -> None:
    """Refuse a value of an option that is not one of its `choices`."""
    if given not in list(choices):
        raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}; got {given!r}.")


def require_probability(option: str, given: float) -> None:
    """Refuse a probability outside the open unit interval."""
    if not 0 < given < 1:
        raise InputError(f"{option} must lie between 0 and 1; got {given!r}.")


def require_count(option: str, given: Any, least: int = 1) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < least:
        raise InputError(f"{option} must be a whole number of at least {least}; got {given!r}.")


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
