import numpy as np
import pytest
from engines.ridge.cases import DESIGNS, GIVEN, log_evidence, simulate, textbook
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.linear_model import Ridge as PeerRidge

import iprior_pymc as ip

SHAPES = [(60, 20), (30, 30), (20, 60)]


@pytest.mark.parametrize("shape", [*SHAPES, (300, 200)])
@pytest.mark.parametrize("design", ["independent", "correlated"])
def test_exact_is_the_textbook_posterior_and_scikit_learns_ridge(design, shape):
    X, y = simulate(design, *shape)
    fit, peer = ip.Ridge.from_arrays(X, y, **GIVEN).fit("exact"), PeerRidge(alpha=4).fit(X, y)
    assert list(fit.coef) == ["mean", "sd"]
    assert_allclose(fit.coef["mean"], peer.coef_, atol=1e-9)
    assert_allclose(fit.estimates["intercept"], peer.intercept_, atol=1e-9)
    assert_allclose(fit.coef["sd"], textbook(X, y).sd, rtol=1e-9)
    assert_allclose(fit.log_evidence, log_evidence(X, y), rtol=1e-10)


@pytest.mark.parametrize("method", ["cavi", "exact"])
@pytest.mark.parametrize("shape", SHAPES)
def test_intervals_are_those_of_the_joint_posterior_with_the_intercept(shape, method):
    X, y = simulate("correlated", *shape)
    X += 3
    fit = ip.Ridge.from_arrays(X, y, sigma_b=0.5, sigma=3).fit(method)
    ones = np.column_stack([np.ones(len(X)), X])
    precision = ones.T @ ones + np.diag([0, *X.var(0) / fit.estimates["sigma_b"] ** 2])
    mean, cov = np.linalg.solve(precision, ones.T @ y), 9 * np.linalg.inv(precision)
    assert_allclose(fit.summary()["sd"][:-2], np.sqrt(np.diag(cov)), rtol=1e-7)
    new = np.column_stack([np.ones(5), np.random.default_rng(0).normal(3, 1, (5, shape[1]))])
    for kind, noise in [("mean", 0), ("response", 9)]:
        law = stats.norm(new @ mean, np.sqrt(np.diag(new @ cov @ new.T) + noise))
        expected = np.column_stack([law.mean(), law.std(), *law.interval(0.8)])
        assert_allclose(fit.predict(new[:, 1:], kind, prob=0.8), expected, atol=1e-5)


def test_a_new_response_has_students_law_when_sigma_is_estimated():
    X, y = simulate(n=10, p=3)
    fit = ip.Ridge.from_arrays(X, y, sigma_b=0.5, standardize=False).fit()
    cov = np.eye(10) + (X - X.mean(0)) @ (X - X.mean(0)).T / 4
    scale = np.sqrt((y - y.mean()) @ np.linalg.solve(cov, y - y.mean()) / 9)
    exact, new = textbook(X, y, sigma=scale), X[0] + 1 - X.mean(0)
    spread = np.sqrt(1.1 * scale**2 + new @ exact.cov @ new)
    law = stats.t(9, y.mean() + new @ exact.mean, spread)
    assert_allclose(
        fit.predict(X[0] + 1, "response"), [[law.mean(), law.std(), *law.interval(0.9)]]
    )
    assert_allclose(fit.log_predictive(X[0] + 1, [2.0]), law.logpdf(2))


@pytest.mark.parametrize("method", ["cavi", "advi"])
@pytest.mark.parametrize("sigma", [None, 3])
def test_a_new_responses_scale_is_averaged_over_an_estimated_sigma_b(sigma, method):
    X, y = simulate(n=14, p=10)
    fit = ip.Ridge.from_arrays(X, y, sigma=sigma, standardize=False).fit(method, seed=1)
    shares, new, heights, logs = (np.arange(400) + 0.5) / 400, np.ones(10), [], []
    for sigma_b in np.sqrt(shares / (1 - shares) / X.var(0, ddof=1).sum()):
        b = textbook(X, y, sigma_b).mean
        best = np.sqrt((14 * np.var(y - X @ b) + b @ b / sigma_b**2) / 13)
        cov = textbook(X, y, sigma_b, sigma or best).cov
        heights.append(log_evidence(X, y, sigma_b, sigma or best))
        logs.append(np.log(15 / 14 * (sigma or best) ** 2 + new @ cov @ new) / 2)
    reach = np.exp(np.average(logs, weights=np.exp(heights))) * stats.t.ppf(
        0.95, 1e9 if sigma else 13
    )
    found = fit.predict(X.mean(0) + new, "response")
    assert_allclose(found["upper"] - found["mean"], reach, rtol=0.005)


@pytest.mark.parametrize("given", [{}, {"sigma": 2.5}, {"sigma_b": 0.3}])
@pytest.mark.parametrize("design", DESIGNS)
def test_scales_maximise_the_dense_evidence(design, given):
    X, y = simulate(design, 120, 60)
    free = [name for name in ("sigma_b", "sigma") if name not in given]

    def loss(logs):
        return -log_evidence(X, y, **given, **dict(zip(free, np.exp(logs), strict=True)))

    best = optimize.minimize(loss, np.zeros(len(free)), method="Nelder-Mead", tol=1e-6)
    for method in ("cavi", "exact"):
        fit = ip.Ridge.from_arrays(X, y, standardize=False, **given).fit(method)
        assert not fit.notes
        assert_allclose(fit.estimates[free], np.exp(best.x), rtol=1e-4)
        assert_allclose(fit.log_evidence, -best.fun, atol=1e-7)


def test_scales_are_recovered_where_the_elbo_would_miss_them():
    found, by_elbo = [], []
    grid = np.geomspace(0.01, 1, 9)
    for seed in range(10):
        X, y = simulate("correlated", seed=seed)
        found.append(ip.Ridge.from_arrays(X, y, standardize=False).fit().estimates.iloc[-2:])
        models = [ip.Ridge.from_arrays(X, y, sigma_b=each, standardize=False) for each in grid]
        by_elbo.append(grid[np.argmax([model.fit().elbo[-1] for model in models])])
    assert_allclose(np.mean(found, axis=0), [0.5, 3], rtol=0.15)
    assert max(by_elbo) < 0.1


def test_pure_noise_does_not_give_coefficients_of_zero_with_no_doubt():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 3))
    y = rng.standard_normal(50)
    y -= 0.9 * X @ np.linalg.lstsq(X - X.mean(0), y)[0]
    fit = ip.Ridge.from_arrays(X, y).fit()
    assert fit.converged and "no signal" in fit.notes[0]
    assert (fit.coef["sd"] > 0.5 / np.sqrt(50)).all()


def test_wide_data_are_not_interpolated_and_their_intervals_cover():
    covered = []
    for seed in range(20):
        X, y = simulate(n=240, p=200, seed=seed)
        fit = ip.Ridge.from_arrays(X[:40], y[:40]).fit()
        assert fit.estimates["sigma"] > 1
        bands = fit.predict(X[40:], "response")
        covered.append(((bands["lower"] < y[40:]) & (y[40:] < bands["upper"])).mean())
    assert 0.86 < np.mean(covered) < 0.94


@pytest.mark.parametrize("method", ["cavi", "exact", "advi"])
@pytest.mark.parametrize("noise", [0, 1e-8])
def test_data_with_next_to_no_noise_are_solved(noise, method):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    fit = ip.Ridge.from_arrays(X, 4 + X @ [1, 2, 3] + rng.normal(0, noise, 200)).fit(method, seed=1)
    assert fit.converged
    assert_allclose(fit.estimates.iloc[:4], [4, 1, 2, 3], atol=1e-7)
    assert_allclose(fit.estimates["sigma"], noise, rtol=0.2, atol=1e-10)


@pytest.mark.parametrize("method", ["cavi", "exact"])
def test_repeated_columns_share_their_effect_under_a_vague_prior(method):
    X, y = simulate(n=50, p=3)
    fit = ip.Ridge.from_arrays(X[:, [0, 0, 1, 2]], y, sigma_b=1e8).fit(method)
    plain = np.linalg.lstsq(X - X.mean(0), y)[0]
    assert_allclose(fit.coef["mean"], [plain[0] / 2, plain[0] / 2, *plain[1:]], rtol=1e-7)
    single = ip.Ridge.from_arrays(X, y, sigma_b=1e8).fit(method)
    assert_allclose(fit.coef["sd"][2:], single.coef["sd"][1:], rtol=1e-6)


@pytest.mark.parametrize("method", ["cavi", "exact"])
@pytest.mark.parametrize("sigma_b", [1.0, None])
def test_unstandardised_columns_may_differ_vastly_in_size(sigma_b, method):
    X, y = simulate(n=200, p=40)
    sizes = np.r_[np.ones(30), 1e-6, 1e16, 1, 1e5, 1e9, np.ones(5)]
    fit = ip.Ridge.from_arrays(X * sizes, y, sigma_b=sigma_b, standardize=False).fit(method)
    Z, (found, sigma) = X - X.mean(0), fit.estimates.iloc[-2:]
    inverse = np.linalg.inv(Z.T @ Z + np.diag((found * sizes) ** -2))
    assert 0.1 < found < 10
    assert_allclose(fit.coef["mean"] * sizes, inverse @ Z.T @ y, atol=1e-7)
    sd = stats.t.std(199) * sigma * np.sqrt(np.diag(inverse))
    assert_allclose(fit.coef["sd"] * sizes, sd, rtol=1e-6 if sigma_b else 0.02)


@pytest.mark.parametrize("method", ["cavi", "exact", "advi"])
@pytest.mark.parametrize("shape", [(14, 4), (12, 20)])
def test_sds_are_root_mean_square_errors_over_the_estimated_scales(shape, method):
    (X, y), n = simulate("correlated", *shape), shape[0]
    fit = ip.Ridge.from_arrays(X, y, standardize=False).fit(method, seed=1)
    shares, heights, squares = special.expit(np.linspace(-12, 12, 200)), [], []
    rows = np.vstack([np.eye(shape[1]), X[0] - X.mean(0)])
    for sigma_b in np.sqrt(shares / (1 - shares) / X.var(0, ddof=1).sum()):
        b = textbook(X, y, sigma_b).mean
        misfit = n * np.var(y - X @ b) + b @ b / sigma_b**2
        heights.append(log_evidence(X, y, sigma_b, np.sqrt(misfit / (n - 1))))
        variances = np.diag(rows @ textbook(X, y, sigma_b, 1).cov @ rows.T).copy()
        variances[-1] += 1 / n
        squares.append(misfit / (n - 3) * variances + (rows @ (b - fit.coef["mean"])) ** 2)
    expected = np.sqrt(np.average(squares, 0, np.exp(heights) * shares * (1 - shares)))
    assert_allclose(fit.summary()["sd"][1:-2], expected[:-1], rtol=0.003)
    assert_allclose(fit.predict(X[:1])["sd"], expected[-1], rtol=0.003)
    functions = fit.sample_f(X[:1], 20_000, seed=1).to_numpy()
    assert_allclose(functions.std(), expected[-1], rtol=0.04)
    assert_allclose(functions.mean(), fit.predict(X[:1])["mean"], atol=0.03 * expected[-1])


@pytest.mark.parametrize("method", ["cavi", "exact", "advi"])
def test_loo_integrates_an_estimated_sigma_b_out(method):
    X, y = simulate(n=11, p=8)
    shares = (np.arange(100) + 0.5) / 100
    grid = np.sqrt(shares / (1 - shares) / X.var(0, ddof=1).sum())

    def evidence(*without):
        rows = np.delete(X, without, 0), np.delete(y, without)
        return special.logsumexp([log_evidence(*rows, each) for each in grid])

    scored = ip.Ridge.from_arrays(X, y, sigma=3, standardize=False).fit(method, seed=1).loo()
    assert_allclose(scored.elpd_i, [evidence() - evidence(i) for i in range(11)], atol=0.02)
    assert scored.pareto_k.isnull().all()
