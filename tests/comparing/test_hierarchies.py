import numpy as np
import pandas as pd
import pytest
from scipy import stats

import iprior_pymc as ip
from iprior_pymc.comparing.hierarchies import _hierarchies


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(80, 5)), columns=list("abcde"))
    frame["g"] = rng.choice(["p", "q"], 80)
    frame["y"] = frame["a"] * np.where(frame["g"] == "p", 2, 0) + 0.5 * rng.normal(size=80)
    return frame


@pytest.mark.parametrize(
    ("terms", "always", "count"),
    [
        ("a * b", (), 5),  # Dedekind's numbers, less one: 5, 19, 167
        ("a * b * c", (), 19),
        ("a * b * c * d", (), 167),
        ("(a + b + c) ** 2", (), 1 + 3 + 3 * 2 + 8),
        ("a + b + c", (), 8),
        ("a + a:b", (), 5),
        ("a * b + c", "c", 5),
        ("a * b * c", ["a:b"], 1 + 4 + 1),
    ],
)
def test_the_models_are_those_counted_by_hand(data, terms, always, count):
    found = _hierarchies(ip.Regression(f"y ~ {terms}", data), always)
    assert len(found) == len(set(map(frozenset, found))) == count


def test_each_row_is_the_fit_of_its_formula(data):
    search = ip.search_interactions("y ~ a * g", data)
    assert set(search.fits) == {"y ~ 1", "y ~ a", "y ~ g", "y ~ a + g", "y ~ a * g"}
    assert search.best.model.terms == ["a", "g", "a:g"] and search.terms.iloc[0].all()
    refits = {f: ip.Regression(f, data).fit("ml") for f in search.fits if f != "y ~ 1"}
    by_hand = ip.compare(refits, by="bic")
    assert np.allclose(search.table.loc[by_hand.index, "bic"], by_hand["bic"])
    assert np.allclose(search.fits["y ~ a"].predict(data), refits["y ~ a"].predict(data))
    null = stats.norm.logpdf(data["y"], data["y"].mean(), data["y"].std(ddof=0)).sum()
    assert search.table.loc["y ~ 1", "bic"] == pytest.approx(2 * np.log(80) - 2 * null)
    assert "y ~ a * g" in repr(search) and "<table" in search._repr_html_()


def test_every_model_has_the_rows_that_are_complete_for_the_largest(data):
    gappy = data.assign(b=data["b"].mask(data.index < 7))
    with pytest.warns(ip.InputWarning, match="7 of 80") as caught:
        search = ip.search_interactions("y ~ a + b", gappy)
    assert len(caught) == 1
    assert search.table.equals(ip.search_interactions("y ~ a + b", data[7:]).table)


def test_noise_gives_the_intercept_alone(data):
    assert ip.search_interactions("e ~ a * g", data).table.index[0] == "e ~ 1"


def test_probit_by_loo_is_compare_of_the_fits(data):
    labelled = data.assign(y=data["y"] > 0)
    search = ip.search_interactions("y ~ a * g", labelled, model=ip.Probit, by="loo")
    assert search.best.method == "ep"
    pd.testing.assert_frame_equal(search.table, ip.compare(search.fits), atol=1e-3)


def test_options_follow_the_terms_that_they_belong_to(data):
    fixed = {"lambda[fbm(a)]": 0.3, "hurst[fbm(a)]": 0.8, "sigma": 1.0}
    model = ip.Regression("y ~ a + fbm(a)", data, fixed=fixed, weights=np.linspace(1, 2, 80))
    fits = ip.search_interactions(model).fits
    assert fits["y ~ fbm(a)"].model.fixed == {"lambda[a]": 0.3, "hurst[a]": 0.8, "sigma": 1.0}
    assert fits["y ~ a"].model.fixed == {"sigma": 1.0}
    assert all(fit.model.observations.weights[-1] == 2 for fit in fits.values())


def test_awkward_names_and_patterns_are_written_back(data):
    frame = data.rename(columns={"y": "y $", "a": "a b", "g": "in", "b": "w 1", "c": "w 2"})
    formula = "I(`y $` * 2) ~ fbm(`a b`, hurst=0.7) + `in` + `in`:linear(cols('w *'))"
    search = ip.search_interactions(formula, frame, always="in")
    assert len(search.fits) == 6
    for name, fit in search.fits.items():
        assert sorted(fit.model.terms) == sorted(search.terms.columns[search.terms.loc[name]])
        assert ip.Regression(name, frame).terms == fit.model.terms


@pytest.mark.parametrize(("by", "score"), [("bic", "bic"), ("loo", "elpd")])
def test_models_that_interpolate_come_last(data, by, score):
    with pytest.warns(ip.ConvergenceWarning, match="2 model.*interpolate") as caught:
        table = ip.search_interactions("y ~ a + b", data.assign(b=2 * data["y"]), by=by).table
    assert len(caught) == 1 and table["converged"].tolist() == [True, True, False, False]
    assert table[score][2:].isna().all() and table["weight"].sum() == pytest.approx(1)


def test_bad_searches_are_refused_before_any_fit(data, monkeypatch):
    monkeypatch.delattr(ip.Regression, "fit")
    for options, message in [
        ({"formula": "y ~ a * b * c * d * e * g"}, "more than 500"),
        ({"method": "nuts"}, "no maximised marginal likelihood"),
        ({"always": "b"}, "always must be one of"),
        ({"n_jobs": 0}, "n_jobs"),
    ]:
        with pytest.raises(ip.InputError, match=message):
            ip.search_interactions(**{"formula": "y ~ a * g", "data": data} | options)
    with pytest.raises(TypeError, match="hierarchy=True"):
        ip.search_interactions("y ~ a * g", data, model=ip.Selection)
