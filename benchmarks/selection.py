"""Variable selection: speed against plain PyMC, many columns, many rows, and each interface.

Usage: python benchmarks/selection.py [pymc] [wide] [tall] [interfaces] [binary] [binary_pymc]; all
by default. `binary` runs BoomSpikeSlab with the program in RSCRIPT, or else Rscript.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from harness import in_new_process, peak_gb, report, timed

import iprior_pymc as ip


def simulate(n, p, size, shared=0.0):
    rng = np.random.default_rng(2018)
    X = rng.standard_normal((n, p))
    X += shared * rng.standard_normal((n, 1))
    return X, X[:, :size].sum(1) + 2 * rng.standard_normal(n)


def median_ess(idata):
    """The median effective sample size of the indicators that ever move."""
    return median_ess_of(idata.posterior["gamma"].to_numpy())


def median_ess_of(gamma):
    from arviz_stats.base import array_stats

    gamma = np.moveaxis(gamma, -1, 0).astype(float)
    return np.median(array_stats.ess(gamma[gamma.std((1, 2)) > 0], method="mean"))


def pymc():
    import pymc as pm

    X, y = simulate(150, 100, 50, shared=1)
    model = ip.Selection.from_arrays(X, y)
    model.fit(seed=0)
    fit, seconds = timed(lambda: ip.Selection.from_arrays(X, y).fit(seed=1), repeats=3)
    ours = median_ess(fit.idata) / seconds
    options = {"chains": 2, "cores": 2, "random_seed": 1, "progressbar": False}
    options["compute_convergence_checks"] = False
    with model.to_pymc():
        plain = pm.sample(1000, tune=500, **options)
        stepped = pm.sample(2000, tune=200, step=model.step_method(), **options)
    # PyMC's own sampling time leaves out its compilation.
    theirs, step = (median_ess(t) / t.posterior.attrs["sampling_time"] for t in (plain, stepped))
    print("n = 150, p = 100, s = 50: effective draws of gamma a second")
    report("  fit()", ours, "/s", "4,000")
    report("  pm.sample with step_method()", step, "/s")
    report("  plain pm.sample", theirs, "/s")
    report("  fit() over plain pm.sample", ours / theirs, "x", "200")


BOOM = """
suppressMessages(library(BoomSpikeSlab))
given <- commandArgs(TRUE)
data <- read.csv(given[1])
sampler <- get(given[2])
seconds <- system.time(fit <- sampler(
  y ~ ., niter = 10200, data = data, expected.model.size = 10, ping = 0, seed = 1))
write.table(1 * (fit$beta[-(1:200), -1] != 0), given[3], row.names = FALSE, col.names = FALSE)
cat(seconds[["user.self"]])
"""


def binary_data(n):
    X, latent = simulate(n, 100, 10, shared=0.5)
    return X, 1 * (latent > 0)


def binary_rate(X, y, inclusion):
    """Give the effective draws a CPU second when every sweep is kept, as the peers keep theirs."""
    ip.Selection.from_arrays(X[:, :2], y).fit(seed=0, progressbar=False)
    model = ip.Selection.from_arrays(X, y, inclusion=inclusion)
    print(f"Binary, n = {len(y):,}, p = 100, s = 10, inclusion = {inclusion}")
    for name, options in {"fit()": {}, "fit(thin=1)": {"thin": 1, "draws": 10_000}}.items():
        start = time.process_time()
        with warnings.catch_warnings(action="ignore", category=ip.ConvergenceWarning):
            fit = model.fit(seed=1, cores=1, progressbar=False, **options)
        seconds = time.process_time() - start
        rate = median_ess(fit.idata) / seconds
        report(f"  {name}: {seconds:.1f} CPU s, converged: {fit.converged}", rate, "/s")
    return rate


def binary():
    for n in (200, 1000):
        X, y = binary_data(n)
        ours = binary_rate(X, y, 0.1)  # BoomSpikeSlab's prior on the model, with 10 expected
        with tempfile.TemporaryDirectory() as folder:
            data, drawn = f"{folder}/data.csv", f"{folder}/gamma.txt"
            pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(data, index=False)
            for sampler in ("probit.spike", "logit.spike"):
                command = [os.environ.get("RSCRIPT", "Rscript"), "-e", BOOM, data, sampler, drawn]
                seconds = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
                theirs = median_ess_of(np.loadtxt(drawn)[None]) / seconds
                report(f"  {sampler}", theirs, "/s")
                report(f"  fit(thin=1) over {sampler}", ours / theirs, "x", "10")


def binary_pymc():
    import pymc as pm

    X, y = binary_data(200)
    ours = binary_rate(X, y, None)
    with ip.Selection.from_arrays(X, y).to_pymc():
        plain = pm.sample(300, tune=200, chains=1, random_seed=1, progressbar=False)
    theirs = median_ess(plain) / plain.posterior.attrs["sampling_time"]
    report("  plain pm.sample", theirs, "/s")
    report("  fit(thin=1) over plain pm.sample", ours / theirs, "x", "10")


def fit_large(n, p):
    X, y = simulate(n, p, 10)
    ip.Selection.from_arrays(X[:100, :5], y[:100]).fit(seed=0)
    fit, seconds = timed(lambda: ip.Selection.from_arrays(X, y).fit(seed=1, progressbar=False))
    found = fit.converged and fit.median_model == fit.best_model == [f"x{j}" for j in range(10)]
    return found, seconds, peak_gb(), timed(lambda: X.T @ X)[1] if n > p else None


def wide():
    found, seconds, memory, _ = in_new_process(fit_large, 500, 10_000)
    print(f"n = 500, p = 10,000: converged on the 10 true variables: {found}")
    report("  time", seconds, "s", "about 60")
    report("  peak memory", memory, "GB", "2")


def tall():
    found, seconds, memory, one_pass = in_new_process(fit_large, 1_000_000, 100)
    print(f"n = 1,000,000, p = 100: converged on the 10 true variables: {found}")
    report("  time", seconds, "s")
    report("  X.T @ X alone", one_pass, "s")
    report("  the same fit with n = 1,000", in_new_process(fit_large, 1000, 100)[1], "s")
    report("  peak memory, of which the user's X is 0.8", memory, "GB")


def first_fit(method, cache=None):
    if cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
    start = time.perf_counter()
    ip.Selection("oxygen ~ .", ip.datasets.load("aerobic")).fit(method, seed=1, progressbar=False)
    return time.perf_counter() - start


def interfaces():
    with tempfile.TemporaryDirectory() as folder:
        print("A new process's first fit of aerobic, with its imports")
        report("  gibbs, compiling", in_new_process(first_fit, "gibbs", folder), "s")
        report("  gibbs, cached", in_new_process(first_fit, "gibbs", folder), "s")
        report("  exact", in_new_process(first_fit, "exact"), "s")
        for p in (15, 20):
            model = ip.Selection.from_arrays(*simulate(150, p, 5, shared=1))
            seconds = timed(lambda model=model: model.fit("exact", progressbar=False))[1]
            report(f"exact, p = {p}", seconds, "s")

        fit = ip.Selection.from_arrays(*simulate(150, 100, 50, shared=1)).fit(seed=1)
        new, path = simulate(100_000, 100, 50, shared=1)[0], f"{folder}/fit.nc"
        fit.plot()
        print("After a fit with p = 100")
        for name, work in {
            "top_models": fit.top_models,
            "summary": fit.summary,
            "predict, 100,000 rows": lambda: fit.predict(new, kind="response"),
            "plot('coef')": lambda: fit.plot("coef").figure.canvas.draw(),
            "save": lambda: fit.save(path),
            "load": lambda: ip.load(path),
        }.items():
            report(f"  {name}", timed(work)[1], "s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pymc, wide, tall, interfaces, binary, binary_pymc)}
    for name in sys.argv[1:] or parts:
        parts[name]()
