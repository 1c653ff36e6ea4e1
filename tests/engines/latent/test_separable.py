"""NUTS on separable classes, where each row's likelihood is nearly a step."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats
from sklearn.datasets import load_iris

import iprior_pymc as ip
from iprior_pymc.common import revisions
from iprior_pymc.engines.latent import products
from iprior_pymc.engines.latent.density import Posterior
from iprior_pymc.engines.latent.evidence import at_mode

X = np.random.default_rng(0).uniform(-1, 1, 40)
QUARTER = np.digitize(X, [-0.5, 0.1, 0.5])
LINE = pd.DataFrame(
    {
        "x": X,
        "far": X + np.sign(X - 0.1),
        "y": X > 0.1,
        "three": np.digitize(X, [-0.3, 0.4]),
        "lone": np.where(X.max() == X, 2, X > 0.1),
        "g": np.where(np.arange(40) < 10, "mixed", np.array(list("pqrs"))[QUARTER]),
    }
)
IRIS = load_iris(as_frame=True).frame.set_axis(["x0", "x1", "x2", "x3", "y"], axis=1)


def test_a_mixed_group_among_pure_ones_is_whitened_at_every_scale():
    posterior = Posterior(*at_mode(ip.Probit("y ~ g", LINE).problem))
    mixed, steps = np.bincount(posterior.problem.likelihood.units) > 1, np.eye(posterior.size)
    for shift in (-3, 0, 8):
        position = shift * steps[0] + 0.3
        free, weights = posterior.place(position + np.vstack([0 * steps[0], steps[1:]]))
        design = posterior.operator(free[0]).design(posterior.problem.intercept.sd)
        moves = [design @ (each - weights[0]) for each in weights[1:]]
        assert np.linalg.norm(moves, axis=0)[mixed] == pytest.approx(0.4, abs=0.05)
        ends = [[posterior.logp(position + s * h)[0] for h in steps] for s in (-1e-6, 1e-6)]
        slopes = np.diff(ends, axis=0)[0] / 2e-6
        assert posterior.logp(position)[1] == pytest.approx(slopes, abs=1e-4, rel=1e-4)


def test_only_separable_classes_call_for_small_steps(toy):
    assert not Posterior(*at_mode(ip.Probit("y ~ fbm(x) + z", toy).problem)).growth.any()
    assert Posterior(*at_mode(ip.Probit("y ~ fbm(x)", LINE).problem)).growth.any()


@pytest.mark.parametrize("columns", [2, 5])
def test_the_compiled_products_match_numpy(columns):
    rng = np.random.default_rng(0)
    vectors, weights = rng.normal(size=(301, 203)), rng.normal(size=(203, columns))
    scores = rng.normal(size=(301, columns)) * (np.arange(301) % 3 == 0)[:, None]
    assert products.combine_rows(vectors, weights.T.copy()) == pytest.approx(vectors @ weights)
    assert products.project_rows(vectors, scores) == pytest.approx(scores.T @ vectors)


def test_separated_classes_match_quadrature_and_repeat_with_their_seed():
    """With one linear term, f is the amplitude times one normal weight times standardised x."""
    with revisions.only(revisions.LATEST - {"few_columns"}):  # a standard normal log amplitude
        model = ip.Probit("y ~ far", LINE.head(12), fixed={"intercept": 0})
    fit = model.fit(seed=1, chains=2, progressbar=False)
    logs, w = np.meshgrid(np.linspace(-6, 12, 100), np.sinh(np.linspace(-12, 12, 500)) / 1e4)
    f = (np.exp(logs) * w)[..., None] * stats.zscore(model.data.far.to_numpy())
    likelihood = special.log_ndtr(np.where(model.data.y, f, -f)).sum(axis=2)
    density = np.exp(likelihood - w**2 / 2 - logs**2 / 2) * np.gradient(w, axis=0)
    drawn = np.log(fit.idata["posterior"]["lambda"] * fit.model.problem.space.sizes[0])
    assert fit.converged
    assert float(drawn.mean()) == pytest.approx(np.average(logs, weights=density), abs=0.15)
    expected = np.tensordot(density, special.ndtr(f)) / density.sum()
    assert fit.predict(draws=3000)[True].to_numpy() == pytest.approx(expected, abs=0.005)
    assert fit.predict()[True].to_numpy() == pytest.approx(expected, abs=0.008)

    with pytest.warns(ip.ConvergenceWarning):
        one, two, other = (
            model.fit(seed=seed, chains=2, draws=10, tune=10, target_accept=0.9).idata["posterior"]
            for seed in (1, 1, 2)
        )
    assert one.equals(two)
    assert not one.equals(other)


@pytest.mark.validation
@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ x", LINE, {}),
        ("y ~ fbm(x)", LINE, {}),
        ("y ~ se(x)", LINE, {}),
        ("y ~ far", LINE, {"priors": {"lambda[far]": pm.HalfNormal.dist(0.2)}}),
        ("y ~ g", LINE, {}),
        ("three ~ fbm(x)", LINE, {}),
        ("lone ~ x", LINE, {}),
        ("y ~ x0 + x1 + x2 + x3", IRIS, {}),
        ("y ~ fbm(cols('x*'))", IRIS, {}),
    ],
)
def test_separable_classes_converge_under_the_defaults(formula, data, options):
    fit = ip.Probit(formula, data, **options).fit(seed=1, progressbar=False)
    assert fit.converged
    assert not fit.idata["sample_stats"]["diverging"].any()
    assert fit.score()["error_rate"] < 0.11
