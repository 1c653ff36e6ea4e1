"""Simulation-based calibration of regression NUTS under the default priors.

Those priors are scaled by the observed mean and sd of y, so data cannot be simulated from them as
they stand. Here the two are held at 0 and 1; all else is the default density and sampler. Truths
come from the documented priors and the dense formula.
"""

import numpy as np
import pandas as pd
import pytest
from textbook import kernel_matrix, table
from validation.calibration import Ranks, report

import iprior_pymc as ip
from iprior_pymc.parameters.definitions import Parameters, ResponseScale

pytestmark = [
    pytest.mark.validation,
    pytest.mark.filterwarnings("ignore:nuts did not converge"),
    pytest.mark.usefixtures("wide_priors"),  # the prior that is simulated, for every term
]

REPLICATES = {"smooth": 200, "balanced": 500, "unbalanced": 200, "lengthscale": 200}
ROWS = table(0, 40)
NEW = ROWS[:3].assign(x=[-1.0, 0.3, 2.0], day=[0.0, 2.0, 4.5])
# The formula, its variables for `textbook`, its solver, and the draws for each one that is ranked.
DESIGNS = {
    "smooth": ("fbm(x)", ["fbm x"], "spectral", 20),
    "balanced": ("id * fbm(day)", ["pearson id", "fbm day"], "spectral", 20),
    "unbalanced": ("x * g", ["linear x", "pearson g"], "low rank", 6),
    "lengthscale": ("se(x)", ["se x"], "dense", 6),
}
KEPT = 50


def draw_truth(variables, rng):
    """Draw natural values from the priors in docs/priors.md, for a mean of 0 and an sd of 1."""
    sigma = rng.wald(1000, 1) ** -0.5
    radius = {"lengthscale[x]": ROWS["x"].std(ddof=0)}

    def amplitude(term, values):
        h = kernel_matrix(term, radius | values, ROWS, ROWS)
        return np.linalg.norm(h) / (sigma * np.sqrt(len(ROWS)))

    truth = {
        f"lambda[{each.split()[1]}]": rng.lognormal(0, 2) / amplitude(each, {})
        for each in variables
    }
    if len(variables) == 2:
        truth["tau"] = amplitude(" * ".join(variables), truth) / rng.lognormal(0, 2)
    if "se x" in variables:
        truth["lengthscale[x]"] = radius["lengthscale[x]"] * rng.lognormal(-0.5, 1.25)
    return truth | {"intercept": rng.normal(0, 2.5), "sigma": sigma}


def calibrate(design, prior_scale=1.0):
    terms, variables, solver, thinning = DESIGNS[design]
    written = " + ".join(variables + [" * ".join(variables)] * (len(variables) == 2))
    ranks, rng = Ranks(KEPT), np.random.default_rng(0)
    for seed in range(REPLICATES[design]):
        truth = draw_truth(variables, rng)
        h = kernel_matrix(written, truth, pd.concat([NEW, ROWS]), ROWS)
        f = truth["intercept"] + h @ rng.normal(0, 1 / truth["sigma"], len(ROWS))
        y = f[len(NEW) :] + rng.normal(0, truth["sigma"], len(ROWS))

        model = ip.Regression(f"y ~ {terms}", ROWS.assign(y=y))
        model.parameters = Parameters(model.design, {}, ResponseScale(0, prior_scale, prior_scale))
        fit = model.fit(seed=seed, chains=1, tune=150, draws=KEPT * thinning, progressbar=False)
        assert model.solver.name.startswith(solver)

        keys, values = model.parameters.keys, fit._draws[::thinning]
        truths = truth | {
            "log-likelihood": model.problem.log_likelihood(np.array([truth[k] for k in keys]))
        }
        draws = dict(zip(keys, values.T, strict=True))
        draws["log-likelihood"] = [model.problem.log_likelihood(each) for each in values]
        # The true f has no weights at the new rows, so the draws must add none.
        drawn = fit.sample_f(NEW, draws=KEPT, seed=seed, augment=False)
        for at, row in enumerate(drawn.to_numpy()):
            truths[f"f[{at}]"], draws[f"f[{at}]"] = f[at], row
        ranks.add(truths, draws)
    return ranks


@pytest.mark.parametrize("design", DESIGNS)
def test_nuts_is_calibrated(design):
    ranks = calibrate(design)
    report(f"Regression NUTS, {DESIGNS[design][0]}", ranks)
    assert ranks.uniform, ranks.table()


def test_a_prior_half_as_wide_as_the_true_one_is_caught():
    ranks = calibrate("smooth", prior_scale=0.5)
    report("Regression NUTS, fbm(x), wrong prior", ranks)
    assert not ranks.uniform


def test_nuts_is_calibrated_with_autoregressive_errors():
    rows = ROWS.assign(time=np.arange(len(ROWS)) // 5)
    lags = np.abs(np.subtract.outer(*2 * [rows["time"].to_numpy()]))
    same = np.equal.outer(*2 * [rows["id"].to_numpy()])
    ranks, rng = Ranks(KEPT), np.random.default_rng(0)
    for seed in range(120):
        truth = draw_truth(["linear x"], rng) | {"rho": np.tanh(rng.normal(0, 1.5) / 2)}
        errors = truth["sigma"] ** 2 * same * truth["rho"] ** lags
        h = kernel_matrix("linear x", truth, rows, rows)
        covariance = h @ h / truth["sigma"] ** 2 + errors
        y = truth["intercept"] + np.linalg.cholesky(covariance) @ rng.normal(size=len(rows))

        model = ip.Regression("y ~ x", rows.assign(y=y), error_correlation=ip.AR1("time", "id"))
        noise = model.noise
        model.parameters = Parameters(
            model.design, {}, ResponseScale(0, 1, 1), noise.groups, noise.keys
        )
        fit = model.fit(seed=seed, chains=1, tune=150, draws=KEPT * 4, progressbar=False)
        ranks.add(truth, dict(zip(model.parameters.keys, fit._draws[::4].T, strict=True)))
    report("Regression NUTS, AR(1) errors", ranks)
    assert ranks.uniform, ranks.table()
