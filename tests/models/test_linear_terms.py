"""Nested, overlapping and outlying columns in Selection and Ridge."""

import shutil
import subprocess
import warnings
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import iprior_pymc as ip
from iprior_pymc.common import revisions
from iprior_pymc.design import predictors

both = pytest.mark.parametrize("kind", [ip.Selection, ip.Ridge])
FORMULAS = [
    *("g / x", "x %in% g", "g:x", "x / g", "x / z", "x:z", "t / x", "t:x", "g / h", "g:h", "g / t"),
    *("h %in% g", "g + h %in% g", "g / h / x", "g / (x + z)", "(g + h) / x", "g:x + h:x", "g:h:t"),
    *("g + g:h:x", "g * h + g:h:t", "x + g:x:z", "g / (h * t)", "g / unit", "g * x", "g * h * x"),
]


def crossed(rows=150):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(3, 1, (rows, 3)), columns=["y", "x", "z"])
    for name, levels in {"g": "abc", "h": "pqrs", "t": "uv"}.items():
        frame[name] = rng.choice(list(levels), rows)
    frame = frame[(frame.g != "a") | (frame.h != "p")]  # an empty cell
    return frame.assign(unit=frame.g + frame.h)


def rank(*matrices):
    return np.linalg.matrix_rank(np.hstack([np.ones((len(matrices[0]), 1)), *matrices]), tol=1e-7)


@pytest.fixture(scope="module")
def from_r(tmp_path_factory):
    if not shutil.which("Rscript"):
        pytest.skip("needs R")
    crossed().to_csv(path := tmp_path_factory.mktemp("r") / "data.csv")
    formulas = ", ".join(f"y ~ {each}" for each in FORMULAS)
    script = (
        f"d <- read.csv('{path}'); for (f in c({formulas})) "
        "{ write.csv(model.matrix(f, d), row.names = FALSE); cat('##\\n') }"
    )
    parts = subprocess.check_output(["Rscript", "-e", script], text=True).split("##\n")[:-1]
    return {
        f: pd.read_csv(StringIO(part)).to_numpy() for f, part in zip(FORMULAS, parts, strict=True)
    }


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_columns_span_rs_model_matrix(formula, from_r):
    ours = predictors.from_formula(f"y ~ {formula}", crossed()).centred
    assert rank(ours, from_r[formula]) == rank(ours)
    uncentred = predictors.from_formula(f"y ~ {formula}", crossed(), centre_products=False).centred
    assert rank(uncentred, from_r[formula]) == rank(uncentred)
    assert rank(uncentred) == rank(from_r[formula]) or "%in%" in formula


@pytest.mark.parametrize("formula", FORMULAS)
def test_origins_and_the_order_of_levels_do_not_matter(formula):
    frame = crossed()
    flip = str.maketrans("abcpqrsuv", "cbasrqpvu")
    other = frame.assign(x=100 - 7 * frame.x, z=frame.z - 50)
    other = other.assign(
        **{name: frame[name].str.translate(flip) for name in ("g", "h", "t", "unit")}
    )
    first, second = (
        ip.Ridge(f"y ~ {formula}", d, sigma_b=0.3).fit("exact") for d in (frame, other)
    )
    assert_allclose(first.predict(), second.predict(), atol=1e-8)
    assert_allclose(first.predict(frame[5:9]), first.predict()[5:9])


@both
@pytest.mark.parametrize("formula", ["g / x", "g + x %in% g", "g:x"])
def test_each_group_gets_its_slope(kind, formula):
    frame = crossed()
    frame["y"] = frame.x * frame.g.map({"a": 2, "b": 3, "c": 4}) + (frame.y - 3) / 10
    fit = kind(f"y ~ {formula}", frame).fit("exact", seed=1)
    assert_allclose(fit.coef["mean"].filter(like=":"), [2, 3, 4], atol=0.05)


@both
def test_nested_factors_leave_only_the_error_within_cells(kind):
    frame, rng = crossed(), np.random.default_rng(1)
    frame["y"] += frame.unit.map({unit: rng.normal(0, 3) for unit in sorted(set(frame.unit))})
    squares = (frame.y - frame.groupby("unit").y.transform("mean")) ** 2
    fits = [kind(f"y ~ g / {inner}", frame).fit("exact", seed=1) for inner in ("h", "unit")]
    assert_allclose(fits[0].predict()["mean"], fits[1].predict()["mean"])
    assert_allclose(fits[0].estimates["sigma"], np.sqrt(squares.sum() / (len(frame) - 11)), 0.03)
    new = fits[1].predict(pd.DataFrame({"g": ["a"], "unit": "new"}), new_groups="average")
    assert_allclose(new["mean"], frame.y[frame.g == "a"].mean(), atol=0.1)
    assert_allclose(new["sd"], fits[1].predict()["mean"][frame.g == "a"].std(), rtol=0.2)


def subjects(slope, seed=0, groups=30, each=8):
    rng = np.random.default_rng(seed)
    codes, (z, effects) = np.arange(groups).repeat(each), rng.normal(size=(2, groups))
    frame = pd.DataFrame({"id": [f"s{c}" for c in codes], "z": 5 + z[codes]})
    frame["diet"], frame["time"] = np.array(list("abc"))[codes % 3], np.tile(range(each), groups)
    return frame.assign(y=slope * frame.z + effects[codes] + rng.normal(0, 0.5, len(codes)))


@both
@pytest.mark.parametrize("slope", [0, 0.5, 3])
def test_a_subjects_covariate_has_the_regression_of_the_subjects_means(kind, slope):
    frame = subjects(slope)
    means = frame.groupby("id")[["z", "y"]].mean()
    line, fit = stats.linregress(means.z, means.y), kind("y ~ z + id", frame).fit("exact", seed=1)
    found = fit.summary()
    assert_allclose(found["mean"].iloc[1], line.slope, atol=0.2 * line.stderr)
    assert_allclose(found["sd"].iloc[:2], [line.intercept_stderr, line.stderr], rtol=0.08)
    assert_allclose(
        found["upper"].iloc[1] - found["lower"].iloc[1],
        2 * stats.t.ppf(0.95, 28) * line.stderr,
        rtol=0.08,
    )
    assert_allclose(fit.coef[["mean", "sd"]], found[["mean", "sd"]][1:-2], rtol=1e-6)
    assert_allclose(fit.effect("z", pd.DataFrame({"z": [frame.z.mean() + 1]})), found.iloc[[1], :4])
    fitted = fit.predict()["mean"]
    total = fit.effect("z", frame)["mean"] + fit.effect("id", frame)["mean"]
    assert_allclose(total + frame.y.mean(), fitted)
    design = pd.get_dummies(frame[["z", "id"]]).to_numpy(float)
    assert_allclose(found["mean"].iloc[0] + design @ fit.coef["mean"], fitted)
    assert_allclose(fit.residuals(), frame.y - fitted)
    new = fit.predict(pd.DataFrame({"z": [3, 7], "id": "new"}), new_groups="average")
    assert_allclose(np.diff(new["mean"]) / 4, found["mean"].iloc[1])


@both
def test_a_treatment_gets_the_averages_of_its_subjects(kind):
    frame = subjects(0)
    slopes = frame.diet.map({"a": 0, "b": 1, "c": 3}) + frame.z / 4
    frame["y"] += 10 * (frame.diet == "b") + slopes * (frame.time - 3.5)
    fit = kind("y ~ (diet + id) * time", frame).fit("exact", seed=1)
    averages = frame.groupby("diet").y.mean() - frame.y.mean()
    assert_allclose(fit.effect("diet")["mean"], averages, atol=0.1)
    expected = slopes.groupby(frame.diet).mean() - slopes.mean()
    found = fit.coef.filter(regex=r"diet.*time", axis=0)
    assert_allclose(found["mean"], expected, atol=0.05)
    assert_allclose(found["sd"], 0.25 * np.sqrt(1 / 10 - 1 / 30), rtol=0.3)


@pytest.mark.parametrize("method", ["cavi", "nuts"])
def test_ridge_reports_a_factors_levels_as_departures_from_their_average(method):
    frame = crossed()
    frame["y"] += 20 * (frame.g == "b")
    found, counts = (
        ip.Ridge("y ~ g", frame).fit(method, seed=1).summary(),
        frame.groupby("g").size(),
    )
    variances = [1 / len(frame), *(1 / counts - 1 / len(frame))]
    assert_allclose(found["sd"][:4], found["mean"]["sigma"] * np.sqrt(variances), rtol=0.05)


def with_far_value(value=9999.0):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((200, 3)), columns=["u", "v", "w"])
    frame.loc[17, "u"] = value
    return frame.assign(y=2 * frame.u + frame.v + rng.normal(0, 0.2, 200))


@both
@pytest.mark.parametrize("arrays", [False, True])
def test_a_far_value_is_named_and_leaves_the_other_columns_alone(kind, arrays):
    def fit(frame):
        X = frame[["u", "v", "w"]].to_numpy()
        model = kind.from_arrays(X, frame.y) if arrays else kind("y ~ .", frame)
        return model.fit("exact", seed=1)

    with warnings.catch_warnings(action="error"):
        clean = fit(with_far_value(0.5))
    with pytest.warns(ip.InputWarning) as caught:
        far = fit(with_far_value())
    messages = " ".join(str(each.message) for each in caught)
    assert f"'{'x0' if arrays else 'u'}' holds 9999" in messages and "'y' holds" in messages
    assert messages.count("row(s) 17") == 2
    assert_allclose(far.model.predictors.scales, clean.model.predictors.scales, rtol=0.01)
    assert_allclose(far.coef["mean"], clean.coef["mean"], atol=0.06)
    assert_allclose(far.estimates["sigma"], clean.estimates["sigma"], rtol=0.02)


def test_products_are_centred_and_scaled_without_a_far_value():
    with pytest.warns(ip.InputWarning):
        far = predictors.from_formula("y ~ u * v", with_far_value())
    clean = predictors.from_formula("y ~ u * v", with_far_value(0.5))
    assert_allclose(far.scales, clean.scales, rtol=0.01)


def test_a_saved_model_that_names_no_revisions_is_read_the_old_way():
    frame = subjects(1).assign(time=lambda d: d.time.mask(d.index == 3, 9999))
    with pytest.warns(ip.InputWarning):
        state = predictors.from_formula("y ~ z + id + diet:time", frame).state()
    with revisions.only(()):
        old = predictors.from_state(state)
    indicator = (frame.diet == "a") - 1 / 3
    assert_allclose(
        old.centred[:, -3] + old.means[-3], indicator * (frame.time - frame.time.mean())
    )
    assert_allclose(old.spreads, old.sds)
    assert not old.nestings
