"""NUTS on separable classes: the tempered density, and the way back to the posterior."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, special, stats
from sklearn.datasets import load_iris

import iprior_pymc as ip
from iprior_pymc.engines.latent import products
from iprior_pymc.engines.latent.density import Posterior
from iprior_pymc.engines.latent.sampling import tempering_of
from iprior_pymc.engines.latent.separable import Collapsed
from iprior_pymc.families import quadrature
from iprior_pymc.inference import nuts
from iprior_pymc.inference.density import Density
from iprior_pymc.inference.resampling import resampled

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


@pytest.mark.parametrize(
    ("formula", "form"),
    [("y ~ far + g", None), ("three ~ fbm(x)", None), ("three ~ fbm(x)", Collapsed)],
)
@pytest.mark.usefixtures("wide_priors")
def test_the_envelope_is_above_the_posterior_and_has_its_gradient(formula, form):
    posterior = Posterior(ip.Probit(formula, LINE.head(20)).problem, None)
    form = form(posterior) if form else posterior
    tempering, steps = tempering_of(posterior, form), 1e-6 * np.eye(form.size)
    assert tempering.is_needed
    gaps = []
    for position in 3 * np.random.default_rng(0).normal(size=(4, form.size)):
        value, gradient = form.logp(position, tempering)
        slopes = [form.logp(position + h, tempering)[0] - value for h in steps]
        assert gradient == pytest.approx(np.array(slopes) / 1e-6, abs=2e-3, rel=1e-3)
        gaps.append(value - form.logp(position)[0])
    assert min(gaps) > -1e-8
    assert max(gaps) > 1


def test_a_mixed_group_among_pure_ones_is_whitened_at_every_scale():
    posterior = Posterior(ip.Probit("y ~ g", LINE).problem, None)
    mixed, steps = np.bincount(posterior.problem.likelihood.units) > 1, np.eye(posterior.size)
    for shift in (-3, 0, 8):
        position = shift * steps[0] + 0.3
        moves = [posterior.latent(position + h) - posterior.latent(position) for h in steps[1:]]
        assert np.linalg.norm(moves, axis=0)[mixed] == pytest.approx(0.4, abs=0.05)
        ends = [[posterior.logp(position + s * h)[0] for h in steps] for s in (-1e-6, 1e-6)]
        slopes = np.diff(ends, axis=0)[0] / 2e-6
        assert posterior.logp(position)[1] == pytest.approx(slopes, abs=1e-4, rel=1e-4)


def test_overlapping_classes_have_no_steep_factors(toy):
    posterior = Posterior(ip.Probit("y ~ fbm(x) + z", toy).problem, None)
    assert not tempering_of(posterior, posterior).is_needed


def test_the_tempered_integral_matches_scipy():
    means, powers = np.array([[1.0, -2.0, 30.0, 0.5]]), np.array([[1.0, 0.002, 0.4]])
    leads = means[0, 1] - means[0, [0, 2, 3]]
    expected = integrate.quad(
        lambda z: stats.norm.pdf(z) * np.exp(powers[0] @ special.log_ndtr(z + leads)), -12, 12
    )[0]
    value = quadrature.log_tempered(means, np.array([1]), powers)[0]
    assert value == pytest.approx(np.log(expected), abs=1e-6)


@pytest.mark.parametrize("columns", [2, 5])
def test_the_compiled_products_match_numpy(columns):
    rng = np.random.default_rng(0)
    vectors, weights = rng.normal(size=(301, 203)), rng.normal(size=(203, columns))
    scores = rng.normal(size=(301, columns)) * (np.arange(301) % 3 == 0)[:, None]
    assert products.combine(vectors, weights) == pytest.approx(vectors @ weights)
    assert products.project(vectors, scores) == pytest.approx(vectors.T @ scores)


def test_resampling_follows_the_weights_and_keeps_every_divergence():
    positions = np.tile(np.arange(6.0), (2, 1))[..., None]
    diverging = np.isin(positions[..., 0], [1, 2])
    columns = {"lp": -positions[..., 0], "energy": positions[..., 0] + 2, "diverging": diverging}
    statistics = xr.Dataset({name: (("chain", "draw"), each) for name, each in columns.items()})
    logs = np.log([[1, 1, 1, 1, 1, 1], [2, 1e-99, 1e-99, 1, 3, 1e-99]])
    kept, moved = resampled(positions, statistics, logs, np.random.default_rng(0))
    assert kept[..., 0].tolist() == [[0, 1, 2, 3, 4, 5], [0, 0, 3, 4, 4, 4]]
    lp = np.take_along_axis(logs, kept[..., 0].astype(int), 1) - kept[..., 0]
    assert moved["lp"].to_numpy() == pytest.approx(lp)
    assert moved["energy"].to_numpy() == pytest.approx(2 - lp)
    assert moved["diverging"].sum("draw").to_numpy().tolist() == [2, 2]


@pytest.mark.parametrize("sd", [2.0, 50.0], ids=["close", "astray"])
def test_nuts_gives_the_posterior_whatever_the_envelope(sd):
    density = Density(
        lambda x: (-x @ x / 2, -x),
        np.zeros(1),
        lambda x: xr.Dataset({"x": (("chain", "draw"), x[..., 0])}),
        envelope=lambda x: (-x @ x / 2 / sd**2, -x / sd**2),
    )
    idata = nuts.sample(density, seed=0, progressbar=False)
    assert idata.attrs["converged"]
    assert float(idata["posterior"]["x"].std()) == pytest.approx(1, abs=0.07)


@pytest.mark.usefixtures("wide_priors")
def test_separated_classes_match_quadrature_and_repeat_with_their_seed():
    """With one linear term, f is the amplitude times one normal weight times standardised x."""
    model = ip.Probit("y ~ far", LINE.head(12), fixed={"intercept": 0})
    fit = model.fit(seed=1, chains=2, progressbar=False)
    logs, w = np.meshgrid(np.linspace(-6, 12, 100), np.sinh(np.linspace(-12, 12, 500)) / 1e4)
    f = (np.exp(logs) * w)[..., None] * stats.zscore(model.data.far.to_numpy())
    likelihood = special.log_ndtr(np.where(model.data.y, f, -f)).sum(axis=2)
    density = np.exp(likelihood - w**2 / 2 - logs**2 / 8) * np.gradient(w, axis=0)
    drawn = fit.idata["posterior"]["log_amplitude"]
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
        ("y ~ far", LINE, {"priors": {"lambda[far]": pm.HalfCauchy.dist(1)}}),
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
