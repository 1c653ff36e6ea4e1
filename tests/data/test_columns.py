"""Every model reads labels, text, ids, dates and odd types alike."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from every_model import CLEAN, build, every_model, fit, means, run, warned
from numpy.testing import assert_allclose

import iprior_pymc as ip

pytestmark = pytest.mark.filterwarnings("error::iprior_pymc.InputWarning")
CODED = CLEAN.assign(g=CLEAN["g"].map(ord))
STEPS = (CLEAN["x"] * 1000).round().astype(int) + 5000  # whole numbers, exact in any type


def respelt(data, column, change):
    values = data[column].astype(object)
    return data.assign(**{column: values.mask(np.arange(60) % 2 == 0, values.map(change))})


@every_model
def test_levels_match_whatever_their_order_or_type(kind):
    fitted = fit(kind, "x + C(g)", CODED)
    unused = pd.CategoricalDtype([200, *np.unique(CODED["g"])[::-1]], ordered=True)
    for dtype in (float, np.float32, "Int64", object, unused):
        other = CODED.astype({"g": dtype})
        assert_allclose(means(fitted, other[7:12]), means(fitted)[7:12])
        assert_allclose(means(fit(kind, "x + C(g)", other), CODED), means(fitted))


@every_model
def test_dates_and_fractions_as_labels_match_across_types(kind, tmp_path):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(CODED["g"], "D")
    for g, other in ((days.dt.date, days), ((CODED["g"] / 10).astype("f4"), CODED["g"] / 10)):
        fit(kind, "C(g)", CLEAN.assign(g=g.astype("category"))).save(tmp_path / "fit.nc")
        found = means(ip.load(tmp_path / "fit.nc"), CLEAN.assign(g=other))
        assert_allclose(found, means(fit(kind, "g")), rtol=1e-5)


@every_model
def test_one_level_spelt_two_ways_is_merged_aloud(kind):
    clean, coded = fit(kind, "x + g"), fit(kind, "x + C(g)", CODED)
    spaced = respelt(CLEAN, "g", "{} ".format)
    for terms, data, known in [
        ("g", spaced, clean),
        ("g", spaced.astype({"g": "category"}), clean),
        ("C(g)", respelt(CODED, "g", str), coded),
    ]:
        with warned("'g' holds .* read as one level"):
            fitted = fit(kind, f"x + {terms}", data)
        assert_allclose(means(fitted), means(known))
        with warned("'g' holds .* read as the training data's level"):
            assert_allclose(means(known, data), means(known))


@every_model
def test_labels_that_look_alike_are_never_merged_or_passed_over(kind):
    cased = respelt(CLEAN, "g", str.upper)
    with pytest.raises(ip.InputError, match="differ only in case"):
        build(kind, "g", cased)
    for terms, data in [
        ("C(g)", cased),
        ("g", cased.astype({"g": "category"})),
        ("C(g)", respelt(CODED, "g", "0{}".format)),
        ("g", respelt(CLEAN, "g", "{}.".format)),
        ("g", CLEAN.assign(g=["New York", "NewYork", "z"] * 20)),
        ("g", CLEAN.assign(g=["\xe9", "e\u0301", "z"] * 20)),
    ]:
        with warned("'g' holds .* kept as separate levels"):
            build(kind, terms, data)
    with pytest.raises(ip.InputError, match=r"'g' has level '[A-Z]'.* they have '[a-z]'"):
        fit(kind, "g").predict(cased)


def test_a_misspelt_level_does_not_become_a_new_group():
    new = CLEAN[:1].assign(g="P")
    with pytest.raises(ip.InputError, match="they have 'p'"):
        fit("Regression", "g").predict(new, new_groups="average")
    with warned("they have 'p'"):
        fit("Regression", "C(g)").predict(new, new_groups="average")


def test_the_classes_of_a_response_follow_the_same_rules():
    with warned("'c' holds .* read as one level"):
        assert build("Probit", "x", respelt(CLEAN, "c", " {}".format)).classes == ["no", "yes"]
    with warned("'c' holds .* kept as separate"):
        build("Probit", "x", respelt(CLEAN, "c", str.title).astype({"c": "category"}))
    numbered = CLEAN.assign(c=(CLEAN["c"] == "yes").astype(int))
    fitted = fit("Probit", "x", numbered, event=0)
    with warned("'c' holds '[01]', which was read as"):
        assert_allclose(
            fitted.log_predictive(numbered.astype({"c": str})), fitted.log_predictive(numbered)
        )


DAYS = pd.date_range("2020", periods=60, freq="37h")
TEXT = {
    "numbers": ["{0},5", "1 2{0:02}", "{0}%", "{0}kg", "{0} days", "CHF {0}.50", "{0}e-3"],
    "dates": [
        "{1:%Y-%m-%dT%H:%M:%SZ}",
        "{1:%A, %d %B %Y}",
        "{1.day}th of May {1.year}",
        "{1.day} janvier 2020",
        "{1:%m/%d/%Y, %I:%M %p}",
        "{1:%Y%m%dT%H%M}",
        "2020-W{0:02}",
        "{1:%d-%b}",
    ],
}


@pytest.mark.parametrize("kind", ["Regression", "Ridge"])
def test_text_never_becomes_a_level_for_each_value(kind):
    for what, forms in TEXT.items():
        for form in forms:
            values = [form.format(i, day) for i, day in enumerate(DAYS)]
            with pytest.raises(ip.InputError, match=f"'x' is text that reads as {what}.*such as"):
                build(kind, "x", CLEAN.assign(x=values))
    with warned("'x' has 60 levels in 60 rows"):
        build(kind, "x", CLEAN.assign(x=[f"note {i}" for i in range(60)]))
    with warned("'x' is categorical, but .* such as '0,5'"):
        build(kind, "x", CLEAN.assign(x=pd.Categorical([f"{i // 2},5" for i in range(60)])))
    for form in ("S{:03}", "plot-{}", "#{}"):
        build(kind, "x", CLEAN.assign(x=[form.format(i // 2) for i in range(60)]))


@every_model
def test_ids_used_as_numbers(kind):
    blocks, codes = np.arange(60) // 5, np.tile(np.arange(12) ** 3 + 4001, 5)
    columns = {"id": blocks, "patientID": blocks * 7.0, "school": blocks % 4, "tank": blocks}
    for name, values in (columns | {"ward": codes}).items():
        data = CLEAN.assign(**{name: values})
        with warned(rf"looks like an id.*C\({name}\)"):
            build(kind, f"x + {name}", data)
        build(kind, f"x + C({name})", data)
        build(kind, f"x + linear({name})", data)
    numbers = {"age": blocks, "week": blocks, "n": blocks, "born": blocks + 1990, "lipid": STEPS}
    build(kind, " + ".join(numbers), CLEAN.assign(**numbers))


@pytest.mark.parametrize("name", ip.datasets.names())
def test_only_ids_of_the_bundled_data_look_like_ids(name):
    from iprior_pymc.data.table import likely_ids

    data = ip.datasets.load(name).dropna()
    assert likely_ids(data) == []
    ids = [each for each in ("id", "school", "lot") if each in data]
    assert likely_ids(data.assign(**{each: data[each].cat.codes for each in ids})) == ids


START = pd.Timestamp("2024-05-06 07:08:09").as_unit("ns")
EXACT = {
    "near 1e9": STEPS / 1024 + 1e9,
    "near 1e-9": STEPS * 1e-12,
    "large integers": STEPS + START.value,
    "nanoseconds": START + pd.to_timedelta(STEPS, "ns"),
    "zoned": (START + pd.to_timedelta(STEPS, "us")).dt.tz_localize("Asia/Tokyo"),
    "arrow": (START + pd.to_timedelta(STEPS, "ns")).astype("timestamp[ns, tz=UTC][pyarrow]"),
    "dates": STEPS.map(lambda days: dt.date(1600, 1, 1) + dt.timedelta(days * 30)),
    "durations": pd.to_timedelta(STEPS, "ns"),
    "timedeltas": pd.Series([dt.timedelta(seconds=each) for each in STEPS], dtype=object),
    "decimals": STEPS.map(Decimal),
}


@every_model
def test_origins_and_units_cost_no_accuracy(kind, tmp_path):
    terms = "fbm(x)" if kind in ("Regression", "Probit") else "x * a"
    expected = means(fit(kind, terms, CLEAN.assign(x=STEPS)[:40]), CLEAN.assign(x=STEPS))
    for name, x in EXACT.items():
        fitted = fit(kind, terms, CLEAN.assign(x=x)[:40])
        if kind == "Ridge":  # one format holds every model's table
            fitted.save(tmp_path / "fit.nc")
            fitted = ip.load(tmp_path / "fit.nc")
        assert_allclose(means(fitted, CLEAN.assign(x=x)), expected, rtol=1e-7, err_msg=name)


def test_a_difference_of_dates_keeps_its_nanoseconds():
    data = CLEAN.assign(start=pd.date_range("2020", periods=60, unit="ns"), x=STEPS)
    data["end"] = data["start"] + pd.to_timedelta(STEPS, "ns")
    assert_allclose(means(fit("Ridge", "I(end - start)", data)), means(fit("Ridge", "x", data)))


def test_a_lost_time_zone_is_reported():
    fitted = fit("Regression", "x", CLEAN.assign(x=EXACT["zoned"]))
    in_london = CLEAN.assign(x=EXACT["zoned"].dt.tz_convert("Europe/London"))
    assert_allclose(means(fitted, in_london), means(fitted))
    with warned("'x' has a time zone in only one"):
        fitted.predict(CLEAN.assign(x=EXACT["zoned"].dt.tz_localize(None)))


@every_model
def test_values_too_extreme_to_square(kind):
    for unit in (1e200, 1e-200):
        with pytest.raises(ip.InputError, match=r"'x' varies by .* Change its unit"):
            build(kind, "x", CLEAN.assign(x=CLEAN["x"] * unit))
    with pytest.raises(ip.InputError, match="too extreme"):
        build(kind, "x * a", CLEAN.assign(x=CLEAN["x"] * 1e90, a=CLEAN["a"] * 1e90))


@every_model
def test_other_kinds_of_table(kind):
    data = CLEAN.assign(x=STEPS, y=(CLEAN["y"] * 64).round() / 64, flag=CLEAN["a"] > 0)
    fitted, polars = fit(kind, "x + g + flag", data), pl.from_pandas(data)
    for other in (
        data.convert_dtypes(),
        data.convert_dtypes(dtype_backend="pyarrow"),
        data.astype({"x": np.float32, "y": np.float32}),
        polars,
        polars.cast({"g": pl.Categorical, "c": pl.Enum(["yes", "no"]), "x": pl.UInt16}),
        pa.Table.from_pandas(data),
    ):
        assert_allclose(means(fit(kind, "x + g + flag", other), other), means(fitted))
    with pytest.raises(TypeError, match="not LazyFrame"):
        build(kind, "x", polars.lazy())


def test_polars_columns_as_options():
    polars = pl.from_pandas(CLEAN)
    expected = means(fit("Regression", "x", weights="w"))
    assert_allclose(means(fit("Regression", "x", polars, weights=polars["w"])), expected)
    fitted = run(ip.Ridge.from_arrays(polars["x", "g"], polars["y"]))
    assert_allclose(means(fitted, polars), means(fit("Ridge", "x + g")))


@every_model
def test_odd_names_stay_distinct_everywhere(kind, tmp_path):
    names = {"x": "a b", "a": "a.b", "w": "$é/<i>$", "g": "grüne $^$"}
    data = CLEAN.assign(g=CLEAN["g"] + "/$_$<b>").rename(columns=names)
    fitted = fit(kind, " + ".join(f"`{name}`" for name in names.values()), data)
    assert_allclose(means(fitted), means(fit(kind, "x + a + w + g")), rtol=1e-6)
    assert "<i>" not in fitted._repr_html_()
    fitted.plot().figure.canvas.draw()
    fitted.sample_posterior_predictive(draws=4)
    fitted.save(tmp_path / "größe $.nc")
    assert repr(ip.load(tmp_path / "größe $.nc")) == repr(fitted)


@pytest.mark.parametrize("kind", ["Regression", "Ridge"])
def test_a_duplicated_predictor_changes_no_prediction(kind):
    data = CLEAN.assign(copy=CLEAN["g"] + "2")
    assert_allclose(means(fit(kind, "g + copy", data)), means(fit(kind, "g")), rtol=1e-4)
