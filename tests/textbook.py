"""The dense formulas, written out on all n rows with none of the package's code."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from scipy.special import gamma, kv
from scipy.stats import Covariance, multivariate_normal


def columns(frame, train, names):
    """Numeric inputs, standardised by the training rows if there are several."""
    x = np.column_stack([frame[name].to_numpy(float) for name in names])
    return x / [train[name].to_numpy().std(ddof=1) for name in names] if len(names) > 1 else x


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
        a, b, c = (pd.Series(joined(each, names)) for each in (new, train, other))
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


def coded(formula, new, train):
    """R's columns for terms such as "1 + x * arm", where a factor drops its first level."""
    terms = [term.split("*") for term in formula.replace(" ", "").split("+")]
    has_intercept, found = ["0"] not in terms, []
    for term in (term for term in terms if term not in (["0"], ["1"])):
        parts = []
        for name in term:
            values = new[name].to_numpy()[:, None]
            is_factor = not pd.api.types.is_numeric_dtype(train[name])
            parts.append(
                values == np.unique(train[name])[int(has_intercept) :] if is_factor else values
            )
        found += parts + [np.hstack([a[:, None] * parts[1] for a in parts[0].T]) for _ in parts[1:]]
    return np.hstack([np.ones((len(new), int(has_intercept))), *found], dtype=float)


def joined(frame, names):
    return reduce(np.char.add, (frame[name].to_numpy().astype(str) for name in names))


def bar_covariance(bars, values, new, train, other):
    """Z Sigma Z' for bars written as ("1 + x", "g"), with the sds and correlations in order."""
    total, used = 0, set()
    for effects, group in bars:
        z, z_other = (coded(effects, each, train) for each in (new, other))
        own = [key for key in values if key.endswith(f"| {group}]") and key not in used]
        sds = [key for key in own if key.startswith("sd[")][: z.shape[1]]
        names, sigma = [key[3:].split(" | ")[0] for key in sds], np.eye(z.shape[1])
        for i, j in zip(*np.tril_indices(len(sds), -1), strict=True):
            sigma[i, j] = sigma[j, i] = values.get(f"cor[{names[j]}, {names[i]} | {group}]", 0.0)
        used |= set(sds)
        sigma *= np.outer(*2 * [[values[key] for key in sds]])
        a, b = (joined(each, group.split(":")) for each in (new, other))
        total = total + z @ sigma @ z_other.T * (a[:, None] == b)
    return total


@dataclass
class Textbook:
    """y ~ N(intercept + X beta, H Psi H + Z Sigma Z' + sigma**2 inv(precision)).

    Psi is psi, times the precision if the prior is `weighted`. With `flat` terms, which may be "1",
    beta and the intercept are integrated out.
    """

    terms: str
    data: pd.DataFrame
    values: dict
    precision: np.ndarray | None = None
    response: str = "y"
    weighted: bool = False
    flat: str | None = None
    bars: tuple = ()

    def __post_init__(self):
        identity, psi = np.eye(len(self.data)), self.values["sigma"] ** -2
        precision = identity if self.precision is None else self.precision
        self.psi = psi * (precision if self.weighted else identity)
        self.h = None
        self.h = self.kernel(self.data)
        self.v = self.prior(self.data, self.data) + np.linalg.inv(psi * precision)
        self.r = self.data[self.response].to_numpy(float) - self.values["intercept"]
        self.x, self.inverse = self.columns(self.data), np.linalg.inv(self.v)
        self.beta_covariance = np.linalg.inv(self.x.T @ self.inverse @ self.x)
        self.beta = self.beta_covariance @ self.x.T @ self.inverse @ self.r

    def kernel(self, new):
        if new is self.data and self.h is not None:
            return self.h
        if not self.terms:
            return np.zeros((len(new), len(self.data)))
        return kernel_matrix(self.terms, self.values, new, self.data)

    def columns(self, new):
        if self.flat is None:
            return np.empty((len(new), 0))
        return coded(self.flat, new, self.data)

    def prior(self, new, other):
        effects = bar_covariance(self.bars, self.values, new, self.data, other)
        return self.kernel(new) @ self.psi @ self.kernel(other).T + effects

    def log_likelihood(self):
        root = Covariance.from_cholesky(np.linalg.cholesky(self.v))
        plain = multivariate_normal.logpdf(self.r - self.x @ self.beta, cov=root)
        return plain + np.linalg.slogdet(2 * np.pi * self.beta_covariance)[1] / 2

    def posterior(self, new):
        """The mean and covariance of the intercept plus f."""
        gain, x = (cross := self.prior(new, self.data)) @ self.inverse, self.columns(new)
        mean = self.values["intercept"] + x @ self.beta + gain @ (self.r - self.x @ self.beta)
        if not self.bars and self.flat is None and (self.weighted or self.precision is None):
            return mean, self.kernel(new) @ self.inverse @ self.kernel(new).T  # with no subtraction
        left = x - gain @ self.x
        return mean, self.prior(new, new) - gain @ cross.T + left @ self.beta_covariance @ left.T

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
