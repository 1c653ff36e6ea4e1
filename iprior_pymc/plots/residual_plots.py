"""Plots of residuals."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from iprior_pymc.common.display import dots, plain, shown_rows
from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.design import grids

_BINS = 15
_MAX_TICKS = 20
_ROWS_IN_A_BIN = 10


def plot(residuals: pd.Series, against: pd.Series, kind: str, ax: Axes | None) -> Axes:
    """Draw residuals against a column, or against normal quantiles. Names label the axes."""
    ax = ax or plt.subplots(figsize=(7, 4.5), layout="constrained")[1]
    values, rows = residuals.to_numpy(), shown_rows(len(residuals))
    if kind == "qq":
        _quantiles(values, ax)
    elif _holds_labels(against):
        _boxes(values, against, ax)
    else:
        x = grids.axis_values(against)
        ax.scatter(x[rows], values[rows], color="0.3", **dots(len(rows)))
        _trend(x, values, ax)
    if kind != "qq":
        ax.axhline(0, color="0.5", lw=0.8, zorder=0)
        ax.set_xlabel(plain(against.name))
    ax.set_ylabel(plain(residuals.name))
    return ax


def _holds_labels(column: pd.Series) -> bool:
    try:
        return table.is_labels(column)
    except InputError:  # the model accepted this ambiguous text, so it was wrapped in C()
        return True


def _quantiles(values: np.ndarray, ax: Axes) -> None:
    size = len(values)
    extremes = np.arange(min(size, 200))
    ranks = np.unique([*shown_rows(size), *extremes, *(size - 1 - extremes)])
    normal = ndtri((ranks + 0.5) / size)
    ax.scatter(normal, np.sort(values)[ranks], color="0.3", **dots(min(size, 1000)))
    ax.plot(normal[[0, -1]], values.mean() + values.std() * normal[[0, -1]], color="C1")
    ax.set_xlabel("standard normal quantile")


def _boxes(values: np.ndarray, column: pd.Series, ax: Axes) -> None:
    groups = grids.groups(column.to_frame("level"), "level")
    ax.boxplot([values[rows] for _, rows in groups], flierprops={"markersize": 2})
    ticks = range(0, len(groups), -(-len(groups) // _MAX_TICKS))
    names = [plain(groups[at][0]) for at in ticks]
    ax.set_xticks(np.add(ticks, 1), names, rotation=90 * (len(ticks) > 8))


def _trend(x: np.ndarray, values: np.ndarray, ax: Axes) -> None:
    """Join the mean residuals of runs of x, which should stay within two standard errors of 0."""
    count = min(len(x) // _ROWS_IN_A_BIN, _BINS)
    bins = (pd.Series(x).rank(method="min") - 1) * count // len(x)
    runs = pd.DataFrame({"x": x, "residual": values}).groupby(bins)
    if len(runs) > 1:
        means, reach = runs.mean(), 2 * runs["residual"].sem()
        label = "local mean \N{PLUS-MINUS SIGN} 2 standard errors"
        ax.errorbar(means["x"], means["residual"], reach, fmt="o-", ms=3, color="C1", label=label)
        ax.legend(fontsize="small", loc="upper right")
