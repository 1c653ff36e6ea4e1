"""Models with an I-prior term sample cleanly under ``pm.sample``'s defaults, on any data."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import iprior_pymc as ip

pytestmark = pytest.mark.validation
ROWS = 120


def simulate(formula, rng):
    x, u = rng.uniform(size=(2, ROWS))
    g = rng.integers(0, 8, ROWS)
    levels, slopes = rng.normal(size=(2, 8))[:, g]
    f = {
        "fbm(x)": np.sin(6 * x),
        "se(x)": np.sin(6 * x),
        "x * g": levels / 2 + (x - 0.5) * (1 + slopes),
        "fbm(x) + fbm(u)": np.sin(6 * x) + np.cos(4 * u) / 2,
    }
    return pd.DataFrame({"x": x, "u": u, "g": pd.Categorical(g)}), f[formula]


def build(likelihood, strength, formula, **options):
    rng, strong = np.random.default_rng(1), strength == "strong"
    data, f = simulate(formula, rng)
    f = f * (strength != "no signal")
    with pm.Model() as model:
        if likelihood == "Student-t":
            y = 100 * (f + (0.02 if strong else 1.5) * rng.standard_t(4, ROWS))
            term = ip.IPrior("f", formula, data, scale=y.std(), **options)
            mean = pm.Normal("intercept", y.mean(), 2.5 * y.std()) + term.f
            pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("sigma", y.std()), observed=y)
            return model
        eta = pm.Normal("intercept", 0, 5) + ip.IPrior("f", formula, data, **options).f
        size = 1000 if strong else 1
        if likelihood == "Poisson":
            pm.Poisson("y", np.exp(eta), observed=rng.poisson(size * np.exp(f)))
        else:
            pm.Binomial("y", size, logit_p=eta, observed=rng.binomial(size, 1 / (1 + np.exp(-f))))
    return model


def sample(label, model):
    trace = pm.sample(model=model, random_seed=1, chains=2, progressbar=False)
    ess = az.ess(trace, var_names=["f", "f::lambda", "intercept"])
    least = min(float(each.min()) for each in ess.data_vars.values())
    divergences, steps = int(trace.sample_stats.diverging.sum()), trace.sample_stats.n_steps.mean()
    print(f"\n{label}: {divergences} divergences, {steps:.0f} steps a draw, least ESS {least:.0f}")
    return divergences, least / float(steps)


@pytest.mark.parametrize("strength", ["no signal", "weak", "strong"])
@pytest.mark.parametrize("likelihood", ["Poisson", "binomial", "Student-t"])
def test_a_smooth_term(likelihood, strength):
    divergences, efficiency = sample((likelihood, strength), build(likelihood, strength, "fbm(x)"))
    assert divergences == 0 and efficiency > 20


@pytest.mark.parametrize(
    "case",
    [
        ("Poisson", "weak", "x * g"),
        ("binomial", "strong", "x * g"),
        ("Student-t", "strong", "fbm(x) + fbm(u)"),
        ("Poisson", "strong", "se(x)"),
    ],
)
def test_terms_that_are_not_diagonal(case):
    divergences, efficiency = sample(case, build(*case))
    assert divergences == 0 and efficiency > 20


def test_plain_weights_are_far_slower_on_strong_data():
    model = build("Poisson", "strong", "fbm(x)", information=1e-12)
    assert sample("Poisson, strong, not centred", model)[1] < 5


def test_a_normal_likelihood_gives_regressions_posterior():
    rng = np.random.default_rng(2)
    data, f = simulate("x * g", rng)
    data["y"] = f + rng.normal(0, 0.5, ROWS)
    fixed = {"intercept": 0.0, "sigma": 0.5}
    expected = (
        ip.Regression("y ~ x * g", data, fixed=fixed).fit(seed=1, progressbar=False).predict()
    )
    with pm.Model():
        term = ip.IPrior("f", "x * g", data, scale=data.y.std())
        pm.Normal("y", term.f, 0.5, observed=data.y)
        found = term.predict(pm.sample(2000, chains=2, random_seed=1, progressbar=False))
    gap = ((found["mean"] - expected["mean"]) / expected["sd"]).abs().max()
    print(f"\nThe means differ from Regression's by at most {gap:.3f} sd")
    assert gap < 0.1
    assert_allclose(found["sd"], expected["sd"], rtol=0.08)
