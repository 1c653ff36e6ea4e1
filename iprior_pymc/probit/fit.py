"""A fitted probit model."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc import table
from iprior_pymc.design import Inputs
from iprior_pymc.errors import InputError
from iprior_pymc.fit import DEFAULT_PROB, summarise_draws
from iprior_pymc.kernel_fit import KernelFit
from iprior_pymc.model import require_count, require_probability
from iprior_pymc.probit import pointwise, predictive
from iprior_pymc.probit.beliefs import BELIEFS, Belief, Propagated, Sampled

if TYPE_CHECKING:
    from iprior_pymc.probit.model import Probit  # noqa: F401

DRAWS = 1000


class ProbitFit(KernelFit["Probit"]):
    """The result of `Probit.fit`."""

    @cached_property
    def _belief(self) -> Belief:
        return BELIEFS[self.method](self.model.problem, self._results)

    @property
    def elbo(self) -> pd.Series:
        """The evidence lower bound after each step of ``vem`` or ``advi``."""
        if self.method not in ("vem", "advi"):
            raise AttributeError(f"elbo follows vem or advi, and this fit is by {self.method}.")
        return self._results["trace"]["elbo"].to_series()

    @property
    def log_evidence(self) -> float:
        """EP's log probability of the observed classes, at the estimated scales."""
        if self.method != "ep":
            raise AttributeError(f"log_evidence follows ep, and this fit is by {self.method}.")
        return float(self._results.attrs["log_evidence"])

    def summary(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Tabulate the parameters.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``; after ``nuts`` also effective sample
            sizes and R-hat. After ``ep`` or ``vem`` they are the estimate, its standard error and
            an interval from the curvature of the objective, on the log scale for a scale.
        """
        require_probability("prob", prob)
        if "approximation" not in self._results:
            return summarise_draws(self._natural, prob, diagnose=self.method == "nuts")
        estimates = self.estimates
        errors = self._results["approximation"]["error"].to_series().reindex(estimates.index)
        unlogged = "intercept|hurst"
        sd = errors * estimates.abs().mask(estimates.index.str.match(unlogged), 1.0)
        return self._wald_table(sd, prob, unlogged)

    def _rows(
        self, new: pd.DataFrame | None, new_groups: str | None, offset: Any
    ) -> tuple[pd.DataFrame, Inputs, np.ndarray]:
        model = self.model
        if new is None and offset is None:
            offset = model.offset
        frame, inputs = model._read_new(model.data if new is None else new, new_groups)
        shift = model._new_offset(frame, offset)
        if len(model.classes) > 2 and shift.any():
            raise InputError(f"offset needs two classes, and there are {len(model.classes)}.")
        return frame, inputs, shift

    def predict(
        self,
        new: pd.DataFrame | None = None,
        *,
        prob: float | None = None,
        new_groups: str = "error",
        offset: Any = None,
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """Give each class's probability, averaged over the posterior.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            By default the training rows.
        prob : float, optional
            Asks for central intervals of this probability.
        new_groups : {"error", "average"}
            For a level that training did not see, ``"average"`` averages over the seen ones, and
            their spread enters the interval.
        offset : str, float or array_like, optional
            By default the model's own column, read from `new`.
        draws : int
            The most posterior draws to use. After ``ep`` or ``vem`` only intervals need any.

        Returns
        -------
        pandas.DataFrame
            One column for each class, named by its label, with the index of `new`. With `prob`,
            ``result["mean"]`` is that table, beside ``"sd"``, ``"lower"`` and ``"upper"``.
        """
        require_count("draws", draws)
        columns = pd.Index(self.model.classes)
        if prob is not None:
            require_probability("prob", prob)
            columns = pd.MultiIndex.from_product([predictive.STATISTICS, columns])
        frame, inputs, shift = self._rows(new, new_groups, offset)
        summary = predictive.predict(self._belief, inputs, shift, draws, prob)
        return pd.DataFrame(summary.reshape(len(frame), len(columns)), frame.index, columns)

    def classify(self, new: pd.DataFrame | None = None, **options: Any) -> pd.Series:
        """Give each row's most probable class.

        Parameters
        ----------
        new : pandas.DataFrame, optional
        **options
            ``new_groups``, ``offset`` and ``draws``, as in `predict`.

        Returns
        -------
        pandas.Series
        """
        predicted = self.predict(new, prob=None, **options)
        labels = predicted.columns[predicted.to_numpy().argmax(axis=1)]
        return pd.Series(labels, predicted.index, name=self.model.formula.response.name)

    def _against_truth(
        self, new: pd.DataFrame | None, trials: Any, options: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the predicted probabilities and the observed counts, each as (rows, classes)."""
        model = self.model
        probabilities = self.predict(new, prob=None, **options).to_numpy()
        if new is None and trials is None:
            return probabilities, model.counts
        frame = model._read_new(model.data if new is None else new, "average")[0]
        table.require_columns(model.formula.response.columns, frame.columns)
        if frame.empty:
            raise InputError("There are no rows to score.")
        if trials is None and "trials" in model._row_options:
            trials = model._row_options["trials"]
            if np.ndim(trials):
                raise InputError("The model's trials were an array: pass trials= for new rows.")
        totals = None if trials is None else table.row_values("trials", trials, frame)
        return probabilities, model.response.count(model.formula.response(frame), totals)

    def score(
        self, new: pd.DataFrame | None = None, *, trials: Any = None, **options: Any
    ) -> pd.Series:
        """Score the predictions against the observed classes, counting each trial once.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            Rows that include the response; by default the training rows.
        trials : str, int or array_like, optional
            By default as the model was given them.
        **options
            ``new_groups``, ``offset`` and ``draws``, as in `predict`.

        Returns
        -------
        pandas.Series
            ``error_rate``, a fraction; ``brier``, the squared error summed over the classes, or
            that of the event alone if there are two; and ``log_loss``, in nats.
        """
        probabilities, counts = self._against_truth(new, trials, options)
        shares = counts / counts.sum()
        squared = 1 - 2 * probabilities + (probabilities**2).sum(axis=1, keepdims=True)
        wrong = probabilities.argmax(axis=1)[:, None] != np.arange(counts.shape[1])
        scores = {
            "error_rate": np.vdot(shares, wrong),
            "brier": np.vdot(shares, squared) / (2 if counts.shape[1] == 2 else 1),
            "log_loss": -np.vdot(shares, np.log(np.maximum(probabilities, 1e-300))),
        }
        return pd.Series(scores, name="score")

    def confusion_matrix(
        self, new: pd.DataFrame | None = None, *, trials: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Count observed classes (rows) against predicted ones (columns); arguments as `score`."""
        probabilities, counts = self._against_truth(new, trials, options)
        matrix = counts.T @ np.eye(counts.shape[1])[probabilities.argmax(axis=1)]
        observed, predicted = (
            pd.Index(self.model.classes, name=n) for n in ("observed", "predicted")
        )
        return pd.DataFrame(matrix.astype(int), observed, predicted)

    def sample_probabilities(
        self,
        new: pd.DataFrame | None = None,
        draws: int = DRAWS,
        seed: int | None = None,
        *,
        offset: Any = None,
    ) -> xr.DataArray:
        """Draw the probabilities of all rows jointly, for odds ratios and other comparisons.

        Parameters
        ----------
        new : pandas.DataFrame, optional
        draws : int
        seed : int, optional
        offset : str, float or array_like, optional

        Returns
        -------
        xarray.DataArray
            With dimensions ``draw``, ``row`` (by position) and ``class``.
        """
        require_count("draws", draws)
        _, inputs, shift = self._rows(new, None, offset)
        latent = self._belief.functions(draws, np.random.default_rng(seed))(inputs)
        values = self._belief.link.probabilities(latent + shift[:, None, None]).swapaxes(0, 1)
        coords = {"class": self.model.classes}
        return xr.DataArray(values, coords, ("draw", "row", "class"), name="probability")

    def _at_training_rows(self, rng: np.random.Generator) -> np.ndarray:
        """Give the latent values of every draw, or of new ones if none are held."""
        belief = self._belief
        if isinstance(belief, Sampled):
            functions = belief.chosen(np.arange(len(belief.values)))
        else:
            functions = belief.functions(DRAWS, rng)
        return pointwise.latent(self.model, functions)

    def add_log_likelihood(self) -> xr.DataTree:
        """Add each row's log-likelihood, for every draw, to `idata`, and return it.

        It holds draws x rows numbers. After ``ep`` or ``vem`` the draws are 1,000 from their
        approximate posterior.
        """
        values = self._at_training_rows(np.random.default_rng(0))
        self._results["log_likelihood"] = self._by_row(pointwise.log_likelihood(self.model, values))
        return self.idata

    def sample_posterior_predictive(self, seed: int | None = None) -> xr.DataTree:
        """Add a replicate of the responses, for every draw, to `idata`, and return it.

        A class is coded by its position in the model's ``classes``. The draws are as for
        `add_log_likelihood`.
        """
        rng = np.random.default_rng(seed)
        values = self._at_training_rows(rng)
        self._results["posterior_predictive"] = self._by_row(
            pointwise.replicates(self.model, values, rng)
        )
        return self.idata

    def loo(self) -> Any:
        """Estimate out-of-sample accuracy, leaving out each row in turn, without refitting.

        Returns
        -------
        arviz_stats.utils.ELPDData
            By PSIS after ``nuts`` or ``advi``. After ``ep`` it comes from the cavities, with the
            scales at their estimates.
        """
        if isinstance(self._belief, Propagated):
            return pointwise.cavity_loo(self.model, self._belief)
        if self.method == "vem":
            raise InputError("The posterior of vem is too narrow for loo(). Fit by ep or nuts.")
        from arviz_stats import loo

        values = self._at_training_rows(np.random.default_rng(0))
        groups = {
            "posterior": self._natural,
            "log_likelihood": self._by_row(pointwise.log_likelihood(self.model, values)),
        }
        return loo(xr.DataTree.from_dict(groups), pointwise=True, reff=1.0)

    def plot(
        self,
        kind: str | None = None,
        *,
        x: str | None = None,
        y: str | None = None,
        by: str | None = None,
        classes: Any = None,
        prob: float = DEFAULT_PROB,
        ax: Any = None,
    ) -> Any:
        """Draw the fit.

        Parameters
        ----------
        kind : {"curve", "surface", "fitted", "elbo"}, optional
            Probabilities along one predictor; over two; of each training row; or the ELBO's trace.
            By default whichever of the first three suits the formula.
        x, y : str, optional
            The predictors along the axes. Other numbers are held at their medians, and other
            factors averaged over.
        by : str, optional
            The factor that gives each curve or row of panels; by default the model's, if any.
        classes : list, optional
            The classes to show; by default the event, or all if there are more than two.
        prob : float
            The probability of the curves' bands.
        ax : matplotlib.axes.Axes, optional
            For a plot of one panel.

        Returns
        -------
        matplotlib.axes.Axes, or a Figure if there are several panels
        """
        from iprior_pymc.probit.plots import plot

        return plot(self, kind, x, y, by, classes, prob, ax)

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if self.method == "ep":
            facts["log evidence"] = f"{self.log_evidence:.3f}"
        return facts | ({"ELBO": f"{self.elbo.iloc[-1]:.3f}"} if self.method == "vem" else {})
