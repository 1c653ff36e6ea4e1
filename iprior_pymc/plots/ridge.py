"""Plots of a ridge fit, and of a comparison of methods."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from iprior_pymc.common.display import dots, plain, shown_rows
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice

MAX_SHOWN = 30
_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}


def _axes(ax: Axes | None, height: float = 4.2) -> Axes:
    return ax or plt.subplots(figsize=(6.4, height), layout="constrained")[1]


def draw_elbo(elbo: np.ndarray, method: str, ax: Axes | None) -> Axes:
    """Draw the ELBO after each step."""
    ax = _axes(ax)
    ax.plot(np.arange(1, len(elbo) + 1), elbo, marker=".", markersize=4)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel=f"{method.upper()} step", ylabel="ELBO")
    return ax


def draw_coefficients(effects: pd.DataFrame, response: str, interval: str, ax: Axes | None) -> Axes:
    """Draw the largest effects of one sd, with any ``mean_field`` half-widths beside them."""
    shown = effects.iloc[np.argsort(effects["mean"].abs().to_numpy(), kind="stable")[-MAX_SHOWN:]]
    ax, mean, places = _axes(ax, 1.6 + 0.2 * len(shown)), shown["mean"], np.arange(len(shown))
    ax.axvline(0, **_GUIDE)
    ax.hlines(places, shown["lower"], shown["upper"], color="C0", label=interval)
    if "mean_field" in shown:
        reach, label = shown["mean_field"], "mean field, uncorrected"
        ax.hlines(places, mean - reach, mean + reach, "C1", linewidth=5, alpha=0.6, label=label)
    ax.plot(mean, places, "o", color="C0", markersize=4)
    ax.set_yticks(places, [plain(name) for name in shown.index])
    ax.set_xlabel(f"change in {plain(response)} for one sd of the column")
    if len(shown) < len(effects):
        ax.set_title(f"The {len(shown)} largest of {len(effects):,} coefficients")
    ax.legend(fontsize="small")
    return ax


def draw_fitted(fitted: pd.Series, y: np.ndarray, response: str, ax: Axes | None) -> Axes:
    """Draw a response against its fitted values."""
    ax, rows = _axes(ax), shown_rows(len(y))
    ax.scatter(fitted.iloc[rows], y[rows], color="0.3", **dots(len(rows)))
    ax.axline((y.mean(), y.mean()), slope=1, label="observed = fitted", **_GUIDE)
    ax.set(xlabel=plain(fitted.name), ylabel=plain(f"observed {response}"))
    ax.legend(fontsize="small", frameon=False, loc="upper left")
    return ax


def draw_comparison(fits: Mapping[str, pd.DataFrame], kind: str, ax: Axes | None) -> Axes | Figure:
    """Draw one `kind` of plot for `Comparison.plot`, from each method's coefficients."""
    require_choice("kind", kind, ("both", "mean", "sd"))
    if kind == "both":
        if ax is not None:
            raise InputError("kind='both' has two panels; with ax, choose kind='mean' or 'sd'.")
        figure, panels = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
        for each, panel in zip(("mean", "sd"), panels, strict=True):
            draw_comparison(fits, each, panel)
        return figure
    if ax is None:
        ax = plt.subplots(figsize=(4.6, 4.2), layout="constrained")[1]
    exact, cavi, advi = (fits[name] for name in ("exact", "cavi", "advi"))
    ax.plot(exact[kind], advi[kind], "o", color="C1", fillstyle="none", label="ADVI")
    ax.plot(exact[kind], cavi["mean" if kind == "mean" else "sd_mean_field"], "C0.", label="CAVI")
    if kind == "sd":
        ax.plot(exact["sd"], cavi["sd"], "C2+", label="CAVI, corrected")
        top = 1.1 * max(exact["sd"].max(), advi["sd"].max())
        ax.set(xlim=(0, top), ylim=(0, top))
    ax.axline((0, 0), slope=1, label="no error", **_GUIDE)
    ax.set(xlabel=f"exact {kind}, per sd of the column", ylabel=f"variational {kind}")
    ax.legend(fontsize="small")
    return ax
