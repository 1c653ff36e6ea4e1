"""What the plots of a probit model share: their panels, title and predictions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from iprior_pymc.common.display import plain
from iprior_pymc.common.errors import InputError
from iprior_pymc.design import grids
from iprior_pymc.design.terms import Design

DRAWS = 400


class Classes(NamedTuple):
    """A response of classes, and its fitted probabilities.

    Attributes
    ----------
    design : Design
    data : pandas.DataFrame
    counts : ndarray of shape (rows, classes)
    offset : ndarray
    keys, names : list of str
        Each class's label, and the name of its probability.
    predict : callable
        As `ProbitFit.predict`.
    """

    design: Design
    data: pd.DataFrame
    counts: np.ndarray
    offset: np.ndarray
    keys: list[str]
    names: list[str]
    predict: Callable[..., pd.DataFrame]


def make(
    rows: int, columns: int, ax: Axes | None, size: tuple[float, float] = (3.0, 2.8)
) -> list[Axes]:
    """Lay out panels with shared axes, wrapping a long row."""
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
    for at, panel in enumerate(axes[:count]):
        panel.tick_params(labelbottom=at + columns >= count)
    return list(axes[:count])


def titled(fit: Classes, axes: list[Axes]) -> Any:
    """Add the formula as a title, and return the one Axes or the Figure."""
    title = plain(fit.design.formula.text)
    if len(axes) == 1:
        axes[0].set_title(f"{title}\n{axes[0].get_title()}".strip(), fontsize="medium", wrap=True)
        return axes[0]
    axes[0].figure.suptitle(title, fontsize="medium")
    return axes[0].figure


def predict(fit: Classes, new: pd.DataFrame, prob: float | None = None) -> pd.DataFrame:
    """Predict on a grid: factors that it lacks are averaged over, and the offset is its median."""
    new = grids.complete(fit.data, grids.Columns.of(fit.design), new)
    return fit.predict(new, prob=prob, new_groups="average", offset=float(np.median(fit.offset)))
