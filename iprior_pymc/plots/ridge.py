"""Plots of a ridge fit, and of a comparison of methods."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from iprior_pymc.common.display import dots, plain, shown_rows
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_probability

if TYPE_CHECKING:
    from iprior_pymc.results.ridge import RidgeFit

MAX_SHOWN = 30
_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}


def draw_fit(fit: "RidgeFit", kind: str, ax: Axes | None, prob: float) -> Axes:
    """Draw one `kind` of plot for `RidgeFit.plot`."""
    require_choice("kind", kind, ("coef", "elbo", "fitted", "residuals"))
    require_probability("prob", prob)
    if kind == "elbo" and fit.method not in ("cavi", "advi"):
        raise InputError(f"plot('elbo') is for cavi and advi; this fit is by {fit.method}.")
    if kind == "residuals":
        return fit.plot_residuals(ax=ax)
    if ax is None:
        height = 1.6 + 0.2 * min(fit.model._system.p, MAX_SHOWN) if kind == "coef" else 4.2
        ax = plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    if kind == "coef":
        _coefficients(fit, ax, prob)
    elif kind == "elbo":
        _elbo(fit, ax)
    else:
        _fitted(fit, ax)
    return ax


def _elbo(fit: "RidgeFit", ax: Axes) -> None:
    ax.plot(np.arange(1, len(fit.elbo) + 1), fit.elbo, marker=".", markersize=4)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel=f"{fit.method.upper()} step", ylabel="ELBO")


def _coefficients(fit: "RidgeFit", ax: Axes, prob: float) -> None:
    columns = fit.model._predictors
    effects = fit._summary(prob).iloc[1:-2][["mean", "lower", "upper"]].mul(columns.sds, axis=0)
    shown = np.argsort(effects["mean"].abs().to_numpy(), kind="stable")[-MAX_SHOWN:]
    (mean, lower, upper), places = effects.to_numpy()[shown].T, np.arange(len(shown))
    ax.axvline(0, **_GUIDE)
    label = f"{100 * prob:g}% interval" + " from ADVI, uncorrected" * (fit.method == "advi")
    ax.hlines(places, lower, upper, color="C0", label=label)
    if fit.method == "cavi":
        reach = ndtri((1 + prob) / 2) * (fit._mean_field_sds * columns.sds)[shown]
        label = "mean field, uncorrected"
        ax.hlines(places, mean - reach, mean + reach, "C1", linewidth=5, alpha=0.6, label=label)
    ax.plot(mean, places, "o", color="C0", markersize=4)
    ax.set_yticks(places, [plain(columns.columns[k]) for k in shown])
    ax.set_xlabel(f"change in {plain(columns.response)} for one sd of the column")
    if len(shown) < len(effects):
        ax.set_title(f"The {len(shown)} largest of {len(effects):,} coefficients")
    ax.legend(fontsize="small")


def _fitted(fit: "RidgeFit", ax: Axes) -> None:
    fitted, y = fit._fitted_values(), fit.model.y
    rows = shown_rows(len(y))
    ax.scatter(fitted.iloc[rows], y[rows], color="0.3", **dots(len(rows)))
    ax.axline((y.mean(), y.mean()), slope=1, **_GUIDE)
    ax.set(xlabel=plain(fitted.name), ylabel=plain(f"observed {fit._effect_scale}"))


def draw_comparison(fits: Mapping[str, "RidgeFit"], kind: str, ax: Axes | None) -> Axes | Figure:
    """Draw one `kind` of plot for `Comparison.plot`."""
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
    # Per sd of the column, so that columns in different units can share the axes.
    sds = fits["exact"].model._predictors.sds
    exact, cavi, advi = (
        fits[name]._own_coef().mul(sds, axis=0) for name in ("exact", "cavi", "advi")
    )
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
