"""The Bayesian workflow, through ArviZ's own functions, for every model and method."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from textbook import table

import iprior_pymc as ip
from iprior_pymc.common import revisions
from iprior_pymc.inference import groups

DATA = table(0).assign(high=lambda frame: frame["y"] > 3.5).rename(index="row {}".format)
METHODS = {
    "Regression": ("y ~ fbm(x) + g", ["nuts", "advi", "ml", "em"]),
    "Probit": ("high ~ x + g", ["nuts", "advi", "ep", "vem"]),
    "Selection": ("y ~ x + a + g", ["gibbs", "exact"]),
    "Ridge": ("y ~ x + a + g", ["cavi", "exact", "advi", "nuts"]),
}
CASES = [(model, method) for model, (_, methods) in METHODS.items() for method in methods]
PLOTTED = [("Regression", "ml"), ("Probit", "ep"), ("Selection", "gibbs"), ("Ridge", "advi")]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def fit(request):
    model, method = request.param
    # vem predicts with its own shrinkage, which only the draws under wide priors come near.
    with revisions.only(revisions.LATEST - ({"few_columns"} if method == "vem" else set())):
        fit = getattr(ip, model)(METHODS[model][0], DATA).fit(method, seed=1)
    fit.sample_prior_predictive(seed=1)
    fit.sample_posterior_predictive(seed=1)
    fit.add_log_likelihood()
    return fit


def test_groups_are_on_the_original_rows(fit):
    name, idata = fit.model.observed, fit.idata
    assert_allclose(idata["observed_data"][name], DATA[name])
    for group in ("observed_data", "prior_predictive", "posterior_predictive", "log_likelihood"):
        assert idata[group][name]["row"].to_numpy().tolist() == DATA.index.tolist()
        assert np.isfinite(idata[group][name]).all()
    assert idata["log_likelihood"][name].shape[:2] == idata["posterior"]["intercept"].shape
    assert fit.loo().elpd_i["row"].to_numpy().tolist() == DATA.index.tolist()


def test_approximate_draws_are_labelled(fit):
    exact = fit.method in ("nuts", "gibbs") or isinstance(fit.model, ip.Selection)
    assert ("approximation" in fit.idata["posterior"].attrs) != exact
    assert fit.idata["posterior"]["intercept"].size >= 1000


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_statistics(fit):
    assert np.isfinite(
        az.summary(fit.idata).loc["intercept", ["mean", "r_hat"]].astype(float)
    ).all()
    theirs = az.loo(fit.idata, pointwise=True)
    assert theirs.elpd == pytest.approx(fit.loo().elpd, abs=theirs.se)
    assert len(az.compare({"ours": fit.loo(), "theirs": fit.idata})) == 2
    pit = az.loo_pit(fit.idata)[fit.model.observed]
    assert abs(pit.mean() - 0.5) < 0.1


@pytest.mark.filterwarnings("ignore:.*binary data")
def test_arviz_plots(fit):
    if (type(fit.model).__name__, fit.method) in PLOTTED:  # the others have the same layout
        few = {"var_names": "intercept"}
        plots = [az.plot_trace(fit.idata, **few), az.plot_rank(fit.idata, **few)]
        plots += [az.plot_ppc_dist(fit.idata, num_samples=3), az.plot_loo_pit(fit.idata)]
        assert all(plot.viz["figure"].item().axes[0].has_data() for plot in plots)


def test_replicates_have_the_predictive_mean(fit):
    replicates = fit.idata["posterior_predictive"][fit.model.observed]
    predicted = fit.predict().iloc[:, int(isinstance(fit.model, ip.Probit))]
    error = replicates.std(["chain", "draw"]) / 25 + 0.02
    assert (abs(replicates.mean(["chain", "draw"]) - predicted.to_numpy()) < 4 * error).all()


def test_effects_add_up_to_the_function(fit):
    total = sum(fit.effect(term, DATA)["mean"] for term in fit.model.terms)
    draws = fit.sample_f(DATA, draws=1000, seed=1)
    assert draws.index.equals(DATA.index)
    gap = draws.mean(axis=1) - total
    assert (abs(gap - gap.mean()) < 0.2 * draws.std(axis=1).max()).all()


def test_the_same_seed_gives_the_same_draws(fit):
    again = fit.model.fit(fit.method, seed=1)
    again.sample_posterior_predictive(seed=1)
    for group in ("posterior", "posterior_predictive"):
        assert again.idata[group].dataset.equals(fit.idata[group].dataset)


@pytest.mark.parametrize(("model", "method"), PLOTTED)
def test_plots_take_axes_and_keep_text_as_text(model, method):
    data = DATA.rename(columns={"x": "cost $ in $_<b>"}).replace({"g": {"p": r"$\p$"}})
    formula = METHODS[model][0].replace("fbm(x)", "x").replace("x", "`cost $ in $_<b>`")
    fit = getattr(ip, model)(formula, data).fit(method, seed=1)
    figure, axes = plt.subplots(5)
    assert fit.plot_effects(fit.model.terms[::-1][:2], ax=axes[:2]) is figure
    assert fit.plot_effects(fit.model.terms[0], ax=axes[0]) is axes[0]
    assert fit.plot_residuals("cost $ in $_<b>", ax=axes[2]) is axes[2]
    assert fit.plot_residuals("g", ax=axes[3]) is axes[3]
    assert fit.plot_residuals(kind="qq", ax=axes[4]) is axes[4]
    figure.canvas.draw()
    assert axes[2].get_xlabel() == r"cost \$ in \$_<b>"


def test_large_groups_are_thinned_alike_or_refused(monkeypatch):
    fit = ip.Regression("y ~ x", DATA).fit("ml")
    monkeypatch.setattr(groups, "USUAL_VALUES", 200 * len(DATA))
    fit.sample_posterior_predictive()
    kept = fit.add_log_likelihood()["log_likelihood"]
    assert kept["y"].shape == (4, 50, len(DATA))
    assert kept["draw"].equals(fit.idata["posterior_predictive"]["draw"])
    assert np.isfinite(az.loo_pit(fit.idata)["y"]).all()
    with pytest.raises(ip.InputError, match="draws="):
        fit.model.sample_prior_predictive(draws=10**9)


def test_rows_are_numbered_if_the_index_cannot_label_them():
    fit = ip.Regression("y ~ x", DATA.set_axis(pd.Index([7] * len(DATA)))).fit("ml")
    assert fit.idata["observed_data"]["row"].to_numpy().tolist() == list(range(len(DATA)))
