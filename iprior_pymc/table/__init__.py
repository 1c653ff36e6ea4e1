"""Reading a user's table: each column becomes clean numbers or labels, or a clear error."""

from iprior_pymc.table.frames import (
    blanks,
    is_table,
    listing,
    quoted,
    refuse_rows,
    require_columns,
    row_values,
    tidy,
)
from iprior_pymc.table.guesses import categories_of_text, is_labels, likely_ids
from iprior_pymc.table.levels import Levels, known_labels, label_key, labels
from iprior_pymc.table.measures import Origin, days_between, holds_dates, numbers, require_like

__all__ = [
    "Levels",
    "Origin",
    "blanks",
    "categories_of_text",
    "days_between",
    "holds_dates",
    "is_labels",
    "is_table",
    "known_labels",
    "label_key",
    "labels",
    "likely_ids",
    "listing",
    "numbers",
    "quoted",
    "refuse_rows",
    "require_columns",
    "require_like",
    "row_values",
    "tidy",
]
