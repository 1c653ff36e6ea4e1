"""The multinomial probit integral, ``P(y = j) = E_z[prod_k Phi(z + mu_j - mu_k)]``.

The integrand is log-concave, with curvature at most one more than the number of rivals k. The
trapezoid rule therefore converges geometrically, and a step of ``0.95 / sqrt(1 + rivals)`` has a
relative error near 1e-9 wherever the mass lies. The nodes march out from the mode, in log space.
A sampler asks so often that, for three classes, it reads the integral from a table.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable
from scipy import interpolate, ndimage, special

_LOW, _HIGH, _STEPS = -40.0, 9.0, 64
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_NEGLIGIBLE = 21.0  # nodes this far below the mode, in log units, are left out
_PAIRS_LOW, _PAIR_STEPS, _MARGIN = -10.0, 8, 14  # the margin lets the ends' errors die away
_FAST = {"contract", "reassoc", "arcp"}


def _tabulate() -> np.ndarray:
    """Cut log Phi into cubic pieces, which are ten times faster than erfc and good to 1e-10."""
    x = np.linspace(_LOW, _HIGH, int(_HIGH - _LOW) * _STEPS + 1)
    slopes = math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2))
    return np.ascontiguousarray(interpolate.CubicHermiteSpline(x, special.log_ndtr(x), slopes).c.T)


_PIECES = _tabulate()


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def log_phi(x: float) -> tuple[float, float]:
    """Give log Phi and its derivative."""
    if x >= _HIGH - 1 / _STEPS:
        return 0.0, 0.0
    if x > _LOW:
        at = np.uint64((x - _LOW) * _STEPS)
        t = x - _LOW - at / _STEPS
        a, b, c = _PIECES[at, 0], _PIECES[at, 1], _PIECES[at, 2]
        return ((a * t + b) * t + c) * t + _PIECES[at, 3], (3 * a * t + 2 * b) * t + c
    u = 1 / (x * x)
    slope = -x / (1 - u * (1 - u * (3 - 15 * u)))
    return -0.5 * x * x - _LOG_ROOT_2PI - math.log(slope), slope


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def _mode(differences: np.ndarray, count: int) -> float:
    """Find the integrand's peak, roughly. Newton's method approaches it from below."""
    z = 0.0
    for _ in range(50):
        gradient, curvature = -z, 1.0
        for k in range(count):
            slope = log_phi(z + differences[k])[1]
            bend = 1.0 if z + differences[k] < _LOW else slope * (slope + z + differences[k])
            gradient += slope
            curvature += bend
        z += gradient / curvature
        if not gradient > 0.3 * curvature:
            break
    return z


@cache
def pair_table() -> np.ndarray:
    """Give the log integral with two rivals as a cubic spline in their differences, to 1e-7."""
    knots = (
        _PAIRS_LOW + np.arange(-_MARGIN, (_HIGH - _PAIRS_LOW) * _PAIR_STEPS + _MARGIN) / _PAIR_STEPS
    )
    means = -np.stack(np.meshgrid(0.0, knots, knots), axis=-1).reshape(-1, 3)
    rows = np.arange(len(means))
    return ndimage.spline_filter(log_probability(means, 0 * rows, rows)[0].reshape(len(knots), -1))


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy", inline="always")
def _spline(x: float) -> tuple[Any, ...]:
    """Give the first of the four B-splines at a difference, and their values and slopes."""
    place = (min(x, _HIGH) - _PAIRS_LOW) * _PAIR_STEPS + _MARGIN
    t = place - int(place)
    u = 1 - t
    values = u * u * u / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - u * u * (1 - u / 2), t * t * t / 6
    return int(place) - 1, values, (-u * u / 2, t * (1.5 * t - 2), u * (2 - 1.5 * u), t * t / 2)


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy", inline="always")
def _look_up(pairs: np.ndarray, x: float, y: float) -> tuple[float, float, float]:
    (i, of_x, x_slopes), (j, of_y, y_slopes) = _spline(x), _spline(y)
    value = in_x = in_y = 0.0
    for a in range(4):
        along = slope = 0.0
        for b in range(4):
            entry = pairs[np.uint64(i + a), np.uint64(j + b)]
            along, slope = along + of_y[b] * entry, slope + y_slopes[b] * entry
        value, in_x, in_y = (
            value + of_x[a] * along,
            in_x + x_slopes[a] * along,
            in_y + of_x[a] * slope,
        )
    return value, _PAIR_STEPS * in_x, _PAIR_STEPS * in_y


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy", inline="always")
def _integrate(
    means: np.ndarray, label: int, in_means: np.ndarray, work: np.ndarray, rivals: np.ndarray
) -> float:
    """Give one row's log integral, and fill in its gradient. `work` and `rivals` are scratch."""
    differences, slopes, sums = work[0], work[1], work[2]
    count = 0
    for k in range(len(means)):
        difference = means[label] - means[k]
        if k != label and not difference > _HIGH:
            rivals[count], differences[count], sums[count] = k, difference, 0.0
            count += 1
    if count == 0:
        return 0.0
    mode, step = _mode(differences, count), 0.95 / math.sqrt(1 + count)
    peak = total = 0.0
    for direction in (1, -1):
        for node in range(direction < 0, int(8 / step)):
            z = mode + direction * node * step
            height = -0.5 * z * z
            for k in range(count):
                value, slopes[k] = log_phi(z + differences[k])
                height += value
            if node == 0:
                peak = height
            if height < peak - _NEGLIGIBLE:
                break
            weight = math.exp(height - peak)
            total += weight
            for k in range(count):
                sums[k] += weight * slopes[k]
    for k in range(count):
        in_means[rivals[k]] = -sums[k] / total
        in_means[label] += sums[k] / total
    return peak + math.log(total * step) - _LOG_ROOT_2PI


# Compiled functions fill their results in: Ctrl-C while returning two arrays is a SystemError.
@register_jitable
def log_probability(
    means: np.ndarray, labels: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's log-probability of its label, and the gradient in its latent means.

    Rows of one kind (a number below the count of rows) have equal means, and share the work.
    """
    values, gradients = np.empty(len(means)), np.zeros(means.shape)
    _fill_exact(means, labels, kinds, values, gradients)
    return values, gradients


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def _fill_exact(
    means: np.ndarray,
    labels: np.ndarray,
    kinds: np.ndarray,
    values: np.ndarray,
    gradients: np.ndarray,
) -> None:
    rows, classes = means.shape
    done = np.full((rows, classes), -1)
    work, rivals = np.empty((3, classes)), np.empty(classes, np.int64)
    for row in range(rows):
        label = labels[row]
        if label < 0 or label >= classes:
            values[row] = -np.inf
            continue
        twin = done[kinds[row], label]
        if twin >= 0:
            values[row] = values[twin]
            for k in range(classes):
                gradients[row, k] = gradients[twin, k]
            continue
        done[kinds[row], label] = row

        values[row] = _integrate(means[row], label, gradients[row], work, rivals)


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def probabilities(means: np.ndarray) -> np.ndarray:
    """Give every class's probability, to an absolute error near 1e-8.

    One grid over the winning score t serves all classes: the largest score has distribution
    function ``F(t) = prod_k Phi(t - mu_k)``, and class j's share of its density is
    ``F(t) * d log Phi(t - mu_j) / dt``.
    """
    rows, classes = means.shape
    result, slopes = np.zeros((rows, classes)), np.empty(classes)
    step = 0.95 / math.sqrt(classes)
    for row in range(rows):
        top, total = means[row, 0], 0.0
        for k in range(classes):
            top = max(top, means[row, k])
        for node in range(int(13 / step)):
            height = 0.0
            for k in range(classes):
                value, slopes[k] = log_phi(top + 6.2 - node * step - means[row, k])
                height += value
            if height < -_NEGLIGIBLE:
                break
            weight = math.exp(height)
            for k in range(classes):
                result[row, k] += weight * slopes[k]
                total += weight * slopes[k]
        for k in range(classes):
            result[row, k] = max(result[row, k] / total, 0.0)
    return result


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def log_likelihood(
    latent: np.ndarray,
    units: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    contrasts: np.ndarray,
    pairs: np.ndarray,
    scores: np.ndarray,
) -> float:
    """Give the log-likelihood of some sites, and add its gradient to the units' `scores`."""
    (classes, functions), total = contrasts.shape, 0.0
    if functions == 1:
        for at in range(len(units)):
            sign = 2 * labels[at] - 1
            value, slope = log_phi(sign * latent[units[at], 0])
            scores[units[at], 0] += counts[at] * sign * slope
            total += counts[at] * value
        return total
    means, slopes = np.empty(classes), np.empty(classes)
    work, rivals = np.empty((3, classes)), np.empty(classes, np.int64)
    is_left = np.ones(len(units), np.bool_)
    # A loop of its own keeps the integral's counting of references away from the table.
    for at in range(len(units) if classes == 3 else 0):
        unit, own = np.uint64(units[at]), np.uint64(labels[at])
        a, b = np.uint64((labels[at] + 1) % 3), np.uint64((labels[at] + 2) % 3)
        to_a = contrasts[own, 0] - contrasts[a, 0], contrasts[own, 1] - contrasts[a, 1]
        to_b = contrasts[own, 0] - contrasts[b, 0], contrasts[own, 1] - contrasts[b, 1]
        x = to_a[0] * latent[unit, 0] + to_a[1] * latent[unit, 1]
        y = to_b[0] * latent[unit, 0] + to_b[1] * latent[unit, 1]
        if x > _PAIRS_LOW and y > _PAIRS_LOW:
            value, in_x, in_y = _look_up(pairs, x, y)
            total, is_left[at] = total + counts[at] * value, False
            for f in range(2):
                scores[unit, f] += counts[at] * (in_x * to_a[f] + in_y * to_b[f])
    for at in range(len(units)):
        if not is_left[at]:
            continue
        for k in range(classes):
            means[k] = slopes[k] = 0.0
            for f in range(functions):
                means[k] += contrasts[k, f] * latent[units[at], f]
        total += counts[at] * _integrate(means, labels[at], slopes, work, rivals)
        for k in range(classes):
            for f in range(functions):
                scores[units[at], f] += counts[at] * contrasts[k, f] * slopes[k]
    return total
