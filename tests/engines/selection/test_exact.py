"""Enumeration against the dense Gaussian density of y, written out from the definitions."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special, stats

import iprior_pymc as ip

PRIORS = ["iprior", "g", "independent"]


def standard_columns(column):
    if column.dtype.kind == "f":
        return stats.zscore(column.to_numpy())[:, None]
    indicators = pd.get_dummies(column).to_numpy(float)
    return (indicators - indicators.mean(0)) / np.sqrt(indicators.mean(0))


def dense(frame, names, prior, kappa):
    """Give the log marginal likelihood, the fitted mean and E[sigma^2] of one model."""
    n, y = len(frame), frame.y.to_numpy()
    X = np.hstack([np.zeros((n, 0)), *(standard_columns(frame[name]) for name in names)])
    inner = {
        "iprior": X.T @ X,
        "g": np.linalg.pinv(X.T @ X, 1e-10),
        "independent": np.eye(len(X.T)),
    }
    signal = kappa * X @ inner[prior] @ X.T
    contrasts = linalg.helmert(n)  # a flat intercept leaves the contrasts of y
    V, z = contrasts @ (np.eye(n) + signal) @ contrasts.T, contrasts @ y
    squares = z @ np.linalg.solve(V, z)
    log_marginal = -np.linalg.slogdet(V)[1] / 2 - (n - 1) / 2 * np.log(squares)
    fitted = y.mean() + signal @ np.linalg.solve(np.eye(n) + signal, y - y.mean())
    return log_marginal, fitted, squares / (n - 3)


def brute_force(frame, prior, kappas, log_masses, log_prior, forced=()):
    free = [name for name in frame.columns if name not in ("y", *forced)]
    gammas = np.array(list(product([False, True], repeat=len(free))))
    results = [
        [dense(frame, [*np.array(free)[gamma], *forced], prior, kappa) for kappa in kappas]
        for gamma in gammas
    ]
    log_marginal, fitted, variance = (
        np.array([[r[i] for r in m] for m in results]) for i in range(3)
    )
    weights = special.softmax(log_marginal + log_masses + [[log_prior(each)] for each in gammas])
    inclusion = pd.Series(weights.sum(1) @ gammas, free)
    return inclusion, np.einsum("mk,mki->i", weights, fitted), (weights * variance).sum()


def beta_binomial(gamma):
    return special.betaln(1 + gamma.sum(), 1 + (~gamma).sum())


def default_grid(prior, n):
    if prior == "g":
        return [n], 0
    u = np.arange(-12, 16, 0.4)
    return np.exp(u), stats.invgamma(0.5, scale=0.5 / n if prior == "iprior" else 0.5).logpdf(
        np.exp(u)
    ) + u


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(("case", "always"), [("plain", ["x3"]), ("labelled", [])])
def test_default_priors(request, case, always, prior):
    frame = request.getfixturevalue(case)
    fit = ip.Selection("y ~ .", frame, prior=prior, always=always).fit("exact", seed=0)
    grid = default_grid(prior, len(frame))
    inclusion, fitted, variance = brute_force(frame, prior, *grid, beta_binomial, always)
    assert_allclose(fit.inclusion[inclusion.index], inclusion, atol=2e-4)
    assert_allclose(fit.predict()["mean"], fitted, atol=2e-4)
    assert_allclose((fit.idata.posterior["sigma"] ** 2).mean(), variance, rtol=0.02)
    assert (fit.inclusion[always] == 1).all()


@pytest.mark.parametrize("prior", ["iprior", "independent"])
def test_more_columns_than_rows_and_a_duplicate(wide, prior):
    frame = wide.iloc[:6].drop(columns=["x7", "x8", "x9", "x10", "x11"]).assign(twin=wide.x0)
    chances = np.linspace(0.2, 0.7, 8)
    fit = ip.Selection("y ~ .", frame, prior=prior, kappa=0.3, inclusion=chances).fit("exact")
    inclusion, fitted, _ = brute_force(
        frame, prior, [0.3], 0, lambda gamma: stats.bernoulli.logpmf(gamma, chances).sum()
    )
    assert_allclose(fit.inclusion, inclusion, atol=1e-10)
    assert_allclose(fit.predict()["mean"], fitted, atol=1e-10)


def test_the_g_prior_never_holds_collinear_terms(plain):
    frame = plain[["y", "x0", "x1"]].assign(twin=3 - 2 * plain.x0)
    fit = ip.Selection("y ~ .", frame, prior="g", inclusion=0.5).fit("exact")
    inclusion, fitted, _ = brute_force(frame, "g", [30], 0, lambda g: -np.inf if g[0] & g[2] else 0)
    assert_allclose(fit.inclusion, inclusion, atol=1e-10)
    assert_allclose(fit.predict()["mean"], fitted, atol=1e-10)
    assert len(fit.top_models(8)) == 6


def test_bayes_factors_under_the_vague_prior(plain):
    top = ip.Selection("y ~ .", plain, inclusion=0.5, kappa="vague").fit("exact").top_models(32)
    null, vague = dense(plain, [], "iprior", 1)[0], stats.gamma(0.001, scale=1000)
    for _, model in top.iloc[[0, 5, 29]].iterrows():

        def density(u, terms=model["terms"]):
            log_factor = dense(plain, terms, "iprior", np.exp(u))[0] - null
            return np.exp(log_factor + vague.logpdf(np.exp(u)) + u)

        factor = vague.cdf(np.exp(-40)) + integrate.quad(density, -40, 11, points=[-8, -4, 0])[0]
        assert_allclose(model["log_bayes_factor_null"], np.log(factor), atol=1e-5)
    assert_allclose(top["bayes_factor"], top["probability"] / top["probability"].iloc[0])


def test_hierarchy_and_size_limit(plain):
    a, b = (plain[name] - plain[name].mean() for name in ("x0", "x1"))
    frame = pd.DataFrame({"y": plain.y + 0.05 * a * b, "a": a, "b": b, "c": plain.x2, "a:b": a * b})

    def log_prior(gamma):
        eligible = gamma[0] and gamma[1]
        if gamma.sum() > 3 or (gamma[3] and not eligible):
            return -np.inf
        return beta_binomial(gamma if eligible else gamma[:3])

    fit = ip.Selection("y ~ a * b + c", frame, hierarchy=True, max_size=3, kappa=0.02).fit("exact")
    assert_allclose(fit.inclusion, brute_force(frame, "iprior", [0.02], 0, log_prior)[0])


def test_the_spread_of_one_model_is_student_t(plain):
    fit = ip.Selection("y ~ x0 + x1", plain, always=["x0", "x1"], kappa=0.01).fit(
        "exact", draws=20_000, seed=1
    )
    X, n = stats.zscore(plain[["x0", "x1"]].to_numpy()), len(plain)
    _, fitted, variance = dense(plain, ["x0", "x1"], "iprior", 0.01)
    inverse = np.linalg.inv(X.T @ X + np.linalg.inv(0.01 * X.T @ X))
    assert_allclose(
        fit.coef["sd"] * plain[["x0", "x1"]].std(ddof=0), np.sqrt(variance * np.diag(inverse)), 0.01
    )
    for kind, extra in (("mean", 0), ("response", 1)):
        sd = np.sqrt(variance * (np.diag(X @ inverse @ X.T) + 1 / n + extra))
        reach = stats.t.ppf(0.9, n - 1) * sd * np.sqrt((n - 3) / (n - 1))
        predicted = fit.predict(kind=kind, prob=0.8)
        assert_allclose(predicted["sd"], sd, rtol=0.01)
        assert_allclose(predicted["upper"] - fitted, reach, rtol=0.02)
        assert_allclose(fitted - predicted["lower"], reach, rtol=0.02)


def test_the_thesis_figures():
    model = ip.Selection("oxygen ~ .", ip.datasets.load("aerobic"), inclusion=0.5, kappa="vague")
    fit = model.fit("exact", two_stage=True)
    assert_allclose(fit.first_stage_inclusion, [0.69, 0.21, 1.00, 0.17, 0.66, 0.28], atol=0.012)
    assert fit.best_model == ["age", "run_time", "run_pulse"]


def test_too_many_models_are_refused():
    rng = np.random.default_rng(0)
    model = ip.Selection.from_arrays(rng.normal(size=(50, 21)), rng.normal(size=50))
    with pytest.raises(ValueError, match="at most 20 free terms"):
        model.fit("exact")
