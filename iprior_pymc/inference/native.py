"""Handing nutpie a compiled log-density, so that its chains run at once and never enter Python."""

from math import isfinite, sqrt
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


@cfunc(LOGP_SIGNATURE, cache=True, error_model="numpy")
def guide_logp(size: int, position: Any, gradient: Any, value_out: Any, data: Any) -> int:
    """Write the value and gradient of a `Guide`, laid out by its `native`."""
    count, bends, total = types.int64(size), int(data[0]), 0.0
    for k in range(count):
        gradient[k] = 0.0
    for row in range(bends + int(data[1])):
        at, along = 2 + row * (count + 2), 0.0
        for k in range(count):
            along += data[at + k] * position[k]
        first, second = data[at + count], data[at + count + 1]
        if row < bends:
            bend = sqrt(1 + (along - first) ** 2)
            total, rate = total + second * bend, second * (along - first) / bend
        else:
            rate = min(max(along, first), second) - along
            total -= rate * rate / 2
        for k in range(count):
            gradient[k] += rate * data[at + k]
    value_out[0] = total
    return 0 if isfinite(total) else 4
