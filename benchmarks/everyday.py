"""Everyday regressions, side by side with mgcv and lme4.

    python benchmarks/everyday.py [ml | growth] [part of a case's name] [--cpu]

Every time is that of the whole call, from the table to the fit. Each side runs in a new process,
under the same thread settings, and its first fit is shown beside its later ones. ``--cpu`` gives
CPU seconds, for a machine that is not idle. ``ml`` needs Rscript with mgcv and lme4.
"""

import gc
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import in_new_process, peak_gb, report

import iprior_pymc as ip

HERE = Path(__file__).resolve().parent


def simulate(rows, levels=(30, 20, 8), seed=0):
    """Gu and Wahba's four functions, as in mgcv's gamSim, and responses with factors."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(size=(rows, 4)), columns=list("abcd"))
    a, b, c, _ = data.to_numpy().T
    data["x"], data["z"] = x, z = rng.normal(size=(2, rows))
    codes = {name: rng.integers(n, size=rows) for name, n in zip("ghk", levels, strict=True)}
    codes["arm"] = codes["g"] % 3
    for name, each in codes.items():
        data[name] = pd.Categorical.from_codes(each, [f"{name}{n}" for n in range(each.max() + 1)])

    def effect(name):
        return rng.normal(size=codes[name].max() + 1)[codes[name]]

    bump = 0.2 * c**11 * (10 * (1 - c)) ** 6 + 10 * (10 * c) ** 3 * (1 - c) ** 10
    data["y"] = 2 * np.sin(np.pi * a) + np.exp(2 * b) + bump + 2 * rng.normal(size=rows)
    data["mixed"] = data["y"] + x + effect("k") + (codes["arm"] - 1) * np.sin(5 * a)
    slopes = (1 + 0.5 * effect("g")) * x + (0.5 + 0.3 * effect("h")) * z
    data["u"] = effect("g") + 0.7 * effect("h") + 0.5 * effect("k") + slopes + rng.normal(size=rows)
    return data


def clocked(work, cpu):
    clock = time.process_time if cpu else time.perf_counter
    start = clock()
    result = work()
    return result, clock() - start


def rscript(*arguments):
    command = ["Rscript", str(HERE / "everyday.R"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


FOUR = "y ~ fbm(a) + fbm(b) + fbm(c) + fbm(d)", "y ~ s(a) + s(b) + s(c) + s(d)"
MIXED = (
    "mixed ~ x + k + arm * fbm(a) + fbm(b) + fbm(c)",
    "mixed ~ x + k + arm + s(a, by=arm) + s(b) + s(c)",
)
SLOPES = "u ~ x + z + (x || g) + (z || h) + (1 | k)"
GAM, BAM, LMER = (
    "gam({}, data=data, method='REML')",
    "bam({}, data=data, discrete=TRUE)",
    "lmer({}, data)",
)
POINT_CASES = {  # our formula, the peer's, its call, the rows and levels, and the ratio to reach
    **{f"four smoothers, {n:,}": (*FOUR, GAM, (n,), 2) for n in (100, 400, 2000, 10_000)},
    **{f"mixed terms, {n:,}": (*MIXED, GAM, (n,), 2) for n in (400, 10_000)},
    "four smoothers, a million": (*FOUR, BAM, (10**6,), 2),
    "mixed terms, a million": (*MIXED, BAM, (10**6,), 2),
    "crossed slopes, 20,000": (SLOPES, SLOPES, LMER, (20_000, (1000, 100, 30)), 2),
    "small, one smoother": ("y ~ fbm(c)", "y ~ s(c)", GAM, (300,), 1),
    "small, smoother and line": ("mixed ~ fbm(c) + x + k", "mixed ~ s(c) + x + k", GAM, (300,), 1),
    "small, intercepts": (*["u ~ x + (1 | g)"] * 2, LMER, (300,), 1),
    "small, slopes": (*["u ~ x + (x || g)"] * 2, LMER, (300,), 1),
    "small, two factors": (*["u ~ x + (1 | g) + (1 | h)"] * 2, LMER, (300,), 1),
}


def point_fits(formula, path, repeats, cpu):
    data, model = pd.read_pickle(path), ip.Regression  # imported beforehand, as R's packages are
    runs = []
    for _ in range(repeats):
        gc.collect()  # so that the peak is that of one fit
        runs.append(
            clocked(lambda: model(formula, data).fit("ml", progressbar=False).converged, cpu)
        )
    return [seconds for _, seconds in runs], peak_gb(), runs[0][0]


def ml(wanted, cpu):
    for name, (ours, theirs, call, size, target) in POINT_CASES.items():
        if wanted not in name:
            continue
        with TemporaryDirectory() as folder:
            table, kept = Path(folder, "data.csv"), Path(folder, "data.pickle")
            data = simulate(*size)
            data = data[[column for column in data if column in ours]]
            data.to_csv(table, index=False), data.to_pickle(kept)
            repeats = 7 if len(data) < 5000 else 2
            peer = np.loadtxt(rscript(table, call.format(theirs), repeats).splitlines())[
                :, int(cpu)
            ]
            own, memory, converged = in_new_process(point_fits, ours, str(kept), repeats, cpu)
        later, peer_later = np.median(own[1:]), np.median(peer[1:])
        print(
            f"{name:<28} first {own[0]:6.3f} s, later {later:6.3f} s, {memory:4.2f} GB; "
            f"{call.partition('(')[0]:<4} {peer[0]:6.3f} s, {peer_later:6.3f} s; "
            f"{peer_later / later:4.1f}x (target {target}x){'; NOT CONVERGED' * (not converged)}",
            flush=True,
        )


def fit_and_predict(formula, rows, cpu):
    data, model = simulate(rows, (rows // 100, 50, 8)), ip.Regression
    model(formula, simulate(50_000)).fit("ml")  # loads any compiled code
    tracemalloc.start()
    fit, seconds = clocked(lambda: model(formula, data).fit("ml", progressbar=False), cpu)
    predicting = clocked(fit.predict, cpu)[1]
    return seconds, predicting, tracemalloc.get_traced_memory()[1]


def growth(wanted, cpu):
    """Compare a million rows with a hundred thousand, with a group for each hundred rows."""
    for formula in (
        FOUR[0],
        "u ~ x + (x | g)",
        "u ~ x + (1 | g) + (1 | h)",
        "y ~ fbm(c) + (1 | g)",
    ):
        if wanted in formula:
            small, large = (
                in_new_process(fit_and_predict, formula, n, cpu) for n in (10**5, 10**6)
            )
            for what, ratio in zip(
                ("fit", "predict", "memory"), np.divide(large, small), strict=True
            ):
                report(f"{formula}: {what}", ratio, "x", "12")
            report(f"{formula}: fit, a million rows", large[0], "s")
            report(f"{formula}: predict, a million rows", large[1], "s")


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "--cpu"]
    parts = {part.__name__: part for part in (ml, growth)}
    for part in words[:1] or parts:
        parts[part](" ".join(words[1:]), "--cpu" in sys.argv)
