import numpy as np
import pandas as pd
import pytest
from engines.ridge.cases import simulate
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import iprior_pymc as ip
from iprior_pymc.engines.ridge import system

METHODS = ["cavi", "exact", "advi", "nuts"]
FORMULA = "y ~ a * b + g"


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    a, b, noise = rng.standard_normal((3, 60))
    g = rng.choice(["p", "q", "r"], 60)
    columns = {"a": a, "b": a + b, "g": g, "y": 2 + a - b + (g == "q") + noise}
    return pd.DataFrame(columns, index=[f"row {i}" for i in range(60)])


@pytest.mark.parametrize("method", ["cavi", "exact", "advi"])
def test_units_origins_and_orders_do_not_matter(frame, method):
    other = frame.assign(
        a=1e-9 * frame.a,
        b=1e6 * frame.b + 1e12,
        y=1e5 * frame.y - 1e9,
        g=pd.Categorical(frame.g, ["r", "q", "p"]),
    ).iloc[::-1]
    first, second = (ip.Ridge(FORMULA, data).fit(method, seed=1) for data in (frame, other))
    factors = 1e5 * pd.Series({"a": 1e9, "b": 1e-6, "a:b": 1e3}).reindex(first.coef.index).fillna(1)
    assert_allclose(second.coef, first.coef.mul(factors, axis=0), rtol=1e-5)
    assert_allclose(second.estimates["sigma_b"], first.estimates["sigma_b"], rtol=1e-7)
    assert_allclose(second.predict()["sd"][::-1], 1e5 * first.predict()["sd"], rtol=1e-5)


@pytest.mark.parametrize("arrays", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_fit_predicts_row_by_row_and_survives_saving(frame, method, arrays, tmp_path):
    rows = frame[["a", "b"]].to_numpy() if arrays else frame
    given = {"sigma_b": 0.7, "standardize": False}
    model = ip.Ridge.from_arrays(rows, frame.y, **given) if arrays else ip.Ridge(FORMULA, frame)
    fit = model.fit(method, seed=1, progressbar=False)
    assert fit.converged and list(fit.estimates.index) == list(fit.summary().index)
    assert_allclose(fit.estimates, fit.summary()["mean"])
    predicted = fit.predict(rows, "response")
    assert list(predicted) == ["mean", "sd", "lower", "upper"]
    assert arrays or predicted.index.equals(frame.index)
    assert_allclose(fit.predict(rows[7:8], "response"), predicted[7:8])
    assert_allclose(fit.predict(kind="response"), predicted)
    assert fit.predict(rows[:0]).shape == (0, 4)
    assert_series_equal(model.fit(method, seed=1).estimates, fit.estimates, check_exact=True)

    fit.save(tmp_path / "fit.nc")
    loaded = ip.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    assert_frame_equal(loaded.coef, fit.coef)
    assert_frame_equal(loaded.predict(rows, "response"), predicted)
    assert_allclose(loaded.log_evidence, fit.log_evidence)


def test_later_edits_to_the_inputs_or_the_results_change_nothing():
    X, y = simulate(n=30, p=4)
    expected, fit = ip.Ridge.from_arrays(X, y).fit().coef, ip.Ridge.from_arrays(X, y).fit()
    X[:], y[:] = 0, 0
    for result in (fit.coef, fit.estimates, fit.summary()):
        result.iloc[:] = 0
    assert_frame_equal(fit.coef, expected)
    assert list(expected.index) == ["x0", "x1", "x2", "x3"]


def test_a_constant_column_changes_no_prediction(frame):
    fit = ip.Ridge("y ~ a + b + same", frame.assign(same=7.0)).fit()
    assert_allclose(fit.predict(), ip.Ridge("y ~ a + b", frame).fit().predict())
    assert abs(fit.coef.loc["same", "mean"]) < 1e-12 and "'same'" in repr(fit)


@pytest.mark.parametrize("method", METHODS)
def test_plots_draw_users_text_as_text(frame, method):
    awkward = frame.rename(columns={"a": r"$\oops$ <b>", "y": r"$\bad$"})
    fit = ip.Ridge(r"`$\bad$` ~ .", awkward).fit(method, seed=1)
    for kind in ["coef", "fitted", "residuals"] + ["elbo"] * (method in ("cavi", "advi")):
        ax = fit.plot(kind)
        ax.figure.canvas.draw()
        assert ax.has_data()
    assert "<b>" not in fit._repr_html_()
    plt.close("all")


@pytest.mark.parametrize("name", ["sigma_b", "sigma"])
@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "1", True, [1.0]])
def test_bad_scales_are_refused(frame, name, value):
    with pytest.raises(ValueError, match=f"{name} must be a positive number"):
        ip.Ridge(FORMULA, frame, **{name: value})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda model: model.fit("ml"), ValueError, "method must be one of"),
        (lambda model: model.fit(draws=5), TypeError, "no option 'draws'"),
        (lambda model: model.fit("exact", tol=0.1), TypeError, "no option 'tol'"),
        (lambda model: model.fit(max_iter=0), ValueError, "max_iter"),
        (lambda model: model.fit(tol=0), ValueError, "tol"),
        (lambda model: model.fit(accelerate="no"), ValueError, "accelerate"),
        (lambda model: model.fit("nuts", draws=10**8), ValueError, "past the limit"),
        (lambda model: model.fit().predict(kind="y"), ValueError, "kind"),
        (lambda model: model.fit().summary(prob=90), ValueError, "prob"),
        (lambda model: model.fit().predict({"a": [1], "g": ["p"]}), ValueError, "'b'"),
        (lambda model: model.fit("exact").plot("elbo"), ValueError, "for cavi and advi"),
        (lambda model: model.fit("exact").elbo, AttributeError, "Only cavi and advi"),
    ],
)
def test_bad_calls_get_clear_errors(frame, call, error, message):
    with pytest.raises(error, match=message):
        call(ip.Ridge(FORMULA, frame))


def test_bad_data_get_clear_errors(frame):
    with pytest.raises(ValueError, match="Every predictor is constant: 'a'"):
        ip.Ridge("y ~ a", frame.assign(a=1))
    with pytest.raises(ValueError, match="'x1' has infinite"):
        ip.Ridge.from_arrays([[1, 2], [2, np.inf], [3, 1]], [1, 2, 4])


def test_size_limits_are_refused(monkeypatch):
    model = ip.Ridge.from_arrays(*simulate(n=20, p=1001))
    for call in (lambda: model.fit("advi"), model.compare):
        with pytest.raises(ValueError, match="at most 1,000 columns"):
            call()
    monkeypatch.setattr(system, "MAX_FACTORISED", 10)
    with pytest.raises(ValueError, match="needs a factorisation"):
        model.fit("exact")
