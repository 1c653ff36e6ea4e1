"""The real tables in `tests/tables`, with their labels read as labels."""

from pathlib import Path

import pandas as pd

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
    frame = pd.read_csv(Path(__file__).parent / "tables" / f"{name}.csv")
    return frame.astype(dict.fromkeys(LABELS.intersection(frame), "category"))
