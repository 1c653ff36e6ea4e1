"""The probit likelihood of pooled rows.

Only differences between the classes' latent means matter, so m classes have m - 1 latent
functions: the orthonormal contrasts among the means. Two classes have one function f, with
``P(event) = Phi(f)``.
"""

from functools import cached_property
from typing import Any, override

import numpy as np
from scipy import linalg, special, stats

from iprior_pymc.families.base import Response, log_orders
from iprior_pymc.kernels import Array


def log_phi(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give log Phi and its derivative, accurately in both tails."""
    return special.log_ndtr(x), np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))


class Link(Response):
    """The map from latent functions to the probabilities of `classes` classes.

    A model's responses are each row's counts of the classes. Only two classes can have more than
    one trial, so y is a count of events, or else a class's position.
    """

    has_trials = True
    wider = 'a GLM with family="beta_binomial"'

    def __init__(self, classes: int) -> None:
        self.classes, self.binary, self.functions = classes, classes == 2, classes - 1
        self.contrasts = np.ones((1, 1)) if self.binary else linalg.helmert(classes).T
        self.is_monotone = self.binary

    @cached_property
    def rivals(self) -> np.ndarray:
        """For each class, the other classes."""
        return np.array([np.delete(np.arange(self.classes), j) for j in range(self.classes)])

    @cached_property
    def differences(self) -> np.ndarray:
        """For each class, the matrix from the latent functions to its score less each rival's."""
        if self.binary:
            return np.array([[[-1.0]], [[1.0]]])
        return self.contrasts[:, None] - self.contrasts[self.rivals]

    def probabilities(self, latent: np.ndarray) -> np.ndarray:
        """Map an array of shape (..., functions) to one of shape (..., classes)."""
        if self.binary:
            tail = special.ndtr(-np.abs(latent))
            both = np.empty((*tail.shape[:-1], 2))
            for at, is_likely in enumerate([latent <= 0, latent > 0]):
                np.abs(is_likely - tail, out=both[..., at, None])
            return both
        from iprior_pymc.families import quadrature

        means = latent.reshape(-1, self.functions) @ self.contrasts.T
        return quadrature.probabilities(means).reshape(*latent.shape[:-1], self.classes)

    @override
    def columns(self, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return responses @ np.arange(self.classes), responses.sum(axis=1)[None]

    @override
    def log_density(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        if self.binary and np.all(known[0] == 1):
            return special.log_ndtr((2 * y - 1) * f)
        if self.binary:
            others = known[0] - y
            return log_orders(y, others) + y * special.log_ndtr(f) + others * special.log_ndtr(-f)
        from iprior_pymc.families.quadrature import log_probability

        means = f.reshape(-1, self.functions) @ self.contrasts.T
        labels = np.resize(y.astype(int), len(means))
        return log_probability(means, labels, np.arange(len(means)))[0].reshape(f.shape[:-1])

    def score(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        """Differentiate the `log_density` of two classes in f."""
        return y * log_phi(f)[1] - (known[0] - y) * log_phi(-f)[1]

    def information(self, y: Array, known: Array, f: Array, extra: np.ndarray) -> np.ndarray:
        """Give minus the slope of `score`."""
        up, down = log_phi(f)[1], log_phi(-f)[1]
        return y * (up * (up + f)).clip(0, 1) + (known[0] - y) * (down * (down - f)).clip(0, 1)

    @override
    def mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return self.probabilities(f[..., None] if self.binary else f)

    @override
    def law(self, known: Array, f: Array, extra: np.ndarray) -> Any:
        return stats.binom(np.asarray(known[0], dtype=np.int64), special.ndtr(f))

    @override
    def response_mean(self, known: Array, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return known[0] * special.ndtr(f)

    @override
    def replicates(
        self, known: Array, latent: np.ndarray, extra: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if self.binary:
            return super().replicates(known, latent, extra, rng)
        scores = latent @ self.contrasts.T
        return (scores + rng.standard_normal(scores.shape)).argmax(axis=-1)


class Likelihood:
    """Observations pooled into *sites*: the rows of one unit that fell in one class.

    Parameters
    ----------
    counts : ndarray of shape (units, classes)

    Attributes
    ----------
    units, labels, counts : ndarray
        Each site's unit, class and number of observations, sorted by unit.
    totals : ndarray
        Each unit's number of observations.
    """

    extra = np.zeros(0)

    def __init__(self, counts: np.ndarray) -> None:
        self.link = Link(counts.shape[1])
        self.units, self.labels = map(np.ascontiguousarray, np.nonzero(counts))
        self.counts, self.totals = counts[self.units, self.labels], counts.sum(axis=1)
        self.shares = counts.sum(axis=0) / counts.sum()
        self._firsts = np.flatnonzero(np.diff(self.units, prepend=-1))

    def at(self, extra: np.ndarray) -> "Likelihood":
        """Set the likelihood's own parameters, of which it has none."""
        return self

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """Sum values of the sites, along the first axis, within each unit."""
        return values if len(values) == len(self._firsts) else np.add.reduceat(values, self._firsts)

    def value(self, latent: np.ndarray) -> np.ndarray:
        """Give the log-likelihood alone, of each of several sets of latent values."""
        if not self.link.binary:
            return np.array([self(each)[0] for each in latent])
        signed = (2.0 * self.labels - 1) * latent[..., 0].take(self.units, -1)
        return special.log_ndtr(signed) @ self.counts

    def __call__(self, latent: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the log-likelihood of latent values (units, functions), and its gradient."""
        if self.link.binary:  # which spares ``vem`` the wait for Numba
            signs = 2.0 * self.labels - 1
            values, slopes = log_phi(signs * latent[self.units, 0])
            return self.counts @ values, self.by_unit(slopes * signs * self.counts)[:, None]
        from iprior_pymc.families import quadrature

        scores = np.zeros(latent.shape)
        return quadrature.log_likelihood(np.ascontiguousarray(latent), *self.arrays, scores), scores

    @cached_property
    def arrays(self) -> list[np.ndarray]:
        """What the compiled log-likelihood needs."""
        from iprior_pymc.families.quadrature import pair_table

        pairs = pair_table() if self.link.classes == 3 else np.empty((0, 0))
        own = self.units, self.labels, 1.0 * self.counts, self.link.contrasts, pairs
        return [*map(np.ascontiguousarray, own)]

    def terms(self, latent: np.ndarray, logs: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Give the same in the form of `FamilyLikelihood.terms`."""
        return *self(latent), logs
