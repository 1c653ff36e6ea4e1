"""A bound on the steepness of the likelihood's factors, and the weights that undo it.

Where classes are separable, a factor ``Phi(difference)`` is a step, whose steepness in the
sampler's coordinates is the difference's spread s there. It grows with the scales, so no step size
suits every factor. NUTS therefore gets ``Phi(difference) ** min(1, (limit / s) ** 2)``, which is
never steeper than the limit. That density is at least the posterior's, and equals it away from
steep factors, so importance weights between 0 and 1 restore the posterior. A poor guess of s costs
only efficiency.
"""

from collections.abc import Callable

import numpy as np
from scipy import special, stats

from iprior_pymc.common.rows import chunks
from iprior_pymc.families.probit import Likelihood

_LEAST_LIMIT, _STEEP = 4.0, 6.0
_PROBES, _COMPARED = 48, 2000
_KNOTS = np.exp(2 * np.array([-3, 0, 1.5, 3, 4.5, 6]))  # of a squared scale, over its centre's
_LEAKS = (0.25, 0.25, 0.5, 0.8, 1.0, 1.0)  # minus the log of the mean weight allowed at each
_ENDS = np.append(_KNOTS[1:-1], np.inf)
_CENTRE = np.clip(1, _KNOTS[:-1], _ENDS)


def _copies(distances: np.ndarray, normals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Count the factors that face each factor's way and stand no further out, so act with it."""
    some = slice(None, None, 1 + len(counts) // _COMPARED)
    copies = np.empty(len(counts))
    for rows in chunks(len(counts), _COMPARED):
        together = normals[rows] @ normals[some].T > 0.7 * _PROBES
        together &= distances[some] < distances[rows, None] + 0.5
        copies[rows] = together @ counts[some] * some.step
    return copies


class Tempering:
    """The likelihood, with each difference's factor raised to a power of at most 1.

    Parameters
    ----------
    likelihood : Likelihood
    latent : callable
        From the free parameters' distances from their centre, and the rest of a position, to the
        latent values. It is linear in the rest.
    is_scale : ndarray of bool
        Which free parameters are logs of scales.
    size : int
        The length of the rest.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        latent: Callable[[np.ndarray, np.ndarray], np.ndarray],
        is_scale: np.ndarray,
        size: int,
    ) -> None:
        self.likelihood, self._is_scale = likelihood, is_scale
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, size))

        def spread(shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            origin = latent(shift, np.zeros(size))
            moves = np.stack([latent(shift, z) - origin for z in probes], axis=2)
            return likelihood.differences(origin[:, :, None])[:, 0], likelihood.differences(moves)

        mean, moves = spread(np.zeros(len(is_scale)))
        sd = np.sqrt(np.mean(moves**2, axis=1)) + 1e-12
        counts = np.repeat(likelihood.counts, likelihood.link.functions)
        copies = np.maximum(counts, 1)
        self._reached = mean < 4.5 * sd

        def survey(mean: np.ndarray, moves: np.ndarray, leak: float) -> tuple[np.ndarray, float]:
            """Give s squared, and the least limit that keeps the loss of weight within `leak`."""
            variance = np.mean(moves**2, axis=1)
            squares = (
                variance * np.clip(variance**2, 1, copies) + 1e-30
            )  # narrow differences count once
            # Draws get about 1.5 / s past a step, and a power also forgives a misfitted row.
            crowding = 1.5 * counts / copies * stats.norm.pdf(mean / np.sqrt(variance + 1))
            misfits, limit = -2 * counts * special.log_ndtr(mean), _LEAST_LIMIT
            while True:
                roots = np.minimum(1, limit / np.sqrt(squares))
                if not crowding @ (1 - roots) / limit + misfits @ (1 - roots**2) > leak:
                    return squares, limit
                limit *= 1.1

        # Factors that act together are steeper. Allowing for that costs more weight than `survey`
        # sees when they are many and only roughly parallel, so it needs weight to spare.
        if survey(mean, moves, _LEAKS[1])[1] < 2 * _LEAST_LIMIT:
            copies = np.maximum(copies, _copies(mean / sd, moves / sd[:, None], counts))

        # Each scale adds to s squared a part that is linear in its square between knots. Where it
        # needs a higher limit, that part is lowered, or the chains would be drawn to such scales.
        self._squares, self.limit = survey(mean, moves, _LEAKS[1])
        table = np.empty((is_scale.sum(), len(_KNOTS), len(sd)))
        for at, knot in np.ndindex(table.shape[:2]):
            shift = np.eye(len(is_scale))[is_scale][at] * np.log(_KNOTS[knot]) / 2
            squares, limit = survey(*spread(shift), _LEAKS[knot])
            table[at, knot] = squares * min(1, self.limit / limit) ** 2
        self._slopes = (np.diff(table, axis=1) / np.diff(_KNOTS)[:, None]).reshape(-1, len(sd))

    def _squares_at(self, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give s squared at a column of squared scales, and the stretch that each lies in."""
        clipped = np.minimum(np.maximum(ratios, _KNOTS[:-1]), _ENDS)
        return self._squares + (clipped - _CENTRE).ravel() @ self._slopes, clipped == ratios

    @property
    def is_needed(self) -> bool:
        """Whether some factor within the chains' reach is steep at scales that they may visit."""
        squares = self._squares_at(np.full((self._is_scale.sum(), 1), _KNOTS[2]))[0]
        return bool(squares[self._reached].max(initial=0) > _STEEP**2)

    def __call__(
        self, latent: np.ndarray, shift: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Give the log-likelihood, and its gradients in the latent values and the parameters."""
        ratios, in_shift = np.exp(2 * shift[self._is_scale, None]), np.zeros(len(shift))
        squares, within = self._squares_at(ratios)
        if squares.max() <= self.limit**2:
            return *self.likelihood.compiled(latent), in_shift
        powers = self.limit**2 / np.maximum(squares, self.limit**2)
        value, scores, logs = self.likelihood.tempered(latent, powers)
        in_squares = logs * powers**2 * (powers < 1) / -(self.limit**2)
        in_ratios = (self._slopes @ in_squares).reshape(within.shape) * within
        in_shift[self._is_scale] = 2 * ratios[:, 0] * in_ratios.sum(axis=1)
        return value, scores, in_shift
