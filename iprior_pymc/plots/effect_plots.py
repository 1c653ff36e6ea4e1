"""Plots of the tables that `effect`, `slopes` and `group_effects` give."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    LogLocator,
    MaxNLocator,
    NullFormatter,
    ScalarFormatter,
    StrMethodFormatter,
)

from iprior_pymc.common.display import plain
from iprior_pymc.common.errors import InputError
from iprior_pymc.design.grids import axis_values
from iprior_pymc.plots import legends

MAX_PANELS = 12
_MAX_TICKS = 30


def panels(names: Sequence[str], draw: Callable[[str, Axes], None], ax: Any) -> Axes | Figure:
    """Draw one panel for each name, on the given axes or in a new figure."""
    if ax is None:
        columns = min(len(names), 2 if len(names) == 4 else 3)
        rows = -(-len(names) // columns)
        size = (7, 4.5) if len(names) == 1 else (4.6 * columns, 3.4 * rows)
        figure = plt.figure(figsize=size, layout="constrained")
        ax = [figure.add_subplot(rows, columns, at + 1) for at in range(len(names))]
    axes = np.ravel(ax)
    if len(axes) < len(names):
        raise InputError(f"This plot has {len(names)} panels, but ax holds {len(axes)} axes.")
    for name, each in zip(names, axes, strict=False):
        draw(name, each)
    return axes[0] if len(names) == 1 else axes[0].figure


def _split(effect: pd.DataFrame, levels: list[int]) -> list[tuple[str | None, pd.DataFrame]]:
    """Split a table by some levels of its index, naming the parts if they are few."""
    if not levels:
        return [(None, effect)]
    keys = [effect.index.get_level_values(level) for level in levels]
    parts = effect.groupby(keys, sort=False, observed=True)
    named = len(parts) <= legends.MAX_NAMED + ("class" in effect.index.names)
    return [(plain(", ".join(map(str, key))) if named else None, part) for key, part in parts]


def _finish(effect: pd.DataFrame, levels: list[int], key: Any, ax: Axes) -> None:
    title = ", ".join(str(effect.index.names[level]) for level in levels)
    unnamed = levels and not ax.get_legend_handles_labels()[0]
    legends.add(ax, [legends.line(f"one for each {title}"), key] if unnamed else [key], title)


def _zero(ax: Axes) -> None:
    ax.axhline(0, color="0.6", lw=0.8, zorder=0)


def ratio_axis(ax: Axes, axis: Literal["x", "y"] = "y") -> None:
    """Put ratios on a log scale with plain numbers, and mark 1."""
    ax.set(**{f"{axis}scale": "log"})
    (ax.axhline if axis == "y" else ax.axvline)(1, color="0.6", lw=0.8, zorder=0)
    ax.autoscale(axis=axis)
    ticks = ax.yaxis if axis == "y" else ax.xaxis
    low, high = ticks.get_view_interval()
    steps = LogLocator(subs=(1, 2, 5) if high < 1e3 * low else (1,))
    ticks.set_major_locator(steps if high > 5 * low else MaxNLocator(6))
    ticks.set_major_formatter(StrMethodFormatter("{x:g}"))
    ticks.set_minor_formatter(NullFormatter())


def forest(found: pd.DataFrame, label: str, interval: str, is_ratio: bool, ax: Axes | None) -> Axes:
    """Draw each row's interval on a line of its own, from the top down."""
    ax = ax or plt.subplots(figsize=(6.5, 1.3 + 0.3 * len(found)), layout="constrained")[1]
    names = [", ".join(map(str, key)) if isinstance(key, tuple) else key for key in found.index]
    ax.hlines(range(len(found)), found["lower"], found["upper"], color="C0")
    ax.plot(found["mean"], range(len(found)), "o", color="C0", ms=5)
    ax.set_yticks(range(len(found)), [*map(plain, names)])
    ax.set(ylim=(len(found) - 0.5, -0.5), xlabel=plain(f"{label}, with its {interval}"))
    if is_ratio:
        ratio_axis(ax, "x")
    else:
        ax.axvline(0, color="0.6", lw=0.8, zorder=0)
    return ax


def curves(
    effect: pd.DataFrame,
    along: int,
    band: str,
    ax: Axes,
    rug: np.ndarray | None = None,
    zero: bool = True,
) -> None:
    """Draw a curve and band along one level of the index, for each value of the others."""
    others = [level for level in range(effect.index.nlevels) if level != along]
    parts = _split(effect, others)
    few = len(parts) <= legends.MAX_NAMED + 1
    for at, (name, part) in enumerate(parts):
        x, colour = axis_values(part.index.get_level_values(along).to_series()), f"C{at}"
        ax.plot(x, part["mean"], color=colour, lw=1.8 if few else 0.8, label=name)
        ax.fill_between(
            x, part["lower"], part["upper"], color=colour, alpha=0.2 if few else 0.04, lw=0
        )
    if isinstance(ticks := ax.xaxis.get_major_formatter(), ScalarFormatter):
        ticks.set_useOffset(False)  # or years would be written as -1.0 + 1.96e3
    if rug is not None:
        at_foot = ax.get_xaxis_transform()
        ax.plot(rug, np.full(len(rug), 0.02), "|", transform=at_foot, color="0.3", alpha=0.4)
    if zero:
        _zero(ax)
    ax.set_xlabel(plain(effect.index.names[along]))
    _finish(effect, others, legends.band(band), ax)


def intervals(
    effect: pd.DataFrame, bar: str, ax: Axes, sort: bool = True, zero: bool = True
) -> None:
    """Draw an interval for each value of one level of the index: the one with the most."""
    index = effect.index
    inputs = max(index.nlevels - (index.names[-1] == "class"), 1)
    along = max(range(inputs), key=lambda level: len(index.unique(level)))
    others = [level for level in range(index.nlevels) if level != along]
    order, label = index.unique(along), plain(index.names[along] or "row")
    many = len(order) > _MAX_TICKS
    if many and sort:
        means = effect["mean"].groupby(index.get_level_values(along), observed=True).mean()
        order, label = means.sort_values(kind="stable").index, f"{label}, sorted by estimate"
    parts = _split(effect, others)
    for at, (name, part) in enumerate(parts):
        x = order.get_indexer(part.index.get_level_values(along)) + 0.6 * (
            (at + 0.5) / len(parts) - 0.5
        )
        ax.vlines(
            x,
            part["lower"],
            part["upper"],
            color=f"C{at}",
            lw=0.8 if many else 1.5,
            alpha=0.5 if many else 1,
        )
        ax.plot(
            x,
            part["mean"],
            "o-" if many and not sort else "o",
            lw=1,
            color=f"C{at}",
            ms=2 if many else 5,
            label=name,
        )
    if not many:
        names = [plain(each) for each in order]
        upright = sum(map(len, names)) + len(names) > 40
        ax.set_xticks(range(len(order)), names, rotation=90 * upright)
        ax.set_xlim(-0.5, len(order) - 0.5)
    elif sort:
        ax.set_xticks([])
    else:
        ticks = [int(at) for at in MaxNLocator(4, integer=True).tick_values(0, len(order) - 1)]
        ticks = [at for at in ticks if at < len(order)]
        ax.set_xticks(ticks, [plain(order[at]) for at in ticks], rotation=20)
    if zero:
        _zero(ax)
    ax.set_xlabel(label)
    _finish(effect, others, legends.bar(bar), ax)


def surface(effect: pd.DataFrame, places: list[np.ndarray], interval: str, ax: Axes) -> None:
    """Draw the mean over two numeric levels, hatched where the interval includes 0.

    Dots mark the `places` of the data.
    """
    mean, lower, upper = (effect[name].unstack(0) for name in ("mean", "lower", "upper"))
    x, y = (axis_values(each.to_series()) for each in (mean.columns, mean.index))
    reach = np.abs(mean.to_numpy()).max() or 1.0
    levels = MaxNLocator(14, symmetric=True).tick_values(-reach, reach)
    filled = ax.contourf(x, y, mean, levels, cmap="RdBu_r")
    unclear = np.minimum(-lower, upper)
    ax.contourf(x, y, unclear, [0, np.inf], colors="none", hatches=["//"]).set(
        edgecolor="0.6", linewidth=0
    )
    ax.scatter(places[0], places[1], s=9, color="black", edgecolor="white", lw=0.3)
    ax.figure.colorbar(filled, ax=ax, label=f"effect\n(hatched: {interval} includes 0)")
    ax.set(xlabel=plain(effect.index.names[0]), ylabel=plain(effect.index.names[1]))
