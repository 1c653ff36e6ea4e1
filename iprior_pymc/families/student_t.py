"""Measurements with heavy tails: ``(y - f) / sigma`` is Student's t, with ``nu`` degrees."""

from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special, stats

from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.families.base import Family, Terms, median
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import Group

_NU = Group(None, np.log(8), 1.0)  # from Cauchy's tails, at 1, to normal ones, at 60
_SIGMA_MEDIAN, _SIGMA_SD = 0.4, 1.5  # as a share of the response's spread, and in logs
_COLLAPSED_NU, _COLLAPSED_SIGMA = 0.5, 1e-3  # the latter as such a share


class StudentT(Family):
    """Student's t, for a regression that outliers should not move."""

    links = ("identity",)
    is_discrete = False
    information_is_expected = True

    def __init__(self, column: pd.Series, link: str, counts: np.ndarray) -> None:
        super().__init__(column, link, counts)
        y = table.numbers(column)
        deviations = np.abs(y - median(y, counts))
        resistant = median(deviations, counts) / special.ndtri(0.75)
        self.unit = float(resistant or np.average(deviations, weights=counts) or 1.0)
        sigma = Group(None, np.log(_SIGMA_MEDIAN * self.unit), _SIGMA_SD)
        self.keys, self.groups = ("sigma", "nu"), {"sigma": sigma, "nu": _NU}

    @override
    def read(self, column: pd.Series, trials: np.ndarray) -> np.ndarray:
        return table.numbers(column)

    @override
    def centre(self, y: Array, trials: Array, offset: Array, counts: np.ndarray) -> float:
        return median(y - offset, counts)

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        sigma, nu = extra
        constant = special.betaln(0.5, nu / 2) + np.log(sigma * np.sqrt(nu))
        return -constant - (nu + 1) / 2 * np.log1p(((y - f) / sigma) ** 2 / nu)

    @staticmethod
    @override
    def terms(y: Array, known: Array, f: Array, extra: np.ndarray) -> Terms:
        sigma, nu = extra[0], extra[1]
        ratios = ((y - f) / sigma) ** 2 / nu
        tails, weights = np.log1p(ratios), (nu + 1) / (1 + ratios)
        constant = special.gammaln((nu + 1) / 2) - special.gammaln(nu / 2) - np.log(nu) / 2
        in_constant, in_sigma = (
            special.psi((nu + 1) / 2) - special.psi(nu / 2),
            weights * ratios - 1,
        )
        return (
            constant - np.log(sigma) - (nu + 1) / 2 * tails,
            weights * (y - f) / (nu * sigma**2),
            np.stack((in_sigma, (nu * (in_constant - tails) + in_sigma) / 2)),
        )

    @override
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        sigma, nu = extra
        return np.zeros_like(f) + (nu + 1) / ((nu + 3) * sigma**2)

    @override
    def require_sound(self, extra: np.ndarray) -> None:
        sigma, nu = extra
        if nu < _COLLAPSED_NU and sigma < _COLLAPSED_SIGMA * self.unit:
            raise InputError(
                f"Student's t passes exactly through some values of {self._name!r}, and takes the "
                "others for outliers. That happens if many are tied, or if they span orders of "
                "magnitude. Transform the response, or pass fixed={'nu': 4}."
            )

    @override
    def mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return f

    @override
    def law(self, known: Array, f: Array, extra: np.ndarray) -> Any:
        return stats.t(extra[1], f, extra[0])

    @override
    def latent_variance(self, mean: float, extra: np.ndarray) -> float:
        sigma, nu = extra
        return float(sigma**2 * nu / (nu - 2)) if nu > 2 else np.inf

    @override
    def in_pymc(self, pm: Any, known: Array, f: Array, extra: Array) -> tuple[Any, dict[str, Any]]:
        return pm.StudentT, {"nu": extra[1], "mu": f, "sigma": extra[0]}
