"""Each family's formulas, against SciPy, finite differences and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from iprior_pymc.engines.latent import quadrature
from iprior_pymc.families.choice import FAMILIES

F = np.array([-6.0, -1.2, 0.0, 0.4, 2.5, 5.0])
ONE = np.ones(6)
CUTS = np.array([-np.inf, -1.1, -0.2, 1.3, np.inf])


def cumulative(law):
    def logpmf(y, f):
        y = y.astype(int)
        low, high = CUTS[y] - f, CUTS[y + 1] - f
        return np.log(np.where(low > 0, law.sf(low) - law.sf(high), law.cdf(high) - law.cdf(low)))

    return logpmf


# name, link, responses, trials, the family's parameters, and SciPy's log-density
CASES = [
    (
        "poisson",
        "log",
        [0, 3, 1, 0, 40, 120],
        ONE,
        [],
        lambda y, f: stats.poisson.logpmf(y, np.exp(f)),
    ),
    (
        "negative_binomial",
        "log",
        [0, 3, 1, 0, 40, 900],
        ONE,
        [1.7],
        lambda y, f: stats.nbinom.logpmf(y, 1.7, 1.7 / (1.7 + np.exp(f))),
    ),
    (
        "binomial",
        "logit",
        [0, 3, 9, 0, 8, 1],
        9 * ONE,
        [],
        lambda y, f: stats.binom.logpmf(y, 9, special.expit(f)),
    ),
    ("ordinal", "probit", [3, 0, 1, 2, 3, 1], ONE, [0.9, 1.5], cumulative(stats.norm)),
    ("ordinal", "logit", [3, 0, 1, 2, 3, 1], ONE, [0.9, 1.5], cumulative(stats.logistic)),
    (
        "student_t",
        "identity",
        [0.3, -1, 4, 0.5, -3, 5.1],
        ONE,
        [0.6, 3.0],
        lambda y, f: stats.t.logpdf(y, 3, f, 0.6),
    ),
]


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0]}-{case[1]}")
def case(request):
    name, link, y, trials, extra, reference = request.param
    y = np.array(y, dtype=float)
    return FAMILIES[name](pd.Series(y, name="y"), link), y, trials, np.array(extra), reference


def test_the_density_is_scipys(case):
    family, y, trials, extra, reference = case
    assert family.log_density(y, trials, F, extra) == pytest.approx(reference(y, F), rel=1e-9)
    law = family.law(trials, F, extra)
    density = law.pmf(y) if family.is_discrete else law.pdf(y)
    assert density == pytest.approx(np.exp(reference(y, F)), rel=1e-8)
    assert law.cdf(y) + law.sf(y) == pytest.approx(1)


def test_the_derivatives_are_the_densitys(case):
    (family, y, trials, extra, reference), h = case, 1e-4
    score = (reference(y, F + h) - reference(y, F - h)) / (2 * h)
    assert family.score(y, trials, F, extra) == pytest.approx(score, rel=1e-6, abs=1e-7)
    for at, nudge in enumerate(np.exp(h * np.eye(len(extra)))):
        up, down = (family.log_density(y, trials, F, extra * each) for each in (nudge, 1 / nudge))
        found = family.extra_scores(y, trials, F, extra)[at]
        assert found == pytest.approx((up - down) / (2 * h), rel=1e-6, abs=1e-7)

    information = family.information(y, trials, F, extra)
    if family.is_discrete:
        up, down = (family.score(y, trials, F + each, extra) for each in (h, -h))
        assert information == pytest.approx((down - up) / (2 * h), rel=1e-6, abs=1e-8)
    else:
        expected = stats.t(3, 0, 0.6).expect(lambda y: family.score(y, 1, 0.0, extra) ** 2)
        assert information == pytest.approx(expected)


@pytest.mark.parametrize("sd", [0.01, 0.5, 2.0])
def test_the_averaged_density_is_the_integral(case, sd):
    family, y, trials, extra, reference = case
    found = quadrature.log_average(family, np.column_stack([y, trials]), extra, F, sd**2 * ONE)
    z = np.linspace(-14, 14, 20_001)[:, None]
    with np.errstate(divide="ignore"):
        expected = integrate.trapezoid(
            np.exp(reference(y, F + sd * z)) * stats.norm.pdf(z), z, axis=0
        )
    assert found == pytest.approx(np.log(expected), abs=0.02 if family.link == "identity" else 1e-4)
