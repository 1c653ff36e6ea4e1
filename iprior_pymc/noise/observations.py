"""The response of a regression, with its weights and error correlation, whitened and pooled."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.design.features import Slots
from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import Design
from iprior_pymc.noise.correlation import Correlation, Given, Markov
from iprior_pymc.parameters.definitions import ResponseScale

MAX_ROWS = 10_000  # of a given correlation matrix, which is factorised whole
_LARGEST_SHARE = 0.25  # of the total weight, in the response's spread
_HEAVIEST = 1e9  # times the weight of that share


def read_weights(column: pd.Series) -> np.ndarray:
    """Read precision weights."""
    weights = table.numbers(column)
    table.refuse_rows(column, weights < 0, "negative weights", "A weight is 1 / a variance.")
    table.refuse_rows(column, weights == 0, "zero weights", "Such a response has no distribution.")
    return weights


def read_training_weights(column: pd.Series) -> np.ndarray:
    """Read them, and refuse any that a fit cannot bear."""
    weights = read_weights(column)
    if revisions.in_force("dominant_weights"):
        limit = _HEAVIEST * _tempered(weights).max()
        advice = f"Rounding would hide the other rows; {limit / 10:.0e} pins the fit as well."
        table.refuse_rows(column, weights > limit, "weights that dwarf the rest", advice)
    return weights


def read_correlation(given: Any, index: pd.Index, filled: np.ndarray) -> Given:
    """Check ``error_correlation`` against a table's rows, and keep those that are `filled`."""
    rows = len(filled)
    if rows > MAX_ROWS:
        raise InputError(f"error_correlation works for up to {MAX_ROWS:,} rows, not {rows:,}.")
    if isinstance(given, pd.DataFrame) and not (
        given.index.equals(index) and given.columns.equals(index)
    ):
        # Labels are matched as text, since a saved matrix comes back with text for column names.
        wanted, *axes = (each.map(table.label_key) for each in (index[filled], *given.axes))
        if not (wanted.is_unique and all(a.is_unique and wanted.isin(a).all() for a in axes)):
            raise InputError(
                "error_correlation's row and column labels do not match the data's index. "
                "To match by position, pass an array."
            )
        given, filled = given.iloc[*(a.get_indexer(wanted) for a in axes)], filled[filled]
    if np.shape(given) != (len(filled), len(filled)):
        raise InputError(
            f"error_correlation has shape {np.shape(given)}; the data have {rows} rows."
        )
    try:
        matrix = np.asarray(given, dtype=float)[np.ix_(filled, filled)]
    except (TypeError, ValueError) as error:
        raise InputError(f"error_correlation must hold only numbers: {error}") from None
    if not np.isfinite(matrix).all():
        raise InputError("error_correlation has missing or infinite values.")
    if not np.allclose(matrix, matrix.T, atol=1e-8):
        raise InputError("error_correlation is not symmetric.")
    if not np.allclose(matrix.diagonal(), 1):
        raise InputError("error_correlation needs ones on its diagonal; give variances as weights.")
    return Given(matrix)


def _tempered(weights: np.ndarray) -> np.ndarray:
    """Lower the largest weights until a spread rests on several rows."""
    ordered, share = np.sort(weights), max(_LARGEST_SHARE, 3 / len(weights))
    above = np.arange(len(weights))[::-1]
    # The rows that keep their weights are those whose share is small once the rest are no larger.
    kept = np.flatnonzero(ordered <= share * (ordered.cumsum() + above * ordered))[-1]
    if not above[kept]:
        return weights
    return np.minimum(weights, share * ordered[: kept + 1].sum() / (1 - share * above[kept]))


class Observations:
    """The response less its offset, whose errors have precision ``psi * S'S``.

    Attributes
    ----------
    scale : ResponseScale
    centred : ndarray
        The response less its offset and its weighted mean.
    far : ndarray of bool
        The rows whose response is a far value.
    """

    def __init__(
        self, name: str, response: np.ndarray, weights: np.ndarray, correlation: Correlation | None
    ) -> None:
        self.weights, self.correlation, self.rows = weights, correlation, len(response)
        if np.ptp(response) <= 4 * np.finfo(float).eps * np.abs(response[0]):
            raise InputError(f"Column {name!r} is the same in every row: there is nothing to fit.")
        centre = float(np.average(response, weights=weights))
        self.centred = response - centre
        weights = _tempered(weights) if revisions.in_force("dominant_weights") else weights
        sd = np.sqrt(np.average(self.centred**2, weights=weights))
        whitened_sd = np.sqrt(np.mean(self.whiten(self.centred[:, None]) ** 2))
        self.scale = ResponseScale(centre, float(sd), float(whitened_sd))
        self.far = table.far_values(response) & revisions.in_force("far_values")
        if self.far.any():
            middle, spread = table.resistant_moments(response, weights)
            self.scale = replace(self.scale, ordinary=(float(middle), float(spread)))
        if np.ptp(weights) and revisions.in_force("intercept_prior"):
            ordinary = self.scale.ordinary or (centre, sd)
            unweighted = np.sqrt(np.mean((response[~self.far] - ordinary[0]) ** 2))
            self.scale = replace(self.scale, widening=max(float(unweighted / ordinary[1]), 1.0))

    def with_errors(self, weights: np.ndarray, correlation: Correlation | None) -> "Observations":
        """Give the same response, on the same scale, with other errors."""
        other = copy(self)
        other.weights, other.correlation = weights, correlation
        for name in ("whitener", "precision", "log_det_s"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def log_det_s(self) -> float:
        """The log-determinant of S."""
        return np.log(self.weights).sum() / 2 - (
            self.correlation.log_det if self.correlation else 0
        )

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply by S."""
        vectors = np.sqrt(self.weights)[:, None] * vectors
        return self.correlation.whiten(vectors) if self.correlation else vectors

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        """Draw errors for sigma = 1."""
        normals = rng.standard_normal(self.rows)
        normals = self.correlation.colour(normals) if self.correlation else normals
        return normals / np.sqrt(self.weights)

    @cached_property
    def whitener(self) -> Slots:
        """S, for errors that are independent or serial: each row's own entry is its first."""
        own = np.arange(self.rows)[:, None]
        slots = Slots(own, np.ones(own.shape), self.rows)
        slots = self.correlation.slots if isinstance(self.correlation, Markov) else slots
        return slots._replace(values=slots.values * np.sqrt(self.weights)[slots.columns])

    @cached_property
    def precision(self) -> Slots:
        """``S'S`` for the same errors, with its diagonal first."""
        columns, values, rows = self.whitener
        diagonal = np.bincount(columns.ravel(), values.ravel() ** 2)
        if columns.shape[1] == 1:
            return Slots(columns, diagonal[:, None], rows)
        following, links = np.arange(rows), values.prod(axis=1)
        follows = np.flatnonzero(columns[:, 1] != following)
        following[columns[follows, 1]] = follows
        ahead = links[following] * (following != columns[:, 0])
        return Slots(
            np.column_stack([columns, following]), np.column_stack([diagonal, links, ahead]), rows
        )

    def precision_times(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply by ``S'S``."""
        if self.correlation is None:
            return self.weights[:, None] * vectors
        if isinstance(self.correlation, Markov):
            return self.precision.times(vectors)
        assert isinstance(self.correlation, Given)
        roots = np.sqrt(self.weights)[:, None]
        return roots * linalg.cho_solve((self.correlation.root, True), roots * vectors)

    def pooled(self, design: Design) -> Pooled:
        """Reduce independent rows to the design's cells, with the response and 1 as targets."""
        cell = design.cell_of_row
        totals = np.bincount(cell, self.weights)
        means = np.bincount(cell, self.weights * self.centred) / totals
        within = np.sqrt(self.weights @ (self.centred - means[cell]) ** 2)
        root = np.sqrt(totals)
        return Pooled(root, np.array([root * means, root]).T, np.array([[within, 0.0]]))
