"""Far values are found, and ordinary columns have none."""

import numpy as np
import pandas as pd
import pytest

import iprior_pymc as ip
from iprior_pymc.data import table

ORDINARY = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "rare indicator": lambda rng, n: 1.0 * (rng.random(n) < 0.01),
    "counts": lambda rng, n: 1.0 * rng.negative_binomial(0.3, 0.05, n),
    "mostly zeros": lambda rng, n: (rng.random(n) < 0.05) * rng.lognormal(5, 1, n),
    "doses": lambda rng, n: 10.0 ** rng.integers(0, 5, n),
}


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("rows", [30, 500])
def test_ordinary_columns_seldom_have_far_values(kind, rows):
    values = ORDINARY[kind](np.random.default_rng(0), (rows, 1000))
    assert table.far_values(values).any(axis=0).mean() < 0.02


@pytest.mark.parametrize("name", ip.datasets.names())
def test_shipped_data_keep_their_ordinary_moments(name):
    values = ip.datasets.load(name).select_dtypes("number").dropna().to_numpy(dtype=float)
    centre, spread = table.resistant_moments(values, ddof=1)
    np.testing.assert_array_equal(centre, values.mean(axis=0))
    np.testing.assert_array_equal(spread, values.std(axis=0, ddof=1))


@pytest.mark.parametrize("far", [[9999], [-99], [9999] * 30, [-999, 99, 1e12]])
@pytest.mark.parametrize("levels", [2, 5, 10_000])
def test_far_values_are_left_out_in_any_unit(far, levels):
    rng = np.random.default_rng(1)
    rest, weights = rng.integers(0, levels, 500) / (levels - 1), rng.random(500 + len(far))
    values = np.r_[far, rest]
    for each in (values, 1e6 - 1e-3 * values):
        assert np.flatnonzero(table.far_values(each)).tolist() == list(range(len(far)))
    np.testing.assert_allclose(table.resistant_moments(values), [rest.mean(), rest.std()])
    centre, spread = table.resistant_moments(values, weights)
    assert centre == pytest.approx(np.average(rest, weights=weights[len(far) :]))
    assert spread**2 == pytest.approx(np.cov(rest, aweights=weights[len(far) :], ddof=0))


def test_a_long_column_is_judged_as_a_matrix_is():
    values = np.random.default_rng(2).normal(size=(30_000, 2))
    values[7, 1] = 99
    for column, far in zip(values.T, table.far_values(values).T, strict=True):
        np.testing.assert_array_equal(table.far_values(column), far)
    assert np.flatnonzero(far).tolist() == [7]


def test_the_warning_names_the_column_row_and_value():
    column = pd.Series([*range(20), 9999], index=[*range(20), "Total"], name="u")
    with pytest.warns(ip.InputWarning, match=r"'u' holds 9999 in row\(s\) 'Total'.* 0 to 19"):
        table.warn_of_far_values(column, table.far_values(column.to_numpy()))
