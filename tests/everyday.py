"""The real tables in `tests/tables`, with their labels read as labels."""

from pathlib import Path

import pandas as pd

import iprior_pymc as ip

LABELS = {
    "rat",
    "diet",
    "subject",
    "tree",
    "treat",
    "plate",
    "sample",
    "batch",
    "cask",
    "herd",
    "judge",
}


def load(name):
    if name in ip.datasets.names():
        return ip.datasets.load(name)
    frame = pd.read_csv(Path(__file__).parent / "tables" / f"{name}.csv")
    return frame.astype(dict.fromkeys(LABELS.intersection(frame), "category"))
