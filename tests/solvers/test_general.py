"""I-priors, bars and flat terms together, under every kind of error, against the dense formula."""

from dataclasses import replace
from itertools import product
from unittest.mock import patch

import everyday
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plans import book_at, general
from textbook import Textbook, autoregressive, table

import iprior_pymc as ip
from iprior_pymc.engines.marginal import loo
from iprior_pymc.engines.marginal.likelihood import Likelihood
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.solvers.rows import Rows

MODELS = [  # the formula, and then its I-prior, flat terms and bars for the textbook
    ("flat(x * arm) + (x | g)", "", "x * arm", [("1 + x", "g")]),
    ("fbm(t) + (1 + x + a | g) + (1 | id)", "fbm t", "1", [("1 + x + a", "g"), ("1", "id")]),
    ("a + (arm | g) + (x || id)", "linear a", "1", [("1 + arm", "g"), ("1 + x", "id")]),
    ("se(a) + (0 + arm | g) + flat(b)", "se a", "b", [("0 + arm", "g")]),
    ("(1 | g/arm) + (0 + x | g)", "", "1", [("1", "g:arm"), ("1", "g"), ("0 + x", "g")]),
    (
        "g * fbm(t) + flat(a + arm) + (0 + x | g) + (b | id)",
        "pearson g + fbm t + pearson g * fbm t",
        "a + arm",
        [("0 + x", "g"), ("1 + b", "id")],
    ),
    ("x * g", "linear x + pearson g + linear x * pearson g", None, []),
]
ERRORS = ["plain", "weights", "given", "ar1", "log_sigma", "all", "all, weighted"]
CASES = [
    (*model, errors, solver)
    for model, errors, solver in product(MODELS, ERRORS, ["grouped", "sparse", "cells"])
    if (errors, solver)
    not in [("given", "grouped"), *product(ERRORS[1:5:3], ["grouped"]), ("ar1", "sparse")]
    and (solver != "cells" or (model[1] and errors in ERRORS[::5]))
]


@pytest.fixture(params=range(len(CASES)), ids=[" | ".join((c[0], *c[4:])) for c in CASES])
def case(request):
    formula, terms, flat, bars, errors, solver = CASES[request.param]
    data, rng = table(request.param), np.random.default_rng(request.param)
    data["step"] = data.groupby("g").cumcount()
    each = {
        "weights": {"weights": "w"},
        "ar1": {"error_correlation": ip.AR1("step", by="g")},
        "log_sigma": {"log_sigma": "arm + b"},
    }
    options = {"given": {"error_correlation": autoregressive(60)}, **each}.get(errors, {})
    if errors.startswith("all"):
        options = each["weights"] | each["ar1"] | each["log_sigma"]
    weighted = errors.endswith("weighted")
    model = ip.Regression(f"y ~ {formula}", data, weighted_prior=weighted, **options)
    model.problem = replace(
        model.problem, solver=general(model, solver == "grouped", solver == "cells")
    )
    ranges = {
        "lambda": (0.05, 0.4),
        "cor": (-0.7, 0.7),
        "rho": (0.1, 0.7),
        "log_sigma": (-0.4, 0.4),
    }
    keys = model.parameters.keys
    values = np.array([rng.uniform(*ranges.get(group_of(key), (0.6, 1.5))) for key in keys])
    start = dict.fromkeys([*keys, "sd[1 | g]"], 1.0)
    book = Textbook("", data, start, weighted=weighted)
    book.terms, book.flat, book.bars = terms, flat, bars
    return model, values, book_at(model, values, book)


def test_likelihood_and_gradient(case):
    model, values, book = case
    is_restricted, parameters = book.flat is not None, model.parameters
    held = parameters.with_fixed({"intercept": values[-2]}) if is_restricted else parameters
    coordinates = held.coordinates(model.problem.sizes)
    likelihood = Likelihood(
        model.solver, model.observations, held, coordinates, False, is_restricted
    )
    free, signs = likelihood.locate(values)
    value, gradient = likelihood(free, likelihood.transform(signs))
    assert_allclose(
        model.problem.log_likelihood(values, is_restricted), book.log_likelihood(), 1e-9
    )

    def dense(position):
        return book_at(model, likelihood.values(position, signs, 0.0), book).log_likelihood()

    assert_allclose(value + likelihood.offset, dense(free), 1e-9)
    step = 1e-5 * np.random.default_rng(0).normal(size=len(free))
    assert_allclose(gradient @ step, (dense(free + step) - dense(free - step)) / 2, 1e-4, 2e-9)


def test_posterior_at_old_and_new_groups(case):
    model, values, book = case
    new = book.data.sample(12, random_state=0).assign(x=lambda d: 1.3 * d.x, t=lambda d: d.t / 2)
    if "g" not in book.terms:
        new.loc[new.index[:3], ["g", "arm"]] = "new", "treated"
    mean, covariance = book.posterior(new)
    solver, point, sigma = model.solver, model.problem.point(values), values[-1]
    spread = 0.0
    if book.flat is not None:
        intercept, precision = solver.intercept(point)
        point, spread = point._replace(intercept=intercept), 1 / precision
    inputs = model.design.read(new, None)
    found = solver.moments([point], inputs)[0]
    assert_allclose(found.mean[0] + point.intercept + model.observations.scale.centre, mean, 1e-7)
    shift = 1 - found.of_ones[0]
    assert_allclose(sigma**2 * (found.variance[0] + spread * shift**2), covariance.diagonal(), 1e-7)
    weights = solver.factorise(point).deviations(np.eye(solver.normals))
    root = solver.functions([point], lambda *_: weights, inputs)
    assert_allclose(
        sigma**2 * (root @ root.T + spread * np.outer(shift, shift)), covariance, atol=1e-7
    )


def test_leave_one_out(case):
    model, values, book = case
    x = book.x[:, 1:] if book.flat in (None, "1") else None
    if x is None:
        x = book.x[:, 1:] - book.x[:, 1:].mean(axis=0)
        x = x if "*" not in book.flat else np.column_stack([x[:, :2], x[:, 0] * x[:, 1]])
    inverse = book.inverse @ x
    projection = book.inverse - inverse @ np.linalg.solve(x.T @ inverse, inverse.T)
    residuals, variances = loo.conditionals(model.problem, values[None])
    assert_allclose(variances[0], 1 / projection.diagonal(), 1e-6)
    assert_allclose(residuals[0], projection @ book.r / projection.diagonal(), 1e-6, 1e-7)


@pytest.mark.parametrize(
    ("log_sigma", "rho", "is_spared"),
    [(None, -0.6, True), (None, 1 - 1e-5, False), ("arm", 0.5, True), ("b", 0.5, False)],
)
def test_errors_of_few_dimensions_need_no_new_pass_over_the_rows(log_sigma, rho, is_spared):
    data = table(0).assign(step=lambda d: d.groupby("g").cumcount())
    errors = {"error_correlation": ip.AR1("step", by="g"), "log_sigma": log_sigma}
    model = ip.Regression("y ~ fbm(a) + (1 | g)", data, **errors)
    solver, keys = general(model, True), model.parameters.keys
    model.problem = replace(model.problem, solver=solver)
    book = Textbook("", data, dict.fromkeys(keys, 1.0))
    book.terms, book.flat, book.bars = "fbm a", "1", [("1", "g")]
    values, extra = np.where(np.array(keys) == "rho", rho, 0.4), len(model.noise.keys)
    solver.reduced(np.full(extra, 0.2))
    point = model.problem.point(values)._replace(intercept=np.nan)
    with patch.object(Rows, "_products", autospec=True, side_effect=Rows._products) as passes:
        gradient = solver.evaluate(point)[2][-1 - extra : -1]
    assert passes.called != is_spared
    right = book_at(model, values, book).log_likelihood()
    assert_allclose(model.problem.log_likelihood(values, True), right, 1e-8)
    steps = 1e-8 * np.eye(len(point.shape))[-extra:]
    ends = [
        [solver.value(point._replace(shape=point.shape + e))[0] for e in (s, -s)] for s in steps
    ]
    assert_allclose(gradient, np.subtract(*np.transpose(ends)) / 2e-8, 0.01)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_one_far_value_of_log_sigma_overflows_nothing():
    rng = np.random.default_rng(0)
    x, z = rng.random(300_000), np.r_[-1e5, rng.normal(size=299_999)]
    data = pd.DataFrame({"x": x, "z": z, "y": np.sin(6 * x) + rng.normal(size=len(x))})
    fit = ip.Regression("y ~ fbm(x)", data, log_sigma="z").fit("ml")
    assert fit.estimates["sigma"] == pytest.approx(1, abs=0.01)


def test_rounding_in_the_cross_products_gives_no_false_maximum():
    """These curves could pass through every row, and huge scales once left a residual of 0."""
    data = everyday.load("oxboys").sample(frac=0.8, random_state=0)
    model = ip.Regression("height ~ C(subject) * fbm(age)", data)
    fit = model.fit("ml")
    assert model.solver.name.startswith("sparse") and fit.converged
    assert fit.estimates["sigma"] == pytest.approx(0.39, abs=0.06)
    for factor in np.geomspace(1e2, 1e9, 15):
        assert (
            not model.problem.log_likelihood(fit._draws[0] / [1, 1, 1, 1, factor])
            > fit.log_likelihood
        )


def test_a_step_from_any_weights_ends_at_their_mean(case):
    model, values, _ = case
    given = model.solver.factorise(model.problem.point(values))
    start = np.random.default_rng(0).normal(size=given.weights.shape)
    explained = given.reduced.products.times(given.operator.loadings.times(start))
    left = given.reduced.pulls._make(map(np.subtract, given.reduced.pulls, explained))
    penalised = start.copy()
    penalised[given.reduced.space.flat] = 0
    assert_allclose(start + given.factor.solve(left, penalised), given.weights, atol=1e-7)
