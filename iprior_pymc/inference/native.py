"""Handing nutpie a compiled log-density, so that its chains run at once and never enter Python."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cfunc, types
from nutpie.compile_pymc import CompiledPyMCModel

_DOUBLES = types.CPointer(types.float64)
# (size, position, gradient out, value out, data) -> 0, or 4 where the density is not finite
LOGP_SIGNATURE = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, _DOUBLES)


@cfunc(types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, _DOUBLES), cache=True)
def _record(size: int, _: int, position: Any, out: Any, data: Any) -> int:
    for at in range(size):
        out[at] = position[at]
    return 0


def as_nutpie_model(
    logp: Any, data: np.ndarray, size: int, initial_point: Callable[[int], np.ndarray]
) -> Any:
    """Wrap a callback of `LOGP_SIGNATURE` as a model whose one variable is ``position``."""
    return CompiledPyMCModel(
        compiled_logp_func=logp,
        compiled_expand_func=_record,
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
