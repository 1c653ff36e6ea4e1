"""What the plots of a probit model share: their panels, title and predictions."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from iprior_pymc.common.display import plain
from iprior_pymc.common.errors import InputError
from iprior_pymc.design import grids

if TYPE_CHECKING:
    from iprior_pymc.results.probit import ProbitFit

DRAWS = 400
MAX_NAMED_GROUPS = 10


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


def titled(fit: "ProbitFit", axes: list[Axes]) -> Any:
    """Add the formula as a title, and return the one Axes or the Figure."""
    title = plain(fit.model.formula.text)
    if len(axes) == 1:
        axes[0].set_title(f"{title}\n{axes[0].get_title()}".strip(), fontsize="medium", wrap=True)
        return axes[0]
    axes[0].figure.suptitle(title, fontsize="medium")
    return axes[0].figure


def predict(fit: "ProbitFit", new: pd.DataFrame, prob: float | None = None) -> pd.DataFrame:
    """Predict on a grid: factors that it lacks are averaged over, and the offset is its median."""
    model = fit.model
    new = grids.complete(model.data, grids.Columns.of(model.design), new)
    offset, draws = float(np.median(model.offset)), min(DRAWS, fit._function.usual_draws)
    return fit.predict(new, prob=prob, new_groups="average", offset=offset, draws=draws)
