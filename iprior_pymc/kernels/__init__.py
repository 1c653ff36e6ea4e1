"""The kernels. Each formula takes NumPy arrays or PyTensor tensors, as inputs or as parameters.

Inputs are matrices with one row for each point; a vector is one column. Given any tensor, a
kernel returns a tensor that is differentiable in the kernel's parameters. Kernels add, multiply
and take scales, as in ``a * FBM().on(0) + b * Pearson().on(1)``.
"""

from iprior_pymc.kernels.base import Array as Array
from iprior_pymc.kernels.base import Kernel, curve
from iprior_pymc.kernels.base import centre as centre
from iprior_pymc.kernels.base import namespace as namespace
from iprior_pymc.kernels.base import squared_distances as squared_distances
from iprior_pymc.kernels.categorical import Exchangeable, Pearson
from iprior_pymc.kernels.fbm import FBM as FBM
from iprior_pymc.kernels.linear import Linear, Polynomial
from iprior_pymc.kernels.matern import Matern as Matern
from iprior_pymc.kernels.radial import Radial as Radial
from iprior_pymc.kernels.squared_exponential import SquaredExponential as SquaredExponential

# Importing a radial kernel above gives it to formulas, under its name.
RADIAL = {kind.name: kind for kind in Radial.__subclasses__()}

__all__ = ["Exchangeable", "Kernel", "Linear", "Pearson", "Polynomial", "curve"]
__all__ += [kind.__name__ for kind in RADIAL.values()]
