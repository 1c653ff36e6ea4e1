"""A fitted regression."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from iprior_pymc.common.display import interval_name
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_probability
from iprior_pymc.common.threads import with_model_threads
from iprior_pymc.data import table
from iprior_pymc.design import effects
from iprior_pymc.engines.marginal import loo
from iprior_pymc.engines.marginal.function import OneDraw, OverDraws, RegressionFunction
from iprior_pymc.engines.marginal.information import standard_errors
from iprior_pymc.inference import groups
from iprior_pymc.inference.output import results
from iprior_pymc.results.base import DEFAULT_PROB
from iprior_pymc.results.regression_predictions import Predictor

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@with_model_threads
class RegressionFit(Predictor):
    """The result of `Regression.fit`."""

    _POINT_METHODS: ClassVar = dict.fromkeys(
        ("laplace", "ml", "em"), "A normal approximation at the posterior's mode"
    )
    _ROWS_ADD_UP: ClassVar = False  # each is a row's density given the others

    @property
    def log_likelihood(self) -> float:
        """The maximised marginal log-likelihood, after ``ml`` or ``em``.

        With bars or flat terms it is the restricted one, REML's.
        """
        if "max_log_likelihood" not in self._results.attrs:
            raise AttributeError("log_likelihood follows ml or em. To compare models, use loo().")
        return float(self._results.attrs["max_log_likelihood"])

    @property
    def trace(self) -> pd.Series:
        """The log-likelihood after each step of ``em``, or the ELBO after each step of ``advi``."""
        if "trace" not in self._results:
            raise AttributeError("trace follows em or advi.")
        return next(iter(self._results["trace"].data_vars.values())).to_series()

    @cached_property
    def _wald_errors(self) -> pd.Series:
        errors = standard_errors(self._problem, self._draws[0], self.interpolates)
        return errors.reindex(self.estimates.index)

    @property
    def standard_errors(self) -> pd.Series:
        """Posterior sds, or standard errors, which are NaN if fixed or not identified."""
        if self.method not in ("ml", "em"):
            return self.summary()["sd"]
        errors = self._wald_errors.rename("sd")
        of_bars = errors.index.str.match(r"(sd|cor)\[")
        return errors.mask(of_bars, self.summary()["sd"]) if of_bars.any() else errors

    @override
    def _point_summary(self, prob: float) -> pd.DataFrame:
        found = self._wald_table(self._wald_errors, prob, "intercept|lambda|hurst|rho|log_sigma")
        is_vague = ~np.isfinite(found).all(axis=1) | (
            "max_log_likelihood" not in self._results.attrs
        )
        parameters = self.model.parameters
        vague = [
            k for k in found.index[is_vague] if k in parameters.keys and k not in parameters.fixed
        ]
        return self._from_draws(found, [] if self.interpolates else vague, prob)

    @override
    def _parameter_draws(self) -> xr.Dataset:
        return self._near_mode

    @cached_property
    def _near_mode(self) -> xr.Dataset:
        return self._posterior_mode.draw(np.random.default_rng(0))

    def plot(
        self,
        x: str | None = None,
        by: str | None = None,
        *,
        kind: str = "mean",
        prob: float = DEFAULT_PROB,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the data, the fitted curve and its band.

        Parameters
        ----------
        x : str, optional
            The predictor along the axis. A model of a curve or of many columns has no natural one,
            and by default shows observed against fitted values.
        by : str, optional
            The factor that gives each curve; by default the model's, if it has one.
        kind : {"mean", "response"}
            What the band covers.
        prob : float
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        from iprior_pymc.plots.regression import Series, plot

        model, name = self.model, self.model.formula.response.name

        def at_rows(rows: np.ndarray) -> pd.DataFrame:
            given = {
                "offset": model.offset[rows],
                "weights": self._problem.observations.weights[rows],
            }
            return self.predict(model.data.iloc[rows], kind, prob, **given)

        adjusted = Series(
            name + " less offset" * bool(model.offset.any()),
            model.y - model.offset,
            partial(self.predict, kind=kind, prob=prob, new_groups="average", offset=0.0),
        )
        require_probability("prob", prob)
        interval = f"{interval_name(prob)} of the {kind}"
        training = Series(name, model.y, at_rows)
        return plot(model.design, model.data, training, adjusted, x, by, interval, ax)

    def loo(self) -> Any:
        """Estimate out-of-sample accuracy, leaving out each response in turn, without refitting.

        Returns
        -------
        arviz_stats.utils.ELPDData
            As from ``arviz.loo``, and ready for ``arviz.compare``. After ``ml`` or ``em`` the
            parameters are integrated over a normal approximation to their posterior.
        """
        self._require_noise()
        problem, labels = self._problem, self.model._row_labels
        if not self._is_point:
            return loo.elpd(problem, self._draws, labels)
        return loo.elpd_of_estimate(self._draws[0], self._posterior_mode, labels)

    def loo_predictions(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Predict each training response from all the others, in the layout of `predict`.

        The parameters keep their estimates or posterior from all the rows.
        """
        require_probability("prob", prob)
        self._require_noise()
        if self._is_point:
            residuals = loo.around_estimate(self._draws[0], self._uncertainty, prob)
        else:
            residuals = loo.over_draws(self._problem, self._representative(), prob)
        summary = self.model.y - residuals[[0, 1, 3, 2]]
        summary[1] = residuals[1]
        return effects.tabulate(summary, self.model.index)

    def sample_posterior_predictive(
        self, seed: int | None = None, *, draws: int | None = None, left_out: bool | None = None
    ) -> xr.DataTree:
        """Add replicates of the training responses to `idata`, for ArviZ's predictive checks.

        Parameters
        ----------
        seed : int, optional
        draws : int, optional
            The most posterior draws to use, as in `add_log_likelihood`.
        left_out : bool, optional
            Whether each row is drawn given the other rows only. The log-likelihood has f
            integrated out, so ArviZ cannot itself take a row's pull on f out of its LOO-PIT. By
            default rows are left out if that pull is strong enough to show.

        Returns
        -------
        xarray.DataTree
            `idata`, with the group ``posterior_predictive``. Its attribute ``left_out`` says which.
        """
        require_choice("left_out", left_out, (None, True, False))
        problem, rng = self._problem, np.random.default_rng(seed)
        if left_out is None:
            few = self._representative(5)
            left_out = not self.interpolates and loo.own_rows_matter(problem, few)

        def replicates(at: xr.Dataset) -> np.ndarray:
            return self.model.y + loo.replicates(problem, problem.parameters.from_dataset(at), rng)

        if left_out:
            self._require_noise()
            self._add("posterior_predictive", replicates, draws)
        else:
            super().sample_posterior_predictive(seed, draws=draws)
        self.idata["posterior_predictive"].attrs["left_out"] = int(left_out)
        return self.idata

    @override
    def _integrated_evidence(self) -> float:
        return self._posterior_mode.log_evidence()

    @override
    def _one_draw(self, rng: np.random.Generator) -> Self:
        parameters = self.model.parameters
        values = rng.choice(
            parameters.from_dataset(self._near_mode) if self._is_point else self._draws
        )
        tree = results(
            {"posterior": parameters.to_dataset(np.tile(values, (1, 2, 1)))}, "advi", True
        )
        fit = type(self)(self.model, tree)
        fit._function = OneDraw(self._problem, values, rng)
        return fit

    @override
    def _responses_at(
        self, frame: pd.DataFrame, f: np.ndarray, arrays: dict[str, Any], rng: np.random.Generator
    ) -> tuple[Any, dict[str, np.ndarray]]:
        model, values = self.model, self._draws[0]
        given = arrays.get("weights", model._row_options.get("weights", 1.0))
        weights = table.numbers(table.row_values("weights", given, frame))
        correlation, extra = self._problem.observations.correlation, values[model.parameters.extra]
        if spread := self._problem.noise.spread:
            weights = weights * np.exp(
                -2 * spread.at(frame) @ self._problem.noise.coefficients(extra)
            )
        if series := self._problem.noise.series:
            correlation = type(series)(series.given, frame).correlation(extra[0])
        normals = rng.standard_normal(len(frame))
        errors = correlation.colour(normals) if correlation else normals
        return f[:, 0] + values[-1] * errors / np.sqrt(weights), {}

    def _require_noise(self) -> None:
        if self.interpolates:
            raise InputError(
                "This fit interpolates, so the mean of all the rows gives away any row left out. "
                "Fit by nuts, or use cross_validate."
            )

    @override
    def _approximate_posterior(self, rng: np.random.Generator) -> xr.Dataset:
        return self._near_mode

    @override
    def _log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        self._require_noise()
        return loo.pointwise(self._problem, self.model.parameters.from_dataset(draws))

    @override
    def _joint_log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        problem = self._problem
        with problem.solver.threads():
            return np.array([*map(problem.log_likelihood, problem.parameters.from_dataset(draws))])

    @override
    def _by_draw(self) -> tuple[RegressionFunction, np.ndarray]:
        if self._is_point:
            order = np.random.default_rng(0).permutation(np.prod(groups.APPROXIMATE_SHAPE))
            return self._function, order
        # Where every draw is too slow to solve, each takes the nearest of those that are solved.
        draws, model = self._draws, self.model
        typical = self._representative(
            groups.count_draws(None, len(draws), 1, 10 * model._draw_operations)
        )
        logs, near = (model.parameters.split(each)[0] for each in (draws, typical))
        sds = logs.std(axis=0) + 1e-100
        nearest = KDTree((near - logs[0]) / sds).query((logs - logs[0]) / sds)[1]
        function = OverDraws(self._problem, draws, typical)
        return function, function.positions(nearest)

    @override
    def _replicates(self, draws: xr.Dataset, rng: np.random.Generator) -> np.ndarray:
        return self.model.offset + self._problem.replicates(
            self.model.parameters.from_dataset(draws), rng
        )

    @override
    def _residual_variance(self) -> float:
        known = self._problem.observations.weights
        return float(
            self.estimates["sigma"] ** 2 / known.mean() * np.mean(known / self._errors.weights)
        )

    @override
    def _weighted(self, values: np.ndarray, rows: np.ndarray, latent: np.ndarray) -> np.ndarray:
        observations, sigma = self._errors, self.estimates["sigma"]
        if observations.correlation is None:
            return np.sqrt(observations.weights[rows, None, None]) / sigma * values
        if len(rows) < observations.rows:  # a sample of correlated rows lacks their neighbours
            return np.nan * values
        return observations.whiten(values[np.argsort(rows), :, 0] / sigma)[rows, :, None]

    @override
    def _even_residuals(self) -> pd.Series:
        residuals, observations = self.residuals(), self._errors
        if observations.correlation is None and np.ptp(observations.weights) == 0:
            return residuals
        whitened = observations.whiten(residuals.to_numpy()[:, None])[:, 0]
        kind = "weighted" if observations.correlation is None else "decorrelated"
        return pd.Series(whitened, residuals.index, name=f"{kind} residual")

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if self._problem.noise.spread:
            facts["errors"] += ': see predict(kind="sigma")'
        if "max_log_likelihood" in self._results.attrs:
            name = "restricted " * self._problem.solver.is_restricted + "log-likelihood"
            facts[name] = f"{self.log_likelihood:.3f}"
        return facts
