"""Incomplete rows leave a fit by position, and come back as NaN in predictions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from every_model import CLEAN, build, every_model, fit, means, response, run, silent, warned
from numpy.testing import assert_allclose, assert_array_equal
from textbook import autoregressive

import iprior_pymc as ip

pytestmark = pytest.mark.filterwarnings("error::iprior_pymc.InputWarning")
GAPS = [3, 5, 7, 9]
COMPLETE = np.setdiff1d(np.arange(60), GAPS)


def with_gaps():
    data = CLEAN.copy()
    data.loc[3, "x"], data.loc[5, "g"], data.loc[7, ["y", "c"]], data.loc[9] = None, " ", None, None
    data.loc[11, "w"] = None  # a column that the models do not use
    return data.set_axis(["r", "s", "t"] * 20)


@every_model
def test_rows_are_dropped_by_position_and_counted(kind, tmp_path):
    data, message = with_gaps(), r"4 of 60 rows .*'x' \(2\), 'g' \(2\)"
    with warned(message):
        fitted = fit(kind, "x + g", data)
    pd.testing.assert_frame_equal(data, with_gaps())
    assert_allclose(means(fitted), means(fit(kind, "x + g", CLEAN.iloc[COMPLETE])))
    assert fitted.predict().index.equals(data.index[COMPLETE])
    fitted.save(tmp_path / "fit.nc")
    for each in (fitted, ip.load(tmp_path / "fit.nc")):
        assert "4 of 60 rows" in repr(each.model)


@every_model
def test_incomplete_new_rows_give_nan_in_place(kind):
    fitted, new = fit(kind, "x + g"), with_gaps()
    methods = {"predict": [3, 5, 9], "sample_f": [3, 5, 9], "log_predictive": GAPS}
    for name, gaps in methods.items():
        method = getattr(fitted, name)
        found = pd.DataFrame(method(new))
        assert found.index.equals(new.index)
        assert np.flatnonzero(found.isna().any(axis=1)).tolist() == gaps
        assert pd.DataFrame(method(new.iloc[[3, 9]])).isna().all(axis=None)
        assert len(method(new[:0])) == 0
    assert_allclose(means(fitted, new)[COMPLETE], means(fitted, CLEAN)[COMPLETE])
    assert_array_equal(means(fitted, pl.from_pandas(new)), means(fitted, new))


def test_options_with_a_value_for_each_row_lose_the_same_rows():
    weights, offset = CLEAN["w"].to_numpy(copy=True), np.ma.masked_equal(np.arange(60) / 60, 0)
    weights[20], correlation = np.nan, autoregressive(60)
    with warned(r"6 of 60 .*'weights' \(1\), 'offset' \(1\)"):
        options = {"weights": weights, "offset": offset, "error_correlation": correlation}
        found = fit("Regression", "x + g", with_gaps(), **options)
    rows = np.setdiff1d(COMPLETE, [0, 20])
    options = {"weights": weights[rows], "offset": offset.data[rows]}
    options["error_correlation"] = correlation[np.ix_(rows, rows)]
    expected = fit("Regression", "x + g", CLEAN.iloc[rows], **options)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood)

    shifted = means(found, with_gaps(), offset=offset) - means(found, CLEAN, offset=0)
    assert_allclose(shifted[rows], offset[rows])
    assert np.flatnonzero(np.isnan(shifted)).tolist() == [0, 3, 5, 9]


def test_a_weight_is_needed_only_for_a_new_observation():
    fitted, new = fit("Regression", "x", weights="w"), with_gaps()[10:13]
    assert np.isnan(means(fitted, new)).tolist() == [False, False, False]
    assert fitted.predict(new, "response")["sd"].isna().tolist() == [False, True, False]


def test_probit_classes_scores_and_trials():
    fitted, new = fit("Probit", "x + g"), with_gaps()
    assert np.flatnonzero(fitted.classify(new).isna()).tolist() == [3, 5, 9]
    drawn = fitted.sample_probabilities(new, draws=2)
    assert np.flatnonzero(drawn.isnull().all(["draw", "class"])).tolist() == [3, 5, 9]
    with warned("4 of 60"):
        assert_allclose(fitted.score(new), fitted.score(CLEAN.iloc[COMPLETE]))
    counts = CLEAN.assign(c=np.arange(60) % 3, n=pd.array([None, *[4] * 59], "Int64"))
    with warned(r"1 of 60 .*'n' \(1\)"):
        assert build("Probit", "x", counts, trials="n").counts.sum() == 4 * 59


def test_nan_is_missing_in_types_that_tell_it_from_null():
    x = pd.arrays.ArrowExtensionArray(pa.array([np.nan, None, *CLEAN["x"][2:]]))
    with warned("2 of 60"):
        build("Ridge", "x", CLEAN.assign(x=x))


def test_gaps_do_not_turn_classes_into_floats():
    with warned("1 of 60"):
        model = build("Probit", "x", CLEAN.assign(c=[np.nan, *np.arange(59) % 2]))
    assert [repr(label) for label in model.classes] == ["0", "1"]


@pytest.mark.parametrize("kind", ["Selection", "Ridge"])
@pytest.mark.parametrize("form", [np.asarray, np.ma.masked_invalid, np.ndarray.tolist])
def test_arrays(kind, form):
    X, y = CLEAN[["x", "a"]].to_numpy(copy=True), CLEAN["y"].to_numpy(copy=True)
    X[3, 1], y[7], rows = np.nan, np.nan, np.setdiff1d(np.arange(60), [3, 7])
    with warned(r"2 of 60 .*'y' \(1\), 'x1' \(1\)"):
        fitted = run(getattr(ip, kind).from_arrays(form(X), form(y)))
    assert_allclose(means(fitted), means(fit(kind, "x + a", CLEAN.iloc[rows])))
    assert fitted.predict().index.tolist() == rows.tolist()
    assert np.flatnonzero(np.isnan(means(fitted, form(X)))).tolist() == [3]
    assert_allclose(means(fitted, form(X))[rows], means(fitted))


@every_model
def test_what_cannot_be_dropped(kind):
    name, odd = response(kind), np.arange(60) % 2 == 1
    cases = {
        "'x': every value is missing": ("x", CLEAN.assign(x=None)),
        r"0 row\(s\), after dropping 60 of 60": (
            "x",
            CLEAN.assign(x=CLEAN["x"].where(odd), **{name: CLEAN[name].mask(odd)}),
        ),
        r"'x' has infinite values in row\(s\) 0": ("x", CLEAN.assign(x=[np.inf, *range(59)])),
        r"'log\(x\)' has no finite value in row\(s\) 0": ("log(x)", CLEAN.assign(x=range(60))),
    }
    for message, (terms, data) in cases.items():
        with silent(), pytest.raises(ip.InputError, match=message):
            build(kind, terms, data)
    with pytest.raises(ip.InputError, match="'x' has infinite"):
        fit(kind, "x").predict(CLEAN.assign(x=-np.inf))
