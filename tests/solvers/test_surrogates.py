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
from iprior_pymc.solvers.panelled import Panelled

DATA = table(0, 120)


@pytest.mark.parametrize(
    ("terms", "written", "kind"),
    [
        ("se(x)", "se x", Interpolated),
        ("se(x, a)", "se x a", Interpolated),
        ("se(tied)", "se tied", Interpolated),
        ("fbm(x, hurst='estimate')", "fbm x", Interpolated),
        ("se(x) + se(a) + g", "se x + se a + pearson g", Panelled),
        ("se(x) * b", "se x + linear b + se x * linear b", Panelled),
    ],
)
def test_likelihood_and_gradient(terms, written, kind, monkeypatch):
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

    assert isinstance(quick, kind)
    for values, found in results:
        book = Textbook(
            written, DATA, dict(zip(keys, values, strict=True)), np.diag(DATA["w"]), weighted=True
        )
        value, gradient = gaussian(*found, np.log(values[-1]), len(DATA))
        expected = gaussian(*exact(model.problem.point(values)), np.log(values[-1]), len(DATA))[1]
        value += model.observations.log_det_s
        assert value == approx(
            book.log_likelihood(), abs=TOLERANCE if kind is Interpolated else 1e-6
        )
        assert_allclose(gradient, expected, atol=0.1 if kind is Interpolated else 1e-4)


@pytest.mark.parametrize("terms", ["se(x)", "se(x) + a"])
@pytest.mark.parametrize(("scale", "lengthscale"), [(1e5, 0.5), (1, 0.004), (1, 1e-5), (1e4, 300)])
def test_extreme_values_are_right_too(terms, scale, lengthscale):
    model = ip.Regression(f"y ~ {terms}", DATA)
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
