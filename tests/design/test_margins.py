"""A formula fits whatever the same formula fits in R, in any origin, unit or order of levels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from scipy import linalg, stats

import iprior_pymc as ip

PASTES = pd.read_csv(Path(__file__).parents[1] / "tables" / "pastes.csv")
rng = np.random.default_rng(0)
DATA = pd.DataFrame({name: rng.choice(list("pqr"), 400) for name in "abc"})
DATA = DATA.assign(x=rng.normal(5, 1, 400), z=rng.normal(-3, 1, 400), e=rng.normal(size=400))
# Each formula's rank by R 4's qr(model.matrix(...)), on three levels of each factor.
RANKS = {
    "a / x": 6,
    "a:x": 4,
    "x + a:x": 4,
    "x:z": 2,
    "x / z": 3,
    "x %in% a": 4,
    "a:b": 9,
    "a / b": 9,
    "a + b %in% a": 9,
    "a / b / c": 27,
    "(a + b) / c": 27,
    "a / (b * c)": 27,
    "a / b / x": 18,
    "(a / b) * x": 18,
    "a:b + b:c": 15,
    "a + b + c + a:b:c": 27,
    "a:x + b:x": 6,
    "a * x - a": 4,
}


@pytest.mark.parametrize("terms", RANKS)
def test_any_function_that_r_fits_is_fitted(terms):
    # With a column for every level, each term's products span what R's coding of them does.
    columns = model_matrix(terms, DATA, ensure_full_rank=False).to_numpy(dtype=float)
    assert np.linalg.matrix_rank(columns) >= RANKS[terms]
    design = ip.Regression(f"e ~ {terms}", DATA).design
    h = sum(design.gram(design.reference_shape))[np.ix_(*2 * [design.cell_of_row])]
    span = linalg.orth(np.column_stack([np.ones(len(h)), h]), 1e-10)
    assert_allclose(span @ (span.T @ columns), columns, atol=1e-7)


def test_nested_slopes_are_those_of_least_squares():
    data = DATA.assign(y=DATA["a"].map({"p": 2, "q": 3, "r": 4}) * DATA["x"] + 0.3 * DATA["e"])
    fit = ip.Regression("y ~ a / x", data).fit("ml")
    slopes = [np.polyfit(rows["x"], rows["y"], 1)[0] for _, rows in data.groupby("a")]
    assert_allclose(fit.group_effects("a").loc["x", "mean"], slopes, atol=0.01)
    assert "margins added: x" in repr(fit.model)
    assert "lambda[a:x]" in fit.estimates


def test_pastes_agree_with_lme4_however_casks_are_labelled():
    fit = ip.Regression("strength ~ batch / cask", PASTES).fit("ml")
    assert fit.model.terms == ["batch", "batch:cask"]
    assert fit.estimates["sigma"] == pytest.approx(0.823, rel=0.02)
    swapped = PASTES["cask"].mask(PASTES["batch"] < "E", PASTES["cask"].replace({"a": "z"}))
    for casks in (swapped, PASTES["batch"] + PASTES["cask"]):
        other = ip.Regression("strength ~ batch / cask", PASTES.assign(cask=casks)).fit("ml")
        assert_allclose(other.predict(), fit.predict(), rtol=1e-5)


def test_a_new_cask_is_an_average_one_of_its_batch(tmp_path):
    ip.Regression("strength ~ batch / cask", PASTES).fit("ml").save(tmp_path / "fit.nc")
    fit, new = ip.load(tmp_path / "fit.nc"), pd.DataFrame({"batch": ["A"], "cask": ["new"]})
    with pytest.raises(ip.InputError, match="'A:new'"):
        fit.predict(new)
    batch = fit.predict()["mean"][PASTES["batch"] == "A"].mean()
    assert fit.predict(new, new_groups="average")["mean"].item() == pytest.approx(batch)


def test_labels_that_hold_colons_stay_apart():
    data = pd.DataFrame({"a": ["p:q", "p"] * 5, "b": ["r", "q:r"] * 5, "y": np.arange(10)})
    assert len(ip.Regression("y ~ a:b", data).design.variables[0].levels) == 2


@pytest.mark.parametrize("terms", ["a:x", "x:z", "b / a / x"])
def test_origin_unit_and_order_of_levels_change_nothing(terms):
    data = DATA.assign(y=DATA["x"] * (DATA["z"] + (DATA["a"] == "p")) + DATA["e"])
    moved = data.assign(x=100 - 7 * data["x"], z=data["z"] + 3, a=data["a"].replace({"p": "s"}))
    first, second = (ip.Regression(f"y ~ {terms}", each).fit("ml") for each in (data, moved))
    assert_allclose(first.predict()["mean"], second.predict()["mean"], atol=2e-3)


def test_probit_and_a_term_bring_in_the_margins():
    latent = DATA["a"].map({"p": 1, "q": 1.5, "r": 2}) * (DATA["x"] - 5)
    fit = ip.Probit("y ~ a / x", DATA.assign(y=latent + DATA["e"] > 0)).fit("ep")
    assert np.abs(fit.predict().iloc[:, 1] - stats.norm.cdf(latent)).mean() < 0.05
    with pm.Model():
        assert ip.IPrior("f", "a / b + a:x", DATA).terms == ["a", "a:b", "x", "a:x"]


@pytest.mark.parametrize("terms", ["(x)**2", "(x) ^ 2", "(a:x)**2", "x %in% x"])
def test_crossing_a_term_with_itself_is_refused(terms):
    with pytest.raises(ip.InputError, match="adds nothing"):
        ip.Regression(f"e ~ z + {terms}", DATA)
