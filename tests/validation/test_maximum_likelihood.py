"""`ml` against the best interior maximum of 200 random starts, on 100 random designs."""

import numpy as np
import pytest
from scipy.stats import norm
from textbook import kernel_matrix
from validation.calibration import report
from validation.random_designs import formula, random_design, textbook_terms

import iprior_pymc as ip

pytestmark = [pytest.mark.validation, pytest.mark.filterwarnings("ignore:.* did not converge")]

SEEDS = range(1000, 1100)  # the search was tuned on seeds 0 to 99
TOLERANCE = 0.01


def dense_log_likelihood(terms, data, values):
    """Use the eigenvalues of H, since V can be too ill-conditioned for SciPy's normal density."""
    eigenvalues, axes = np.linalg.eigh(kernel_matrix(textbook_terms(terms), values, data, data))
    sds = np.hypot(eigenvalues / values["sigma"], values["sigma"])
    return norm.logpdf((data["y"].to_numpy() - values["intercept"]) @ axes, scale=sds).sum()


@pytest.mark.parametrize("interactions", ["scaled", "product"])
def test_ml_reaches_the_best_of_200_random_starts(interactions):
    from validation.random_starts import Problem

    gaps, rare, apart = {}, 0, []
    for seed in SEEDS:
        terms, data = random_design(seed)
        maxima = Problem(terms, data, interactions).maxima(200, np.random.default_rng(seed))
        best, values = maxima[0]
        rare += sum(height > best - TOLERANCE for height, _ in maxima) <= 10
        # The random starts hold the intercept at the mean. Freeing it can only raise the maximum.
        model, free = (
            ip.Regression(formula(terms), data, interactions=interactions, fixed=fixed)
            for fixed in ({"intercept": data["y"].mean()}, None)
        )
        fit, default = (each.fit("ml", progressbar=False) for each in (model, free))
        for height, at in ((best, values), (fit.log_likelihood, fit.estimates.to_dict())):
            if fit.converged or at is values:
                dense = dense_log_likelihood(terms, data, at)
                assert height == pytest.approx(dense, abs=TOLERANCE / 10)
        gaps[seed] = (
            min(f.log_likelihood if f.converged else -np.inf for f in (fit, default)) - best
        )
        if seed % 4 == 0:  # alone, since a handover would run ml's own search
            alone = model.fit("em", handover=False, max_iter=300, progressbar=False)
            apart += [alone.log_likelihood - fit.log_likelihood] * (
                alone.converged and fit.converged
            )

    missed = {seed: round(float(gap), 2) for seed, gap in gaps.items() if gap < -TOLERANCE}
    higher, same = sum(gap > TOLERANCE for gap in gaps.values()), np.abs(apart) < TOLERANCE
    report(
        f"ml, {interactions}",
        f"reached {len(gaps) - len(missed)} of {len(gaps)}, higher on {higher}, missed {missed}; "
        f"on {rare} at most 10 starts found the best; em agreed on {same.sum()} of {len(same)}",
    )
    assert len(missed) <= 2
    assert max(apart) < TOLERANCE and same.mean() > 0.5
