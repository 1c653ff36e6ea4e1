"""Tables of population means and of their differences, on the link's scale or the response's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.common.options import require_choice, require_probability
from iprior_pymc.common.rows import chunks, distinct
from iprior_pymc.data import table
from iprior_pymc.design import effects, grids
from iprior_pymc.design.averaging import Setting
from iprior_pymc.results.population import Population, draws_of
from iprior_pymc.results.term_effects import TermEffects, Values

type By = str | Sequence[str] | Mapping[str, Any] | None
type Link = Callable[[np.ndarray, np.ndarray], np.ndarray]

MAX_MEANS = 10_000
_STEPS = 30  # along a number with more distinct values than this
_DRAWS = 2000  # these settle an interval's ends to about 3% of its half-width
_RESPONSE_ROWS = 4000  # settings times training rows, for one output
_FEWEST_ROWS = 25


@dataclass(frozen=True)
class Comparisons:
    """Population means under one posterior.

    Attributes
    ----------
    effects : TermEffects
    data : pandas.DataFrame
        The training rows.
    prob, simultaneous
        As in `KernelFit.means`.
    offset : float
    response : callable or None
        The map to the response's scale, if that is wanted.
    classes : list or None
        The names of the outputs, if there are several.
    """

    effects: TermEffects
    data: pd.DataFrame
    prob: float
    simultaneous: bool
    offset: float = 0.0
    response: Link | None = None
    classes: list[Any] | None = None

    def __post_init__(self) -> None:
        require_probability("prob", self.prob)
        require_choice("simultaneous", self.simultaneous, (True, False))

    def means(self, x: str | None, by: By) -> pd.DataFrame:
        """Tabulate the means at each value of `x` and `by`."""
        grid = self._grid(x, None, by)
        return self._tabulate(grid, _index(grid, "mean"), np.ones(1))

    def contrast(self, x: str, level: Any, reference: Any, by: By) -> pd.DataFrame:
        """Tabulate the mean at one `level` of `x` less that at the `reference`."""
        if np.ndim(level) or np.ndim(reference):
            raise InputError(f"A contrast takes two single values of {x!r}.")
        grid = self._grid(x, [level, reference], by)
        grid = grid.iloc[np.arange(len(grid)).reshape(2, -1).T.ravel()]
        index = _index(grid.drop(columns=x)[::2], f"{level} - {reference}")
        return self._tabulate(grid, index, np.array([1.0, -1.0]))

    def _grid(self, x: str | None, values: Any, by: By) -> pd.DataFrame:
        """Cross the values of `x`, which vary slowest, with those of each column of `by`."""
        design, names = (
            self.effects.design,
            [by] if isinstance(by, str) else [] if by is None else by,
        )
        wanted = dict(by) if isinstance(by, Mapping) else dict.fromkeys(names)
        if x in wanted:
            raise InputError(f"Column {x!r} cannot be both what is compared and in by.")
        wanted = ({} if x is None else {x: values}) | wanted
        labels, columns = grids.Columns.of(design).labels, {}
        for name, given in wanted.items():
            if name not in design.formula.predictors:
                known = table.listing(design.formula.predictors, 20) or "no column"
                raise InputError(f"{name!r} is not a predictor. The model reads {known}.")
            columns[name] = _values(self.data[name], given, name in labels)
        sizes = [len(each) for each in columns.values()]
        if (count := np.prod(sizes, dtype=float)) > MAX_MEANS:
            raise InputError(
                f"Columns {table.listing(list(columns))} give {count:,.0f} means, past the limit "
                f"of {MAX_MEANS:,}. Name fewer values, as in by={{'{name}': [...]}}."
            )
        places = np.indices(sizes).reshape(len(sizes), int(count))
        pairs = zip(columns.items(), places, strict=True)
        return pd.DataFrame({n: each.array[at] for (n, each), at in pairs}, range(int(count)))

    def _tabulate(self, grid: pd.DataFrame, index: pd.Index, signs: np.ndarray) -> pd.DataFrame:
        """Summarise each run of the grid's rows, added up with these `signs`."""
        design, held = self.effects.design, self.effects.held
        setting = Setting(design, held, self.data, grid.reset_index(drop=True))
        possible = setting.possible.reshape(len(index), -1).all(axis=1)
        if not possible.any():
            raise InputError(
                f"Those values of {table.listing(list(grid.columns))} cannot occur together, as "
                "one column is nested in another."
            )
        if not possible.all():
            return self._tabulate(grid[possible.repeat(len(signs))], index[possible], signs)
        self.effects.require_separable(setting.known, setting.partial)
        population = Population(self.effects, setting)
        if idle := population.idle_columns():
            raise InputError(
                f"Column {idle[0]!r} only names groups within another column. Put that in by."
            )
        lacking = _lacking(population).reshape(len(index), -1).any(axis=1)

        def combine(rows: np.ndarray) -> np.ndarray:
            return np.tensordot(
                signs, rows.reshape(len(index), len(signs), *rows.shape[1:]), (0, 1)
            )

        means, rng = population.means, np.random.default_rng(0)
        means.joint[:, 0] += self.offset
        if self.response is None:
            values = Values(
                combine(means.joint), {k: combine(v) for k, v in means.sampling.items()}
            )
            roots = [values.joint[:, 1:], *values.sampling.values()]
            prob = self._level(lambda: sum(_normal_draws(each[~lacking], rng) for each in roots))
            summary = values.summary(prob, self.effects.function.dof)
        else:
            drawn = combine(_response_draws(population, self.response, rng))
            prob = self._level(lambda: drawn[~lacking])
            ends = np.quantile(drawn, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
            summary = np.array([drawn.mean(axis=1), drawn.std(axis=1), *ends])
        summary[:, lacking] = np.nan
        return effects.tabulate(summary, index, self.classes)

    def _level(self, draw: Callable[[], Any]) -> float:
        """Give the probability of each interval, such that all hold at once if that is asked."""
        if not self.simultaneous or not len(drawn := draw()):
            return self.prob
        sds = drawn.std(axis=1, keepdims=True)
        scores = np.abs(drawn - drawn.mean(axis=1, keepdims=True)) / np.where(sds > 0, sds, np.inf)
        reach = np.quantile(scores.max(axis=(0, 2)), self.prob)
        return max(float(2 * ndtr(reach) - 1), self.prob)


def _values(column: pd.Series, given: Any, is_labels: bool) -> pd.Series:
    """Read the values asked for, or else give a column's levels, or steps over its range."""
    if given is not None:
        values = pd.Series(list(given) if np.ndim(given) else [given], name=column.name)
        if not len(values) or values.isna().any():
            raise InputError(f"The values of {column.name!r} must be one or more, none missing.")
        return values
    places = grids.ordered_labels(column)[0] if is_labels else table.numbers(column)
    examples = distinct([places])[0]
    few = is_labels or len(examples) <= _STEPS
    return column.iloc[examples] if few else grids.span(column, _STEPS)


def _index(grid: pd.DataFrame, lone: str) -> pd.Index:
    return grid.set_index(list(grid.columns)).index if len(grid.columns) else pd.Index([lone])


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


def _normals(count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw (count, draws) in opposite pairs, so that their mean is exactly 0."""
    half = rng.standard_normal((count, _DRAWS // 2))
    return np.hstack([half, -half])


def _normal_draws(root: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return draws_of(root, _normals(root.shape[1], rng))


def _response_draws(population: Population, response: Link, rng: np.random.Generator) -> np.ndarray:
    """Draw the mean response over the training rows, as (settings, draws, outputs)."""
    joint, sampling = population.means
    normals = np.vstack([np.ones(_DRAWS), _normals(joint.shape[1] - 1, rng)])
    latent = draws_of(joint, normals)
    for overlap, root in sampling.items():
        student = np.sqrt(overlap.dof / np.tile(rng.chisquare(overlap.dof, _DRAWS // 2), 2))
        latent += _normal_draws(root, rng) * student[:, None]
    budget = _RESPONSE_ROWS // joint.shape[2] ** 2
    sample = population.typical_rows(max(budget // len(joint), _FEWEST_ROWS))
    means = []
    for at in chunks(len(joint), 10**9, least=max(budget // len(sample.rows), 1)):
        rows = latent[at, None] + population.deviations(np.arange(len(joint))[at], sample, normals)
        means.append(np.tensordot(sample.weights, response(rows, normals), (0, 1)))
    return np.concatenate(means)
