"""The complex symmetric factorisation, against the eigenvalues that made the matrix."""

import numpy as np
import pytest

from iprior_pymc.common.symmetric import Symmetric


@pytest.mark.parametrize("size", [1, 2, 7, 150])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e8])
@pytest.mark.parametrize("is_hollow", [False, True])
def test_it_gives_the_resolvents_determinant_solves_and_traces(size, scale, is_hollow):
    rng = np.random.default_rng(size)
    a, other = (each + each.T for each in rng.normal(size=(2, size, size)))
    a = scale * (a - is_hollow * np.diag(a.diagonal()))  # a hollow one needs pivots of two rows
    values, axes = np.linalg.eigh(a)
    inverse, vectors = axes / (values + 1j) @ axes.T, rng.normal(size=(size, 3))
    factor = Symmetric(a + 1j * np.eye(size))
    assert factor.log_modulus == pytest.approx(np.log(np.hypot(values, 1)).sum(), abs=1e-9)
    np.testing.assert_allclose(factor.solve(vectors), inverse @ vectors, rtol=1e-6, atol=1e-13)
    expected = [np.vdot(inverse.real, each) for each in (a, other)]
    np.testing.assert_allclose(factor.real_traces([a, other]), expected, rtol=1e-6, atol=1e-12)
