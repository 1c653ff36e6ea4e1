import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.model_selection import TimeSeriesSplit

import iprior_pymc as ip


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    x, z = rng.normal(size=(2, 48))
    g = rng.permutation(np.repeat(list("abcdefgh"), [12, 10, 8, 6, 4, 4, 2, 2]))
    y = 3 + x + (g < "c") + 0.5 * rng.normal(size=48)
    label = np.select([y > np.sort(y)[-4], y > 3], ["rare", "high"], "low")
    columns = {"x": x, "z": z, "g": g, "y": y, "label": label, "w": rng.uniform(1, 2, 48)}
    return pd.DataFrame(columns, index=rng.permutation(48) + 100)


def by_hand(cv, data, predict):
    parts = [predict(data[cv.folds != k], data[cv.folds == k]) for k in cv.fold_scores.index]
    return pd.concat(parts).loc[data.index]


def test_regression_is_scored_as_by_refits(data):
    def predict(train, test):
        fit = ip.Regression("y ~ fbm(x) + g", train, weights="w", offset="z").fit("ml")
        return fit.predict(test, "response", 0.8).assign(density=fit.log_predictive(test))

    model = ip.Regression("y ~ fbm(x) + g", data, weights=data["w"].to_numpy(), offset="z")
    cv = ip.cross_validate(model, 3, prob=0.8)
    expected, y = by_hand(cv, data, predict), data["y"]
    densities, errors = expected.pop("density").to_numpy(), y - expected["mean"]
    pd.testing.assert_frame_equal(cv.predictions, expected, atol=1e-5)
    assert np.allclose(cv.log_predictive, densities, atol=1e-5)
    assert cv.scores.to_dict() == pytest.approx(
        {
            "elpd": densities.sum(),
            "se": np.sqrt(48 * densities.var()),
            "rmse": np.sqrt((errors**2).mean()),
            "mae": errors.abs().mean(),
            "coverage": y.between(expected["lower"], expected["upper"]).mean(),
        },
        rel=1e-4,
    )
    assert np.allclose(cv.fold_scores["mae"], errors.abs().groupby(cv.folds).mean(), atol=1e-5)
    assert cv.converged and "rmse" in repr(cv) and "<table" in cv._repr_html_()


def test_classes_are_stratified_and_scored_as_by_refits(data):
    cv = ip.cross_validate(ip.Probit("label ~ x", data), 3)
    counts = pd.crosstab(cv.folds, data["label"])
    assert (counts.max() - counts.min() <= 1).all()
    expected = by_hand(cv, data, lambda a, b: ip.Probit("label ~ x", a).fit("ep").predict(b))
    pd.testing.assert_frame_equal(cv.predictions, expected, atol=1e-5)
    truth = pd.get_dummies(data["label"])
    assert cv.scores.drop("se").to_dict() == pytest.approx(
        {
            "elpd": np.log(expected[truth].sum(axis=1)).sum(),
            "error_rate": (expected.idxmax(axis=1) != data["label"]).mean(),
            "brier": ((expected - truth) ** 2).sum(axis=1).mean(),
            "log_loss": -np.log(expected[truth].sum(axis=1)).mean(),
        },
        rel=1e-3,
    )


def test_each_trial_counts_once():
    smoking = ip.datasets.load("smoking")
    cv = ip.cross_validate(ip.Probit("quit ~ group", smoking, trials="total"), 3)
    p, events, total = cv.predictions[1], smoking["quit"], smoking["total"]
    brier = (events * (1 - p) ** 2 + (total - events) * p**2).sum() / total.sum()
    assert cv.scores["brier"] == pytest.approx(brier)


def test_nothing_is_learnt_from_held_out_rows(data):
    folds = np.arange(48) % 3
    changed = data.copy()
    changed.loc[data.index[folds == 0], "y"] += 50
    changed.loc[data.index[0], ["x", "z"]] = 1000.0
    one, other = (
        ip.cross_validate(ip.Regression("y ~ linear(x, z)", each), folds).predictions[3::3]
        for each in (data, changed)
    )
    assert np.allclose(one, other)


def test_groups_stay_whole_and_widen_the_standard_error(data):
    cv = ip.cross_validate(ip.Regression("y ~ x + g", data), 3, groups="g")
    assert (cv.folds.groupby(data["g"]).nunique() == 1).all()
    assert sorted(cv.fold_scores["rows"]) == [16, 16, 16]
    sums = (cv.log_predictive - cv.log_predictive.mean()).groupby(data["g"]).sum()
    assert cv.scores["se"] == pytest.approx(np.sqrt((sums**2).sum()))

    other = ip.cross_validate(ip.Regression("y ~ z", data), cv.folds, groups=data["g"].sort_index())
    gaps = (other.log_predictive - cv.log_predictive).groupby(data["g"]).sum()
    worse = ip.compare(other, cv).loc["y ~ z (ml)"]
    assert worse["elpd_diff"] == pytest.approx(gaps.sum())
    assert worse["dse"] == pytest.approx(np.sqrt(8 * gaps.var(ddof=0)))
    with pytest.raises(ip.InputError, match="different folds"):
        ip.compare(cv, ip.cross_validate(other.model, 3))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("kind", "response"), [("Regression", "y"), ("Probit", "event")])
def test_row_order_units_and_level_names_change_nothing(data, kind, response, grouped):
    data = data.assign(event=data["y"] > 3)
    other = data.sample(frac=1, random_state=1)
    other = other.assign(x=1e3 * other["x"] + 5, g=other["g"].map(lambda g: chr(219 - ord(g))))
    one, two = (
        ip.cross_validate(
            getattr(ip, kind)(f"{response} ~ x + g", each), 2, "g" if grouped else None
        )
        for each in (data, other.reset_index(drop=True))
    )
    assert one.folds[other.index].tolist() == two.folds.tolist()
    assert np.allclose(one.scores, two.scores, rtol=1e-3)


def test_groups_may_be_as_long_as_a_table_that_lost_rows(data):
    gappy = data.assign(x=data["x"].mask(np.arange(48) % 10 == 0)).set_axis(np.arange(48) // 2)
    with pytest.warns(ip.InputWarning):
        model = ip.Regression("y ~ x", gappy)
    whole = gappy.dropna()
    expected = ip.cross_validate(ip.Regression("y ~ x", whole), 2, whole["g"]).predictions
    for groups in (gappy["g"], gappy["g"].tolist()):
        assert ip.cross_validate(model, 2, groups).predictions.equals(expected)


def test_the_seed_chooses_the_folds_and_levels_are_spread(data):
    one, other = (ip.cross_validate(ip.Regression("y ~ g", data), 2, seed=s) for s in (1, 2))
    assert 0.2 < (one.folds == other.folds).mean() < 0.8
    assert (pd.crosstab(data["g"], one.folds).diff(axis=1)[1] == 0).all()


def test_a_predictor_that_is_constant_in_a_fold_drops_out_of_it(data):
    data = data.assign(flag=np.arange(48) == 0)
    cv = ip.cross_validate(ip.Regression("y ~ x * flag", data), 2)
    held = cv.folds == cv.folds.iloc[0]
    expected = ip.Regression("y ~ x", data[~held]).fit("ml").predict(data[held], "response")
    assert np.allclose(cv.predictions[held], expected)


def test_a_class_of_one_row_is_reported_and_breaks_no_fold(data):
    data = data.assign(
        label=np.where(np.arange(48) == 0, "alone", np.where(data["y"] > 3, "u", "v"))
    )
    with pytest.warns(ip.InputWarning, match=f"1 row.*{data.index[0]}"):
        cv = ip.cross_validate(ip.Probit("label ~ x", data), 2)
    assert cv.log_predictive.isna().tolist() == [True] + [False] * 47
    assert cv.predictions["alone"].iloc[0] == 0 and np.allclose(cv.predictions.sum(axis=1), 1)
    assert cv.scores["elpd"] == pytest.approx(-47 * cv.scores["log_loss"], rel=1e-3)


def test_given_splits_may_leave_rows_out(data):
    cv = ip.cross_validate(ip.Regression("y ~ x", data), TimeSeriesSplit(2))
    assert cv.folds[:16].isna().all() and cv.predictions[:16].isna().all(axis=None)
    expected = ip.Regression("y ~ x", data[:16]).fit("ml").predict(data[16:32], "response")
    assert np.allclose(cv.predictions[16:32], expected)


def test_folds_that_do_not_converge_are_reported_once(data):
    with pytest.warns(ip.ConvergenceWarning, match=r"Fold\(s\) 0, 1 .*interpolates") as caught:
        cv = ip.cross_validate(ip.Regression("y ~ x", data.assign(y=2 * data["x"])), 2)
    assert len(caught) == 1 and not cv.converged and "NOT converged" in repr(cv)


def test_workers_and_a_dask_cluster_give_the_same_results(data):
    def run(**options):
        cv = ip.cross_validate(ip.Regression("y ~ fbm(x) + g", data), 2, **options)
        search = ip.search_interactions("y ~ x + g", data, always="x", **options)
        return np.hstack([cv.log_predictive, search.table["bic"], search.best.predict()["mean"]])

    alone = run()
    assert np.allclose(run(n_jobs=2), alone, rtol=1e-9)
    cluster = Client(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its status page takes a free port
    )
    with cluster as client, joblib.parallel_config(backend="dask"):
        assert np.allclose(run(), alone, rtol=1e-9)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_bad_folds_are_refused(data):
    model, rows = ip.Regression("y ~ x + g", data), np.arange(48)
    for options, message in [
        ({"folds": 1}, "at least 2"),
        ({"folds": 49}, "only 48 rows"),
        ({"folds": 9, "groups": "g"}, "only 8 groups"),
        ({"groups": "label"}, r"groups=data\['label'\]"),
        ({"groups": rows[:5]}, "shape"),
        ({"folds": np.zeros(48)}, "same value"),
        ({"folds": rows % 2, "groups": "g"}, "both of its sides"),
        ({"folds": [(rows[:30], rows[20:])]}, "trains on rows"),
        ({"folds": [(rows[:30], rows[30:])] * 2}, "earlier fold"),
        ({"folds": [(rows[:30], rows[30:] + 1)]}, "positions"),
    ]:
        with pytest.raises(ip.InputError, match=message):
            ip.cross_validate(model, **options)
    with pytest.raises(ip.InputError, match=r"Without fold .*only one class"):
        ip.cross_validate(ip.Probit("y ~ x", data.assign(y=rows == 0)))
    with pytest.raises(TypeError, match=r"fit\.model"):
        ip.cross_validate(model.fit("ml"))


@pytest.mark.parametrize("kind", [ip.Ridge, ip.Selection])
def test_linear_models_are_scored_as_by_refits(data, kind):
    def predict(train, test):
        fit = kind("y ~ x + z + g", train).fit("exact", seed=0)
        predicted = fit.predict(test, "response", new_groups="average")
        return predicted.assign(density=fit.log_predictive(test, new_groups="average"))

    cv = ip.cross_validate(kind("y ~ x + z + g", data), 2, groups="g", method="exact")
    expected = by_hand(cv, data, predict)
    assert np.allclose(cv.predictions["mean"], expected["mean"])
    assert np.allclose(cv.log_predictive, expected["density"], atol=0.1)  # Selection's are of draws


def test_arrays_are_cross_validated_like_a_table(data):
    columns = data[["x", "z"]].assign(flag=np.arange(48.0) == 0)
    from_arrays = ip.cross_validate(ip.Ridge.from_arrays(columns.to_numpy(float), data["y"].array))
    from_table = ip.cross_validate(
        ip.Ridge("y ~ .", columns.assign(y=data["y"])), from_arrays.folds.to_numpy()
    )
    assert np.allclose(from_arrays.predictions, from_table.predictions)
