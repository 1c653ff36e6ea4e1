"""Seeded properties of every model: what must not matter, and that nothing else goes wrong."""

import warnings

import numpy as np
import pandas as pd
import pytest
from every_model import every_model, fit, means
from messy import exercise
from numpy.testing import assert_allclose

import iprior_pymc as ip

KERNEL_TERMS = ["fbm(x) + g", "x * g", "se(x, a) + g"]
LINEAR_TERMS = ["x + a + g", "x * g", "poly(x, a) + g"]
seeds = pytest.mark.parametrize("seed", range(3))


def case(kind, seed):
    rng, rows = np.random.default_rng(seed), 40
    x, a, level = rng.normal(size=rows), rng.random(rows), rng.integers(4, size=rows)
    y = np.sin(x) + a + rng.normal(size=4)[level] * (1 + x / 2) + rng.normal(0, 0.5, rows)
    data = pd.DataFrame({"y": y, "x": x, "a": a, "g": np.array([*"pqrs"])[level]})
    data["c"] = np.where(y > np.median(y), "yes", "no")
    return (KERNEL_TERMS if kind in ("Regression", "Probit") else LINEAR_TERMS)[seed], data, rng


@every_model
@seeds
def test_units_do_not_matter(kind, seed):
    terms, data, rng = case(kind, seed)
    units = dict(zip("yxa", rng.choice([-1, 1], 3) * 10 ** rng.uniform(-9, 9, 3), strict=True))
    moved = data.assign(**{name: (data[name] + 100) * unit for name, unit in units.items()})
    found = means(fit(kind, terms, moved))
    found = found if kind == "Probit" else found / units["y"] - 100
    assert_allclose(found, means(fit(kind, terms, data)), atol=1e-4)


@every_model
@seeds
def test_row_order_and_level_names_do_not_matter(kind, seed):
    terms, data, rng = case(kind, seed)
    expected, order = means(fit(kind, terms, data)), rng.permutation(len(data))
    assert_allclose(means(fit(kind, terms, data.iloc[order])), expected[order], atol=1e-6)
    names = dict(zip("pqrs", rng.permutation(["z", "é", "B 2", "a"]), strict=True))
    renamed = data.assign(g=data["g"].map(names), c=data["c"].replace("yes", "a yes"))
    found = means(fit(kind, terms, renamed))
    assert_allclose(1 - found if kind == "Probit" else found, expected, atol=1e-4)


@every_model
@seeds
def test_a_loaded_fit_is_the_saved_one(kind, seed, tmp_path):
    terms, data, rng = case(kind, seed)
    saved = fit(kind, terms, data.set_axis(rng.integers(30, size=len(data))))
    saved.save(tmp_path / "fit.nc")
    loaded, new = ip.load(tmp_path / "fit.nc"), data.assign(x=rng.normal(size=len(data)))
    pd.testing.assert_frame_equal(loaded.predict(new), saved.predict(new))
    pd.testing.assert_frame_equal(loaded.summary(), saved.summary())


@every_model
def test_random_formulas_on_messy_tables_fit_or_raise_input_error(kind, tmp_path):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fitted = [exercise(kind, seed, tmp_path / "fit.nc") for seed in range(12)]
    assert 4 <= sum(fitted) < 12
