"""Regression on many rows.

Run `python benchmarks/large.py [smooth] [groups] [nuts] [nystrom] [scaling]`.
The rows for mgcv and lme4 need Rscript on the PATH, for example from
`micromamba create -n r -c conda-forge r-base r-mgcv r-lme4`. Every timing starts with the table in
memory, and covers building the model and fitting it. A peer's libraries are loaded beforehand; our
first fit in a process includes loading Numba, if it needs it.
"""

import shutil
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import pandas as pd
from harness import in_new_process, peak_gb, report, timed
from regression import curve

import iprior_pymc as ip


def schools(rows, seed=0):
    rng, count = np.random.default_rng(seed), rows // 100
    x, g = rng.normal(size=rows), rng.integers(count, size=rows)
    levels, slopes = rng.normal(size=count), rng.normal(0.5, 0.3, count)
    y = levels[g] + slopes[g] * x + rng.normal(size=rows)
    return pd.DataFrame({"x": x, "g": pd.Categorical(g), "y": y})


def surface(rows, seed=0):
    rng = np.random.default_rng(seed)
    u, v = rng.uniform(0, 6, (2, rows))
    f = np.sin(u) * np.cos(v)
    return pd.DataFrame({"u": u, "v": v, "f": f, "y": f + 0.5 * rng.normal(size=rows)})


PROBLEMS = {
    "smooth": ("y ~ fbm(x)", curve),
    "groups": ("y ~ x * g", schools),
    "surface": ("y ~ fbm(u, v)", surface),
}


def fit_ml(formula, data, **options):
    return ip.Regression(formula, data, **options).fit("ml", progressbar=False)


def first_and_later(problem, rows, repeats=3):
    formula, make = PROBLEMS[problem]
    data, _ = make(rows), ip.Regression
    fit, first = timed(lambda: fit_ml(formula, data))
    assert fit.converged
    solver, memory = fit.idata.attrs["solver"], peak_gb()
    return (
        first,
        timed(lambda: fit_ml(formula, data), repeats)[1] if repeats else first,
        memory,
        solver,
    )


def in_r(data, library, call):
    """Time one R call on a table `d`; None without R."""
    if not shutil.which("Rscript"):
        print(f"Rscript is not on the PATH, so {library} is left out.")
        return None
    with tempfile.NamedTemporaryFile(suffix=".bin") as file:
        data.astype(float).to_numpy().T.copy().tofile(file.name)
        names = ", ".join(map(repr, data.columns))
        script = (
            f"suppressMessages(library({library})); "
            f"d <- data.frame(matrix(readBin('{file.name}', 'double', {data.size}), {len(data)})); "
            f"names(d) <- c({names}); if (!is.null(d$g)) d$g <- factor(d$g); "
            f"cat(system.time({call})[['elapsed']])"
        )
        return float(subprocess.check_output(["Rscript", "-e", script], text=True))


def million(problem, peer, library, call, target):
    first, later, memory, _ = in_new_process(first_and_later, problem, 1_000_000)
    report(f"A million rows, {PROBLEMS[problem][0]}: first fit in a process", first, "s")
    report("  later fits", later, "s")
    report("  peak memory of the process", memory, "GB", "under 1")
    if seconds := in_r(PROBLEMS[problem][1](1_000_000), library, call):
        report(f"  {peer}", seconds, "s")
        report("  ratio to our first fit", seconds / first, "x", target)
        report("  ratio to our later fits", seconds / later, "x", target)


def smooth():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    data = curve(2000)
    peer = GaussianProcessRegressor(
        kernels.ConstantKernel() * kernels.RBF() + kernels.WhiteKernel()
    )
    _, seconds = timed(lambda: peer.fit(data[["x"]], data["y"]))
    first, later, _, _ = in_new_process(first_and_later, "smooth", 2000)
    report("2,000 points: first fit in a process", first, "s")
    report("  later fits", later, "s")
    report("  scikit-learn's GaussianProcessRegressor", seconds, "s")
    report("  ratio to our first fit", seconds / first, "x", "200")
    report("  ratio to our later fits", seconds / later, "x", "200")
    million("smooth", "mgcv::bam", "mgcv", "bam(y ~ s(x, k = 40), data = d, discrete = TRUE)", "2")


def groups():
    from statsmodels.formula.api import mixedlm

    hsb = ip.datasets.load("hsb")
    _, seconds = timed(
        lambda: mixedlm("mathach ~ ses", hsb, groups=hsb["school"], re_formula="~ses").fit(), 3
    )
    fit, ours = timed(lambda: fit_ml("mathach ~ ses * school", hsb, interactions="product"), 7)
    report(f"hsb, to log-likelihood {fit.log_likelihood:.2f}", ours, "s")
    report("  statsmodels' MixedLM", seconds, "s")
    report("  ratio", seconds / ours, "x", "20")
    million("groups", "lme4::lmer", "lme4", "lmer(y ~ x + (x | g), data = d)", "20")


def sample(name):
    problem = ("mathach ~ ses * school", ip.datasets.load("hsb"))
    model = problem if name == "hsb" else ("y ~ fbm(x)", curve(20_000))
    fit, seconds = timed(lambda: ip.Regression(*model).fit(seed=1, progressbar=False))
    return seconds, fit.converged


def nuts():
    for name in ("hsb", "20,000 points"):
        seconds, converged = in_new_process(sample, name)
        report(f"NUTS on {name}, with imports (converged: {converged})", seconds, "s", "about 60")


def nystrom():
    data, new = surface(3000), surface(5000, seed=1)
    exact, grown = (fit_ml("y ~ fbm(u, v)", data, nystrom=each) for each in (False, True))
    errors = [np.sqrt(np.mean((f.predict(new)["mean"] - new["f"]) ** 2)) for f in (exact, grown)]
    gap = abs(grown.log_likelihood - exact.log_likelihood)
    report("3,000 rows in 2-D, approximated: log-likelihood gap", gap, "", "1")
    report(
        "  error against the true function, over exact", 100 * (errors[1] / errors[0] - 1), "%", "3"
    )
    seconds, _, memory, solver = in_new_process(first_and_later, "surface", 100_000, 0)
    report(f"100,000 rows in 2-D: {solver.split(',', 1)[0]}", seconds, "s", "about 60")
    report("  peak memory of the process", memory, "GB", "2")
    print(f"  {solver}")


def costs(formula, data, **options):
    fit = fit_ml(formula, data, **options)
    steps = {
        "fit": lambda: fit_ml(formula, data, **options),
        "predict": lambda: fit.predict(data),
        "loo": fit.loo,
    }
    found = {}
    for name, step in steps.items():
        tracemalloc.start()
        step()
        memory = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        found[name] = np.array([timed(step, 3)[1], memory])
    return found


def scaling():
    for name, (formula, make) in PROBLEMS.items():
        options = {"nystrom": 100} if name == "surface" else {}
        small, large = (costs(formula, make(rows), **options) for rows in (100_000, 1_000_000))
        for step, (seconds, _) in large.items():
            time_ratio, memory_ratio = large[step] / small[step]
            report(
                f"{formula}, {step} ({seconds:.2f} s): time for 10x the rows", time_ratio, "x", "12"
            )
            report("  memory", memory_ratio, "x", "12")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (smooth, groups, nuts, nystrom, scaling)}
    for name in sys.argv[1:] or parts:
        parts[name]()
