"""The basis for many groups, against the dense one."""

import numpy as np
import pandas as pd
import pytest

import iprior_pymc as ip
from iprior_pymc.common import revisions
from iprior_pymc.engines.latent import grouped
from iprior_pymc.engines.latent.density import Posterior
from iprior_pymc.engines.latent.evidence import Evidence

RNG = np.random.default_rng(0)
GROUP = np.append(np.arange(14), RNG.integers(12, size=90))  # two groups have one row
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
SIGNAL = 0.6 * DATA.x + RNG.normal(size=14)[GROUP]
DATA["yes"], DATA["count"] = RNG.normal(size=104) < SIGNAL, RNG.poisson(np.exp(1 + SIGNAL / 2))
TERMS = ["g", "x + arm + (1 | g)", "x * g + h", "x + (x | g) + fbm(t)", "g * fbm(t)"]


def build(kind, terms):
    if kind == "probit":
        return ip.Probit(f"yes ~ {terms}", DATA)
    return ip.GLM(f"count ~ {terms}", DATA, "negative_binomial", offset="exposure")


@pytest.fixture
def both(monkeypatch):
    monkeypatch.setattr(grouped, "_SMALL_BASIS", 0)
    monkeypatch.setattr(grouped, "_SAVING", 0)

    def models(kind, terms):
        with revisions.only(revisions.LATEST - {"grouped_basis"}):
            dense = build(kind, terms)
        model = build(kind, terms)
        assert isinstance(model.problem.space, grouped.GroupedSpace)
        assert not isinstance(dense.problem.space, grouped.GroupedSpace)
        return model, dense

    return models


@pytest.mark.parametrize("kind", ["probit", "counts"])
@pytest.mark.parametrize("terms", TERMS)
def test_the_evidence_and_predictions_are_the_dense_ones(both, kind, terms):
    model, dense = both(kind, terms)
    assert model.problem.space.norms == pytest.approx(dense.problem.space.norms)
    ours, theirs = (Evidence(each.problem, None, lambda: None) for each in (model, dense))
    at = ours.hyperprior.start - 0.4
    for found, expected in zip(ours(at), theirs(at), strict=True):
        assert found == pytest.approx(expected, abs=1e-6)

    new = DATA.head(9).assign(x=np.linspace(-3, 3, 9), t=np.linspace(0, 4, 9))
    fits = [each.fit("ep" if kind == "probit" else "laplace") for each in (model, dense)]
    found, expected = (fit.predict(new, prob=0.9).to_numpy() for fit in fits)
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_draws_have_the_posterior_covariance(both):
    model, _ = both("counts", "x * g + h")
    gaussian = model.fit("laplace")._estimate.gaussians[0]
    rows = gaussian.design[:10]
    drawn = rows @ gaussian.deviations(np.random.default_rng(0), 20_000)[..., 0].T
    assert drawn.var(axis=1) == pytest.approx(gaussian.covariances(rows).ravel(), rel=0.04)


@pytest.mark.parametrize("terms", ["x + arm + (1 | g)", "x * g + h"])
def test_the_samplers_density_has_its_gradient(both, terms):
    posterior = Posterior(both("counts", terms)[0].problem, None)
    position, steps = RNG.normal(size=posterior.size), 1e-5 * np.eye(posterior.size)
    slopes = [posterior.logp(position + h)[0] - posterior.logp(position - h)[0] for h in steps]
    assert posterior.logp(position)[1] == pytest.approx(np.array(slopes) / 2e-5, abs=1e-4)


def test_variational_em_agrees_and_a_saved_fit_opens(both, tmp_path):
    fit, dense = (each.fit("vem") for each in both("probit", "x + h + g"))
    assert fit.predict().to_numpy() == pytest.approx(dense.predict().to_numpy(), abs=1e-4)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(ip.load(tmp_path / "fit.nc").predict(), fit.predict())
