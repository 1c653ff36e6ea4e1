import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from textbook import table

import iprior_pymc as ip
from iprior_pymc.common import rows

CATTLE = ip.datasets.load("cattle")


@pytest.fixture(scope="module")
def growth():
    return ip.Regression("weight ~ id * fbm(time)", CATTLE[5:]).fit("ml")


@pytest.mark.parametrize("terms", ["fbm(x) * g", "se(x, a)", "poly(x) + log(w)"])
def test_a_row_predicts_the_same_alone_and_in_chunks(terms, monkeypatch):
    fit, new = ip.Regression(f"y ~ {terms}", table(0)).fit("ml"), table(1, 2500)
    new.index = new.index % 7
    whole = fit.predict(new, kind="response")
    assert whole.index.equals(new.index)
    assert list(whole) == ["mean", "sd", "lower", "upper"]
    assert_allclose(fit.predict(new[3:4], kind="response"), whole[3:4], rtol=1e-10)
    assert fit.predict(new[:0]).shape == (0, 4)
    monkeypatch.setattr(rows, "CHUNK_VALUES", 2200)
    assert_allclose(fit.predict(new, kind="response"), whole, rtol=1e-10)


@pytest.mark.parametrize("method", ["ml", "laplace"])
@pytest.mark.parametrize("terms", ["fbm(x) + fbm(a)", "g * fbm(x)", "se(x, a) + g"])
def test_many_rows_predict_as_a_few_do(terms, method):
    fit, new = ip.Regression(f"y ~ {terms}", table(0, 600)).fit(method), table(1, 60_000)
    assert fit._problem.solver_for(len(new), 1.0) is not fit._problem.solver
    assert_allclose(fit.predict(new)[:20], fit.predict(new[:20]), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("terms", ["fbm(x) * fbm(a)", "fbm(x, a) + fbm(b)"])
def test_a_small_model_with_a_surface_has_no_update_wider_than_its_rows(terms):
    assert ip.Regression(f"y ~ {terms}", table(0, 200)).solver.name == "dense"


def test_an_unseen_level_is_named(growth):
    with pytest.raises(ValueError, match=r"'id'.*'Daisy'.*new_groups"):
        growth.predict(pd.DataFrame({"id": [1, "Daisy"], "time": 5}))


def test_a_new_group_is_the_mixture_of_the_seen_ones(growth):
    shares = CATTLE["id"][5:].value_counts(normalize=True)
    each = growth.predict(pd.DataFrame({"id": shares.index, "time": 50}))
    new = pd.DataFrame({"id": ["Daisy", 7], "time": 50})
    found, mean = growth.predict(new, new_groups="average"), shares.to_numpy() @ each["mean"]
    spread = shares.to_numpy() @ (each["sd"] ** 2 + (each["mean"] - mean) ** 2)
    assert_allclose(found.iloc[0, :2], [mean, np.sqrt(spread)])
    assert_allclose(found[1:], growth.predict(new[1:]))


def test_a_new_animal_is_averaged_within_its_treatment():
    fit = ip.Regression("weight ~ (id + group) * fbm(time)", CATTLE).fit("ml")
    last = CATTLE.query("time == 133 and group == 'B'")
    found = fit.predict(last[:1].assign(id="Daisy"), new_groups="average")
    assert_allclose(found["mean"], fit.predict(last)["mean"].mean())


def test_levels_match_however_they_are_typed(growth):
    new = pd.DataFrame({"id": np.array([7, 7.0, "7", " 7 "], dtype=object), "time": 20})
    with pytest.warns(ip.InputWarning, match="was read as"):
        assert growth.predict(new)["mean"].nunique() == 1


def test_an_offset_given_as_an_array_is_asked_for_again():
    data = table(0)
    fit = ip.Regression("y ~ x", data, offset=data["a"].to_numpy()).fit("ml")
    with pytest.raises(ValueError, match="offset="):
        fit.predict(data)
    assert_allclose(fit.predict(data, offset="a"), fit.predict())


def test_later_edits_to_the_table_change_nothing():
    data = table(0)
    model = ip.Regression("y ~ x * g", data, weights="w")
    expected = ip.Regression("y ~ x * g", data.copy(), weights="w").fit("ml").predict()
    data.loc[:30, ["x", "y", "w"]] = 9.0
    assert_allclose(model.fit("ml").predict(), expected)


def test_plot_draws_the_predicted_curve_for_each_group():
    fit = ip.Regression("weight ~ group * fbm(time)", CATTLE).fit("ml")
    ax = fit.plot()
    assert [line.get_label() for line in ax.lines] == ["A", "B"]
    time, weight = ax.lines[1].get_data()
    assert_allclose(weight, fit.predict(pd.DataFrame({"time": time, "group": "B"}))["mean"])
    plt.close("all")


@pytest.mark.parametrize(
    ("terms", "label"),
    [
        ("g * arm", "g"),
        ("t + g * C(t)", "g"),
        ("x + when", "x"),
        ("se(x, a)", "fitted y"),
        ("a + fbm(when)", "when"),
        ("log(w) * g * arm", "w"),
    ],
)
def test_plot_chooses_its_axis(terms, label):
    data = table(0).assign(when=pd.date_range("2020-01-01", periods=60, tz="Europe/Paris"))
    ax = ip.Regression(f"y ~ {terms}", data).fit("ml").plot(kind="response")
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == label
    plt.close("all")


def test_users_text_stays_text():
    data = table(0).rename(columns={"x": "$\\oops{$", "g": "<script>", "y": "kg/m2"})
    data["<script>"] = data["<script>"].replace({"p": "_p", "q": "$^$"})
    fit = ip.Regression("`kg/m2` ~ `$\\oops{$` * `<script>`", data).fit("ml")
    ax = fit.plot()
    ax.figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 6 + 1  # the groups, and their band
    assert "<script>" not in fit._repr_html_() + fit.model._repr_html_()
    assert "Pearson" in repr(fit)
    assert "low rank" in repr(fit)
    plt.close("all")


def test_each_animal_is_plotted_under_its_own_treatment():
    fit = ip.Regression("weight ~ id * group * fbm(time)", CATTLE).fit("ml")
    ends = [line.get_ydata()[-1] for line in fit.plot(by="id").lines]
    assert_allclose(ends, fit.predict(CATTLE.query("time == 133"))["mean"])
    plt.close("all")


def test_plot_follows_skewed_inputs_and_the_order_of_categories():
    data = table(1).assign(size=lambda d: np.exp(3 * d["x"]))
    data["band"] = pd.cut(data["a"], 3, labels=["low", "mid", "high"])
    ax = ip.Regression("y ~ fbm(log(size))", data).fit("ml").plot()
    assert np.isin(data["size"], ax.lines[0].get_xdata()).all()
    ax = ip.Regression("y ~ band", data).fit("ml").plot()
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["low", "mid", "high"]
    plt.close("all")


def test_dates_and_numbers_are_not_interchanged():
    data = table(0).assign(when=pd.date_range("2020-01-01", periods=60))
    fit = ip.Regression("y ~ x + when", data).fit("ml")
    for change in ({"when": 2020}, {"when": "2020-01-05"}, {"x": data["when"]}):
        with pytest.raises(ValueError, match=f"'{next(iter(change))}' is unlike"):
            fit.predict(data.assign(**change))
    assert_allclose(fit.predict(data.assign(when=data["when"].dt.date)), fit.predict())
