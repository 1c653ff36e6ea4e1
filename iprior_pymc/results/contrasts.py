"""Tables of population means and of their contrasts, on the link's scale or another."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtr

from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.common.options import require_choice, require_probability
from iprior_pymc.common.rows import distinct
from iprior_pymc.data import table
from iprior_pymc.design import effects, grids
from iprior_pymc.design.averaging import Setting
from iprior_pymc.engines.function import summarise
from iprior_pymc.results.averages import ResponseDraws, Rows
from iprior_pymc.results.population import Population
from iprior_pymc.results.term_effects import TermEffects, combined
from iprior_pymc.results.transforms import as_ratio

type By = str | Sequence[str] | Mapping[str, Any] | None

MAX_MEANS = 10_000
_STEPS = 30  # along a number with more distinct values than this


class Weights(NamedTuple):
    """Contrasts among some `values` of a column, with a row of the `matrix` for each name."""

    values: pd.Series
    names: list[str]
    matrix: Any


@dataclass(frozen=True)
class Comparisons:
    """Population means under one posterior.

    Attributes
    ----------
    effects : TermEffects
    rows : Rows
    prob, simultaneous
        As in `KernelFit.means`.
    classes : list or None
        The names of the outputs, if there are several.
    response : callable or None
        Draws the means on the response's scale, if that is wanted.
    log_base : float or None
        If ratios are wanted, the log of the ratio that one unit of f stands for.
    """

    effects: TermEffects
    rows: Rows
    prob: float
    simultaneous: bool
    classes: list[Any] | None = None
    response: ResponseDraws | None = None
    log_base: float | None = None

    def __post_init__(self) -> None:
        require_probability("prob", self.prob)
        require_choice("simultaneous", self.simultaneous, (True, False))

    def means(self, x: str | None, by: By) -> pd.DataFrame:
        """Tabulate the means at each value of `x` and `by`."""
        own = {} if x is None else {x: self._values(x, None)}
        grid = _crossed(own | self._by(by, own))
        return self._tabulate(grid, _index(grid, "mean"), sparse.eye_array(len(grid)))

    def contrast(self, x: str | Sequence[str], level: Any, reference: Any, by: By) -> pd.DataFrame:
        """Tabulate contrasts of `x`, or of several columns each within those of the rest."""
        if isinstance(x, str):
            x, level, reference = [x], [level], [reference]
        level, reference = (
            [None] * len(x) if each is None else each for each in (level, reference)
        )
        if not len(set(x)) == len(x) > 0 or any(
            not isinstance(each, list | tuple) or len(each) != len(x) for each in (level, reference)
        ):
            raise InputError("For distinct columns, give a list of levels and one of references.")
        parts = {
            name: self._weights(name, *pair)
            for name, *pair in zip(x, level, reference, strict=True)
        }
        others = _crossed(within := self._by(by, parts))
        grid = _crossed({name: each.values for name, each in parts.items()} | within)
        _require_few(
            [len(others), *(len(each.names) for each in parts.values())], [*parts, *within]
        )
        names = [
            " x ".join(f"({name})" for name in each) if len(x) > 1 else each[0]
            for each in product(*(part.names for part in parts.values()))
        ]
        if len(names) > 1:
            labels = others.iloc[np.tile(others.index, len(names))]
            labels.insert(0, "contrast", np.repeat(names, len(others)), allow_duplicates=True)
        index = _index(labels if len(names) > 1 else others, names[0])
        matrices = [*(each.matrix for each in parts.values()), sparse.eye_array(len(others))]
        return self._tabulate(grid, index, reduce(sparse.kron, matrices))

    def _weights(self, x: str, level: Any, reference: Any) -> Weights:
        if isinstance(level, Mapping) and reference is None:
            if not all(isinstance(w, Real) and math.isfinite(w) for w in level.values()) or not any(
                level.values()
            ):
                raise InputError(f"The weights of {x!r} must be finite numbers, not all 0.")
            name = " ".join(f"{'+-'[w < 0]} {abs(w):g} * {key}" for key, w in level.items())
            matrix = sparse.csr_array([[*level.values()]], dtype=float)
            return Weights(self._values(x, [*level]), [name.removeprefix("+ ")], matrix)
        if any(np.ndim(each) or isinstance(each, Mapping) for each in (level, reference)):
            raise InputError(f"A contrast takes two single values of {x!r}, or a dict of weights.")
        given = [each for each in (reference, level) if each is not None]
        values = self._values(x, given if len(given) == 2 else None)
        if len(given) < 2 and not self._is_labels(x) and self.rows.data[x].nunique() > _STEPS:
            raise InputError(f"{x!r} is a number of many values: give two, or use slopes().")
        keys, pairs = values.tolist(), [(0, 1)]
        if not given:
            _require_few([len(keys), (len(keys) - 1) / 2], [x])
            pairs = list(combinations(range(len(keys)), 2))
        elif len(given) == 1:
            known = [*map(table.label_key, keys)]
            at = table.known_labels(pd.Series(given, name=x), known).item()
            pairs = [(at, j) if level is None else (j, at) for j in range(len(keys)) if j != at]
        if not pairs:
            raise InputError(f"{x!r} has only one value, so there is nothing to compare.")
        first, second = np.transpose(pairs)
        eye, sign = sparse.eye_array(len(keys), format="csr"), "/" if self.log_base else "-"
        keys = given if len(given) == 2 else keys
        return Weights(
            values, [f"{keys[j]} {sign} {keys[i]}" for i, j in pairs], eye[second] - eye[first]
        )

    def _by(self, by: By, compared: Mapping[str, Any]) -> dict[str, pd.Series]:
        names = [by] if isinstance(by, str) else [] if by is None else by
        wanted = dict(by) if isinstance(by, Mapping) else dict.fromkeys(names)
        if twice := [name for name in wanted if name in compared]:
            raise InputError(f"Column {twice[0]!r} cannot be both what is compared and in by.")
        return {name: self._values(name, given) for name, given in wanted.items()}

    def _is_labels(self, name: str) -> bool:
        design = self.effects.design
        if name in design.formula.predictors:
            return name in grids.Columns.of(design).labels
        return table.is_labels(self.rows.data[name])

    def _values(self, name: str, given: Any) -> pd.Series:
        """Read the values asked for, or else give a column's levels, or steps over its range."""
        predictors = list(
            dict.fromkeys([*self.effects.design.formula.predictors, *self.rows.columns])
        )
        if name not in predictors:
            known = table.listing(predictors, 20) or "no column"
            raise InputError(f"{name!r} is not a predictor. The model reads {known}.")
        if given is not None:
            values = pd.Series(list(given) if np.ndim(given) else [given], name=name)
            if not len(values) or values.isna().any():
                raise InputError(f"The values of {name!r} must be one or more, none missing.")
            return values
        column, is_labels = self.rows.data[name], self._is_labels(name)
        examples = distinct(
            [grids.ordered_labels(column)[0] if is_labels else table.numbers(column)]
        )[0]
        few = is_labels or len(examples) <= _STEPS
        return column.iloc[examples] if few else grids.span(column, _STEPS)

    def _tabulate(self, grid: pd.DataFrame, index: pd.Index, matrix: Any) -> pd.DataFrame:
        """Summarise ``matrix @ means``, for the means at the rows of a grid."""
        function, matrix = self.effects.function, sparse.csr_array(matrix)
        setting = Setting(function.design, self.effects.held, self.rows.data, grid)
        possible = abs(matrix) @ ~setting.possible == 0
        if not possible.any():
            raise InputError(
                f"Those values of {table.listing(list(grid.columns))} cannot occur together, as "
                "one column is nested in another."
            )
        if not setting.possible.all():
            kept = grid[setting.possible].reset_index(drop=True)
            return self._tabulate(kept, index[possible], matrix[possible][:, setting.possible])
        self.effects.require_separable(setting.known, setting.partial)
        population = Population(self.effects, setting)
        if idle := [name for name in population.idle_columns() if name not in self.rows.columns]:
            raise InputError(
                f"Column {idle[0]!r} only names groups within another column. Put that in by."
            )
        lacking = abs(matrix) @ _lacking(population) > 0

        if self.response is None:
            population.means.joint[:, 0] += self.rows.mean_offsets(grid)[:, None]
            values = population.means.map(lambda each: combined(matrix, each))
            summary = values.summary(
                function, self._level(lambda: values.draws(function)[~lacking])
            )
        else:
            drawn, *as_seen = (combined(matrix, each) for each in self.response(population))
            summary = summarise(drawn, self._level(lambda: drawn[~lacking]))
            if as_seen:  # through a curved link their error would bias the mean
                summary[0] = as_seen[0].mean(axis=1)
        if self.log_base:
            summary = as_ratio(summary, self.log_base)
        summary[:, lacking] = np.nan
        return effects.tabulate(summary, index, self.classes)

    def _level(self, draw: Callable[[], Any]) -> float:
        """Give the probability of each interval, such that all hold at once if that is asked."""
        if not self.simultaneous or not len(drawn := draw()):
            return self.prob
        # A row that does not vary constrains nothing.
        flat = np.moveaxis(drawn, 1, -1).reshape(-1, drawn.shape[1])
        flat = flat[np.ptp(flat, axis=1) > 0]
        scores = np.abs(flat - flat.mean(axis=1, keepdims=True)) / flat.std(axis=1, keepdims=True)
        reach = np.quantile(scores.max(axis=0, initial=0), self.prob)
        return max(float(2 * ndtr(reach) - 1), self.prob)


def _require_few(sizes: Sequence[float], names: Sequence[str]) -> None:
    if (count := np.prod(sizes, dtype=float)) > MAX_MEANS:
        raise InputError(
            f"Columns {table.listing(names)} give {count:,.0f} rows, past the limit of "
            f"{MAX_MEANS:,}. Name fewer values, as in by={{'{names[-1]}': [...]}}."
        )


def _crossed(columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Cross the values of some columns, of which the first varies slowest."""
    _require_few(sizes := [len(each) for each in columns.values()], list(columns))
    count = int(np.prod(sizes))
    pairs = zip(columns.items(), np.indices(sizes).reshape(len(sizes), count), strict=True)
    return pd.DataFrame({name: each.array[at] for (name, each), at in pairs}, range(count))


def _index(grid: pd.DataFrame, lone: str) -> pd.Index:
    if len(grid.columns) > 1:
        return pd.MultiIndex.from_frame(grid)
    return pd.Index(grid.iloc[:, 0]) if len(grid.columns) else pd.Index([lone])


def _lacking(population: Population) -> np.ndarray:
    """Mark the means that rest on an empty cell, with a warning."""
    lacking = np.zeros(len(population.setting.given), dtype=bool)
    for factors, marks in population.lacking_cells():
        if (marks & ~lacking).any():
            advise(
                f"{population.design.label(factors)} has cells with no rows, so the means that "
                "need them are NaN. Use by= for the cells that have rows, or drop the interaction."
            )
        lacking |= marks
    return lacking
