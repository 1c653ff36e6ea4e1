"""Tables as people save and type them give the clean result, or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from textbook import autoregressive, table

import iprior_pymc as ip

CLEAN = table(0)[["y", "x", "g", "w"]].round(3)


def score(data, formula="y ~ x * g", **options):
    return ip.Regression(formula, data, **options).fit("ml").log_likelihood


def with_cell(column, value):
    data = CLEAN.astype({column: object})
    data.loc[4, column] = value
    return data


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.rename(columns={"y": "\ufeffy", "x": " x "}),
        CLEAN.assign(g=CLEAN["g"] + "\xa0 "),
        CLEAN.convert_dtypes(),
        CLEAN.convert_dtypes(dtype_backend="pyarrow"),
        CLEAN.astype(object),
        CLEAN.set_axis([0] * 60),
        CLEAN.assign(g=pd.Categorical(CLEAN["g"], list("zutsrqp")), notes=None),
        CLEAN.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(CLEAN["x"], "D")),
        CLEAN.to_dict("list"),
    ],
)
def test_harmless_variants(data):
    assert score(data) == approx(score(CLEAN), abs=1e-6)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_cell("y", np.inf), r"'y' has infinite values in row\(s\) 4"),
        (with_cell("g", "n/a"), "'g' holds 'n/a'"),
        (with_cell("g", "P"), "'g' holds .* differ only in case"),
        (with_cell("x", "?"), r"'x' is text that reads as numbers.*apart from '\?'"),
        (with_cell("x", "\u22121.5").astype({"x": str}), "'x' is text .* such as '\u22121.5'"),
        (with_cell("y", "12 kg"), "'y' must hold real numbers.*'12 kg' in row 4"),
        (
            CLEAN.assign(x=CLEAN["x"].astype(str).str.replace(".", ",")),
            "'x' is text that reads as n",
        ),
        (CLEAN.assign(x=CLEAN["w"].map("${:.2f}".format)), "'x' is text that reads as numbers"),
        (CLEAN.assign(x=CLEAN["w"].map("{:.1f} kg".format)), "'x' is text that reads as numbers"),
        (CLEAN.assign(x=pd.date_range("2020", periods=60).strftime("%d %b %Y")), "'x' .* dates"),
        (CLEAN.assign(x=pd.date_range("2020", periods=60).strftime("%m/%d/%y")), "'x' .* dates"),
        (CLEAN.assign(x=0.3), "'x' is the same in every row"),
        (CLEAN.assign(x=[0.3, 0.1 + 0.2] * 30), "'x' is the same in every row"),
        (CLEAN.assign(y=1), "'y' is the same in every row"),
        (CLEAN.set_axis(["y", "x", "g", "x "], axis=1), "'x' appears 2 times"),
        (pd.read_csv(io.StringIO(CLEAN.to_csv(sep=";"))), "separator"),
        (CLEAN[:1], "at least 2"),
    ],
)
def test_bad_tables(data, message):
    with pytest.raises(ValueError, match=message):
        score(data)


def test_numbers_as_labels_need_saying():
    data = CLEAN.assign(g=CLEAN["g"].map(lambda label: str(ord(label))))
    with pytest.raises(ValueError, match=r"C\(g\)"):
        score(data)
    assert score(data, "y ~ x * C(g)") == approx(score(CLEAN))


def test_a_saved_index_is_not_swept_up_by_dot():
    with pytest.raises(ValueError, match="'Unnamed: 0'"):
        score(pd.read_csv(io.StringIO(CLEAN.to_csv())), "y ~ .")


def test_a_constant_column_inside_a_kernel_is_harmless():
    assert score(CLEAN.assign(k=5.0), "y ~ fbm(x, w, k)") == approx(score(CLEAN, "y ~ fbm(x, w)"))


def test_series_and_frames_are_aligned_by_their_index():
    correlation = pd.DataFrame(autoregressive(60))
    shuffled = CLEAN.sample(frac=1, random_state=0)
    found = score(shuffled, weights=CLEAN["w"], error_correlation=correlation)
    assert found == approx(score(CLEAN, weights="w", error_correlation=correlation.to_numpy()))
    saved = correlation.rename(columns=str)
    assert score(shuffled, weights="w", error_correlation=saved) == approx(found)
    with pytest.raises(ValueError, match="labels do not match"):
        score(CLEAN.set_axis(range(100, 160)), error_correlation=correlation)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "x"}, "'x' has negative weights"),
        ({"weights": [1, 2]}, "weights has shape"),
        ({"offset": "g"}, "'g' must hold real numbers"),
        ({"error_correlation": np.eye(3)}, "has shape"),
        ({"error_correlation": np.full((60, 60), "a")}, "only numbers"),
        ({"error_correlation": 2 * np.eye(60)}, "ones on its diagonal"),
        ({"error_correlation": np.ones((60, 60))}, "not positive definite"),
        ({"fixed": {"lambda": 1}}, r"lambda\[x\]"),
        ({"fixed": {"psi": 1, "sigma": 1}}, "both psi and sigma"),
        ({"fixed": {"tau": -1}}, "tau must be a positive"),
        ({"interactions": "sum"}, "'scaled', 'product'"),
        ({"nystrom": 0.5}, "nystrom must be a whole number"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        score(CLEAN, **options)


@pytest.mark.parametrize("options", [{"fixed": [1]}, {"priors": "flat"}, {"weights": {"a": 1}}])
def test_options_of_the_wrong_type(options):
    with pytest.raises(TypeError, match=f"{next(iter(options))} must be"):
        score(CLEAN, **options)


@pytest.mark.parametrize(
    ("name", "shape", "labels"),
    [
        ("aerobic", (30, 7), []),
        ("arrhythmia", (451, 195), ["diagnosis"]),
        ("btb", (919, 4), ["spoligotype"]),
        ("cattle", (660, 4), ["id", "group"]),
        ("hsb", (7185, 3), ["school"]),
        ("igf", (237, 3), ["lot"]),
        ("ozone", (366, 13), []),
        ("pollution", (60, 16), []),
        ("smoking", (54, 4), ["study", "group"]),
        ("tecator", (215, 103), []),
        ("vowel", (990, 12), ["subset", "vowel"]),
    ],
)
def test_datasets(name, shape, labels):
    data = ip.datasets.load(name)
    assert data.shape == shape
    assert list(data.select_dtypes(exclude="number")) == labels
    assert "Credit:" in data.attrs["description"]
    assert ("permission note is attached" in ip.datasets.describe(name)) == (name == "tecator")


@pytest.mark.parametrize("terms", ["g", "(1 | g)", "(1 | h/g)"])
def test_every_kind_of_factor_questions_its_labels(terms):
    data = pd.DataFrame({"g": list("abcd" * 6), "h": list("xyz" * 8), "y": np.arange(24.0) % 5})
    for mark in ("n/a", "#VALUE!"):
        marked = data.assign(g=data.g.mask(data.index == 0, mark))
        with pytest.raises(ip.InputError, match=f"'g' holds '{mark}', which may mark a missing"):
            ip.Regression(f"y ~ {terms}", marked)
        ip.Regression(f"y ~ {terms}", marked.astype({"g": "category"}))
    with pytest.warns(ip.InputWarning, match="'g' holds 'a ' and 'a', which were read as one"):
        ip.Regression(f"y ~ {terms}", data.assign(g=data.g.mask(data.index == 0, "a ")))
