"""The ridge model, and the choice among its methods."""

import time
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice
from iprior_pymc.data import table
from iprior_pymc.design import predictors
from iprior_pymc.engines.linear.posterior import flat
from iprior_pymc.engines.linear.scores import log_density
from iprior_pymc.engines.ridge import layout, point, scales
from iprior_pymc.engines.ridge.posterior import EVERYTHING
from iprior_pymc.engines.ridge.problem import Problem
from iprior_pymc.models.backends import own_name, uses_pymc
from iprior_pymc.results.ridge import WIDENED, RidgeFit
from iprior_pymc.results.ridge_comparison import Comparison
from iprior_pymc.specs.linear import LinearModel

if TYPE_CHECKING:
    import pymc as pm

METHODS = ("cavi", "exact", "advi", "nuts")


class Ridge(LinearModel):
    """Bayesian ridge regression.

    The model is ``y = intercept + Z b + e``, with ``e ~ N(0, sigma^2)``,
    ``b_k ~ N(0, sigma_b^2 sigma^2)`` and a flat prior on the intercept.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ ."`` or ``"y ~ a * b + log(c)"``. A factor has a column for each level.
    data : pandas.DataFrame
    sigma_b : float, optional
        The prior sd of a coefficient of Z, as a multiple of `sigma`. The usual ridge penalty is
        ``1 / sigma_b**2``. Estimated unless given.
    sigma : float, optional
        The sd of the errors. Estimated unless given.
    standardize : bool
        Whether Z is the standardised columns, or the columns as they are. Coefficients are
        reported in the data's units either way.

    Examples
    --------
    >>> fit = ip.Ridge("mortality ~ .", ip.datasets.load("pollution")).fit()
    >>> round(float(fit.predict()["mean"].iloc[0]))
    937
    """

    _KEY, _NAMES = "ridge", layout.NAMES

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        sigma_b: float | None = None,
        sigma: float | None = None,
        standardize: bool = True,
    ) -> None:
        options = _checked(sigma_b, sigma, standardize)
        self._start(predictors.from_formula(formula, data), **options)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        *,
        sigma_b: float | None = None,
        sigma: float | None = None,
        standardize: bool = True,
    ) -> Self:
        """Build the model from a matrix, whose columns are named x0, x1, and so on.

        Parameters
        ----------
        X : array-like of shape (n, p)
            It is copied once. A DataFrame keeps its column names.
        y : array-like of shape (n,)
        sigma_b, sigma, standardize
            As in `Ridge`.

        Returns
        -------
        Ridge
        """
        options = _checked(sigma_b, sigma, standardize)
        return cls._of(predictors.from_arrays(X, y), **options)

    def _set_up(self, **options: Any) -> None:
        columns, self._options = self.predictors, options
        if not columns.sds.any():
            raise InputError(f"Every predictor is constant: {table.listing(columns.columns)}.")
        self.problem = Problem(columns, **options)

    @property
    def sigma_b(self) -> float | None:
        """The value given, or None if it is to be estimated."""
        return self._options["sigma_b"]

    @property
    def sigma(self) -> float | None:
        """The value given, or None if it is to be estimated."""
        return self._options["sigma"]

    @property
    def standardize(self) -> bool:
        """Whether the prior is on the coefficients of standardised columns."""
        return self._options["standardize"]

    @override
    def _draw_prior(self, draws: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
        """Draw from the priors of `to_pymc`, but hold the flat intercept at the mean of y."""
        system = self.problem.system
        sigma_b, sigma = scales.draw_prior(system, self.sigma_b, self.sigma, (1, draws), rng)
        b = (sigma_b * sigma)[..., None] * rng.standard_normal((1, draws, system.p))
        responses = rng.normal(system.y_mean + system.times(b[0].T).T, sigma.T)
        prior = layout.report(self.problem, b, np.full((1, draws), system.y_mean), sigma_b, sigma)
        return prior.drop_vars(["centred_intercept", *layout.given(self.problem)]), responses

    @override
    def _log_priors(self, draws: xr.Dataset) -> dict[str, np.ndarray]:
        """Give the priors of `to_pymc`, for the scales that were drawn."""
        logs, spread = {}, self.problem.system.y.std()
        if "sigma" in draws:
            squares = (flat(draws, "sigma") / spread) ** 2
            logs["sigma"] = (np.log(2 / np.pi) - squares) / 2 - np.log(spread)
        if "sigma_b" in draws:
            # Stated for sigma_b, since power-scaling leaves its uniform `signal_share` as it is.
            sigma_b = flat(draws, "sigma_b")
            ratios = np.log(sigma_b / scales.even_sigma_b(self.problem.system))
            logs["sigma_b"] = scales.log_prior(ratios)[0] - np.log(sigma_b)
        if not logs:  # with both scales given, the coefficients' own prior is the top level
            sds = np.prod(self.problem.scales()) / self.problem.system.scales
            logs["coef"] = log_density(flat(draws, "coef"), sds**2, np.inf).sum(1)
        return logs

    def _facts(self) -> dict[str, str]:
        columns, units = self.predictors, "standardised" if self.standardize else "as given"
        facts = self._data_facts(f"{self.problem.system.p:,} columns ({units})")
        if constant := [columns.columns[k] for k in np.flatnonzero(columns.sds == 0)]:
            facts["constant"] = f"{table.listing(constant)}: the data leave these at their prior"
        for name, given in (("sigma_b", self.sigma_b), ("sigma", self.sigma)):
            facts[name] = "estimated" if given is None else f"{given:.4g} (given)"
        return facts

    def fit(
        self,
        method: str = "cavi",
        *,
        seed: int | None = None,
        backend: str = "native",
        **options: Any,
    ) -> RidgeFit:
        """Fit the model.

        Parameters
        ----------
        method : {"cavi", "exact", "advi", "nuts", "fast"}
            The first three hold `sigma_b` and `sigma` at their estimates from the exact evidence.
            ``nuts`` averages over them.
        seed : int, optional
        backend : {"native", "pymc"}
            With "pymc", ``nuts`` and ``advi`` run ``pm.sample`` and ``pm.fit`` on `to_pymc`, and
            the options are theirs. ``advi`` also takes ``draws``.
        **options
            Every method takes ``progressbar``. ``cavi`` takes ``accelerate`` (False for plain
            sweeps), ``max_iter``, and ``tol``, the relative distance from the solution at which
            it has converged. ``advi`` takes ``draws``, ``points``, ``full_rank`` and
            ``max_iter``. ``nuts`` takes ``draws``, ``tune``, ``chains``, ``cores`` and
            ``target_accept``.

        Returns
        -------
        RidgeFit
        """
        method = own_name(self, method, backend, options)
        require_choice("method", method, METHODS)
        options["seed"] = seed
        if uses_pymc(backend, method):
            from iprior_pymc.graphs import ridge_backend

            in_pymc = ridge_backend.by_advi if method == "advi" else ridge_backend.by_nuts
            idata = in_pymc(self.problem, self.observed, options)
        elif method in ("cavi", "exact"):
            idata = (point.by_cavi if method == "cavi" else point.by_exact)(self.problem, options)
        else:
            from iprior_pymc.engines.ridge import sampling

            run = sampling.by_advi if method == "advi" else sampling.by_nuts
            idata = run(self.problem, options)
        idata.attrs[WIDENED] = EVERYTHING
        return self._announce(idata)

    def compare(
        self,
        *,
        cavi: Mapping[str, Any] | None = None,
        advi: Mapping[str, Any] | None = None,
        seed: int | None = None,
        progressbar: bool = True,
    ) -> Comparison:
        """Fit by CAVI, by ADVI and exactly, at the same scales, and set the three side by side.

        Parameters
        ----------
        cavi, advi : dict, optional
            Options of `fit` for that method, such as ``cavi={"accelerate": False}``.
        seed : int, optional
        progressbar : bool

        Returns
        -------
        Comparison
            With a ``table``, a ``plot()`` and the ``fits``.
        """
        from iprior_pymc.engines.ridge.sampling import require_advi_size

        require_advi_size(self.problem.system.p)
        held = self._options | dict(zip(("sigma_b", "sigma"), self.problem.scales(), strict=True))
        fits, seconds = {}, {}
        for method, own in {"cavi": cavi, "advi": advi, "exact": None}.items():
            options: dict[str, Any] = {"seed": seed, "progressbar": progressbar, **(own or {})}
            # A new model each time, so that no method is timed on another's factorisation.
            start = time.perf_counter()
            fits[method] = self._of(self.predictors, **held).fit(method, **options)
            seconds[method] = time.perf_counter() - start
        return Comparison.of(fits, seconds)

    def to_pymc(self) -> "pm.Model":
        """Build the model as a plain PyMC model, with priors on the scales that were not given.

        Returns
        -------
        pymc.Model
            Its ``coef`` and ``intercept`` are in the data's units.
        """
        from iprior_pymc.graphs.ridge import build

        return build(self.problem, self.observed)

    def _make_fit(self, idata: xr.DataTree) -> RidgeFit:
        return RidgeFit(self, idata)


def _checked(sigma_b: Any, sigma: Any, standardize: Any) -> dict[str, Any]:
    require_choice("standardize", standardize, (True, False))
    options: dict[str, Any] = {"standardize": bool(standardize)}
    for name, given in (("sigma_b", sigma_b), ("sigma", sigma)):
        is_number = isinstance(given, Real) and not isinstance(given, bool)
        if given is not None and not (is_number and 1e-75 <= given <= 1e75):
            raise InputError(
                f"{name} must be a positive number (from 1e-75 to 1e75), or None to estimate it; "
                f"got {given!r}."
            )
        options[name] = None if given is None else float(given)
    return options
