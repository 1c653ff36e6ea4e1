"""The relevance of the columns of ``auto()``."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from iprior_pymc.common.display import plain


def plot_relevance(sds: pd.Series, n: int, ax: Axes | None) -> Axes:
    """Draw a bar for each of the first `n` columns, from the top down."""
    shown = sds.iloc[:n]
    if ax is None:
        ax = plt.subplots(figsize=(7, 1.2 + 0.26 * len(shown)), layout="constrained")[1]
    ax.barh(range(len(shown)), shown)
    ax.set_yticks(range(len(shown)), list(map(plain, shown.index)))
    ax.set(ylim=(len(shown) - 0.5, -0.5), xlabel="sd of the fitted function as the column varies")
    if len(shown) < len(sds):
        ax.set_ylabel(f"the {len(shown)} most relevant of {len(sds):,}")
    return ax
