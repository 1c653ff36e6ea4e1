"""The I-prior as a PyMC covariance, against the dense formula and `Regression`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import textbook
from numpy.testing import assert_allclose

import iprior_pymc as ip
from iprior_pymc.kernels import FBM, Linear, Pearson, SquaredExponential

DATA, NEW = textbook.table(1, 40), textbook.table(2, 6)
X, X_NEW = (
    np.column_stack([each.x, each.a, pd.Index(["control", "treated"]).get_indexer(each.arm)])
    for each in (DATA, NEW)
)
VALUES = {"lambda[x]": 0.4, "lambda[arm]": -0.1, "hurst[x]": 0.7, "sigma": 0.8, "intercept": 3.0}


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def h(terms, rows, values=VALUES):
    return textbook.kernel_matrix(terms, values, rows, DATA)


def test_full_diagonal_and_active_dims_give_the_definition():
    values = {"lambda[a]": 2, "lengthscale[a]": 1.3}
    kernel = np.float64(2) * SquaredExponential(1.3)
    covariance = ip.IPriorCovariance(X, kernel, psi=DATA.w, active_dims=[1])
    old, new = h("se a", DATA, values), h("se a", NEW, values)
    assert isinstance(covariance, pm.gp.cov.Covariance)
    assert_allclose(covariance(X).eval(), old @ np.diag(DATA.w) @ old.T)
    assert_allclose(covariance(X, pytensor.shared(X_NEW)).eval(), old @ np.diag(DATA.w) @ new.T)
    assert_allclose(covariance(X_NEW, diag=True).eval(), new**2 @ DATA.w)


def test_it_adds_to_and_multiplies_pymcs_covariances():
    ours = ip.IPriorCovariance(X, Linear(), active_dims=[0])
    theirs = pm.gp.cov.Matern32(3, 1.0, active_dims=[1])
    gram = h("linear x", NEW, {}) @ h("linear x", NEW, {}).T
    combined = 2 * ours * theirs + ours
    assert_allclose(combined(X_NEW).eval(), 2 * gram * theirs(X_NEW).eval() + gram)
    assert_allclose(combined(X_NEW, diag=True).eval(), 3 * np.diag(gram))


def test_marginal_has_regressions_likelihood_gradient_and_predictions():
    def fit(values):
        return ip.Regression("y ~ arm * fbm(x)", DATA, interactions="product", fixed=values).fit(
            "ml"
        )

    with pm.Model() as model:
        scale, hurst, sigma = (pm.Flat(name) for name in ("scale", "hurst", "sigma"))
        smooth, arm = scale * FBM(hurst).on(0), Pearson().on(2) * -0.1
        covariance = ip.IPriorCovariance(X, smooth + arm + smooth * arm, psi=sigma**-2)
        gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(3.0), cov_func=covariance)
        gp.marginal_likelihood("y", X, DATA.y.to_numpy(), sigma, jitter=0)
        point = {"scale": 0.4, "hurst": 0.7, "sigma": 0.8}
        mean, variance = gp.predict(X_NEW, point=point, diag=True, jitter=0)

    expected = fit(VALUES)
    assert model.compile_logp()(point) == pytest.approx(expected.log_likelihood)
    assert_allclose([mean, variance**0.5], expected.predict(NEW, augment=False)[["mean", "sd"]].T)
    up, down = (fit(VALUES | {"hurst[x]": 0.7 + step}).log_likelihood for step in (1e-5, -1e-5))
    assert model.compile_dlogp([hurst])(point) == pytest.approx((up - down) / 2e-5, rel=1e-5)


def test_latent_conditionals_follow_the_weights_and_set_data_leaves_the_prior_alone():
    with pm.Model():
        inputs = pm.Data("X", X)
        covariance = ip.IPriorCovariance(inputs, 0.4 * FBM(0.7), active_dims=[0])
        gp = pm.gp.Latent(cov_func=covariance)
        f = gp.prior("f", X, jitter=1e-10)
        pm.set_data({"X": X_NEW})
        mean = gp.conditional("new", inputs, jitter=1e-10).owner.inputs[2]
    w = np.random.default_rng(0).normal(size=40)
    assert_allclose(mean.eval({f: h("fbm x", DATA) @ w}), h("fbm x", NEW) @ w, atol=0.01)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (X[:, 0], {}, r"x\[:, None\]"),
        (DATA[["g"]], {}, "codes"),
        (pt.dmatrix(), {}, "known numbers"),
        (np.where(X[3, 1] == X, np.nan, X), {}, "row 3, column 1"),
        (X, {"active_dims": [3]}, "columns 0 to 2"),
        (X, {"psi": np.ones(3)}, "40 rows"),
        (X, {"psi": -1}, "positive"),
    ],
)
def test_bad_input_is_refused(inputs, options, message):
    with pytest.raises(ip.InputError, match=message):
        ip.IPriorCovariance(inputs, FBM(), **options)
