"""What the fits of regression and probit models share."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from iprior_pymc.fit import Fit, scalars
from iprior_pymc.kernel_model import KernelModel
from iprior_pymc.parameters import GROUPS


class KernelFit[M: KernelModel](Fit[M]):
    """The fit of a `KernelModel`."""

    @property
    def _natural(self) -> xr.Dataset:
        """The posterior of the parameters that users see, without the working coordinates."""
        posterior = self._fitted
        order = dict.fromkeys(["intercept", *(g for g in GROUPS if g != "sigma"), "psi", "sigma"])
        return posterior[[name for name in order if name in posterior]]

    @property
    def estimates(self) -> pd.Series:
        """Point estimates or posterior means, by name."""
        means = {key: draws.mean() for key, draws in scalars(self._natural)}
        held = {k: v for k, v in self.model.fixed.items() if k in means or k != "intercept"}
        return pd.Series(means | held, name="estimate", dtype=float)

    def _wald_table(self, sd: pd.Series, prob: float, unlogged: str) -> pd.DataFrame:
        """Tabulate estimates with normal intervals, on the log scale unless a key is `unlogged`."""
        estimates = self.estimates
        mean, reach = estimates.to_numpy(), np.outer([-1, 1], ndtri((1 + prob) / 2) * sd)
        with np.errstate(all="ignore"):
            scaled = mean * np.exp(reach / mean)
        ends = np.where(estimates.index.str.match(unlogged), mean + reach, scaled)
        ends = np.where(estimates.index.str.match("hurst"), ends.clip(0, 1), ends)
        return pd.DataFrame({"mean": estimates, "sd": sd, "lower": ends[0], "upper": ends[1]})

    def _by_row(self, values: np.ndarray) -> xr.Dataset:
        """Lay values of shape (draws, rows) out by chain, under the observed variable's name."""
        chains = self._fitted.sizes["chain"]
        values = values.reshape(chains, -1, values.shape[1])
        coords = {"chain": np.arange(chains), "draw": np.arange(values.shape[1])}
        return xr.Dataset({self.model.observed: (("chain", "draw", "row"), values)}, coords)

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"solver": str(self._results.attrs["solver"])}
