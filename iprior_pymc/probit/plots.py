"""Plots of a fitted probit model."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from iprior_pymc import grids, table
from iprior_pymc.display import plain, shown_rows
from iprior_pymc.errors import InputError
from iprior_pymc.model import require_choice

if TYPE_CHECKING:
    from iprior_pymc.probit.fit import ProbitFit

KINDS = ("curve", "surface", "fitted", "elbo")
DRAWS = 400
SURFACE_POINTS = 50
MAX_POINTS = 5000
MAX_NAMED_GROUPS = 10
_BINS = 15


def plot(
    fit: "ProbitFit",
    kind: str | None,
    x: str | None,
    y: str | None,
    by: str | None,
    classes: Any,
    prob: float,
    ax: Axes | None,
) -> Axes | Figure:
    """Draw the plot asked for, or the one that suits the model; see `ProbitFit.plot`."""
    model = fit.model
    columns = grids.Columns.of(model.design)
    if kind is None:
        widths = [len(v.factor.inputs) for v in model.design.variables]
        kind = "curve" if x or max(widths) == 1 else "surface" if max(widths) == 2 else "fitted"
        kind = "surface" if y else kind
    require_choice("kind", kind, KINDS)
    if kind == "elbo":
        return _elbo(fit, ax)
    if kind == "fitted":
        return _fitted(fit, ax)

    shown = list(range(len(model.classes) == 2, len(model.classes)))
    if classes is not None:
        wanted = pd.Series(np.atleast_1d(np.array(classes, dtype=object)), name="classes")
        shown = list(table.known_labels(wanted, model.response.keys))
    if by is not None:
        require_choice("by", by, [name for name in columns.labels if name != x])
    if kind == "curve":
        choices = [name for name in [*columns.numeric, *columns.labels[::-1]] if name != by]
        require_choice("x", x := x or next(iter(choices), ""), choices)
        return _curves(fit, columns, x, by, shown, prob, ax)
    if len(columns.numeric) < 2:
        raise InputError("A surface needs two numeric predictors.")
    pairs = (v.factor.inputs for v in model.design.variables if len(v.factor.inputs) == 2)
    order = [*(each.columns[0] for pair in pairs for each in pair), *columns.numeric]
    require_choice("x", x := x or next(name for name in order if name != y), columns.numeric)
    y = y or next(name for name in order if name != x)
    require_choice("y", y, [name for name in columns.numeric if name != x])
    return _surfaces(fit, columns, x, y, by, shown, ax)


def _panels(
    rows: int, columns: int, ax: Axes | None, size: tuple[float, float] = (3.0, 2.8)
) -> list[Axes]:
    if rows * columns == 1:
        return [ax or plt.subplots(figsize=(7, 4.5), layout="constrained")[1]]
    if ax is not None:
        raise InputError(f"This plot has {rows * columns} panels: choose one class, or drop ax.")
    count = rows * columns
    if rows == 1 and columns > 5:
        rows, columns = -(-count // 4), 4
    figure = plt.figure(figsize=(size[0] * columns + 1, size[1] * rows + 0.5), layout="constrained")
    axes = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for spare in axes[count:]:
        spare.remove()
    return list(axes[:count])


def _whole(fit: "ProbitFit", axes: list[Axes]) -> Any:
    """Add the formula as a title, and return the one Axes or the Figure."""
    title = plain(fit.model.formula.text)
    if len(axes) == 1:
        axes[0].set_title(f"{title}\n{axes[0].get_title()}".strip(), fontsize="medium", wrap=True)
        return axes[0]
    axes[0].figure.suptitle(title, fontsize="medium")
    return axes[0].figure


def _predict(fit: "ProbitFit", new: pd.DataFrame, prob: float | None = None) -> pd.DataFrame:
    """Predict on a grid: factors that it lacks are averaged over, and the offset is its median."""
    model = fit.model
    new = grids.complete(model.data, grids.Columns.of(model.design), new)
    offset = float(np.median(model.offset))
    return fit.predict(new, prob=prob, new_groups="average", offset=offset, draws=DRAWS)


def _elbo(fit: "ProbitFit", ax: Axes | None) -> Axes:
    if fit.method not in ("vem", "advi"):
        raise InputError(f"The ELBO follows vem or advi, and this fit is by {fit.method}.")
    (ax,) = _panels(1, 1, ax)
    ax.plot(fit.elbo.index + 1, fit.elbo, marker="." if len(fit.elbo) < 100 else None)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="step", ylabel="ELBO")
    return _whole(fit, [ax])


def _fitted(fit: "ProbitFit", ax: Axes | None) -> Axes:
    """Spread the training rows by class, and by the probability of the event or their own class."""
    model, (ax,) = fit.model, _panels(1, 1, ax)
    rows, binary = shown_rows(len(model.y), MAX_POINTS), len(model.classes) == 2
    offset = model.offset[rows]
    predicted = fit.predict(model.data.iloc[rows], offset=offset, draws=DRAWS).to_numpy()
    at, labels = np.nonzero(model.counts[rows])
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(at))
    chance = predicted[at, 1 if binary else labels]
    right = predicted[at].argmax(axis=1) == labels
    for chosen, name, colour in ((right, "classified rightly", "C0"), (~right, "wrongly", "C3")):
        ax.scatter(
            chance[chosen], (labels + jitter)[chosen], 12, colour, alpha=0.6, lw=0, label=name
        )
    ax.set_yticks(range(len(model.classes)), list(map(plain, model.response.keys)))
    ax.set(xlim=(-0.02, 1.02), ylabel=plain(f"observed {model.formula.response.name}"))
    ax.set_xlabel(
        plain(model._probability_name(1)) if binary else "probability of the observed class"
    )
    ax.legend()
    return _whole(fit, [ax])


def _observed_shares(
    positions: np.ndarray, counts: np.ndarray, pooled: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pool rows by position, in bins if `pooled` and there are many: centres, shares, totals."""
    centres, bins = np.unique(positions, return_inverse=True)
    if pooled and len(centres) > 2 * _BINS:
        firsts = np.arange(_BINS) * len(centres) // _BINS
        bins = np.searchsorted(firsts, bins, side="right") - 1
        centres = centres[firsts + len(centres) // (2 * _BINS)]
    sums = np.array([np.bincount(bins, each) for each in counts.T]).T
    return centres, sums / sums.sum(axis=1, keepdims=True), sums.sum(axis=1)


def _curves(
    fit: "ProbitFit",
    columns: grids.Columns,
    x: str,
    by: str | None,
    shown: list[int],
    prob: float,
    ax: Axes | None,
) -> Any:
    """Draw a curve for each group in a panel for each class or, with no groups, for each class."""
    model, data = fit.model, fit.model.data
    by = by or next((name for name in columns.labels if name != x), None)
    curves = grids.Curves(data, columns, x, by)
    groups, positions, along_labels = curves.groups, curves.positions, bool(curves.levels)
    parts = curves.split(
        _predict(fit, curves.rows, prob).to_numpy().reshape(len(curves.rows), 4, -1)
    )

    axes = _panels(1, len(shown) if by else 1, ax, (3.6, 3.2))
    series = len(groups) if by else len(shown)
    colours, few = (
        plt.get_cmap("tab10" if series <= 10 else "tab20"),
        len(groups) <= MAX_NAMED_GROUPS,
    )
    for group, ((level, rows), span) in enumerate(zip(groups, curves.spans, strict=True)):
        centres, shares, totals = _observed_shares(
            positions[rows], model.counts[rows], not along_labels
        )
        for place, label in enumerate(shown):
            panel, at = (axes[place], group) if by else (axes[0], place)
            mean, _, lower, upper = parts[group][:, :, label].T
            colour, name = (
                colours(at % colours.N),
                plain(level if by else model.response.keys[label]),
            )
            if along_labels:
                dodge = 0.6 * ((at + 0.5) / series - 0.5)
                panel.vlines(span + dodge, lower, upper, color=colour)
                panel.plot(span + dodge, mean, "o", ms=4, color=colour, label=name)
                panel.plot(centres + dodge, shares[:, label], "x", ms=4, color=colour, alpha=0.6)
                continue
            panel.plot(span, mean, color=colour, lw=1.8 if few else 0.8, label=name)
            panel.fill_between(span, lower, upper, color=colour, alpha=0.2 if few else 0.04, lw=0)
            if few:
                sizes = 6 + 20 * totals / totals.max()
                panel.scatter(centres, shares[:, label], sizes, color=colour, alpha=0.5, lw=0)
    for panel, label in zip(axes, shown, strict=False):
        single = by or len(shown) == 1
        panel.set(
            xlabel=plain(x),
            ylabel=plain(model._probability_name(label)) if single else "probability",
        )
        panel.set_ylim(-0.03, 1.03)
        curves.label_axis(panel)
    if series > 1 and few:
        title = plain(by or model.formula.response.name)
        axes[-1].legend(title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return _whole(fit, axes)


def _surfaces(
    fit: "ProbitFit",
    columns: grids.Columns,
    x: str,
    y: str,
    by: str | None,
    shown: list[int],
    ax: Axes | None,
) -> Any:
    """Map each class's probability, with a row of panels for each group."""
    model, data = fit.model, fit.model.data
    if by is None and columns.labels and data[columns.labels[0]].nunique() <= 6:
        by = columns.labels[0]
    groups = grids.groups(data, by)
    if len(groups) > MAX_NAMED_GROUPS:
        raise InputError(f"by={by!r} has over {MAX_NAMED_GROUPS} levels, too many for panels.")
    layout = (len(groups), len(shown)) if len(shown) > 1 else (1, len(groups))
    axes = _panels(*layout, ax)
    across, up = (grids.span(data[name], SURFACE_POINTS) for name in (x, y))
    grid = pd.merge(up.rename(y), across.rename(x), how="cross")
    xs, ys = grids.axis_values(data[x]), grids.axis_values(data[y])
    panels = iter(axes)
    for level, rows in groups:
        predicted = _predict(
            fit, grid.assign(**{by: data[by].iloc[rows[0]]}) if by else grid
        ).to_numpy()
        rows = rows[shown_rows(len(rows), MAX_POINTS)]
        for label, panel in zip(shown, panels, strict=False):
            heights = predicted[:, label].reshape(len(up), len(across))
            filled = panel.contourf(across, up, heights, np.linspace(0, 1, 11), cmap="YlOrRd")
            own = 2 * model.counts[rows, label] >= model.counts[rows].sum(axis=1)
            for chosen, colour, size in ((~own, "0.6", 4), (own, "black", 7)):
                panel.scatter(xs[rows[chosen]], ys[rows[chosen]], size, colour, lw=0)
            title = plain(model._probability_name(label)) + (
                plain(f"\n{by} = {level}") if by else ""
            )
            panel.set_title(title, fontsize="medium")
            panel.set(xlabel=plain(x), ylabel=plain(y))
            if len(axes) > 1:
                panel.label_outer()
    axes[0].figure.colorbar(
        filled, ax=axes, label="probability (black: rows of that class)", shrink=0.9, aspect=30
    )
    return _whole(fit, axes)
