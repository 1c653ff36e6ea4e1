"""What the fits of regression and probit models share."""

from abc import abstractmethod
from functools import cached_property
from numbers import Real
from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from iprior_pymc.common.display import Tables, interval_name
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_count, require_probability
from iprior_pymc.design.grids import Columns
from iprior_pymc.design.new_groups import Assignment
from iprior_pymc.design.terms import Inputs
from iprior_pymc.design.variables import Labels
from iprior_pymc.engines.function import FunctionPosterior
from iprior_pymc.inference.output import scalars
from iprior_pymc.results import lines
from iprior_pymc.results.base import DEFAULT_PROB, Fit
from iprior_pymc.results.components import Component, Components
from iprior_pymc.results.contrasts import By, Comparisons
from iprior_pymc.results.term_effects import TermEffects
from iprior_pymc.specs.kernel import KernelModel

# A display computes effects up to so many distinct inputs times terms; draws repeat the work.
_SHOWN_WORK, _SAMPLED_COST = 20_000, 5


class KernelFit[M: KernelModel](Fit[M]):
    """The fit of a `KernelModel`."""

    @property
    def _natural(self) -> xr.Dataset:
        """The posterior of the parameters that users see, without the working coordinates."""
        posterior = self._fitted
        order = dict.fromkeys(
            [
                "intercept",
                *(g for g in self.model.parameters.groups if g != "sigma"),
                "psi",
                "sigma",
            ]
        )
        if not self.model.terms:
            del order["lambda"]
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

    def _rows(
        self, new: pd.DataFrame | None, new_groups: str | None, offset: Any
    ) -> tuple[pd.DataFrame, Inputs, np.ndarray]:
        """Read new rows, or the training rows, with their inputs and offset."""
        model = self.model
        if new is None and offset is None:
            offset = model._training_values("offset", 0.0)
        frame, inputs = model._read_new(model.data if new is None else new, new_groups)
        return frame, inputs, model._new_offset(frame, offset)

    @property
    @abstractmethod
    def _function(self) -> FunctionPosterior:
        """The posterior of f."""

    def _rows_to_draw(
        self, new: pd.DataFrame | None, groups: str, offset: Any, draws: int, seed: int | None
    ) -> tuple[pd.Index, Assignment, np.ndarray, np.random.Generator]:
        """Read rows, put seen groups for unseen ones, and give the offset of each row drawn."""
        require_count("draws", draws)
        frame, inputs, shift = self._rows(new, groups, offset)
        rng = np.random.default_rng(seed)
        assigned = Assignment.of(self.model.design, frame, inputs, draws, rng)
        return frame.index, assigned, shift[assigned.owners], rng

    def _response_mean(self, latent: np.ndarray) -> np.ndarray:
        """Map values on the link's scale, as (..., outputs), to the mean response."""
        return latent

    def _residual_variance(self) -> float:
        """Give the variance, on the link's scale, that no term explains."""
        return np.nan

    def _weighted(self, values: np.ndarray, rows: np.ndarray, latent: np.ndarray) -> np.ndarray:
        """Multiply `values`, as (rows, columns, outputs), by a root of the Fisher information.

        `rows` are positions of training rows, and `latent` their fitted (rows, outputs), with any
        offset.
        """
        return np.nan * values

    @cached_property
    def _term_effects(self) -> TermEffects:
        return TermEffects(self._function)

    @property
    def _classes(self) -> list[Any] | None:
        return getattr(self.model, "classes", None)

    def _tabulate(self, part: lines.Coefficient, index: pd.Index, prob: float) -> pd.DataFrame:
        return lines.tabulate(self._term_effects, part, index, prob, self._classes)

    @property
    def _response_scale(self) -> str:
        """What `_response_mean` gives, for a plot's axis."""
        return self.model.formula.response.name

    @property
    def _effect_scale(self) -> str:
        return self.model.formula.response.name

    @override
    def _effect(self, term: str, rows: pd.DataFrame, prob: float) -> pd.DataFrame:
        part = lines.effect_at(
            self._term_effects, self.model.terms.index(term), self.model.data, rows
        )
        return self._tabulate(part, rows.index, prob)

    @override
    def _term_slopes(self, term: str, prob: float) -> pd.DataFrame | None:
        at = self.model.terms.index(term)
        return lines.term_slopes(self._term_effects, at, prob, self._classes)

    def slopes(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Give the slope in each input of a linear main effect, averaged over its interactions.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, in the data's units. A curve has
            a slope in each of its first differences, named by the later point.
        """
        return lines.slopes(self._term_effects, prob, self._classes)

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

    def _comparisons(
        self, scale: str, prob: float, simultaneous: bool, offset: float | None
    ) -> Comparisons:
        require_choice("scale", scale, ("link", "response"))
        model = self.model
        if offset is None:
            offset = np.average(model._training_values("offset", 0.0), weights=model.design.counts)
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

    @cached_property
    def _components(self) -> Components:
        offset = self.model._training_values("offset", 0.0)
        return Components(self._function, self._weighted, offset)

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

    def group_effects(
        self, factor: str | None = None, prob: float = DEFAULT_PROB, *, centred: bool = False
    ) -> pd.DataFrame:
        """Give each group's own intercept, and its slope in each number that it interacts with.

        Smooth terms and other factors are averaged over, unless the group lies within one level.

        Parameters
        ----------
        factor : str, optional
            By default the one with the most levels.
        prob : float
            The probability of the intervals.
        centred : bool
            Whether the linear inputs are at their means, and not at 0.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, indexed by coefficient and level:
            ``result.loc["intercept"]`` has a row for each group.
        """
        require_probability("prob", prob)
        model, design = self.model, self.model.design
        factors = {
            v.factor.name: k for k, v in enumerate(design.variables) if isinstance(v, Labels)
        }
        if not factors:
            raise InputError(f"{model.formula.text} has no factor, so there are no groups.")
        if factor is None:
            factor = max(factors, key=lambda name: len(design.variables[factors[name]].values))
        require_choice("factor", factor, factors)
        levels = lines.level_index(design, factors[factor], model.data)
        parts = lines.group_lines(design, factors[factor], centred)
        tables = [self._tabulate(part, levels, prob) for part in parts.values()]
        names = ["intercept" if n is None else f"`{n}`" if n == "intercept" else n for n in parts]
        return pd.concat(tables, keys=names, names=["coefficient"])

    def plot_group_effects(
        self,
        factor: str | None = None,
        *,
        prob: float = DEFAULT_PROB,
        centred: bool = False,
        ax: Any = None,
    ) -> Any:
        """Draw `group_effects`, in a panel for each of the first 12 coefficients.

        Parameters
        ----------
        factor, prob, centred
            As in `group_effects`.
        ax : matplotlib.axes.Axes or a sequence of them, optional
            One for each coefficient.

        Returns
        -------
        matplotlib.axes.Axes, or a Figure if there are several panels
        """
        from iprior_pymc.plots.term_plots import plot_groups

        return plot_groups(
            self.group_effects(factor, prob, centred=centred), interval_name(prob), ax
        )

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"solver": str(self._results.attrs["solver"])}

    @cached_property
    def _findings(self) -> tuple[dict[str, str], dict[str, pd.DataFrame]]:
        """What goes in a paper, as facts and tables, unless that would hold up a display."""
        design = self.model.design
        if (
            design.cells * len(design.terms) * (1 if self._is_point else _SAMPLED_COST)
            > _SHOWN_WORK
        ):
            return {"effects": "not computed for so large a fit: see slopes() and components()"}, {}
        facts, tables, level = {}, {}, interval_name(DEFAULT_PROB) + "s"
        try:
            if np.isfinite(self.r_squared):
                facts["R\N{SUPERSCRIPT TWO}"] = f"{self.r_squared:.3f}"
            if any((k,) in design.terms for k in lines.linear_variables(design)):
                tables[f"Slopes, with {level}"] = self.slopes()
            tables[f"Components, with {level} of each sd"] = self.components()
        except InputError as error:
            facts["effects"] = str(error)
        return facts, tables

    def _display(self) -> tuple[str, dict[str, str], Tables]:
        (title, facts, parameters), (more, tables) = super()._display(), self._findings
        assert isinstance(parameters, pd.DataFrame)
        return title, facts | more, tables | {"Parameters": parameters}
