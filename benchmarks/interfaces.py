"""Every call of every model and method, at a usual size and at ten times the rows.

`python benchmarks/interfaces.py [--cpu] [CASE or CASE:METHOD ...]` prints one Markdown table. Each
row runs in a new process. `--cpu` counts CPU time, for a machine that is not idle.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

from harness import in_new_process

# The model, its formula, the usual number of rows, and the methods.
CASES = {
    "smoother": ("Regression", "y ~ fbm(age)", 1000, "ml em advi nuts"),
    "grouped": ("Regression", "y ~ dose * site", 1000, "ml em nuts"),
    "low-rank": ("Regression", "y ~ dose * arm + x0 * x1 + fbm(week)", 1000, "ml nuts"),
    "dense": ("Regression", "y ~ fbm(age) + fbm(x0, x1)", 80, "ml em"),
    "lengthscale": ("Regression", "y ~ se(age)", 200, "ml advi nuts"),
    "binary": ("Probit", "event ~ fbm(week) + dose * arm", 200, "ep vem advi nuts"),
    "classes": ("Probit", "grade ~ linear(x0, x1, dose)", 150, "ep vem nuts"),
    "selection": ("Selection", "y ~ cols('x?') + dose + arm + age", 300, "exact gibbs"),
    "ridge": ("Ridge", "y ~ cols('x*') + dose + arm", 500, "cavi exact advi nuts"),
}
CALLS = ("fit", "predict", "loo", "save", "load", "prior", "posterior", "plot", "effects")
NOTICEABLE = 0.1  # seconds, below which growth is not flagged


def simulate(rows, seed):
    """Skewed and tied inputs, sites of unequal sizes, correlated columns and heavy-tailed noise."""
    import numpy as np
    import pandas as pd

    rng, sites = np.random.default_rng(seed), max(rows // 25, 4)
    x = rng.normal(size=(rows, 40)).cumsum(axis=1) / np.sqrt(np.arange(1, 41))
    site = rng.permutation(np.arange(rows) ** 2 * sites // rows**2)
    age, dose, week = 18 + rng.gamma(3, 9, rows), rng.lognormal(1, 0.5, rows), rng.poisson(8, rows)
    arm = rng.choice(["placebo", "low", "high"], rows, p=[0.5, 0.3, 0.2])
    f = np.tanh((age - 40) / 8) + np.cos(week / 2) + x[:, 0] - 0.6 * x[:, 1] + 0.4 * x[:, 7]
    f += (dose - 3) * (0.3 * (arm == "high") + 0.2 * np.sin(site)) + 0.5 * np.cos(3 * site)
    y = f + rng.standard_t(6, rows)
    columns = {"age": age, "dose": dose, "week": week, "arm": arm, "site": pd.Categorical(site)}
    grade = np.select([y > 1, x[:, 1] + rng.normal(size=rows) > 0], ["c", "b"], "a")
    responses = {"y": 120 + 15 * y, "event": y > 0.8, "grade": grade}
    return pd.DataFrame(x).add_prefix("x").assign(**columns, **responses)


def time_import(kind, clock_name):
    """Time the import of the package, or of one model and all that it needs."""
    clock = getattr(time, clock_name)
    start = clock()
    import iprior_pymc as ip

    getattr(ip, kind or "__version__")
    return clock() - start


def time_case(case, method, clock_name):
    """Time a first fit, with its imports and compiling, and then each call at both sizes."""
    kind, formula, rows, _ = CASES[case]
    clock = getattr(time, clock_name)
    start = clock()
    import iprior_pymc as ip

    def fit_to(data):
        return getattr(ip, kind)(formula, data).fit(method, seed=1, progressbar=False)

    warnings.simplefilter("ignore", ip.ConvergenceWarning)  # the table marks those fits
    first_fit = fit_to(simulate(rows, seed=0))
    first = clock() - start

    # Paid once in a session, these would otherwise hide the growth of the calls that need them.
    import arviz_stats  # noqa: F401
    import matplotlib

    from iprior_pymc.common import progress

    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    plt.subplots()[0].canvas.draw()
    first_fit.model.sample_prior_predictive(draws=1)

    def time_calls(size, path):
        data, new, seconds = simulate(size, seed=1), simulate(size, seed=2), {}

        def measure(name, work):
            start = clock()
            result = work()
            seconds[name] = clock() - start
            return result

        fit = measure("fit", lambda: fit_to(data))
        measure("predict", lambda: fit.predict(new))
        measure("loo", fit.loo)
        measure("save", lambda: fit.save(path))
        measure("load", lambda: ip.load(path))
        measure("prior", lambda: fit.sample_prior_predictive(seed=1))
        measure("posterior", lambda: fit.sample_posterior_predictive(seed=1))
        measure("plot", lambda: fit.plot().figure.canvas.draw())
        measure("effects", lambda: fit.plot_effects().figure.canvas.draw())
        plt.close("all")
        return seconds | {"converged": fit.converged}

    with tempfile.TemporaryDirectory() as folder, progress.allowed(False):
        first_fit.save(Path(folder, "first.nc"))
        return first, *(time_calls(size, Path(folder, "fit.nc")) for size in (rows, 10 * rows))


def figure(seconds):
    return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 1 else 2}f}"


def cell(usual, large):
    text = f"{figure(usual)} / {figure(large)}"
    return f"**{text}**" if large > max(10 * usual, NOTICEABLE) else text


def main(arguments):
    clock_name = "process_time" if "--cpu" in arguments else "perf_counter"
    every = [(case, method) for case, (*_, methods) in CASES.items() for method in methods.split()]
    names = [each for each in arguments if each != "--cpu"]
    if unknown := set(names) - {"import", *CASES, *map(":".join, every)}:
        sys.exit(f"Unknown: {', '.join(unknown)}. The cases are import, {', '.join(CASES)}.")

    print("| Case (usual rows) | Method | first fit | " + " | ".join(CALLS) + " |")
    print("| --- " * (len(CALLS) + 3) + "|")
    for case, method in every:
        if names and case not in names and f"{case}:{method}" not in names:
            continue
        first, usual, large = in_new_process(time_case, case, method, clock_name)
        mark = "" if usual["converged"] and large["converged"] else " (not converged)"
        cells = [f"{case} ({CASES[case][2]:,})", method + mark, figure(first)]
        cells += [cell(usual[call], large[call]) for call in CALLS]
        print("| " + " | ".join(cells) + " |", flush=True)
    print("\nSeconds at the usual rows / at ten times as many; bold grew more than tenfold.")
    if not names or "import" in names:
        kinds = ["", *dict.fromkeys(kind for kind, *_ in CASES.values())]
        times = (figure(in_new_process(time_import, kind, clock_name)) for kind in kinds)
        listed = (
            f"{kind or 'the package'} {each}" for kind, each in zip(kinds, times, strict=True)
        )
        print(f"Import: {', '.join(listed)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
