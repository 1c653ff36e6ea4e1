"""Densities and intervals of mixtures of normals, one mixture in each column."""

import numpy as np
from scipy.special import betaln, ndtr, ndtri, stdtrit

_SMOOTHING = 0.2  # the share of the variance between components that moves within them


def log_density(
    residuals: np.ndarray, variances: np.ndarray, dof: float | None = None
) -> np.ndarray:
    """Give the log-density of residuals that are normal, or Student's t with a finite `dof`."""
    squares = residuals**2 / variances
    if dof is None or np.isinf(dof):
        return -0.5 * (np.log(2 * np.pi * variances) + squares)
    return (
        -betaln(0.5, dof / 2) - (np.log(dof * variances) + (dof + 1) * np.log1p(squares / dof)) / 2
    )


def summarise(
    means: np.ndarray,
    variances: np.ndarray,
    prob: float,
    dof: np.ndarray | float | None = None,
    shares: np.ndarray | None = None,
) -> np.ndarray:
    """Give the mean, sd and central interval. A lone component may be Student's t with `dof`."""
    if len(means) == 1:
        mean, sd, reach = (
            means[0],
            np.sqrt(variances[0]),
            stdtrit(np.inf if dof is None else dof, (1 + prob) / 2),
        )
        return np.array([mean, sd, mean - reach * sd, mean + reach * sd])
    smoothing = _SMOOTHING * (shares is None)  # weighted components are no sample, and keep a skew
    shares = np.full(len(means), 1 / len(means)) if shares is None else shares
    mean = shares @ means
    between = shares @ (means - mean) ** 2
    sd, z = np.sqrt(shares @ variances + between), ndtri((1 + prob) / 2)
    # Trading some spread between the draws for spread within them keeps the mean and sd, and
    # smooths the tails where the draws' own variances are small.
    unit = np.where(sd > 0, sd, 1.0)
    centres = (means - mean) * (np.sqrt(1 - smoothing) / unit)
    slopes = unit / np.sqrt(np.maximum(variances + smoothing * between, 1e-20 * unit**2))
    ends = (mean + sd * _quantile(centres, slopes, shares, at) for at in (-z, z))
    return np.array([mean, sd, *ends])


def t_scales(dof: float | None, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the factors that turn normal deviations into Student's t."""
    if dof is None or np.isinf(dof):
        return np.ones(draws)
    return np.sqrt(dof / rng.chisquare(dof, draws))


def deviations(
    root: np.ndarray, dof: float | None, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw Student's t from a `root` of shape (rows, columns, outputs), in opposite pairs."""
    half = rng.standard_normal((root.shape[1], (draws + 1) // 2))
    half *= t_scales(dof, half.shape[1], rng)
    drawn = np.tensordot(root, half, (1, 0)).swapaxes(1, 2)
    return np.stack([drawn, -drawn], axis=2).reshape(len(root), -1, root.shape[2])[:, :draws]


def satterthwaite(strata: list[tuple[float, np.ndarray]]) -> np.ndarray:
    """Give the degrees of freedom of a sum of variances, each estimated with its own."""
    with np.errstate(all="ignore"):
        total = sum(each for _, each in strata)
        return np.fmax(1 / np.nan_to_num(sum((each / total) ** 2 / dof for dof, each in strata)), 1)


def root_normals(size: int, flat: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Give a root of the identity: itself, or past so many `columns` a random one.

    The weights of `flat` columns come from the last normals, so their part is always exact.
    """
    if size <= columns:
        return np.eye(size)
    exact = np.eye(size, min(size, 2 * flat + 1))[::-1]
    drawn = rng.standard_normal((size, columns)) / np.sqrt(columns)
    return np.hstack([drawn * ~exact.any(axis=1, keepdims=True), exact])


def _quantile(centres: np.ndarray, slopes: np.ndarray, shares: np.ndarray, z: float) -> np.ndarray:
    """Solve ``ndtri(cdf(q)) = z`` for standardised mixtures, by bracketed Newton steps."""
    own = centres + z / slopes
    low, high = own.min(axis=0), own.max(axis=0)
    q, active = np.clip(z, low, high), np.arange(len(low))
    for _ in range(60):
        scores = (q[active] - centres) * slopes
        reached = ndtri(np.clip(shares @ ndtr(scores), 1e-300, 1 - 1e-16))
        rate = shares @ (slopes * np.exp(np.minimum(reached**2 - scores**2, 50) / 2))
        now = q[active]
        low, high = np.where(reached < z, now, low), np.where(reached < z, high, now)
        trial = now + (z - reached) / np.maximum(rate, 1e-300)
        inside = (trial >= low) & (trial <= high)
        q[active] = np.where(inside, trial, (low + high) / 2)
        # Newton's error squares with each step, so a step of 1e-3 leaves about 1e-7.
        going = np.abs(q[active] - now) > np.where(inside, 1e-3, 1e-7)
        if not going.any():
            break
        active, low, high = active[going], low[going], high[going]
        centres, slopes = centres[:, going], slopes[:, going]
    return q
