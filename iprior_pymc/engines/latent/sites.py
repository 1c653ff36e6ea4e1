"""Sites: the Gaussian factors that replace the likelihood, and their update by EP.

An observation of class j has likelihood ``E_z[prod_k Phi(z + difference_k)]``, where the
differences ``mu_j - mu_k`` are linear in the latent functions. EP replaces each Phi by a Gaussian
factor in its *margin* ``s_k = z + difference_k``, and z then integrates out in closed form (the
nested EP of Riihimaki, Jylanki and Vehtari, 2013). With two classes there is one margin and no z.
"""

from dataclasses import dataclass

import numpy as np

from iprior_pymc.families.pooled import FamilyLikelihood
from iprior_pymc.families.probit import Likelihood, Link, log_phi


@dataclass(frozen=True)
class Curvature:
    """Factors ``exp(shifts * f - precisions * f ** 2 / 2)``, as columns over the distinct rows.

    `tilts` is the part of the shifts that moves the mode to the mean.
    """

    precisions: np.ndarray
    shifts: np.ndarray
    tilts: np.ndarray | float = 0.0

    @property
    def untilted(self) -> "Curvature":
        """The factors whose mean is the mode, from which Newton's method should start."""
        return Curvature(self.precisions, self.shifts - self.tilts)

    def pooled(self, likelihood: FamilyLikelihood) -> tuple[np.ndarray, np.ndarray, float]:
        """Give each unit's precision matrix and shifts, and the log of the sites' constant."""
        precisions, shifts = (likelihood.by_unit(e[:, 0]) for e in (self.precisions, self.shifts))
        return precisions[:, None, None], shifts[:, None], 0.0


@dataclass(frozen=True)
class Sites:
    """Factors ``exp(shifts * s - precisions * s ** 2 / 2)``; both have shape (sites, rivals)."""

    precisions: np.ndarray
    shifts: np.ndarray

    @property
    def untilted(self) -> "Sites":
        """The same, since EP matches the mean itself."""
        return self

    @property
    def coupling(self) -> np.ndarray:
        """The variance of z given the differences, as a column; with two classes, 0."""
        return (self.precisions.shape[1] > 1) / (1 + self.precisions.sum(axis=1, keepdims=True))

    def in_latent(self, differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Integrate z out, leaving a precision matrix and a shift column in the latent values.

        `differences` holds each site's matrix from the latent functions to its differences.
        """
        shares = self.coupling * self.precisions
        precisions = self.precisions[:, :, None] * (np.eye(shares.shape[1]) - shares[:, None])
        shifts = self.shifts - shares * self.shifts.sum(axis=1, keepdims=True)
        return differences.mT @ precisions @ differences, differences.mT @ shifts[:, :, None]

    def pooled(self, likelihood: Likelihood) -> tuple[np.ndarray, np.ndarray, float]:
        """Give each unit's precision matrix and shifts, and the log of the sites' constant."""
        precisions, shifts = self.in_latent(likelihood.link.differences[likelihood.labels])
        return (
            likelihood.by_unit(likelihood.counts[:, None, None] * precisions),
            likelihood.by_unit(likelihood.counts[:, None] * shifts[:, :, 0]),
            likelihood.counts @ self.log_constants(),
        )

    def log_constants(self) -> np.ndarray:
        """Give the constant that integrating z leaves."""
        if self.precisions.shape[1] == 1:
            return np.zeros(len(self.precisions))
        coupling = self.coupling[:, 0]
        return 0.5 * (np.log(coupling) + coupling * self.shifts.sum(axis=1) ** 2)

    def margins(self, mean: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn the posterior moments of the differences into those of the margins."""
        coupling = self.coupling
        mixing = np.eye(mean.shape[1]) - (coupling * self.precisions)[:, None]
        mean = mean + coupling * (self.shifts - self.precisions * mean).sum(axis=1, keepdims=True)
        return mean, mixing @ covariance @ mixing.mT + coupling[:, :, None]

    def matched(self, mean: np.ndarray, covariance: np.ndarray) -> "Sites":
        """Match the moments of each margin in turn, and update their posterior in place."""
        precisions, shifts = self.precisions.copy(), self.shifts.copy()
        for k in range(mean.shape[1]):
            variance = covariance[:, k, k]
            cavity, spread = _cavity(mean[:, k], variance, precisions[:, k], shifts[:, k])
            scale = np.sqrt(1 + spread)
            slope = log_phi(cavity / scale)[1] / scale
            bend = np.clip(slope * (slope + cavity / scale**2), 0, scale**-2)
            precisions[:, k] = bend / (1 - spread * bend)
            shifts[:, k] = (slope + cavity * bend) / (1 - spread * bend)

            added = precisions[:, k] - self.precisions[:, k]
            gain = covariance[:, k] / (1 + added * variance)[:, None]
            mean += gain * (shifts[:, k] - self.shifts[:, k] - added * mean[:, k])[:, None]
            covariance -= (added[:, None] * gain)[:, :, None] * covariance[:, k, None]
        return Sites(precisions, shifts)

    def log_scales(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Give the log of the scale at which a site has the mass of the Phis that it replaces."""
        variance = np.einsum("ikk->ik", covariance)
        cavity, spread = _cavity(mean, variance, self.precisions, self.shifts)
        # The log of the site's integral against its cavity, arranged never to divide by a variance.
        pull = self.shifts - self.precisions * cavity
        mass = cavity * (self.shifts + pull) + variance * pull**2
        mass = 0.5 * (mass - np.log1p(self.precisions * spread))
        return (log_phi(cavity / np.sqrt(1 + spread))[0] - mass).sum(axis=1)


type AnySites = Sites | Curvature


def _cavity(
    mean: np.ndarray, variance: np.ndarray, precision: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Remove one observation's factor from a margin's posterior."""
    left = np.maximum(1 - precision * variance, 1e-12)
    return (mean - shift * variance) / left, variance / left


def difference_moments(
    link: Link, labels: np.ndarray | int, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Turn moments of the latent functions into those of the `labels`' score differences."""
    differences = link.differences[labels]
    return (differences @ mean[:, :, None])[:, :, 0], differences @ covariance @ differences.mT


def averaged_probabilities(link: Link, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Average the class probabilities over Gaussian latent values.

    With two classes that has a closed form. With more, each is a Gaussian orthant probability,
    which EP gives to about 1e-3, and unlike Monte Carlo also when it is tiny.
    """
    if link.binary:
        return link.probabilities(mean / np.sqrt(1 + covariance[:, 0]))
    logs = np.empty((len(mean), link.classes))
    for label in range(link.classes):
        prior_mean, prior = difference_moments(link, label, mean, covariance)
        prior = prior + 1
        sites = Sites(np.zeros_like(prior_mean), np.zeros_like(prior_mean))
        margins = prior_mean.copy(), prior.copy()
        for _ in range(4):  # a fixed number, so that a row's result never depends on other rows
            sites = sites.matched(*margins)
        pull = sites.shifts - sites.precisions * prior_mean
        mass = (prior_mean * sites.shifts + margins[0] * pull).sum(axis=1)
        mass -= np.linalg.slogdet(np.eye(link.functions) + prior * sites.precisions[:, None])[1]
        logs[:, label] = 0.5 * mass + sites.log_scales(*margins)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
