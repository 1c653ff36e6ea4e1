"""The PyMC model, the samplers' own density, and what they sample."""

from copy import copy

import numpy as np
import pymc as pm
import pytest
from points import point_of
from scipy import special, stats

import iprior_pymc as ip
from iprior_pymc.engines.latent import shapes, whitening
from iprior_pymc.engines.latent.density import Posterior
from iprior_pymc.engines.latent.evidence import at_mode
from iprior_pymc.kernels import Linear

PYTHON = {"mode": "FAST_COMPILE"}
CASES = [
    ("y ~ fbm(x)", {"offset": "z"}),
    ("y ~ se(x) + z", {"fixed": {"intercept": 0.2}}),
    ("c ~ poly(x)", {}),
    ('c ~ fbm(t, hurst="estimate") * g', {}),
    ("t ~ fbm(x) + g", {"trials": 5, "nystrom": 8}),
    ("y ~ flat(z) + (x | g)", {}),
    ("c ~ fbm(x) + (1 | g)", {}),
    ("y ~ x + z", {"priors": {"lambda[z]": pm.HalfCauchy.dist(0.1)}}),
    (
        'y ~ fbm(t, hurst="estimate") * g',
        {"priors": {"hurst[t]": pm.Beta.dist(2, 3), "lambda[g]": pm.Gamma.dist(2, 4)}},
    ),
]


@pytest.mark.parametrize(("formula", "options"), CASES)
def test_the_density_is_the_pymc_model_in_other_coordinates(toy, formula, options, monkeypatch):
    monkeypatch.setattr(whitening, "HEAD", 4)  # so that there is a tail too
    model = ip.Probit(formula, toy, **options)
    posterior, built = Posterior(*at_mode(model.problem)), model.to_pymc()
    logp, rng = built.compile_logp(**PYTHON), np.random.default_rng(0)
    free, gaps = len(posterior.centre), []
    for position in rng.normal(size=(3, posterior.size)):
        value, gradient = posterior.logp(position)
        steps = 1e-5 * np.eye(posterior.size)
        slopes = [posterior.logp(position + h)[0] - posterior.logp(position - h)[0] for h in steps]
        assert gradient == pytest.approx(np.array(slopes) / 2e-5, abs=1e-4)

        # The weights are linear in z, so unit steps give the Jacobian exactly.
        moved = position + np.vstack([np.zeros(posterior.size), np.eye(posterior.size)[free:]])
        weights = np.array([posterior.place(each)[1].ravel() for each in moved])
        jacobian = np.linalg.slogdet(weights[1:] - weights[0])[1]
        idle = weights[0, -1] ** 2 / 2 if "fixed" in options else 0
        drawn = posterior.expand(position[None, None])
        named = point_of(built, drawn.assign(model._free_copies(drawn)))
        gaps.append(value + idle - jacobian - logp(named))
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ se(x) + z", None, {}),
        ('c ~ fbm(t, hurst="estimate") * g', None, {}),
        ("t ~ g * matern(x) + (x | g)", "negative_binomial", {"zeros": "z"}),
        ("y ~ se(x) * matern(z)", None, {}),
        ('t ~ fbm(x, hurst="estimate") * se(z) + (1 | g)', "poisson", {}),
        ("t ~ x", "poisson", {}),
        ("t ~ x", "binomial", {"trials": 5}),
        ("t ~ x", "beta_binomial", {"trials": 5, "zeros": "1"}),
        ("t ~ x", "ordinal", {}),
        ("t ~ x", "ordinal", {"link": "logit"}),
        ("z ~ x", "student_t", {}),
        ("exp(z) ~ x", "gamma", {}),
        ("I(t / 6) ~ x", "beta", {"zeros": "1"}),
    ],
)
def test_what_nuts_runs_is_the_exact_density(toy, formula, family, options):
    model = ip.GLM(formula, toy, family, **options) if family else ip.Probit(formula, toy)
    quick = Posterior(*at_mode(model.problem), True)
    exact = copy(quick)  # in the same coordinates, with the design computed anew
    if model.design.shaped:
        exact.map = quick.map._replace(dense=0 * quick.map.dense, entries=0 * quick.map.entries)
        exact._has_design = False
    function, data = quick.density().native()
    for position in np.random.default_rng(0).normal(size=(3, exact.size)):
        value, gradient = np.empty(1), np.empty(exact.size)
        arrays = position, gradient, value, data
        assert not function.ctypes(exact.size, *map(np.ctypeslib.as_ctypes, arrays))
        expected, error = exact.logp(position), [1e-7, 3e-3, 0.03][len(model.design.shaped)]
        assert value[0] == pytest.approx(expected[0], abs=error)
        assert gradient == pytest.approx(expected[1], abs=10 * error)


def test_a_design_that_is_interpolated_too_roughly_is_sampled_again(toy, monkeypatch):
    model, options = ip.Probit("y ~ se(x)", toy.head(30)), {"draws": 20, "points": 8, "seed": 0}
    monkeypatch.setattr(shapes, "NODES", 4)
    found = model.fit("advi", **options).estimates
    monkeypatch.setattr(shapes, "_MAX_VALUES", 0)  # so that nothing is interpolated
    assert found.equals(model.fit("advi", **options).estimates)


def test_the_pymc_model_has_the_prior_and_likelihood_of_the_definition(toy):
    built = ip.Probit("y ~ x", toy, fixed={"lambda[x]": 0.02}).to_pymc()
    h = 0.02 * Linear().gram(toy.x.to_numpy())
    signs = 2 * (toy.y == "yes").to_numpy() - 1
    functions = np.outer([1, -1], np.sqrt(np.diag(h @ h)) * np.sign(toy.x - toy.x.mean()))
    logp = built.compile_logp(built.observed_RVs, sum=False, **PYTHON)
    dlogp = built.compile_dlogp(**PYTHON)
    for w in (1.0, 60.0):
        point = {"w": np.array([w]), "intercept_standard__": np.array(0.5)}
        expected = special.log_ndtr(signs * (0.5 + w * functions))
        assert any(np.allclose(logp(point)[0], each, rtol=1e-10) for each in expected)
        assert np.isfinite(dlogp(point)).all()
    assert expected.min() < stats.norm.logcdf(-30)


@pytest.mark.parametrize(("formula", "options"), [("c ~ x", {}), ("t ~ x", {"trials": 5})])
def test_predictive_sampling_and_log_likelihood_are_on_the_original_rows(toy, formula, options):
    model = ip.Probit(formula, toy.round({"x": 0}), **options)
    fit = model.fit("advi", draws=400, seed=0)
    with model.to_pymc():
        prior = pm.sample_prior_predictive(20, random_seed=0, compile_kwargs=PYTHON)
        common = {"progressbar": False, "compile_kwargs": PYTHON}
        replicates = pm.sample_posterior_predictive(fit.idata, random_seed=0, **common)
        pointwise = pm.compute_log_likelihood(fit.idata, extend_inferencedata=False, **common)
    name, predicted = model.observed, fit.predict().to_numpy()
    assert prior["prior_predictive"][name].shape == (1, 20, 60)
    drawn, likelihood = replicates["posterior_predictive"][name], np.exp(pointwise[name])
    draws = ("chain", "draw")
    if options:
        assert drawn.mean(draws).to_numpy() == pytest.approx(5 * predicted[:, 1], abs=0.25)
    else:
        assert (drawn == 2).mean(draws).to_numpy() == pytest.approx(predicted[:, 2], abs=0.1)
        own = predicted[np.arange(60), model.y]
        assert likelihood.mean(draws).to_numpy() == pytest.approx(own, abs=1e-6)
    ours = fit.add_log_likelihood()["log_likelihood"][name]
    assert ours.to_numpy() == pytest.approx(pointwise[name].to_numpy(), abs=1e-6)


@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
@pytest.mark.parametrize("response", ["y", "c"])
def test_ep_is_close_to_nuts_at_the_same_scales(toy, response):
    formula = f"{response} ~ fbm(x) + z"
    fixed = ip.Probit(formula, toy).fit("ep").estimates.filter(like="lambda").to_dict()
    model = ip.Probit(formula, toy, fixed=fixed)
    sampled, approximate = model.fit(seed=1, tune=150, chains=2, draws=1000), model.fit("ep")
    gaps = (sampled.predict(prob=0.9, draws=2000) - approximate.predict(prob=0.9)).abs()
    assert gaps["mean"].max().max() < 0.02
    assert gaps.max().max() < 0.06


def test_nuts_matches_quadrature_with_a_free_scale(toy):
    """With one linear term, f is the amplitude times one normal weight times standardised x."""
    data = toy.head(25)
    fit = ip.Probit("y ~ z", data, fixed={"intercept": 0}).fit(seed=1)
    logs, w = np.meshgrid(np.linspace(-10, 10, 400), np.sinh(np.linspace(-9, 9, 1200)) / 500)
    f = (np.exp(logs) * w)[..., None] * stats.zscore(data.z.to_numpy())
    signs = 2 * (data.y == "yes").to_numpy() - 1
    density = np.exp(
        special.log_ndtr(signs * f).sum(axis=2) - w**2 / 2 - ((logs - np.log(1.25)) / 0.5) ** 2 / 2
    )
    density *= np.gradient(w, axis=0)
    drawn = np.log(fit.idata["posterior"]["lambda"] * fit.model.problem.space.sizes[0])
    assert fit.converged
    assert float(drawn.mean()) == pytest.approx(np.average(logs, weights=density), abs=0.15)
    expected = np.tensordot(density, special.ndtr(f)) / density.sum()
    assert fit.predict()["yes"].to_numpy() == pytest.approx(expected, abs=0.01)


def test_advi_is_close_to_ep(toy):
    model = ip.Probit("c ~ x + z", toy)
    fit = model.fit("advi", seed=1)
    assert fit.converged
    assert (fit.predict() - model.fit("ep").predict()).abs().max().max() < 0.05


@pytest.mark.validation
@pytest.mark.parametrize("method", ["nuts", "advi"])
def test_user_priors_are_sampled(toy, method):
    priors = {"lambda[x]": pm.LogNormal.dist(-4, 0.01)}
    fit = ip.Probit("c ~ x", toy, priors=priors).fit(method, seed=1)
    held = ip.Probit("c ~ x", toy, fixed={"lambda[x]": np.exp(-4)}).fit("ep")
    assert fit.converged
    assert (fit.predict() - held.predict()).abs().max().max() < 0.02
    options = {"priors": {"intercept": pm.Uniform.dist(1, 2)}, "fixed": {"lambda[x]": 0.02}}
    assert 1 < ip.Probit("y ~ x", toy, **options).fit(method, seed=1).estimates["intercept"] < 1.3


@pytest.mark.parametrize(
    ("prior", "whole"),
    [
        (pm.HalfNormal.dist(1e-9), True),
        (pm.LogNormal.dist(-4, 0.01), True),
        (pm.Normal.dist(1, 1), False),
        (pm.Uniform.dist(0, 1), False),
    ],
)
def test_only_priors_with_two_signs_or_an_edge_need_the_compiled_model(toy, prior, whole):
    problem = ip.Probit("y ~ x", toy, priors={"lambda[x]": prior}).problem
    assert problem.hyperprior().is_whole == whole


@pytest.mark.validation
def test_smoking_converges_without_divergences():
    model = ip.Probit("quit ~ group * study", ip.datasets.load("smoking"), trials="total")
    fit = model.fit(seed=1)
    assert fit.converged
    assert not fit.idata["sample_stats"]["diverging"].any()
    assert fit.score()["brier"] <= 0.170
