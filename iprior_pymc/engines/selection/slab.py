"""The slab: the prior on the coefficients that are in, and on its scale ``kappa``.

With ``G = X'X`` and ``b = X'y`` on a model's standardised columns, all three priors come down to
one symmetric matrix ``A = G + shift * I``:

===========  ========================  ================  ==============================
prior        covariance / sigma^2      shift             log marginal likelihood
===========  ========================  ================  ==============================
iprior       kappa G                   i / sqrt(kappa)   -log|det(A / shift)|  - fit
independent  kappa I                   1 / kappa         -log det(A / shift) / 2 - fit
g            kappa inv(G)              0                 -k log(1 + kappa) / 2 - fit
===========  ========================  ================  ==============================

Here ``fit = (n - 1) / 2 * log(S / y'y)`` and ``S = y'y - shrink * Re(b' inv(A) b)``, where
``shrink`` is ``kappa / (1 + kappa)`` for the g-prior and 1 otherwise. Then ``sigma^2`` is ``S``
over a chi-squared on ``n - 1`` degrees of freedom, and the coefficients are normal with mean
``C b`` and covariance ``sigma^2 C``, for ``C = shrink * Re inv(A)``.

A probit has the same formulas for its latent response, with ``n`` in place of ``n - 1``: see
`probit`.
"""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from iprior_pymc.common.errors import InputError

PRIORS = {"iprior": "I-prior", "g": "g-prior", "independent": "independent normal"}
VAGUE = 0.001
# As shares of a sum of squares: below these, rounding error swamps a residual or a pivot.
LEAST_RESIDUAL = 1e-12
LEAST_PIVOT = 1e-8
# Below this log(kappa), every model has the likelihood of the empty one.
FLAT = -70.0
# A probit's default makes a standardised coefficient Student's t on 5 degrees of freedom, with
# scale 0.71: one sd of a column typically takes a probability from 0.5 to 0.76. With Cauchy tails
# and a flat intercept, classes that a column separates would leave the posterior improper.
PROBIT_SHAPE, PROBIT_SCALE = 2.5, 1.25


class Slab(NamedTuple):
    """A prior on coefficients, in plain numbers that compiled code can read.

    Attributes
    ----------
    n : float
        The number of rows, which is also ``y'y``.
    power : float
        That of the determinant: 1 for the I-prior, 1/2 for independent normals, 0 for the g-prior.
    shrink : float
    shape, rate, scale : float
        ``u = log(kappa)`` has log density ``shape * u - rate * kappa - scale / kappa``.
    lowest, highest : float
        The range of ``u``: one point, if ``kappa`` is fixed.
    binary : bool
        Whether the response is a probit's.
    """

    n: float
    power: float
    shrink: float
    shape: float
    rate: float
    scale: float
    lowest: float
    highest: float
    binary: bool


def read_slab(prior: str, kappa: Any, n: int, columns: int, binary: bool = False) -> Slab:
    """Turn the options of `Selection` into a `Slab`."""

    def made(*numbers: float) -> Slab:
        return Slab._make([*map(float, numbers), binary])

    power = {"iprior": 1.0, "independent": 0.5, "g": 0.0}[prior]
    # Past this kappa, the shift is lost in the rounding error of G.
    most = {"iprior": 1e16 / n**2, "independent": 1e11 / n, "g": 1e15}[prior]
    if kappa is None:
        shape, scale = (PROBIT_SHAPE, PROBIT_SCALE) if binary else (0.5, 0.5)
        kappa = {"iprior": (shape, scale / n), "independent": (shape, scale), "g": n}[prior]
    if _is_positive(kappa):
        if not np.exp(FLAT) <= kappa <= most:
            raise InputError(f"kappa must lie from {np.exp(FLAT):.0e} to {most:.3g}; got {kappa}.")
        shrink, at = kappa / (1 + kappa) if prior == "g" else 1, np.log(kappa)
        return made(n, power, shrink, 0, 0, 0, at, at)
    if prior == "g":
        raise InputError(f"For the g-prior, kappa is g, a positive number; got {kappa!r}.")
    if isinstance(kappa, str) and kappa == "vague":
        return made(n, power, 1, VAGUE, VAGUE, 0, -20 / VAGUE, np.log(most))
    if np.shape(kappa) != (2,) or not all(map(_is_positive, kappa)):
        raise InputError(
            "kappa must be a positive number, the (shape, scale) of an inverse gamma prior, or "
            f"'vague'; got {kappa!r}."
        )
    shape, scale = kappa
    if shape > 1000 or not np.exp(FLAT) <= scale / (1 + shape) <= most / 100:
        raise InputError(f"kappa={kappa!r} is too narrow or extreme a prior. Fix kappa instead.")
    if binary and shape <= 0.5:
        raise InputError(
            f"For a probit, the shape in kappa={kappa!r} must be over 0.5. Otherwise there is no "
            "posterior when some columns separate the classes."
        )
    lowest = np.log(scale / (40 + 3 * shape + 2 * columns))
    return made(n, power, 1, -shape, 0, scale, lowest, np.log(most))


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < np.inf


def describe(slab: Slab) -> str:
    """State the prior on ``kappa``."""
    if slab.lowest == slab.highest:
        return f"kappa = {np.exp(slab.lowest):.4g}"
    if slab.rate:
        return f"kappa ~ Gamma({slab.shape:.4g}, {slab.rate:.4g})"
    return f"kappa ~ InverseGamma({-slab.shape:.4g}, {slab.scale:.4g})"


def log_prior(slab: Slab, kappa: np.ndarray) -> np.ndarray:
    """Give the log prior density of a ``kappa`` that is not fixed."""
    log_kappa, shape = np.log(np.maximum(kappa, np.finfo(float).tiny)), abs(slab.shape)
    constant = shape * np.log(slab.rate or slab.scale) - gammaln(shape)
    return log_density(slab, log_kappa) - log_kappa + constant


# The next three functions serve NumPy arrays as they are, and are also compiled for the sampler.


def shift(slab: Slab, log_kappa: Any) -> Any:
    """Give what is added to the diagonal of ``G``."""
    unit = 1j if slab.power == 1 else (1 + 0j if slab.power else 0j)
    return unit * np.exp(-np.maximum(log_kappa, FLAT) * (0.5 if slab.power == 1 else 1.0))


def residual(slab: Slab, corner: Any) -> Any:
    """Give ``S`` from ``corner = y'y - b' inv(A) b``."""
    shrunk = (1 - slab.shrink) * slab.n + slab.shrink * corner.real
    return np.maximum(shrunk, LEAST_RESIDUAL * slab.n)


def log_density(slab: Slab, log_kappa: Any) -> Any:
    """Give the log prior density of ``log(kappa)``, up to a constant."""
    kappa = np.exp(np.maximum(log_kappa, 2 * FLAT))
    return slab.shape * log_kappa - slab.rate * kappa - slab.scale / kappa


def penalty(slab: Slab, pivot: np.ndarray, shifted: Any) -> np.ndarray:
    """Give what each pivot, or eigenvalue, of ``A`` takes off the log marginal likelihood."""
    if slab.power:
        return slab.power * np.log(np.abs(pivot) / np.abs(shifted))
    return np.where(pivot.real > LEAST_PIVOT * slab.n, np.logaddexp(0, slab.lowest) / 2, np.inf)


def misfit(slab: Slab, corner: np.ndarray) -> np.ndarray:
    """Give what the residual takes off the log marginal likelihood."""
    return (slab.n - 1) / 2 * np.log(residual(slab, corner) / slab.n)


def quadrature(slab: Slab, columns: int, refine: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Give evenly spaced nodes in ``log(kappa)``, and the log of each one's prior mass."""
    if slab.lowest == slab.highest:
        return np.array([slab.lowest]), np.zeros(1)
    # A step of one posterior sd makes the trapezoid rule good to about six digits.
    step = 1 / np.sqrt(min(columns, slab.n) / 2 + abs(slab.shape) + 5) / refine
    flat = np.log(1e-8 / slab.n) - 2 * slab.power * np.log(slab.n * max(columns, 1))
    nodes = np.arange(flat if slab.rate else slab.lowest, slab.highest, step)
    masses = log_density(slab, nodes)
    if slab.rate:  # the first node stands for the vague prior's long, flat tail
        masses[0] -= np.log(-np.expm1(-slab.shape * step))
    return nodes, masses - logsumexp(masses)
