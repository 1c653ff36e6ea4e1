"""What a family is: the distribution of one response, given its latent value f.

A family's formulas work element by element, and broadcast. Two arguments have a first axis more:
``known`` holds each row's known columns, of which the first is its trials, and ``extra`` holds the
family's own parameters, such as a dispersion.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import GROUPS, Group

# The sd of a log amplitude. A link turns a wider prior into counts and odds past all reason.
_AMPLITUDE_SD = 1.0
_SEPARABLE_WIDE_SD = 1.25  # with more, NUTS cannot follow the steepest functions
_MOST_PRECISION = 1e12  # past which rounding hides the likelihood's curvature

type Terms = tuple[np.ndarray, np.ndarray, np.ndarray]


def amplitude_priors(median: float, can_separate: bool = False) -> dict[str, Group]:
    """Give the default priors under which a term's typical effect on the link is `median`.

    If a function `can_separate` the responses, as it can classes, only its prior bounds its size.
    """
    prior = {"prior_mean": np.log(median), "prior_sd": _AMPLITUDE_SD}
    prior |= {"wide_sd": _SEPARABLE_WIDE_SD} if can_separate else {}
    return {name: GROUPS[name]._replace(**prior) for name in ("lambda", "tau")}


class Response(ABC):
    """What predictions need of a distribution: a `Family`, or a probit model's link.

    Attributes
    ----------
    functions : int
        The latent functions, along the last axis of any argument ``latent``.
    contrasts : ndarray of shape (means, functions)
        The latent means that are reported are ``latent @ contrasts.T``.
    unit : float
        The size of a large effect on f, by which the default priors are multiplied.
    is_monotone : bool
        Whether each output of `mean` depends on f alone, and only rises or only falls with it.
    is_orthogonal : bool
        Whether f would be no better known if the family's own parameters were known.
    wider : str or None
        What to use if counts vary more than it allows.
    """

    functions, contrasts = 1, np.ones((1, 1))
    link, unit = "probit", 1.0
    is_discrete = is_monotone = is_orthogonal = True
    has_trials = False
    support = (-np.inf, np.inf)
    wider: str | None = None

    def columns(self, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the rows of a model's responses into y and the known columns."""
        return responses[:, 0], responses.T[1:]

    @abstractmethod
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        """Give the log-density of y."""

    @abstractmethod
    def mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """Give the mean response or that of one trial; for classes, each one's probability."""

    @abstractmethod
    def law(self, known: Array, f: Array, extra: np.ndarray) -> Any:
        """Give the distribution, with the methods of one of SciPy's."""

    def response_mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """Give the mean of y itself."""
        return known[0] * self.mean(known, f, extra)

    def response_is_count(self, known: np.ndarray) -> bool:
        """Say whether a discrete y counts events, and is not a class."""
        return not self.has_trials or known[0].max() > 1

    def _f(self, latent: np.ndarray) -> np.ndarray:
        return latent[..., 0] if self.functions == 1 else latent

    def outputs(self, known: Array, latent: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """Give `mean` with a last axis, even if it is one number."""
        means = self.mean(known, self._f(latent), extra)
        return means if means.ndim == latent.ndim else means[..., None]

    @np.errstate(over="ignore")
    def log_likelihood(self, responses: np.ndarray, latent: np.ndarray, extra: np.ndarray) -> Array:
        """Give each row's log-density, at latent values of shape (..., rows, functions)."""
        return self.log_density(*self.columns(responses), self._f(latent), extra)

    def replicates(
        self, known: Array, latent: np.ndarray, extra: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw each row's response at the same."""
        return self.law(known, latent[..., 0], extra).rvs(size=latent.shape[:-1], random_state=rng)


class Family(Response):
    """A family, which learns what it needs from the training response.

    Parameters
    ----------
    column : pandas.Series
        The training response.
    link : str
        One of `links`.
    counts : ndarray
        How many times each row occurs.

    Attributes
    ----------
    links : tuple of str
        The links that it can have, the default first.
    keys : tuple of str
        The names of its own parameters, which are positive.
    groups : mapping of str to Group
        The default priors of those, and of the scales.
    """

    links: ClassVar[tuple[str, ...]]
    keys: tuple[str, ...] = ()
    groups: Mapping[str, Group]
    information_is_estimated = False  # whether it follows f, and is not minus the score's slope
    information_is_expected: ClassVar = False  # if so, intervals come from the observed one

    def __init__(self, column: pd.Series, link: str, counts: np.ndarray) -> None:
        self.link, self._name = link, column.name

    @abstractmethod
    def read(self, column: pd.Series, trials: np.ndarray) -> np.ndarray:
        """Read responses as numbers, and refuse any that the family cannot have."""

    @abstractmethod
    def centre(self, y: Array, trials: Array, offset: Array, counts: np.ndarray) -> float:
        """Give the intercept that would fit the responses alone, on which its prior is centred."""

    def prior_weights(self, trials: np.ndarray, offset: Array, counts: np.ndarray) -> np.ndarray:
        """Give each row's share of the Fisher information, and so the variance of its weight."""
        return trials * counts

    @staticmethod
    @abstractmethod
    def terms(y: Array, known: Array, f: Array, extra: np.ndarray) -> Terms:
        """Give a vector of rows' `log_density`, its slope in f, and those in the logs of `extra`.

        The first may lack a part that no parameter changes, unless a count is 0. NUTS runs this
        function as `compiled` by Numba, which takes any settings from a ``functools.partial``.
        """

    def score(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        """Differentiate `log_density` in f."""
        return self.terms(y, known, f, extra)[1]

    @abstractmethod
    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        """Give minus the slope of `score`; if that can be negative, a positive estimate of it."""

    @abstractmethod
    def in_pymc(self, pm: Any, known: Array, f: Array, extra: Array) -> tuple[Any, dict[str, Any]]:
        """Give the distribution in the module `pm`, which is PyMC, and its parameters."""

    @abstractmethod
    def latent_variance(self, mean: float, extra: np.ndarray) -> float:
        """Give the errors' variance on the link's scale, at the responses' `mean`."""

    def require_sound(self, extra: np.ndarray) -> None:
        """Refuse an estimate of its own parameters; here a precision that leaves no errors."""
        if not self.is_discrete and extra[0] > _MOST_PRECISION:
            raise InputError(
                f"The terms give {self._name!r} exactly, so it has no errors to model. If it is "
                "the same throughout each group, keep one row for each. If it was computed from a "
                "predictor, leave that out."
            )

    def derived(self, extra: np.ndarray) -> dict[str, tuple[str, list[str], Array]]:
        """Give other parameters to report, each with a dimension, labels and values."""
        return {}


def median(values: np.ndarray, counts: np.ndarray) -> float:
    """Give the median of values that each occur so many times."""
    halves = [np.quantile(s * values, 0.5, weights=counts, method="inverted_cdf") for s in (1, -1)]
    return float(halves[0] - halves[1]) / 2


def log_orders(events: Array, others: Array) -> np.ndarray:
    """Give the log of the binomial coefficient."""
    return -np.log1p(events + others) - special.betaln(events + 1, others + 1)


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
    cause = "a number of trials that is negative or not whole"
    table.refuse_rows(column, (trials < 0) | (trials % 1 != 0), cause)
    return trials
