"""Plots of a selection: inclusion probabilities, the model space, and coefficients."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from iprior_pymc.common.display import plain

SHOWN_MODELS = 20
_IN, _OUT, _BLANK, _SPIKE = "C0", "0.7", "0.93", "C1"


def _leading(inclusion: np.ndarray, n: int) -> np.ndarray:
    return np.argsort(-inclusion.round(6), kind="stable")[:n]


def _rows(ax: Axes | None, names: list[str], shown: np.ndarray, height: float = 0.26) -> Axes:
    """Give an Axes with one labelled row for each name shown, the first at the top."""
    if ax is None:
        ax = plt.subplots(figsize=(7, 1.6 + height * len(shown)), layout="constrained")[1]
    ax.set_yticks(range(len(shown)), [plain(names[at]) for at in shown])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    if len(shown) < len(names):
        ax.set_ylabel(f"the {len(shown)} most probable of {len(names):,}")
    return ax


def _key(ax: Axes, colours: dict[str, str]) -> None:
    handles = [Patch(color=colour, label=label) for label, colour in colours.items()]
    ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def plot_inclusion(terms: pd.Series, mcse: pd.Series, ax: Axes | None, n: int) -> Axes:
    """Draw a bar for each term, with two Monte Carlo errors either side."""
    inclusion, errors = terms.to_numpy(), 2 * mcse.to_numpy()
    shown = _leading(inclusion, n)
    ax = _rows(ax, list(terms.index), shown)
    colours = [_IN if each >= 0.5 else _OUT for each in inclusion[shown]]
    bars = errors[shown] if errors.any() else None
    ax.barh(range(len(shown)), inclusion[shown], xerr=bars, color=colours)
    ax.axvline(0.5, color="black", linestyle=":", linewidth=1)
    whiskers = " (whiskers: 2 Monte Carlo errors)" * (bars is not None)
    ax.set(xlim=(0, 1), xlabel=f"posterior inclusion probability{whiskers}")
    _key(ax, {"in the median model": _IN, "out of it": _OUT})
    return ax


def plot_models(inclusion: pd.Series, top: pd.DataFrame, ax: Axes | None, n: int) -> Axes:
    """Draw a column for each leading model, as wide as it is probable, marking its terms."""
    terms, shown = list(inclusion.index), _leading(inclusion.to_numpy(), n)
    ax = _rows(ax, terms, shown)
    inside = [[terms[at] in model for model in top["terms"]] for at in shown]
    known = top["probability"].notna().all()
    edges = np.cumsum([0, *top["probability"]]) if known else np.arange(len(top) + 1) + 0.5
    ax.pcolormesh(
        edges,
        np.arange(len(shown) + 1) - 0.5,
        np.array(inside, float),
        cmap=ListedColormap([_BLANK, _IN]),
        vmin=0,
        vmax=1,
        edgecolors="white",
        linewidth=0.6,
    )
    scale = "as wide as it is probable (cumulative probability)" if known else "by rank"
    ax.set_xlabel(f"each of the {len(top)} leading models, {scale}")
    _key(ax, {"in": _IN, "out": _BLANK})
    return ax


def plot_coef(
    columns: pd.DataFrame, beta: np.ndarray, response: str, ax: Axes | None, n: int
) -> Axes:
    """Draw each coefficient's spike and slab, as tall as they are probable, on one scale.

    `columns` has each column's ``inclusion`` and ``sd``, and `beta` is (draws, columns).
    """
    inclusion, sds = columns["inclusion"].to_numpy(), columns["sd"].to_numpy()
    shown = _leading(inclusion, n)
    ax = _rows(ax, list(columns.index), shown, height=0.4)
    for row, at in enumerate(shown):
        draws = beta[:, at]
        slab, base = draws[draws != 0] * sds[at], row + 0.45
        if len(slab) >= 10:
            counts, edges = np.histogram(slab, 60, tuple(np.quantile(slab, [0.002, 0.998])))
            heights = np.convolve(counts, np.hanning(11), mode="same")
            heights *= 0.9 * inclusion[at] / heights.max()
            ax.fill_between((edges[1:] + edges[:-1]) / 2, base, base - heights, color=_IN, lw=0)
        ax.axhline(base, color="0.85", linewidth=0.6, zorder=0)
        ax.vlines(0, base, base - 0.9 * (1 - inclusion[at]), color=_SPIKE, linewidth=3)
    ax.set_xlabel(plain(f"change in {response} for one sd of the column"))
    _key(ax, {"out: spike at 0": _SPIKE, "in: slab": _IN})
    return ax
