"""Bayes factors against quadrature, and how often they find a term."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import special, stats
from textbook import kernel_matrix, table
from validation.calibration import report

import iprior_pymc as ip
from iprior_pymc.specs.submodels import with_terms

DATA = table(1, 40)


def evidence(y, covariance, median, sd):
    """Integrate the intercept, log sigma and one log amplitude out of a normal likelihood."""
    rest = np.linalg.qr(np.ones((len(y), 1)), mode="complete")[0][:, 1:]
    values, axes = np.linalg.eigh(rest.T @ covariance @ rest / covariance.diagonal().mean())
    logs, sigmas = np.linspace(-10, 8, 300), y.std(ddof=1) * np.exp(np.linspace(-2, 1, 100))
    variances = sigmas[:, None, None] ** 2 + y.var(ddof=1) * np.exp(2 * logs)[
        :, None
    ] * values.clip(0)
    density = stats.norm.logpdf(axes.T @ rest.T @ y, 0, np.sqrt(variances)).sum(axis=2)
    return special.logsumexp(
        density + special.log_softmax(stats.norm.logpdf(logs, np.log(median), sd))
    )


@pytest.mark.parametrize("signal", [0.0, 0.4, 1.0])
@pytest.mark.parametrize("term", ["x", "flat(x)", "fbm(x)", "(1 | g)"])
def test_a_bayes_factor_is_that_of_quadrature(term, signal):
    data = DATA.assign(y=signal * DATA["y"] + np.random.default_rng(0).normal(size=40))
    h = kernel_matrix("fbm x" if "fbm" in term else "linear x", {}, data, data)
    covariance = 1.0 * np.equal.outer(*2 * [data["g"].to_numpy()]) if "g" in term else h @ h
    prior, y = (1.25, 0.5) if term in ("x", "flat(x)") else (1, 2), data["y"].to_numpy()
    expected = evidence(y, covariance, *prior) - evidence(y, covariance, 1e-4, 0.05)
    found = ip.Regression(f"y ~ {term}", data).fit("fast").anova()
    assert found["log_bayes_factor"].item() == approx(expected, abs=0.1)
    assert found["probability"].item() == approx(special.expit(expected), abs=0.03)


def test_a_probit_bayes_factor_is_that_of_quadrature():
    data, grid = DATA.assign(y=DATA["y"] > 3.5), np.linspace(-5, 5, 201)
    signs, x = 2 * data["y"].to_numpy() - 1, stats.zscore(data["x"].to_numpy())
    density = special.log_ndtr(signs * (grid[:, None, None] + grid[:, None] * x)).sum(axis=2)
    density += stats.norm.logpdf(grid, 0, 2.5)[:, None]
    amplitudes = 1.25 * np.exp(0.5 * stats.norm.ppf(np.arange(0.005, 1, 0.01)))
    slopes = 0.05 * stats.norm.pdf(grid, 0, amplitudes[:, None]).mean(axis=0)
    expected = special.logsumexp(density, b=slopes) - special.logsumexp(density[:, 100])
    found = ip.Probit("y ~ x", data).fit("fast").anova()
    assert found["log_bayes_factor"].item() == approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("terms", "rows"),
    [
        ("x * arm", ["x", "arm", "x:arm"]),
        ("flat(x * arm) + (x | g)", ["x", "arm", "random(g)", "x:arm", "x:random(g)"]),
        ("(0 + x | g)", ["x:random(g)"]),
        ("(fbm(t) | g)", ["random(g)", "fbm(t)", "fbm(t):random(g)"]),
    ],
)
def test_each_term_that_can_be_dropped_has_a_row(terms, rows):
    found = ip.Regression(f"y ~ {terms}", table(0)).fit("fast").anova()
    assert sorted(found.index) == sorted(rows) and np.isfinite(found).all(axis=None)


@pytest.mark.parametrize("terms", ["flat(x * arm) + a + (x | g) + (1 | id)", "x + (arm || g/id)"])
def test_a_model_with_all_its_terms_is_the_same_model(terms):
    model = ip.Regression(f"y ~ {terms}", table(0))
    same = with_terms(model, model.design.terms)
    assert same.fit("ml").log_likelihood == approx(model.fit("ml").log_likelihood, abs=1e-3)


def test_likelihoods_of_different_flat_terms_are_not_compared():
    fits = [
        ip.Regression(f"y ~ {t}", DATA).fit("ml") for t in ("flat(x)", "flat(a)", "1", "(1 | id)")
    ]
    with pytest.raises(ip.InputError, match="different flat terms"):
        ip.compare(fits[:2], by="bic")
    found = ip.compare(fits[2:], by="likelihood")["log_likelihood"]
    assert found.min() == approx(smf.ols("y ~ 1", DATA).fit().llf, abs=3) and np.ptp(found) < 1


@pytest.mark.validation
def test_null_terms_seldom_pass_and_power_is_near_the_f_tests():
    rng, found = np.random.default_rng(0), []
    for effect in np.repeat([0, 0.5], 100):
        data = pd.DataFrame({"g": np.repeat([*"abc"], 20), "x": rng.normal(size=60)})
        data["y"] = rng.normal(effect * np.repeat([-1, 0, 1], 20))
        chances = ip.Regression("y ~ g + fbm(x)", data).fit("fast").anova()["probability"]
        found.append([*chances[["g", "fbm(x)"]], -smf.ols("y ~ g", data).fit().f_pvalue])
    null, real = np.split(np.array(found), 2)
    alarms, power = (
        (null[:, :2] > 0.9).mean(axis=0),
        (real > np.quantile(null, 0.95, axis=0)).mean(axis=0),
    )
    report("anova", f"null terms past 0.9: {alarms}; power {power[0]}, and the F test's {power[2]}")
    assert alarms.max() <= 0.03 and power[0] > power[2] - 0.07
