"""Reading a response: class labels, or counts of events out of trials."""

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.data import table
from iprior_pymc.families.base import read_trials

MAX_CLASSES = 50
_FEWEST_COUNTS = 4  # fewer distinct numbers are usually codes


@dataclass(frozen=True)
class Classes:
    """The classes of a response, sorted by value whatever a categorical's own order.

    Attributes
    ----------
    labels : list
        Numbers, booleans or text. Of two, the second is the event.
    """

    labels: list[Any]
    _levels: table.Levels | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, column: pd.Series, event: Any = None) -> "Classes":
        """Learn the classes that occur in a column."""
        levels = table.Levels(_unambiguous(column))
        codes, keys = levels.codes, levels.keys
        if len(keys) > MAX_CLASSES:
            raise InputError(
                f"Column {column.name!r} has {len(keys):,} classes; the limit is {MAX_CLASSES}. "
                "For counts of events, give trials=; for other counts, use GLM with "
                'family="poisson"; for a measurement, use Regression.'
            )
        examples = column.iloc[np.unique(codes, return_index=True)[1]].tolist()
        labels = [_label(example, key) for example, key in zip(examples, keys, strict=True)]
        values = pd.to_numeric(pd.Series(keys), errors="coerce")
        order = values.argsort(kind="stable") if values.notna().all() else range(len(keys))
        classes = cls([labels[at] for at in order], levels).require_two(column, np.ones(len(keys)))
        return classes.with_event(event)

    @classmethod
    def ordered(cls, column: pd.Series) -> "Classes":
        """Learn classes that have an order: that of an ordered categorical, or of their numbers."""
        classes = cls.of(column)
        if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            order = [table.label_key(each) for each in column.dtype.categories]
            labels = sorted(classes.labels, key=lambda label: order.index(table.label_key(label)))
            empty = [key for key in order if key not in classes.keys]
            if not (empty and len(order) <= MAX_CLASSES and revisions.in_force("empty_classes")):
                return replace(classes, labels=labels)
            advise(
                f"Column {column.name!r} has no rows in the class(es) {table.listing(empty)}. They "
                "are kept, with small probabilities; cat.remove_unused_categories() drops them."
            )
            return cls([*map(_label, column.dtype.categories.tolist(), order)])
        if len(classes.labels) > 2 and not classes.are_numbers:
            raise InputError(
                f"Column {column.name!r} holds {table.listing(classes.labels)}, whose order is "
                "not known. Give it with pd.Categorical(..., categories=[...], ordered=True)."
            )
        return classes

    @property
    def are_numbers(self) -> bool:
        """Whether every label can be read as a number."""
        return bool(pd.to_numeric(pd.Series(self.keys), errors="coerce").notna().all())

    def advise_on_order(self, column: pd.Series) -> None:
        """Warn a classifier's user if the classes are ordered, or look like counts."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            if column.dtype.ordered:
                advise(
                    f"Column {column.name!r} is ordered, and Probit ignores the order of its "
                    'classes. To use it, fit a GLM with family="ordinal".'
                )
        elif self.are_numbers and _look_like_counts(pd.to_numeric(column).value_counts()):
            advise(
                f"Column {column.name!r} looks like counts or ratings, and Probit treats each "
                'value as an unrelated class. Fit a GLM with family="poisson" or "ordinal", or '
                "make the column categorical if its values are only labels."
            )

    def require_only_two(self, column: pd.Series, advice: str) -> None:
        """Refuse a response of more than two classes."""
        if len(self.labels) > 2:
            raise InputError(
                f"Column {column.name!r} holds {table.listing(self.labels)}, and not two classes. "
                f"{advice}"
            )

    def require_two(self, column: pd.Series, totals: np.ndarray) -> "Classes":
        """Refuse a response in which, by these `totals`, only one class occurs."""
        if np.count_nonzero(totals) < 2:
            raise InputError(
                f"Column {column.name!r} has only one class, {self.labels[totals.argmax()]!r}; "
                "a classifier needs at least two."
            )
        return self

    def with_event(self, event: Any) -> "Classes":
        """Put `event` second."""
        if event is None:
            return self
        if len(self.labels) > 2:
            raise InputError(f"event needs two classes, and there are {len(self.labels)}.")
        if table.label_key(event) not in self.keys:
            raise InputError(f"event is {event!r}; the classes are {table.listing(self.labels)}.")
        return replace(
            self, labels=self.labels[:: -1 if table.label_key(event) == self.keys[0] else 1]
        )

    @property
    def keys(self) -> list[str]:
        """The labels as text."""
        return [table.label_key(label) for label in self.labels]

    def count(self, column: pd.Series, trials: pd.Series | None = None) -> np.ndarray:
        """Count each row's observations of each class, as an array of shape (rows, classes)."""
        if trials is None:
            advice = f"The classes are {table.listing(self.labels)}."
            if self._levels is None:
                return np.eye(len(self.keys))[table.known_labels(column, self.keys, advice)]
            matches = np.equal.outer(self._levels.keys, self.keys).astype(float)
            return matches[self._levels.read(column, advice)]
        events, totals = table.numbers(column), read_trials(trials)
        table.refuse_rows(
            column,
            (events < 0) | (events > totals) | (events % 1 != 0),
            "a count that is not a whole number from 0 to the number of trials",
            "With trials=, the response counts events; it is not a proportion.",
        )
        return np.column_stack([totals - events, events])


def _look_like_counts(frequencies: pd.Series) -> bool:
    """Say whether whole numbers thin out from a peak, as arbitrary codes of classes seldom do."""
    ordered = frequencies.sort_index()
    if len(ordered) < _FEWEST_COUNTS or ordered.index[0] < 0:
        return False
    peak = int(ordered.argmax())
    rises, falls = np.diff(ordered.iloc[: peak + 1]), np.diff(ordered.iloc[peak:])
    noise = 2 * np.sqrt(ordered.max())
    is_unimodal = (rises > -noise).all() and (falls < noise).all()
    return bool(is_unimodal and ordered.iloc[-1] < ordered.max() / 2)


def _label(example: Any, key: str) -> Any:
    """Keep a label's own type if it is a number or a boolean, and otherwise use its text."""
    if isinstance(example, bool | np.bool_):
        return bool(example)
    if isinstance(example, Real):
        return int(key) if key.removeprefix("-").isdecimal() else float(key)
    return key


def _unambiguous(column: pd.Series) -> pd.Series:
    """Refuse measurements, and text whose classes could be read in more than one way."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    found = pd.Series(column.dropna().unique().tolist(), dtype=object).map(table.label_key)
    found = found[found != ""].drop_duplicates()
    numbers = pd.to_numeric(found, errors="coerce")
    if numbers.notna().all():  # a response is labels, so even "0" and "1" can mean only one thing
        if (numbers % 1 != 0).any() or numbers.duplicated().any():
            raise InputError(
                f"Column {column.name!r} holds {table.listing(found.tolist())}, which are not "
                "distinct whole numbers. The response must be class labels (make it categorical "
                "if they are), or counts of events with trials=."
            )
        return column
    try:
        table.is_labels(column)
    except ValueError as error:
        advice = str(error).replace(f"write C({table.quoted(column.name)})", "make it categorical")
        raise InputError(advice) from None
    return column
