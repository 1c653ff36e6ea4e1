"""Maximum likelihood by BFGS from random starts, with none of the package's code.

The parameters are the logs of the scales' sizes, of tau and of the polynomial offsets, then each
log lengthscale or logit Hurst index, then log sigma. ``H / sigma**2`` is a sum of blocks, each the
elementwise product of a fixed matrix and any kernels whose shape is estimated.

A climb ends at an *interior* maximum if its gradient vanishes and the noise is still told apart
from f. That rules out sigma running to 0, where under one degree of freedom is left to the noise,
and a kernel turning into white noise, with a Hurst index under 0.01 or a lengthscale under
sd / rows. Every other limit counts, such as a scale of 0.
"""

from itertools import product
from math import comb, prod
from typing import NamedTuple

import numpy as np
from numba import njit
from textbook import columns, distance, scaled_kernel

MIN_NOISE = 1e-6  # of the response's sd


class Arrays(NamedTuple):
    fixed: np.ndarray  # (blocks, rows * rows)
    powers: np.ndarray  # (blocks, parameters)
    holds: np.ndarray  # (blocks, shapes)
    squared: np.ndarray  # (shapes, rows, rows): squared distances, or their logs for fBm
    is_fbm: np.ndarray
    residual: np.ndarray
    outside: float  # the sum of squares that no block reaches
    rows: int


@njit(fastmath={"contract", "reassoc"}, error_model="numpy")
def _invert(a):
    """Give the real and imaginary parts of inv(a + iI), and log det (a a + I), by Gauss-Jordan."""
    size, log_det = len(a), 0.0
    real, imag, u, v = a, np.eye(size), np.empty(size), np.empty(size)
    for k in range(size):
        square = real[k, k] ** 2 + imag[k, k] ** 2
        p, q = real[k, k] / square, -imag[k, k] / square
        log_det += np.log(square)
        real[k, k], imag[k, k] = 1.0, 0.0
        for j in range(size):
            u[j], v[j] = real[k, j] * p - imag[k, j] * q, real[k, j] * q + imag[k, j] * p
        for i in range(size):
            c, d = real[i, k], imag[i, k]
            real[i, k] = imag[i, k] = 0.0
            for j in range(size):
                real[i, j] -= c * u[j] - d * v[j]
                imag[i, j] -= c * v[j] + d * u[j]
        for j in range(size):
            real[k, j], imag[k, j] = u[j], v[j]
    return real, imag, log_det


@njit(fastmath={"contract", "reassoc"}, error_model="numpy")
def _shaped_kernel(squared, is_fbm, shape):
    """Give a centred kernel and its slope in the shape, each flattened."""
    size = len(squared)
    both, hurst, rate = np.zeros((2, size, size)), 1 / (1 + np.exp(-shape)), np.exp(-2 * shape)
    for i in range(size):
        both[0, i, i] = 0.0 if is_fbm else 1.0
        for j in range(i):
            d = squared[i, j]
            value = -0.5 * np.exp(hurst * d) if is_fbm else np.exp(max(-0.5 * rate * d, -200.0))
            both[0, i, j] = both[0, j, i] = value
            both[1, i, j] = both[1, j, i] = value * d * (hurst * (1 - hurst) if is_fbm else rate)
    for matrix in both:
        means = matrix.sum(axis=1) / size
        overall = means.mean()
        for i in range(size):
            for j in range(size):
                matrix[i, j] += overall - means[i] - means[j]
    return both.reshape(2, -1)


@njit(fastmath={"contract", "reassoc"}, error_model="numpy")
def evaluate(at, signs, arrays):
    """Give the log-likelihood, its gradient, and the degrees of freedom left to the noise."""
    fixed, powers, holds, squared, is_fbm, r, outside, rows = arrays
    size, first, psi = len(r), len(at) - 1 - len(is_fbm), np.exp(-2 * at[-1])
    coefficients = signs * np.exp(powers @ at)
    kernels = [_shaped_kernel(squared[k], is_fbm[k], at[first + k]) for k in range(len(is_fbm))]
    blocks = fixed.copy()
    for b in range(len(blocks)):
        for k in range(len(kernels)):
            for i in range(size * size * holds[b, k]):
                blocks[b, i] *= kernels[k][0, i]
    real, imag, log_det = _invert((coefficients @ blocks).reshape(size, size))
    x, y = real @ r, imag @ r
    quadratic, left = x @ x + y @ y + outside, float(rows - size)
    for i in range(size):
        left -= imag[i, i]
        for j in range(size):
            real[i, j] = -real[i, j] - psi * x[i] * y[j]
    slope = real.ravel()  # of the log-likelihood, in each entry of H / sigma**2
    gradient = (coefficients * (blocks @ slope)) @ powers
    gradient[-1] += psi * quadratic - rows
    for b in range(len(blocks)):
        for k in range(len(kernels)):
            if holds[b, k]:
                part = fixed[b].copy()
                for other in range(len(kernels)):
                    for i in range(size * size * holds[b, other]):
                        part[i] *= kernels[other][int(other == k), i]
                gradient[first + k] += coefficients[b] * (part @ slope)
    value = -0.5 * (log_det + psi * quadratic + rows * (np.log(2 * np.pi) + 2 * at[-1]))
    return value, gradient, left


@njit(error_model="numpy")
def bfgs(at, signs, arrays, least_log_sigma):
    """Climb with backtracking steps; give the end, its height and whether it is interior."""
    value, gradient, left = evaluate(at, signs, arrays)
    inverse = np.eye(len(at))
    for _ in range(400):
        if np.abs(gradient).max() < 5e-4 or at[-1] < least_log_sigma:
            break
        step = inverse @ gradient
        step *= min(1.0, 2 / np.abs(step).max())
        for _ in range(12):
            higher, slope, left = evaluate(at + step, signs, arrays)
            if higher > value + 1e-4 * (step @ gradient):
                break
            step *= 0.3
        else:
            break
        change = gradient - slope
        at, value, gradient = at + step, higher, slope
        if step @ change > 1e-12:
            keep = np.eye(len(at)) - np.outer(step, change) / (step @ change)
            inverse = keep @ inverse @ keep.T + np.outer(step, step) / (step @ change)
        else:
            inverse *= 2
    return at, value, np.abs(gradient).max() < 5e-3 and left >= 1 and at[-1] > least_log_sigma


class Problem:
    """The likelihood of `terms`, each a tuple of (kind, column); all main effects are present."""

    def __init__(self, terms, data, interactions):
        self.variables = [term[0] for term in terms if len(term) == 1]
        self.shaped = [each for each in self.variables if each[0] in ("se", "hurst")]
        scaled = interactions == "scaled" and len(terms) > len(self.variables)
        self.keys = [f"lambda[{name}]" for _, name in self.variables] + ["tau"] * scaled
        self.keys += [f"offset[{name}]" for kind, name in self.variables if "poly" in kind]
        self.keys += [f"{'lengthscale' if k == 'se' else k}[{name}]" for k, name in self.shaped]
        self.keys += ["sigma"]
        self.data, self.y = data, data["y"].to_numpy()

        fixed, powers, holds = [], [], []
        for term in terms:
            for parts in product(*map(self._expansion, term)):
                fixed.append(prod(matrix for matrix, _ in parts))
                own = {key: n for _, each in parts for key, n in each.items()}
                own |= {"tau": 1 - len(term), "sigma": -2}
                powers.append([own.get(key, 0) for key in self.keys])
                holds.append([each in term for each in self.shaped])
        fixed, r = np.array(fixed), self.y - self.y.mean()
        axes = np.eye(len(r))
        if not self.shaped:  # work in the range of the blocks, which is often small
            values, axes = np.linalg.eigh(sum(each / np.trace(each) for each in fixed))
            axes = axes[:, values > 1e-14]
        inputs = [columns(data, data, [name]) for _, name in self.shaped]
        squared = np.reshape([distance(x, x) ** 2 for x in inputs], (-1, len(r), len(r)))
        is_fbm = np.array([kind == "hurst" for kind, _ in self.shaped], dtype=bool)
        squared[is_fbm] = np.log(squared[is_fbm] + np.eye(len(r)))
        self.arrays = Arrays(
            (axes.T @ fixed @ axes).reshape(len(fixed), -1),
            np.array(powers, dtype=float),
            np.array(holds, dtype=int),
            squared,
            is_fbm,
            axes.T @ r,
            np.sum((r - axes @ (axes.T @ r)) ** 2),
            len(r),
        )

    def _kernel(self, kind, name):
        """Give a variable's kernel without its scale, at a middling shape."""
        kind = {"hurst": "fbm", "poly2": "linear", "poly3": "linear"}.get(kind, kind)
        length = {f"lengthscale[{name}]": self.data[name].std()} if kind == "se" else {}
        return scaled_kernel(kind, [name], length, self.data, self.data, self.data)

    def _expansion(self, variable):
        """Write a scaled kernel as a sum of matrices, each with its parameters' powers."""
        (kind, name), kernel = variable, self._kernel(*variable)
        scale, offset = f"lambda[{name}]", f"offset[{name}]"
        if "poly" not in kind:
            return [(np.ones_like(kernel) if variable in self.shaped else kernel, {scale: 1})]
        n = int(kind[-1])
        return [(comb(n, j) * kernel**j, {scale: j, offset: n - j}) for j in range(n + 1)]

    def start(self, rng):
        """Draw signs, a noise level, and for each term a size within about e**4 of the sd of y."""
        sd = self.y.std()
        sigma = sd * np.exp(rng.uniform(-2.5, 0))
        unit = sigma * sd  # the size of H at which f spreads as much as y
        values = {"sigma": sigma, "tau": unit * np.exp(rng.normal(0, 2.5))}
        for kind, name in self.variables:
            size = np.linalg.norm(self._kernel(kind, name)) / np.sqrt(len(self.y))
            scale = unit * np.exp(rng.normal(0, 2))
            if "poly" in kind:
                scale = (scale / np.sqrt(len(self.y))) ** (1 / int(kind[-1]))
                values[f"offset[{name}]"] = scale * np.exp(rng.normal(0, 1.5))
                size /= np.sqrt(len(self.y))
            elif kind == "se":
                values[f"lengthscale[{name}]"] = self.data[name].std() * np.exp(
                    rng.uniform(-2.5, 1)
                )
            elif kind == "hurst":
                values[f"hurst[{name}]"] = np.exp(rng.normal(0, 1.5))  # as odds
            values[f"lambda[{name}]"] = scale / size
        return np.log([values[key] for key in self.keys]), rng.choice([-1, 1], len(self.variables))

    def block_signs(self, signs):
        return (signs ** self.arrays.powers[:, : len(signs)]).prod(axis=1)

    @np.errstate(over="ignore", invalid="ignore")  # a shape can run far along a level ridge
    def values(self, at, signs):
        """Name the natural values, as the package and `Textbook` do."""
        values = dict(
            zip(self.keys, np.exp(at) * np.r_[signs, [1] * len(at)][: len(at)], strict=True)
        )
        hurst = {key: odds / (1 + odds) for key, odds in values.items() if "hurst" in key}
        return values | hurst | {"intercept": self.y.mean()}

    def _is_white(self, kind, name, values):
        if kind == "hurst":
            return values[f"hurst[{name}]"] < 0.01
        return values[f"lengthscale[{name}]"] < self.data[name].std() / len(self.y)

    def maxima(self, starts, rng):
        """Give the height and values of each climb that ends at an interior maximum, best first."""
        found, least = [], np.log(MIN_NOISE * self.y.std())
        for _ in range(starts):
            at, signs = self.start(rng)
            at, value, interior = bfgs(at, self.block_signs(signs), self.arrays, least)
            values = self.values(at, signs)
            if interior and not any(self._is_white(*each, values) for each in self.shaped):
                found.append((value, values))
        return sorted(found, key=lambda each: -each[0])
