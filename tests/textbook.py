"""The dense formulas, written out on all n rows with none of the package's code."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from scipy.special import gamma, kv
from scipy.stats import multivariate_normal


def columns(frame, train, names):
    """Numeric inputs, standardised by the training rows if there are several."""
    x, seen = frame[names].to_numpy(float), train[names].to_numpy(float)
    return x / seen.std(axis=0, ddof=1) if len(names) > 1 else x


def centred(function, new, train, other=None):
    other = train if other is None else other
    means = [function(each, train).mean(axis=1) for each in (new, other, train)]
    return function(new, other) - means[0][:, None] - means[1] + means[2].mean()


def distance(a, b):
    return np.sqrt(((a[:, None] - b[None]) ** 2).sum(axis=2))


def scaled_kernel(kind, names, values, new, train, other):
    """One variable's kernel, times its scale if it has one."""
    name = ", ".join(names)
    scale = values.get(f"lambda[{name}]", 1.0)
    if kind == "pearson":
        a, b = new[name].to_numpy(), train[name].to_numpy()
        c = other[name].to_numpy()
        return scale * ((a[:, None] == c) / (b[:, None] == c).mean(axis=0) - 1)
    if kind == "random":
        a, b, c = (each[names].astype(str).agg(":".join, axis=1) for each in (new, train, other))
        root = np.sqrt(b.value_counts(normalize=True))

        def matches(u, v):
            return (u.to_numpy()[:, None] == v.to_numpy()) / root[v].to_numpy()

        return values.get(f"lambda[{':'.join(names)}]", 1.0) * centred(matches, a, b, c)
    inputs = [columns(each, train, names) for each in (new, train, other)]
    if kind == "fbm":
        hurst = values.get(f"hurst[{name}]", 0.5)
        return scale * centred(lambda u, v: -0.5 * distance(u, v) ** (2 * hurst), *inputs)
    if kind == "se":
        length = values[f"lengthscale[{name}]"]
        return scale * centred(lambda u, v: np.exp(-(distance(u, v) ** 2) / 2 / length**2), *inputs)
    if kind.startswith("matern"):  # as in "matern1.5", by the Bessel function that defines it
        nu, length = float(kind[6:]), values[f"lengthscale[{name}]"]

        def matern(u, v):
            r = np.maximum(np.sqrt(2 * nu) * distance(u, v) / length, 1e-30)
            return 2 ** (1 - nu) / gamma(nu) * r**nu * kv(nu, r)

        return scale * centred(matern, *inputs)
    linear = scale * centred(lambda u, v: u @ v.T, *inputs)
    return linear if kind == "linear" else (linear + values[f"offset[{name}]"]) ** int(kind[-1])


def kernel_matrix(terms, values, new, train, other=None):
    """H for terms written as "fbm x * pearson g + linear a b", from `new` rows to the `other`."""
    total, other = 0, train if other is None else other
    for term in terms.split("+"):
        parts = [(kind, names) for kind, *names in map(str.split, term.split("*"))]
        own = f"lambda[{':'.join(', '.join(names) for _, names in parts)}]"
        if len(parts) > 1 and own in values:
            shapes = {key: value for key, value in values.items() if not key.startswith("lambda")}
            factor, used = values[own], shapes
        else:
            factor, used = values.get("tau", 1.0) ** (1 - len(parts)), values
        matrices = (scaled_kernel(*part, used, new, train, other) for part in parts)
        total = total + factor * reduce(np.multiply, matrices)
    return total


@dataclass
class Textbook:
    """y ~ N(intercept, H Psi H + inv(Psi)), with Psi = psi * precision."""

    terms: str
    data: pd.DataFrame
    values: dict
    precision: np.ndarray | None = None
    response: str = "y"

    def __post_init__(self):
        precision = np.eye(len(self.data)) if self.precision is None else self.precision
        self.psi = precision / self.values["sigma"] ** 2
        self.h = kernel_matrix(self.terms, self.values, self.data, self.data)
        self.v = self.h @ self.psi @ self.h + np.linalg.inv(self.psi)
        self.r = self.data[self.response].to_numpy(float) - self.values["intercept"]

    def log_likelihood(self):
        return multivariate_normal.logpdf(self.r, cov=(self.v + self.v.T) / 2)

    def posterior(self, new):
        """The mean and covariance of the intercept plus f."""
        h = kernel_matrix(self.terms, self.values, new, self.data)
        mean = h @ self.psi @ self.h @ np.linalg.solve(self.v, self.r)
        return self.values["intercept"] + mean, h @ np.linalg.solve(self.v, h.T)

    def left_out(self, row):
        """The mean and variance of one response, by conditioning on the others."""
        rest = np.arange(len(self.r)) != row
        gain = np.linalg.solve(self.v[np.ix_(rest, rest)], self.v[rest, row])
        mean = self.values["intercept"] + gain @ self.r[rest]
        return mean, self.v[row, row] - gain @ self.v[rest, row]


def table(seed, rows=60):
    """Random rows with every kind of column: continuous, tied, balanced and unbalanced."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)) * [1, 2, 0.5], columns=["x", "a", "b"])
    frame["t"] = rng.choice([0.0, 1.0, 2.5, 4.0], rows)
    frame["tied"] = frame["x"].round(1)
    frame["g"] = rng.choice(list("pqrstu"), rows, p=[0.3, 0.25, 0.2, 0.1, 0.1, 0.05])
    frame["arm"] = rng.choice(["control", "treated"], rows)
    frame["id"] = [f"id{at % 5}" for at in range(rows)]
    frame["day"] = np.arange(rows) // 5 % 4 * 1.5
    frame["w"] = rng.uniform(0.3, 3, rows)
    effect = frame["g"].map(dict(zip("pqrstu", rng.normal(size=6), strict=True)))
    signal = np.sin(2 * frame["x"]) + 0.3 * frame["a"] + effect * (1 + 0.5 * frame["x"])
    frame["y"] = 3 + signal + 0.3 * frame["t"] + rng.normal(0, 0.5, rows)
    return frame


def autoregressive(rows, rho=0.5):
    return rho ** np.abs(np.subtract.outer(np.arange(rows), np.arange(rows)))
