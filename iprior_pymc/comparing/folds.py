"""Splitting a model's rows into folds, by their values and never by their order."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count
from iprior_pymc.common.rows import distinct
from iprior_pymc.data import table
from iprior_pymc.specs.linear import LinearModel


@dataclass(frozen=True)
class Folds:
    """Which fold holds out each row.

    Attributes
    ----------
    names : pandas.Index
    of_row : ndarray
        A position in `names`, or -1 for a row that is never held out.
    order : ndarray
        The rows, sorted by their values.
    groups : ndarray or None
        Each row's group.
    given_training : list of ndarray or None
        Each fold's training rows, where they are not simply all the others.
    """

    names: pd.Index
    of_row: np.ndarray
    order: np.ndarray
    groups: np.ndarray | None
    given_training: list[np.ndarray] | None = None

    def split(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the positions of a fold's training rows and held-out rows."""
        held = self.of_row[self.order] == fold
        train = np.isin(self.order, self.given_training[fold]) if self.given_training else ~held
        return self.order[train], self.order[held]


def make_folds(model: Any, folds: Any, groups: Any, seed: int | None) -> Folds:
    """Read the `folds` and `groups` of `cross_validate`."""
    new, options = model._as_new(np.arange(len(model.y)))
    frame = pd.DataFrame(new, copy=False).set_axis(model.index)
    group = None if groups is None else _read_labels("groups", groups, model, frame)[0]
    # Rows with trials fall in three strata: no events, some, and nothing else.
    classes = distinct((model.counts > 0).T)[1] if hasattr(model, "counts") else None
    order, strata, group = _sort(model.y, frame, options, classes, group)

    if hasattr(folds, "get_n_splits"):  # a scikit-learn splitter
        folds = folds.split(frame, model.y, group)
    if isinstance(folds, Iterable) and not isinstance(folds, str | pd.Series | np.ndarray):
        folds = list(folds)
    training = None
    if isinstance(folds, list) and folds and isinstance(folds[0], tuple | list):
        of_row, training = _read_pairs(folds, len(frame))
        names = pd.RangeIndex(len(folds))
    elif isinstance(folds, str) or np.ndim(folds):
        of_row, labels = _read_labels("folds", folds, model, frame)
        if len(names := pd.Index(labels)) < 2:
            raise InputError("folds has the same value in every row, which leaves none to fit.")
    else:
        require_count("folds", folds, least=2)
        units, what = (len(frame), "rows") if group is None else (group.max() + 1, "groups")
        if folds > units:
            raise InputError(f"folds is {folds:,}, but there are only {units:,} {what}.")
        rng, names = np.random.default_rng(seed), pd.RangeIndex(folds)
        if group is None:
            of_row = _deal(order, strata, folds, rng)
        else:
            of_row = _pack(group, strata[0] if classes is not None else 0 * group, folds, rng)
    made = Folds(names.rename("fold"), of_row, order, group, training)
    for fold, name in enumerate(names):
        if group is not None and np.intersect1d(*(group[r] for r in made.split(fold))).size:
            raise InputError(f"Fold {name!r} has rows of one of the groups on both of its sides.")
    return made


def _read_labels(
    option: str, given: Any, model: Any, frame: pd.DataFrame
) -> tuple[np.ndarray, Any]:
    """Read a label for each row, and give the rows' codes and each code's label."""
    if isinstance(given, str) and given not in frame.columns:
        raise InputError(
            f"{option} names {given!r}, but a model keeps only the columns that it uses. "
            f"Pass the column itself, as in {option}=data[{given!r}]."
        )
    kept = model.predictors.filled if isinstance(model, LinearModel) else model._filled
    if np.shape(given) == kept.shape and not kept.all():  # it is as long as the user's table
        if not isinstance(given, pd.Series):
            given = np.asarray(given)[kept]
        elif given.index[kept].equals(frame.index):
            given = given[kept]
    column = table.row_values(option, given, frame)
    codes = table.labels(column)[0]
    return codes, column.iloc[np.unique(codes, return_index=True)[1]].tolist()


def _read_pairs(pairs: list[Any], rows: int) -> tuple[np.ndarray, list[np.ndarray]]:
    of_row, training = np.full(rows, -1), []
    for fold, pair in enumerate(pairs):
        sides = [np.asarray(side) for side in pair]
        if len(sides) != 2 or not all(
            s.ndim == 1 and s.size and s.dtype.kind in "iu" and 0 <= s.min() <= s.max() < rows
            for s in sides
        ):
            raise InputError(
                f"Fold {fold} must be a pair (training rows, held-out rows) of positions, from 0 "
                f"to {rows - 1:,}, among the rows that the model kept."
            )
        if np.intersect1d(sides[0], sides[1]).size:
            raise InputError(f"Fold {fold} trains on rows that it also holds out.")
        if (of_row[sides[1]] >= 0).any():
            raise InputError(f"Fold {fold} holds out rows that an earlier fold did.")
        of_row[sides[1]] = fold
        training.append(sides[0])
    return of_row, training


def _sort(
    y: np.ndarray,
    frame: pd.DataFrame,
    options: Mapping[str, Any],
    classes: np.ndarray | None,
    group: np.ndarray | None,
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray | None]:
    """Order the rows by their values, and give the strata and groups codes that follow that order.

    Numbers count by rank, and a level by the rows that hold it, so that units and names do not.
    The strata are the classes, then the factors from the one with the most levels.
    """
    is_number = [each.kind in "iufmM" for each in frame.dtypes]
    numbers = (table.numbers(frame.iloc[:, at]) for at in np.flatnonzero(is_number))
    per_row = (each for each in options.values() if np.ndim(each))
    response = y if classes is None else np.zeros(len(y))
    rank = distinct(column for part in ([response], numbers, per_row) for column in part)[1]

    def renumber(codes: np.ndarray) -> np.ndarray:
        nonlocal rank
        keys = [np.bincount(codes, rank**2.0), np.bincount(codes, rank), np.bincount(codes)]
        codes = np.argsort(np.lexsort(keys))[codes]
        rank = distinct([rank, codes])[1]
        return codes

    leading = [] if classes is None else [renumber(classes)]
    labels = (frame.iloc[:, at] for at, number in enumerate(is_number) if not number)
    factors = [renumber(table.labels(column)[0]) for column in labels]
    group = None if group is None else renumber(group)
    strata = leading + sorted(factors, key=lambda codes: -codes.max())
    return np.argsort(rank, kind="stable"), strata, group


def _deal(
    order: np.ndarray, strata: list[np.ndarray], folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Shuffle the rows within strata, and deal them to the folds in turn."""
    shuffled = rng.permutation(order)
    keys = [rng.permutation(codes.max() + 1)[codes[shuffled]] for codes in strata]
    of_row = np.empty(len(order), dtype=int)
    of_row[shuffled[np.lexsort(keys[::-1])] if keys else shuffled] = np.arange(len(order)) % folds
    return of_row


def _pack(
    group: np.ndarray, classes: np.ndarray, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Put whole groups, the weightiest first, where the folds have least of their classes."""
    shares = np.zeros((group.max() + 1, classes.max() + 1))
    np.add.at(shares, (group, classes), 1)
    shares /= shares.sum(axis=0)
    shuffled = rng.permutation(len(shares))
    loads, of_group = np.zeros((folds, shares.shape[1])), np.empty(len(shares), dtype=int)
    for at in shuffled[np.argsort(-shares[shuffled].sum(axis=1), kind="stable")]:
        of_group[at] = fold = (loads @ shares[at] + 1e-9 * shares[at].sum() * loads.sum(1)).argmin()
        loads[fold] += shares[at]
    return of_group[group]
