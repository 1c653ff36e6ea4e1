"""The plot of a probit model's probabilities along one predictor."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from iprior_pymc.common.display import interval_name, plain
from iprior_pymc.design import grids
from iprior_pymc.plots import legends, probit_panels

_BINS = 15
_TRIALS_IN_A_BIN = 15


def _observed_shares(
    positions: np.ndarray, counts: np.ndarray, pooled: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pool rows by position, in bins if `pooled` and there are many: centres, shares, totals."""
    centres, bins = np.unique(positions, return_inverse=True)
    count = int(np.clip(counts.sum() // _TRIALS_IN_A_BIN, 3, _BINS))
    if pooled and len(centres) > 2 * count:
        firsts = np.arange(count) * len(centres) // count
        bins = np.searchsorted(firsts, bins, side="right") - 1
        centres = centres[firsts + len(centres) // (2 * count)]
    sums = np.array([np.bincount(bins, each) for each in counts.T]).T
    return centres, sums / sums.sum(axis=1, keepdims=True), sums.sum(axis=1)


def plot(
    fit: probit_panels.Classes,
    columns: grids.Columns,
    x: str,
    by: str | None,
    shown: list[int],
    prob: float,
    ax: Axes | None,
) -> Any:
    """Draw a curve for each group in a panel for each class or, with no groups, for each class."""
    data = fit.data
    by = by or columns.beside(x)
    curves = grids.Curves(fit.design, data, x, by)
    groups, positions, along_labels = curves.groups, curves.positions, bool(curves.levels)
    parts = curves.split(
        probit_panels.predict(fit, curves.rows, prob).to_numpy().reshape(len(curves.rows), 4, -1)
    )

    axes = probit_panels.make(1, len(shown) if by else 1, ax, (3.6, 3.2))
    series = len(groups) if by else len(shown)
    colours, few = (
        plt.get_cmap("tab10" if series <= 10 else "tab20"),
        len(groups) <= legends.MAX_NAMED,
    )
    shade = min(0.2, 0.5 / len(groups))
    for group, ((level, rows), span) in enumerate(zip(groups, curves.spans, strict=True)):
        centres, shares, totals = _observed_shares(
            positions[rows], fit.counts[rows], not along_labels
        )
        for place, label in enumerate(shown):
            panel, at = (axes[place], group) if by else (axes[0], place)
            mean, _, lower, upper = parts[group][:, :, label].T
            colour, name = (
                colours(at % colours.N),
                plain(level if by else fit.keys[label]),
            )
            if along_labels:
                dodge = 0.6 * ((at + 0.5) / series - 0.5)
                panel.vlines(span + dodge, lower, upper, color=colour)
                panel.plot(span + dodge, mean, "o", ms=4, color=colour, label=name)
                panel.plot(centres + dodge, shares[:, label], "x", ms=5, mew=0.8, color="0.15")
                continue
            panel.plot(span, mean, color=colour, lw=1.8 if few else 0.8, label=name)
            panel.fill_between(span, lower, upper, color=colour, alpha=shade, lw=0)
            if few:
                sizes = 6 + 20 * totals / totals.max()
                panel.scatter(centres, shares[:, label], sizes, color=colour, alpha=0.5, lw=0)
    top = max(panel.dataLim.ymax for panel in axes)
    top = top if 0 < top < 0.75 else 1.0  # rare events would be a flat line at 0
    for panel, label in zip(axes, shown, strict=False):
        single = by or len(shown) == 1
        panel.set(
            xlabel=plain(x),
            ylabel=plain(fit.names[label]) if single else "probability",
        )
        panel.set_ylim(-0.03 * top, 1.03 * top)
        curves.label_axis(panel)
    interval = interval_name(prob) + grids.conditions(fit.design, columns, x, by)
    marks: list[Any] = [] if few else [legends.line(f"one colour for each {by}")]
    marks.append((legends.bar if along_labels else legends.band)(interval))
    if few or along_labels:
        marks.append(legends.mark("observed share", "x" if along_labels else "."))
    title = (by or fit.design.formula.response.name) if series > 1 and few else None
    legends.add(max(axes, key=lambda panel: panel.get_position().x1), marks, title)
    return probit_panels.titled(fit, axes)
