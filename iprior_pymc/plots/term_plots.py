"""Choosing the plot that suits each term of a fit."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from iprior_pymc.common.display import plain, shown_rows
from iprior_pymc.common.errors import InputError
from iprior_pymc.design import effects, grids
from iprior_pymc.plots import effect_plots

_FEWEST_IN_A_CURVE = 3
_GRID_ROWS = 1600  # as fine as a panel shows


class Term(NamedTuple):
    """A term's columns, and how to get the tables of its `effect` at rows and of any `slopes`."""

    inputs: effects.TermInputs
    effect: Callable[[pd.DataFrame], pd.DataFrame]
    slopes: Callable[[], pd.DataFrame | None]


def plot_effects(terms: Mapping[str, Term], scale: str, interval: str, ax: Any) -> Any:
    """Draw a panel for each term; see `Reporting.plot_effects`."""
    if not 0 < len(terms) <= effect_plots.MAX_PANELS:
        raise InputError(
            f"One plot shows 1 to {effect_plots.MAX_PANELS} terms, not {len(terms):,}. Name some."
        )

    def draw(name: str, each: Axes) -> None:
        each.set_title(plain(name), fontsize="medium", wrap=True)
        _draw(terms[name], plain(scale), interval, each)

    return effect_plots.panels(list(terms), draw, ax)


def _draw(term: Term, scale: str, interval: str, ax: Axes) -> None:
    inputs, label = term.inputs.with_flags(), f"effect on {scale}"
    numeric = inputs.numeric
    if not inputs.has_grid:
        slopes = None
        with suppress(InputError):  # collinear columns have no slopes, but their term has an effect
            slopes = term.slopes()
        if slopes is None:
            rows = inputs.data.iloc[shown_rows(len(inputs.data), 500)].reset_index(drop=True)
            effect_plots.intervals(term.effect(rows), interval, ax)
        else:
            effect_plots.intervals(slopes, interval, ax, sort=False)
        ax.set_ylabel(label if slopes is None else f"slope of {scale}")
        return
    effect = term.effect(inputs.grid(grids.MAX_GROUPS if numeric else None, _GRID_ROWS))
    if len(numeric) == 2 == effect.index.nlevels:
        rows = inputs.data.iloc[shown_rows(len(inputs.data), 2000)]
        effect_plots.surface(
            effect, [grids.axis_values(rows[name]) for name in numeric], interval, ax
        )
        return
    if numeric:
        column = inputs.data[numeric[0]]
        rug = np.unique(grids.axis_values(column.iloc[shown_rows(len(column), 500)]))
        shown = None if numeric[0] in inputs.periods else rug
        effect_plots.curves(_sliced(effect, inputs), len(inputs.labels), interval, ax, shown)
    else:
        effect_plots.intervals(effect, interval, ax)
    ax.set_ylabel(label)


def _sliced(effect: pd.DataFrame, inputs: effects.TermInputs) -> pd.DataFrame:
    """Keep a low and a high value of any second number, when surfaces would hide each other."""
    if len(inputs.numeric) < 2:
        return effect
    level = len(inputs.labels) + 1
    steps = effect.index.unique(level)
    effect = effect[effect.index.isin(steps[[len(steps) // 4, 3 * len(steps) // 4]], level)]
    return effect.rename(lambda at: f"{at:.3g}" if isinstance(at, float) else at, level=level)


def plot_groups(coefficients: pd.DataFrame, interval: str, ax: Any) -> Any:
    """Draw a panel for each coefficient; see `KernelFit.plot_group_effects`."""

    def draw(name: str, each: Axes) -> None:
        effect_plots.intervals(coefficients.loc[name], interval, each, zero=name != "intercept")
        each.set_ylabel(name if name == "intercept" else f"slope in {plain(name)}")

    names = coefficients.index.unique(0)[: effect_plots.MAX_PANELS].tolist()
    return effect_plots.panels(names, draw, ax)


def plot_comparison(
    found: pd.DataFrame,
    numeric: Collection[str],
    label: str,
    title: str,
    null: float | None,
    interval: str,
    ax: Any,
) -> Any:
    """Draw a table of means or, with the `null` value of no effect, of contrasts."""
    index, zero = found.index, null == 0
    numbers = [at for at, name in enumerate(index.names) if name in numeric]
    along = [at for at in numbers if len(index.unique(at)) >= _FEWEST_IN_A_CURVE]

    def draw(_: str, each: Axes) -> None:
        if along:
            ordered = found.iloc[np.argsort(index.get_level_values(along[-1]), kind="stable")]
            effect_plots.curves(ordered, along[-1], interval, each, zero=zero)
        else:
            effect_plots.intervals(found, interval, each, zero=zero)
        if index.names[0] is None:
            each.set_xlabel("")
        if null:
            effect_plots.ratio_axis(each)
        each.set_ylabel(plain(label))
        each.set_title(plain(title), fontsize="medium", wrap=True)

    return effect_plots.panels([label], draw, ax)
