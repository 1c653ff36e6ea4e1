"""Predictions: a normal for each draw of the parameters, mixed over the draws."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri

from iprior_pymc import new_groups
from iprior_pymc.design import Inputs, take
from iprior_pymc.progress import progress
from iprior_pymc.rows import chunks
from iprior_pymc.solvers.base import Point

if TYPE_CHECKING:
    from iprior_pymc.regression.model import Regression

_SMOOTHING = 0.2


def mixtures(
    model: "Regression",
    draws: np.ndarray,
    inputs: Inputs,
    noise: np.ndarray,
    blocks: np.ndarray | None = None,
    intercept: bool = True,
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield some rows, and the mean and variance there of the intercept plus f, as (draws, rows).

    `draws` holds natural values in rows, and `noise` each row's error variance over sigma squared.
    A mask of `blocks` asks for their part of f alone.
    """
    points = [model.point(values) for values in draws]
    intercepts, sigmas = draws[:, -2:-1] * intercept, draws[:, -1:]
    # A chunk repeats each draw's factorisation, so chunks are as large as memory allows.
    with progress("Predicting", len(noise)) as advance:
        for rows in chunks(len(noise), max(len(draws) // 4, 2)):
            means, variances = conditional_moments(
                model, points, sigmas, take(inputs, rows), blocks
            )
            means += intercepts
            variances += sigmas**2 * noise[rows]
            for part in chunks(means.shape[1], 40 * len(draws)):
                within = slice(rows.start + part.start, rows.start + part.stop)
                yield within, means[:, part], variances[:, part]
                advance(part.stop - part.start)


def predict(
    model: "Regression",
    draws: np.ndarray,
    inputs: Inputs,
    noise: np.ndarray,
    prob: float,
    blocks: np.ndarray | None = None,
    intercept: bool = True,
) -> np.ndarray:
    """Give the mean, sd and interval of `mixtures`, as (4, rows)."""
    summary = np.empty((4, len(noise)))
    for rows, means, variances in mixtures(model, draws, inputs, noise, blocks, intercept):
        summary[:, rows] = summarise(means, variances, prob)
    return summary


def log_density(
    model: "Regression", draws: np.ndarray, inputs: Inputs, noise: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Give each row's log-density at `y` under `mixtures`."""
    scores = np.empty(len(y))
    for rows, means, variances in mixtures(model, draws, inputs, noise):
        scores[rows] = logsumexp(normal_logp(y[rows] - means, variances), axis=0)
    return scores - np.log(len(draws))


def normal_logp(residuals: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Give the log-density of normal residuals."""
    return -0.5 * (np.log(2 * np.pi * variances) + residuals**2 / variances)


def conditional_moments(
    model: "Regression",
    points: list[Point],
    sigmas: np.ndarray,
    inputs: Inputs,
    blocks: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean and variance of f as (points, rows); an unseen group mixes the seen ones."""
    unseen = new_groups.unseen(model.design, inputs)
    if not unseen.any():
        means, variances = model.solver.predict(points, inputs, blocks)
        variances *= sigmas**2
        return means, variances

    means, variances = np.empty((2, len(points), len(unseen)))
    seen, new = np.flatnonzero(~unseen), np.flatnonzero(unseen)
    if len(seen):
        means[:, seen], variances[:, seen] = conditional_moments(
            model, points, sigmas, take(inputs, seen)
        )
    stand_ins = new_groups.StandIns(model.design)
    for part in chunks(len(new), len(stand_ins.seen) * max(len(points) // 4, 2)):
        expanded, owners, weights = stand_ins.expand(take(inputs, new[part]))
        each_mean, each_variance = conditional_moments(model, points, sigmas, expanded)
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        means[:, new[part]] = mean = np.add.reduceat(weights * each_mean, starts, axis=1)
        spread = each_variance + (each_mean - mean[:, owners]) ** 2
        variances[:, new[part]] = np.add.reduceat(weights * spread, starts, axis=1)
    return means, variances


def draw(
    model: "Regression",
    draws: np.ndarray,
    inputs: Inputs,
    rng: np.random.Generator,
    prior: bool = False,
) -> np.ndarray:
    """Draw the intercept plus f once for each row of natural values, as (draws, rows)."""
    points = [model.point(values) for values in draws]
    return draws[:, -2:-1] + model.solver.draw(points, draws[:, -1], inputs, rng, prior)


def summarise(means: np.ndarray, variances: np.ndarray, prob: float) -> np.ndarray:
    """Give the mean, sd and central interval of equal mixtures of normals, one in each column."""
    mean, between = means.mean(axis=0), means.var(axis=0)
    sd, z = np.sqrt(variances.mean(axis=0) + between), ndtri((1 + prob) / 2)
    if len(means) == 1:
        return np.array([mean, sd, mean - z * sd, mean + z * sd])
    # Trading some spread between the draws for spread within them keeps the mean and sd, and
    # smooths the tails where the draws' own variances are small.
    unit = np.where(sd > 0, sd, 1.0)
    centres = (means - mean) * (np.sqrt(1 - _SMOOTHING) / unit)
    slopes = unit / np.sqrt(np.where(sd > 0, variances + _SMOOTHING * between, 1.0))
    return np.array([mean, sd, *(mean + sd * _quantile(centres, slopes, at) for at in (-z, z))])


def _quantile(centres: np.ndarray, slopes: np.ndarray, z: float) -> np.ndarray:
    """Solve ``ndtri(cdf(q)) = z`` for standardised mixtures, by bracketed Newton steps."""
    own = centres + z / slopes
    low, high = own.min(axis=0), own.max(axis=0)
    q, active = np.clip(z, low, high), np.arange(len(low))
    for _ in range(60):
        scores = (q[active] - centres) * slopes
        reached = ndtri(np.clip(ndtr(scores).mean(axis=0), 1e-300, 1 - 1e-16))
        rate = (slopes * np.exp(np.minimum(reached**2 - scores**2, 50) / 2)).mean(axis=0)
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
