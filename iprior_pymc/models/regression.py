"""The I-prior regression model."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common import progress
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_options
from iprior_pymc.data import table
from iprior_pymc.data.missing import Gaps, gaps_in
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.formulas.parsing import Formula, parse
from iprior_pymc.design.growth import RESIDUALS, Trial, sample
from iprior_pymc.design.terms import take
from iprior_pymc.engines.marginal import em, ml, posterior, uncertainty
from iprior_pymc.engines.marginal.likelihood import SIGMA
from iprior_pymc.engines.marginal.ml import Estimate
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.inference import advi, nuts
from iprior_pymc.models.backends import own_name, uses_pymc
from iprior_pymc.noise.ar1 import AR1, Series
from iprior_pymc.noise.correlation import Given
from iprior_pymc.noise.estimated import Noise
from iprior_pymc.noise.log_sigma import LogSigma
from iprior_pymc.noise.observations import Observations, read_correlation, read_training_weights
from iprior_pymc.parameters.prior_draws import draw_parameters
from iprior_pymc.parameters.priors import log_priors
from iprior_pymc.results.regression import RegressionFit
from iprior_pymc.solvers.base import Solver
from iprior_pymc.solvers.choice import PRACTICAL_EIGH, Choice, choose
from iprior_pymc.solvers.columns import MAX_VALUES
from iprior_pymc.specs.base import State
from iprior_pymc.specs.kernel import MAX_GROWN_SIZE, KernelModel

if TYPE_CHECKING:
    import pymc as pm


_OTHER_MODE = 0.1  # a gain in log-likelihood that polishing alone would not give
_METHODS: dict[str, Callable[..., xr.DataTree]] = {
    "nuts": nuts.sample,
    "advi": advi.approximate,
    "laplace": uncertainty.fit,
    "ml": ml.fit,
    "em": em.fit,
}


class Regression(KernelModel):
    """Regression with an I-prior on the function.

    ``y = intercept + offset + X beta + Z b + H w + e``, with ``w ~ N(0, psi I)`` and errors of
    precision psi. The formula sets the flat columns X, the random effects and the kernel matrix H.

    Parameters
    ----------
    formula : str
        Such as ``"weight ~ id * fbm(time)"``. Numbers get the linear kernel and labels get Pearson,
        unless ``fbm``, ``se``, ``poly``, ``linear`` or ``pearson`` is named. Bars, as in
        ``(x | g)``, are lme4's, and terms in ``flat(...)`` are not shrunk.
    data : pandas.DataFrame
    interactions : {"scaled", "product"}
        ``"scaled"`` estimates ``tau``, which sizes all interactions and frees the model of y's
        unit. ``"product"`` is the model of Jamil (2018), with ``tau = 1``.
    weights : str or array_like, optional
        Precision weights: row i has error variance ``sigma**2 / weights[i]``. A row of
        weight 0 is left out.
    offset : str, float or array_like, optional
        The prior mean of the function.
    error_correlation : AR1 or array_like of shape (rows, rows), optional
        A correlation in time to estimate, or the known correlation matrix of the errors.
    log_sigma : str, optional
        Terms with which the log of the errors' sd varies, such as ``"fbm(age) + sex"``. ``sigma``
        is then the geometric mean of the rows' sds.
    weighted_prior : bool
        Whether the covariance of w is the errors' precision, as in the thesis.
    nystrom : int or bool, optional
        A number of landmarks; True to find that number automatically; False to insist on an exact
        solver. By default a model is exact unless it is too large for that.
    priors : mapping of str to PyMC distribution, optional
        Such as ``{"sigma": pm.HalfNormal.dist(2)}``, with the keys of ``fit.estimates``.
    fixed : mapping of str to float, optional
        Parameters to hold at given values, with the same keys.

    Examples
    --------
    >>> import iprior_pymc as ip
    >>> fit = ip.Regression("weight ~ fbm(time)", ip.datasets.load("cattle")).fit("ml")
    >>> round(fit.log_likelihood, 2)
    -2789.23
    """

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        interactions: str = "scaled",
        weights: Any = None,
        offset: Any = None,
        error_correlation: Any = None,
        log_sigma: str | None = None,
        weighted_prior: bool = False,
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        serial = error_correlation if isinstance(error_correlation, AR1) else None
        spread = None if log_sigma is None else _sd_formula(formula, log_sigma, data)
        also = [*(serial.columns if serial else ()), *(spread.predictors if spread else ())]
        self._read(formula, data, also, weights=weights, offset=offset)
        name = self.formula.response.name
        self.y = table.numbers(self.formula.response(self.data))
        self.offset = self._training_values("offset", 0.0)
        precision = np.ones(len(self.y))
        if weights is not None:
            precision = read_training_weights(self._row_series["weights"])
        given = None
        if error_correlation is not None and not serial:
            given = read_correlation(error_correlation, table.tidy(data).index, self._filled)
        self.observations = Observations(name, self.y - self.offset, precision, given)
        self._log_sigma = log_sigma
        self.noise = Noise(
            Series(serial, self.data) if serial else None,
            LogSigma(spread, self.data) if spread else None,
        )
        table.warn_of_far_values(pd.Series(self.y, self.index, name=name), self.observations.far)
        scale, noise = self.observations.scale, self.noise
        require_choice("weighted_prior", weighted_prior, (True, False))
        self.weighted_prior = weighted_prior or "constant_prior" not in self.revisions
        sizes = precision if self.weighted_prior and weights is not None else None
        options = interactions, nystrom, priors, fixed, noise.groups, noise.keys
        self._specify(*options, response=scale, weights=sizes)
        self._name_observed("psi", "f")
        self._trial: tuple[Problem, Estimate] | None = None

    @property
    def solver(self) -> Solver:
        """The solver, chosen from the design on first use."""
        return self.problem.solver

    def _working_responses(self) -> np.ndarray:
        return (self.y - self.offset)[:, None]

    def _solver_on(self, features: FeatureSet) -> Solver:
        return choose(features, self.observations, self.noise, self.weighted_prior)

    @cached_property
    def problem(self) -> Problem:
        """The model in numbers."""
        features = self.features
        return self._trial[0] if self._trial else self._problem_on(features)

    def _problem_on(self, features: FeatureSet) -> Problem:
        given = self.observations, self.noise, self.parameters, self.priors, self.weighted_prior
        return Problem(self._solver_on(features), features, *given, "noise_floor" in self.revisions)

    @cached_property
    def noise_floor(self) -> float:
        """Where the default prior on sigma falls away, over the spread of the response."""
        return posterior.noise_floor(self.problem)

    @property
    def _draw_operations(self) -> float:
        return self.solver.draw_operations

    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        self._require_proper_prior()
        values = draw_parameters(
            self.parameters, self.problem.sizes, self.priors, draws, rng, self.noise_floor
        )
        responses = self.offset + self.problem.replicates(values, rng, prior=True)
        return self.parameters.to_dataset(values[None]), responses

    def _log_priors(self, draws: xr.Dataset) -> dict[str, np.ndarray]:
        values, sizes = self.parameters.from_dataset(draws), self.problem.sizes
        return log_priors(self.parameters, sizes, self.priors, values, self.noise_floor)

    def _plan(self, features: FeatureSet) -> Choice:
        return Choice.of(features, self.observations, self.noise, self.weighted_prior)

    @cached_property
    def _exact_plan(self) -> Choice:
        return self._plan(FeatureSet(self.design))

    @cached_property
    def _is_small(self) -> bool:
        return self._plan(self.features).is_small

    def _exact_size(self) -> int:
        return self._exact_plan.size

    def _exact_is_practical(self) -> bool:
        return self._exact_plan.practical

    def _exact_is_quick(self) -> bool:
        return self._exact_plan.quick

    def _can_afford(self, features: FeatureSet) -> bool:
        choice = self._plan(features)
        return choice.size <= MAX_GROWN_SIZE and not (
            choice.plan and choice.plan.values(self.design.cells) > MAX_VALUES
        )

    def _most_ranks(self) -> float:
        is_diagonalised_once = len(self.design.blocks) == 1 and not self.design.shaped
        return 0.3 * self.design.cells if is_diagonalised_once else super()._most_ranks()

    def _try_features(self, features: FeatureSet, explore: bool) -> Trial:
        if self.nystrom is None and (size := self._plan(features).size) > PRACTICAL_EIGH:
            raise InputError(
                f"The factors of {self.formula.text} leave {size:,} x {size:,} matrices, which no "
                f"approximation can shrink; the default's limit is {PRACTICAL_EIGH:,}. Use fewer "
                "levels, or pass nystrom=False to fit it however long that takes."
            )
        last, self._trial = self._trial and self._trial[1], None  # frees the last solver
        problem = self._problem_on(features)
        with problem.solver.threads():
            if not last or last.failure:
                estimate = ml.maximise(problem, last.values if last else None)
            elif explore:  # what the features had before has been searched widely
                estimate = ml.maximise(problem, last.values, scatter=False)
            else:
                estimate = ml.follow(problem, last)
            return self._trial_at(problem, estimate)

    def _keep(self, problem: Problem, estimate: ml.Estimate) -> None:
        self._trial = replace(problem, peak=None if estimate.failure else estimate.values), estimate

    def _trial_at(self, problem: Problem, estimate: ml.Estimate) -> Trial:
        def higher() -> Trial | None:
            with solver.threads():
                self._keep(problem, found := ml.finished(problem, estimate))
                is_higher = found.log_likelihood > estimate.log_likelihood + _OTHER_MODE
                return self._trial_at(problem, found) if is_higher else None

        self._keep(problem, estimate)
        solver, cells = problem.solver, sample(self.design.cells, RESIDUALS)
        compared = take(self.design.inputs, few := cells[sample(len(cells))])
        point, total = problem.point(estimate.values), self.observations.weights.sum()
        means, residuals = problem.fitted_at(estimate.values, cells)
        # Without noise, fits are compared no more finely than one that interpolates would be.
        least = (
            ml.INTERPOLATING_NOISE * self.observations.scale.whitened_sd * bool(estimate.failure)
        )
        sigma = max(estimate.values[SIGMA], least)
        return Trial(
            np.abs(point.coefficients)
            * np.sqrt(total * len(self.y) * solver.prior_weight(self.observations.weights)),
            point.shape[: len(self.design.shaped)],
            means[few],
            lambda: sigma * np.sqrt(solver.predict([point], compared)[1][0] + 1 / total),
            lambda other: problem.solver_on(other, sigma).means([point], compared)[0],
            cells,
            residuals[cells, None],
            higher,
        )

    def _facts(self) -> dict[str, str]:
        errors = ["correlated, as given"] * (self.observations.correlation is not None)
        if series := self.noise.series:
            within = f" within {series.given.by}" if series.given.by else ""
            errors.append(f"AR(1){within}, with rho at {series.describe_gap()}")
        if self._log_sigma is not None:
            errors.append(f"log sd follows {self._log_sigma}")
        is_alike = not errors and "weights" not in self._row_options
        errors += ["the prior is weighted by their precision"] * (
            self.weighted_prior and not is_alike
        )
        return super()._facts() | ({"errors": "; ".join(errors)} if errors else {})

    def _gaps(self, new: Any, response: bool, options: list[str]) -> tuple[pd.DataFrame, Gaps]:
        frame, gaps = super()._gaps(new, response, options)
        if "weights" in options:  # a new response is asked for, whose error needs these columns
            used = self.noise.spread.design.formula.predictors if self.noise.spread else []
            gaps |= gaps_in(
                frame, [*used, *(self.noise.series.given.columns if self.noise.series else ())]
            )
        return frame, gaps

    def _recipe(self) -> State:
        state = super()._recipe()
        if isinstance(given := self.observations.correlation, Given):
            state.arrays["error_correlation"] = given.matrix
        if self.noise.series:
            state.options["error_correlation"] = asdict(self.noise.series.given)
        if self._log_sigma is not None:
            state.options["log_sigma"] = self._log_sigma
        state.options["weighted_prior"] = self.weighted_prior
        return state

    @classmethod
    def _from_recipe(cls, recipe: State) -> Self:
        if serial := recipe.options.get("error_correlation"):
            recipe = replace(recipe, options=recipe.options | {"error_correlation": AR1(**serial)})
        return super()._from_recipe(recipe)

    def fit(
        self, method: str = "nuts", *, backend: str = "native", **options: Any
    ) -> RegressionFit:
        """Fit the model.

        Parameters
        ----------
        method : {"nuts", "advi", "laplace", "ml", "em", "fast"}
            Sampling, two Gaussian approximations, or maximum likelihood directly or by EM. With
            bars or flat terms, that is REML. ``fast`` is ``laplace``.
        backend : {"native", "pymc"}
            With "pymc", ``nuts`` and ``advi`` run ``pm.sample`` and ``pm.fit`` on `to_pymc`, and
            the options are theirs.
        **options
            ``seed`` and ``progressbar`` for any method. For ``nuts``: ``draws``, ``tune``,
            ``chains``, ``cores`` and ``target_accept``. For ``advi``: ``draws``, ``points``,
            ``full_rank`` and ``max_iter``. For ``em``: ``handover``, ``accelerate`` and
            ``max_iter``.

        Returns
        -------
        RegressionFit
        """
        method = own_name(self, method, backend, options)
        require_choice("method", method, _METHODS)
        if method == "em" and self.noise.keys:
            raise InputError("em cannot estimate AR1 or log_sigma. Use another method.")
        if uses_pymc(backend, method):
            from iprior_pymc.graphs.backend import fit

            idata = fit(self.to_pymc(), method, options)
            return self._announce(self._completed(idata, self.solver.name))
        require_options(method, _METHODS[method], options)
        with (
            progress.allowed(options.get("progressbar", True)),
            self.solver.threads(),
        ):
            approximation = ""
            if method == "ml":
                found = self._trial[1] if self._trial else None
                idata = ml.fit(self.problem, found, **options)
            elif method in ("em", "laplace"):
                idata = _METHODS[method](self.problem, **options)
            else:
                if method == "nuts":
                    options["first"] = posterior.first_run(self.problem)
                idata = _METHODS[method](posterior.density(self.problem, self._graph_on), **options)
                approximation = posterior.approximation(self.problem, idata)
        return self._announce(self._completed(idata, self.solver.name, approximation))

    def to_pymc(self, *, dense: bool = False) -> "pm.Model":
        """Build the model as a plain PyMC model, with the function integrated out.

        Parameters
        ----------
        dense : bool
            Whether to build the covariance of all the rows from the kernels, as the model is
            defined. That suits a few hundred rows, and never calls back into Python. By default
            the same density is computed in a faster way, which for some models does call back.

        Returns
        -------
        pymc.Model
            Its observed variable is named after the response and has the dimension ``row``. Prior
            predictive draws take f from its prior, and posterior predictive draws from its
            posterior.
        """
        from iprior_pymc.graphs import regression

        floor = self.noise_floor
        density = regression.by_definition if dense else regression.fastest(self.problem, floor)
        return regression.build(self, floor, density)

    def _graph_on(self, solver: Solver) -> "pm.Model":
        from iprior_pymc.graphs import regression

        twin = copy(self)
        twin.problem = replace(self.problem, solver=solver)
        return regression.build(twin, self.noise_floor, regression.by_solver)

    def _make_fit(self, idata: xr.DataTree) -> RegressionFit:
        return RegressionFit(self, idata)


def _sd_formula(formula: str, terms: str, data: pd.DataFrame) -> Formula:
    """Parse `log_sigma`, which is only a right-hand side."""
    if not isinstance(terms, str) or terms.rpartition("~")[0].strip():
        raise InputError(f"log_sigma must be terms, as in 'fbm(x) + g'; got {terms!r}.")
    frame = table.tidy(data)
    response = parse(formula, frame).text.partition("~")[0]
    return parse(f"{response} ~ {terms.rpartition('~')[2]}", frame)
