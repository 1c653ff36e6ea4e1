"""The posterior of single rows' latent values: a mixture of normals, or draws."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from iprior_pymc.design.new_groups import Batch
from iprior_pymc.engines import mixtures
from iprior_pymc.engines.function import summarise

# Rules for a standard normal. A skewed mean such as exp(f) needs far nodes, once the sd is large.
_WIDE = np.linspace(-6, 6, 37), special.softmax(-(np.linspace(-6, 6, 37) ** 2) / 2)
_NARROW = special.roots_hermitenorm(7)[0], special.roots_hermitenorm(7)[1] / np.sqrt(2 * np.pi)
_NARROW_SD = 0.5  # in the link's unit; up to this the short rule is good to 1e-7
MANY_POINTS, FEW_POINTS = 1024, 128  # the few place a response's quantile to 1% of its sd


@cache
def _even(count: int, dimensions: int) -> np.ndarray:
    """Spread points evenly over the unit cube, as (dimensions, points)."""
    from scipy.stats import qmc

    cells = qmc.Sobol(dimensions, rng=0).random(count).T.argsort().argsort()
    return (cells + 0.5) / count


class Marginals(NamedTuple):
    """A mixture at each of a `batch` of rows. A row of an unseen group mixes the seen ones too.

    Attributes
    ----------
    batch : Batch
    means : ndarray of shape (inputs, components, functions)
        With the offset.
    covariances : ndarray of shape (inputs, components, functions, functions), or None
        None if the components are draws.
    shares : ndarray of shape (components,)
    extra : ndarray of shape (keys, components)
        The family's parameters.
    """

    batch: Batch
    means: np.ndarray
    covariances: np.ndarray | None
    shares: np.ndarray
    extra: np.ndarray

    def mixed(self, values: np.ndarray) -> np.ndarray:
        """Average values of shape (inputs, components, outputs), to give (rows, outputs)."""
        weighted = self.batch.weights[:, None] * (self.shares @ values)
        return np.add.reduceat(weighted, self.batch.starts) if self.batch.is_unseen else weighted

    def log_mixed(self, logs: np.ndarray) -> np.ndarray:
        """Give the log of the average of densities whose `logs` are (inputs, components)."""
        logs = special.logsumexp(logs, axis=1, b=self.shares) + np.log(self.batch.weights)
        return np.logaddexp.reduceat(logs, self.batch.starts)

    def moments(
        self, function: Callable[[np.ndarray, np.ndarray], np.ndarray], unit: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and variance of ``function(latent, extra)``, for draws or one function.

        It gives (inputs, components, outputs), and bends over about a `unit` of f.
        """
        centre = function(self.means, self.extra)
        first = second = np.zeros_like(centre)
        if self.covariances is not None:
            sds = np.sqrt(self.covariances[..., 0])
            for node, weight in zip(
                *_NARROW if sds.max() < _NARROW_SD * unit else _WIDE, strict=True
            ):
                moved = function(self.means + node * sds, self.extra) - centre
                first, second = first + weight * moved, second + weight * moved**2
        mean = self.mixed(centre + first)
        between = (centre + first - mean[self.batch.owners, None]) ** 2
        return mean, self.mixed((second - first**2).clip(0) + between)

    def points(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Give evenly spread latent values, as (rows, points, functions), and `extra` at each.

        Draws stand for themselves, if there are no more than `MANY_POINTS` asks for.
        """
        batch, (_, components, functions) = self.batch, self.means.shape
        cube = _even(count, functions + 2)
        chosen = np.searchsorted(np.cumsum(self.shares)[:-1], cube[-2])
        if self.covariances is None:
            chosen = np.arange(components)
        inputs = np.arange(len(batch.rows))[:, None]
        if batch.is_unseen:
            marks = (
                inputs
                + 1e-9
                + np.resize(
                    _even(MANY_POINTS, 1) if self.covariances is None else cube[-1], len(chosen)
                )
            )
            inputs = np.searchsorted(np.cumsum(batch.weights), marks)
        latent, extra = self.means[inputs, chosen], self.extra[:, None, chosen]
        if self.covariances is not None:
            values, axes = np.linalg.eigh(self.covariances)
            roots = (axes * np.sqrt(values.clip(0))[..., None, :]) @ axes.mT
            normals = special.ndtri(cube[:functions])
            latent += sum(roots[inputs, chosen, k] * z[:, None] for k, z in enumerate(normals))
        elif count < min(components, MANY_POINTS) and functions == 1:
            ranks = (2 * np.arange(count) + 1) * components // (2 * count)
            kept = np.argsort(latent[..., 0])[:, ranks]
            return np.take_along_axis(latent, kept[..., None], axis=1), self.extra[:, kept]
        return latent, np.broadcast_to(extra, (len(extra), *latent.shape[:2]))

    def summary(self, contrasts: np.ndarray, prob: float) -> np.ndarray:
        """Summarise ``latent @ contrasts.T``, as (4, rows, outputs)."""
        means = self.means @ contrasts.T
        variances = np.zeros_like(means)
        if self.covariances is not None:
            variances = np.vecdot(contrasts @ self.covariances, contrasts).clip(0)
            if not self.batch.is_unseen:
                centres, spreads = (
                    each.swapaxes(0, 1).reshape(len(self.shares), -1) for each in (means, variances)
                )
                found = mixtures.summarise(centres, spreads, prob, shares=self.shares)
                return found.reshape(4, len(means), -1)
        mean = self.mixed(means)
        variance = self.mixed(variances + (means - mean[self.batch.owners, None]) ** 2)
        ends = summarise(self.points(MANY_POINTS)[0] @ contrasts.T, prob)[2:]
        return np.array([mean, np.sqrt(variance), *ends])
