"""A factor eliminated level by level, against one dense matrix of the same model."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import iprior_pymc as ip
from iprior_pymc.engines.latent.density import Posterior
from iprior_pymc.engines.latent.evidence import Evidence, at_mode
from iprior_pymc.solvers import columns

RNG = np.random.default_rng(0)
GROUP = np.append(np.arange(20), RNG.integers(18, size=84))  # two groups have one row
DATA = pd.DataFrame(
    {
        "g": [f"g{each}" for each in GROUP],
        "arm": np.where(GROUP % 2, "a", "b"),
        "x": RNG.normal(size=104),
        "t": RNG.integers(4, size=104),
        "h": RNG.choice(list("pqr"), 104),
        "exposure": RNG.uniform(-1, 1, 104),
    }
)
SIGNAL = 0.6 * DATA.x + RNG.normal(size=20)[GROUP]
DATA["yes"], DATA["count"] = RNG.normal(size=104) < SIGNAL, RNG.poisson(np.exp(1 + SIGNAL / 2))
TERMS = [
    "g",
    "flat(x + arm) + (1 | g)",
    "x * g + h",
    "x + (x | g) + fbm(t)",
    "g * fbm(t) + (1 | h)",
]


def build(kind, terms, eliminates):
    def plan(features, allowed=None):
        names = [variable.name for variable in features.design.variables]
        on_cells = not eliminates and bool(features.design.is_iprior.any())
        return columns.Plan._for(features, names.index("g") if eliminates else None, on_cells)

    if kind == "probit":
        model = ip.Probit(f"yes ~ {terms}", DATA, nystrom=False)
    else:
        options = {"offset": "exposure", "nystrom": False}
        model = ip.GLM(f"count ~ {terms}", DATA, "negative_binomial", **options)
    with patch.object(columns.Plan, "of", plan):
        assert model.problem.space.name.startswith("sparse") == eliminates
    return model


def both(kind, terms):
    return build(kind, terms, True), build(kind, terms, False)


@pytest.mark.parametrize("kind", ["probit", "counts"])
@pytest.mark.parametrize("terms", TERMS)
def test_the_evidence_and_predictions_are_the_dense_ones(kind, terms):
    model, dense = both(kind, terms)
    assert model.problem.space.norms == pytest.approx(dense.problem.space.norms)
    ours, theirs = (Evidence(each.problem, None, lambda: None) for each in (model, dense))
    at = ours.hyperprior.start - 0.4
    for found, expected in zip(ours(at), theirs(at), strict=True):
        assert found == pytest.approx(expected, abs=1e-5)

    new = DATA.head(9).assign(x=np.linspace(-3, 3, 9), t=np.linspace(0, 4, 9))
    fits = [each.fit("ep" if kind == "probit" else "laplace") for each in (model, dense)]
    found, expected = (fit.predict(new, prob=0.9).to_numpy() for fit in fits)
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_draws_have_the_posterior_covariance():
    gaussian = build("counts", "x * g + h", True).fit("laplace")._estimate.gaussians[0]
    rows = gaussian.design[:10]
    drawn = rows @ gaussian.deviations(np.random.default_rng(0), 20_000)[..., 0].T
    assert drawn.var(axis=1) == pytest.approx(gaussian.covariances(rows).ravel(), rel=0.04)


@pytest.mark.parametrize("eliminates", [True, False])
@pytest.mark.parametrize("terms", TERMS[1:])
def test_the_samplers_density_has_its_gradient(terms, eliminates):
    posterior = Posterior(*at_mode(build("counts", terms, eliminates).problem))
    position, steps = 0.5 * RNG.normal(size=posterior.size), 1e-5 * np.eye(posterior.size)
    slopes = [posterior.logp(position + h)[0] - posterior.logp(position - h)[0] for h in steps]
    assert posterior.logp(position)[1] == pytest.approx(np.array(slopes) / 2e-5, abs=1e-4)


@pytest.mark.parametrize("terms", TERMS[1:])
def test_the_graph_is_the_same_by_definition(terms):
    model = build("counts", terms, True)
    fast, dense = model.to_pymc(), model.to_pymc(dense=True)
    point = {k: v + 0.3 * RNG.normal(size=v.shape) for k, v in fast.initial_point().items()}
    found, expected = (each.compile_logp(mode="FAST_COMPILE")(point) for each in (fast, dense))
    assert found == pytest.approx(expected, rel=1e-7)


def test_variational_em_agrees():
    fit, dense = (each.fit("vem") for each in both("probit", "x + h + g"))
    assert fit.predict().to_numpy() == pytest.approx(dense.predict().to_numpy(), abs=1e-4)
