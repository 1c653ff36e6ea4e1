import numpy as np
import pytest
from engines.ridge.cases import DESIGNS, GIVEN, divergence, log_evidence, simulate, textbook
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, stats

import iprior_pymc as ip
from iprior_pymc.engines.ridge.densities import of_scales


@pytest.mark.parametrize("design", DESIGNS)
def test_comparison_shows_that_advi_and_cavi_agree(design):
    X, y = simulate(design)
    comparison, exact = ip.Ridge.from_arrays(X, y, **GIVEN).compare(seed=1), textbook(X, y)
    advi, cavi, table = comparison.fits["advi"], comparison.fits["cavi"], comparison.table
    assert list(table.index) == ["cavi", "advi", "exact"] and table["converged"].all()
    errors = np.abs(advi.coef["mean"] - cavi.coef["mean"]) / exact.sd
    assert errors.max() < 0.03
    # Leaving the prior out of A_kk would put the sds out by 0.7%.
    assert_allclose(advi.coef["sd"], cavi.coef["sd_mean_field"], rtol=0.003)
    assert_allclose(table.loc["advi", "mean_error"], errors.max(), atol=1e-6)
    ratio = np.median(exact.sd_mean_field / exact.sd)
    assert_allclose(table["sd_ratio"], [ratio, ratio, 1], rtol=0.003)
    assert_allclose(table.loc["cavi", "sd_ratio_corrected"], 1)
    gap = divergence(exact.mean, exact.sd_mean_field, exact)
    assert_allclose(table["kl"], [gap, gap, 0], atol=0.01)
    assert_allclose(table["log_evidence"], log_evidence(X, y))


def test_comparison_is_at_the_estimated_scales_and_plots_every_coefficient():
    model = ip.Ridge("mortality ~ .", ip.datasets.load("pollution"))
    comparison = model.compare(seed=1, cavi={"accelerate": False})
    for fit in comparison.fits.values():
        assert_allclose(fit.estimates.iloc[-2:], model.fit().estimates.iloc[-2:])
    figure = comparison.plot()
    assert isinstance(figure, Figure)
    assert [len(ax.lines[0].get_xdata()) for ax in figure.axes] == [15, 15]
    ax = plt.subplots()[1]
    assert comparison.plot("sd", ax) is ax
    assert "mean_error" in repr(comparison) and "<table" in comparison._repr_html_()
    plt.close("all")


def test_advi_converges_on_spectra_by_its_own_steps():
    data = ip.datasets.load("tecator")
    X, y = stats.zscore(data.filter(like="absorbance_").to_numpy()), data["fat"].to_numpy()
    model = ip.Ridge.from_arrays(X, y)
    advi = model.fit("advi", seed=1)
    exact = textbook(X, y, *advi.estimates[["sigma_b", "sigma"]])
    assert advi.converged and (np.diff(advi.elbo) > -1e-6).all()
    assert (np.abs(advi.coef["mean"] - exact.mean) < 0.01 * exact.sd).all()
    assert_allclose(advi.coef["sd"], exact.sd_mean_field, rtol=0.003)
    assert_allclose(advi.summary()["sd"], model.fit("exact").summary()["sd"])

    scales = model.problem.scales()
    model.problem.posterior.mean, model.problem.scales = (
        2 * model.problem.posterior.mean,
        lambda: scales,
    )
    with pytest.warns(ip.ConvergenceWarning, match="posterior sds from the exact"):
        misled = model.fit("advi", seed=1)
    assert_allclose(misled.coef["mean"], advi.coef["mean"])


def test_advi_says_when_it_stops_short_on_spectra():
    model = ip.Ridge('fat ~ cols("absorbance_*")', ip.datasets.load("tecator"))
    with pytest.warns(ip.ConvergenceWarning, match="posterior sds from the exact"):
        assert not model.fit("advi", seed=1, max_iter=30).converged


def test_full_rank_advi_finds_the_exact_sds():
    X, y = simulate("correlated", 50, 4)
    fit = ip.Ridge.from_arrays(X, y, **GIVEN).fit("advi", full_rank=True, seed=1)
    assert_allclose(fit.coef["sd"], textbook(X, y).sd, rtol=0.01)


@pytest.mark.parametrize("shape", [(40, 10), (10, 25)])
def test_nuts_at_given_scales_draws_from_the_exact_posterior(shape):
    X, y = simulate("correlated", *shape)
    model = ip.Ridge.from_arrays(X + 2, y, **GIVEN)
    fit, exact = model.fit("nuts", seed=1), model.fit("exact")
    assert fit.converged
    pairs = [(fit.summary()[:-2], exact.summary()[:-2])]
    pairs += [(fit.predict(kind=kind), exact.predict(kind=kind)) for kind in ("mean", "response")]
    for found, expected in pairs:
        errors = (found[list(expected)] - expected).div(expected["sd"], axis=0)
        assert errors.abs().max(axis=None) < 0.17


@pytest.mark.parametrize("free", [(True, True), (True, False), (False, True)])
def test_gradient_over_the_scales_matches_finite_differences(free):
    model = ip.Ridge.from_arrays(*simulate(n=10, p=25))
    density = of_scales(model.problem.system, model.problem.spectrum, (0.3, 2.0), free, None, None)
    at = np.linspace(-1, 1.5, len(density.start))
    expected = optimize.approx_fprime(at, lambda position: density.logp(position)[0])
    assert_allclose(density.logp(at)[1], expected, atol=1e-5)


def test_nuts_over_the_scales_matches_quadrature():
    X, y = simulate(n=15, p=6)
    fit = ip.Ridge.from_arrays(X, y, standardize=False).fit("nuts", seed=1, draws=2500)
    even = 1 / np.sqrt(X.var(0, ddof=1).sum())
    moments, total = 0, 0
    for share in (np.arange(50) + 0.5) / 50:
        for sigma in np.linspace(0.5, 12, 40):
            sigma_b = even * np.sqrt(share / (1 - share))
            weight = np.exp(log_evidence(X, y, sigma_b, sigma) - (sigma / y.std()) ** 2 / 2)
            exact = textbook(X, y, sigma_b, sigma)
            moments += weight * np.r_[share, sigma, exact.mean, exact.mean**2 + exact.sd**2]
            total += weight
    (share, sigma), means, squares = np.split(moments / total, [2, 8])
    assert fit.converged
    assert_allclose(fit.idata["posterior"]["signal_share"].mean(), share, atol=0.015)
    assert_allclose(fit.estimates["sigma"], sigma, rtol=0.015)
    assert_allclose(fit.coef["mean"], means, atol=0.04)
    assert_allclose(fit.coef["sd"], np.sqrt(squares - means**2), rtol=0.04)


@pytest.mark.parametrize("given", [{}, {"sigma_b": 0.3, "sigma": 2.5}])
def test_pymc_density_is_the_stated_model(given):
    X, y = simulate(n=12, p=3)
    X = X * [1, 10, 100] + 5
    graph = ip.Ridge.from_arrays(X, y, **given).to_pymc()
    coef, centre, share = np.array([0.5, -0.1, 0.02]), 1.5, 0.4
    point = {"coef": coef, "centred_intercept": centre}
    sigma_b, sigma = given.get("sigma_b", np.sqrt(11 / 36 * share / (1 - share))), 2.5
    expected = stats.norm.logpdf(y, centre + (X - X.mean(0)) @ coef, sigma).sum()
    expected += stats.norm.logpdf(coef, 0, sigma_b * sigma / X.std(0)).sum()
    expected += stats.norm.logpdf(centre, y.mean(), 100 * y.std())
    if not given:
        point |= {"sigma_log__": np.log(sigma), "signal_share_interval__": np.log(0.4 / 0.6)}
        expected += stats.halfnorm.logpdf(sigma, scale=y.std())
    logp = graph.compile_logp(jacobian=False, mode="FAST_COMPILE")
    assert_allclose(logp(point), expected, rtol=1e-8)


@pytest.mark.validation
@pytest.mark.parametrize("design", DESIGNS)
def test_pymc_advi_agrees_with_cavi(design):
    import pymc as pm

    model = ip.Ridge.from_arrays(*simulate(design), **GIVEN)
    cavi = model.fit().coef
    # Noisy gradients crawl along the correlated design's valley, as plain sweeps do.
    first = 300_000 if design == "correlated" else 10_000
    with model.to_pymc():
        advi = pm.ADVI(random_seed=1)
        for rate, steps in ((1e-2, first), (1e-3, 30_000), (1e-4, 30_000), (2e-5, 30_000)):
            found = advi.fit(steps, obj_optimizer=pm.adam(learning_rate=rate), progressbar=False)
    errors = (found.mean_data["coef"].to_numpy() - cavi["mean"]) / cavi["sd"]
    ratios = found.std_data["coef"].to_numpy() / cavi["sd_mean_field"]
    assert errors.abs().max() < 0.05
    assert_allclose(ratios, 1, atol=0.12 if design == "correlated" else 0.03)
    assert_allclose(ratios.mean(), 1, atol=0.005)


@pytest.mark.validation
def test_pymc_sampler_agrees_with_nuts_and_takes_its_draws():
    import pymc as pm

    model = ip.Ridge("mortality ~ .", ip.datasets.load("pollution"))
    fit, settings = model.fit("nuts", seed=1), {"progressbar": False, "random_seed": 1}
    with model.to_pymc():
        theirs = pm.sample(2000, cores=1, chains=4, **settings)["posterior"]
        replicas = pm.sample_posterior_predictive(fit.idata, **settings)["posterior_predictive"]
        prior = pm.sample_prior_predictive(50, random_seed=1)["prior_predictive"]
    for name in ("intercept", "coef", "sigma", "sigma_b"):
        ours, sd = fit.idata["posterior"][name], theirs[name].std(("chain", "draw"))
        assert (
            abs(ours.mean(("chain", "draw")) - theirs[name].mean(("chain", "draw"))) < 0.1 * sd
        ).all()
        assert_allclose(ours.std(("chain", "draw")), sd, rtol=0.08)
    expected = fit.predict(kind="response")["sd"]
    assert_allclose(replicas["mortality"].std(("chain", "draw")), expected, rtol=0.06)
    assert np.isfinite(prior["mortality"]).all()
