"""What Selection and Ridge share, against refits and dense formulas."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from engines.ridge.cases import log_evidence, simulate, textbook
from numpy.testing import assert_allclose
from scipy import linalg, stats
from scipy.special import betaln, gammaln, logsumexp
from textbook import table

import iprior_pymc as ip
from iprior_pymc.common import rows
from iprior_pymc.inference import loo

DATA = table(0)


def refitted(model):
    """Score each row by a fit to all the others."""
    everything, found = np.arange(len(model.y)), []
    for row in everything:
        new, options = model._as_new(everything[[row]])
        fit = model._on_rows(np.delete(everything, row)).fit("exact")
        found.append(fit.log_predictive(new, **options).item())
    return found


@pytest.mark.parametrize(
    ("shape", "sigma_b", "sigma"),
    [((12, 3), 0.5, None), ((12, 11), 0.5, 3), ((10, 25), 2, None), ((10, 25), 1e7, 3)],
)
def test_ridge_loo_is_that_of_refits(shape, sigma_b, sigma):
    X, y = simulate("correlated", *shape)
    model = ip.Ridge.from_arrays(X, y, sigma_b=sigma_b, sigma=sigma, standardize=False)
    expected = refitted(model)
    for method in ("cavi", "exact", "advi"):
        assert_allclose(model.fit(method, seed=1).loo().elpd_i, expected, rtol=1e-6)


def test_ridge_scores_after_nuts_are_ratios_of_evidences():
    X, y = simulate(n=11, p=8)
    fit = ip.Ridge.from_arrays(X[1:], y[1:], sigma=3, standardize=False).fit("nuts", seed=1)
    shares = (np.arange(60) + 0.5) / 60
    grid = np.sqrt(shares / (1 - shares) / X[1:].var(0, ddof=1).sum())

    def evidence(*without):
        return logsumexp(
            [log_evidence(np.delete(X, without, 0), np.delete(y, without), each) for each in grid]
        )

    whole = evidence(0)
    assert_allclose(fit.loo().elpd_i, [whole - evidence(0, i) for i in range(1, 11)], atol=0.06)
    assert_allclose(fit.log_predictive(X[:1], y[:1]), evidence() - whole, atol=0.06)


def selection_evidence(Z, y, training, kept, prior):
    """Sum the density of the `kept` responses over all models, with the prior of `training`."""
    n, size, contrasts = len(training), len(kept) - 1, linalg.helmert(len(kept))
    kappas, masses = np.array([n]), np.zeros(1)
    if prior != "g":
        kappas = np.exp(np.arange(-10, 10, 0.4))
        masses = stats.invgamma.logpdf(kappas, 0.5, scale=0.5 / n ** (prior == "iprior"))
        masses += np.log(kappas)
    terms = []
    for gamma in map(np.array, product([False, True], repeat=Z.shape[1])):
        power = {"iprior": 1, "g": -1, "independent": 0}[prior]
        shape = np.linalg.matrix_power(Z[training][:, gamma].T @ Z[training][:, gamma], power)
        W, r = contrasts @ Z[kept][:, gamma], contrasts @ y[kept]
        cov = np.eye(size) + kappas[:, None, None] * (W @ shape @ W.T)
        fit = np.linalg.slogdet(cov)[1] + size * np.log(np.pi * np.linalg.solve(cov, r) @ r)
        terms.append(masses - fit / 2 + betaln(1 + gamma.sum(), 1 + (~gamma).sum()))
    return logsumexp(terms) + gammaln(size / 2) - np.log(len(kept)) / 2


@pytest.mark.parametrize("method", ["gibbs", "exact"])
@pytest.mark.parametrize("prior", ["iprior", "g", "independent"])
def test_selection_scores_are_ratios_of_evidences(prior, method):
    X, y = simulate(n=13, p=3, seed=3)
    X[4, 0] = 6  # a row of high leverage
    fit = ip.Selection.from_arrays(X[1:], y[1:], prior=prior).fit(method, seed=1)
    Z, training = (X - X[1:].mean(0)) / X[1:].std(0), np.arange(1, 13)

    def evidence(kept):
        return selection_evidence(Z, y, training, kept, prior)

    whole = evidence(training)
    expected = [whole - evidence(np.delete(training, i)) for i in range(12)]
    assert_allclose(fit.loo().elpd_i, expected, atol=0.1)
    assert_allclose(fit.log_predictive(X[:1], y[:1]), evidence(np.arange(13)) - whole, atol=0.05)


@pytest.mark.parametrize("prior", ["iprior", "g"])
def test_a_few_likely_models_raise_no_false_alarm_in_loo(prior):
    model = ip.Selection("oxygen ~ .", ip.datasets.load("aerobic"), prior=prior)
    assert not model.fit(seed=1).loo().warning


@pytest.mark.parametrize("method", ["cavi", "nuts"])
def test_loo_needs_no_warning_at_high_leverage_and_counts_the_coefficients(method):
    scored = ip.Ridge.from_arrays(*simulate()).fit(method, seed=1).loo()
    assert not scored.warning and 100 < scored.p < 250


@pytest.mark.parametrize("kind", [ip.Selection, ip.Ridge])
def test_loo_is_the_same_in_pieces(kind, monkeypatch):
    fit = kind.from_arrays(*simulate(n=2500, p=3)).fit("exact", seed=1)
    monkeypatch.setattr(loo, "_ENOUGH_VALUES", 1)
    whole = fit.loo()
    monkeypatch.setattr(rows, "CHUNK_VALUES", 1)
    monkeypatch.setattr(loo, "MAX_VALUES", 1200 * whole.n_samples)
    pieces = fit.loo()
    assert_allclose(pieces.elpd_i, whole.elpd_i, atol=1e-3)  # pieces smooth different rows
    assert_allclose(pieces.p, whole.p, atol=1e-2)


@pytest.mark.parametrize("method", ["cavi", "exact"])
@pytest.mark.parametrize("shape", [(40, 6), (8, 12)])
def test_approximate_draws_have_the_exact_covariance(shape, method):
    X, y = simulate("correlated", *shape)
    fit = ip.Ridge.from_arrays(X, y, sigma_b=0.5, sigma=3, standardize=False).fit(method)
    exact, posterior = textbook(X, y), fit.idata["posterior"]
    draws = posterior["coef"].to_numpy().reshape(1000, -1)
    whitened = np.linalg.solve(np.linalg.cholesky(exact.cov), (draws - exact.mean).T)
    assert_allclose(whitened @ whitened.T / 1000, np.eye(shape[1]), atol=0.15)
    assert set(posterior) == {"intercept", "centred_intercept", "coef"}


@pytest.mark.parametrize("kind", [ip.Selection, ip.Ridge])
def test_effects_are_coefficients_times_centred_columns(kind):
    fit = kind("y ~ x * g + linear(a, w)", DATA).fit("exact", seed=1)
    step = pd.DataFrame({"x": [DATA["x"].mean() + 1]})
    assert_allclose(fit.effect("x", step), fit.summary().iloc[[1], :4], atol=1e-4)
    total = sum(fit.effect(term, DATA)["mean"] for term in fit.model.terms)
    assert_allclose(total + DATA["y"].mean(), fit.predict()["mean"])
    assert_allclose(fit.residuals(), DATA["y"] - fit.predict()["mean"])
    assert fit.effect("g").index.tolist() == sorted(set(DATA["g"]))


@pytest.mark.parametrize("kind", [ip.Selection, ip.Ridge])
def test_an_unseen_level_is_the_average_level_with_their_spread(kind):
    fit, shares = kind("y ~ x + g", DATA).fit("exact", seed=1), DATA["g"].value_counts(True)
    each = fit.predict(pd.DataFrame({"x": 1.0, "g": shares.index}))
    new = pd.DataFrame({"x": 1.0, "g": ["new", shares.index[0]]})
    with pytest.raises(ip.InputError, match="'new'"):
        fit.predict(new)
    found = fit.predict(new, new_groups="average")
    assert_allclose(found.iloc[1], each.iloc[0])
    mean = shares.to_numpy() @ each["mean"]
    assert_allclose(found["mean"][0], mean)
    between = shares.to_numpy() @ (each["mean"] - mean) ** 2
    assert between < found["sd"][0] ** 2 < 2 * (between + each["sd"].max() ** 2)


@pytest.mark.parametrize("kind", [ip.Selection, ip.Ridge])
def test_three_rows_give_an_interval_but_no_sd(kind):
    found = kind("y ~ x", DATA[:3]).fit("exact", seed=1).predict(kind="response")
    assert np.isinf(found.pop("sd")).all() and np.isfinite(found).all(axis=None)


@pytest.mark.parametrize("kind", [ip.Selection, ip.Ridge])
def test_the_response_comes_from_the_table_or_from_y(kind):
    data = DATA.assign(cost=np.exp(DATA["y"]))
    X = data[["x", "a"]].to_numpy(copy=True)
    by_formula = kind("log(cost) ~ x + a", data).fit("exact", seed=1)
    by_arrays = kind.from_arrays(X, data["y"]).fit("exact", seed=1)
    expected = by_formula.log_predictive(data)
    assert_allclose(by_arrays.log_predictive(X, data["y"]), expected)
    assert_allclose(by_arrays.log_predictive(by_arrays.model._as_new(np.arange(60))[0]), expected)
    with pytest.raises(ip.InputError, match="y="):
        by_arrays.log_predictive(X)
    X[2, 0], data.loc[3, "cost"] = np.nan, np.nan
    assert by_formula.log_predictive(data).isna().to_numpy().nonzero()[0].tolist() == [3]
    for result in (
        by_arrays.predict(X),
        by_arrays.sample_f(X),
        by_arrays.log_predictive(X, DATA.y),
    ):
        assert set(result.isna().to_numpy().nonzero()[0]) == {2}


@pytest.mark.parametrize(
    "options",
    [
        {"max_size": 2},
        {"hierarchy": True, "always": "w"},
        {"hierarchy": True, "inclusion": 0.8, "max_size": 3},
        {"prior": "g", "inclusion": 0.6},
    ],
    ids=str,
)
def test_prior_models_are_those_that_enumeration_weighs(options):
    formula, data = "y ~ x * a + x * g + w + twin", DATA.assign(twin=DATA["a"])
    drawn = ip.Selection(formula, data, **options).sample_prior_predictive(1, draws=3000)
    flat = ip.Selection(formula, data, kappa=1e-20, **options).fit("exact", draws=1)
    assert_allclose(drawn["prior"]["gamma"].mean(["chain", "draw"]), flat.inclusion, atol=0.03)
    responses = drawn["prior_predictive"]["y"]
    assert_allclose(responses.mean("row"), data["y"].mean())
    assert_allclose(responses.std("row"), data["y"].std(ddof=0))


@pytest.mark.parametrize(("prior", "power"), [("iprior", 1), ("g", -1), ("independent", 0)])
def test_prior_coefficients_have_the_slabs_covariance(prior, power):
    X, y = simulate("correlated", 20, 3)
    model = ip.Selection.from_arrays(X, y, prior=prior, inclusion=1)
    drawn = model.sample_prior_predictive(1, draws=3000)
    draws, Z = drawn["prior"].dataset.isel(chain=0), stats.zscore(X)
    unit = (draws["beta"] / draws["sigma"] / np.sqrt(draws["kappa"])).to_numpy() * X.std(0)
    whitened = np.linalg.solve(np.linalg.cholesky(np.linalg.matrix_power(Z.T @ Z, power)), unit.T)
    assert_allclose(np.cov(whitened), np.eye(3), atol=0.1)
    means = draws["intercept"].to_numpy() + X @ draws["beta"].to_numpy().T
    errors = (drawn["prior_predictive"]["y"].to_numpy()[0].T - means) / draws["sigma"].to_numpy()
    assert stats.kstest(errors.ravel(), "norm").pvalue > 0.01
    if prior != "g":
        law = stats.invgamma(0.5, scale=0.5 / 20**power)
        assert stats.kstest(draws["kappa"], law.cdf).pvalue > 0.01


def test_ridges_prior_draws_follow_its_stated_priors():
    X, y = simulate(n=30, p=4)
    drawn = ip.Ridge.from_arrays(X * [1, 10, 100, 1], y).sample_prior_predictive(1, draws=2000)
    draws = drawn["prior"].dataset.isel(chain=0)
    unit = (draws["coef"] / draws["sigma"] / draws["sigma_b"]) * X.std(0) * [1, 10, 100, 1]
    laws = [
        (draws["signal_share"], stats.uniform()),
        (draws["sigma"], stats.halfnorm(scale=y.std())),
        (unit.to_numpy().ravel(), stats.norm()),
    ]
    assert all(stats.kstest(values, law.cdf).pvalue > 0.01 for values, law in laws)
