"""Estimated error structures: accuracy beside mgcv's gaulss, and the cost of AR(1) errors.

    python benchmarks/errors.py

The first part needs Rscript with mgcv and MASS.
"""

import io
import subprocess
from functools import partial

import numpy as np
import pandas as pd
from harness import report, timed
from scipy import optimize, stats

import iprior_pymc as ip

FOLDS = 10
# Prints each row's x, y, fold, and gaulss's held-out log-density.
PEER = """suppressMessages(library(mgcv)); set.seed(1)
d <- setNames(MASS::{}, c("x", "y")); d$fold <- sample(nrow(d)) %% {}
for (k in unique(d$fold)) {{
  out <- d$fold == k
  p <- predict(gam(list(y ~ s(x), ~ s(x)), gaulss(), d[!out, ]), d[out, ], "response", TRUE)
  d$peer[out] <- dnorm(d$y[out], p$fit[, 1], sqrt(p$se.fit[, 1]^2 + p$fit[, 2]^-2), TRUE)
}}
write.csv(d, row.names = FALSE)"""


def plug_in_score(train, test, sds, new_sds, follows_errors):
    """The dense formula's log score, with weights whose precision is the errors', or constant."""
    distance = -0.5 * np.abs(np.subtract.outer(np.r_[train["x"], test["x"]], train["x"].to_numpy()))
    own = distance[: len(train)]
    h = distance - distance.mean(1, keepdims=True) - own.mean(0) + own.mean()
    prior = h * (sds**-2 if follows_errors else 1.0) @ h.T
    prior, n = prior * train["y"].var() / prior.diagonal().mean(), len(train)
    y = train["y"].to_numpy() - train["y"].mean()

    def covariance(log_size):
        return np.exp(log_size) * prior + train["y"].var() + np.diag(np.r_[sds, new_sds] ** 2)

    def loss(log_size):
        v = covariance(log_size)[:n, :n]
        return np.linalg.slogdet(v)[1] + y @ np.linalg.solve(v, y)

    v = covariance(optimize.minimize_scalar(loss, bounds=(-8, 12)).x)
    gain = np.linalg.solve(v[:n, :n], v[:n, n:]).T
    spread = np.sqrt(np.diag(v[n:, n:] - gain @ v[:n, n:]))
    return stats.norm.logpdf(test["y"], train["y"].mean() + gain @ y, spread)


def varying_sd(name):
    printed = subprocess.check_output(["Rscript", "-e", PEER.format(name, FOLDS)], text=True)
    data = pd.read_csv(io.StringIO(printed))
    for fold, test in data.groupby("fold"):
        train = data[data["fold"] != fold]
        fit = ip.Regression("y ~ fbm(x)", train, log_sigma="fbm(x)").fit("ml")
        found = fit.predict(test, "response")
        data.loc[test.index, "inside"] = 1.0 * test["y"].between(found["lower"], found["upper"])
        data.loc[test.index, "ours"] = fit.log_predictive(test)
        sds = [fit.predict(each, "sigma")["mean"].to_numpy() for each in (train, test)]
        for label, follows in {"I-prior's weights": True, "constant weights": False}.items():
            data.loc[test.index, label] = plug_in_score(train, test, *sds, follows)
    for label in ("ours", "peer", "I-prior's weights", "constant weights"):
        report(f"{name}: held-out log score, {label}", data[label].mean())
    for third, share in enumerate(data.groupby(pd.qcut(data["x"], 3))["inside"].mean(), 1):
        report(f"{name}: coverage in third {third}", 100 * share, "%", "85 to 95")


def serial(series, length=20):
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(series, length))
    for time in range(1, length):
        errors[:, time] = 0.6 * errors[:, time - 1] + 0.8 * errors[:, time]
    ids, times = np.indices(errors.shape).reshape(2, -1)
    y = np.sin(times / 3) + rng.normal(size=series)[ids] + errors.ravel()
    data = pd.DataFrame({"id": pd.Categorical(ids), "time": times, "y": y})
    return ip.Regression("y ~ fbm(time) + (1 | id)", data, error_correlation=ip.AR1("time", "id"))


if __name__ == "__main__":
    for name in ("GAGurine", "mcycle"):
        varying_sd(name)
    for series in (50, 500, 5000):
        fit, seconds = timed(partial(lambda count: serial(count).fit("ml"), series))
        report(f"AR(1), {20 * series:,} rows (rho {fit.estimates['rho']:.2f})", seconds, "s")
