"""Selection and Ridge in PyMC's own workflow."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from textbook import table

import iprior_pymc as ip

DATA, FORMULA = table(0), "y ~ x + a + g"
QUIET = {"progressbar": False, "random_seed": 1}
NATIVE = {"seed": 1, "progressbar": False}
CASES = {
    "gibbs": (ip.Selection, "gibbs", {}, {}),
    "enumeration in two stages": (ip.Selection, "exact", {"hierarchy": True}, {"two_stage": True}),
    "g-prior": (ip.Selection, "exact", {"prior": "g", "inclusion": 0.5}, {}),
    **{method: (ip.Ridge, method, {}, {}) for method in ("cavi", "exact", "advi", "nuts")},
}


def assert_replicates(fit, graph):
    draws = fit.idata.isel(draw=slice(250))
    drawn = pm.sample_posterior_predictive(draws, model=graph, **QUIET).posterior_predictive["y"]
    expected = fit.predict(kind="response")
    assert (abs(drawn.mean(("chain", "draw")) - expected["mean"]) < 0.15 * expected["sd"]).all()
    assert_allclose(drawn.std(("chain", "draw")), expected["sd"], rtol=0.12)


@pytest.mark.filterwarnings("error::pymc.exceptions.ImplicitFreezeWarning")
@pytest.mark.parametrize("case", CASES)
def test_pymc_replicates_the_responses_from_any_fit(case):
    kind, method, options, of_fit = CASES[case]
    model = kind(FORMULA, DATA, **options)
    assert_replicates(model.fit(method, **NATIVE, **of_fit), model.to_pymc())


def test_pymc_replicates_the_responses_of_a_singular_prior():
    model = ip.Selection(FORMULA + " + I(2 * x)", DATA)
    assert_replicates(model.fit(**NATIVE), model.to_pymc())


def test_the_step_method_follows_an_observed_response():
    other = DATA.assign(y=3 - 2 * DATA["y"])
    model, exact = ip.Selection(FORMULA, DATA), ip.Selection(FORMULA, other).fit("exact", seed=1)
    with pm.observe(model.to_pymc(), {"y": other["y"].to_numpy()}):
        drawn = pm.sample(1500, tune=20, chains=1, step=model.step_method(), **QUIET)
        replicas = pm.sample_posterior_predictive(drawn, **QUIET).posterior_predictive["y"]
    expected = exact.predict(kind="response")
    assert (abs(replicas.mean(("chain", "draw")) - expected["mean"]) < 0.15 * expected["sd"]).all()
    assert_allclose(drawn.posterior["sigma"].mean(), exact.estimates["sigma"], rtol=0.02)


def test_ridges_density_follows_an_observed_response():
    given, other = {"sigma_b": 0.5, "sigma": 2.0}, DATA.assign(y=-DATA["y"])
    graph = pm.observe(ip.Ridge(FORMULA, DATA, **given).to_pymc(), {"y": other["y"].to_numpy()})
    best = ip.Ridge(FORMULA, other, **given).fit("exact").coef["mean"].to_numpy()
    slope = graph.compile_dlogp([graph["coef"]], mode="FAST_COMPILE")
    assert_allclose(slope({"coef": best, "centred_intercept": 0.0}), 0, atol=1e-8)


@pytest.mark.parametrize("kind", [ip.Selection, ip.Ridge])
def test_the_graph_can_be_drawn(kind):
    assert "sigma --> y" in pm.model_to_mermaid(kind(FORMULA, DATA).to_pymc())


@pytest.mark.parametrize(
    ("kind", "method"), [(ip.Selection, "gibbs"), (ip.Ridge, "nuts"), (ip.Ridge, "advi")]
)
def test_the_two_back_ends_agree(kind, method, tmp_path):
    model = kind(FORMULA, DATA.assign(y=1e4 * DATA["y"], x=DATA["x"] / 100))
    options = (
        {}
        if method == "advi"
        else {"cores": 1, "target_accept": 0.9}
        if kind is ip.Ridge
        else {"cores": 1}
    )
    theirs, ours = (
        model.fit(method, backend="pymc", **NATIVE, **options),
        model.fit(method, **NATIVE),
    )
    assert type(theirs) is type(ours) and theirs.method == method and theirs.converged
    assert (abs(theirs.coef["mean"] - ours.coef["mean"]) <= 0.15 * ours.coef["sd"]).all()
    assert_allclose(theirs.coef["sd"], ours.coef["sd"], rtol=0.15)
    assert_allclose(theirs.estimates["sigma"], ours.estimates["sigma"], rtol=0.02)
    assert_allclose(theirs.loo().elpd, ours.loo().elpd, atol=0.5)
    if kind is ip.Selection:
        assert_allclose(theirs.inclusion, ours.inclusion, atol=0.03)
        assert theirs.best_model == ours.best_model
    theirs.save(tmp_path / "fit.nc")
    assert repr(ip.load(tmp_path / "fit.nc")) == repr(theirs)


def test_options_reach_pymc_and_a_short_run_says_so():
    with pytest.warns(ip.ConvergenceWarning, match="from the exact"):
        fit = ip.Ridge(FORMULA, DATA).fit("advi", backend="pymc", n=50, draws=40, **NATIVE)
    assert len(fit.elbo) == 50 and fit.idata.posterior["intercept"].size == 40
    with pytest.warns(ip.ConvergenceWarning):
        options = {"draws": 20, "chains": 2, "cores": 1, "two_stage": True}
        fit = ip.Selection(FORMULA, DATA).fit(backend="pymc", **options, **NATIVE)
    assert fit.idata.posterior["sigma"].shape == (2, 20) and np.isfinite(fit.estimates).all()


@pytest.mark.parametrize("kind", [ip.Selection, ip.Ridge])
def test_other_methods_and_back_ends_are_refused(kind):
    with pytest.raises(ip.InputError, match="backend='pymc', method must be"):
        kind(FORMULA, DATA).fit("exact", backend="pymc")
    with pytest.raises(ip.InputError, match="backend must be"):
        kind(FORMULA, DATA).fit(backend="stan")


def test_ridge_log_priors_are_those_of_the_graph():
    data = ip.datasets.load("aerobic")
    for given in ({}, {"sigma_b": 0.4, "sigma": 2.0}):
        model = ip.Ridge("oxygen ~ .", data, **given)
        idata, graph = model.fit(seed=1).add_log_likelihood(), model.to_pymc()
        drawn, logs = idata["posterior"], idata["log_prior"]
        if given:
            expected = pm.logp(graph["coef"], drawn["coef"].to_numpy()).eval().sum(-1)
            assert np.allclose(logs["coef"], expected)
            continue
        assert np.allclose(logs["sigma"], pm.logp(graph["sigma"], drawn["sigma"].to_numpy()).eval())
        share = drawn["signal_share"].to_numpy()
        slope = 2 * share * (1 - share) / drawn["sigma_b"].to_numpy()
        uniform = pm.logp(graph["signal_share"], share).eval()
        assert np.allclose(logs["sigma_b"], uniform + np.log(slope))
        assert np.isfinite(az.psense_summary(idata, var_names=["sigma_b"])["prior"]).all()


@pytest.mark.parametrize("kappa", [None, "vague"])
def test_selection_log_priors_are_those_of_the_graph(kappa):
    chances = np.linspace(0.2, 0.7, 6)
    model = ip.Selection("oxygen ~ .", ip.datasets.load("aerobic"), inclusion=chances, kappa=kappa)
    idata, graph = model.fit("exact", seed=1, draws=100).add_log_likelihood(), model.to_pymc()
    drawn, logs = idata["posterior"], idata["log_prior"]
    assert np.allclose(logs["kappa"], pm.logp(graph["kappa"], drawn["kappa"].to_numpy()).eval())
    switches = drawn["switch"].to_numpy().astype(int)
    assert np.allclose(logs["gamma"], pm.logp(graph["switch"], switches).eval().sum(-1))
    assert np.isfinite(az.psense_summary(idata, var_names=["kappa"])["prior"]).all()
