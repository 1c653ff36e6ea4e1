"""New responses of a series that the fit has seen, given its residuals before and after.

A new error is a weighted sum of its neighbours' errors, plus a smaller error of its own. Each of
those is ``y - f``, so the response is a combination of f at three rows.
"""

import numpy as np

from iprior_pymc.common.rows import chunks
from iprior_pymc.design import new_groups
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.marginal.function import RegressionFunction
from iprior_pymc.noise.ar1 import Bridge
from iprior_pymc.noise.observations import Observations

_COLUMNS = 4000  # about how many numbers the root of f's covariance holds for each new row


def moments(
    function: RegressionFunction,
    inputs: Inputs,
    part: Part,
    errors: Observations,
    bridge: Bridge,
    variances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the rows that have neighbours, with their responses' means and variances.

    `variances` are those of the new errors on their own, over sigma squared.
    """
    design = function.design
    linked = np.flatnonzero(bridge.shares.any(axis=1) & ~new_groups.unseen(design, inputs))
    shares = bridge.shares * np.sqrt(variances[:, None] * errors.weights[bridge.rows])
    mean, variance = np.empty((2, len(linked)))
    for some in chunks(len(linked), _COLUMNS, least=500):
        rows = linked[some]
        near = take(design.inputs, design.cell_of_row[bridge.rows[rows].ravel()])
        both = tuple(map(np.concatenate, zip(take(inputs, rows), near, strict=True)))
        own, beside = np.split(function.joint(both, part)[..., 0], [len(rows)])
        own -= np.einsum("rn,rnc->rc", shares[rows], beside.reshape(len(rows), 2, -1))
        responses = errors.centred[bridge.rows[rows]] + errors.scale.centre
        mean[some] = own[:, 0] + np.vecdot(shares[rows], responses)
        variance[some] = np.vecdot(own[:, 1:], own[:, 1:])
    noise = np.mean(function.sigmas**2) * variances[linked] * bridge.variance[linked]
    return linked, mean, variance + noise
