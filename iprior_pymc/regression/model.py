"""The I-prior regression model."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc import progress, table
from iprior_pymc.basis import Pooled
from iprior_pymc.features import FeatureSet
from iprior_pymc.growth import Trial
from iprior_pymc.inference import advi, nuts
from iprior_pymc.kernel_model import MAX_GROWN_SIZE, KernelModel
from iprior_pymc.model import State, require_choice, require_options
from iprior_pymc.nystrom import NystromSet
from iprior_pymc.prior_draws import draw_parameters
from iprior_pymc.regression import em, ml, posterior
from iprior_pymc.regression.fit import RegressionFit
from iprior_pymc.regression.noise_floor import noise_floor
from iprior_pymc.regression.observations import Observations, read_correlation, read_weights
from iprior_pymc.regression.probe import probe
from iprior_pymc.regression.problem import Problem
from iprior_pymc.solvers.base import Solver
from iprior_pymc.solvers.choice import Plan, choose

if TYPE_CHECKING:
    import pymc as pm

_METHODS: dict[str, Callable[..., xr.DataTree]] = {
    "nuts": nuts.sample,
    "advi": advi.approximate,
    "ml": ml.fit,
    "em": em.fit,
}


class Regression(KernelModel):
    """Regression with an I-prior on the function.

    ``y = intercept + offset + H w + e``, with ``w ~ N(0, Psi)`` and ``e ~ N(0, inv(Psi))``. The
    formula sets the kernel matrix H, and ``Psi = psi * I`` by default.

    Parameters
    ----------
    formula : str
        Such as ``"weight ~ id * fbm(time)"``. Numbers get the linear kernel and labels get Pearson,
        unless ``fbm``, ``se``, ``poly``, ``linear`` or ``pearson`` is named.
    data : pandas.DataFrame
    interactions : {"scaled", "product"}
        ``"scaled"`` estimates ``tau``, which sizes all interactions and frees the model of y's
        unit. ``"product"`` is the model of Jamil (2018), with ``tau = 1``.
    weights : str or array_like, optional
        Precision weights: row i has error variance ``sigma**2 / weights[i]``. A row of
        weight 0 is left out.
    offset : str, float or array_like, optional
        The prior mean of the function.
    error_correlation : array_like of shape (rows, rows), optional
        The known correlation matrix of the errors.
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
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        self._read(formula, data, weights=weights, offset=offset)
        name = self.formula.response.name
        self.y = table.numbers(self.formula.response(self.data))
        self.offset = self._training_values("offset", 0.0)
        precision = (
            np.ones(len(self.y)) if weights is None else read_weights(self._row_series["weights"])
        )
        if error_correlation is not None:
            error_correlation = read_correlation(
                error_correlation, table.tidy(data).index, self._filled
            )
        self.observations = Observations(name, self.y - self.offset, precision, error_correlation)
        table.warn_of_far_values(pd.Series(self.y, self.index, name=name), self.observations.far)
        self._specify(interactions, nystrom, priors, fixed, self.observations.scale)
        self._name_observed("psi", "f")
        self._trial_estimate: ml.Estimate | None = None
        self._trial_solver: Solver | None = None
        self._unresolved = False

    def fit(self, method: str = "nuts", **options: Any) -> RegressionFit:
        """Fit the model.

        Parameters
        ----------
        method : {"nuts", "advi", "ml", "em"}
            Sampling, a Gaussian approximation, or maximum likelihood directly or by EM.
        **options
            ``seed`` and ``progressbar`` for any method. For ``nuts``: ``draws``, ``tune``,
            ``chains``, ``cores`` and ``target_accept``. For ``advi``: ``draws``, ``points``,
            ``full_rank`` and ``max_iter``. For ``em``: ``handover``, ``accelerate`` and
            ``max_iter``.

        Returns
        -------
        RegressionFit
        """
        require_choice("method", method, _METHODS)
        require_options(method, _METHODS[method], options)
        with (
            progress.allowed(options.get("progressbar", True)),
            self.solver.threads(),
        ):
            if method == "ml":
                idata = ml.fit(self.problem, self._trial_estimate, **options)
            else:
                target = self.problem if method == "em" else posterior.density(self)
                idata = _METHODS[method](target, **options)
        return self._announce(self._completed(idata, self.solver.name))

    def to_pymc(self) -> "pm.Model":
        """Build the model as a plain PyMC model, with the function integrated out.

        Returns
        -------
        pymc.Model
            Its observed variable is named after the response and has the dimension ``row``. Prior
            predictive draws take f from its prior, and posterior predictive draws from its
            posterior.
        """
        from iprior_pymc.regression.pymc_model import build

        return build(self)

    @cached_property
    def pooled(self) -> Pooled:
        """The whitened rows, reduced to the design's cells."""
        return self.observations.pooled(self.design)

    @cached_property
    def solver(self) -> Solver:
        """The solver, chosen from the design on first use."""
        features = self.features
        return self._trial_solver or choose(features, self.pooled)

    @cached_property
    def problem(self) -> Problem:
        """The model in numbers."""
        return self._problem_on(self.solver)

    def _problem_on(self, solver: Solver) -> Problem:
        return Problem(solver, self.observations, self.parameters, self.priors)

    @cached_property
    def noise_floor(self) -> float:
        """Where the default prior on sigma falls away, over the spread of the response."""
        return noise_floor(self, partial(posterior.positive_search, self))

    def responses(self, f: np.ndarray, sigmas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Turn draws of the intercept plus f, at the cells, into responses of every row."""
        responses = f[:, self.design.cell_of_row]
        for response, sigma in zip(responses, sigmas, strict=True):
            response += self.offset + sigma * self.observations.noise(rng)
        return responses

    def replicates(
        self, draws: np.ndarray, rng: np.random.Generator, prior: bool = False
    ) -> np.ndarray:
        """Draw every row's response at each row of natural values, with f given the data or not."""
        points = [*map(self.problem.point, draws)]
        f = self.solver.draw(points, draws[:, -1], self.design.inputs, rng, prior)
        return self.responses(draws[:, -2:-1] + f, draws[:, -1], rng)

    @property
    def _draw_seconds(self) -> float:
        return self.solver.draw_cost

    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        values = draw_parameters(
            self.parameters, self.problem.sizes, self.priors, draws, rng, self.noise_floor
        )
        return self.parameters.to_dataset(values[None]), self.replicates(values, rng, prior=True)

    @cached_property
    def _exact_plan(self) -> Plan:
        return Plan.of(FeatureSet(self.design), self.observations.correlation is not None)

    def _exact_size(self) -> int:
        return self._exact_plan.size

    def _exact_is_practical(self) -> bool:
        return self._exact_plan.practical

    def _can_afford(self, features: NystromSet) -> bool:
        plan = Plan.of(features, self.observations.correlation is not None)
        return plan.size <= MAX_GROWN_SIZE and (
            plan.grouping is not None or super()._can_afford(features)
        )

    def _try_features(self, features: NystromSet) -> Trial:
        self._trial_solver = solver = choose(features, self.pooled)
        problem = self._problem_on(solver)
        # Cheap rounds search every mode; costly ones follow the best, unless it missed something.
        start = self._trial_estimate.values if self._trial_estimate else None
        explore = solver.cost < 0.02 or self._unresolved
        with solver.threads():
            self._trial_estimate = ml.maximise(problem, start, explore)
        trial = probe(problem, self.pooled, self._trial_estimate)
        self._unresolved = trial.unresolved
        return trial

    def _facts(self) -> dict[str, str]:
        correlated = self.observations.correlation is not None
        return super()._facts() | ({"errors": "correlated, as given"} if correlated else {})

    def _recipe(self) -> State:
        state = super()._recipe()
        if self.observations.correlation is not None:
            state.arrays["error_correlation"] = self.observations.correlation
        return state

    def _make_fit(self, idata: xr.DataTree) -> RegressionFit:
        return RegressionFit(self, idata)
