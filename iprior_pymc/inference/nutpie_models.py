"""Densities as nutpie models whose one variable is ``position``.

This is the only file that uses names that nutpie does not export. They have changed in a patch
release, which is why the package pins nutpie.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from nutpie.compile_pymc import CompiledPyMCModel
from nutpie.compiled_pyfunc import from_pyfunc

from iprior_pymc.inference.density import ValueAndGradient

type InitialPoint = Callable[[int], np.ndarray]


def of_function(logp: ValueAndGradient, size: int, initial_point: InitialPoint) -> Any:
    """Wrap a Python function."""
    return from_pyfunc(
        ndim=size,
        make_logp_fn=lambda: logp,
        make_expand_fn=lambda *_: lambda position: {"position": position},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(size,)],
        expanded_names=["position"],
        make_initial_point_fn=initial_point,
    )


def of_callback(logp: Any, data: np.ndarray, size: int, initial_point: InitialPoint) -> Any:
    """Wrap a C callback of `native.LOGP_SIGNATURE`, and its data."""
    from iprior_pymc.inference.native import record_position

    return CompiledPyMCModel(
        compiled_logp_func=logp,
        compiled_expand_func=record_position,
        initial_point_func=initial_point,
        user_data=data,
        shape_info=(["position"], [slice(0, size)], [(size,)]),
        n_expanded=size,
        _n_dim=size,
        _shapes={"position": (size,)},
        _coords={},
        dims={},
        shared_data={},
        shared_var_keys={},
        logp_func=None,
        expand_func=None,
    )
