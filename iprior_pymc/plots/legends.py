"""Legends, which name the coloured curves and say what the other marks are."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from iprior_pymc.common.display import plain

MAX_NAMED = 10  # as many as there are colours
_GREY = "0.4"
_LINE_HEIGHT = 0.08  # of a panel


def band(label: str) -> Patch:
    """Stand for the shaded bands."""
    return Patch(color=_GREY, alpha=0.25, lw=0, label=plain(label))


def bar(label: str) -> Line2D:
    """Stand for the upright intervals."""
    return Line2D([], [], color=_GREY, marker="|", ms=12, ls="", label=plain(label))


def line(label: str) -> Line2D:
    """Stand for curves too many to name."""
    return Line2D([], [], color=_GREY, lw=0.8, label=plain(label))


def mark(label: str, marker: str = ".") -> Line2D:
    """Stand for the points."""
    return Line2D([], [], color=_GREY, marker=marker, ls="", label=plain(label))


def add(ax: Axes, marks: Sequence[Any], title: str | None = None) -> None:
    """Explain the `marks`. With a `title`, the named curves come first, beside the axes."""
    named = ax.get_legend_handles_labels()[0] if title else []
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "title_fontsize": "small"}
    if named:
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        ax.legend(handles=[*named, *marks], title=plain(title), alignment="left", **beside, **style)
    elif any(isinstance(each, Line2D) and each.get_marker() == "|" for each in marks):
        low, high = ax.get_ylim()  # matplotlib's search for a clear place overlooks the bars
        lines = sum(1 + each.get_label().count("\n") for each in marks)
        ax.set_ylim(low, high + _LINE_HEIGHT * lines * (high - low))
        ax.legend(handles=marks, loc="upper right", **style)
    else:
        ax.legend(handles=marks, loc="best", **style)
