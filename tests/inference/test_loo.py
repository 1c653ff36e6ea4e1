"""Importance-sampled scores, against ArviZ and a normal mean's closed form."""

import numpy as np
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import stats

from iprior_pymc.inference import loo

Y = np.random.default_rng(0).normal(size=12)
POSTERIOR = stats.norm(Y.mean(), 12**-0.5)
LEFT_OUT = stats.norm.logpdf(Y, (Y.sum() - Y) / 11, np.sqrt(12 / 11))


def test_pareto_k_is_arvizs():
    densities = stats.norm.logpdf(Y[:, None], POSTERIOR.rvs(4000, random_state=1))
    scores, pareto_k = loo.reweighted(densities)
    assert_allclose(scores, LEFT_OUT, atol=0.03)
    assert_allclose(pareto_k, array_stats.psislw(densities)[1])


def test_draws_from_a_wider_law_are_weighted_to_the_posterior():
    wide = stats.norm(Y.mean() + 0.3, 1)
    means = wide.rvs(8000, random_state=1)
    log_weights = 7 + POSTERIOR.logpdf(means) - wide.logpdf(means)
    scores, _ = loo.reweighted(stats.norm.logpdf(Y[:, None], means), log_weights)
    assert_allclose(scores, LEFT_OUT, atol=0.03)


def test_pareto_k_is_nan_where_no_tail_was_fitted():
    few, even = stats.norm.logpdf(Y[:, None], [0.1, 0.2]), np.zeros((12, 100))
    for densities in (few, even):
        assert np.isnan(loo.reweighted(densities)[1]).all()
    assert loo.by_importance(lambda rows: few[rows].T, 2, np.arange(12)).warning
    exact = loo.result(LEFT_OUT, 0.0, np.arange(12))
    assert exact.pareto_k.isnull().all() and not exact.warning and "elpd" in str(exact)
