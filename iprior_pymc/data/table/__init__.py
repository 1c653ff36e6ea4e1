"""Reading a user's table: each column becomes clean numbers or labels, or a clear error."""

from iprior_pymc.data.table.clocks import local_zone, measures_of_time, on_clock, zone_of
from iprior_pymc.data.table.frames import (
    blanks,
    is_table,
    listing,
    quoted,
    refuse_rows,
    require_columns,
    row_values,
    tidy,
)
from iprior_pymc.data.table.guesses import categories_of_text, is_labels, likely_ids, require_groups
from iprior_pymc.data.table.levels import Levels, joined_labels, known_labels, label_key, labels
from iprior_pymc.data.table.measures import Origin, days_between, holds_dates, numbers, require_like
from iprior_pymc.data.table.outliers import far_values, resistant_moments, warn_of_far_values

__all__ = [
    "Levels",
    "Origin",
    "blanks",
    "categories_of_text",
    "days_between",
    "far_values",
    "holds_dates",
    "is_labels",
    "is_table",
    "joined_labels",
    "known_labels",
    "label_key",
    "labels",
    "likely_ids",
    "listing",
    "local_zone",
    "measures_of_time",
    "numbers",
    "on_clock",
    "quoted",
    "refuse_rows",
    "require_columns",
    "require_groups",
    "require_like",
    "resistant_moments",
    "row_values",
    "tidy",
    "warn_of_far_values",
    "zone_of",
]
