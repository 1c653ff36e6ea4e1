"""The table of coefficients that goes in a paper, for any kernel model."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.display import interval_name
from iprior_pymc.common.errors import InputError, advise, rebuilding
from iprior_pymc.common.options import require_choice, require_probability
from iprior_pymc.design import effects
from iprior_pymc.design.averaging import empty_cells
from iprior_pymc.design.coefficients import Corners, count, plain_terms
from iprior_pymc.design.variables import Labels
from iprior_pymc.engines.function import FunctionPosterior
from iprior_pymc.results.base import DEFAULT_PROB
from iprior_pymc.results.term_effects import INTERCEPT, TermEffects, Values, combined
from iprior_pymc.results.terms import TermsFit
from iprior_pymc.results.transforms import as_ratio, transform_of
from iprior_pymc.specs.kernel import KernelModel

_MOST_PLOTTED, _MOST_DRAWN = 100, 1000


class CoefficientsFit[M: KernelModel](TermsFit[M]):
    """The coefficients of a `KernelFit`."""

    @cached_property
    def _coefficient_terms(self) -> list[int]:
        return plain_terms(self.model.design)

    @cached_property
    def _corners(self) -> Corners:
        return Corners(self.model.design, self._coefficient_terms, self.model.data)

    def _coefficients(self, under: TermEffects) -> Values:
        """Give the coefficients under one posterior. Those that need an empty cell are NaN."""
        design, terms, corners = under.design, self._coefficient_terms, self._corners
        under.require_identified(terms, by_column=True)
        values = under.values([INTERCEPT, *terms], corners.inputs)
        for term in (design.terms[at] for at in terms):
            factors = [k for k in term if isinstance(design.variables[k], Labels)]
            if (
                len(factors) > 1
                and (empty := empty_cells(design, factors, factors, corners.inputs)).any()
            ):
                values.joint[empty] = np.nan
                advise(
                    f"{design.label(factors)} has cells with no rows, so the coefficients that "
                    "need them are NaN."
                )
        return values.map(lambda each: combined(corners.matrix, each))

    @abstractmethod
    def _by_draw(self) -> tuple[FunctionPosterior, np.ndarray]:
        """Give a posterior of f, and which of its `draws` goes with each draw in `idata`."""

    @override
    def _coef_draws(self) -> xr.DataArray | None:
        if (
            not self._coefficient_terms
            or count(self.model.design, self._coefficient_terms) > _MOST_DRAWN
        ):
            return None
        function, chosen = self._by_draw()
        try:
            with rebuilding():
                drawn = self._coefficients(TermEffects(function)).draws(function)[:, chosen]
        except InputError:  # `coef` says why the data do not identify them
            return None
        sizes, known = self._results["posterior"].sizes, ~np.isnan(drawn[:, 0, 0])
        values = (
            drawn[known].swapaxes(0, 1).reshape(sizes["chain"], sizes["draw"], -1, drawn.shape[2])
        )
        coords = {"coefficient": np.array(self._corners.names)[known]}
        found = xr.DataArray(values, coords, ("chain", "draw", "coefficient", "class"))
        return found if drawn.shape[2] > 1 else found.squeeze("class")

    def _coef(self, prob: float) -> pd.DataFrame:
        summary = self._coefficients(self._term_effects).summary(self._function, prob, sign=True)
        summary[:, np.isnan(summary[0])] = np.nan
        return effects.tabulate(
            summary, pd.Index(self._corners.names, name="coefficient"), self._classes
        )

    @property
    def coef(self) -> pd.DataFrame:
        """The intercept, the slopes and each level against the first, with their interactions.

        As in R, each holds the other factors of its interactions at their first levels, and the
        numbers at 0. Smooth terms and groups are averaged over. The columns are ``mean``, ``sd``,
        the ends ``lower`` and ``upper`` of a 90% interval, and ``p_sign``, the probability that
        the coefficient has the sign of its mean.
        """
        return self._coef(DEFAULT_PROB)

    def coefficients(self, prob: float = DEFAULT_PROB, *, scale: str = "link") -> pd.DataFrame:
        """Give `coef` with other intervals, or as ratios.

        Parameters
        ----------
        prob : float
            The probability of the intervals.
        scale : {"link", "ratio"}
            ``"ratio"`` gives ratios of rates, odds or geometric means, as in `contrast`.

        Returns
        -------
        pandas.DataFrame
        """
        require_probability("prob", prob)
        require_choice("scale", scale, ("link", "ratio"))
        found = self._coef(prob)
        if scale == "ratio":
            found.iloc[:, :4] = as_ratio(found.to_numpy().T[:4], self._require_log_base()).T
        return found

    @property
    def _log_base(self) -> float | None:
        """The log of the ratio that one unit of f stands for, if f is a log."""
        transform = transform_of(self.model.formula.response)
        return transform.log_base if transform else None

    @property
    def _ratio_name(self) -> str:
        link = getattr(getattr(self.model, "family", None), "link", None)
        return {"log": "ratio of means", "logit": "odds ratio"}.get(
            link or "", "ratio of geometric means"
        )

    def _require_log_base(self) -> float:
        if self._log_base is None:
            raise InputError(
                "A ratio needs a log or logit link, or a response such as log(y), and these "
                f"effects are on {self._effect_scale}."
            )
        return self._log_base

    def plot_coef(self, *, prob: float = DEFAULT_PROB, scale: str = "link", ax: Any = None) -> Any:
        """Draw the first 100 `coefficients` after the intercept, as a forest plot.

        Parameters
        ----------
        prob, scale
            As in `coefficients`.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        from iprior_pymc.plots.effect_plots import forest

        found = self.coefficients(prob, scale=scale).drop("intercept")[:_MOST_PLOTTED]
        if not len(found):
            raise InputError("No term has coefficients: use plot_effects().")
        label = self._ratio_name if scale == "ratio" else f"effect on {self._effect_scale}"
        return forest(found, label, interval_name(prob), scale == "ratio", ax)
