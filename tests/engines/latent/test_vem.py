"""Variational EM, against the thesis's n x n formulas and figures."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import iprior_pymc as ip
from iprior_pymc.kernels import FBM, Linear, Pearson


def textbook_cycles(kernel, signs, cycles, scale=0.1):
    """Run the thesis's updates for two classes with dense matrices."""
    w, alpha, identity = np.zeros(len(signs)), 0.0, np.eye(len(signs))
    for _ in range(cycles):
        h = scale * kernel
        mean = alpha + h @ w
        scores = mean + signs * stats.norm.pdf(mean) / special.ndtr(signs * mean)
        covariance = np.linalg.inv(h @ h + identity)
        w = covariance @ h @ (scores - alpha)
        second = covariance + np.outer(w, w)
        scale = (scores - alpha) @ kernel @ w / np.trace(kernel @ kernel @ second)
        alpha = np.mean(scores - scale * kernel @ w)
    return alpha, scale


def textbook_elbo(h, signs, alpha):
    """Maximise the bound over q(w) at a given H and intercept."""

    def loss(w):
        margins = signs * (alpha + h @ w)
        logs = special.log_ndtr(margins)
        return w @ w / 2 - logs.sum(), w - h @ (signs * np.exp(stats.norm.logpdf(margins) - logs))

    best = optimize.minimize(loss, np.zeros(len(h)), jac=True, method="L-BFGS-B", tol=1e-13)
    return -best.fun - np.linalg.slogdet(h @ h + np.eye(len(h)))[1] / 2


def test_reaches_the_fixed_point_of_the_textbook_cycles(toy):
    alpha, scale = textbook_cycles(FBM().gram(toy.x.to_numpy()), 2 * (toy.y == "yes") - 1, 600)
    model = ip.Probit("y ~ fbm(x)", toy)
    for fit in (model.fit("vem"), model.fit("vem", accelerate=False, max_iter=600)):
        assert fit.converged
        assert fit.estimates.to_numpy() == pytest.approx([alpha, scale], abs=2e-4)


def test_the_elbo_is_the_textbook_one(toy):
    fit = ip.Probit("y ~ x * g", toy, interactions="product").fit("vem")
    x = fit.estimates["lambda[x]"] * Linear().gram(toy.x.to_numpy())
    g = fit.estimates["lambda[g]"] * Pearson().gram(toy.g.to_numpy())
    signs = 2 * (toy.y == "yes").to_numpy() - 1
    expected = textbook_elbo(x + g + x * g, signs, fit.estimates["intercept"])
    assert fit.elbo.iloc[-1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "formula", ["y ~ fbm(x) * g", "c ~ x * z + g", "c ~ se(x, z)", "y ~ poly(x) + z", "c ~ x:g"]
)
@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
def test_the_elbo_never_falls_and_acceleration_ends_no_lower(toy, formula):
    model = ip.Probit(formula, toy)
    fast, plain = model.fit("vem"), model.fit("vem", accelerate=False, max_iter=100)
    assert fast.converged
    assert min(fast.elbo.diff().min(), plain.elbo.diff().min()) > -1e-7
    assert fast.elbo.iloc[-1] > plain.elbo.iloc[-1] - 1e-3


def test_a_few_plain_cycles_are_not_called_converged(toy):
    with pytest.warns(ip.ConvergenceWarning, match="still rising"):
        ip.Probit("c ~ fbm(x)", toy).fit("vem", accelerate=False, max_iter=2)


def test_arrhythmia_beats_the_r_package():
    data = ip.datasets.load("arrhythmia")
    fit = ip.Probit("diagnosis ~ fbm(cols('*'))", data).fit("vem")
    x = data.drop(columns="diagnosis")
    kernel = FBM().gram(((x - x.mean()) / x.std()).fillna(0).to_numpy())
    signs = 2 * (data.diagnosis == "normal").to_numpy() - 1
    alpha, scale = fit.estimates
    assert fit.elbo.iloc[-1] == pytest.approx(textbook_elbo(scale * kernel, signs, alpha), abs=1e-5)
    at_r = max(textbook_elbo(0.041 * kernel, signs, each) for each in (0.09, -0.09))
    assert fit.elbo.iloc[-1] > at_r + 1


@pytest.mark.parametrize(
    ("kernel", "percent"),
    [
        ("linear(cols('x*')", 54),
        pytest.param("fbm(cols('x*')", 40, marks=pytest.mark.validation),
        pytest.param("se(cols('x*'), lengthscale=1", 34, marks=pytest.mark.validation),
    ],
)
def test_vowel_has_the_thesis_s_test_errors(kernel, percent):
    vowel = ip.datasets.load("vowel")
    model = ip.Probit(f"vowel ~ {kernel}, standardize=False)", vowel.query("subset == 'train'"))
    error = model.fit("vem").score(vowel.query("subset == 'test'"))["error_rate"]
    assert round(100 * error) == percent
