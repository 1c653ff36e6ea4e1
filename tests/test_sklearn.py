import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import iprior_pymc as ip
from iprior_pymc.sklearn import IPriorClassifier, IPriorRegressor, IPriorSelector


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(4)
    frame = pd.DataFrame(rng.normal(size=(70, 3)), columns=["a", "b c", "y"])
    frame["g"] = rng.choice(list("pqr"), 70)
    frame["out"] = 2 * frame["a"] + 2 * np.sin(3 * frame["a"]) + 0.4 * rng.normal(size=70)
    return frame.set_axis(np.arange(70) // 2)


# Some checks have a response with no noise, or no signal, where a warning is the right answer.
@pytest.mark.filterwarnings("ignore:No features were selected")
@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
@pytest.mark.parametrize(
    "kind",
    [
        partial(IPriorRegressor, "linear"),
        partial(IPriorClassifier, "linear"),
        IPriorSelector,
        pytest.param(IPriorRegressor, marks=pytest.mark.validation),  # auto takes half a minute
        pytest.param(IPriorClassifier, marks=pytest.mark.validation),
    ],
)
def test_every_check_of_scikit_learn_passes(kind):
    results = check_estimator(kind(), on_skip=None)
    left = {each["check_name"] for each in results if each["status"] != "passed"}
    assert len(results) > 40 and left <= {"check_array_api_input"}  # needs SCIPY_ARRAY_API set
    check_dataframe_column_names_consistency(type(kind()).__name__, kind())


@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::iprior_pymc.InputWarning")
@pytest.mark.parametrize("kind", [IPriorRegressor, IPriorClassifier])
def test_every_check_passes_with_a_formula(kind):
    results = check_estimator(kind(formula="."), on_skip=None)
    left = {each["check_name"] for each in results if each["status"] != "passed"}
    assert len(results) > 40 and left <= {"check_array_api_input"}


def test_the_regressor_is_the_model(data):
    X = data[["a", "b c"]]
    estimator = pickle.loads(pickle.dumps(IPriorRegressor("se").fit(X[:60], data["out"][:60])))
    fit = ip.Regression("out ~ se(a, `b c`)", data[:60]).fit("ml")
    expected = fit.predict(data[60:], "response")[["mean", "sd"]]
    assert np.allclose(estimator.predict(X[60:], return_std=True), expected.T)


def test_a_formula_takes_labels_new_levels_and_a_column_called_y(data):
    X, labels = data.drop(columns="out"), np.where(data["out"] > 0, "10", "9")
    estimator = IPriorClassifier(formula="a * g + y").fit(X, labels)
    fit = ip.Probit("label ~ a * g + y", data.assign(label=labels)).fit("ep")
    new = X[:5].assign(g=list("pqrst"))
    expected = fit.predict(new, new_groups="average")[["10", "9"]]
    assert estimator.classes_.tolist() == ["10", "9"]
    assert np.allclose(estimator.predict_proba(new), expected, atol=1e-4)
    assert estimator.predict(new).tolist() == expected.idxmax(axis=1).tolist()
    gappy = estimator.predict(new.assign(a=[np.nan, *new["a"][1:]]))
    assert np.isnan(gappy[0]) and gappy[1:].tolist() == expected.idxmax(axis=1).tolist()[1:]


def test_the_selector_keeps_the_median_model(data):
    X = data[["a", "b c", "y"]]
    selector = IPriorSelector().fit(X, data["out"])
    fit = ip.Selection("out ~ a + `b c` + y", data).fit("exact")
    assert np.allclose(selector.inclusion_, fit.inclusion)
    assert selector.get_feature_names_out().tolist() == fit.median_model == ["a"]


def test_a_pipeline_is_tuned_by_grid_search(data):
    pipeline = make_pipeline(StandardScaler(), IPriorSelector(), IPriorRegressor())
    search = GridSearchCV(pipeline, {"ipriorregressor__kernel": ["linear", "fbm"]}, cv=2)
    search.fit(data[["a", "b c", "y"]], data["out"])
    assert search.best_params_ == {"ipriorregressor__kernel": "fbm"} and search.best_score_ > 0.85


def test_bad_parameters_are_refused_at_fit(data):
    for estimator, message in [
        (IPriorRegressor("rbf"), "kernel must be one of"),
        (IPriorRegressor(formula="y ~ a"), "after ~"),
        (IPriorRegressor(formula="x0"), "not in the data"),
        (IPriorSelector(2), "threshold"),
    ]:
        with pytest.raises(ip.InputError, match=message):
            estimator.fit(data[["a"]], data["out"])


@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::iprior_pymc.InputWarning")
@pytest.mark.parametrize(
    "family",
    [
        "binomial",
        "poisson",
        pytest.param("ordinal", marks=pytest.mark.validation),
        pytest.param("student_t", marks=pytest.mark.validation),
    ],
)
def test_the_tags_follow_the_family(family):
    kind = IPriorClassifier if family in ("binomial", "ordinal") else IPriorRegressor
    results = check_estimator(kind("linear", family=family), on_skip=None, on_fail=None)
    errors = [str(each["exception"]) for each in results if each["status"] == "failed"]
    # No tag says that a response is a count, so some checks pass fractions.
    assert len(results) > 40
    assert [e for e in errors if family != "poisson" or "not a whole number" not in e] == []


def test_ordinal_classes_keep_their_declared_order(data):
    X, names = data[["a", "b c"]], ["low", "medium", "high"]
    y = pd.qcut(data["out"], 3, labels=names)
    estimator = IPriorClassifier("linear", family="ordinal").fit(X, y)
    fit = ip.GLM("out ~ linear(a, `b c`)", data.assign(out=y), "ordinal").fit("laplace")
    assert estimator.classes_.tolist() == sorted(names)
    assert np.allclose(estimator.predict_proba(X), fit.predict()[sorted(names)], atol=1e-4)
    numbered = y.cat.rename_categories(["9", "10", "11"]).astype(str)
    by_number = IPriorClassifier("linear", family="ordinal").fit(X, numbered)
    assert np.allclose(
        by_number.predict_proba(X), fit.predict()[["medium", "high", "low"]], atol=1e-4
    )
    with pytest.warns(ip.InputWarning, match="put in that order"):
        IPriorClassifier("linear", family="ordinal").fit(X, y.astype(str))
