"""Chains that run at once."""

import numpy as np
import xarray as xr

from iprior_pymc.inference import nuts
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
