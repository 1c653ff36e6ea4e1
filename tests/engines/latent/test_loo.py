"""Leave-one-out against refits by dense formulas, with the kernel centred on all the rows."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from textbook import kernel_matrix

import iprior_pymc as ip
from iprior_pymc.engines.latent import loo, quadrature
from iprior_pymc.families.probit import Link

pytestmark = pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
QUICK = {"nuts": {"chains": 1, "tune": 150, "draws": 400}, "advi": {}, "ep": {}}
ARMS = pd.DataFrame({"g": list("abcdefgh"), "k": [60, 95, 120, 75, 150, 82, 101, 49]})
TRIALS = 400


def log_probability(means, labels):
    """Of each row's label, for means of shape (..., rows, 1) or (..., rows, classes)."""
    if means.shape[-1] == 1:
        return special.log_ndtr((2 * labels - 1) * means[..., 0])
    own = means[..., np.arange(len(labels)), labels, None]
    nodes, weights = special.roots_hermitenorm(12)
    terms = (special.ndtr(z + own - means).prod(axis=-1) / special.ndtr(z) for z in nodes)
    return np.log(np.tensordot(weights / weights.sum(), list(terms), 1) + 1e-30)


def held(fit, **options):
    """Fit again with the scales known."""
    fixed = fit.estimates.filter(like="lambda").to_dict()
    return ip.Probit(fit.model.formula.text, fit.model.data, fixed=fixed, **options).fit(fit.method)


def by_prior_draws(h, labels, scales, intercepts):
    """Divide the evidence of all the rows by that of all but each."""
    rng = np.random.default_rng(0)
    f = scales[:, None, None] * (h @ rng.normal(size=(len(scales), len(h), intercepts.shape[1])))
    logs = log_probability(f + intercepts[:, None], labels)
    total = logs.sum(axis=1, keepdims=True)
    return special.logsumexp(total) - special.logsumexp(total - logs, axis=0)


@pytest.mark.parametrize(
    ("response", "method"), [("y", "nuts"), ("y", "ep"), ("c", "advi"), ("c", "ep")]
)
@pytest.mark.usefixtures("wide_priors")
def test_classes_match_refits(toy, response, method):
    """Without row 3 the two classes are separable, and the scale is far larger."""
    data, rng, draws = toy.head(10), np.random.default_rng(1), 60_000
    data = data.assign(c=["low", "top", "mid", "top", "mid", "mid", "low", "low", "mid", "top"])
    model = ip.Probit(f"{response} ~ fbm(x)", data, priors={"intercept": pm.Normal.dist(0, 1)})
    fit, h = model.fit(method, seed=0, **QUICK[method]), kernel_matrix("fbm x", {}, data, data)
    scales = np.exp(rng.normal(0, 2, draws)) * np.sqrt(len(h)) / np.linalg.norm(h)
    if method == "ep":
        scales[:] = fit.estimates["lambda[x]"]
        fit = held(fit, priors={"intercept": pm.Normal.dist(0, 1)})
    intercepts = rng.normal(size=(draws, 1 if response == "y" else 3))
    expected = by_prior_draws(h, model.y, scales, intercepts)
    assert_allclose(fit.loo().elpd_i, expected, atol=0.02, rtol=0.07)


def test_an_intercept_prior_that_is_not_normal_is_honoured(toy):
    data, draws = toy.head(10), 60_000
    options = {"priors": {"intercept": pm.Uniform.dist(0.5, 1)}, "fixed": {"lambda[x]": 0.2}}
    model = ip.Probit("y ~ fbm(x)", data, **options)
    h, rng = kernel_matrix("fbm x", {}, data, data), np.random.default_rng(1)
    expected = by_prior_draws(h, model.y, np.full(draws, 0.2), rng.uniform(0.5, 1, (draws, 1)))
    found = model.sample_prior_predictive(seed=0, draws=100)["prior"]
    assert 0.5 < found["intercept"].min() < found["intercept"].max() < 1
    fit = model.fit("advi", seed=0, draws=60)
    assert_allclose(fit.loo().elpd_i, expected, atol=0.05)


def arms_evidence(events, amplitudes, log_prior):
    """Integrate over f around the observed rates, for some of the exchangeable `ARMS`."""
    centre, rng = special.ndtri(events / TRIALS), np.random.default_rng(0)
    f = centre + 0.085 * rng.standard_normal((4000, len(events)))
    logs = stats.binom.logpmf(events, TRIALS, special.ndtr(f)) - stats.norm.logpdf(f, centre, 0.085)
    shape = (np.eye(len(events)) - 1 / len(ARMS)) * len(ARMS) / (len(ARMS) - 1)
    priors = [stats.multivariate_normal(cov=2.5**2 + a**2 * shape).logpdf(f) for a in amplitudes]
    return special.logsumexp(logs.sum(axis=1) + priors + log_prior[:, None])


@pytest.mark.parametrize("method", ["nuts", "ep"])
@pytest.mark.usefixtures("wide_priors")
def test_rows_of_many_trials_match_refits(method):
    fit = ip.Probit("k ~ g", ARMS, trials=TRIALS).fit(method, seed=0, **QUICK[method])
    logs = np.linspace(-4, 2, 30)
    if method == "ep":  # the Pearson kernel has 7 eigenvalues, each the number of trials in all
        logs = np.log([fit.estimates["lambda[g]"] * np.sqrt(7 * TRIALS * len(ARMS))])
        fit = held(fit, trials=TRIALS)
    events, prior = ARMS.k.to_numpy(), (np.exp(logs), -(logs**2) / 8)
    rest = [arms_evidence(np.delete(events, row), *prior) for row in range(len(ARMS))]
    result = fit.loo()
    assert_allclose(result.elpd_i, arms_evidence(events, *prior) - rest, atol=0.05)
    assert result.p == pytest.approx(fit.log_predictive(ARMS).sum() - result.elpd, abs=0.2)


@pytest.mark.usefixtures("wide_priors")
def test_an_estimated_scale_does_not_flatter_ep():
    fit, logs = ip.Probit("k ~ g", ARMS, trials=TRIALS).fit("ep"), np.linspace(-4, 2, 30)
    events, prior = ARMS.k.to_numpy(), (np.exp(logs), -(logs**2) / 8)
    rest = [arms_evidence(np.delete(events, row), *prior) for row in range(len(ARMS))]
    exact = np.sum(arms_evidence(events, *prior) - rest)
    assert exact - 0.5 < fit.loo().elpd < exact + 0.1 < held(fit, trials=TRIALS).loo().elpd - 0.5


def vem_refit(h, counts, left_out, functions):
    """Give the mode of the latent means at the rows left out, and their variance."""
    rows, labels = np.nonzero(counts * ~left_out[:, None])

    def means(flat):
        values = flat.reshape(-1, functions)
        return values[0] + h @ values[1:]

    def loss(flat):
        fit = counts[rows, labels] @ log_probability(means(flat)[rows], labels)
        return flat[functions:] @ flat[functions:] / 2 - fit

    best = optimize.minimize(loss, np.zeros((h.shape[1] + 1) * functions), tol=1e-3).x
    precision = np.eye(h.shape[1]) + (h.T * counts.sum(axis=1) * ~left_out) @ h
    return means(best)[left_out], np.vdot(h[left_out], np.linalg.solve(precision, h[left_out].T))


@pytest.mark.parametrize("response", ["y", "c"])
def test_vem_matches_its_own_refits(toy, response):
    fit = held(ip.Probit(f"{response} ~ fbm(x)", toy.round({"x": 0})).fit("vem"))
    model, scores = fit.model, fit.loo().elpd_i
    values, axes = np.linalg.eigh(kernel_matrix("fbm x", fit.estimates, model.data, model.data))
    h = (axes * values)[:, values > 1e-9]
    for row in np.argsort(scores.to_numpy())[[0, 10, 30]]:
        mean, variance = vem_refit(h, model.counts, toy.index == row, 1 + 2 * (response == "c"))
        expected = log_probability(mean / np.sqrt(1 + variance), model.y[[row]])
        assert scores[row].item() == pytest.approx(expected[0], rel=0.03)


def test_vem_matches_its_own_refits_with_trials():
    fit = held(ip.Probit("k ~ g", ARMS, trials=TRIALS).fit("vem"), trials=TRIALS)
    h = kernel_matrix("pearson g", fit.estimates, ARMS, ARMS) * np.sqrt(TRIALS)
    for row, score in enumerate(fit.loo().elpd_i.to_numpy()):
        mean, variance = vem_refit(h, fit.model.counts, ARMS.index == row, 1)
        f = stats.norm.ppf(np.arange(0.5, 20_000) / 20_000, mean.item(), np.sqrt(variance))
        expected = np.log(stats.binom.pmf(ARMS.k[row], TRIALS, special.ndtr(f)).mean())
        assert score == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("trials", [2, 30, 10**6])
def test_counts_are_averaged_over_narrow_and_lopsided_peaks(trials):
    grid = np.meshgrid([0, 1, trials // 3, trials], [-6.0, 0.3, 9.0], [1e-3, 0.5, 30.0])
    events, mean, sd = (each.ravel() for each in grid)
    counts = np.column_stack([trials - events, events]).astype(float)
    found = quadrature.log_average(
        Link(2), counts, np.zeros(0), mean[:, None], sd[:, None, None] ** 2
    )
    for (others, k), m, s, score in zip(counts, mean, sd, found, strict=True):

        def height(f, others=others, k=k, m=m, s=s):
            kernel = k * special.log_ndtr(f) + others * special.log_ndtr(-f)
            return kernel - ((f - m) / s) ** 2 / 2 - np.log(s * np.sqrt(2 * np.pi))

        peak = optimize.minimize_scalar(lambda f: -height(f), (-1, 1)).x
        u, step = np.linspace(-15, 15, 3001, retstep=True)
        expected = special.logsumexp(height(peak + np.sinh(u) / 5e3), b=np.cosh(u) * step / 5e3)
        ways = -np.log(trials + 1) - special.betaln(k + 1, others + 1)
        assert score == pytest.approx(expected + ways, abs=2e-3)


def test_a_wide_draw_whose_approximation_failed_does_not_decide_the_score(toy, monkeypatch):
    fit = ip.GLM("t ~ x + (1 | g)", toy, "poisson").fit(seed=0)
    monkeypatch.setattr(loo, "_EVEN", 1.0)  # so that wider draws are always added
    expected, score, calls = (
        loo.OverScales(fit._function).elpd(toy.index),
        loo.OverScales._score,
        [],
    )

    def spoilt(self, logs):
        found = score(self, logs)
        if calls:  # as Laplace's method gave at the huge scales of nearly separable classes
            found.within[3, 0] = found.left_out[3, 0] = -720.0
        return calls.append(1) or found

    monkeypatch.setattr(loo.OverScales, "_score", spoilt)
    assert fit.loo().elpd == pytest.approx(expected.elpd, abs=0.2)
    assert len(calls) == 2


@pytest.mark.parametrize("method", ["nuts", "laplace"])
def test_the_only_event_of_a_level_matches_quadrature(method):
    counts = {"a": [1, 0, 0], "b": [4, 6, 3], "c": [20, 15, 24], "d": [2, 1, 2]}
    data = pd.DataFrame(counts).melt(var_name="g", value_name="y")
    model = ip.GLM("y ~ (1 | g)", data, "poisson", fixed={"intercept": 0, "sd[1 | g]": 15})
    f = np.linspace(-90, 10, 20_001)
    logs = stats.poisson.logpmf(np.array(counts["a"])[:, None], np.exp(f))
    whole = stats.norm.logpdf(f, 0, 15) + logs.sum(axis=0)
    expected = special.logsumexp(whole) - special.logsumexp(whole - logs[0])
    assert model.fit(method, seed=0).loo().elpd_i[0] == pytest.approx(expected, abs=0.6)


def test_a_fit_whose_rows_hardly_move_the_scales_raises_no_alarm():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=300), "g": np.arange(300) % 20})
    data["y"] = rng.poisson(np.exp(1 + np.sin(5 * data["x"]) + rng.normal(0, 0.5, 20)[data["g"]]))
    assert not ip.GLM("y ~ fbm(x) + (1 | g)", data, "poisson").fit(seed=0).loo().warning
