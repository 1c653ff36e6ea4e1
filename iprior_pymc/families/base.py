"""What a family is: the distribution of one response, given its latent value f.

A family's formulas work element by element, and broadcast. ``extra`` holds its own parameters,
such as a dispersion, along the first axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from iprior_pymc.data import table
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import GROUPS, Group

# The sd of a log amplitude. A link turns a wider prior into counts and odds past all reason.
_AMPLITUDE_SD = 1.0


def amplitude_priors(median: float) -> dict[str, Group]:
    """Give the default priors under which a term's typical effect on the link is `median`."""
    prior = {"prior_mean": np.log(median), "prior_sd": _AMPLITUDE_SD}
    return {name: GROUPS[name]._replace(**prior) for name in ("lambda", "tau")}


class Family(ABC):
    """A family, which learns what it needs from the training response.

    Parameters
    ----------
    column : pandas.Series
        The training response.
    link : str
        One of `links`.

    Attributes
    ----------
    links : tuple of str
        The links that it can have, the default first.
    keys : list of str
        The names of its own parameters, which are positive.
    groups : mapping of str to Group
        The default priors of those, and of the scales.
    unit : float
        The size of a large effect on f, by which the default priors are multiplied.
    """

    links: ClassVar[tuple[str, ...]]
    groups: Mapping[str, Group]
    is_discrete: ClassVar = True
    has_trials: ClassVar = False
    is_checked: ClassVar = False  # whether it has `doubts` to raise
    information_is_expected: ClassVar = False
    # One latent function, which is reported as it is.
    functions, contrasts = 1, np.ones((1, 1))
    unit = 1.0

    def __init__(self, column: pd.Series, link: str) -> None:
        self.link = link
        self.keys: list[str] = []

    @abstractmethod
    def read(self, column: pd.Series, trials: np.ndarray) -> np.ndarray:
        """Read responses as numbers, and refuse any that the family cannot have."""

    @abstractmethod
    def centre(self, y: np.ndarray, trials: np.ndarray, offset: np.ndarray) -> float:
        """Give the intercept that would fit the responses alone, on which its prior is centred."""

    def prior_weights(self, trials: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Give each row's share of the Fisher information, and so the variance of its weight."""
        return trials

    @abstractmethod
    def log_density(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        """Give the log-density of y."""

    @abstractmethod
    def score(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        """Differentiate `log_density` in f."""

    def extra_scores(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        """Differentiate `log_density` in the log of each of `extra`, as (keys, rows)."""
        return np.zeros((0, len(y)))

    def terms(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> tuple[Array, ...]:
        """Give `log_density`, `score` and `extra_scores`, which may share their work."""
        return tuple(
            e(y, trials, f, extra) for e in (self.log_density, self.score, self.extra_scores)
        )

    @abstractmethod
    def information(self, y: Array, trials: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        """Give minus the slope of `score`; or its expectation, if that slope can be positive."""

    @abstractmethod
    def inverse_link(self, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """Give the mean response, or that of one trial."""

    @abstractmethod
    def law(self, trials: Array, f: Array, extra: np.ndarray) -> Any:
        """Give the distribution, with the methods of one of SciPy's."""

    @abstractmethod
    def declare(self, pm: Any, name: str, trials: Array, f: Array, extra: Array, **kw: Any) -> Any:
        """Add the response to the current model of the module `pm`, which is PyMC."""

    @abstractmethod
    def latent_variance(self, y: np.ndarray, extra: np.ndarray) -> float:
        """Give the errors' variance on the link's scale, for shares of the variance."""

    def derived(self, extra: np.ndarray) -> dict[str, tuple[str, list[str], Array]]:
        """Give other parameters to report, each with a dimension, labels and values."""
        return {}

    def doubts(self, y: np.ndarray, means: np.ndarray, leverage: np.ndarray) -> list[str]:
        """Say what is wrong with the family, given a fit's means of the responses."""
        return []


def read_counts(column: pd.Series, most: np.ndarray | float, advice: str) -> np.ndarray:
    """Read whole numbers from 0 to `most`."""
    counts = table.numbers(column)
    for cause, bad in (
        ("a negative count", counts < 0),
        ("a count that is not a whole number", counts % 1 != 0),
        ("more events than trials", counts > most),
    ):
        if bad.any():
            table.refuse_rows(column, bad, f"{cause} ({counts[bad][0]:g})", advice)
    return counts


def read_trials(column: pd.Series) -> np.ndarray:
    """Read numbers of trials."""
    trials = table.numbers(column)
    cause = "a number of trials that is not a positive whole number"
    table.refuse_rows(column, (trials < 1) | (trials % 1 != 0), cause)
    return trials
