"""Looking values up, against NumPy's own search."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from iprior_pymc.common.rows import count_below


@pytest.mark.parametrize("skew", [0.1, 1, 8])
@pytest.mark.parametrize("count", [2, 30, 2000])
def test_the_bucket_search_agrees_at_beside_and_beyond_the_values(skew, count):
    rng = np.random.default_rng(count)
    values = np.unique(rng.lognormal(0, skew, count))
    beside = [np.nextafter(values, side) for side in (0, np.inf)]
    x = np.concatenate([values, *beside, rng.lognormal(0, skew, 5000), [-1e300, 1e300]])
    assert_array_equal(count_below(values, x), np.searchsorted(values, x))
