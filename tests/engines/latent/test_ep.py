"""Expectation propagation, against exact posteriors and its own two forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import iprior_pymc as ip
from iprior_pymc.engines.latent import evidence as estimation
from iprior_pymc.engines.latent.gaussian import Joint, Nested
from iprior_pymc.engines.latent.sites import Sites
from iprior_pymc.families.probit import Likelihood, Link
from iprior_pymc.kernels import FBM
from iprior_pymc.solvers.loadings import Loadings, Matrix, Part
from iprior_pymc.solvers.rows import Rows

FORMULAS = [
    "y ~ fbm(x)",
    "y ~ se(x) + z",
    "y ~ poly(x, degree=3)",
    "c ~ x * g",
    "c ~ fbm(x, z)",
    'c ~ fbm(t, hurst="estimate") * g',
]


def test_the_nested_form_equals_the_joint_one():
    rng = np.random.default_rng(0)
    likelihood = Likelihood(rng.poisson(0.7, (9, 4)) + np.eye(4)[rng.integers(4, size=9)])
    sites = Sites(*rng.uniform(0, 1, (2, len(likelihood.units), 3)))
    design, base, rows = rng.normal(size=(9, 5)), rng.normal(size=(9, 3)), rng.normal(size=(4, 5))
    unit = Loadings(np.empty((0, 0, 0)), [Part(np.eye(5), slice(0, 5), slice(0, 5))], [], None)
    design, rows = (Matrix(Rows.of(each), unit) for each in (design, rows))
    joint, nested = (form(design, base, likelihood, sites) for form in (Joint, Nested))
    assert nested.log_mass == pytest.approx(joint.log_mass)
    assert nested.mean == pytest.approx(joint.mean)
    assert nested.covariances(rows) == pytest.approx(joint.covariances(rows))
    assert nested.determinant_slope().parts[0] == pytest.approx(joint.determinant_slope().parts[0])
    for form in (joint, nested):
        drawn = np.cov((rows.array[0] @ form.deviations(rng, 50_000)).T)
        assert drawn == pytest.approx(joint.covariances(rows)[0], abs=0.03 * drawn.max())


@pytest.mark.parametrize("terms", ["g * x + (1 | h)", "x + (x | g) + (1 | h)"])
def test_eliminating_levels_for_several_classes_equals_the_nested_form(terms):
    rng = np.random.default_rng(0)
    labels = {
        name: [f"{name}{at}" for at in rng.integers(count, size=400)]
        for name, count in (("g", 60), ("h", 5), ("c", 3))
    }
    problem = ip.Probit(f"c ~ {terms}", pd.DataFrame(labels).assign(x=rng.normal(size=400))).problem
    evidence = estimation.Evidence(problem, None, lambda: None)
    design = evidence.operator(evidence.hyperprior.start + 0.2).design(1.0)
    sites = Sites(*rng.uniform(0, 1, (2, len(problem.likelihood.units), 2)))
    joint, nested = (e(design, problem.base, problem.likelihood, sites) for e in (Joint, Nested))
    assert design.loadings.local.size
    assert nested.log_mass == pytest.approx(joint.log_mass)
    assert nested.mean == pytest.approx(joint.mean, abs=1e-8)
    assert nested.covariances(design) == pytest.approx(joint.covariances(design))
    a, b = ([e.local, *e.parts, *e.bars] for e in (f.determinant_slope() for f in (nested, joint)))
    for own, other in zip(a, b, strict=True):
        assert own == pytest.approx(other, abs=1e-6)


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_gradient_is_that_of_the_evidence(toy, formula, monkeypatch):
    monkeypatch.setattr(estimation, "TOLERANCE", 1e-7)
    evidence = estimation.Evidence(ip.Probit(formula, toy).problem, None, lambda: None)

    def exact(free):
        evidence.steepness = 0.0
        return evidence(free)

    at = evidence.hyperprior.start - 0.3
    differences = [(exact(at + h)[0] - exact(at - h)[0]) / 2e-3 for h in 1e-3 * np.eye(len(at))]
    assert exact(at)[1] == pytest.approx(differences, abs=2e-2)


@pytest.mark.parametrize("response", ["y", "c"])
def test_evidence_and_probabilities_match_importance_sampling(toy, response):
    """The reference draws f = H w from the textbook n x n prior."""
    data, scale = toy.head(12), 0.4
    fit = ip.Probit(f"{response} ~ fbm(x)", data, fixed={"lambda[x]": scale}).fit("ep")
    link, rng = Link(len(fit.model.classes)), np.random.default_rng(0)
    design = np.column_stack([scale * FBM().gram(data.x.to_numpy()), np.full(12, 2.5)])
    drawn = link.probabilities(design @ rng.normal(size=(200_000, 13, link.functions)))
    likelihoods = drawn[:, np.arange(12), fit.model.y].prod(axis=1)
    assert fit.log_evidence == pytest.approx(np.log(likelihoods.mean()), abs=0.08)
    expected = np.average(drawn, axis=0, weights=likelihoods)
    assert fit.predict().to_numpy() == pytest.approx(expected, abs=0.02)


def test_large_counts_give_the_maximum_likelihood_fit():
    x, trials = np.linspace(-1, 1, 9), 10**7
    data = pd.DataFrame({"x": x, "k": np.round(trials * special.ndtr(2 * x - 2.5))})
    fit = ip.Probit("k ~ x", data, trials=trials).fit("ep")
    assert fit.converged
    assert stats.norm.ppf(fit.predict()[1]) == pytest.approx(2 * x - 2.5, abs=2e-3)


def test_a_prior_on_a_scale_is_used(toy):
    import pymc as pm

    free = ip.Probit("y ~ fbm(x)", toy).fit("ep").estimates["lambda[x]"]
    for prior, low, high in [
        (pm.LogNormal.dist(np.log(free / 5), 0.01), 0.19, 0.21),
        (pm.Uniform.dist(0, free / 5), 0.19, 0.205),
        (pm.Normal.dist(-free / 5, free / 500), -0.21, -0.19),
    ]:
        fit = ip.Probit("y ~ fbm(x)", toy, priors={"lambda[x]": prior}).fit("ep")
        assert fit.converged
        assert low < fit.estimates["lambda[x]"] / free < high


@pytest.mark.parametrize(
    ("kernel", "most"), [("fbm(cols('x*')", 0.37), ("se(cols('x*'), lengthscale=1", 0.33)]
)
@pytest.mark.validation
def test_vowel(kernel, most):
    vowel = ip.datasets.load("vowel")
    model = ip.Probit(f"vowel ~ {kernel}, standardize=False)", vowel.query("subset == 'train'"))
    assert model.fit("ep").score(vowel.query("subset == 'test'"))["error_rate"] <= most


def test_smoking():
    model = ip.Probit("quit ~ group * study", ip.datasets.load("smoking"), trials="total")
    assert model.fit("ep").score()["brier"] <= 0.170
