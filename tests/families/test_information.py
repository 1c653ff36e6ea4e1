"""Standard errors after laplace, against the curvature of a likelihood written out in SciPy."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp, ndtr
from statsmodels.tools.numdiff import approx_hess

import iprior_pymc as ip
from iprior_pymc.engines.latent.uncertainty import Uncertainty


def ordinal(classes):
    def log_density(y, f, logs):
        cuts = np.r_[0, np.cumsum(np.exp(logs))]
        cuts = np.r_[-np.inf, cuts - cuts.mean(), np.inf]
        return np.log(ndtr(cuts[y + 1] - f) - ndtr(cuts[y] - f) + 1e-300)

    def draw(x, rng):
        return pd.qcut(3 * x + rng.normal(size=len(x)), classes, labels=False)

    return {"family": "ordinal"}, draw, log_density, classes - 2


def shapes(f, phi):
    return phi * expit(f), phi * expit(-f)


def with_zeros(y, logit, law):
    return np.log(expit(logit) * (y == 0) + expit(-logit) * law.pmf(y))


def counts(f, size):
    return stats.nbinom(size, size / (size + np.exp(f)))


CASES = {  # the options, a response, its log-density, and the family's own parameters
    **{f"{classes} classes": ordinal(classes) for classes in (3, 5, 12)},
    "beta": (
        {"family": "beta"},
        lambda x, rng: rng.beta(*shapes(0.5 * x - 2, 4)),
        lambda y, f, own: stats.beta.logpdf(y, *shapes(f, np.exp(own))),
        1,
    ),
    "beta-binomial": (
        {"family": "beta_binomial", "trials": 50},
        lambda x, rng: rng.binomial(50, rng.beta(*shapes(0.5 * x - 2, 4))),
        lambda y, f, own: stats.betabinom.logpmf(y, 50, *shapes(f, np.exp(own))),
        1,
    ),
    "extra zeros": (
        {"family": "poisson", "zeros": "1"},
        lambda x, rng: rng.poisson(np.exp(0.5 * x)) * (rng.random(len(x)) > 0.4),
        lambda y, f, own: with_zeros(y, own, stats.poisson(np.exp(f))),
        1,
    ),
    "negative binomial": (
        {"family": "negative_binomial"},
        lambda x, rng: counts(1 + 0.5 * x, 2).rvs(random_state=rng),
        lambda y, f, own: counts(f, np.exp(own)).logpmf(y),
        1,
    ),
}


@pytest.mark.parametrize("terms", ["flat(x)", "x"])
@pytest.mark.parametrize("case", CASES)
def test_standard_errors_allow_for_the_familys_own_parameters(case, terms):
    (options, draw, log_density, own), rng = CASES[case], np.random.default_rng(0)
    x = rng.normal(size=3000)
    y = draw(x, rng)

    def loss(p):
        return -log_density(y, p[0] + p[1] * x, p[2:]).sum()

    best = optimize.minimize(lambda p: loss(p) / len(x), np.zeros(2 + own), tol=1e-8).x
    errors = np.sqrt(np.diag(np.linalg.inv(approx_hess(best, loss, 1e-3))))[:2]
    fit = ip.GLM(f"y ~ {terms}", pd.DataFrame({"x": x, "y": y}), **options).fit("laplace")
    found = fit.coefficients()
    assert found["sd"].to_numpy() == pytest.approx(errors, rel=0.06)
    assert (abs(found["mean"] - best[:2]) < 0.25 * errors).all()
    assert fit.summary().loc["intercept", "sd"] == pytest.approx(errors[0], rel=0.06)


GROUPED = {
    "binomial": (
        {"family": "binomial", "trials": 2},
        lambda f, rng: rng.binomial(2, expit(f)),
        lambda y, f, own: stats.binom.logpmf(y, 2, expit(f)),
        0,
    ),
    "beta": (
        {"family": "beta"},
        lambda f, rng: rng.beta(*shapes(f / 2, 12)),
        CASES["beta"][2],
        1,
    ),
    "beta-binomial": (
        {"family": "beta_binomial", "trials": 50},
        lambda f, rng: rng.binomial(50, rng.beta(*shapes(f / 2, 8))),
        CASES["beta-binomial"][2],
        1,
    ),
}


@pytest.mark.parametrize("case", GROUPED)
def test_coefficients_beside_a_bar_agree_with_quadrature_over_each_group(case):
    (options, draw, log_density, own), rng = GROUPED[case], np.random.default_rng(0)
    x = rng.normal(size=(300, 6))
    y = draw(2 * x + rng.normal(size=(300, 1)), rng)
    nodes, weights = np.polynomial.hermite_e.hermegauss(31)

    def loss(p):
        f = p[0] + p[1] * x[..., None] + p[2] * nodes
        return -logsumexp(log_density(y[..., None], f, p[3:]).sum(1), 1, weights).sum()

    best = optimize.minimize(lambda p: loss(p) / x.size, [0, 1, 0.5, 2][: 3 + own], tol=1e-6).x
    errors = np.sqrt(np.diag(np.linalg.inv(approx_hess(best, loss, 1e-3))))[:2]
    table = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "g": np.arange(x.size) // 6})
    found = ip.GLM("y ~ flat(x) + (1 | g)", table, **options).fit("laplace").coefficients()
    assert found["sd"].to_numpy() == pytest.approx(errors, rel=0.06)
    assert (abs(found["mean"] - best[:2]) < 0.3 * errors).all()


def few_groups():
    rng, g = np.random.default_rng(0), np.arange(200) % 5
    x = rng.normal(size=200)
    f = 0.7 * x + 1.2 * rng.normal(size=5)[g]
    noisy = f + rng.normal(size=200)
    responses = {
        "k": rng.poisson(np.exp(f)),
        "two": noisy > 0,
        "three": np.digitize(noisy, [0, 1]),
    }
    return pd.DataFrame({"g": g, "x": x, **responses})


@pytest.mark.parametrize("response", ["k", "two", "three"])
def test_an_intercepts_error_allows_for_that_of_the_groups_sd(response):
    kind = partial(ip.GLM, family="poisson") if response == "k" else ip.Probit
    model = kind(f"{response} ~ x + (1 | g)", few_groups())
    found, right = (
        fit.summary()["sd"].filter(like="intercept").to_numpy()
        for fit in (model.fit("fast"), model.fit(seed=0))
    )
    assert found == pytest.approx(right, rel=0.11)


def test_a_refit_that_fails_takes_nothing_from_the_coefficients_errors(monkeypatch):
    model, runs = ip.GLM("k ~ flat(x) + (1 | g)", few_groups(), "poisson"), Uncertainty.runs
    fit = model.fit("laplace")
    uncertainty = Uncertainty(model.problem.for_estimate, fit._values[0], fit._sites)
    right = uncertainty.flat_moves()

    def only_smaller(self, positions):
        pairs = zip(runs(self, positions), positions, strict=True)
        return (run if free < self.mode.free else None for run, free in pairs)

    monkeypatch.setattr(Uncertainty, "runs", only_smaller)
    assert uncertainty.flat_moves() == pytest.approx(-right, abs=0.3 * abs(right).max())
