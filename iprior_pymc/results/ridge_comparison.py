"""CAVI and ADVI, measured against the exact posterior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from iprior_pymc.common import display
from iprior_pymc.results.ridge import RidgeFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(display.Displayed):
    """The result of `Ridge.compare`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row each for ``cavi``, ``advi`` and ``exact``, and the columns:

        - ``mean_error``: the largest error of a coefficient's mean, in its exact posterior sds.
        - ``sd_ratio``: the median ratio of the approximation's own sd to the exact one.
        - ``sd_ratio_corrected``: the same, after CAVI's linear-response correction.
        - ``elbo``, ``log_evidence`` and their difference ``kl``, the divergence KL(q || exact).
        - ``seconds``: the time to fit, at given scales, and ``converged``.
    fits : dict of str to RidgeFit
    """

    table: pd.DataFrame
    fits: dict[str, RidgeFit]

    @classmethod
    def of(cls, fits: dict[str, RidgeFit], seconds: Mapping[str, float]) -> "Comparison":
        """Measure each method's fit, which took so many `seconds`, against the exact one."""
        exact, evidence = fits["exact"]._own_coef(), fits["exact"].log_evidence
        rows = {}
        for method, fit in fits.items():
            coef = fit._own_coef()
            ratios = coef.div(exact["sd"], axis=0).median()
            elbo = evidence if method == "exact" else fit.elbo[-1]
            rows[method] = {
                "mean_error": ((coef["mean"] - exact["mean"]).abs() / exact["sd"]).max(),
                "sd_ratio": ratios["sd_mean_field" if method == "cavi" else "sd"],
                "sd_ratio_corrected": ratios["sd"] if method == "cavi" else np.nan,
                "elbo": elbo,
                "log_evidence": evidence,
                "kl": evidence - elbo,
                "seconds": seconds[method],
                "converged": fit.converged,
            }
        return cls(pd.DataFrame.from_dict(rows, orient="index"), fits)

    def plot(self, kind: str = "both", ax: "Axes | None" = None) -> "Axes | Figure":
        """Draw the variational results against the exact ones, a point for each coefficient.

        Parameters
        ----------
        kind : {"both", "mean", "sd"}
        ax : matplotlib.axes.Axes, optional
            For ``"mean"`` or ``"sd"``.

        Returns
        -------
        matplotlib.figure.Figure or matplotlib.axes.Axes
            A Figure for ``"both"``.
        """
        from iprior_pymc.plots.ridge import draw_comparison

        # Per sd of the column, so that columns in different units can share the axes.
        sds = self.fits["exact"].model.predictors.sds
        tables = {
            name: self.fits[name]._own_coef().mul(sds, axis=0) for name in ("exact", "cavi", "advi")
        }
        return draw_comparison(tables, kind, ax)

    def _display(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        return "Ridge comparison", self.fits["exact"].model._facts(), self.table
