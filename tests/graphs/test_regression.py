import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from points import point_of
from pytensor.graph.traversal import applys_between
from pytest import approx
from textbook import Textbook, table

import iprior_pymc as ip
from iprior_pymc.engines.marginal.likelihood import Likelihood
from iprior_pymc.graphs.solver_ops import MarginalLogp
from iprior_pymc.parameters import priors

DATA = table(0, 40)
PLAIN = {"mode": "FAST_COMPILE"}  # no Numba, for graphs that are evaluated once


@pytest.mark.parametrize(
    ("terms", "fixed"),
    [
        ("x * g", {}),
        ("x * g + (a | g)", {"lambda[g]": 0.1}),
        ("x + x:g + (1 | g)", {"sigma": 0.7}),
        ("poly(b) * x", {}),
        ("se(a) + fbm(x, hurst='estimate') + poly(b)", {}),
    ],
)
def test_pymc_density_is_the_one_that_fit_samples(terms, fixed):
    model = ip.Regression(f"y ~ {terms}", DATA, weights="w", offset="a", fixed=fixed)
    built, parameters = model.to_pymc(), model.parameters
    logp, gradient = built.compile_logp(**PLAIN), built.compile_dlogp(**PLAIN)
    coordinates = parameters.coordinates(model.problem.sizes)
    likelihood = Likelihood(model.solver, model.observations, parameters, coordinates)
    prior = *parameters.normal_priors(coordinates.keys), model.noise_floor * ("sigma" not in fixed)

    def point(free):
        values = parameters.values(coordinates.logs(free), parameters.signs)
        draws = parameters.to_dataset(values[None, None])
        return point_of(built, draws.assign(model._free_copies(draws)))

    gaps = []
    for free, step in np.random.default_rng(0).normal(0, 0.7, (3, 2, len(coordinates.keys))):
        value, slope = likelihood(free, likelihood.transform(parameters.signs))
        own, own_slope = priors.default_logp(free, *prior)
        gaps.append(logp(here := point(free)) - value - own)
        there = point(free + 1e-6 * step)
        along = np.hstack([there[name] - here[name] for name in here]) / 1e-6
        assert gradient(here) @ along == approx((slope + own_slope) @ step, rel=1e-4)
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize("method", ["ml", "laplace"])
def test_a_posterior_shows_only_parameters_and_still_serves_pymc(method):
    model = ip.Regression("y ~ x + (1 | g)", DATA)
    fit = model.fit(method)
    assert set(fit.idata["posterior"]) == {"coef", "intercept", "lambda", "sd", "sigma", "psi"}
    with model.to_pymc():
        drawn = pm.sample_posterior_predictive(fit.idata, random_seed=0, compile_kwargs=PLAIN)
    drawn, predicted = drawn["posterior_predictive"]["y"], fit.predict(kind="response")
    assert_allclose(drawn.mean(("chain", "draw")), predicted["mean"], atol=0.3 * predicted.sd.min())
    assert_allclose(drawn.std(("chain", "draw")), predicted["sd"], rtol=0.15)


def test_logp_of_any_response_is_the_dense_one():
    values = {"lambda[x]": 0.3, "intercept": 2.0, "sigma": 0.7}
    built = ip.Regression("y ~ fbm(x)", DATA, fixed=values).to_pymc()
    assert built.named_vars_to_dims["y"] == ("row",)
    for data in (DATA, DATA.assign(y=DATA["a"])):
        found = pm.logp(built["y"], data["y"].to_numpy()).eval(**PLAIN)
        assert found == approx(Textbook("fbm x", data, values).log_likelihood())


@pytest.mark.validation
def test_plain_pymc_workflow():
    model = ip.Regression("y ~ fbm(x) + g", DATA)
    with model.to_pymc():
        prior = pm.sample_prior_predictive(300, random_seed=1)["prior_predictive"]["y"]
        trace = pm.sample(1500, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
        replicates = pm.sample_posterior_predictive(trace, random_seed=1, progressbar=False)
    fit = model.fit(seed=1)
    predicted, replicates = (
        fit.predict(kind="response", augment=False),
        replicates["posterior_predictive"]["y"],
    )
    assert trace["posterior"]["lambda"].coords["scale"].to_numpy().tolist() == ["x", "g"]
    assert trace["posterior"]["sigma"].mean() == approx(fit.estimates["sigma"], rel=0.03)
    assert_allclose(replicates.mean(("chain", "draw")), predicted["mean"], atol=0.15)
    assert_allclose(replicates.std(("chain", "draw")), predicted["sd"], rtol=0.12)

    # Prior draws are on the data's scale, but know nothing of their pattern.
    correlations = [np.corrcoef(draw, DATA["y"])[0, 1] for draw in prior.to_numpy()[0]]
    assert abs(np.mean(correlations)) < 0.1
    assert 1 < prior.std("row").median() / DATA["y"].std() < 6


def test_prior_draws_have_the_marginal_covariance():
    values = {"lambda[x]": 0.3, "intercept": 2.0, "sigma": 0.7}
    built = ip.Regression("y ~ fbm(x)", DATA, fixed=values, weights="w").to_pymc()
    draws = pm.draw(built["y"], 2000, random_seed=1, **PLAIN)
    v = Textbook("fbm x", DATA, values, np.diag(DATA["w"])).v
    assert_allclose((np.cov(draws.T) - v) / np.sqrt(np.outer(*2 * [v.diagonal()])), 0, atol=0.12)


def test_priors_override_the_defaults_and_are_saved(tmp_path):
    given = {"sigma": pm.Gamma.dist(40_000, 20_000), "lambda[x]": pm.LogNormal.dist(-1, 0.01)}
    fit = ip.Regression("y ~ fbm(x)", DATA, priors=given).fit(seed=1)
    assert fit.converged
    assert fit.estimates[["sigma", "lambda[x]"]].tolist() == approx([2, np.exp(-1)], rel=0.01)
    fit.save(tmp_path / "fit.nc")
    assert ip.load(tmp_path / "fit.nc").model.priors == fit.model.priors


@pytest.mark.parametrize(
    ("key", "distribution"),
    [
        ("psi", pm.Exponential.dist(2.0)),
        ("sigma", pm.HalfStudentT.dist(3, 2.0)),
        ("sigma", pm.InverseGamma.dist(3, 2.0)),
        ("sigma", pm.HalfCauchy.dist(2.0)),
        ("sigma", pm.TruncatedNormal.dist(1, 2, lower=0.1)),
        ("intercept", pm.StudentT.dist(4, mu=1, sigma=3)),
        ("hurst[x]", pm.Beta.dist(2, 3)),
        ("hurst[x]", pm.Uniform.dist(0.2, 0.9)),
    ],
)
def test_a_prior_keeps_its_density(key, distribution):
    model = ip.Regression("y ~ fbm(x, hurst='estimate')", DATA, priors={key: distribution})
    built = model.to_pymc().free_RVs[0]
    assert pm.logp(built, 0.6).eval(**PLAIN) == approx(pm.logp(distribution, 0.6).eval(**PLAIN))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sigma": pm.Normal.dist()}, "sigma is positive"),
        ({"sigma": 2.0}, "PyMC distribution"),
        ({"sigma": pm.HalfNormal.dist(pm.HalfNormal.dist())}, "constant parameters"),
        ({"lambda[z]": pm.Normal.dist()}, r"lambda\[z\].*lambda\[x\]"),
    ],
)
def test_bad_priors(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ip.Regression("y ~ x", DATA, priors=given)


GRAPHS = [
    ("fbm(x)", {}, "in_basis"),
    ("x * g + b", {"offset": "a"}, "in_basis"),
    ("se(a) + poly(b)", {}, "in_basis"),
    ("fbm(x, hurst='estimate') + g", {"weights": "w"}, "by_solver"),
    ("x + g", {"error_correlation": 0.5 ** np.abs(np.subtract(*np.ogrid[:40, :40]))}, "by_solver"),
]


def calls_back(variable):
    return any(isinstance(each.op, MarginalLogp) for each in applys_between([], [variable]))


@pytest.mark.parametrize(("terms", "options", "kind"), GRAPHS)
def test_each_fast_density_has_the_definitions_value_and_gradient(terms, options, kind):
    model = ip.Regression(f"y ~ {terms}", DATA, **options)
    fast, defined = model.to_pymc(), model.to_pymc(dense=True)
    assert calls_back(fast.logp()) == (kind == "by_solver")
    assert not calls_back(defined.logp())
    rng = np.random.default_rng(0)
    point = {k: v + rng.normal(0, 0.5, v.shape) for k, v in fast.initial_point(0).items()}
    gradient = defined.compile_dlogp(**PLAIN)
    assert fast.compile_logp(**PLAIN)(point) == approx(defined.compile_logp(**PLAIN)(point))
    assert_allclose(fast.compile_dlogp(**PLAIN)(point), gradient(point), rtol=1e-6, atol=1e-8)


def test_replicates_follow_a_newly_observed_response():
    model = ip.Regression("y ~ fbm(x)", DATA.assign(y=DATA.y - DATA.y.mean()))
    fit, flipped = model.fit("ml"), pm.observe(model.to_pymc(), {"y": -model.y})
    mirrored = ip.Regression("y ~ fbm(x)", model.data.assign(y=-model.y)).fit("advi", seed=1)
    drawn = pm.sample_posterior_predictive(
        mirrored.idata.isel(draw=slice(100)),
        flipped,
        random_seed=1,
        progressbar=False,
        compile_kwargs=PLAIN,
    )
    means = drawn["posterior_predictive"]["y"].mean(("chain", "draw"))
    assert np.corrcoef(means, -fit.predict()["mean"])[0, 1] > 0.9
