"""Smoothing 200,000 points exactly, and by Nystrom approximations of rising rank.

Data: simulated, two bumps and a ripple under noise of sd 0.9. Model: fBm with Hurst 0.5.
Reference: the exact fit, by the banded solver, and the true function.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import iprior_pymc as ip


def truth(x):
    return 3 * np.exp(-((x - 1) ** 2)) + 2 * np.exp(-8 * (x - 4) ** 2) + 0.2 * np.sin(12 * x)


rng = np.random.default_rng(1)
x = rng.uniform(-1, 5.5, 200_000)
data = pd.DataFrame({"x": x, "y": truth(x) + 0.9 * rng.normal(size=len(x))})
grid = pd.DataFrame({"x": np.linspace(-1, 5.5, 2000)})

_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
rows = {}
for name, nystrom in {"exact": False, "20": 20, "50": 50, "200": 200, "automatic": True}.items():
    start = time.perf_counter()
    fit = ip.Regression("y ~ fbm(x)", data, nystrom=nystrom).fit("ml", progressbar=False)
    seconds = time.perf_counter() - start
    error = fit.predict(grid)["mean"] - truth(grid["x"])
    rows[name] = {
        "log-likelihood": round(fit.log_likelihood, 1),
        "RMSE": round(np.sqrt(np.mean(error**2)), 4),
        "seconds": round(seconds, 1),
        "solver": fit.idata.attrs["solver"],
    }
    if name in ("exact", "50"):
        ax.plot(grid["x"], error, label=name if name == "exact" else f"{name} landmarks")
print(pd.DataFrame.from_dict(rows, orient="index").to_string())

ax.set(xlabel="x", ylabel="fitted less true function")
ax.legend(frameon=False)
Path("output").mkdir(exist_ok=True)
ax.figure.savefig("output/smoothing.png")
