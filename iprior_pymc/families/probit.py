"""The probit likelihood of pooled rows.

Only differences between the classes' latent means matter, so m classes have m - 1 latent
functions: the orthonormal contrasts among the means. Two classes have one function f, with
``P(event) = Phi(f)``.
"""

from functools import cached_property

import numpy as np
from scipy import linalg, special


def log_phi(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give log Phi and its derivative, accurately in both tails."""
    return special.log_ndtr(x), np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))


class Link:
    """The map from latent functions to the probabilities of `classes` classes.

    Attributes
    ----------
    binary : bool
    functions : int
    contrasts : ndarray of shape (means, functions)
        The latent means are ``latent @ contrasts.T``; two classes have one mean.
    """

    unit = 1.0  # the sd of the errors
    is_discrete = True

    def __init__(self, classes: int) -> None:
        self.classes, self.binary, self.functions = classes, classes == 2, classes - 1
        self.contrasts = np.ones((1, 1)) if self.binary else linalg.helmert(classes).T

    @cached_property
    def rivals(self) -> np.ndarray:
        """For each class, the other classes."""
        return np.array([np.delete(np.arange(self.classes), j) for j in range(self.classes)])

    @cached_property
    def leads(self) -> np.ndarray:
        """For each class, the matrix from the latent functions to its leads over its rivals."""
        if self.binary:
            return np.array([[[-1.0]], [[1.0]]])
        return self.contrasts[:, None] - self.contrasts[self.rivals]

    def probabilities(self, latent: np.ndarray) -> np.ndarray:
        """Map an array of shape (..., functions) to one of shape (..., classes)."""
        if self.binary:
            tail = special.ndtr(-np.abs(latent))
            return np.where((latent > 0) == [False, True], 1 - tail, tail)
        from iprior_pymc.families import quadrature

        means = latent.reshape(-1, self.functions) @ self.contrasts.T
        return quadrature.probabilities(means).reshape(*latent.shape[:-1], self.classes)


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

    def __init__(self, counts: np.ndarray) -> None:
        self.link = Link(counts.shape[1])
        self.units, self.labels = map(np.ascontiguousarray, np.nonzero(counts))
        self.counts, self.totals = counts[self.units, self.labels], counts.sum(axis=1)
        self.shares = counts.sum(axis=0) / counts.sum()
        self._firsts = np.flatnonzero(np.diff(self.units, prepend=-1))
        self._signs, self._ones = 2.0 * self.labels - 1, np.ones(len(self.labels))

    def at(self, extra: np.ndarray) -> "Likelihood":
        """Set the likelihood's own parameters, of which it has none."""
        return self

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """Sum values of the sites, along the first axis, within each unit."""
        return values if len(values) == len(self._firsts) else np.add.reduceat(values, self._firsts)

    def __call__(self, latent: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the log-likelihood of latent values (units, functions), and its gradient."""
        if self.link.binary:
            values, slopes = log_phi(self._signs * latent[self.units, 0])
            return self.counts @ values, self.by_unit(slopes * self._signs * self.counts)[:, None]
        from iprior_pymc.families import quadrature

        means = (latent @ self.link.contrasts.T)[self.units]
        values, slopes = quadrature.log_probability(means, self.labels, self.units)
        slopes = self.by_unit(slopes * self.counts[:, None])
        return self.counts @ values, slopes @ self.link.contrasts

    def compiled(self, latent: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the same for a sampler, whose many calls repay loading Numba for two classes too."""
        return self.tempered(latent, self._ones)[:2] if self.link.binary else self(latent)

    def leads(self, latent: np.ndarray) -> np.ndarray:
        """Map (units, functions, draws) to (sites * rivals, draws), in sds of the leads' noise."""
        leads = (self.link.leads[self.labels] @ latent[self.units]).reshape(-1, latent.shape[2])
        return leads if self.link.binary else leads / np.sqrt(2)

    def tempered(
        self, latent: np.ndarray, powers: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Raise each lead's Phi to a power. Give the log, and its gradients in both arguments."""
        from iprior_pymc.families import quadrature

        if self.link.binary:
            scores, logs = np.zeros_like(latent), np.empty(len(powers))
            arrays = self.units, self._signs, self.counts, powers
            return quadrature.binary(latent, *arrays, scores, logs), scores, logs
        means, counts = (latent @ self.link.contrasts.T)[self.units], self.counts[:, None]
        powers = powers.reshape(len(means), -1)
        values, slopes, logs = quadrature.log_tempered(means, self.labels, powers)
        slopes = self.by_unit(slopes * counts) @ self.link.contrasts
        return self.counts @ values, slopes, (logs * counts).ravel()
