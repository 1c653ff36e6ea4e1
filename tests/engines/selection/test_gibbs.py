"""The sampler against enumeration, and on problems too large to enumerate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import iprior_pymc as ip
from iprior_pymc.engines.selection import problem, tableau

pytestmark = pytest.mark.filterwarnings("error")
PRIORS = ["iprior", "g", "independent"]
CASES = {
    "learned": ("plain", "y ~ .", {}),
    "always": ("plain", "y ~ .", {"always": ["x4", "x2"]}),
    "given": ("plain", "y ~ .", {"inclusion": [0.1, 0.5, 0.9, 0, 0.3]}),
    "limited": ("plain", "y ~ .", {"max_size": 2}),
    "duplicates": ("plain", "y ~ . + I(2 * x0) + I(x1 + x2) + I(0 * x1)", {}),
    "factors": ("labelled", "y ~ . + x0:g", {"always": "h"}),
    "hierarchy": ("labelled", "y ~ poly(x0, x1) + x0 * g", {"hierarchy": True}),
    "hierarchy, given": ("labelled", "y ~ x0 * x1 * x2", {"hierarchy": True, "inclusion": 0.7}),
    "p > n": ("wide", "y ~ .", {}),
}


def assert_agree(sampled, exact):
    assert sampled.converged
    assert_allclose(sampled.inclusion, exact.inclusion, atol=0.02)
    assert_allclose(
        sampled.idata.posterior["gamma"].mean(("chain", "draw")), exact.inclusion, atol=0.05
    )
    ours, theirs = sampled.predict(), exact.predict()
    assert (abs(ours["mean"] - theirs["mean"]) < 0.05 * theirs["sd"]).all()
    assert_allclose(ours["upper"] - ours["lower"], theirs["upper"] - theirs["lower"], rtol=0.12)
    for name, tolerance in (("sigma", 0.06), ("kappa", 0.3)):
        medians = [np.log(np.median(fit.idata.posterior[name])) for fit in (sampled, exact)]
        assert_allclose(*medians, atol=tolerance)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_enumeration(request, case, prior):
    table, formula, options = CASES[case]
    model = ip.Selection(formula, request.getfixturevalue(table), prior=prior, **options)
    assert_agree(model.fit(seed=1), model.fit("exact", seed=1))


@pytest.mark.parametrize("kappa", ["vague", 0.05, (3, 0.2)])
def test_other_priors_on_kappa(plain, kappa):
    model = ip.Selection(
        "y ~ .", plain.assign(y=plain.y + plain.x0 / 2), inclusion=0.5, kappa=kappa
    )
    assert_agree(model.fit(seed=1), model.fit("exact", seed=1))


def test_the_vague_prior_with_a_weak_signal(plain):
    model = ip.Selection("y ~ .", plain.iloc[:20], inclusion=0.5, kappa="vague")
    fits = model.fit(seed=1), model.fit("exact", seed=1)
    assert_allclose(fits[0].inclusion, fits[1].inclusion, atol=0.02)
    assert_allclose(*[(fit.idata.posterior["kappa"] < 1e-20).mean() for fit in fits], atol=0.04)


@pytest.mark.parametrize("prior", PRIORS)
def test_cross_products_made_on_demand(labelled, monkeypatch, prior):
    def build():
        return ip.Selection("y ~ poly(x0, x1, x2) + g", labelled, prior=prior, max_size=3)

    exact = build().fit("exact", seed=1)
    monkeypatch.setattr(problem, "MAX_GRAM_COLUMNS", 3)
    monkeypatch.setattr(tableau, "CACHED_CELLS", 0)
    fit = build().fit(seed=1)
    assert_agree(fit, exact)
    assert fit.best_model == exact.best_model


def test_top_models_agree_with_enumeration(labelled):
    model = ip.Selection("y ~ .", labelled)
    sampled, exact = model.fit(seed=1).top_models(), model.fit("exact").top_models()
    assert sampled["terms"].tolist() == exact["terms"].tolist()
    assert_allclose(sampled["probability"], exact["probability"], rtol=0.01)
    assert_allclose(sampled["log_bayes_factor_null"], exact["log_bayes_factor_null"], atol=1e-4)


def test_probabilities_of_rarely_visited_models_are_not_overstated():
    rng = np.random.default_rng(4)
    model = ip.Selection.from_arrays(
        *np.split(rng.normal(size=(60, 17)), [16], 1), kappa=1e-4, inclusion=0.5
    )
    best = [model.fit(method, seed=1).top_models(1)["probability"] for method in ("gibbs", "exact")]
    assert_allclose(*best, rtol=0.4)


def test_monte_carlo_errors_are_calibrated(plain):
    model = ip.Selection("y ~ .", plain)
    exact = model.fit("exact").inclusion
    fits = [model.fit(seed=seed, thin=6) for seed in range(12)]
    scores = np.array([(fit.inclusion - exact) / fit.inclusion_mcse for fit in fits])
    assert 0.6 < np.sqrt((scores**2).mean()) < 1.5


def test_a_seed_fixes_the_draws_whatever_the_cores(plain):
    model = ip.Selection("y ~ .", plain)
    first, again, other = (model.fit(seed=s, cores=c) for s, c in ((1, 1), (1, 2), (2, 2)))
    assert_array_equal(first.idata.posterior["beta"], again.idata.posterior["beta"])
    assert not np.array_equal(first.idata.posterior["beta"], other.idata.posterior["beta"])


def test_a_short_run_says_so(plain):
    with pytest.warns(ip.ConvergenceWarning, match="Monte Carlo error"):
        fit = ip.Selection("y ~ .", plain).fit(seed=1, draws=20, chains=2)
    assert not fit.converged


def test_finds_a_few_among_thousands():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(120, 1500))
    fit = ip.Selection.from_arrays(X, X[:, [3, 700, 1499]].sum(1) + rng.normal(size=120)).fit(
        seed=1
    )
    assert fit.median_model == fit.best_model == ["x3", "x700", "x1499"]


@pytest.mark.parametrize("prior", PRIORS)
def test_a_response_without_noise(plain, prior):
    frame = plain.assign(y=2 * plain.x0 - plain.x3)
    for method in ("gibbs", "exact"):
        fit = ip.Selection("y ~ .", frame, prior=prior).fit(method, seed=1)
        assert fit.median_model == ["x0", "x3"]
        assert_allclose(fit.coef["mean"], [2, 0, 0, -1, 0], atol=0.1 if prior == "g" else 1e-4)


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
def test_pure_noise_selects_nothing():
    rng = np.random.default_rng(6)
    empty = []
    for seed in range(100):
        X = rng.normal(size=(150, 100)) + rng.normal(size=(150, 1))
        empty.append(
            not ip.Selection.from_arrays(X, rng.normal(size=150)).fit(seed=seed).median_model
        )
    assert np.mean(empty) >= 0.85
