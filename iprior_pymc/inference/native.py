"""Handing nutpie a compiled log-density, so that its chains run at once and never enter Python."""

from typing import Any

from numba import cfunc, types

_DOUBLES = types.CPointer(types.float64)
# (size, position, gradient out, value out, data) -> 0, or 4 where the density is not finite
LOGP_SIGNATURE = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, _DOUBLES)


@cfunc(types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, _DOUBLES), cache=True)
def record_position(size: int, _: int, position: Any, out: Any, data: Any) -> int:
    """Keep a draw as it is."""
    for at in range(size):
        out[at] = position[at]
    return 0
