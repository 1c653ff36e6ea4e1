"""Each family's formulas, against SciPy, finite differences and quadrature."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import iprior_pymc as ip
from iprior_pymc.design.formulas.parsing import parse
from iprior_pymc.engines.latent import quadrature
from iprior_pymc.families.beta import trigamma
from iprior_pymc.families.choice import FAMILIES
from iprior_pymc.families.zeros import WithZeros, ZeroColumns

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
    (
        "beta_binomial",
        "logit",
        [0, 3, 9, 0, 8, 1],
        9 * ONE,
        [4.0],
        lambda y, f: stats.betabinom.logpmf(y, 9, 4 * special.expit(f), 4 * special.expit(-f)),
    ),
    (
        "gamma",
        "log",
        [0.01, 0.2, 1, 3, 9, 400],
        ONE,
        [1.7],
        lambda y, f: stats.gamma.logpdf(y, 1.7, scale=np.exp(f) / 1.7),
    ),
    (
        "beta",
        "logit",
        [0.01, 0.2, 0.5, 0.3, 0.99, 0.9],
        ONE,
        [6.0],
        lambda y, f: stats.beta.logpdf(y, 6 * special.expit(f), 6 * special.expit(-f)),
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
    return (
        FAMILIES[name](pd.Series(y, name="y"), link, ONE),
        y,
        trials[None],
        np.array(extra),
        reference,
    )


def test_the_density_is_scipys(case):
    family, y, trials, extra, reference = case
    assert family.log_density(y, trials, F, extra) == pytest.approx(reference(y, F), rel=1e-9)
    law = family.law(trials, F, extra)
    density = law.pmf(y) if family.is_discrete else law.pdf(y)
    assert density == pytest.approx(np.exp(reference(y, F)), rel=1e-8)
    assert law.cdf(y) + law.sf(y) == pytest.approx(1)
    if family.is_discrete:
        assert law.cdf(y) - law.cdf(y - 1) == pytest.approx(density, abs=1e-12)


def test_the_derivatives_are_the_densitys(case):
    (family, y, trials, extra, reference), h = case, 1e-4
    score = (reference(y, F + h) - reference(y, F - h)) / (2 * h)
    assert family.score(y, trials, F, extra) == pytest.approx(score, rel=1e-6, abs=1e-7)
    for at, nudge in enumerate(np.exp(h * np.eye(len(extra)))):
        up, down = (family.log_density(y, trials, F, extra * each) for each in (nudge, 1 / nudge))
        found = family.terms(y, trials, F, extra)[2][at]
        assert found == pytest.approx((up - down) / (2 * h), rel=1e-6, abs=1e-7)

    here, there = (F, extra), (F + 0.3, 1.2 * extra)
    change = family.terms(y, trials, *there)[0] - family.terms(y, trials, *here)[0]
    assert change == pytest.approx(family.log_density(y, trials, *there) - reference(y, F))

    information = family.information(y, trials, F, extra)
    up, down = (family.score(y, trials, F + each, extra) for each in (h, -h))
    if information != pytest.approx((down - up) / (2 * h), rel=1e-6, abs=1e-8):
        # Where minus the slope can be negative, it has the right mean instead.
        assert (information > 0).all()
        given = trials[:, 3], F[3], extra
        law = family.law(*given)
        expected = law.expect(
            lambda y: (
                family.score(
                    np.atleast_1d(y), given[0], F[3] + 0 * np.atleast_1d(y), extra
                ).reshape(np.shape(y))
                ** 2
            )
        )
        found = law.expect(lambda y: family.information(y, *given) + 0 * y)
        is_softened = "phi" in family.keys  # which follows the slope, short of 0
        assert found == pytest.approx(expected, rel=1e-3 if is_softened else 1e-6)
        if is_softened:
            assert information == pytest.approx(np.maximum((down - up) / (2 * h), 0), abs=0.1)


@pytest.mark.parametrize("sd", [0.01, 0.5, 2.0])
def test_the_averaged_density_is_the_integral(case, sd):
    family, y, trials, extra, reference = case
    found = quadrature.log_average(
        family, np.column_stack([y, *trials]), extra, F[:, None], sd**2 * ONE[:, None, None]
    )
    z = np.linspace(-14, 14, 20_001)[:, None]
    with np.errstate(divide="ignore"):
        expected = integrate.trapezoid(
            np.exp(reference(y, F + sd * z)) * stats.norm.pdf(z), z, axis=0
        )
    assert found == pytest.approx(np.log(expected), abs=0.02 if family.link == "identity" else 1e-4)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "beta_binomial", "gamma", "beta"])
def test_extra_zeros_mix_with_the_familys_own_density(name):
    _, link, y, trials, own, reference = next(each for each in CASES if each[0] == name)
    data = pd.DataFrame({"y": np.multiply(y, [0, 1, 1, 0, 1, 1.0]), "x": F, "g": list("aabbab")})
    columns = ZeroColumns(parse("y ~ x + g", data), data, ONE)
    family, y = WithZeros(FAMILIES[name](data.y, link, ONE), columns), data.y.to_numpy()
    known, extra = np.vstack([trials, columns.at(data).T]), np.array([*own, 0.7, 1.5, 0.8, 2.0])
    found = family.derived(extra)["zeros"]
    assert found[1] == ["intercept", "x", "g[b]"]
    chance = special.expit(found[2] @ [ONE, F, data.g == "b"])
    inner = np.exp(reference(y if family.is_discrete else np.where(y, y, 0.5), F))
    expected = np.where(
        y == 0, chance + family.is_discrete * (1 - chance) * inner, (1 - chance) * inner
    )
    logs, score, in_extra = family.terms(y, known, F, extra)
    assert family.log_density(y, known, F, extra) == pytest.approx(np.log(expected))
    assert logs[y == 0] == pytest.approx(np.log(expected[y == 0]))
    h, density = 1e-5, partial(family.log_density, y, known)
    assert score == pytest.approx(
        (density(F + h, extra) - density(F - h, extra)) / (2 * h), abs=1e-6
    )
    for each, nudge in zip(in_extra, np.exp(h * np.eye(len(extra))), strict=True):
        slope = (density(F, extra * nudge) - density(F, extra / nudge)) / (2 * h)
        assert each == pytest.approx(slope, abs=1e-6)
    law = family.law(known, F, extra)
    drawn = law.rvs((40_000, 6), np.random.default_rng(0))
    assert (drawn <= y).mean(axis=0) == pytest.approx(law.cdf(y), abs=0.01)
    assert drawn.mean(axis=0)[1:] == pytest.approx(
        family.response_mean(known, F, extra)[1:], rel=0.1
    )
    assert drawn.var(axis=0)[1:] == pytest.approx(law.var()[1:], rel=0.15)


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_an_ordinal_class_keeps_its_digits_in_both_tails(link):
    data = pd.DataFrame({"y": [0, 1, 2, 3] * 3, "x": np.arange(12)})
    family, gaps = ip.GLM("y ~ x", data, "ordinal", link=link).family, np.array([0.7, 1.3])
    f = np.linspace(-25, 25, 41)
    expected = np.exp([family.log_density(y, 1, f, gaps) for y in range(4)]).T
    np.testing.assert_allclose(family.mean(1, f, gaps), expected, rtol=1e-9)


def test_trigamma_is_scipys():
    x = np.logspace(-40, 12, 500)
    assert trigamma(x) == pytest.approx(special.polygamma(1, x), rel=1e-10, abs=0)
