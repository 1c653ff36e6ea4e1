"""Simulation-based calibration of each family's NUTS, and `laplace` against NUTS.

The prior is simulated from the textbook's kernels and SciPy's distributions.
"""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special
from textbook import kernel_matrix
from validation.calibration import Ranks, report

import iprior_pymc as ip
from iprior_pymc.common import revisions
from iprior_pymc.families import student_t

pytestmark = [
    pytest.mark.validation,
    pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::iprior_pymc.InputWarning"),
]
ROWS, REPLICATES, KEPT = 30, 120, 39
# The default priors of an intercept, and of Student's scales, follow the response. Calibration
# needs priors that do not, so it gives the first and holds the unit of the others.
INTERCEPT = 0.5, 0.7
WITH_TRIALS = "binomial", "beta_binomial"
MEDIANS = {
    "poisson": 0.5,
    "negative_binomial": 0.5,
    "binomial": 1.0,
    "ordinal": 0.6,
    "student_t": 1,
    "gamma": 0.5,
    "beta": 0.6,
    "beta_binomial": 1.0,
    "poisson with zeros": 0.5,
    "gamma with zeros": 0.5,
}


def respond(family, latent, rng):
    """Draw the family's own parameters, and the responses."""
    if family.endswith(" with zeros"):
        (own, y), logit = respond(family.split()[0], latent, rng), rng.normal(0, 2.25)
        return own | {"zeros": logit}, y * (rng.random(len(y)) > special.expit(logit))
    if family == "gamma":
        alpha = rng.lognormal(1, 2)
        return {"alpha": alpha}, rng.gamma(alpha, np.exp(latent) / alpha)
    if family.startswith("beta"):
        phi = rng.lognormal(2.5, 2)
        shares = rng.beta(*(phi * special.expit([latent, -latent])).clip(1e-300))
        return {"phi": phi}, shares if family == "beta" else rng.binomial(6, shares)
    if family == "poisson":
        return {}, rng.poisson(np.exp(latent))
    if family == "negative_binomial":
        alpha = rng.lognormal(1.5, 2)
        return {"alpha": alpha}, rng.poisson(rng.gamma(alpha, np.exp(latent) / alpha))
    if family == "binomial":
        return {}, rng.binomial(6, special.expit(latent))
    if family == "ordinal":
        gap = rng.lognormal(np.log(5 / 3), 1.25)
        return {"gap": gap}, np.digitize(latent + rng.normal(size=len(latent)), [-gap / 2, gap / 2])
    nu, sigma = rng.lognormal(np.log(8), 1), rng.lognormal(np.log(0.4), 1.5)
    return {"nu": nu, "sigma": sigma}, latent + sigma * rng.standard_t(nu, len(latent))


def simulate(family, rng):
    """Discarding a table for its responses alone keeps the ranks uniform."""
    trials = 6 if family in WITH_TRIALS else 1  # a weight's variance is its row's trials
    while True:
        data = pd.DataFrame({"x": rng.normal(size=ROWS), "g": np.resize(list("pqrst"), ROWS)})
        truths, h = {"intercept": rng.normal(*INTERCEPT)}, 0
        for term in ("linear x", "pearson g"):
            block = kernel_matrix(term, {}, data, data)
            amplitude = rng.lognormal(np.log(MEDIANS[family]), 2 if family == "student_t" else 1)
            truths[term] = amplitude * np.sqrt(ROWS / trials) / np.linalg.norm(block)
            h = h + truths[term] * block
        latent = truths["intercept"] + h @ rng.normal(0, np.sqrt(trials), ROWS)
        if family.startswith(("poisson", "negative", "gamma")) and latent.max() > 30:
            continue
        own, data["y"] = respond(family, latent, rng)
        is_rounded = family in ("gamma", "beta") and data.y.isin([0, 1]).any()
        if data.y.nunique() >= 3 and not is_rounded:
            return data, truths | own, latent


@pytest.mark.parametrize("family", MEDIANS)
def test_ranks_are_uniform(family, monkeypatch):
    import pymc as pm

    monkeypatch.setattr(student_t, "median", lambda *_: special.ndtri(0.75))  # a unit of 1
    rng, ranks, diverged = np.random.default_rng(0), Ranks(KEPT), 0
    options = {"priors": {"intercept": pm.Normal.dist(*INTERCEPT)}}
    options |= {"trials": 6} if family in WITH_TRIALS else {}
    options |= {"zeros": "1"} if family.endswith("zeros") else {}
    for seed in range(REPLICATES):
        data, truths, latent = simulate(family, rng)
        with revisions.only(revisions.LATEST - {"few_columns"}):  # the prior that is simulated
            model = ip.GLM("y ~ x + g", data, family.split()[0], **options)
        fit = model.fit(seed=seed, chains=1, tune=150, draws=200, progressbar=False)
        posterior, f = fit.idata["posterior"], fit.sample_f(draws=KEPT, seed=seed).to_numpy()
        draws = {name: posterior[name] for name in truths if name in posterior}
        draws |= dict(zip(("linear x", "pearson g"), posterior["lambda"].T, strict=True))
        for name, row in {"least": data.x.argmin(), "greatest": data.x.argmax()}.items():
            truths[f"f at the {name} x"], draws[f"f at the {name} x"] = latent[row], f[row]
        ranks.add(truths, draws)
        diverged += bool(fit.idata["sample_stats"]["diverging"].any())
    report(f"{family} nuts", f"{ranks}; {diverged} fits diverged")
    assert ranks.uniform, ranks.table()
    assert diverged <= 4


def hard_cases():
    """Tables with few events, few rows in a group, or separation."""
    rng = np.random.default_rng(2)
    for each, sd, level in [(2, 1, 0), (2, 3, 0), (3, 2, -3), (6, 1, -2), (20, 1, -4), (20, 1, 0)]:
        g = np.arange(40 * each) // each
        data = pd.DataFrame({"g": pd.Categorical(g), "x": rng.normal(size=len(g))})
        latent = level + data.x + sd * rng.normal(size=40)[g]
        yield "binomial", "y ~ x + (1 | g)", data.assign(y=rng.binomial(1, special.expit(latent)))
        yield "poisson", "y ~ x + (1 | g)", data.assign(y=rng.poisson(np.exp(latent - 1)))
    data = pd.DataFrame({"x": rng.normal(size=60), "g": np.resize(list("abc"), 60)})
    yield "binomial", "y ~ x", data.assign(y=data.x > 0)
    yield "binomial", "y ~ fbm(x)", data.assign(y=data.x.abs() > 0.7)
    yield "poisson", "y ~ g", data.assign(y=rng.poisson(9 * (data.g != "a")))
    yield (
        "student_t",
        "y ~ fbm(x)",
        data.assign(y=np.sin(2 * data.x) + 0.1 * rng.standard_cauchy(60)),
    )


def test_laplace_is_close_to_nuts_or_says_that_it_is_not():
    errors = []
    for family, formula, data in hard_cases():
        with warnings.catch_warnings(action="ignore"):
            model = ip.GLM(formula, data, family)
            quick, sampled = model.fit("laplace"), model.fit(seed=0, chains=2, draws=600)
        found, expected = (fit.predict(kind="link", augment=False) for fit in (quick, sampled))
        shift = ((found["mean"] - expected["mean"]).abs() / expected["sd"]).max()
        errors.append((quick.converged, shift, np.log(found["sd"] / expected["sd"]).abs().max()))
    trusted = np.array([each[1:] for each in errors if each[0]])
    worst = trusted.max(axis=0)
    report(
        "laplace on hard tables",
        f"{len(trusted)} of {len(errors)} trusted, whose worst row is {worst[0]:.2f} sd from NUTS, "
        f"with an sd off by {np.expm1(worst[1]):.0%}",
    )
    assert len(trusted) >= 5
    assert worst[0] < 0.5
    assert worst[1] < np.log(1.6)
