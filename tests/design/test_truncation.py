"""Leading eigenvectors of kernels and products, against the kernel itself and the exact fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from textbook import Textbook, centred, distance, kernel_matrix, table

import iprior_pymc as ip
from iprior_pymc.design import detail, eigenvectors, growth
from iprior_pymc.design.eigenvectors import leading_products
from iprior_pymc.design.spectra import landmarks
from iprior_pymc.design.spectra.harmonics import Harmonics
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.solvers import columns


@pytest.mark.parametrize(
    ("term", "written", "values"),
    [
        ("fbm(x)", "fbm x", {}),
        ("fbm(x, hurst=0.8)", "fbm x", {"hurst[x]": 0.8}),
        ("matern(x, a, lengthscale=2)", "matern1.5 x a", {"lengthscale[x, a]": 2}),
    ],
)
def test_features_are_the_kernels_leading_eigenvectors(term, written, values):
    data = table(0, 80)
    design = ip.Regression(f"y ~ {term}", data).design
    features = Truncated(design, {(0,): 20})  # enough nodes for every input
    right = features[(0,)].right(design.cell_of_row)
    sizes, vectors = np.linalg.eigh(kernel_matrix(written, values, data, data))
    vectors, sizes = vectors[:, -20:], sizes[-20:]
    assert_allclose(right @ right.T, vectors * sizes @ vectors.T, atol=1e-9)
    new = data.assign(x=1.5 * data["x"])
    found = features.diagonals(design.read(new), np.empty(0), np.array([True]))[0]
    assert_allclose(found, kernel_matrix(written, values, new, data, new).diagonal(), rtol=1e-6)


@pytest.mark.parametrize("hurst", [0.5, 0.8])
def test_harmonics_give_the_periodic_kernel_at_any_shape(hurst):
    data, shape = table(0, 500), np.array([hurst])
    design = ip.Regression("y ~ periodic(x, period=5, hurst='estimate')", data).design
    features, turns = Truncated(design, {(0,): 100}), 2 * np.pi * data["x"] / 5
    circle = pd.DataFrame({"u": np.cos(turns), "v": np.sin(turns)}).to_numpy() * 5 / (2 * np.pi)
    kernel = centred(lambda u, v: -0.5 * distance(u, v) ** (2 * hurst), circle, circle)
    own, inputs = features[(0,)], design.read(data)
    assert isinstance(own.spectrum, Harmonics)
    found = own.left(inputs, shape) @ own.right(design.cell_of_row).T
    assert np.linalg.norm(found - kernel) < 3e-3 * np.linalg.norm(kernel)  # as the tail 1 / j ** 2
    diagonal = features.diagonals(inputs, shape, np.array([True]))[0]
    assert_allclose(diagonal, kernel.diagonal(), atol=1e-3)


def test_a_product_keeps_the_largest_products_of_eigenvalues():
    rng = np.random.default_rng(0)
    spectra = [np.sort(rng.exponential(size=count) ** 3)[::-1] for count in (30, 4, 17)]
    values, (i, j, k) = leading_products(spectra, 50)
    assert_allclose(values, np.sort(np.einsum("i,j,k", *spectra), axis=None)[::-1][:50])
    assert_allclose(values, spectra[0][i] * spectra[1][j] * spectra[2][k])


def test_a_factor_multiplies_the_kernel_of_the_other_members():
    design = ip.Regression("y ~ g * fbm(x) * periodic(a, period=3)", table(0, 2000)).design
    features = Truncated(design, {(1,): 5, (2,): 6, (1, 2): 14})
    product, labels = features[(1, 2)], design.variables[0]
    own, whole = product.right(slice(50, None, 40)), features[(0, 1, 2)].right(slice(50, None, 40))
    levels = design.inputs[0][50::40]
    assert_allclose(
        whole @ whole.T, labels.between(levels[:, None], levels) * (own @ own.T), atol=1e-9
    )


@pytest.mark.parametrize(
    "terms", ["se(x) * fbm(a)", "periodic(x, period=2, hurst='estimate') * fbm(a)"]
)
def test_the_slope_of_a_core_is_its_derivative(terms):
    design = ip.Regression(f"y ~ {terms}", table(0, 300)).design
    product, shape = Truncated.first(design)[(0, 1)], np.array([0.4])
    change = (product.core(shape + 1e-5) - product.core(shape - 1e-5)) / 2e-5
    assert_allclose(product.core(shape, 0), change, atol=1e-5 * np.abs(change).max())


def test_tables_of_knots_give_the_same_likelihood_as_dense_features(monkeypatch):
    model = ip.Regression("y ~ arm * fbm(x) + b * fbm(a) + t", table(0, 4000), weights="w")
    features, values = Truncated(model.design, {(1,): 30, (3,): 25}), np.full(8, 0.7)
    problem = model._problem_on(features)
    point, dense = problem.point(values), problem.solver
    monkeypatch.setattr(columns, "_LOOKED_UP", 0)
    found = model._solver_on(features).evaluate(point)
    assert model._solver_on(features).cells.mix is not None
    assert_allclose(np.hstack(found), np.hstack(dense.evaluate(point)), rtol=1e-7, atol=1e-7)


def test_many_repeated_values_make_no_table_whose_square_outgrows_the_rows(monkeypatch):
    monkeypatch.setattr(columns, "_LOOKED_UP", 0)
    monkeypatch.setattr(columns, "_HELD", 0)
    data = table(0, 4000).assign(x=lambda rows: np.resize(rows["x"][:800], 4000))
    model = ip.Regression("y ~ matern(x) + a", data, weights="w")
    assert model._solver_on(Truncated(model.design, {(0,): 30})).cells.mix is None


SIGNALS = {
    "smooth": lambda x: np.sin(2 * x),
    "step": lambda x: 2.0 * (x > 0),
    "fast": lambda x: 1.5 * np.sin(15 * x),
}


@pytest.mark.parametrize(
    ("terms", "written", "signal"),
    [
        *(("fbm(x) + fbm(a) + b", "fbm x + fbm a + linear b", signal) for signal in SIGNALS),
        ("fbm(x) + fbm(a) + random(school)", "fbm x + fbm a + random school", "smooth"),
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
    assert errors.abs().quantile(0.99) < 0.1 and errors.abs().max() < 0.15


@pytest.mark.parametrize(
    ("terms", "written", "given"),
    [
        ("fbm(x) * fbm(a)", "fbm x + fbm a + fbm x * fbm a", {}),
        ("fbm(x, a) + b", "fbm x a + linear b", {}),
        ("fbm(x, hurst=0.8) + matern(a)", "fbm x + matern1.5 a", {"hurst[x]": 0.8}),
        ("se(x, a)", "se x a", {}),
    ],
)
def test_every_kernel_and_product_is_near_the_dense_formula(terms, written, given):
    data, rng = table(0, 460), np.random.default_rng(0)
    data[["x", "a"]] = rng.uniform(-2, 2, (460, 2))
    data["y"] = (1 + np.sin(2 * data["x"])) * (1 + np.cos(data["a"]) / 2) + rng.normal(0, 0.5, 460)
    fit = ip.Regression(f"y ~ {terms}", data[:400]).fit("ml")
    book = Textbook(written, data[:400], dict(fit.estimates) | given)
    mean, covariance = book.posterior(data[400:])
    assert fit.converged and isinstance(fit.model.features, Truncated)
    assert fit.log_likelihood == approx(book.log_likelihood(), abs=1.5)
    errors = (fit.predict(data[400:], augment=False)["mean"] - mean) / np.sqrt(
        covariance.diagonal()
    )
    assert np.sqrt(np.mean(errors**2)) < 0.1


def test_a_precise_curve_of_estimated_lengthscale_extrapolates_as_the_exact_one():
    rng = np.random.default_rng(0)
    data, new = pd.DataFrame({"x": rng.uniform(size=320)}), pd.DataFrame({"x": [-0.2, 1.1, 1.3]})
    data["y"] = np.sin(7 * data["x"]) + rng.normal(0, 1e-3, 320)
    fit = ip.Regression("y ~ se(x)", data).fit("ml")
    exact = ip.Regression("y ~ se(x)", data, nystrom=False, fixed=fit.estimates.drop("psi"))
    expected = exact.fit("ml").predict(new)
    assert ((fit.predict(new)["mean"] - expected["mean"]).abs() < 0.2 * expected["sd"]).all()


def test_a_product_of_lengthscales_on_few_rows_is_truncated_and_near_the_exact_fit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(size=(200, 2)), columns=["a", "b"])
    data["y"] = np.sin(5 * data["a"]) * (1 + np.cos(4 * data["b"])) + rng.normal(0, 0.3, 200)
    fit = ip.Regression("y ~ se(a) * se(b)", data).fit("ml")
    exact = ip.Regression("y ~ se(a) * se(b)", data, nystrom=False).fit("ml").predict()
    assert "leading eigenvectors" in repr(fit)
    assert ((fit.predict()["mean"] - exact["mean"]).abs() < 0.15 * exact["sd"]).all()


def test_a_holiday_is_found_though_a_smooth_season_is_a_mode_too():
    rng, day = np.random.default_rng(0), np.arange(1096.0)
    holidays = np.isin(day % 365, [0, 1, 2, 183, 184, 185, 186, 326, 327, 356, 357, 358, 359])
    y = day / 500 + np.sin(2 * np.pi * day / 365) - 4 * holidays + rng.normal(0, 0.5, len(day))
    model = ip.Regression("y ~ fbm(t) + periodic(t, period=365)", pd.DataFrame({"t": day, "y": y}))
    assert model.fit("ml").estimates["sigma"] < 0.6  # the smooth mode has about 0.8


@pytest.mark.parametrize(
    "terms", ["fbm(x) + fbm(a) + g", "fbm(x, hurst=0.7) * fbm(a)", "fbm(x, a) + g"]
)
def test_the_fit_ignores_order_and_units_and_is_saved(terms, tmp_path):
    data = table(0, 600)
    other = data.assign(x=data["x"] * 1e3 + 5, a=data["a"] / 7).sample(frac=1, random_state=0)
    fit, second = (ip.Regression(f"y ~ {terms}", d).fit("ml") for d in (data, other))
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


def test_a_far_value_leaves_the_other_rows_their_detail():
    data = table(0, 400)
    data.loc[0, "x"] = 1e5
    with pytest.warns(ip.InputWarning):
        fit = ip.Regression("y ~ fbm(x) + fbm(a)", data).fit("ml")
    with pytest.warns(ip.InputWarning):
        exact = ip.Regression("y ~ fbm(x) + fbm(a)", data, nystrom=False).fit("ml").predict()
    assert list(fit.model.features.ranks) == [(0,), (1,)]
    assert ((fit.predict()["mean"] - exact["mean"]).abs() < 0.15 * exact["sd"]).all()


@pytest.mark.parametrize(
    ("term", "share"), [("se(x)", 0.1), ("matern(x, nu=2.5)", 0.1), ("se(x) * fbm(a)", 0.4)]
)
def test_a_rougher_shape_than_the_anchors_stays_in_bounds_past_the_data(term, share):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=150), "a": rng.uniform(size=150)})
    design = ip.Regression(f"y ~ {term}", data.assign(y=rng.normal(size=150))).design
    first = Truncated.first(design)
    features = first.with_ranks(
        {k: 2 * r for k, r in first.ranks.items()}, design.reference_shape + 1
    )
    inputs = design.read(pd.DataFrame({"x": [-1, -0.05, 0.5, 1.05, 1.5], "a": 0.5}))
    shape, block = design.reference_shape - 1, features[design.blocks[-1].members]
    exact = design.cross(inputs, shape)[-1]
    found = block.left(inputs, shape) @ block.right(slice(None)).T
    assert np.abs(found - exact).max() < share * np.abs(exact).max()
    diagonal = features.diagonals(inputs, shape, np.arange(len(design.blocks)) == 0)[0]
    assert_allclose(diagonal, design.variables[0].diagonal(inputs[0], shape[0]), rtol=0.02)


def test_a_term_without_an_effect_has_the_intervals_of_the_exact_fit():
    rng = np.random.default_rng(400)  # its lengthscale is estimated as that of white noise
    data = pd.DataFrame({"x": rng.uniform(size=400), "y": rng.normal(size=400)})
    fit = ip.Regression("y ~ matern(x, nu=2.5)", data).fit(seed=1)
    assert "leading eigenvectors" in repr(fit)
    found = fit.predict(pd.DataFrame({"x": [0, 0.3, 0.5, 1]}))["sd"]
    assert_allclose(found, [0.077, 0.068, 0.065, 0.081], rtol=0.15)  # from nystrom=False


@pytest.mark.parametrize("groups", [3, 30])
def test_a_groups_curve_keeps_fewer_eigenvectors_than_their_mean(groups, tmp_path):
    rng = np.random.default_rng(0)
    g, t = np.arange(450) % groups, rng.uniform(size=450)
    y = np.sin(9 * t) + 0.1 * rng.normal(size=groups)[g] * t + 0.15 * rng.normal(size=450)
    data = pd.DataFrame({"y": y, "t": t, "g": pd.Categorical(g)})
    fit, exact = (ip.Regression("y ~ g * fbm(t)", data, nystrom=e).fit("ml") for e in (True, False))
    ranks = fit.model.features.ranks
    assert ranks[0, 1] < ranks[(1,)] / 2
    assert f"{ranks[0, 1]} of g:t" in fit.idata.attrs["solver"]
    found, right = fit.predict(), exact.predict()
    assert (abs(found["mean"] - right["mean"]) / right["sd"]).quantile(0.99) < 0.1
    assert_allclose(found["sd"], right["sd"], rtol=0.1)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(ip.load(tmp_path / "fit.nc").predict(), found, rtol=1e-7)


@pytest.mark.parametrize("terms", ["se(x) + (1 | g)", "se(x) * fbm(a) + (1 | g)"])
def test_many_new_rows_of_an_estimated_shape_are_predicted_as_a_few_are(terms):
    fit = ip.Regression(f"y ~ {terms}", table(0, 600), nystrom=True).fit("ml")
    new = table(1, 1500)
    new.loc[:2, "x"] = new["x"].max() + np.array([0.1, 0.5, 3]) * new["x"].std()
    assert fit.predict(new)[:20].to_numpy() == pytest.approx(fit.predict(new[:20]).to_numpy())


def test_detail_that_a_long_lengthscale_has_passed_over_does_not_keep_the_ranks_growing():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=20_000)
    y = 3 * x + 0.08 * np.sin(40 * x) + rng.normal(size=len(x))
    model = ip.Regression("y ~ se(x)", pd.DataFrame({"x": x, "y": y}))
    assert model.fit("ml").estimates["lengthscale[x]"] > 0.5
    assert model.features.ranks[(0,)] < 30


def test_a_pattern_among_the_rows_of_one_value_asks_no_more_of_a_whole_kernel(monkeypatch):
    asked, pattern = [], detail._pattern
    monkeypatch.setattr(detail, "_pattern", lambda *e: asked.append(pattern(*e)) or asked[-1])
    rng = np.random.default_rng(0)
    x, z = rng.integers(60, size=20_000), rng.uniform(size=20_000)
    y = 3 * z + rng.normal(size=60)[x] * np.cos(np.pi * z) + np.sin(x / 3) / 3
    data = pd.DataFrame({"x": x, "z": z, "y": y + rng.normal(size=len(x))})
    assert ip.Regression("y ~ se(z) + se(x)", data).fit("ml").converged
    assert np.any(asked)
    assert not np.any(asked[-2:])


@pytest.mark.parametrize("term", ["matern(x, a)", "se(x, a)", "fbm(x, a, hurst='estimate')"])
def test_far_rows_are_centred_alike_by_an_interpolated_mean(term, monkeypatch):
    features = Truncated.first(ip.Regression(f"y ~ {term}", table(0, 600)).design)
    inputs, shape = (3 * features.design.inputs[0][:5],), features.design.reference_shape - 0.23
    exact = features[(0,)].directly(inputs, shape)
    monkeypatch.setattr(landmarks, "_COSTLY_MEAN", 0)
    found = features[(0,)].directly(inputs, shape)
    assert 0 < np.abs(found - exact).max() < 1e-6 * np.abs(exact).max()


@pytest.mark.parametrize("term", ["matern(x, a)", "se(x, a)", "fbm(x, a, hurst='estimate')"])
def test_an_interpolated_core_and_its_slope_are_the_exact_ones(term, monkeypatch):
    monkeypatch.setattr(eigenvectors, "_COSTLY_CORE", 0)
    features = Truncated.first(ip.Regression(f"y ~ {term}", table(0, 600)).design)
    part = features[(0,)]
    for shape in features.design.reference_shape + np.array([[-0.33], [0.07], [0.41]]):
        for slope_of, error in ((None, 2e-5), (0, 1e-3)):
            right = part.spectrum.core(part._table, shape, slope_of)
            assert part.core(shape, slope_of) == pytest.approx(right, abs=error * abs(right).max())
    assert part._nodes


def test_the_anchor_follows_a_short_lengthscale_among_crowded_inputs():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.lognormal(0, 1.6, (700, 2)), columns=["a", "b"])
    f = data.eval("sin(3 * a) * cos(2 * b) * exp(-(a + b) / 4)")
    data["y"] = f + 0.3 * rng.normal(size=700)
    fit, exact = (
        ip.Regression("y ~ matern(a, b)", data, nystrom=e).fit("ml") for e in (True, False)
    )
    assert fit.model.features.anchor == approx(
        np.log(exact.estimates["lengthscale[a, b]"]), abs=0.3
    )
    assert fit.log_likelihood == approx(exact.log_likelihood, abs=0.3)


@pytest.mark.parametrize("seed", [15, 21])
def test_a_rival_mode_that_needs_more_eigenvectors_is_found(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.lognormal(0, 0.8, (2, 400))
    y = b * (1 + 0.1 * np.log(a)) * rng.lognormal(0, 0.3, 400)
    default, exact = (
        ip.Regression("y ~ fbm(a) * fbm(b)", pd.DataFrame({"a": a, "b": b, "y": y}), nystrom=each)
        for each in (None, False)
    )
    assert default.fit("ml").log_likelihood == pytest.approx(exact.fit("ml").log_likelihood, abs=1)
