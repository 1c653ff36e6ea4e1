"""Predictions, scores, plots and saved files."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics

import iprior_pymc as ip
from iprior_pymc.solvers import space

CASES = {
    "binary ep": ("y ~ fbm(x, z) + g", "ep", {"offset": "z", "event": "no"}),
    "ep": ("c ~ fbm(x) * g + z", "ep", {}),
    "vem": ("c ~ fbm(x, z) + g", "vem", {"nystrom": 10}),
    "advi": ("c ~ se(t) + x + g", "advi", {}),
}


@pytest.fixture(scope="module", params=CASES)
def fit(request, toy):
    formula, method, options = CASES[request.param]
    more = {"draws": 100, "points": 32, "full_rank": False} if method == "advi" else {}
    return ip.Probit(formula, toy, **options).fit(method, seed=0, **more)


def test_predictions_sum_to_one_keep_the_index_and_ignore_other_rows(fit, toy):
    new = toy.head(9).set_axis(list("aabcdefgh"))
    result = fit.predict(new, prob=0.9)
    assert result.index.equals(new.index)
    assert list(result["mean"].columns) == fit.model.classes
    assert result["mean"].sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-12)
    assert (result["lower"] < result["mean"]).all().all()
    assert (result["mean"] < result["upper"]).all().all()
    pd.testing.assert_frame_equal(result["mean"], fit.predict(new))
    pd.testing.assert_frame_equal(fit.predict(new.iloc[[4]], prob=0.9), result.iloc[[4]])
    assert fit.predict(new.head(0)).shape == (0, len(fit.model.classes))


def test_joint_draws_have_the_predicted_mean_and_spread(fit, toy):
    drawn, result = fit.sample_probabilities(toy, 2000, seed=0), fit.predict(toy, prob=0.9)
    errors = np.sqrt(((drawn - result["mean"].to_numpy()) ** 2).mean("draw"))
    assert errors.to_numpy() == pytest.approx(result["sd"].to_numpy(), abs=0.02)
    for end, share in (("lower", 0.05), ("upper", 0.95)):
        assert (drawn < result[end].to_numpy()).mean() == pytest.approx(share, abs=0.012)
    if fit.method == "advi":  # a point estimate's means stay at the estimate
        assert drawn.mean("draw").to_numpy() == pytest.approx(result["mean"].to_numpy(), abs=0.02)


def test_scores_agree_with_scikit_learn(fit, toy):
    new = toy.tail(30)
    truth, predicted = new[fit.model.formula.response.name], fit.predict(new).sort_index(axis=1)
    expected = [
        1 - metrics.accuracy_score(truth, fit.classify(new)),
        metrics.brier_score_loss(truth, predicted.to_numpy()),
        metrics.log_loss(truth, predicted.to_numpy()),
    ]
    assert fit.score(new).to_numpy() == pytest.approx(expected)
    matrix = metrics.confusion_matrix(truth, fit.classify(new), labels=fit.model.classes)
    assert (fit.confusion_matrix(new).to_numpy() == matrix).all()
    with pytest.raises(ValueError, match="'other', which the training data do not"):
        fit.score(new.assign(y="other", c="other"))


def test_an_unseen_group_is_refused_or_averaged(fit, toy):
    new = toy.head(3).assign(g=["new", "p", "new"])
    with pytest.raises(ValueError, match="'new'"):
        fit.predict(new)
    shares = toy.g.value_counts(normalize=True)
    expected = sum(share * fit.predict(new.assign(g=g)) for g, share in shares.items())
    expected.iloc[1] = fit.predict(new.iloc[[1]]).iloc[0]
    pd.testing.assert_frame_equal(
        fit.predict(new, new_groups="average", prob=0.9)["mean"], expected
    )


def test_a_new_group_s_interval_holds_the_spread_between_groups():
    smoking = ip.datasets.load("smoking")
    fit = ip.Probit("quit ~ group + study", smoking, trials="total").fit("ep")
    new = pd.DataFrame({"group": ["control"], "study": ["new"]})
    result = fit.predict(new, new_groups="average", prob=0.9)
    control = smoking.query("group == 'control'")
    sizes = smoking.groupby("study").total.sum()[control.study].to_numpy()
    drawn = fit.sample_probabilities(control, seed=0)[..., 1].to_numpy()
    weights = np.broadcast_to(sizes, drawn.shape)
    expected = np.quantile(drawn, [0.05, 0.95], weights=weights, method="inverted_cdf")
    assert result.loc[0, [("lower", 1), ("upper", 1)]].to_numpy() == pytest.approx(
        expected, abs=0.01
    )


def test_saving_keeps_everything(fit, toy, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = ip.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.predict(toy, prob=0.8), fit.predict(toy, prob=0.8))


def test_a_saved_fit_survives_another_choice_of_eigenvectors(toy, tmp_path, monkeypatch):
    fit = ip.Probit("c ~ x + z", toy).fit("vem")
    expected, root = fit.predict(), space.Root
    fit.save(tmp_path / "fit.nc")

    def turned(gram):
        (found := root(gram)).turn(np.array([[0.6, 0.8], [0.8, -0.6]]))
        return found

    monkeypatch.setattr(space, "Root", turned)
    loaded = ip.load(tmp_path / "fit.nc")
    assert not np.allclose(
        loaded.model.problem.space.root.matrix, fit.model.problem.space.root.matrix
    )
    pd.testing.assert_frame_equal(loaded.predict(), expected)


def test_loo_is_close_to_refitting_without_each_row(toy):
    """Rows with every x stay in, so that the prior hardly changes when one row is dropped."""
    data, fixed = toy.assign(x=toy.x.round()), {"lambda[x]": 0.05}
    for response in ("y", "c"):
        formula, refits = f"{response} ~ fbm(x)", []
        for row in range(15):
            rest = ip.Probit(formula, data.drop(row), fixed=fixed).fit("ep")
            refits.append(-rest.score(data.loc[[row]])["log_loss"])
        result = ip.Probit(formula, data, fixed=fixed).fit("ep").loo()
        assert result.elpd_i[:15].to_numpy() == pytest.approx(refits, abs=0.1)


def test_loo_of_counts_leaves_out_whole_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.repeat([0.0, 1.0], 30), "k": rng.binomial(40, 0.3, 60)})
    options = {"trials": 40, "fixed": {"lambda[x]": 0.01}}
    rest = ip.Probit("k ~ x", data.iloc[1:], **options).fit("ep")
    drawn = rest.sample_probabilities(data.head(1), 20_000, seed=0)[:, 0, 1]
    expected = np.log(stats.binom.pmf(data.k[0], 40, drawn).mean())
    model = ip.Probit("k ~ x", data, **options)
    for fit in (model.fit("ep"), model.fit("advi", seed=0)):
        assert float(fit.loo().elpd_i[0]) == pytest.approx(expected, abs=0.02)


def test_replicates_follow_the_predictions(fit):
    drawn = fit.sample_posterior_predictive(seed=0)["posterior_predictive"][fit.model.observed]
    shares = (drawn == 1).mean(("chain", "draw")).to_numpy()
    assert np.abs(shares - fit.predict().iloc[:, 1]).mean() < 0.05
    del fit.idata["posterior_predictive"]


def test_plots_draw_the_predictions(toy):
    fit = ip.Probit("c ~ fbm(x)", toy).fit("vem")
    line = fit.plot(classes=["top"]).lines[0]
    expected = fit.predict(pd.DataFrame({"x": line.get_xdata()}))["top"]
    assert line.get_ydata() == pytest.approx(expected.to_numpy())
    assert list(fit.plot("elbo").lines[0].get_ydata()) == list(fit.elbo)
    with pytest.raises(ValueError, match="two numeric"):
        fit.plot("surface")


def test_every_plot_renders_with_awkward_names(toy):
    data = toy.rename(columns={"x": "$x^$"}).assign(c=toy.c + r"$\bad$", g="_" + toy.g)
    fit = ip.Probit("c ~ fbm(`$x^$`, z) + g", data).fit("ep")
    ax = plt.subplots()[1]
    assert fit.plot("curve", x="g", ax=ax) is ax
    assert isinstance(fit.plot("fitted"), Axes)
    surfaces = fit.plot()
    assert isinstance(surfaces, Figure) and len(surfaces.axes) == 3 * 3 + 1
    assert isinstance(fit.plot(x="z"), Figure)
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()


def test_counts_are_plotted_by_their_shares_and_rare_events_fill_the_axis(toy):
    fit = ip.Probit("t ~ x", toy, trials=500).fit("ep")
    points = fit.plot("fitted").collections[0].get_offsets().data
    assert points == pytest.approx(np.column_stack([fit.predict()[1], toy.t / 500]))
    assert 0.005 < fit.plot().get_ylim()[1] < 0.02


def test_intervals_of_two_classes_are_those_of_the_draws(toy):
    fit = ip.Probit("y ~ x", toy).fit("advi", seed=0, draws=200)
    drawn, result = fit.sample_probabilities(draws=200), fit.predict(prob=0.8)
    expected = [drawn.mean("draw"), drawn.std("draw"), *drawn.quantile([0.1, 0.9], "draw")]
    assert result.to_numpy() == pytest.approx(np.hstack(expected), abs=1e-4)
