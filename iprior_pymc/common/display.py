"""Text, notebook and plot displays, in which users' text stays text."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd

MAX_ROWS = 40
MAX_POINTS = 20_000

type Tables = pd.DataFrame | Mapping[str, pd.DataFrame] | None  # several have headings


class Displayed(ABC):
    """Anything that is shown as a title, named facts and perhaps tables."""

    @abstractmethod
    def _display(self) -> tuple[str, dict[str, str], Tables]: ...

    def __repr__(self) -> str:
        return as_text(*self._display())

    def _repr_html_(self) -> str:
        return as_html(*self._display())


def plain(text: object) -> str:
    """Keep matplotlib from reading text as mathematics, or hiding it from a legend."""
    text = str(text).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def interval_name(prob: float, simultaneous: bool = False) -> str:
    """Say what an interval or band is."""
    return f"{100 * prob:g}% {'simultaneous ' * simultaneous}interval"


def shown_rows(size: int, most: int = MAX_POINTS) -> np.ndarray:
    """Pick the rows to draw as points: all, or a fixed sample of them."""
    return np.sort(np.random.default_rng(0).choice(size, min(size, most), replace=False))


def dots(size: int) -> dict[str, Any]:
    """Give the style for a scatter plot of so many points."""
    return {"s": 12 if size < 2000 else 4, "alpha": 0.45 if size < 2000 else 0.2, "linewidths": 0}


def as_text(title: str, facts: Mapping[str, str], numbers: Tables = None) -> str:
    """Lay out a title, named facts and a table for a terminal."""
    width = max(map(len, facts))
    lines = [title, *(f"  {name:<{width}}  {fact}" for name, fact in facts.items())]
    for heading, table in _headed(numbers).items():
        lines += [
            "",
            *filter(None, [heading]),
            table.to_string(float_format=_number, max_rows=MAX_ROWS),
        ]
    return "\n".join(lines)


def as_html(title: str, facts: Mapping[str, str], numbers: Tables = None) -> str:
    """Lay out the same for a notebook, with its typesetting of dollar signs turned off."""
    cell = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {cell}>{escape(name)}</th><td {cell}>{escape(fact)}</td></tr>"
        for name, fact in facts.items()
    )
    body = "".join(
        f"<p><strong>{escape(heading)}</strong></p>" * bool(heading)
        + table.to_html(float_format=_number, max_rows=MAX_ROWS)
        for heading, table in _headed(numbers).items()
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><strong>{escape(title)}</strong>'
        f"<table>{rows}</table>{body}</div>"
    )


def _headed(tables: Tables) -> Mapping[str, pd.DataFrame]:
    return {"": tables} if isinstance(tables, pd.DataFrame) else tables or {}


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"
