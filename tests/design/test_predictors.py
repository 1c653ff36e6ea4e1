import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from iprior_pymc.design import predictors


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(3, 2, (40, 4)), columns=["y", "a", "b", "c"])
    frame["g"] = rng.choice(["red", "green", "blue"], 40)
    frame["t"] = rng.random(40) < 0.4
    return frame.set_axis(range(100, 140))


def kernel(read):
    standard = read.centred / read.scales
    return standard @ standard.T


def test_names_terms_and_parents(data):
    read = predictors.from_formula("y ~ a * g + t + I(a**2) + linear(b, c)", data)
    assert read.terms == ["a", "g", "t", "I(a ** 2)", "linear(b, c)", "a:g"]
    assert read.columns[:5] == ["a", "g[blue]", "g[green]", "g[red]", "t[True]"]
    assert read.term_of.tolist() == [0, 1, 1, 1, 2, 3, 4, 4, 5, 5, 5]
    assert read.parents == {3: [0], 5: [0, 1]}
    assert_allclose(read.centred[:, 0], data.a - data.a.mean())
    assert_allclose(read.sds[0], data.a.std(ddof=0))


def test_poly_gives_all_squares_and_products(data):
    read = predictors.from_formula("y ~ a + b:a + poly(a, b, degree=2)", data)
    assert sorted(read.terms) == ["a", "a:b", "a^2", "b", "b^2"]
    square = read.terms.index("a^2")
    assert read.parents[square] == [0]
    assert_allclose(read.centred[:, square] + read.means[square], (data.a - data.a.mean()) ** 2)
    raw = predictors.from_formula("y ~ a:b", data, centre_products=False)
    assert_allclose(raw.centred[:, 0] + raw.means, data.a * data.b)


@pytest.mark.parametrize("name", ["g", "t"])
def test_a_factor_gives_the_pearson_kernel(data, name):
    labels = data[name].to_numpy()
    same = labels[:, None] == labels
    read = predictors.from_formula(f"y ~ {name}", data)
    assert_allclose(kernel(read), same / same.mean(0) - 1, atol=1e-12)


def test_units_origins_and_level_names_do_not_matter(data):
    other = data.assign(
        a=data.a * 1e6 - 1e9, b=5 - data.b / 300, g=data.g.str[::-1], t=np.where(data.t, "a", "b")
    )
    formula = "y ~ poly(a, b) + a * g * t"
    first, second = (kernel(predictors.from_formula(formula, each)) for each in (data, other))
    assert_allclose(first, second, atol=1e-8)


def test_new_rows_are_coded_as_the_training_rows(data):
    read = predictors.from_formula("y ~ poly(a, b) + a * g + log(abs(c))", data)
    matrix, index = read.encode(data.drop(columns="y").iloc[[7]])
    assert_allclose(matrix, read.centred[[7]])
    assert index.tolist() == [107]
    with pytest.raises(ValueError, match=r"'g' has level.*'pink'"):
        read.encode(data.assign(g="pink"))


def test_state_rebuilds_formulas_and_arrays(data):
    arrays = predictors.from_arrays(data[["a", "b"]].to_numpy(), data.y)
    for read in (predictors.from_formula("y ~ . - c + a:g", data), arrays):
        state = read.state(extra=1)
        again = predictors.from_state(state)
        assert state.options["extra"] == 1
        assert again.columns == read.columns
        for name in ("centred", "y", "means", "scales"):
            assert_array_equal(getattr(again, name), getattr(read, name))


def test_later_edits_change_nothing(data):
    X, y = data[["a", "b"]].to_numpy(copy=True), data.y.to_numpy(copy=True)
    read = predictors.from_arrays(X, y)
    X[:], y[:] = 0, 0
    assert_allclose(read.centred + read.means, data[["a", "b"]])
    assert_array_equal(read.y, data.y)


def test_constants_are_exactly_zero_and_far_origins_are_centred():
    rng = np.random.default_rng(1)
    X = np.column_stack([np.full(999, 0.1), rng.choice([0.3, 0.1 + 0.2], 999), rng.random(999)])
    read = predictors.from_arrays(X + np.array([0, 0, 1e12]), X[:, 2])
    assert not read.centred[:, :2].any()
    assert read.scales[:2].tolist() == [1, 1]
    assert abs(read.centred[:, 2].mean()) < 1e-12


@pytest.mark.parametrize("dtype", [float, np.float32, int])
def test_arrays_cost_one_copy(dtype):
    X = np.random.default_rng(2).normal(0, 9, (2000, 500)).astype(dtype)
    tracemalloc.start()
    read = predictors.from_arrays(X, X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.05 * read.centred.nbytes
    assert_allclose(read.encode(X[3])[0], read.centred[[3]])


def test_a_frame_given_as_arrays_keeps_its_names_and_aligns_y(data):
    read = predictors.from_arrays(data[["a", "g"]], data.y[::-1])
    assert read.terms == ["a", "g"]
    assert_array_equal(read.y, data.y)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1, np.nan], [2, 3]], [1, 2], "1 row.* missing values in 'x1'"),
        ([[1, np.inf], [2, -np.inf]], [1, 2], "'x1' has infinite"),
        (np.ma.masked_equal([[1, 9], [2, 3]], 9), [1, 2], "missing values in 'x1'"),
        ([["a", "1"], ["b", "3"]], [1, 2], "'x0' must hold real numbers"),
        ([[1, 2], [3]], [1, 2], "rows of one length"),
        ([[1e200], [3e200]], [1, 2], "'x0' varies by"),
        ([[1], [2]], [1, None], "missing values in 'y'"),
        ([[1], [2]], [1, 2, 3], "2 rows and y has 3"),
        ([[1], [2]], [4, 4], "is constant"),
        ([[1]], [4], "at least 2 rows"),
    ],
)
def test_bad_arrays(X, y, message):
    with pytest.raises(ValueError, match=message):
        predictors.from_arrays(X, y)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ fbm(a)", r"fbm\(a\) is for Regression"),
        ("y ~ poly(a, offset=1)", "is for Regression"),
        ("y ~ poly(a, degree=1.5)", "whole number"),
        ("y ~ poly(a, b, degree=1000)", "past degree"),
        ("y ~ g + C(g)", "more than once"),
        ("g ~ a", "'g' must hold real numbers"),
    ],
)
def test_bad_formulas(data, formula, message):
    with pytest.raises(ValueError, match=message):
        predictors.from_formula(formula, data)


def test_a_huge_expansion_is_refused():
    frame = pd.DataFrame({"y": np.arange(30_000.0), "id": np.arange(30_000)})
    with pytest.raises(ValueError, match="'id', has 30,000"):
        predictors.from_formula("y ~ C(id)", frame)
