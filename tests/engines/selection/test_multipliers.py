"""Effects of very different sizes."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from engines.selection.test_exact import beta_binomial, default_grid, standard_columns
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import iprior_pymc as ip
from iprior_pymc.engines.selection import problem

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NOISE = ["n0", "n1", "n2", "n3"]


def grouped(slope, seed=0, rows=300, levels=30):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 6)), columns=["x", "z", *NOISE])
    codes = np.arange(rows) % levels
    y = slope * frame.x + 0.3 * frame.z + 0.7 * rng.normal(size=levels)[codes]
    return frame.assign(g=[f"g{code}" for code in codes], y=y + rng.normal(size=rows))


@pytest.mark.parametrize("prior", ["iprior", "independent"])
@pytest.mark.parametrize("slope", [1, 5, 100, 1e5])
def test_a_large_effect_removes_no_other_and_lets_no_noise_in(slope, prior):
    model = ip.Selection("y ~ .", grouped(slope), prior=prior)
    exact, sampled = model.fit("exact", seed=1), model.fit(seed=1)
    assert exact.median_model == ["x", "z", "g"] and exact.inclusion[["z", "g"]].min() > 0.95
    assert sampled.converged
    assert_allclose(sampled.inclusion, exact.inclusion, atol=0.02)
    assert_allclose(exact.coef["mean"]["x"], slope, atol=0.2)


def test_several_sizes_at_once():
    frame = grouped(1000)
    fit = ip.Selection("y ~ .", frame.assign(y=frame.y + 30 * (frame.n0 - frame.n1))).fit("exact")
    assert fit.median_model == ["x", "z", "n0", "n1", "g"]


@pytest.mark.parametrize("prior", ["iprior", "independent"])
def test_enumeration_is_the_dense_model_with_those_multipliers(prior):
    frame = grouped(40, rows=40, levels=4).drop(columns=NOISE[1:])
    frame["y"] += frame.z
    model, n = ip.Selection("y ~ .", frame, prior=prior), len(frame)
    assert model.multipliers["x"] > 10
    contrasts, (kappas, masses) = linalg.helmert(n), default_grid(prior, n)
    blocks = [contrasts @ standard_columns(frame[name]) for name in model.terms]
    power, z = 1 if prior == "iprior" else 2, contrasts @ frame.y
    kernels = np.array([m**power * X @ X.T for m, X in zip(model.multipliers, blocks, strict=True)])
    gammas, logs = np.array(list(product([False, True], repeat=4))), []
    for gamma in gammas:
        sizes, axes = np.linalg.eigh(kernels[gamma].sum(0))
        variances = 1 + kappas[:, None] * sizes.clip(0) ** (3 - power)
        fit = np.log(variances).sum(1) + (n - 1) * np.log(((z @ axes) ** 2 / variances).sum(1))
        logs.append(special.logsumexp(masses - fit / 2) + beta_binomial(gamma))
    assert_allclose(model.fit("exact").inclusion, special.softmax(logs) @ gammas, atol=1e-3)


def test_the_pymc_model_and_its_step_have_the_multipliers():
    model = ip.Selection("y ~ x + z + n0 + g", grouped(50, levels=6))
    exact, quiet = model.fit("exact", seed=1), {"progressbar": False, "random_seed": 1}
    with model.to_pymc():
        step = model.step_method()
        drawn = pm.sample(1500, tune=50, chains=1, step=step, **quiet).posterior
    assert_allclose(drawn["gamma"].mean(("chain", "draw")), exact.inclusion, atol=0.04)
    assert_allclose(drawn["beta"].mean(("chain", "draw")), exact.coef["mean"], atol=0.02)


def test_a_duplicate_of_a_large_term_shares_its_probability():
    frame = grouped(50)
    inclusion = ip.Selection("y ~ .", frame.assign(twin=2 * frame.x)).fit("exact").inclusion
    assert_allclose(inclusion["twin"], inclusion["x"], atol=1e-6)
    assert inclusion["g"] > 0.95


def test_units_orders_and_cross_products_on_demand_change_no_multiplier(monkeypatch):
    frame = grouped(20)
    expected = ip.Selection("y ~ .", frame).multipliers
    monkeypatch.setattr(problem, "MAX_GRAM_COLUMNS", 3)
    other = frame.assign(x=1e4 * frame.x + 7, y=frame.y / 50, g="h" + frame.g.str[::-1]).iloc[
        ::-1, ::-1
    ]
    assert_allclose(ip.Selection("y ~ .", other).multipliers[expected.index], expected, rtol=1e-6)


def test_effects_of_one_size_seldom_get_multipliers():
    rng, cut = np.random.default_rng(0), []
    for _ in range(100):
        X = stats.zscore(rng.normal(size=(80, 10)))
        y = X[:, :5] @ rng.normal(size=5) + rng.normal(size=80)
        cut.append(ip.Selection.from_arrays(X, y).multipliers.max() > 1)
    assert np.mean(cut) <= 0.05


def test_a_given_kappa_is_one_scale_for_all():
    frame = grouped(5)
    for options in ({"inclusion": 0.5, "kappa": "vague"}, {"multipliers": False}, {"prior": "g"}):
        assert (ip.Selection("y ~ .", frame, **options).multipliers == 1).all()
    assert ip.Selection("y ~ .", frame, kappa=(1, 0.01), multipliers=True).multipliers["x"] > 1
    with pytest.raises(ip.InputError, match="g-prior has no multipliers"):
        ip.Selection("y ~ .", frame, prior="g", multipliers=True)


def test_multipliers_are_saved_and_shown(tmp_path):
    fit = ip.Selection("y ~ .", grouped(5)).fit(seed=1)
    fit.save(tmp_path / "fit.nc")
    assert repr(ip.load(tmp_path / "fit.nc")) == repr(fit) and "multipliers" in repr(fit)


def test_the_g_prior_says_when_its_shrinkage_swamps_the_noise():
    notes = [ip.Selection("y ~ .", grouped(b), prior="g").fit("exact").notes for b in (1, 100)]
    assert not notes[0] and "g-prior's shrinkage" in notes[1][0]
