"""The search for the weights' mode, where the information is a poor guide to the curvature."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import iprior_pymc as ip
from iprior_pymc.engines.latent import approximation, laplace
from iprior_pymc.engines.latent.evidence import Evidence


def at_a_wide_prior():
    """Give a beta-binomial model with a group of no events, and a large sd among its groups."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"y": [*rng.binomial(10, rng.beta(4, 4, 60)), 0, 0], "g": np.arange(62) // 20}
    )
    fixed = {"sd[1 | g]": 2.0, "phi": 8.0}
    model = ip.GLM("y ~ (1 | g)", data, "beta_binomial", trials=10, fixed=fixed)
    problem, prior = model.problem, model.problem.hyperprior()
    return problem, problem.space.at(prior.coordinates.logs(prior.start), prior.signs)


def test_a_level_at_a_limit_reaches_its_mode_in_a_few_steps():
    (problem, operator), steps = at_a_wide_prior(), []
    sites = approximation.first_sites(problem)
    state = approximation.approximate(problem, operator, sites, 1e-3, lambda: steps.append(1))
    design, likelihood = state.gaussian.design.array, problem.at(operator).likelihood
    best = optimize.minimize(
        lambda w: w @ w / 2 - likelihood.value(problem.base + design @ w[:, None]),
        np.zeros(design.shape[1]),
    )
    assert state.mode[:, 0] == pytest.approx(problem.base[:, 0] + design @ best.x, abs=0.01)
    assert len(steps) < 10


def test_a_search_that_runs_out_of_steps_still_gives_a_mean_near_the_mode(monkeypatch):
    problem, operator = at_a_wide_prior()
    monkeypatch.setattr(laplace, "MAX_STEPS", 4)
    state = approximation.approximate(problem, operator, approximation.first_sites(problem), 1e-9)
    assert state.error > 1e-9
    assert laplace.skewness(state) < 1


@pytest.mark.parametrize("seed", [0, 7])
def test_a_well_known_dispersion_does_not_hide_that_the_scales_have_not_settled(seed):
    rng = np.random.default_rng(seed)
    x, g, h = rng.normal(size=3000), rng.integers(5, size=3000), rng.integers(5, size=3000)
    y = x + 0.6 * rng.normal(size=5)[g] + 0.5 * rng.normal(size=5)[h]
    data = pd.DataFrame({"x": x, "g": g, "h": h, "y": y + 0.3 * rng.standard_t(5, 3000)})
    model = ip.GLM("y ~ x + (1 | g) + (1 | h)", data, "student_t")
    top = Evidence(model.problem, None, lambda: None).maximise()
    assert top.reached
    assert np.abs(top.gradient[:3]).max() < 0.05  # their standard errors are about 0.3
