"""What the workflow has that is particular to classes: its draws, densities and residuals."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from textbook import kernel_matrix

import iprior_pymc as ip

PYTHON = {"mode": "FAST_COMPILE"}
ROUGH = {"draws": 200, "points": 4, "full_rank": False, "max_iter": 15}
CASES = {
    "counts ep": ("t ~ fbm(x) + g", "ep", {"trials": 5, "offset": "z"}),
    "counts advi": ("t ~ se(z) + g", "advi", {"trials": 5, "nystrom": 8}),
    "ep": ("c ~ fbm(x) * g", "ep", {"nystrom": 10}),
    "vem": ("c ~ fbm(x, hurst='estimate') + g", "vem", {}),
    "advi": ("c ~ fbm(x) + g", "advi", {}),
}
pytestmark = pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")


@pytest.fixture(scope="module")
def fits(toy):
    return {
        name: ip.Probit(formula, toy, **options).fit(
            method, seed=0, **ROUGH if method == "advi" else {}
        )
        for name, (formula, method, options) in CASES.items()
    }


@pytest.fixture(params=CASES)
def fit(request, fits):
    return fits[request.param]


def known(fit, toy):
    """Hold a point estimate's scales, so that EP's draws are about its own means."""
    if fit.method == "advi":
        return fit
    formula, _, options = next(each for each in CASES.values() if each[0] == fit.model.formula.text)
    fixed = fit.estimates.filter(regex="^(?!intercept)").to_dict()
    return ip.Probit(formula, toy, fixed=fixed, **options).fit("ep")


def test_the_log_likelihood_averages_to_the_predictive_density(fit, toy):
    fit = known(fit, toy)
    drawn = np.exp(fit.add_log_likelihood()["log_likelihood"][fit.model.observed])
    tolerance = 1e-6 if fit.method == "advi" else 0.025
    expected = np.exp(fit.log_predictive(toy, augment=False))
    assert_allclose(drawn.mean(["chain", "draw"]), expected, atol=tolerance)


def test_densities_sum_to_one_and_give_the_predictions_in_new_groups(fit, toy):
    new, name = toy.head(4).assign(g=["p", "new", "q", "new"]), fit.model.observed
    values = range(6) if name == "t" else fit.model.classes
    rows = [new.assign(**{name: value}) for value in values]
    chances = np.exp([fit.log_predictive(each, new_groups="average") for each in rows]).T
    predicted = fit.predict(new, new_groups="average")
    assert_allclose(chances.sum(axis=1), 1, atol=1e-5)
    found, expected = (chances @ values / 5, predicted[1]) if name == "t" else (chances, predicted)
    assert_allclose(found, expected, atol=1e-5)


def test_effects_and_the_intercept_add_up_to_the_drawn_functions(fit, toy):
    fit = known(fit, toy)
    drawn = fit.sample_f(toy, 200 if fit.method == "advi" else 4000, seed=0, offset=0)
    total = sum(fit.effect(term, toy)["mean"] for term in fit.model.terms)
    if len(fit.model.classes) == 2:
        assert_allclose(drawn.mean(axis=1), total + fit.estimates["intercept"], atol=0.08)
        return
    assert_allclose(sum(drawn[label] for label in fit.model.classes), 0, atol=1e-9)
    for label in fit.model.classes:
        expected = total.xs(label, level="class") + fit.estimates[f"intercept[{label}]"]
        assert_allclose(drawn[label].mean(axis=1), expected, atol=0.05)


@pytest.mark.parametrize("method", ["ep", "vem"])
@pytest.mark.parametrize("terms", ["z", "t + z"])
def test_a_point_estimate_s_intervals_are_the_posterior_s(toy, terms, method):
    model = ip.Probit(f"y ~ {terms}", toy)
    point, sampled = model.fit(method), model.fit("nuts", seed=0)
    for found, expected in (
        (point.slopes(), sampled.slopes()),
        (point.predict(prob=0.9), sampled.predict(prob=0.9)),
    ):
        for end in ("lower", "upper"):
            assert_allclose((found[end] - expected[end]) / expected["sd"], 0, atol=0.3)


def test_thinned_and_reloaded_groups_come_from_the_same_draws(fit, tmp_path):
    name = fit.model.observed
    whole = fit.add_log_likelihood()["log_likelihood"][name]
    fit.save(tmp_path / "fit.nc")
    loaded = ip.load(tmp_path / "fit.nc")
    thinned = loaded.add_log_likelihood(draws=40)["log_likelihood"][name]
    assert_allclose(thinned, whole.sel(draw=thinned["draw"]), atol=1e-8)
    assert loaded.idata["posterior"].dataset.equals(fit.idata["posterior"].dataset)


def test_draws_around_an_estimate_have_the_summary_s_spread(fits):
    fit = fits["counts ep"]
    drawn = az.summary(fit.idata, kind="stats", ci_prob=0.9, ci_kind="eti", round_to="none")
    summary = fit.summary().dropna().filter(regex="intercept|lambda", axis=0)
    ends = drawn.loc[summary.index, ["eti90_lb", "eti90_ub"]]
    assert_allclose(ends, summary[["lower", "upper"]], rtol=0.4, atol=0.03)


def test_many_weights_stay_out_of_arviz_s_way_and_reach_pymc(fits):
    fit = fits["advi"]
    assert len(az.summary(fit.idata, kind="stats")) == 11 + len(fit.coef)
    assert fit.idata["weights"]["w"].shape[2:] == (60, 2)
    options = {"model": fit.model.to_pymc(), "progressbar": False, "compile_kwargs": PYTHON}
    few = {"draw": [0, 9]}
    theirs = pm.compute_log_likelihood(fit.idata_with_weights().sel(few), **options)
    ours = fit.add_log_likelihood()["log_likelihood"]["c"].sel(few)
    assert_allclose(ours, theirs["log_likelihood"]["c"], atol=1e-7)
    with pytest.raises(ValueError, match=r"idata_with_weights\(\)"):
        pm.sample_posterior_predictive(fit.idata, **options)


def test_prior_draws_have_the_dense_model_s_moments(toy):
    options = {"fixed": {"lambda[x]": 0.1, "lambda[g]": 0.1, "intercept": 0.4}, "offset": "z"}
    model = ip.Probit("t ~ fbm(x) + g", toy, trials=5, **options)
    drawn = model.sample_prior_predictive(seed=0, draws=8000)["prior_predictive"]["t"][0]
    h = kernel_matrix("fbm x + pearson g", options["fixed"], toy, toy)
    variances = 5 * np.diag(h @ h)  # each trial has a weight of its own
    expected = special.ndtr((0.4 + toy.z) / np.sqrt(1 + variances))
    assert_allclose(drawn.mean("draw") / 5, expected, atol=0.02)


def test_prior_draws_follow_the_default_and_the_user_s_priors(toy):
    model = ip.Probit("c ~ x + z", toy, priors={"lambda[z]": pm.Uniform.dist(2, 3)})
    drawn = model.sample_prior_predictive(seed=0, draws=1000)
    scales, intercepts = drawn["prior"]["lambda"][0], drawn["prior"]["intercept"][0]
    amplitudes = scales.sel(scale="x") * np.sqrt(60) * toy.x.var(ddof=0)
    assert stats.kstest(np.log(amplitudes), stats.norm(np.log(1.1), 0.5).cdf).pvalue > 0.01
    assert stats.kstest(scales.sel(scale="z"), stats.uniform(2, 1).cdf).pvalue > 0.01
    assert_allclose(intercepts.std("draw"), 2.5 * np.sqrt(2 / 3), rtol=0.1)
    assert_allclose(np.bincount(drawn["prior_predictive"]["c"].data.ravel()), 20_000, rtol=0.1)


@pytest.mark.parametrize("kind", ["binary", "counts", "classes"])
def test_residuals_are_standard_normal_and_show_a_missing_term(kind):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-2, 2, 2000)})
    scores = np.outer(data.x**2 - 1, [-1, 0, 1]) + rng.normal(size=(2000, 3))
    options = {"trials": 8} if kind == "counts" else {}
    events = rng.binomial(options.get("trials", 1), special.ndtr(data.x**2 - 1))
    data["y"] = scores.argmax(axis=1) if kind == "classes" else events
    right, wrong = (ip.Probit(f, data, **options).fit("ep") for f in ("y ~ I(x**2)", "y ~ x"))
    assert stats.kstest(right.residuals(), "norm").pvalue > 0.01
    assert (
        abs(right.residuals().corr(data.x**2)) < 0.06 < 0.3 < abs(wrong.residuals().corr(data.x**2))
    )
    shuffled = ip.Probit("y ~ x", data[::-1], **options).fit("ep")
    assert_allclose(shuffled.residuals()[::-1], wrong.residuals(), atol=1e-6)
    assert not np.allclose(wrong.residuals(seed=1), wrong.residuals())


def test_incomplete_rows_give_nan_or_are_dropped_from_scores(fit, toy):
    new = toy.head(4).assign(g=["p", None, "q", "r"]).set_axis(list("aabc"))
    complete = new.dropna()
    for method in (fit.predict, fit.classify, fit.log_predictive, fit.sample_f):
        assert pd.DataFrame(method(new)).isna().all(axis=1).tolist() == [False, True, False, False]
        assert pd.DataFrame(method(new[1:2])).isna().all(axis=None)
    for rows in (new, complete):
        assert fit.sample_probabilities(rows, 3)["row"].data.tolist() == rows.index.tolist()
    for method in (fit.score, fit.confusion_matrix):
        with pytest.warns(ip.InputWarning, match="1 of 4 rows"):
            assert method(new).equals(method(complete))
    with pytest.raises(ip.InputError, match="0 row"):
        fit.score(new[:0])


def test_pymc_has_the_labels_of_the_rows(toy):
    data = toy.rename(index="case {}".format)
    assert ip.Probit("y ~ x", data).to_pymc().coords["row"] == tuple(data.index)
