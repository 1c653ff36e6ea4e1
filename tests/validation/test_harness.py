"""The calibration checks pass an exact posterior, and fail a wrong one."""

import numpy as np
import pytest
from validation.calibration import Coverage, Ranks


def normal_ranks(shift=0.0, stretch=1.0):
    rng, ranks = np.random.default_rng(1), Ranks()
    for _ in range(200):
        truth = rng.normal()
        observed = truth + rng.normal()
        draws = observed / 2 + np.sqrt(0.5) * (shift + stretch * rng.normal(size=(2, 100)))
        ranks.add({"mean": truth, "positive": truth > 0}, {"mean": draws, "positive": draws > 0})
    return ranks


def test_an_exact_posterior_has_uniform_ranks_even_with_ties():
    assert normal_ranks().uniform


@pytest.mark.parametrize("fault", [{"shift": 0.4}, {"stretch": 0.7}, {"stretch": 1.4}])
def test_a_wrong_posterior_does_not(fault):
    assert not normal_ranks(**fault).uniform


def test_the_error_of_coverage_is_taken_between_data_sets():
    coverage = Coverage.of([np.ones(1000, bool), np.arange(1000) < 800])
    assert (coverage.share, coverage.error) == pytest.approx((0.9, 0.1))
    assert not coverage.is_near()
