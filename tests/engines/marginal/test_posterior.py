import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from textbook import Textbook, table

import iprior_pymc as ip
from iprior_pymc.engines.mixtures import summarise

DATA = table(0, 25)
NEW = table(1, 4)


@pytest.fixture(scope="module")
def quadrature():
    """The posterior of amplitude and sigma on a grid, from the documented priors and dense V."""
    y, spread = DATA["y"].to_numpy() - 3, DATA["y"].std(ddof=0)
    unit = {"lambda[x]": 1.0, "sigma": 1.0, "intercept": 3.0}
    gram = Textbook("fbm x", DATA, unit).h
    rows = []
    for amplitude in spread * np.exp(np.linspace(-7, 5, 49)):
        for sigma in spread * np.exp(np.linspace(-2.5, 1, 36)):
            scale = amplitude * sigma * np.sqrt(len(y)) / np.linalg.norm(gram)
            book = Textbook("fbm x", DATA, unit | {"lambda[x]": scale, "sigma": sigma})
            prior = stats.norm.logpdf(np.log(amplitude / spread), 0, 2) + np.log(sigma)
            prior -= ((sigma / spread) ** 2 + (1e-3 * spread / sigma) ** 2) / 2
            mean, covariance = book.posterior(NEW)
            rows.append((book.log_likelihood() + prior, scale, sigma, mean, covariance.diagonal()))
    logp, scale, sigma, means, variances = map(np.array, zip(*rows, strict=True))
    weights = np.exp(logp - logp.max())
    return weights / weights.sum(), scale, sigma, means, variances


@pytest.mark.parametrize(("method", "tolerance"), [("nuts", 0.06), ("advi", 0.3)])
def test_posterior_agrees_with_quadrature(quadrature, method, tolerance):
    weights, scale, sigma, means, variances = quadrature
    fit = ip.Regression("y ~ fbm(x)", DATA, fixed={"intercept": 3}).fit(method, seed=1, draws=3000)
    assert fit.converged
    for name, grid in (("lambda", np.log(scale)), ("sigma", np.log(sigma))):
        draws = np.log(fit.idata["posterior"][name].to_numpy())
        sd = np.sqrt(weights @ (grid - weights @ grid) ** 2)
        assert draws.mean() == approx(weights @ grid, abs=tolerance * sd)
        assert draws.std() == approx(sd, rel=tolerance)

    predicted = fit.predict(NEW, kind="response", augment=False)
    total = variances + sigma[:, None] ** 2
    assert_allclose(predicted["mean"], weights @ means, atol=tolerance / 3)
    assert_allclose(
        predicted["sd"] ** 2, weights @ (total + (means - weights @ means) ** 2), rtol=tolerance
    )
    below = weights @ stats.norm.cdf(predicted["lower"], means, np.sqrt(total))
    assert_allclose(below, 0.05, atol=tolerance / 15)


def test_nuts_is_reproducible_and_free_of_units():
    data = table(2)
    other = data.assign(y=data["y"] * 1e3 + 5e4, x=data["x"] / 50 - 3)
    first, again, second = (
        ip.Regression("y ~ fbm(x) + a", d).fit(seed=3) for d in (data, data, other)
    )
    assert first.estimates.equals(again.estimates)
    expected, found = first.predict(), second.predict()
    assert_allclose(((found["mean"] - 5e4) / 1e3 - expected["mean"]) / expected["sd"], 0, atol=0.08)
    assert_allclose(found["sd"] / 1e3, expected["sd"], rtol=0.05)
    assert_allclose(first.predict(data[7:8]), expected[7:8], rtol=1e-10)


def test_a_second_fit_compiles_nothing():
    from numba.core import event

    ip.Regression("y ~ fbm(x)", table(0)).fit(seed=1)
    with event.install_recorder("numba:compile") as compiled:
        for formula in ("y ~ fbm(x)", "y ~ id * fbm(day)"):
            ip.Regression(formula, table(1)).fit(seed=1)
    assert not compiled.buffer


@pytest.mark.parametrize("fixed", [{}, {"sigma": 0.5}])
def test_the_compiled_density_is_the_plain_one(fixed):
    from iprior_pymc.engines.marginal.posterior import density

    target = density(ip.Regression("y ~ id * fbm(day)", table(1), fixed=fixed).problem)
    (callback, data), position = target.native(), np.linspace(-1, 2, len(target.start))
    value, gradient = np.empty(1), np.empty_like(position)
    pointers = map(np.ctypeslib.as_ctypes, (position, gradient, value, data))
    assert callback.ctypes(len(position), *pointers) == 0
    assert_allclose(np.append(value, gradient), np.append(*target.logp(position)), rtol=1e-10)


def test_short_chains_are_not_converged():
    with pytest.warns(ip.ConvergenceWarning, match="effective draws"):
        fit = ip.Regression("y ~ fbm(x)", DATA).fit(seed=1, draws=30, chains=2)
    assert not fit.converged
    assert "NOT converged" in repr(fit)


def test_posterior_is_proper_where_the_likelihood_is_unbounded():
    tecator = ip.datasets.load("tecator")
    fit = ip.Regression("fat ~ fbm(curve('absorbance_*'))", tecator[:172]).fit(seed=1)
    errors = fit.predict(tecator[172:])["mean"] - tecator["fat"][172:]
    assert fit.converged
    assert np.sqrt(np.mean(errors**2)) == approx(0.676, abs=0.01)


def test_loo_and_replicates_suit_arviz():
    import arviz as az

    data = table(3)
    fit = ip.Regression("y ~ fbm(x)", data).fit(seed=1)
    assert set(fit.idata.children) == {"posterior", "sample_stats", "observed_data"}
    ours, theirs = fit.loo(), az.loo(fit.add_log_likelihood(), pointwise=True)
    assert_allclose(ours.elpd_i, theirs.elpd_i, atol=0.01)
    assert ours.p == approx(theirs.p, abs=0.02)
    assert (
        az.compare({"smooth": ours, "line": ip.Regression("y ~ b", data).fit("ml").loo()}).index[0]
        == "smooth"
    )

    replicates = fit.sample_posterior_predictive(seed=1)["posterior_predictive"]["y"]
    predicted = fit.predict(kind="response", augment=False)  # as replicates are
    assert_allclose(replicates.mean(("chain", "draw")), predicted["mean"], atol=0.1)
    assert_allclose(replicates.std(("chain", "draw")), predicted["sd"], rtol=0.04)
    functions = fit.sample_f(data[:5], draws=3000, seed=1)
    assert_allclose(functions.std(axis=1), fit.predict(data[:5])["sd"], rtol=0.06)


def test_mixture_interval_against_a_scale_mixture():
    variances = stats.invgamma(2, scale=2).ppf((np.arange(4000) + 0.5) / 4000)[:, None]
    _, _, lower, upper = summarise(np.zeros_like(variances), variances, 0.99)
    assert (lower[0], upper[0]) == approx(stats.t(4).interval(0.99), rel=1e-3)


@pytest.mark.parametrize("method", ["nuts", "advi", "em"])
@pytest.mark.parametrize("terms", ["fbm(x)", "x * school"])
def test_every_method_runs_on_the_linear_time_solvers(method, terms):
    rng = np.random.default_rng(0)
    data = table(0, 6000)
    school = rng.integers(100, size=6000)
    signal = (
        np.sin(data["x"]) if terms == "fbm(x)" else rng.normal(size=100)[school] * (1 + data["x"])
    )
    data = data.assign(school=school.astype(str), y=signal + 0.5 * rng.normal(size=6000))
    fit = ip.Regression(f"y ~ {terms}", data.astype({"school": "category"})).fit(method, seed=2)
    assert fit.converged
    assert fit.model.solver.name.startswith(("banded", "sparse"))
    assert fit.estimates["sigma"] == approx(0.5, abs=0.02)
    predicted = fit.predict()
    assert np.mean((predicted["lower"] < signal) & (signal < predicted["upper"])) > 0.8


def test_a_polynomials_intercept_leaves_the_density_as_it_was(monkeypatch):
    from iprior_pymc.engines.marginal import posterior
    from iprior_pymc.inference.density import Density

    model = ip.Regression("y ~ poly(x) + a", table(0))
    monkeypatch.setattr(Density, "whitened", lambda self, widths=None: self)
    moved = posterior.density(model.problem)
    monkeypatch.setattr(posterior, "noncentred", lambda density, _: density)
    plain, steps = posterior.density(model.problem), 1e-5 * np.eye(5)
    free = moved.start + 0.3

    def intercept(position):
        scale = model.observations.scale
        return (moved.expand(position[None, None])["intercept"].item() - scale.centre) / scale.sd

    jacobian = (intercept(free + steps[3]) - intercept(free)) / 1e-5
    expected = plain.logp(np.r_[free[:3], intercept(free), free[4]])[0] + np.log(jacobian)
    value, gradient = moved.logp(free)
    assert [value, moved.value(free)] == pytest.approx([expected] * 2, abs=1e-6)
    rises = [moved.value(free + step) - moved.value(free - step) for step in steps]
    assert gradient == pytest.approx(np.array(rises) / 2e-5, abs=1e-5)


def test_scales_too_large_to_factorise_have_no_density(monkeypatch):
    from iprior_pymc.engines.marginal import posterior
    from iprior_pymc.inference.density import Density

    model = ip.Regression("y ~ fbm(x) * fbm(a) + (x | g)", table(0))
    monkeypatch.setattr(Density, "whitened", lambda self, widths=None: self)
    density = posterior.density(model.problem)
    far = density.start + 30 * (np.arange(len(density.start)) == 0)
    assert density.logp(far)[0] == density.value(far) == -np.inf
