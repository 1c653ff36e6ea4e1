"""Plots of a fitted regression."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from iprior_pymc import grids, table
from iprior_pymc.display import plain
from iprior_pymc.model import require_choice

if TYPE_CHECKING:
    from iprior_pymc.regression.fit import RegressionFit

MAX_POINTS = 20_000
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


def _shown_rows(size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(size, min(size, MAX_POINTS), replace=False))


def _dots(size: int) -> dict[str, Any]:
    return {"s": 12 if size < 2000 else 4, "alpha": 0.45 if size < 2000 else 0.2, "linewidths": 0}


def _observed_against_fitted(fit: "RegressionFit", kind: str, prob: float, ax: Axes) -> None:
    model, rows = fit.model, _shown_rows(len(fit.model.y))
    given = {"offset": model.offset[rows], "weights": model.observations.weights[rows]}
    fitted = fit.predict(model.data.iloc[rows], kind, prob, **given)
    ax.scatter(fitted["mean"], model.y[rows], color="C0", **_dots(len(rows)))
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
    model, data = fit.model, fit.model.data
    factors = [name for name in columns.labels if name != x]
    by = by or (factors[0] if factors else None)
    groups = grids.groups(data, by)
    along_labels = x in columns.labels
    positions, levels = table.labels(data[x]) if along_labels else (grids.axis_values(data[x]), [])

    points = max(grids.POINTS // len(groups), 50)
    spans = [
        np.unique(positions[rows]) if along_labels else grids.span(data[x].iloc[rows], points)
        for _, rows in groups
    ]
    new = grids.typical(data, columns, sum(map(len, spans)), skip=[x, *factors])
    new[x] = (
        np.array(levels)[np.concatenate(spans)]
        if along_labels
        else pd.concat(spans, ignore_index=True)
    )
    for name in factors:
        new[name] = grids.UNSEEN
    if by:
        new[by] = np.repeat([level for level, _ in groups], list(map(len, spans)))
    predicted = fit.predict(new, kind, prob, new_groups="average", offset=0.0).to_numpy()

    few, shown = len(groups) <= MAX_NAMED_GROUPS, np.zeros(len(data), dtype=bool)
    shown[_shown_rows(len(data))] = True
    parts = np.split(predicted, np.cumsum(list(map(len, spans)))[:-1])
    for at, ((level, rows), span, part) in enumerate(zip(groups, spans, parts, strict=True)):
        mean, _, lower, upper = part.T
        rows, colour = rows[shown[rows]], f"C{at}"
        dodge = 0.5 * ((at + 0.5) / len(groups) - 0.5)
        where = positions[rows] + dodge if along_labels else positions[rows]
        ax.scatter(
            where,
            (model.y - model.offset)[rows],
            color=colour if by else "0.4",
            **_dots(int(shown.sum())),
        )
        label = plain(level) if by and few else None
        if along_labels:
            ax.errorbar(
                span + dodge, mean, [mean - lower, upper - mean], fmt="o", color=colour, label=label
            )
        else:
            ax.plot(span, mean, color=colour, lw=1.8 if few else 0.8, label=label)
            ax.fill_between(span, lower, upper, color=colour, alpha=0.2 if few else 0.06, lw=0)
    if along_labels:
        step = -(-len(levels) // 40)
        ax.set_xticks(
            range(0, len(levels), step),
            list(map(plain, levels[::step])),
            rotation=90 * (len(levels) > 8),
        )
    if by and few:
        ax.legend(title=plain(by), frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    less = " less offset" if model.offset.any() else ""
    ax.set(xlabel=plain(x), ylabel=plain(model.formula.response.name) + less)
