"""Scores of predicted probabilities against observed counts, each as (rows, classes)."""

from typing import Any

import numpy as np
import pandas as pd


def summarise(probabilities: np.ndarray, counts: np.ndarray) -> pd.Series:
    """Give the error rate, Brier score and log-loss, counting each trial once."""
    shares = counts / counts.sum()
    squared = 1 - 2 * probabilities + (probabilities**2).sum(axis=1, keepdims=True)
    wrong = probabilities.argmax(axis=1)[:, None] != np.arange(counts.shape[1])
    scores = {
        "error_rate": np.vdot(shares, wrong),
        "brier": np.vdot(shares, squared) / (2 if counts.shape[1] == 2 else 1),
        "log_loss": -np.vdot(shares, np.log(np.maximum(probabilities, 1e-300))),
    }
    return pd.Series(scores, name="score")


def confusion(probabilities: np.ndarray, counts: np.ndarray, classes: list[Any]) -> pd.DataFrame:
    """Count observed classes against the most probable ones."""
    matrix = counts.T @ np.eye(counts.shape[1])[probabilities.argmax(axis=1)]
    observed, predicted = (pd.Index(classes, name=name) for name in ("observed", "predicted"))
    return pd.DataFrame(matrix.astype(int), observed, predicted)


def most_probable(probabilities: pd.DataFrame, name: str) -> pd.Series:
    """Give each row's class, from a table with a column for each."""
    labels = probabilities.columns[probabilities.to_numpy().argmax(axis=1)]
    return pd.Series(labels, probabilities.index, name=name)
