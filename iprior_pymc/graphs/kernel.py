"""A design's kernel matrix H as a PyTensor graph."""

from functools import reduce
from operator import mul

import numpy as np
import pytensor.tensor as pt

from iprior_pymc.design.auto import Auto
from iprior_pymc.design.terms import Design
from iprior_pymc.design.variables import Labels
from iprior_pymc.kernels import Array
from iprior_pymc.solvers.basis import require_size


def kernel_matrix(design: Design, coefficients: Array, shape: Array) -> Array:
    """Give H among the design's distinct inputs: a sum of products of the variables' kernels."""
    require_size(design, design.cells, "Leave dense at its default.")
    kernels = []
    for k, (variable, codes) in enumerate(zip(design.variables, design.cell_codes, strict=True)):
        is_fixed = isinstance(variable, Labels | Auto)  # which have no formula for tensors
        inputs = variable.values if is_fixed else pt.as_tensor(variable.values)
        kernels.append(variable.cross(inputs, design.shape_of(k, shape))[codes][:, codes])
    ones = pt.as_tensor(np.ones((design.cells, design.cells)))
    own = ((b, design.blocks[b].members) for b in np.flatnonzero(design.is_iprior))
    return sum(
        (coefficients[b] * reduce(mul, (kernels[k] for k in m), ones) for b, m in own), 0 * ones
    )
