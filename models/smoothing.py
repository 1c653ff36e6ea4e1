"""Smoothing 200,000 points exactly, and by Nystrom approximations of rising rank.

Data: simulated, two bumps and a ripple under noise of sd 0.9. Model: fBm with Hurst 0.5.
Reference: the exact fit, by the banded solver, and the true function.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from zoo import Row, show

import iprior_pymc as ip


def truth(x):
    return 3 * np.exp(-((x - 1) ** 2)) + 2 * np.exp(-8 * (x - 4) ** 2) + 0.2 * np.sin(12 * x)


rng = np.random.default_rng(1)
x = rng.uniform(-1, 5.5, 200_000)
data = pd.DataFrame({"x": x, "y": truth(x) + 0.9 * rng.normal(size=len(x))})
grid = pd.DataFrame({"x": np.linspace(-1, 5.5, 2000)})

_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
rows, fits = [], {}
for nystrom in (False, 20, 50, 200, True):
    name = {False: "exact", True: "automatic rank"}.get(nystrom, f"{nystrom} landmarks")
    fits[name] = ip.Regression("y ~ fbm(x)", data, nystrom=nystrom).fit("ml", progressbar=False)
    error = fits[name].predict(grid)["mean"] - truth(grid["x"])
    rows.append(Row(f"{name}: RMSE from the truth", None, np.sqrt(np.mean(error**2)), 4))
    if nystrom:
        pair = fits["exact"].log_likelihood, fits[name].log_likelihood
        rows.append(Row(f"{name}: log-likelihood", *pair, 1, "against the exact fit"))
    if nystrom in (False, 50):
        ax.plot(grid["x"], error, label=name)
show(rows)

ax.set(xlabel="x", ylabel="fitted less true function")
ax.legend(frameon=False)
Path("output").mkdir(exist_ok=True)
ax.figure.savefig("output/smoothing.png")
