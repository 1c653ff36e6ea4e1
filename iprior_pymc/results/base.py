"""What every fit has in common: a model, and its results as an ArviZ DataTree."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common import display
from iprior_pymc.common.options import require_choice, require_count
from iprior_pymc.common.rows import chunks
from iprior_pymc.inference import groups
from iprior_pymc.inference.output import scalars
from iprior_pymc.io import storage
from iprior_pymc.results.reporting import DEFAULT_PROB, Reporting
from iprior_pymc.specs.base import Model, kind_of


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


class Fit[M: Model](Reporting, display.Displayed):
    """A fitted model.

    Attributes
    ----------
    model
        The model that was fitted.
    """

    model: M
    # The methods that give one value of the parameters, and what their draws in `idata` are.
    _POINT_METHODS: ClassVar[Mapping[str, str]] = {}
    _ROWS_ADD_UP: ClassVar = True  # whether the rows' log-likelihoods sum to the joint one

    def __init__(self, model: M, results: xr.DataTree) -> None:
        self.model, self._results = model, results
        if "log_likelihood" in results.attrs:  # ArviZ would take it for the group of that name
            results.attrs["max_log_likelihood"] = results.attrs.pop("log_likelihood")

    @cached_property
    def idata(self) -> xr.DataTree:
        """Every result, in ArviZ's layout.

        After a method that does not sample the exact posterior, ``posterior`` holds draws from
        its approximation, and that group's attribute ``approximation`` says which.
        """
        tree = self._completed()
        posterior = tree["posterior"].to_dataset()
        posterior = posterior.assign(self.model._free_copies(posterior))
        if "coef" not in posterior and (coef := self._coef_draws()) is not None:
            posterior = posterior.assign(coef=coef)[["coef", *posterior]]
        tree["posterior"] = posterior
        return tree

    def _coef_draws(self) -> xr.DataArray | None:
        """Give coefficients to go with the posterior's draws, if they are not its parameters."""
        return None

    def _completed(self) -> xr.DataTree:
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
    def log_predictive(self, *args: Any, **kwargs: Any) -> pd.Series:
        """Give the log-density of new rows' responses."""

    @abstractmethod
    def sample_f(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Draw whole functions from the posterior."""

    @abstractmethod
    def loo(self) -> Any:
        """Estimate out-of-sample accuracy, leaving out each row in turn."""

    @abstractmethod
    def plot(self, *args: Any, **kwargs: Any) -> Any:
        """Draw the fit."""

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

    def add_log_likelihood(self, *, draws: int | None = None, joint: bool = False) -> xr.DataTree:
        """Add each row's log-likelihood at each draw to `idata`, for ArviZ's LOO functions.

        Parameters
        ----------
        draws : int, optional
            The most posterior draws to use. By default all, unless the rows are very many or each
            draw is slow to use; then no fewer than 100.
        joint : bool
            Give all the rows' joint log-likelihood in their place, at every draw. That is what
            ``arviz.psense_summary`` needs.

        Returns
        -------
        xarray.DataTree
            `idata`, with the group ``log_likelihood``. It has ``log_prior`` too, for power-scaling
            checks, only if that log-likelihood adds up to the joint one at every draw.
        """
        require_choice("joint", joint, (True, False))
        idata, posterior = self.idata, self.idata["posterior"].to_dataset()
        dims, shape = ("chain", "draw"), (posterior.sizes["chain"], posterior.sizes["draw"])
        coords = {dim: posterior[dim] for dim in dims}
        if joint:
            totals = self._joint_log_likelihood(posterior).reshape(shape)
            idata["log_likelihood"] = xr.Dataset({self.model.observed: (dims, totals)}, coords)
        else:
            self._add("log_likelihood", self._log_likelihood, draws)
        if joint or (self._ROWS_ADD_UP and idata["log_likelihood"].sizes["draw"] == shape[1]):
            logs = self.model._log_priors(posterior)
            idata["log_prior"] = xr.Dataset(
                {k: (dims, v.reshape(shape)) for k, v in logs.items()}, coords
            )
        elif "log_prior" in idata.children:
            del idata["log_prior"]
        return idata

    def _joint_log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        chains, parts = draws.sizes["chain"], chunks(draws.sizes["draw"], 4 * len(self.model.y))
        sums = (self._log_likelihood(draws.isel(draw=part)).sum(axis=1) for part in parts)
        return np.hstack([each.reshape(chains, -1) for each in sums])

    def _add(
        self, group: str, compute: Callable[[xr.Dataset], np.ndarray], draws: int | None
    ) -> xr.DataTree:
        if draws is not None:
            require_count("draws", draws)
        model = self.model
        kept = groups.thinned(
            self.idata["posterior"].to_dataset(), draws, len(model.y), model._draw_operations
        )
        self.idata[group] = groups.by_draw(model.observed, compute(kept), kept, model._row_labels)
        return self.idata

    def _approximate_posterior(self, rng: np.random.Generator) -> xr.Dataset:
        """Draw `groups.APPROXIMATE_SHAPE` values around the estimate of a `_POINT_METHODS` one."""
        raise NotImplementedError

    @abstractmethod
    def _replicates(self, draws: xr.Dataset, rng: np.random.Generator) -> np.ndarray:
        """Draw the training responses once for each of these draws, as (draws, rows)."""

    @abstractmethod
    def _log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        """Give each training row's log-likelihood at each of these draws, as (draws, rows)."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one NetCDF file, for `iprior_pymc.load`.

        Parameters
        ----------
        path : str or path-like
            A file there is replaced only once the new one is complete. The file holds the
            training columns that the model uses.
        """
        # Draws around a point estimate can be costly, and a loaded fit makes the same ones.
        undrawn, model = self._is_point and "idata" not in vars(self), self.model
        tree = self._results if undrawn else self._completed()
        storage.write(storage.Saved(tree, kind_of(model), model._state(), model.revisions), path)

    def _facts(self) -> dict[str, str]:
        status = "converged" if self.converged else "NOT converged"
        facts = self.model._facts() | {"method": f"{self.method}, {status}"}
        return facts | ({"notes": " ".join(self.notes)} if self.notes else {})

    def _display(self) -> tuple[str, dict[str, str], display.Tables]:
        return f"{type(self.model).__name__} fit", self._facts(), self.summary()
