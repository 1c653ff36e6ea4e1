"""The fit of any kernel model, with the reports that go in a paper."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from iprior_pymc.common.display import Tables, interval_name
from iprior_pymc.common.errors import InputError, rebuilding
from iprior_pymc.common.options import require_choice, require_count, require_probability
from iprior_pymc.design import coefficients
from iprior_pymc.design.grids import Columns
from iprior_pymc.engines.function import FunctionPosterior
from iprior_pymc.results import anova, simulation
from iprior_pymc.results.averages import ResponseDraws, Rows
from iprior_pymc.results.base import DEFAULT_PROB
from iprior_pymc.results.coefficients import CoefficientsFit
from iprior_pymc.results.components import Component, Components
from iprior_pymc.results.contrasts import By, Comparisons
from iprior_pymc.results.relevance import relevance
from iprior_pymc.results.transforms import transform_of
from iprior_pymc.specs.kernel import KernelModel

# A display leaves out the effects when any of these sizes would make them take seconds.
_SHOWN_VALUES = 20_000  # distinct inputs times terms
_SHOWN_FEATURES = 2e6  # distinct inputs times the features of the widest block
_SHOWN_OPERATIONS = 1e7  # those of one draw of the parameters, times terms
_MOST_SHOWN = 40  # coefficients
# Parameters that mean little one by one, and are left to summary().
_WORKING = r"(intercept|lambda|tau|psi|gap|log_sigma|zero_weight)\b"


class KernelFit[M: KernelModel](CoefficientsFit[M]):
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
            ``"response"`` averages the mean response, such as a probability, and not f. After
            ``log(y)`` it gives the geometric mean, and the table's heading says so.
        prob : float
            The probability of the intervals.
        simultaneous : bool
            Whether all the intervals hold at once with that probability.
        offset : float, optional
            One for every row. By default each has its own, which follows any column that is set.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, indexed by `x` and `by`, and by
            ``class`` if there are more than two. A mean that needs an empty cell is NaN.
        """
        require_choice("scale", scale, ("link", "response"))
        comparisons, name = self._comparisons(scale, prob, simultaneous, offset)
        return comparisons.means(x, by).rename_axis(columns=name)

    def contrast(
        self,
        x: str | Sequence[str],
        level: Any = None,
        reference: Any = None,
        by: By = None,
        *,
        scale: str = "link",
        prob: float = DEFAULT_PROB,
        simultaneous: bool = False,
        offset: float | None = None,
    ) -> pd.DataFrame:
        """Give differences or ratios of the population's `means`.

        Parameters
        ----------
        x : str or list of str
            A predictor. Two give a difference of differences, and then `level` and `reference`
            are lists too, as in ``contrast(["arm", "week"], ["B", 8], ["A", 0])``.
        level, reference : optional
            Two of its levels or values, for the first less the second. One that is left out runs
            over the other levels, so with neither there is a row for every pair. `level` alone
            may be a dict of levels and their weights.
        scale : {"link", "response", "ratio"}
            ``"ratio"`` is the exponential of a contrast of logs or log odds, with the sd of the
            delta method: a ratio of rates, odds or geometric means.
        by, prob, simultaneous, offset
            As in `means`.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, with a row for each contrast and
            each value of `by`.
        """
        require_choice("scale", scale, ("link", "response", "ratio"))
        comparisons, name = self._comparisons(scale, prob, simultaneous, offset)
        return comparisons.contrast(x, level, reference, by).rename_axis(columns=name)

    @property
    def _row_weights(self) -> np.ndarray:
        """How much each training row counts in an average of predictions."""
        return self.model.design.counts

    def _averaged_rows(self, offset: float | None) -> Rows:
        """Give the training rows, with their own offsets or else this one."""
        model, named = self.model, self.model._row_options.get("offset")
        columns = [named] if isinstance(named, str) else model.formula.offset_columns
        shifts = model._training_values("offset", 0.0)
        if offset is not None:
            if not (isinstance(offset, Real) and np.isfinite(offset)):
                raise InputError(f"offset must be one finite number; got {offset!r}.")
            columns, shifts = [], model._new_offset(model.data, offset)

        def read(rows: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
            return (model._new_offset(frame) if columns else shifts[rows])[None]

        return Rows(model.data, self._row_weights, columns, read)

    def _on_response_scale(self, rows: Rows) -> tuple[ResponseDraws | None, str | None]:
        """Give what draws means on the response's scale, and any name of that kind of mean."""
        if not (transform := transform_of(self.model.formula.response)):
            return None, None

        return lambda population: transform.inverse(population.draws()), transform.name

    def _comparisons(
        self, scale: str, prob: float, simultaneous: bool, offset: float | None
    ) -> tuple[Comparisons, str | None]:
        rows = self._averaged_rows(offset)
        response, name = self._on_response_scale(rows) if scale == "response" else (None, None)
        log_base = self._require_log_base() if scale == "ratio" else None
        options = prob, simultaneous, self._classes, response, log_base
        return Comparisons(self._term_effects, rows, *options), name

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
        self,
        x: str | Sequence[str],
        level: Any = None,
        reference: Any = None,
        by: By = None,
        *,
        ax: Any = None,
        **options: Any,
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
        word = "over" if options.get("scale") == "ratio" else "minus"
        is_pair = isinstance(x, str) and level is not None and reference is not None
        title = (
            f"{x}: {level} {word} {reference}"
            if is_pair
            else f"contrasts of {', '.join([x] if isinstance(x, str) else x)}"
        )
        return self._plot_comparison(found, title, options, ax)

    def _plot_comparison(
        self, found: pd.DataFrame, title: str | None, options: dict[str, Any], ax: Any
    ) -> Any:
        from iprior_pymc.plots.term_plots import plot_comparison

        scale = options.get("scale", "link")
        label = self._effect_scale
        if scale == "response":
            label = self._response_scale
            if found.columns.name:
                label = f"{found.columns.name} of {', '.join(self.model.formula.response.columns)}"
        label = (
            self._ratio_name if scale == "ratio" else f"difference in {label}" if title else label
        )
        band = options.get("prob", DEFAULT_PROB), options.get("simultaneous", False)
        numeric, null = (
            Columns.of(self.model.design).numeric,
            float(scale == "ratio") if title else None,
        )
        return plot_comparison(
            found, numeric, label, title or "population means", null, interval_name(*band), ax
        )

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
            ``lower`` and ``upper``; for a bar or a sample of groups it is that of their population.
            ``share`` is its part of the rows' summed variances: for a random intercept, the ICC.
        """
        require_probability("prob", prob)
        parts, terms, noise = self._components, self.model.terms, self._residual_variance()
        parameters, kinds = self.model.parameters, self.model.design.kinds
        if "bar" in kinds:
            drawn = self._parameter_draws() if self._is_point else self._fitted
            logs, own = (
                parameters.split(parameters.from_dataset(each))[0] for each in (drawn, self._fitted)
            )
        rows = [
            parts.of_bar(at, parameters.bars, logs, own, prob)
            if kind == "bar"
            else parts.term(at, prob)
            for at, kind in enumerate(kinds)
        ]
        ends = [np.nan, np.nan]
        if "sigma" in self.estimates:
            sigma = self.summary(prob).loc["sigma"]
            ends = noise * (sigma[["lower", "upper"]] / sigma["mean"]) ** 2
        count = np.sum(getattr(self.model, "frequencies", len(self.model.y)))
        rows.append(Component(max(count - parts.total[0], 0.0), noise, *ends))
        found = pd.DataFrame(rows, pd.Index([*terms, "residual"], name="term"))
        sds = np.sqrt(found[["variance", "lower", "upper"]]).rename(columns={"variance": "sd"})
        share = found["variance"] / found["variance"].sum()
        return pd.concat([found["edf"], sds, share.rename("share")], axis=1)

    def anova(self) -> pd.DataFrame:
        """Say whether each term matters, by its Bayes factor against the model without it.

        Both models leave out the interactions that contain the term, but keep the groups' own
        slopes. A flat term has no prior, so in its own row it takes the default one. The models are
        fitted by the fast method, whichever made this fit.

        Returns
        -------
        pandas.DataFrame
            A row for each term, with its natural ``log_bayes_factor``, and the ``probability``
            that it is needed if that was 0.5 beforehand.
        """
        return anova.anova(self.model)

    @abstractmethod
    def _integrated_evidence(self) -> float:
        """Give the log-density of the responses with every parameter integrated out."""

    def check(
        self,
        report: Callable[[Any], pd.DataFrame],
        replicates: int = 200,
        *,
        data: pd.DataFrame | None = None,
        null: float = 0.0,
        seed: int | None = 0,
        n_jobs: int | None = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Find by simulation how far a report can be trusted on this design, or on another.

        Each replicate draws a function from the posterior, new effects for the groups of bars, and
        new responses. It fits those by this fit's method, or by the fast one in place of a sampler.
        This cannot show that the model itself is wrong.

        Parameters
        ----------
        report : callable
            From a fit to a table of intervals, as in ``lambda fit: fit.contrast("arm")``.
        replicates : int
        data : pandas.DataFrame, optional
            Another design, with no need of a response. The truth averages over the training rows.
        null : float
            The value that an interval must exclude to count towards power: 1 for a ratio.
        seed : int, optional
        n_jobs : int, optional
            The number of joblib workers, as in `cross_validate`.
        progressbar : bool

        Returns
        -------
        pandas.DataFrame
            For each row of the report, the mean ``truth``, and the ``bias``, ``coverage`` and
            ``power`` with their Monte Carlo errors.
        """
        require_count("replicates", replicates, least=2)
        options = {"method": self.method if self._is_point else "fast"}
        running = {"total": replicates, "n_jobs": n_jobs, "progressbar": progressbar}
        rng = np.random.default_rng(seed)
        return simulation.check(
            self, report, simulation.simulator(self.model, data, rng), null, rng, options, **running
        )

    @abstractmethod
    def _one_draw(self, rng: np.random.Generator) -> Self:
        """Give a fit that is sure of one posterior draw, with new effects for the bars' groups."""

    @abstractmethod
    def _responses_at(
        self, frame: pd.DataFrame, f: np.ndarray, arrays: dict[str, Any], rng: np.random.Generator
    ) -> tuple[Any, dict[str, np.ndarray]]:
        """Draw a response column given `_one_draw`'s f, and any arrays that a model of it needs."""

    def relevance(self) -> pd.DataFrame:
        """Rank the columns of ``auto()`` by how much the fitted function depends on them.

        Returns
        -------
        pandas.DataFrame
            A row for each column, the most relevant first. ``sd`` is that of the fitted mean, on
            the link's scale, as the column alone is drawn afresh from the other rows. ``share`` is
            its square over the term's variance. It counts the column's interactions too, so the
            shares need not sum to 1. Columns that stand in for each other divide their relevance.
        """
        return relevance(self._function, self._is_point)

    def plot_relevance(self, n: int = 20, *, ax: Any = None) -> Any:
        """Draw a bar for each of the `n` most relevant columns, and return the Axes."""
        from iprior_pymc.plots.relevance import plot_relevance

        require_count("n", n)
        return plot_relevance(self.relevance()["sd"], n, ax)

    @property
    def r_squared(self) -> float:
        """The variance of f over the training rows, as a share of that and the residual's."""
        explained = self._components.total[1]
        return explained / (explained + self._residual_variance())

    @cached_property
    def _findings(self) -> tuple[dict[str, str], dict[str, pd.DataFrame]]:
        """What goes in a paper, as facts and tables, unless that would hold up a display."""
        model, design, plain = self.model, self.model.design, self._coefficient_terms
        widest = min(
            max(model.features.width(each.members) for each in design.blocks), design.cells
        )
        per_draw = 0.0 if self._is_point else model._draw_operations
        if per_draw * len(design.terms) > _SHOWN_OPERATIONS:
            return {"effects": "left out to keep this display quick: see coef and components()"}, {}
        facts, tables, level = {}, {}, interval_name(DEFAULT_PROB) + "s"
        try:
            if (count := coefficients.count(design, plain)) > _MOST_SHOWN:
                facts["coefficients"] = f"{count:,}, too many to show: see coef"
            else:
                with rebuilding():  # an empty cell shows as NaN
                    tables[f"Coefficients, with {level}"] = self._coef(DEFAULT_PROB)
            if (
                design.cells * len(design.terms) > _SHOWN_VALUES
                or design.cells * widest > _SHOWN_FEATURES
            ):
                return facts | {
                    "terms' sizes": "left out to keep this display quick: see components()"
                }, tables
            if np.isfinite(self.r_squared):
                facts["R\N{SUPERSCRIPT TWO}"] = f"{self.r_squared:.3f}"
            if others := [
                at for at, kind in enumerate(design.kinds) if kind != "bar" and at not in plain
            ]:
                tables[f"Smooth terms and groups, with {level} of each sd"] = (
                    self.components().iloc[[*others, -1], :-1]
                )
        except InputError as error:
            facts["effects"] = str(error)
        return facts, tables

    def _display(self) -> tuple[str, dict[str, str], Tables]:
        (title, facts, parameters), (more, tables) = super()._display(), self._findings
        assert isinstance(parameters, pd.DataFrame)
        if self.converged and tables:
            parameters = parameters[~parameters.index.str.match(_WORKING)]
        return title, facts | more, tables | ({"Parameters": parameters} if len(parameters) else {})
