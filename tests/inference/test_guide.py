"""NUTS on a guide, against distributions that are known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import optimize, special, stats

from iprior_pymc.inference import guide, nuts, weighing
from iprior_pymc.inference.density import Density
from iprior_pymc.inference.emulation import emulate
from iprior_pymc.inference.resampling import efficiency, resampled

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


@pytest.mark.parametrize("is_large", [False, True])
def test_a_guide_is_found_whatever_the_level_of_the_density(is_large):
    def logp(x):
        value, gradient = density.logp(x)
        return value - 3e6, gradient  # as for some million rows

    density = log_gammas()
    results = nuts.sample(replace(density, logp=logp, value=None, threads=is_large), seed=0)
    assert_gamma(results)
    assert results.attrs["guide_efficiency"] > 0.95


@pytest.mark.parametrize(("factor", "is_kept"), [(0.8, True), (0.2, False)])
def test_a_wrong_guide_is_corrected_or_dropped(factor, is_kept, monkeypatch):
    fitted = next(guide.guides(log_gammas(), np.random.default_rng(0)))
    wrong = fitted._replace(weights=factor * fitted.weights)
    monkeypatch.setattr(weighing, "guides", lambda *_: (each for each in [wrong]))
    results = nuts.sample(log_gammas(), seed=0)
    assert_gamma(results)
    assert ("guide_efficiency" in results.attrs) == is_kept


@pytest.mark.parametrize(
    ("factor", "ripple", "is_spared"), [(1.0, 0.0, True), (0.85, 0.0, True), (1.0, 0.3, False)]
)
def test_a_costly_density_is_weighed_in_full_only_if_its_guide_errs_unpredictably(
    factor, ripple, is_spared, monkeypatch
):
    def logp(x):
        return -x @ x / 2, -x

    def value(x):
        return calls.append(1) or logp(x)[0] + ripple * np.cos(30 * x[0])

    def expand(x):
        return xr.Dataset({"x": (("chain", "draw", "k"), x)})

    density, calls = Density(logp, np.zeros(3), expand, axes=np.eye(3), value=value), []
    fitted = next(guide.guides(density, np.random.default_rng(0)))
    offered = fitted._replace(weights=factor * fitted.weights)
    monkeypatch.setattr(weighing, "guides", lambda *_: (each for each in [offered]))
    results = nuts.sample(density, first=nuts.Run(nuts.FEWER_DRAWS), draws=2000, seed=0)
    x = results["posterior"]["x"].to_numpy()
    assert (len(calls) < 300) == is_spared
    assert x.std() == pytest.approx(1, abs=0.025)
    expected = special.i1(ripple) / special.i0(ripple)
    assert np.cos(30 * x[..., 0]).mean() == pytest.approx(expected, abs=0.03)


def test_an_emulator_knows_its_own_error():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 4)) * [1, 100, 0.01, 0]
    for values in (np.exp(x[:, 0] / 3) + x[:, 1] * x[:, 2], np.sin(9 * x[:, 0])):
        known = np.where(np.arange(len(x)) < 200, values, np.nan)[:, None]
        found, error = emulate(np.vstack([x[:200], x]), np.vstack([known[:200], known]))
        typical = error.item() * np.sqrt(200 / len(found))
        assert 0.5 < np.sqrt(np.mean((found[400:, 0] - values[200:]) ** 2)) / typical < 2
        assert (typical < 0.02) == (values.max() > 1)


def test_a_guide_follows_a_curved_ridge():
    def logp(x):
        off = (x[1] - np.logaddexp(0, 2 * x[0])) / 0.3
        slope = off / 0.3 * np.array([2 * special.expit(2 * x[0]), -1])
        return -(x[0] ** 2 + off**2) / 2, slope - [x[0], 0]

    def expand(x):
        return xr.Dataset({"x": (("chain", "draw", "k"), x)})

    results = nuts.sample(Density(logp, np.zeros(2), expand, axes=np.eye(2)).whitened(), seed=0)
    first, second = results["posterior"]["x"].to_numpy().reshape(-1, 2).T
    assert results.attrs["guide_efficiency"] > 0.9
    for each in (first, (second - np.logaddexp(0, 2 * first)) / 0.3):
        assert stats.kstest(each, "norm").statistic < 0.06


@pytest.mark.parametrize("depth", [60.0, np.inf])
def test_a_guide_is_low_wherever_it_was_shown_that_the_density_is(depth):
    def logp(x):
        return (-x @ x / 50 - depth if x.min() > 9 else -x @ x / 50), -x / 25

    offers = guide.guides(
        Density(logp, np.zeros(2), None, axes=np.eye(2)), rng := np.random.default_rng(0)
    )
    pit = rng.uniform(11, 12, (40, 2))
    assert next(offers).values(pit).max() > -7
    assert offers.send(pit).values(pit).max() < -7


@pytest.mark.parametrize("gap", [2.5, 3.5])
def test_chains_that_seldom_cross_between_two_modes_are_thinned_and_not_weighed_at_length(gap):
    def logp(x):
        slope = np.array([gap * np.tanh(gap * x[0]), 0]) - x
        return np.logaddexp(gap * x[0], -gap * x[0]) - x @ x / 2, slope

    def expand(x):
        return xr.Dataset({"x": (("chain", "draw", "k"), x)})

    results = nuts.sample(Density(logp, np.zeros(2), expand, axes=np.eye(2)), seed=0)
    first = results["posterior"]["x"].to_numpy()[..., 0]
    assert results.attrs["converged"]
    assert first.shape == (4, 1000)
    assert (first > 0).mean() == pytest.approx(0.5, abs=0.06)
    assert np.abs(first).mean() == pytest.approx(gap, abs=0.06)


def test_lp_and_energy_are_those_of_the_posterior(monkeypatch):
    density = log_gammas()  # a guide's level is arbitrary, so is far from the density's
    fitted = next(guide.guides(density, np.random.default_rng(0)))
    raised = fitted._replace(weights=fitted.weights + 50 * np.eye(len(fitted.weights))[0])
    monkeypatch.setattr(weighing, "guides", lambda *_: (each for each in [raised]))
    results = nuts.sample(density, draws=400, seed=0)
    values, statistics = results["posterior"]["value"].to_numpy(), results["sample_stats"]
    assert statistics["lp"].to_numpy() == pytest.approx(
        np.log(values) @ SHAPES - values.sum(axis=2)
    )
    kinetic = (statistics["energy"] + statistics["lp"]).to_numpy()
    # That of three dimensions, but for a constant that nutpie adds for each chain's mass matrix.
    assert kinetic.var(axis=1).mean() == pytest.approx(1.5, abs=0.3)
    assert kinetic.mean() == pytest.approx(1.5, abs=1)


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


def test_chains_of_even_weights_are_not_efficient_if_one_is_far_below_the_rest():
    logs = np.repeat([[0.0], [0.0], [0.0], [-50.0]], 10, axis=1)
    assert efficiency(logs[:3]) == pytest.approx(1)
    assert efficiency(logs) == pytest.approx(0)


@pytest.mark.parametrize("seed", range(3))
def test_a_guide_to_many_modes_has_no_peak_of_its_own_far_away(seed):
    def logp(x):
        own, off = x[:3], (x[3:] - np.logaddexp(0, 1.5 * x[:3])) / 0.5
        value = np.logaddexp(2 * own, -2 * own).sum() - (own @ own + off @ off) / 2
        slope = 2 * np.tanh(2 * own) - own + 3 * off * special.expit(1.5 * own)
        return value, np.r_[slope, -2 * off]

    density, rng = Density(logp, np.ones(6), None, axes=np.eye(6)), np.random.default_rng(seed)
    found = next(guide.guides(density.whitened(), rng))
    tops = [optimize.minimize(lambda x: -found.values(x), e) for e in rng.normal(0, 15, (30, 6))]
    heights = np.array([density.whitened().logp(top.x)[0] for top in tops])
    is_high = np.array([-top.fun > found.values(np.zeros(6)) - 5 for top in tops])
    assert heights[is_high].min() > density.whitened().logp(np.zeros(6))[0] - 10


def test_a_guide_that_fails_costs_only_a_sample_of_its_draws(monkeypatch):
    density, calls = log_gammas(), []
    fitted = next(guide.guides(density, np.random.default_rng(0)))
    offers = [fitted._replace(weights=0.2 * fitted.weights), fitted]
    monkeypatch.setattr(weighing, "guides", lambda *_: (each for each in offers))
    counted = replace(density, value=lambda x: calls.append(1) or density.value_at(x))
    assert_gamma(nuts.sample(counted, seed=0))
    assert 4000 < len(calls) < 4200


def test_more_draws_are_weighed_before_emulating_is_given_up(monkeypatch):
    known = []

    def doubtful(positions, values):
        known.append(np.count_nonzero(~np.isnan(values)))
        return emulate(positions, values)[0], np.array([0.5 if len(known) == 1 else 0.0])

    monkeypatch.setattr(weighing, "emulate", doubtful)
    results = nuts.sample(log_gammas(), first=nuts.Run(nuts.FEWER_DRAWS), seed=0)
    assert 1.8 * known[0] < known[1] < 500
    assert results["posterior"]["value"].mean(("chain", "draw")).values == pytest.approx(
        SHAPES, 0.1
    )
