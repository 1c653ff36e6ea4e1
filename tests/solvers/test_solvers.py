"""Every solver against the dense textbook formula."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plans import general
from textbook import Textbook, autoregressive, kernel_matrix, table

import iprior_pymc as ip
from iprior_pymc.common import revisions
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.engines.marginal import loo
from iprior_pymc.engines.marginal.likelihood import Likelihood
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.solvers.banded import Banded
from iprior_pymc.solvers.base import PROFILED
from iprior_pymc.solvers.basis import CellBasis, FeatureBasis
from iprior_pymc.solvers.dense import Dense, numerical_range
from iprior_pymc.solvers.spectral import Spectral
from iprior_pymc.solvers.updated import Updated


def swept(features, pooled):
    solver = Banded(features.design, pooled)
    solver.swept = True
    return solver


def decaying(features, pooled):
    solver = Dense(CellBasis(features.design, pooled))
    solver.decays = True
    assert numerical_range(solver.blocks(np.log([0.6]))) is not None
    return solver


def build(solver, model):
    if solver in ("sparse", "grouped", "cells"):
        return general(model, solver == "grouped", solver == "cells")
    return SOLVERS[solver](FeatureSet(model.design), model.observations.pooled(model.design))


SOLVERS = {
    "decaying": decaying,
    "dense": lambda f, pooled: Dense(CellBasis(f.design, pooled)),
    "low rank": lambda f, pooled: Dense(FeatureBasis(f, pooled)),
    "spectral": lambda f, pooled: Spectral(CellBasis(f.design, pooled).diagonalised([]), []),
    "low spectral": lambda f, pooled: Spectral(FeatureBasis(f, pooled).diagonalised([]), []),
    "banded": lambda f, pooled: Banded(f.design, pooled),
    "swept": swept,
    "updated": lambda f, pooled: Updated(CellBasis(f.design, pooled), 0),
}
GENERAL = ["dense", "low rank", "sparse", "cells"]
DESIGNS = [
    ("fbm(x)", "fbm x", [*GENERAL, "spectral", "banded", "swept"]),
    ("fbm(tied)", "fbm tied", ["spectral", "low spectral", "banded", "swept"]),
    ("linear(a, b)", "linear a b", [*GENERAL, "low spectral"]),
    ("g", "pearson g", ["spectral", "grouped"]),
    ("x * g", "linear x + pearson g + linear x * pearson g", [*GENERAL, "grouped"]),
    ("fbm(x) + a * g", "fbm x + linear a + pearson g + linear a * pearson g", ["updated"]),
    ("se(b) + a", "se b + linear a", ["decaying"]),
    ("x:g", "linear x * pearson g", ["low spectral", "grouped"]),
    ("g / x", "pearson g + pearson g * linear x", ["grouped"]),
    (
        "(a + b) * g + arm + x",
        "linear a + linear b + pearson g + pearson arm + linear x"
        "+ linear a * pearson g + linear b * pearson g",
        [*GENERAL, "grouped"],
    ),
    (
        "g * fbm(t, hurst='estimate') + arm",
        "pearson g + fbm t + pearson arm + pearson g * fbm t",
        [*GENERAL, "grouped"],
    ),
    (
        "g * arm * se(t)",
        "pearson g + pearson arm + se t + pearson g * pearson arm + pearson g * se t"
        "+ pearson arm * se t + pearson g * pearson arm * se t",
        [*GENERAL, "grouped"],
    ),
    ("se(a, b) + fbm(x, hurst='estimate')", "se a b + fbm x", GENERAL),
    ("poly(a, b, degree=3)", "poly3 a b", GENERAL),
    ("poly(x) * g", "poly2 x + pearson g + poly2 x * pearson g", [*GENERAL, "grouped"]),
]
CASES = [
    (formula, terms, solver, errors)
    for formula, terms, solvers in DESIGNS
    for solver in solvers
    for errors in ("plain", "weighted", "correlated")
    if errors
    in {"sparse": ("plain", "correlated"), "cells": ("weighted",)}.get(
        solver, ("plain", "weighted")
    )
]
BALANCED = "pearson id + fbm day + pearson id * fbm day"
CASES += [("id * fbm(day)", BALANCED, s, "plain") for s in ("spectral", "low spectral", "sparse")]
RANDOM = [
    ("(1 | g)", "random g", [*GENERAL, "spectral"]),
    ("x + (x | g)", "linear x + random g + linear x * random g", GENERAL),
    ("a + (0 + x | g)", "linear a + linear x * random g", ["dense"]),
    ("(1 | g/arm) + id", "random g + random g arm + pearson id", ["low rank", "grouped"]),
]
CASES += [(f, terms, solver, "plain") for f, terms, solvers in RANDOM for solver in solvers]
SPLIT = [  # after the cases above, whose positions are their seeds
    ("g + id + a", "pearson g + pearson id + linear a", ["sparse"]),
    ("fbm(t) + a * arm", "fbm t + linear a + pearson arm + linear a * pearson arm", ["sparse"]),
    ("(1 + x || g) + arm", "random g + linear x * random g + pearson arm", ["sparse", "grouped"]),
    (
        "(1 + x + a || g) + id * fbm(t)",
        "random g + linear x * random g + linear a * random g"
        "+ pearson id + fbm t + pearson id * fbm t",
        ["sparse", "grouped"],
    ),
    ("random(g) * se(tied)", "random g + se tied + random g * se tied", ["grouped"]),
]
CASES += [(f, t, s, "plain" if "random" in t else "weighted") for f, t, each in SPLIT for s in each]


def random_values(keys, rng):
    ranges = {"lambda": (0.05, 0.4), "hurst": (0.2, 0.8), "intercept": (2, 4)}
    values = {key: rng.uniform(*ranges.get(group_of(key), (0.6, 1.5))) for key in keys}
    return {k: v * rng.choice([-1, 1]) if group_of(k) == "lambda" else v for k, v in values.items()}


@pytest.fixture(params=range(len(CASES)), ids=["|".join(map(str, (c[0], *c[2:]))) for c in CASES])
def case(request):
    formula, terms, solver, errors = CASES[request.param]
    data, options, precision = table(request.param), {}, None
    if errors != "plain":
        options["weights"], precision = "w", np.diag(data["w"])
    if errors == "correlated":
        options["error_correlation"] = correlation = autoregressive(len(data))
        precision = np.sqrt(precision) @ np.linalg.inv(correlation) @ np.sqrt(precision)
    interactions = "product" if request.param % 4 == 0 else "scaled"
    with revisions.only(()):  # saved fits may hold an interaction without its margins
        model = ip.Regression(f"y ~ {formula}", data, interactions=interactions, **options)
    model.problem = replace(model.problem, solver=build(solver, model))
    values = random_values(model.parameters.keys, np.random.default_rng(request.param))
    return (
        model,
        np.array(list(values.values())),
        Textbook(terms, data, values, precision, weighted=True),
    )


def test_likelihood_and_gradient(case):
    model, values, book = case
    keys = model.parameters.keys
    coordinates = model.parameters.coordinates(model.problem.sizes)
    likelihood = Likelihood(model.solver, model.observations, model.parameters, coordinates)
    free, signs = likelihood.locate(values)
    value, gradient = likelihood(free, likelihood.transform(signs))
    assert_allclose(value + likelihood.offset, book.log_likelihood(), rtol=0, atol=1e-8)
    assert_allclose(model.problem.log_likelihood(values), book.log_likelihood(), rtol=0, atol=1e-8)

    def dense(position):
        moved = dict(zip(keys, likelihood.values(position, signs, 0.0), strict=True))
        return replace(book, values=moved).log_likelihood()

    direction = np.random.default_rng(0).normal(size=len(free))
    direction /= np.linalg.norm(direction)
    stencil = {1: 45, 2: -9, 3: 1}  # sixth-order central differences
    step = 0.006
    rises = (
        w * (dense(free + k * step * direction) - dense(free - k * step * direction))
        for k, w in stencil.items()
    )
    assert_allclose(gradient @ direction, sum(rises) / (60 * step), rtol=1e-8, atol=1e-8)


def test_mean_variance_and_leave_one_out(case):
    model, values, book = case
    new = book.data.sample(15, random_state=0)
    new[["x", "a", "t", "tied", "day"]] *= np.random.default_rng(0).uniform(0.5, 2, (15, 5))
    mean, covariance = book.posterior(new)
    for copies in (1, 2):
        means, variances = model.solver.predict(
            [model.problem.point(values)] * copies, model.design.read(new)
        )
        assert_allclose(values[-2] + means[-1], mean, rtol=1e-8, atol=1e-8)
        assert_allclose(
            values[-1] ** 2 * variances[-1], covariance.diagonal(), rtol=1e-8, atol=1e-8
        )

    residuals, variances = loo.conditionals(model.problem, values[None])
    expected = np.array([book.left_out(row) for row in range(0, 60, 7)])
    assert_allclose((model.y - residuals[0])[::7], expected[:, 0], rtol=1e-8, atol=1e-8)
    assert_allclose(variances[0, ::7], expected[:, 1], rtol=1e-8)


def test_the_least_squares_intercept(case):
    model, values, book = case
    weights, point = np.linalg.solve(book.v, np.ones(60)), model.problem.point(values)
    best = weights @ model.observations.centred / weights.sum()
    expected = model.solver.evaluate(point._replace(intercept=best))
    found = model.solver.evaluate(point._replace(intercept=PROFILED))
    assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-7, atol=1e-7)
    assert_allclose(
        model.solver.intercept(point), [best, weights.sum() * values[-1] ** 2], atol=1e-9
    )


def test_a_new_rows_own_weight(case):
    model, values, book = case
    new = book.data[:5].assign(**{name: book.data[name][:5] * 1.7 for name in ("x", "t", "tied")})
    h = kernel_matrix(book.terms, book.values, new, book.data)
    own = kernel_matrix(book.terms, book.values, new, book.data, new).diagonal()
    solved, psi = np.linalg.solve(book.v, h.T), values[-1] ** -2
    gain = own - np.einsum("ij,ji->i", h @ book.psi @ book.h, solved)
    expected = psi * gain, psi * np.einsum("ij,ji->i", h, solved), book.r @ solved
    every = np.ones(len(model.design.blocks), dtype=bool)
    for copies in (1, 9):
        points = [model.problem.point(values)] * copies
        (found,) = model.solver.moments(points, model.design.read(new), terms=[every])[1]
        assert_allclose(np.array(found)[:, -1], expected, rtol=1e-7, atol=1e-7)


def test_norms_and_em_traces(case):
    model, values, _ = case
    if model.observations.correlation:
        return
    dense = Dense(CellBasis(model.design, model.observations.pooled(model.design)))
    point = model.problem.point(values)
    blocks = dense.blocks(point.shape)
    a = np.tensordot(point.coefficients, blocks, 1)
    damping = np.linalg.inv(a @ a + np.eye(len(a)))
    images = blocks @ (damping @ a @ dense.residual(point))[:, 0]
    expected = np.einsum("aij,bij->ab", blocks, blocks @ damping) + images @ images.T
    found = model.solver.expectations(point, 1.0, 60).quadratic
    assert_allclose(found, expected, atol=1e-8 * expected.max())
    assert_allclose(model.solver.norms, dense.norms, rtol=1e-8)


@pytest.mark.parametrize("prior", [False, True])
@pytest.mark.parametrize(
    ("formula", "terms", "solver"),
    [(*DESIGNS[1][:2], s) for s in ("spectral", "banded")]
    + [(*DESIGNS[4][:2], s) for s in ("low rank", "grouped")],
)
def test_draws_have_the_right_covariance(formula, terms, solver, prior):
    data, rng = table(1, 30), np.random.default_rng(0)
    model = ip.Regression(f"y ~ {formula}", data, weights="w", weighted_prior=True)
    built = build(solver, model)
    values = random_values(model.parameters.keys, rng)
    book, count = Textbook(terms, data, values, np.diag(data["w"]), weighted=True), 1500
    mean, covariance = book.posterior(data[:6])
    if prior:
        mean, covariance = values["intercept"], (book.h @ book.psi @ book.h)[:6, :6]
    points = [model.problem.point(np.array(list(values.values())))] * count
    draws = built.draw(
        points, np.full(count, values["sigma"]), model.design.read(data[:6]), rng, prior
    )
    sd = np.sqrt(covariance.diagonal())
    assert_allclose((values["intercept"] + draws.mean(axis=0) - mean) / sd, 0, atol=0.1)
    assert_allclose((np.cov(draws.T) - covariance) / np.outer(sd, sd), 0, atol=0.13)


@pytest.mark.parametrize(
    ("formula", "rows", "name"),
    [
        ("fbm(x)", 200, "spectral"),
        ("fbm(x)", 3000, "banded"),
        ("fbm(t)", 3000, "spectral"),
        ("id * fbm(day)", 200, "spectral"),
        ("fbm(x) + a + g", 200, "spectral, with an update"),
        ("x + a", 3000, "low rank"),
        ("se(x)", 100, "dense"),
        ("x * school", 3000, "sparse, eliminating school"),
        ("school * fbm(t) + arm", 3000, "sparse, eliminating school"),
    ],
)
def test_solver_follows_structure(formula, rows, name):
    data = table(0, rows)
    data["school"] = np.random.default_rng(0).integers(200, size=rows).astype(str)
    model = ip.Regression(f"y ~ {formula}", data.astype({"school": "category"}))
    assert model.solver.name.startswith(name)


def test_repeated_inputs_cost_only_the_distinct_ones():
    assert ip.Regression("y ~ se(t)", table(0, 5000)).solver.size == 4


def test_each_terms_part_of_f(case):
    model, values, book = case
    new, design = book.data[:7], model.design
    gain = book.psi @ book.h @ np.linalg.solve(book.v, book.r)
    for term in book.terms.split("+"):
        names = {", ".join(part.split()[1:]) for part in term.split("*")}
        at = [
            {design.variables[k].name.replace(":", ", ") for k in each} for each in design.terms
        ].index(names)
        h = kernel_matrix(term, book.values, new, book.data)
        means, variances = model.solver.predict(
            [model.problem.point(values)] * 2, design.read(new), np.equal(design.term_of_block, at)
        )
        assert_allclose(means[1], h @ gain, rtol=1e-6, atol=1e-8)
        expected = np.diag(h @ np.linalg.solve(book.v, h.T))
        assert_allclose(variances[1] * values[-1] ** 2, expected, rtol=1e-6, atol=1e-8)
