"""What the fits of a probit model and a GLM share: the posterior of a latent function."""

from functools import cached_property
from typing import Any, Self, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import advise
from iprior_pymc.design.terms import take
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent import approximation, loo, training
from iprior_pymc.engines.latent.augmented import NewWeights
from iprior_pymc.engines.latent.draws import few_weights, from_mixture, with_weights
from iprior_pymc.engines.latent.function import (
    LatentFunction,
    Mixture,
    Normal,
    Sampled,
    Variational,
    Widened,
)
from iprior_pymc.engines.latent.sites import Curvature, Sites
from iprior_pymc.engines.latent.uncertainty import FEWEST_RUNS, TOLERANCE, Uncertainty
from iprior_pymc.inference.groups import require_room
from iprior_pymc.inference.output import results
from iprior_pymc.results import checks
from iprior_pymc.results.averages import ResponseDraws, Rows, response_draws
from iprior_pymc.results.base import DEFAULT_PROB
from iprior_pymc.results.kernel import KernelFit
from iprior_pymc.specs.latent import LatentModel

_NUDGE = 1e-4


class LatentFit(KernelFit[LatentModel]):
    """The fit of a `LatentModel`."""

    @cached_property
    @override
    def _function(self) -> LatentFunction:
        if not self._is_point:
            return Sampled(self.model.problem, self._fitted, self._get_new_weights)
        problem = self.model.problem
        if self.method == "vem" or not (
            problem.for_estimate.is_classical and problem.link.is_orthogonal
        ):
            return self._mixture
        (gaussian,), moves = self._estimate.gaussians, np.empty((problem.space.size + 1, 0))
        if self.model.design.bars:
            with self.model._threads():
                moves = Uncertainty(problem.for_estimate, self._values[0], self._sites).flat_moves()
        return Normal(problem, self._values, [Widened(gaussian, moves)], np.ones(1), None)

    @cached_property
    def _mixture(self) -> Mixture:
        problem = self.model.problem
        with self.model._threads():
            runs, shares = self._uncertainty.weighted(approximation.affordable_runs(problem))
        values = self._uncertainty.hyperprior.values(np.array([run.free for run in runs]))
        gaussians = [run.state.gaussian for run in runs]
        return Mixture(problem, values, gaussians, shares, self._get_new_weights)

    @property
    def _predictor(self) -> LatentFunction:
        """The posterior behind the probabilities of classes.

        It holds the scales at their estimates after ``vem``, as the thesis does, and after ``ep``
        if running that at other scales would make a prediction take many seconds.
        """
        is_slow = (
            self.method == "ep" and approximation.affordable_runs(self.model.problem) < FEWEST_RUNS
        )
        return self._estimate if is_slow or self.method == "vem" else self._function

    @cached_property
    def _values(self) -> np.ndarray:
        """The parameters' estimates, or their draws."""
        return self.model.parameters.from_dataset(self._fitted)

    @property
    def _sites(self) -> Sites | Curvature:
        saved, kind = self._results["approximation"], Sites if self.method == "ep" else Curvature
        return kind(saved["precisions"].to_numpy(), saved["shifts"].to_numpy())

    @cached_property
    def _estimate(self) -> Mixture:
        """The posterior of f if the parameters were known to be their point estimates."""
        problem = self.model.problem
        if self.method == "vem":
            return Variational(problem, self._fitted, self._get_new_weights)
        operator = problem.space.at(*problem.parameters.split(self._values[0]))
        gaussian = approximation.rebuild(problem, operator, self._sites)
        return Mixture(problem, self._values, [gaussian], np.ones(1), self._get_new_weights)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        is_mode = self.method != "vem" and not self.model.problem.for_estimate.is_classical
        sites = self._sites if is_mode else None
        with self.model._threads():
            return Uncertainty(self.model.problem, self._values[0], sites)

    def _get_new_weights(self) -> NewWeights:
        return self._new_weights

    @cached_property
    def _new_weights(self) -> NewWeights:
        problem = self.model.problem
        logs, signs = problem.parameters.split(self._values)
        operator = problem.space.at(
            np.median(logs, axis=0), np.quantile(signs, 0.5, axis=0, method="higher")
        )
        if self.method in ("ep", "laplace"):
            return NewWeights(operator, self._estimate.gaussians[0])
        with self.model._threads():
            sites = approximation.first_sites(problem)
            state = approximation.approximate(problem, operator, sites, TOLERANCE)
        return NewWeights(operator, state.gaussian)

    def _checked(self) -> Self:
        """Warn if the fitted rows show that the family is wrong, and keep that in the notes."""
        model = self.model
        if self.method != "vem" and checks.applies(model.problem):
            function = self._estimate if self._is_point else self._function
            for doubt in checks.doubts(function):
                self._results.attrs["notes"] = "\n".join([*self.notes, doubt])
                advise(f"Column {model.formula.response.name!r}: {doubt}")
        return self

    @cached_property
    def _extra(self) -> np.ndarray:
        """The estimate or posterior median of each of the family's parameters."""
        return np.median(self._values[:, self.model.parameters.extra], axis=0)

    @override
    def _weighted(self, values: np.ndarray, rows: np.ndarray, latent: np.ndarray) -> np.ndarray:
        model, family = self.model, self._function.link
        (y, known), times = family.columns(model.problem.responses[rows]), model.frequencies[rows]
        if family.functions == 1:
            return (
                np.sqrt(times * family.information(y, known, latent[:, 0], self._extra))[
                    :, None, None
                ]
                * values
            )
        # The information of one class is J'J, with J the Jacobian of twice the root probabilities.
        moved = latent[:, None] + _NUDGE * np.eye(latent.shape[1])
        up, here = (np.sqrt(family.probabilities(x @ family.contrasts)) for x in (moved, latent))
        return values @ (2 * np.sqrt(times)[:, None, None] * (up - here[:, None]) / _NUDGE)

    @property
    @override
    def _row_weights(self) -> np.ndarray:
        # The design counts a row by its exposure, which the offset has allowed for already.
        return self.model.trials * self.model.frequencies

    @override
    def _averaged_rows(self, offset: float | None) -> Rows:
        rows, model = super()._averaged_rows(offset), self.model

        def read(at: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
            return np.vstack([rows.read(at, frame), model._known(frame, np.ones(len(at)))])

        return rows._replace(columns=[*rows.columns, *model._known_columns], read=read)

    @override
    def _on_response_scale(self, rows: Rows) -> tuple[ResponseDraws | None, str | None]:
        if self.model.family.link == "identity":
            return super()._on_response_scale(rows)
        first = int(getattr(self.model.family, "binary", 0))  # of two classes, only the event
        return lambda of: response_draws(self._function, rows, of.setting)[..., first:], None

    @property
    @override
    def _fitted(self) -> xr.Dataset:
        if self._is_point:
            return super()._fitted
        return with_weights(super()._fitted, self._results["weights"].dataset["w"])

    @property
    def _errors(self) -> pd.Series:
        """The standard errors of a point estimate: of its log, for a positive parameter."""
        errors, model = self._results["approximation"]["error"].to_series().copy(), self.model
        # The stored errors of the intercepts hold the other parameters at their estimates.
        if model.design.bars or not model.problem.link.is_orthogonal:
            inputs, level = take(model.design.inputs, slice(0, 1)), Part(False, True, False)
            sds = self._function.summary(inputs, level, DEFAULT_PROB)[1, 0]
            errors.iloc[: len(sds)] = np.where(errors.iloc[: len(sds)].isna(), np.nan, sds)
        return errors

    @property
    def elbo(self) -> pd.Series:
        """The evidence lower bound after each step of ``vem`` or ``advi``."""
        if self.method not in ("vem", "advi"):
            raise AttributeError(f"elbo follows vem or advi, and this fit is by {self.method}.")
        return self._results["trace"]["elbo"].to_series()

    @property
    def log_evidence(self) -> float:
        """The log-density of the responses at the estimated scales, by ``ep`` or ``laplace``."""
        if "log_evidence" not in self._results.attrs:
            raise AttributeError(
                f"log_evidence follows ep or laplace, and this fit is by {self.method}."
            )
        return float(self._results.attrs["log_evidence"])

    @override
    def _point_summary(self, prob: float) -> pd.DataFrame:
        estimates = self.estimates
        errors = self._errors.reindex(estimates.index)
        unlogged = "intercept|hurst|cutpoint|zeros"
        sd = errors * estimates.abs().mask(estimates.index.str.match(unlogged), 1.0)
        return self._from_draws(self._wald_table(sd, prob, unlogged), [], prob)

    @override
    def _parameter_draws(self) -> xr.Dataset:
        normal, normals = self._uncertainty.normal, np.random.default_rng(0).standard_normal
        free = self._uncertainty.mode.free + normals((1, 4000, len(normal.root))) @ normal.root
        return self.model.parameters.to_dataset(self._uncertainty.hyperprior.values(free))

    def idata_with_weights(self) -> xr.DataTree:
        """Give a copy of `idata` whose posterior holds every weight, for PyMC's own functions.

        Past the 40 scalars that ArviZ will plot, the posterior of `idata` itself shows only a few
        weights.
        """
        tree = self.idata.copy()
        tree["posterior"] = with_weights(tree["posterior"].to_dataset(), self._all_draws["w"])
        return tree

    def loo(self) -> Any:
        """Estimate out-of-sample accuracy, leaving out each row in turn, without refitting.

        The latent function is integrated out, so rows of many trials are scored as well as any.

        Returns
        -------
        arviz_stats.utils.ELPDData
            As from ``arviz.loo``, and ready for ``arviz.compare``. After a point estimate the
            scales are integrated over a normal approximation to their posterior. With
            ``weights=``, each of a row's occurrences is left out in turn, and has its own score.
        """
        labels, total = self.model._row_labels, int(self.model.frequencies.sum())
        if total > len(labels):
            require_room(1, total, "a smaller table")
            labels = np.arange(total)
        if self._is_point:
            return loo.elpd_of_estimate(self._estimate, self._uncertainty, labels)
        return loo.OverScales(self._sampled).elpd(labels)

    @cached_property
    def _all_draws(self) -> xr.Dataset:
        """The draws behind ``idata``, with every weight. A seed stands for them in a saved fit."""
        if not self._is_point:
            return self._fitted
        return from_mixture(self._mixture, self._uncertainty.hyperprior, np.random.default_rng(0))

    @cached_property
    def _sampled(self) -> Sampled:
        return Sampled(self.model.problem, self._all_draws)

    @override
    def _approximate_posterior(self, rng: np.random.Generator) -> xr.Dataset:
        return few_weights(self.model.problem, self._all_draws)

    @override
    def _by_draw(self) -> tuple[LatentFunction, np.ndarray]:
        count = len(self._sampled.values)
        return self._sampled.with_draws(count), np.arange(count)

    @override
    def _integrated_evidence(self) -> float:
        with self.model._threads():
            return Uncertainty(self.model.problem, self._values[0], self._sites).log_evidence()

    @override
    def _one_draw(self, rng: np.random.Generator) -> Self:
        problem, drawn = self.model.problem, self._sampled
        at = rng.integers(len(drawn.values))
        weights = drawn.weights[at].copy()
        problem.space.redraw_bars(weights, 1.0, rng)
        twice = (
            np.array([[each, each]]) for each in (drawn.values[at], drawn.intercepts[at], weights)
        )
        posterior = problem.to_dataset(*twice)
        tree = results({"posterior": posterior, "weights": posterior[["w"]]}, "advi", True)
        fit = type(self)(self.model, tree)
        fit._function = Sampled(problem, posterior)
        return fit

    @override
    def _responses_at(
        self, frame: pd.DataFrame, f: np.ndarray, arrays: dict[str, Any], rng: np.random.Generator
    ) -> tuple[Any, dict[str, np.ndarray]]:
        model, link = self.model, self.model.problem.link
        trials = model._new_trials(frame, arrays.get("trials"))
        extra = self._values[0, model.parameters.extra, None]
        values = link.replicates(model._known(frame, trials), f @ link.contrasts, extra, rng)
        if model._has_trials or not hasattr(model, "response"):
            return values, {"trials": trials} if model.formula.trials else {}
        column = model.formula.response(model.data)
        labels = pd.Series(model.response.labels).iloc[values.astype(int)]  # type: ignore[attr-defined]
        return labels.astype(column.dtype).array, {}

    def _positions(self, draws: xr.Dataset) -> np.ndarray:
        """Number some of the posterior's draws, with its chains joined."""
        length = self._all_draws.sizes["draw"]
        return np.add.outer(draws["chain"].to_numpy() * length, draws["draw"].to_numpy()).ravel()

    @override
    def _log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        return training.log_likelihood(self.model.problem, self._sampled, self._positions(draws))

    @override
    def _replicates(self, draws: xr.Dataset, rng: np.random.Generator) -> np.ndarray:
        return training.replicates(self.model.problem, self._sampled, self._positions(draws), rng)

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if "log_evidence" in self._results.attrs:
            facts["log evidence"] = f"{self.log_evidence:.3f}"
        return facts | ({"ELBO": f"{self.elbo.iloc[-1]:.3f}"} if self.method == "vem" else {})
