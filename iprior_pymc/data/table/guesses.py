"""What a column is when its formula does not say, and whether that is likely to be a mistake."""

import re

import numpy as np
import pandas as pd
from pandas.api import types

from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.data.table.frames import listing, quoted
from iprior_pymc.data.table.levels import label_key
from iprior_pymc.data.table.measures import NUMBER_KINDS

_CURRENCY = "[$€£¥]?"
_NUMBER = re.compile(
    rf"\(?[-+\u2212<>]?\s*{_CURRENCY}\s*-?[.,]?\d[\d.,'_\s]*(e[-+]?\d+)?\s*%?{_CURRENCY}\)?", re.I
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}[-/]\d\d|"
    rf"(\d{{1,2}}[-/.\s]+)?{_MONTH}[-/\s]+(\d{{1,2}},?[-/\s]+)?\d{{2,4}})([T\s]+\d.*)?"
    r"|\d{1,2}:\d\d(:\d\d)?",
    re.I,
)
_NUMBER_WITH_UNIT = re.compile(r"[-+]?\d+[.,]\d+\s*[^\W\d]{1,4}|[-+]?\d+\s+[^\W\d]{1,2}")
_MISSING_MARKS = {"na", "n/a", "#n/a", "nan", "null", "?", ".", "-", "--"}
_MISSING_MARKS |= {"#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!"}  # from spreadsheets

# A few labels such as "10mg" or "2020Q1" are a factor. Many are a measurement or a date.
_FEW_LEVELS = 20
_YEAR = r"(19|20)\d\d"
_LOOSE_DATE = re.compile(
    rf"([^\W\d]+,? )?(\d\d?\D{{1,20}}|{_MONTH} \d\d?\D{{1,4}}){_YEAR}\b.*"
    rf"|{_YEAR}(-?[QWM]\d\d?|\d{{4}}T\d.*|\w\d\d?\D\d\d?\D|-{_MONTH}-\d\d?)"
    rf"|(Q\d|\d\d?)[-/. ]{_YEAR}|\d\d?[- ]{_MONTH}|{_MONTH} \d\d?"
    r"|\d\d?[-/.]\d\d?[-/.]\d+,.*|(\d+ days? )?\d+:\d\d[\d:.]*( ?[AP]M)?",
    re.I,
)
_AMOUNT = r"[-+\u2212]?\d[\d.,'\u2019\s]*"
_LOOSE_NUMBER = re.compile(
    rf"{_AMOUNT}[^\d\s-]\D{{0,11}}\d?|([^\w\s#]{{1,2}}|R\$|kr\.?|USD |EUR |GBP |CHF )\s*{_AMOUNT}"
)

_GROUPS = (
    "subject|subj|participant|patient|person|individual|respondent|student|pupil|child|animal|"
    "mouse|rat|cow|user|customer|employee|household|family|firm|company|store|school|classroom|"
    "teacher|hospital|clinic|cent(?:er|re)|site|lab|batch|lot|block|plot|cluster|group|team|study|"
    "rater|item|county|district|region|state|country|city|village|zip|post|sample|case|record"
)
_ID_NAME = re.compile(rf"(.* )?(ids?|code)|id .*|[psu]id|({_GROUPS}) ?(id|code|no|nr|num|number)?")
_MEASURE_NAME = re.compile(
    r"\b([a-z]\d*|age|time|date|year|yr|month|week|day|hour|minute|second|period|wave|visit|trial|"
    r"step|dose|count|size|score|rank|trend|income|salary|price|cost|weight|population)s?\b"
)


def is_labels(column: pd.Series) -> bool:
    """Tell labels (text, boolean, categorical) from numbers, and refuse text that could be either.

    A categorical column is taken at its word, and so is never refused.
    """
    if isinstance(column.dtype, pd.CategoricalDtype) or types.is_bool_dtype(column):
        return True
    if types.is_numeric_dtype(column) or column.dtype.kind in "mM":
        return False
    if types.infer_dtype(column) in (*NUMBER_KINDS, "date", "datetime", "timedelta"):
        return False
    _refuse_ambiguous_text(column)
    return True


def _refuse_ambiguous_text(column: pd.Series) -> None:
    counts = column.value_counts()
    texts = [label_key(value) for value in counts.index]
    keep = f"or write C({quoted(column.name)}) to use the values as labels."
    dates = "dates", "pd.to_datetime"
    if isinstance(column.dtype, pd.PeriodDtype):
        dates = "dates", ".dt.to_timestamp()"
    amounts = "numbers with a unit", "pd.to_numeric, without the unit"
    tests = {_DATE: dates, _NUMBER: ("numbers", "pd.to_numeric"), _NUMBER_WITH_UNIT: amounts}
    if len(texts) > _FEW_LEVELS:
        tests |= {_LOOSE_DATE: dates} | ({_LOOSE_NUMBER: amounts} if _one_unit(texts) else {})
    for pattern, (what, fix) in tests.items():
        if not any(map(pattern.fullmatch, texts[:500] + texts[:: len(texts) // 500 + 1])):
            continue  # the commonest and an even sample settle it for most columns
        match = np.array([bool(pattern.fullmatch(text)) for text in texts], dtype=bool)
        if match.any() and max(match.mean(), counts[match].sum() / counts.sum()) >= 0.5:
            others, examples = counts.index[~match], counts.index[match]
            plain = pd.notna(pd.to_numeric(examples.astype(str), errors="coerce"))
            examples = examples[np.argsort(plain, kind="stable")]  # first, what kept it as text
            advise(
                f"Column {column.name!r} is text that reads as {what}, such as "
                f"{listing(examples[:2])}"
                + (f", apart from {listing(others)}" if len(others) else "")
                + f". Convert it ({fix}), {keep}",
                refuse=True,
            )
    _refuse_missing_marks(column, texts, keep)
    spellings: dict[str, str] = {}
    for text in texts:
        if spellings.setdefault(text.casefold(), text) != text:
            raise InputError(
                f"Column {column.name!r} holds {spellings[text.casefold()]!r} and {text!r}, which "
                f"differ only in case. Spell them alike, {keep}"
            )


def _refuse_missing_marks(column: pd.Series, texts: list[str], keep: str) -> None:
    for text in texts:
        if text.lower() in _MISSING_MARKS and not (text == "-" and "+" in texts):
            advise(
                f"Column {column.name!r} holds {text!r}, which may mark a missing value. "
                f"Drop or fill those rows, {keep}",
                refuse=True,
            )


def require_groups(column: pd.Series) -> None:
    """Refuse text in which a mark for a missing value would become a group of its own."""
    if types.is_string_dtype(column.dtype):
        texts = [label_key(value) for value in column.unique()]
        _refuse_missing_marks(column, texts, "or make the column categorical to keep that group.")


def categories_of_text(column: pd.Series) -> str:
    """Quote a categorical's levels if they are many, and read as fractions or dates."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return ""
    texts = [each for each in column.unique()[:1000] if isinstance(each, str)]
    found = [t for t in texts if not t.isdecimal() and (_NUMBER.fullmatch(t) or _DATE.fullmatch(t))]
    return listing(found[:2]) if len(found) > max(_FEW_LEVELS, len(texts) / 2) else ""


def _one_unit(texts: list[str]) -> bool:
    """Say whether most labels are the same but for their numbers, unlike 1A, 1B and 2C."""
    units = pd.Series(texts[:1000]).str.replace(r"[-+\d.,\s]", "", regex=True)
    return units.value_counts(normalize=True).iloc[0] > 0.8


def likely_ids(frame: pd.DataFrame) -> list[str]:
    """Name the complete columns of whole numbers that stand for things, by name or pattern."""
    numeric = frame.loc[:, [dtype.kind in "iuf" for dtype in frame.dtypes]]
    head = numeric.iloc[:100].to_numpy(dtype=float)
    whole = numeric.columns[((head == np.floor(head)) & (head >= 0)).all(axis=0)]
    words = (re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip() for name in whole)
    return [
        name
        for name, text in zip(whole, words, strict=True)
        if ((named := bool(_ID_NAME.fullmatch(text))) or not _MEASURE_NAME.search(text))
        and _is_id(frame[name], named)
    ]


def _is_id(column: pd.Series, named: bool) -> bool:
    values = column.to_numpy()
    low, high = values.min().item(), values.max().item()
    is_year = low > 1500 and high < 2200
    if low < 0 or high == np.inf or (not named and (is_year or high < low + 9)):
        return False
    counts = column.value_counts(sort=False)
    levels = counts.index.to_numpy()
    if len(levels) < 3 or (levels % 1).any():  # of two values, numbers and labels are one model
        return False
    if named:
        return True
    if len(levels) == high - low + 1:  # numbered in turn: in blocks, or each as often as the rest
        return bool(counts.nunique() == 1 or np.count_nonzero(np.diff(values)) < len(levels))
    # Codes have one width and recur, and unlike rounded measurements they share no factor.
    coded = low >= 1000 and len(str(int(low))) == len(str(int(high))) and high < 2**63
    recurring = len(levels) >= 10 and counts.min() >= 3
    return coded and recurring and np.gcd.reduce(levels.astype(np.int64)) == 1
