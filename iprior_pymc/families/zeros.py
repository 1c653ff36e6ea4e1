"""Extra zeros in another family: ``P(extra zero) = expit(columns @ log(weights))``.

A count can be 0 either way, so it is inflated. For a continuous response this is a hurdle. Each
row's columns follow its trials among the `known` ones, and the weights follow the family's own
parameters.
"""

from collections.abc import Collection
from functools import partial
from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special

from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.design.coefficients import Corners
from iprior_pymc.design.features import row_products
from iprior_pymc.design.formulas.parsing import Formula
from iprior_pymc.design.grids import Columns
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.design.variables import Labels, Numbers
from iprior_pymc.families.base import Family, Terms
from iprior_pymc.kernels import Array, namespace
from iprior_pymc.parameters.definitions import Group

MAX_COLUMNS = 40  # each costs a pass over the rows in every gradient
_WEIGHT = Group("zero_column", 0.0, 1.5)
_CONSTANT = 1.5  # its column, so that the prior leaves room for a probability of 1%
_INSIDE = 0.5  # stands for a zero in a continuous family's formulas
_LEAST_SHARE = 0.05  # of a row's information, since a site's precision must be positive


class ZeroColumns:
    """The centred and scaled columns of a `formula`. No level is a baseline for the prior."""

    def __init__(self, formula: Formula, data: pd.DataFrame, counts: np.ndarray) -> None:
        self.design = design = Design(formula, data, counts=counts)
        used = [design.variables[k] for term in design.terms for k in term]
        if formula.offsets or any(type(each) not in (Labels, Numbers) for each in used):
            raise InputError("zeros can hold factors, numbers and their interactions.")
        corners = Corners(design, range(len(design.terms)), data)
        if len(corners.names) > MAX_COLUMNS:
            raise InputError(
                f"zeros needs {len(corners.names):,} coefficients, and the limit is "
                f"{MAX_COLUMNS}. Use fewer terms or levels."
            )
        self.names, self.coefficients = corners.names, corners.matrix @ self._at(corners.inputs)

    def _at(self, inputs: Inputs) -> np.ndarray:
        def own(k: int) -> np.ndarray:
            variable: Any = self.design.variables[k]
            if isinstance(variable, Labels):
                return (inputs[k][:, None] == variable.values) - np.outer(
                    inputs[k] >= 0, variable.shares
                )
            return inputs[k] / (variable.radius or 1.0)

        rows = len(inputs[0])
        parts = (row_products([*map(own, term)], rows) for term in self.design.terms)
        return np.hstack([np.full((rows, 1), _CONSTANT), *parts])

    def at(self, frame: pd.DataFrame, averaged: Collection[str] = ()) -> np.ndarray:
        """Give the columns of any rows. An unseen level is an error, but in those `averaged`."""
        is_strict = not set(Columns.of(self.design).labels) <= set(averaged)
        advice = "Its chance of an extra zero is not known." if is_strict else None
        return self._at(self.design.read(frame, advice))


def _mix(is_discrete: bool, y: Array, logit: Array, inner: Array) -> tuple[np.ndarray, np.ndarray]:
    """Give the log-density, and the probability that y came from the base family."""
    inner = inner if is_discrete else np.where(y == 0, -np.inf, inner)
    logs = np.where(y == 0, np.logaddexp(logit, inner), inner) + special.log_expit(-logit)
    return logs, np.where(y == 0, special.expit(inner - logit), 1.0)


def _terms(base: Any, is_discrete: bool, y: Array, known: Array, f: Array, extra: Array) -> Terms:
    own = len(extra) + 1 - len(known)
    inner, score, in_own = base(y + _INSIDE * (y == 0) * (not is_discrete), known, f, extra[:own])
    logit = np.log(extra[own:]) @ known[1:]
    logs, share = _mix(is_discrete, y, logit, inner)
    in_weights = known[1:] * (special.expit(-logit) - share)
    return logs, share * score, np.concatenate((share * in_own, in_weights))


class WithZeros(Family):
    """A `base` family with extra zeros."""

    is_monotone = is_orthogonal = False

    def __init__(self, base: Family, columns: ZeroColumns) -> None:
        self.base, self._columns, self._own = base, columns, len(base.keys)
        self.link, self.is_discrete, self.support = base.link, base.is_discrete, base.support
        self.information_is_estimated = base.is_discrete or base.information_is_estimated
        self.has_trials, self.wider = base.has_trials, base.wider
        count = columns.coefficients.shape[1]
        self.keys = (*base.keys, *(f"zero_weight[{at + 1}]" for at in range(count)))
        self.groups = {**base.groups, "zero_weight": _WEIGHT}

    @override
    def require_sound(self, extra: np.ndarray) -> None:
        self.base.require_sound(extra[: self._own])

    def _logit(self, known: Array, extra: Array) -> Array:
        logs = namespace(extra).log(extra[self._own :])
        return sum(column * logs[at] for at, column in enumerate(known[1:]))

    def _inner(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> tuple[Array, ...]:
        """Give the arguments of the base family's formulas."""
        return y if self.is_discrete else np.where(y == 0, _INSIDE, y), known, f, extra[: self._own]

    @override
    def read(self, column: pd.Series, trials: np.ndarray) -> np.ndarray:
        if self.is_discrete:
            return self.base.read(column, trials)
        y = table.numbers(column)
        self.base.read(
            pd.Series(np.where(y == 0, _INSIDE, y), column.index, name=column.name), trials
        )
        return y

    @override
    def centre(self, y: Array, trials: Array, offset: Array, counts: np.ndarray) -> float:
        rows = (y > 0) | self.is_discrete
        return self.base.centre(y[rows], trials[rows], offset[rows], counts[rows])

    @override
    def prior_weights(self, trials: Array, offset: Array, counts: np.ndarray) -> np.ndarray:
        return self.base.prior_weights(trials, offset, counts)

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        inner = self.base.log_density(*self._inner(y, known, f, extra))
        return _mix(self.is_discrete, y, self._logit(known, extra), inner)[0]

    @property
    @override
    def terms(self) -> partial[Terms]:  # type: ignore[override]
        return partial(_terms, self.base.terms, self.is_discrete)

    @override
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        """Spread over all rows the information lost by not knowing which zeros are extra."""
        base, logit, inner = self.base, self._logit(known, extra), self._inner(y, known, f, extra)
        complete = _mix(self.is_discrete, y, logit, base.log_density(*inner))[1] * base.information(
            *inner
        )
        if not self.is_discrete:
            return complete
        zero, rest = base.log_density(0 * y, *inner[1:]), inner[1:]
        lost = np.exp(zero) * special.expit(logit - zero) * base.score(0 * y, *rest) ** 2
        whole = base.information(base.response_mean(*rest), *rest) + np.finfo(float).tiny
        return complete * np.maximum(1 - lost / whole, _LEAST_SHARE)

    @override
    def mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return special.expit(-self._logit(known, extra)) * self.base.mean(known, f, extra)

    @override
    def law(self, known: Array, f: Array, extra: np.ndarray) -> "_Law":
        return _Law(self.base.law(known, f, extra), special.expit(-self._logit(known, extra)))

    @override
    def latent_variance(self, mean: float, extra: np.ndarray) -> float:
        return self.base.latent_variance(mean, extra)

    @override
    def in_pymc(self, pm: Any, known: Array, f: Array, extra: Array) -> tuple[Any, dict[str, Any]]:
        def inner(f: Array, own: Any, **size: Any) -> Any:
            kind, parameters = self.base.in_pymc(pm, known, f, own)
            return kind.dist(**parameters, **size)

        def logp(y: Array, f: Array, logit: Array, *own: Array) -> Array:
            is_zero = pm.math.eq(y, 0)
            logs = pm.logp(
                inner(f, own), y if self.is_discrete else pm.math.where(is_zero, _INSIDE, y)
            )
            at_zero = pm.math.logaddexp(logit, logs) if self.is_discrete else logit
            return pm.math.where(is_zero, at_zero, logs) - pm.math.log1pexp(logit)

        def dist(f: Array, logit: Array, *rest: Array) -> Array:
            *own, size = rest
            return inner(f, own, size=size) * pm.Bernoulli.dist(logit_p=-logit, size=size)

        def declare(name: str, **options: Any) -> Array:
            given = f, self._logit(known, extra), *(extra[at] for at in range(self._own))
            dtype = "int64" if self.is_discrete else "float64"
            return pm.CustomDist(name, *given, logp=logp, dist=dist, dtype=dtype, **options)

        return declare, {}

    @override
    def derived(self, extra: np.ndarray) -> dict[str, tuple[str, list[str], Array]]:
        xp = namespace(extra)
        values = xp.tensordot(self._columns.coefficients, xp.log(extra[self._own :]), 1)
        return {"zeros": ("zero_coefficient", self._columns.names, values)}


class _Law:
    """A distribution that is another one with probability `kept`, and otherwise 0."""

    def __init__(self, inner: Any, kept: np.ndarray) -> None:
        self.inner, self.kept = inner, kept

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return (1 - self.kept) * (y >= 0) + self.kept * self.inner.cdf(y)

    def pmf(self, y: np.ndarray) -> np.ndarray:
        return (1 - self.kept) * (y == 0) + self.kept * self.inner.pmf(y)

    def sf(self, y: np.ndarray) -> np.ndarray:
        return (1 - self.kept) * (y < 0) + self.kept * self.inner.sf(y)

    def var(self) -> np.ndarray:
        return self.kept * (self.inner.var() + (1 - self.kept) * self.inner.mean() ** 2)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        drawn = self.inner.rvs(size=size, random_state=random_state)
        return drawn * (random_state.random(size) < self.kept)
