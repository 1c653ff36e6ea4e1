"""The PyMC model and its step method, against enumeration."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import iprior_pymc as ip
from iprior_pymc.graphs.selection import pseudo_prior

QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1, "cores": 1}


def assert_agree(idata, model, tolerance):
    exact, means = model.fit("exact", seed=1), idata.posterior.mean(("chain", "draw"))
    assert_allclose(means["gamma"], exact.inclusion, atol=tolerance)
    assert (
        abs(means["beta"].values - exact.coef["mean"]) <= 3 * tolerance * exact.coef["sd"]
    ).all()
    for name in ("intercept", "sigma"):
        row = exact.summary().loc[name]
        assert_allclose(means[name], row["mean"], atol=3 * tolerance * row["sd"])


def test_the_density_is_the_joint_of_the_definitions(plain):
    model = ip.Selection("y ~ .", plain)
    logp = model.to_pymc().compile_logp(jacobian=False)
    while_out = stats.norm(*pseudo_prior(model.problem()))
    X, y, rng = (
        stats.zscore(plain.to_numpy()[:, :5]),
        stats.zscore(plain.y),
        np.random.default_rng(0),
    )
    differences = []
    for _ in range(4):
        gamma, beta, (pi, kappa, sigma, level) = (
            rng.integers(2, size=5),
            rng.normal(size=5),
            rng.random(4),
        )
        gamma[rng.integers(5)] = 1
        point = {"switch": gamma, "slab": beta, "level": level, "log_sigma": np.log(sigma)}
        point |= {"pi_logodds__": np.log(pi / (1 - pi)), "kappa_log__": np.log(kappa)}
        inside = gamma == 1
        covariance = kappa * sigma**2 * X[:, inside].T @ X[:, inside]
        expected = (
            stats.bernoulli.logpmf(gamma, pi).sum()
            + stats.invgamma.logpdf(kappa, 0.5, scale=1 / 60)
            + stats.multivariate_normal.logpdf(beta[inside], cov=covariance)
            + while_out.logpdf(beta)[~inside].sum()
            + stats.norm.logpdf(y, level + X @ (gamma * beta), sigma).sum()
        )
        differences.append(logp(point) - expected)
    assert np.ptp(differences) < 1e-6


def test_the_step_method(labelled):
    model = ip.Selection("y ~ x0 * g + x1 + x2", labelled, hierarchy=True, always="x2")
    with model.to_pymc():
        idata = pm.sample(3000, tune=100, chains=2, step=model.step_method(), **QUIET)
    assert_agree(idata, model, 0.03)


def test_the_step_method_refuses_another_model(plain):
    model = ip.Selection("y ~ .", plain)
    with model.to_pymc(), pytest.raises(ValueError, match="unchanged"):
        pm.Normal("extra")
        model.step_method()


CASES = [
    ("plain", "y ~ .", {}),
    ("plain", "y ~ . + I(2 * x0)", {"always": "x3"}),
    ("plain", "y ~ . + I(2 * x2)", {"prior": "g", "inclusion": 0.4}),
    ("labelled", "y ~ x0 * x1 + g", {"prior": "independent", "hierarchy": True, "max_size": 3}),
    ("wide", "y ~ .", {}),
]


@pytest.mark.validation
@pytest.mark.parametrize(("table", "formula", "options"), CASES)
def test_plain_sampling_and_the_step_method_share_one_joint_posterior(
    request, table, formula, options
):
    model = ip.Selection(formula, request.getfixturevalue(table), **options)
    with model.to_pymc():
        plain = pm.sample(5000, tune=500, chains=2, **QUIET)
        stepped = pm.sample(
            4000, tune=100, chains=2, step=model.step_method(), **QUIET | {"cores": 2}
        )
        predictive = pm.sample_posterior_predictive(
            stepped.isel(draw=slice(500)), progressbar=False
        )
        prior = pm.sample_prior_predictive(10)
    assert_agree(plain, model, 0.05)
    assert_agree(stepped, model, 0.03)
    spreads = [stats.iqr(each.posterior["slab"], axis=(0, 1)) for each in (plain, stepped)]
    assert_allclose(*spreads, rtol=0.25)
    for group in (predictive.posterior_predictive, prior.prior_predictive):
        assert group["y"].sizes["row"] == len(request.getfixturevalue(table))
