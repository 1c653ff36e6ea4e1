"""What every fit has in common: a model, and its results as an ArviZ DataTree."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc import display

if TYPE_CHECKING:
    from iprior_pymc.model import Model

DEFAULT_PROB = 0.9


def results(
    groups: Mapping[str, xr.Dataset],
    method: str,
    converged: bool,
    notes: Sequence[str] = (),
    **attrs: float | str,
) -> xr.DataTree:
    """Gather a method's output as the DataTree that a `Fit` holds.

    Parameters
    ----------
    groups : mapping of str to xarray.Dataset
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
    tree = xr.DataTree.from_dict(dict(groups))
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


class Fit[M: "Model"](ABC):
    """A fitted model.

    Attributes
    ----------
    model
        The model that was fitted.
    idata : xarray.DataTree
        Every result, in ArviZ's layout.
    """

    def __init__(self, model: M, idata: xr.DataTree) -> None:
        self.model = model
        self.idata = idata

    @property
    def method(self) -> str:
        """The name of the inference method."""
        return str(self.idata.attrs["method"])

    @property
    def converged(self) -> bool:
        """Whether the method passed its own convergence checks. If not, `notes` say why."""
        return bool(self.idata.attrs["converged"])

    @property
    def notes(self) -> list[str]:
        """What a reader of this fit should know."""
        return str(self.idata.attrs["notes"]).splitlines()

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
