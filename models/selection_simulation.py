"""How often does each method choose the right variables?

Data: simulated, n = 150 and p = 100. Each column is its own standard normal plus a shared one,
the first s coefficients are 1 and the rest 0, and sigma is 2.
Model: two-stage selection under each prior's defaults, and scikit-learn's cross-validated lasso.
Reference: the simulation study of Jamil (2018). The score is the share of runs whose best model
makes at most 2 false choices. With s = 0 the response is pure noise, and the score is the share
of runs whose median model, after one stage, is empty.

Every fit gets the same short run, 4 chains of 500 sweeps, so that the study takes minutes.

Usage: python models/selection_simulation.py [runs, 100 by default]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.linear_model import LassoCV

import iprior_pymc as ip

SIZES = [90, 75, 50, 25, 10]
METHODS = ["iprior", "g", "independent", "lasso"]
THESIS = {
    "iprior": [0.93, 0.92, 0.90, 0.79, 0.55],
    "g": [0, 0, 0, 0.78, 0.86],
    "lasso": [0.03, 0, 0, 0, 0],
}


def simulate(size, run):
    rng = np.random.default_rng([size, run])
    X = rng.normal(size=(150, 100)) + rng.normal(size=(150, 1))
    return X, X[:, :size].sum(1) + 2 * rng.normal(size=150)


def trial(method, size, run):
    X, y = simulate(size, run)
    if method == "lasso":
        lasso = LassoCV(max_iter=20_000).fit(X / X.std(0), y)
        chosen = {f"x{j}" for j in np.flatnonzero(lasso.coef_)}
    else:
        model = ip.Selection.from_arrays(X, y, prior=method)
        with warnings.catch_warnings(action="ignore", category=ip.ConvergenceWarning):
            fit = model.fit(seed=run, two_stage=size > 0, draws=500, thin=1, progressbar=False)
        chosen = set(fit.best_model if size else fit.median_model)
    wrong = len(chosen ^ {f"x{j}" for j in range(size)})
    success = wrong <= (2 if size else 0)
    return {"method": method, "s": size, "score": success, "wrong": wrong}


def show(trials):
    trials = pd.DataFrame(trials)
    for value, title in (("score", "Score"), ("wrong", "Mean number of false choices")):
        table = trials.pivot_table(value, "method", "s").loc[METHODS, [*SIZES, 0]]
        if value == "score":
            published = pd.DataFrame(THESIS, SIZES).T.add_prefix("thesis: ", axis=0)
            table = pd.concat([table, published])
        table.insert(len(SIZES), "mean", table[SIZES].mean(axis=1))
        print(f"{title}\n{table.rename(columns={0: 'noise'}).round(2).to_string(na_rep='')}\n")


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    show([trial(m, s, run) for m in METHODS for s in [*SIZES, 0] for run in range(runs)])
