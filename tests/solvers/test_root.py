"""The posterior in working coordinates, against the same in the weights themselves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from iprior_pymc.solvers.joint import JointFactor, joint_products
from iprior_pymc.solvers.loadings import Loadings, Matrix, Part
from iprior_pymc.solvers.root import Root
from iprior_pymc.solvers.rows import Rows


@pytest.mark.parametrize("functions", [1, 2])
@pytest.mark.parametrize("apart", [1.0, 0.03, 1e-2, 1e-5, 0.0])
def test_columns_that_nearly_repeat_others_lose_no_digits(apart, functions):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(40, 6))
    more = columns @ rng.normal(size=(6, 3)) / 3 + apart * rng.normal(size=(40, 3))
    columns = np.hstack([more, columns]) * np.geomspace(1e-3, 1e3, 9)
    root, sizes = Root(columns.T @ columns), np.geomspace(1e5, 1e-7, 9)
    assert (len(root.dependent), root.rank) == (3 * (apart < 0.02), 9 if apart else 6)
    parts = [Part(np.eye(1), slice(0, 1), slice(9, 10)), Part(sizes, slice(1, 10), slice(0, 9))]
    rows = Rows.of(np.column_stack([np.ones(40), columns]))
    design = Matrix(rows, Loadings(np.empty((0, 0, 0)), parts, [], None, root))
    precisions = np.tile(np.eye(functions) + 0.4, (40, 1, 1)) * rng.uniform(0.5, 2, (40, 1, 1))
    found = JointFactor(design.loadings, joint_products(rows, precisions), functions)

    x = np.column_stack([columns * sizes @ root.matrix, np.ones(40)])
    size, pull = x.shape[1] * functions, rng.normal(size=(40, functions))
    precision = np.eye(size) + np.einsum("ij,iab,ik->jakb", x, precisions, x).reshape(size, size)
    covariance = np.linalg.inv(precision)
    assert_allclose(found.factor.log_det, np.linalg.slogdet(precision)[1], 1e-11)
    mean = found.solve(rows.project(pull))
    assert_allclose(mean.ravel(), covariance @ (x.T @ pull).ravel(), atol=1e-10)
    deviations = found.factor.deviations(np.eye(found.factor.normals))
    assert_allclose(deviations @ deviations.T, covariance, atol=1e-10)
    by_function = covariance.reshape(2 * [x.shape[1], functions])
    assert_allclose(
        found.covariances(design), np.einsum("ij,jakb,ik->iab", x, by_function, x), 1e-8
    )
