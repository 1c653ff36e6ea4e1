"""NUTS on a guide, against distributions that are known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from iprior_pymc.inference import guide, nuts
from iprior_pymc.inference.density import Density

MIX = np.array([[1.0, 0.0, 0.0], [0.8, 1.0, 0.0], [0.0, -2.0, 5.0]])
SHAPES = np.array([0.7, 2.0, 9.0])


def log_gammas():
    """MIX @ x holds the logs of gamma variables, which are skewed and have a long tail."""

    def logp(x):
        logs = MIX @ x
        return SHAPES @ logs - np.exp(logs).sum(), (SHAPES - np.exp(logs)) @ MIX

    def expand(x):
        return xr.Dataset({"value": (("chain", "draw", "k"), np.exp(x @ MIX.T))})

    return Density(logp, np.zeros(3), expand, axes=np.vstack([np.eye(3), MIX])).whitened()


def assert_gamma(results):
    draws = results["posterior"]["value"].to_numpy().reshape(-1, 3)
    for column, shape in zip(draws.T, SHAPES, strict=True):
        assert stats.kstest(column, stats.gamma(shape).cdf).statistic < 0.04
    assert results.attrs["converged"]


def test_guided_draws_follow_the_density_and_need_few_gradients():
    density, calls = log_gammas(), []
    counted = replace(density, logp=lambda x: calls.append(1) or density.logp(x))
    results = nuts.sample(counted, seed=0)
    assert_gamma(results)
    assert results.attrs["guide_efficiency"] > 0.95
    assert len(calls) < 500


@pytest.mark.parametrize(("factor", "is_kept"), [(0.8, True), (0.2, False)])
def test_a_wrong_guide_is_corrected_or_dropped(factor, is_kept, monkeypatch):
    fitted = next(guide.guides(log_gammas(), np.random.default_rng(0)))
    wrong = fitted._replace(weights=factor * fitted.weights)
    monkeypatch.setattr(nuts, "guides", lambda *_: (each for each in [wrong]))
    results = nuts.sample(log_gammas(), seed=0)
    assert_gamma(results)
    assert ("guide_efficiency" in results.attrs) == is_kept


@pytest.mark.parametrize("moves_on", ["guide", "envelope"])
def test_lp_and_energy_are_those_of_the_posterior(moves_on, monkeypatch):
    density = log_gammas()
    if moves_on == "guide":  # its level is arbitrary, so is far from the density's
        fitted = next(guide.guides(density, np.random.default_rng(0)))
        raised = fitted._replace(weights=fitted.weights + 50 * np.eye(len(fitted.weights))[0])
        monkeypatch.setattr(nuts, "guides", lambda *_: (each for each in [raised]))
    else:

        def envelope(x):
            value, gradient = density.logp(x)
            return value + 0.3 + 0.3 * np.tanh(x[0]), gradient + np.eye(3)[0] * 0.3 / np.cosh(
                x[0]
            ) ** 2

        density = replace(density, axes=None, envelope=envelope)
    results = nuts.sample(density, draws=400, seed=0)
    values, statistics = results["posterior"]["value"].to_numpy(), results["sample_stats"]
    assert statistics["lp"].to_numpy() == pytest.approx(
        np.log(values) @ SHAPES - values.sum(axis=2)
    )
    kinetic = (statistics["energy"] + statistics["lp"]).to_numpy()
    # That of three dimensions, but for a constant that nutpie adds for each chain's mass matrix.
    assert kinetic.var(axis=1).mean() == pytest.approx(1.5, abs=0.3)
    assert kinetic.mean() == pytest.approx(1.5, abs=1)
