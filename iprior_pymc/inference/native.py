"""Handing nutpie a compiled log-density, so that its chains run at once and never enter Python."""

from math import isfinite, prod, sqrt
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, cfunc, njit, types
from numba.core import cgutils
from numba.extending import intrinsic

_DOUBLES = types.CPointer(types.float64)
# (size, position, gradient out, value out, data) -> 0, or 4 where the density is not finite
LOGP_SIGNATURE = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, _DOUBLES)


@cfunc(types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, _DOUBLES), cache=True)
def record_position(size: int, _: int, position: Any, out: Any, data: Any) -> int:
    """Keep a draw as it is."""
    for at in range(size):
        out[at] = position[at]
    return 0


def packed(*parts: Any) -> np.ndarray:
    """Lay arrays out as a callback's data: each one's start, rows and columns, then their bytes.

    An array of more than two axes becomes a matrix, whose rows run over all but the last.
    """
    arrays = [np.ascontiguousarray(each) for each in parts]
    starts = np.cumsum([3 * len(arrays), *(-(-each.nbytes // 8) for each in arrays)])
    data = np.zeros(starts[-1])
    for at, (start, each) in enumerate(zip(starts, arrays, strict=False)):
        data[3 * at : 3 * at + 3] = start, prod(each.shape[:-1]), each.shape[-1]
        data[start:].view(each.dtype)[: each.size] = each.ravel()
    return data


@intrinsic
def start_of(_: Any, data: Any, at: Any) -> Any:
    """Point at one of the `packed` arrays."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        start = builder.fptosi(
            builder.load(builder.gep(given[0], [builder.mul(given[1], cgutils.intp_t(3))])),
            cgutils.intp_t,
        )
        return builder.bitcast(builder.gep(given[0], [start]), cgutils.voidptr_t)

    return types.voidptr(data, types.intp), generate


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def vector(data: Any, at: int, dtype: Any = np.float64) -> np.ndarray:
    """View one of the `packed` arrays, of one axis."""
    return carray(start_of(data, at), int(data[3 * at + 2]), dtype)


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def matrix(data: Any, at: int, dtype: Any = np.float64) -> np.ndarray:
    """View one of more axes."""
    return carray(start_of(data, at), (int(data[3 * at + 1]), int(data[3 * at + 2])), dtype)


@intrinsic
def call(_: Any, address: Any, position: Any, gradient: Any, value: Any, data: Any) -> Any:
    """Run the callback of `LOGP_SIGNATURE` at an address, on arrays."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        pairs = zip(signature.args[1:], given[1:], strict=True)
        arrays = [context.make_array(kind)(context, builder, each) for kind, each in pairs]
        arguments = [arrays[0].nitems, *(each.data for each in arrays)]
        kind = ir.FunctionType(cgutils.intp_t, [each.type for each in arguments])
        return builder.call(builder.inttoptr(given[0], kind.as_pointer()), arguments)

    return types.int64(address, position, gradient, value, data), generate


@cfunc(LOGP_SIGNATURE, cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def guide_logp(size: int, position: Any, gradient: Any, value_out: Any, data: Any) -> int:
    """Write the value and gradient of a `Guide`. Loops run along its many terms, to vectorise."""
    slopes, shifts, weights = matrix(data, 0), vector(data, 1), vector(data, 2)
    low, high, rates, total = vector(data, 3), vector(data, 4), np.zeros(slopes.shape[1]), 0.0
    for k in range(len(slopes)):
        row, x = slopes[k], position[k]
        for at in range(len(rates)):
            rates[at] += row[at] * x
    for at in range(len(weights)):
        along = rates[at] - shifts[at]
        bend = sqrt(1 + along * along)
        total += weights[at] * bend
        rates[at] = weights[at] * along / bend
    for at in range(len(low)):
        along = rates[len(weights) + at]
        rates[len(weights) + at] = rate = min(max(along, low[at]), high[at]) - along
        total -= rate * rate / 2
    for k in range(len(slopes)):
        row, slope = slopes[k], 0.0
        for at in range(len(rates)):
            slope += row[at] * rates[at]
        gradient[k] = slope
    value_out[0] = total
    return 0 if isfinite(total) else 4
