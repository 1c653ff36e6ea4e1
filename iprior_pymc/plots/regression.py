"""Plots of a numeric response with its fitted mean."""

from collections.abc import Callable
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from iprior_pymc.common.display import dots, plain, shown_rows
from iprior_pymc.common.options import require_choice
from iprior_pymc.design import grids
from iprior_pymc.design.terms import Design
from iprior_pymc.plots import legends


class Series(NamedTuple):
    """A response, named for an axis, and how to get the table of its fitted means at some rows."""

    name: str
    observed: np.ndarray
    predict: Callable[..., pd.DataFrame]


def plot(
    design: Design,
    data: pd.DataFrame,
    training: Series,
    adjusted: Series,
    x: str | None,
    by: str | None,
    interval: str,
    ax: Axes | None,
) -> Axes:
    """Draw the plot that suits the design; see `RegressionFit.plot`.

    `training` predicts at positions of training rows. `adjusted` has the same offset in every row,
    and predicts at a table. `interval` says what their intervals are.
    """
    columns = grids.Columns.of(design)
    if x is not None:
        require_choice("x", x, [*columns.numeric, *columns.labels])
    if by is not None:
        require_choice("by", by, [name for name in columns.labels if name != x])
    is_simple = len(columns.numeric) <= 3 and all(
        len(v.factor.inputs) == 1 for v in design.variables
    )
    if x is None and is_simple:
        x = columns.along(data, by)
    ax = ax or plt.subplots(figsize=(7, 4.5), layout="constrained")[1]
    if x is None:
        _observed_against_fitted(training, interval, ax)
    else:
        by = by or columns.beside(x)
        curves = grids.Curves(design, data, x, by)
        _curves(curves, adjusted, by, interval + grids.conditions(design, columns, x, by), ax)
        ax.set_xlabel(plain(x))
    ax.set_title(plain(design.formula.text), fontsize="medium", wrap=True)
    return ax


def _observed_against_fitted(series: Series, interval: str, ax: Axes) -> None:
    rows = shown_rows(len(series.observed))
    fitted = series.predict(rows)
    ax.scatter(fitted["mean"], series.observed[rows], color="C0", **dots(len(rows)))
    fitted = fitted.sort_values("mean")
    ax.plot(fitted["mean"], fitted["mean"], color="0.3")
    ax.fill_between(fitted["mean"], fitted["lower"], fitted["upper"], color="0.4", alpha=0.25, lw=0)
    legends.add(ax, [legends.line("observed = fitted"), legends.band(interval)])
    ax.set(xlabel=f"fitted {plain(series.name)}", ylabel=plain(series.name))


def _curves(curves: grids.Curves, series: Series, by: str | None, interval: str, ax: Axes) -> None:
    """Draw each group's curve, with other numbers at their medians and other factors averaged."""
    few, shown = len(curves.groups) <= legends.MAX_NAMED, np.zeros(len(series.observed), dtype=bool)
    shown[shown_rows(len(shown))] = True
    style = dots(int(shown.sum()))
    for at, part in enumerate(curves.split(series.predict(curves.rows).to_numpy())):
        (level, rows), span, (mean, _, lower, upper) = curves.groups[at], curves.spans[at], part.T
        rows, colour, label = rows[shown[rows]], f"C{at}", plain(level) if by and few else None
        where = curves.positions[rows]
        where = where + curves.dodge(at) if curves.levels else where
        ax.scatter(where, series.observed[rows], color=colour if by else "0.4", **style)
        if curves.levels:
            ax.vlines(span + curves.dodge(at), lower, upper, color=colour, lw=1.5 if few else 0.8)
            ax.plot(span + curves.dodge(at), mean, "_", ms=8, mew=1.5, color=colour, label=label)
        else:
            ax.plot(span, mean, color=colour, lw=1.8 if few else 0.8, label=label)
            ax.fill_between(span, lower, upper, color=colour, alpha=0.2 if few else 0.06, lw=0)
    curves.label_axis(ax)
    marks = [] if few else [legends.line(f"one colour for each {by}")]
    legends.add(ax, [*marks, (legends.bar if curves.levels else legends.band)(interval)], by)
    ax.set_ylabel(plain(series.name))
