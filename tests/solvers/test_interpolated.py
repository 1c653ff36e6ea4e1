"""The solvers that spare samplers a factorisation for each shape, against the dense formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from textbook import Textbook, table

import iprior_pymc as ip
from iprior_pymc.engines.marginal.likelihood import gaussian
from iprior_pymc.engines.marginal.posterior import density, for_sampling
from iprior_pymc.inference.density import Density
from iprior_pymc.solvers.interpolated import TOLERANCE, Interpolated

DATA = table(0, 120)


@pytest.mark.parametrize(
    ("terms", "written"),
    [
        ("se(x)", "se x"),
        ("se(x, a)", "se x a"),
        ("se(tied)", "se tied"),
        ("fbm(x, hurst='estimate')", "fbm x"),
    ],
)
def test_likelihood_and_gradient(terms, written, monkeypatch):
    model = ip.Regression(f"y ~ {terms}", DATA, weights="w", weighted_prior=True)
    quick, keys, rng = for_sampling(model.solver), model.parameters.keys, np.random.default_rng(0)
    exact = model.solver.evaluate
    monkeypatch.setattr(model.solver, "evaluate", None)  # so that falling back on it fails
    results = []
    for _ in range(4):
        values = rng.uniform(0.6, 0.95, len(keys)) * np.where(["length" in k for k in keys], 2, 1)
        values[-2:] = 3.5, 1.5  # an intercept and a sigma that the data allow
        results.append((values, quick.evaluate(model.problem.point(values))))
    monkeypatch.undo()

    assert isinstance(quick, Interpolated)
    for values, found in results:
        book = Textbook(
            written, DATA, dict(zip(keys, values, strict=True)), np.diag(DATA["w"]), weighted=True
        )
        value, gradient = gaussian(*found, np.log(values[-1]), len(DATA))
        expected = gaussian(*exact(model.problem.point(values)), np.log(values[-1]), len(DATA))[1]
        value += model.observations.log_det_s
        assert value == approx(book.log_likelihood(), abs=TOLERANCE)
        assert_allclose(gradient, expected, atol=0.1)


@pytest.mark.parametrize(("scale", "lengthscale"), [(1e5, 0.5), (1, 0.004), (1, 1e-5), (1e4, 300)])
def test_extreme_values_are_right_too(scale, lengthscale):
    model = ip.Regression("y ~ se(x)", DATA)
    values = {"lambda[x]": scale, "lengthscale[x]": lengthscale, "intercept": 3.0}
    point = model.problem.point(np.array([values.get(key, 1.0) for key in model.parameters.keys]))
    found, expected = for_sampling(model.solver).evaluate(point), model.solver.evaluate(point)
    assert sum(found[:2]) / 2 == approx(sum(expected[:2]) / 2, abs=0.01)


@pytest.mark.validation  # it compiles two PyMC models
def test_given_priors_use_the_surrogate_and_keep_the_density_of_the_pymc_model(monkeypatch):
    import pymc as pm

    model = ip.Regression("y ~ se(x)", DATA, priors={"sigma": pm.HalfNormal.dist(2)})
    exact = Density.from_pymc(model.to_pymc())
    monkeypatch.setattr(Density, "whitened", lambda self: self)
    expected, quick = exact.logp(exact.start)[0], density(model.problem, model._graph_on)
    monkeypatch.setattr(model.solver, "evaluate", None)
    assert quick.logp(exact.start)[0] == approx(expected, abs=0.01)
