"""Pairing the training rows of two models, or saying why they are not the same rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.models.survival import Survival


@dataclass(frozen=True)
class _Rows:
    """A model's columns and responses: each row's number and frequency, or counts of classes."""

    name: Any
    columns: pd.DataFrame
    responses: np.ndarray
    classes: list[str] | None
    dropped: str

    @classmethod
    def of(cls, name: Any, model: Any) -> "_Rows":
        columns, dropped = model._state().data, model._facts().get("dropped", "")
        if isinstance(model, Survival):
            outcomes = np.column_stack([model.y, model.cohort.events])
            return cls(name, model.cohort.subjects, outcomes, ["time", "events"], dropped)
        if not hasattr(model, "counts"):
            repeats = getattr(model, "frequencies", np.ones(len(model.y)))
            return cls(name, columns, np.column_stack([model.y, repeats]), None, dropped)
        keys = model.response.keys
        return cls(name, columns, model.counts[:, np.argsort(keys)], sorted(keys), dropped)

    def fingerprints(self, names: pd.Index) -> np.ndarray:
        """Hash each row's response and these columns."""
        parts = [pd.DataFrame(self.responses), self.columns[names].reset_index(drop=True)]
        return pd.util.hash_pandas_object(pd.concat(parts, axis=1), index=False).to_numpy()


def match_rows(models: Mapping[Any, Any]) -> dict[Any, np.ndarray]:
    """Give, for each named model, the positions of its rows in the order of the first model's."""
    first, *others = (_Rows.of(name, model) for name, model in models.items())
    return {first.name: np.arange(len(first.columns))} | {
        other.name: _match(first, other) for other in others
    }


def _match(a: _Rows, b: _Rows) -> np.ndarray:
    both = f"{a.name!r} and {b.name!r}"
    if a.classes != b.classes:
        kinds = [
            f"the classes {table.listing(r.classes)}" if r.classes else "numbers" for r in (a, b)
        ]
        raise InputError(f"{both} have different responses: {kinds[0]}, against {kinds[1]}.")
    if len(a.columns) != len(b.columns):
        raise InputError(_different_rows(a, b))

    shared = a.columns.columns.intersection(b.columns.columns)
    at = _by_label(a.columns.index, b.columns.index)
    differ = None if at is None else _differing(a.responses, b.responses[at])
    labelled = at if differ is not None and not differ.any() else None
    if labelled is not None and a.columns[shared].equals(b.columns[shared].iloc[labelled]):
        return labelled
    # The labels may have been reset after a sort, so the values have the next word.
    prints = [each.fingerprints(shared) for each in (a, b)]
    if labelled is not None and np.array_equal(prints[0], prints[1][labelled]):
        return labelled
    orders = [np.argsort(each) for each in prints]
    if np.array_equal(prints[0][orders[0]], prints[1][orders[1]]):
        # Rows that tie may pair in any way, if one of the models cannot tell them apart either.
        own = (len(np.unique(each.fingerprints(each.columns.columns))) for each in (a, b))
        if len(np.unique(prints[0])) in own:
            return orders[1][np.argsort(orders[0])]
        raise InputError(
            f"{both} hold the same responses in different orders, and neither the index nor the "
            "values say which row is which. Fit both to one table."
        )
    if labelled is not None:  # a predictor was recoded, which leaves the rows the same
        return labelled
    if at is None or differ is None:
        raise InputError(_different_rows(a, b))
    row = int(differ.argmax())
    mine, theirs = a.responses[row], b.responses[at[row]]
    what = "responses" if a.classes is None or mine.sum() == theirs.sum() else "trials"
    raise InputError(
        f"{both} have different {what} in {differ.sum():,} row(s). Row "
        f"{table.listing(a.columns.index[[row]])} has {_describe(mine, a.classes)}, against "
        f"{_describe(theirs, a.classes)}. Scores compare only on one response, in one unit and "
        "with one transform."
    )


def _by_label(a: pd.Index, b: pd.Index) -> np.ndarray | None:
    if a.equals(b):
        return np.arange(len(a))
    if not (a.is_unique and b.is_unique and a.nlevels == b.nlevels):
        return None
    at = b.get_indexer(a)
    return at if (at >= 0).all() else None


def _differing(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (np.abs(a - b) > 1e-9 * np.ptp(a, axis=0)).any(axis=1)


def _describe(response: np.ndarray, classes: list[str] | None) -> str:
    if classes is None:
        return f"{response[0]:.10g}" + f", {response[1]:g} times" * bool(response[1] != 1)
    return " and ".join(f"{n:g} of {key!r}" for key, n in zip(classes, response, strict=True) if n)


def _different_rows(a: _Rows, b: _Rows) -> str:
    parts = [
        f"{a.name!r} and {b.name!r} were fitted to different rows "
        f"({len(a.columns):,} and {len(b.columns):,})."
    ]
    for one, other in ((a, b), (b, a)):
        labels = one.columns.index.to_flat_index()
        if len(own := labels[~labels.isin(other.columns.index.to_flat_index())]):
            parts.append(f"Only {one.name!r} has row(s) {table.listing(own)}.")
    parts += [f"{each.name!r} dropped {each.dropped}." for each in (a, b) if each.dropped]
    return " ".join([*parts, "Fit both to the same complete rows."])
