"""A family's likelihood of the training rows, as a function of the units' latent values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from iprior_pymc.families.base import Family


@dataclass(frozen=True)
class FamilyLikelihood:
    """Distinct rows, each with its unit, response, known columns and number of copies.

    A unit is the rows that have one input and one offset, and so one latent value.

    Attributes
    ----------
    totals : ndarray
        Each unit's prior weight.
    extra : ndarray
        The family's own parameters, which `at` sets.
    """

    link: Family
    units: np.ndarray
    y: np.ndarray
    known: np.ndarray
    counts: np.ndarray
    totals: np.ndarray
    extra: np.ndarray

    def at(self, extra: np.ndarray) -> Self:
        """Set the family's parameters."""
        return replace(self, extra=extra) if len(extra) else self

    def of_rows(self, formula: Callable[..., Any], latent: np.ndarray) -> Any:
        """Apply one of the family's formulas to each distinct row, at (..., units, 1) values."""
        return formula(self.y, self.known, latent[..., 0].take(self.units, -1), self.extra)

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """Sum values of the distinct rows over all the rows of each unit."""
        return np.bincount(self.units, self.counts * values, len(self.totals))

    def value(self, latent: np.ndarray) -> Any:
        """Give the log-likelihood of one set of latent values, or of each of several."""
        return self.of_rows(self.link.log_density, latent) @ self.counts

    @np.errstate(over="ignore", invalid="ignore")  # NUTS takes such a step as a divergence
    def terms(self, latent: np.ndarray, logs: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Give the log-likelihood, and its gradients in `latent` and the parameters' `logs`."""
        f = latent.ravel()[self.units]
        values, scores, in_logs = self.link.terms(self.y, self.known, f, np.exp(logs))
        return self.counts @ values, self.by_unit(scores)[:, None], in_logs @ self.counts

    def extra_gradient(self, latent: np.ndarray) -> np.ndarray:
        """Give the gradient of the log-likelihood in the logs of the family's parameters."""
        return self.of_rows(self.link.terms, latent)[2] @ self.counts
