"""The I-prior's covariance, for PyMC's Gaussian processes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant

from iprior_pymc.common.errors import InputError
from iprior_pymc.kernels import Array, Kernel


class IPriorCovariance(pm.gp.cov.Covariance):
    """The covariance ``psi * h(x)' h(x')``, with ``h(x)`` the kernel from x to each training row.

    It is the Fisher information about f in a regression with error precision `psi`, so it depends
    on the training inputs, which it keeps.

    Parameters
    ----------
    X : array_like of shape (rows, input_dim)
        The training inputs, in the columns that the Gaussian process is given.
    kernel : iprior_pymc.kernels.Kernel
        Its scale is a factor, as in ``scale * ip.kernels.FBM(hurst)``; either may be a tensor.
    psi : float or tensor
        The error precision, or one for each training row.
    active_dims : sequence of int, optional
        The columns that the kernel sees.

    Examples
    --------
    >>> import pymc as pm
    >>> cattle = ip.datasets.load("cattle")
    >>> X, y = cattle[["time"]].to_numpy(), cattle.weight - cattle.weight.mean()
    >>> with pm.Model():
    ...     scale, sigma = pm.HalfNormal("scale", 2), pm.HalfNormal("sigma", 30)
    ...     covariance = ip.IPriorCovariance(X, scale * ip.kernels.FBM(), psi=sigma**-2)
    ...     gp = pm.gp.Marginal(cov_func=covariance)
    ...     weight = gp.marginal_likelihood("weight", X, y, sigma)
    """

    def __init__(
        self, X: Array, kernel: Kernel, *, psi: Array = 1.0, active_dims: Array = None
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"kernel must be one of ip.kernels, such as FBM(); got {kernel!r}.")
        # A copy, so that pm.set_data moves the points of prediction and leaves the prior alone.
        train = _read_inputs(X.get_value() if isinstance(X, SharedVariable) else _unwrapped(X))
        columns = np.arange(train.shape[1])
        active = columns if active_dims is None else np.atleast_1d(active_dims)
        if not (len(active) and np.isin(active, columns).all()):
            raise InputError(f"active_dims must be among X's columns 0 to {columns[-1]}.")
        super().__init__(train.shape[1], active)
        self.X, self.kernel = train[:, self.active_dims], kernel
        if not np.isfinite(self.X).all():
            row, column = np.argwhere(~np.isfinite(self.X))[0]
            raise InputError(f"X is missing or infinite in row {row}, column {active[column]}.")
        self.psi = pt.as_tensor(psi, dtype="float64")
        if self.psi.type.shape not in ((), (None,), (len(train),)):
            raise InputError(f"psi must be one number, or one for each of X's {len(train)} rows.")
        if isinstance(self.psi, Constant) and not (self.psi.data > 0).all():
            raise InputError("psi must be positive.")

    def _h(self, X: Array) -> Array:
        """Evaluate the kernel to the training rows, in NumPy as far as nothing is symbolic."""
        return pt.as_tensor(self.kernel.cross(_unwrapped(self._slice(X)[0]), self.X))

    def full(self, X: Array, Xs: Array = None) -> Array:
        """Give the covariance between the rows of `X` and those of `Xs`, by default `X` again."""
        left = self._h(X)
        right = left if Xs is None else self._h(Xs)
        if self.psi.ndim:
            return pt.dot(left * self.psi, right.T)
        return self.psi * pt.dot(left, right.T)

    def diag(self, X: Array) -> Array:
        """Give the variance at each row of `X`."""
        return (self.psi * self._h(X) ** 2).sum(axis=1)


def _unwrapped(X: Array) -> Array:
    return X.data if isinstance(X, Constant) else X


def _read_inputs(X: Array) -> np.ndarray:
    try:
        train = np.array(X, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            "X must hold known numbers. Give labels as codes, such as those of pd.factorize."
        ) from None
    if train.ndim != 2 or len(train) < 2 or not train.size:
        raise InputError(
            f"X must be a matrix of at least 2 rows, but has shape {train.shape}. "
            "For one input, pass x[:, None]."
        )
    return train
