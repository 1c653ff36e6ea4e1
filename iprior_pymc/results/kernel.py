"""The fit of any kernel model, with the reports that go in a paper."""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common.display import Tables, interval_name
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_probability
from iprior_pymc.design.grids import Columns
from iprior_pymc.engines.function import FunctionPosterior
from iprior_pymc.results import lines
from iprior_pymc.results.base import DEFAULT_PROB
from iprior_pymc.results.components import Component, Components
from iprior_pymc.results.contrasts import By, Comparisons
from iprior_pymc.results.terms import TermsFit
from iprior_pymc.specs.kernel import KernelModel

# A display leaves out the effects when any of these sizes would make them take seconds.
_SHOWN_VALUES = 20_000  # distinct inputs times terms
_SHOWN_FEATURES = 2e6  # distinct inputs times the features of the widest block
_SHOWN_OPERATIONS = 1e7  # those of one draw of the parameters, times terms
_MOST_SLOPES_SHOWN = 20


class KernelFit[M: KernelModel](TermsFit[M]):
    """The fit of a `KernelModel`."""

    def means(
        self,
        x: str | None = None,
        by: By = None,
        *,
        scale: str = "link",
        prob: float = DEFAULT_PROB,
        simultaneous: bool = False,
        offset: float | None = None,
    ) -> pd.DataFrame:
        """Give the population's mean at each value of a column, averaged over the other columns.

        The average is over the training rows. The groups of a random factor, or of one nested in
        another variable, count once each and as a sample, whose error is in the interval.

        Parameters
        ----------
        x : str, optional
            A predictor. A number takes its own values or, past 30 of them, 30 even steps.
        by : str, list of str or mapping, optional
            More predictors to set, or a mapping of them to their values (None for the default).
        scale : {"link", "response"}
            ``"response"`` averages the mean response, such as a probability, and not f.
        prob : float
            The probability of the intervals.
        simultaneous : bool
            Whether all the intervals hold at once with that probability.
        offset : float, optional
            By default the mean of the training rows' offset.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, indexed by `x` and `by`, and by
            ``class`` if there are more than two. A mean that needs an empty cell is NaN.
        """
        return self._comparisons(scale, prob, simultaneous, offset).means(x, by)

    def contrast(
        self,
        x: str,
        level: Any,
        reference: Any,
        by: By = None,
        *,
        scale: str = "link",
        prob: float = DEFAULT_PROB,
        simultaneous: bool = False,
        offset: float | None = None,
    ) -> pd.DataFrame:
        """Give the difference between two of the population's `means`.

        Parameters
        ----------
        x : str
            A predictor.
        level, reference
            Two of its levels or values. The result is the first less the second.
        by, scale, prob, simultaneous, offset
            As in `means`.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``: one row, or one for each of `by`.
        """
        return self._comparisons(scale, prob, simultaneous, offset).contrast(
            x, level, reference, by
        )

    @property
    def _mean_offset(self) -> float:
        model = self.model
        return float(np.average(model._training_values("offset", 0.0), weights=model.design.counts))

    def _comparisons(
        self, scale: str, prob: float, simultaneous: bool, offset: float | None
    ) -> Comparisons:
        require_choice("scale", scale, ("link", "response"))
        model = self.model
        if offset is None:
            offset = self._mean_offset
        elif not (isinstance(offset, Real) and np.isfinite(offset)):
            raise InputError(f"offset must be one finite number; got {offset!r}.")
        is_identity = type(self)._response_mean is KernelFit._response_mean
        response = None if scale == "link" or is_identity else self._response_mean
        options = prob, simultaneous, float(offset), response, self._classes
        return Comparisons(self._term_effects, model.data, *options)

    def plot_means(self, x: str, by: By = None, *, ax: Any = None, **options: Any) -> Any:
        """Draw `means`, along the last number among `x` and `by` if there is one.

        Parameters
        ----------
        x, by, **options
            As in `means`.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        return self._plot_comparison(self.means(x, by, **options), None, options, ax)

    def plot_contrast(
        self, x: str, level: Any, reference: Any, by: By = None, *, ax: Any = None, **options: Any
    ) -> Any:
        """Draw a `contrast`, along the last number in `by` if there is one.

        Parameters
        ----------
        x, level, reference, by, **options
            As in `contrast`.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        found = self.contrast(x, level, reference, by, **options)
        return self._plot_comparison(found, f"{x}: {level} minus {reference}", options, ax)

    def _plot_comparison(
        self, found: pd.DataFrame, difference: str | None, options: dict[str, Any], ax: Any
    ) -> Any:
        from iprior_pymc.plots.term_plots import plot_comparison

        scale = self._response_scale if options.get("scale") == "response" else self._effect_scale
        band = options.get("prob", DEFAULT_PROB), options.get("simultaneous", False)
        numeric = Columns.of(self.model.design).numeric
        return plot_comparison(found, numeric, scale, difference, interval_name(*band), ax)

    @property
    def _smoother(self) -> FunctionPosterior:
        """The posterior whose covariance is the hat matrix: without a point estimate's error."""
        return self._function

    @cached_property
    def _components(self) -> Components:
        offset = self.model._training_values("offset", 0.0)
        return Components(self._function, self._smoother, self._weighted, offset)

    def components(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Say how much each term varies, and how much is left.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each term and ``"residual"``. ``edf`` is its effective degrees of freedom.
            ``sd`` is that of its `effect` over the training rows, on the link's scale, between
            ``lower`` and ``upper``; for a sample of groups it is that of their population.
            ``share`` is its part of the rows' summed variances: for a random intercept, the ICC.
        """
        require_probability("prob", prob)
        parts, terms, noise = self._components, self.model.terms, self._residual_variance()
        rows = [parts.term(at, prob) for at in range(len(terms))]
        ends = [np.nan, np.nan]
        if "sigma" in self.estimates:
            sigma = self.summary(prob).loc["sigma"]
            ends = noise * (sigma[["lower", "upper"]] / sigma["mean"]) ** 2
        rows.append(Component(len(self.model.y) - parts.total()[0], noise, *ends))
        found = pd.DataFrame(rows, pd.Index([*terms, "residual"], name="term"))
        sds = np.sqrt(found[["variance", "lower", "upper"]]).rename(columns={"variance": "sd"})
        share = found["variance"] / found["variance"].sum()
        return pd.concat([found["edf"], sds, share.rename("share")], axis=1)

    @property
    def r_squared(self) -> float:
        """The variance of f over the training rows, as a share of that and the residual's."""
        explained = self._components.total()[1]
        return explained / (explained + self._residual_variance())

    @property
    def _is_small(self) -> bool:
        model, design = self.model, self.model.design
        widest = min(
            max(model.features.width(each.members) for each in design.blocks), design.cells
        )
        per_draw = 0.0 if self._is_point else model._draw_operations
        return (
            design.cells * len(design.terms) <= _SHOWN_VALUES
            and design.cells * widest <= _SHOWN_FEATURES
            and per_draw * len(design.terms) <= _SHOWN_OPERATIONS
        )

    @cached_property
    def _findings(self) -> tuple[dict[str, str], dict[str, pd.DataFrame]]:
        """What goes in a paper, as facts and tables, unless that would hold up a display."""
        design = self.model.design
        if not self._is_small:
            return {
                "effects": "left out to keep this display quick: see slopes() and components()"
            }, {}
        facts, tables, level = {}, {}, interval_name(DEFAULT_PROB) + "s"
        try:
            if np.isfinite(self.r_squared):
                facts["R\N{SUPERSCRIPT TWO}"] = f"{self.r_squared:.3f}"
            straight = [k for k in lines.linear_variables(design) if (k,) in design.terms]
            count = sum(design.variables[k].values.shape[1] for k in straight)
            if count > _MOST_SLOPES_SHOWN:
                facts["slopes"] = f"{count:,}, too many to show: see slopes()"
            elif count:
                tables[f"Slopes, with {level}"] = self.slopes()
            tables[f"Components, with {level} of each sd"] = self.components()
        except InputError as error:
            facts["effects"] = str(error)
        return facts, tables

    def _display(self) -> tuple[str, dict[str, str], Tables]:
        (title, facts, parameters), (more, tables) = super()._display(), self._findings
        assert isinstance(parameters, pd.DataFrame)
        return title, facts | more, tables | {"Parameters": parameters}
