"""Time each report on small and large fits: ``python benchmarks/reports.py [--cpu] [case ...]``.

Each call is made on a freshly loaded fit, so it pays for all that it needs.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import iprior_pymc as ip

# The model, its terms, the method, and the numbers of groups and of rows in each.
CASES = {
    "lines": ("Regression", "arm * time + (time | id)", "ml", 20, 10),
    "lines-nuts": ("Regression", "arm * time + (time | id)", "nuts", 20, 10),
    "curves": ("Regression", "(arm + id) * fbm(time)", "ml", 60, 10),
    "binary": ("Probit", "arm * time + x + (1 | id)", "ep", 40, 10),
    "lines-large": ("Regression", "arm * time + (time | id)", "ml", 5000, 10),
    "curves-large": ("Regression", "(arm + id) * fbm(time)", "ml", 1000, 10),
    "smooth-large": ("Regression", "arm * time + fbm(x)", "ml", 10_000, 10),
    "binary-large": ("Probit", "arm * time + x + (1 | id)", "ep", 1000, 20),
}
CALLS = {
    "means": lambda fit: fit.means("arm"),
    "contrast by time": lambda fit: fit.contrast("arm", "b", "a", by="time"),
    "simultaneous": lambda fit: fit.contrast("arm", "b", "a", by="time", simultaneous=True),
    "response scale": lambda fit: fit.contrast("arm", "b", "a", by="time", scale="response"),
    "components": lambda fit: fit.components(),
    "display": repr,
}


def trial(groups, each):
    rng = np.random.default_rng(0)
    group, step = np.indices((groups, each)).reshape(2, -1)
    (level, slope), x = rng.normal(size=(2, groups))[:, group], rng.normal(size=len(group))
    y = level + (slope + group % 2) * step / each + np.sin(x) + rng.normal(size=len(group))
    arm = np.where(group % 2, "b", "a")
    return pd.DataFrame({"y": y, "x": x, "time": step, "arm": arm, "id": pd.Categorical(group)})


def main(arguments):
    clock = time.process_time if "--cpu" in arguments else time.perf_counter
    names = [each for each in arguments if each != "--cpu"] or list(CASES)
    if unknown := set(names) - set(CASES):
        sys.exit(f"Unknown: {', '.join(unknown)}. The cases are {', '.join(CASES)}.")

    def seconds(call, *args):
        start = clock()
        return call(*args), f"{clock() - start:.2f}"

    print(f"| Case | Rows | fit | {' | '.join(CALLS)} |\n" + "| --- " * (len(CALLS) + 3) + "|")
    for name in names:
        kind, terms, method, *sizes = CASES[name]
        data = trial(*sizes)
        data["y"] = data["y"] > 0 if kind == "Probit" else data["y"]
        fit, fitting = seconds(getattr(ip, kind)(f"y ~ {terms}", data).fit, method)
        with tempfile.TemporaryDirectory() as folder:
            fit.save(path := Path(folder) / "fit.nc")
            cells = [seconds(call, ip.load(path))[1] for call in CALLS.values()]
        print(f"| {name} | {len(data):,} | {fitting} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
