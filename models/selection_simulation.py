"""How often does each method choose the right variables?

Data: simulated, n = 150 and p = 100. Each column is its own standard normal plus a shared one,
the first s coefficients are 1 and the rest 0, and sigma is 2.
Model: two-stage selection under each prior's defaults, and scikit-learn's cross-validated lasso.
Reference: the simulation study of Jamil (2018). The score is the share of runs whose best model
makes at most 2 false choices. With s = 0 the response is pure noise, and the score is the share
of runs whose median model, after one stage, is empty.

Every fit gets the same short run, 4 chains of 500 sweeps, so that the study takes minutes.
"""

import argparse
import warnings

import numpy as np
from sklearn.linear_model import LassoCV
from zoo import Row, show

import iprior_pymc as ip

RUNS = 100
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


def false_choices(method, size, run):
    X, y = simulate(size, run)
    if method == "lasso":
        lasso = LassoCV(max_iter=20_000).fit(X / X.std(0), y)
        chosen = {f"x{j}" for j in np.flatnonzero(lasso.coef_)}
    else:
        model = ip.Selection.from_arrays(X, y, prior=method)
        with warnings.catch_warnings(action="ignore", category=ip.ConvergenceWarning):
            fit = model.fit(seed=run, two_stage=size > 0, draws=500, thin=1, progressbar=False)
        chosen = set(fit.best_model if size else fit.median_model)
    return len(chosen ^ {f"x{j}" for j in range(size)})


def score(method, size, runs):
    """Give the share of runs that succeed, and the mean number of false choices."""
    wrong = np.array([false_choices(method, size, run) for run in range(runs)])
    return np.mean(wrong <= (2 if size else 0)), wrong.mean()


parser = argparse.ArgumentParser(description="How often is the right model chosen?")
parser.add_argument("runs", nargs="?", type=int, default=RUNS)
parser.add_argument("--published-only", action="store_true", help="skip what the thesis lacks")
options = parser.parse_args()
runs = f"{options.runs} runs" + f", not the thesis's {RUNS}" * (options.runs != RUNS)

rows = []
for method in THESIS if options.published_only else METHODS:
    published = THESIS.get(method)
    shares, wrong = np.transpose([score(method, size, options.runs) for size in SIZES])
    for at, size in enumerate(SIZES):
        note = f"{runs}; {wrong[at]:.1f} false choices a run"
        rows.append(Row(f"{method}, s = {size}", published and published[at], shares[at], 2, note))
    rows.append(Row(f"{method}, mean", published and np.mean(published), shares.mean(), 2, runs))
    if not options.published_only:
        rows.append(Row(f"{method}, noise", None, score(method, 0, options.runs)[0], 2, runs))
show(rows)
