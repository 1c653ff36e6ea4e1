"""Selection for a response of two values, against importance sampling of every model."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import iprior_pymc as ip
from iprior_pymc.engines.selection import problem
from iprior_pymc.sklearn import IPriorSelector

QUIET = {"seed": 1, "progressbar": False}
FORMULA = "low ~ age + lwt + race + smoke + ptl + ht + ui + ftv"
BIRTHS = pd.read_csv(Path(__file__).parents[2] / "tables" / "birthwt.csv").assign(
    race=lambda d: d["race"].map({1: "white", 2: "black", 3: "other"}),
    low=lambda d: d["low"].map({0: "no", 1: "yes"}),
)


def simulate(n=40, slopes=(1.0, 0.4, 0.0), noise=1.0):
    rng = np.random.default_rng(3)
    Z = stats.zscore(rng.normal(size=(n, len(slopes))) + 0.7 * rng.normal(size=(n, 1)))
    return Z, 1 * (Z @ slopes - 0.6 + noise * rng.normal(size=n) > 0)


def one_model(Z, y, prior, rng):
    """Give the log evidence, and weighted draws of the intercept and coefficients."""
    (n, k), gram = Z.shape, Z.T @ Z
    X, slab = np.column_stack([np.ones(n), Z]) * (2 * y - 1)[:, None], None
    if k and prior == "g":
        slab = stats.multivariate_normal(cov=n * np.linalg.inv(gram))
    elif k:  # a normal mixed over InverseGamma(5/2, 5/4)
        slab = stats.multivariate_t(shape=(gram / n if prior == "iprior" else np.eye(k)) / 2, df=5)

    def log_joint(theta):
        return special.log_ndtr(theta @ X.T).sum(-1) + (slab.logpdf(theta[..., 1:]) if k else 0)

    mode = optimize.minimize(lambda theta: -log_joint(theta), np.zeros(k + 1))
    proposal = stats.multivariate_t(mode.x, 3 * mode.hess_inv, df=2, seed=rng)
    theta = proposal.rvs(40_000).reshape(-1, k + 1)
    logs = log_joint(theta) - proposal.logpdf(theta)
    return special.logsumexp(logs), theta, special.softmax(logs)


def reference(Z, y, prior="iprior"):
    """Give the models, their probabilities and log evidence, the means, and P(y = 1)."""
    rng, p = np.random.default_rng(0), Z.shape[1]
    models = np.array(list(product([False, True], repeat=p)))
    evidence, means, chances = np.zeros(2**p), np.zeros((2**p, p + 1)), np.zeros((2**p, len(y)))
    for at, gamma in enumerate(models):
        evidence[at], theta, weights = one_model(Z[:, gamma], y, prior, rng)
        means[at, np.append(True, gamma)] = weights @ theta
        chances[at] = weights @ special.ndtr(theta[:, :1] + theta[:, 1:] @ Z[:, gamma].T)
    sizes = models.sum(1)
    weights = special.softmax(evidence + special.betaln(1 + sizes, 1 + p - sizes))
    return models, weights, evidence, weights @ means, weights @ chances


@pytest.fixture(scope="module")
def births():
    return ip.Selection(FORMULA, BIRTHS).fit(**QUIET)


@pytest.mark.parametrize("prior", ["iprior", "g", "independent"])
def test_the_posterior_is_that_of_importance_sampling(prior):
    Z, y = simulate()
    models, weights, evidence, means, chances = reference(Z, y, prior)
    fit = ip.Selection.from_arrays(Z, y, prior=prior).fit(thin=20, **QUIET)
    assert fit.converged and list(fit.estimates.index[-2:]) == ["beta[x2]", "kappa"]
    assert_allclose(fit.inclusion, weights @ models, atol=0.012)
    assert_allclose(fit.estimates[:4], means, atol=0.025)
    assert_allclose(fit.predict()["mean"], chances, atol=0.015)
    top, best = fit.top_models(2), np.argsort(-weights)[:2]
    assert_allclose(top["probability"], weights[best], atol=0.03)
    at = [models.tolist().index([f"x{j}" in terms for j in range(3)]) for terms in top["terms"]]
    assert_allclose(np.log(top["bayes_factor"]), evidence[at] - evidence[at[0]], atol=0.15)


def test_separated_classes_have_the_right_finite_posterior():
    Z, y = simulate(30, (1.0, 0.0), noise=0)
    models, weights, _, means, _ = reference(Z, y)
    fit = ip.Selection.from_arrays(Z, y).fit(thin=10, **QUIET)
    assert fit.converged and "separates" in fit.notes[0]
    assert_allclose(fit.inclusion, weights @ models, atol=0.02)
    assert_allclose(fit.estimates[:2], means[:2], rtol=0.08)


@pytest.mark.parametrize(("n", "p"), [(200, 20), (40, 60)])
def test_noise_stays_out(n, p):
    rng = np.random.default_rng(0)
    model = ip.Selection.from_arrays(rng.normal(size=(n, p)), rng.random(n) < 0.4)
    fit = model.fit(**QUIET)
    assert fit.median_model == [] and fit.inclusion.mean() < 0.1


def test_a_far_value_that_stops_the_sampler_is_reported():
    Z, y = simulate(200)
    Z[y.argmax(), 0] = 999
    with pytest.warns(ip.InputWarning, match="far"):
        model = ip.Selection.from_arrays(Z, y)
    with pytest.warns(ip.ConvergenceWarning, match="Far values in 'x0'"):
        assert not model.fit(thin=1, **QUIET).converged


def test_cross_products_made_on_demand_give_the_same_chain(monkeypatch):
    Z, y = simulate()
    expected = ip.Selection.from_arrays(Z, y).fit(**QUIET).inclusion
    monkeypatch.setattr(problem, "MAX_GRAM_COLUMNS", 1)
    assert_allclose(ip.Selection.from_arrays(Z, y).fit(**QUIET).inclusion, expected, atol=0.02)


def test_any_two_values_give_one_model_whatever_the_units(tmp_path):
    Z, y = simulate()
    expected = ip.Selection.from_arrays(Z, y).fit(**QUIET)
    for labels in ([False, True], ["no", "yes"], [1, 2], [0.5, 1.5]):
        given = np.array(labels)[y]
        ip.Selection.from_arrays(100 * Z + 7, given).fit(**QUIET).save(tmp_path / "fit.nc")
        fit = ip.load(tmp_path / "fit.nc")
        assert fit.model.response.labels == labels
        assert_allclose(fit.inclusion, expected.inclusion, atol=0.04)
        chances = fit.predict(100 * Z + 7)["mean"]
        found = np.exp(fit.log_predictive(100 * Z + 7, given))
        assert_allclose(found, np.where(y, chances, 1 - chances))
    assert np.isfinite(ip.cross_validate(fit.model, 2, progressbar=False).scores["elpd"])


def test_a_linear_model_can_be_kept_and_an_old_file_is_one(tmp_path):
    Z, y = simulate()
    fit = ip.Selection.from_arrays(Z, y, family="gaussian").fit("exact", **QUIET)
    assert "sigma" in fit.estimates
    del fit.model._options["family"]  # as a release that had no probit wrote it
    fit.save(tmp_path / "old.nc")
    old = ip.load(tmp_path / "old.nc")
    assert old.model.family == old.model._on_rows(np.arange(30)).family == "gaussian"
    pd.testing.assert_frame_equal(old.predict(Z), fit.predict(Z))


def test_what_a_probit_cannot_do_is_refused(births):
    Z, y = simulate()
    for call, message in [
        (lambda: births.model.fit("exact"), "family='gaussian'"),
        (lambda: ip.Selection("age ~ lwt", BIRTHS, family="probit"), "'age' has 24"),
        (lambda: ip.Selection("race ~ lwt", BIRTHS, family="probit"), "not two classes"),
        (lambda: ip.Selection(FORMULA, BIRTHS, family="logit"), "family must be"),
        (lambda: ip.Selection.from_arrays(Z, y, multipliers=True), "multipliers"),
        (lambda: ip.Selection.from_arrays(Z, y, kappa=(0.5, 1)), "over 0.5"),
        (lambda: births.log_predictive(BIRTHS.assign(low="maybe")), "maybe"),
    ]:
        with pytest.raises(ip.InputError, match=message):
            call()


def test_predictions_are_probabilities(births):
    new = BIRTHS[:4].assign(race=["white", "unseen", "black", "other"], age=[20, 20, np.nan, 30])
    mean, link, response = (
        births.predict(new, kind, new_groups="average") for kind in ("mean", "link", "response")
    )
    assert mean.iloc[2].isna().all() and mean.dropna().stack().between(0, 1).all()
    bounds = ["lower", "upper"]
    assert_allclose(special.ndtr(link[bounds]), mean[bounds])
    assert_allclose(response["sd"] ** 2, mean["mean"] * (1 - mean["mean"]))
    assert_allclose(births.sample_f(new[:1], 2000, 1).mean(axis=1), link["mean"][:1], atol=0.03)


@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")  # of the short refits
def test_it_is_scored_and_checked_like_the_other_classifiers(births):
    others = {
        "probit": ip.Probit(FORMULA, BIRTHS).fit("ep"),
        "logit": ip.GLM(FORMULA, BIRTHS, "binomial").fit("laplace"),
    }
    assert np.ptp(ip.compare({"selection": births, **others})["elpd"]) < 8
    held_out = ip.cross_validate(births.model, 10, thin=1, progressbar=False)
    assert abs(held_out.scores["elpd"] - births.loo().elpd) < 4
    replicates = births.sample_posterior_predictive(seed=1)["posterior_predictive"]["low"]
    assert abs(replicates.mean() - 59 / 189) < 0.01
    prior = births.model.sample_prior_predictive(seed=1)["prior_predictive"]["low"]
    assert (prior.sum("row") == 59).all()
    idata = births.add_log_likelihood()
    within = np.log(np.exp(idata["log_likelihood"]["low"]).mean(("chain", "draw")))
    assert_allclose(within, births.log_predictive(BIRTHS), atol=0.04)
    assert set(idata["log_prior"]) == {"gamma", "kappa"}


def test_reports_and_two_stages(births):
    assert "the event is yes (59 rows)" in repr(births) and "sigma" not in births.summary().index
    assert births.coef.loc["lwt", "mean"] < 0 < births.coef.loc["ht", "mean"]
    for kind in ("inclusion", "models", "coef"):
        births.plot(kind).figure.canvas.draw()
    assert "P(low = yes)" in births.plot_effects("lwt").get_ylabel()
    assert "P(low = yes)" in births.plot_residuals().get_xlabel()
    second = births.model.fit(two_stage=True, thin=8, **QUIET)
    assert ((second.inclusion > 0) == (second.first_stage_inclusion >= 0.5)).all()
    Z, y = simulate(200, (1.0, 0, 0))
    assert IPriorSelector().fit(Z, np.array(["a", "b"])[y]).get_support().tolist() == [1, 0, 0]


def test_pymc_states_and_samples_the_same_model():
    Z, y = simulate()
    model = ip.Selection.from_arrays(Z, y, inclusion=0.5)
    graph, native = model.to_pymc(), model.fit(thin=10, **QUIET)
    point = {"switch": np.array([1, 0, 1]), "slab": np.array([9.0, 1, -1]), "level": 0.3}
    found = graph.compile_logp(graph.observed_RVs)(point | {"kappa_log__": -3.0})
    assert_allclose(found, special.log_ndtr((2 * y - 1) * (0.3 + Z @ [9, 0, -1])).sum())
    stepped = model.fit(backend="pymc", draws=600, cores=1, **QUIET)
    assert_allclose(stepped.inclusion, native.inclusion, atol=0.04)
    assert_allclose(stepped.estimates[:4], native.estimates[:4], atol=0.05)
    drawn = pm.sample_posterior_predictive(native.idata, graph, random_seed=1, progressbar=False)
    shares = drawn["posterior_predictive"]["y"].mean(("chain", "draw"))
    assert_allclose(shares, native.predict()["mean"], atol=0.04)
