"""What every model has in common."""

import re
from abc import abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common import display, revisions
from iprior_pymc.common.errors import ConvergenceWarning, warn
from iprior_pymc.common.options import require_count
from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.data.state import State
from iprior_pymc.design.effects import TermInputs
from iprior_pymc.inference import groups

if TYPE_CHECKING:
    import pymc as pm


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
        draws = groups.count_draws(draws, groups.PRIOR_DRAWS, len(self.y), self._draw_operations)
        groups.require_room(draws, self._draw_size)
        prior, responses = self._draw_prior(draws, np.random.default_rng(seed))
        predictive = groups.by_draw(self.observed, responses, prior, self._row_labels)
        return xr.DataTree.from_dict(
            {"prior": prior, "prior_predictive": predictive, "observed_data": self._observed_data()}
        )

    @abstractmethod
    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        """Draw one chain of parameters, named as in a posterior, and responses as (draws, rows)."""

    @abstractmethod
    def _log_priors(self, draws: xr.Dataset) -> dict[str, np.ndarray]:
        """Give the log prior of each top-level parameter at each draw, with the chains joined."""

    def _free_copies(self, draws: xr.Dataset) -> dict[str, xr.DataArray]:
        """Give the free variables of `to_pymc` that are single members of the draws' variables."""
        return {}

    @property
    def _draw_size(self) -> int:
        """About how many values make up one draw of the parameters and the function."""
        return len(self.y)

    @property
    def _draw_operations(self) -> float:
        """About how many multiplications it takes to use one draw, if those are many."""
        return 0.0

    @cached_property
    def _is_small(self) -> bool:
        """Whether its matrices are too small for BLAS to gain from threads."""
        return True

    def _threads(self) -> AbstractContextManager[Any]:
        """Keep BLAS to one thread for a small model, within a ``with`` block."""
        return one_blas_thread(self._is_small)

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
    def _term_inputs(self, term: str) -> TermInputs:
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
        if is_asked := "log_likelihood" in idata.children:  # of pm.sample, which left it empty
            del idata["log_likelihood"]
        fit = self._make_fit(idata)
        if is_asked:
            fit.add_log_likelihood()
        if not fit.converged:
            message = " ".join([f"{fit.method} did not converge.", *fit.notes])
            warn(message, ConvergenceWarning)
        return fit

    def _display(self) -> tuple[str, dict[str, str], None]:
        return type(self).__name__, self._facts(), None


def observed_name(response: str, taken: Collection[str | None]) -> str:
    """Name the observed variable after the response, if PyMC and NetCDF can take that name."""
    usable = re.fullmatch(r"[A-Za-z]\w*", response) and response not in (*taken, "chain", "draw")
    return response if usable else "y"


def kind_of(model: Model) -> str:
    """Name the package's own class of which this model is an instance."""
    own = (c.__name__ for c in type(model).__mro__ if c.__module__.startswith("iprior_pymc."))
    return next(name for name in own if not name.startswith("_"))
