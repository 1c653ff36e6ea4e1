"""Regression on small data: `python benchmarks/regression.py [nuts] [ml]`."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from harness import in_new_process, report, timed

CATTLE = [
    "fbm(time)",
    "group * fbm(time)",
    "id * fbm(time)",
    "id * fbm(time) + group * fbm(time)",
    "id * group * fbm(time)",
]


def curve(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 6, rows)
    return pd.DataFrame({"x": x, "y": np.sin(2 * x) + 0.5 * rng.normal(size=rows)})


def effective_draws(idata, names):
    import arviz as az

    return float(az.ess(idata, var_names=names).to_dataset().to_dataarray().min())


def our_nuts():
    """Time a first fit, with its imports and any compiling, and then a fit to other data."""
    start = time.perf_counter()
    import iprior_pymc as ip

    ip.Regression("y ~ fbm(x)", curve(500, 1)).fit(seed=1, progressbar=False)
    first = time.perf_counter() - start
    fit, again = timed(
        lambda: ip.Regression("y ~ fbm(x)", curve(500)).fit(seed=1, progressbar=False), 5
    )
    return first, again, effective_draws(fit.idata, ["intercept", "lambda", "sigma"])


def dense_nuts():
    """Time the same model, written by hand with pm.MvNormal, at the same draws and tuning."""
    start = time.perf_counter()
    import nutpie
    import pymc as pm

    x, y = curve(500).to_numpy().T
    centring = np.eye(500) - 1 / 500
    h = centring @ (-0.5 * np.abs(x[:, None] - x)) @ centring
    squared = h @ h * 500 / np.sum(h * h)
    with pm.Model() as model:
        intercept = pm.Normal("intercept", y.mean(), 2.5 * y.std())
        amplitude = pm.LogNormal("amplitude", np.log(y.std()), 2)
        sigma = pm.HalfNormal("sigma", y.std())
        covariance = amplitude**2 * squared + sigma**2 * np.eye(500)
        pm.MvNormal("y", intercept * np.ones(500), covariance, observed=y)
    compiled = nutpie.compile_pymc_model(model)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        trace, sampling = timed(
            lambda: nutpie.sample(
                compiled, draws=1000, tune=400, chains=4, seed=1, progress_bar=False
            )
        )
    total = time.perf_counter() - start
    return total, sampling, effective_draws(trace, ["intercept", "amplitude", "sigma"])


def nuts():
    with tempfile.TemporaryDirectory() as empty:
        os.environ["NUMBA_CACHE_DIR"] = empty
        cold, _, _ = in_new_process(our_nuts)
        warm, again, ess = in_new_process(our_nuts)
        del os.environ["NUMBA_CACHE_DIR"]
    total, sampling, dense_ess = in_new_process(dense_nuts)
    report("NUTS on 500 points: first fit after installing", cold, "s")
    report("  first fit in a later process", warm, "s")
    report("  another fit, whole", again, "s")
    report("  effective draws a second, over that whole fit", ess / again)
    report("Dense pm.MvNormal: whole fit", total, "s")
    report("  effective draws a second, over sampling alone", dense_ess / sampling)
    report("Effective draws a second, ratio", ess / again / (dense_ess / sampling), "x", "500")
    report("Time to finish, with imports and compiling, ratio", total / cold, "x", "15")


def five_cattle_models():
    import iprior_pymc as ip

    cattle, model = ip.datasets.load("cattle"), ip.Regression
    return timed(
        lambda: [model(f"weight ~ {t}", cattle, interactions="product").fit("ml") for t in CATTLE]
    )[1]


def ml():
    report("Five cattle models by ml", in_new_process(five_cattle_models), "s", "about 3")
    script = (
        "import iprior_pymc as ip; "
        "print(ip.Regression('conc ~ age * lot', ip.datasets.load('igf')).fit('ml'))"
    )
    _, seconds = timed(lambda: subprocess.check_output([sys.executable, "-c", script]), 3)
    report("A script that fits IGF by ml", seconds, "s", "about 2")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["ml", "nuts"]:
        {"nuts": nuts, "ml": ml}[part]()
