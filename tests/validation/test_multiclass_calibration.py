"""Simulation-based calibration of NUTS for three classes, under the default priors.

Each class has a latent function of its own, simulated from the textbook's kernels, and a row falls
in the class with the largest latent value plus noise. Data sets that lack a class are discarded,
which conditions on y alone and keeps the ranks uniform.
"""

from itertools import cycle

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy import special
from textbook import kernel_matrix
from validation.calibration import Ranks, report

import iprior_pymc as ip
from iprior_pymc.common import revisions

ROWS, CLASSES, REPLICATES, KEPT = 18, 3, 100, 39
DESIGNS = {"y ~ fbm(x)": ["fbm x"], "y ~ x + g": ["linear x", "pearson g"]}


def simulate(terms, rng):
    """Draw a table, the scale of x, and the intercepts and latent values less their class mean."""
    while True:
        data = pd.DataFrame({"x": rng.normal(size=ROWS), "g": np.resize(list("pqr"), ROWS)})
        blocks = [kernel_matrix(term, {}, data, data) for term in terms]
        scales = [rng.lognormal() * np.sqrt(ROWS) / np.linalg.norm(b) for b in blocks]
        intercepts = rng.normal(0, 2.5, CLASSES)
        latent = intercepts + np.tensordot(scales, blocks, 1) @ rng.normal(size=(ROWS, CLASSES))
        data["y"] = (latent + rng.normal(size=latent.shape)).argmax(axis=1)
        if data.y.nunique() == CLASSES:
            return data, scales[0], intercepts - intercepts.mean(), latent


def summaries(data, latent):
    """Give functions of the differences among latent values of shape (..., rows, classes)."""
    order, y = np.argsort(data.x.to_numpy()), data.y.to_numpy()
    rows = {"least x": order[0], "middle x": order[ROWS // 2], "greatest x": order[-1]}
    values = {
        f"class {j} less the one before, at the {name}": latent[..., row, j]
        - latent[..., row, j - 1]
        for j, (name, row) in enumerate(rows.items())
    }
    nodes, weights = hermegauss(40)
    leads = latent[..., np.arange(ROWS), y][..., None] - latent
    logs = special.log_ndtr(leads[..., None] + nodes).sum(axis=-2) - special.log_ndtr(nodes)
    own = special.logsumexp(logs, axis=-1, b=weights / weights.sum())
    return values | {"log-likelihood": own.sum(axis=-1)}


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
def test_ranks_are_uniform():
    rng, ranks, diverged = np.random.default_rng(0), Ranks(KEPT), 0
    for seed, formula in zip(range(REPLICATES), cycle(DESIGNS)):
        data, scale, intercepts, latent = simulate(DESIGNS[formula], rng)
        with revisions.only(revisions.LATEST - {"few_columns"}):  # the prior that is simulated
            model = ip.Probit(formula, data)
        fit = model.fit(seed=seed, chains=1, tune=100, draws=250, progressbar=False)
        posterior = fit.idata["posterior"]
        drawn = fit.sample_f(draws=KEPT, seed=seed).to_numpy().reshape(ROWS, CLASSES, KEPT)
        truths = {"intercept": intercepts[0], "lambda[x]": scale} | summaries(data, latent)
        draws = {
            "intercept": posterior["intercept"][..., 0],
            "lambda[x]": posterior["lambda"][..., 0],
        }
        ranks.add(truths, draws | summaries(data, drawn.transpose(2, 0, 1)))
        diverged += bool(fit.idata["sample_stats"]["diverging"].any())
    report("multiclass probit nuts", f"{ranks}; {diverged} fits diverged")
    assert ranks.uniform, ranks.table()
    assert diverged <= 2
