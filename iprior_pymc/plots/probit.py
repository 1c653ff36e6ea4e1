"""Plots of a fitted probit model."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from iprior_pymc.common.display import plain, shown_rows
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice
from iprior_pymc.data import table
from iprior_pymc.design import grids
from iprior_pymc.plots import legends, probit_curves, probit_panels

KINDS = ("curve", "surface", "fitted", "elbo")
SURFACE_POINTS = 50
MAX_POINTS = 5000


def plot(
    fit: probit_panels.Classes,
    kind: str | None,
    x: str | None,
    y: str | None,
    by: str | None,
    classes: Any,
    prob: float,
    ax: Axes | None,
) -> Axes | Figure:
    """Draw the plot asked for, or the one that suits the model; see `ProbitFit.plot`."""
    columns = grids.Columns.of(fit.design)
    if kind is None:
        widths = [len(v.factor.inputs) for v in fit.design.variables]
        kind = "curve" if x or max(widths) == 1 else "surface" if max(widths) == 2 else "fitted"
        kind = "surface" if y else kind if fit.design.terms else "fitted"
    require_choice("kind", kind, KINDS)
    if kind == "fitted":
        return _fitted(fit, ax)

    shown = list(range(len(fit.keys) == 2, len(fit.keys)))
    if classes is not None:
        wanted = pd.Series(np.atleast_1d(np.array(classes, dtype=object)), name="classes")
        shown = list(table.known_labels(wanted, fit.keys))
    if by is not None:
        require_choice("by", by, [name for name in columns.labels if name != x])
    if kind == "curve":
        choices = [name for name in [*columns.numeric, *columns.labels[::-1]] if name != by]
        require_choice("x", x := x or columns.along(fit.data, by) or "", choices)
        return probit_curves.plot(fit, columns, x, by, shown, prob, ax)
    if len(columns.numeric) < 2:
        raise InputError("A surface needs two numeric predictors.")
    pairs = (v.factor.inputs for v in fit.design.variables if len(v.factor.inputs) == 2)
    order = [*(each.columns[0] for pair in pairs for each in pair), *columns.numeric]
    require_choice("x", x := x or next(name for name in order if name != y), columns.numeric)
    y = y or next(name for name in order if name != x)
    require_choice("y", y, [name for name in columns.numeric if name != x])
    return _surfaces(fit, columns, x, y, by, shown, ax)


def plot_elbo(fit: probit_panels.Classes, elbo: pd.Series, ax: Axes | None) -> Axes:
    """Draw the ELBO after each step."""
    (ax,) = probit_panels.make(1, 1, ax)
    ax.plot(elbo.index + 1, elbo, marker="." if len(elbo) < 100 else None)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="step", ylabel="ELBO")
    return probit_panels.titled(fit, [ax])


def _fitted(fit: probit_panels.Classes, ax: Axes | None) -> Axes:
    """Spread the training rows by class, and by the probability of the event or their own class.

    Counts are shown by their share of events.
    """
    (ax,) = probit_panels.make(1, 1, ax)
    rows, binary = shown_rows(len(fit.data), MAX_POINTS), len(fit.keys) == 2
    offset = fit.offset[rows]
    predicted = fit.predict(fit.data.iloc[rows], offset=offset).to_numpy()
    if (trials := fit.counts[rows].sum(axis=1)).max() > 1 and binary:
        shares, sizes = fit.counts[rows, 1] / trials, 8 + 70 * trials / trials.max()
        ax.scatter(
            predicted[:, 1], shares, sizes, alpha=0.5, lw=0, label="row, sized by its trials"
        )
        ax.axline((shares.mean(),) * 2, slope=1, color="0.5", lw=0.8, label="observed = fitted")
        ax.set(xlabel=plain(f"fitted {fit.names[1]}"), ylabel="observed share")
        ax.legend(loc="upper left")
        return probit_panels.titled(fit, [ax])
    at, labels = np.nonzero(fit.counts[rows])
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(at))
    chance = predicted[at, 1 if binary else labels]
    right = predicted[at].argmax(axis=1) == labels
    for chosen, name, colour in ((right, "rightly", "C0"), (~right, "wrongly", "C1")):
        ax.scatter(
            chance[chosen], (labels + jitter)[chosen], 12, colour, alpha=0.6, lw=0, label=name
        )
    ax.set_yticks(range(len(fit.keys)), list(map(plain, fit.keys)))
    ax.set(xlim=(-0.02, 1.02), ylabel=plain(f"observed {fit.design.formula.response.name}"))
    ax.set_xlabel(plain(fit.names[1]) if binary else "probability of the observed class")
    ax.legend(title="classified", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return probit_panels.titled(fit, [ax])


def _surfaces(
    fit: probit_panels.Classes,
    columns: grids.Columns,
    x: str,
    y: str,
    by: str | None,
    shown: list[int],
    ax: Axes | None,
) -> Any:
    """Map each class's probability, with a row of panels for each group."""
    data = fit.data
    if by is None and columns.labels and data[columns.labels[0]].nunique() <= 6:
        by = columns.labels[0]
    groups = grids.groups(data, by)
    if len(groups) > legends.MAX_NAMED:
        raise InputError(f"by={by!r} has over {legends.MAX_NAMED} levels, too many for panels.")
    layout = (len(groups), len(shown)) if len(shown) > 1 else (1, len(groups))
    axes = probit_panels.make(*layout, ax)
    across, up = (grids.span(data[name], SURFACE_POINTS) for name in (x, y))
    grid = pd.merge(up.rename(y), across.rename(x), how="cross")
    xs, ys = grids.axis_values(data[x]), grids.axis_values(data[y])
    remaining = iter(axes)
    for level, rows in groups:
        predicted = probit_panels.predict(
            fit, grid.assign(**{by: data[by].iloc[rows[0]]}) if by else grid
        ).to_numpy()
        rows = rows[shown_rows(len(rows), MAX_POINTS)]
        for label, panel in zip(shown, remaining, strict=False):
            heights = predicted[:, label].reshape(len(up), len(across))
            filled = panel.contourf(across, up, heights, np.linspace(0, 1, 11), cmap="YlOrRd")
            own = 2 * fit.counts[rows, label] >= fit.counts[rows].sum(axis=1)
            for chosen, colour, size in ((~own, "0.6", 6), (own, "black", 12)):
                panel.scatter(xs[rows[chosen]], ys[rows[chosen]], size, colour, lw=0.3, ec="white")
            title = plain(fit.names[label]) + (plain(f"\n{by} = {level}") if by else "")
            panel.set_title(title, fontsize="medium")
            panel.set(xlabel=plain(x), ylabel=plain(y))
            if len(axes) > 1:
                _label_edges(panel)
    axes[0].figure.colorbar(
        filled,
        ax=axes,
        label="probability\n(black dots: rows of that class)",
        shrink=0.9,
        aspect=30,
    )
    return probit_panels.titled(fit, axes)


def _label_edges(panel: Axes) -> None:
    """Name an axis only where its ticks are labelled."""
    if not panel.get_xticklabels():
        panel.set_xlabel("")
    if not panel.get_yticklabels():
        panel.set_ylabel("")
