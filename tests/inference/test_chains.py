"""Chains that run at once."""

import numpy as np
import pandas as pd
import xarray as xr

import iprior_pymc as ip
from iprior_pymc.inference import diagnostics, nuts
from iprior_pymc.inference.density import Density


def test_threads_sample_the_density_alike_on_any_number_of_cores():
    density = Density(
        lambda x: (-0.5 * np.sum((x - 3) ** 2), 3 - x),
        np.zeros(2),
        lambda positions: xr.Dataset({"x": (("chain", "draw", "axis"), positions)}),
        threads=True,
    )
    one, two = (nuts.sample(density, cores=cores, seed=1) for cores in (1, 2))
    draws = two["posterior"]["x"]
    assert two.attrs["converged"]
    assert draws.equals(one["posterior"]["x"])
    assert not draws[0].equals(draws[1])
    assert abs(draws.mean() - 3) < 0.06
    assert abs(draws.std() - 1) < 0.06


def test_chains_that_go_on_from_a_check_are_those_of_a_longer_run(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=600), "y": rng.poisson(2, 600)})
    model = ip.GLM("y ~ x", data, "poisson")
    monkeypatch.setattr(
        diagnostics, "mixing_problems", lambda draws: ["short"] * (draws.sizes["draw"] < 600)
    )
    in_step, in_turn = (model.fit(seed=1, cores=cores).idata["posterior"] for cores in (None, 1))
    assert in_step.sizes["draw"] == 600
    assert in_step["intercept"].equals(in_turn["intercept"])


def test_a_divergence_leads_to_smaller_steps_and_is_reported_if_it_stays():
    def wall(x):
        return (-0.5 * x @ x, -x) if x[0] < 1 else (-np.inf, 0 * x)

    density = Density(
        wall, np.zeros(1), lambda x: xr.Dataset({"x": (("chain", "draw"), x[..., 0])})
    )
    usual, last = (nuts.sample(density, draws=50, seed=0, target_accept=a) for a in (0.8, None))
    assert last["sample_stats"]["step_size"].mean() < usual["sample_stats"]["step_size"].mean() / 2
    assert "diverged" in last.attrs["notes"] and not last.attrs["converged"]
