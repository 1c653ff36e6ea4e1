"""The intercepts that a sample of draws predicts, against those of a factorisation for each."""

from unittest.mock import patch

import numpy as np
import pytest
from textbook import table

import iprior_pymc as ip
from iprior_pymc.engines.marginal import noncentred, posterior


@pytest.mark.parametrize(("spread", "is_spared"), [(0.5, True), (12.0, False)])
def test_intercepts_are_predicted_only_if_that_is_accurate(spread, is_spared):
    problem = ip.Regression("y ~ fbm(t) + (1 | g)", table(0)).problem
    positions = spread * np.random.default_rng(0).normal(size=(2, 400, 4))
    with patch.object(noncentred, "EMULATED_WITHIN", 0):
        exact = posterior.density(problem).expand(positions)["intercept"]
    density = posterior.density(problem)
    with patch.object(noncentred, "place", wraps=noncentred.place) as factorised:
        found = density.expand(positions)["intercept"]
    assert (factorised.call_count < 200) == is_spared
    assert (found - exact).std() < 0.02 * exact.std()
