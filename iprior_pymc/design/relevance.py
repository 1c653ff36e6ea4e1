"""Learning how much each column matters: the metric of ``auto()``.

With ``d_j`` the difference in column j, the kernel is ``-D / 2``, where

    D = sum(curves_j * |d_j|) + sum(lines_j * d_j ** 2) + joint * 2 * (1 - exp(-norm(weights * d)))

So each column has a Brownian curve and a line, and all share an exponential kernel. The constants
maximise a normal I-prior's marginal likelihood, under normal priors on their logs that draw each
kind towards its own mean. With ``V = A A + I`` and ``a = inv(V) r``, every derivative is
``sum(G * dA)`` for ``G = (inv(V) - a a') A``, so all of them cost one factorisation. The logs from
a few subsets of the rows are averaged, which overfits less than one fit and bounds the cost.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg import blas, lapack
from scipy.spatial.distance import cdist, pdist, squareform

_SUBSETS, _MOST_ROWS = 3, 600
_STEPS = 30  # further ones fit the noise as much as the signal
_LIMIT = 4.0  # prior sds, which keeps V well conditioned where there is next to no noise
_WEIGHT_SD = 1.4  # of the log of a squared weight; the other logs have an sd of 1


class Metric(NamedTuple):
    """The constants above, for columns of unit variance. `squares` are those of the weights.

    Two labels that differ are 1 apart, and their constants make up for that. `noise` is the sd of
    the errors that went with the constants, over that of the response.
    """

    curves: np.ndarray
    lines: np.ndarray
    squares: np.ndarray
    joint: float
    noise: float = 1.0

    def between(self, a: np.ndarray, b: np.ndarray, is_label: np.ndarray) -> np.ndarray:
        """Give D, the squared distance between the rows' features."""
        x, z = a[:, ~is_label], b[:, ~is_label]
        differ = [a[:, j, None] != b[:, j] for j in np.flatnonzero(is_label)]

        def squared(weights: np.ndarray, of_labels: np.ndarray) -> np.ndarray:
            # Columns are near 0 and of unit variance, so a matrix product loses little to rounding.
            own = weights[~is_label]
            left = np.column_stack([-2 * own * x, x**2 @ own, np.ones(len(x))])
            found = left @ np.vstack([z.T, np.ones(len(z)), z**2 @ own])
            for unequal, weight in zip(differ, of_labels[is_label], strict=True):
                found += weight * unequal
            return np.maximum(found, 0, out=found)

        found = np.sqrt(squared(self.squares, self.squares))
        np.expm1(np.negative(found, out=found), out=found)
        found *= -2 * self.joint
        found += cdist(x * self.curves[~is_label], z * self.curves[~is_label], "cityblock")
        found += squared(self.lines, self.curves + self.lines)
        return found


def learn_metric(values: np.ndarray, is_label: np.ndarray, own: int, y: np.ndarray) -> Metric:
    """Learn the metric of the first `own` columns, from responses with a column for each function.

    Further columns are those of the model's other terms. They get a curve and a line each, so that
    their effects are not taken for noise, or for those of the columns that they correlate with.
    """
    # The search magnifies rounding, so the columns take an order of their own, by their effects.
    centred = y - y.mean(axis=0)
    effects = [
        np.linalg.norm([np.bincount(x.astype(int), e) if label else x @ e for e in centred.T])
        for x, label in zip(values.T, is_label, strict=True)
    ]
    columns = np.lexsort(np.array([effects, np.arange(len(effects)) >= own]))
    values, is_label, back = values[:, columns], is_label[columns], np.argsort(columns)[:own]
    count, spans, keys = len(values), np.ones(len(is_label)), values.copy()
    for j in np.flatnonzero(is_label).tolist():
        shares = np.bincount(codes := values[:, j].astype(int)) / count
        spans[j], keys[:, j] = np.sqrt(2 / (1 - shares @ shares)), shares[codes]
    # The subsets follow the rows' values, and not their order or their labels' names.
    order = np.lexsort(np.hstack([values, np.sort(y), keys]).T)
    order = order[np.random.default_rng(0).permutation(count)]
    size = min(count - count // _SUBSETS, _MOST_ROWS)
    found = []
    for start in np.arange(_SUBSETS) * count // _SUBSETS:
        rows = order[(start + np.arange(size)) % count]
        gaps = np.empty((len(spans), size * (size - 1) // 2), dtype=np.float32)
        for j, column in enumerate(values[rows].T):
            gaps[j] = spans[j] * pdist(column[:, None], "hamming" if is_label[j] else "cityblock")
        found.append(_maximise(gaps, own, y[rows] - y[rows].mean(axis=0)))
    curves, lines, squares, joint, noise = (
        np.prod(each, axis=0) ** (1 / _SUBSETS) for each in zip(*found, strict=True)
    )
    curves, lines, squares = curves * spans, lines * spans**2, squares * spans**2
    return Metric(curves[back], lines[back], squares[back], float(joint), float(noise))


def _maximise(gaps: np.ndarray, own: int, y: np.ndarray) -> Metric:
    """Find the posterior mode, from each column's `gaps` between all pairs of rows.

    A position holds the logs of the four kinds' common sizes, and then each column's deviations.
    """
    columns, (rows, outputs), y = len(gaps), y.shape, y / (y.std() or 1.0)
    squared, is_own, misfit = gaps**2, np.arange(columns) < own, 1.0 * rows * outputs

    def metric(position: np.ndarray) -> Metric:
        (curve, line, square, joint), deviations = position[:4], position[4:].reshape(3, columns)
        return Metric(
            np.exp(curve + deviations[0]) / (columns * np.sqrt(rows)),
            np.exp(line + deviations[1]) / (2 * columns * np.sqrt(rows)),
            np.exp(square + _WEIGHT_SD * deviations[2]) * is_own / (2 * own),
            np.exp(joint) / np.sqrt(rows),
        )

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal misfit
        # The passes over every pair and column take most of the time, so are in single precision.
        curves, lines, squares, joint = (np.float32(each) for each in metric(position)[:4])
        norms = np.sqrt(squares @ squared + np.float32(1e-12))
        rises = -2 * joint * np.expm1(-norms)
        a = squareform(curves @ gaps + lines @ squared + rises).astype(float) / -2
        a -= a.mean(axis=0)
        a -= a.mean(axis=1, keepdims=True)
        lower = lapack.dpotrf(a @ a.T + np.eye(rows), lower=True, overwrite_a=True)[0]
        half_log_det, inverse = np.log(lower.diagonal()).sum(), lapack.dpotri(lower, lower=True)[0]
        solved = blas.dsymm(1.0, inverse, y, lower=True)
        misfit = np.vdot(y, solved)  # sigma is profiled out
        g = blas.dsymm(1.0, inverse, a, lower=True) - (rows - 1) / misfit * solved @ (a @ solved).T
        g = (squareform(g + g.T, checks=False) * (-outputs / 2)).astype(np.float32)
        slopes = np.array(
            [
                curves * (gaps @ g),
                lines * (squared @ g),
                squares * (squared @ (g * (joint - rises / 2) / norms)),
            ]
        )
        gradient = np.r_[slopes.sum(axis=1), g @ rises, (slopes.T * [1, 1, _WEIGHT_SD]).T.ravel()]
        value = outputs * (half_log_det + (rows - 1) / 2 * np.log(misfit))
        return value + position @ position / 2, gradient + position

    position = np.zeros(4 + 3 * columns)
    if y.any():  # a subset may hold none of a rare event
        options, bounds = {"maxfun": _STEPS, "ftol": 0}, optimize.Bounds(-_LIMIT, _LIMIT)
        position = optimize.minimize(
            loss, position, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
        loss(position)
    return metric(position)._replace(noise=np.sqrt(misfit / (rows * outputs)))
