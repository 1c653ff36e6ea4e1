"""Simulation-based calibration of the selection sampler.

The intercept and log(sigma) have flat priors, which cannot be drawn from. But they are the right
Haar measure of the changes of origin and unit, under which the model is invariant, so every rank
is uniform at any one true intercept and sigma.
"""

import numpy as np
import pytest
from scipy import stats
from validation.calibration import Ranks, report

import iprior_pymc as ip

pytestmark = [
    pytest.mark.validation,
    pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning"),
]
REPLICATES, INTERCEPT, SIGMA = 500, 7.0, 2.5


def simulate(Z, prior, rng):
    """Draw from the default priors, by their definitions."""
    n, p = Z.shape
    gamma, beta = rng.random(p) < rng.random(), np.zeros(p)
    kappa = n if prior == "g" else 0.5 / n ** (prior == "iprior") / rng.gamma(0.5)
    inside = Z[:, gamma]
    if prior == "independent":
        beta[gamma] = rng.standard_normal(gamma.sum())
    else:
        beta[gamma] = rng.standard_normal(n) @ (
            inside if prior == "iprior" else np.linalg.pinv(inside).T
        )
    beta *= SIGMA * np.sqrt(kappa)
    return gamma, beta, kappa, rng.normal(INTERCEPT + Z @ beta, SIGMA)


def quantities(Z, y, gamma, beta, intercept, sigma, kappa):
    """Rank the log-likelihood too: a sampler that ignored the data would pass on the rest."""
    means = np.asarray(intercept)[..., None] + beta @ Z.T
    return {
        "size": gamma.sum(-1),
        "gamma[0]": gamma[..., 0],
        "beta[0]": beta[..., 0],
        "beta[1]": beta[..., 1],
        "intercept": intercept,
        "sigma": sigma,
        "kappa": kappa,
        "mean[0]": means[..., 0],
        "log-likelihood": stats.norm.logpdf(y, means, np.asarray(sigma)[..., None]).sum(-1),
    }


@pytest.mark.parametrize(
    ("prior", "n", "p"),
    [("iprior", 30, 8), ("iprior", 12, 16), ("g", 30, 8), ("independent", 30, 8)],
)
def test_ranks_are_uniform(prior, n, p):
    rng, ranks = np.random.default_rng(0), Ranks()
    for seed in range(REPLICATES):
        Z = stats.zscore(rng.standard_normal((n, p)) + rng.standard_normal((n, 1)))
        gamma, beta, kappa, y = simulate(Z, prior, rng)
        model = ip.Selection.from_arrays(Z, y, prior=prior)
        drawn = model.fit(seed=seed, draws=25, thin=40, cores=1, progressbar=False).idata[
            "posterior"
        ]
        found = [
            drawn[name].to_numpy() for name in ("gamma", "beta", "intercept", "sigma", "kappa")
        ]
        truths = quantities(Z, y, gamma, beta, INTERCEPT, SIGMA, kappa)
        if prior == "g":
            del truths["kappa"]
        ranks.add(truths, quantities(Z, y, *found))
    report(f"Selection, {prior}, {n} x {p}", ranks)
    assert ranks.uniform, ranks.table()


def simulate_probit(Z, prior, rng):
    """Draw from the default priors until each class has 3 rows.

    A choice by the response alone leaves every posterior as it is, and by far the most of what it
    lets through has an intercept well inside these bounds, so they stand for the flat prior.
    """
    n, p = Z.shape
    while True:
        gamma, beta, intercept = rng.random(p) < rng.random(), np.zeros(p), rng.uniform(-40, 40)
        kappa = n if prior == "g" else 1.25 / n ** (prior == "iprior") / rng.gamma(2.5)
        inside = Z[:, gamma]
        if prior == "independent":
            beta[gamma] = rng.standard_normal(gamma.sum())
        else:
            root = inside if prior == "iprior" else np.linalg.pinv(inside).T
            beta[gamma] = rng.standard_normal(n) @ root
        beta *= np.sqrt(kappa)
        y = 1 * (rng.normal(intercept + Z @ beta) > 0)
        if 3 <= y.sum() <= n - 3:
            return y, (gamma, beta, intercept, kappa)


def probit_quantities(Z, y, gamma, beta, intercept, kappa):
    found = quantities(Z, y, gamma, beta, intercept, 1.0, kappa)
    means = np.asarray(intercept)[..., None] + beta @ Z.T
    del found["sigma"]
    return found | {"log-likelihood": stats.norm.logcdf((2 * y - 1) * means).sum(-1)}


@pytest.mark.parametrize(
    ("prior", "n", "p"),
    [("iprior", 40, 6), ("iprior", 10, 12), ("g", 40, 6), ("independent", 40, 6)],
)
def test_probit_ranks_are_uniform(prior, n, p):
    rng, ranks = np.random.default_rng(0), Ranks()
    for seed in range(REPLICATES):
        Z = stats.zscore(rng.standard_normal((n, p)) + rng.standard_normal((n, 1)))
        y, parameters = simulate_probit(Z, prior, rng)
        model = ip.Selection.from_arrays(Z, y, prior=prior, max_size=p)
        fit = model.fit(seed=seed, draws=100, chains=1, thin=80, tune=500, progressbar=False)
        drawn = fit.idata["posterior"]
        found = [drawn[name].to_numpy() for name in ("gamma", "beta", "intercept", "kappa")]
        truths = probit_quantities(Z, y, *parameters)
        if prior == "g":
            del truths["kappa"]
        ranks.add(truths, probit_quantities(Z, y, *found))
    report(f"Probit selection, {prior}, {n} x {p}", ranks)
    assert ranks.uniform, ranks.table()
