"""Leading eigenvectors of Brownian kernels, against the kernel itself and the exact fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from textbook import Textbook, kernel_matrix, table

import iprior_pymc as ip
from iprior_pymc.design import growth
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.solvers import cross_products
from iprior_pymc.solvers.choice import choose


def test_features_are_the_kernels_leading_eigenvectors():
    data = table(0, 80)
    design = ip.Regression("y ~ fbm(x)", data).design
    features = Truncated(design, {0: 20})  # enough knots for every input
    right = features[(0,)].right(design.cell_of_row)
    values, vectors = np.linalg.eigh(kernel_matrix("fbm x", {}, data, data))
    assert_allclose(
        right @ right.T, vectors[:, -20:] * values[-20:] @ vectors[:, -20:].T, atol=1e-9
    )
    new = data.assign(x=1.5 * data["x"])
    found = features.diagonals(design.read(new), np.empty(0), np.array([True]))[0]
    assert_allclose(found, kernel_matrix("fbm x", {}, new, data, new).diagonal())


def test_tables_of_knots_give_the_same_likelihood_as_dense_features(monkeypatch):
    model = ip.Regression("y ~ arm * fbm(x) + b * fbm(a) + t", table(0, 1500), weights="w")
    features, values = Truncated(model.design, {1: 6, 3: 5}), np.full(8, 0.7)
    point = model._problem_on(dense := choose(features, model.pooled)).point(values)
    monkeypatch.setattr(cross_products, "CHUNK_VALUES", 0)
    found = choose(features, model.pooled).evaluate(point)
    assert_allclose(np.hstack(found), np.hstack(dense.evaluate(point)), rtol=1e-7, atol=1e-7)


SIGNALS = {
    "smooth": lambda x: np.sin(2 * x),
    "step": lambda x: 2.0 * (x > 0),
    "fast": lambda x: 1.5 * np.sin(15 * x),
}


@pytest.mark.parametrize(
    ("terms", "written", "signal"),
    [
        *(("fbm(x) + fbm(a) + b", "fbm x + fbm a + linear b", signal) for signal in SIGNALS),
        ("fbm(x) + fbm(a) + (1 | school)", "fbm x + fbm a + random school", "smooth"),
        ("school * fbm(x)", "pearson school + fbm x + pearson school * fbm x", "smooth"),
    ],
)
def test_the_fit_is_within_a_tenth_of_an_sd_of_the_exact_one(terms, written, signal):
    data, rng = table(0, 400), np.random.default_rng(0)
    data["x"], school = rng.uniform(-2, 2, 400), rng.integers(25, size=400)
    data["school"] = school.astype(str)
    own = rng.normal(size=25)[school] * ("school" in terms) * (1 + data["x"] * ("*" in terms))
    data["y"] = SIGNALS[signal](data["x"]) + np.cos(data["a"]) * ("(a)" in terms) + own
    data["y"] += rng.normal(0, 0.5, 400)
    fit = ip.Regression(f"y ~ {terms}", data.astype({"school": "category"})).fit("ml")
    book = Textbook(written, data, dict(fit.estimates))
    mean, covariance = book.posterior(data)
    assert fit.converged
    assert "leading eigenvectors" in repr(fit) or signal == "fast"  # which may need them all
    assert fit.estimates["sigma"] == approx(0.5, abs=0.07)
    assert fit.log_likelihood == approx(book.log_likelihood(), abs=1)
    errors = (fit.predict(augment=False)["mean"] - mean) / np.sqrt(covariance.diagonal())
    assert errors.abs().max() < 0.1


def test_the_fit_ignores_order_and_units_and_is_saved(tmp_path):
    data = table(0, 600)
    other = data.assign(x=data["x"] * 1e3 + 5, a=data["a"] / 7).sample(frac=1, random_state=0)
    fit, second = (ip.Regression("y ~ fbm(x) + fbm(a) + g", d).fit("ml") for d in (data, other))
    assert_allclose(second.predict().sort_index(), fit.predict(), atol=1e-5)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(ip.load(tmp_path / "fit.nc").predict(), fit.predict(), atol=1e-9)


def test_a_rank_that_does_not_settle_is_not_converged(monkeypatch):
    monkeypatch.setattr(growth, "_MAX_ROUNDS", 1)
    data = table(0, 3000).assign(y=lambda d: d["y"] + 30 * np.sin(20 * d["x"]))
    with pytest.warns(ip.ConvergenceWarning, match="still changing at .* eigenvectors"):
        assert not ip.Regression("y ~ fbm(x) + fbm(a)", data).fit("ml").converged


def test_two_factors_too_large_to_cross_are_refused():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(5000, size=(60_000, 2)), columns=["g", "h"])
    model = ip.Regression("y ~ (1 | g) + (1 | h)", data.assign(y=rng.normal(size=len(data))))
    with pytest.raises(ValueError, match=r"5,00\d x 5,00\d matrices"):
        model.fit("ml")


def test_a_variable_with_a_far_value_is_not_truncated():
    data = table(0, 200)
    data.loc[0, "x"] = 1e5
    with pytest.warns(ip.InputWarning):
        design = ip.Regression("y ~ fbm(x) + fbm(a)", data).design
    assert list(Truncated.first(design).ranks) == [1]
