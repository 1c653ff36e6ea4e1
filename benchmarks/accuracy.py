"""Held-out error, log score and coverage on real data, beside the better of mgcv and lme4.

    python benchmarks/accuracy.py [part of a table's name]

Every side predicts the same five folds, and each kind of data has one formula for each side. The
peer of a table is whichever has the lower error there. It needs Rscript with mgcv, lme4, nlme and
MASS, which also supply the tables that played no part in choosing the package's constants.
"""

import subprocess
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import iprior_pymc as ip

HERE = Path(__file__).resolve().parent
FOLDS = 5
GAM, LMER = "gam({}, data=data, method='REML')", "lmer({}, data)"

BAM = "bam({}, data=data, method='fREML')"  # the same criterion, and quicker with many curves


class Case(NamedTuple):
    kind: str
    formula: str
    peers: list[str]
    labels: list[str]  # the first one's rows are spread over the folds


def growth(y, time, unit, arm=None, k=10):
    """Each unit's curve about its arm's, whose spline has up to `k` coefficients."""
    ours = f"{y} ~ ({arm} + {unit}) * fbm({time})" if arm else f"{y} ~ {unit} * fbm({time})"
    mean = f"{arm} + s({time}, by={arm}, k={k})" if arm else f"s({time}, k={k})"
    curves = [f"{y} ~ {mean} + s({time}, {unit}, bs='fs', k={n})" for n in sorted({min(k, 5), k})]
    spline = f"{arm + ' * ' if arm else ''}ns({time}, {min(k - 1, 4)})"
    peers = [*map(BAM.format, curves), LMER.format(f"{y} ~ {spline} + ({time} | {unit})")]
    return Case("growth", ours, peers, [unit, *filter(None, [arm])])


def additive(y, *columns, k=10):
    ours, theirs = (
        " + ".join(each.format(c) for c in columns) for each in ("fbm({})", f"s({{}}, k={k})")
    )
    return Case("additive", f"{y} ~ {ours}", [GAM.format(f"{y} ~ {theirs}")], [])


def spatial(y, east, north, k):
    peer = GAM.format(f"{y} ~ s({east}, {north}, k={k})")
    return Case("spatial", f"{y} ~ fbm({east}, {north}, standardize=False)", [peer], [])


def multilevel(formula, *labels):
    return Case("multilevel", formula, [LMER.format(formula)], list(labels))


# A name is a table of the package or its tests, or else an expression in R.
CASES = {
    "bodyweight": growth("weight", "time", "rat", "diet"),
    "oxboys": growth("height", "age", "subject"),
    "sitka": growth("size", "time", "tree", "treat", k=5),
    "cattle": growth("weight", "time", "id", "group"),
    "milk": growth("protein", "time", "cow", "diet"),
    "airquality": additive("ozone", "solar_r", "wind", "temp"),
    "gagurine": additive("gag", "age"),
    "penicillin": multilevel("diameter ~ (1 | plate) + (1 | sample)", "plate", "sample"),
    "igf": multilevel("conc ~ age + (age | lot)", "lot"),
    "datasets::ChickWeight": growth("weight", "Time", "Chick", "Diet"),
    "nlme::Orthodont": growth("distance", "age", "Subject", "Sex", k=4),
    "lme4::sleepstudy": growth("Reaction", "Days", "Subject"),
    "nlme::Soybean": growth("weight", "Time", "Plot", "Variety"),
    "MASS::mcycle": additive("accel", "times", k=20),
    "MASS::Boston": additive("medv", "lstat", "rm", "dis", "nox", "crim", "ptratio"),
    "datasets::faithful": additive("eruptions", "waiting"),
    "MASS::topo": spatial("z", "x", "y", 30),
    "datasets::quakes": spatial("depth", "long", "lat", 100),
    "nlme::Machines": multilevel("score ~ Machine + (1 | Worker / Machine)", "Worker", "Machine"),
    "nlme::Oats": multilevel("yield ~ nitro + Variety + (1 | Block / Variety)", "Block", "Variety"),
}


def rscript(*arguments):
    subprocess.run(["Rscript", HERE / "accuracy.R", *arguments], check=True)


def read(name, case, path):
    own = HERE.parent / "tests" / "tables" / f"{name}.csv"
    if "::" in name:
        rscript(path, name)
    data = (
        pd.read_csv(path if "::" in name else own)
        if "::" in name or own.exists()
        else ip.datasets.load(name)
    )
    for label in case.labels:
        data[label] = "_" + data[label].astype(str)
    data = data.sample(frac=1, random_state=0).sort_values(case.labels[:1], kind="stable")
    return data.assign(fold=np.arange(len(data)) % FOLDS).reset_index(drop=True)


def scores(y, mean, log_densities, covered):
    return np.sqrt(np.mean((y - mean) ** 2)), np.mean(log_densities), 100 * np.mean(covered)


def ours(case, data):
    with warnings.catch_warnings(action="ignore", category=ip.InputWarning):
        found = ip.cross_validate(ip.Regression(case.formula, data), data["fold"].to_numpy())
    return found.scores["rmse"], found.scores["elpd"] / len(data), 100 * found.scores["coverage"]


def peers(case, data, path):
    data.to_csv(path, index=False)
    y = data[case.formula.split(" ~")[0]]
    for call in case.peers:
        rscript(path, call, path.with_name("predicted.csv"))
        mean, sd = pd.read_csv(path.with_name("predicted.csv")).to_numpy().T
        inside = np.abs(y - mean) < stats.norm.ppf(0.95) * sd
        yield *scores(y, mean, stats.norm.logpdf(y, mean, sd), inside), call.partition("(")[0]


def main(wanted):
    print("| Table | Kind | Rows | Peer | RMSE ratio | Log score gain | Coverage | The peer's |")
    ratios = {}
    for name, case in CASES.items():
        if wanted in name:
            with TemporaryDirectory() as folder:
                data = read(name, case, path := Path(folder, "data.csv"))
                own, peer = ours(case, data), min(peers(case, data, path))
            ratios[name] = own[0] / peer[0]
            print(
                f"| {name} | {case.kind} | {len(data):,} | {peer[3]} | {ratios[name]:.3f} "
                f"| {own[1] - peer[1]:+.3f} | {own[2]:.0f}% | {peer[2]:.0f}% |",
                flush=True,
            )
    print(f"Geometric mean of the ratios: {stats.gmean([*ratios.values()]):.3f} (target under 1)")
    print(f"The worst: {max(ratios.values()):.3f} (target 1.05)")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
