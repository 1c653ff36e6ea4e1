"""Simulation-based calibration of binary probit NUTS.

The prior is simulated from the textbook's kernels, and some data sets are separable. Those with one
class are discarded, which conditions on y alone and keeps the ranks uniform.
"""

from itertools import cycle

import numpy as np
import pandas as pd
import pytest
from scipy import special
from textbook import kernel_matrix
from validation.calibration import Ranks, report

import iprior_pymc as ip
from iprior_pymc.common import revisions

ROWS, REPLICATES, KEPT = 16, 200, 39
DESIGNS = {"y ~ fbm(x)": ["fbm x"], "y ~ x + g": ["linear x", "pearson g"]}


def simulate(terms, rng):
    """Draw a table, its parameters and its latent function."""
    while True:
        data = pd.DataFrame({"x": rng.normal(size=ROWS), "g": np.resize(list("pqr"), ROWS)})
        truths, h = {"intercept": rng.normal(0, 2.5)}, 0
        for term in terms:
            block = kernel_matrix(term, {}, data, data)
            scale = rng.lognormal() * np.sqrt(ROWS) / np.linalg.norm(block)
            truths[f"lambda[{term.split()[1]}]"], h = scale, h + scale * block
        latent = truths["intercept"] + h @ rng.normal(size=ROWS)
        data["y"] = latent + rng.normal(size=ROWS) > 0
        if data.y.nunique() == 2:
            return data, truths, latent


def summaries(data, latent):
    """Give functions of the latent values, which are along the last axis."""
    order = np.argsort(data.x.to_numpy())
    rows = {"least x": order[0], "middle x": order[ROWS // 2], "greatest x": order[-1]}
    signed = np.where(data.y, latent, -latent)
    values = {f"f at the {name}": latent[..., row] for name, row in rows.items()}
    return values | {"log-likelihood": special.log_ndtr(signed).sum(axis=-1)}


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
def test_ranks_are_uniform():
    rng, ranks, diverged, separated = np.random.default_rng(0), Ranks(KEPT), 0, 0
    for seed, formula in zip(range(REPLICATES), cycle(DESIGNS)):
        data, truths, latent = simulate(DESIGNS[formula], rng)
        with revisions.only(revisions.LATEST - {"few_columns"}):  # the prior that is simulated
            model = ip.Probit(formula, data)
        fit = model.fit(seed=seed, chains=1, tune=100, draws=250, progressbar=False)
        posterior = fit.idata["posterior"]
        draws = {"intercept": posterior["intercept"], "lambda[x]": posterior["lambda"][..., 0]}
        draws |= summaries(data, fit.sample_f(draws=KEPT, seed=seed).to_numpy().T)
        truths |= summaries(data, latent)
        ranks.add({name: truths[name] for name in draws}, draws)
        diverged += bool(fit.idata["sample_stats"]["diverging"].any())
        separated += bool(((fit.predict()[True] > 0.5) == data.y).all())
    report("binary probit nuts", f"{ranks}; {separated} separated, {diverged} fits diverged")
    assert ranks.uniform, ranks.table()
    assert diverged <= 2
