"""Fitted survival curves over their Kaplan-Meier estimates."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from iprior_pymc.common.display import plain
from iprior_pymc.plots import legends


class Curve(NamedTuple):
    """A group's `fitted` summary along a grid, and its estimate after its events' `times`."""

    name: str | None
    fitted: np.ndarray
    times: np.ndarray
    estimate: np.ndarray
    end: float


def plot(
    grid: np.ndarray,
    curves: list[Curve],
    time: str,
    by: str | None,
    interval: str,
    title: str,
    ax: Axes | None,
) -> Axes:
    """Draw each pair of curves as far as its group was followed; see `SurvivalFit.plot`."""
    ax = ax or plt.subplots(figsize=(7, 4.5), layout="constrained")[1]
    for at, (name, fitted, times, estimate, end) in enumerate(curves):
        shown, colour = slice(np.searchsorted(grid, end) + 1), f"C{at}"
        mean, _, lower, upper = fitted[:, shown]
        ax.plot(grid[shown], mean, color=colour, lw=1.8, label=plain(name) if by else None)
        ax.fill_between(grid[shown], lower, upper, color=colour, alpha=0.2, lw=0)
        heights = np.r_[1, estimate]
        ax.step(
            np.r_[grid[0], times, end],
            np.r_[heights, heights[-1]],
            where="post",
            color=colour,
            lw=0.8,
        )
    ax.set(xlabel=plain(time), ylabel="chance of surviving", ylim=(0, 1.02))
    ax.set_title(plain(title), fontsize="medium", wrap=True)
    legends.add(ax, [legends.line("Kaplan-Meier"), legends.band(interval)], by)
    return ax
