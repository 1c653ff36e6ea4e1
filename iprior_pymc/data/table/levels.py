"""Columns as labels, which are matched by their text whatever their order or type."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.data.table.frames import listing, refuse_missing

_MIDNIGHT = " 00:00:00"  # all that parts a timestamp's text from its date's
_PADDED = re.compile(r"0*(\d+)(\.0*)?")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200c\u200d\u2060\ufeff\xad"))


def label_key(value: Any) -> str:
    """Give the text by which a label is matched, so that 7, 7.0 and " 7" are one level."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return " ".join(str(value).replace("\0", " ").split())


def _likeness(key: str) -> str:
    """Give what is left of a label without case, spaces, stray marks or padding zeros."""
    if not key.isascii():
        key = unicodedata.normalize("NFKC", key).translate(_INVISIBLE)
    key = key.casefold().replace(" ", "").strip("\"'").rstrip(".,;:") or key
    padded = key[:1].isdigit() and _PADDED.fullmatch(key)
    return padded[1] if padded else {"false": "0", "true": "1"}.get(key, key)


def _spelling(value: Any) -> Any:
    """Tell 7 from "7" and " 7", though not from 7.0."""
    if isinstance(value, str):
        return value
    return (label_key(value),) if isinstance(value, Number) else str(value).removesuffix(_MIDNIGHT)


def _found(column: pd.Series) -> tuple[np.ndarray, list[Any], list[str]]:
    """List a column's distinct values with their keys, and each row's position among them."""
    codes, found = pd.factorize(column)
    plain = np.asarray(found)
    # As a Python float, a float32's 0.1 would be 0.10000000149.
    values = list(plain) if plain.dtype == np.float32 else found.tolist()
    keys = [label_key(value) for value in values]
    refuse_missing(column, np.array([*(not key for key in keys), True])[codes])
    return codes, values, keys


def _sorted(keys: list[str]) -> tuple[np.ndarray, list[str]]:
    levels, position = np.unique(np.array(keys, dtype=str), return_inverse=True)
    if np.strings.isdecimal(levels).all():  # 2 comes before 10
        order = np.argsort(np.strings.str_len(levels), kind="stable")
        levels, position = levels[order], np.argsort(order)[position]
    return position, levels.tolist()


def labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Give the `codes` and `keys` of a column's `Levels`, with no word on their spelling."""
    codes, _, keys = _found(column)
    position, levels = _sorted(keys)
    return position[codes], levels


def joined_labels(columns: Sequence[pd.Series]) -> pd.Series:
    """Label each row by its labels in all these columns, with colons between."""
    codes, texts = np.zeros(len(columns[0]), dtype=np.int64), [""]
    for column in columns:
        own, keys = labels(column)
        # Quotes keep "a:b" and "c" apart from "a" and "b:c".
        keys = [key.removesuffix(_MIDNIGHT) for key in keys]
        keys = [repr(key) if ":" in key else key for key in keys]
        codes, pairs = pd.factorize(codes * len(keys) + own)
        texts = [f"{texts[pair // len(keys)]}:{keys[pair % len(keys)]}" for pair in pairs]
    return pd.Series(pd.Categorical([text[1:] for text in texts])[codes], columns[0].index)


class Levels:
    """The levels of a training column, with a warning if any look alike.

    Parameters
    ----------
    column : pandas.Series
    declared : bool
        Whether the user called the column labels, so that each spelling may be meant.

    Attributes
    ----------
    keys : list of str
        The `label_key` of each level that occurs, sorted, whatever a categorical's own order.
    codes : ndarray
        Each row's position in `keys`.
    """

    def __init__(self, column: pd.Series, declared: bool = False) -> None:
        codes, values, keys = _found(column)
        position, self.keys = _sorted(keys)
        self.codes, self._values = position[codes], values
        self._declared = declared or isinstance(column.dtype, pd.CategoricalDtype)
        if column.dtype.kind not in "OU":
            return
        if alike := _alike(values, keys):
            advise(f"Column {column.name!r} holds {alike}, which were read as one level.")
        if alike := _alike(self.keys, [_likeness(key) for key in self.keys]):
            advise(
                f"Column {column.name!r} holds {alike}, which look alike but were kept as separate "
                "levels. If they are one, spell them alike."
            )

    @cached_property
    def _spellings(self) -> set[Any]:
        return set(map(_spelling, self._values))

    @cached_property
    def _position_of(self) -> dict[str, int]:
        return _numbered(self.keys)

    def read(self, column: pd.Series, advice: str | None = "") -> np.ndarray:
        """Code a new column as `known_labels` does, saying where it is spelt another way."""
        codes, values, keys = _found(column)
        position = _positions(keys, self._position_of)
        if (position < 0).any():
            self._question_unseen(column, keys, position, advice)
        for value, key, at in zip(values, keys, position, strict=True):
            if at >= 0 and _spelling(value) not in self._spellings:
                example = [each for each in self._values if label_key(each) == self.keys[at]]
                advise(
                    f"Column {column.name!r} holds {listing([value])}, which was read as the "
                    f"training data's level {listing(example[:1] or [key])}."
                )
                break
        return position[codes]

    def _question_unseen(
        self, column: pd.Series, keys: list[str], position: np.ndarray, advice: str | None
    ) -> None:
        known = {_likeness(key): key for key in self.keys}
        for key in (key for key, at in zip(keys, position, strict=True) if at < 0):
            if like := known.get(_likeness(key)):
                doubt = (
                    f"Column {column.name!r} has level {key!r}, which the training data do not, "
                    f"though they have {like!r}. If those are one, spell them alike."
                )
                if advice is not None:
                    raise InputError(doubt)
                advise(doubt, refuse=not self._declared)
                break
        _refuse_unseen(column, keys, position, advice)


def _alike(values: Sequence[Any], keys: Sequence[str]) -> str:
    """Quote the first two values that share a key, if any do."""
    if len(set(keys)) == len(keys):
        return ""
    first: dict[str, int] = {}
    pairs = [(first[key], at) for at, key in enumerate(keys) if first.setdefault(key, at) != at]
    more = f" (and {len(pairs) - 1:,} more such)" if len(pairs) > 1 else ""
    return " and ".join(listing([values[at]]) for at in pairs[0]) + more


def _numbered(levels: Sequence[str]) -> dict[str, int]:
    return {level.removesuffix(_MIDNIGHT): at for at, level in enumerate(levels)}


def _positions(keys: Sequence[str], known: dict[str, int]) -> np.ndarray:
    return np.array([known.get(key.removesuffix(_MIDNIGHT), -1) for key in keys], dtype=np.intp)


def _refuse_unseen(
    column: pd.Series, keys: Sequence[str], position: np.ndarray, advice: str | None
) -> None:
    if advice is not None and (position < 0).any():
        unseen = listing(sorted({key for key, at in zip(keys, position, strict=True) if at < 0}))
        raise InputError(
            f"Column {column.name!r} has level(s) {unseen}, which the training data do not. "
            f"{advice}".strip()
        )


def known_labels(column: pd.Series, levels: Sequence[str], advice: str | None = "") -> np.ndarray:
    """Code a column by its labels' positions in `levels`.

    An unseen level is an error that ends with `advice`; with ``advice=None`` it gets code -1.
    """
    codes, _, keys = _found(column)
    position = _positions(keys, _numbered(levels))
    _refuse_unseen(column, keys, position, advice)
    return position[codes]
