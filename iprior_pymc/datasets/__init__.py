"""Real data sets, most of them those of Jamil (2018), each with its credit and terms."""

import tomllib
from importlib.resources import files
from typing import Any

import pandas as pd

from iprior_pymc.common.errors import InputError


def _catalogue() -> dict[str, dict[str, Any]]:
    return tomllib.loads((files(__name__) / "catalogue.toml").read_text(encoding="utf-8"))


def _entry(name: str) -> dict[str, Any]:
    if name not in names():
        raise InputError(f"There is no data set {name!r}. Choose from: {', '.join(names())}.")
    return _catalogue()[name]


def names() -> list[str]:
    """List the data sets that `load` knows."""
    return sorted(_catalogue())


def describe(name: str) -> str:
    """Say what a data set holds, whom to credit and on what terms it is shared.

    Parameters
    ----------
    name : str
        One of `names`.

    Returns
    -------
    str
    """
    entry = _entry(name)
    text = (
        f"{entry['about']}\nCredit: {entry['credit']}\n"
        f"Copied from: {entry['source']}\nTerms: {entry['terms']}"
    )
    if "notice" in entry:
        text += "\n\n" + (files(__name__) / entry["notice"]).read_text(encoding="utf-8")
    return text


def load(name: str) -> pd.DataFrame:
    """Load a data set.

    Parameters
    ----------
    name : str
        One of `names`.

    Returns
    -------
    pandas.DataFrame
        Label columns are categorical. ``attrs["description"]`` holds the credit and terms.
    """
    labels = _entry(name).get("labels", [])
    with (files(__name__) / f"{name}.csv").open("rb") as file:
        frame = pd.read_csv(file).astype(dict.fromkeys(labels, "category"))
    frame.attrs["description"] = describe(name)
    return frame
