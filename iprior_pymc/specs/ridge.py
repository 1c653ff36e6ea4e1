"""A ridge regression before it is fitted."""

from numbers import Real
from typing import Any, Self, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice
from iprior_pymc.data import table
from iprior_pymc.design import predictors
from iprior_pymc.engines.linear.posterior import flat
from iprior_pymc.engines.linear.scores import log_density
from iprior_pymc.engines.ridge import layout, scales
from iprior_pymc.engines.ridge.problem import Problem
from iprior_pymc.specs.linear import LinearModel


class RidgeSpec(LinearModel):
    """The columns and priors of a `Ridge`, which documents the options.

    Attributes
    ----------
    problem : Problem
        What the methods work on.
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
