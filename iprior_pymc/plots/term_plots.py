"""Choosing the plot that suits each term of a fit."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from iprior_pymc.common.display import plain, shown_rows
from iprior_pymc.common.errors import InputError
from iprior_pymc.design import effects, grids
from iprior_pymc.plots import effect_plots

if TYPE_CHECKING:
    from iprior_pymc.results.reporting import Reporting


def plot_effects(fit: "Reporting", terms: Sequence[str], prob: float, ax: Any) -> Any:
    """Draw a panel for each term; see `Reporting.plot_effects`."""
    if not 0 < len(terms) <= effect_plots.MAX_PANELS:
        raise InputError(
            f"One plot shows 1 to {effect_plots.MAX_PANELS} terms, not {len(terms):,}. Name some."
        )
    return effect_plots.panels(terms, lambda term, each: _draw(fit, term, prob, each), ax)


def _draw(fit: "Reporting", term: str, prob: float, ax: Axes) -> None:
    inputs = fit.model._term_inputs(term)
    label, numeric = f"effect on {plain(fit._effect_scale)}", inputs.numeric
    ax.set_title(plain(term), fontsize="medium", wrap=True)
    if not inputs.has_grid:
        slopes = None
        with suppress(InputError):  # collinear columns have no slopes, but their term has an effect
            slopes = fit._term_slopes(term, prob)
        if slopes is None:
            rows = inputs.data.iloc[shown_rows(len(inputs.data), 500)].reset_index(drop=True)
            effect_plots.intervals(fit._effect(term, rows, prob), ax)
        else:
            effect_plots.intervals(slopes, ax, sort=False)
        ax.set_ylabel(label if slopes is None else f"slope of {plain(fit._effect_scale)}")
        return
    grid = inputs.grid(grids.MAX_GROUPS if numeric else None)
    effect = fit._effect(term, grid, prob)
    if len(numeric) == 2 == effect.index.nlevels:
        effect_plots.surface(effect, ax)
        return
    if numeric:
        column = inputs.data[numeric[0]]
        rug = np.unique(grids.axis_values(column.iloc[shown_rows(len(column), 500)]))
        effect_plots.curves(_sliced(effect, inputs), len(inputs.labels), ax, rug)
    else:
        effect_plots.intervals(effect, ax)
    ax.set_ylabel(label)


def _sliced(effect: pd.DataFrame, inputs: effects.TermInputs) -> pd.DataFrame:
    """Keep a low and a high value of any second number, when surfaces would hide each other."""
    if len(inputs.numeric) < 2:
        return effect
    level = len(inputs.labels) + 1
    steps = effect.index.unique(level)
    effect = effect[effect.index.isin(steps[[len(steps) // 4, 3 * len(steps) // 4]], level)]
    return effect.rename(lambda at: f"{at:.3g}" if isinstance(at, float) else at, level=level)


def plot_groups(coefficients: pd.DataFrame, ax: Any) -> Any:
    """Draw a panel for each coefficient; see `KernelFit.plot_group_effects`."""

    def draw(name: str, each: Axes) -> None:
        effect_plots.intervals(coefficients.loc[name], each, zero=name != "intercept")
        each.set_ylabel(name if name == "intercept" else f"slope in {plain(name)}")

    names = coefficients.index.unique(0)[: effect_plots.MAX_PANELS].tolist()
    return effect_plots.panels(names, draw, ax)
