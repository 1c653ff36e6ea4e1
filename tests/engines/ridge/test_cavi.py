import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
from engines.ridge.cases import DESIGNS, GIVEN, divergence, log_evidence, simulate, textbook
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Ridge as PeerRidge

import iprior_pymc as ip

ALLOW_UNCONVERGED = pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("design", DESIGNS)
def test_fixed_point_is_the_closed_form(design, seed):
    X, y = simulate(design, seed=seed)
    model = ip.Ridge.from_arrays(X, y, **GIVEN)
    fit, exact = model.fit(), textbook(X, y)
    assert fit.method == "cavi" and fit.converged
    assert "_posterior" not in vars(model), "the means must come from the ascent alone"
    assert_allclose(fit.coef["mean"], exact.mean, rtol=0, atol=1e-6)
    assert_allclose(fit.estimates["intercept"], exact.intercept, atol=1e-6)
    assert_allclose(fit.coef["sd_mean_field"], exact.sd_mean_field, rtol=1e-12)
    assert_allclose(fit.coef["sd"], exact.sd, rtol=1e-9)
    gap = divergence(fit.coef["mean"].to_numpy(), exact.sd_mean_field, exact)
    assert_allclose(log_evidence(X, y) - fit.elbo[-1], gap, atol=1e-7)
    assert (np.diff(fit.elbo) >= 0).all()


def test_mean_field_is_exact_on_orthogonal_columns():
    X, y = simulate("orthogonal")
    for accelerate in (True, False):
        fit = ip.Ridge.from_arrays(X, y, **GIVEN).fit(accelerate=accelerate)
        assert len(fit.elbo) == 1
        assert_allclose(fit.coef["sd_mean_field"], textbook(X, y).sd, rtol=1e-10)


@ALLOW_UNCONVERGED
@pytest.mark.parametrize("shape", [(40, 15), (15, 40)])
def test_plain_sweeps_are_the_textbook_updates(shape):
    X, y = simulate("correlated", *shape)
    Z, mean = X - X.mean(0), np.zeros(shape[1])
    for _ in range(3):
        for k, column in enumerate(Z.T):
            others = np.delete(Z, k, 1) @ np.delete(mean, k)
            mean[k] = column @ (y - others) / (column @ column + 4)
    fit = ip.Ridge.from_arrays(X, y, **GIVEN).fit(accelerate=False, max_iter=3)
    assert_allclose(fit.coef["mean"], mean, atol=1e-10)


@ALLOW_UNCONVERGED
@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("shape", [(40, 15), (15, 40)])
def test_each_entry_of_the_trace_is_the_elbo_of_that_step(shape, accelerate):
    X, y = simulate("independent", *shape)
    model, exact = ip.Ridge.from_arrays(X, y, **GIVEN), textbook(X, y)
    trace = model.fit(accelerate=accelerate).elbo
    for steps in (1, 2, 5):
        mean = model.fit(accelerate=accelerate, max_iter=steps).coef["mean"].to_numpy()
        expected = log_evidence(X, y) - divergence(mean, exact.sd_mean_field, exact)
        assert_allclose(trace[steps - 1], expected, rtol=1e-10)


def test_three_hundred_plain_sweeps_do_not_solve_the_correlated_design():
    X, y = simulate("correlated")
    with pytest.warns(ip.ConvergenceWarning, match="from the solution"):
        fit = ip.Ridge.from_arrays(X, y, **GIVEN).fit(accelerate=False, max_iter=300)
    assert not fit.converged and len(fit.elbo) == 300 and "NOT converged" in repr(fit)
    exact = textbook(X, y).mean
    error = np.linalg.norm(fit.coef["mean"] - exact) / np.linalg.norm(exact)
    assert error > 0.3
    assert_allclose(fit.idata.attrs["distance"], error, rtol=0.01)


@pytest.mark.parametrize("accelerate", [True, False])
def test_tolerance_is_a_distance_and_not_a_step(accelerate):
    X, y = simulate("correlated", 100, 20)
    fit = ip.Ridge.from_arrays(X, y, **GIVEN).fit(accelerate=accelerate, tol=1e-3)
    exact = textbook(X, y).mean
    assert fit.converged
    assert np.linalg.norm(fit.coef["mean"] - exact) < 1.05e-3 * np.linalg.norm(exact)


@pytest.mark.parametrize("seed", range(40))
def test_default_converges_on_awkward_designs(seed):
    rng = np.random.default_rng(seed)
    n, p, rank = rng.integers(3, 60, 3)
    X = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, p))
    X += 10 ** rng.uniform(-4, 0) * rng.standard_normal((n, p))
    X *= 10 ** rng.uniform(-2, 2, p)
    y, sigma_b = rng.standard_normal(n), 10 ** rng.uniform(-3, 3)
    fit = ip.Ridge.from_arrays(X, y, sigma_b=sigma_b, standardize=False).fit()
    stacked = np.vstack([X - X.mean(0), np.eye(p) / sigma_b])
    orthogonal, triangle = np.linalg.qr(stacked)
    inverse = np.linalg.inv(triangle)
    mean, sd = inverse @ (orthogonal[:n].T @ (y - y.mean())), np.linalg.norm(inverse, axis=1)
    assert fit.converged and (np.diff(fit.elbo) >= 0).all()
    assert np.abs((fit.coef["mean"] - mean) * X.std(0)).max() < 1e-6 * np.abs(mean * X.std(0)).max()
    assert_allclose(fit.coef["sd"], stats.t.std(n - 1) * fit.estimates["sigma"] * sd, rtol=1e-5)


@pytest.mark.parametrize("sigma_b", [None, 1.0, 1e3])
def test_spectra_are_solved_by_the_ascent_whatever_the_closed_form_says(sigma_b):
    data = ip.datasets.load("tecator")
    X, y = stats.zscore(data.filter(like="absorbance_").to_numpy()), data["fat"].to_numpy()
    model = ip.Ridge.from_arrays(X, y, sigma_b=sigma_b)
    fit = model.fit()
    stacked = np.vstack([X, np.eye(100) / fit.estimates["sigma_b"]])
    expected = np.linalg.lstsq(stacked, np.append(y - y.mean(), np.zeros(100)))[0]
    assert fit.converged and (np.diff(fit.elbo) >= 0).all()
    assert np.linalg.norm(fit.coef["mean"] - expected) < 1e-7 * np.linalg.norm(expected)

    model.problem.posterior.mean = (
        2 * model.problem.posterior.mean
    )  # so an ascent that copied it would be wrong
    with warnings.catch_warnings(action="ignore", category=ip.ConvergenceWarning):
        misled = model.fit(max_iter=len(fit.elbo))
    assert_allclose(misled.estimates, fit.estimates)


def test_too_few_steps_on_spectra_are_reported():
    model = ip.Ridge('fat ~ cols("absorbance_*")', ip.datasets.load("tecator"))
    with pytest.warns(ip.ConvergenceWarning, match="from the solution"):
        assert not model.fit(max_iter=10).converged


def test_a_response_unrelated_to_the_columns_has_means_of_zero():
    fit = ip.Ridge.from_arrays([[1], [-1], [1], [-1]], [1, 1, 2, 2], sigma_b=1).fit()
    assert fit.converged and fit.coef["mean"].item() == 0


@pytest.mark.parametrize("order", ["C", "F"])
def test_many_columns_take_one_copy_and_no_factorisation(order):
    X, y = simulate(n=4000, p=1100)
    X = np.asarray(X, order=order)
    tracemalloc.start()
    fit = ip.Ridge.from_arrays(X, y, sigma_b=0.5, standardize=False).fit()
    means = fit.estimates.iloc[1:-2]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * X.nbytes
    assert_allclose(means, PeerRidge(alpha=4).fit(X, y).coef_, atol=1e-7)


def test_cavi_and_exact_import_nothing_heavy():
    code = (
        "import sys, iprior_pymc as ip\n"
        "model = ip.Ridge('mortality ~ .', ip.datasets.load('pollution'))\n"
        "model.fit().predict(), model.fit('exact').summary()\n"
        "assert not {'pymc', 'pytensor', 'numba', 'matplotlib', 'arviz'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
