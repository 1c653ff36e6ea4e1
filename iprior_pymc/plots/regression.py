"""Plots of a fitted regression."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from iprior_pymc.common.display import dots, plain, shown_rows
from iprior_pymc.common.options import require_choice
from iprior_pymc.design import grids

if TYPE_CHECKING:
    from iprior_pymc.results.regression import RegressionFit

MAX_NAMED_GROUPS = 10


def plot(
    fit: "RegressionFit", x: str | None, by: str | None, kind: str, prob: float, ax: Axes | None
) -> Axes:
    """Draw the plot that suits the model; see `RegressionFit.plot`."""
    model = fit.model
    columns = grids.Columns.of(model.design)
    if x is not None:
        require_choice("x", x, [*columns.numeric, *columns.labels])
    if by is not None:
        require_choice("by", by, [name for name in columns.labels if name != x])
    if (
        x is None
        and len(columns.numeric) <= 3
        and all(len(v.factor.inputs) == 1 for v in model.design.variables)
    ):
        x = next((name for name in [*columns.numeric, *columns.labels[::-1]] if name != by), None)
    ax = ax or plt.subplots(figsize=(7, 4.5), layout="constrained")[1]
    if x is None:
        _observed_against_fitted(fit, kind, prob, ax)
    else:
        _curves(fit, columns, x, by, kind, prob, ax)
    ax.set_title(plain(model.formula.text), fontsize="medium", wrap=True)
    return ax


def _observed_against_fitted(fit: "RegressionFit", kind: str, prob: float, ax: Axes) -> None:
    model, rows = fit.model, shown_rows(len(fit.model.y))
    given = {"offset": model.offset[rows], "weights": model.observations.weights[rows]}
    fitted = fit.predict(model.data.iloc[rows], kind, prob, **given)
    ax.scatter(fitted["mean"], model.y[rows], color="C0", **dots(len(rows)))
    fitted = fitted.sort_values("mean")
    ax.plot(fitted["mean"], fitted["mean"], color="C1")
    ax.fill_between(fitted["mean"], fitted["lower"], fitted["upper"], color="C1", alpha=0.2, lw=0)
    name = plain(model.formula.response.name)
    ax.set(xlabel=f"fitted {name}", ylabel=name)


def _curves(
    fit: "RegressionFit",
    columns: grids.Columns,
    x: str,
    by: str | None,
    kind: str,
    prob: float,
    ax: Axes,
) -> None:
    """Draw each group's curve, with other numbers at their medians and other factors averaged."""
    model = fit.model
    by = by or next((name for name in columns.labels if name != x), None)
    curves = grids.Curves(model.data, columns, x, by)
    predicted = fit.predict(curves.rows, kind, prob, new_groups="average", offset=0.0).to_numpy()

    few, shown = len(curves.groups) <= MAX_NAMED_GROUPS, np.zeros(len(model.y), dtype=bool)
    shown[shown_rows(len(shown))] = True
    observed, style = model.y - model.offset, dots(int(shown.sum()))
    for at, part in enumerate(curves.split(predicted)):
        (level, rows), span, (mean, _, lower, upper) = curves.groups[at], curves.spans[at], part.T
        rows, colour, label = rows[shown[rows]], f"C{at}", plain(level) if by and few else None
        where = (
            curves.positions[rows] + curves.dodge(at) if curves.levels else curves.positions[rows]
        )
        ax.scatter(where, observed[rows], color=colour if by else "0.4", **style)
        if curves.levels:
            reach = [mean - lower, upper - mean]
            ax.errorbar(span + curves.dodge(at), mean, reach, fmt="o", color=colour, label=label)
        else:
            ax.plot(span, mean, color=colour, lw=1.8 if few else 0.8, label=label)
            ax.fill_between(span, lower, upper, color=colour, alpha=0.2 if few else 0.06, lw=0)
    curves.label_axis(ax)
    if by and few:
        ax.legend(title=plain(by), frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    less = " less offset" if model.offset.any() else ""
    ax.set(xlabel=plain(x), ylabel=plain(model.formula.response.name) + less)
