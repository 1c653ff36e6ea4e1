"""The fast method beside glmmTMB on grouped data, and beside mgcv's cox.ph.

Give Rscript's path, and then the names of any cases to run alone.
"""

import subprocess
import sys
import warnings
from tempfile import NamedTemporaryFile

import numpy as np
import pandas as pd
from harness import report, timed
from scipy.special import expit

import iprior_pymc as ip

FAMILIES = {  # the response, our options and glmmTMB's
    "gamma": ("cost", {"family": "gamma"}, 'family = Gamma("log")'),
    "beta": ("share", {"family": "beta"}, "family = beta_family()"),
    "beta-binomial": ("cbind(k, 10 - k)", {"family": "beta_binomial"}, "family = betabinomial()"),
    "Poisson with zeros": (
        "count",
        {"family": "poisson", "zeros": "1"},
        "family = poisson, zi = ~1",
    ),
}


def simulate(rows):
    rng = np.random.default_rng(0)
    x, z, g = rng.normal(size=rows), rng.normal(size=rows), rng.integers(0, 500, rows)
    f = 0.5 * x - 0.3 * z + rng.normal(0, 0.5, 500)[g]
    time, end = (
        rng.weibull(1.5, rows) * np.exp(-np.sin(2 * x) / 2 - z**2 / 8),
        rng.uniform(0, 3, rows),
    )
    columns = {
        "cost": rng.gamma(3, np.exp(f) / 3),
        "share": rng.beta(12 * expit(f), 12 * expit(-f)),
        "k": rng.binomial(10, rng.beta(8 * expit(f), 8 * expit(-f))),
        "count": rng.poisson(np.exp(f + 1)) * (rng.random(rows) < 0.75),
    }
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g,
            "time": np.minimum(time, end),
            "status": 1 * (time < end),
            **columns,
        }
    )


def compare(name, fit, data, package, call):
    if sys.argv[2:] and name not in sys.argv[2:]:
        return
    fit(data[:2000])  # loads the compiled code
    found, ours = timed(lambda: fit(data))
    with NamedTemporaryFile(suffix=".csv") as file:
        data.to_csv(file.name)
        code = f'library({package}); d = read.csv("{file.name}"); cat(system.time({call})[3])'
        theirs = float(
            subprocess.run([sys.argv[1], "-e", code], capture_output=True, check=True).stdout
        )
    assert found.converged, found.notes
    report(f"{name}: {ours:.2f} s, and {package} {theirs:.2f} s", theirs / ours, "x", "2")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ip.InputWarning)
    for name, (y, options, theirs) in FAMILIES.items():

        def fit(data, y=y, options=options):
            return ip.GLM(f"{y} ~ flat(x + z) + (1 | g)", data, **options).fit("laplace")

        compare(
            name, fit, simulate(20_000), "glmmTMB", f"glmmTMB({y} ~ x + z + (1 | g), d, {theirs})"
        )
    compare(
        "survival",
        lambda data: ip.Survival("time ~ fbm(x) + fbm(z)", data, event="status").fit("laplace"),
        simulate(10_000),
        "mgcv",
        "gam(time ~ s(x) + s(z), cox.ph(), d, weights = status)",
    )
