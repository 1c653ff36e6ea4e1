"""Warnings about how a formula reads a table, the same for every model."""

from collections import Counter

import pandas as pd

from iprior_pymc.common.errors import advise
from iprior_pymc.data import table
from iprior_pymc.design.formulas.parsing import Formula


def on_defaults(formula: Formula, frame: pd.DataFrame) -> None:
    """Warn of columns with no kernel named whose type seems wrong: ids, and categories of text."""
    factors = formula.factors
    uses = Counter(name for f in factors for each in f.inputs for name in each.columns)
    bare = [f.name for f in factors if f.kernel is None and f.inputs[0].tree is None]
    if not (bare := [name for name in bare if uses[name] == 1]):
        return
    frame = frame[bare]
    for name in table.likely_ids(frame):
        advise(
            f"Column {name!r} looks like an id, but is used as a number. Write "
            f"C({table.quoted(name)}) for groups, or linear({table.quoted(name)}) for a slope."
        )
    for name in frame.select_dtypes("category"):
        if examples := table.categories_of_text(frame[name]):
            advise(
                f"Column {name!r} is categorical, but its levels read as numbers or dates, such as "
                f"{examples}. Convert it, or write C({table.quoted(name)}) if they are labels."
            )


def on_lone_rows(name: str, levels: int, rows: float) -> None:
    """Warn of a factor whose levels have about one row each."""
    if levels > 0.9 * rows:
        advise(
            f"Column {name!r} has {levels:,} levels in {rows:,.0f} rows. With one row to a level, "
            "the data cannot tell its effect from the noise."
        )
