"""The collapsed Gibbs step, run by ``pm.sample`` on `Selection.to_pymc`."""

from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.engines.selection import gibbs, posterior
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.graphs import backend, selection
from iprior_pymc.graphs.selection_step import step_for
from iprior_pymc.inference.output import results

# One sweep to a draw, with no Rao-Blackwellising, needs this many for an error under 0.01.
DRAWS = 2500
TUNE = 200


def sample(
    problem: Problem, observed: str, rows: np.ndarray, *, seed: np.random.Generator, **options: Any
) -> xr.DataTree:
    """Sample with the `options` of ``pm.sample``, and lay the draws out as `gibbs.sample` does."""
    if not problem.width:  # as when a first stage keeps nothing: there is no model to sample
        return gibbs.sample(problem, seed=seed, progressbar=False)
    model = selection.build(problem, observed, rows)
    defaults = {"draws": DRAWS, "tune": TUNE, "step": step_for(problem, model)}
    groups = backend.sample(model, int(seed.integers(2**31)), defaults | options)
    drawn = {name: each.to_numpy() for name, each in groups["posterior"].data_vars.items()}
    gamma, beta = drawn["gamma"][..., problem.space.free] > 0, drawn["beta"]
    level = drawn["intercept"] + beta @ problem.predictors.means
    sigma = None if problem.slab.binary else drawn["sigma"] / problem.y_sd
    log_kappa = np.log(np.maximum(drawn["kappa"], 1e-300))
    batches = np.array_split(gamma, min(gibbs.BATCHES, gamma.shape[1]), axis=1)
    mcse = gibbs.batch_error(np.stack([each.mean(1) for each in batches], axis=1))
    means = problem.in_working_units(beta.mean((0, 1)))
    groups["posterior"] = posterior.dataset(problem, gamma, beta, sigma, log_kappa, level)
    groups["averages"] = posterior.averages(problem, gamma.mean((0, 1)), mcse, means)
    checked: dict[str, Any] = {"sigma": sigma}
    if sigma is None:
        checked = {"level": level, "signal": np.abs(beta) @ problem.predictors.sds}
    problems = gibbs.convergence_problems(problem, checked | {"kappa": log_kappa}, mcse)
    problems += ["Ask for more draws."] * bool(problems) + gibbs.far_value_problems(problem)
    return results(groups, "gibbs", not problems, problems)
